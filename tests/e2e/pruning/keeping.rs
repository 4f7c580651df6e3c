//! Requests to keep an object, and what a kept object is like afterwards.

use http::Method;

use super::*;
use crate::harness::progress::our_annotations;

const ARGO: &str = "argocd.argoproj.io/sync-options";
const FLUX: &str = "kustomize.toolkit.fluxcd.io/prune";

#[tokio::test]
async fn another_tools_request_to_keep_is_honoured_as_that_tool_reads_it() {
    let t = Fixture::new().await;
    let requests = |prefix: &str| {
        let named = |name: &str| plain(&format!("{prefix}-{name}"));
        [
            annotated(named("argo-both"), ARGO, "Prune=false,Delete=false"),
            annotated(named("argo-delete"), ARGO, "Delete=false"),
            annotated(named("argo-prune"), ARGO, "Prune=false"),
            annotated(named("flux"), FLUX, "disabled"),
            merged(named("flux-label"), json!({"metadata": {"labels": {FLUX: "disabled"}}})),
            named("plain"),
        ]
    };
    let (dropped, deleted) = (requests("dropped"), requests("deleted"));
    t.deliver("app", &dropped.iter().chain(&deleted).collect::<Vec<_>>()).await;
    t.edit_work("app", json!({"manifests": deleted})).await;
    t.wait_condition("app", "Applied", "True").await;
    t.remove_work("app").await;

    let left = t.a.list("v1", "ConfigMap").await;
    let names: Vec<_> = left.iter().map(|object| object["metadata"]["name"].as_str().unwrap()).collect();
    let expected = "deleted-argo-both deleted-argo-delete deleted-flux deleted-flux-label \
        dropped-argo-both dropped-argo-prune dropped-flux dropped-flux-label";
    assert_eq!(names.join(" "), expected);

    // The same Work takes the objects back, as the other tools do.
    t.deliver("app", &deleted.each_ref()).await;
    assert_stays(&t.a, &left[0]).await;
}

#[tokio::test]
async fn a_misspelt_annotation_is_named_with_the_nearest_known_one_and_keeps_its_object() {
    let t = Fixture::new().await;
    let (typo, unannotated) = (annotated(plain("typo"), "fleetcast.io/on-delet", "Orphan"), plain("plain"));
    let applied = t.cli_apply("app --cluster a --wait", &[&typo]).await.succeeds();
    let warning = "\"fleetcast.io/on-delet\", which is most like fleetcast.io/on-delete";
    assert!(applied.stderr.contains(warning), "{applied:?}");
    t.wait_verdict("app", "UnknownAnnotations", "NotRecognized", warning).await;
    assert!(t.cli("status app").await.stdout.contains(warning));
    eventually("a warning Event", async || t.event_reasons("app").await, |reasons| *reasons == ["UnknownAnnotations"])
        .await;

    t.deliver("other", &[&unannotated]).await;
    t.hub.patch(&work("other"), annotated(json!({}), "fleetcast.io/ondelete", "Orphan")).await;
    t.wait_verdict("other", "UnknownAnnotations", "NotRecognized", "the Work has the unknown annotation").await;
    t.remove_work("app").await;
    t.remove_work("other").await;
    assert_eq!(t.a.list("v1", "ConfigMap").await.len(), 2);
}

#[tokio::test]
async fn a_set_reports_its_own_misspelt_annotation_and_those_of_its_manifests() {
    let t = Fixture::new().await;
    t.cli_apply("web --all --wait", &[&annotated(plain("typo"), "fleetcast.io/on-drif", "Report")]).await.succeeds();
    t.hub.patch(&work_set("web"), annotated(json!({}), "fleetcast.io/suspend", "true")).await;
    let names_both = |set: &Value| {
        let nearest = ["most like fleetcast.io/on-drift", "most like fleetcast.io/suspended"];
        nearest.iter().all(|text| says(condition(set, "UnknownAnnotations"), text))
    };
    t.hub.wait(&work_set("web"), "to name both", names_both).await;
}

#[tokio::test]
async fn the_next_tool_applies_an_orphan_with_no_conflict() {
    let t = Fixture::new().await;
    let manifests = |edition: u32| {
        let claim = merged(volume_claim("data"), json!({"metadata": {"labels": {"edition": edition.to_string()}}}));
        let orphans = [config_map("settings", json!({"edition": edition.to_string()})), deployment("web", edition)];
        orphans.map(|object| annotated(object, ON_DELETE, "Orphan")).into_iter().chain([claim]).collect::<Vec<_>>()
    };
    t.deliver("app", &manifests(1).iter().collect::<Vec<_>>()).await;
    t.suspend_until("app", "Suspended").await;
    t.remove_work("app").await;

    for (manifest, resource) in manifests(2).iter().zip(["configmaps", "deployments", "persistentvolumeclaims"]) {
        let base = if resource == "deployments" { "apis/apps" } else { "api" };
        let name = manifest["metadata"]["name"].as_str().unwrap();
        let path = format!("/{base}/v1/namespaces/{}/{resource}/{name}?fieldManager=helm", t.namespace);
        let request = http::Request::builder()
            .method(Method::PATCH)
            .uri(path)
            .header("content-type", "application/apply-patch+yaml");
        let applied = t.a.client().request::<Value>(request.body(manifest.to_string().into_bytes()).unwrap()).await;
        assert!(applied.is_ok(), "{applied:?}");
    }
}

#[tokio::test]
async fn a_work_takes_back_what_the_protection_of_kinds_made_it_leave() {
    let t = Fixture::new().await;
    let namespace = reference("v1", "Namespace", &format!("{}-shop", t.namespace));
    let protected = [namespace, widget_crd(&t.group()), volume_claim("data")];
    let manifests: Vec<&Value> = protected.iter().collect();
    t.deliver("app", &manifests).await;
    let before = futures::future::join_all(protected.iter().map(|object| t.a.read(object))).await;
    t.remove_work("app").await;

    t.deliver("app", &manifests).await;
    for object in &before {
        assert_stays(&t.a, object).await;
        assert_eq!(our_annotations(&t.a.read(object).await), ["hash", "owner", "seal"]);
    }
    t.remove_work("app").await;

    // Another Work may take the objects that Works can share. It gets the objects with data only if it asks to adopt
    // them.
    t.create_work("renamed", json!({"manifests": manifests})).await;
    let renamed = t.wait_entry_says("renamed", "data", "is not ours").await;
    assert_eq!(renamed["status"]["summary"]["applied"], 2, "{renamed}");
    t.edit_work("renamed", json!({"onConflict": "Adopt", "onDelete": "Orphan"})).await;
    t.wait_condition("renamed", "Applied", "True").await;
    t.remove_work("renamed").await;
    for object in &before {
        assert_eq!(our_annotations(&t.a.read(object).await), [""; 0]);
    }
}

#[tokio::test]
async fn a_copy_of_a_retained_object_is_not_taken_back() {
    let t = Fixture::new().await;
    t.deliver("app", &[&volume_claim("data")]).await;
    t.remove_work("app").await;
    let marks = json!({"metadata": {"annotations": t.a.read(&volume_claim("data")).await["metadata"]["annotations"]}});
    t.a.create(&merged(volume_claim("clone"), marks)).await;
    t.create_work("app", json!({"manifests": [volume_claim("clone")]})).await;
    t.wait_entry_says("app", "clone", "is not ours").await;
}

use serde_json::{Value, json};

use super::*;
use crate::harness::requests::Mark;

fn helm_hook(object: Value, events: &str, policy: &str) -> Value {
    annotated(annotated(object, "helm.sh/hook", events), "helm.sh/hook-delete-policy", policy)
}

/// The manager's creates and deletes on member `a`, such as `+jobs/migrate`.
fn changes(mark: &Mark) -> Vec<String> {
    let change = |write: requests::Request| {
        let sign = match (write.verb.as_str(), write.code) {
            (_, 201) => '+',
            ("delete", 200) => '-',
            _ => return None,
        };
        Some(format!("{sign}{}/{}", write.resource, write.name))
    };
    mark.writes_to("a").into_iter().filter_map(change).collect()
}

#[tokio::test]
async fn a_charts_hooks_run_in_helms_order_on_install_upgrade_and_deletion() {
    let t = Fixture::builder().simulated().start().await;
    let every_change = "pre-install,pre-upgrade,post-install,post-upgrade";
    let cleaned = "before-hook-creation,hook-succeeded";
    let expiring = merged(job("check"), json!({"spec": {"ttlSecondsAfterFinished": 0}}));
    let exposed = merged(service("web"), json!({"spec": {"type": "LoadBalancer"}}));
    let rest = [
        helm_hook(job("admission-create"), "pre-install,pre-upgrade", cleaned),
        helm_hook(reference("v1", "ServiceAccount", "admission"), every_change, cleaned),
        annotated(helm_hook(expiring, "post-upgrade", ""), "helm.sh/hook-weight", "5"),
        helm_hook(job("uninstall"), "pre-delete", cleaned),
        helm_hook(pod("test"), "test", ""),
        exposed,
    ];
    let apply = async |image| {
        let (mark, web) = (t.mark(), running_image(deployment("web", 1), image));
        t.cli_apply("web --cluster a --wait", &Vec::from_iter(rest.iter().chain([&web]))).await.succeeds();
        t.settle().await;
        changes(&mark)
    };
    let before = [
        "+serviceaccounts/admission",
        "+jobs/admission-create",
        "-jobs/admission-create",
        "-serviceaccounts/admission",
    ];
    let installed = ["+services/web", "+deployments/web", "+serviceaccounts/admission", "-serviceaccounts/admission"];
    assert_eq!(apply("app:1").await, [before, installed].concat());
    let upgraded = ["+serviceaccounts/admission", "+jobs/check", "-serviceaccounts/admission"];
    assert_eq!(apply("app:2").await, [&before[..], &upgraded].concat());
    assert_eq!(apply("app:2").await, [""; 0]);
    t.assert_quiet_across_restart().await;

    let mark = t.mark();
    t.cli("delete web --wait").await.succeeds();
    assert_eq!(changes(&mark), ["+jobs/uninstall", "-jobs/uninstall", "-deployments/web", "-services/web"]);
}

#[tokio::test]
async fn a_failed_hook_of_a_set_is_named_and_is_run_again_by_retry() {
    let t = Fixture::builder().controllers().start().await;
    let migrate =
        merged(job(""), json!({"metadata": {"name": null, "generateName": "migrate-"}, "spec": {"backoffLimit": 0}}));
    let manifests = [&annotated(migrate, "argocd.argoproj.io/hook", "PreSync"), &config_map("settings", json!({}))];
    let end_pod = async |phase| {
        let is_running = |pod: &Value| pod["status"]["phase"] == "Running";
        let running = async || t.a.list("v1", "Pod").await.into_iter().find(is_running);
        let pod = eventually("the hook's Pod", running, Option::is_some).await.expect("a Pod");
        t.a.patch_status(&pod, json!({"phase": phase})).await;
    };
    let (applied, ()) = tokio::join!(t.cli_apply("web --all --wait", &manifests), end_pod("Failed"));
    applied.fails_with("pre-install hook Job").fails_with("`fleetcast retry`");
    assert_eq!(t.a.get(manifests[1]).await, None);
    assert!(t.event_reasons(&t.work_of_set("web").await).await.contains(&"Failed".to_owned()));

    let (retried, ()) = tokio::join!(t.cli("retry web --wait"), end_pod("Succeeded"));
    assert!(retried.succeeds().stdout.contains("retrying on 1 member"));
    t.a.read(manifests[1]).await;
    assert!(t.cli("retry web").await.succeeds().stdout.contains("nothing has failed"));
}

#[tokio::test]
async fn a_new_value_of_a_secret_runs_the_hooks_and_shows_in_no_digest() {
    let t = Fixture::new().await;
    let hook = helm_hook(config_map("hook", json!({})), "pre-install,pre-upgrade", "");
    let apply = async |password| {
        t.cli_apply("db --cluster a --wait", &[&hook, &secret("db", json!({"password": password}))]).await.succeeds();
        let stored = t.hub.read(&work("db")).await["metadata"]["annotations"]["fleetcast.io/hooks"].take();
        let run: Value = serde_json::from_str(stored.as_str().expect("a run")).expect("JSON");
        (uid(&t.a.read(&hook).await).to_owned(), run["manifests"].clone())
    };
    let (first, again, changed) = (apply("a").await, apply("a").await, apply("b").await);
    assert!(first == again && first.0 != changed.0 && first.1 == changed.1, "{first:?} {again:?} {changed:?}");
}

#[tokio::test]
async fn a_hook_gets_its_namespace_first_and_keeps_it_until_the_end_of_a_deletion() {
    let t = Fixture::builder().simulated().start().await;
    let name = format!("{}-own", t.namespace);
    let namespace = annotated(reference("v1", "Namespace", &name), "fleetcast.io/on-delete", "Delete");
    let hook = helm_hook(job("hook"), "pre-install,post-delete", "hook-succeeded");
    let (mark, settings) = (t.mark(), config_map("settings", json!({})));
    t.create_work("app", json!({"defaultNamespace": name, "manifests": [hook, settings, namespace]})).await;
    t.wait_condition("app", "Ready", "True").await;
    t.remove_work("app").await;
    let expected = "+namespaces/@ +jobs/hook -jobs/hook +configmaps/settings -configmaps/settings +jobs/hook -jobs/hook -namespaces/@";
    assert_eq!(changes(&mark).join(" ").replace(&name, "@"), expected);
}

#[tokio::test]
async fn a_renamed_bundle_runs_no_hook() {
    let t = Fixture::new().await;
    let settings = config_map("settings", json!({}));
    let hook = helm_hook(config_map("hook", json!({})), "pre-install,pre-upgrade,pre-delete", "hook-succeeded");
    t.cli_apply("old --cluster a --wait", &[&hook, &settings]).await.succeeds();
    t.settle().await;
    let mark = t.mark();
    t.cli_apply("new --cluster a", &[&hook, &settings]).await.succeeds();
    t.cli("delete old --wait").await.succeeds();
    t.wait_condition("new", "Ready", "True").await;
    assert_eq!(changes(&mark), [""; 0]);
}

#[tokio::test]
async fn a_deletion_that_waits_for_a_hook_can_go_on_without_it() {
    let t = Fixture::new().await;
    let (uninstall, settings) = (helm_hook(job("uninstall"), "pre-delete", ""), config_map("settings", json!({})));
    t.cli_apply("app --all --wait", &[&uninstall, &settings]).await.succeeds();
    let work = t.work_of_set("app").await;
    t.cli("delete app").await.succeeds();
    t.wait_verdict(&work, "Applied", "Deleting", "waiting for the pre-delete hook").await;
    assert!(is_untouched(&t.a, &settings).await);
    t.cli("delete app --no-hooks --wait").await.succeeds();
    assert_eq!([t.a.get(&uninstall).await, t.a.get(&settings).await], [None, None]);
}

#[tokio::test]
async fn a_payload_that_is_only_renamed_runs_no_hook_although_a_hook_is_a_secret() {
    let t = Fixture::new().await;
    let apply = async |password| {
        let hook = helm_hook(secret("hook", json!({"password": password})), "pre-install,pre-upgrade", "");
        t.cli_apply("db --cluster a --wait", &[&hook, &config_map("settings", json!({}))]).await.succeeds();
        let payload = t.hub.read(&work("db")).await["spec"]["manifestsFrom"].take();
        (payload, uid(&t.a.read(&hook).await).to_owned())
    };
    let first = apply("a").await;
    t.hub.delete(&secret("fleetcast-payload-key", json!({}))).await;
    let (renamed, changed) = (apply("a").await, apply("b").await);
    assert!(first.0 != renamed.0 && first.1 == renamed.1 && first.1 != changed.1, "{first:?} {renamed:?} {changed:?}");
}

#[tokio::test]
async fn the_delete_hook_of_a_member_that_a_set_leaves_can_be_skipped_without_deleting_the_set() {
    let t = Fixture::builder().two_members().start().await;
    let (uninstall, settings) = (helm_hook(job("uninstall"), "pre-delete", ""), config_map("settings", json!({})));
    t.hub.patch(&member_cluster("b"), json!({"metadata": {"labels": {"keep": "yes"}}})).await;
    t.cli_apply("app --all --wait", &[&uninstall, &settings]).await.succeeds();
    let leaving = t.work_of_set("app").await;
    let skip = format!("delete work/{leaving} --no-hooks --wait");
    t.cli(&skip).await.fails_with("is kept by");
    t.cli_apply("app --selector keep=yes", &[&uninstall, &settings]).await.succeeds();
    t.wait_verdict(&leaving, "Applied", "Deleting", "waiting for the pre-delete hook").await;
    t.cli(&skip).await.succeeds();
    assert!(t.a.get(&settings).await.is_none() && is_untouched(t.b(), &settings).await);
}

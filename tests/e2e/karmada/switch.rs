//! Taking over from Karmada, and handing back.

use serde_json::{Value, json};

use super::stand::{Stand, applied_conditions};
use crate::harness::*;

async fn wait_taken_over(t: &Stand, object: &Value) -> Value {
    let is_ours = |object: &Value| {
        let metadata = &object["metadata"];
        (metadata["labels"]["fleetcast.io/hash"].is_string()
            || metadata["annotations"]["fleetcast.io/hash"].is_string())
            && !metadata["managedFields"].to_string().contains("karmada-controller-manager")
    };
    t.a.wait(object, "to be taken over", is_ours).await
}

#[tokio::test]
async fn taking_over_restarts_no_pod_and_rewrites_no_status() {
    let t = Stand::with_controllers().await;
    let web = annotated(deployment("web", 1), "kubectl.kubernetes.io/last-applied-configuration", "{}");
    let work = t.bound(&web);
    t.put(&work).await;
    t.write_as_karmada(&work).await;
    let before = t.a.wait(&web, "to be available", |web| web["status"]["availableReplicas"] == 1).await;
    let pod_uids =
        async || t.a.list("v1", "Pod").await.iter().map(|pod| pod["metadata"]["uid"].clone()).collect::<Vec<_>>();
    let pods = pod_uids().await;

    let mut conditions = applied_conditions();
    for condition in conditions.as_array_mut().unwrap() {
        condition["lastTransitionTime"] = json!("2026-01-01T00:00:00Z");
    }
    let entry = json!({
        "identifier": {"ordinal": 0, "group": "apps", "version": "v1", "kind": "Deployment", "resource": "", "namespace": t.namespace, "name": "web"},
        "health": "Healthy",
        "status": {
            "generation": 1, "resourceTemplateGeneration": 1, "observedGeneration": 1,
            "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1,
        },
    });
    t.hub.patch_status(&work, json!({"conditions": conditions, "manifestStatuses": [entry]})).await;

    let mark = t.mark();
    t.start_manager().await;
    let after = wait_taken_over(&t, &web).await;
    t.assert_restart_writes_nothing().await;
    for field in ["/metadata/uid", "/metadata/generation", "/metadata/annotations", "/spec"] {
        assert_eq!(after.pointer(field), before.pointer(field), "{field}");
    }
    assert_eq!((pod_uids().await, mark.writes_to("hub")), (pods, Vec::new()));
}

#[tokio::test]
async fn a_field_that_karmada_wrote_goes_when_it_is_dropped_before_or_after_a_switch() {
    let t = Stand::new().await;
    let with = |keys: &[&str]| {
        let fields: Value = keys.iter().map(|key| (*key, "x")).collect();
        t.bound(&merged(config_map("settings", fields.clone()), json!({"metadata": {"labels": fields}})))
    };
    let settings = config_map("settings", json!({}));
    let wait_for = async |keys: &[&str]| {
        let has = |fields: &Value| ["a", "b", "c"].iter().all(|key| fields[key].is_string() == keys.contains(key));
        t.a.wait(&settings, &format!("to have {keys:?}"), |live| has(&live["data"]) && has(&live["metadata"]["labels"]))
            .await
    };
    let created = t.write_as_karmada(&with(&["a", "b", "c"])).await;
    t.a.patch(&settings, json!({"metadata": {"labels": {"local": "x"}}})).await;
    t.put(&with(&["a", "b"])).await;
    t.start_manager().await;
    wait_for(&["a", "b"]).await;
    t.put(&with(&["a"])).await;
    let live = wait_for(&["a"]).await;
    assert_eq!(
        (&live["metadata"]["uid"], &live["metadata"]["labels"]["local"]),
        (&created["metadata"]["uid"], &json!("x"))
    );

    // Karmada needs each of its marks exactly as the manifest has it. Karmada's update then keeps our marks.
    t.manager.kill();
    let marks = &with(&["a"])["spec"]["workload"]["manifests"][0]["metadata"];
    assert_eq!(merged(live["metadata"].clone(), marks.clone()), live["metadata"]);
    let mut handed_back = with(&["a", "c"]);
    let annotations = &mut handed_back["spec"]["workload"]["manifests"][0]["metadata"]["annotations"];
    *annotations = merged(live["metadata"]["annotations"].clone(), annotations.clone());
    t.write_as_karmada(&handed_back).await;
    t.start_manager().await;
    wait_for(&["a"]).await;
}

#[tokio::test]
async fn what_karmada_retains_stays_the_members() {
    let t = Stand::new().await;
    let scaled = merged(
        deployment("web", 2),
        json!({"metadata": {"labels": {"resourcetemplate.karmada.io/retain-replicas": "true"}}}),
    );
    let exposed = merged(service("web"), json!({"spec": {"type": "LoadBalancer", "externalTrafficPolicy": "Local"}}));
    let account = merged(reference("v1", "ServiceAccount", "puller"), json!({"imagePullSecrets": [{"name": "hub"}]}));
    let claim = volume_claim("data");
    let batch = merged(job("batch"), json!({"spec": {"selector": {"matchLabels": {}}}}));
    let bare = merged(pod("bare"), json!({"spec": {"serviceAccountName": "karmada"}}));
    let templates = [&scaled, &exposed, &account, &claim, &batch, &bare];
    for template in templates {
        t.put(&t.bound(template)).await;
        t.write_as_karmada(&t.bound(template)).await;
    }
    t.a.scale(&scaled, 7).await;
    t.a.patch(&account, json!({"imagePullSecrets": [{"name": "hub"}, {"name": "local"}]})).await;
    t.a.patch(&claim, json!({"spec": {"volumeName": "volume"}})).await;
    let essence = async |template| {
        let live = t.a.read(template).await;
        json!([live["metadata"]["uid"], live["spec"], live["imagePullSecrets"]])
    };
    let before = futures::future::join_all(templates.map(&essence)).await;

    t.start_manager().await;
    for (template, before) in templates.into_iter().zip(before) {
        wait_taken_over(&t, template).await;
        t.deliver(&annotated(template.clone(), "edited", "yes")).await;
        t.a.wait(template, "to be edited", |live| live["metadata"]["annotations"]["edited"] == "yes").await;
        assert_eq!(essence(template).await, before);
    }
    t.assert_restart_writes_nothing().await;
}

#[tokio::test]
async fn a_work_that_is_deleted_during_the_switch_takes_its_object_along() {
    let t = Stand::new().await;
    let work = t.bound(&config_map("settings", json!({})));
    t.put(&work).await;
    let settings = t.write_as_karmada(&work).await;
    t.hub.delete(&work).await;
    t.start_manager().await;
    t.hub.wait_gone(&work).await;
    assert_eq!(t.a.get(&settings).await, None);
}

#[tokio::test]
async fn a_field_that_karmada_took_from_kubectl_goes_when_it_is_dropped_during_or_after_the_switch() {
    let t = Stand::with_controllers().await;
    let with = |fields: &[&str]| {
        let spec: Value = fields.iter().map(|field| (*field, 5)).collect();
        let labels: Value = fields.iter().map(|field| (*field, "x")).collect();
        merged(deployment("web", 1), json!({"metadata": {"labels": labels}, "spec": spec}))
    };
    let (all, web) = (["minReadySeconds", "revisionHistoryLimit"], with(&[]));
    t.a.create(&with(&all)).await;
    let before = t.write_as("renamed-controller-manager", &t.bound(&with(&all))).await;
    t.a.patch(&web, json!({"metadata": {"labels": {"local": "x"}}})).await;
    t.put(&t.bound(&with(&all[1..]))).await;
    t.start_manager().await;
    let lacks = |live: &Value, field: &str| live["spec"][field] != 5 && live["metadata"]["labels"][field].is_null();
    t.a.wait(&web, "to lose one field", |live| lacks(live, all[0]) && live["spec"][all[1]] == 5).await;
    t.put(&t.bound(&web)).await;
    let live = t.a.wait(&web, "to lose both", |live| lacks(live, all[1])).await;
    assert_eq!(
        (&live["spec"]["template"], &live["metadata"]["labels"]["local"]),
        (&before["spec"]["template"], &json!("x"))
    );
    t.wait_health(&t.wait_applied(&t.bound(&web), "True").await, "Healthy").await;
}

#[tokio::test]
async fn a_container_that_names_a_variable_twice_is_taken_over_created_and_edited() {
    let t = Stand::new().await;
    let env = |last: &str| json!([{"name": "MODE", "value": "first"}, {"name": "MODE", "value": last}]);
    let with = |name: &str, last: &str| {
        let mut web = deployment(name, 1);
        web["spec"]["template"]["spec"]["containers"][0]["env"] = env(last);
        web
    };
    let before = t.write_as_karmada(&t.bound(&with("old", "1"))).await;
    t.start_manager().await;
    for name in ["old", "new"] {
        t.deliver(&with(name, "1")).await;
    }
    assert_eq!(wait_taken_over(&t, &before).await["spec"], before["spec"]);
    t.assert_restart_writes_nothing().await;
    for name in ["old", "new"] {
        t.put(&t.bound(&with(name, "2"))).await;
        let is_edited = |live: &Value| live["spec"]["template"]["spec"]["containers"][0]["env"] == env("2");
        t.a.wait(&with(name, "2"), "to be edited", is_edited).await;
    }
}

#[tokio::test]
async fn a_field_that_an_older_member_does_not_know_is_left_out_until_it_does() {
    let t = Stand::new().await;
    let crd = |fields: &[&str]| {
        let fields: Value = fields.iter().map(|field| (*field, json!({"type": "integer"}))).collect();
        let item = json!({"type": "object", "properties": fields});
        let mut spec = item.clone();
        spec["properties"]["items"] = json!({"type": "array", "items": item});
        let mut crd = widget_crd(&t.group());
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
            json!({"type": "object", "properties": {"spec": spec}});
        crd
    };
    t.a.install(&crd(&["size"])).await;
    let full = |size: u32| json!({"size": size, "added": 1, "items": [{"size": size, "added": 1}]});
    let custom = |size| widget(&t.group(), "one", full(size));
    let built_in = |size: u32| merged(deployment("web", size), json!({"spec": {"ofALaterRelease": true}}));
    for template in [custom(1), built_in(1)] {
        t.put(&t.bound(&template)).await;
        t.write_as_karmada(&t.bound(&template)).await;
    }
    t.start_manager().await;
    for template in [custom(1), built_in(1)] {
        wait_taken_over(&t, &template).await;
    }
    for template in [custom(2), built_in(2), widget(&t.group(), "new", full(1))] {
        t.deliver(&template).await;
    }
    t.a.wait(&custom(2), "to be edited", |live| live["spec"] == json!({"size": 2, "items": [{"size": 2}]})).await;
    t.a.wait(&built_in(2), "to be edited", |live| live["spec"]["replicas"] == 2).await;
    t.assert_restart_writes_nothing().await;

    t.a.patch(&crd(&[]), crd(&["size", "added"])).await;
    let probe = async || t.a.apply("tests", &widget(&t.group(), "probe", json!({}))).await;
    let is_known = async || t.a.patch(&probe().await, json!({"spec": {"added": 1}})).await["spec"]["added"] == 1;
    eventually("the new schema", is_known, |known| *known).await;
    t.put(&t.bound(&custom(3))).await;
    let live = t.a.wait(&custom(3), "to be whole", |live| live["spec"] == full(3)).await;
    assert!(live["metadata"]["annotations"]["fleetcast.io/unknown-fields"].is_null());
}

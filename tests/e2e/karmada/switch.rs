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

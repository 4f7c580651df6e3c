//! A mistake on the hub does not empty the fleet.

use fleetcast_actors::api;
use serde_json::{Value, json};

use crate::harness::*;

/// Delivers an object and makes the mistake. Checks that the Work is deleted, and that the member is not touched.
async fn assert_harmless(t: &Fixture, name: &str, mistake: impl AsyncFnOnce()) {
    let settings = config_map(name, json!({}));
    t.deliver(name, &[&settings]).await;
    let (before, mark) = (t.a.read(&settings).await, t.mark());
    mistake().await;
    t.hub.wait_gone(&work(name)).await;
    assert_eq!(mark.writes_to("a"), []);
    assert_eq!(t.a.read(&settings).await, before);
}

/// These cases share one test, because each needs a hub that it may break.
#[tokio::test]
async fn deleting_the_work_crd_or_the_hub_namespace_leaves_members_alone() {
    let t = Fixture::builder().hub_controllers().start().await;
    let mut crds = api::crds().into_iter().map(|crd| json!(crd));
    let crd: Value = crds.find(|crd| crd["spec"]["names"]["kind"] == "Work").unwrap();
    let delete_and_restore_the_crd = async || {
        t.hub.delete(&crd).await;
        t.hub.wait_gone(&crd).await;
        t.hub.install(&crd).await;
        retry("Works to be accepted", async || {
            let trial = t.new_work("trial", json!({"cluster": "none"}));
            t.hub.try_create(&trial).await.map_err(|error| error.to_string())
        })
        .await;
    };
    assert_harmless(&t, "one-namespace", &delete_and_restore_the_crd).await;

    t.manager.serve_all_namespaces();
    t.restart_manager().await;
    assert_harmless(&t, "all-namespaces", &delete_and_restore_the_crd).await;

    // This member's Secret will be gone by the time that the manager is back.
    t.register("bereft", &t.a.manager_access()).await;
    t.create_work("bereft", json!({"cluster": "bereft", "manifests": [config_map("bereft", json!({}))]})).await;
    t.wait_condition("bereft", "Applied", "True").await;
    let namespace = reference("v1", "Namespace", &t.namespace);
    let delete_the_namespace_while_down = async || {
        // This member's Secret is kept, so only the teardown check keeps the manager from deleting the member's
        // objects.
        let credentials = reference("v1", "Secret", "a");
        t.hub.patch(&credentials, json!({"metadata": {"finalizers": ["example.com/keep"]}})).await;
        t.manager.kill();
        t.hub.delete(&namespace).await;
        t.hub.wait(&work("restart"), "to be deleted", |work| work["metadata"]["deletionTimestamp"].is_string()).await;
        t.hub.wait_gone(&reference("v1", "Secret", "bereft")).await;
        t.start_manager().await;
        t.hub.wait_gone(&member_cluster("a")).await;
        t.hub.patch(&credentials, json!({"metadata": {"finalizers": null}})).await;
    };
    assert_harmless(&t, "restart", delete_the_namespace_while_down).await;
    t.hub.wait_gone(&namespace).await;
    assert_eq!(t.a.list("v1", "ConfigMap").await.len(), 4);
}

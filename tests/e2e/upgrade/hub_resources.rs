//! What only a hub with an API server stores: payloads of `fleetcast apply`, WorkSets and a ResourceRegistry.

use fleetcast_actors::api::annotations::SUSPENDED;
use serde_json::{Value, json};

use super::golden::Dump;
use crate::harness::*;

fn registry() -> Value {
    reference("fleetcast.io/v1alpha1", "ResourceRegistry", "services")
}

fn greeting(name: &str, text: &str) -> Value {
    secret(name, json!({"text": text}))
}

fn staged(image: &str) -> Value {
    running_image(deployment("staged", 1), image)
}

fn asleep() -> Value {
    deployment("asleep", 2)
}

async fn wait_reason(t: &Fixture, object: &Value, type_: &str, reason: &str) -> Value {
    let holds = |live: &Value| {
        condition(live, type_)["reason"] == reason
            && live["status"]["observedGeneration"] == live["metadata"]["generation"]
    };
    t.hub.wait(object, &format!("to have {type_} with the reason {reason}"), holds).await
}

async fn finish_update(site: &Site, image: &str) {
    site.mark_ready(&site.wait(&staged(image), "to be updated", |live| image_of(live) == image).await).await;
}

async fn set_suspended(t: &Fixture, b: &Site, value: Option<&str>, replicas: u32) {
    t.hub.patch(&work_set("asleep"), json!({"metadata": {"annotations": {SUSPENDED: value}}})).await;
    for site in [&t.a, b] {
        site.mark_ready(&site.wait(&asleep(), "to be scaled", |live| live["spec"]["replicas"] == replicas).await).await;
    }
}

/// Brings the resources to the state that is captured.
pub async fn create(t: &Fixture, b: &Site) {
    let packed = [&greeting("packed", "hello"), &greeting("packed-dropped", "hello")];
    t.cli_apply("packed --cluster a --wait", &packed).await.succeeds();

    t.cli_apply("asleep --all", &[&asleep()]).await.succeeds();
    set_suspended(t, b, None, 2).await;
    set_suspended(t, b, Some("true"), 0).await;

    create_halted_rollout(t, b).await;
    let services = json!({"apiVersion": "v1", "kind": "Service", "namespace": t.namespace});
    t.hub.create(&merged(registry(), json!({"spec": {"clusterSelector": {}, "resourceSelectors": [services]}}))).await;
    wait_at_rest(t).await;
}

/// Member `a` has the second version, and `b` still has the first version and its payload.
async fn create_halted_rollout(t: &Fixture, b: &Site) {
    t.cli_apply("staged --all --max-concurrent 1", &[&staged("app:1"), &greeting("staged", "one")]).await.succeeds();
    let patch = json!([{"op": "replace", "path": "/spec/replicas", "value": 3}]);
    let overrides = json!([{"clusterSelector": {}, "target": {"kind": "Deployment"}, "patch": patch}]);
    t.hub.patch(&work_set("staged"), json!({"spec": {"overrides": overrides}})).await;
    for site in [&t.a, b] {
        site.mark_ready(&site.wait(&staged("app:1"), "to be patched", |live| live["spec"]["replicas"] == 3).await)
            .await;
    }
    wait_reason(t, &work_set("staged"), "RolledOut", "Complete").await;

    t.cli_apply("staged --all", &[&staged("app:2"), &greeting("staged", "two")]).await.succeeds();
    let live = t.a.wait(&staged("app:2"), "to be updated", |live| image_of(live) == "app:2").await;
    let progressing = |status: &str, reason: &str| {
        let conditions = json!([{"type": "Progressing", "status": status, "reason": reason}]);
        json!({"observedGeneration": live["metadata"]["generation"], "updatedReplicas": 0, "conditions": conditions})
    };
    t.a.patch_status(&live, progressing("False", "ProgressDeadlineExceeded")).await;
    wait_reason(t, &work_set("staged"), "RolledOut", "Halted").await;
    // Once the member no longer shows the failure, only the stored `failedSpec` keeps the rollout halted.
    t.a.patch_status(&live, progressing("True", "ReplicaSetUpdated")).await;
    let recovering = |set: &Value| set["status"]["clusters"][0]["health"] == "Progressing";
    t.hub.wait(&work_set("staged"), "to show a as Progressing", recovering).await;
}

/// Waits until the resources report the state that is captured.
pub async fn wait_at_rest(t: &Fixture) {
    wait_reason(t, &work("packed"), "Ready", "Ready").await;
    wait_reason(t, &work_set("asleep"), "Suspended", "Suspended").await;
    wait_reason(t, &work_set("staged"), "RolledOut", "Halted").await;
    wait_reason(t, &registry(), "Ready", "Synced").await;
    for (name, _) in t.members() {
        t.wait_member(name, "Connected", "").await;
    }
}

/// Asserts that no captured resource was deleted or had its spec changed, and that no set made another Work.
///
/// A set pins the payloads of a Work that has its current spec. That is the only write to a spec.
pub async fn assert_kept(t: &Fixture, captured: &Dump) {
    let outline = |dump: &Dump| -> Vec<Value> {
        let line = |object: &Value| {
            let (metadata, spec) = (&object["metadata"], &object["spec"]);
            let pinning_writes = i64::from(spec["pinned"]["payloads"].is_array());
            let generation = metadata["generation"].as_i64().map(|generation| generation - pinning_writes);
            let of_work = (object["kind"] == "Work").then(|| merged(spec.clone(), json!({"pinned": null})));
            json!([object["kind"], metadata["name"], generation, metadata["deletionTimestamp"], of_work])
        };
        let kinds: Vec<_> = captured.objects.iter().map(|object| &object["kind"]).collect();
        dump.objects.iter().filter(|object| kinds.contains(&&object["kind"])).map(line).collect()
    };
    assert_eq!(outline(&Dump::of_hub(&t.hub).await), outline(captured));
}

pub async fn resume_edit_and_delete(t: &Fixture, b: &Site) {
    set_suspended(t, b, None, 2).await;
    wait_reason(t, &work_set("asleep"), "Suspended", "Running").await;

    for site in [&t.a, b] {
        finish_update(site, "app:2").await;
    }
    wait_reason(t, &work_set("staged"), "RolledOut", "Complete").await;
    assert_eq!(b.read(&staged("app:2")).await["spec"]["replicas"], 3);
    assert_eq!(b.read(&greeting("staged", "")).await["data"]["text"], "dHdv");

    t.cli_apply("packed --cluster a --wait", &[&greeting("packed", "two")]).await.succeeds();
    assert_eq!(t.a.read(&greeting("packed", "")).await["data"]["text"], "dHdv");
    assert_eq!(t.a.get(&greeting("packed-dropped", "")).await, None);

    for resource in [work("packed"), work_set("asleep"), work_set("staged"), registry()] {
        t.hub.delete(&resource).await;
        t.hub.wait_gone(&resource).await;
    }
    for (name, site) in [("a", &t.a), ("b", b)] {
        for object in [asleep(), staged("app:2"), greeting("staged", ""), greeting("packed", "")] {
            assert_eq!(site.get(&object).await, None);
        }
        t.hub.delete(&member_cluster(name)).await;
        t.hub.wait_gone(&member_cluster(name)).await;
    }
    let left = async || Dump::of_hub(&t.hub).await.objects;
    eventually("the payloads to be collected", left, |left| left.iter().all(|object| object["kind"] == "Lease")).await;
}

//! The Works that both the manager and the library store: how they are made, and what must work after an upgrade.
//!
//! The checks run on every version's files. So a check of an object that a later version adds must skip earlier ones.

use std::ops::Deref;

use fleetcast_actors::sandbox::AuditEvent;
use serde_json::{Value, json};

use super::hub::Hub;
use super::workloads::{cron_job, extra_namespace, mark_complete, mark_settled};
use crate::harness::progress::our_annotations;
use crate::harness::*;

const WORKS: [&str; 6] = ["running", "suspended", "paused", "reported", "orphaning", "refused"];

/// The prefix of the name of each object that the Work `suspended` stops.
const STOPPED: &str = "stopped-";

fn settings(name: &str) -> Value {
    config_map(name, json!({"mode": "fast", "legacy": "yes"}))
}

fn autoscaled(name: &str) -> Value {
    annotated(deployment(name, 2), "fleetcast.io/ignore-fields", "/spec/replicas")
}

fn running(t: &Fixture) -> Vec<Value> {
    vec![
        extra_namespace(&t.namespace),
        deployment("web", 2),
        autoscaled("autoscaled"),
        workload("StatefulSet", "db"),
        workload("DaemonSet", "agent"),
        cron_job("nightly"),
        job("finished"),
        job("finished-and-gone"),
        service("web"),
        secret("greeting", json!({"text": "hello"})),
        volume_claim("data"),
        widget(&t.group(), "widget", json!({"replicas": 1})),
        settings("edited"),
        settings("dropped"),
        annotated(settings("kept"), "fleetcast.io/on-delete", "Orphan"),
        annotated(settings("dropped-and-kept"), "fleetcast.io/on-delete", "Orphan"),
        annotated(settings("adopted"), "fleetcast.io/on-conflict", "Adopt"),
    ]
}

/// Each manifest, with the merge patch that turns its stopped spec into the spec that a resume must restore.
fn suspended(t: &Fixture) -> Vec<(Value, Value)> {
    let selecting = |nodes: Value| json!({"template": {"spec": {"nodeSelector": nodes}}});
    let on_linux = json!({"spec": selecting(json!({"kubernetes.io/os": "linux"}))});
    let scaled_widget = widget(&t.group(), "stopped-widget", json!({"replicas": 4}));
    vec![
        (deployment("stopped-web", 3), json!({"replicas": 3})),
        (autoscaled("stopped-autoscaled"), json!({"replicas": 7})),
        (workload("StatefulSet", "stopped-db"), json!({"replicas": 1})),
        (workload("DaemonSet", "stopped-agent"), selecting(Value::Null)),
        (
            merged(workload("DaemonSet", "stopped-linux-agent"), on_linux),
            selecting(json!({"fleetcast.io/suspended-no-node": null})),
        ),
        (cron_job("stopped-nightly"), json!({"suspend": false})),
        (merged(cron_job("stopped-by-its-manifest"), json!({"spec": {"suspend": true}})), json!({"suspend": true})),
        (job("stopped-import"), json!({"suspend": false})),
        (annotated(scaled_widget, "fleetcast.io/on-suspend", "Scale"), json!({"replicas": 4})),
        (service("stopped-web"), json!({})),
    ]
}

/// The deleted Secret would be created again if an upgrade raised the Work's generation.
fn reported() -> [Value; 4] {
    let greeting = |name| secret(name, json!({"text": "hello"}));
    [settings("drifted"), greeting("drifted"), settings("deleted-by-hand"), greeting("deleted-secret")]
}

async fn deliver(t: &Fixture, hub: &impl Hub, name: &str, spec: Value) {
    hub.submit(name, spec.clone()).await;
    hub.wait(name, "Applied", "Applied").await;
    for manifest in spec["manifests"].as_array().unwrap() {
        mark_settled(&t.a, manifest).await;
    }
}

/// Brings the Works to the state that is captured.
pub async fn create(t: &Fixture, hub: &impl Hub) {
    create_running(t, hub).await;
    create_suspended(t, hub).await;

    deliver(t, hub, "paused", json!({"manifests": [settings("paused-edited"), settings("paused-dropped")]})).await;
    let edited = config_map("paused-edited", json!({"mode": "slow"}));
    hub.submit("paused", json!({"manifests": [edited], "deliveryPaused": true})).await;

    deliver(t, hub, "reported", json!({"manifests": reported(), "onDrift": "Report"})).await;
    let [config_map, secret, deleted, deleted_secret] = reported();
    t.a.patch(&config_map, json!({"data": {"mode": "by hand"}})).await;
    t.a.patch(&secret, json!({"stringData": {"text": "by hand"}})).await;
    t.a.delete(&deleted).await;
    t.a.delete(&deleted_secret).await;

    deliver(t, hub, "orphaning", json!({"manifests": [settings("orphaned")], "onDelete": "Orphan"})).await;
    t.a.create(&settings("foreign")).await;
    hub.submit("refused", json!({"manifests": [settings("foreign")]})).await;
    wait_at_rest(hub).await;
}

async fn create_running(t: &Fixture, hub: &impl Hub) {
    t.a.create(&settings("adopted")).await;
    deliver(t, hub, "running", json!({"manifests": running(t)})).await;
    t.a.scale(&autoscaled("autoscaled"), 5).await;
    mark_settled(&t.a, &autoscaled("autoscaled")).await;
    for name in ["finished", "finished-and-gone"] {
        mark_complete(&t.a, &job(name)).await;
    }
    hub.wait("running", "Ready", "Ready").await;
    t.a.delete(&job("finished-and-gone")).await;
}

async fn create_suspended(t: &Fixture, hub: &impl Hub) {
    let stopped: Vec<_> = suspended(t).into_iter().map(|(manifest, _)| manifest).collect();
    let ignored = annotated(deployment("never-stopped", 1), "fleetcast.io/on-suspend", "Ignore");
    deliver(t, hub, "suspended", json!({"manifests": ([&stopped[..], &[ignored]].concat())})).await;
    t.a.scale(&autoscaled("stopped-autoscaled"), 7).await;
    hub.set_suspended("suspended", true).await;
    for manifest in &stopped {
        t.a.wait(manifest, "to be suspended", |live| our_annotations(live).contains(&"suspended")).await;
        mark_settled(&t.a, manifest).await;
    }
}

/// Waits until the Works report the state that is captured.
pub async fn wait_at_rest(hub: &impl Hub) {
    hub.wait("running", "Applied", "Applied").await;
    hub.wait("running", "Ready", "Ready").await;
    hub.wait("suspended", "Suspended", "Suspended").await;
    hub.wait("paused", "Applied", "DeliveryPaused").await;
    for name in ["drifted", "deleted-by-hand", "deleted-secret"] {
        hub.wait_says("reported", "Drifted", "Differs", name).await;
    }
    hub.wait("orphaning", "Ready", "Ready").await;
    hub.wait("refused", "Applied", "Conflict").await;
}

pub async fn resume_and_edit(t: &Fixture, hub: &impl Hub) {
    resume(t, hub).await;

    let mut spec = hub.spec("running").await;
    let manifests = spec["manifests"].as_array_mut().unwrap();
    let replaced = ["edited", "dropped", "dropped-and-kept"];
    manifests.retain(|manifest| replaced.iter().all(|name| manifest["metadata"]["name"] != *name));
    manifests.push(config_map("edited", json!({"mode": "slow"})));
    hub.submit("running", spec).await;
    hub.wait("running", "Applied", "Applied").await;
    // The key `legacy` goes only if the stored `managedFields` still count as Fleetcast's.
    assert_eq!(t.a.read(&settings("edited")).await["data"], json!({"mode": "slow"}));
    assert_eq!(t.a.get(&settings("dropped")).await, None);
    assert_unowned(t, &settings("dropped-and-kept")).await;

    hub.submit("paused", merged(hub.spec("paused").await, json!({"deliveryPaused": false}))).await;
    hub.wait("paused", "Applied", "Applied").await;
    assert_eq!(t.a.read(&settings("paused-edited")).await["data"], json!({"mode": "slow"}));
    assert_eq!(t.a.get(&settings("paused-dropped")).await, None);
}

async fn resume(t: &Fixture, hub: &impl Hub) {
    let mut expected = Vec::new();
    for (manifest, change) in suspended(t) {
        expected.push(merged(t.a.read(&manifest).await, json!({"spec": change})));
    }
    hub.set_suspended("suspended", false).await;
    hub.wait("suspended", "Suspended", "Running").await;
    for expected in &expected {
        let live = t.a.read(expected).await;
        assert_eq!((uid(&live), &live["spec"]), (uid(expected), &expected["spec"]));
        assert!(!our_annotations(&live).iter().any(|key| ["resume", "suspended"].contains(key)), "{live}");
        mark_settled(&t.a, &live).await;
    }
}

/// The writes to objects that [`resume_and_edit`] should have left alone.
pub fn unasked<R: Deref<Target = AuditEvent>>(mut writes: Vec<R>) -> Vec<R> {
    let edited = ["edited", "dropped", "dropped-and-kept", "paused-edited", "paused-dropped"];
    writes.retain(|write| !write.name.starts_with(STOPPED) && !edited.contains(&write.name.as_str()));
    writes
}

pub async fn delete(t: &Fixture, hub: &impl Hub) {
    let kept = [
        extra_namespace(&t.namespace),
        volume_claim("data"),
        settings("kept"),
        settings("orphaned"),
        settings("foreign"),
    ];
    let is_kept = |manifest: &Value| kept.iter().any(|kept| kept["metadata"]["name"] == manifest["metadata"]["name"]);
    for name in WORKS {
        let spec = hub.spec(name).await;
        hub.delete(name).await;
        for manifest in spec["manifests"].as_array().unwrap() {
            if is_kept(manifest) {
                assert_unowned(t, manifest).await;
            } else {
                assert_eq!(t.a.get(manifest).await, None);
            }
        }
    }
}

async fn assert_unowned(t: &Fixture, object: &Value) {
    let live = t.a.read(object).await;
    assert!(live["metadata"]["deletionTimestamp"].is_null() && !our_annotations(&live).contains(&"owner"), "{live}");
}

//! Nothing that is still needed is deleted, and no wait lasts for ever.

mod keeping;
mod moves;
mod order;
mod pods;
mod replacements;
mod shared;
mod two_hubs;

use serde_json::{Value, json};

use crate::harness::*;

const ON_DELETE: &str = "fleetcast.io/on-delete";

fn plain(name: &str) -> Value {
    config_map(name, json!({}))
}

fn with_pod_spec(workload: Value, spec: Value) -> Value {
    merged(workload, json!({"spec": {"template": {"spec": spec}}}))
}

/// A Deployment whose Pods mount this ConfigMap.
fn mounting(name: &str, config_map: &str) -> Value {
    with_pod_spec(deployment(name, 1), json!({"volumes": [{"name": "settings", "configMap": {"name": config_map}}]}))
}

/// A Deployment that the member refuses.
fn invalid_deployment(name: &str) -> Value {
    let container = json!({"name": "app", "image": "app:1", "imagePullPolicy": "always"});
    with_pod_spec(deployment(name, 1), json!({"containers": [container]}))
}

fn in_namespace(object: Value, namespace: &str) -> Value {
    merged(object, json!({"metadata": {"namespace": namespace}}))
}

fn finalizers(list: &[&str]) -> Value {
    json!({"metadata": {"finalizers": list}})
}

/// Asserts that the object has the same UID, and is not being deleted.
async fn assert_stays(site: &Site, before: &Value) {
    let now = site.read(before).await;
    assert_eq!((uid(&now), &now["metadata"]["deletionTimestamp"]), (uid(before), &Value::Null), "{now}");
}

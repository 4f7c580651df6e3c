//! Whole passes over a Work, against a fake member and a fake hub.

mod delivery;
mod fake_hub;
mod fake_member;
mod hooks;
mod rig;
mod runs;
mod suspension;
mod waves;
mod write_log;

use serde_json::{Value, json};

fn config_map(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"a": "1"}})
}

fn deployment(name: &str, replicas: u32) -> Value {
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": {"replicas": replicas}})
}

fn job(name: &str) -> Value {
    let template = json!({"spec": {"containers": [{"name": "main", "image": "app:1"}]}});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": {"template": template}})
}

/// The status of a Job that has ended with this condition.
fn ended(condition: &str) -> Value {
    json!({"status": {"conditions": [{"type": condition, "status": "True"}]}})
}

fn merged(mut object: Value, patch: &Value) -> Value {
    json_patch::merge(&mut object, patch);
    object
}

fn annotated(object: Value, key: &str, value: &str) -> Value {
    merged(object, &json!({"metadata": {"annotations": {key: value}}}))
}

//! Puts captured objects on another cluster, with their generation, status and `managedFields`.
//!
//! The API server assigns UIDs and cluster IPs, so each old value is replaced wherever it occurs. Only `resourceVersion`
//! and `creationTimestamp` are lost.

use serde_json::{Value, json};

use super::golden::{Dump, cluster_id};
use crate::harness::{Site, merged, uid};

/// Pairs of a captured value and the value that the new cluster has in its place.
#[derive(Default)]
pub struct NewIds(Vec<(String, String)>);

impl NewIds {
    pub fn replace_in(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, (old, new)| text.replace(old, new))
    }

    fn mapped(&self, object: &Value) -> Value {
        serde_json::from_str(&self.replace_in(&object.to_string())).unwrap()
    }

    pub async fn restore(&mut self, site: &Site, dump: &Dump) {
        self.0.push((dump.cluster_id.clone(), cluster_id(site).await));
        for captured in &dump.objects {
            let created = create_at_generation(site, &self.mapped(captured)).await;
            self.0.push((uid(captured).to_owned(), uid(&created).to_owned()));
            let mut wanted = self.mapped(captured);
            if wanted["kind"] == "Service" {
                for field in ["clusterIP", "clusterIPs"] {
                    wanted["spec"][field] = created["spec"][field].clone();
                }
            }
            write_status_and_metadata(site, &wanted).await;

            let lost = json!({"metadata": {"resourceVersion": null, "creationTimestamp": null}});
            assert_holds(&site.read(&wanted).await, &merged(wanted, lost), "");
        }
    }
}

/// Only edits raise a generation. So an unused field is set to 1, 2 and so on, and the last edit restores it.
async fn create_at_generation(site: &Site, captured: &Value) -> Value {
    let object = without_assigned_fields(captured);
    let generation = captured["metadata"]["generation"].as_u64().unwrap_or(1);
    if generation == 1 {
        return site.create(&object).await;
    }
    let pointer = spare_field(captured);
    let set_to = |value: Value| pointer.rsplit('/').filter(|key| !key.is_empty()).fold(value, |v, key| json!({key: v}));
    let original = captured.pointer(pointer).cloned().unwrap_or_default();
    let interim = |step: u64| set_to(if original.is_string() { json!(format!("step-{step}")) } else { json!(step) });

    site.create(&merged(object.clone(), interim(1))).await;
    for step in 2..generation {
        site.patch(&object, interim(step)).await;
    }
    site.patch(&object, set_to(original.clone())).await
}

fn spare_field(object: &Value) -> &'static str {
    match object["kind"].as_str().unwrap() {
        "Work" => "/spec/defaultNamespace",
        "WorkSet" => "/spec/template/defaultNamespace",
        "Deployment" | "StatefulSet" | "DaemonSet" | "Widget" => "/spec/minReadySeconds",
        "CronJob" => "/spec/startingDeadlineSeconds",
        "Job" => "/spec/activeDeadlineSeconds",
        kind => panic!("name a field whose edits can raise the generation of a {kind}"),
    }
}

fn without_assigned_fields(captured: &Value) -> Value {
    let metadata = json!({"uid": null, "resourceVersion": null, "creationTimestamp": null, "managedFields": null});
    let object = merged(captured.clone(), json!({"metadata": metadata, "status": null}));
    match captured["kind"].as_str() {
        Some("Service") => merged(object, json!({"spec": {"clusterIP": null, "clusterIPs": null}})),
        Some("Job") => {
            let labels = json!({"labels": {"controller-uid": null, "batch.kubernetes.io/controller-uid": null}});
            merged(object, json!({"spec": {"selector": null, "template": {"metadata": labels}}}))
        }
        _ => object,
    }
}

async fn write_status_and_metadata(site: &Site, wanted: &Value) {
    if wanted["status"].is_object() {
        site.patch_status(wanted, wanted["status"].clone()).await;
    }
    // Labels and annotations can hold the object's own UID.
    for field in ["labels", "annotations"] {
        if let Some(value) = wanted["metadata"].get(field) {
            site.patch(wanted, json!({"metadata": {field: value}})).await;
        }
    }
    // Any other write changes `managedFields`, so they are restored last. The server ignores a change to only their
    // times, so they are cleared first.
    for entries in [&json!([{}]), &wanted["metadata"]["managedFields"]] {
        site.patch(wanted, json!({"metadata": {"managedFields": entries}})).await;
    }
}

/// Allows more fields in `live`, because a newer schema may have new defaults. A field that the server has pruned fails
/// the check.
fn assert_holds(live: &Value, wanted: &Value, path: &str) {
    match (live, wanted) {
        (Value::Object(_), Value::Object(fields)) => {
            for (key, field) in fields {
                assert_holds(&live[key], field, &format!("{path}/{key}"));
            }
        }
        (Value::Array(found), Value::Array(items)) if found.len() == items.len() => {
            for (index, item) in items.iter().enumerate() {
                assert_holds(&found[index], item, &format!("{path}/{index}"));
            }
        }
        _ => assert_eq!(live, wanted, "the server did not store {path} as it was captured"),
    }
}

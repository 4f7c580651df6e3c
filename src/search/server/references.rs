//! Under unique names, keeps the references from one object to others within that object's member.
//!
//! kubectl and k9s follow these references, as from a Deployment to its Pods. Every object has the label
//! [`CLUSTER`] under unique names, and each selector is given that label too.

use std::borrow::Cow;

use fleetcast_actors::api::annotations::CLUSTER;
use serde_json::Value;

use crate::search::kind_name::KindName;

/// The label by which a description of a Service finds its EndpointSlices.
const SERVICE_NAME: &str = "kubernetes.io/service-name=";

/// The object with its references limited to `cluster`. `None` if it has no reference.
pub fn within_member(kind: &KindName, json: &str, cluster: &str) -> Option<String> {
    let is_core = kind.group.is_empty();
    if is_core && kind.kind == "Pod" {
        return with_unique_claim_names(json, cluster);
    }
    let is_label_map = is_core && matches!(&*kind.kind, "Service" | "ReplicationController");
    let is_label_selector = matches!(&*kind.group, "apps" | "batch" | "policy");
    let mut object: Value = serde_json::from_str(Some(json).filter(|_| is_label_map || is_label_selector)?).ok()?;
    let mut selector = object.pointer_mut("/spec/selector")?.as_object_mut()?;
    if is_label_selector {
        selector =
            selector.entry("matchLabels").or_insert_with(|| Value::Object(Default::default())).as_object_mut()?;
    } else if selector.is_empty() {
        // Such a Service selects no Pod.
        return None;
    }
    selector.insert(CLUSTER.to_owned(), cluster.into());
    Some(object.to_string())
}

fn with_unique_claim_names(pod: &str, cluster: &str) -> Option<String> {
    let mut pod: Value = serde_json::from_str(Some(pod).filter(|pod| pod.contains("\"claimName\""))?).ok()?;
    for volume in pod.pointer_mut("/spec/volumes")?.as_array_mut()? {
        if let Some(Value::String(name)) = volume.pointer_mut("/persistentVolumeClaim/claimName") {
            *name = format!("{name}@{cluster}");
        }
    }
    Some(pod.to_string())
}

/// Turns the `NAME@MEMBER` of a Service in a label selector, which is no valid label value, into two terms.
pub fn plain_selector(selector: &str) -> Cow<'_, str> {
    match selector.split_once('@').filter(|_| selector.starts_with(SERVICE_NAME)) {
        Some((service, member)) => format!("{service},{CLUSTER}={member}").into(),
        None => selector.into(),
    }
}

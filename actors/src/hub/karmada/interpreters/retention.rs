//! Fits a retain rule, which is written for an update of the whole object, to a server-side apply.

use serde_json::{Map, Value};

use crate::{hub::karmada::marks::managed_keys, object::pointer};

const MAPS: [&str; 2] = ["labels", "annotations"];

/// The desired object as Karmada gives it to a rule, with the metadata that others have added on the member.
pub(super) fn input(body: &Value, live: &Value) -> Value {
    let mut desired = body.clone();
    for field in ["resourceVersion", "finalizers", "ownerReferences"] {
        if let Some(value) = live["metadata"].get(field) {
            pointer::set(&mut desired, &format!("/metadata/{field}"), value.clone());
        }
    }
    for map in MAPS {
        let mut entries = added_on_member(body, live, map);
        entries.extend(body["metadata"][map].as_object().cloned().unwrap_or_default());
        set_map(&mut desired, map, entries);
    }
    desired
}

/// The body to apply, given the rule's `result`. What [`input`] has added is left out again, so that its owners keep it.
pub(super) fn body_from(mut result: Value, body: &Value, live: &Value) -> Value {
    let metadata = pointer::remove(&mut result, "/metadata").unwrap_or_default();
    pointer::remove(&mut result, "/status");
    for field in ["apiVersion", "kind", "metadata"] {
        pointer::set(&mut result, &format!("/{field}"), body[field].clone());
    }
    for map in MAPS {
        let (mut entries, added) =
            (metadata[map].as_object().cloned().unwrap_or_default(), added_on_member(body, live, map));
        entries.retain(|key, value| added.get(key) != Some(value));
        set_map(&mut result, map, entries);
    }
    result
}

/// The labels or annotations of `live` that neither this manifest nor the last one has.
fn added_on_member(body: &Value, live: &Value, map: &str) -> Map<String, Value> {
    let mut entries = live["metadata"][map].as_object().cloned().unwrap_or_default();
    entries.retain(|key, _| body["metadata"][map].get(key).is_none() && !managed_keys(live, map).any(|old| old == key));
    entries
}

fn set_map(object: &mut Value, map: &str, entries: Map<String, Value>) {
    if !entries.is_empty() || object["metadata"].get(map).is_some() {
        pointer::set(object, &format!("/metadata/{map}"), entries.into());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_rule_sees_what_others_added_and_we_own_only_what_it_changes() {
        let body = json!({"apiVersion": "v1", "kind": "Db", "metadata": {"name": "db", "labels": {"ours": "2"}}});
        let live = json!({"metadata": {
            "resourceVersion": "7", "finalizers": ["theirs"], "labels": {"ours": "1", "dropped": "1", "local": "1"},
            "annotations": {"resourcetemplate.karmada.io/managed-labels": "dropped,ours"},
        }});
        let mut result = input(&body, &live);
        assert_eq!(result["metadata"]["labels"], json!({"ours": "2", "local": "1"}));
        assert_eq!(result["metadata"]["finalizers"], json!(["theirs"]));
        assert_eq!(body_from(result.clone(), &body, &live), body);

        result["metadata"] = json!({"name": "other", "labels": live["metadata"]["labels"]});
        (result["status"], result["spec"]) = (json!({"phase": "Up"}), json!({"paused": true}));
        let metadata = json!({"name": "db", "labels": {"ours": "1", "dropped": "1"}});
        let expected = json!({"apiVersion": "v1", "kind": "Db", "metadata": metadata, "spec": {"paused": true}});
        assert_eq!(body_from(result, &body, &live), expected);
    }
}

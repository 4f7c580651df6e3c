//! Edits of `managedFields`, for the cases in which applying alone would leave a field that can never be removed.

use serde_json::{Value, json};

use super::drift;
use crate::object::pointer;

const MANAGED_FIELDS: &str = "/metadata/managedFields";

/// The field manager of the patches that suspend and resume.
pub(crate) fn suspender(field_manager: &str) -> String {
    format!("{field_manager}-suspend")
}

fn is_ours(entry: &Value, field_manager: &str) -> bool {
    entry["manager"] == field_manager && entry["operation"] == "Apply" && entry["subresource"].is_null()
}

/// Keeps the entries that `keep` accepts, and lets `extend` add to ours. Ours always exists afterwards: an object with
/// no entry at all gets one from the server that owns everything.
fn rewrite(live: &Value, field_manager: &str, keep: impl Fn(&Value) -> bool, extend: impl FnOnce(&mut Value)) -> Value {
    let entries = live.pointer(MANAGED_FIELDS).and_then(Value::as_array).into_iter().flatten();
    let mut entries: Vec<Value> =
        entries.filter(|entry| is_ours(entry, field_manager) || keep(entry)).cloned().collect();
    if !entries.iter().any(|entry| is_ours(entry, field_manager)) {
        entries.push(json!({
            "manager": field_manager, "operation": "Apply", "apiVersion": live["apiVersion"], "fieldsType": "FieldsV1",
            "fieldsV1": {"f:metadata": {"f:annotations": {format!("f:{}", crate::api::annotations::HASH): {}}}},
        }));
    }
    if let Some(fields) =
        entries.iter_mut().find(|entry| is_ours(entry, field_manager)).and_then(|ours| ours.get_mut("fieldsV1"))
    {
        extend(fields);
    }
    let mut edited = live.clone();
    pointer::set(&mut edited, MANAGED_FIELDS, entries.into());
    edited
}

/// `live` without the managers that wrote what `manifest` declares, so that a field which it drops later really goes.
/// Their other fields stay as they are, with no owner.
pub(crate) fn take_over(live: &Value, manifest: &Value, field_manager: &str) -> Value {
    let keep = |entry: &Value| !entry["subresource"].is_null() || !overlaps(&entry["fieldsV1"], manifest);
    rewrite(live, field_manager, keep, |_| {})
}

/// Whether a predecessor wrote the object itself, and not just its status or scale.
fn is_inherited(entry: &Value, predecessors: &[&str]) -> bool {
    entry["subresource"].is_null() && predecessors.iter().any(|name| entry["manager"] == *name)
}

/// `live` with all the fields of `predecessors` in our entry, so that the next apply removes those that it leaves out.
pub(crate) fn inherit(live: &Value, predecessors: &[&str], field_manager: &str) -> Value {
    let entries = live.pointer(MANAGED_FIELDS).and_then(Value::as_array).into_iter().flatten();
    let inherited: Vec<&Value> = entries.filter(|entry| is_inherited(entry, predecessors)).collect();
    if inherited.is_empty() {
        return live.clone();
    }
    let fold = |ours: &mut Value| {
        // Fields of another version may have other meanings, so those are left with no owner.
        for entry in inherited.iter().filter(|entry| entry["apiVersion"] == live["apiVersion"]) {
            unite(ours, &entry["fieldsV1"]);
        }
        for the_members_own in ["/f:metadata/f:finalizers", "/f:metadata/f:ownerReferences"] {
            pointer::remove(ours, the_members_own);
        }
    };
    rewrite(live, field_manager, |entry| !is_inherited(entry, predecessors), fold)
}

fn unite(fields: &mut Value, more: &Value) {
    let (Value::Object(fields), Value::Object(more)) = (fields, more) else { return };
    for (key, below) in more {
        unite(fields.entry(key).or_insert_with(|| json!({})), below);
    }
}

fn overlaps(fields: &Value, manifest: &Value) -> bool {
    let Value::Object(declared) = manifest else { return !manifest.is_null() };
    pointer::is_empty(fields)
        || declared
            .iter()
            .any(|(key, value)| fields.get(format!("f:{key}")).is_some_and(|below| overlaps(below, value)))
}

/// `live` without our entries. Its fields stay with no owner, so that the next tool applies it with no conflict.
pub(crate) fn release(live: &Value, field_manager: &str) -> Value {
    let suspender = suspender(field_manager);
    let entries = live.pointer(MANAGED_FIELDS).and_then(Value::as_array).into_iter().flatten();
    let is_of_another_manager = |entry: &&Value| entry["manager"] != field_manager && entry["manager"] != suspender;
    let mut entries: Vec<Value> = entries.filter(is_of_another_manager).cloned().collect();
    if entries.is_empty() {
        // The first apply to an object with no entry at all gets a rival from the server, which owns every field. This
        // entry prevents that, and owns only an annotation that does not exist.
        entries.push(json!({
            "manager": format!("{field_manager}-orphan"), "operation": "Update", "apiVersion": live["apiVersion"],
            "fieldsType": "FieldsV1", "fieldsV1": {"f:metadata": {"f:annotations": {"f:fleetcast.io/none": {}}}},
        }));
    }
    let mut released = live.clone();
    pointer::set(&mut released, MANAGED_FIELDS, entries.into());
    released
}

/// `live` after a resume, with the fields at `pointers` ours again if `manifest` declares their value, and else nobody's.
pub(crate) fn hand_back(live: &Value, manifest: &Value, pointers: &[String], field_manager: &str) -> Value {
    let suspender = suspender(field_manager);
    let reclaim = |fields: &mut Value| {
        for path in pointers {
            let (Some(declared), Some(found)) = (manifest.pointer(path), live.pointer(path)) else { continue };
            let in_a_list = pointer::segments(path).any(|segment| segment.parse::<usize>().is_ok());
            if !in_a_list && drift::diffs(&json!({"field": declared}), &json!({"field": found}), None, true).is_empty()
            {
                pointer::set(fields, &path.replace('/', "/f:"), json!({}));
            }
        }
    };
    rewrite(live, field_manager, |entry| entry["manager"] != suspender, reclaim)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(entries: Value) -> Value {
        json!({"apiVersion": "apps/v1", "metadata": {"managedFields": entries}, "spec": {"replicas": 7}})
    }

    fn managers(object: &Value) -> Vec<&str> {
        object["metadata"]["managedFields"]
            .as_array()
            .unwrap()
            .iter()
            .map(|entry| entry["manager"].as_str().unwrap())
            .collect()
    }

    #[test]
    fn a_take_over_displaces_only_those_who_wrote_what_the_manifest_declares() {
        let replicas = json!({"f:spec": {"f:replicas": {}}});
        let live = object(json!([
            {"manager": "kubectl", "fieldsV1": replicas},
            {"manager": "autoscaler", "subresource": "scale", "fieldsV1": replicas},
            {"manager": "labeller", "fieldsV1": {"f:metadata": {"f:labels": {"f:team": {}}}}},
        ]));
        let manifest = json!({"metadata": {"name": "web", "labels": {"app": "web"}}, "spec": {"replicas": 2}});
        let taken = take_over(&live, &manifest, "us");
        assert_eq!(managers(&taken), ["autoscaler", "labeller", "us"]);
        assert_eq!(take_over(&taken, &manifest, "us"), taken);
    }

    #[test]
    fn a_predecessors_fields_become_ours_but_for_its_subresources() {
        let entry = |manager, field: &str| json!({"manager": manager, "operation": "Apply", "apiVersion": "apps/v1", "fieldsV1": {"f:spec": {field: {}}}});
        let scaled = json!({"manager": "old", "subresource": "scale"});
        let live = object(json!([entry("us", "f:a"), entry("old", "f:b"), entry("other", "f:c"), scaled]));
        let heir = inherit(&live, &["old"], "us");
        assert_eq!(managers(&heir), ["us", "other", "old"]);
        assert_eq!(heir["metadata"]["managedFields"][0]["fieldsV1"], json!({"f:spec": {"f:a": {}, "f:b": {}}}));
        assert_eq!(inherit(&heir, &["old"], "us"), heir);
    }

    #[test]
    fn a_resumed_field_is_ours_again_only_if_the_manifest_declares_its_value() {
        let live = object(json!([{"manager": "us", "operation": "Apply", "fieldsV1": {}}, {"manager": "us-suspend"}]));
        let ours = json!({"f:spec": {"f:replicas": {}}});
        for (spec, expected) in
            [(json!({"replicas": 7}), ours), (json!({"replicas": 2}), json!({})), (json!({}), json!({}))]
        {
            let edited = hand_back(&live, &json!({"spec": spec}), &["/spec/replicas".into()], "us");
            assert_eq!(managers(&edited), ["us"]);
            assert_eq!(edited["metadata"]["managedFields"][0]["fieldsV1"], expected);
        }
    }
}

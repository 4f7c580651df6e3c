//! Edits of `managedFields`. They cover the cases in which an apply alone would leave a field that we could never
//! remove.

use serde_json::{Value, json};

use crate::{
    object::pointer,
    rules::{drift, fields},
};

const MANAGED_FIELDS: &str = "/metadata/managedFields";

/// The field manager of the patches that suspend and resume.
pub(crate) fn suspender(field_manager: &str) -> String {
    format!("{field_manager}-suspend")
}

fn entries(live: &Value) -> impl Iterator<Item = &Value> {
    live.pointer(MANAGED_FIELDS).and_then(Value::as_array).into_iter().flatten()
}

/// Whether the fields of our `Update` entry come from writing a manifest, and not only from patching a mark.
pub(crate) fn is_rewrite(fields: &Value) -> bool {
    let has_hash = !fields["f:metadata"]["f:annotations"][format!("f:{}", crate::api::annotations::HASH)].is_null();
    has_hash || fields.as_object().is_some_and(|fields| fields.keys().any(|key| key != "f:metadata"))
}

fn is_our_update(entry: &Value, field_manager: &str) -> bool {
    entry["manager"] == field_manager && entry["operation"] == "Update" && entry["subresource"].is_null()
}

/// The field managers other than ours, newest first. Those that write only the status are left out.
fn other_writers<'a>(live: &'a Value, field_manager: &str) -> Vec<(&'a str, &'a Value)> {
    let is_other = |entry: &&Value| {
        entry["manager"] != field_manager
            && entry["manager"] != suspender(field_manager)
            && entry["subresource"] != "status"
    };
    let mut others: Vec<&Value> = entries(live).filter(is_other).collect();
    others.sort_by_key(|entry| std::cmp::Reverse(entry["time"].as_str()));
    others.into_iter().filter_map(|entry| Some((entry["manager"].as_str()?, &entry["fieldsV1"]))).collect()
}

/// Who, other than us, owns the field at this JSON pointer.
pub(crate) fn other_writer_of<'a>(live: &'a Value, pointer: &str, field_manager: &str) -> Option<&'a str> {
    let mut writers = other_writers(live, field_manager).into_iter();
    writers.find(|(_, owned)| fields::covers(owned, live, pointer)).map(|(writer, _)| writer)
}

fn union<'a>(entries: impl Iterator<Item = &'a Value>) -> Value {
    let mut all = json!({});
    entries.for_each(|entry| fields::add(&mut all, &entry["fieldsV1"]));
    all
}

/// All that we have set by applying or rewriting manifests.
pub(crate) fn our_fields(live: &Value, field_manager: &str) -> Option<Value> {
    let ours = entries(live).filter(|entry| is_ours(entry, field_manager) || is_our_update(entry, field_manager));
    let mut all = union(ours);
    let noted = pointer::annotation(live, crate::api::annotations::DECLARED_FIELDS)
        .and_then(|json| serde_json::from_str(json).ok());
    fields::add(&mut all, &noted.unwrap_or_default());
    Some(all).filter(|fields| !pointer::is_empty(fields))
}

pub(crate) fn fields_of_others(live: &Value, field_manager: &str) -> Value {
    let suspender = suspender(field_manager);
    union(entries(live).filter(|entry| entry["manager"] != field_manager && entry["manager"] != suspender))
}

/// Of these JSON pointers, those to a field that another manager owns by itself, and not as a part of a list or a map.
pub(crate) fn owned_by_others(live: &Value, pointers: &[&str], field_manager: &str) -> Vec<String> {
    let theirs = fields_of_others(live, field_manager);
    let is_theirs = |path: &&&str| theirs.pointer(&fields::pointer_in_entry(path)).is_some_and(pointer::is_empty);
    pointers.iter().filter(is_theirs).map(|path| (*path).to_owned()).collect()
}

/// `live` with the fields of a rewrite moved into our `Apply` entry, so that the next apply can remove them.
pub(crate) fn claim_rewritten(live: &Value, field_manager: &str) -> Value {
    let is_rewritten = |entry: &Value| is_our_update(entry, field_manager) && is_rewrite(&entry["fieldsV1"]);
    let rewritten = union(entries(live).filter(|entry| is_rewritten(entry)));
    if pointer::is_empty(&rewritten) {
        return live.clone();
    }
    with_entries(live, field_manager, |entry| !is_rewritten(entry), |ours| fields::add(ours, &rewritten))
}

fn is_ours(entry: &Value, field_manager: &str) -> bool {
    entry["manager"] == field_manager && entry["operation"] == "Apply" && entry["subresource"].is_null()
}

/// `live` with only our entry and the entries that `keep` accepts. `extend` may add fields to our entry.
///
/// Our entry is created if it is missing. If an object has no entry at all, the server adds an entry that owns every
/// field.
fn with_entries(
    live: &Value,
    field_manager: &str,
    keep: impl Fn(&Value) -> bool,
    extend: impl FnOnce(&mut Value),
) -> Value {
    let entries = entries(live);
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

/// `live` without the managers that wrote any field that `manifest` declares. Those fields become ours, so that one is
/// really removed if the manifest later drops it. The other fields of those managers stay, with no owner.
pub(crate) fn take_over(live: &Value, manifest: &Value, field_manager: &str) -> Value {
    let keep = |entry: &Value| !entry["subresource"].is_null() || !overlaps(&entry["fieldsV1"], manifest);
    let replaced = entries(live).filter(|entry| !keep(entry) && entry["apiVersion"] == live["apiVersion"]);
    let declared = fields::declared_part(&union(replaced), manifest);
    with_entries(live, field_manager, keep, |ours| fields::add(ours, &declared))
}

/// Whether this is a predecessor's entry for the object itself, and not for its status or scale.
fn is_inherited(entry: &Value, predecessors: &[&str]) -> bool {
    entry["subresource"].is_null() && predecessors.iter().any(|name| entry["manager"] == *name)
}

/// `live` with all the fields of `predecessors` moved into our entry. The next apply then removes the fields that the
/// manifest does not have.
pub(crate) fn inherit(live: &Value, predecessors: &[&str], field_manager: &str) -> Value {
    let entries = entries(live);
    let inherited: Vec<&Value> = entries.filter(|entry| is_inherited(entry, predecessors)).collect();
    if inherited.is_empty() {
        return live.clone();
    }
    let fold = |ours: &mut Value| {
        // A field of another API version may have another meaning, so such a field is left with no owner.
        for entry in inherited.iter().filter(|entry| entry["apiVersion"] == live["apiVersion"]) {
            fields::add(ours, &entry["fieldsV1"]);
        }
        for set_on_member in ["/f:metadata/f:finalizers", "/f:metadata/f:ownerReferences"] {
            pointer::remove(ours, set_on_member);
        }
    };
    with_entries(live, field_manager, |entry| !is_inherited(entry, predecessors), fold)
}

/// Whether the `fieldsV1` of an entry have a field that `manifest` declares.
fn overlaps(fields: &Value, manifest: &Value) -> bool {
    let Value::Object(declared) = manifest else { return !manifest.is_null() };
    pointer::is_empty(fields)
        || declared
            .iter()
            .any(|(key, value)| fields.get(format!("f:{key}")).is_some_and(|below| overlaps(below, value)))
}

/// `live` without our entries. Our fields stay with no owner, so that another tool can apply the object with no
/// conflict.
pub(crate) fn release(live: &Value, field_manager: &str) -> Value {
    let suspender = suspender(field_manager);
    let entries = entries(live);
    let is_of_another_manager = |entry: &&Value| entry["manager"] != field_manager && entry["manager"] != suspender;
    let mut entries: Vec<Value> = entries.filter(is_of_another_manager).cloned().collect();
    if entries.is_empty() {
        // If an object has no entry at all, the server adds an entry that owns every field, and the next apply
        // conflicts with it. This entry prevents that. It owns only an annotation that does not exist.
        entries.push(json!({
            "manager": format!("{field_manager}-orphan"), "operation": "Update", "apiVersion": live["apiVersion"],
            "fieldsType": "FieldsV1", "fieldsV1": {"f:metadata": {"f:annotations": {"f:fleetcast.io/none": {}}}},
        }));
    }
    let mut released = live.clone();
    pointer::set(&mut released, MANAGED_FIELDS, entries.into());
    released
}

/// `live` with the Pod template's fields that the suspending manager has set moved into our entry. The next apply then
/// removes those that the manifest does not have.
pub(crate) fn claim_template(live: &Value, field_manager: &str) -> Value {
    const TEMPLATE: &str = "/fieldsV1/f:spec/f:template";
    let (suspender, mut live) = (suspender(field_manager), live.clone());
    let entries = live.pointer_mut(MANAGED_FIELDS).and_then(Value::as_array_mut).into_iter().flatten();
    let claimed: Vec<Value> = entries
        .filter(|entry| entry["manager"] == suspender)
        .filter_map(|entry| pointer::remove(entry, TEMPLATE))
        .collect();
    let extend = |ours: &mut Value| {
        claimed.iter().for_each(|template| fields::add(ours, &json!({"f:spec": {"f:template": template}})));
    };
    with_entries(&live, field_manager, |_| true, extend)
}

/// Gives `resumed` the `managedFields` of `live`, without the suspending manager's claim to the replicas.
pub(crate) fn release_suspended_replicas(resumed: &mut Value, live: &Value, field_manager: &str) {
    let mut entries: Vec<Value> = entries(live).cloned().collect();
    for entry in entries.iter_mut().filter(|entry| entry["manager"] == suspender(field_manager)) {
        pointer::remove(entry, "/fieldsV1/f:spec/f:replicas");
    }
    pointer::set(resumed, MANAGED_FIELDS, entries.into());
}

/// `live` without the entry of the suspending manager, for after a resume. A field at `pointers` becomes ours again if
/// `manifest` declares its current value. Otherwise the field has no owner.
pub(crate) fn hand_back(live: &Value, manifest: &Value, pointers: &[String], field_manager: &str) -> Value {
    let suspender = suspender(field_manager);
    let reclaim = |fields: &mut Value| {
        for path in pointers {
            let (Some(declared), Some(found)) = (manifest.pointer(path), live.pointer(path)) else { continue };
            let in_a_list = pointer::segments(path).any(|segment| segment.parse::<usize>().is_ok());
            if !in_a_list && drift::diffs(&json!({"field": declared}), &json!({"field": found}), None, true).is_empty()
            {
                pointer::set(fields, &fields::pointer_in_entry(path), json!({}));
            }
        }
    };
    with_entries(live, field_manager, |entry| entry["manager"] != suspender, reclaim)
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
        let inherited = inherit(&live, &["old"], "us");
        assert_eq!(managers(&inherited), ["us", "other", "old"]);
        assert_eq!(inherited["metadata"]["managedFields"][0]["fieldsV1"], json!({"f:spec": {"f:a": {}, "f:b": {}}}));
        assert_eq!(inherit(&inherited, &["old"], "us"), inherited);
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

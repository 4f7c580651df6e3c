//! Finds the fields that Karmada has written although another field manager owns them.
//!
//! Karmada replaces an object whole, but becomes the owner only of the fields that it changes. So after it has overwritten
//! an object of kubectl's, kubectl still owns most fields, and no apply of ours could remove those.

use serde_json::Value;

use super::marks::{WORK_NAME, managed_keys};
use crate::{object::pointer, rules::fields};

/// Karmada sets no field manager, so the API server uses the names of Karmada's programs.
pub(super) const FIELD_MANAGERS: [&str; 2] = ["karmada-controller-manager", "karmada-agent"];
/// Karmada's update keeps these as the member has them. `secrets` is that of a ServiceAccount.
const KEPT_BY_KARMADA: [&str; 3] = ["/f:metadata", "/f:status", "/f:secrets"];

/// `live` with the overwritten fields in entries of Karmada's. A manager that has only added fields since Karmada's last
/// write keeps them. So does the manager of a field at one of the JSON pointers in `retained`.
pub(super) fn give_to_karmada(mut live: Value, manifest: &Value, retained: &[String]) -> Value {
    let entries = live["metadata"]["managedFields"].as_array().cloned().unwrap_or_default();
    let is_karmadas = |entry: &Value| {
        let has_set_mark = entry["fieldsV1"]["f:metadata"]["f:annotations"].get(format!("f:{WORK_NAME}")).is_some();
        let is_named_so = FIELD_MANAGERS.iter().any(|name| entry["manager"] == *name);
        entry["subresource"].is_null() && (is_named_so || has_set_mark && entry["operation"] == "Update")
    };
    let time = |entry: &Value| entry["time"].as_str().unwrap_or_default().to_owned();
    let Some(last_write) = entries.iter().filter(|entry| is_karmadas(entry)).map(time).max() else { return live };

    let mut divided = Vec::new();
    for mut entry in entries {
        if is_karmadas(&entry) {
            entry["manager"] = FIELD_MANAGERS[0].into();
        }
        if is_karmadas(&entry) || !entry["subresource"].is_null() {
            divided.push(entry);
            continue;
        }
        let mut overwritten = entry["fieldsV1"].clone();
        KEPT_BY_KARMADA.iter().for_each(|kept| drop(pointer::remove(&mut overwritten, kept)));
        let take = |path: String| pointer::remove(&mut overwritten, &path).map(|field| (path, field));
        let kept = Vec::from_iter(retained.iter().map(|path| fields::pointer_in_entry(path)).filter_map(take));
        let has_only_added = pointer::is_empty(&fields::declared_part(&overwritten, manifest));
        if time(&entry) > last_write && has_only_added || !overwritten.is_object() {
            overwritten = Value::Object(Default::default());
        }
        if let Some(fields) = entry["fieldsV1"].as_object_mut() {
            fields.retain(|field, _| overwritten.get(field).is_none());
        }
        for (path, field) in kept {
            pointer::set(&mut entry["fieldsV1"], &path, field);
        }
        for map in ["labels", "annotations"] {
            for key in managed_keys(&live, map) {
                let path = format!("/f:metadata/f:{map}/f:{}", pointer::escape(key));
                if let Some(field) = pointer::remove(&mut entry["fieldsV1"], &path) {
                    pointer::set(&mut overwritten, &path, field);
                }
            }
        }
        let mut karmadas = entry.clone();
        (karmadas["manager"], karmadas["fieldsV1"]) = (FIELD_MANAGERS[0].into(), overwritten);
        divided.extend([entry, karmadas].into_iter().filter(|part| !pointer::is_empty(&part["fieldsV1"])));
    }
    pointer::set(&mut live, "/metadata/managedFields", divided.into());
    live
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn karmada_gets_what_its_last_write_has_declared_and_nothing_that_it_leaves_to_the_member() {
        let entry = |manager: &str, day: u8, fields: Value| json!({"manager": manager, "time": format!("2026-01-0{day}T00:00:00Z"), "fieldsV1": fields});
        let (karmada, data) = (FIELD_MANAGERS[0], |key: &str| json!({"f:data": {key: {}}}));
        let labels = |keys: &[&str]| json!({"f:metadata": {"f:labels": keys.iter().map(|key| (*key, json!({}))).collect::<Value>()}});
        let sidecar = json!({"f:containers": {r#"k:{"name":"sidecar"}"#: {".": {}, "f:name": {}}}});
        let last_write = entry(karmada, 5, data("f:changed"));
        for (before, after) in [
            (entry("kubectl", 1, data("f:dropped")), vec![entry(karmada, 1, data("f:dropped"))]),
            (entry("kubectl", 9, data("f:declared")), vec![entry(karmada, 9, data("f:declared"))]),
            (entry("injector", 9, data("f:added")), vec![entry("injector", 9, data("f:added"))]),
            (entry("injector", 9, sidecar.clone()), vec![entry("injector", 9, sidecar)]),
            (
                entry("tuner", 1, data("f:retained")),
                vec![entry("tuner", 1, data("f:retained")), entry(karmada, 1, json!({"f:data": {}}))],
            ),
            (entry("operator", 1, json!({"f:status": {}})), vec![entry("operator", 1, json!({"f:status": {}}))]),
            (
                entry("kubectl", 1, labels(&["f:local", "f:tier"])),
                vec![entry("kubectl", 1, labels(&["f:local"])), entry(karmada, 1, labels(&["f:tier"]))],
            ),
        ] {
            let annotations = json!({"resourcetemplate.karmada.io/managed-labels": "app,tier"});
            let live = json!({"metadata": {"annotations": annotations, "managedFields": [last_write, before]}});
            let manifest = json!({"data": {"declared": "1"}, "containers": [{"name": "app"}]});
            let divided = give_to_karmada(live, &manifest, &["/data/retained".to_owned()]);
            assert_eq!(divided["metadata"]["managedFields"].as_array().unwrap()[1..], after, "{before}");
        }
    }
}

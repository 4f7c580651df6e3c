//! The `merge` of a patch. It follows `kubectl patch` on a Pod, and serves any kind that has a Pod's fields.

use std::collections::HashMap;

use serde_json::{Map, Value};

use crate::rules::values::may_have_expression;

/// In a map or an item, `delete` removes it, and `replace` replaces it whole.
const DIRECTIVE: &str = "$patch";

/// The lists that are merged, by the name of their field. An item is found by the first of the keys that finds one.
fn merge_keys(field: &str) -> &'static [&'static str] {
    match field {
        "containers"
        | "initContainers"
        | "ephemeralContainers"
        | "env"
        | "volumes"
        | "imagePullSecrets"
        | "resourceClaims"
        | "schedulingGates"
        | "webhooks" => &["name"],
        "ports" => &["name", "containerPort", "port"],
        "volumeMounts" => &["mountPath"],
        "volumeDevices" => &["devicePath"],
        "hostAliases" => &["ip"],
        "topologySpreadConstraints" => &["topologyKey"],
        _ => &[],
    }
}

/// No variant quotes a value, since the manifest may be a Secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum MergeError {
    #[error("each item of {field} needs a {}, which says which item it changes", .keys.join(" or "))]
    NoKey { field: String, keys: &'static [&'static str] },
    #[error("{0} is an expression, so nothing can be merged into it; change the value, or use {DIRECTIVE}: replace")]
    IntoExpression(String),
    #[error("{0} has no such item to delete")]
    NothingToDelete(String),
    #[error("{DIRECTIVE} must be delete or replace, in a map or in an item of a list that is merged")]
    Directive,
}

pub(super) fn merge(manifest: &mut Value, fields: &Value) -> Result<(), MergeError> {
    merge_value(manifest, fields, "")
}

fn is_deletion(patch: &Value) -> bool {
    patch.is_null() || patch[DIRECTIVE] == "delete"
}

fn merge_value(value: &mut Value, patch: &Value, field: &str) -> Result<(), MergeError> {
    // A custom kind may have a list of plain values under such a name.
    let is_merged_list = !merge_keys(field).is_empty() && patch[0].is_object();
    let keeps_something =
        patch.is_object() && patch[DIRECTIVE].is_null() || is_merged_list && patch[0][DIRECTIVE] != "replace";
    if keeps_something && value.as_str().is_some_and(may_have_expression) {
        return Err(MergeError::IntoExpression(field.to_owned()));
    }
    match patch {
        Value::Object(changes) => {
            let is_replaced = match changes.get(DIRECTIVE) {
                None => false,
                Some(directive) if directive == "replace" => true,
                Some(_) => return Err(MergeError::Directive),
            };
            let mut fields = match value.take() {
                Value::Object(fields) if !is_replaced => fields,
                _ => Map::new(),
            };
            for (key, change) in changes.iter().filter(|(key, _)| *key != DIRECTIVE) {
                if is_deletion(change) {
                    fields.remove(key);
                } else {
                    merge_value(fields.entry(key).or_insert(Value::Null), change, key)?;
                }
            }
            *value = fields.into();
        }
        Value::Array(changes) if is_merged_list => {
            let items = if let Value::Array(items) = value.take() { items } else { Vec::new() };
            *value = merge_items(items, changes, field)?.into();
        }
        Value::Array(items) if items.iter().any(|item| !item[DIRECTIVE].is_null()) => {
            return Err(MergeError::Directive);
        }
        _ => value.clone_from(patch),
    }
    Ok(())
}

fn merge_items(mut items: Vec<Value>, mut changes: &[Value], field: &str) -> Result<Vec<Value>, MergeError> {
    let keys = merge_keys(field);
    let is_list_directive =
        |item: &Value| item.as_object().is_some_and(|item| item.len() == 1) && item[DIRECTIVE] == "replace";
    if let [first, rest @ ..] = changes
        && is_list_directive(first)
    {
        (items, changes) = (Vec::new(), rest);
    }
    // If a key is repeated, as a variable's name can be, the last item counts.
    let mut positions: HashMap<_, usize> =
        items.iter().enumerate().flat_map(|(at, item)| identities(item, keys).map(move |id| (id, at))).collect();
    for change in changes {
        if identities(change, keys).next().is_none() {
            return Err(MergeError::NoKey { field: field.to_owned(), keys });
        }
        let found = identities(change, keys).find_map(|id| positions.get(&id).copied());
        match found {
            Some(at) if is_deletion(change) => items[at] = Value::Null,
            None if is_deletion(change) => return Err(MergeError::NothingToDelete(field.to_owned())),
            Some(at) => {
                drop_other_source(&mut items[at], change, field);
                merge_value(&mut items[at], change, "")?;
            }
            None => {
                let mut added = Value::Null;
                merge_value(&mut added, change, "")?;
                positions.extend(identities(change, keys).map(|id| (id, items.len())));
                items.push(added);
            }
        }
    }
    items.retain(|item| !item.is_null());
    Ok(items)
}

/// One number can be a TCP port and a UDP port.
fn identities(item: &Value, keys: &'static [&'static str]) -> impl Iterator<Item = String> {
    keys.iter().filter(|key| !item[**key].is_null()).map(|key| {
        let protocol = if *key == "name" { "" } else { item["protocol"].as_str().unwrap_or("TCP") };
        format!("{key} {} {protocol}", item[*key])
    })
}

/// A variable or a volume has one source. So a `value` replaces a `valueFrom`, and a `secret` replaces an `emptyDir`.
fn drop_other_source(item: &mut Value, change: &Value, field: &str) {
    let (Some(item), Some(change)) = (item.as_object_mut(), change.as_object()) else { return };
    if matches!(field, "env" | "volumes") && change.len() > 1 {
        item.retain(|key, _| change.contains_key(key));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn merged(mut manifest: Value, fields: &Value) -> Result<Value, MergeError> {
        merge(&mut manifest, fields).map(|()| manifest)
    }

    #[test]
    fn items_are_found_by_name_and_other_lists_are_replaced() {
        let (a, b) = (json!({"name": "a", "image": "a:1"}), json!({"name": "b", "image": "b:1"}));
        let (dns_tcp, dns_udp) = (json!({"port": 53}), json!({"port": 53, "protocol": "UDP"}));
        let cases = [
            (
                "containers",
                json!([a, b]),
                json!([{"name": "b", "image": "b:2"}]),
                json!([a, {"name": "b", "image": "b:2"}]),
            ),
            ("containers", json!([a]), json!([b]), json!([a, b])),
            ("containers", json!([a, b]), json!([{"name": "a", "$patch": "delete"}]), json!([b])),
            ("containers", json!([a]), json!([{"$patch": "replace"}, b]), json!([b])),
            ("containers", json!([a]), json!([{"name": "a", "$patch": "replace"}]), json!([{"name": "a"}])),
            ("containers", json!([a]), json!([{"name": "a", "image": null}]), json!([{"name": "a"}])),
            (
                "env",
                json!([{"name": "A", "valueFrom": {}}]),
                json!([{"name": "A", "value": "1"}]),
                json!([{"name": "A", "value": "1"}]),
            ),
            ("env", json!([{"name": "A", "value": "1"}]), json!([]), json!([])),
            (
                "ports",
                json!([{"name": "http", "port": 80}]),
                json!([{"name": "http", "port": 81}]),
                json!([{"name": "http", "port": 81}]),
            ),
            (
                "ports",
                json!([{"port": 80}]),
                json!([{"port": 80, "name": "http"}]),
                json!([{"name": "http", "port": 80}]),
            ),
            ("ports", json!([dns_tcp]), json!([dns_udp]), json!([dns_tcp, dns_udp])),
            ("ports", json!([80]), json!([81]), json!([81])),
            ("subjects", json!([a]), json!([b]), json!([b])),
            ("args", json!(["a"]), json!(["b"]), json!(["b"])),
            ("labels", json!({"a": "1", "b": "1"}), json!({"a": null, "c": "1"}), json!({"b": "1", "c": "1"})),
            ("labels", json!({"a": "1"}), json!({"$patch": "replace", "c": "1"}), json!({"c": "1"})),
        ];
        for (field, before, change, expected) in cases {
            assert_eq!(
                merged(json!({field: before}), &json!({field: change})),
                Ok(json!({field: expected})),
                "{change}"
            );
        }
        assert_eq!(merged(json!({"a": {"b": 1}}), &json!({"a": {"$patch": "delete"}})), Ok(json!({})));
    }

    #[test]
    fn a_change_that_addresses_nothing_is_an_error() {
        for (fields, expected) in [
            (json!({"containers": [{"image": "hunter2"}]}), "each item of containers needs a name"),
            (json!({"containers": [{"name": "typo", "$patch": "delete"}]}), "no such item"),
            (json!({"env": [{"name": "A"}]}), "env is an expression"),
            (json!({"env": {"a": 1}}), "env is an expression"),
            (json!({"spec": {"$patch": "remove"}}), "must be delete or replace"),
            (json!({"tolerations": [{"key": "a", "$patch": "delete"}]}), "a list that is merged"),
        ] {
            let error = merged(json!({"containers": [{"name": "a"}], "env": "${{ values.env }}"}), &fields)
                .unwrap_err()
                .to_string();
            assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        }
    }
}

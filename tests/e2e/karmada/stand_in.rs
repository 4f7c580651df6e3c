//! Stand-ins for Karmada's CRDs. The benchmark uses them too.

use serde_json::{Value, json};

/// Only a Work has a schema. `group` is what comes before `.karmada.io`.
pub fn crd(group: &str, kind: &str, version: &str, scope: &str) -> Value {
    let schema = match kind {
        "Work" => serde_saphyr::from_str(include_str!("work_schema.yaml")).expect("the schema to be YAML"),
        _ => json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}),
    };
    let (group, singular) = (format!("{group}.karmada.io"), kind.to_lowercase());
    let plural = singular.strip_suffix('y').map_or(format!("{singular}s"), |stem| format!("{stem}ies"));
    let version = json!({
        "name": version, "served": true, "storage": true, "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": schema},
    });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": [version]},
    })
}

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::schema;

/// A change to some manifests, made before they are applied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.patch) != has(self.merge)", "message": "give either patch or merge"},
]))]
#[non_exhaustive]
pub struct ManifestPatch {
    /// The manifests to change. It is an error if no manifest matches.
    pub target: PatchTarget,
    /// The operations of a JSON patch (RFC 6902).
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 64))]
    pub patch: Vec<PatchOperation>,
    /// In place of `patch`, fields to merge into the manifest. Containers, variables, ports and volumes are found by name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::any_object")]
    pub merge: Option<Value>,
}

impl ManifestPatch {
    /// Makes these changes to each manifest that `target` matches.
    pub fn new(target: PatchTarget, patch: impl IntoIterator<Item = PatchOperation>) -> Self {
        Self { target, patch: patch.into_iter().collect(), merge: None }
    }

    /// Merges `fields` into each manifest that `target` matches.
    pub fn merge(target: PatchTarget, fields: Value) -> Self {
        Self { target, patch: Vec::new(), merge: Some(fields) }
    }
}

/// Selects manifests as they are written, before any patch. A field that is not set matches every manifest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PatchTarget {
    /// The apiVersion of the manifest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 317))]
    pub api_version: Option<String>,
    /// The kind of the manifest.
    #[schemars(length(min = 1, max = 63))]
    pub kind: String,
    /// The namespace that the manifest names, or the default namespace if it names none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), regex(pattern = schema::DNS_LABEL))]
    pub namespace: Option<String>,
    /// The name of the manifest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub name: Option<String>,
}

impl PatchTarget {
    /// Every manifest of this kind.
    pub fn kind(kind: impl Into<String>) -> Self {
        Self { api_version: None, kind: kind.into(), namespace: None, name: None }
    }
}

/// One step of a JSON patch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PatchOperation {
    /// What to do: add, remove, replace, move, copy or test.
    pub op: PatchOp,
    /// A JSON pointer to the field, such as /spec/replicas.
    #[schemars(length(max = 1024), regex(pattern = "^/"))]
    pub path: String,
    /// For move and copy, a JSON pointer to the source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024), regex(pattern = "^/"))]
    pub from: Option<String>,
    /// For add, replace and test, the value. It cannot be null.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::any_value")]
    pub value: Option<Value>,
}

impl PatchOperation {
    /// Does `op` at `path`.
    pub fn new(op: PatchOp, path: impl Into<String>) -> Self {
        Self { op, path: path.into(), from: None, value: None }
    }
}

/// What a step of a JSON patch does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum PatchOp {
    /// Sets a field, or inserts into a list.
    Add,
    /// Removes a value, which must exist.
    Remove,
    /// Replaces a value, which must exist.
    Replace,
    /// Moves a value.
    Move,
    /// Copies a value.
    Copy,
    /// Fails the patch unless the value is the given one.
    Test,
}

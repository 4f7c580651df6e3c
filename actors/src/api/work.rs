use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ManifestPatch, Pinned, Values, ValuesSource, WorkStatus, schema};

/// What to deliver, and where.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[kube(
    group = "fleetcast.io",
    version = "v1alpha1",
    kind = "Work",
    doc = "A bundle of manifests that is applied to one member cluster and kept as declared.",
    namespaced,
    status = "WorkStatus",
    shortname = "fwork",
    category = "fleetcast",
    derive = "PartialEq",
    selectable = ".spec.cluster",
    printcolumn = r#"{"name":"Cluster","type":"string","jsonPath":".spec.cluster"}"#,
    printcolumn = r#"{"name":"Applied","type":"string","jsonPath":".status.conditions[?(@.type==\"Applied\")].status"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"State","type":"string","jsonPath":".status.conditions[?(@.type==\"Suspended\")].reason"}"#,
    printcolumn = r#"{"name":"Objects","type":"integer","jsonPath":".status.summary.total"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[non_exhaustive]
pub struct WorkSpec {
    /// The name of a MemberCluster in the same namespace. It cannot be changed.
    #[schemars(length(max = 253), regex(pattern = schema::DNS_SUBDOMAIN))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("cluster is immutable: create a Work for the other cluster"))]
    pub cluster: String,
    /// The manifests and their settings. In JSON these fields are at the same level as `cluster`.
    #[serde(flatten)]
    pub template: WorkTemplate,
    /// Set by a WorkSet, so that a change of a payload, a label or a value goes through the set's rollout. The Work then
    /// takes no label and no value from its MemberCluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pinned: Option<Pinned>,
}

impl WorkSpec {
    /// Delivers `template` to the member named `cluster`.
    pub fn new(cluster: impl Into<String>, template: WorkTemplate) -> Self {
        Self { cluster: cluster.into(), template, pinned: None }
    }
}

/// Manifests, and how to manage their objects.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct WorkTemplate {
    /// Whole objects. At most 2,000, counting those in `manifestsFrom`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::manifests")]
    pub manifests: Vec<Value>,
    /// Secrets with more manifests, which follow the inline ones.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub manifests_from: Vec<ManifestsSource>,
    /// Changes to the manifests, made in order before any is applied. A WorkSet adds a member's overrides here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 2048))]
    pub patches: Vec<ManifestPatch>,
    /// Turns on `${{ … }}` in the manifests' strings, even if it is empty. The MemberCluster's values are merged over it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::any_object")]
    pub values: Option<Values>,
    /// Secrets with secret values, which are merged over `values` in order. They turn on `${{ … }}` too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub values_from: Vec<ValuesSource>,
    /// The namespace for namespaced manifests that name none. If not set, it is `default`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), regex(pattern = schema::DNS_LABEL))]
    pub default_namespace: Option<String>,
    /// Whether to create the default namespace if the member lacks it. It is never deleted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub create_namespace: bool,
    /// Works and WorkSets in the same namespace. No change is delivered until each of them is Ready.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::dependencies")]
    pub depends_on: Vec<Dependency>,
    /// While true, nothing is applied, repaired or pruned. Status, suspension and deletion of the Work continue.
    #[serde(default)]
    pub delivery_paused: bool,
    /// What to do when an object exists and is not ours: Refuse, Adopt, or AdoptIfSame (only if it matches its manifest).
    #[serde(default)]
    pub on_conflict: OnConflict,
    /// What to do when someone changes or deletes what was applied: Correct or Report.
    #[serde(default)]
    pub on_drift: OnDrift,
    /// What to do with an object when its manifest is dropped or the Work is deleted: Delete or Orphan.
    #[serde(default)]
    pub on_delete: OnDelete,
}

impl WorkTemplate {
    /// These manifests, with the default settings.
    pub fn new(manifests: impl IntoIterator<Item = Value>) -> Self {
        Self { manifests: manifests.into_iter().collect(), ..Self::default() }
    }

    /// Whether `${{ … }}` in the manifests is replaced.
    pub fn has_values(&self) -> bool {
        self.values.is_some() || !self.values_from.is_empty()
    }
}

/// A Work or a WorkSet that must be Ready first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Dependency {
    /// The Work of this name, on any member.
    Work(String),
    /// The Work that the WorkSet of this name has on the same member.
    WorkSet(String),
}

/// A source of manifests.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ManifestsSource {
    /// An immutable Secret of type fleetcast.io/manifests, whose key manifests.json.gz is a gzipped JSON array.
    pub secret_ref: SecretRef,
}

impl ManifestsSource {
    /// The manifests in the Secret of this name.
    pub fn secret(name: impl Into<String>) -> Self {
        Self { secret_ref: SecretRef { name: name.into() } }
    }
}

/// A Secret in the same namespace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SecretRef {
    /// The name of the Secret.
    #[schemars(length(max = 253), regex(pattern = schema::DNS_SUBDOMAIN))]
    pub name: String,
}

/// What to do when an object exists and is not ours.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum OnConflict {
    /// Leave the object alone, and report the conflict.
    #[default]
    Refuse,
    /// Adopt the object, unless another Work owns it.
    Adopt,
    /// Adopt the object only if it already matches the manifest.
    AdoptIfSame,
}

/// What to do when someone changes or deletes what was applied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum OnDrift {
    /// Apply the manifest again.
    #[default]
    Correct,
    /// List the differences, and write nothing.
    Report,
}

/// What to do with an object that is no longer wanted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum OnDelete {
    /// Delete the object from the member.
    #[default]
    Delete,
    /// Leave the object on the member, without our marks.
    Orphan,
}

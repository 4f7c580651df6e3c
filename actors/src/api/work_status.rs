use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{OnDelete, schema};

/// What the member shows of the Work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
// It has one writer, so a record of who owns each field would only make every Work larger.
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
// Flux and Helm take an object with no status for one that is done.
#[schemars(extend("default" = {"observedGeneration": -1}))]
#[non_exhaustive]
pub struct WorkStatus {
    /// The generation of the Work that this status describes.
    #[serde(default)]
    pub observed_generation: i64,
    /// For a Work with values, a digest of those that this status describes. They can change within one generation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub values_version: Option<String>,
    /// Applied, Ready and Suspended; also Drifted, StatusTrimmed, UnrecordedObjects and UnknownAnnotations while they
    /// are true.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::conditions")]
    pub conditions: Vec<Condition>,
    /// Counts over the manifests in the spec.
    #[serde(default)]
    pub summary: WorkSummary,
    /// One entry for each manifest in spec order, then the objects that are still being removed or are unrecorded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub manifests: Vec<ManifestStatus>,
}

impl WorkStatus {
    /// The condition of this type, such as [`conditions::READY`](super::conditions::READY).
    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == type_)
    }

    /// Whether the condition of this type is present and true.
    pub fn is_true(&self, type_: &str) -> bool {
        self.condition(type_).is_some_and(|condition| condition.status == "True")
    }
}

/// Counts over the manifests in the spec.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct WorkSummary {
    /// All manifests.
    pub total: u32,
    /// Those that are on the member as declared.
    pub applied: u32,
    /// Those whose object is Ready.
    pub ready: u32,
    /// Those that could not be applied, or whose object has Failed.
    pub failed: u32,
    /// Those whose object someone else changed or deleted, and that is not put right.
    pub drifted: u32,
}

/// One object on the member.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ManifestStatus {
    /// The apiVersion of the manifest.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub api_version: String,
    /// The kind of the manifest.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub kind: String,
    /// The namespace of the object, if its kind has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// The name of the object.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// The manifest's wave, unless that is 0. For a hook, its weight.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wave: Option<i32>,
    /// For a hook, its events with commas between, such as `pre-install,pre-upgrade`, or `never`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hook: Option<String>,
    /// The UID of the object, once the Work owns it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    /// Whether the current manifest is on the member as declared.
    #[serde(default)]
    pub applied: bool,
    /// Ready, Progressing, Failed, Suspended, Missing or Unknown.
    #[serde(default)]
    pub health: Health,
    /// Why it is not applied, or not Ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The object's own status.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::any_object")]
    pub status: Option<Value>,
    /// Where the object differs from its manifest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub diffs: Vec<Diff>,
    /// What was cut from this entry so that the status fits: diffValues, diffs, statusDetail, status or message.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub trimmed: Vec<Trimmed>,
    /// What the manifest's own on-delete annotation asks for. It is kept here so that it outlives the manifest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_delete: Option<OnDelete>,
    /// Which manifest reached which cluster, as `<hash>@<cluster id>`. It is kept where a missing object must stay
    /// missing: for a Job or Pod, under `onDrift: Report`, and while delivery is paused. It is also kept in a Work with
    /// waves, hooks or dependencies, whose gates hold a change and no repair.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delivered: Option<String>,
}

/// How an object is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Health {
    /// It does what it was declared to do.
    Ready,
    /// It is on its way.
    Progressing,
    /// It will not get there without help.
    Failed,
    /// It has stopped, because its Work is suspended.
    Suspended,
    /// It is not on the member.
    Missing,
    /// The member does not say.
    #[default]
    Unknown,
}

/// A field that differs between a manifest and its object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Diff {
    /// A JSON pointer into the manifest.
    pub path: String,
    /// The value in the manifest. Never shown for a Secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::any_value")]
    pub desired: Option<Value>,
    /// The value on the member, if it has one. Never shown for a Secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::any_value")]
    pub live: Option<Value>,
}

/// A part of an entry that was cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Trimmed {
    /// The values of the diffs. Their paths remain.
    DiffValues,
    /// The list of diffs.
    Diffs,
    /// All of the mirrored status but its scalars and conditions.
    StatusDetail,
    /// The whole mirrored status.
    Status,
    /// The message.
    Message,
}

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{WorkSetSpec, WorkSpec, schema};

/// The payloads that `fleetcast diff` makes have names that begin with this. Who may only preview can create no others.
pub const PREVIEW_PAYLOAD_PREFIX: &str = "preview.fleetcast.io-";

/// A spec to try, and the Work or WorkSet that would get it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[kube(
    group = "fleetcast.io",
    version = "v1alpha1",
    kind = "Preview",
    doc = "Asks what a spec would change on the members, and changes nothing there. The manager answers once, and then deletes it.",
    namespaced,
    status = "PreviewStatus",
    derive = "PartialEq",
    validation = Rule::new("has(self.spec.work) != has(self.spec.workSet)").message("give either work or workSet"),
    printcolumn = r#"{"name":"For","type":"string","jsonPath":".spec.name"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PreviewSpec {
    /// The name of the Work or WorkSet, which need not exist.
    #[schemars(length(max = 253), regex(pattern = schema::DNS_SUBDOMAIN))]
    pub name: String,
    /// The spec that the Work would get.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub work: Option<WorkSpec>,
    /// The spec that the WorkSet would get.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub work_set: Option<WorkSetSpec>,
    /// Finds only what would be pruned, orphaned, handed over or re-created, which takes few requests.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub only_removals: bool,
}

/// What the spec would change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
#[non_exhaustive]
pub struct PreviewStatus {
    /// Why nothing could be previewed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// What holds for all the members.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The stages of the rollout, in order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<PreviewStage>,
    /// One entry for each group of members with the same result.
    pub results: Vec<PreviewResult>,
    /// Detail was cut so that the status fits. The counts in each summary are still complete.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub trimmed: bool,
}

/// One stage of a rollout.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct PreviewStage {
    /// The name of the stage.
    pub name: String,
    /// The members in the stage.
    pub clusters: Vec<String>,
    /// How many of them change at a time.
    pub max_concurrent: u32,
    /// Whether the stage waits for an approval.
    pub approval: bool,
    /// How long its members must stay healthy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soak: Option<String>,
}

/// What would happen on some members.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct PreviewResult {
    /// The names of the members, sorted.
    pub clusters: Vec<String>,
    /// Whether the members would get the bundle for the first time, keep it, or lose it: Join, Stay or Leave.
    pub membership: Membership,
    /// Why nothing is known of the members' objects.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_checked: Option<String>,
    /// Why the members could not be given the spec at all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// What the changes would wait for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// Counts over the objects of one member.
    pub summary: PreviewSummary,
    /// The changes and the hooks in the order of their delivery, and then the objects that are no longer listed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub objects: Vec<ObjectChange>,
}

/// Counts over the objects of one member, with those that were trimmed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct PreviewSummary {
    /// All changes, with the hooks.
    pub changes: u32,
    /// The objects that would be pruned or re-created.
    pub removals: u32,
    /// The changes that would fail.
    pub errors: u32,
}

/// How a member's part in a bundle would change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Membership {
    /// The member would get a Work.
    Join,
    /// The member would keep its Work.
    #[default]
    Stay,
    /// The member's Work would be deleted.
    Leave,
}

/// What would happen to one object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct ObjectChange {
    /// Create, Change, Adopt, Recreate, RunHook, Prune, Orphan or HandOver.
    pub action: ObjectAction,
    /// The apiVersion of the object.
    pub api_version: String,
    /// The kind of the object.
    pub kind: String,
    /// The namespace of the object, if its kind has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// The name of the object, or the generateName of a hook.
    pub name: String,
    /// For a hook, its event, such as pre-upgrade.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<String>,
    /// Why the change would fail.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// What the change would wait for, or what could not be checked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The fields that would change.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<FieldChange>,
}

impl ObjectChange {
    /// Whether something would be deleted. Re-creating a Job only runs it again.
    pub fn is_removal(&self) -> bool {
        let is_job = (self.api_version.as_str(), self.kind.as_str()) == ("batch/v1", "Job");
        self.action == ObjectAction::Prune || self.action == ObjectAction::Recreate && !is_job
    }
}

/// What would be done to an object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum ObjectAction {
    /// It would be created.
    Create,
    /// It would be changed in place.
    #[default]
    Change,
    /// It exists, and the Work would take it over.
    Adopt,
    /// It would be deleted and created again.
    Recreate,
    /// It is a hook that would run.
    RunHook,
    /// It would be deleted.
    Prune,
    /// It would stay on the member, and no Work would own it.
    Orphan,
    /// It would stay on the member, and another Work would own it.
    HandOver,
}

/// One field that would change. The values are left out for a Secret, and if they are large.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct FieldChange {
    /// Add, Change or Remove.
    pub op: FieldOp,
    /// Such as `spec.template.spec.containers[name=web].image`.
    pub path: String,
    /// The value on the member.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::any_value")]
    pub before: Option<Value>,
    /// The value that it would have.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::any_value")]
    pub after: Option<Value>,
    /// In place of the values, a unified diff of a text with several lines.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lines: Option<String>,
}

/// What would be done to a field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum FieldOp {
    /// It would be added.
    Add,
    /// It would get another value.
    #[default]
    Change,
    /// It would be removed.
    Remove,
}

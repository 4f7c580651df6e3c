use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Health, ManifestPatch, PatchOperation, PatchTarget, Rollout, StageStatus, Trimmed, Values, ValuesSource,
    WorkTemplate, schema,
};

/// On a Work or a ControllerRevision, the label that names the WorkSet which owns it.
pub const WORK_SET_LABEL: &str = "fleetcast.io/work-set";

/// What to deliver, to which members, and how fast.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[kube(
    group = "fleetcast.io",
    version = "v1alpha1",
    kind = "WorkSet",
    doc = "Keeps one Work on each selected member cluster, and combines their statuses.",
    namespaced,
    status = "WorkSetStatus",
    shortname = "fws",
    category = "fleetcast",
    derive = "PartialEq",
    validation = Rule::new("self.metadata.name.size() <= 63")
        .message("the name of a WorkSet has at most 63 characters, because its Works carry it in a label"),
    printcolumn = r#"{"name":"Clusters","type":"integer","jsonPath":".status.summary.clusters"}"#,
    printcolumn = r#"{"name":"Applied","type":"integer","jsonPath":".status.summary.applied"}"#,
    printcolumn = r#"{"name":"Ready","type":"integer","jsonPath":".status.summary.ready"}"#,
    printcolumn = r#"{"name":"Revision","type":"integer","jsonPath":".status.revision"}"#,
    printcolumn = r#"{"name":"Rollout","type":"string","jsonPath":".status.conditions[?(@.type==\"RolledOut\")].reason"}"#,
    printcolumn = r#"{"name":"State","type":"string","jsonPath":".status.conditions[?(@.type==\"Suspended\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"RolledOut\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct WorkSetSpec {
    /// Selects MemberClusters in the same namespace by their labels. An empty selector selects every member.
    pub cluster_selector: LabelSelector,
    /// The spec of each Work, without `cluster`.
    pub template: WorkTemplate,
    /// Patches and values for some members, which count in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024))]
    pub overrides: Vec<Override>,
    /// Releases a change in stages, to a few members at a time. If not set, all members change at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
    /// How many revisions to keep beside those that are in use. If not set, it is 10.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 100))]
    pub revision_history_limit: Option<u32>,
}

impl WorkSetSpec {
    /// Delivers `template` to every member that `selector` selects, all at once.
    pub fn new(selector: LabelSelector, template: WorkTemplate) -> Self {
        Self {
            cluster_selector: selector,
            template,
            overrides: Vec::new(),
            rollout: None,
            revision_history_limit: None,
        }
    }

    /// Whether `${{ … }}` in the manifests is replaced. An override with values turns that on for every member.
    pub fn has_values(&self) -> bool {
        let has_values = |entry: &Override| entry.values.is_some() || !entry.values_from.is_empty();
        self.template.has_values() || self.overrides.iter().any(has_values)
    }
}

/// A patch or values for some of the members.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.target) ? has(self.patch) != has(self.merge) : !has(self.patch) && !has(self.merge)",
     "message": "give a target with either patch or merge"},
    {"rule": "has(self.target) || has(self.values) || has(self.valuesFrom)",
     "message": "give a target, values or valuesFrom"},
]))]
#[non_exhaustive]
pub struct Override {
    /// The members that get the override. An empty selector selects every member of the set.
    pub cluster_selector: LabelSelector,
    /// The manifests to change. It is an error if no manifest matches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<PatchTarget>,
    /// The operations of a JSON patch (RFC 6902).
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 64))]
    pub patch: Vec<PatchOperation>,
    /// In place of `patch`, fields to merge into the manifest. Containers, variables, ports and volumes are found by name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::any_object")]
    pub merge: Option<Value>,
    /// Values that are merged over those of the template and of the MemberCluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::any_object")]
    pub values: Option<Values>,
    /// Secrets with secret values, which are merged over `values` in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub values_from: Vec<ValuesSource>,
}

impl Override {
    /// Makes `change` for the members that `selector` selects.
    pub fn new(selector: LabelSelector, change: ManifestPatch) -> Self {
        let ManifestPatch { target, patch, merge } = change;
        Self { cluster_selector: selector, target: Some(target), patch, merge, ..Self::default() }
    }

    /// The patch, if the override has one.
    pub fn change(&self) -> Option<ManifestPatch> {
        Some(ManifestPatch { target: self.target.clone()?, patch: self.patch.clone(), merge: self.merge.clone() })
    }
}

/// What the set's Works report.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
// The status has one writer, so a record of who owns each field would only make the WorkSet larger.
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
// Flux and Helm take an object with no status for one that is done.
#[schemars(extend("default" = {"observedGeneration": -1}))]
#[non_exhaustive]
pub struct WorkSetStatus {
    /// The generation of the WorkSet that this status describes.
    pub observed_generation: i64,
    /// Applied, Ready, RolledOut and Suspended; also Drifted, StatusTrimmed, UnrecordedObjects and UnknownAnnotations
    /// while they are true.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::conditions")]
    pub conditions: Vec<Condition>,
    /// The number of the newest revision, which the spec has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<u32>,
    /// The newest revision that has passed every stage.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stable_revision: Option<u32>,
    /// One entry for each stage of the rollout, in order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<StageStatus>,
    /// Counts over the selected members.
    pub summary: WorkSetSummary,
    /// One entry for each member that is selected or still has a Work, sorted by name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub clusters: Vec<MemberReport>,
    /// One entry for each object, combined across the selected members.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub manifests: Vec<CombinedStatus>,
}

impl WorkSetStatus {
    /// The condition of this type, such as [`conditions::ROLLED_OUT`](super::conditions::ROLLED_OUT).
    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        self.conditions.iter().find(|found| found.type_ == type_)
    }

    /// Whether the condition of this type is present and true.
    pub fn is_true(&self, type_: &str) -> bool {
        self.condition(type_).is_some_and(|found| found.status == "True")
    }
}

/// Counts over the selected members.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct WorkSetSummary {
    /// All selected members.
    pub clusters: u32,
    /// The members whose Work has the current spec.
    pub updated: u32,
    /// The members that have applied the current spec.
    pub applied: u32,
    /// The members that are Ready with the current spec.
    pub ready: u32,
    /// The members that cannot be given the current spec, or on which that spec has failed.
    pub failed: u32,
    /// The members that have confirmed a suspension.
    pub suspended: u32,
}

/// The status of one member of the set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct MemberReport {
    /// The name of the MemberCluster.
    pub name: String,
    /// The member's state in the rollout: Updated, Waiting, Skipped, Blocked, Leaving or Removing.
    pub state: MemberState,
    /// The revision that the member's Work has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<u32>,
    /// The stage that the member is in, if the rollout has stages or orderByLabel.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stage: Option<String>,
    /// Whether the member has applied the current spec.
    #[serde(default)]
    pub applied: bool,
    /// The Work's health, whichever spec the Work has: Ready, Progressing, Failed, Suspended, Missing or Unknown.
    #[serde(default)]
    pub health: Health,
    /// A digest of the Work's spec. It is set from when that spec fails until the Work is Ready, and halts a rollout.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_spec: Option<String>,
    /// Why the member is not updated, or not Ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// What was cut from this entry so that the status fits.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub trimmed: Vec<Trimmed>,
}

/// A member's state in the rollout.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum MemberState {
    /// The member's Work has the current spec.
    Updated,
    /// The rollout has not reached the member.
    #[default]
    Waiting,
    /// The member is unreachable, and the rollout continues without it.
    Skipped,
    /// The member's Work cannot be written, as when an override fails.
    Blocked,
    /// The member still has its Work, but is no longer selected or is being deleted.
    Leaving,
    /// The member's Work is being deleted.
    Removing,
}

/// One object, across members.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct CombinedStatus {
    /// The apiVersion of the manifest.
    #[serde(default)]
    pub api_version: String,
    /// The kind of the manifest.
    #[serde(default)]
    pub kind: String,
    /// The namespace of the object, if its kind has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// The name of the object.
    #[serde(default)]
    pub name: String,
    /// The worst health on any member. Ready only if every member is Ready with the current spec.
    #[serde(default)]
    pub health: Health,
    /// How many members have the object, or have not reported yet.
    #[serde(default)]
    pub clusters: u32,
    /// How many of those members `status` covers. A trimmed, unknown or unreported status is left out.
    #[serde(default)]
    pub covered: u32,
    /// The combined status of the covered members, if the kind has a rule for combining statuses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::any_object")]
    pub status: Option<Value>,
    /// What was cut from this entry so that the status fits: statusDetail or status.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub trimmed: Vec<Trimmed>,
}

//! How a WorkSet releases a change, and how far each stage has got.

use k8s_openapi::apimachinery::pkg::{
    apis::meta::v1::{LabelSelector, Time},
    util::intstr::IntOrString,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::schema;

/// How a change is rolled out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!has(self.stages) || !has(self.orderByLabel)", "message": "give either stages or orderByLabel"},
    {"rule": "!has(self.stages) || self.stages.all(a, self.stages.exists_one(b, a.name == b.name))",
     "message": "give each stage a name of its own"},
]))]
#[non_exhaustive]
pub struct Rollout {
    /// The groups of members, in the order in which they get a revision. A member is in the first stage that selects it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 32))]
    pub stages: Vec<Stage>,
    /// In place of `stages`, a label. Each of its values is a stage: whole numbers, then text, then members without the
    /// label.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 317))]
    pub order_by_label: Option<String>,
    /// How many members of a stage may be changing at once: a count, or a percentage such as 25%.
    #[schemars(schema_with = "schema::members_from_one")]
    pub max_concurrent: IntOrString,
    /// How many members of a stage may be unreachable when it passes: a count or a percentage. If not set, none may.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::members_from_zero")]
    pub max_unreachable: Option<IntOrString>,
    /// A member fails if it is not Ready with a new revision after this long, such as 15m. If not set, there is no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::duration_above_zero")]
    pub progress_deadline: Option<String>,
    /// What to do when a member fails: Halt, or RollBack to the stable revision. If not set, it is Halt.
    #[serde(skip_serializing_if = "OnFailure::is_default")]
    pub on_failure: OnFailure,
}

impl Default for Rollout {
    fn default() -> Self {
        Self {
            stages: Vec::new(),
            order_by_label: None,
            max_concurrent: IntOrString::Int(1),
            max_unreachable: None,
            progress_deadline: None,
            on_failure: OnFailure::Halt,
        }
    }
}

/// A group of members that gets a revision after the earlier groups have passed it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Stage {
    /// The name, which the status and approvals use.
    #[schemars(length(max = 63), regex(pattern = schema::DNS_LABEL))]
    pub name: String,
    /// Selects among the set's members. An empty selector selects all that no earlier stage has.
    pub cluster_selector: LabelSelector,
    /// Whether each revision needs an approval before the stage begins.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub approval: bool,
    /// How long all the stage's members must be Ready without a break before it passes, such as 10m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::duration")]
    pub soak: Option<String>,
    /// Replaces the rollout's maxConcurrent in this stage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::members_from_one")]
    pub max_concurrent: Option<IntOrString>,
    /// Replaces the rollout's maxUnreachable in this stage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::members_from_zero")]
    pub max_unreachable: Option<IntOrString>,
}

impl Stage {
    /// A stage of the members that `selector` selects, with no approval and no soak.
    pub fn new(name: impl Into<String>, selector: LabelSelector) -> Self {
        Self { name: name.into(), cluster_selector: selector, ..Self::default() }
    }
}

/// What to do when a revision fails on a member.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum OnFailure {
    /// Give the revision to no other member, until the failed member is Ready.
    #[default]
    Halt,
    /// Return the updated members to the stable revision.
    RollBack,
}

impl OnFailure {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// How far the current revision has got in one stage.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct StageStatus {
    /// The name of the stage. With orderByLabel it is a value of the label.
    pub name: String,
    /// Waiting, AwaitingApproval, Progressing, Soaking, Passed or Failed.
    pub state: StageState,
    /// The selected members in the stage.
    #[serde(default)]
    pub clusters: u32,
    /// How many of those have the current revision.
    #[serde(default)]
    pub updated: u32,
    /// How many of those are Ready with the current revision.
    #[serde(default)]
    pub ready: u32,
    /// While the stage is Soaking, when it passes if its members stay Ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub soak_ends_at: Option<Time>,
}

/// The state of a stage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum StageState {
    /// The revision has not reached the stage.
    #[default]
    Waiting,
    /// The earlier stages have passed the revision, and this stage needs an approval.
    AwaitingApproval,
    /// Some member of the stage is not done with the revision, or none has run it.
    Progressing,
    /// The members are Ready, and must stay so until the soak ends.
    Soaking,
    /// The stage holds nothing up.
    Passed,
    /// The revision has failed on a member of the stage.
    Failed,
}

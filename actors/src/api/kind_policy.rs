use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::schema;

const GROUP: &str = r"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$";
const KIND: &str = r"^(\*|[A-Za-z]([-A-Za-z0-9]*[A-Za-z0-9])?)$";

/// When the objects of one kind are healthy, and how they are suspended.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "fleetcast.io",
    version = "v1alpha1",
    kind = "KindPolicy",
    plural = "kindpolicies",
    doc = "Tells the Works in the same hub namespace when objects of a kind are healthy, and how to suspend them.",
    namespaced,
    status = "KindPolicyStatus",
    shortname = "fkp",
    category = "fleetcast",
    derive = "PartialEq",
    printcolumn = r#"{"name":"Group","type":"string","jsonPath":".spec.group"}"#,
    printcolumn = r#"{"name":"Kind","type":"string","jsonPath":".spec.kind"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct KindPolicySpec {
    /// The API group, with no version. It is empty for the core group.
    #[serde(default)]
    #[schemars(length(max = 253), regex(pattern = GROUP))]
    pub group: String,
    /// The kind, as in a manifest, or `*` for each kind of the group that has no policy of its own.
    #[schemars(length(max = 63), regex(pattern = KIND))]
    pub kind: String,
    /// When an object is Ready, and when it has failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub health: Option<HealthPolicy>,
    /// How an object is stopped, and when it has stopped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suspend: Option<SuspendPolicy>,
}

/// CEL expressions over `self`, which is the object on the member. A missing field means "not yet".
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct HealthPolicy {
    /// True if the object will not become Ready without help. It is tested first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed: Option<String>,
    /// True if the object is Ready. If this is not set, the next rule for the kind decides.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ready: Option<String>,
    /// A string that says why the object is not Ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// What a suspension does to an object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SuspendPolicy {
    /// JSON pointers, such as `/spec/paused`, and the values that stop the object. A resumption restores the old values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "schema::any_object")]
    pub set: BTreeMap<String, Value>,
    /// A CEL expression over `self` that is true once the object has stopped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stopped: Option<String>,
}

impl KindPolicySpec {
    /// A policy that says nothing yet about this kind.
    pub fn new(group: impl Into<String>, kind: impl Into<String>) -> Self {
        Self { group: group.into(), kind: kind.into(), ..Self::default() }
    }

    /// Sets [`HealthPolicy::ready`].
    #[must_use]
    pub fn ready_when(mut self, expression: impl Into<String>) -> Self {
        self.health.get_or_insert_default().ready = Some(expression.into());
        self
    }

    /// Sets [`HealthPolicy::failed`].
    #[must_use]
    pub fn failed_when(mut self, expression: impl Into<String>) -> Self {
        self.health.get_or_insert_default().failed = Some(expression.into());
        self
    }

    /// Sets [`HealthPolicy::message`].
    #[must_use]
    pub fn message(mut self, expression: impl Into<String>) -> Self {
        self.health.get_or_insert_default().message = Some(expression.into());
        self
    }

    /// Adds to [`SuspendPolicy::set`].
    #[must_use]
    pub fn suspend_with(mut self, pointer: impl Into<String>, value: impl Into<Value>) -> Self {
        self.suspend.get_or_insert_default().set.insert(pointer.into(), value.into());
        self
    }

    /// Sets [`SuspendPolicy::stopped`].
    #[must_use]
    pub fn stopped_when(mut self, expression: impl Into<String>) -> Self {
        self.suspend.get_or_insert_default().stopped = Some(expression.into());
        self
    }
}

/// Whether a policy is in use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct KindPolicyStatus {
    /// The generation of the spec that this status is about.
    pub observed_generation: i64,
    /// `Ready` is false if the policy is invalid, or if another policy is in use for the same kind.
    #[schemars(schema_with = "schema::conditions")]
    pub conditions: Vec<Condition>,
}

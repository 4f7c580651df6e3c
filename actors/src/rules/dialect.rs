//! Where a hub's own contract differs from what a Work promises by default.

use serde_json::Value;

use super::{
    kind_rules::{RulePanic, RulesByKind},
    manifest::{desired::Desired, options::Options},
};
use crate::object::{Live, identity::Kind};

/// Why an update is not made.
pub(crate) enum SkippedUpdate {
    /// The object has this manifest already, although it differs from it.
    AlreadyDelivered,
    /// Updating is not safe, for this reason.
    Withheld(String),
}

#[allow(unused_variables, reason = "the names document the parameters")]
pub(crate) trait HubDialect: Send + Sync {
    /// The field managers that did our job before us. What they wrote becomes ours, to keep or to remove.
    fn predecessors(&self) -> &[&str] {
        &[]
    }

    /// Adds what a manifest asks for in the hub's own terms.
    fn adjust(&self, manifest: &Value, options: &mut Options) {}

    /// Says why an object must not be updated. `ours` is the object, unless it has yet to be adopted.
    fn skip_update(&self, kind: &Kind, desired: &Desired, ours: Option<&Live>) -> Option<SkippedUpdate> {
        None
    }

    /// What the hub is given as the status in the object's entry.
    fn report(
        &self,
        rules: &RulesByKind,
        kind: &Kind,
        object: &Value,
        fields: &[Vec<String>],
    ) -> Result<Option<Value>, RulePanic> {
        rules.mirror(kind, object, fields)
    }

    /// Whether the hub is given Fleetcast's health and messages, so that requests to improve those are of use.
    fn shows_health(&self) -> bool {
        true
    }

    /// Whether a Job or Pod that has vanished is created again.
    fn reruns(&self) -> bool {
        false
    }

    /// Whether a deleted object counts as removed only once it has vanished.
    fn awaits_deletion(&self) -> bool {
        true
    }
}

pub(crate) struct NativeDialect;

impl HubDialect for NativeDialect {}

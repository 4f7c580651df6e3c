//! Where a hub's own contract differs from what a Work promises by default.

use serde_json::Value;

use super::{
    desired::Desired,
    identity::Kind,
    options::Options,
    plan::{Found, Standing},
    policy::{Policy, RulePanic},
};

#[allow(unused_variables, reason = "the names document the parameters")]
pub(crate) trait Conventions: Send + Sync {
    /// The field managers that did our job before us. What they wrote becomes ours, to keep or to remove.
    fn predecessors(&self) -> &[&str] {
        &[]
    }

    /// Adds what a manifest asks for in the hub's own terms.
    fn adjust(&self, manifest: &Value, options: &mut Options) {}

    /// How the object stands, if it must not be updated.
    fn withhold(&self, kind: &Kind, desired: &Desired, found: Found) -> Option<Standing> {
        None
    }

    /// What the hub is given as the status in the object's entry.
    fn report(
        &self,
        policy: &Policy,
        kind: &Kind,
        object: &Value,
        fields: &[Vec<String>],
    ) -> Result<Option<Value>, RulePanic> {
        policy.mirror(kind, object, fields)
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

pub(crate) struct NativeConventions;

impl Conventions for NativeConventions {}

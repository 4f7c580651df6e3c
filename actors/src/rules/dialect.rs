//! Where a hub's own contract differs from what a Work promises by default.

use std::sync::Arc;

use futures::future::BoxFuture;
use serde_json::Value;

pub(crate) use super::kind_rules::RuleFailure;
use super::{
    kind_rules::{RulePanic, RulesByKind},
    manifest::options::Options,
};
use crate::object::identity::Kind;

/// A hub's rules for one kind that can be slow, such as scripts and webhooks. An answer is `None` if the rules have been
/// replaced meanwhile.
pub(crate) trait Interpreter: Send + Sync {
    fn retains(&self) -> bool;

    fn reflects(&self) -> bool;

    /// `body` with the values of `live` that an update must keep.
    fn retain<'a>(&'a self, body: &'a Value, live: &'a Value) -> BoxFuture<'a, Option<Result<Value, RuleFailure>>>;

    fn reflect<'a>(&'a self, live: &'a Value) -> BoxFuture<'a, Option<Reflection>>;
}

/// What an [`Interpreter`] says of an object. A field is `None` if there is no rule for it.
#[derive(Default)]
pub(crate) struct Reflection {
    pub status: Option<Result<Value, RuleFailure>>,
    pub health: Option<Result<bool, RuleFailure>>,
}

impl Reflection {
    pub fn failures(&self) -> impl Iterator<Item = &RuleFailure> {
        let of_status = self.status.iter().filter_map(|answer| answer.as_ref().err());
        of_status.chain(self.health.iter().filter_map(|answer| answer.as_ref().err()))
    }
}

#[allow(unused_variables, reason = "the names document the parameters")]
pub(crate) trait HubDialect: Send + Sync {
    /// The field managers that did our job before us. What they wrote becomes ours, to keep or to remove.
    fn predecessors(&self) -> &[&str] {
        &[]
    }

    /// An annotation that only a predecessor sets. It shows a predecessor whose program has another name.
    fn mark_of_predecessors(&self) -> Option<&str> {
        None
    }

    /// Adds what a manifest asks for in the hub's own terms.
    fn adjust(&self, manifest: &Value, options: &mut Options) {}

    /// `live` with each field that a predecessor has declared in a `managedFields` entry of that predecessor.
    /// The fields at the JSON pointers in `retained` keep their owners.
    fn with_all_fields_of_predecessors(&self, live: Value, manifest: &Value, retained: &[String]) -> Value {
        live
    }

    /// The slow rules for the kind and version of `object`. When they change, the hub gives their Works a new spec.
    fn interpreter(&self, object: &Value) -> Option<Arc<dyn Interpreter>> {
        None
    }

    /// What the hub is given as the status in the object's entry.
    fn report(
        &self,
        rules: &RulesByKind,
        kind: &Kind,
        object: &Value,
        fields: &[Vec<String>],
        reflection: &Reflection,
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

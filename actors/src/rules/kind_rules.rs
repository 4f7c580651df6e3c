//! The rules that an embedder gives for its own kinds, with the built-in rules as their default.

use std::{
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use serde_json::Value;

use super::{
    health::{self, Assessment},
    status::combine::Statuses,
};
use crate::{api::Health, object::identity::Kind};

/// Teaches Fleetcast one kind. Each method's default leaves that matter to the built-in rules.
///
/// The methods run on the actors' threads, so they must not block, and the same input must give the same answer. A
/// panic is caught, shown in the object's entry, and retried. One in `combine` is logged, and gives no status.
///
/// ```
/// use fleetcast_actors::{KindRules, api::Health};
/// use serde_json::{Value, json};
///
/// struct Database;
///
/// impl KindRules for Database {
///     fn health(&self, object: &Value) -> Option<(Health, Option<String>)> {
///         Some(match object["status"]["phase"].as_str() {
///             Some("Serving") => (Health::Ready, None),
///             _ => (Health::Progressing, Some("it is not serving yet".into())),
///         })
///     }
///
///     fn suspend(&self, _object: &Value) -> Option<Vec<(String, Value)>> {
///         Some(vec![("/spec/hibernate".into(), json!(true))])
///     }
///
///     fn has_stopped(&self, object: &Value) -> Option<bool> {
///         Some(object["status"]["phase"] == "Hibernating")
///     }
/// }
/// ```
#[allow(unused_variables, reason = "the names document the parameters")]
pub trait KindRules: Send + Sync + 'static {
    /// How the object is doing, and why if it is not Ready. The message should hold no clock or counter.
    fn health(&self, object: &Value) -> Option<(Health, Option<String>)> {
        None
    }

    /// What to mirror to the hub in place of the object's whole status. Anything but a JSON object mirrors nothing.
    fn mirror(&self, object: &Value) -> Option<Value> {
        None
    }

    /// The fields that stop the object, as JSON pointers and their values. Fleetcast saves and restores what they replace.
    ///
    /// It is given the object as it would be if it were running, or its manifest when that is applied.
    fn suspend(&self, object: &Value) -> Option<Vec<(String, Value)>> {
        None
    }

    /// Whether a suspended object has really stopped.
    fn has_stopped(&self, object: &Value) -> Option<bool> {
        None
    }

    /// One status for the object's mirrored statuses on several members.
    fn combine(&self, statuses: &Statuses<'_>) -> Option<Value> {
        None
    }
}

/// The panic's own message goes to the panic hook only, as it can quote the object.
#[derive(Debug, thiserror::Error)]
#[error("the rules for {0} panicked; see the manager's output")]
pub(crate) struct RulePanic(Kind);

#[derive(Default)]
pub(crate) struct RulesByKind(pub HashMap<Kind, Arc<dyn KindRules>>);

impl RulesByKind {
    /// Asks the rules that were given for `kind`, if any.
    pub fn ask<T>(
        &self,
        kind: &Kind,
        question: impl FnOnce(&dyn KindRules) -> Option<T>,
    ) -> Result<Option<T>, RulePanic> {
        let Some(rules) = self.0.get(kind) else { return Ok(None) };
        catch_unwind(AssertUnwindSafe(|| question(&**rules))).map_err(|_| RulePanic(kind.clone()))
    }

    pub fn health(&self, kind: &Kind, object: &Value, expects_status: bool) -> Result<Assessment, RulePanic> {
        Ok(match self.ask(kind, |rules| rules.health(object))? {
            Some((health, message)) => Assessment { health, message: message.map(crate::object::text::clip) },
            None => health::assess(kind.group(), kind.name(), object, expects_status),
        })
    }

    /// The status to mirror, narrowed to `fields` if there are any.
    pub fn mirror(&self, kind: &Kind, object: &Value, fields: &[Vec<String>]) -> Result<Option<Value>, RulePanic> {
        let status = self.ask(kind, |rules| rules.mirror(object))?.unwrap_or_else(|| object["status"].clone());
        let status = crate::object::pointer::narrow(status, fields);
        Ok(status.filter(|status| status.as_object().is_some_and(|fields| !fields.is_empty())))
    }
}

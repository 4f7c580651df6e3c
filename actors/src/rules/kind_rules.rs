//! The rules that an embedder gives for its own kinds. The built-in rules are the default.

use std::{
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use serde_json::Value;

use super::status::combine::Statuses;
use crate::{api::Health, object::identity::Kind};

/// Rules for one kind. Each method returns `None` by default, and the built-in rule then applies. A manifest's
/// annotations and a [`KindPolicy`](crate::api::KindPolicy) come before these rules.
///
/// The methods run on the actors' threads, so they must not block. The same input must give the same answer.
///
/// A panic is caught, shown in the object's status entry, and retried. A panic in `combine` is logged, and the object
/// then has no combined status.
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
    /// The object's health, and the reason if the object is not Ready. The reason should contain no time and no
    /// counter.
    fn health(&self, object: &Value) -> Option<(Health, Option<String>)> {
        None
    }

    /// What to mirror to the hub instead of the object's whole status. If the value is not a JSON object, nothing is
    /// mirrored.
    fn mirror(&self, object: &Value) -> Option<Value> {
        None
    }

    /// The fields that stop the object, as JSON pointers and their values. Fleetcast saves the old values, and restores
    /// them on resume.
    ///
    /// The argument is the object as it would be if it were running. While the manifest is being applied, the argument
    /// is the manifest.
    fn suspend(&self, object: &Value) -> Option<Vec<(String, Value)>> {
        None
    }

    /// Whether a suspended object has really stopped.
    fn has_stopped(&self, object: &Value) -> Option<bool> {
        None
    }

    /// Combines the object's mirrored statuses from several members into one status.
    fn combine(&self, statuses: &Statuses<'_>) -> Option<Value> {
        None
    }
}

/// The error leaves out the panic's message, which can quote the object. Only the panic hook gets that message.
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

    /// The status to mirror, narrowed to `fields` if there are any.
    pub fn mirror(&self, kind: &Kind, object: &Value, fields: &[Vec<String>]) -> Result<Option<Value>, RulePanic> {
        let status = self.ask(kind, |rules| rules.mirror(object))?.unwrap_or_else(|| object["status"].clone());
        let status = crate::object::pointer::narrow(status, fields);
        Ok(status.filter(|status| status.as_object().is_some_and(|fields| !fields.is_empty())))
    }
}

/// Why one of a hub's slow rules has given no answer.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RuleFailure {
    pub message: String,
    /// Asking again may help.
    pub is_temporary: bool,
}

//! The rules of one kind and version, as a Work actor asks them.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{Failure, Operation, queue::Queue, retention, thread::InterpreterThread, webhook::Webhook};
use crate::{
    object::{identity::Kind, text::clip},
    rules::dialect::{Interpreter, Reflection, RuleFailure},
};

/// A script keeps a core busy, so one kind's scripts must not take all cores.
const SCRIPTS_AT_ONCE: usize = 1;
const WEBHOOK_CALLS_AT_ONCE: usize = 8;

#[derive(Clone, PartialEq)]
pub(super) enum Rule {
    Script { origin: String, text: Arc<str> },
    Webhook(Arc<Webhook>),
}

impl Rule {
    /// `objects` are the desired and the live object for `Retain`, and otherwise the live object.
    async fn ask(self, operation: Operation, objects: Vec<Value>) -> Result<Value, Failure> {
        match self {
            Self::Webhook(webhook) => webhook.call(operation, objects).await,
            #[cfg(feature = "lua")]
            Self::Script { text, .. } => {
                tokio::task::spawn_blocking(move || super::lua::run(&text, operation, &objects))
                    .await
                    .unwrap_or_else(|_| Err(Failure::Invalid("it has stopped the Lua interpreter".to_owned())))
            }
            #[cfg(not(feature = "lua"))]
            Self::Script { .. } => Err(Failure::Invalid("build fleetcast-actors with its feature lua".to_owned())),
        }
    }

    fn title(&self) -> String {
        match self {
            Self::Script { origin, .. } => format!("the script in the {origin}"),
            Self::Webhook(webhook) => format!("the webhook {}", webhook.id),
        }
    }
}

pub(in crate::hub::karmada) struct KindInterpreter {
    kind: Kind,
    pub(super) version: String,
    /// By [`Operation`].
    rules: [Option<(Rule, Queue)>; 3],
    /// Karmada has a bundled customization for the kind, and Fleetcast was not given it.
    lacks_bundled: bool,
    thread: Arc<InterpreterThread>,
    retired: CancellationToken,
}

impl KindInterpreter {
    pub(super) fn new(
        kind: &Kind,
        version: &str,
        rules: [Option<Rule>; 3],
        lacks_bundled: bool,
        thread: Arc<InterpreterThread>,
    ) -> Arc<Self> {
        let with_queue = |rule: Rule| {
            let at_once = if matches!(rule, Rule::Script { .. }) { SCRIPTS_AT_ONCE } else { WEBHOOK_CALLS_AT_ONCE };
            (rule, Queue::new(at_once))
        };
        let (kind, version, rules) = (kind.clone(), version.to_owned(), rules.map(|rule| rule.map(with_queue)));
        Arc::new(Self { kind, version, rules, lacks_bundled, thread, retired: CancellationToken::new() })
    }

    pub(super) fn has_rules(&self, rules: &[Option<Rule>; 3]) -> bool {
        Operation::ALL.map(|operation| self.rule(operation)) == rules.each_ref().map(Option::as_ref)
    }

    /// Ends the calls that are under way, so that a corrected rule does not wait for them.
    pub(super) fn retire(&self) {
        self.retired.cancel();
    }

    fn rule(&self, operation: Operation) -> Option<&Rule> {
        self.rules[operation as usize].as_ref().map(|(rule, _)| rule)
    }

    pub fn lacks_bundled(&self) -> bool {
        self.lacks_bundled
    }

    /// For the administrator, if a bundled rule that Fleetcast lacks may be the one that Karmada would run.
    pub fn warning(&self) -> Option<String> {
        let effect = match self.rule(Operation::Health) {
            _ if !self.lacks_bundled => return None,
            None => "its health is Unknown",
            Some(_) if self.rule(Operation::Status).is_none() => "its whole status is reflected",
            Some(_) => return None,
        };
        Some(format!(
            "Karmada's bundled rules are not run for {}, so {effect}; give the manager that kind's customization with \
             --karmada-interpreters",
            self.kind
        ))
    }

    /// `None` if the operation has no rule.
    async fn ask(
        &self,
        operation: Operation,
        objects: impl FnOnce() -> Vec<Value>,
    ) -> Option<Result<Value, RuleFailure>> {
        let (rule, queue) = self.rules[operation as usize].as_ref()?;
        let answer = queue.in_turn(async { self.thread.run(rule.clone().ask(operation, objects())).await }).await;
        Some(answer.map_err(|failure| {
            let cause = match &failure {
                Failure::Unavailable(_) | Failure::Invalid(_) if self.kind.is_secret() => {
                    "its error is not shown, since it could quote a Secret".to_owned()
                }
                failure => failure.to_string(),
            };
            RuleFailure {
                message: clip(format!("{} has failed in {}: {cause}", operation.name(), rule.title())),
                is_temporary: !matches!(failure, Failure::Invalid(_)),
            }
        }))
    }
}

impl Interpreter for KindInterpreter {
    fn retains(&self) -> bool {
        self.rule(Operation::Retain).is_some()
    }

    fn reflects(&self) -> bool {
        self.rule(Operation::Status).or(self.rule(Operation::Health)).is_some()
    }

    fn retain<'a>(&'a self, body: &'a Value, live: &'a Value) -> BoxFuture<'a, Option<Result<Value, RuleFailure>>> {
        let retain = async move {
            let answer = self.ask(Operation::Retain, || vec![retention::input(body, live), live.clone()]).await;
            answer.map_or_else(
                || Ok(body.clone()),
                |answer| answer.map(|result| retention::body_from(result, body, live)),
            )
        };
        self.retired.run_until_cancelled(retain).boxed()
    }

    fn reflect<'a>(&'a self, live: &'a Value) -> BoxFuture<'a, Option<Reflection>> {
        let ask = |operation| self.ask(operation, || vec![live.clone()]);
        let reflect = async move {
            let (status, health) = tokio::join!(ask(Operation::Status), ask(Operation::Health));
            Reflection { status, health: health.map(|answer| answer.map(|is_healthy| is_healthy == true)) }
        };
        self.retired.run_until_cancelled(reflect).boxed()
    }
}

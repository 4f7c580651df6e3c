//! The one place where an object's health is decided. It asks each source of rules in turn, and the first answer wins.

pub(crate) mod offline;
#[cfg(test)]
mod tests;

use std::{
    borrow::Cow,
    cell::{LazyCell, OnceCell},
    fmt,
    sync::Arc,
};

use serde_json::{Value, json};

use super::{
    expression::{Budget, EvaluationError, Evaluator, StatusUse},
    health::{self, Assessment},
    kind_policy::{CompiledPolicy, HealthExpressions, NamedExpression, built_in_policies},
    kind_rules::{RulePanic, RulesByKind},
    manifest::options::HealthAnnotations,
};
use crate::{
    api::{Health, annotations},
    object::{
        identity::{Kind, fingerprint},
        pointer,
        text::clip,
    },
};

/// All that a verdict depends on, besides the object and the embedder's rules. It can be sent to another thread.
#[derive(Clone)]
pub(crate) struct Question {
    pub kind: Kind,
    pub annotations: HealthAnnotations,
    /// The hub namespace's policy for the kind.
    pub policy: Option<Arc<CompiledPolicy>>,
    /// Set if this policy is to say whether the object has stopped.
    pub suspend_policy: Option<Arc<CompiledPolicy>>,
    /// The kind's schema promises a status.
    pub expects_status: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Verdict {
    pub assessment: Assessment,
    pub decided_by: Decider,
    /// Set if a policy has said whether the object has stopped. The error says what is awaited.
    pub stop: Option<Result<(), String>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Decider {
    Manifest,
    /// With the policy's title.
    Policy(String),
    KindRules,
    BuiltInKind,
    Conventions,
}

impl fmt::Display for Decider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Manifest => "the manifest's annotations",
            Self::Policy(title) => title,
            Self::KindRules => "the embedder's KindRules",
            Self::BuiltInKind => "the built-in rule",
            Self::Conventions => "conventions",
        })
    }
}

impl Question {
    pub fn fingerprint(&self) -> u64 {
        let versions = [&self.policy, &self.suspend_policy].map(|policy| policy.as_ref().map(|policy| policy.version));
        fingerprint((&self.annotations, versions, self.expects_status))
    }

    /// `None` if the expressions cost more than an actor's thread may spend. Call [`Self::answer`] on another thread then.
    pub fn answer_quickly(&self, rules: &RulesByKind, object: &Value) -> Result<Option<Verdict>, RulePanic> {
        let (verdict, is_over_budget) = self.answer_within(rules, object, Budget::Small)?;
        Ok((!is_over_budget).then_some(verdict))
    }

    pub fn answer(&self, rules: &RulesByKind, object: &Value) -> Result<Verdict, RulePanic> {
        Ok(self.answer_within(rules, object, Budget::Full)?.0)
    }

    fn answer_within(&self, rules: &RulesByKind, object: &Value, budget: Budget) -> Result<(Verdict, bool), RulePanic> {
        let (visible, evaluator) = (LazyCell::new(|| visible_part(&self.kind, object)), OnceCell::new());
        let evaluator = || evaluator.get_or_init(|| Evaluator::new(&visible, budget));
        let mut judge = Judge { question: self, object, evaluator: &evaluator, is_over_budget: false };
        let (assessment, decided_by) = judge.health(rules)?;
        let stop = self.suspend_policy.as_ref().and_then(|policy| judge.stop(policy));
        Ok((Verdict { assessment, decided_by, stop }, judge.is_over_budget))
    }
}

struct Judge<'a, 'v> {
    question: &'a Question,
    object: &'a Value,
    /// Most objects need no expression, and are never converted for one.
    evaluator: &'a dyn Fn() -> &'a Evaluator<'v>,
    is_over_budget: bool,
}

/// What a test has shown. A missing field means "not yet".
enum Outcome {
    Yes,
    /// With the missing field, if that is the cause.
    NotYet(String),
    Error(String),
}

impl Judge<'_, '_> {
    fn health(&mut self, rules: &RulesByKind) -> Result<(Assessment, Decider), RulePanic> {
        let (Question { kind, annotations, policy, expects_status, .. }, object) = (self.question, self.object);
        let by_annotations = match compile_annotations(annotations) {
            Ok(expressions) => self.by_expressions(&expressions),
            Err(why) => Some(Assessment::not_ready(Health::Failed, why)),
        };
        if let Some(assessment) = by_annotations {
            return Ok((assessment, Decider::Manifest));
        }
        if let Some(decided) = policy.as_ref().and_then(|policy| self.by_policy(policy)) {
            return Ok(decided);
        }
        if let Some((health, message)) = rules.ask(kind, |rules| rules.health(object))? {
            return Ok((Assessment { health, message: message.map(clip) }, Decider::KindRules));
        }
        let built_in = kind.is_custom().then(|| built_in_policies().get(kind)).flatten();
        if let Some(decided) = built_in.and_then(|policy| self.by_policy(policy)) {
            return Ok(decided);
        }
        let decider = if kind.is_custom() { Decider::Conventions } else { Decider::BuiltInKind };
        Ok((health::assess(kind, object, *expects_status), decider))
    }

    fn by_policy(&mut self, policy: &CompiledPolicy) -> Option<(Assessment, Decider)> {
        let assessment = match policy.health() {
            Ok(expressions) => self.by_expressions(expressions)?,
            // A later rule could call the object Ready, and a failure would halt rollouts for a typo.
            Err(why) => Assessment::not_ready(Health::Unknown, format!("in the {}, {why}", policy.title)),
        };
        Some((assessment, Decider::Policy(policy.title.clone())))
    }

    /// `None` if there is no test for readiness, and the object has not failed.
    fn by_expressions(&mut self, expressions: &HealthExpressions) -> Option<Assessment> {
        let HealthExpressions { failed, ready, .. } = expressions;
        if let Some(unsettled) = health::why_unsettled(&self.question.kind, self.object) {
            // Some operators never report on a generation that is paused. A test for readiness that reads the status
            // can have a branch for that. Otherwise a test for failure must see the new status first.
            let ready = ready.as_ref()?;
            let may_pass = self.object["metadata"]["deletionTimestamp"].is_null()
                && (failed.is_none() || ready.expression.status_use == StatusUse::Reads);
            let has_failed = failed.as_ref().is_some_and(|failed| self.holds_without_status(failed));
            return Some(if may_pass && !has_failed && self.holds_without_status(ready) {
                Assessment::READY
            } else {
                unsettled
            });
        }
        if let Some(failed) = failed {
            match self.test(failed) {
                Outcome::Yes => {
                    return Some(self.explained(Health::Failed, expressions, format!("{} is true", failed.name)));
                }
                Outcome::Error(why) => return Some(Assessment::not_ready(Health::Failed, why)),
                Outcome::NotYet(_) => {}
            }
        }
        Some(match self.test(ready.as_ref()?) {
            Outcome::Yes => Assessment::READY,
            Outcome::NotYet(why) => self.explained(Health::Progressing, expressions, why),
            Outcome::Error(why) => Assessment::not_ready(Health::Failed, why),
        })
    }

    /// The message is the policy's own, or else what the object's conditions say, or else `otherwise`.
    fn explained(&mut self, health: Health, expressions: &HealthExpressions, otherwise: String) -> Assessment {
        let own = expressions.message.as_ref().map(|message| (self.evaluator)().text(&message.expression));
        self.is_over_budget |= own == Some(Err(EvaluationError::TooCostly));
        let usual = || health::assess(&self.question.kind, self.object, false).message;
        let message = own.and_then(Result::ok).filter(|message| !message.is_empty()).or_else(usual);
        Assessment::not_ready(health, message.unwrap_or(otherwise))
    }

    fn stop(&mut self, policy: &CompiledPolicy) -> Option<Result<(), String>> {
        let stopped = match policy.stopped() {
            Ok(stopped) => stopped?,
            Err(why) => return Some(Err(format!("in the {}, {why}", policy.title))),
        };
        if health::has_outdated_status(&self.question.kind, self.object) && !self.holds_without_status(stopped) {
            return Some(Err("waiting for its controller to see the suspension".to_owned()));
        }
        Some(match self.test(stopped) {
            Outcome::Yes => Ok(()),
            Outcome::NotYet(why) => Err(format!("waiting for it to stop: {why}")),
            Outcome::Error(why) => Err(why),
        })
    }

    /// For an object whose status is outdated, and so is hidden from expressions.
    fn holds_without_status(&mut self, test: &NamedExpression) -> bool {
        test.expression.status_use != StatusUse::MayTestPresence && matches!(self.test(test), Outcome::Yes)
    }

    fn test(&mut self, NamedExpression { name, expression }: &NamedExpression) -> Outcome {
        match (self.evaluator)().test(expression) {
            Ok(true) => Outcome::Yes,
            Ok(false) => Outcome::NotYet(format!("{name} is false")),
            Err(missing @ EvaluationError::Missing(_)) => Outcome::NotYet(format!("{name} is not true yet: {missing}")),
            Err(error) => {
                self.is_over_budget |= error == EvaluationError::TooCostly;
                Outcome::Error(format!("{name} fails on this object: {error}"))
            }
        }
    }
}

fn compile_annotations(written: &HealthAnnotations) -> Result<HealthExpressions, String> {
    Ok(HealthExpressions {
        failed: NamedExpression::compile(annotations::FAILED_WHEN, written.failed_when.as_deref())?,
        ready: NamedExpression::compile(annotations::READY_WHEN, written.ready_when.as_deref())?,
        message: None,
    })
}

/// The object as expressions see it. A Secret's values are empty. A status of an older generation is left out, and a
/// condition of an older generation is Unknown.
fn visible_part<'a>(kind: &Kind, object: &'a Value) -> Cow<'a, Value> {
    let mut visible = Cow::Borrowed(object);
    if kind.is_secret() {
        // Other tools keep copies of the values in annotations.
        for path in ["/data", "/stringData", "/metadata/annotations"] {
            let entries = visible.to_mut().pointer_mut(path).and_then(Value::as_object_mut);
            entries.into_iter().flatten().for_each(|(_, value)| *value = "".into());
        }
    }
    if health::has_outdated_status(kind, object) {
        pointer::remove(visible.to_mut(), "/status");
        return visible;
    }
    let mut stale = Vec::new();
    find_stale_conditions(object, &object["status"], &mut "/status".to_owned(), &mut stale);
    for path in stale {
        if let Some(condition) = visible.to_mut().pointer_mut(&path) {
            *condition = json!({"type": condition["type"], "status": "Unknown"});
        }
    }
    visible
}

/// Some kinds keep conditions deeper in the status, as a route does for each of its gateways.
fn find_stale_conditions(object: &Value, part: &Value, path: &mut String, found: &mut Vec<String>) {
    let is_condition = part["type"].is_string() && part["status"].is_string();
    if is_condition && health::is_stale(object, part) {
        return found.push(path.clone());
    }
    let mut visit = |segment: &str, child: &Value| {
        let length = path.len();
        path.extend(["/", segment]);
        find_stale_conditions(object, child, path, found);
        path.truncate(length);
    };
    match part {
        Value::Array(items) => items.iter().enumerate().for_each(|(index, item)| visit(&index.to_string(), item)),
        Value::Object(fields) => fields.iter().for_each(|(key, value)| visit(&pointer::escape(key), value)),
        _ => {}
    }
}

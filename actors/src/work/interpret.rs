//! Asks the hub's [`Interpreter`] about an object. Its answers are kept with the observation that they are about.

use std::{pin::pin, sync::Arc, time::Duration};

use serde_json::Value;

use super::{
    context::{ReconcileContext, ReconcileError},
    object_state::ObjectState,
    observe::{Found, Observed},
    ownership::Ownership,
    plan::{PlanInput, Subject},
};
use crate::{
    object::{Live, identity::fingerprint},
    rules::{
        dialect::{Interpreter, Reflection, RuleFailure},
        manifest::{
            desired::{Desired, Retention},
            retained::RetainedValues,
        },
        policy::Policy,
    },
};

/// A pass that keeps its slot lets no further Work decode its object and join the wait. But a slow rule must not hold
/// the slots that other kinds need.
const WAIT_WITH_SLOT: Duration = Duration::from_millis(25);

#[derive(Clone, Copy)]
pub(super) enum Topic {
    Retention,
    Reflection,
}

pub(super) struct Inquiry {
    interpreter: Arc<dyn Interpreter>,
    topic: Topic,
}

#[derive(Default)]
pub(super) struct Answers {
    /// The manifest with the values that are retained from the object.
    retained: Option<Desired>,
    reflection: Option<Reflection>,
}

impl Found {
    pub fn retained(&self) -> Option<&Desired> {
        self.answers.as_ref()?.retained.as_ref()
    }

    pub fn reflection(&self) -> Option<&Reflection> {
        self.answers.as_ref()?.reflection.as_ref()
    }

    /// Whether a rule has failed, and may answer if it is asked again.
    pub fn has_temporary_failure(&self) -> bool {
        let of_retention = self.retained().and_then(|desired| match &desired.retention {
            Retention::Failed(failure) => Some(failure),
            _ => None,
        });
        let mut failures = self.reflection().into_iter().flat_map(Reflection::failures).chain(of_retention);
        failures.any(|RuleFailure { is_temporary, .. }| *is_temporary)
    }

    /// `None` if the topic is answered already, or if the object's kind has no rule for it.
    pub fn inquiry(&self, topic: Topic, policy: &Policy, live: &Live) -> Option<Inquiry> {
        let interpreter = policy.dialect.interpreter(&live.object)?;
        let is_open = match topic {
            Topic::Retention => {
                interpreter.retains() && self.retained().is_none() && !matches!(self.ownership, Ownership::OtherWork(_))
            }
            Topic::Reflection => interpreter.reflects() && self.reflection().is_none(),
        };
        is_open.then_some(Inquiry { interpreter, topic })
    }
}

impl<'a> Subject<'a> {
    /// With the retained values in its manifest, if a rule has been asked for those.
    pub fn retained_from(self, observed: &'a Observed) -> Self {
        let retained = observed.found.as_ref().and_then(Found::retained);
        Self { desired: self.desired.map(|desired| retained.unwrap_or(desired)), ..self }
    }
}

/// Puts the answer in `found`.
pub(super) async fn ask(
    context: &ReconcileContext<'_>,
    input: PlanInput<'_>,
    Inquiry { interpreter, topic }: Inquiry,
    subject: Subject<'_>,
    live: &Live,
    found: &mut Found,
    state: &mut ObjectState,
) -> Result<(), ReconcileError> {
    let answers = found.answers.get_or_insert_default();
    match (topic, subject.desired) {
        (Topic::Retention, Some(desired)) => {
            // Otherwise a rule would retain the values that a suspension has set.
            let running = subject.suspender(input.policy, input.kind_policies, Some(live)).running(&live.object);
            let inputs = retention_inputs(desired, &running);
            let answer = match state.retained_values(inputs) {
                Some(values) => Ok(values.clone()),
                None => {
                    let answer = wait_for(context, interpreter.retain(&desired.body, &running)).await?;
                    answer.map(|body| RetainedValues::between(&desired.body, &body))
                }
            };
            if let Ok(values) = &answer {
                state.keep_retained_values(inputs, values.clone());
            }
            answers.retained = Some(desired.retaining(answer));
        }
        _ => answers.reflection = Some(wait_for(context, interpreter.reflect(&live.object)).await?),
    }
    Ok(())
}

/// As in Karmada, a change of the status alone is no reason to ask again. So a settled object outlasts a rule's outage.
fn retention_inputs(desired: &Desired, live: &Value) -> u64 {
    fn fields<'a>(map: &'a Value, left_out: &[&str]) -> Vec<(&'a String, &'a Value)> {
        map.as_object().into_iter().flatten().filter(|(key, _)| !left_out.contains(&key.as_str())).collect()
    }
    fingerprint((&desired.body, fields(live, &["status", "metadata"]), fields(&live["metadata"], &["resourceVersion"])))
}

async fn wait_for<T>(
    context: &ReconcileContext<'_>,
    answer: impl Future<Output = Option<T>>,
) -> Result<T, ReconcileError> {
    let mut answer = pin!(answer);
    let answer = match tokio::time::timeout(WAIT_WITH_SLOT, &mut answer).await {
        Ok(answer) => answer,
        Err(_) => context.work.without_slot(answer).await,
    };
    answer.ok_or(ReconcileError::PlanOutdated)
}

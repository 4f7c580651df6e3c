//! Suspension: the Work's state, the writes that stop and restore an object, and how a stop is confirmed.
//!
//! [`crate::rules::suspend`] knows which fields stop each kind, and [`crate::rules::apply`] orders those writes among an
//! object's other steps. What a suspension replaces is saved on the object, so resuming needs nothing from this state.
//!
//! ```text
//!            asked to suspend              every workload has stopped
//!  Running ───────────────────▶ Suspending ──────────────────────────▶ Suspended
//!     ▲                           ▲     │ ◀──────────────────────────     │
//!     │ every object is restored  │     ▼  a workload runs, or is unseen  │
//!     └────────────────────────── Resuming ◀──────────────────────────────┘
//!                                                asked to resume
//! ```

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde_json::Value;

use super::{
    actor::WorkShared,
    context::{ObjectError, ReconcileContext, ReconcileError},
    describe::{CONTESTED, DescribeInput},
    inventory::Inventory,
    member_api::Request,
    object_client::{ObjectClient, resource_version},
    object_state::Operation,
    observe::Found,
};
use crate::{
    api::{Health, Reason, WorkStatus, conditions::SUSPENDED},
    client::{Resource, Session},
    hub_api::{SuspendRequest, WorkSource},
    informer::{CacheRead, Claimant, Object},
    object::{
        identity::{Key, Kind},
        metadata::Metadata,
    },
    rules::{
        apply::{Step, managers},
        health::{has_finished, schema::StatusSchema},
        kind_rules::RulePanic,
        manifest::desired::Desired,
        status::{
            condition,
            summary::{ObjectReport, SuspendProgress, join, name_and_reason},
        },
        suspend::{Stop, Suspender},
    },
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum SuspendState {
    #[default]
    Running,
    Suspending,
    Suspended,
    Resuming,
}

/// What a pass knows about whether the objects are as the Work asks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Evidence {
    /// The pass has only just begun.
    NotGatheredYet,
    AllDone,
    SomePending,
    MemberUnreachable,
}

impl SuspendState {
    pub fn step(self, is_requested: bool, evidence: Evidence) -> Self {
        match (self, is_requested, evidence) {
            (_, true, Evidence::AllDone) => Self::Suspended,
            (Self::Suspended, true, Evidence::NotGatheredYet) => Self::Suspended,
            (_, true, _) => Self::Suspending,
            (_, false, Evidence::AllDone) => Self::Running,
            // Nothing was stopped, so there is nothing to confirm.
            (Self::Running, false, Evidence::NotGatheredYet | Evidence::MemberUnreachable) => Self::Running,
            (_, false, _) => Self::Resuming,
        }
    }

    pub fn is_requested(self) -> bool {
        matches!(self, Self::Suspending | Self::Suspended)
    }

    pub fn reason(self) -> Reason {
        match self {
            Self::Running => Reason::Running,
            Self::Suspending => Reason::Suspending,
            Self::Suspended => Reason::Suspended,
            Self::Resuming => Reason::Resuming,
        }
    }

    /// The state that a status reports.
    pub fn of(status: &WorkStatus) -> Self {
        let reason = status.condition(SUSPENDED).and_then(Reason::of);
        let states = [Self::Suspending, Self::Suspended, Self::Resuming];
        states.into_iter().find(|state| Some(state.reason()) == reason).unwrap_or(Self::Running)
    }
}

impl WorkShared {
    pub fn step_suspension(&self, is_requested: bool, evidence: Evidence) -> SuspendState {
        self.suspend_state.update(|state| state.step(is_requested, evidence));
        self.suspend_state.get()
    }
}

/// Steps the Work's state by what its objects show, and returns the `Suspended` condition.
pub(super) fn observed_condition<'a>(
    context: &ReconcileContext,
    reports: impl Iterator<Item = &'a ObjectReport> + Clone,
) -> Condition {
    let pending = join(reports.clone().filter_map(|report| match &report.suspension {
        SuspendProgress::Pending(why) => Some(name_and_reason(&report.entry, Some(why))),
        _ => None,
    }));
    let unconfirmed = reports.filter(|report| report.suspension == SuspendProgress::MayStillRun);
    let unconfirmed = join(unconfirmed.map(|report| name_and_reason(&report.entry, None)));

    let evidence = if pending.is_empty() { Evidence::AllDone } else { Evidence::SomePending };
    let state = context.work.step_suspension(context.suspended, evidence);
    let message = match state {
        SuspendState::Running => NOT_SUSPENDED.to_owned(),
        SuspendState::Suspending | SuspendState::Resuming => pending,
        SuspendState::Suspended if unconfirmed.is_empty() => "the workloads have stopped".to_owned(),
        SuspendState::Suspended => format!("the workloads have stopped, but these may still run: {unconfirmed}"),
    };
    known_condition(context.work, context.source, state, message)
}

const NOT_SUSPENDED: &str = "the Work is not suspended";

/// Like [`observed_condition`], while the member is unreachable for the reason `why`.
pub(super) fn unreachable_condition(
    work: &WorkShared,
    source: &WorkSource,
    is_requested: bool,
    why: &str,
) -> Condition {
    match work.step_suspension(is_requested, Evidence::MemberUnreachable) {
        SuspendState::Running => known_condition(work, source, SuspendState::Running, NOT_SUSPENDED.to_owned()),
        state => condition(SUSPENDED, None, state.reason(), why.to_owned(), source.meta.generation),
    }
}

fn known_condition(work: &WorkShared, source: &WorkSource, state: SuspendState, mut message: String) -> Condition {
    if source.suspend == SuspendRequest::Invalid {
        let key = &work.member().runtime.policy.suspend_key;
        message = format!("the annotation {key} must be \"true\" or \"false\", so it changes nothing; {message}");
    }
    condition(SUSPENDED, Some(state == SuspendState::Suspended), state.reason(), message, source.meta.generation)
}

/// Whether any of the Work's objects is suspended. An annotation that is neither true nor false keeps that as it is.
pub(super) fn is_shown_on_member(
    work: &WorkShared,
    claimant: &Claimant,
    session: &Session,
    inventory: &Inventory,
) -> Result<bool, ReconcileError> {
    let key = &work.member().runtime.policy.suspend_key;
    let mut is_shown = false;
    for informer in inventory.kinds.iter().filter_map(|in_use| in_use.informer().ok()) {
        match work.environment.api.cached_with_mark(session, informer, claimant.owner) {
            CacheRead::Known(objects) => {
                is_shown |= objects.iter().any(|object| object.annotation(key).as_deref() == Some("true"));
            }
            CacheRead::Failing(_) => {}
            CacheRead::Pending | CacheRead::Unsynced => return Err(ReconcileError::NotKnownYet),
        }
    }
    Ok(is_shown)
}

/// Stops the object, and saves on it what that replaces.
pub(super) async fn stop(
    client: &ObjectClient<'_>,
    suspender: &Suspender<'_>,
    desired: Option<&Desired>,
    live: &Value,
) -> Result<Object, ObjectError> {
    let stopped = suspender.stopped(live, desired.map(|desired| &desired.body));
    let stopped = stopped.map_err(|panic| client.context.rule_panicked(&panic))?;
    client.patch(live, &stopped, &managers::suspender(&client.context.policy().field_manager)).await
}

pub(super) async fn resume(
    client: &ObjectClient<'_>,
    suspender: &Suspender<'_>,
    live: &Value,
) -> Result<Object, ObjectError> {
    let field_manager = managers::suspender(&client.context.policy().field_manager);
    client.patch(live, &suspender.running(live), &field_manager).await
}

/// After a resumption, gives the fields that the suspension patched back to the field manager that applies manifests.
pub(super) async fn restore_field_owners(
    client: &ObjectClient<'_>,
    suspender: &Suspender<'_>,
    desired: &Desired,
    live: &Value,
) -> Result<Object, ObjectError> {
    let field_manager = &client.context.policy().field_manager;
    let fields = suspender.fields(live).map_err(|panic| client.context.rule_panicked(&panic))?;
    let pointers: Vec<String> = fields.into_iter().map(|(pointer, _)| pointer).collect();
    let before = client.get_with_managed_fields(resource_version(live)).await?;
    let after = managers::hand_back(&before, &desired.enforced(), &pointers, field_manager);
    client.patch(&before, &after, field_manager).await
}

#[derive(PartialEq, Eq)]
pub(super) enum StopAssessment {
    Complete,
    /// The workload's status shows nothing running, but it leaves out Pods that are terminating.
    NeedsPods,
}

/// Adds to `report` how far the Work's own object has got with stopping or being restored. It makes no request.
pub(super) fn assess(
    input: &DescribeInput,
    found: &Found,
    live: &Value,
    schema: StatusSchema,
    report: &mut ObjectReport,
) -> Result<StopAssessment, RulePanic> {
    let DescribeInput { plan, state, suspender, .. } = input;
    let is_backed_off = plan.steps.iter().any(|step| matches!(step, Step::Suspend | Step::Resume));
    let failure = state.failure(Operation::Suspend).map_or(CONTESTED, |failure| &failure.message);
    if let Some(why) = is_backed_off.then_some(failure).or(plan.suspend_refusal) {
        report.entry.message = Some(why.to_owned());
        report.suspension = SuspendProgress::Pending(why.to_owned());
        return Ok(StopAssessment::Complete);
    }
    if !plan.stops || has_finished(suspender.kind.group(), suspender.kind.name(), live) {
        return Ok(StopAssessment::Complete);
    }

    let were_pods_gone =
        state.stopped_generation.is_some() && state.stopped_generation == found.object.metadata.generation();
    let pending = match (suspender.stop(live, schema.reports_suspension)?, &found.pods) {
        (Stop::NotWaitedFor, _) => return Ok(StopAssessment::Complete),
        (Stop::MayStillRun, _) => {
            report.suspension = SuspendProgress::MayStillRun;
            return Ok(StopAssessment::Complete);
        }
        (Stop::Pending(why), _) => Some(why),
        (Stop::Confirmed, _) | (Stop::OnceItsPodsAreGone, Some(RemainingPods::None)) => None,
        (Stop::OnceItsPodsAreGone, _) if were_pods_gone => None,
        (Stop::OnceItsPodsAreGone, Some(RemainingPods::Some)) => Some("waiting for its Pods to stop"),
        (Stop::OnceItsPodsAreGone, Some(RemainingPods::Unknown(why))) => Some(why.as_str()),
        (Stop::OnceItsPodsAreGone, None) => return Ok(StopAssessment::NeedsPods),
    };
    match pending {
        Some(why) => {
            report.set_health(Health::Progressing, Some(why.to_owned()));
            report.suspension = SuspendProgress::Pending(why.to_owned());
        }
        None => report.set_health(Health::Suspended, None),
    }
    Ok(StopAssessment::Complete)
}

/// Whether any Pod of a workload runs or is terminating.
#[derive(PartialEq, Eq)]
pub(super) enum RemainingPods {
    None,
    Some,
    /// Pods cannot be watched, for this reason.
    Unknown(String),
}

/// Keeps a watch of the workload's Pods for as long as any may remain.
pub(super) async fn check_pods(
    client: &mut ObjectClient<'_>,
    workload: &Metadata,
) -> Result<RemainingPods, ReconcileError> {
    let context = client.context;
    let Ok(resource) = context.session.discovery.resolve(&Kind::parse("Pod"), None) else {
        return Ok(RemainingPods::None);
    };
    let informer = context.member().informer(resource);
    let cached = context.api().cached_pods_of(context.session, &informer, &client.identity.kind, workload);
    // Registered before the GETs below, or a Pod that goes meanwhile would wake nobody.
    let has_none = matches!(&cached, CacheRead::Known(pods) if pods.is_empty());
    let watch = (!has_none).then(|| informer.watch_pods(workload, context.claimant));
    let remaining = match cached {
        CacheRead::Known(pods) if any_unfinished(context, resource, &pods).await? => Ok(RemainingPods::Some),
        CacheRead::Known(_) => {
            client.state.stopped_generation = workload.generation();
            return Ok(RemainingPods::None);
        }
        CacheRead::Failing(why) => Ok(RemainingPods::Unknown(why)),
        CacheRead::Pending | CacheRead::Unsynced => Err(ReconcileError::NotKnownYet),
    };
    context.pod_watches.borrow_mut().extend(watch);
    remaining
}

/// An evicted Pod is never removed, and its metadata does not tell it from a running Pod.
async fn any_unfinished(
    context: &ReconcileContext<'_>,
    resource: &Resource,
    pods: &[Metadata],
) -> Result<bool, ReconcileError> {
    if pods.iter().any(|pod| pod.rest().deletion_timestamp.is_some()) {
        return Ok(true);
    }
    for pod in pods {
        let is_finished = match context.send(resource, Request::Get(&Key::parse(pod.key()))).await? {
            Ok(body) => serde_json::from_slice(&body).is_ok_and(|pod| has_finished("", "Pod", &pod)),
            Err(error) => error.code() == Some(404),
        };
        if !is_finished {
            return Ok(true);
        }
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::{Evidence::*, SuspendState::*, *};

    #[test]
    fn each_request_and_evidence_leads_to_its_state() {
        let evidence = [NotGatheredYet, AllDone, SomePending, MemberUnreachable];
        let cases = [
            (Running, false, [Running, Running, Resuming, Running]),
            (Running, true, [Suspending, Suspended, Suspending, Suspending]),
            (Suspending, true, [Suspending, Suspended, Suspending, Suspending]),
            (Suspending, false, [Resuming, Running, Resuming, Resuming]),
            (Suspended, true, [Suspended, Suspended, Suspending, Suspending]),
            (Suspended, false, [Resuming, Running, Resuming, Resuming]),
            (Resuming, false, [Resuming, Running, Resuming, Resuming]),
            (Resuming, true, [Suspending, Suspended, Suspending, Suspending]),
        ];
        for (state, is_requested, expected) in cases {
            assert_eq!(
                evidence.map(|evidence| state.step(is_requested, evidence)),
                expected,
                "{state:?}, {is_requested}"
            );
        }
    }

    #[test]
    fn a_status_gives_back_the_state_that_it_reports() {
        for state in [Running, Suspending, Suspended, Resuming] {
            let conditions = vec![condition(SUSPENDED, None, state.reason(), String::new(), 1)];
            assert_eq!(SuspendState::of(&WorkStatus { conditions, ..WorkStatus::default() }), state);
        }
        assert_eq!(SuspendState::of(&WorkStatus::default()), Running);
    }
}

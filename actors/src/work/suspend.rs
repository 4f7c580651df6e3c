//! Suspension: the Work's state, who asks for it, and its condition.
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

mod confirm;
mod order;
mod webhooks;
mod writes;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use tokio::time::Instant;

pub(super) use self::{
    confirm::{RemainingPods, StopAssessment, assess, check_pods, older_pods_hold},
    order::{StopOrder, StoppedCustomObjects},
    webhooks::{WebhookServers, check_servers_run, webhook_hold},
    writes::{delete_revisions, recover_replicas, restore_field_owners, restore_template, resume, stop},
};
use super::{
    actor::WorkShared,
    context::{ReconcileContext, ReconcileError},
    inventory::Inventory,
};
use crate::{
    api::{Reason, WorkStatus, annotations::AWAKE, conditions::SUSPENDED},
    client::Session,
    hub_api::{MemberSource, WorkSource},
    informer::CacheRead,
    rules::{
        status::{
            condition,
            summary::{ObjectReport, join, may_still_run, name_and_reason},
        },
        suspend::request::{Requester, SuspendRequests},
    },
    runtime::wait_for_clock,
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

    pub fn read_suspend_requests(&self, source: &WorkSource, member: Option<&MemberSource>, now: Timestamp) {
        let requests = SuspendRequests::at(now, source.suspend_settings(), member.map(MemberSource::suspend_settings));
        self.suspend_requests.update(|earlier| requests.after(earlier));
    }

    /// `None` if that depends on an annotation that has been invalid since the actor started.
    pub fn is_suspend_requested(&self) -> Option<bool> {
        self.suspend_requests.get().is_suspended()
    }

    /// When a schedule, a `resume --for` or a `pause --for` may next change what is asked.
    pub fn next_schedule_check(&self, source: &WorkSource) -> Option<Instant> {
        let (member, now) = (self.member().member_cache.member(), Timestamp::now());
        let settings = member.iter().map(|member| member.suspend_settings()).chain([source.suspend_settings()]);
        let pause_end = source.meta.pause_end(now).map(|end| wait_for_clock(end, now));
        Some(Instant::now() + settings.filter_map(|settings| settings.recheck_after(now)).chain(pause_end).min()?)
    }
}

/// Whether this pass suspends the Work. If only an invalid annotation could say, the Work stays as the member has it.
pub(super) fn decide(work: &WorkShared, session: &Session, inventory: &Inventory) -> Result<bool, ReconcileError> {
    if let Some(is_requested) = work.is_suspend_requested() {
        return Ok(is_requested);
    }
    let is_shown = is_shown_on_member(work, session, inventory)?;
    work.suspend_requests.update(|requests| requests.assuming(is_shown));
    Ok(is_shown)
}

/// Steps the Work's state by what its objects show, and returns the `Suspended` condition.
pub(super) fn observed_condition<'a>(
    context: &ReconcileContext,
    reports: impl Iterator<Item = &'a ObjectReport> + Clone,
) -> Condition {
    let awaited = |report: &ObjectReport| Some(name_and_reason(&report.entry, Some(report.suspension.awaited()?)));
    let pending = join(reports.clone().filter_map(awaited));
    let unconfirmed = may_still_run(reports);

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

fn known_condition(work: &WorkShared, source: &WorkSource, state: SuspendState, progress: String) -> Condition {
    let (member, key) = (work.member().member_cache.member(), &work.member().runtime.policy.suspend_key);
    let of_member = member.iter().flat_map(|member| member.suspend_settings().problems(key));
    let mut parts: Vec<String> = source.suspend_settings().problems(key).collect();
    parts.extend(of_member.map(|problem| format!("on its member, {problem}")));
    parts.extend(who_asks(work.suspend_requests.get(), source, member.as_deref()));
    parts.push(progress);
    condition(
        SUSPENDED,
        Some(state == SuspendState::Suspended),
        state.reason(),
        parts.join("; "),
        source.meta.generation,
    )
}

/// `None` if nobody asks, or only the Work's own annotation does.
fn who_asks(requests: SuspendRequests, source: &WorkSource, member: Option<&MemberSource>) -> Option<String> {
    if requests.requesters().all(|requester| requester == Requester::Annotation) {
        let now = Timestamp::now();
        let of_member = member.filter(|_| requests.is_suspended() == Some(false)).map(MemberSource::suspend_settings);
        let until = source.suspend_settings().awake_until(now).or_else(|| of_member?.awake_until(now))?;
        return Some(format!("kept awake until {until:.0}"));
    }
    let member_name = source.member.name();
    let describe = |requester| match requester {
        Requester::Annotation => "its own annotation".to_owned(),
        Requester::Schedule => format!("its schedule ({AWAKE})"),
        Requester::MemberAnnotation => format!("the MemberCluster {member_name}"),
        Requester::MemberSchedule => format!("the schedule of the MemberCluster {member_name} ({AWAKE})"),
    };
    Some(format!("asked by {}", requests.requesters().map(describe).collect::<Vec<_>>().join(" and ")))
}

/// Whether any of the Work's objects is suspended.
fn is_shown_on_member(work: &WorkShared, session: &Session, inventory: &Inventory) -> Result<bool, ReconcileError> {
    let key = &work.member().runtime.policy.suspend_key;
    let mut is_shown = false;
    for informer in inventory.kinds.iter().filter_map(|in_use| in_use.informer().ok()) {
        match work.environment.api.cached_with_mark(session, informer, work.owner_fingerprint()) {
            CacheRead::Known(objects) => {
                is_shown |= objects.iter().any(|object| object.annotation(key).as_deref() == Some("true"));
            }
            CacheRead::Failing(_) => {}
            CacheRead::Pending | CacheRead::NotKept | CacheRead::Unsynced => return Err(ReconcileError::NotKnownYet),
        }
    }
    Ok(is_shown)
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

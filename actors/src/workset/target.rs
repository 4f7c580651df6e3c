//! One member of a set, compared with what it should have.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    inputs::{Inputs, ObservedMember, ObservedWork, WorkSetSource},
    selectors::Selectors,
    spec::TemplateVariant,
    state::{ReconcilerState, Timers},
    work_marks::FailedSpec,
};
use crate::{
    api::{
        Health, ManifestStatus, Phase, Reason, WorkStatus,
        conditions::{APPLIED, MAY_STILL_RUN, READY, SUSPENDED},
    },
    object::identity::{Kind, work_name},
    rules::{
        rollout::{Failure, RolloutMember, RolloutState},
        suspend::request::{SuspendRequests, SuspendSettings},
    },
};

/// A member that is selected, or that still has a Work of the set.
#[derive(Default)]
pub(super) struct MemberTarget<'a> {
    pub name: &'a str,
    pub member: Option<&'a ObservedMember>,
    pub work: Option<&'a ObservedWork>,
    /// Whether the member should have the current spec.
    pub selected: bool,
    /// An index into the stages. `None` if no stage selects the member.
    pub stage: Option<usize>,
    pub state: RolloutState,
    /// What the current spec makes for a selected member.
    pub variant: Arc<TemplateVariant>,
    /// Why the member cannot be given the current spec.
    pub blocked_by: Option<String>,
    is_name_taken: bool,
    /// Set if the Work's spec has failed and has not been Ready since.
    pub failed_spec: Option<FailedSpec>,
    /// `state` is `Failed` only because of `failed_spec`. The Work's status does not show a failure.
    pub failed_earlier: bool,
    /// Whether the set or the member asks for the Work to be suspended. `None` if that depends on an invalid annotation.
    pub is_asked_to_suspend: Option<bool>,
    /// False for a Work that is being deleted, since a pause does not stop a deletion that has begun.
    pub is_paused_by_hand: bool,
    pub timers: Timers,
}

impl<'a> MemberTarget<'a> {
    pub fn new(name: &'a str, inputs: Inputs<'a>, selectors: &Selectors) -> Self {
        let Inputs { set, now, .. } = inputs;
        let (member, work) = (inputs.members.get(name), inputs.works.get(name));
        let mut target = Self { name, member, work, state: RolloutState::Unselected, ..Self::default() };
        target.is_asked_to_suspend = target.suspend_requests(set, now).is_suspended();
        target.is_paused_by_hand = work.is_some_and(|work| work.is_paused_by_hand(now) && !work.deleting);
        let selected_member = member.filter(|member| selectors.selects(member));
        target.selected = selected_member.is_some();
        if work.is_some_and(|work| work.deleting) {
            target.state = RolloutState::Removing;
        } else if let Some(member) = selected_member {
            target.variant = match selectors.overrides.matching(&member.labels) {
                Ok(overrides) => member.variant.clone().unwrap_or_else(|| set.spec.variant(&overrides)),
                Err(error) => TemplateVariant::failed(error).into(),
            };
            target.compare_with_spec(inputs);
        } else if target.awaits_member(set) || member.is_some_and(|member| selectors.matches(member)) {
            target.state = RolloutState::Retained;
        }
        target
    }

    /// What the Work will be asked once it has the set's annotations.
    fn suspend_requests(&self, set: &WorkSetSource, now: Timestamp) -> SuspendRequests {
        let options = self.work.map(|work| set.meta.suspend_options.or_if_invalid(&work.suspend_options));
        let settings =
            SuspendSettings { request: set.suspend, options: options.as_ref().unwrap_or(&set.meta.suspend_options) };
        SuspendRequests::at(now, settings, self.member.map(ObservedMember::suspend_settings))
    }

    /// Whether the Work is meant to be stopped. If an invalid annotation leaves that open, the Work's status says.
    pub fn is_meant_to_stop(&self) -> bool {
        self.is_asked_to_suspend.unwrap_or_else(|| self.status().is_some_and(shows_suspend_request))
    }

    /// Whether the Work has our finalizer and its MemberCluster is missing. A MemberCluster is normally removed only
    /// after its Works. So this MemberCluster has yet to be restored from a backup, or was removed by force.
    pub fn awaits_member(&self, set: &WorkSetSource) -> bool {
        !set.meta.deleting && self.member.is_none() && self.work.is_some_and(|work| work.has_finalizer)
    }

    /// Sets `state` and `blocked_by` for a selected member.
    fn compare_with_spec(&mut self, inputs: Inputs<'_>) {
        let has_variant = |work: &&ObservedWork| {
            self.variant.digest.as_ref() == Some(&work.details.digest) || lacks_only_pins(work, &self.variant)
        };
        if let Some(work) = self.work.filter(has_variant) {
            self.state = state_of_work(inputs, work, self.is_asked_to_suspend);
            return;
        }
        self.state = RolloutState::Outdated;
        self.is_name_taken = self.work.is_none() && (inputs.is_name_taken)(self.name);
        if self.is_name_taken {
            let name = work_name(inputs.set.meta.key.name(), self.name);
            self.block(format!("the Work {name} is not this set's; delete it to let the set make its own"));
        } else if let Some(error) = self.variant.error.clone() {
            self.block(error);
        }
    }

    /// Keeps an outdated member from getting the current spec.
    pub fn block(&mut self, why: String) {
        if self.state == RolloutState::Outdated {
            (self.state, self.blocked_by) = (RolloutState::Blocked, Some(why));
        }
    }

    /// Keeps a failure until the Work is Ready. A suspension or an outage hides the failure in the Work's status, and
    /// must not let a rollout continue.
    pub fn keep_failure(&mut self, set: &WorkSetSource, state: &ReconcilerState) {
        let Some(work) = self.work.filter(|work| !work.deleting) else { return };
        let digest = &work.details.digest;
        let recorded = [state.failed_specs.get(self.name), work.details.failed_spec.as_ref()].into_iter().flatten();
        // A copy that comes from the status does not say whether the spec was overdue.
        let recorded =
            recorded.filter(|failed| failed.digest == *digest).max_by_key(|failed| failed.is_overdue).cloned();
        if self.state == RolloutState::Failed {
            self.failed_spec = recorded.or_else(|| Some(FailedSpec { digest: digest.clone(), is_overdue: false }));
        } else if recorded.is_some() && !self.is_ready() {
            self.failed_spec = recorded;
            if set.spec.declared.rollout.is_some() && self.has_current_spec() {
                (self.state, self.failed_earlier) = (RolloutState::Failed, true);
            }
        }
    }

    pub fn fail_as_overdue(&mut self) {
        self.failed_earlier |= self.state != RolloutState::Failed;
        self.state = RolloutState::Failed;
        self.failed_spec = self.work.map(|work| FailedSpec { digest: work.details.digest.clone(), is_overdue: true });
    }

    /// Time counts only while the member is free to work on the current spec.
    pub fn run_timers(&mut self, inputs: Inputs<'_>, state: &ReconcilerState) {
        let Some(work) = self.work.filter(|_| self.has_current_spec() && self.state != RolloutState::Done) else {
            return;
        };
        let is_paused = self.is_paused_by_hand || inputs.set.is_paused(inputs.now);
        if is_paused || !self.is_reachable() || self.reports_outage() {
            return;
        }
        let earlier = state.timers_of(self.name, &work.details.digest);
        let is_starting = self.entries().any(|entry| entry.health == Health::Progressing);
        let is_stuck = self.state == RolloutState::Failed && !self.failed_earlier && !is_starting;
        self.timers = Timers {
            busy_since: (!self.is_meant_to_stop()).then(|| earlier.busy_since.unwrap_or(inputs.now)),
            stuck_since: is_stuck.then(|| earlier.stuck_since.unwrap_or(inputs.now)),
        };
    }

    fn failure(&self) -> Option<Failure> {
        let failed_spec = self.failed_spec.as_ref().filter(|_| self.state == RolloutState::Failed)?;
        // An object whose change is held still has the health of an earlier revision.
        if self.entries().any(|entry| entry.applied && entry.health == Health::Failed) {
            return Some(Failure::Health);
        }
        let is_overdue = failed_spec.is_overdue && !self.reports_outage();
        if is_overdue { Some(Failure::Deadline) } else { self.timers.stuck_since.map(Failure::Delivery) }
    }

    /// The member as the rollout sees it. `needs_check` says whether a gate or a rollback may rely on its status.
    pub fn to_rollout_member(&self, inputs: Inputs<'_>, stable: Option<u32>, needs_check: bool) -> RolloutMember<'a> {
        // If such a removal counted against `maxConcurrent`, the rollouts of the two sets could wait for each other.
        let awaits_other_set = !self.selected && self.work.is_some_and(|work| work.awaits_other_set);
        let is_outdated = matches!(self.state, RolloutState::Outdated | RolloutState::Blocked);
        let is_free = self.is_reachable() && !self.is_paused_by_hand;
        let is_busy = |work| {
            matches!(
                state_of_work(inputs, work, self.is_asked_to_suspend),
                RolloutState::Unobserved | RolloutState::Updating
            )
        };
        let relied_on = self.work.filter(|_| needs_check && self.has_current_spec());
        let check = relied_on.and_then(|work| (inputs.check_of)(self.name, work));
        let is_unchecked = relied_on.is_some() && check.is_none();
        let ready = self.current_status().and_then(|status| status.condition(READY)).filter(|_| self.is_ready());
        RolloutMember {
            name: self.name,
            stage: self.stage,
            selected: self.selected,
            reachable: self.is_reachable(),
            reports_outage: self.has_current_spec() && self.reports_outage(),
            paused: self.is_paused_by_hand && !inputs.set.meta.deleting,
            state: if awaits_other_set { RolloutState::Retained } else { self.state },
            backoff: Default::default(),
            revision: self.work.map(|work| work.revision().unwrap_or(0)),
            is_edited: self.work.is_some_and(|work| work.details.is_edited()),
            is_settling: is_outdated && is_free && self.work.is_some_and(is_busy),
            is_name_taken: self.is_name_taken,
            differs_from_stable: self.work.is_none_or(|work| work.details.differs_from_stable(stable)),
            is_unchecked: is_unchecked && self.state != RolloutState::Unobserved,
            ready_since: ready.map(|ready| ready.last_transition_time.0),
            possible_break: check.map(|check| check.possible_break),
            busy_since: self.timers.busy_since,
            failure: self.failure(),
            message: self.work_message().unwrap_or_default(),
        }
    }

    /// A member that has not been probed yet counts as reachable, so that the rollout does not skip it.
    pub fn is_reachable(&self) -> bool {
        self.member.is_none_or(|member| member.unreachable.is_none())
    }

    /// Whether the Work says that its member is unreachable. The Work may say so before the MemberCluster does.
    pub fn reports_outage(&self) -> bool {
        self.status().and_then(|status| status.condition(APPLIED)).is_some_and(|found| found.status == "Unknown")
    }

    /// Whether the member is Ready with the current spec.
    pub fn is_ready(&self) -> bool {
        self.state == RolloutState::Done && self.current_status().is_some_and(|status| status.is_true(READY))
    }

    /// Whether the member counts as done only because it is suspended.
    pub fn is_done_without_running(&self) -> bool {
        self.state == RolloutState::Done && !self.is_ready()
    }

    pub fn has_current_spec(&self) -> bool {
        self.state.has_current_spec()
    }

    pub fn revision(&self) -> Option<u32> {
        self.work?.revision()
    }

    pub fn status(&self) -> Option<&'a WorkStatus> {
        self.work?.status.as_ref()
    }

    /// The Work's status, if it describes the set's current spec.
    pub fn current_status(&self) -> Option<&'a WorkStatus> {
        self.work?.fresh_status().filter(|_| self.has_current_spec())
    }

    fn entries(&self) -> impl Iterator<Item = &'a ManifestStatus> {
        self.current_status().into_iter().flat_map(|status| &status.manifests)
    }

    /// Why the Work is not done with the spec that it has. A failed object comes before what waits for it.
    pub fn work_message(&self) -> Option<&'a str> {
        let status = self.work?.fresh_status()?;
        let conditions = [APPLIED, READY].into_iter().filter_map(|type_| status.condition(type_));
        let unmet = conditions.filter(|found| !matches!(Phase::of_condition(found), Phase::Ready | Phase::Suspended));
        unmet.min_by_key(|found| Phase::of_condition(found) != Phase::Failing).map(|found| found.message.as_str())
    }
}

/// Whether an earlier release has written this variant to the Work. Pinning the payloads then changes nothing else.
pub(super) fn lacks_only_pins(work: &ObservedWork, variant: &TemplateVariant) -> bool {
    work.revision().is_none() && variant.digest_without_payloads.as_ref() == Some(&work.details.digest)
}

fn shows_suspend_request(status: &WorkStatus) -> bool {
    matches!(status.condition(SUSPENDED).and_then(Reason::of), Some(Reason::Suspending | Reason::Suspended))
}

/// How far a Work has got with the spec that it has.
fn state_of_work(
    Inputs { set, now, .. }: Inputs<'_>,
    work: &ObservedWork,
    is_asked_to_suspend: Option<bool>,
) -> RolloutState {
    let Some(status) = work.fresh_status() else { return RolloutState::Unobserved };
    let reason = |type_| status.condition(type_).and_then(Reason::of);
    // An annotation does not raise the generation, so only this condition shows that the Work has seen a suspension.
    let suspended = shows_suspend_request(status);
    if !set.settings_match(work, now) || is_asked_to_suspend.is_some_and(|wanted| wanted != suspended) {
        return RolloutState::Unobserved;
    }
    // Drift comes after a delivery, so a drifted Work has been delivered.
    let delivered = status.is_true(APPLIED) || reason(APPLIED) == Some(Reason::Drifted);
    // Under a pause by hand the member still runs an earlier spec, whose health says nothing about the current spec.
    let runs_earlier_spec = work.is_paused_by_hand(now) && reason(APPLIED) == Some(Reason::DeliveryPaused);
    // A suspension leaves some workloads running, and the new spec is rolled out to those at once.
    let leaves_some_running = status.is_true(SUSPENDED) || status.is_true(MAY_STILL_RUN);
    let has_workload = |health| {
        let is_workload = |entry: &ManifestStatus| Kind::of(&entry.api_version, &entry.kind).0.rolls_out();
        status.manifests.iter().any(|entry| entry.health == health && is_workload(entry))
    };
    match status.phase() {
        Phase::Ready => RolloutState::Done,
        _ if delivered && suspended && has_workload(Health::Failed) => RolloutState::Failed,
        _ if delivered && leaves_some_running && has_workload(Health::Progressing) => RolloutState::Updating,
        _ if delivered && suspended => RolloutState::Done,
        // Hooks and later waves start only after a resumption.
        Phase::Progressing if suspended && reason(APPLIED) == Some(Reason::Waiting) => RolloutState::Done,
        Phase::Drifted if status.is_true(READY) => RolloutState::Done,
        Phase::Failing if !runs_earlier_spec => RolloutState::Failed,
        _ => RolloutState::Updating,
    }
}

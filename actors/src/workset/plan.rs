//! Compares a set with its members and Works, and has the rollout decided. It does no I/O.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{
    inputs::{Inputs, ObservedWork, WorkSetSource},
    selectors::Selectors,
    stages,
    state::ReconcilerState,
    target::MemberTarget,
};
use crate::rules::{
    rollout::{self, Release, RolloutInput, RolloutMember, RolloutPlan, RolloutPolicy, StageRules, Staging},
    suspend::request::{SuspendRequest, SuspendRequests, SuspendSettings},
};

pub(super) struct SetPlan<'a> {
    pub set: &'a WorkSetSource,
    pub now: Timestamp,
    /// Sorted by name.
    pub targets: Vec<MemberTarget<'a>>,
    pub policy: RolloutPolicy,
    pub release: Release,
    /// The `targets` as the rollout sees them.
    members: Vec<RolloutMember<'a>>,
    /// Its indices refer to `targets`.
    pub rollout: RolloutPlan,
    /// The rollout waits for statuses to be checked, and nothing wakes the set when they have been.
    pub awaits_check: bool,
    /// Whether the set's own annotation or schedule suspends it.
    pub suspended: bool,
    /// Some member may still be stopped by an earlier suspension.
    pub may_be_stopped: bool,
    /// Why the spec does not say which members are selected.
    pub spec_error: Option<String>,
    /// The selector matches no member, so no Work is removed.
    pub matches_nothing: bool,
}

impl<'a> SetPlan<'a> {
    pub fn new(inputs: Inputs<'a>, release: Release, state: &ReconcilerState) -> Self {
        Self::with_limits(inputs, release, state, None)
    }

    /// A stage's limits can be percentages of its size. If `inputs` lack some members, pass the limits that
    /// were worked out from all members.
    pub fn with_limits(
        inputs: Inputs<'a>,
        release: Release,
        state: &ReconcilerState,
        limits: Option<&[StageRules]>,
    ) -> Self {
        let Inputs { set, members, works, now, .. } = inputs;
        let selectors = Selectors::parse(set);
        let matches_nothing = !set.meta.deleting && !members.values().any(|member| selectors.matches(member));
        let selected_names = members.iter().filter(|(_, member)| selectors.selects(member)).map(|(name, _)| name);
        let names: BTreeSet<&String> = selected_names.chain(works.keys()).collect();
        let mut targets = Vec::from_iter(names.into_iter().map(|name| MemberTarget::new(name, inputs, &selectors)));

        let declared = set.spec.declared.rollout.as_ref().filter(|_| !set.meta.deleting);
        let mut policy = RolloutPolicy {
            paused: set.is_paused(now) && !set.meta.deleting,
            keep_unselected: matches_nothing,
            ..stages::assign(declared, &selectors.stages, &mut targets)
        };
        policy.stages.iter_mut().zip(limits.unwrap_or_default()).for_each(|(stage, limits)| stage.clone_from(limits));
        for target in &mut targets {
            if target.stage.is_none() {
                target.block("it is in no stage; add a stage that selects it, or unselect it".to_owned());
            }
            // A selector that matches nothing is treated as a mistake, so it does not clear a member's failure.
            if target.selected || target.awaits_member(set) || matches_nothing {
                target.keep_failure(set, state);
            }
            target.run_timers(inputs, state);
        }

        let progress = &release.progress;
        let is_under_way = progress.stable != Some(release.revision) && progress.rolled_back.is_none();
        let needs_check = is_under_way && policy.staging != Staging::AllAtOnce;
        let rollout_members = Vec::from_iter(targets.iter().map(|target| RolloutMember {
            backoff: state.write_backoff(target.name, set, &release),
            ..target.to_rollout_member(inputs, progress.stable, needs_check)
        }));
        let mut rollout =
            rollout::decide(RolloutInput { policy: &policy, release: &release, members: &rollout_members, now });
        rollout.overdue.iter().for_each(|&index| targets[index].fail_as_overdue());
        if let Some(failure) = rollout.progress.rolled_back.as_mut().filter(|failure| failure.digest.is_empty()) {
            failure.digest = set.conceal(works.get(&failure.member).map_or("", |work| &work.details.digest));
        }

        Self {
            awaits_check: rollout_members.iter().any(|member| member.is_unchecked && member.reachable),
            suspended: is_suspended(inputs),
            may_be_stopped: state.may_be_stopped,
            spec_error: selectors.members.err(),
            members: rollout_members,
            set,
            now,
            targets,
            policy,
            release,
            rollout,
            matches_nothing,
        }
    }

    pub fn rollout_input(&self) -> RolloutInput<'_> {
        RolloutInput { policy: &self.policy, release: &self.release, members: &self.members, now: self.now }
    }

    pub fn target(&self, member: &str) -> Option<&MemberTarget<'a>> {
        self.targets.get(self.targets.binary_search_by_key(&member, |target| target.name).ok()?)
    }

    /// A member that the current revision would now give another spec than it gave it before, because the member's labels
    /// or values have changed. That change is a revision of its own.
    pub fn member_with_new_values(&self) -> Option<&'a str> {
        let failure = self.release.progress.rolled_back.as_ref();
        // New values end a rollback only if values were all that had changed. A spec that has failed must not come back.
        if failure.is_some() && !self.release.has_stable_spec {
            return None;
        }
        let has_changed = |target: &&MemberTarget<'_>| {
            let is_deliverable = target.variant.error.is_none() && target.stage.is_some();
            let Some(wanted) = target.variant.digest.as_ref().filter(|_| is_deliverable) else { return false };
            let written = target.work.and_then(|work| work.details.written_from.as_ref());
            written.is_some_and(|written| written.revision == self.release.revision && written.digest != *wanted)
                || failure
                    .is_some_and(|failure| failure.member == target.name && failure.digest != self.set.conceal(wanted))
        };
        self.targets.iter().find(has_changed).map(|target| target.name)
    }

    /// When time alone may next change the plan.
    pub fn changes_at(&self) -> Option<Timestamp> {
        let pauses = self.targets.iter().filter_map(|target| target.work?.pause_request?.end_after(self.now));
        pauses.chain(self.set.meta.pause_end(self.now)).chain(self.rollout.decide_again_at).min()
    }
}

fn is_suspended(Inputs { set, works, now, .. }: Inputs<'_>) -> bool {
    // An invalid annotation changes nothing, so the Works show the request that is in force.
    let is_asked_of = |work: &ObservedWork| {
        let request = if work.suspended == Some(true) { SuspendRequest::Suspend } else { SuspendRequest::Run };
        let settings = SuspendSettings { request, options: &work.suspend_options };
        SuspendRequests::at(now, settings, None).is_suspended() == Some(true)
    };
    SuspendRequests::at(now, set.suspend_settings(), None)
        .is_suspended()
        .unwrap_or_else(|| works.values().any(is_asked_of))
}

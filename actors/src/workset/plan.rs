//! Compares a set with its members and Works, and decides what to write. It does no I/O.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;

use super::{
    inputs::{Inputs, ObservedMember, ObservedWork, WorkSetSource},
    selectors::Selectors,
    state::ReconcilerState,
};
use crate::{
    api::{
        Health, ManifestStatus, Phase, Reason, WorkStatus,
        conditions::{APPLIED, MAY_STILL_RUN, READY, SUSPENDED},
    },
    object::identity::{Kind, work_name},
    rules::{
        rollout::{self, RolloutLimits, RolloutMember, RolloutPlan, RolloutState},
        suspend::request::{SuspendOptions, SuspendRequest, SuspendRequests, SuspendSettings},
        values::UsedValues,
    },
};

/// A member that is selected, or that still has a Work of the set.
pub(super) struct MemberTarget<'a> {
    pub name: &'a str,
    pub member: Option<&'a ObservedMember>,
    pub work: Option<&'a ObservedWork>,
    /// Whether the member should have the current spec.
    pub selected: bool,
    pub state: RolloutState,
    /// The indices of the overrides that apply to the member.
    pub overrides: Vec<usize>,
    /// Why the member cannot be given the current spec.
    pub blocked_by: Option<String>,
    /// The digest of the Work's spec, if that spec has failed and has not been Ready since.
    pub failed_spec: Option<&'a str>,
    /// The digest of the Work's spec, if that was Ready when the member was suspended, and later members wait for this.
    pub passed_spec: Option<&'a str>,
    /// `state` is `Failed` only because of `failed_spec`. The Work's status no longer shows the failure.
    pub failed_earlier: bool,
    /// Whether the set or the member asks for the Work to be suspended. `None` if that depends on an invalid annotation.
    pub is_asked_to_suspend: Option<bool>,
}

pub(super) struct SetPlan<'a> {
    pub set: &'a WorkSetSource,
    /// Sorted by name.
    pub targets: Vec<MemberTarget<'a>>,
    /// Its indices refer to `targets`.
    pub rollout: RolloutPlan,
    /// Whether the set's own annotation or schedule suspends it.
    pub suspended: bool,
    /// Some member may still be stopped by an earlier suspension.
    pub may_be_stopped: bool,
    /// Why the spec does not say which members are selected.
    pub spec_error: Option<String>,
    /// The selector matches no member, so no Work is removed.
    pub matches_nothing: bool,
}

/// The writes that one member's Work needs.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct WorkChange {
    pub member: String,
    /// The Work's UID. `None` if the Work is to be created.
    pub uid: Option<String>,
    /// Set or remove the suspend annotation.
    pub suspend: Option<bool>,
    /// Give the Work the set's schedule and exemption.
    pub suspend_options: Option<SuspendOptions>,
    /// Write `deliveryPaused` and `onDelete`, which differ from the set's.
    pub write_settings: bool,
    /// Write the template, with the overrides at these indices.
    pub write_spec: Option<Vec<usize>>,
    /// The values to write with the template, if the set has values.
    pub values: Option<Arc<UsedValues>>,
    /// Set or remove the abandon annotation.
    pub abandon: Option<bool>,
    /// Add the annotation that makes the Work's deletion keep every object.
    pub orphan: bool,
    /// Add the annotation that lists the set's own settings, to a Work that is paused by hand. Without the annotation
    /// only `managedFields` tells who paused the Work, and a restore from a backup can falsify that.
    pub add_settings_annotation: bool,
    pub failed_spec: Option<DigestChange>,
    pub passed_spec: Option<DigestChange>,
    pub delete: bool,
}

/// A change to an annotation that has the digest of a spec.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) enum DigestChange {
    Set(String),
    Remove,
}

impl DigestChange {
    fn between(stored: Option<&str>, wanted: Option<&str>) -> Option<Self> {
        (stored != wanted).then(|| wanted.map_or(Self::Remove, |digest| Self::Set(digest.to_owned())))
    }

    pub fn value(&self) -> Option<&str> {
        match self {
            Self::Set(digest) => Some(digest),
            Self::Remove => None,
        }
    }
}

impl<'a> SetPlan<'a> {
    /// `is_name_taken` is given a member. It says whether any Work has the name that the set's Work there would have.
    pub fn new(inputs: Inputs<'a>, state: &ReconcilerState, is_name_taken: impl Fn(&str) -> bool) -> Self {
        let Inputs { set, members, works } = inputs;
        let (selectors, now) = (Selectors::parse(set), Timestamp::now());
        let own_request = SuspendRequests::at(now, set.suspend_settings(), None).is_suspended();
        let override_error = selectors.override_error();
        let matches_nothing = !set.meta.deleting && !members.values().any(|member| selectors.matches(member));
        let selected_names = members.iter().filter(|(_, member)| selectors.selects(member)).map(|(name, _)| name);

        let mut targets = Vec::new();
        for name in selected_names.chain(works.keys()).collect::<BTreeSet<_>>() {
            let mut target = MemberTarget::unselected(name, members.get(name), works.get(name));
            target.is_asked_to_suspend = target.suspend_requests(set, now).is_suspended();
            let selected_member = target.member.filter(|member| selectors.selects(member));
            target.selected = selected_member.is_some();
            let awaits_member = !set.meta.deleting && target.awaits_member();
            if target.work.is_some_and(|work| work.deleting) {
                target.state = RolloutState::Removing;
            } else if let Some(member) = selected_member {
                target.overrides = selectors.overrides_for(member);
                target.compare_with_spec(set, override_error, &is_name_taken);
            } else if awaits_member || target.member.is_some_and(|member| selectors.matches(member)) {
                target.state = RolloutState::Retained;
            }
            // A selector that matches nothing is treated as a mistake, so it does not clear a member's failure.
            if target.selected || awaits_member || matches_nothing {
                target.keep_failure(set, state);
            }
            if own_request == Some(false) {
                target.keep_success(set, state);
            }
            targets.push(target);
        }

        // An invalid annotation changes nothing, so the Works show the request that is in force.
        let is_asked_of = |work: &ObservedWork| {
            let request = if work.suspended == Some(true) { SuspendRequest::Suspend } else { SuspendRequest::Run };
            let settings = SuspendSettings { request, options: &work.suspend_options };
            SuspendRequests::at(now, settings, None).is_suspended() == Some(true)
        };
        Self {
            set,
            rollout: plan_rollout(set, &targets, state, matches_nothing),
            targets,
            suspended: own_request.unwrap_or_else(|| works.values().any(is_asked_of)),
            may_be_stopped: state.may_be_stopped,
            spec_error: selectors.members.err(),
            matches_nothing,
        }
    }

    /// A change for each Work that needs a write. Only a new spec and a deletion wait for the rollout.
    pub fn changes(&self) -> Vec<WorkChange> {
        let starting: BTreeSet<usize> = self.rollout.start.iter().copied().collect();
        let targets = self.targets.iter().enumerate();
        targets.filter_map(|(index, target)| self.change_for(target, starting.contains(&index))).collect()
    }

    /// `starts` says whether the rollout lets this member change now.
    fn change_for(&self, target: &MemberTarget<'_>, starts: bool) -> Option<WorkChange> {
        let mut change = WorkChange {
            write_spec: (starts && target.selected).then(|| target.overrides.clone()),
            values: target.member.filter(|_| starts).and_then(|member| member.variant.as_ref()?.values.clone()),
            delete: starts && !target.selected,
            ..WorkChange::default()
        };
        if let Some(work) = target.work {
            let is_going = change.delete || work.deleting;
            change.suspend = self.set.suspend.is_requested().filter(|wanted| work.suspended != Some(*wanted));
            let options = self.set.meta.suspend_options.or_if_invalid(&work.suspend_options);
            change.suspend_options = (options != work.suspend_options).then_some(options);
            change.abandon = if work.abandoned {
                let is_needed_again = target.selected && !work.deleting && !work.details.hand_edits.abandoned;
                is_needed_again.then_some(false)
            } else {
                // Without a MemberCluster nothing can reach the cluster, so the deletion would wait for ever.
                (target.member.is_none() && is_going).then_some(true)
            };
            change.orphan = self.set.orphans() && !work.orphans && is_going;
            change.add_settings_annotation = target.is_paused_by_hand() && !work.details.has_settings_annotation;
            if !starts && !work.deleting {
                change.failed_spec = DigestChange::between(work.details.failed_spec.as_deref(), target.failed_spec);
                change.passed_spec = DigestChange::between(work.details.passed_spec.as_deref(), target.passed_spec);
            }
            change.write_settings = !self.set.spec.settings_match(work);
        } else if starts {
            // In place of an invalid annotation, a new Work gets what the other Works have.
            let others = || self.targets.iter().filter_map(|other| other.work);
            let is_annotated = self.set.suspend.is_requested();
            change.suspend =
                is_annotated.unwrap_or_else(|| others().any(|other| other.suspended == Some(true))).then_some(true);
            let of_others = others().next().map(|other| other.suspend_options.clone()).unwrap_or_default();
            let options = self.set.meta.suspend_options.or_if_invalid(&of_others);
            change.suspend_options = (options != SuspendOptions::default()).then_some(options);
        }
        if change == WorkChange::default() {
            return None;
        }
        Some(WorkChange { member: target.name.to_owned(), uid: target.work.map(|work| work.uid.clone()), ..change })
    }
}

impl<'a> MemberTarget<'a> {
    fn unselected(name: &'a str, member: Option<&'a ObservedMember>, work: Option<&'a ObservedWork>) -> Self {
        Self {
            name,
            member,
            work,
            selected: false,
            state: RolloutState::Unselected,
            overrides: Vec::new(),
            blocked_by: None,
            failed_spec: None,
            passed_spec: None,
            failed_earlier: false,
            is_asked_to_suspend: None,
        }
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
    fn awaits_member(&self) -> bool {
        self.member.is_none() && self.work.is_some_and(|work| work.has_finalizer)
    }

    /// Sets `state` and `blocked_by` for a selected member.
    fn compare_with_spec(
        &mut self,
        set: &WorkSetSource,
        override_error: Option<&String>,
        is_name_taken: impl Fn(&str) -> bool,
    ) {
        let with_values = self.member.and_then(|member| member.variant.clone());
        let variant = with_values.unwrap_or_else(|| set.spec.variant(&self.overrides));
        let has_variant = |work: &&ObservedWork| variant.digest.as_ref() == Some(&work.details.digest);
        let updated_work = self.work.filter(|work| override_error.is_none() && has_variant(work));
        if let Some(work) = updated_work {
            self.state = state_of_updated_work(set, work, self.is_asked_to_suspend);
            return;
        }
        self.blocked_by = if self.work.is_none() && is_name_taken(self.name) {
            let name = work_name(set.meta.key.name(), self.name);
            Some(format!("the Work {name} is not this set's; delete it to let the set make its own"))
        } else {
            override_error.cloned().or(variant.error)
        };
        self.state = if self.blocked_by.is_some() { RolloutState::Blocked } else { RolloutState::Outdated };
    }

    /// Keeps a failure until the Work is Ready. A suspension or an outage hides the failure in the Work's status, and
    /// must not let a rollout continue.
    fn keep_failure(&mut self, set: &WorkSetSource, state: &ReconcilerState) {
        let Some(work) = self.work.filter(|work| !work.deleting) else { return };
        let digest = &work.details.digest;
        let recorded = [work.details.failed_spec.as_ref(), state.failed_specs.get(self.name)];
        if self.state == RolloutState::Failed {
            self.failed_spec = Some(digest);
        } else if recorded.contains(&Some(digest)) && !self.is_ready() {
            self.failed_spec = Some(digest);
            if set.spec.declared.rollout.is_some() && self.has_current_spec() {
                self.state = RolloutState::Failed;
                self.failed_earlier = true;
            }
        }
    }

    /// Remembers that a suspended member has run the spec, so that later members do not wait until it is resumed.
    fn keep_success(&mut self, set: &WorkSetSource, state: &ReconcilerState) {
        let is_ordered = set.spec.declared.rollout.as_ref().is_some_and(|rollout| rollout.order_by_label.is_some());
        let Some(work) = self.work.filter(|_| is_ordered && self.has_current_spec() && self.is_meant_to_stop()) else {
            return;
        };
        let recorded = [work.details.passed_spec.as_ref(), state.ready_specs.get(self.name)];
        if recorded.contains(&Some(&work.details.digest)) && self.failed_spec.is_none() {
            self.passed_spec = Some(&work.details.digest);
        }
    }

    /// A member that has not been probed yet counts as reachable, so that the rollout does not skip it.
    pub fn is_reachable(&self) -> bool {
        self.member.is_none_or(|member| member.unreachable.is_none())
    }

    /// False for a Work that is being deleted, since a pause does not stop a deletion that has begun.
    pub fn is_paused_by_hand(&self) -> bool {
        self.work.is_some_and(|work| work.details.hand_edits.paused && !work.deleting)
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
        matches!(
            self.state,
            RolloutState::Unobserved | RolloutState::Updating | RolloutState::Failed | RolloutState::Done
        )
    }

    pub fn status(&self) -> Option<&WorkStatus> {
        self.work?.status.as_ref()
    }

    /// The Work's status, if it describes the set's current spec.
    pub fn current_status(&self) -> Option<&WorkStatus> {
        self.work?.fresh_status().filter(|_| self.has_current_spec())
    }
}

fn plan_rollout(
    set: &WorkSetSource,
    targets: &[MemberTarget<'_>],
    state: &ReconcilerState,
    matches_nothing: bool,
) -> RolloutPlan {
    let rollout = set.spec.declared.rollout.as_ref().filter(|_| !set.meta.deleting);
    let label = rollout.and_then(|rollout| rollout.order_by_label.as_ref());
    let members = targets.iter().map(|target| {
        // If such a removal counted against `maxConcurrent`, the rollouts of the two sets could wait for each other.
        let awaits_other_set = !target.selected && target.work.is_some_and(|work| work.awaits_other_set);
        RolloutMember {
            name: target.name,
            order: target.member.zip(label).and_then(|(member, label)| member.labels.get(label)).map(String::as_str),
            selected: target.selected,
            reachable: target.is_reachable(),
            paused: target.is_paused_by_hand() && !set.meta.deleting,
            suspended: target.is_done_without_running() && target.passed_spec.is_none(),
            state: if awaits_other_set { RolloutState::Retained } else { target.state },
            backoff: state.write_backoff(target.name, set.meta.generation),
        }
    });
    let limits = RolloutLimits {
        max_concurrent: rollout.map(|rollout| rollout.max_concurrent),
        paused: set.spec.declared.template.delivery_paused && !set.meta.deleting,
        keep_unselected: matches_nothing,
    };
    rollout::plan(&members.collect::<Vec<_>>(), limits)
}

fn shows_suspend_request(status: &WorkStatus) -> bool {
    matches!(status.condition(SUSPENDED).and_then(Reason::of), Some(Reason::Suspending | Reason::Suspended))
}

/// The state of a member whose Work has the current spec.
fn state_of_updated_work(set: &WorkSetSource, work: &ObservedWork, is_asked_to_suspend: Option<bool>) -> RolloutState {
    let Some(status) = work.fresh_status() else { return RolloutState::Unobserved };
    let reason = |type_| status.condition(type_).and_then(Reason::of);
    // An annotation does not raise the generation, so only this condition shows that the Work has seen a suspension.
    let suspended = shows_suspend_request(status);
    if !set.spec.settings_match(work) || is_asked_to_suspend.is_some_and(|wanted| wanted != suspended) {
        return RolloutState::Unobserved;
    }
    // Drift comes after a delivery, so a drifted Work has been delivered.
    let delivered = status.is_true(APPLIED) || reason(APPLIED) == Some(Reason::Drifted);
    // Under a pause by hand the member still runs an earlier spec, whose health says nothing about the current spec.
    let runs_earlier_spec = work.details.hand_edits.paused && reason(APPLIED) == Some(Reason::DeliveryPaused);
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

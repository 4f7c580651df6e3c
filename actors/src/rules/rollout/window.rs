//! The few members that decide which member starts next, so that a step of a rollout costs the same in any fleet.
//!
//! Most members are done, or wait for their turn. [`decide`](super::decide) needs only some of them: one done member of
//! each stage, and the first waiting members of each stage. It then starts the same members as it would with all of them.

use std::collections::{BTreeSet, VecDeque};

use super::{RolloutInput, RolloutMember, RolloutPlan, RolloutState, Staging, Step, WriteBackoff};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Ready,
    DoneWithoutRunning,
    Waiting,
    /// Anything else, such as a member that is changing or unreachable.
    Active,
}

impl Role {
    fn of(input: RolloutInput<'_>, member: &RolloutMember<'_>) -> Self {
        let is_held =
            !member.reachable || member.reports_outage || member.paused || member.backoff != WriteBackoff::None;
        let is_unusual = member.is_edited || member.is_settling || member.is_name_taken || member.is_unchecked;
        match member.state {
            _ if is_held || is_unusual || !member.selected || member.stage.is_none() => Self::Active,
            RolloutState::Done if member.ready_since.is_some() => Self::Ready,
            RolloutState::Done => Self::DoneWithoutRunning,
            RolloutState::Outdated if !may_get_earlier_revision(input, member) => Self::Waiting,
            _ => Self::Active,
        }
    }
}

/// A member that lacks a revision which its stage has passed gets that revision without waiting for its turn.
fn may_get_earlier_revision(input: RolloutInput<'_>, member: &RolloutMember<'_>) -> bool {
    let progress = &input.release.progress;
    let earlier = member.stage.and_then(|stage| progress.earlier_revision_of(&input.policy.stages[stage].name));
    progress.stable != Some(input.release.revision) && member.revision < earlier.max(progress.stable)
}

#[derive(Default)]
struct StageWindow {
    ready: Option<String>,
    done_without_running: Option<String>,
    /// In the order in which they start.
    waiting: VecDeque<String>,
    /// One more than can start at once, so that the stage never looks finished.
    lookahead: usize,
}

pub(crate) struct Window {
    active: BTreeSet<String>,
    stages: Vec<StageWindow>,
}

impl Window {
    /// `input` has every member, sorted by name. `None` unless the rollout is just working through its members.
    pub fn of(input: RolloutInput<'_>, plan: &RolloutPlan) -> Option<Self> {
        if input.policy.staging == Staging::AllAtOnce
            || plan.changing.is_empty()
            || !only_starts_current_revision(input, plan)
        {
            return None;
        }
        let stage = |most: usize| StageWindow { lookahead: most.saturating_add(1), ..StageWindow::default() };
        let stages = input.policy.stages.iter().map(|rules| stage(rules.max_concurrent)).collect();
        let mut window = Self { active: BTreeSet::new(), stages };
        for member in input.members {
            match (Role::of(input, member), member.stage) {
                (Role::Waiting, Some(stage)) => window.stages[stage].waiting.push_back(member.name.to_owned()),
                (Role::Active, _) => {
                    window.active.insert(member.name.to_owned());
                }
                _ => {}
            }
        }
        window.note(input, plan);
        Some(window)
    }

    /// The members to decide for, besides those whose Works have changed.
    pub fn members(&self) -> impl Iterator<Item = &str> {
        let of_stages = self.stages.iter().flat_map(|stage| {
            stage.ready.iter().chain(&stage.done_without_running).chain(stage.waiting.iter().take(stage.lookahead))
        });
        self.active.iter().chain(of_stages).map(String::as_str)
    }

    /// Takes a decision for the window's members. Returns false if all members must be looked at instead.
    pub fn advance(&mut self, input: RolloutInput<'_>, plan: &RolloutPlan) -> bool {
        let is_as_expected = |member: &RolloutMember<'_>| {
            let stage = member.stage.and_then(|stage| self.stages.get(stage));
            let was_waiting = stage.is_some_and(|stage| stage.position_of(member.name).is_some());
            let role = Role::of(input, member);
            self.active.contains(member.name) || role != Role::Active && was_waiting == (role == Role::Waiting)
        };
        // When nothing changes any more, the status must soon say why.
        let is_moving = !(plan.changing.is_empty() && plan.start.is_empty());
        let is_enough =
            is_moving && only_starts_current_revision(input, plan) && input.members.iter().all(is_as_expected);
        if is_enough {
            self.note(input, plan);
        }
        is_enough
    }

    fn note(&mut self, input: RolloutInput<'_>, plan: &RolloutPlan) {
        for member in input.members {
            let Some(stage) = member.stage.and_then(|stage| self.stages.get_mut(stage)) else { continue };
            let example = match Role::of(input, member) {
                Role::Ready => &mut stage.ready,
                Role::DoneWithoutRunning => &mut stage.done_without_running,
                Role::Waiting | Role::Active => continue,
            };
            example.get_or_insert_with(|| member.name.to_owned());
            self.active.remove(member.name);
        }
        for member in plan.start.iter().map(|(index, _)| &input.members[*index]) {
            if let Some(stage) = member.stage.and_then(|stage| self.stages.get_mut(stage)) {
                stage.position_of(member.name).and_then(|position| stage.waiting.remove(position));
            }
            self.active.insert(member.name.to_owned());
        }
    }
}

impl StageWindow {
    fn position_of(&self, member: &str) -> Option<usize> {
        self.waiting.binary_search_by(|waiting| waiting.as_str().cmp(member)).ok()
    }
}

fn only_starts_current_revision(input: RolloutInput<'_>, plan: &RolloutPlan) -> bool {
    let progress = &plan.progress;
    *progress == input.release.progress
        && !(input.release.is_unrecorded || input.policy.paused || progress.skips_stages)
        && progress.rolled_back.is_none()
        && plan.failed.is_empty()
        && plan.start.iter().all(|(_, step)| *step == Step::Current)
}

//! The gates between stages.
//!
//! A stage begins when every earlier stage has passed the revision, and it has its approval. From then on its members
//! may start for as long as the earlier stages are healthy. A break in a stage's health starts its soak again, until a
//! later stage has begun.

use jiff::Timestamp;

use super::{
    Hold, RolloutInput, RolloutMember, RolloutPlan, RolloutState, StageOutcome, StageRules, Staging, WriteBackoff,
    later_by,
    progress::{Progress, StageProgress},
};
use crate::api::StageState;

/// What may start in one stage.
#[derive(Clone, Copy)]
pub(super) struct Gate {
    pub lets_revision_in: bool,
    pub lets_removals_start: bool,
}

/// What the members of one stage show now.
#[derive(Default)]
struct Standing {
    selected: usize,
    /// The members that keep the stage from passing.
    holding: Vec<usize>,
    /// Some member is known not to be healthy with the revision. A status that is merely late is no break.
    is_broken: bool,
    has_failed: bool,
    is_any_ready: bool,
    /// When a member last became Ready. This shows a break that no decision has seen.
    last_became_ready: Option<Timestamp>,
    /// See [`RolloutMember::possible_break`].
    last_possible_break: Option<Timestamp>,
    /// The unselected members whose Works are to go before later stages change.
    leaving: Vec<usize>,
}

impl Standing {
    fn of(input: RolloutInput<'_>, plan: &RolloutPlan, stage: &StageRules, indices: &[usize]) -> Self {
        let mut standing = Self::default();
        let (mut unreachable, mut became_ready) = (Vec::new(), Vec::new());
        for &index in indices {
            let member = &input.members[index];
            if !member.selected {
                standing.leaving.extend(is_leaving(input, member).then_some(index));
                continue;
            }
            standing.selected += 1;
            let has_failed = member.state == RolloutState::Failed || plan.overdue.contains(&index);
            let needs_help =
                has_failed || member.paused || input.policy.paused || member.state == RolloutState::Blocked;
            standing.has_failed |= has_failed;
            if !needs_help && (!member.reachable || member.reports_outage) {
                unreachable.push(index);
            } else if needs_help || member.state != RolloutState::Done {
                standing.holding.push(index);
                standing.is_broken |= needs_help || member.state != RolloutState::Unobserved;
            } else if let Some(since) = member.ready_since {
                became_ready.push(since);
                standing.last_possible_break = standing.last_possible_break.max(member.possible_break);
            }
        }
        if unreachable.len() > stage.max_unreachable {
            standing.holding.extend(unreachable);
            standing.is_broken = true;
        }
        standing.is_any_ready = !became_ready.is_empty();
        // A member also becomes Ready when an outage ends, and the stage allows this many outages.
        became_ready.sort_unstable();
        standing.last_became_ready =
            became_ready.into_iter().rev().nth(stage.max_unreachable).filter(|time| *time <= input.now);
        standing
    }

    fn awaited(&self) -> Vec<usize> {
        [&self.holding[..], &self.leaving].concat()
    }
}

/// Users unselect a member to continue without it. So a removal that cannot be made holds nothing up.
fn is_leaving(input: RolloutInput<'_>, member: &RolloutMember<'_>) -> bool {
    let can_go = !input.keeps_work(member) && member.backoff == WriteBackoff::None;
    member.reachable && (member.state == RolloutState::Removing || member.state == RolloutState::Unselected && can_go)
}

/// Updates the plan's progress, stages and hold. `order` has the members by stage.
pub(super) fn advance(input: RolloutInput<'_>, order: &[usize], plan: &mut RolloutPlan) -> Vec<Gate> {
    let stages = &input.policy.stages;
    let mut rest = order;
    let mut standings = Vec::new();
    for (number, stage) in stages.iter().enumerate() {
        let indices;
        (indices, rest) = rest.split_at(rest.partition_point(|&index| input.members[index].stage == Some(number)));
        standings.push(Standing::of(input, plan, stage, indices));
    }
    if plan.progress.rolled_back.is_some() {
        plan.stages = vec![StageOutcome::default(); stages.len()];
        let failed_member = plan.progress.rolled_back.as_ref().map(|cause| cause.member.as_str());
        let failed_stage = input.members.iter().find(|member| Some(member.name) == failed_member);
        if let Some(number) = failed_stage.and_then(|member| member.stage) {
            plan.stages[number].state = StageState::Failed;
        }
        return vec![Gate { lets_revision_in: false, lets_removals_start: true }; stages.len()];
    }

    let revision = input.release.revision;
    let is_ungated = input.policy.staging == Staging::AllAtOnce || plan.progress.skips_stages;
    let mut open_stages = stages.len();
    if plan.progress.stable != Some(revision) {
        let is_complete = if changes_nothing(input) {
            true
        } else if is_ungated {
            is_done_everywhere(input, &standings, plan)
        } else {
            open_stages = walk(input, &standings, plan);
            has_passed_everywhere(input, &standings, plan)
        };
        if is_complete {
            let Progress { rollback_to, skips_stages, retried, .. } = std::mem::take(&mut plan.progress);
            plan.progress =
                Progress { stable: Some(revision), rollback_to, skips_stages, retried, ..Progress::default() };
        }
    }
    let first_unclear = standings.iter().position(|standing| !standing.awaited().is_empty());
    if is_ungated || plan.progress.stable == Some(revision) {
        open_stages = stages.len();
        plan.stages = standings.iter().map(outcome_without_gates).collect();
        let has_removal_after = |number: &usize| standings[number + 1..].iter().any(|later| !later.leaving.is_empty());
        let removals_hold = first_unclear.filter(has_removal_after);
        let hold = removals_hold.map(|number| (number, Hold::Members(standings[number].awaited())));
        plan.hold = hold.or(plan.hold.take().filter(|_| plan.progress.stable != Some(revision)));
    }
    let gate = |number| Gate {
        lets_revision_in: number < open_stages,
        lets_removals_start: first_unclear.is_none_or(|first| number <= first),
    };
    (0..stages.len()).map(gate).collect()
}

/// Whether every member has what it had under the stable revision, as after an edit that undoes a failed one.
fn changes_nothing(input: RolloutInput<'_>) -> bool {
    let is_as_it_was = |member: &RolloutMember<'_>| member.state.has_current_spec() && !member.differs_from_stable;
    let with_works = input.members.iter().filter(|member| member.selected && member.revision.is_some());
    input.release.has_stable_spec && !input.release.is_unrecorded && with_works.clone().all(is_as_it_was)
}

fn is_done_everywhere(input: RolloutInput<'_>, standings: &[Standing], plan: &mut RolloutPlan) -> bool {
    let is_done = standings.iter().all(|standing| standing.holding.is_empty())
        && standings.iter().any(|standing| standing.is_any_ready)
        && plan.failed.is_empty();
    if is_done && input.is_doubtful() {
        plan.hold = Some((0, Hold::Unchecked));
    }
    is_done && !input.is_doubtful()
}

/// Call this after [`walk`].
fn has_passed_everywhere(input: RolloutInput<'_>, standings: &[Standing], plan: &mut RolloutPlan) -> bool {
    let has_run = plan.progress.stages.values().any(|stage| stage.has_run);
    if plan.hold.is_some() || !plan.failed.is_empty() || !has_run {
        return false;
    }
    if input.is_doubtful() {
        plan.hold = Some((standings.len().saturating_sub(1), Hold::Unchecked));
    }
    plan.hold.is_none() && plan.stages.iter().all(|stage| stage.state == StageState::Passed)
}

fn outcome_without_gates(standing: &Standing) -> StageOutcome {
    let state = match standing {
        Standing { has_failed: true, .. } => StageState::Failed,
        Standing { holding, .. } if holding.is_empty() => StageState::Passed,
        _ => StageState::Progressing,
    };
    StageOutcome { state, soak_ends_at: None }
}

/// Takes the revision through the stages, as far as it gets. Returns how many stages let it in.
fn walk(input: RolloutInput<'_>, standings: &[Standing], plan: &mut RolloutPlan) -> usize {
    let stages = &input.policy.stages;
    let last_begun = stages.iter().rposition(|stage| plan.progress.stages.contains_key(&stage.name));
    let last_with_members = standings.iter().rposition(|standing| standing.selected > 0);
    let is_declared = input.policy.staging == Staging::Declared;
    let is_doubtful = input.is_doubtful();
    let (mut is_reached, mut open_stages) = (true, 0);
    for (number, (stage, standing)) in stages.iter().zip(standings).enumerate() {
        let mut progress = plan.progress.stages.get(&stage.name).copied();
        let is_approved = !stage.needs_approval
            || plan.progress.approved.contains(&stage.name)
            || input.release.approved_stages.contains(&stage.name);
        // The first stage relies on no status.
        let is_safe = number == 0 || !is_doubtful && plan.failed.is_empty();
        if is_reached && is_approved && is_safe && standing.selected > 0 {
            progress.get_or_insert_default();
            plan.progress.approved.extend(stage.needs_approval.then(|| stage.name.clone()));
        }
        let position = Position {
            is_left_behind: last_begun > Some(number),
            is_last: if is_declared { number + 1 == stages.len() } else { Some(number) == last_with_members },
        };
        let mut soak_ends_at = None;
        if let Some(progress) = &mut progress {
            soak_ends_at = update(progress, stage, standing, position, input.now, is_doubtful);
            plan.has_come(soak_ends_at, input.now);
            plan.progress.stages.insert(stage.name.clone(), *progress);
        }
        let has_passed = progress.is_some_and(|progress| progress.has_passed);
        let (state, hold) = match progress {
            _ if standing.selected == 0 && (!is_declared || has_passed && position.is_left_behind) => {
                (StageState::Passed, None)
            }
            _ if standing.selected == 0 => (StageState::Waiting, Some(Hold::Empty)),
            None if is_reached && !is_approved => (StageState::AwaitingApproval, Some(Hold::Approval)),
            None => (StageState::Waiting, is_doubtful.then_some(Hold::Unchecked)),
            Some(_) if standing.has_failed => (StageState::Failed, Some(Hold::Members(standing.awaited()))),
            Some(_) if !standing.holding.is_empty() => {
                (StageState::Progressing, Some(Hold::Members(standing.awaited())))
            }
            Some(_) if has_passed => (StageState::Passed, None),
            Some(_) if soak_ends_at.is_some() => (StageState::Soaking, Some(Hold::Soak)),
            Some(_) if standing.is_any_ready || position.is_last => (StageState::Progressing, Some(Hold::Unchecked)),
            Some(_) => (StageState::Progressing, Some(Hold::NotProven)),
        };
        let has_removals = !standing.leaving.is_empty() && !position.is_last;
        let hold = hold.or_else(|| has_removals.then(|| Hold::Members(standing.leaving.clone())));
        plan.stages.push(StageOutcome { state, soak_ends_at: soak_ends_at.filter(|_| state == StageState::Soaking) });
        if is_reached {
            open_stages = number + usize::from(progress.is_some());
            is_reached = state == StageState::Passed && hold.is_none();
            plan.hold = hold.map(|hold| (number, hold));
        }
    }
    open_stages
}

#[derive(Clone, Copy)]
struct Position {
    /// A later stage has begun.
    is_left_behind: bool,
    is_last: bool,
}

/// Brings the progress of a stage that has begun up to date. Returns the end of its soak, if that is running.
fn update(
    progress: &mut StageProgress,
    stage: &StageRules,
    standing: &Standing,
    position: Position,
    now: Timestamp,
    is_doubtful: bool,
) -> Option<Timestamp> {
    progress.has_run = (progress.has_run || standing.is_any_ready) && !standing.has_failed;
    if progress.has_passed && position.is_left_behind {
        return None;
    }
    if standing.is_broken || standing.selected == 0 {
        (progress.healthy_since, progress.has_passed) = (None, false);
        return None;
    }
    if !standing.holding.is_empty() {
        return None;
    }
    if !standing.is_any_ready {
        // Suspended members do not hold their stage. They prove nothing either, which only a later stage needs.
        progress.healthy_since = None;
        progress.has_passed |= !is_doubtful && (position.is_last || progress.has_run && stage.soak.is_zero());
        return None;
    }
    let mut ends_at = None;
    if !stage.soak.is_zero() {
        let stored = progress.healthy_since.and_then(|since| Timestamp::from_millisecond(since).ok());
        // A soak that has passed was unbroken, so only a break that is certain takes it back.
        // A break in the future, after the clock was set back, would start the soak again in every plan.
        let possible_break = standing.last_possible_break.filter(|time| *time <= now);
        let is_in_doubt = |since: &Timestamp| !progress.has_passed && possible_break > Some(*since);
        let since = stored.filter(|since| !is_in_doubt(since)).unwrap_or(now);
        let since = standing.last_became_ready.into_iter().fold(since, Timestamp::max);
        let since = Timestamp::from_millisecond(since.as_millisecond()).unwrap_or(since);
        progress.healthy_since = Some(since.as_millisecond());
        ends_at = Some(later_by(since, stage.soak));
    }
    progress.has_passed = ends_at.is_none_or(|end| end <= now) && (progress.has_passed || !is_doubtful);
    ends_at.filter(|_| !progress.has_passed)
}

//! Which members change now, and to which revision.

use super::{RolloutInput, RolloutMember, RolloutPlan, RolloutState, Staging, Step, WriteBackoff, stages::Gate};

/// `order` has the members by stage. Members whose last write was rejected start last.
pub(super) fn choose(
    input: RolloutInput<'_>,
    order: &[usize],
    gates: &[Gate],
    plan: &RolloutPlan,
) -> Vec<(usize, Step)> {
    let (policy, progress) = (input.policy, &plan.progress);
    let is_rolled_back = progress.rolled_back.is_some();
    let chooser = Chooser {
        input,
        gates,
        plan,
        is_stable: progress.stable == Some(input.release.revision),
        is_halted: !plan.failed.is_empty() && !is_rolled_back,
    };
    // A status that is out of date may hide a failure.
    let is_unobserved = |&index: &usize| input.members[index].state == RolloutState::Unobserved;
    let may_hide_failure = !is_rolled_back && (input.is_doubtful() || plan.changing.iter().any(is_unobserved));

    let (mut at_once, mut paced) = (Vec::new(), Vec::new());
    for &index in order {
        let member = &input.members[index];
        if member.backoff == WriteBackoff::Waiting {
            continue;
        }
        // If a paused Work were given a spec now, lifting the pause would later change the member out of order.
        let is_paused = member.paused || policy.paused;
        if let Some(step) = chooser.step_at_once(member) {
            at_once.extend((!is_paused || policy.staging == Staging::AllAtOnce).then_some((index, step)));
        } else if let Some(step) = chooser.paced_step(member).filter(|_| member.reachable && !is_paused) {
            paced.extend((matches!(step, Step::Earlier(_)) || !may_hide_failure).then_some((index, step)));
        }
    }
    paced.sort_by_key(|&(index, _)| input.members[index].backoff == WriteBackoff::Elapsed);
    at_once.extend(within_limits(input, plan, paced));
    at_once
}

struct Chooser<'a> {
    input: RolloutInput<'a>,
    gates: &'a [Gate],
    plan: &'a RolloutPlan,
    is_stable: bool,
    is_halted: bool,
}

impl Chooser<'_> {
    /// A step that waits for no slot and no other member, and is taken even if the member is unreachable.
    fn step_at_once(&self, member: &RolloutMember<'_>) -> Option<Step> {
        let progress = &self.plan.progress;
        let is_all_at_once = self.input.policy.staging == Staging::AllAtOnce;
        match member.state {
            RolloutState::Unselected => (is_all_at_once && !self.input.keeps_work(member)).then_some(Step::Remove),
            RolloutState::Retained | RolloutState::Removing => None,
            _ if progress.rolled_back.is_some() => {
                progress.stable.filter(|stable| member.revision > Some(*stable)).map(Step::Earlier)
            }
            RolloutState::Outdated if !self.input.release.is_unrecorded => {
                (is_all_at_once || progress.skips_stages && !self.is_stable).then_some(Step::Current)
            }
            _ => None,
        }
    }

    fn paced_step(&self, member: &RolloutMember<'_>) -> Option<Step> {
        let (stage, progress) = (member.stage?, &self.plan.progress);
        let gate = self.gates[stage];
        if member.state == RolloutState::Unselected {
            let may_go = gate.lets_removals_start && !self.is_halted && !self.input.keeps_work(member);
            return may_go.then_some(Step::Remove);
        }
        if !matches!(member.state, RolloutState::Outdated | RolloutState::Blocked) || member.is_name_taken {
            return None;
        }
        // Under a halt only a member that has nothing yet changes, and it gets what has passed every stage.
        if self.is_halted && member.revision.is_some() {
            return None;
        }
        if member.state == RolloutState::Outdated && gate.lets_revision_in && (self.is_stable || !self.is_halted) {
            return Some(Step::Current);
        }
        if self.is_stable {
            return None;
        }
        let earlier = match self.is_halted {
            true => progress.stable?,
            false => progress.earlier_revision_of(&self.input.policy.stages[stage].name)?,
        };
        let lacks_it = member.revision < Some(earlier) || member.is_edited && member.revision == Some(earlier);
        lacks_it.then_some(Step::Earlier(earlier))
    }
}

/// Those of `candidates` for which their stage has a free slot.
fn within_limits(input: RolloutInput<'_>, plan: &RolloutPlan, candidates: Vec<(usize, Step)>) -> Vec<(usize, Step)> {
    let (members, stages) = (input.members, &input.policy.stages);
    let count_by_stage = |indices: &mut dyn Iterator<Item = usize>| {
        let mut counts = vec![0_usize; stages.len()];
        indices.filter_map(|index| members[index].stage).for_each(|stage| counts[stage] += 1);
        counts
    };
    let mut changing = count_by_stage(&mut plan.changing.iter().copied());
    let settling = count_by_stage(&mut (0..members.len()).filter(|&index| members[index].is_settling));
    if input.policy.staging == Staging::Declared && plan.progress.stable != Some(input.release.revision) {
        // The revision may be what has cut these members off.
        let has_changed =
            |index: &usize| members[*index].state.has_current_spec() && members[*index].differs_from_stable;
        let lost = count_by_stage(&mut plan.unreachable.iter().copied().filter(has_changed));
        for (number, stage) in stages.iter().enumerate() {
            changing[number] += lost[number].saturating_sub(stage.max_unreachable);
        }
    }

    let mut starting = Vec::new();
    let (mut all_changing, all_settling): (usize, usize) = (changing.iter().sum(), settling.iter().sum());
    for (index, step) in candidates {
        let Some(stage) = members[index].stage else { continue };
        let (mut here, mut everywhere) = (changing[stage], all_changing);
        // The current revision replaces whatever a member is settling on, so it does not wait for that.
        if let Step::Earlier(_) = step {
            let own = usize::from(members[index].is_settling);
            (here, everywhere) = (here + settling[stage] - own, everywhere + all_settling - own);
        }
        let is_its_turn = input.policy.staging == Staging::Declared || here == everywhere;
        if is_its_turn && here < stages[stage].max_concurrent {
            changing[stage] += 1;
            all_changing += 1;
            starting.push((index, step));
        }
    }
    starting
}

//! Decides which members of a WorkSet change next. The plan depends only on each member's present state, and not on
//! which members changed before.

/// The state of one member in a rollout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RolloutState {
    /// The member is selected, and has no Work or a Work with an older spec.
    Outdated,
    /// The member is selected, and cannot be given the current spec.
    Blocked,
    /// The Work has the current spec, and its status describes an older spec.
    Unobserved,
    /// The Work has the current spec, and is neither done nor failed.
    Updating,
    /// The current spec has failed on the member. The member stays failed if it becomes unreachable.
    Failed,
    /// The member is done with the current spec.
    Done,
    /// The member has a Work, and is no longer selected.
    Unselected,
    /// The Work is neither changed nor removed, because its MemberCluster is missing, or is selected and being deleted.
    Retained,
    /// The Work is being deleted.
    Removing,
}

/// The back-off after the hub has rejected the rollout's write for a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WriteBackoff {
    /// No write was rejected.
    None,
    /// It is too soon to try again.
    Waiting,
    /// The write is tried again if the other members leave a slot free.
    Elapsed,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct RolloutMember<'a> {
    pub name: &'a str,
    /// The value of the label that orders the rollout.
    pub order: Option<&'a str>,
    /// Whether the member should have the current spec.
    pub selected: bool,
    pub reachable: bool,
    /// Someone has paused the member's Work by hand.
    pub paused: bool,
    /// The workloads are suspended, so `Done` does not show that the spec runs.
    pub suspended: bool,
    pub state: RolloutState,
    pub backoff: WriteBackoff,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RolloutLimits {
    /// The number of slots. `None` changes every member at once.
    pub max_concurrent: Option<u32>,
    pub paused: bool,
    /// Remove no Work. A selector that matches nothing is more likely a mistake than a request to empty the fleet.
    pub keep_unselected: bool,
}

/// Indices into the members. Each list is in rollout order, except that members with a rejected write start last.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct RolloutPlan {
    /// The members whose Works are to be written or removed now.
    pub start: Vec<usize>,
    /// The members that have started and are not done. Each takes a slot.
    pub changing: Vec<usize>,
    pub failed: Vec<usize>,
    /// The unreachable members that are not done, and that nothing waits for.
    pub unreachable: Vec<usize>,
    /// The members that members with a later value of the label wait for.
    pub awaited: Vec<usize>,
}

/// A value of the label. Whole numbers sort first and by value, so that 10 follows 9. Text follows, and then no label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum LabelValue<'a> {
    Number(u64),
    Text(&'a str),
    Missing,
}

impl<'a> RolloutMember<'a> {
    fn value(&self) -> LabelValue<'a> {
        let Some(text) = self.order else { return LabelValue::Missing };
        text.parse().map_or(LabelValue::Text(text), LabelValue::Number)
    }

    fn blocks_later_values(&self, limits: RolloutLimits) -> bool {
        if self.selected {
            return self.state != RolloutState::Done || !self.reachable || self.paused || self.suspended;
        }
        // Users unselect a member to continue without it. So a removal that cannot be made blocks nothing.
        self.reachable
            && match self.state {
                RolloutState::Unselected => !self.keeps_work(limits) && self.backoff == WriteBackoff::None,
                state => state == RolloutState::Removing,
            }
    }

    /// Whether the member keeps its Work when it is not selected.
    fn keeps_work(&self, limits: RolloutLimits) -> bool {
        self.paused || limits.paused || limits.keep_unselected
    }
}

pub(crate) fn plan(members: &[RolloutMember<'_>], limits: RolloutLimits) -> RolloutPlan {
    let mut order: Vec<usize> = (0..members.len()).collect();
    order.sort_by_key(|&index| (members[index].value(), members[index].name));

    let staged = limits.max_concurrent.is_some();
    let mut plan = RolloutPlan::default();
    let mut any_unobserved = false;
    for &index in &order {
        let RolloutMember { state, reachable, paused, .. } = members[index];
        match state {
            RolloutState::Done | RolloutState::Blocked | RolloutState::Retained => {}
            RolloutState::Unselected if members[index].keeps_work(limits) => {}
            // If a paused Work were given the spec now, lifting the pause would later change the member out of order.
            RolloutState::Outdated if paused && staged => {}
            RolloutState::Outdated | RolloutState::Unselected if reachable || !staged => plan.start.push(index),
            RolloutState::Failed => plan.failed.push(index),
            _ if !reachable => plan.unreachable.push(index),
            _ => {
                any_unobserved |= state == RolloutState::Unobserved;
                plan.changing.push(index);
            }
        }
    }
    if staged {
        plan.defer_later_values(members, &order, limits);
    }
    plan.start.retain(|&index| members[index].backoff != WriteBackoff::Waiting);
    plan.start.sort_by_key(|&index| members[index].backoff == WriteBackoff::Elapsed);
    if let Some(max_concurrent) = limits.max_concurrent {
        plan.start_one_value(members);
        // A status that is out of date may hide a failure.
        let starts_nothing = limits.paused || any_unobserved || !plan.failed.is_empty();
        let free_slots = usize::try_from(max_concurrent).unwrap_or(usize::MAX).saturating_sub(plan.changing.len());
        plan.start.truncate(if starts_nothing { 0 } else { free_slots });
    }
    plan
}

impl RolloutPlan {
    /// Starts no member whose value is later than the earliest value that is not done.
    fn defer_later_values(&mut self, members: &[RolloutMember<'_>], order: &[usize], limits: RolloutLimits) {
        let blockers = order.iter().copied().filter(|&index| members[index].blocks_later_values(limits));
        let Some(current_value) = blockers.clone().next().map(|index| members[index].value()) else { return };
        let candidates = self.start.len();
        self.start.retain(|&index| members[index].value() <= current_value);
        if self.start.len() < candidates {
            self.awaited = blockers.take_while(|&index| members[index].value() == current_value).collect();
            self.unreachable.retain(|&index| !(members[index].selected && members[index].value() == current_value));
        }
    }

    /// Lets only one value of the label change at a time. A member with an earlier value can become outdated while a
    /// later value is changing, for example by joining. That member then waits.
    fn start_one_value(&mut self, members: &[RolloutMember<'_>]) {
        let Some(value) = self.start.first().map(|&index| members[index].value()) else { return };
        let no_other_value_changes = self.changing.iter().all(|&index| members[index].value() == value);
        self.start.retain(|&index| no_other_value_changes && members[index].value() == value);
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::{RolloutState::*, *};

    const NAMES: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];

    fn members(states: &[RolloutState]) -> Vec<RolloutMember<'static>> {
        let member = |(&state, name)| RolloutMember {
            name,
            order: None,
            selected: !matches!(state, Unselected | Removing | Retained),
            reachable: true,
            paused: false,
            suspended: false,
            state,
            backoff: WriteBackoff::None,
        };
        states.iter().zip(NAMES).map(member).collect()
    }

    fn staged(max_concurrent: u32) -> RolloutLimits {
        RolloutLimits { max_concurrent: Some(max_concurrent), ..RolloutLimits::default() }
    }

    #[test]
    fn members_start_only_when_the_limits_allow() {
        let at_once = RolloutLimits::default();
        let cases: [(&[RolloutState], RolloutLimits, &[usize]); 12] = [
            (&[Outdated, Failed, Unselected, Outdated], at_once, &[0, 2, 3]),
            (&[Outdated, Outdated, Outdated], staged(2), &[0, 1]),
            (&[Done, Updating, Outdated, Outdated], staged(2), &[2]),
            (&[Unobserved, Outdated], staged(2), &[]),
            (&[Failed, Outdated, Unselected], staged(3), &[]),
            (&[Blocked, Retained, Outdated], staged(1), &[2]),
            (&[Unselected, Unselected, Outdated], staged(1), &[0]),
            (&[Removing, Unselected], staged(1), &[]),
            (&[Outdated, Unselected], RolloutLimits { paused: true, ..at_once }, &[0]),
            (&[Outdated, Unselected], RolloutLimits { paused: true, ..staged(2) }, &[]),
            (&[Unselected, Unselected], RolloutLimits { keep_unselected: true, ..at_once }, &[]),
            (&[Unselected, Unselected], RolloutLimits { keep_unselected: true, ..staged(1) }, &[]),
        ];
        for (states, limits, expected) in cases {
            assert_eq!(plan(&members(states), limits).start, expected, "{states:?} under {limits:?}");
        }
    }

    #[test]
    fn order_is_by_number_then_text_then_name() {
        let mut members = members(&[Outdated; 6]);
        for (member, order) in
            members.iter_mut().zip([None, Some("late"), Some("10"), Some("9"), Some("early"), Some("9")])
        {
            member.order = order;
        }
        for expected in [&[3, 5][..], &[2], &[4], &[1], &[0], &[]] {
            assert_eq!(plan(&members, staged(6)).start, expected);
            expected.iter().for_each(|&index| members[index].state = Done);
        }
    }

    type Change = fn(&mut RolloutMember<'static>);
    const UNCHANGED: Change = |_| {};
    const UNREACHABLE: Change = |member| member.reachable = false;
    const PAUSED: Change = |member| member.paused = true;
    const SUSPENDED: Change = |member| member.suspended = true;
    const REJECTED: Change = |member| member.backoff = WriteBackoff::Waiting;

    #[test]
    fn a_later_value_waits_for_each_member_of_the_earlier_values() {
        let being_recreated: Change = |member| (member.selected, member.reachable) = (true, false);
        // Each case has the first member's state, a change to that member, who starts, and who is awaited.
        // The second member is outdated, and has a later value.
        let cases: [(RolloutState, Change, &[usize], &[usize]); 19] = [
            (Done, UNCHANGED, &[1], &[]),
            (Done, UNREACHABLE, &[], &[0]),
            (Done, PAUSED, &[], &[0]),
            (Done, SUSPENDED, &[], &[0]),
            (Outdated, UNCHANGED, &[0], &[0]),
            (Outdated, UNREACHABLE, &[], &[0]),
            (Outdated, PAUSED, &[], &[0]),
            (Outdated, REJECTED, &[], &[0]),
            (Blocked, UNCHANGED, &[], &[0]),
            (Updating, UNCHANGED, &[], &[0]),
            (Updating, UNREACHABLE, &[], &[0]),
            (Unselected, UNCHANGED, &[0], &[0]),
            (Unselected, UNREACHABLE, &[1], &[]),
            (Unselected, PAUSED, &[1], &[]),
            (Unselected, REJECTED, &[1], &[]),
            (Removing, UNCHANGED, &[], &[0]),
            (Removing, UNREACHABLE, &[1], &[]),
            (Removing, being_recreated, &[], &[0]),
            (Retained, UNCHANGED, &[1], &[]),
        ];
        for (state, change, start, awaited) in cases {
            let mut members = members(&[state, Outdated]);
            (members[0].order, members[1].order) = (Some("0"), Some("1"));
            change(&mut members[0]);
            let plan = plan(&members, staged(2));
            assert_eq!((&*plan.start, &*plan.awaited), (start, awaited), "{:?}", members[0]);
        }
    }

    #[test]
    fn a_member_that_joins_an_earlier_value_waits_for_those_that_are_changing() {
        let mut members = members(&[Outdated, Updating, Outdated]);
        members[0].order = Some("0");
        assert_eq!(plan(&members, staged(3)).start, [0; 0]);
        members[1].state = Done;
        assert_eq!(plan(&members, staged(3)).start, [0]);
    }

    #[test]
    fn a_paused_member_is_never_removed_or_started_but_keeps_its_slot() {
        let cases: [(RolloutState, RolloutLimits, &[usize]); 5] = [
            (Unselected, RolloutLimits::default(), &[1]),
            (Unselected, staged(1), &[1]),
            (Outdated, RolloutLimits::default(), &[0, 1]),
            (Outdated, staged(1), &[1]),
            (Updating, staged(1), &[]),
        ];
        for (state, limits, expected) in cases {
            let mut members = members(&[state, Outdated]);
            members[0].paused = true;
            assert_eq!(plan(&members, limits).start, expected, "{state:?} under {limits:?}");
        }
    }

    #[test]
    fn a_member_with_a_rejected_write_frees_its_slot_and_is_retried_when_a_slot_is_free() {
        let cases: [(WriteBackoff, RolloutState, &[usize]); 5] = [
            (WriteBackoff::Waiting, Outdated, &[1]),
            (WriteBackoff::Waiting, Done, &[]),
            (WriteBackoff::Elapsed, Outdated, &[1]),
            (WriteBackoff::Elapsed, Updating, &[]),
            (WriteBackoff::Elapsed, Done, &[0]),
        ];
        for (backoff, other, expected) in cases {
            let mut members = members(&[Outdated, other]);
            members[0].backoff = backoff;
            assert_eq!(plan(&members, staged(1)).start, expected, "{backoff:?} beside {other:?}");
        }
    }

    #[test]
    fn an_unreachable_member_holds_nothing_up_unless_it_has_failed() {
        let mut failed = members(&[Failed, Outdated]);
        failed[0].reachable = false;
        assert_eq!(plan(&failed, staged(1)), RolloutPlan { failed: vec![0], ..RolloutPlan::default() });
        for state in [Outdated, Unobserved, Updating, Unselected, Removing] {
            let mut members = members(&[state, Outdated]);
            members[0].reachable = false;
            assert_eq!(
                plan(&members, staged(1)),
                RolloutPlan { start: vec![1], unreachable: vec![0], ..RolloutPlan::default() }
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_member_starts_before_the_earlier_values_are_done_and_the_rollout_ends_once_all_are_well(
            fleet in prop::collection::vec((prop::sample::select(vec![Outdated, Unselected, Done]), 0..3_usize), 1..8),
            max_concurrent in 1..4_u32,
            events in prop::collection::vec((any::<prop::sample::Index>(), 0..12_u8), 0..60),
        ) {
            let mut members = members(&fleet.iter().map(|(state, _)| *state).collect::<Vec<_>>());
            for (member, (_, value)) in members.iter_mut().zip(&fleet) {
                member.order = [Some("9"), Some("10"), None][*value];
            }
            let wave = |index: usize| fleet[index].1;
            let start_members = |members: &mut [RolloutMember<'_>]| {
                let RolloutPlan { start, changing, .. } = plan(members, staged(max_concurrent));
                for &index in &start {
                    let has_passed = |member: &RolloutMember<'_>| member.state == Done && member.reachable && !member.paused && !member.suspended;
                    let mut earlier = (0..members.len()).filter(|&other| wave(other) < wave(index));
                    prop_assert!(earlier.all(|other| !members[other].selected || has_passed(&members[other])));
                    prop_assert!(start.iter().chain(&changing).all(|&other| wave(other) == wave(index)));
                    prop_assert!(start.len() + changing.len() <= max_concurrent as usize);
                    prop_assert!(members[index].reachable && !members[index].paused);
                    members[index].state = if members[index].selected { Updating } else { Removing };
                }
                Ok(())
            };
            let finish = |member: &mut RolloutMember<'_>| {
                if matches!(member.state, Updating | Removing) {
                    member.state = Done;
                }
            };
            for (pick, event) in events {
                start_members(&mut members)?;
                let member = pick.get_mut(&mut members);
                match event {
                    0 => member.reachable ^= true,
                    1 => member.paused ^= true,
                    2 => member.suspended ^= true,
                    3 => member.backoff = WriteBackoff::Waiting,
                    4 => member.backoff = WriteBackoff::Elapsed,
                    5 => (member.selected, member.state) = (true, Outdated),
                    6 => (member.selected, member.state) = (false, Unselected),
                    _ => finish(member),
                }
            }
            for member in &mut members {
                *member = RolloutMember { reachable: true, paused: false, suspended: false, backoff: WriteBackoff::None, ..*member };
            }
            for _ in 0..=members.len() {
                start_members(&mut members)?;
                members.iter_mut().for_each(finish);
            }
            prop_assert!(members.iter().all(|member| member.state == Done));
        }

        #[test]
        fn a_rollout_ends_and_never_exceeds_its_limit(
            states in prop::collection::vec(prop::sample::select(vec![Outdated, Unselected, Done, Blocked]), 1..8),
            max_concurrent in 1..4_u32,
            picks in prop::collection::vec(any::<prop::sample::Index>(), 16),
        ) {
            let mut members = members(&states);
            for pick in picks {
                let RolloutPlan { start, mut changing, .. } = plan(&members, staged(max_concurrent));
                for &index in &start {
                    members[index].state = if members[index].state == Unselected { Removing } else { Unobserved };
                }
                changing.extend(start);
                prop_assert!(changing.len() <= max_concurrent as usize);
                if !changing.is_empty() {
                    let member = &mut members[*pick.get(&changing)];
                    member.state = if member.state == Unobserved { Updating } else { Done };
                }
            }
            prop_assert!(members.iter().all(|member| matches!(member.state, Done | Blocked)));
        }
    }
}

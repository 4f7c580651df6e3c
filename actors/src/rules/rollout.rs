//! Whose turn it is. The plan follows from where each member stands, and not from whose turn came before.

/// Where one member stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stand {
    /// It is selected, and has no Work or an older one.
    Outdated,
    /// It is selected, and cannot be given the current spec.
    Blocked,
    /// Its Work has the current spec, and a status that is about something older.
    Unobserved,
    /// Its Work is on its way to the current spec.
    Underway,
    /// The current spec has failed on it. Losing touch with it does not undo that.
    Failed,
    /// It is done with the current spec.
    Done,
    /// It has a Work, and is no longer selected.
    Unwanted,
    /// Its MemberCluster is missing, or is selected and being deleted: its Work is neither changed nor removed.
    Departing,
    /// Its Work is being deleted.
    Removing,
}

/// Whether the hub has refused what a member's turn calls for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    None,
    /// It is time to try again, if the others leave a place.
    Due,
    BackingOff,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Member<'a> {
    pub name: &'a str,
    /// The value of the label that orders the rollout.
    pub order: Option<&'a str>,
    /// Whether it should have the current spec.
    pub selected: bool,
    pub reachable: bool,
    /// Someone has paused its Work, apart from the set.
    pub paused: bool,
    /// Its workloads are suspended, so being done does not show that the spec runs.
    pub suspended: bool,
    pub stand: Stand,
    pub refusal: Refusal,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Limits {
    /// `None` changes every member at once.
    pub max_concurrent: Option<u32>,
    pub paused: bool,
    /// Nothing is selected, which is more likely a slip than a wish to empty the fleet.
    pub hold_removals: bool,
}

/// Indices into the members, each list in rollout order, except that refused members start last.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Plan {
    /// Write or remove these members' Works now.
    pub start: Vec<usize>,
    /// These took their turn, and are not done.
    pub changing: Vec<usize>,
    pub failed: Vec<usize>,
    /// These are not done, and nothing waits for them.
    pub unreachable: Vec<usize>,
    /// Members with a later value of the label wait for these.
    pub awaited: Vec<usize>,
}

/// A value of the label, in order: whole numbers by value, so that 10 follows 9; then text; then no label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum LabelValue<'a> {
    Number(u64),
    Text(&'a str),
    Missing,
}

impl<'a> Member<'a> {
    fn value(&self) -> LabelValue<'a> {
        self.order.map_or(LabelValue::Missing, |text| text.parse().map_or(LabelValue::Text(text), LabelValue::Number))
    }

    fn holds_later_values(&self, limits: Limits) -> bool {
        if self.selected {
            return self.stand != Stand::Done || !self.reachable || self.paused || self.suspended;
        }
        // Unselecting a member is the way to go on without it, so a removal that cannot be made holds nothing.
        self.reachable
            && match self.stand {
                Stand::Unwanted => !self.is_kept(limits) && self.refusal == Refusal::None,
                stand => stand == Stand::Removing,
            }
    }

    /// Whether its Work stays although it is not selected.
    fn is_kept(&self, limits: Limits) -> bool {
        self.paused || limits.paused || limits.hold_removals
    }
}

pub(crate) fn plan(members: &[Member<'_>], limits: Limits) -> Plan {
    let mut order: Vec<usize> = (0..members.len()).collect();
    order.sort_by_key(|&index| (members[index].value(), members[index].name));

    let staged = limits.max_concurrent.is_some();
    let mut plan = Plan::default();
    let mut unobserved = false;
    for &index in &order {
        let Member { stand, reachable, paused, .. } = members[index];
        match stand {
            Stand::Done | Stand::Blocked | Stand::Departing => {}
            Stand::Unwanted if members[index].is_kept(limits) => {}
            // If it had the spec already, lifting the pause would change it out of turn.
            Stand::Outdated if paused && staged => {}
            Stand::Outdated | Stand::Unwanted if reachable || !staged => plan.start.push(index),
            Stand::Failed => plan.failed.push(index),
            _ if !reachable => plan.unreachable.push(index),
            _ => {
                unobserved |= stand == Stand::Unobserved;
                plan.changing.push(index);
            }
        }
    }
    if staged {
        plan.hold_later_values(members, &order, limits);
    }
    plan.start.retain(|&index| members[index].refusal != Refusal::BackingOff);
    plan.start.sort_by_key(|&index| members[index].refusal == Refusal::Due);
    if let Some(most) = limits.max_concurrent {
        plan.start_one_value(members);
        // A status that lags may be hiding a failure.
        let waits = limits.paused || unobserved || !plan.failed.is_empty();
        let free = usize::try_from(most).unwrap_or(usize::MAX).saturating_sub(plan.changing.len());
        plan.start.truncate(if waits { 0 } else { free });
    }
    plan
}

impl Plan {
    /// Starts no member beyond the earliest value that is not done.
    fn hold_later_values(&mut self, members: &[Member<'_>], order: &[usize], limits: Limits) {
        let holders = order.iter().copied().filter(|&index| members[index].holds_later_values(limits));
        let Some(open) = holders.clone().next().map(|index| members[index].value()) else { return };
        let wanting = self.start.len();
        self.start.retain(|&index| members[index].value() <= open);
        if self.start.len() < wanting {
            self.awaited = holders.take_while(|&index| members[index].value() == open).collect();
            self.unreachable.retain(|index| !(members[*index].selected && members[*index].value() == open));
        }
    }

    /// A member of an earlier value can need a turn while a later value is changing, as when it joins. It waits.
    fn start_one_value(&mut self, members: &[Member<'_>]) {
        let Some(value) = self.start.first().map(|&index| members[index].value()) else { return };
        let is_alone = self.changing.iter().all(|&index| members[index].value() == value);
        self.start.retain(|&index| is_alone && members[index].value() == value);
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::{Stand::*, *};

    const NAMES: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];

    fn members(stands: &[Stand]) -> Vec<Member<'static>> {
        let member = |(&stand, name)| Member {
            name,
            order: None,
            selected: !matches!(stand, Unwanted | Removing | Departing),
            reachable: true,
            paused: false,
            suspended: false,
            stand,
            refusal: Refusal::None,
        };
        stands.iter().zip(NAMES).map(member).collect()
    }

    fn staged(most: u32) -> Limits {
        Limits { max_concurrent: Some(most), ..Limits::default() }
    }

    #[test]
    fn members_start_only_as_their_turn_comes() {
        let at_once = Limits::default();
        let cases: [(&[Stand], Limits, &[usize]); 12] = [
            (&[Outdated, Failed, Unwanted, Outdated], at_once, &[0, 2, 3]),
            (&[Outdated, Outdated, Outdated], staged(2), &[0, 1]),
            (&[Done, Underway, Outdated, Outdated], staged(2), &[2]),
            (&[Unobserved, Outdated], staged(2), &[]),
            (&[Failed, Outdated, Unwanted], staged(3), &[]),
            (&[Blocked, Departing, Outdated], staged(1), &[2]),
            (&[Unwanted, Unwanted, Outdated], staged(1), &[0]),
            (&[Removing, Unwanted], staged(1), &[]),
            (&[Outdated, Unwanted], Limits { paused: true, ..at_once }, &[0]),
            (&[Outdated, Unwanted], Limits { paused: true, ..staged(2) }, &[]),
            (&[Unwanted, Unwanted], Limits { hold_removals: true, ..at_once }, &[]),
            (&[Unwanted, Unwanted], Limits { hold_removals: true, ..staged(1) }, &[]),
        ];
        for (stands, limits, expected) in cases {
            assert_eq!(plan(&members(stands), limits).start, expected, "{stands:?} under {limits:?}");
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
            expected.iter().for_each(|&index| members[index].stand = Done);
        }
    }

    type Change = fn(&mut Member<'static>);
    const AS_IT_IS: Change = |_| {};
    const UNREACHABLE: Change = |member| member.reachable = false;
    const PAUSED: Change = |member| member.paused = true;
    const SUSPENDED: Change = |member| member.suspended = true;
    const REFUSED: Change = |member| member.refusal = Refusal::BackingOff;

    #[test]
    fn a_later_value_waits_for_each_member_of_the_earlier_values() {
        let being_made_again: Change = |member| (member.selected, member.reachable) = (true, false);
        // The first member, then who starts and who is awaited. The second member is outdated, and of a later value.
        let cases: [(Stand, Change, &[usize], &[usize]); 19] = [
            (Done, AS_IT_IS, &[1], &[]),
            (Done, UNREACHABLE, &[], &[0]),
            (Done, PAUSED, &[], &[0]),
            (Done, SUSPENDED, &[], &[0]),
            (Outdated, AS_IT_IS, &[0], &[0]),
            (Outdated, UNREACHABLE, &[], &[0]),
            (Outdated, PAUSED, &[], &[0]),
            (Outdated, REFUSED, &[], &[0]),
            (Blocked, AS_IT_IS, &[], &[0]),
            (Underway, AS_IT_IS, &[], &[0]),
            (Underway, UNREACHABLE, &[], &[0]),
            (Unwanted, AS_IT_IS, &[0], &[0]),
            (Unwanted, UNREACHABLE, &[1], &[]),
            (Unwanted, PAUSED, &[1], &[]),
            (Unwanted, REFUSED, &[1], &[]),
            (Removing, AS_IT_IS, &[], &[0]),
            (Removing, UNREACHABLE, &[1], &[]),
            (Removing, being_made_again, &[], &[0]),
            (Departing, AS_IT_IS, &[1], &[]),
        ];
        for (stand, change, start, awaited) in cases {
            let mut members = members(&[stand, Outdated]);
            (members[0].order, members[1].order) = (Some("0"), Some("1"));
            change(&mut members[0]);
            let plan = plan(&members, staged(2));
            assert_eq!((&*plan.start, &*plan.awaited), (start, awaited), "{:?}", members[0]);
        }
    }

    #[test]
    fn a_member_that_joins_an_earlier_value_waits_for_those_that_are_changing() {
        let mut members = members(&[Outdated, Underway, Outdated]);
        members[0].order = Some("0");
        assert_eq!(plan(&members, staged(3)).start, [0; 0]);
        members[1].stand = Done;
        assert_eq!(plan(&members, staged(3)).start, [0]);
    }

    #[test]
    fn a_paused_member_is_never_removed_and_takes_no_turn_but_keeps_the_turn_that_it_has() {
        let cases: [(Stand, Limits, &[usize]); 5] = [
            (Unwanted, Limits::default(), &[1]),
            (Unwanted, staged(1), &[1]),
            (Outdated, Limits::default(), &[0, 1]),
            (Outdated, staged(1), &[1]),
            (Underway, staged(1), &[]),
        ];
        for (stand, limits, expected) in cases {
            let mut members = members(&[stand, Outdated]);
            members[0].paused = true;
            assert_eq!(plan(&members, limits).start, expected, "{stand:?} under {limits:?}");
        }
    }

    #[test]
    fn a_refused_member_gives_up_its_place_and_is_tried_when_one_is_free() {
        let cases: [(Refusal, Stand, &[usize]); 5] = [
            (Refusal::BackingOff, Outdated, &[1]),
            (Refusal::BackingOff, Done, &[]),
            (Refusal::Due, Outdated, &[1]),
            (Refusal::Due, Underway, &[]),
            (Refusal::Due, Done, &[0]),
        ];
        for (refusal, other, expected) in cases {
            let mut members = members(&[Outdated, other]);
            members[0].refusal = refusal;
            assert_eq!(plan(&members, staged(1)).start, expected, "{refusal:?} beside {other:?}");
        }
    }

    #[test]
    fn an_unreachable_member_holds_nothing_up_unless_it_has_failed() {
        let mut failed = members(&[Failed, Outdated]);
        failed[0].reachable = false;
        assert_eq!(plan(&failed, staged(1)), Plan { failed: vec![0], ..Plan::default() });
        for stand in [Outdated, Unobserved, Underway, Unwanted, Removing] {
            let mut members = members(&[stand, Outdated]);
            members[0].reachable = false;
            assert_eq!(plan(&members, staged(1)), Plan { start: vec![1], unreachable: vec![0], ..Plan::default() });
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_member_starts_before_the_earlier_values_are_done_and_the_rollout_ends_once_all_are_well(
            fleet in prop::collection::vec((prop::sample::select(vec![Outdated, Unwanted, Done]), 0..3_usize), 1..8),
            most in 1..4_u32,
            events in prop::collection::vec((any::<prop::sample::Index>(), 0..12_u8), 0..60),
        ) {
            let mut members = members(&fleet.iter().map(|(stand, _)| *stand).collect::<Vec<_>>());
            for (member, (_, value)) in members.iter_mut().zip(&fleet) {
                member.order = [Some("9"), Some("10"), None][*value];
            }
            let wave = |index: usize| fleet[index].1;
            let take_turns = |members: &mut [Member<'_>]| {
                let Plan { start, changing, .. } = plan(members, staged(most));
                for &index in &start {
                    let has_passed = |it: &Member<'_>| it.stand == Done && it.reachable && !it.paused && !it.suspended;
                    let mut earlier = (0..members.len()).filter(|&other| wave(other) < wave(index));
                    prop_assert!(earlier.all(|other| !members[other].selected || has_passed(&members[other])));
                    prop_assert!(start.iter().chain(&changing).all(|&other| wave(other) == wave(index)));
                    prop_assert!(start.len() + changing.len() <= most as usize);
                    prop_assert!(members[index].reachable && !members[index].paused);
                    members[index].stand = if members[index].selected { Underway } else { Removing };
                }
                Ok(())
            };
            let finish = |member: &mut Member<'_>| {
                if matches!(member.stand, Underway | Removing) {
                    member.stand = Done;
                }
            };
            for (pick, event) in events {
                take_turns(&mut members)?;
                let member = pick.get_mut(&mut members);
                match event {
                    0 => member.reachable ^= true,
                    1 => member.paused ^= true,
                    2 => member.suspended ^= true,
                    3 => member.refusal = Refusal::BackingOff,
                    4 => member.refusal = Refusal::Due,
                    5 => (member.selected, member.stand) = (true, Outdated),
                    6 => (member.selected, member.stand) = (false, Unwanted),
                    _ => finish(member),
                }
            }
            for member in &mut members {
                *member = Member { reachable: true, paused: false, suspended: false, refusal: Refusal::None, ..*member };
            }
            for _ in 0..=members.len() {
                take_turns(&mut members)?;
                members.iter_mut().for_each(finish);
            }
            prop_assert!(members.iter().all(|member| member.stand == Done));
        }

        #[test]
        fn a_rollout_ends_and_never_exceeds_its_limit(
            stands in prop::collection::vec(prop::sample::select(vec![Outdated, Unwanted, Done, Blocked]), 1..8),
            most in 1..4_u32,
            picks in prop::collection::vec(any::<prop::sample::Index>(), 16),
        ) {
            let mut members = members(&stands);
            for pick in picks {
                let Plan { start, mut changing, .. } = plan(&members, staged(most));
                for &index in &start {
                    members[index].stand = if members[index].stand == Unwanted { Removing } else { Unobserved };
                }
                changing.extend(start);
                prop_assert!(changing.len() <= most as usize);
                if !changing.is_empty() {
                    let member = &mut members[*pick.get(&changing)];
                    member.stand = if member.stand == Unobserved { Underway } else { Done };
                }
            }
            prop_assert!(members.iter().all(|member| matches!(member.stand, Done | Blocked)));
        }
    }
}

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
    pub reachable: bool,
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
}

pub(crate) fn plan(members: &[Member<'_>], limits: Limits) -> Plan {
    let mut order: Vec<usize> = (0..members.len()).collect();
    order.sort_by_key(|&index| rank(&members[index]));

    let staged = limits.max_concurrent.is_some();
    let mut plan = Plan::default();
    let mut unobserved = false;
    for index in order {
        let Member { stand, reachable, .. } = members[index];
        match stand {
            Stand::Done | Stand::Blocked | Stand::Departing => {}
            Stand::Unwanted if limits.paused || limits.hold_removals => {}
            Stand::Outdated | Stand::Unwanted if reachable || !staged => plan.start.push(index),
            Stand::Failed => plan.failed.push(index),
            _ if !reachable => plan.unreachable.push(index),
            _ => {
                unobserved |= stand == Stand::Unobserved;
                plan.changing.push(index);
            }
        }
    }
    plan.start.retain(|&index| members[index].refusal != Refusal::BackingOff);
    plan.start.sort_by_key(|&index| members[index].refusal == Refusal::Due);
    if let Some(most) = limits.max_concurrent {
        // A status that lags may be hiding a failure.
        let waits = limits.paused || unobserved || !plan.failed.is_empty();
        let free = usize::try_from(most).unwrap_or(usize::MAX).saturating_sub(plan.changing.len());
        plan.start.truncate(if waits { 0 } else { free });
    }
    plan
}

/// Whole numbers by value, so that wave 10 follows wave 9; then text; then no label.
fn rank<'a>(member: &Member<'a>) -> (u8, u64, Option<&'a str>, &'a str) {
    match member.order.map(str::parse) {
        Some(Ok(number)) => (0, number, None, member.name),
        Some(Err(_)) => (1, 0, member.order, member.name),
        None => (2, 0, None, member.name),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::Stand::*;
    use super::*;

    const NAMES: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];

    fn members(stands: &[Stand]) -> Vec<Member<'static>> {
        let member = |(&stand, name)| Member { name, order: None, reachable: true, stand, refusal: Refusal::None };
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
        assert_eq!(plan(&members, staged(6)).start, [3, 5, 2, 4, 1, 0]);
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

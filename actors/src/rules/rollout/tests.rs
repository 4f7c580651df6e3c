use super::{RolloutState::*, progress::StageProgress, requests::RollbackRequest, *};

const NAMES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];
const MINUTE: SignedDuration = SignedDuration::from_mins(1);

type Change = fn(&mut RolloutMember<'static>);
const UNCHANGED: Change = |_| {};
const UNREACHABLE: Change = |member| member.reachable = false;
const PAUSED: Change = |member| member.paused = true;
const SUSPENDED: Change = |member| member.ready_since = None;
const REJECTED: Change = |member| member.backoff = WriteBackoff::Waiting;
const UNCHECKED: Change = |member| member.is_unchecked = true;

/// Revision 2 is on its way, and revision 1 is stable.
struct Fleet {
    policy: RolloutPolicy,
    release: Release,
    members: Vec<RolloutMember<'static>>,
    now: Timestamp,
}

impl Fleet {
    /// Each item has the states of one stage's members. The stages are named `0`, `1` and so on.
    fn new(staging: Staging, max_concurrent: usize, stages: &[&[RolloutState]]) -> Self {
        let rules = |number: usize| StageRules { name: number.to_string(), max_concurrent, ..StageRules::default() };
        let policy =
            RolloutPolicy { staging, stages: (0..stages.len()).map(rules).collect(), ..RolloutPolicy::default() };
        let release = Release {
            revision: 2,
            progress: Progress { stable: Some(1), ..Progress::default() },
            ..Release::default()
        };
        let mut fleet = Self { policy, release, members: Vec::new(), now: Timestamp::UNIX_EPOCH + MINUTE * 60 };
        for (stage, states) in stages.iter().enumerate() {
            for &state in *states {
                let name = NAMES[fleet.members.len()];
                fleet.members.push(RolloutMember {
                    name,
                    stage: Some(stage),
                    reachable: true,
                    ..RolloutMember::default()
                });
                fleet.set(fleet.members.len() - 1, state);
            }
        }
        fleet
    }

    fn declared(stages: &[&[RolloutState]]) -> Self {
        Self::new(Staging::Declared, 2, stages)
    }

    fn set(&mut self, index: usize, state: RolloutState) {
        let member = &mut self.members[index];
        *member = RolloutMember {
            state,
            selected: !matches!(state, Unselected | Removing | Retained),
            revision: Some(if state.has_current_spec() { 2 } else { 1 }),
            differs_from_stable: state.has_current_spec(),
            ready_since: (state == Done).then_some(Timestamp::UNIX_EPOCH),
            busy_since: matches!(state, Unobserved | Updating | Failed).then_some(self.now),
            failure: (state == Failed).then_some(Failure::Health),
            ..*member
        };
    }

    /// Stores the progress.
    fn decide(&mut self) -> RolloutPlan {
        let plan = decide(RolloutInput {
            policy: &self.policy,
            release: &self.release,
            members: &self.members,
            now: self.now,
        });
        self.release.progress = plan.progress.clone();
        plan
    }

    /// Such as `a:2 b:1 c:-`, with the revision that each member is to get.
    fn starts(&mut self) -> String {
        let describe = |(index, step): (usize, Step)| match step {
            Step::Current => format!("{}:2", NAMES[index]),
            Step::Earlier(revision) => format!("{}:{revision}", NAMES[index]),
            Step::Remove => format!("{}:-", NAMES[index]),
        };
        Vec::from_iter(self.decide().start.into_iter().map(describe)).join(" ")
    }

    fn hold(&mut self) -> Option<Hold> {
        self.decide().hold.map(|(_, hold)| hold)
    }

    fn after(&mut self, minutes: i32) -> &mut Self {
        self.now += MINUTE * minutes;
        self
    }
}

#[test]
fn members_start_only_when_the_limits_allow() {
    type Setting = fn(&mut RolloutPolicy);
    let (plain, paused): (Setting, Setting) = (|_| {}, |policy| policy.paused = true);
    let keeping: Setting = |policy| policy.keep_unselected = true;
    // 0 slots stand for a set without a rollout.
    let cases: [(&[RolloutState], usize, Setting, &str); 12] = [
        (&[Outdated, Failed, Unselected, Outdated], 0, plain, "a:2 c:- d:2"),
        (&[Outdated, Outdated, Outdated], 2, plain, "a:2 b:2"),
        (&[Done, Updating, Outdated, Outdated], 2, plain, "c:2"),
        (&[Unobserved, Outdated], 2, plain, ""),
        (&[Failed, Outdated, Unselected], 3, plain, ""),
        (&[Blocked, Retained, Outdated], 1, plain, "c:2"),
        (&[Unselected, Unselected, Outdated], 1, plain, "a:-"),
        (&[Removing, Unselected], 1, plain, ""),
        (&[Outdated, Unselected], 0, paused, "a:2"),
        (&[Outdated, Unselected], 2, paused, ""),
        (&[Unselected, Unselected], 0, keeping, ""),
        (&[Unselected, Unselected], 1, keeping, ""),
    ];
    for (states, slots, setting, expected) in cases {
        let mut fleet = Fleet::new(if slots == 0 { Staging::AllAtOnce } else { Staging::Implied }, slots, &[states]);
        setting(&mut fleet.policy);
        assert_eq!(fleet.starts(), expected, "{states:?} under {:?}", fleet.policy);
    }
}

#[test]
fn a_later_stage_waits_for_each_member_of_the_earlier_stages() {
    let being_recreated: Change = |member| (member.selected, member.reachable) = (true, false);
    let waits = || Some(Hold::Members(vec![0]));
    // Each case has the state of the first stage's member, a change to that member, who starts, and the first stage's hold.
    let cases: [(RolloutState, Change, &str, Option<Hold>); 20] = [
        (Done, UNCHANGED, "b:2", None),
        (Done, UNREACHABLE, "", waits()),
        (Done, PAUSED, "", waits()),
        (Done, SUSPENDED, "", Some(Hold::NotProven)),
        (Done, UNCHECKED, "", Some(Hold::Unchecked)),
        (Outdated, UNCHANGED, "a:2", waits()),
        (Outdated, UNREACHABLE, "", waits()),
        (Outdated, PAUSED, "", waits()),
        (Outdated, REJECTED, "", waits()),
        (Blocked, UNCHANGED, "", waits()),
        (Updating, UNCHANGED, "", waits()),
        (Updating, UNREACHABLE, "", waits()),
        (Unselected, UNCHANGED, "a:-", waits()),
        (Unselected, UNREACHABLE, "b:2", None),
        (Unselected, PAUSED, "b:2", None),
        (Unselected, REJECTED, "b:2", None),
        (Removing, UNCHANGED, "", waits()),
        (Removing, UNREACHABLE, "b:2", None),
        (Removing, being_recreated, "", waits()),
        (Retained, UNCHANGED, "b:2", None),
    ];
    for (state, change, starts, hold) in cases {
        let mut fleet = Fleet::new(Staging::Implied, 2, &[&[state], &[Outdated]]);
        change(&mut fleet.members[0]);
        let of_first_stage = fleet.decide().hold.filter(|(stage, _)| *stage == 0).map(|(_, hold)| hold);
        assert_eq!((&*fleet.starts(), of_first_stage), (starts, hold), "{:?}", fleet.members[0]);
    }
}

#[test]
fn values_of_a_label_never_change_together_and_declared_stages_may() {
    for (staging, expected) in [(Staging::Implied, ""), (Staging::Declared, "a:2")] {
        let mut fleet = Fleet::new(staging, 3, &[&[Outdated], &[Updating, Outdated]]);
        assert_eq!(fleet.starts(), expected);
        fleet.set(1, Done);
        assert_eq!(fleet.starts(), "a:2");
    }
}

#[test]
fn a_paused_member_is_never_removed_or_started_but_keeps_its_slot() {
    for (state, staging, expected) in [
        (Unselected, Staging::AllAtOnce, "b:2"),
        (Unselected, Staging::Implied, "b:2"),
        (Outdated, Staging::AllAtOnce, "a:2 b:2"),
        (Outdated, Staging::Implied, "b:2"),
        (Updating, Staging::Implied, ""),
    ] {
        let mut fleet = Fleet::new(staging, 1, &[&[state, Outdated]]);
        fleet.members[0].paused = true;
        assert_eq!(fleet.starts(), expected, "{state:?} under {staging:?}");
    }
}

#[test]
fn a_member_with_a_rejected_write_frees_its_slot_and_is_retried_when_a_slot_is_free() {
    for (backoff, other, expected) in [
        (WriteBackoff::Waiting, Outdated, "b:2"),
        (WriteBackoff::Waiting, Done, ""),
        (WriteBackoff::Elapsed, Outdated, "b:2"),
        (WriteBackoff::Elapsed, Updating, ""),
        (WriteBackoff::Elapsed, Done, "a:2"),
    ] {
        let mut fleet = Fleet::new(Staging::Implied, 1, &[&[Outdated, other]]);
        fleet.members[0].backoff = backoff;
        assert_eq!(fleet.starts(), expected, "{backoff:?} beside {other:?}");
    }
}

#[test]
fn an_unreachable_member_holds_nothing_in_its_stage_unless_it_has_failed() {
    for state in [Outdated, Unobserved, Updating, Unselected, Removing, Failed] {
        let mut fleet = Fleet::new(Staging::Implied, 1, &[&[state, Outdated]]);
        fleet.members[0].reachable = false;
        let expected = if state == Failed { ("", vec![]) } else { ("b:2", vec![0]) };
        assert_eq!((&*fleet.starts(), fleet.decide().unreachable), expected, "{state:?}");
    }
}

#[test]
fn in_a_declared_stage_a_member_that_the_revision_may_have_cut_off_keeps_its_slot() {
    for (state, max_unreachable, expected) in [(Updating, 0, ""), (Updating, 1, "b:2"), (Outdated, 0, "b:2")] {
        let mut fleet = Fleet::new(Staging::Declared, 1, &[&[state, Outdated]]);
        fleet.members[0].reachable = false;
        fleet.policy.stages[0].max_unreachable = max_unreachable;
        assert_eq!(fleet.starts(), expected, "{state:?} with {max_unreachable}");
    }
}

#[test]
fn a_stage_passes_without_as_many_unreachable_members_as_it_allows_but_not_without_all() {
    for (unreachable, max_unreachable, expected) in [(1, 0, ""), (1, 1, "d:2"), (2, 1, ""), (2, 2, "d:2"), (3, 3, "")] {
        let mut fleet = Fleet::declared(&[&[Outdated, Outdated, Outdated], &[Outdated]]);
        fleet.policy.stages[0].max_unreachable = max_unreachable;
        (0..3).for_each(|index| {
            if index < unreachable { UNREACHABLE(&mut fleet.members[index]) } else { fleet.set(index, Done) }
        });
        assert_eq!(fleet.starts(), expected, "{unreachable} of {max_unreachable}");
    }
}

#[test]
fn an_empty_stage_is_not_passed_and_a_member_in_no_stage_gets_nothing() {
    let mut fleet = Fleet::declared(&[&[], &[Outdated]]);
    assert_eq!((fleet.hold(), &*fleet.starts()), (Some(Hold::Empty), ""));
    let mut fleet = Fleet::declared(&[&[Done], &[]]);
    assert_eq!((fleet.hold(), fleet.release.progress.stable), (Some(Hold::Empty), Some(1)));

    let mut fleet = Fleet::declared(&[&[Done, Blocked]]);
    (fleet.members[1].stage, fleet.members[1].revision) = (None, None);
    assert_eq!((&*fleet.starts(), fleet.release.progress.stable), ("", Some(2)));
}

#[test]
fn a_suspended_member_neither_holds_its_stage_nor_proves_it() {
    let mut fleet = Fleet::declared(&[&[Done, Done], &[Outdated]]);
    SUSPENDED(&mut fleet.members[0]);
    assert_eq!(fleet.starts(), "c:2");

    let mut fleet = Fleet::declared(&[&[Done, Outdated], &[Outdated]]);
    assert_eq!(fleet.starts(), "b:2");
    fleet.set(1, Done);
    fleet.members[..2].iter_mut().for_each(SUSPENDED);
    assert_eq!(fleet.starts(), "c:2", "a ran the revision before it was suspended");
    fleet.set(2, Done);
    SUSPENDED(&mut fleet.members[2]);
    assert_eq!(fleet.decide().progress.stable, Some(2));

    let mut fleet = Fleet::declared(&[&[Done]]);
    SUSPENDED(&mut fleet.members[0]);
    assert_eq!(
        (fleet.hold(), fleet.release.progress.stable),
        (None, Some(1)),
        "a revision that never ran is not stable"
    );
}

/// The canary `a` has just become Ready, and is to soak for ten minutes.
fn soaking() -> Fleet {
    let mut fleet = Fleet::declared(&[&[Done], &[Outdated, Outdated]]);
    (fleet.policy.stages[0].soak, fleet.policy.stages[1].max_concurrent) = (MINUTE * 10, 1);
    let plan = fleet.decide();
    assert_eq!([plan.decide_again_at, plan.stages[0].soak_ends_at], [Some(fleet.now + MINUTE * 10); 2]);
    fleet
}

#[test]
fn a_soak_starts_again_after_a_break_and_after_nothing_else() {
    let updating: Change = |member| member.state = Updating;
    let unobserved: Change = |member| member.state = Unobserved;
    for (change, is_break) in [
        (updating, true),
        (UNREACHABLE, true),
        (PAUSED, true),
        (SUSPENDED, true),
        (unobserved, false),
        (UNCHECKED, false),
    ] {
        let mut fleet = soaking();
        let healthy = fleet.members[0];
        change(&mut fleet.members[0]);
        let changed = fleet.members[0];
        assert_eq!(fleet.after(9).starts(), "");
        fleet.members[0] = healthy;
        fleet.decide();
        assert_eq!(fleet.after(1).starts(), if is_break { "" } else { "b:2" }, "{changed:?}");
        assert_eq!(fleet.after(9).starts(), "b:2", "{changed:?}");
    }
}

#[test]
fn a_break_that_no_decision_saw_shows_in_the_time_that_the_member_became_ready() {
    let mut fleet = soaking();
    fleet.members[0].ready_since = Some(fleet.now + MINUTE * 5);
    assert_eq!((fleet.after(14).starts(), fleet.after(1).starts()), (String::new(), "b:2".to_owned()));
}

#[test]
fn a_possible_break_in_the_future_changes_the_progress_only_once_its_time_has_come() {
    let mut fleet = soaking();
    let progress = fleet.release.progress.clone();
    fleet.members[0].possible_break = Some(fleet.now + MINUTE * 5);
    assert_eq!(fleet.after(4).decide().progress, progress);
    assert_ne!(fleet.after(1).decide().progress, progress);
}

#[test]
fn a_soak_that_ended_while_no_manager_ran_waits_for_a_look_at_the_member() {
    let mut fleet = soaking();
    UNCHECKED(&mut fleet.members[0]);
    assert_eq!((fleet.after(60).hold(), &*fleet.starts()), (Some(Hold::Soak), ""));
    fleet.members[0].is_unchecked = false;
    assert_eq!(fleet.starts(), "b:2");
}

#[test]
fn a_break_repeats_a_finished_soak_only_until_the_next_stage_has_begun() {
    for (needs_approval, expected) in [(true, ""), (false, "b:2")] {
        let mut fleet = soaking();
        fleet.policy.stages[1].needs_approval = needs_approval;
        fleet.after(10).decide();
        fleet.set(0, Updating);
        fleet.release.approved_stages.push("1".into());
        assert_eq!(fleet.starts(), "", "an unhealthy canary holds the next stage in any case");
        fleet.set(0, Done);
        assert_eq!(fleet.starts(), expected);
    }
}

#[test]
fn the_soak_of_the_last_stage_comes_before_the_revision_is_stable() {
    let mut fleet = Fleet::declared(&[&[Done]]);
    fleet.policy.stages[0].soak = MINUTE;
    assert_eq!([fleet.decide().progress.stable, fleet.after(1).decide().progress.stable], [Some(1), Some(2)]);
    assert_eq!(fleet.release.progress, Progress { stable: Some(2), ..Progress::default() });
}

#[test]
fn an_approval_is_needed_before_the_stage_and_is_kept_once_it_is_used() {
    let mut fleet = Fleet::declared(&[&[Done], &[Outdated]]);
    fleet.policy.stages[1].needs_approval = true;
    fleet.release.approved_stages.push("0".into());
    assert_eq!((fleet.hold(), &*fleet.starts()), (Some(Hold::Approval), ""));
    fleet.release.approved_stages.push("1".into());
    assert_eq!(fleet.starts(), "b:2");
    fleet.release.approved_stages.clear();
    assert_eq!(fleet.starts(), "b:2");
    fleet.release.progress.forget_stages();
    assert_eq!(fleet.starts(), "b:2", "a retry needs no new approval");
}

#[test]
fn a_member_that_joins_gets_the_revision_that_its_stage_has() {
    let passed = StageProgress { has_passed: true, ..StageProgress::default() };
    let of_revision_3 = Progress { stable: Some(1), stages: [("1".into(), passed)].into(), ..Progress::default() };
    for (canary, has_failed, expected) in [
        (Updating, false, [Step::Current, Step::Earlier(3), Step::Earlier(1)]),
        (Updating, true, [Step::Current, Step::Earlier(1), Step::Earlier(1)]),
        (Failed, false, [Step::Earlier(1); 3]),
    ] {
        let mut fleet = Fleet::declared(&[&[canary, Outdated], &[Outdated], &[Outdated]]);
        (fleet.release.revision, fleet.release.progress) =
            (4, Progress { has_failed, ..of_revision_3.clone() }.for_next(3));
        fleet.members[1..].iter_mut().for_each(|member| member.revision = None);
        assert_eq!(Vec::from_iter(fleet.decide().start.into_iter().map(|(_, step)| step)), expected);
    }

    let mut fleet = Fleet::declared(&[&[Failed], &[Outdated, Outdated]]);
    (fleet.release.progress.stable, fleet.policy.stages[1].needs_approval) = (Some(2), true);
    fleet.members[1].revision = None;
    assert_eq!(
        fleet.starts(),
        "b:2",
        "the stable revision needs no approval, and a halt holds only members that have one"
    );
}

/// `a` and `b` have revision 2, which has failed on `b`.
fn failing() -> Fleet {
    let mut fleet = Fleet::new(Staging::Declared, 1, &[&[Done], &[Failed, Outdated]]);
    (fleet.policy.on_failure, fleet.policy.progress_deadline) = (OnFailure::RollBack, Some(MINUTE * 15));
    fleet
}

#[test]
fn a_failure_returns_the_updated_members_at_once_until_a_retry() {
    let mut fleet = failing();
    UNREACHABLE(&mut fleet.members[0]);
    assert_eq!(fleet.starts(), "a:1 b:1");
    (0..2).for_each(|index| fleet.set(index, Outdated));
    fleet.members[0].reachable = true;
    assert_eq!(fleet.after(600).starts(), "");
    fleet.release.retry = Some("first".into());
    assert_eq!(fleet.starts(), "a:2");
    fleet.set(0, Failed);
    assert_eq!(fleet.starts(), "a:1", "the same request does not retry twice");
}

#[test]
fn only_a_lasting_failure_of_a_change_rolls_back() {
    type Setting = fn(&mut Fleet);
    let cases: [(Setting, [bool; 3]); 13] = [
        (|_| {}, [true; 3]),
        (|fleet| fleet.members[1].failure = Some(Failure::Delivery(fleet.now)), [false, true, true]),
        (|fleet| fleet.members[1].failure = None, [false, false, true]),
        (|fleet| fleet.set(1, Updating), [false, false, true]),
        (|fleet| UNCHECKED(&mut fleet.members[1]), [false, false, true]),
        (|fleet| UNREACHABLE(&mut fleet.members[1]), [false; 3]),
        (|fleet| PAUSED(&mut fleet.members[1]), [false; 3]),
        (|fleet| fleet.members[1].differs_from_stable = false, [false; 3]),
        (|fleet| fleet.policy.on_failure = OnFailure::Halt, [false; 3]),
        (|fleet| fleet.release.progress.stable = None, [false; 3]),
        (|fleet| fleet.release.progress.is_stable_withdrawn = true, [false; 3]),
        (|fleet| fleet.release.is_stable_lost = true, [false; 3]),
        (
            |fleet| fleet.release.rollback = Some(RollbackRequest { revision: 2, to: 1, skips_stages: false }),
            [false; 3],
        ),
    ];
    for (number, (setting, expected)) in cases.into_iter().enumerate() {
        let mut fleet = failing();
        setting(&mut fleet);
        let is_rolled_back = [0, 1, 14].map(|minutes| fleet.after(minutes).decide().progress.rolled_back.is_some());
        assert_eq!(is_rolled_back, expected, "case {number}");
    }
}

#[test]
fn an_edit_after_an_unfinished_rollback_never_returns_to_the_revision_that_the_user_left() {
    // Each case has the target of revision 3, whether it skips the stages and has failed, and what revision 4 starts with.
    for (to, skips_stages, has_failed, expected) in [
        (1, true, false, (3, false)),
        (1, true, true, (2, true)),
        (1, false, false, (2, true)),
        (2, false, false, (2, false)),
    ] {
        let third =
            Progress { stable: Some(2), rollback_to: Some(to), skips_stages, has_failed, ..Progress::default() };
        for next in [third.for_next(3), third.for_next(3).for_next(4)] {
            assert_eq!((next.stable.unwrap(), next.is_stable_withdrawn), expected, "{third:?}");
        }
    }
}

#[test]
fn a_paused_member_keeps_a_revision_that_is_rolled_back() {
    let mut fleet = failing();
    PAUSED(&mut fleet.members[0]);
    assert_eq!(fleet.starts(), "b:1");
}

#[test]
fn a_rollback_with_now_skips_every_gate_and_slot_but_no_pause() {
    let mut fleet = Fleet::new(Staging::Declared, 1, &[&[], &[Outdated, Outdated, Outdated, Failed]]);
    fleet.policy.stages[1].needs_approval = true;
    UNREACHABLE(&mut fleet.members[1]);
    PAUSED(&mut fleet.members[2]);
    fleet.release.rollback = Some(RollbackRequest { revision: 3, to: 1, skips_stages: true });
    assert_eq!(fleet.starts(), "", "the request is for another revision");
    fleet.release.rollback = Some(RollbackRequest { revision: 2, to: 1, skips_stages: true });
    assert_eq!(fleet.starts(), "a:2 b:2");
}

#[test]
fn a_revision_that_only_restores_the_stable_one_needs_no_gate() {
    for (differs_from_stable, expected) in [(false, 2), (true, 1)] {
        let mut fleet = Fleet::declared(&[&[Done], &[Done]]);
        (fleet.release.has_stable_spec, fleet.policy.stages[1].needs_approval) = (true, true);
        (fleet.members[0].differs_from_stable, fleet.members[1].differs_from_stable) = (differs_from_stable, false);
        assert_eq!(fleet.decide().progress.stable, Some(expected));
    }
}

#[test]
fn no_member_gets_a_revision_that_is_not_recorded() {
    for staging in [Staging::AllAtOnce, Staging::Implied, Staging::Declared] {
        let mut fleet = Fleet::new(staging, 1, &[&[Outdated]]);
        fleet.release.is_unrecorded = true;
        assert_eq!(fleet.starts(), "", "{staging:?}");
    }
}

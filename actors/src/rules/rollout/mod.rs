//! Decides how a WorkSet's current revision goes on: which stages it has passed, whether it is rolled back, and which
//! members change next.
//!
//! [`decide`] is the whole decision. It reads each member's present state and the stored [`Progress`]. The progress that
//! it returns must be stored before any member is started.
//!
//! | File | Job |
//! |---|---|
//! | [`failure`] | Which members have failed, and whether that rolls the revision back |
//! | [`stages`] | The gates between stages: health, soaks and approvals |
//! | [`starts`] | Which members change now, and to which revision |
//! | [`window`] | The few members that the next step depends on |
//! | [`progress`], [`revision`] | The stored formats |
//! | [`requests`] | The annotations that approve and roll back |

mod failure;
pub(crate) mod progress;
pub(crate) mod requests;
pub(crate) mod revision;
#[cfg(test)]
mod simulation;
mod stages;
mod starts;
#[cfg(test)]
mod tests;
pub(crate) mod window;

use jiff::{SignedDuration, Timestamp};

pub(crate) use self::failure::why_no_rollback;
use self::progress::Progress;
use crate::api::{OnFailure, StageState};

/// The state of one member, with regard to the current revision.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum RolloutState {
    /// The member is selected, and has no Work or a Work with an older spec.
    #[default]
    Outdated,
    /// The member is selected, and cannot be given the current spec.
    Blocked,
    /// The Work has the current spec, and its status describes an older spec.
    Unobserved,
    /// The Work has the current spec, and is neither done nor failed.
    Updating,
    /// The current spec has failed on the member. The member stays failed if it becomes unreachable.
    Failed,
    /// The member is Ready with the current spec, or has taken that spec while it is suspended.
    Done,
    /// The member has a Work, and is no longer selected.
    Unselected,
    /// The Work is neither changed nor removed, because its MemberCluster is missing, or is selected and being deleted.
    Retained,
    /// The Work is being deleted.
    Removing,
}

impl RolloutState {
    pub fn has_current_spec(self) -> bool {
        matches!(self, Self::Unobserved | Self::Updating | Self::Failed | Self::Done)
    }
}

/// The back-off after the rollout's write for a member has been rejected.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum WriteBackoff {
    /// No write was rejected.
    #[default]
    None,
    /// It is too soon to try again.
    Waiting,
    /// The write is tried again if the other members leave a slot free.
    Elapsed,
}

/// What a member shows of a failure now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    /// An object that has its new manifest has failed.
    Health,
    /// The member was not done by the progress deadline.
    Deadline,
    /// Since this time the spec cannot be delivered, and nothing is starting that could change that.
    Delivery(Timestamp),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct RolloutMember<'a> {
    pub name: &'a str,
    /// An index into the stages. `None` if no stage selects the member.
    pub stage: Option<usize>,
    /// Whether the member should have a Work.
    pub selected: bool,
    pub reachable: bool,
    /// The Work's status says that the member does not answer. That can last a moment longer than the outage.
    pub reports_outage: bool,
    /// The member's own Work is paused.
    pub paused: bool,
    pub state: RolloutState,
    pub backoff: WriteBackoff,
    /// The revision that the Work was written from, or 0 if that is not known. `None` if there is no Work.
    pub revision: Option<u32>,
    /// The Work is no longer as the set wrote it.
    pub is_edited: bool,
    /// The Work has an earlier revision, and is not done with it.
    pub is_settling: bool,
    /// Another Work has the name that the member's Work needs.
    pub is_name_taken: bool,
    /// The Work's spec is not the one that it had under the stable revision.
    pub differs_from_stable: bool,
    /// The Work's status was left by an earlier manager, and this one has yet to look at the member.
    pub is_unchecked: bool,
    /// Set while the member is Ready with the current spec.
    pub ready_since: Option<Timestamp>,
    /// The last sign of a break that the Work's status may never have shown. When that break ended is not known.
    pub possible_break: Option<Timestamp>,
    /// Set while the member is free to work on the current spec, and is not done.
    pub busy_since: Option<Timestamp>,
    pub failure: Option<Failure>,
    /// What the Work's status says is wrong.
    pub message: &'a str,
}

/// Where the stages come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Staging {
    /// The set has no `rollout`. It has one stage, whose members all change at once, whatever their state.
    #[default]
    AllAtOnce,
    /// There is a stage for each value of `orderByLabel`, or else one. They share `maxConcurrent`, so only one stage
    /// changes at a time.
    Implied,
    /// The stages are listed in the spec.
    Declared,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct StageRules {
    pub name: String,
    pub max_concurrent: usize,
    pub max_unreachable: usize,
    pub soak: SignedDuration,
    pub needs_approval: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct RolloutPolicy {
    pub staging: Staging,
    pub stages: Vec<StageRules>,
    pub progress_deadline: Option<SignedDuration>,
    pub on_failure: OnFailure,
    /// The whole set is paused.
    pub paused: bool,
    /// Remove no Work. A selector that matches nothing is more likely a mistake than a request to empty the fleet.
    pub keep_unselected: bool,
}

/// The current revision, and what users have asked of it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Release {
    pub revision: u32,
    pub progress: Progress,
    /// The revision has the spec and the payloads of the stable revision.
    pub has_stable_spec: bool,
    /// The stable revision has been deleted, or one of its payloads has been replaced.
    pub is_stable_lost: bool,
    /// The revision or its progress cannot be stored, so no member may get it.
    pub is_unrecorded: bool,
    pub approved_stages: Vec<String>,
    pub retry: Option<String>,
    pub rollback: Option<requests::RollbackRequest>,
}

#[derive(Clone, Copy)]
pub(crate) struct RolloutInput<'a> {
    pub policy: &'a RolloutPolicy,
    pub release: &'a Release,
    pub members: &'a [RolloutMember<'a>],
    pub now: Timestamp,
}

/// What to do with one member's Work now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// Write the current revision.
    Current,
    /// Write this earlier revision.
    Earlier(u32),
    Remove,
}

/// Why a stage keeps the revision from going on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Hold {
    /// The stage waits for these members.
    Members(Vec<usize>),
    Empty,
    /// No member has run the revision for as long as the stage needs, because they are suspended or unreachable.
    NotProven,
    Soak,
    Approval,
    /// All looks well, and some statuses have yet to be checked against their members.
    Unchecked,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct StageOutcome {
    pub state: StageState,
    pub soak_ends_at: Option<Timestamp>,
}

/// The lists have indices into the members, in the order of the stages and then of the names.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct RolloutPlan {
    pub progress: Progress,
    /// The Works to write or remove now.
    pub start: Vec<(usize, Step)>,
    /// The members that have started and are not done. Each takes a slot.
    pub changing: Vec<usize>,
    pub failed: Vec<usize>,
    /// The failed members that have passed the progress deadline.
    pub overdue: Vec<usize>,
    /// The unreachable members that are not done.
    pub unreachable: Vec<usize>,
    pub stages: Vec<StageOutcome>,
    /// The first stage that holds something up, and why.
    pub hold: Option<(usize, Hold)>,
    /// When time alone may next change the decision.
    pub decide_again_at: Option<Timestamp>,
}

pub(crate) fn decide(input: RolloutInput<'_>) -> RolloutPlan {
    let mut order: Vec<usize> = (0..input.members.len()).collect();
    order.sort_by_key(|&index| (input.members[index].stage.unwrap_or(usize::MAX), input.members[index].name));

    let mut plan = RolloutPlan { progress: input.release.progress.clone(), ..RolloutPlan::default() };
    plan.progress.take_requests(input.release);
    for &index in &order {
        plan.classify(input, index);
    }
    failure::act_on_failures(input, &mut plan);
    let gates = stages::advance(input, &order, &mut plan);
    plan.start = starts::choose(input, &order, &gates, &plan);
    plan
}

impl RolloutInput<'_> {
    /// Whether a status that the gates would rely on may be untrue.
    fn is_doubtful(self) -> bool {
        self.release.is_unrecorded || self.members.iter().any(|member| member.is_unchecked && member.reachable)
    }

    /// Whether the member keeps its Work when it is not selected.
    fn keeps_work(self, member: &RolloutMember<'_>) -> bool {
        member.paused || self.policy.paused || self.policy.keep_unselected
    }
}

impl RolloutPlan {
    fn classify(&mut self, input: RolloutInput<'_>, index: usize) {
        let member = &input.members[index];
        let is_paced = input.policy.staging != Staging::AllAtOnce;
        let deadline = failure::deadline(input, &self.progress, member);
        if self.has_come(deadline, input.now) {
            self.overdue.push(index);
            self.failed.push(index);
            return;
        }
        match member.state {
            RolloutState::Done | RolloutState::Blocked | RolloutState::Retained => {}
            RolloutState::Unselected if input.keeps_work(member) => {}
            RolloutState::Outdated if member.paused => {}
            RolloutState::Outdated | RolloutState::Unselected if member.reachable || !is_paced => {}
            RolloutState::Failed => self.failed.push(index),
            _ if !member.reachable => self.unreachable.push(index),
            _ => self.changing.push(index),
        }
    }

    /// Whether `time` has come. If it is still to come, the decision is made again then.
    fn has_come(&mut self, time: Option<Timestamp>, now: Timestamp) -> bool {
        let Some(time) = time else { return false };
        if time > now {
            self.decide_again_at = Some(self.decide_again_at.map_or(time, |earlier| earlier.min(time)));
        }
        time <= now
    }
}

fn later_by(time: Timestamp, duration: SignedDuration) -> Timestamp {
    time.checked_add(duration).unwrap_or(Timestamp::MAX)
}

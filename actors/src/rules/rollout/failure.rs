//! Which members have failed, and whether that rolls the revision back.
//!
//! A halt ends by itself when the member recovers, and a rollback does not. So a rollback needs better evidence.

use jiff::{SignedDuration, Timestamp};

use super::{
    Failure, Release, RolloutInput, RolloutMember, RolloutPlan, RolloutState, later_by,
    progress::{Progress, RolledBack},
};
use crate::{api::OnFailure, object::text::clip_to};

/// How long a spec must stay undeliverable before it is rolled back. A webhook that restarts refuses objects for a moment.
pub(super) const DELIVERY_GRACE: SignedDuration = SignedDuration::from_secs(20);
const MAX_CAUSE_BYTES: usize = 512;

/// When the member fails unless it is done. Only a change that the current revision has made can be late.
pub(super) fn deadline(input: RolloutInput<'_>, progress: &Progress, member: &RolloutMember<'_>) -> Option<Timestamp> {
    let is_under_way = progress.stable != Some(input.release.revision) && progress.rolled_back.is_none();
    let is_late_if_busy = is_under_way && member.differs_from_stable && member.state != RolloutState::Done;
    let since = member.busy_since.filter(|_| is_late_if_busy && is_working(input, member))?;
    Some(later_by(since, input.policy.progress_deadline?))
}

fn is_working(input: RolloutInput<'_>, member: &RolloutMember<'_>) -> bool {
    member.state.has_current_spec() && member.reachable && !member.paused && !input.policy.paused
}

/// Why a failure of this revision can only halt it.
pub(crate) fn why_no_rollback(release: &Release, progress: &Progress) -> Option<&'static str> {
    match progress {
        Progress { stable: None, .. } => Some("there is no stable revision to roll back to"),
        Progress { rollback_to: Some(_), .. } => Some("a rollback is not rolled back"),
        Progress { is_stable_withdrawn: true, .. } => {
            Some("it is not rolled back, since a user has rolled back from the stable revision")
        }
        _ => release
            .is_stable_lost
            .then_some("it cannot be rolled back, since the stable revision or its payload is gone"),
    }
}

pub(super) fn act_on_failures(input: RolloutInput<'_>, plan: &mut RolloutPlan) {
    let (policy, progress) = (input.policy, &plan.progress);
    if progress.stable == Some(input.release.revision) || progress.rolled_back.is_some() {
        return;
    }
    let may_roll_back = policy.on_failure == OnFailure::RollBack
        && why_no_rollback(input.release, progress).is_none()
        && !input.release.is_unrecorded;
    plan.progress.has_failed = !plan.failed.is_empty();
    if !may_roll_back {
        return;
    }
    for index in plan.failed.clone() {
        if let Some(cause) = cause_to_roll_back(input, plan, index) {
            let member = &input.members[index];
            let cause = clip_to(cause, MAX_CAUSE_BYTES);
            plan.progress.rolled_back =
                Some(RolledBack { member: member.name.to_owned(), digest: String::new(), cause });
            plan.progress.forget_stages();
            return;
        }
    }
}

fn cause_to_roll_back(input: RolloutInput<'_>, plan: &mut RolloutPlan, index: usize) -> Option<String> {
    let member = &input.members[index];
    // A rollback cannot help a member that the revision has not changed.
    if !member.differs_from_stable || !is_working(input, member) {
        return None;
    }
    let failure = member.failure.filter(|_| !member.is_unchecked);
    let is_lasting = match failure {
        Some(Failure::Health) => true,
        Some(Failure::Delivery(since)) => plan.has_come(Some(later_by(since, DELIVERY_GRACE)), input.now),
        Some(Failure::Deadline) | None => false,
    };
    if is_lasting {
        return Some(member.message.to_owned());
    }
    let is_overdue = failure == Some(Failure::Deadline) || plan.overdue.contains(&index);
    let detail = if member.message.is_empty() { String::new() } else { format!(": {}", member.message) };
    is_overdue.then(|| format!("it was not Ready within the progressDeadline{detail}"))
}

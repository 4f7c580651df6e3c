//! Decides whether the Works on some members have followed those members' suspension or resumption.

use fleetcast_actors::api::MemberCluster;
use fleetcast_actors::api::conditions::{MAY_STILL_RUN, SUSPENDED};
use fleetcast_actors::internal::asks_to_be_suspended;
use kube::ResourceExt;

use super::goal::{Goal, GoalState, GoalStatus};
use crate::cli::delivery::Delivery;
use crate::cli::output::count;

/// `works` may be on any member.
pub fn check(members: &[&MemberCluster], works: &[Delivery], suspends: bool) -> GoalStatus {
    let is_overruled = |member: &&&MemberCluster| asks_to_be_suspended(&member.metadata, None) == Some(!suspends);
    if let Some(member) = members.iter().find(is_overruled) {
        let change = if suspends { "resumed" } else { "suspended again" };
        return GoalStatus::new(GoalState::Failed, &format!("{} has been {change}", member.name_any()));
    }
    let (mut followed, mut others, mut unconfirmed) = (0, 0, Vec::new());
    let (mut details, mut is_any_starting) = (Vec::new(), false);
    for work in works.iter().filter(|work| work.meta().deletion_timestamp.is_none()) {
        let Some(member) = members.iter().find(|member| work.targets(member)) else { continue };
        if work.is_suspended_on(member) != suspends {
            others += 1;
            continue;
        }
        let status = match suspends {
            true if work.is_true(SUSPENDED) => GoalStatus::new(GoalState::Done, ""),
            true => Goal::suspension_progress(work),
            false => Goal::Resumed.check(work, Some(work), &[]),
        };
        if status.state == GoalState::Done {
            followed += 1;
            unconfirmed.extend(work.condition(MAY_STILL_RUN).map(|found| found.message.clone()));
        } else {
            is_any_starting |= status.state == GoalState::Pending;
            details.push(format!("{}: {}", work.title(), status.headline));
        }
    }
    if !details.is_empty() {
        let state = if is_any_starting { GoalState::Pending } else { GoalState::Failing };
        let headline = format!("waiting for {}", count(details.len(), "Work"));
        return GoalStatus { details, ..GoalStatus::new(state, &headline) };
    }
    let (done, other) =
        if suspends { ("suspended", "exempt or kept awake") } else { ("resumed", "suspended separately") };
    let mut headline = format!("{done}: {}", count(followed, "Work"));
    if others > 0 {
        headline.push_str(&format!("; {other}: {}", count(others, "Work")));
    }
    if !unconfirmed.is_empty() {
        headline.push_str(&format!("; these may still run: {}", unconfirmed.join("; ")));
    }
    GoalStatus::new(GoalState::Done, &headline)
}

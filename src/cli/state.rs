//! The state of a member, a Work or a WorkSet in words, for `status` and for the pages of `ui`.

use fleetcast_actors::api::annotations::PAUSED;
use fleetcast_actors::api::conditions::{
    APPLIED, DRIFTED, INVALID_ANNOTATIONS, READY, ROLLED_OUT, STATUS_TRIMMED, SUSPENDED, UNKNOWN_ANNOTATIONS,
    UNRECORDED_OBJECTS,
};
use fleetcast_actors::api::{MemberCluster, MemberState, Phase, Reason, Work};
use fleetcast_actors::internal::asks_to_be_suspended;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::core::Selector;

use super::delivery::{Delivery, NO_STATUS, explanation, not_ready_message};

/// A word, and what is wrong with the member.
pub fn state_of_member(member: &MemberCluster) -> (&'static str, Option<String>) {
    let message = not_ready_message(member);
    let state = match &member.status {
        _ if member.metadata.deletion_timestamp.is_some() => "Deleting",
        None => "Pending",
        Some(_) if message.is_some() => "NotReady",
        Some(_) if asks_to_be_suspended(&member.metadata, None) == Some(true) => "Suspended",
        Some(_) => "Ready",
    };
    let mut conditions = member.status.iter().flat_map(|status| &status.conditions);
    let message = message.or_else(|| conditions.find(|found| found.type_ == INVALID_ANNOTATIONS).map(explanation));
    (state, message)
}

pub fn target(delivery: &Delivery) -> String {
    match delivery {
        Delivery::Work(work) => work.spec.cluster.clone(),
        Delivery::Set(set) => match Selector::try_from(set.spec.cluster_selector.clone()) {
            Ok(selector) if selector.selects_all() => "all members".to_owned(),
            Ok(selector) => selector.to_string(),
            Err(_) => "an invalid selector".to_owned(),
        },
    }
}

/// The state that is shown. It is the phase, unless there is no status or a suspension is involved.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DisplayState {
    /// The current spec has no status.
    Pending,
    Suspending,
    Resuming,
    /// A reason of `RolledOut` that says more than its phase.
    Rollout(Reason),
    Phase(Phase),
}

impl DisplayState {
    /// `members` may be empty, if they cannot be read.
    pub fn of(delivery: &Delivery, members: &[MemberCluster]) -> Self {
        let is_suspended = match delivery {
            Delivery::Work(work) => match members.iter().find(|member| is_member_of(member, work)) {
                Some(member) => delivery.is_suspended_on(member),
                None => delivery.is_suspended() || delivery.shows_suspension(),
            },
            Delivery::Set(_) => delivery.is_suspended(),
        };
        let phase = delivery.phase();
        let was_suspended =
            matches!(delivery.reason(SUSPENDED), Some(Reason::Suspending | Reason::Suspended | Reason::Resuming));
        if phase == Phase::Deleting {
            Self::Phase(phase)
        } else if delivery.conditions().is_none() {
            Self::Pending
        } else if is_suspended {
            if delivery.is_true(SUSPENDED) { Self::Phase(Phase::Suspended) } else { Self::Suspending }
        } else if was_suspended {
            Self::Resuming
        } else if let Some(reason @ (Reason::RolledBack | Reason::Soaking | Reason::AwaitingApproval)) =
            delivery.reason(ROLLED_OUT)
        {
            Self::Rollout(reason)
        } else {
            Self::Phase(phase)
        }
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Pending => "Pending",
            Self::Suspending => "Suspending",
            Self::Resuming => "Resuming",
            Self::Rollout(reason) => reason.as_str(),
            Self::Phase(Phase::Deleting) => "Deleting",
            Self::Phase(Phase::Failing) => "Failed",
            Self::Phase(Phase::Paused) => "Paused",
            Self::Phase(Phase::Drifted) => "Drifted",
            Self::Phase(Phase::Progressing) => "Progressing",
            Self::Phase(Phase::Suspended) => "Suspended",
            Self::Phase(Phase::Ready) => "Ready",
            Self::Phase(_) => "Unknown",
        }
    }
}

fn is_member_of(member: &MemberCluster, work: &Work) -> bool {
    member.metadata.name.as_ref() == Some(&work.spec.cluster) && member.metadata.namespace == work.metadata.namespace
}

pub fn readiness(delivery: &Delivery) -> String {
    let counts = match delivery {
        Delivery::Work(work) => {
            work.status.as_ref().map(|status| (status.summary.ready, status.summary.total, "objects"))
        }
        Delivery::Set(set) => {
            set.status.as_ref().map(|status| (status.summary.ready, status.summary.clusters, "members"))
        }
    };
    counts.map(|(ready, total, noun)| format!("{ready}/{total} {noun}")).unwrap_or_default()
}

pub fn flags(delivery: &Delivery) -> Vec<&'static str> {
    let all = [
        (delivery.is_paused(), "paused"),
        (delivery.is_true(DRIFTED), "drifted"),
        (delivery.is_true(STATUS_TRIMMED), "trimmed"),
        (delivery.is_true(UNRECORDED_OBJECTS), "unrecorded"),
        (delivery.is_true(UNKNOWN_ANNOTATIONS), "misspelt"),
        (delivery.is_true(INVALID_ANNOTATIONS), "invalid"),
    ];
    all.into_iter().filter_map(|(is_raised, flag)| is_raised.then_some(flag)).collect()
}

/// Why the delivery has not reached the state that its spec asks for. Empty if it has.
pub fn message(delivery: &Delivery, state: DisplayState) -> String {
    // A progressing set's conditions only name members. The entry of such a member says why it is not done.
    if let (Delivery::Set(set), DisplayState::Phase(Phase::Progressing)) = (delivery, state) {
        let members = set.status.iter().flat_map(|status| &status.clusters);
        let mut updated = members.filter(|member| member.state == MemberState::Updated);
        if let Some(cause) = updated.find_map(|member| Some(format!("{}: {}", member.name, member.message.as_ref()?))) {
            return cause;
        }
    }
    let types: &[&str] = match state {
        DisplayState::Pending => return NO_STATUS.to_owned(),
        DisplayState::Suspending | DisplayState::Resuming => &[SUSPENDED],
        // Its own annotation needs no explaining. A schedule or a member does.
        DisplayState::Phase(Phase::Suspended) if delivery.is_true(APPLIED) && !delivery.has_suspend_annotation() => {
            let type_ = if delivery.is_true(SUSPENDED) { SUSPENDED } else { READY };
            return delivery.condition(type_).map(explanation).unwrap_or_default();
        }
        DisplayState::Phase(Phase::Suspended) => &[APPLIED],
        DisplayState::Rollout(_) | DisplayState::Phase(_) => &[ROLLED_OUT, APPLIED, READY],
    };
    let mut conditions = types.iter().filter_map(|type_| delivery.condition(type_));
    conditions.find(|condition| condition.status != "True").map(explanation).unwrap_or_default()
}

pub fn pause_notice(delivery: &Delivery) -> Option<String> {
    let annotation = delivery.meta().annotations.as_ref().and_then(|all| all.get(PAUSED));
    let until =
        annotation.and_then(|text| text.parse::<Timestamp>().ok()).filter(|_| !delivery.template().delivery_paused);
    let until = until.map(|time| format!(" until {time}")).unwrap_or_default();
    delivery.is_paused().then(|| format!("Delivery is paused{until}."))
}

/// The conditions that are present only while something is amiss.
pub fn warnings(delivery: &Delivery) -> impl Iterator<Item = &Condition> {
    let types = [DRIFTED, STATUS_TRIMMED, UNRECORDED_OBJECTS, UNKNOWN_ANNOTATIONS, INVALID_ANNOTATIONS];
    types.into_iter().filter_map(|type_| delivery.condition(type_))
}

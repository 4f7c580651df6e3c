//! Sorts Works into a few states, so that failures can be counted without a series for each Work.

use serde::Deserialize;

use crate::{
    api::conditions::{APPLIED, READY},
    hub_api::WorkSource,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum WorkState {
    Ready,
    Progressing,
    Failing,
    Drifted,
    Suspended,
    Paused,
    Deleting,
    Unknown,
}

impl WorkState {
    /// Each with its label.
    pub const ALL: [(Self, &str); 8] = [
        (Self::Ready, "ready"),
        (Self::Progressing, "progressing"),
        (Self::Failing, "failing"),
        (Self::Drifted, "drifted"),
        (Self::Suspended, "suspended"),
        (Self::Paused, "paused"),
        (Self::Deleting, "deleting"),
        (Self::Unknown, "unknown"),
    ];
}

/// How a hub reads the status that it stores.
pub(crate) type ReadState = fn(&WorkSource) -> WorkState;

/// Only the conditions are decoded, since a status can be large.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
    observed_generation: Option<i64>,
}

/// By a stored status in Fleetcast's own words.
pub(super) fn native(WorkSource { meta: work, .. }: &WorkSource) -> WorkState {
    if work.deleting { WorkState::Deleting } else { by_conditions(&work.status().unwrap_or_default(), work.generation) }
}

fn by_conditions(status: &Status, generation: i64) -> WorkState {
    let current = |type_| {
        let found = status.conditions.iter().find(|found| found.r#type == type_)?;
        found.observed_generation.is_none_or(|seen| seen == generation).then_some((&*found.status, &*found.reason))
    };
    match (current(APPLIED), current(READY)) {
        (Some(("False", "DeliveryPaused")), _) => WorkState::Paused,
        (None | Some(("False", "Pending" | "Pruning")), _) => WorkState::Progressing,
        (Some(("False", "Drifted")), Some((_, "Failed"))) => WorkState::Failing,
        (Some(("False", "Drifted")), _) => WorkState::Drifted,
        (Some(("False", _)), _) | (_, Some((_, "Failed"))) => WorkState::Failing,
        (Some(("Unknown", _)), _) | (_, Some(("Unknown", _))) => WorkState::Unknown,
        (_, Some((_, "Suspended"))) => WorkState::Suspended,
        (_, Some(("False", _))) => WorkState::Progressing,
        _ => WorkState::Ready,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_work_is_counted_under_its_worst_current_condition() {
        let cases = [
            (("True", "Applied"), ("True", "Ready"), WorkState::Ready),
            (("True", "Applied"), ("False", "Progressing"), WorkState::Progressing),
            (("True", "Applied"), ("False", "Failed"), WorkState::Failing),
            (("True", "Applied"), ("False", "Suspended"), WorkState::Suspended),
            (("False", "Conflict"), ("False", "Missing"), WorkState::Failing),
            (("False", "Pending"), ("False", "Missing"), WorkState::Progressing),
            (("False", "DeliveryPaused"), ("False", "Missing"), WorkState::Paused),
            (("False", "Drifted"), ("True", "Ready"), WorkState::Drifted),
            (("Unknown", "MemberUnreachable"), ("Unknown", "MemberUnreachable"), WorkState::Unknown),
        ];
        for (applied, ready, expected) in cases {
            let conditions = [(APPLIED, applied), (READY, ready)].map(|(type_, (status, reason))| Condition {
                r#type: type_.into(),
                status: status.into(),
                reason: reason.into(),
                observed_generation: Some(1),
            });
            let status = Status { conditions: conditions.into() };
            assert_eq!([1, 2].map(|generation| by_conditions(&status, generation)), [expected, WorkState::Progressing]);
        }
    }
}

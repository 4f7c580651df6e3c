//! Sorts Works into a few states, so that failures can be counted without a series for each Work.

use serde::Deserialize;

use crate::{
    api::conditions::{APPLIED, READY},
    boundary::Record,
};

pub(super) const STATES: [&str; 8] =
    ["ready", "progressing", "failing", "drifted", "suspended", "paused", "deleting", "unknown"];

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

/// One of [`STATES`], by the status that the hub stores.
pub(super) fn state(work: &Record) -> &'static str {
    if work.deleting { "deleting" } else { by_conditions(&work.status().unwrap_or_default(), work.generation) }
}

fn by_conditions(status: &Status, generation: i64) -> &'static str {
    let current = |type_| {
        let found = status.conditions.iter().find(|found| found.r#type == type_)?;
        found.observed_generation.is_none_or(|seen| seen == generation).then_some((&*found.status, &*found.reason))
    };
    match (current(APPLIED), current(READY)) {
        (Some(("False", "DeliveryPaused")), _) => "paused",
        (None | Some(("False", "Pending" | "Pruning")), _) => "progressing",
        (Some(("False", "Drifted")), Some((_, "Failed"))) => "failing",
        (Some(("False", "Drifted")), _) => "drifted",
        (Some(("False", _)), _) | (_, Some((_, "Failed"))) => "failing",
        (Some(("Unknown", _)), _) | (_, Some(("Unknown", _))) => "unknown",
        (_, Some((_, "Suspended"))) => "suspended",
        (_, Some(("False", _))) => "progressing",
        _ => "ready",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_work_is_counted_under_its_worst_current_condition() {
        let cases = [
            (("True", "Applied"), ("True", "Ready"), "ready"),
            (("True", "Applied"), ("False", "Progressing"), "progressing"),
            (("True", "Applied"), ("False", "Failed"), "failing"),
            (("True", "Applied"), ("False", "Suspended"), "suspended"),
            (("False", "Conflict"), ("False", "Missing"), "failing"),
            (("False", "Pending"), ("False", "Missing"), "progressing"),
            (("False", "DeliveryPaused"), ("False", "Missing"), "paused"),
            (("False", "Drifted"), ("True", "Ready"), "drifted"),
            (("Unknown", "MemberUnreachable"), ("Unknown", "MemberUnreachable"), "unknown"),
        ];
        for (applied, ready, expected) in cases {
            let conditions = [(APPLIED, applied), (READY, ready)].map(|(type_, (status, reason))| Condition {
                r#type: type_.into(),
                status: status.into(),
                reason: reason.into(),
                observed_generation: Some(1),
            });
            let status = Status { conditions: conditions.into() };
            assert_eq!([1, 2].map(|generation| by_conditions(&status, generation)), [expected, "progressing"]);
            assert!(STATES.contains(&expected));
        }
    }
}

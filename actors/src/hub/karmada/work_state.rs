//! A Work's state for the metrics, from a status in Karmada's words.

use serde::Deserialize;

use super::status::Verdict;
use crate::{
    api::conditions::{APPLIED, SUSPENDED},
    hub::WorkState,
    hub_api::WorkSource,
};

/// The reflected statuses are not decoded, since they can be large.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Vec<Condition>,
    manifest_statuses: Vec<Line>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Line {
    health: Verdict,
}

pub(super) fn read(work: &WorkSource) -> WorkState {
    match (work.meta.deleting, work.spec.paused) {
        (true, _) => WorkState::Deleting,
        (_, true) => WorkState::Paused,
        _ => by_status(&work.meta.status().unwrap_or_default()),
    }
}

fn by_status(status: &Status) -> WorkState {
    let condition = |type_| status.conditions.iter().find(|found| found.r#type == type_).map(|found| &*found.status);
    let any = |health| status.manifest_statuses.iter().any(|line| line.health == health);
    match (condition(APPLIED), condition(SUSPENDED)) {
        (Some("False"), _) => WorkState::Failing,
        (_, Some("True")) => WorkState::Suspended,
        _ if any(Verdict::Unknown) => WorkState::Unknown,
        (Some("True"), _) if !any(Verdict::Unhealthy) => WorkState::Ready,
        _ => WorkState::Progressing,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_work_is_ready_only_if_it_is_applied_and_every_object_is_healthy() {
        let cases = [
            ("True", "False", "Healthy", WorkState::Ready),
            ("True", "False", "Unhealthy", WorkState::Progressing),
            ("True", "False", "Unknown", WorkState::Unknown),
            ("True", "True", "Unhealthy", WorkState::Suspended),
            ("False", "False", "Unknown", WorkState::Failing),
        ];
        for (applied, suspended, health, expected) in cases {
            let status = json!({
                "conditions": [{"type": APPLIED, "status": applied}, {"type": SUSPENDED, "status": suspended}],
                "manifestStatuses": [{"health": "Healthy"}, {"health": health}],
            });
            assert_eq!(by_status(&Status::deserialize(&status).unwrap()), expected, "{status}");
        }
        assert_eq!(by_status(&Status::default()), WorkState::Progressing);
    }
}

//! Reads the phase of a Work from a status in Karmada's format, which has none of Fleetcast's reasons.

use serde::Deserialize;

use super::status::ResourceHealth;
use crate::{
    api::{
        Phase,
        conditions::{APPLIED, SUSPENDED},
    },
    hub_api::WorkSource,
};

/// The reflected statuses are not decoded, since they can be large.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Vec<Condition>,
    manifest_statuses: Vec<ManifestHealth>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ManifestHealth {
    health: ResourceHealth,
}

pub(super) fn read(work: &WorkSource) -> Phase {
    if work.meta.deleting {
        Phase::Deleting
    } else if work.spec.paused {
        Phase::Paused
    } else {
        phase_of(&work.meta.status().unwrap_or_default())
    }
}

fn phase_of(status: &Status) -> Phase {
    let condition = |type_| status.conditions.iter().find(|found| found.r#type == type_).map(|found| &*found.status);
    let any = |health| status.manifest_statuses.iter().any(|entry| entry.health == health);
    match (condition(APPLIED), condition(SUSPENDED)) {
        (Some("False"), _) => Phase::Failing,
        (_, Some("True")) => Phase::Suspended,
        _ if any(ResourceHealth::Unknown) => Phase::Unknown,
        (Some("True"), _) if !any(ResourceHealth::Unhealthy) => Phase::Ready,
        _ => Phase::Progressing,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_work_is_ready_only_if_it_is_applied_and_every_object_is_healthy() {
        let cases = [
            ("True", "False", "Healthy", Phase::Ready),
            ("True", "False", "Unhealthy", Phase::Progressing),
            ("True", "False", "Unknown", Phase::Unknown),
            ("True", "True", "Unhealthy", Phase::Suspended),
            ("False", "False", "Unknown", Phase::Failing),
        ];
        for (applied, suspended, health, expected) in cases {
            let status = json!({
                "conditions": [{"type": APPLIED, "status": applied}, {"type": SUSPENDED, "status": suspended}],
                "manifestStatuses": [{"health": "Healthy"}, {"health": health}],
            });
            assert_eq!(phase_of(&Status::deserialize(&status).unwrap()), expected, "{status}");
        }
        assert_eq!(phase_of(&Status::default()), Phase::Progressing);
    }
}

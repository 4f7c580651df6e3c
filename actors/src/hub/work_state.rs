//! Reads the phase of a cached Work, for the metric `work_states`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::Deserialize;

use crate::{api::Phase, hub_api::WorkSource};

/// Reads a Work's phase from the status that the hub stores. Each hub has its own format of status.
pub(crate) type ReadState = fn(&WorkSource) -> Phase;

/// The part of a `WorkStatus` that decides the phase. The entries are not decoded, since they can be large.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StatusConditions {
    observed_generation: i64,
    conditions: Vec<Condition>,
}

/// For a hub that stores a `WorkStatus`.
pub(super) fn native(work: &WorkSource) -> Phase {
    let meta = &work.meta;
    let current = meta.status::<StatusConditions>().filter(|status| status.observed_generation == meta.generation);
    Phase::of_resource(meta.deleting, current.map(|status| Phase::of_work(&status.conditions)))
}

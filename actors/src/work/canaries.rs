//! Reports a Flagger Canary as Progressing while its phase may be older than the Work's last write to its target.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use tokio::time::Instant;

use super::{context::ReconcileContext, inventory::Inventory};
use crate::{
    api::Health,
    object::identity::Identity,
    rules::{health::flagger, prune::usage::required_by_workload, status::summary::ObjectReport},
};

/// Keeps an absurd interval from overflowing the timer.
const MAX_SLEEP: Duration = Duration::from_secs(3600);

/// `report` is that of the listed object `canary`.
pub(super) fn hold_old_phase(
    context: &ReconcileContext,
    inventory: &Inventory,
    canary: &Identity,
    report: &mut ObjectReport,
) {
    if !report.may_lag_behind_target || !matches!(report.entry.health, Health::Ready | Health::Failed) {
        return;
    }
    let Some(until) = lags_until(context, inventory, canary) else { return };
    if let Ok(left) = until.duration_since(Timestamp::now()).try_into() {
        context.requeue.at(Instant::now() + Duration::min(left, MAX_SLEEP));
        report.set_health(Health::Progressing, Some("waiting for Flagger to see the change of its target".to_owned()));
    }
}

fn lags_until(context: &ReconcileContext, inventory: &Inventory, canary: &Identity) -> Option<Timestamp> {
    let cached = |identity: &Identity| {
        inventory.listed_objects().find(|listed| listed.declared.identity == *identity)?.cached(context)
    };
    let canary: Value = cached(canary)?.parse().ok()?;
    let target = flagger::target(&canary)?;
    let workload = cached(&target)?;
    // Flagger also starts an analysis when a ConfigMap or a Secret of the Pods changes.
    let mut used = required_by_workload(&target, &workload.parse().ok()?);
    used.retain(|used| matches!(used.kind.as_str(), "ConfigMap" | "Secret"));
    let objects = used.iter().filter_map(cached).chain([workload]);
    let last_write = objects.filter_map(|object| object.body?.written_at()).max()?;
    last_write.saturating_add(flagger::longest_lag(&canary)).ok()
}

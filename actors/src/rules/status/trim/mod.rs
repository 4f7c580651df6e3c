//! Makes a status fit what etcd will store.

mod plan;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, sync::LazyLock};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use self::plan::TrimPlan;
use crate::{
    api::{
        Diff, Health, ManifestStatus, OnDelete, Trimmed, WorkSetStatus, WorkStatus, WorkSummary,
        conditions::STATUS_TRIMMED,
    },
    object::{
        extent::{cut_below, depth},
        size::size_of,
    },
};

/// The most that a whole object may take: 90% of etcd's default limit.
pub(crate) const DEFAULT_BUDGET: usize = 1_572_864 * 9 / 10;

/// With a larger status, the server would refuse the user's next edit of the spec.
const MAX_STATUS: usize = 512 << 10;

/// serde_json decodes 127 levels, and the Work, and a list of Works, need some of them around a mirrored value.
pub(crate) const MAX_MIRRORED_DEPTH: usize = 100;

/// The length of an entry's `delivered`, which is a manifest's hash, `@`, and a cluster's UID.
const DELIVERED_BYTES: usize = 32 + 1 + 36;

/// A status that can be trimmed.
pub(crate) trait TrimmableStatus: Clone + PartialEq + Serialize + DeserializeOwned {
    fn conditions(&self) -> &[Condition];
    fn conditions_mut(&mut self) -> &mut Vec<Condition>;
    fn observed_generation(&self) -> i64;
    fn entries(&mut self) -> Vec<TrimmableEntry<'_>>;

    /// Rewords the `StatusTrimmed` condition for a status of another shape. The condition must not get longer.
    fn explain_cuts(&self, _condition: &mut Condition) {}
    /// Removes each entry's wave and hook. Returns whether any entry had one.
    fn remove_timings(&mut self) -> bool {
        false
    }
}

/// The fields that may be cut from one entry of a status.
pub(crate) struct TrimmableEntry<'a> {
    pub identity: [&'a str; 4],
    pub diffs: Option<&'a mut Vec<Diff>>,
    pub status: Option<&'a mut Option<Value>>,
    pub message: Option<&'a mut Option<String>>,
    pub trimmed: &'a mut Vec<Trimmed>,
}

impl TrimmableStatus for WorkStatus {
    fn remove_timings(&mut self) -> bool {
        let had_any = self.manifests.iter().any(|entry| entry.wave.is_some() || entry.hook.is_some());
        for entry in &mut self.manifests {
            (entry.wave, entry.hook) = (None, None);
        }
        had_any
    }

    fn conditions(&self) -> &[Condition] {
        &self.conditions
    }

    fn conditions_mut(&mut self) -> &mut Vec<Condition> {
        &mut self.conditions
    }

    fn observed_generation(&self) -> i64 {
        self.observed_generation
    }

    fn entries(&mut self) -> Vec<TrimmableEntry<'_>> {
        let entries = self.manifests.iter_mut().map(|entry| TrimmableEntry {
            identity: [&entry.api_version, &entry.kind, entry.namespace.as_deref().unwrap_or_default(), &entry.name],
            diffs: Some(&mut entry.diffs),
            status: Some(&mut entry.status),
            message: Some(&mut entry.message),
            trimmed: &mut entry.trimmed,
        });
        entries.collect()
    }
}

impl TrimmableStatus for WorkSetStatus {
    fn conditions(&self) -> &[Condition] {
        &self.conditions
    }

    fn conditions_mut(&mut self) -> &mut Vec<Condition> {
        &mut self.conditions
    }

    fn observed_generation(&self) -> i64 {
        self.observed_generation
    }

    fn entries(&mut self) -> Vec<TrimmableEntry<'_>> {
        let members = self.clusters.iter_mut().map(|line| TrimmableEntry {
            identity: ["", "", "", &line.name],
            diffs: None,
            status: None,
            message: Some(&mut line.message),
            trimmed: &mut line.trimmed,
        });
        let objects = self.manifests.iter_mut().map(|object| TrimmableEntry {
            identity: [
                &object.api_version,
                &object.kind,
                object.namespace.as_deref().unwrap_or_default(),
                &object.name,
            ],
            diffs: None,
            status: Some(&mut object.status),
            message: None,
            trimmed: &mut object.trimmed,
        });
        members.chain(objects).collect()
    }
}

/// The bytes that a status may take, when the rest of its object takes `object_without_status`.
pub(crate) fn room(budget: usize, object_without_status: usize) -> usize {
    budget.saturating_sub(object_without_status).saturating_sub(r#","status":"#.len()).min(MAX_STATUS)
}

/// The bytes available for a status with `entries` manifests. A pause adds `delivered` to each entry, so room for that
/// is set aside.
pub(crate) fn inventory_room(budget: usize, object_without_status: usize, entries: usize) -> usize {
    room(budget, object_without_status + entries * (r#","delivered":"""#.len() + DELIVERED_BYTES))
}

/// Cuts as little from `status` as makes it fit `room`. Returns false if it is too large with everything cut.
///
/// `previous` is the stored status. A part that was cut there is restored only if 5% of the room stays free, so that a
/// status near the limit does not flap. If `previous` is this function's own result, the result is the same again.
pub(crate) fn fit<S: TrimmableStatus>(status: &mut S, room: usize, previous: Option<&S>) -> bool {
    // Waves and hooks go last, and all at once, because some without the others would give a wrong order.
    fit_entries(status, room, previous) || status.remove_timings() && fit_entries(status, room, previous)
}

fn fit_entries<S: TrimmableStatus>(status: &mut S, room: usize, previous: Option<&S>) -> bool {
    status.entries().into_iter().for_each(limit_depth);
    let was_already_trimmed = !marks(status).is_empty();
    if was_already_trimmed {
        status.conditions_mut().retain(|condition| condition.type_ != STATUS_TRIMMED);
    }
    let untrimmed_size = size_of(status);
    let room_with_margin = room - room / 20;
    let previous = previous.filter(|stored| stored.conditions().iter().any(|found| found.type_ == STATUS_TRIMMED));
    let limit = if previous.is_some() { room_with_margin } else { room };
    if !was_already_trimmed && untrimmed_size <= limit {
        return true;
    }

    let mut plan = TrimPlan::new(&status.entries(), untrimmed_size + condition_reserve());
    let inherits = previous.is_some_and(|stored| plan.inherit(&stored.clone().entries()));
    let fits = plan.cut_to_fit(room, room_with_margin);
    if !was_already_trimmed && untrimmed_size <= room && !(inherits && fits) {
        return true;
    }
    plan.apply(&mut status.entries());

    let cut = marks(status);
    if !cut.is_empty() {
        let mut condition = trimmed_condition(&cut, status.observed_generation());
        status.explain_cuts(&mut condition);
        status.conditions_mut().retain(|condition| condition.type_ != STATUS_TRIMMED);
        status.conditions_mut().push(condition);
    }
    fits
}

fn limit_depth(entry: TrimmableEntry) {
    let is_too_deep = |value: &mut Value| depth(value) > MAX_MIRRORED_DEPTH;
    let mut cuts = Vec::new();
    if let Some(status) = entry.status.and_then(Option::as_mut)
        && is_too_deep(status)
    {
        *status = serde_json::from_str(&cut_below(&status.to_string(), MAX_MIRRORED_DEPTH)).unwrap_or_default();
        cuts.push(Trimmed::StatusDetail);
    }
    for diff in entry.diffs.into_iter().flatten() {
        if diff.desired.take_if(is_too_deep).or(diff.live.take_if(is_too_deep)).is_some() {
            cuts.push(Trimmed::DiffValues);
        }
    }
    if !cuts.is_empty() {
        entry.trimmed.extend(cuts);
        entry.trimmed.sort();
        entry.trimmed.dedup();
    }
}

/// Whether a status with these entries can always be trimmed to fit `room`. Only the identity of each entry is read.
pub(crate) fn inventory_fits(entries: &[ManifestStatus], room: usize) -> bool {
    const UID_BYTES: usize = 36;
    // A message of 1,024 bytes that are all escaped, and the other fields.
    const CONDITION_BYTES: usize = 6 * 1024 + 256;
    // The three warnings quote only names, keys and single words. `MayStillRun` needs no room of its own, because
    // `Suspended` is then far below its own worst case.
    const WARNING_BYTES: usize = 1024 + 256;

    let most = u32::MAX;
    let frame = WorkStatus {
        observed_generation: i64::MAX,
        values_version: Some("0".repeat(16)),
        conditions: Vec::new(),
        summary: WorkSummary { total: most, applied: most, ready: most, failed: most, drifted: most },
        manifests: vec![ManifestStatus::default()],
    };
    let largest = |entry: &ManifestStatus| ManifestStatus {
        api_version: entry.api_version.clone(),
        kind: entry.kind.clone(),
        namespace: entry.namespace.clone(),
        name: entry.name.clone(),
        uid: Some("0".repeat(UID_BYTES)),
        health: Health::Progressing,
        trimmed: vec![Trimmed::Diffs, Trimmed::Status, Trimmed::Message],
        on_delete: Some(OnDelete::Orphan),
        delivered: matches!(&*entry.kind, "Job" | "Pod").then(|| "0".repeat(DELIVERED_BYTES)),
        ..ManifestStatus::default()
    };
    let inventory: usize = entries.iter().map(|entry| size_of(&largest(entry)) + 1).sum();
    size_of(&frame) + 4 * CONDITION_BYTES + 3 * WARNING_BYTES + condition_reserve() + inventory <= room
}

fn marks(status: &mut impl TrimmableStatus) -> BTreeSet<Trimmed> {
    status.entries().iter().flat_map(|entry| entry.trimmed.iter().copied()).collect()
}

/// The most that the `StatusTrimmed` condition adds to a status.
fn condition_reserve() -> usize {
    static RESERVE: LazyLock<usize> =
        LazyLock::new(|| r#","conditions":[]"#.len() + size_of(&trimmed_condition(&plan::STAGES.into(), i64::MAX)));
    *RESERVE
}

fn trimmed_condition(cut: &BTreeSet<Trimmed>, generation: i64) -> Condition {
    let names = cut.iter().map(|mark| match mark {
        Trimmed::DiffValues => "diff values",
        Trimmed::Diffs => "diff lists",
        Trimmed::StatusDetail => "status details",
        Trimmed::Status => "whole statuses",
        Trimmed::Message => "messages",
    });
    let message = format!(
        "to fit the size limit, entries marked trimmed lost {}; mirror less with the fleetcast.io/status-fields \
         annotation, move manifests to manifestsFrom, or split them up",
        names.collect::<Vec<_>>().join(", ")
    );
    super::condition(STATUS_TRIMMED, Some(true), "Oversized", message, generation)
}

//! What the reconciler keeps between passes, because the Works no longer show it.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::plan::SetPlan;
use crate::{
    api::{Reason, WorkSetStatus, conditions::SUSPENDED},
    rules::rollout::{RolloutState, WriteBackoff},
    runtime::Retry,
};

#[derive(Default)]
pub(super) struct ReconcilerState {
    /// By member, the digest of a spec that failed there and has not been Ready since. The durable copy is an
    /// annotation on the Work. This copy counts until the annotation is written.
    pub failed_specs: BTreeMap<String, String>,
    /// By member, the digest of the spec that was Ready there in the last plan, or when the member was suspended. A
    /// suspended member's Work has a durable copy.
    pub ready_specs: BTreeMap<String, String>,
    /// Some member may still be stopped by a suspension.
    pub may_be_stopped: bool,
    /// By member, the rollout's last write or deletion, if the hub rejected it.
    rejected_writes: BTreeMap<String, RejectedWrite>,
    /// The generation of the set that `rejected_writes` belongs to.
    generation: i64,
}

#[derive(Default)]
struct RejectedWrite {
    error: String,
    retry: Retry,
    retry_at: Option<Instant>,
}

impl ReconcilerState {
    /// Restores the failed specs, because release 0.1.0 kept them only in the status. Rejected writes are not restored,
    /// since the next attempt finds them again.
    pub fn from_status(stored: Option<WorkSetStatus>) -> Self {
        let stored = stored.unwrap_or_default();
        let may_be_stopped = may_be_stopped(&stored);
        let members = stored.clusters.into_iter();
        let failed_specs = members.filter_map(|member| Some((member.name, member.failed_spec?))).collect();
        Self { failed_specs, may_be_stopped, ..Self::default() }
    }

    pub fn record_plan(&mut self, plan: &SetPlan<'_>) {
        let targets = plan.targets.iter();
        self.failed_specs = targets
            .clone()
            .filter_map(|target| Some((target.name.to_owned(), target.failed_spec?.to_owned())))
            .collect();
        let was_ready = targets.clone().filter(|target| target.is_ready() || target.passed_spec.is_some());
        self.ready_specs = was_ready
            .filter_map(|target| Some((target.name.to_owned(), target.work?.details.digest.clone())))
            .collect();
        self.may_be_stopped |= plan.suspended;

        // A rejection is kept only while the same generation still needs the write.
        let mut earlier = std::mem::take(&mut self.rejected_writes);
        if self.generation == plan.set.meta.generation {
            let waiting =
                targets.filter(|target| matches!(target.state, RolloutState::Outdated | RolloutState::Unselected));
            self.rejected_writes = waiting.filter_map(|target| earlier.remove_entry(target.name)).collect();
        }
        self.generation = plan.set.meta.generation;
    }

    pub fn record_status(&mut self, status: &WorkSetStatus) {
        self.may_be_stopped = may_be_stopped(status);
    }

    /// Records an attempt to give a member its spec, or to delete its Work. After a rejection, even an accepted write
    /// backs off the next attempt, since a webhook may have undone the write.
    pub fn record_rollout_write(&mut self, member: &str, rejection: Option<String>) {
        if let Some(error) = rejection {
            self.rejected_writes.entry(member.to_owned()).or_default().error = error;
        }
        if let Some(rejected) = self.rejected_writes.get_mut(member) {
            rejected.retry_at = Some(rejected.retry.failed());
        }
    }

    pub fn write_backoff(&self, member: &str, generation: i64) -> WriteBackoff {
        match self.rejected_writes.get(member).filter(|_| self.generation == generation) {
            None => WriteBackoff::None,
            Some(rejected) if rejected.retry.pending().is_some() => WriteBackoff::Waiting,
            Some(_) => WriteBackoff::Elapsed,
        }
    }

    /// Each member whose write was rejected, with the error.
    pub fn write_errors(&self) -> impl Iterator<Item = (String, String)> {
        self.rejected_writes.iter().map(|(member, rejected)| (member.clone(), rejected.error.clone()))
    }

    /// The first retry after `planned_at`. A retry that was due earlier waits for a free slot, and needs no timer.
    pub fn next_retry(&self, planned_at: Instant) -> Option<Instant> {
        let times = self.rejected_writes.values().filter_map(|rejected| rejected.retry_at);
        times.filter(|retry_at| *retry_at > planned_at).min()
    }
}

fn may_be_stopped(status: &WorkSetStatus) -> bool {
    status.condition(SUSPENDED).is_some_and(|suspended| Reason::of(suspended) != Some(Reason::Running))
}

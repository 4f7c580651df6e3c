//! What the reconciler keeps between passes, because the Works no longer show it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use tokio::time::Instant;

use super::{inputs::WorkSetSource, plan::SetPlan, work_marks::FailedSpec};
use crate::{
    api::{Reason, WorkSetStatus, conditions::SUSPENDED},
    rules::rollout::{Release, RolloutState, WriteBackoff},
    runtime::Retry,
};

#[derive(Default)]
pub(super) struct ReconcilerState {
    /// By member, a spec that failed there and has not been Ready since. The durable copy is an annotation on the Work.
    /// This copy counts until the annotation is written.
    pub failed_specs: BTreeMap<String, FailedSpec>,
    /// By member, with the digest of the spec that they run for. They are not stored: while no manager runs, no member
    /// can work on its spec, so that time must not count against it.
    timers: BTreeMap<String, (String, Timers)>,
    /// Some member may still be stopped by a suspension.
    pub may_be_stopped: bool,
    /// By member, the rollout's last write or deletion, if the hub rejected it.
    rejected_writes: BTreeMap<String, RejectedWrite>,
    /// What the writes in `rejected_writes` were for.
    purpose: WritePurpose,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Timers {
    /// Since when the member has been free to work on its spec, without being done.
    pub busy_since: Option<Timestamp>,
    /// Since when the spec has been failing with nothing starting.
    pub stuck_since: Option<Timestamp>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct WritePurpose {
    generation: i64,
    revision: u32,
    is_rolled_back: bool,
}

impl WritePurpose {
    fn of(set: &WorkSetSource, release: &Release) -> Self {
        let is_rolled_back = release.progress.rolled_back.is_some();
        Self { generation: set.meta.generation, revision: release.revision, is_rolled_back }
    }
}

#[derive(Default)]
struct RejectedWrite {
    error: String,
    /// The revision that the write was to give the Work. `None` for a deletion.
    revision: Option<u32>,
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
        let failed_specs =
            members.filter_map(|member| Some((member.name, FailedSpec::parse(&member.failed_spec?)))).collect();
        Self { failed_specs, may_be_stopped, ..Self::default() }
    }

    pub fn record_plan(&mut self, plan: &SetPlan<'_>) {
        let targets = plan.targets.iter();
        self.failed_specs =
            targets.clone().filter_map(|target| Some((target.name.to_owned(), target.failed_spec.clone()?))).collect();
        let timed = targets.clone().filter(|target| target.timers.busy_since.or(target.timers.stuck_since).is_some());
        self.timers = timed
            .filter_map(|target| Some((target.name.to_owned(), (target.work?.details.digest.clone(), target.timers))))
            .collect();
        self.may_be_stopped |= plan.suspended;

        // A rejection is kept only while the same write is still needed.
        let mut earlier = std::mem::take(&mut self.rejected_writes);
        let purpose = WritePurpose::of(plan.set, &plan.release);
        if self.purpose == purpose {
            let still_needed = targets.filter_map(|target| {
                let (member, rejected) = earlier.remove_entry(target.name)?;
                let is_needed = match rejected.revision {
                    None => target.state == RolloutState::Unselected,
                    Some(_) if !target.selected => false,
                    revision => target.work.is_none_or(|work| work.revision() != revision || work.details.is_edited()),
                };
                is_needed.then_some((member, rejected))
            });
            self.rejected_writes = still_needed.collect();
        }
        self.purpose = purpose;
    }

    pub fn timers_of(&self, member: &str, digest: &str) -> Timers {
        self.timers.get(member).filter(|(timed, _)| timed == digest).map(|(_, timers)| *timers).unwrap_or_default()
    }

    pub fn record_status(&mut self, status: &WorkSetStatus) {
        self.may_be_stopped = may_be_stopped(status);
    }

    /// Records an attempt to give a member its spec, or to delete its Work. After a rejection, even an accepted write
    /// backs off the next attempt, since a webhook may have undone the write.
    pub fn record_rollout_write(&mut self, member: &str, revision: Option<u32>, rejection: Option<String>) {
        if let Some(error) = rejection {
            self.rejected_writes.entry(member.to_owned()).or_default().error = error;
        }
        if let Some(rejected) = self.rejected_writes.get_mut(member) {
            rejected.revision = revision;
            rejected.retry_at = Some(rejected.retry.failed());
        }
    }

    pub fn write_backoff(&self, member: &str, set: &WorkSetSource, release: &Release) -> WriteBackoff {
        match self.rejected_writes.get(member).filter(|_| self.purpose == WritePurpose::of(set, release)) {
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

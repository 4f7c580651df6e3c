//! What a Work actor keeps in memory about one object between passes.
//!
//! A new actor starts from the object's entry in the stored status. No deletion and no second run of a Job depends on
//! that entry alone: the Work's [record](super::record) has those facts.

use std::time::Duration;

use tokio::time::Instant;

use super::stuck_pods::UnreadyWorkload;
use crate::{
    api::{Diff, Health, ManifestStatus, OnDelete},
    hub_api::Run,
    object::{equality::is_same_error_message, identity::Kind, packed::Packed},
    rules::{
        apply::Step, health::has_finished, manifest::retained::RetainedValues, status::summary::ObjectReport,
        verdict::Verdict,
    },
    runtime::Retry,
};

#[derive(Default)]
pub(super) struct ObjectState {
    /// An object with this UID is the Work's, even if its mark has been removed.
    uid: Option<Box<str>>,
    /// The stored status had this UID when the actor started.
    pub is_uid_from_status: bool,
    pub delivered: Option<Delivery>,
    /// Whether the status entry shows `delivered`. It does only where a missing object must stay missing.
    pub reports_delivery: bool,
    /// What the object's last manifest asked for.
    pub on_delete: Option<OnDelete>,
    /// The wave of the object's last manifest.
    pub wave: i32,
    /// This actor has deleted the object with this UID, whatever the informer still shows.
    pub deleted_uid: Option<Box<str>>,
    /// Only the API server knows whether the object exists.
    pub has_unanswered_write: bool,
    /// When this actor created the object.
    pub created: Option<Instant>,
    /// Whether the object had the Work's mark when this actor first saw it. `None` until then.
    pub was_marked_at_first: Option<bool>,
    /// A pass of this actor has reported on the object.
    pub was_reported: bool,
    /// The generation at which the workload's Pods were seen to be gone.
    pub stopped_generation: Option<i64>,
    /// What this actor has seen of a Job or Pod. `None` leaves the record as it is.
    pub run: Option<Box<RunState>>,
    rare: Option<Box<RareState>>,
    last_report: Option<Packed>,
    /// A fingerprint of the inputs of `last_report`. Set if that report holds for as long as they stay the same.
    report_inputs: Option<u64>,
}

pub(super) enum RunState {
    Started(Run),
    /// The object was deleted under `on-immutable: Recreate`, so its earlier run no longer counts.
    Replaced,
}

/// Which manifest has reached which cluster.
///
/// A stored format: `<manifest version>@<cluster id>`. The cluster id is empty if it cannot be read.
pub(super) struct Delivery(Box<str>);

impl Delivery {
    pub fn new(manifest_version: &str, cluster_id: Option<&str>) -> Self {
        Self([manifest_version, "@", cluster_id.unwrap_or_default()].concat().into())
    }

    pub fn is_of(&self, manifest_version: &str, cluster_id: Option<&str>) -> bool {
        let Some((version, cluster)) = self.0.split_once('@') else { return false };
        version == manifest_version && (cluster.is_empty() || cluster_id.is_none_or(|id| id == cluster))
    }
}

/// Each of these fails and is backed off by itself, so that a refused manifest cannot delay a suspension.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    Apply,
    Suspend,
    Remove,
    RemoveRunFinalizer,
}

impl From<Step> for Operation {
    fn from(step: Step) -> Self {
        match step {
            Step::Create | Step::Update | Step::Adopt => Self::Apply,
            Step::Suspend
            | Step::RecoverReplicas
            | Step::RestoreTemplate
            | Step::Resume
            | Step::DeleteRevisions
            | Step::RestoreFieldOwners => Self::Suspend,
        }
    }
}

pub(super) struct Failure {
    pub message: String,
    pub retry: Retry,
    /// Since the last try, a dry run has shown that dropped objects are not the only cause.
    pub is_diagnosed: bool,
}

/// What few objects need, so that the others pay one word for it.
#[derive(Default)]
struct RareState {
    by_operation: Vec<(Operation, Failure)>,
    drift_backoff: DriftBackoff,
    /// Differences that remained just after an apply, so that another apply would not help.
    accepted_diffs: Vec<Diff>,
    /// When a dropped workload was first seen to be gone.
    gone_since: Option<Instant>,
    /// A verdict that took another thread, with a fingerprint of its inputs.
    costly_verdict: Option<Box<(u64, Verdict)>>,
    unready_workload: Option<Box<UnreadyWorkload>>,
    /// The last answer of a retain rule, with a fingerprint of its inputs.
    retained: Option<Box<(u64, RetainedValues)>>,
}

impl RareState {
    fn is_empty(&self) -> bool {
        let Self {
            by_operation,
            drift_backoff,
            accepted_diffs,
            gone_since,
            costly_verdict,
            unready_workload,
            retained,
        } = self;
        by_operation.is_empty()
            && drift_backoff.repairs == 0
            && accepted_diffs.is_empty()
            && gone_since.is_none()
            && costly_verdict.is_none()
            && unready_workload.is_none()
            && retained.is_none()
    }
}

/// Slows the repairs of an object that another writer keeps changing.
#[derive(Default)]
struct DriftBackoff {
    repairs: u32,
    /// The time of the last repair, or of the next one that is allowed.
    quiet_since: Option<Instant>,
    retry: Retry,
}

impl DriftBackoff {
    const REPAIRS_WITHOUT_DELAY: u32 = 3;
    const RESET_AFTER: Duration = Duration::from_secs(20);

    fn note_repair(&mut self) {
        if self.quiet_since.is_some_and(|since| since.elapsed() > Self::RESET_AFTER) {
            *self = Self::default();
        }
        self.repairs += 1;
        let is_delayed = self.repairs >= Self::REPAIRS_WITHOUT_DELAY;
        self.quiet_since = Some(if is_delayed { self.retry.failed() } else { Instant::now() });
    }
}

impl ObjectState {
    pub fn from_entry(entry: &ManifestStatus, kind: &Kind) -> Self {
        let mut state = Self {
            uid: entry.uid.as_deref().map(Into::into),
            is_uid_from_status: entry.uid.is_some(),
            delivered: entry.delivered.as_deref().map(|text| Delivery(text.into())),
            reports_delivery: true,
            on_delete: entry.on_delete,
            ..Self::default()
        };
        if kind.runs_once() {
            state.save_report(&ObjectReport { entry: entry.clone(), ..ObjectReport::default() }, None);
        }
        state
    }

    /// The inverse of [`Self::from_entry`].
    pub fn write_to(&self, entry: &mut ManifestStatus) {
        entry.uid = self.uid.as_deref().map(Into::into);
        entry.on_delete = self.on_delete;
        entry.delivered = self.delivered.as_ref().filter(|_| self.reports_delivery).map(|text| text.0.to_string());
    }

    pub fn uid(&self) -> Option<&str> {
        self.uid.as_deref()
    }

    pub fn set_uid(&mut self, uid: Option<&str>) {
        if self.uid() != uid {
            self.uid = uid.map(Into::into);
            self.is_uid_from_status = false;
        }
    }

    /// Whether the Work has had the object, or may have created it.
    pub fn knows_of_an_object(&self) -> bool {
        self.uid.is_some() || self.delivered.is_some() || self.has_unanswered_write
    }

    pub fn is_worth_keeping(&self) -> bool {
        self.knows_of_an_object() || self.on_delete.is_some()
    }

    /// After an edit or a reconnection, the object is planned anew and nothing is backed off.
    pub fn reset_backoff_and_report(&mut self, has_reconnected: bool) {
        // Otherwise an edit of another manifest would take the Pods' reason out of the status for a while.
        let unready_workload = self.rare.take().and_then(|rare| rare.unready_workload);
        self.rare = unready_workload
            .map(|unready| Box::new(RareState { unready_workload: Some(unready), ..RareState::default() }));
        self.report_inputs = None;
        // After a reconnection, the member may be another cluster, or a restored one that has the deleted object again.
        self.deleted_uid.take_if(|_| has_reconnected);
        self.run.take_if(|run| matches!(**run, RunState::Started(_)));
    }

    pub fn is_replaced(&self) -> bool {
        matches!(self.run.as_deref(), Some(RunState::Replaced))
    }

    pub fn failure(&self, operation: Operation) -> Option<&Failure> {
        let mut failures = self.rare.as_ref()?.by_operation.iter();
        failures.find(|(failed, _)| *failed == operation).map(|(_, failure)| failure)
    }

    pub fn failure_mut(&mut self, operation: Operation) -> Option<&mut Failure> {
        let mut failures = self.rare.as_mut()?.by_operation.iter_mut();
        failures.find(|(failed, _)| *failed == operation).map(|(_, failure)| failure)
    }

    /// When the operation may be tried again, if it is backed off now.
    pub fn retry_time(&self, operation: Operation) -> Option<Instant> {
        self.failure(operation)?.retry.pending()
    }

    /// A message that differs only in a port or a time does not replace the last, so that a retry changes no status.
    pub fn note_failure(&mut self, operation: Operation, message: String) {
        let Some(failure) = self.failure_mut(operation) else {
            let mut failure = Failure { message, retry: Retry::default(), is_diagnosed: false };
            failure.retry.failed();
            self.rare.get_or_insert_default().by_operation.push((operation, failure));
            return;
        };
        if !is_same_error_message(&failure.message, &message) {
            failure.message = message;
        }
        failure.retry.failed();
        failure.is_diagnosed = false;
    }

    pub fn clear_failure(&mut self, operation: Operation) {
        if let Some(rare) = &mut self.rare {
            rare.by_operation.retain(|(failed, _)| *failed != operation);
        }
    }

    pub fn note_repair(&mut self) {
        self.rare.get_or_insert_default().drift_backoff.note_repair();
    }

    /// When the next repair is allowed, if repairs are backed off now.
    pub fn next_repair_time(&self) -> Option<Instant> {
        self.rare.as_ref()?.drift_backoff.retry.pending()
    }

    pub fn retained_values(&self, inputs: u64) -> Option<&RetainedValues> {
        let (asked_with, values) = self.rare.as_ref()?.retained.as_deref()?;
        (*asked_with == inputs).then_some(values)
    }

    pub fn keep_retained_values(&mut self, inputs: u64, values: RetainedValues) {
        self.rare.get_or_insert_default().retained = Some(Box::new((inputs, values)));
    }

    pub fn accepted_diffs(&self) -> &[Diff] {
        self.rare.as_ref().map_or(&[], |rare| &rare.accepted_diffs)
    }

    pub fn accept_diffs(&mut self, diffs: Vec<Diff>) {
        self.rare.get_or_insert_default().accepted_diffs.extend(diffs);
    }

    pub fn note_gone(&mut self) {
        self.rare.get_or_insert_default().gone_since.get_or_insert_with(Instant::now);
    }

    pub fn gone_since(&self) -> Option<Instant> {
        self.rare.as_ref()?.gone_since
    }

    pub fn keep_costly_verdict(&mut self, inputs: u64, verdict: Verdict) {
        self.rare.get_or_insert_default().costly_verdict = Some(Box::new((inputs, verdict)));
    }

    pub fn costly_verdict(&self, inputs: u64) -> Option<&Verdict> {
        let (kept_for, verdict) = self.rare.as_ref()?.costly_verdict.as_deref()?;
        (*kept_for == inputs).then_some(verdict)
    }

    pub fn unready_workload(&self) -> Option<&UnreadyWorkload> {
        self.rare.as_ref()?.unready_workload.as_deref()
    }

    pub fn set_unready_workload(&mut self, unready: Option<UnreadyWorkload>) {
        match (unready, &mut self.rare) {
            (Some(unready), rare) => rare.get_or_insert_default().unready_workload = Some(Box::new(unready)),
            (None, Some(rare)) => rare.unready_workload = None,
            (None, None) => {}
        }
        // Most workloads are unready for a moment, and must not keep this allocation for that.
        self.rare.take_if(|rare| rare.is_empty());
    }

    /// With `inputs`, [`Self::saved_report`] gives the report back for as long as the inputs are the same.
    pub fn save_report(&mut self, report: &ObjectReport, inputs: Option<u64>) {
        self.last_report = Packed::of(report);
        self.report_inputs = inputs;
    }

    pub fn saved_report(&self, inputs: u64) -> Option<ObjectReport> {
        self.last_report.as_ref().filter(|_| self.report_inputs == Some(inputs))?.parse().ok()
    }

    /// The saved report, if it needed no write, whichever version of the object it is about.
    pub fn last_settled_report(&self) -> Option<ObjectReport> {
        self.saved_report(self.report_inputs?)
    }

    /// The last entry of a Job or Pod, if that entry showed its end.
    pub fn final_entry(&self, kind: &Kind) -> Option<ManifestStatus> {
        let ObjectReport { entry, .. } = self.last_report.as_ref().filter(|_| kind.runs_once())?.parse().ok()?;
        // A Job's health shows its end even if its mirrored status is narrowed or trimmed.
        let has_job_ended = kind.name() == "Job" && matches!(entry.health, Health::Ready | Health::Failed);
        let has_ended =
            has_job_ended || has_finished(kind.group(), kind.name(), &serde_json::json!({"status": entry.status}));
        (entry.applied && has_ended).then_some(entry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn repairs_are_backed_off_only_while_another_writer_keeps_changing_the_object() {
        let mut state = ObjectState::default();
        let mut delays = Vec::new();
        for _ in 0..8 {
            state.note_repair();
            let until = state.next_repair_time().unwrap_or_else(Instant::now);
            delays.push(until - Instant::now());
            tokio::time::sleep_until(until).await;
        }
        assert!(delays[1].is_zero() && delays[2..].is_sorted_by(|a, b| a < b), "{delays:?}");
        tokio::time::sleep(DriftBackoff::RESET_AFTER * 2).await;
        state.note_repair();
        assert_eq!(state.next_repair_time(), None);
    }

    #[test]
    fn a_delivery_counts_on_its_own_cluster_or_where_the_cluster_id_is_unknown() {
        let delivery = Delivery::new("hash", Some("east"));
        assert!(delivery.is_of("hash", Some("east")) && delivery.is_of("hash", None));
        assert!(!delivery.is_of("hash", Some("west")) && !delivery.is_of("other", Some("east")));
        assert!(Delivery::new("hash", None).is_of("hash", Some("west")));
    }
}

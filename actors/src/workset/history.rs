//! A set's revisions: records a new one, stores the progress of the newest, and deletes the oldest.
//!
//! Only the set's actor writes them, so they are listed when it begins to lead, and are not watched. Each write has a
//! precondition, and a write that conflicts has them listed again.

use std::collections::BTreeSet;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use tokio::time::Instant;

use super::{SetHub, inputs::WorkSetSource, plan::SetPlan, target::MemberTarget};
use crate::{
    hub_api::HubError,
    object::{
        identity::{Key, digest},
        text::clip_to,
    },
    rules::rollout::{
        Release,
        progress::Progress,
        requests::{Approval, RollbackRequest},
        revision::{ContentError, MAX_MESSAGE_BYTES, RevisionContent, RevisionRecord, new_key, surplus},
    },
    runtime::{Retry, error_chain},
};

const DEFAULT_LIMIT: u32 = 10;
/// A Work or a status that claims a higher revision has been edited, and must not use up the numbers.
const HIGHEST_BELIEVED: u32 = 1 << 30;

pub(crate) struct StoredRevision {
    pub number: u32,
    pub uid: String,
    pub resource_version: u64,
    /// `None` if it cannot be read. Such a revision only keeps its number from being used again.
    pub record: Option<RevisionRecord>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum HistoryError {
    #[error(transparent)]
    Hub(#[from] HubError),
    #[error("a ControllerRevision that is not this set's has the name of revision {0}; delete it")]
    NameTaken(u32),
    #[error("something on the hub, such as a mutating webhook, changes its annotation")]
    Altered,
    #[error(transparent)]
    Content(#[from] ContentError),
}

impl HistoryError {
    /// What to tell the user, unless asking again is likely to help.
    pub fn refusal(&self) -> Option<String> {
        let fix = match self {
            Self::Hub(error) if error.is_overtaken() || !error.is_final() => return None,
            Self::Hub(error) if error.is_forbidden() => {
                "; the manager needs rights on ControllerRevisions, which the chart of this release grants"
            }
            _ => "",
        };
        Some(format!("the revision cannot be recorded, so no member gets it: {}{fix}", error_chain(self)))
    }
}

/// What the hub must have before a plan is carried out.
pub(super) enum HistoryWrite {
    /// The set's key, as its Works have it.
    Key(String),
    /// `with_new_values` is a member whose labels or values are the only change.
    Revision {
        claimed: u32,
        with_new_values: Option<String>,
    },
    Progress(Box<Progress>),
}

/// What [`History::store`] has done.
pub(super) enum Stored {
    /// The revisions have changed, and the next plan is made from them.
    Revision,
    /// The set has got its key, and the hub's watch will bring it.
    Key,
}

#[derive(Default)]
pub(super) struct History {
    /// In order. `None` until they have been listed.
    revisions: Option<Vec<StoredRevision>>,
    deletions: Retry,
}

impl History {
    pub fn forget(&mut self) {
        self.revisions = None;
    }

    pub async fn list_once(&mut self, hub: &impl SetHub, set: &Key) -> Result<(), HistoryError> {
        if self.revisions.is_none() {
            let mut revisions = hub.revisions(set).await?;
            revisions.sort_by_key(|revision| revision.number);
            self.revisions = Some(revisions);
            self.keep_payloads(hub, set);
        }
        Ok(())
    }

    fn records(&self) -> impl DoubleEndedIterator<Item = &RevisionRecord> {
        self.revisions.iter().flatten().filter_map(|revision| revision.record.as_ref())
    }

    pub fn newest(&self) -> Option<&RevisionRecord> {
        self.records().next_back()
    }

    pub fn record(&self, number: u32) -> Option<&RevisionRecord> {
        self.records().find(|record| record.number == number)
    }

    /// The newest revision, if it has the set's spec. `claimed` is the highest revision that a Work or the status names.
    /// If that is higher, revisions have been lost, and their numbers must not come again: an approval may name one.
    fn current(&self, set: &WorkSetSource, claimed: u32) -> Option<&RevisionRecord> {
        let newest = self.newest().filter(|newest| newest.number >= claimed)?;
        let has_payloads = set.spec.payloads().is_none_or(|payloads| payloads == newest.payloads);
        (has_payloads && !set.spec.unreadable && content_digest(set).as_ref() == Some(&newest.digest)).then_some(newest)
    }

    fn next_number(&self, claimed: u32) -> u32 {
        let numbers = self.revisions.iter().flatten().map(|revision| revision.number);
        numbers.fold(claimed, u32::max).saturating_add(1)
    }

    /// The revision to roll out. If the spec is not a revision yet, this is the one that it will be.
    pub fn release(&self, set: &WorkSetSource, claimed: u32) -> Release {
        let Some(current) = self.current(set, claimed) else {
            return Release {
                revision: self.next_number(claimed),
                progress: self.next_progress(),
                is_unrecorded: true,
                ..Release::default()
            };
        };
        let requests = &set.requests;
        let approvals = requests.approved.iter().flat_map(|text| Approval::read_all(text)).flatten();
        let is_what_it_claims =
            |request: &RollbackRequest| self.record(request.to).is_some_and(|old| old.has_manifests_of(current));
        let stable = current.progress.stable.and_then(|stable| self.record(stable));
        Release {
            revision: current.number,
            progress: current.progress.clone(),
            has_stable_spec: stable.is_some_and(|stable| stable.has_manifests_of(current)),
            is_stable_lost: stable
                .is_none_or(|stable| stable.newest_pins(&Vec::from_iter(self.records())) != stable.payloads),
            is_unrecorded: false,
            approved_stages: approvals
                .filter(|approval| approval.revision == current.number)
                .map(|approval| approval.stage)
                .collect(),
            retry: set.meta.retry.as_deref().map(str::to_owned),
            rollback: requests.rollback.as_deref().and_then(RollbackRequest::read).filter(is_what_it_claims),
        }
    }

    /// A revision that someone has deleted can no longer be given to a member.
    fn next_progress(&self) -> Progress {
        let mut progress = self.newest().map(|newest| newest.progress.for_next(newest.number)).unwrap_or_default();
        progress.stable.take_if(|stable| self.record(*stable).is_none());
        progress.earlier.retain(|_, earlier| self.record(*earlier).is_some());
        progress
    }

    /// `None` if the hub has all that the plan depends on, so that the plan's changes may be written.
    pub fn missing_for(&self, plan: &SetPlan<'_>, claimed: u32) -> Option<HistoryWrite> {
        let set = plan.set;
        // `kubectl replace` removes the set's key, and the Works have a copy.
        let key_of_works =
            plan.targets.iter().find_map(|target| target.work?.details.written_from.as_ref()?.key.as_deref());
        if let Some(key) = key_of_works.filter(|_| set.requests.revision_key.is_none()) {
            return Some(HistoryWrite::Key(key.to_owned()));
        }
        let with_new_values = plan.member_with_new_values().filter(|_| !plan.release.is_unrecorded).map(str::to_owned);
        if plan.release.is_unrecorded || with_new_values.is_some() {
            let is_valid = plan.spec_error.is_none() && set.spec.payloads().is_some();
            return is_valid.then_some(HistoryWrite::Revision { claimed, with_new_values });
        }
        let progress = &plan.rollout.progress;
        (self.newest()?.progress != *progress).then(|| HistoryWrite::Progress(Box::new(progress.clone())))
    }

    pub async fn store(
        &mut self,
        hub: &impl SetHub,
        set: &WorkSetSource,
        write: HistoryWrite,
    ) -> Result<Stored, HistoryError> {
        match write {
            HistoryWrite::Key(key) => Ok(hub.store_revision_key(&set.meta, &key).await.map(|_| Stored::Key)?),
            HistoryWrite::Revision { claimed, with_new_values } => {
                self.add_revision(hub, set, claimed, with_new_values.as_deref()).await
            }
            HistoryWrite::Progress(progress) => self.store_progress(hub, &set.meta.key, *progress).await,
        }
    }

    async fn store_progress(
        &mut self,
        hub: &impl SetHub,
        set: &Key,
        progress: Progress,
    ) -> Result<Stored, HistoryError> {
        let mut with_records = self.revisions.iter_mut().flatten().filter(|revision| revision.record.is_some());
        if let Some(stored) = with_records.next_back()
            && let Some(record) = &stored.record
        {
            let record = RevisionRecord { progress, ..record.clone() };
            match hub.write_record(set, stored, &record).await {
                Ok(resource_version) => (stored.resource_version, stored.record) = (resource_version, Some(record)),
                Err(error) => {
                    // The write may have been made even so.
                    self.revisions.take_if(|_| error.is_overtaken() || !error.is_final());
                    return Err(error.into());
                }
            }
        }
        Ok(Stored::Revision)
    }

    async fn add_revision(
        &mut self,
        hub: &impl SetHub,
        set: &WorkSetSource,
        claimed: u32,
        with_new_values: Option<&str>,
    ) -> Result<Stored, HistoryError> {
        let key = &set.meta.key;
        let Some(digest) = content_digest(set) else {
            hub.store_revision_key(&set.meta, &new_key()?).await?;
            return Ok(Stored::Key);
        };
        // The hub may have been restored from a backup since the last list.
        let known = self.newest().cloned();
        self.forget();
        self.list_once(hub, key).await?;
        if self.newest() != known.as_ref() {
            return Ok(Stored::Revision);
        }
        let number = self.next_number(claimed);
        let mut record = RevisionRecord {
            number,
            created: Timestamp::from_second(Timestamp::now().as_second()).ok().map(Time),
            digest,
            payloads: set.spec.payloads().unwrap_or_default().to_vec(),
            progress: self.next_progress(),
            ..RevisionRecord::default()
        };
        if let Some(previous) = known.as_ref().filter(|previous| previous.has_manifests_of(&record)) {
            self.continue_from(previous, &mut record.progress);
        }
        describe(&mut record, known.as_ref(), set, with_new_values);
        let encryption_key = set.requests.revision_key.as_deref().filter(|_| set.spec.content().holds_a_secret);
        let data = RevisionContent::of(&set.spec.declared).encode(encryption_key)?;
        match hub.create_revision(key, record.clone(), data).await {
            Ok(stored) if stored.record.as_ref() == Some(&record) => {
                self.revisions.get_or_insert_default().push(stored);
            }
            Ok(altered) => {
                hub.delete_revision(key, &altered).await?;
                return Err(HistoryError::Altered);
            }
            Err(error) if error.is_already_exists() => return Err(HistoryError::NameTaken(number)),
            Err(error) => return Err(error.into()),
        }
        tracing::info!(revision = number, "recorded a revision");
        self.keep_payloads(hub, key);
        Ok(Stored::Revision)
    }

    /// For a revision that differs from `previous` only in values. It is as much a rollback as that was, and a spec that
    /// was rolled back stays so.
    fn continue_from(&self, previous: &RevisionRecord, progress: &mut Progress) {
        if progress.stable == Some(previous.number) {
            return;
        }
        progress.rollback_to = previous.progress.rollback_to;
        if progress
            .stable
            .and_then(|stable| self.record(stable))
            .is_some_and(|stable| !stable.has_manifests_of(previous))
        {
            progress.rolled_back.clone_from(&previous.progress.rolled_back);
        }
    }

    /// The revisions beyond the set's limit that nothing needs.
    pub fn surplus(&self, plan: &SetPlan<'_>) -> Vec<u32> {
        let limit = plan.set.spec.declared.revision_history_limit.unwrap_or(DEFAULT_LIMIT) as usize;
        if plan.release.is_unrecorded || self.records().count() <= limit {
            return Vec::new();
        }
        let progress = &plan.rollout.progress;
        let on_members = plan.targets.iter().filter_map(MemberTarget::revision);
        let of_stages = progress.earlier.values().copied().chain(progress.stable);
        let in_use: BTreeSet<u32> = on_members.chain(of_stages).chain([plan.release.revision]).collect();
        surplus(&Vec::from_iter(self.records()), limit, |number| in_use.contains(&number))
    }

    /// Returns when to try again, if the hub has refused.
    pub async fn delete(&mut self, hub: &impl SetHub, key: &Key, numbers: Vec<u32>) -> Option<Instant> {
        if numbers.is_empty() || self.deletions.pending().is_some() {
            return self.deletions.pending();
        }
        for number in numbers {
            let revisions = self.revisions.as_mut()?;
            let index = revisions.iter().position(|revision| revision.number == number)?;
            if let Err(error) = hub.delete_revision(key, &revisions[index]).await {
                tracing::warn!(revision = number, error = error_chain(&error), "cannot delete an old revision");
                self.revisions.take_if(|_| error.is_overtaken());
                return Some(self.deletions.failed());
            }
            revisions.remove(index);
            self.keep_payloads(hub, key);
        }
        self.deletions.reset();
        None
    }

    pub async fn delete_all(hub: &impl SetHub, set: &Key) -> Result<(), HubError> {
        let revisions = match hub.revisions(set).await {
            // A manager with the rights of an earlier release has recorded none.
            Err(error) if error.is_forbidden() => Vec::new(),
            listed => listed?,
        };
        for revision in &revisions {
            hub.delete_revision(set, revision).await?;
        }
        Ok(())
    }

    fn keep_payloads(&self, hub: &impl SetHub, set: &Key) {
        hub.keep_payloads(
            set,
            self.records().flat_map(|record| &record.payloads).map(|payload| &*payload.name).collect(),
        );
    }
}

/// The highest of these revision numbers that can be true.
pub(super) fn highest_claimed(numbers: impl Iterator<Item = u32>) -> u32 {
    numbers.filter(|number| *number < HIGHEST_BELIEVED).max().unwrap_or(0)
}

/// `None` if the set needs a key and has none.
fn content_digest(set: &WorkSetSource) -> Option<String> {
    let content = set.spec.content();
    let can_conceal = !content.holds_a_secret || set.requests.revision_key.is_some();
    can_conceal.then(|| set.conceal(&content.digest))
}

/// Sets the message of a new revision. A message that an earlier revision has taken from the set is not taken again.
fn describe(
    record: &mut RevisionRecord,
    previous: Option<&RevisionRecord>,
    set: &WorkSetSource,
    with_new_values: Option<&str>,
) {
    record.message_id = previous.map(|previous| previous.message_id.clone()).unwrap_or_default();
    if let Some(member) = with_new_values {
        record.message = format!("the labels or values of {member} changed");
        return;
    }
    let id = |cause: &String| digest(&format!("{:?}\n{cause}", set.requests.change_id));
    if let Some(cause) = set.requests.change_cause.as_ref().filter(|cause| id(cause) != record.message_id) {
        (record.message, record.message_id) = (clip_to(cause.clone(), MAX_MESSAGE_BYTES), id(cause));
    } else if let Some(previous) = previous.filter(|previous| previous.digest == record.digest)
        && let Some(replaced) = record.payloads.iter().find(|payload| !previous.payloads.contains(payload))
    {
        record.message = format!("the Secret {} was replaced", replaced.name);
    }
}

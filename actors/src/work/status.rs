//! The last step of a pass: aggregates the objects' reports into a status, and has that trimmed and written.
//!
//! 1. [`aggregate`] builds the conditions and entries, by [`crate::rules::status::summary`].
//! 2. [`StatusReporter::write`] passes the status to the hub, which translates it if it has a dialect of its own.
//! 3. [`Publisher::publish`](crate::hub_api::Publisher::publish) trims it by [`crate::rules::status::trim`], and writes
//!    it if it has changed by meaning and the last write is long enough ago.

use std::{rc::Rc, sync::Arc};

use jiff::Timestamp;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{
    actor::WorkShared,
    context::ReconcileContext,
    describe::blank_entry,
    inventory::Inventory,
    object_state::ObjectState,
    prune::Pruned,
    suspend::{self, SuspendState},
};
use crate::{
    api::{Reason, WorkStatus, conditions::READY},
    client::Outage,
    context::{MemberContext, StatusCheck},
    hub_api::{HubError, MemberSource, Published, StatusWriter, WorkSource},
    object::identity::{Identity, Kind, fingerprint},
    rules::status::{
        events::EventRecord,
        summary::{
            Blocked, Hold, NAMED_IN_A_MESSAGE, NotAppliedReason, ObjectReport, StatusInput, summarize,
            summarize_unknown, unknown_annotation,
        },
    },
    rules::suspend::request::SuspendRequests,
};

/// A warning that comes back while it is among this many recent Events is not recorded again.
const EVENTS_REMEMBERED: usize = 8;

/// `listed` is in spec order.
pub(super) fn aggregate(
    context: &ReconcileContext,
    listed: Vec<ObjectReport>,
    pruned: Pruned,
    blocked: Option<Blocked>,
    hold: Option<Hold>,
) -> WorkStatus {
    // A gate that has nothing behind it is not worth a word. A cycle is, since it would hold the next change for good.
    let hold = hold.filter(|hold| holds_a_change(&listed, &pruned) || hold.reason != Reason::Waiting);
    let suspended = suspend::observed_condition(context, listed.iter().chain(&pruned.leaving));
    let input = StatusInput {
        blocked,
        hold,
        unsearched: pruned.unsearched,
        unrecorded: pruned.unrecorded,
        ..status_input(context.work, context.source, context.suspended, context.now)
    };
    let status = summarize(listed, pruned.leaving, suspended, &input);
    if !context.suspended && !status.is_true(READY) {
        context.work.note_possible_break(context.now);
    }
    status
}

pub(super) fn holds_a_change(listed: &[ObjectReport], pruned: &Pruned) -> bool {
    pruned.is_behind_gate || listed.iter().any(|report| report.not_applied == Some(NotAppliedReason::Waiting))
}

fn status_input(work: &WorkShared, source: &WorkSource, is_suspended: bool, now: Timestamp) -> StatusInput {
    let suspend_key = &work.member().runtime.policy.suspend_key;
    let pause_problem = source.meta.pause.as_ref().and_then(|pause| pause.problem());
    StatusInput {
        generation: source.meta.generation,
        values_version: source.spec.values_version().map(str::to_owned),
        is_suspended,
        deleting: source.meta.deleting,
        paused: source.is_paused(now),
        unknown_annotations: unknown_annotations(source, suspend_key),
        invalid_annotations: source.suspend_settings().problems(suspend_key).chain(pause_problem).collect(),
        ..StatusInput::default()
    }
}

/// A line for each annotation, on the Work or on a manifest, that looks like Fleetcast's and is not.
fn unknown_annotations(source: &WorkSource, suspend_key: &str) -> Vec<String> {
    let on_work = source.meta.unknown_annotation.iter().map(|key| ("the Work".to_owned(), key.to_string()));
    let manifests = source.spec.readable().iter().filter(|manifest| manifest.has_unknown_annotation);
    let on_manifests = manifests.flat_map(|manifest| {
        manifest.annotation_keys().map(|key| (format!("{} {}", manifest.kind.name(), manifest.name), key))
    });
    let explain = |(holder, key): (String, String)| unknown_annotation(&holder, &key).filter(|_| key != suspend_key);
    // One more than a message names, so that the message can say that there are more.
    on_work.chain(on_manifests).filter_map(explain).take(NAMED_IN_A_MESSAGE + 1).collect()
}

/// The version of the Work that a status is about, and its verdict.
#[derive(Clone, Copy)]
struct Reported {
    generation: i64,
    is_suspended: bool,
    is_ready: bool,
}

impl Reported {
    fn by(status: &WorkStatus) -> Self {
        Self {
            generation: status.observed_generation,
            is_suspended: SuspendState::of(status).is_requested(),
            is_ready: status.is_true(READY),
        }
    }

    /// `is_suspended` is the request to suspend, if the request is known.
    fn is_about(self, generation: i64, is_suspended: Option<bool>) -> bool {
        self.generation == generation && is_suspended.is_none_or(|requested| requested == self.is_suspended)
    }
}

/// Whether the stored status says that the Work is Ready or suspended, as the hub now asks.
pub(crate) fn is_reported_settled(member: &MemberContext, source: &WorkSource) -> bool {
    let member_source = member.member_cache.member();
    let of_member = member_source.as_deref().map(MemberSource::suspend_settings);
    let is_suspended = SuspendRequests::at(Timestamp::now(), source.suspend_settings(), of_member).is_suspended();
    let is_settled = |stored: WorkStatus| {
        let reported = Reported::by(&stored);
        let is_done = reported.is_ready || SuspendState::of(&stored) == SuspendState::Suspended;
        is_done && reported.is_about(source.meta.generation, is_suspended)
    };
    !source.meta.deleting && member.hub.stored_status(source).is_some_and(is_settled)
}

#[derive(Default)]
pub(super) struct StatusReporter {
    /// `None` while the Work has no status.
    stored: Option<Reported>,
    /// It has its default value while `hung_write` has the real one.
    sender: StatusSender,
    /// A write that the hub has not answered. It goes on beside the passes, so that repairs do not wait for the hub.
    hung_write: Option<AbortOnDropHandle<Sent>>,
}

#[derive(Default)]
struct StatusSender {
    writer: StatusWriter,
    /// Fingerprints, newest first.
    recent_events: Vec<u64>,
}

struct Sent {
    sender: StatusSender,
    reported: Reported,
    /// When to try again, if it was too soon to write.
    outcome: Result<Option<Instant>, HubError>,
}

impl StatusSender {
    async fn send(mut self, work: Rc<WorkShared>, source: Arc<WorkSource>, status: WorkStatus) -> Sent {
        let (member, reported) = (work.member(), Reported::by(&status));
        let published = member.hub.publish_status(&source, status, member.runtime.publisher(&mut self.writer)).await;
        work.is_status_trimmed.set(self.writer.is_trimmed());
        if matches!(published, Ok(Published::Unchanged | Published::Written(_))) {
            let revision = self.writer.revision_with_status(&source.meta);
            let check = StatusCheck { revision, possible_break: work.possible_break() };
            member.member_cache.note_check(&work.key, check);
        }
        let outcome = match published {
            Ok(Published::Deferred(until)) => Ok(Some(until)),
            Ok(Published::Unchanged) => Ok(None),
            Ok(Published::Written(events)) => {
                self.record_events(&work, &source, events).await;
                Ok(None)
            }
            Err(error) => Err(error),
        };
        for event in work.unsent_events.take() {
            member.hub.record_event(&source, &event).await.ok();
        }
        Sent { sender: self, reported, outcome }
    }

    async fn record_events(&mut self, work: &WorkShared, source: &WorkSource, events: Vec<EventRecord>) {
        for event in events {
            let id = fingerprint((&event, source.meta.generation));
            if event.warning && self.recent_events.contains(&id) {
                continue;
            }
            self.recent_events.insert(0, id);
            self.recent_events.truncate(EVENTS_REMEMBERED);
            tracing::info!(reason = event.reason, detail = event.message, "the Work's status has changed");
            work.member().hub.record_event(source, &event).await.ok();
        }
    }
}

impl StatusReporter {
    pub fn start_from(&mut self, stored: &WorkStatus) {
        self.stored = Some(Reported::by(stored));
    }

    pub fn catch_up(&mut self, source: &WorkSource) {
        self.sender.writer.catch_up(&source.meta);
    }

    /// See [`StatusWriter::mirroring_gap`].
    pub fn mirroring_gap(&self, source: &WorkSource) -> std::time::Duration {
        self.sender.writer.mirroring_gap(&source.meta)
    }

    /// Whether the stored status is about this generation and this request to suspend, if the request is known.
    pub fn is_up_to_date(&self, generation: i64, is_suspended: Option<bool>) -> bool {
        self.stored.is_some_and(|stored| stored.is_about(generation, is_suspended))
    }

    /// Trims the status to fit, and writes it if it has changed. If it is too soon to write, returns when to try again.
    pub async fn write(
        &mut self,
        work: &Rc<WorkShared>,
        source: &Arc<WorkSource>,
        status: WorkStatus,
    ) -> Result<Option<Instant>, HubError> {
        if self.stored.is_some_and(|stored| stored.is_ready) && !status.is_true(READY) {
            // The write may be deferred or fail, and no stage must pass on the stored status meanwhile.
            work.member().member_cache.withdraw_check(&work.key);
        }
        if let Some(hung_write) = &mut self.hung_write {
            // Its end wakes the actor.
            if !hung_write.is_finished() {
                return Ok(None);
            }
            let ended = hung_write.await;
            self.hung_write = None;
            ended.map_or(Ok(None), |sent| self.note(sent))?;
        }
        let mut sending = Box::pin(std::mem::take(&mut self.sender).send(work.clone(), source.clone(), status));
        if let Some(sent) = work.member().runtime.hub_progress.unless_hung(&mut sending).await {
            return self.note(sent);
        }
        let work = work.clone();
        let finish = async move {
            let sent = work.member().runtime.hub_progress.finish(sending).await;
            work.wake();
            sent
        };
        self.hung_write = Some(AbortOnDropHandle::new(tokio::task::spawn_local(finish.in_current_span())));
        Ok(None)
    }

    fn note(&mut self, Sent { sender, reported, outcome }: Sent) -> Result<Option<Instant>, HubError> {
        self.sender = sender;
        if matches!(outcome, Ok(None)) {
            self.stored = Some(reported);
        }
        outcome
    }

    /// The status while the member is unreachable. It claims nothing of any object.
    pub fn unreachable(
        &mut self,
        work: &WorkShared,
        source: &WorkSource,
        inventory: &Inventory,
        is_suspended: bool,
        outage: &Outage,
    ) -> WorkStatus {
        let (reason, message) = if outage.reason == Reason::MemberNotFound {
            (Reason::MemberNotFound, outage.message.clone())
        } else {
            // The cause is on the MemberCluster. Here, each change of the cause would cost a write to every Work.
            let name = work.member().member_cache.key.name();
            (Reason::MemberUnreachable, format!("the member {name} is unreachable; its Ready condition says why"))
        };
        let listed = inventory.listed.iter();
        let listed = listed
            .map(|listed| unobserved(&listed.declared.identity, &listed.declared.manifest.version, &listed.state));
        let suspended = suspend::unreachable_condition(work, source, is_suspended, &message);
        let input = status_input(work, source, is_suspended, Timestamp::now());
        summarize_unknown(
            listed.collect(),
            self.unobserved_dropped(source, inventory),
            suspended,
            &input,
            reason,
            &message,
        )
    }

    /// Entries for the dropped objects, for a pass that does not get as far as pruning.
    pub fn unobserved_dropped(&mut self, source: &WorkSource, inventory: &Inventory) -> Vec<ObjectReport> {
        let stored: WorkStatus = self.sender.writer.stored(&source.meta).unwrap_or_default();
        let stored_version = |identity: &Identity| {
            let mut same_name = stored.manifests.iter().filter(|entry| entry.name == identity.key.name());
            let entry = same_name.find(|entry| Identity::of_entry(entry) == *identity);
            entry.map_or("v1", |entry| Kind::of(&entry.api_version, &entry.kind).1)
        };
        inventory
            .dropped
            .iter()
            .map(|(identity, state)| unobserved(identity, stored_version(identity), state))
            .collect()
    }
}

/// An entry that keeps what a later actor starts from, and the result of a Job or Pod that has ended.
fn unobserved(identity: &Identity, version: &str, state: &ObjectState) -> ObjectReport {
    let mut entry = state.final_entry(&identity.kind).unwrap_or_else(|| blank_entry(identity, version));
    state.write_to(&mut entry);
    ObjectReport { entry, ..ObjectReport::default() }
}

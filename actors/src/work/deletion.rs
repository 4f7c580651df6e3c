//! When the finalizer of a Work is removed. [`prune`](super::prune) removes a deleted Work's objects.

use std::time::Duration;

use super::{
    actor::WorkShared,
    context::{ReconcileContext, ReconcileError},
    inventory::Inventory,
    prune::Pruned,
    record::RecordWriter,
    runs,
};
use crate::{
    api::Reason,
    api::conditions::UNRECORDED_OBJECTS,
    client::ConnectionState,
    client::{Outage, Session},
    hub_api::{HubError, WorkSource},
    object::identity::Identity,
    rules::sequence::run::Stage,
    rules::status::{
        events::EventRecord,
        summary::{ObjectReport, join},
    },
    runtime::Target,
};

/// A Work is often abandoned because its member hangs, so the member gets no longer than this to answer.
const RELEASE_DEADLINE: Duration = Duration::from_secs(10);
/// For how long credentials that are gone from the hub may still remove our finalizers from the member.
const DELETED_CREDENTIALS_LAST: Duration = Duration::from_secs(60);

/// Whether the Work is to leave its objects on the member, and to stop managing them.
pub(super) async fn is_abandoned(
    work: &WorkShared,
    source: &WorkSource,
    record: &RecordWriter,
) -> Result<bool, HubError> {
    let abandoned_member = work.member().source().filter(|member| member.meta.abandoned);
    let is_due = if source.meta.deleting {
        let has_created_nothing = !record.has_finalizer(source);
        has_created_nothing
            || source.meta.abandoned
            || abandoned_member.is_some()
            || work.call_hub(work.member().hub.is_torn_down(source)).await?
    } else {
        abandoned_member.is_some_and(|member| member.meta.deleting)
    };
    Ok(is_due)
}

/// Removes the finalizer of an abandoned Work, after those of its Jobs and Pods if the member answers.
pub(super) async fn abandon(
    work: &WorkShared,
    source: &WorkSource,
    connection: &ConnectionState,
    inventory: &Inventory,
) -> Result<(), ReconcileError> {
    if runs::may_have_finalizers(&work.member().runtime.policy, &source.record) {
        let session = match connection {
            ConnectionState::Connecting => return Err(ReconcileError::NotKnownYet),
            ConnectionState::Up(session) => Some(Session::clone(session)),
            ConnectionState::Down(outage) => session_with_deleted_credentials(work, outage).await,
        };
        if let Some(session) = session {
            tokio::time::timeout(RELEASE_DEADLINE, Box::pin(runs::release_all(work, &session, inventory))).await.ok();
        }
    }
    // Logged first, since the hub's watch may stop the actor before the reply comes.
    tracing::info!("removing the Work's finalizer, and leaving its objects on the member");
    Ok(work.call_hub(work.member().hub.remove_finalizer(source)).await?)
}

/// The deletion of a hub namespace can remove a member's Secret just before its Works.
async fn session_with_deleted_credentials(work: &WorkShared, outage: &Outage) -> Option<Session> {
    let is_deleted = matches!(outage.reason, Reason::BadCredentials | Reason::MemberNotFound);
    let last = work.member().last_session.borrow().clone();
    let last = last.filter(|last| is_deleted && last.answered_at.elapsed() < DELETED_CREDENTIALS_LAST)?;
    let connection = last.session.connection.reopened(&work.member().runtime.metrics, Target::Member).await.ok()?;
    Some(Session { connection, ..last.session })
}

/// Goes on to the post-delete hooks once the objects have gone, and removes the finalizer once those hooks have gone too.
/// Returns whether the finalizer was removed.
pub(super) async fn finish_if_done(
    context: &ReconcileContext<'_>,
    record: &mut RecordWriter,
    inventory: &Inventory,
    pruned: &Pruned,
) -> Result<bool, ReconcileError> {
    let run = record.stored(context.source).hooks.as_deref().filter(|_| !inventory.listed.is_empty());
    match run.cloned() {
        None if !pruned.is_waiting() => finish(context, &pruned.unrecorded).await.map(|()| true),
        Some(mut run) if run.stage == Stage::Objects && pruned.waits_only_for_delete_hooks() => {
            run.stage = Stage::PostHooks;
            record.store_hooks(context, &run).await?;
            Err(ReconcileError::PlanOutdated)
        }
        // The next pass no longer lists the hooks, and prunes their objects.
        Some(run) if run.is_finished_deletion() => Err(ReconcileError::PlanOutdated),
        _ => Ok(false),
    }
}

/// Removes the finalizer of a deleted Work that has no objects left.
///
/// The `unrecorded` objects may be another hub's, so the deletion does not wait for them. An Event names them, since the
/// Work's status is about to go.
async fn finish(context: &ReconcileContext<'_>, unrecorded: &[ObjectReport]) -> Result<(), ReconcileError> {
    let hub = &context.member().hub;
    if !unrecorded.is_empty() {
        let objects = join(unrecorded.iter().map(|report| Identity::of_entry(&report.entry).to_string()));
        tracing::warn!(objects, "leaving objects that have the Work's mark and are not in its record");
        let message = format!("the deleted Work had no record of these objects, so they stay on the member: {objects}");
        let event = EventRecord::new(true, UNRECORDED_OBJECTS, message);
        context.work.call_hub(hub.record_event(context.source, &event)).await.ok();
    }
    tracing::info!("removing the finalizer of the Work, which has no objects left");
    Ok(context.work.call_hub(hub.remove_finalizer(context.source)).await?)
}

//! When the finalizer of a Work is removed. [`prune`](super::prune) removes a deleted Work's objects.

use std::time::Duration;

use super::{
    actor::WorkShared,
    context::{ReconcileContext, ReconcileError},
    inventory::Inventory,
    record::RecordWriter,
    runs,
};
use crate::{
    api::conditions::UNRECORDED_OBJECTS,
    client::ConnectionState,
    hub_api::{HubError, WorkSource},
    object::identity::Identity,
    rules::status::{
        events::EventRecord,
        summary::{ObjectReport, join},
    },
};

/// A Work is often abandoned because its member hangs, so the member gets no longer than this to answer.
const RELEASE_DEADLINE: Duration = Duration::from_secs(10);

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
        match connection {
            ConnectionState::Connecting => return Err(ReconcileError::NotKnownYet),
            ConnectionState::Up(session) => {
                tokio::time::timeout(RELEASE_DEADLINE, Box::pin(runs::release_all(work, session, inventory)))
                    .await
                    .ok();
            }
            ConnectionState::Down(_) => {}
        }
    }
    // Logged first, since the hub's watch may stop the actor before the reply comes.
    tracing::info!("removing the Work's finalizer, and leaving its objects on the member");
    Ok(work.call_hub(work.member().hub.remove_finalizer(source)).await?)
}

/// Removes the finalizer of a deleted Work that has no objects left.
///
/// The `unrecorded` objects may be another hub's, so the deletion does not wait for them. An Event names them, since the
/// Work's status is about to go.
pub(super) async fn finish(context: &ReconcileContext<'_>, unrecorded: &[ObjectReport]) -> Result<(), ReconcileError> {
    let hub = &context.member().hub;
    if !unrecorded.is_empty() {
        let objects = join(unrecorded.iter().map(|report| Identity::of_entry(&report.entry).to_string()));
        tracing::warn!(objects, "leaving objects that have the Work's mark and are not in its record");
        let message = format!("the deleted Work had no record of these objects, so they stay on the member: {objects}");
        let event = EventRecord { warning: true, reason: UNRECORDED_OBJECTS.to_owned(), message };
        context.work.call_hub(hub.record_event(context.source, &event)).await.ok();
    }
    tracing::info!("removing the finalizer of the Work, which has no objects left");
    Ok(context.work.call_hub(hub.remove_finalizer(context.source)).await?)
}

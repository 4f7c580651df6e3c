//! When the finalizer of a Work is removed. [`prune`](super::prune) removes a deleted Work's objects.

use super::{
    context::{ReconcileContext, ReconcileError},
    record::RecordWriter,
};
use crate::{
    api::conditions::UNRECORDED_OBJECTS,
    context::MemberContext,
    hub_api::{HubError, WorkSource},
    object::identity::Identity,
    rules::status::{
        events::EventRecord,
        summary::{ObjectReport, join},
    },
};

/// Returns whether the Work is to leave its member alone. In that case its finalizer has been removed.
pub(super) async fn abandon_if_due(
    member: &MemberContext,
    source: &WorkSource,
    record: &RecordWriter,
) -> Result<bool, HubError> {
    let abandoned_member = member.source().filter(|member| member.meta.abandoned);
    let is_due = if source.meta.deleting {
        let has_created_nothing = !record.has_finalizer(source);
        has_created_nothing
            || source.meta.abandoned
            || abandoned_member.is_some()
            || member.hub.is_torn_down(source).await?
    } else {
        abandoned_member.is_some_and(|member| member.meta.deleting)
    };
    if is_due && source.meta.has_finalizer {
        // Logged first, since the hub's watch may stop the actor before the reply comes.
        tracing::info!("removing the Work's finalizer without touching its member");
        member.hub.remove_finalizer(source).await?;
    }
    Ok(is_due)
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
        hub.record_event(context.source, &event).await.ok();
    }
    tracing::info!("removing the finalizer of the Work, which has no objects left");
    Ok(hub.remove_finalizer(context.source).await?)
}

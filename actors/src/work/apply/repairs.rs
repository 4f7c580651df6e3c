//! Leaves a trace of each repair of drift: an Event on the Work that names the fields and who had changed them.

use serde_json::Value;

use crate::{
    api::Diff,
    object::{Live, identity::fingerprint, text::clip},
    rules::{
        apply::{Step, managers::other_writer_of},
        status::{events::EventRecord, summary::join},
    },
    work::{
        context::{ObjectError, ReconcileContext, ReconcileError},
        object_client::{ObjectClient, resource_version},
        plan::{Subject, Write},
    },
};

/// The log has the repairs beyond these, as after someone has deleted a whole namespace.
const MAX_UNSENT_EVENTS: usize = 20;

/// What `write` is about to undo, if it is a repair. It takes the fields from their other writers, so those are read first.
pub(super) async fn describe(
    client: &ObjectClient<'_>,
    subject: Subject<'_>,
    write: Write,
    drift: &[Diff],
    live: Option<&Live>,
) -> Result<Option<String>, ReconcileError> {
    let (context, identity) = (client.context, client.identity);
    if !write.is_repair {
        return Ok(None);
    }
    let Some(live) = live else {
        return Ok(Some(format!("{identity} was deleted on the member, and has been created again")));
    };
    let with_writers = match client.get_with_managed_fields(resource_version(&live.object)).await {
        Ok(object) => object,
        Err(ObjectError::Reconcile(error)) => return Err(error),
        // The repair goes ahead without the names.
        Err(ObjectError::Conflict | ObjectError::Refused(_)) => Value::Null,
    };
    let writer_of = |path: &str| other_writer_of(&with_writers, path, &context.policy().field_manager);
    let changed_by = |path: &str| Some(format!("{path} was changed by {}", writer_of(path)?));
    if write.step == Step::Suspend {
        // A suspension is also written again when its policy changes, which is no drift.
        let suspender = subject.suspender(context.policy(), context.kind_policies, Some(live));
        let fields = suspender.fields(&live.object).unwrap_or_default();
        let undone = fields.iter().filter(|(path, value)| live.object.pointer(path) != Some(value));
        let changes = join(undone.filter_map(|(path, _)| changed_by(path)));
        return Ok((!changes.is_empty()).then(|| format!("{identity} has been stopped again: {changes}")));
    }
    let by_unknown_writer = |path| format!("{path} was changed or removed, and the member does not record by whom");
    let changes = drift.iter().map(|diff| changed_by(&diff.path).unwrap_or_else(|| by_unknown_writer(&diff.path)));
    Ok(Some(format!("{identity} has been set back to its manifest: {}", join(changes))))
}

pub(super) fn report(context: &ReconcileContext, repair: String) {
    let mut events = context.work.unsent_events.borrow_mut();
    tracing::info!(repair, "repaired drift");
    if events.len() < MAX_UNSENT_EVENTS {
        let occurrence = fingerprint((context.now, events.len()));
        events.push(EventRecord { occurrence, ..EventRecord::new(true, "DriftRepaired", clip(repair)) });
    }
}

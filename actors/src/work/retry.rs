//! Acts on a request to retry: makes the failed hooks due again, and replaces the failed Jobs and Pods.

use super::{
    apply::Applied,
    context::{ReconcileContext, ReconcileError},
    inventory::{Inventory, ListedObject},
    object_client::ObjectClient,
    object_state::RunState,
    record::{self, RecordWriter},
};
use crate::{api::Health, rules::sequence::hook::does_work};

/// Ends the pass if there was a request, since its plan is then outdated.
pub(super) async fn act_on_request(
    context: &ReconcileContext<'_>,
    writer: &mut RecordWriter,
    inventory: &mut Inventory,
    applied: &Applied,
) -> Result<(), ReconcileError> {
    let source = context.source;
    // Under a pause or a suspension, a Job could be deleted and not be run again.
    let can_run = !context.suspended && (!context.is_paused() || source.meta.deleting);
    if source.meta.retry.is_none() || source.meta.retry == writer.stored(source).retried || !can_run {
        return Ok(());
    }
    Box::pin(retry(context, writer, inventory, applied)).await?;
    Err(ReconcileError::PlanOutdated)
}

async fn retry(
    context: &ReconcileContext<'_>,
    writer: &mut RecordWriter,
    inventory: &mut Inventory,
    applied: &Applied,
) -> Result<(), ReconcileError> {
    let mut failed = Vec::new();
    for (index, (listed, report)) in inventory.listed.iter().zip(&applied.reports).enumerate() {
        let report = report.as_ref().ok_or(ReconcileError::NotKnownYet)?;
        // A Job that vanished before its end was seen may have succeeded, so it is run only if it holds a later step.
        let has_failed = report.entry.applied && report.entry.health == Health::Failed
            || report.may_be_missing && applied.blocking_step.contains(&index);
        if has_failed && listed.declared.identity.kind.runs_once() && !listed.declared.is_hook() {
            failed.push(index);
        }
    }
    let mut record = writer.stored(context.source).clone();
    record.retried.clone_from(&context.source.meta.retry);
    record::add_runs(&mut record, inventory, context.session.cluster_id.as_deref());
    record.runs.retain(|id| failed.iter().all(|index| inventory.listed[*index].declared.id != id));
    if let Some(run) = &mut record.hooks {
        let supporting = inventory.listed.iter().filter(|listed| !does_work(&listed.declared.identity));
        let supporting: Vec<String> = supporting.map(|listed| listed.declared.id.into()).collect();
        run.retry(|id| supporting.iter().any(|found| found == id));
    }
    // Stored first. A crash may then lose the request for a Job, but cannot act on a request twice.
    writer.store(context, record).await?;

    inventory.listed.iter_mut().for_each(|listed| listed.state.reset_backoff_and_report(false));
    for index in failed {
        let ListedObject { declared, claim: Some(claim), state } = &mut inventory.listed[index] else { continue };
        state.delivered = None;
        state.run = Some(Box::new(RunState::Replaced));
        let Some(uid) = state.uid().map(str::to_owned) else { continue };
        let mut client = ObjectClient { context, identity: &declared.identity, informer: &claim.informer, state };
        if let Err(error) = client.delete(&uid).await {
            let why = error.into_message()?;
            tracing::warn!(
                object = declared.identity.to_string(),
                why,
                "cannot delete a failed object to run it again"
            );
        }
    }
    Ok(())
}

//! The requests that carry out the actions of the prune plan.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    observe,
    other_bundles::other_bundles,
    search::{Candidate, Search},
};
use crate::{
    api::annotations,
    informer::Object,
    object::{
        identity::{Identity, Key},
        pointer,
    },
    rules::{
        apply::managers,
        manifest::desired::Desired,
        prune::{
            Action, Dropped, Unapplied, UnappliedCause,
            disposal::Disposal,
            exclusive::{has_exclusive_values, remove_values_held_by},
        },
    },
    work::{
        context::{ObjectError, ReconcileContext, ReconcileError},
        inventory::{Inventory, ListedObject},
        lanes::together,
        member_api::{Request, WriteMode},
        object_client::ObjectClient,
        object_state::{ObjectState, Operation},
        runs,
    },
};

/// The mark that an object has after the Work has stopped owning it.
enum NewMark<'a> {
    None,
    Retained,
    Owner(&'a Key),
}

/// A dropped Job or Pod has no run left to record. While the whole Work's pruning is held, its manifest may come back.
pub(super) async fn remove_run_finalizers(
    context: &ReconcileContext<'_>,
    inventory: &mut Inventory,
    search: &mut Search,
) -> Result<(), ReconcileError> {
    for candidate in search.candidates.iter_mut().filter(|candidate| candidate.has_run_finalizer(context)) {
        let Candidate { identity, informer: Some(informer), object: Some(object), .. } = &*candidate else { continue };
        let is_held = candidate.is_recorded && observe::hold(context, inventory, identity).is_some();
        let mut unrecorded = ObjectState::default();
        let state = inventory.dropped.get_mut(identity).unwrap_or(&mut unrecorded);
        if is_held || state.retry_time(Operation::RemoveRunFinalizer).is_some() {
            continue;
        }
        let mut client = ObjectClient { context, identity, informer, state };
        if let Some(object) = runs::remove_finalizer(&mut client, &object.metadata).await? {
            candidate.object = Some(object);
            candidate.update(context, state);
        }
    }
    search.forget_finished(inventory);
    Ok(())
}

/// Carries out the disposals and hand-overs among `actions` concurrently.
pub(super) async fn prune_together(
    context: &ReconcileContext<'_>,
    inventory: &mut Inventory,
    candidates: &mut [Candidate],
    planned_for: &[Dropped],
    actions: &[(usize, Action)],
) -> Result<(), ReconcileError> {
    let writes = actions.iter().filter(|(_, action)| matches!(action, Action::Dispose(_) | Action::HandOver(_)));
    let writes: BTreeMap<usize, &Action> = writes.map(|(index, action)| (*index, action)).collect();
    if writes.is_empty() {
        return Ok(());
    }
    context.check_hub_cache_is_current().await?;
    for index in writes.keys() {
        inventory.dropped.entry(candidates[*index].identity.clone()).or_default();
    }
    let mut states: BTreeMap<&Identity, &mut ObjectState> = inventory.dropped.iter_mut().collect();
    let tasks = candidates.iter_mut().enumerate().filter_map(|(index, candidate)| {
        let (action, state) = (writes.get(&index)?, states.remove(&candidate.identity)?);
        // Any action but a deletion decodes the object, which can be large.
        let size = candidate.object.as_ref().and_then(|object| object.body.as_ref()).map_or(0, |body| body.size());
        Some((size, Box::pin(prune_object(context, state, candidate, &planned_for[index], action))))
    });
    together(context, tasks).await.1
}

/// Carries out a disposal or a hand-over, and leaves in `candidate` what the next round plans from.
async fn prune_object(
    context: &ReconcileContext<'_>,
    state: &mut ObjectState,
    candidate: &mut Candidate,
    planned_for: &Dropped,
    action: &Action,
) -> Result<(), ReconcileError> {
    context.pass.time_slice.check()?;
    context.check_current().await?;
    let (Some(informer), Some(object)) = (candidate.informer.clone(), candidate.object.clone()) else { return Ok(()) };
    // The earlier actions of this round took time, in which another Work may have come to list the object.
    if other_bundles(context, candidate, state, planned_for.disposal).as_ref() != Some(&planned_for.others) {
        return Ok(());
    }
    let mut client = ObjectClient { context, identity: &planned_for.identity, informer: &informer, state };
    let result = match action {
        Action::HandOver(work) => {
            let _in_flight = context.environment().begin_hand_over_to(work);
            disown(&client, &object, NewMark::Owner(work)).await
        }
        Action::Dispose(Disposal::Delete) => client.delete(object.uid()).await,
        Action::Dispose(Disposal::RemoveFields) => remove_fields(&client, &object).await,
        Action::Dispose(Disposal::Retain(_)) => disown(&client, &object, NewMark::Retained).await,
        Action::Dispose(Disposal::Orphan) => disown(&client, &object, NewMark::None).await,
        _ => return Ok(()),
    };
    if result.is_ok() {
        context.pass.time_slice.note_write();
    }
    let failure = match result {
        Ok(_) if *action != Action::Dispose(Disposal::Delete) => {
            candidate.is_finished = true;
            return Ok(());
        }
        Ok(terminating) => {
            candidate.object = terminating;
            None
        }
        Err(ObjectError::Conflict) => match client.get().await {
            Ok(latest) => {
                candidate.object = latest;
                candidate.conflicts.count(Some(&object), candidate.object.as_ref())
            }
            Err(error) => Some(error.into_message()?),
        },
        Err(error) => Some(error.into_message()?),
    };
    if let Some(message) = failure {
        state.note_failure(Operation::Remove, message);
    }
    candidate.update(context, state);
    Ok(())
}

/// Replaces the Work's marks. A suspended object stays stopped, and keeps the values that its next owner resumes it to.
async fn disown(client: &ObjectClient<'_>, object: &Object, mark: NewMark<'_>) -> Result<Option<Object>, ObjectError> {
    let (identity, policy) = (client.identity, client.context.policy());
    let before = client.get_with_managed_fields(object.resource_version()).await?;
    let mut after = match mark {
        NewMark::Owner(_) => before.clone(),
        NewMark::None | NewMark::Retained => managers::release(&before, &policy.field_manager),
    };
    policy.marks.erase(&mut after);
    pointer::unannotate(&mut after, annotations::HASH);
    pointer::unannotate(&mut after, annotations::KEPT_FIELDS);
    let mut next_owner = None;
    match mark {
        NewMark::None => {}
        NewMark::Retained => policy.marks.stamp_retained(&mut after, identity, &client.context.work.owner),
        NewMark::Owner(work) => {
            policy.marks.stamp(&mut after, identity, &policy.marks.owner(work));
            next_owner = Some(work.name());
        }
    }
    let object = client.patch(&before, &after, &policy.field_manager).await?;
    tracing::info!(kind = %identity.kind, object = identity.key.to_string(), next_owner, "left an object on the member");
    Ok(Some(object))
}

/// Applying an empty manifest removes each field that no other field manager has set.
async fn remove_fields(client: &ObjectClient<'_>, object: &Object) -> Result<Option<Object>, ObjectError> {
    let (identity, context) = (client.identity, client.context);
    let metadata =
        json!({"name": identity.key.name(), "uid": object.uid(), "resourceVersion": object.resource_version()});
    let api_version = client.informer.resource().api_version();
    let mut empty = json!({"apiVersion": api_version, "kind": identity.kind.name(), "metadata": metadata});
    // The mark stays until the last request, so that a crash before that request leaves the object ours.
    context.policy().marks.stamp(&mut empty, identity, &context.work.owner);
    let field_manager = &context.policy().field_manager;
    let request =
        Request::Apply { key: &identity.key, body: &empty, field_manager, force: true, mode: WriteMode::Store };
    let emptied = client.accept_reply(client.send(request).await?)?;
    disown(client, &emptied, NewMark::None).await
}

/// Finds out, for each manifest whose refusal is untested, whether dropped objects are the only cause.
pub(super) async fn dry_run(
    context: &ReconcileContext<'_>,
    inventory: &mut Inventory,
    candidates: &[Candidate],
    unapplied: &mut [Unapplied],
) -> Result<(), ReconcileError> {
    if unapplied.iter().all(|manifest| manifest.cause != UnappliedCause::Untested) {
        return Ok(());
    }
    let mut dropped = Vec::new();
    for candidate in candidates.iter().filter(|candidate| has_exclusive_values(&candidate.identity.kind)) {
        let Candidate { identity, informer: Some(informer), .. } = candidate else { continue };
        let reply = context.send(informer.resource(), Request::Get(&identity.key)).await?;
        dropped.extend(reply.ok().and_then(|body| serde_json::from_slice(&body).ok()).map(|live| (identity, live)));
    }
    for manifest in unapplied.iter_mut().filter(|manifest| manifest.cause == UnappliedCause::Untested) {
        manifest.cause = UnappliedCause::Other;
        let Some(listed) = inventory.listed.iter_mut().find(|listed| listed.declared.identity == manifest.identity)
        else {
            continue;
        };
        manifest.cause = cause_of_refusal(context, listed, &dropped).await?;
        if let Some(failure) = listed.state.failure_mut(Operation::Apply) {
            failure.is_diagnosed = manifest.cause == UnappliedCause::Other;
        }
    }
    Ok(())
}

/// Tries the manifest without the values that dropped objects hold, such as a node port.
async fn cause_of_refusal(
    context: &ReconcileContext<'_>,
    ListedObject { declared, claim, state }: &ListedObject,
    dropped: &[(&Identity, Value)],
) -> Result<UnappliedCause, ReconcileError> {
    let (identity, policy) = (&declared.identity, context.policy());
    let (Ok(Desired { mut body, .. }), Some(claim)) = (declared.desired(policy, &context.source.spec), claim) else {
        return Ok(UnappliedCause::Other);
    };
    let mut blockers = Vec::new();
    for (old, live) in dropped.iter().filter(|(old, _)| old.kind == identity.kind) {
        if remove_values_held_by(&identity.kind, live, &mut body, state.uid().is_some()) {
            blockers.push((*old).clone());
        }
    }
    if blockers.is_empty() {
        return Ok(UnappliedCause::Other);
    }
    policy.marks.stamp(&mut body, identity, &context.work.owner);
    let field_manager = &policy.field_manager;
    let request =
        Request::Apply { key: &identity.key, body: &body, field_manager, force: true, mode: WriteMode::DryRun };
    let reply = context.send(claim.informer.resource(), request).await?;
    Ok(if reply.is_ok() { UnappliedCause::BlockedBy(blockers) } else { UnappliedCause::Other })
}

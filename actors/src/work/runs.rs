//! Runs a Job or Pod exactly once for each version of its manifest, whenever the manager dies.
//!
//! A note on the hub cannot do that alone. If the note comes before the create, a crash between the two loses the run.
//! If the note comes after, a crash repeats a run whose object has gone meanwhile. So the object itself is the proof of
//! its run until the record has taken over:
//!
//! 1. The Work's record gets the object's id, as for any object.
//! 2. The object is created with [`RUN_FINALIZER`], so that no TTL, eviction or request can remove it.
//! 3. The record gets the run, before any object of another kind is written.
//! 4. The finalizer is removed. A Job with a TTL keeps it until the record has its result too.

use serde_json::{Value, json};

use super::{
    actor::WorkShared,
    context::{ObjectError, ReconcileContext, ReconcileError},
    inventory::{Inventory, ListedObject},
    member_api::{Request, WriteMode},
    object_client::ObjectClient,
    object_state::{ObjectState, Operation, RunState},
    observe::Observed,
    plan::{PlanInput, Subject},
    record::{self, RecordWriter},
};
use crate::{
    api::{Health, RUN_FINALIZER},
    client::Session,
    hub_api::{Run, RunResult, WorkRecord},
    informer::Object,
    object::{
        Live,
        identity::{Identity, Kind},
        metadata::Metadata,
        pointer,
    },
    rules::{
        health::{assess, has_finished},
        policy::Policy,
    },
};

/// Whether objects of this kind have their runs recorded.
pub(super) fn is_recorded_kind(policy: &Policy, kind: &Kind) -> bool {
    kind.runs_once() && !policy.dialect.reruns()
}

/// The record's run of the present manifest on this cluster.
pub(super) fn recorded_run<'a>(input: PlanInput<'a>, subject: Subject, state: &ObjectState) -> Option<&'a Run> {
    let run = input.record.runs.get(subject.id, input.cluster_id).filter(|_| !state.is_replaced())?;
    run.is_of(&subject.desired?.hash).then_some(run)
}

/// The run to record. `has_manifest` says that the object has, or had, the present manifest.
pub(super) fn observed_run(
    input: PlanInput,
    subject: Subject,
    state: &ObjectState,
    observed: &Observed,
    live: Option<&Live>,
    has_manifest: bool,
) -> Option<Run> {
    let kind = &subject.identity.kind;
    if !is_recorded_kind(input.policy, kind) {
        return None;
    }
    let is_ours = observed.found.as_ref().is_some_and(|found| found.ownership.is_ours());
    let live = live.filter(|_| is_ours).map(|live| &live.object);
    if state.is_replaced() && live.is_some_and(is_terminating) {
        return None;
    }
    let hash = match subject.desired.filter(|_| has_manifest) {
        Some(desired) => &desired.hash,
        None => input.policy.marks.hash(live?)?,
    };
    // Any other Job stays on the member and shows its result there, so storing that would be a needless write.
    let result = live.filter(|live| has_ttl(live)).and_then(|live| result_of(kind, live));
    Some(Run::new(hash, result))
}

/// `None` while the Job or Pod has not ended.
pub(super) fn result_of(kind: &Kind, live: &Value) -> Option<RunResult> {
    has_finished(kind.group(), kind.name(), live).then(|| match assess(kind, live, false).health {
        Health::Failed => RunResult::Failed,
        _ => RunResult::Succeeded,
    })
}

fn has_ttl(object: &Value) -> bool {
    !object["spec"]["ttlSecondsAfterFinished"].is_null()
}

pub(super) fn is_terminating(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

pub(super) fn has_finalizer(object: &Value) -> bool {
    object["metadata"]["finalizers"].as_array().is_some_and(|all| all.iter().any(|found| found == RUN_FINALIZER))
}

pub(super) fn metadata_has_finalizer(object: &Metadata) -> bool {
    object.rest().finalizers.iter().any(|found| found == RUN_FINALIZER)
}

pub(super) fn add_finalizer(body: &mut Value) {
    if !has_finalizer(body) {
        let mut finalizers = body["metadata"]["finalizers"].as_array().cloned().unwrap_or_default();
        finalizers.push(RUN_FINALIZER.into());
        pointer::set(body, "/metadata/finalizers", finalizers.into());
    }
}

/// Whether the object has the finalizer, and no result is still to come that a TTL could take away.
pub(super) fn can_lose_finalizer(kind: &Kind, live: &Value) -> bool {
    has_finalizer(live) && (!has_ttl(live) || is_terminating(live) || has_finished(kind.group(), kind.name(), live))
}

/// Stores the runs that this actor has seen, unless the record has them.
pub(super) async fn record(
    context: &ReconcileContext<'_>,
    writer: &mut RecordWriter,
    inventory: &Inventory,
) -> Result<(), ReconcileError> {
    let mut record = writer.stored(context.source).clone();
    record::add_runs(&mut record, inventory, context.session.cluster_id.as_deref());
    writer.store(context, record).await
}

/// Whether the object has a run that `record` lacks.
pub(super) fn is_unrecorded(listed: &ListedObject, record: &WorkRecord, cluster_id: Option<&str>) -> bool {
    let recorded = record.runs.get(listed.declared.id, cluster_id);
    match listed.state.run.as_deref() {
        Some(RunState::Started(run)) => recorded != Some(run),
        Some(RunState::Replaced) => recorded.is_some(),
        None => false,
    }
}

/// Call this only when the record has the runs. Each object comes with its index in [`Inventory::listed`].
pub(super) async fn remove_finalizers(
    context: &ReconcileContext<'_>,
    inventory: &mut Inventory,
    objects: Vec<(usize, Metadata)>,
) -> Result<(), ReconcileError> {
    for (index, object) in objects {
        let ListedObject { declared, claim: Some(claim), state } = &mut inventory.listed[index] else { continue };
        let mut client = ObjectClient { context, identity: &declared.identity, informer: &claim.informer, state };
        if client.state.retry_time(Operation::RemoveRunFinalizer).is_none() {
            remove_finalizer(&mut client, &object).await?;
            // The reply may show more than the removal, and no event will wake the actor for that.
            context.requeue.now();
        }
        if let Some(time) = client.state.retry_time(Operation::RemoveRunFinalizer) {
            context.requeue.at(time);
        }
    }
    Ok(())
}

/// The JSON patch that removes the finalizer, if the object has it.
fn finalizer_removal(object: &Metadata) -> Option<[Value; 3]> {
    let index = object.rest().finalizers.iter().position(|found| found == RUN_FINALIZER)?;
    let path = format!("/metadata/finalizers/{index}");
    // A new Job's status changes at once, so a precondition on the resourceVersion would nearly always fail.
    Some([
        json!({"op": "test", "path": "/metadata/uid", "value": object.uid()}),
        json!({"op": "test", "path": path, "value": RUN_FINALIZER}),
        json!({"op": "remove", "path": path}),
    ])
}

/// Whether any of the Work's objects can have the finalizer.
pub(super) fn may_have_finalizers(policy: &Policy, record: &WorkRecord) -> bool {
    record.kinds.iter().any(|kind| is_recorded_kind(policy, kind))
}

/// For a Work that is about to stop managing its objects, after which nobody would remove their finalizers.
pub(super) async fn release_all(work: &WorkShared, session: &Session, inventory: &Inventory) {
    let (api, policy) = (&work.environment.api, &work.member().runtime.policy);
    let listed = inventory.listed_objects().map(|listed| &listed.declared.identity);
    for Identity { kind, key } in listed.chain(inventory.dropped.keys()) {
        let is_reached = is_recorded_kind(policy, kind) && session.reaches(key.namespace());
        let Some(resource) = session.discovery.resolve(kind, None).ok().filter(|_| is_reached) else { continue };
        let Ok(Ok(reply)) = api.send(session, resource, Request::Get(key)).await else { continue };
        let is_ours = |object: &Metadata| policy.marks.true_owner(kind, object).as_deref() == Some(&*work.owner);
        let Some(operations) = Metadata::of_reply(&reply).filter(is_ours).as_ref().and_then(finalizer_removal) else {
            continue;
        };
        let request = Request::JsonPatch {
            key,
            operations: &operations,
            field_manager: &policy.field_manager,
            mode: WriteMode::Store,
        };
        if !matches!(api.send(session, resource, request).await, Ok(Ok(_))) {
            tracing::warn!(%kind, object = key.to_string(), finalizer = RUN_FINALIZER, "cannot remove a finalizer");
        }
    }
}

/// Returns the object if the finalizer was removed. Otherwise the object's state has the failure.
pub(super) async fn remove_finalizer(
    client: &mut ObjectClient<'_>,
    object: &Metadata,
) -> Result<Option<Object>, ReconcileError> {
    client.context.check_current().await?;
    let Some(operations) = finalizer_removal(object) else { return Ok(None) };
    let reply = client.send_patch(&operations, &client.context.policy().field_manager, WriteMode::Store).await?;
    let why = match client.accept_reply(reply) {
        Ok(object) => {
            client.state.clear_failure(Operation::RemoveRunFinalizer);
            return Ok(Some(object));
        }
        Err(ObjectError::Conflict) => "the object keeps changing".to_owned(),
        Err(error) => error.into_message()?,
    };
    client
        .state
        .note_failure(Operation::RemoveRunFinalizer, format!("cannot remove the finalizer {RUN_FINALIZER}: {why}"));
    Ok(None)
}

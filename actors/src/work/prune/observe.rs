//! Turns what a pass knows into the input of the prune plan.

use std::{collections::BTreeSet, time::Duration};

use serde_json::Value;

use super::{
    other_bundles::{idle_workloads_of_others, other_bundles},
    search::Candidate,
};
use crate::{
    api::{Health, OnDelete},
    hub_api::WorkRecord,
    informer::Object,
    object::identity::Identity,
    rules::suspend::can_be_server,
    rules::{
        order::{Rank, rank},
        prune::{
            Dropped, DroppedState, ListedWorkload, OtherBundles, Rollout, Unapplied, UnappliedCause, WorkHold,
            disposal::{Disposal, DisposalInput, OnDeleteRequests, RemovalCause, disposal},
            exclusive::has_exclusive_values,
            usage,
        },
        status::summary::{NotAppliedReason, ObjectReport, SuspendProgress},
        suspend::saved,
    },
    work::{
        context::{ReconcileContext, ReconcileError},
        inventory::{Declared, Inventory, ListedObject, ManifestProblem},
        object_client::ObjectClient,
        object_state::{ObjectState, Operation},
    },
};

/// How long the garbage collector may take to reach the Pods of a deleted workload.
const GARBAGE_COLLECTION_TIME: Duration = Duration::from_secs(60);

/// The manifests that have not reached the member. Drift does not count, since it came after a delivery.
pub(super) fn unapplied(inventory: &Inventory, reports: &[ObjectReport], candidates: &[Candidate]) -> Vec<Unapplied> {
    use NotAppliedReason::{ApplyFailed, Conflict, Pending, Waiting};
    let mut unapplied = Vec::new();
    for (ListedObject { declared, state, .. }, report) in inventory.listed.iter().zip(reports) {
        if !matches!(report.not_applied, Some(ApplyFailed | Conflict | Pending | Waiting)) {
            continue;
        }
        let kind = &declared.identity.kind;
        let may_be_blocked = has_exclusive_values(kind)
            && state.failure(Operation::Apply).is_some_and(|failure| !failure.is_diagnosed)
            && candidates.iter().any(|candidate| candidate.identity.kind == *kind);
        let cause = match report.not_applied {
            Some(Waiting) => UnappliedCause::Held,
            _ if may_be_blocked => UnappliedCause::Untested,
            _ => UnappliedCause::Other,
        };
        unapplied.push(Unapplied { identity: declared.identity.clone(), cause });
    }
    unapplied
}

/// The workloads that may need a dropped object: the Work's own, and those of other Works that have no Pod now.
pub(super) async fn workloads(
    context: &ReconcileContext<'_>,
    inventory: &mut Inventory,
    reports: &[ObjectReport],
    record: &WorkRecord,
    candidates: &[Candidate],
) -> Result<Vec<ListedWorkload>, ReconcileError> {
    let mut workloads = Vec::new();
    for (listed, report) in inventory.listed.iter_mut().zip(reports) {
        let kind = &listed.declared.identity.kind;
        let has_run = kind.runs_once() && !matches!(report.entry.health, Health::Progressing | Health::Suspended);
        if rank(kind) != Rank::Workload || has_run || listed.declared.is_hook() {
            continue;
        }
        let is_awaited = kind.rolls_out() && record.rollout.contains(listed.declared.id);
        let may_be_stopped = can_be_server(kind) && (context.suspended || report.suspension != SuspendProgress::Done);
        let live = if is_awaited || may_be_stopped { read_whole(context, listed).await? } else { None };
        let Declared { identity, manifest, .. } = &listed.declared;
        let rollout = live.as_ref().filter(|_| is_awaited).map(|live| Rollout {
            uid: live["metadata"]["uid"].as_str().unwrap_or_default().to_owned(),
            shows_old_pods: usage::shows_old_pods(&identity.kind, live),
        });
        let mut workload = ListedWorkload::new(identity.clone(), &manifest.json(), rollout);
        if let Some(template) = live.as_ref().and_then(saved::template) {
            workload.requires_to_resume = usage::required_by_pod(&template["spec"], identity.key.namespace());
        }
        workloads.push(workload);
    }
    let usable = candidates.iter().filter(|found| found.is_recorded && usage::pods_can_name(&found.identity.kind));
    let namespaces: BTreeSet<&str> = usable.map(|candidate| candidate.identity.key.namespace()).collect();
    if context.policy().protects_data && !namespaces.is_empty() {
        workloads.extend(idle_workloads_of_others(context, &namespaces));
    }
    Ok(workloads)
}

/// `None` if the object does not exist, or if it cannot be read, which its entry says already.
async fn read_whole(
    context: &ReconcileContext<'_>,
    listed: &mut ListedObject,
) -> Result<Option<Value>, ReconcileError> {
    let ListedObject { declared, claim: Some(claim), state } = listed else { return Ok(None) };
    let mut client = ObjectClient { context, identity: &declared.identity, informer: &claim.informer, state };
    match client.read_whole().await {
        Ok(object) => Ok(object.and_then(|object| object.parse().ok())),
        Err(error) => error.into_message().map(|_| None),
    }
}

/// One for each candidate.
pub(super) fn dropped(
    context: &ReconcileContext,
    inventory: &Inventory,
    candidates: &[Candidate],
    record: &WorkRecord,
) -> Result<Vec<Dropped>, ReconcileError> {
    let unrecorded = ObjectState::default();
    let mut dropped = Vec::with_capacity(candidates.len());
    for candidate in candidates {
        let object_state = inventory.dropped.get(&candidate.identity).unwrap_or(&unrecorded);
        let hold = hold(context, inventory, &candidate.identity);
        let state = state_of(context, candidate, object_state, hold);
        let disposal = disposal_of(context, candidate, object_state, record);
        let others = match state {
            DroppedState::Present { .. } => {
                other_bundles(context, candidate, object_state, disposal).ok_or(ReconcileError::NotKnownYet)?
            }
            _ => OtherBundles::default(),
        };
        let awaits_rollout = record.rollout.contains(candidate.id);
        let (identity, wave) = (candidate.identity.clone(), object_state.wave);
        dropped.push(Dropped { identity, wave, hold, awaits_rollout, state, disposal, others });
    }
    Ok(dropped)
}

fn state_of(
    context: &ReconcileContext,
    candidate: &Candidate,
    state: &ObjectState,
    hold: Option<WorkHold>,
) -> DroppedState {
    if !candidate.is_recorded {
        return DroppedState::Unrecorded;
    }
    if let Some(why) = &candidate.unreadable {
        return DroppedState::Failing(why.clone());
    }
    let Some(object) = &candidate.object else {
        let is_recent = state.gone_since().is_none_or(|since| since.elapsed() < GARBAGE_COLLECTION_TIME);
        return DroppedState::Deleted { uid: state.uid().unwrap_or_default().to_owned(), is_recent };
    };
    let rest = object.metadata.rest();
    // An object that is orphaned with the run finalizer could never be deleted.
    let is_finalizer_stuck = candidate.has_run_finalizer(context) && hold.is_none();
    if rest.deletion_timestamp.is_some() && !is_finalizer_stuck {
        return DroppedState::Terminating { finalizers: rest.finalizers };
    }
    let operation = if is_finalizer_stuck { Operation::RemoveRunFinalizer } else { Operation::Remove };
    let retry_time = state.retry_time(operation);
    if let Some(time) = retry_time {
        context.requeue.at(time);
    }
    match state.failure(operation) {
        Some(failure) if retry_time.is_some() => DroppedState::Failing(failure.message.clone()),
        _ if is_finalizer_stuck => DroppedState::Terminating { finalizers: rest.finalizers },
        _ => DroppedState::Present { has_finalizers: !rest.finalizers.is_empty() },
    }
}

fn disposal_of(
    context: &ReconcileContext,
    candidate: &Candidate,
    state: &ObjectState,
    record: &WorkRecord,
) -> Disposal {
    let source = context.source;
    // The status that `state` started from may be older than the object's last manifest.
    let is_recorded_orphan = record.orphans.contains(candidate.id) && !source.spec.names(&candidate.identity);
    disposal(DisposalInput {
        identity: &candidate.identity,
        cause: RemovalCause::of(source.meta.deleting),
        manifest: if is_recorded_orphan { Some(OnDelete::Orphan) } else { state.on_delete },
        live: candidate.object.as_ref().map(|object| requests_of(context, object)).unwrap_or_default(),
        work: source.spec.on_delete,
        orphan_all: source.orphans_all(),
        protects_data: context.policy().protects_data,
    })
}

/// Whether the object's own labels and annotations ask to keep it.
pub(super) fn requests_of(context: &ReconcileContext, object: &Object) -> OnDeleteRequests {
    let requests = OnDeleteRequests::read(&object.metadata.annotations(), &object.metadata.labels());
    if context.policy().protects_data { requests } else { requests.own_only() }
}

/// Why the Work's spec does not allow pruning this object now.
pub(super) fn hold(context: &ReconcileContext, inventory: &Inventory, identity: &Identity) -> Option<WorkHold> {
    let is_misspelt = |ListedObject { declared, .. }: &ListedObject| {
        matches!(declared.problem.as_deref(), Some(ManifestProblem::Unresolved(_)))
            && declared.identity.key.name() == identity.key.name()
    };
    if context.source.meta.deleting {
        None
    } else if inventory.blocked.is_some() {
        Some(WorkHold::ManifestsUnusable)
    } else if inventory.listed.iter().any(|listed| listed.declared.manifest.invalid.is_some()) {
        Some(WorkHold::ManifestNamesNoObject)
    } else if inventory.listed.iter().any(is_misspelt) {
        Some(WorkHold::KindMisspelt)
    } else {
        context.is_paused().then_some(WorkHold::Paused)
    }
}

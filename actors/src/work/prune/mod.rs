//! Removes the objects that a Work owns and no longer lists: observe, plan, execute, and again until the rest must wait.
//!
//! [`crate::rules::prune`] makes every decision. A deleted Work lists nothing, so its deletion takes this path too.

mod execute;
mod foresee;
mod mark_scan;
mod observe;
mod other_bundles;
mod pod_lists;
mod search;

use std::{collections::BTreeSet, time::Duration};

use tokio::time::Instant;

use self::search::{Candidate, Search};
pub(super) use self::{
    foresee::{Foreseen, foresee},
    mark_scan::{MarkScan, marked_kinds},
    other_bundles::{OtherListing, other_listing},
    pod_lists::{PodListCache, PodLists},
};
use super::{
    apply::apply_dropped,
    context::{ReconcileContext, ReconcileError},
    describe::{self, blank_entry, identify},
    inventory::Inventory,
    object_client::ObjectClient,
    object_state::Operation,
    plan::Subject,
};
use crate::{
    api::ManifestStatus,
    hub_api::WorkRecord,
    object::{identity::Kind, text::clip},
    rules::{
        manifest::timing::is_hook,
        prune::{Action, PruneInput, Wait, plan},
        status::summary::{Hold, ObjectReport},
    },
};

/// More than a wave with every rank of kinds needs, with its lists of Pods and a few lost races.
const MAX_ROUNDS: usize = 40;

/// Works that are deleted together can share a list of Pods that is up to this old.
const SHARED_LIST_AGE: Duration = Duration::from_secs(1);

/// Another hub's Work can have thousands of objects, and the status has no room set aside for them.
const MAX_UNRECORDED_ENTRIES: usize = 20;

#[derive(Default)]
pub(super) struct Pruned {
    /// The dropped objects that are still on the member.
    pub leaving: Vec<ObjectReport>,
    /// The first few objects that have the Work's mark and are not in its record.
    pub unrecorded: Vec<ObjectReport>,
    /// Why some kinds could not be searched.
    pub unsearched: Vec<String>,
    /// Kinds that the Work neither lists nor has any object of.
    pub finished_kinds: Vec<Kind>,
    /// Whether the Work is known to have no objects but the listed ones and those in `leaving`.
    pub is_complete: bool,
    /// Some dropped object is kept only because a gate is closed.
    pub is_behind_gate: bool,
    /// How many of `leaving` are kept for a delete hook.
    pub kept_for_hooks: usize,
}

impl Pruned {
    /// Whether anything is, or may be, left to remove.
    pub fn is_waiting(&self) -> bool {
        !self.leaving.is_empty() || !self.unsearched.is_empty()
    }

    pub fn waits_only_for_delete_hooks(&self) -> bool {
        self.is_complete && self.leaving.len() == self.kept_for_hooks
    }
}

/// `reports` are those of the listed manifests, in spec order. With `gate`, objects are only handed over.
pub(super) async fn prune(
    context: &ReconcileContext<'_>,
    inventory: &mut Inventory,
    reports: &[ObjectReport],
    record: &WorkRecord,
    gate: Option<&Hold>,
    pod_lists: &mut PodLists,
) -> Result<Pruned, ReconcileError> {
    let mut search = search::search(context, inventory, record).await?;
    let mut pruned = Pruned { leaving: std::mem::take(&mut search.past_runs), ..Pruned::default() };
    if search.candidates.is_empty() {
        pod_lists.clear();
    } else {
        execute::remove_run_finalizers(context, inventory, &mut search).await?;
        let waits = Box::pin(remove(context, inventory, &mut search, reports, record, gate, pod_lists)).await?;
        Box::pin(report_waits(context, inventory, record, waits, &mut pruned)).await?;
    }
    if search.has_lost_objects && end_backoff_of_refused_manifests(inventory) {
        // An object that has gone may be why they were refused, and then there is no failure to report.
        return Err(ReconcileError::PlanOutdated);
    }

    pruned.is_complete = search.is_complete && inventory.blocked.is_none();
    pruned.unsearched = std::mem::take(&mut search.failures);
    if context.source.meta.deleting {
        // A deletion must not finish while a kind is still being listed.
        return if search.is_complete || pruned.is_waiting() { Ok(pruned) } else { Err(ReconcileError::NotKnownYet) };
    }
    if inventory.blocked.is_none() {
        let is_in_use = |kind: &Kind| {
            inventory.listed.iter().any(|listed| listed.declared.identity.kind == *kind)
                || inventory.dropped.keys().any(|identity| identity.kind == *kind)
                || search.kinds_with_unrecorded_objects.contains(kind)
        };
        pruned.finished_kinds = search.searched.iter().filter(|kind| !is_in_use(kind)).cloned().collect();
        inventory.kinds.retain(|in_use| !pruned.finished_kinds.contains(&in_use.kind));
    }
    Ok(pruned)
}

/// Returns the candidates that remain, each with what it waits for.
async fn remove(
    context: &ReconcileContext<'_>,
    inventory: &mut Inventory,
    search: &mut Search,
    reports: &[ObjectReport],
    record: &WorkRecord,
    gate: Option<&Hold>,
    pod_lists: &mut PodLists,
) -> Result<Vec<(Candidate, Wait)>, ReconcileError> {
    // All that a deleted Work lists is its delete hooks, which replace nothing.
    let (reports, delete_hooks) = match context.source.meta.deleting {
        true => (&[][..], inventory.listed.iter().map(|listed| listed.declared.identity.clone()).collect()),
        false => (reports, Vec::new()),
    };
    let (gate, delete_hooks) = (gate.map(|hold| hold.message.as_str()), &delete_hooks);
    let mut unapplied = observe::unapplied(inventory, reports, &search.candidates);
    let workloads = observe::workloads(context, inventory, reports, record, &search.candidates).await?;
    // An edit needs a list of Pods from after its manifests were applied.
    let now = Instant::now();
    let shared_since = inventory.built_at.max(now.checked_sub(SHARED_LIST_AGE));
    let current_since = shared_since.filter(|_| context.source.meta.deleting).unwrap_or(now);

    let waves: BTreeSet<i32> = inventory.dropped.values().map(|state| state.wave).collect();
    for _ in 0..MAX_ROUNDS * waves.len().max(1) {
        let dropped = observe::dropped(context, inventory, &search.candidates, record)?;
        let listings = pod_lists.unexpired();
        let pods = listings.iter().map(|(namespace, list)| (namespace.clone(), list.view(current_since))).collect();
        let pods = context.policy().protects_data.then_some(&pods);
        let actions = plan(PruneInput {
            dropped: &dropped,
            gate,
            delete_hooks,
            unapplied: &unapplied,
            workloads: &workloads,
            pods,
        });

        let waits: Vec<(usize, Wait)> = actions.iter().filter_map(as_wait).collect();
        if waits.len() == actions.len() {
            let first_expiry = listings.values().map(|list| list.expires).min();
            match first_expiry.filter(|_| waits.iter().any(|(_, wait)| is_for_pods(wait))) {
                Some(expiry) => context.requeue.at(expiry),
                None => pod_lists.clear(),
            }
            return Ok(waits.into_iter().map(|(index, wait)| (search.candidates[index].clone(), wait)).collect());
        }
        for batch in actions.chunk_by(|(a, _), (b, _)| dropped[*a].position() == dropped[*b].position()) {
            for (index, action) in batch {
                match action {
                    Action::Wait(_) | Action::Dispose(_) | Action::HandOver(_) => {}
                    Action::ListPods(namespace) => pod_lists.refresh(context, namespace, current_since).await?,
                    Action::DryRunUnapplied => {
                        execute::dry_run(context, inventory, &search.candidates, &mut unapplied).await?;
                    }
                    Action::Forget => search.candidates[*index].is_finished = true,
                }
            }
            let outcome = execute::prune_together(context, inventory, &mut search.candidates, &dropped, batch).await;
            outcome.inspect_err(|_| search.forget_finished(inventory))?;
        }
        search.forget_finished(inventory);
    }
    Err(ReconcileError::RetryLater)
}

fn as_wait((index, action): &(usize, Action)) -> Option<(usize, Wait)> {
    match action {
        Action::Wait(wait) => Some((*index, wait.clone())),
        _ => None,
    }
}

/// No event announces the end of such a wait, since Pods are not watched.
fn is_for_pods(wait: &Wait) -> bool {
    matches!(wait, Wait::Pod(_) | Wait::OwnPod(_) | Wait::OldPodsOf(_) | Wait::PodsUnknown(_))
}

async fn report_waits(
    context: &ReconcileContext<'_>,
    inventory: &mut Inventory,
    record: &WorkRecord,
    waits: Vec<(Candidate, Wait)>,
    pruned: &mut Pruned,
) -> Result<(), ReconcileError> {
    let any_awaits_set = waits.iter().any(|(_, wait)| matches!(wait, Wait::NextSet(_)));
    for (candidate, wait) in waits {
        let mut report = report_wait(context, inventory, record, &candidate, &wait).await?;
        // An object that is to be handed over keeps the objects that it uses, and its Namespace.
        let awaits_set = any_awaits_set && matches!(wait, Wait::NextSet(_) | Wait::Pod(_) | Wait::Contents { .. });
        report.leaves_work_applied = awaits_set || matches!(wait, Wait::Resumption(_));
        pruned.is_behind_gate |= matches!(wait, Wait::Gate(_));
        pruned.kept_for_hooks += usize::from(matches!(wait, Wait::DeleteHook(_)));
        match wait {
            Wait::Unrecorded if pruned.unrecorded.len() >= MAX_UNRECORDED_ENTRIES => {}
            Wait::Unrecorded => pruned.unrecorded.push(report),
            _ => pruned.leaving.push(report),
        }
    }
    Ok(())
}

/// For as long as a dropped object stays, it is suspended and resumed with the Work's other objects.
async fn report_wait(
    context: &ReconcileContext<'_>,
    inventory: &mut Inventory,
    record: &WorkRecord,
    candidate: &Candidate,
    wait: &Wait,
) -> Result<ObjectReport, ReconcileError> {
    let Candidate { identity, id, version, .. } = candidate;
    let message = Some(clip(wait.to_string()));
    let Some(state) = inventory.dropped.get_mut(identity).filter(|_| *wait != Wait::Unrecorded) else {
        let entry = ManifestStatus { message, ..blank_entry(identity, version) };
        return Ok(ObjectReport { entry, ..ObjectReport::default() });
    };
    context.requeue.with_backoff();
    let mut report = match (&candidate.informer, &candidate.object, wait) {
        (Some(informer), Some(object), _) => {
            let mut client = ObjectClient { context, identity, informer, state };
            let is_hook = context.policy().protects_data && is_hook(&object.metadata.annotations());
            let subject = Subject { identity, id: *id, desired: None, is_hook };
            apply_dropped(&mut client, context.plan_input(record), subject, object).await?
        }
        (_, _, Wait::Member(why)) => describe::unreadable(state, context.suspended, why),
        _ => ObjectReport::missing(),
    };
    report.entry.message = message;
    identify(&mut report.entry, identity, version, state);
    Ok(report)
}

/// Returns whether the member has refused any manifest.
fn end_backoff_of_refused_manifests(inventory: &mut Inventory) -> bool {
    let mut is_any_refused = false;
    for failure in inventory.listed.iter_mut().filter_map(|listed| listed.state.failure_mut(Operation::Apply)) {
        failure.retry.reset();
        is_any_refused = true;
    }
    is_any_refused
}

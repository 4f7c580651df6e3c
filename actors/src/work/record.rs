//! Keeps a Work's [`WorkRecord`] on the hub: what must outlive a crash.
//!
//! The record grows before the member is changed, and shrinks after objects have gone. Its writes are never
//! rate-limited or trimmed, unlike those of the status. A new Work's record goes in the same request as its finalizer.

use std::borrow::Cow;

use super::{
    actor::WorkShared,
    context::{ReconcileContext, ReconcileError},
    hook_run,
    inventory::{Inventory, ListedObject},
    object_state::RunState,
    plan::{ForbiddenKinds, PlanInput},
    prune::{self, Pruned},
};
use crate::{
    api::{OnDelete, WorkStatus},
    hub_api::{ObjectId, ObjectSet, OwnWrite, WorkRecord, WorkSource},
    object::identity::Kind,
    rules::sequence::run::HookRun,
};

/// The stored record, with all that this pass may do. `changed_workloads` is `None` if those are not known yet.
pub(super) fn extended(
    input: PlanInput,
    inventory: &Inventory,
    forbidden: &ForbiddenKinds,
    changed_workloads: Option<Vec<ObjectId>>,
) -> Result<WorkRecord, ReconcileError> {
    let mut record = input.record.clone();
    if input.source.meta.deleting && inventory.listed.is_empty() {
        return Ok(record);
    }
    let kinds = kinds_in_use(inventory, forbidden);
    if !kinds.iter().all(|kind| record.kinds.contains(kind)) {
        record.kinds = kinds;
    }
    if !input.policy.protects_data {
        return Ok(record);
    }
    // The release 0.1.0 recorded no objects. Its statuses name them, so an upgrade need not write each Work.
    let is_new =
        |listed: &ListedObject| !listed.state.is_uid_from_status && !record.objects.contains(listed.declared.id);
    if inventory.listed_objects().any(is_new) {
        record.objects = record.objects.iter().chain(inventory.ids()).collect();
    }
    if input.source.meta.deleting {
        return Ok(record);
    }

    let listed: ObjectSet = inventory.listed_objects().map(|listed| listed.declared.id).collect();
    let asks_to_orphan = inventory.listed_objects().filter(|listed| listed.state.on_delete == Some(OnDelete::Orphan));
    let dropped_orphans = record.orphans.iter().filter(|id| !listed.contains(*id));
    record.orphans = dropped_orphans.chain(asks_to_orphan.map(|listed| listed.declared.id)).collect();

    let dropped: Vec<ObjectId> =
        record.objects.iter().chain(inventory.ids()).filter(|id| !listed.contains(*id)).collect();
    if !dropped.is_empty() {
        let changed = changed_workloads.ok_or(ReconcileError::NotKnownYet)?;
        if !changed.is_empty() {
            record.rollout = record.rollout.iter().chain(changed).chain(dropped).collect();
        }
    }
    add_runs(&mut record, inventory, input.cluster_id);
    Ok(record)
}

pub(super) fn add_runs(record: &mut WorkRecord, inventory: &Inventory, cluster_id: Option<&str>) {
    for ListedObject { declared, state, .. } in inventory.listed_objects() {
        match state.run.as_deref() {
            Some(RunState::Started(run)) => record.runs.insert(declared.id, cluster_id, run),
            Some(RunState::Replaced) => record.runs.retain(|id| id != declared.id),
            None => {}
        }
    }
}

/// `record` without the objects that have gone. An object of such a name may next be created by another hub.
pub(super) fn shrunk(
    record: &WorkRecord,
    inventory: &Inventory,
    forbidden: &ForbiddenKinds,
    pruned: &Pruned,
) -> WorkRecord {
    let mut record = record.clone();
    if !pruned.finished_kinds.is_empty() {
        record.kinds = kinds_in_use(inventory, forbidden);
    }
    let remaining: ObjectSet = inventory.ids().collect();
    // This does not wait for the pruning of other objects, or a Job that is listed again meanwhile would not run.
    if inventory.knows_all_listed_objects() {
        record.runs.retain(|id| remaining.contains(id));
    }
    if pruned.is_complete {
        let is_rollout_awaited =
            inventory.dropped.keys().any(|identity| record.rollout.contains(ObjectId::of(identity)));
        record.objects = record.objects.iter().filter(|id| remaining.contains(*id)).collect();
        record.orphans = record.orphans.iter().filter(|id| remaining.contains(*id)).collect();
        record.rollout = record.rollout.iter().filter(|id| is_rollout_awaited && remaining.contains(*id)).collect();
    }
    record
}

fn kinds_in_use(inventory: &Inventory, forbidden: &ForbiddenKinds) -> Box<[Kind]> {
    let mut kinds: Vec<Kind> = inventory.kinds.iter().map(|in_use| in_use.kind.clone()).collect();
    kinds.dedup();
    kinds.retain(|kind| !forbidden.contains_key(kind));
    kinds.into()
}

#[derive(Default)]
pub(super) struct RecordWriter {
    /// Our last write, until the hub's watch has delivered it.
    written: Option<Box<Written>>,
    /// Set while the hub refuses the record. No manifest is applied then, but suspension goes on.
    refusal: Option<Box<str>>,
    /// False for a Work that may come from a backup, until the member has been searched for its objects of every kind.
    knows_its_kinds: bool,
}

struct Written {
    write: OwnWrite,
    record: WorkRecord,
}

impl RecordWriter {
    /// A Work whose status has never named a UID is new, or comes from a backup or from Git.
    pub fn start_from(&mut self, stored: &WorkStatus) {
        self.knows_its_kinds = stored.manifests.iter().any(|entry| entry.uid.is_some());
    }

    pub fn catch_up(&mut self, source: &WorkSource) {
        self.written.take_if(|written| !written.write.is_newer_than(&source.meta));
    }

    /// What the hub has now.
    pub fn stored<'a>(&'a self, source: &'a WorkSource) -> &'a WorkRecord {
        self.written.as_ref().map_or(&source.record, |written| &written.record)
    }

    pub fn has_finalizer(&self, source: &WorkSource) -> bool {
        source.meta.has_finalizer || self.written.is_some()
    }

    pub fn refusal(&self) -> Option<&str> {
        self.refusal.as_deref()
    }

    /// Gives the Work its finalizer and this record, unless it has both.
    pub async fn store(&mut self, context: &ReconcileContext<'_>, record: WorkRecord) -> Result<(), ReconcileError> {
        let source = context.source;
        if self.has_finalizer(source) && record == *self.stored(source) {
            return Ok(());
        }
        // The write replaces the record whole, so it must not be based on an older record than another leader's.
        context.check_hub_cache_is_current().await?;
        let mut source = Cow::Borrowed(source);
        if self.written.is_some() && !source.meta.has_finalizer {
            // Adding the finalizer again would be conditional on a revision that our own write has outdated.
            source.to_mut().meta.has_finalizer = true;
        }
        let revision = context.work.call_hub(context.member().hub.store_record(&source, &record)).await?;
        self.written = Some(Box::new(Written { write: OwnWrite::new(revision), record }));
        Ok(())
    }

    /// The status of an outage replaces the one that shows that an earlier release has delivered the spec. So that fact is
    /// recorded first, or the hooks would run when the member is back.
    pub async fn keep_what_status_shows(
        &mut self,
        work: &WorkShared,
        source: &WorkSource,
    ) -> Result<(), ReconcileError> {
        let Some(run) = hook_run::after_upgrade(source, self.stored(source), None) else { return Ok(()) };
        let (hub, record) = (&work.member().hub, WorkRecord { hooks: Some(run.into()), ..self.stored(source).clone() });
        if !work.call_hub(hub.is_current(source)).await? {
            return Err(ReconcileError::RetryLater);
        }
        let revision = work.call_hub(hub.store_record(source, &record)).await?;
        self.written = Some(Box::new(Written { write: OwnWrite::new(revision), record }));
        Ok(())
    }

    /// Stores a new version of the run of hooks.
    pub async fn store_hooks(&mut self, context: &ReconcileContext<'_>, run: &HookRun) -> Result<(), ReconcileError> {
        let stored = self.stored(context.source);
        if stored.hooks.as_deref() == Some(run) {
            return Ok(());
        }
        let record = WorkRecord { hooks: Some(run.clone().into()), ..stored.clone() };
        Box::pin(self.store(context, record)).await
    }

    /// Stores a plan's record. The plan was made for [`Self::refusal`] as it was, and is outdated if that changes.
    pub async fn store_planned(
        &mut self,
        context: &ReconcileContext<'_>,
        record: WorkRecord,
    ) -> Result<(), ReconcileError> {
        let was_refused = self.refusal.is_some();
        self.refusal = match self.store(context, record).await {
            Ok(()) => None,
            Err(ReconcileError::Hub(error)) if error.is_final() && !error.is_overtaken() => {
                context.requeue.with_backoff();
                Some(format!("the hub refused the finalizer or the record, so nothing is applied: {error}").into())
            }
            Err(error) => return Err(error),
        };
        if self.refusal.is_some() == was_refused { Ok(()) } else { Err(ReconcileError::PlanOutdated) }
    }

    /// For a Work that finds its objects on the member with no status to explain them: adds to the record the kinds of
    /// all the objects with its mark, since its backup may not have known of some.
    pub async fn add_kinds_after_restore(
        &mut self,
        context: &ReconcileContext<'_>,
        inventory: &Inventory,
    ) -> Result<(), ReconcileError> {
        let found_own_object = inventory.listed.iter().any(|listed| listed.state.was_marked_at_first == Some(true));
        if self.knows_its_kinds || context.source.meta.deleting || !found_own_object || !context.policy().protects_data
        {
            return Ok(());
        }
        let mut kinds = Box::pin(prune::marked_kinds(context)).await?;
        let mut record = self.stored(context.source).clone();
        kinds.extend(record.kinds.iter().cloned());
        let has_new_kinds = kinds.len() > record.kinds.len();
        record.kinds = kinds.into_iter().collect();
        self.store(context, record).await?;
        self.knows_its_kinds = true;
        // The next pass watches the new kinds too.
        if has_new_kinds { Err(ReconcileError::PlanOutdated) } else { Ok(()) }
    }
}

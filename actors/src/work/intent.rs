//! Keeps a Work's [`WorkRecord`] on the hub. It grows before the member is changed, and shrinks afterwards.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    inventory::{Inventory, Listed},
    pass::{Halt, Pass},
    prune::{Pruned, changed_workloads},
    tend::Subject,
};
use crate::{
    hub_api::{HubError, ObjectId, ObjectSet, WorkRecord, WorkSource},
    object::identity::Kind,
};

/// Kinds that the member will not show, and why.
pub(super) type Forbidden = BTreeMap<Kind, String>;

/// The record that we wrote last and the revision of that write, until the hub's watch shows it.
#[derive(Default)]
pub(super) struct Intent(Option<Box<(u64, WorkRecord)>>);

impl Intent {
    pub fn catch_up(&mut self, source: &WorkSource) {
        self.0.take_if(|written| written.0 <= source.meta.revision);
    }

    pub fn recorded<'a>(&'a self, source: &'a WorkSource) -> &'a WorkRecord {
        self.0.as_ref().map_or(&source.record, |written| &written.1)
    }

    pub fn is_held(&self, source: &WorkSource) -> bool {
        source.meta.has_finalizer || self.0.is_some()
    }

    /// Of the kinds that are new. Recording one would hold up the Work's deletion for a search that cannot be made.
    /// None if that is not known yet.
    pub async fn forbidden(&self, pass: &Pass<'_>, inventory: &mut Inventory) -> Result<Option<Forbidden>, Halt> {
        let mut asked: BTreeSet<Kind> = self.recorded(pass.source).kinds.iter().cloned().collect();
        let mut forbidden = Forbidden::new();
        for Listed { identity, claim, memory, .. } in &mut inventory.listed {
            let Some(claim) = claim.as_ref().filter(|_| memory.uid.is_none() && asked.insert(identity.kind.clone()))
            else {
                continue;
            };
            match pass.look(&mut Subject { identity, informer: &claim.informer, memory }).await {
                Ok(Some(_)) => {}
                Ok(None) => return Ok(None),
                Err(miss) => drop(forbidden.insert(identity.kind.clone(), miss.into_message()?)),
            }
        }
        Ok(Some(forbidden))
    }

    /// The record with all that this pass may do. None if that is not known yet.
    pub async fn extended(
        &self,
        pass: &Pass<'_>,
        inventory: &mut Inventory,
        forbidden: &Forbidden,
    ) -> Result<Option<WorkRecord>, Halt> {
        let mut record = self.recorded(pass.source).clone();
        let kinds = kinds_of(inventory, forbidden);
        if !kinds.iter().all(|kind| record.kinds.contains(kind)) {
            record.kinds = kinds;
        }
        if !pass.policy.protects_data {
            return Ok(Some(record));
        }
        // An object whose UID the status has is known already, so an upgrade writes nothing for it.
        let is_new = |listed: &Listed| listed.memory.uid.is_none() && !record.objects.contains(listed.id);
        if inventory.listed_objects().any(is_new) {
            record.objects = record.objects.iter().chain(inventory.ids()).collect();
        }
        let dropped = dropped_ids(inventory, &record);
        if !dropped.is_empty() {
            let Some(changed) = changed_workloads(pass, inventory).await? else { return Ok(None) };
            if !changed.is_empty() {
                record.rollout = record.rollout.iter().chain(changed).chain(dropped.iter()).collect();
            }
        }
        Ok(Some(record))
    }

    /// The record without what has gone. An object of that name may next be created by another hub.
    pub fn shrunk(
        &self,
        source: &WorkSource,
        inventory: &Inventory,
        forbidden: &Forbidden,
        pruned: &Pruned,
    ) -> WorkRecord {
        let mut record = self.recorded(source).clone();
        if !pruned.finished_kinds.is_empty() {
            record.kinds = kinds_of(inventory, forbidden);
        }
        if pruned.is_complete {
            let remaining: ObjectSet = inventory.ids().collect();
            record.objects = record.objects.iter().filter(|id| remaining.contains(*id)).collect();
            let is_awaited = inventory.dropped.keys().any(|identity| record.rollout.contains(ObjectId::of(identity)));
            record.rollout = record.rollout.iter().filter(|id| is_awaited && remaining.contains(*id)).collect();
        }
        record
    }

    /// Makes the hub hold the Work and have this record, unless it does already.
    pub async fn store(&mut self, pass: &Pass<'_>, record: WorkRecord) -> Result<(), HubError> {
        if !self.is_held(pass.source) || record != *self.recorded(pass.source) {
            self.0 = Some(Box::new((pass.site.hub.store_record(pass.source, &record).await?, record)));
        }
        Ok(())
    }
}

fn kinds_of(inventory: &Inventory, forbidden: &Forbidden) -> Box<[Kind]> {
    let mut kinds: Vec<Kind> = inventory.kinds.iter().map(|in_use| in_use.kind.clone()).collect();
    kinds.dedup();
    kinds.retain(|kind| !forbidden.contains_key(kind));
    kinds.into()
}

/// The objects that the Work may have and does not list.
fn dropped_ids(inventory: &Inventory, record: &WorkRecord) -> ObjectSet {
    let listed: ObjectSet = inventory.listed_objects().map(|listed| listed.id).collect();
    record.objects.iter().chain(inventory.ids()).filter(|id| !listed.contains(*id)).collect()
}

//! Finds the objects that a Work has and does not list: those that it remembers, and those that bear its mark.

use std::{
    collections::{BTreeSet, HashSet},
    rc::Rc,
};

use tokio::time::Instant;

use crate::{
    client::Unresolved,
    hub_api::{ObjectId, WorkRecord},
    informer::{CacheRead, Informer, Object},
    object::identity::{Identity, Key, Kind, fingerprint},
    rules::{
        order::{Rank, rank},
        prune::{Wait, WorkHold},
        status::summary::Outcome,
    },
    work::{
        inventory::{Inventory, KindInUse, Problem},
        memory::Memory,
        pass::{Halt, Pass},
        tend::{Subject, Tenure, finish},
    },
};

/// An object that may have to be removed, as this pass last saw it.
#[derive(Clone)]
pub(super) struct Candidate {
    pub identity: Identity,
    pub id: ObjectId,
    pub version: String,
    /// None if the object's kind cannot be resolved.
    pub informer: Option<Rc<Informer>>,
    /// None if it has gone, or is `unreadable`.
    pub object: Option<Object>,
    /// Why the member does not show it.
    pub unreadable: Option<String>,
    /// If it is, [`Inventory::dropped`] has its memory.
    pub is_recorded: bool,
    pub baseless_conflicts: u32,
    pub is_finished: bool,
}

#[derive(Default)]
pub(super) struct Search {
    pub candidates: Vec<Candidate>,
    /// The entries of Jobs and Pods that have run and gone, and whose manifests may only be out of sight.
    pub remembered: Vec<Outcome>,
    /// The kinds that were searched to the end.
    pub searched: Vec<Kind>,
    /// Why other kinds could not be.
    pub failures: Vec<String>,
    /// Whether every kind was searched to the end.
    pub is_complete: bool,
    pub kinds_with_unrecorded_objects: BTreeSet<Kind>,
    /// An object that the Work had at the end of the last pass is no longer its own.
    pub has_lost_objects: bool,
}

impl Search {
    pub fn forget_finished(&mut self, inventory: &mut Inventory) {
        for finished in self.candidates.extract_if(.., |candidate| candidate.is_finished) {
            inventory.forget(&finished.identity, finished.object.is_none());
            self.has_lost_objects = true;
        }
    }
}

enum Lookup {
    Candidate(Box<Candidate>),
    /// The Work cannot have such an object.
    Nothing,
    NotKnownYet,
}

impl Pass<'_> {
    /// None if the member's state is not known yet.
    pub(super) async fn search(
        &self,
        inventory: &mut Inventory,
        recorded: &WorkRecord,
    ) -> Result<Option<Search>, Halt> {
        let mut search = Search::default();
        let Some(identities) = self.search_marks(inventory, &mut search) else { return Ok(None) };
        for identity in identities {
            let was_remembered = inventory.dropped.contains_key(&identity);
            let candidate = match self.look_at_dropped(inventory, &identity, recorded).await? {
                Lookup::Candidate(candidate) => Some(*candidate),
                Lookup::Nothing => None,
                Lookup::NotKnownYet => return Ok(None),
            };
            let may_exist =
                candidate.as_ref().is_some_and(|found| found.object.is_some() || found.unreadable.is_some());
            let is_gone = candidate.is_some() && !may_exist;
            let candidate = candidate.filter(|candidate| !candidate.is_finished);
            if (candidate.is_none() || is_gone)
                && let Some(outcome) = self.entry_to_remember(inventory, &identity)
            {
                search.remembered.push(outcome);
            } else if let Some(candidate) = candidate {
                search.kinds_with_unrecorded_objects.extend((!candidate.is_recorded).then_some(identity.kind));
                search.candidates.push(candidate);
            } else {
                inventory.forget(&identity, is_gone);
                search.has_lost_objects |= was_remembered;
            }
        }
        Ok(Some(search))
    }

    fn search_marks(&self, inventory: &mut Inventory, search: &mut Search) -> Option<BTreeSet<Identity>> {
        let named = inventory.listed.iter().filter(|listed| listed.manifest.flaw.is_none());
        let listed: HashSet<(&Kind, &str)> =
            named.map(|listed| (&listed.identity.kind, listed.identity.key.as_str())).collect();
        let mut found: BTreeSet<Identity> = inventory.dropped.keys().cloned().collect();
        let mut still_shown = Vec::new();
        for KindInUse { kind, registration } in &inventory.kinds {
            let sight = match registration.as_ref().map_err(|why| &**why) {
                Ok(registration) => registration.informer.marked_for(self.claimant.owner, self.session.incarnation),
                Err(why @ Unresolved::Group(_)) => CacheRead::Failing(why.to_string()),
                Err(_) => CacheRead::Known(Vec::new()),
            };
            match sight {
                CacheRead::Known(marked) => {
                    for object in marked.iter().filter(|object| !listed.contains(&(kind, object.key()))) {
                        let uid = fingerprint(object.uid());
                        if inventory.deleted_uids.contains(&uid) {
                            still_shown.push(uid);
                            continue;
                        }
                        let (marks, identity) =
                            (&self.policy.marks, Identity { kind: kind.clone(), key: Key::parse(object.key()) });
                        if marks.true_owner(kind, object).as_deref() == Some(&*self.persona.owner)
                            && (marks.is_sealed(object) || self.source.spec.names(&identity))
                        {
                            found.insert(identity);
                        }
                    }
                    search.searched.push(kind.clone());
                }
                // A listed kind's own entries say so already.
                CacheRead::Failing(_) if listed.iter().any(|(listed, _)| *listed == kind) => {}
                CacheRead::Failing(why) => search.failures.push(format!("any {kind}: {why}")),
                // A fresh change is reported without waiting for the list, whose end wakes the Work again.
                _ if self.fresh => {}
                _ => return None,
            }
        }
        if self.site.is_handing_over_to(&self.persona.key) {
            // An object is about to get this Work's mark, so no kind is known to be free of those.
            search.searched.clear();
            self.polls.set(true);
        } else {
            search.is_complete = search.searched.len() == inventory.kinds.len();
        }
        if search.is_complete {
            inventory.deleted_uids = still_shown;
        }
        Some(found)
    }

    async fn look_at_dropped(
        &self,
        inventory: &mut Inventory,
        identity: &Identity,
        recorded: &WorkRecord,
    ) -> Result<Lookup, Halt> {
        let id = ObjectId::of(identity);
        let remembered = inventory.dropped.get(identity);
        let may_exist = remembered.is_some_and(|memory| memory.uid.is_some() || memory.unsure);
        let is_recorded = !self.policy.protects_data
            || recorded.objects.contains(id)
            || remembered.is_some_and(Memory::knows_of_an_object)
            || self.source.meta.deleting && self.source.spec.names(identity);
        let mut candidate = Box::new(Candidate {
            identity: identity.clone(),
            id,
            version: "v1".to_owned(),
            informer: None,
            object: None,
            unreadable: None,
            is_recorded,
            baseless_conflicts: 0,
            is_finished: false,
        });
        let unreadable = |candidate: Box<Candidate>, why: String| match candidate.is_recorded {
            true => Lookup::Candidate(Box::new(Candidate { unreadable: Some(why), ..*candidate })),
            false => Lookup::Nothing,
        };
        let informer =
            match inventory.kind(&identity.kind).map(|in_use| in_use.registration.as_ref().map_err(|why| &**why)) {
                Some(Ok(registration)) => registration.informer.clone(),
                Some(Err(why @ Unresolved::Group(_))) => return Ok(unreadable(candidate, why.to_string())),
                // It went with its kind, or it is cluster-scoped on a limited member, where it is left as it is.
                _ => return Ok(Lookup::Nothing),
            };
        candidate.version.clone_from(&informer.resource().version);
        candidate.informer = Some(informer.clone());
        if !self.session.reaches(identity.key.namespace()) {
            return Ok(if may_exist {
                unreadable(candidate, Problem::OutOfReach.to_string())
            } else {
                Lookup::Nothing
            });
        }

        let (is_new, mut unrecorded) = (remembered.is_none(), Memory::default());
        let memory = if is_recorded { inventory.dropped.entry(identity.clone()).or_default() } else { &mut unrecorded };
        let mut subject = Subject { identity, informer: &informer, memory };
        candidate.object = match self.look(&mut subject).await {
            Ok(Some((object, _))) => object,
            Ok(None) => return Ok(Lookup::NotKnownYet),
            Err(miss) => return Ok(unreadable(candidate, miss.into_message()?)),
        };
        if let Some(object) = candidate.object.as_ref().filter(|_| is_new) {
            // Its manifest is forgotten, and the object has the annotations of the last one that was applied.
            subject.memory.on_delete = self.requests_of(object).on(self.cause());
        }
        self.update_candidate(&mut candidate, subject.memory);
        Ok(Lookup::Candidate(candidate))
    }

    /// Notes whether there is anything left to do for the object as the candidate now has it.
    pub(super) fn update_candidate(&self, candidate: &mut Candidate, memory: &mut Memory) {
        let Candidate { identity, informer: Some(informer), object, .. } = &*candidate else { return };
        let Some(object) = object else {
            let may_have_pods = rank(&identity.kind) == Rank::Workload && identity.kind.as_str() != "Pod";
            candidate.is_finished = !(may_have_pods && memory.uid.is_some());
            memory.trouble_mut().gone_since.get_or_insert_with(Instant::now);
            return;
        };
        let tenure = self.tenure(&Subject { identity, informer, memory }, &object.metadata);
        let is_terminating = object.metadata.rest().deletion_timestamp.is_some();
        let is_awaited = self.policy.dialect.awaits_deletion() && !self.source.orphans_all();
        if matches!(tenure, Tenure::Ours { .. }) && (is_awaited || !is_terminating) {
            memory.uid = Some(object.uid().into());
        } else {
            candidate.is_finished = true;
        }
    }

    /// Forgetting a Job that has run, while its manifest is only out of sight, would run it again.
    fn entry_to_remember(&self, inventory: &Inventory, identity: &Identity) -> Option<Outcome> {
        let memory = inventory.dropped.get(identity).filter(|memory| memory.delivered.is_some())?;
        let hold = self.hold(inventory, identity).filter(|hold| *hold != WorkHold::Paused)?;
        let informer = &inventory.kind(&identity.kind)?.registration.as_ref().ok()?.informer;
        let mut outcome = Outcome::default();
        if let Some(last) = memory.final_entry(&identity.kind) {
            (outcome.entry.health, outcome.entry.status) = (last.health, last.status);
        }
        outcome.entry.message = Some(Wait::Work(hold).to_string());
        finish(&mut outcome, identity, &informer.resource().version, memory);
        Some(outcome)
    }
}

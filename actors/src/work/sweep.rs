//! Finds the objects that a Work owns and no longer lists, and deletes, orphans or hands over each.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashSet},
};

use super::{
    inventory::{Inventory, KindInUse, Listed, Problem},
    memory::Memory,
    pass::{Halt, Pass},
    requests::Miss,
    tend::{Subject, Tenure, finish},
};
use crate::{
    api::{OnDelete, annotations},
    client::Unresolved,
    informer::{Object, Sight},
    rules::{
        identity::{Identity, Key, Kind},
        order::{Rank, rank},
        pointer,
        removal::{self, Wishes},
        summary::Outcome,
    },
};

const MOST_TRIES: usize = 5;

#[derive(Default)]
pub(super) struct Swept {
    pub leaving: Vec<Outcome>,
    /// Why some kinds could not be searched.
    pub unswept: Vec<String>,
    /// Kinds that the Work neither lists nor has any object of.
    pub finished_kinds: Vec<Kind>,
}

/// What became of an object that is no longer listed.
enum Removal {
    Done,
    /// It is still there, or must stay in the status, for this reason.
    Waits(Option<Object>, String),
    /// It was deleted, and this is what is left of it.
    Deleted(Option<Object>),
    NotKnownYet,
}

impl Pass<'_> {
    /// None if the member's state is not known yet.
    pub(super) async fn sweep(&self, inventory: &mut Inventory) -> Result<Option<Swept>, Halt> {
        let mut swept = Swept::default();
        let Some((candidates, searched)) = self.search(inventory, &mut swept.unswept) else { return Ok(None) };
        let all_searched = searched.len() + swept.unswept.len() == inventory.kinds.len();
        let mut candidates: Vec<Identity> = candidates.into_iter().collect();
        candidates.sort_by_cached_key(|identity| Reverse(rank(&identity.kind)));
        let may_be_operator = candidates.iter().any(|identity| rank(&identity.kind) == Rank::Workload);

        let (mut all_known, mut custom_object_lingers) = (true, false);
        for identity in candidates {
            let remembered = inventory.dropped.contains_key(&identity);
            let waits_for_operator = may_be_operator && custom_object_lingers && !identity.kind.is_custom();
            let hold = self.hold(inventory, &identity).or(waits_for_operator.then_some(Hold::Operator));
            let Inventory { kinds, dropped, .. } = &mut *inventory;
            let ticket = kinds.iter().find(|in_use| in_use.kind == identity.kind).map(|in_use| &in_use.ticket);
            let memory = dropped.entry(identity.clone()).or_default();
            let informer = match ticket {
                Some(Ok(ticket)) => &ticket.informer,
                Some(Err(why)) if matches!(**why, Unresolved::Group(_)) => {
                    let why = why.to_string();
                    swept.leaving.push(waiting(self.unseen(memory, &why), why, &identity, "v1", memory));
                    continue;
                }
                // Its kind is gone, and it went with it.
                _ => {
                    dropped.remove(&identity);
                    continue;
                }
            };
            if !self.session.reaches(identity.key.namespace()) {
                if memory.uid.is_some() || memory.unsure {
                    let (why, version) = (Problem::OutOfReach.to_string(), &informer.resource().version);
                    swept.leaving.push(waiting(self.unseen(memory, &why), why, &identity, version, memory));
                } else {
                    dropped.remove(&identity);
                }
                continue;
            }
            let mut subject = Subject { identity: &identity, informer, memory };
            match self.retire(&mut subject, hold, remembered).await? {
                Retired::Gone => drop(dropped.remove(&identity)),
                Retired::Stays(outcome) => {
                    custom_object_lingers |= identity.kind.is_custom();
                    swept.leaving.push(*outcome);
                }
                Retired::NotKnownYet => all_known = false,
            }
        }
        let in_use = |kind: &Kind| {
            inventory.listed.iter().any(|listed| listed.identity.kind == *kind)
                || inventory.dropped.keys().any(|identity| identity.kind == *kind)
        };
        if inventory.blocked.is_none() {
            swept.finished_kinds = searched.into_iter().filter(|kind| !in_use(kind)).collect();
        }
        // A deletion must not finish while a kind is still being listed.
        let undecided = self.source.record.deleting && !all_searched && swept.leaving.is_empty();
        Ok(Some(swept).filter(|_| all_known && !undecided))
    }

    /// The objects that may be left over, and the kinds that were searched to the end.
    fn search(&self, inventory: &Inventory, unswept: &mut Vec<String>) -> Option<(BTreeSet<Identity>, Vec<Kind>)> {
        let names_an_object = |listed: &&Listed| listed.manifest.flaw.is_none();
        let listed: HashSet<(&Kind, &str)> = inventory
            .listed
            .iter()
            .filter(names_an_object)
            .map(|listed| (&listed.identity.kind, listed.identity.key.as_str()))
            .collect();
        let mut candidates: BTreeSet<Identity> = inventory.dropped.keys().cloned().collect();
        let mut searched = Vec::new();
        for KindInUse { kind, ticket } in &inventory.kinds {
            let sight = match ticket.as_ref().map_err(|why| &**why) {
                Ok(ticket) => ticket.informer.marked_for(self.claimant.owner, self.session.incarnation),
                Err(why @ Unresolved::Group(_)) => Sight::Failing(why.to_string()),
                Err(_) => Sight::Known(Vec::new()),
            };
            match sight {
                Sight::Known(marked) => {
                    let ours = |object: &_| {
                        self.policy.marks.true_owner(kind, object).as_deref() == Some(&*self.persona.owner)
                            && (self.policy.marks.is_sealed(object) || self.source.spec.names(kind, object))
                    };
                    let unlisted =
                        marked.iter().filter(|object| !listed.contains(&(kind, object.key())) && ours(object));
                    candidates
                        .extend(unlisted.map(|object| Identity { kind: kind.clone(), key: Key::parse(object.key()) }));
                    searched.push(kind.clone());
                }
                // A listed kind's own entries say so already.
                Sight::Failing(_) if listed.iter().any(|(listed, _)| *listed == kind) => {}
                Sight::Failing(why) => unswept.push(format!("any {kind}: {why}")),
                // A fresh change is reported without waiting for the list, whose end wakes the Work again.
                _ if self.fresh => {}
                _ => return None,
            }
        }
        Some((candidates, searched))
    }

    fn hold(&self, inventory: &Inventory, identity: &Identity) -> Option<Hold> {
        let misspelt = |listed: &Listed| {
            matches!(listed.problem.as_deref(), Some(Problem::Unresolved(_)))
                && listed.identity.key.name() == identity.key.name()
        };
        if self.source.record.deleting {
            None
        } else if inventory.blocked.is_some() {
            Some(Hold::Doubt("it is kept until the Work's manifests can be used"))
        } else if inventory.listed.iter().any(|listed| listed.manifest.flaw.is_some()) {
            Some(Hold::Doubt("it is kept while a manifest names no object, since that may be its own"))
        } else if inventory.listed.iter().any(misspelt) {
            Some(Hold::Doubt("it is kept while a manifest of the same name has a kind that is not served"))
        } else {
            self.source.spec.paused.then_some(Hold::Paused)
        }
    }

    async fn retire(&self, subject: &mut Subject<'_>, hold: Option<Hold>, remembered: bool) -> Result<Retired, Halt> {
        let mut outcome = Outcome::default();
        let (object, why) = match self.remove(subject, hold, remembered).await {
            Ok(Removal::Done | Removal::Deleted(_)) => return Ok(Retired::Gone),
            Ok(Removal::NotKnownYet) => return Ok(Retired::NotKnownYet),
            Ok(Removal::Waits(object, why)) => (object, why),
            Err(miss) => {
                let why = miss.into_message()?;
                outcome = self.unseen(subject.memory, &why);
                (None, why)
            }
        };
        self.polls.set(true);
        // For as long as it stays, it is suspended and resumed with the rest.
        if object.is_some() {
            match self.tend(subject, object, None).await {
                Ok(Some((tended, _))) => outcome = tended,
                Ok(None) => return Ok(Retired::NotKnownYet),
                Err(miss) => outcome = self.unseen(subject.memory, &miss.into_message()?),
            }
        } else if let Some(last) = subject.memory.final_entry(&subject.identity.kind) {
            (outcome.entry.health, outcome.entry.status) = (last.health, last.status);
        }
        let version = &subject.informer.resource().version;
        Ok(Retired::Stays(Box::new(waiting(outcome, why, subject.identity, version, subject.memory))))
    }

    async fn remove(&self, subject: &mut Subject<'_>, hold: Option<Hold>, remembered: bool) -> Result<Removal, Miss> {
        let Some((mut object, _)) = self.look(subject).await? else { return Ok(Removal::NotKnownYet) };
        let mut baseless_conflicts = 0;
        for _ in 0..MOST_TRIES {
            let Some(found) =
                object.take().filter(|found| matches!(self.tenure(subject, &found.metadata), Tenure::Ours { .. }))
            else {
                // Forgetting a Job that has run, while its manifest is only out of sight, would run it again.
                return Ok(match hold {
                    Some(Hold::Doubt(why)) if subject.memory.delivered.is_some() => {
                        Removal::Waits(None, why.to_owned())
                    }
                    _ => Removal::Done,
                });
            };
            let rest = found.metadata.rest();
            if rest.deletion_timestamp.is_some() && !self.policy.conventions.awaits_deletion() {
                return Ok(Removal::Done);
            }
            let failure = subject.memory.trouble().map(|trouble| &trouble.removal);
            let why = match hold {
                _ if rest.deletion_timestamp.is_some() && rest.finalizers.is_empty() => {
                    Some("it is terminating".to_owned())
                }
                _ if rest.deletion_timestamp.is_some() => {
                    Some(format!("it is held by the finalizers {}", rest.finalizers.join(", ")))
                }
                Some(hold) => Some(hold.explain().to_owned()),
                None => failure.and_then(|failure| {
                    self.wake_at(failure.retry.pending()?);
                    failure.message.clone()
                }),
            };
            if let Some(why) = why {
                return Ok(Removal::Waits(Some(found), why));
            }
            self.check_current().await?;
            match self.dispose(subject, &found, remembered).await {
                Ok(Removal::Deleted(remains)) => object = remains,
                Err(Miss::Stale) => {
                    object = Some(found);
                    if let Some(message) = self.look_again(subject, &mut object, &mut baseless_conflicts).await? {
                        subject.memory.trouble_mut().removal.note(message);
                    }
                }
                Err(Miss::Refused(message)) => {
                    subject.memory.trouble_mut().removal.note(message);
                    object = Some(found);
                }
                removal => return removal,
            }
        }
        Err(Halt::Later.into())
    }

    /// Deletes the object, orphans it, or hands it to another Work that lists it.
    async fn dispose(&self, subject: &mut Subject<'_>, object: &Object, remembered: bool) -> Result<Removal, Miss> {
        let Some(listers) = self.site.roster.all_listers(subject.identity) else {
            self.polls.set(true);
            return Ok(Removal::NotKnownYet);
        };
        let heir = listers.into_iter().find(|work| work.record.key != self.persona.key);
        if let Some(heir) =
            heir.as_ref().filter(|heir| !heir.record.held || !heir.kinds.contains(&subject.identity.kind))
        {
            let why = format!("it will be handed over once the Work {} has taken note of it", heir.record.key.name());
            return Ok(Removal::Waits(Some(object.clone()), why));
        }
        let counts = |key: &str| self.policy.protects_data || key == annotations::ON_DELETE;
        let wishes = Wishes {
            manifest: remembered.then_some(subject.memory.on_delete),
            live: removal::request(|key| object.metadata.annotation(key).filter(|_| counts(key))),
            protected: self.policy.protects_data && removal::holds_data(&subject.identity.kind),
            work: self.source.spec.on_delete,
        };
        if heir.is_none() && !self.source.orphans_all() && removal::fate(wishes) == OnDelete::Delete {
            return self.delete(subject, object.uid()).await.map(Removal::Deleted);
        }

        let whole = self.fetch(subject).await?.filter(|whole| whole.metadata == object.metadata);
        let live = whole.and_then(|whole| whole.body?.decode().ok()).ok_or(Miss::Stale)?.object;
        // A suspended object stays stopped, with what resumes it, for whoever has it next.
        let mut released = live.clone();
        self.policy.marks.erase(&mut released);
        pointer::unannotate(&mut released, annotations::HASH);
        if let Some(heir) = &heir {
            self.policy.marks.stamp(&mut released, subject.identity, &self.policy.marks.owner(&heir.record.key));
        }
        if released != live {
            self.edit(subject, &live, &released, &self.policy.field_manager).await?;
        }
        let heir = heir.as_ref().map(|heir| heir.record.key.name());
        tracing::info!(kind = %subject.identity.kind, object = subject.identity.key.to_string(), heir, "let go of an object");
        Ok(Removal::Done)
    }
}

/// Why an object is not removed yet.
#[derive(Clone, Copy)]
enum Hold {
    /// It may still be wanted.
    Doubt(&'static str),
    Paused,
    /// It may be part of the operator that has to finalize a custom object of the same Work.
    Operator,
}

impl Hold {
    fn explain(self) -> &'static str {
        match self {
            Self::Doubt(why) => why,
            Self::Paused => "it is kept while delivery is paused",
            Self::Operator => "it goes after the custom objects, whose operator may need it",
        }
    }
}

enum Retired {
    Gone,
    Stays(Box<Outcome>),
    NotKnownYet,
}

fn waiting(mut outcome: Outcome, why: String, identity: &Identity, version: &str, memory: &Memory) -> Outcome {
    outcome.entry.message = Some(crate::rules::refusal::clip(why));
    finish(&mut outcome, identity, version, memory);
    outcome
}

//! Turns what a pass knows into the input of the prune plan.

use std::{collections::BTreeSet, time::Duration};

use serde_json::Value;

use super::search::Candidate;
use crate::{
    api::Health,
    hub_api::{ObjectId, WorkRecord},
    informer::Object,
    object::identity::Identity,
    rules::{
        order::{Rank, rank},
        prune::{
            Dropped, ListedWorkload, OtherBundles, Rollout, State, Unapplied, UnappliedCause, WorkHold,
            disposal::{Cause, Disposal, DisposalInput, Requests, disposal},
            exclusive::has_exclusive_values,
            usage,
        },
        status::summary::{NotAppliedReason, Outcome},
    },
    work::{
        inventory::{Inventory, Listed, Problem},
        memory::Memory,
        pass::{Halt, Pass},
        tend::Subject,
    },
};

/// How long the garbage collector may take to reach the Pods of a deleted workload.
const GARBAGE_COLLECTION_TIME: Duration = Duration::from_secs(60);

/// The manifests that have not reached the member. Drift does not count, since it came after a delivery.
pub(super) fn unapplied(inventory: &Inventory, outcomes: &[Outcome], candidates: &[Candidate]) -> Vec<Unapplied> {
    let is_unapplied = |(_, outcome): &(&Listed, &Outcome)| {
        matches!(
            outcome.obstacle,
            Some(NotAppliedReason::ApplyFailed | NotAppliedReason::Conflict | NotAppliedReason::Pending)
        )
    };
    let describe = |(listed, _): (&Listed, &Outcome)| {
        let kind = &listed.identity.kind;
        let may_be_blocked = has_exclusive_values(kind)
            && listed.memory.refusal().is_some_and(|refusal| !refusal.is_diagnosed)
            && candidates.iter().any(|candidate| candidate.identity.kind == *kind);
        Unapplied {
            identity: listed.identity.clone(),
            cause: if may_be_blocked { UnappliedCause::Untested } else { UnappliedCause::Other },
        }
    };
    inventory.listed.iter().zip(outcomes).filter(is_unapplied).map(describe).collect()
}

/// The workloads that this pass is about to change. None if that is not known yet.
pub(in crate::work) async fn changed_workloads(
    pass: &Pass<'_>,
    inventory: &mut Inventory,
) -> Result<Option<Vec<ObjectId>>, Halt> {
    let mut changed = Vec::new();
    for listed in inventory.listed.iter_mut().filter(|listed| usage::rolls_out(&listed.identity.kind)) {
        let live = match pass.read_listed(listed).await? {
            Read::Object(live) => live,
            Read::Nothing => continue,
            Read::NotKnownYet => return Ok(None),
        };
        let desired = pass.policy.desired(&listed.manifest, &listed.identity, &pass.source.spec, listed.autoscaled);
        if desired.is_ok_and(|desired| pass.policy.marks.hash(&live) != Some(&desired.hash)) {
            changed.push(listed.id);
        }
    }
    Ok(Some(changed))
}

enum Read {
    Object(Value),
    /// It does not exist, or its entry says why it cannot be read.
    Nothing,
    NotKnownYet,
}

impl Pass<'_> {
    async fn read_listed(&self, listed: &mut Listed) -> Result<Read, Halt> {
        let Listed { identity, claim: Some(claim), memory, .. } = listed else { return Ok(Read::Nothing) };
        let mut subject = Subject { identity, informer: &claim.informer, memory };
        let object = match self.look(&mut subject).await {
            Ok(Some((Some(object), _))) if object.body.is_none() => self.fetch(&mut subject).await,
            Ok(Some((object, _))) => Ok(object),
            Ok(None) => return Ok(Read::NotKnownYet),
            Err(miss) => Err(miss),
        };
        let object = object.or_else(|miss| miss.into_message().map(|_| None))?;
        Ok(object.and_then(|object| object.parse().ok()).map_or(Read::Nothing, Read::Object))
    }

    /// None if one of them is not known yet.
    pub(super) async fn observe_workloads(
        &self,
        inventory: &mut Inventory,
        outcomes: &[Outcome],
        recorded: &WorkRecord,
        candidates: &[Candidate],
    ) -> Result<Option<Vec<ListedWorkload>>, Halt> {
        let mut workloads = Vec::new();
        for (listed, outcome) in inventory.listed.iter_mut().zip(outcomes) {
            let kind = &listed.identity.kind;
            let has_run = kind.runs_once() && !matches!(outcome.entry.health, Health::Progressing | Health::Suspended);
            if rank(kind) != Rank::Workload || has_run {
                continue;
            }
            let mut rollout = None;
            if usage::rolls_out(kind) && recorded.rollout.contains(listed.id) {
                match self.read_listed(listed).await? {
                    Read::Object(live) => {
                        let uid = live["metadata"]["uid"].as_str().unwrap_or_default().to_owned();
                        rollout =
                            Some(Rollout { uid, shows_old_pods: usage::shows_old_pods(&listed.identity.kind, &live) });
                    }
                    Read::Nothing => {}
                    Read::NotKnownYet => return Ok(None),
                }
            }
            workloads.push(ListedWorkload::new(listed.identity.clone(), &listed.manifest.json, rollout));
        }
        let nameable =
            candidates.iter().filter(|found| found.is_recorded && usage::pods_can_name(&found.identity.kind));
        let namespaces: BTreeSet<&str> = nameable.map(|candidate| candidate.identity.key.namespace()).collect();
        if self.policy.protects_data && !namespaces.is_empty() {
            workloads.extend(self.idle_workloads_of_others(&namespaces));
        }
        Ok(Some(workloads))
    }

    /// One for each candidate. None while it is not known what the member's other bundles list.
    pub(super) fn observe_dropped(
        &self,
        inventory: &Inventory,
        candidates: &[Candidate],
        recorded: &WorkRecord,
    ) -> Option<Vec<Dropped>> {
        let unrecorded = Memory::default();
        let observe = |candidate: &Candidate| {
            let memory = inventory.dropped.get(&candidate.identity).unwrap_or(&unrecorded);
            let (state, disposal) = (self.state_of(candidate, memory), self.disposal_of(candidate, memory));
            let others = match state {
                State::Present { .. } => self.other_bundles(candidate, memory, disposal)?,
                _ => OtherBundles::default(),
            };
            Some(Dropped {
                identity: candidate.identity.clone(),
                hold: self.hold(inventory, &candidate.identity),
                awaits_rollout: recorded.rollout.contains(candidate.id),
                state,
                disposal,
                others,
            })
        };
        candidates.iter().map(observe).collect()
    }

    fn state_of(&self, candidate: &Candidate, memory: &Memory) -> State {
        if !candidate.is_recorded {
            return State::Unrecorded;
        }
        if let Some(why) = &candidate.unreadable {
            return State::Failing(why.clone());
        }
        let Some(object) = &candidate.object else {
            let gone_since = memory.trouble().and_then(|trouble| trouble.gone_since);
            let is_recent = gone_since.is_none_or(|since| since.elapsed() < GARBAGE_COLLECTION_TIME);
            return State::Deleted { uid: memory.uid.as_deref().unwrap_or_default().to_owned(), is_recent };
        };
        let rest = object.metadata.rest();
        if rest.deletion_timestamp.is_some() {
            return State::Terminating { finalizers: rest.finalizers };
        }
        let removal = memory.trouble().map(|trouble| &trouble.removal);
        match removal.and_then(|removal| removal.retry.pending().zip(removal.message.clone())) {
            Some((retry, message)) => {
                self.wake_at(retry);
                State::Failing(message)
            }
            None => State::Present { has_finalizers: !rest.finalizers.is_empty() },
        }
    }

    fn disposal_of(&self, candidate: &Candidate, memory: &Memory) -> Disposal {
        disposal(DisposalInput {
            identity: &candidate.identity,
            cause: self.cause(),
            manifest: memory.on_delete,
            live: candidate.object.as_ref().map(|object| self.requests_of(object)).unwrap_or_default(),
            work: self.source.spec.on_delete,
            orphan_all: self.source.orphans_all(),
            protects_data: self.policy.protects_data,
        })
    }

    pub(super) fn cause(&self) -> Cause {
        Cause::of(self.source.meta.deleting)
    }

    pub(super) fn requests_of(&self, object: &Object) -> Requests {
        let requests = Requests::read(&object.metadata.annotations(), &object.metadata.labels());
        if self.policy.protects_data { requests } else { requests.own_only() }
    }

    pub(super) fn hold(&self, inventory: &Inventory, identity: &Identity) -> Option<WorkHold> {
        let is_misspelt = |listed: &Listed| {
            matches!(listed.problem.as_deref(), Some(Problem::Unresolved(_)))
                && listed.identity.key.name() == identity.key.name()
        };
        if self.source.meta.deleting {
            None
        } else if inventory.blocked.is_some() {
            Some(WorkHold::ManifestsUnusable)
        } else if inventory.listed.iter().any(|listed| listed.manifest.flaw.is_some()) {
            Some(WorkHold::ManifestNamesNoObject)
        } else if inventory.listed.iter().any(is_misspelt) {
            Some(WorkHold::KindMisspelt)
        } else {
            self.source.spec.paused.then_some(WorkHold::Paused)
        }
    }
}

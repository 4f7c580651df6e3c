//! The requests with which the prune plan's actions are carried out.

use serde_json::{Value, json};

use super::search::Candidate;
use crate::{
    api::annotations,
    client::Call,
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
        inventory::{Inventory, Listed},
        pass::{Halt, Pass},
        requests::Miss,
        tend::Subject,
    },
};

/// What an object shows after a Work has let go of it.
enum NewMark<'a> {
    None,
    Retained,
    Owner(&'a Key),
}

impl Pass<'_> {
    /// Carries out a disposal or a hand-over, and leaves in `candidate` what the next round plans from.
    pub(super) async fn execute(
        &self,
        inventory: &mut Inventory,
        candidate: &mut Candidate,
        planned_for: &Dropped,
        action: &Action,
    ) -> Result<(), Halt> {
        self.check_current().await?;
        let (Some(informer), Some(object)) = (candidate.informer.clone(), candidate.object.clone()) else {
            return Ok(());
        };
        let memory = inventory.dropped.entry(candidate.identity.clone()).or_default();
        // The earlier actions of this round took time, in which another Work may have come to list the object.
        if self.other_bundles(candidate, memory, planned_for.disposal).as_ref() != Some(&planned_for.others) {
            return Ok(());
        }
        let mut subject = Subject { identity: &planned_for.identity, informer: &informer, memory };
        let remains = match action {
            Action::HandOver(work) => {
                let _in_flight = self.site.begin_hand_over_to(work);
                self.let_go_of(&subject, &object, NewMark::Owner(work)).await
            }
            Action::Dispose(Disposal::Delete) => self.delete(&mut subject, object.uid()).await,
            Action::Dispose(Disposal::RemoveFields) => self.remove_fields(&subject, &object).await,
            Action::Dispose(Disposal::Retain(_)) => self.let_go_of(&subject, &object, NewMark::Retained).await,
            Action::Dispose(Disposal::Orphan) => self.let_go_of(&subject, &object, NewMark::None).await,
            _ => return Ok(()),
        };
        match remains {
            Ok(_) if *action != Action::Dispose(Disposal::Delete) => {
                candidate.is_finished = true;
                return Ok(());
            }
            Ok(remains) => candidate.object = remains,
            Err(Miss::Stale) => {
                match self.look_again(&mut subject, &mut candidate.object, &mut candidate.baseless_conflicts).await {
                    Ok(None) => {}
                    Ok(Some(complaint)) => subject.memory.trouble_mut().removal.note(complaint),
                    Err(miss) => subject.memory.trouble_mut().removal.note(miss.into_message()?),
                }
            }
            Err(miss) => subject.memory.trouble_mut().removal.note(miss.into_message()?),
        }
        self.update_candidate(candidate, memory);
        Ok(())
    }

    /// A suspended object stays stopped, with what resumes it, for whoever has it next.
    async fn let_go_of(
        &self,
        subject: &Subject<'_>,
        object: &Object,
        mark: NewMark<'_>,
    ) -> Result<Option<Object>, Miss> {
        let (marks, manager) = (&self.policy.marks, &self.policy.field_manager);
        let live = self.get_unabridged(subject, object.resource_version()).await?;
        let mut released = match mark {
            NewMark::Owner(_) => live.clone(),
            NewMark::None | NewMark::Retained => managers::release(&live, manager),
        };
        marks.erase(&mut released);
        pointer::unannotate(&mut released, annotations::HASH);
        let mut next_owner = None;
        match mark {
            NewMark::None => {}
            NewMark::Retained => marks.stamp_retained(&mut released, subject.identity, &self.persona.owner),
            NewMark::Owner(work) => {
                marks.stamp(&mut released, subject.identity, &marks.owner(work));
                next_owner = Some(work.name());
            }
        }
        let object = self.edit(subject, &live, &released, manager).await?;
        tracing::info!(kind = %subject.identity.kind, object = subject.identity.key.to_string(), next_owner, "let go of an object");
        Ok(Some(object))
    }

    /// Applying an empty manifest removes each field that no other manager has set.
    async fn remove_fields(&self, subject: &Subject<'_>, object: &Object) -> Result<Option<Object>, Miss> {
        let (identity, resource) = (subject.identity, subject.informer.resource());
        let metadata =
            json!({"name": identity.key.name(), "uid": object.uid(), "resourceVersion": object.resource_version()});
        let mut empty =
            json!({"apiVersion": resource.api_version(), "kind": identity.kind.name(), "metadata": metadata});
        // The mark stays until the last request, so that a crash before that leaves the object ours.
        self.policy.marks.stamp(&mut empty, identity, &self.persona.owner);
        let reply = self.send(|| self.forced_apply(subject.path(), &empty)).await?;
        let emptied = self.receive(subject, &reply.map_err(|error| subject.miss(&error))?)?;
        self.let_go_of(subject, &emptied, NewMark::None).await
    }

    fn forced_apply(&self, path: String, body: &Value) -> Call {
        Call::apply(path, body).query("fieldManager", &self.policy.field_manager).query("force", "true")
    }

    /// Finds out, for each manifest whose refusal is untested, whether dropped objects are its only cause.
    pub(super) async fn dry_run(
        &self,
        inventory: &mut Inventory,
        candidates: &[Candidate],
        unapplied: &mut [Unapplied],
    ) -> Result<(), Halt> {
        if unapplied.iter().all(|manifest| manifest.cause != UnappliedCause::Untested) {
            return Ok(());
        }
        let mut holders = Vec::new();
        for old in candidates.iter().filter(|candidate| has_exclusive_values(&candidate.identity.kind)) {
            let Candidate { identity, informer: Some(informer), .. } = old else { continue };
            let path = informer.resource().object(identity.key.namespace(), identity.key.name());
            let live = self.send(|| Call::get(&path)).await?.ok().and_then(|reply| serde_json::from_slice(&reply).ok());
            holders.extend(live.map(|live| (identity, live)));
        }
        for manifest in unapplied.iter_mut().filter(|manifest| manifest.cause == UnappliedCause::Untested) {
            manifest.cause = UnappliedCause::Other;
            let Some(listed) = inventory.listed.iter_mut().find(|listed| listed.identity == manifest.identity) else {
                continue;
            };
            manifest.cause = self.cause_of_refusal(listed, &holders).await?;
            listed.memory.trouble_mut().delivery.is_diagnosed = manifest.cause == UnappliedCause::Other;
        }
        Ok(())
    }

    async fn cause_of_refusal(&self, listed: &Listed, dropped: &[(&Identity, Value)]) -> Result<UnappliedCause, Halt> {
        let Listed { identity, manifest, autoscaled, .. } = listed;
        let desired = self.policy.desired(manifest, identity, &self.source.spec, *autoscaled);
        let (Ok(Desired { mut body, .. }), Some(claim)) = (desired, &listed.claim) else {
            return Ok(UnappliedCause::Other);
        };
        let mut blockers = Vec::new();
        for (old, live) in dropped.iter().filter(|(old, _)| old.kind == identity.kind) {
            if remove_values_held_by(&identity.kind, live, &mut body, listed.memory.uid.is_some()) {
                blockers.push((*old).clone());
            }
        }
        let path = claim.informer.resource().object(identity.key.namespace(), identity.key.name());
        if blockers.is_empty() {
            return Ok(UnappliedCause::Other);
        }
        self.policy.marks.stamp(&mut body, identity, &self.persona.owner);
        let reply = self.send(|| self.forced_apply(path.clone(), &body).query("dryRun", "All")).await?;
        Ok(if reply.is_ok() { UnappliedCause::BlockedBy(blockers) } else { UnappliedCause::Other })
    }
}

//! Removes the objects that a Work owns and no longer lists: observe, plan, execute, and again until the rest must wait.
//!
//! [`crate::rules::prune`] makes every decision.

mod execute;
mod mark_scan;
mod observe;
mod other_bundles;
mod pod_lists;
mod search;

use std::time::Duration;

use tokio::time::Instant;

use self::search::{Candidate, Search};
pub(crate) use self::{mark_scan::MarkScan, pod_lists::PodListCache};
pub(super) use self::{observe::changed_workloads, pod_lists::PodLists};
use super::{
    inventory::{Inventory, blank_entry},
    pass::{Halt, Pass},
    tend::{Subject, finish},
};
use crate::{
    api::{Health, ManifestStatus},
    hub_api::WorkRecord,
    object::{
        identity::{Identity, Kind},
        text::clip,
    },
    rules::{
        prune::{Action, Observed, Wait, plan},
        status::summary::{Outcome, join},
    },
};

/// More than a Work with every rank of kinds needs, with its lists of Pods and a few lost races.
const MOST_ROUNDS: usize = 40;

const SHARED_LIST_AGE: Duration = Duration::from_secs(1);

/// Another hub's Work can have thousands of objects, and the status has no room set aside for those.
const MOST_UNRECORDED_ENTRIES: usize = 20;

#[derive(Default)]
pub(super) struct Pruned {
    /// The entries of the objects that are still there.
    pub leaving: Vec<Outcome>,
    /// The first few objects that have the Work's mark and are not in its record.
    pub unrecorded: Vec<Outcome>,
    /// Why some kinds could not be searched.
    pub unsearched: Vec<String>,
    /// Kinds that the Work neither lists nor has any object of.
    pub finished_kinds: Vec<Kind>,
    /// Whether the Work is known to have no object but those that it lists and those that are leaving.
    pub is_complete: bool,
}

/// What one pass's pruning works with, besides the inventory.
pub(super) struct PruneInput<'a> {
    /// Of the listed manifests, in their order.
    pub outcomes: &'a [Outcome],
    pub recorded: &'a WorkRecord,
    pub pod_lists: &'a mut PodLists,
}

impl Pass<'_> {
    /// None if there is nothing to report yet. The Work is then woken again.
    pub(super) async fn prune(&self, inventory: &mut Inventory, input: PruneInput<'_>) -> Result<Option<Pruned>, Halt> {
        let Some(mut search) = self.search(inventory, input.recorded).await? else { return Ok(None) };
        let mut pruned = Pruned { leaving: std::mem::take(&mut search.remembered), ..Pruned::default() };
        if search.candidates.is_empty() {
            input.pod_lists.clear();
        } else {
            let Some(waits) = self.remove(inventory, &mut search, input).await? else { return Ok(None) };
            let awaits_set = waits.iter().any(|(_, wait)| matches!(wait, Wait::NextSet(_)));
            for (candidate, wait) in waits {
                let Some(mut outcome) = self.describe_wait(inventory, &candidate, &wait).await? else {
                    return Ok(None);
                };
                // An object that is to be handed over keeps what it uses, and the Namespace that it is in.
                outcome.awaits_set =
                    awaits_set && matches!(wait, Wait::NextSet(_) | Wait::Pod(_) | Wait::Contents { .. });
                match wait {
                    Wait::Unrecorded if pruned.unrecorded.len() >= MOST_UNRECORDED_ENTRIES => {}
                    Wait::Unrecorded => pruned.unrecorded.push(outcome),
                    _ => pruned.leaving.push(outcome),
                }
            }
        }
        if search.has_lost_objects && retry_refused_manifests(inventory) {
            // An object that has gone may be what they were refused for, and then there is no failure to report.
            self.wake_at(Instant::now());
            return Ok(None);
        }

        let in_use = |kind: &Kind| {
            inventory.listed.iter().any(|listed| listed.identity.kind == *kind)
                || inventory.dropped.keys().any(|identity| identity.kind == *kind)
                || search.kinds_with_unrecorded_objects.contains(kind)
        };
        if inventory.blocked.is_none() {
            pruned.finished_kinds = search.searched.iter().filter(|kind| !in_use(kind)).cloned().collect();
        }
        pruned.is_complete = search.is_complete && inventory.blocked.is_none();
        pruned.unsearched = search.failures;
        // A deletion must not finish while a kind is still being listed.
        let waits = !pruned.leaving.is_empty() || !pruned.unsearched.is_empty();
        let is_undecided = self.source.meta.deleting && !search.is_complete && !waits;
        Ok((!is_undecided).then_some(pruned))
    }

    /// Returns the candidates that remain, each with what it waits for.
    async fn remove(
        &self,
        inventory: &mut Inventory,
        search: &mut Search,
        PruneInput { outcomes, recorded, pod_lists }: PruneInput<'_>,
    ) -> Result<Option<Vec<(Candidate, Wait)>>, Halt> {
        let mut unapplied = observe::unapplied(inventory, outcomes, &search.candidates);
        let Some(workloads) = self.observe_workloads(inventory, outcomes, recorded, &search.candidates).await? else {
            return Ok(None);
        };
        // Works that are deleted together can share a list. An edit needs one from after it was applied.
        let now = Instant::now();
        let recently = inventory.built.max(now.checked_sub(SHARED_LIST_AGE)).filter(|_| self.source.meta.deleting);
        let current_since = recently.unwrap_or(now);

        for _ in 0..MOST_ROUNDS {
            let Some(dropped) = self.observe_dropped(inventory, &search.candidates, recorded) else { return Ok(None) };
            let listings = pod_lists.unexpired();
            let pods = listings.iter().map(|(namespace, list)| (namespace.clone(), list.view(current_since))).collect();
            let pods = self.policy.protects_data.then_some(&pods);
            let actions = plan(Observed { dropped: &dropped, unapplied: &unapplied, workloads: &workloads, pods });

            let waits: Vec<(usize, Wait)> = actions.iter().filter_map(as_wait).collect();
            if waits.len() == actions.len() {
                match listings.values().map(|list| list.expires).min().filter(|_| waits.iter().any(is_for_pods)) {
                    Some(expiry) => self.wake_at(expiry),
                    None => pod_lists.clear(),
                }
                let candidates = &search.candidates;
                return Ok(Some(waits.into_iter().map(|(index, wait)| (candidates[index].clone(), wait)).collect()));
            }
            for (index, action) in actions {
                match action {
                    Action::Wait(_) => {}
                    Action::ListPods(namespace) => pod_lists.refresh(self, &namespace, current_since).await?,
                    Action::DryRunUnapplied => self.dry_run(inventory, &search.candidates, &mut unapplied).await?,
                    Action::Forget => search.candidates[index].is_finished = true,
                    Action::Dispose(_) | Action::HandOver(_) => {
                        self.execute(inventory, &mut search.candidates[index], &dropped[index], &action).await?;
                    }
                }
            }
            search.forget_finished(inventory);
        }
        Err(Halt::Later)
    }

    /// None if the object's state is not known yet.
    async fn describe_wait(
        &self,
        inventory: &mut Inventory,
        candidate: &Candidate,
        wait: &Wait,
    ) -> Result<Option<Outcome>, Halt> {
        let Candidate { identity, version, .. } = candidate;
        let message = Some(clip(wait.to_string()));
        let Some(memory) = inventory.dropped.get_mut(identity).filter(|_| *wait != Wait::Unrecorded) else {
            let entry = ManifestStatus { message, ..blank_entry(identity, version) };
            return Ok(Some(Outcome { entry, ..Outcome::default() }));
        };
        self.polls.set(true);
        let mut outcome = match (&candidate.informer, &candidate.object, wait) {
            (Some(informer), Some(object), _) => {
                // For as long as it stays, it is suspended and resumed with the rest.
                let Some(outcome) = self.tend_dropped(&mut Subject { identity, informer, memory }, object).await?
                else {
                    return Ok(None);
                };
                outcome
            }
            (_, _, Wait::Member(why)) => self.unseen(memory, why),
            _ => gone(),
        };
        outcome.entry.message = message;
        finish(&mut outcome, identity, version, memory);
        Ok(Some(outcome))
    }
}

fn as_wait((index, action): &(usize, Action)) -> Option<(usize, Wait)> {
    match action {
        Action::Wait(wait) => Some((*index, wait.clone())),
        _ => None,
    }
}

/// No event announces the end of such a wait, since Pods are not watched.
fn is_for_pods((_, wait): &(usize, Wait)) -> bool {
    matches!(wait, Wait::Pod(_) | Wait::OwnPod(_) | Wait::OldPodsOf(_) | Wait::PodsUnknown(_))
}

fn gone() -> Outcome {
    let mut outcome = Outcome::default();
    outcome.entry.health = Health::Missing;
    outcome
}

/// Ends the back-off of each manifest that the member has refused. Returns whether there was one.
fn retry_refused_manifests(inventory: &mut Inventory) -> bool {
    let mut any = false;
    for listed in inventory.listed.iter_mut().filter(|listed| listed.memory.refusal().is_some()) {
        listed.memory.trouble_mut().delivery.retry.reset();
        any = true;
    }
    any
}

/// Names the objects that a deleted Work leaves behind, since its status goes with it.
pub(super) fn names(unrecorded: &[Outcome]) -> String {
    let identities = unrecorded.iter().map(|outcome| Identity::of_entry(&outcome.entry));
    join(identities.map(|identity| identity.to_string()))
}

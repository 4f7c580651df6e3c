//! Plans the pruning of the objects that a Work owns and no longer lists: `observed -> actions`.
//!
//! An object is deleted only when nothing may still need it. The Work actor carries out the actions and plans again,
//! until every object has gone or waits.
//!
//! Some facts cost a request, such as the Pods of a namespace. The plan asks for those with an action, so a Work makes
//! only the requests that its plan depends on.

pub(crate) mod disposal;
pub(crate) mod exclusive;
#[cfg(test)]
mod tests;
pub(crate) mod usage;
mod wait;

use std::{cell::OnceCell, cmp::Reverse, collections::BTreeMap};

pub(crate) use self::wait::{Wait, WorkHold};
use self::{
    disposal::{Disposal, RetainedFor},
    usage::Pods,
};
use super::order::{Rank, rank};
use crate::object::{
    identity::{Identity, Key, Kind},
    metadata::Metadata,
};

/// All that the plan depends on.
#[derive(Clone, Copy)]
pub(crate) struct PruneInput<'a> {
    pub dropped: &'a [Dropped],
    /// Set while a gate holds all the Work's changes. The text says for what the Work waits.
    pub gate: Option<&'a str>,
    /// The delete hooks that have yet to finish.
    pub delete_hooks: &'a [Identity],
    /// The manifests that have not reached the member. Any such manifest may replace a dropped object.
    pub unapplied: &'a [Unapplied],
    /// The Work's own workloads, and those workloads of other Works that may have no Pod to show which objects they
    /// need.
    pub workloads: &'a [ListedWorkload],
    /// The Pods of each namespace that has been listed so far. `None` on a hub such as Karmada, where a deletion waits
    /// for no Pod.
    pub pods: Option<&'a BTreeMap<String, PodList<'a>>>,
}

/// An object that has or had the Work's mark, and that the Work does not list.
#[derive(Clone, Debug)]
pub(crate) struct Dropped {
    pub identity: Identity,
    pub state: DroppedState,
    /// The wave of its last manifest.
    pub wave: i32,
    pub disposal: Disposal,
    /// Set if the Work may remove none of its objects for now.
    pub hold: Option<WorkHold>,
    pub others: OtherBundles,
    /// The edit that dropped the object also changed a workload.
    pub awaits_rollout: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum DroppedState {
    Present {
        has_finalizers: bool,
    },
    /// The object has the Work's mark, but is not in the Work's record. A Work of the same name on another hub may own
    /// the object.
    Unrecorded,
    Terminating {
        finalizers: Vec<String>,
    },
    /// The object cannot be read from the member, or the member has just refused to remove it. This is the member's
    /// message.
    Failing(String),
    /// The object is a workload that has been deleted. Its Pods may still exist.
    Deleted {
        uid: String,
        /// The garbage collector may not have reached its Pods yet.
        is_recent: bool,
    },
}

/// How a dropped object relates to the member's other Works, and to the WorkSets that select the member.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct OtherBundles {
    pub next_owner: Option<NextOwner>,
    /// A Work or WorkSet whose manifests cannot be read, and so may list the object. An example is `Work web`.
    pub unreadable: Option<String>,
    /// Only for a Namespace or CRD.
    pub contents: Option<Contents>,
}

/// An object that one of the member's Works has in a dropped Namespace, or as an instance of a dropped CRD.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Contents {
    /// The named Work lists the object, and would delete it if it were dropped.
    Listed { work: String, object: Identity },
    /// The object must outlive its Work.
    Kept,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum NextOwner {
    /// The hand-over waits until that Work has recorded the object. Otherwise a crash could leak the object.
    Work {
        key: Key,
        has_recorded: bool,
    },
    Set(String),
}

#[derive(Clone, Debug)]
pub(crate) struct Unapplied {
    pub identity: Identity,
    pub cause: UnappliedCause,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum UnappliedCause {
    /// A dropped object of the same kind may hold a value that the manifest needs. A dry run would tell.
    Untested,
    /// The manifest would be accepted if these dropped objects were gone.
    BlockedBy(Vec<Identity>),
    /// The manifest is of a later step, which has not begun or has not finished.
    Held,
    Other,
}

#[derive(Clone, Debug)]
pub(crate) struct ListedWorkload {
    pub identity: Identity,
    /// The objects that the workload's Pod template requires.
    pub requires: Vec<Identity>,
    /// The objects that the Pod template requires with which the suspended workload will resume.
    pub requires_to_resume: Vec<Identity>,
    /// Set if the workload is on the member, and was changed by an edit that also dropped objects.
    pub rollout: Option<Rollout>,
}

impl ListedWorkload {
    pub fn new(identity: Identity, manifest: &str, rollout: Option<Rollout>) -> Self {
        let requires = usage::required_by_workload(&identity, &serde_json::from_str(manifest).unwrap_or_default());
        Self { identity, requires, requires_to_resume: Vec::new(), rollout }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Rollout {
    pub uid: String,
    pub shows_old_pods: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct PodList<'a> {
    /// The Pods, or why they cannot be listed.
    pub pods: Result<&'a Pods, &'a str>,
    /// An earlier list is enough to make an object wait. Only a current list allows a deletion.
    pub is_current: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Dispose(Disposal),
    HandOver(Key),
    /// The object has gone, and nothing waits for it.
    Forget,
    Wait(Wait),
    /// List the Pods of this namespace, and plan again.
    ListPods(String),
    /// Resolve each [`UnappliedCause::Untested`], and plan again.
    DryRunUnapplied,
}

/// One action for each dropped object, with the object's index in `observed.dropped`. Take the actions in this order.
pub(crate) fn plan(observed: PruneInput) -> Vec<(usize, Action)> {
    let planner = Planner::new(observed);
    let mut order: Vec<usize> = (0..observed.dropped.len()).collect();
    order.sort_by_cached_key(|index| Reverse(observed.dropped[*index].position()));
    // The first object that is on its way out. An object that waits for something else holds no earlier wave, since it may
    // be waiting for that wave.
    let mut leaving: Option<&Dropped> = None;
    let decide = |index: usize| {
        let object = &observed.dropped[index];
        let action = match (planner.decide(object), leaving) {
            (Action::Dispose(Disposal::Delete), Some(later)) if later.wave > object.wave => {
                Action::Wait(Wait::LaterWave(later.identity.clone()))
            }
            (action, _) => action,
        };
        let is_leaving = matches!(
            action,
            Action::Dispose(Disposal::Delete)
                | Action::ListPods(_)
                | Action::Wait(Wait::Terminating { .. } | Wait::Member(_) | Wait::OwnPod(_))
        );
        leaving = leaving.or(is_leaving.then_some(object));
        (index, action)
    };
    order.into_iter().map(decide).collect()
}

/// `Err` is the action that must come before an object can be deleted.
type Check = Result<(), Action>;

fn wait_if(reason: Option<Wait>) -> Check {
    reason.map_or(Ok(()), |reason| Err(Action::Wait(reason)))
}

struct Planner<'a> {
    observed: PruneInput<'a>,
    /// The objects that will be deleted, and that may need other dropped objects until then. The highest rank comes
    /// first.
    dependents: Vec<(Rank, &'a Dropped)>,
    /// The dropped Namespaces and CRDs that are to be deleted.
    containers: Vec<&'a Dropped>,
    /// Whether any object that awaits deletion may be in use by the Pods of a deleted workload.
    has_pod_dependencies: bool,
    // These two checks have the same result for every object, and are slow for a large Work.
    rollouts: OnceCell<Check>,
    replacements: OnceCell<Check>,
}

impl<'a> Planner<'a> {
    fn new(observed: PruneInput<'a>) -> Self {
        let to_delete = || observed.dropped.iter().filter(|object| object.will_be_deleted());
        let ranked = || to_delete().map(|object| (rank(&object.identity.kind), object));
        let mut dependents: Vec<_> = ranked().filter(|(rank, object)| object.may_need_others(*rank)).collect();
        dependents.sort_by_key(|(rank, _)| Reverse(*rank));
        let last_wave = to_delete().map(|object| object.wave).max();
        Self {
            observed,
            dependents,
            rollouts: OnceCell::new(),
            replacements: OnceCell::new(),
            containers: to_delete().filter(|object| object.is_container() && object.awaits_disposal()).collect(),
            has_pod_dependencies: ranked().any(|(rank, object)| {
                (rank < Rank::Workload || Some(object.wave) < last_wave) && object.awaits_disposal()
            }),
        }
    }

    fn decide(&self, object: &Dropped) -> Action {
        let wait = Action::Wait;
        match &object.state {
            DroppedState::Present { .. } => {}
            DroppedState::Unrecorded => return wait(Wait::Unrecorded),
            DroppedState::Failing(message) => return wait(Wait::Member(message.clone())),
            DroppedState::Terminating { finalizers } => {
                return wait(Wait::Terminating { finalizers: finalizers.clone() });
            }
            DroppedState::Deleted { uid, is_recent } => {
                return self.check_own_pods(object, uid, *is_recent).err().unwrap_or(Action::Forget);
            }
        }
        if let Some(hold) = object.hold {
            return wait(Wait::Work(hold));
        }
        // A hand-over deletes nothing, so it does not wait for unapplied manifests. If it did, two Works could never
        // swap objects.
        match &object.others.next_owner {
            Some(NextOwner::Work { key, has_recorded: true }) => Action::HandOver(key.clone()),
            Some(NextOwner::Work { key, .. }) => wait(Wait::NextWork(key.name().to_owned())),
            Some(NextOwner::Set(set)) => wait(Wait::NextSet(set.clone())),
            None => match self.decide_disposal(object) {
                Ok(disposal) => Action::Dispose(disposal),
                Err(earlier_action) => earlier_action,
            },
        }
    }

    fn decide_disposal(&self, object: &Dropped) -> Result<Disposal, Action> {
        wait_if(self.observed.gate.map(|awaited| Wait::Gate(awaited.to_owned())))?;
        if object.is_kept() {
            // Wait until the edit has been applied. If a failed edit were reverted after the object was orphaned, the
            // Work would be in conflict with that object.
            wait_if(self.observed.unapplied.first().map(|manifest| Wait::Unapplied(manifest.identity.clone())))?;
            let container = self.containers.iter().find(|container| contains(&container.identity, &object.identity));
            let container = container.filter(|_| object.is_kept_by_request());
            wait_if(container.map(|container| Wait::Container(container.identity.clone())))?;
            return Ok(object.disposal);
        }
        if self.holds_kept_object(object) {
            return Ok(Disposal::Retain(RetainedFor::Request));
        }
        wait_if(object.others.unreadable.clone().map(Wait::UnreadableBundle))?;
        if is_admission_rule(&object.identity.kind) {
            // This rule may be what refuses the new manifests or their Pods, and nothing needs the rule to keep
            // running. So the rule waits only for another admission rule, which may replace it.
            let mut unapplied = self.observed.unapplied.iter().map(|manifest| &manifest.identity);
            wait_if(unapplied.find(|manifest| is_admission_rule(&manifest.kind)).cloned().map(Wait::Unapplied))?;
            return Ok(object.disposal);
        }
        if let Some(first) = self.observed.unapplied.first() {
            return self.check_blocks_replacement(object, first).map(|()| object.disposal);
        }
        if object.awaits_rollout {
            self.rollouts.get_or_init(|| self.check_rollouts()).clone()?;
        }
        self.check_dependents(object)?;
        if object.disposal == Disposal::Delete {
            self.check_users(object)?;
        }
        Ok(object.disposal)
    }

    fn holds_kept_object(&self, container: &Dropped) -> bool {
        let is_kept = |object: &&Dropped| object.is_kept_by_request() || object.state == DroppedState::Unrecorded;
        let mut kept = self.observed.dropped.iter().filter(is_kept);
        container.others.contents == Some(Contents::Kept)
            || container.is_container() && kept.any(|object| contains(&container.identity, &object.identity))
    }

    /// While any manifest is unapplied, an object is deleted only if the object blocks such a manifest.
    fn check_blocks_replacement(&self, object: &Dropped, first: &Unapplied) -> Check {
        self.replacements.get_or_init(|| self.check_only_dropped_objects_block()).clone()?;
        let is_blocked_by_object = |manifest: &Unapplied| match &manifest.cause {
            UnappliedCause::BlockedBy(blockers) => blockers.contains(&object.identity),
            _ => false,
        };
        let blocks_one = self.observed.unapplied.iter().any(is_blocked_by_object);
        wait_if((!blocks_one).then(|| Wait::Unapplied(first.identity.clone())))
    }

    fn check_only_dropped_objects_block(&self) -> Check {
        let PruneInput { unapplied, dropped, .. } = self.observed;
        let can_go =
            |blocker: &Identity| dropped.iter().any(|object| object.identity == *blocker && object.will_be_deleted());
        let is_stuck = |manifest: &&Unapplied| match &manifest.cause {
            UnappliedCause::Untested | UnappliedCause::Held => false,
            UnappliedCause::BlockedBy(blockers) => !blockers.iter().all(can_go),
            UnappliedCause::Other => true,
        };
        wait_if(unapplied.iter().find(is_stuck).map(|manifest| Wait::Unapplied(manifest.identity.clone())))?;
        if unapplied.iter().any(|manifest| manifest.cause == UnappliedCause::Untested) {
            return Err(Action::DryRunUnapplied);
        }
        Ok(())
    }

    fn check_rollouts(&self) -> Check {
        let changed = self.observed.workloads.iter();
        let changed = changed.filter_map(|workload| Some((&workload.identity, workload.rollout.as_ref()?)));
        let unfinished = changed.clone().find(|(_, rollout)| rollout.shows_old_pods);
        wait_if(unfinished.map(|(workload, _)| Wait::OldPodsOf(workload.clone())))?;
        // A Deployment's status leaves out the Pods that are terminating.
        for (workload, rollout) in changed {
            self.check_pods(workload.key.namespace(), |pods| {
                let mut own = pods.of_workload(workload, &rollout.uid);
                own.any(is_terminating).then(|| Wait::OldPodsOf(workload.clone()))
            })?;
        }
        Ok(())
    }

    fn check_dependents(&self, object: &Dropped) -> Check {
        let own_rank = rank(&object.identity.kind);
        let higher = self.dependents.iter().take_while(|(rank, _)| *rank > own_rank).map(|(_, other)| *other);
        let mut dependents =
            higher.filter(|other| other.wave >= object.wave && !serves(&other.identity, &object.identity));
        let dependent = dependents.next().or_else(|| self.find_dropped_within(object));
        wait_if(dependent.map(|other| Wait::Dependent(other.identity.clone())))
    }

    /// A dropped object that is in this Namespace, or that this CRD or APIService serves.
    ///
    /// Deleting `outer` first would remove that object before its finalizers have run, or its marks are erased.
    fn find_dropped_within(&self, outer: &Dropped) -> Option<&Dropped> {
        if !outer.is_container() && outer.identity.kind.as_str() != API_SERVICE {
            return None;
        }
        let mut recorded = self.observed.dropped.iter().filter(|other| other.state != DroppedState::Unrecorded);
        recorded.find(|other| contains(&outer.identity, &other.identity) || serves(&outer.identity, &other.identity))
    }

    fn check_users(&self, object: &Dropped) -> Check {
        if let Some(Contents::Listed { work, object }) = object.others.contents.clone() {
            return Err(Action::Wait(Wait::Contents { work, object }));
        }
        let hook = self.observed.delete_hooks.iter().find(|hook| contains(&object.identity, hook));
        wait_if(hook.cloned().map(Wait::DeleteHook))?;
        let listed = self.observed.workloads.iter().find(|workload| workload.requires.contains(&object.identity));
        wait_if(listed.map(|workload| Wait::ListedWorkload(workload.identity.clone())))?;
        let edited =
            self.observed.workloads.iter().find(|workload| workload.requires_to_resume.contains(&object.identity));
        wait_if(edited.map(|workload| Wait::Resumption(workload.identity.clone())))?;
        // If the object's Namespace will be deleted, the object does not wait for Pods. Otherwise the Pods would keep
        // the object, and the object would keep the Namespace, for ever.
        let deletes_its_pods = |container: &&Dropped| {
            container.identity.kind.is_namespace()
                && contains(&container.identity, &object.identity)
                && container.others.contents.is_none()
                && !self.holds_kept_object(container)
        };
        if !usage::pods_can_name(&object.identity.kind) || self.containers.iter().any(deletes_its_pods) {
            return Ok(());
        }
        let user = |pods: &Pods| pods.user_of(&object.identity).map(|pod| Wait::Pod(pod.to_owned()));
        self.check_pods(object.identity.key.namespace(), user)
    }

    fn check_own_pods(&self, workload: &Dropped, uid: &str, is_recent: bool) -> Check {
        if !self.has_pod_dependencies {
            return Ok(());
        }
        self.check_pods(workload.identity.key.namespace(), |pods| {
            // A Deployment's Pods are matched only by name. Some time after the deletion, a Pod that is not terminating
            // must belong to another workload with that name.
            let mut own = pods.of_workload(&workload.identity, uid);
            own.find(|pod| is_recent || is_terminating(pod)).map(|pod| Wait::OwnPod(pod.name().to_owned()))
        })
    }

    fn check_pods(&self, namespace: &str, reason_to_wait: impl Fn(&Pods) -> Option<Wait>) -> Check {
        let Some(lists) = self.observed.pods else { return Ok(()) };
        if let Some(list) = lists.get(namespace) {
            wait_if(list.pods.map_or_else(|why| Some(Wait::PodsUnknown(why.to_owned())), reason_to_wait))?;
            if list.is_current {
                return Ok(());
            }
        }
        Err(Action::ListPods(namespace.to_owned()))
    }
}

impl Dropped {
    /// Objects are removed from the highest position down. Those of one position can be removed together.
    pub fn position(&self) -> (i32, Rank) {
        (self.wave, rank(&self.identity.kind))
    }

    fn awaits_disposal(&self) -> bool {
        matches!(self.state, DroppedState::Present { .. } | DroppedState::Failing(_))
    }

    fn is_kept(&self) -> bool {
        matches!(self.disposal, Disposal::Orphan | Disposal::Retain(_))
    }

    /// False for an object that is kept only by default, such as a volume claim. Such an object is deleted with its
    /// Namespace if the Namespace's manifest asks for deletion.
    fn is_kept_by_request(&self) -> bool {
        let by_default = self.disposal == Disposal::Retain(RetainedFor::Kind);
        self.is_kept() && !by_default && self.awaits_disposal() && self.others.next_owner.is_none()
    }

    fn will_be_deleted(&self) -> bool {
        match self.state {
            DroppedState::Unrecorded => false,
            DroppedState::Terminating { .. } | DroppedState::Deleted { .. } => true,
            DroppedState::Present { .. } | DroppedState::Failing(_) => {
                !self.is_kept() && self.others.next_owner.is_none()
            }
        }
    }

    fn is_container(&self) -> bool {
        is_container(&self.identity.kind)
    }

    /// Whether the object may need other objects until it has gone. Pods need their configuration, a finalizer needs
    /// its controller, and a webhook needs its server.
    fn may_need_others(&self, rank: Rank) -> bool {
        matches!(rank, Rank::Workload | Rank::Custom | Rank::Interception)
            || matches!(self.state, DroppedState::Present { has_finalizers: true } | DroppedState::Terminating { .. })
    }
}

const API_SERVICE: &str = "APIService.apiregistration.k8s.io";

/// Whether deleting an object of this kind deletes other objects.
pub(crate) fn is_container(kind: &Kind) -> bool {
    kind.is_namespace() || kind.is_crd()
}

fn is_terminating(pod: &Metadata) -> bool {
    pod.rest().deletion_timestamp.is_some()
}

/// The API group that a CRD or an APIService is named after.
fn group_in_name(object: &Identity) -> Option<&str> {
    object.key.name().split_once('.').map(|(_, group)| group).filter(|group| !group.is_empty())
}

/// Whether deleting `container` may delete `object`. A CRD's name shows only a group, so every kind in that group
/// counts.
pub(crate) fn contains(container: &Identity, object: &Identity) -> bool {
    container.kind.is_namespace() && container.key.name() == object.key.namespace()
        || container.kind.is_crd() && group_in_name(container) == Some(object.kind.group())
}

/// Whether `object` can be reached only through this APIService.
fn serves(api_service: &Identity, object: &Identity) -> bool {
    api_service.kind.as_str() == API_SERVICE
        && object.kind.is_custom()
        && group_in_name(api_service) == Some(object.kind.group())
}

fn is_admission_rule(kind: &Kind) -> bool {
    matches!(kind.as_str(), "ResourceQuota" | "LimitRange") || kind.group() == "admissionregistration.k8s.io"
}

//! Whose an object on the member is.

use std::sync::Arc;

use super::{context::ReconcileContext, object_state::ObjectState};
use crate::{
    hub_api::{ObjectId, WorkSource},
    object::{
        identity::{Identity, Key},
        metadata::Metadata,
    },
    rules::prune::{disposal::is_created_by_kubernetes, is_container},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Ownership {
    /// `marked` is false if someone has removed the Work's mark.
    Ours {
        marked: bool,
    },
    /// The text names that Work, for a message.
    OtherWork(String),
    /// A Work left the object on the member when it stopped listing it, and this Work may take it back.
    Retained,
    /// No Work owns the object, and Kubernetes creates it in every namespace.
    CreatedByKubernetes,
    Unowned,
}

impl Ownership {
    pub fn of(context: &ReconcileContext, identity: &Identity, state: &ObjectState, object: &Metadata) -> Self {
        let policy = context.policy();
        match by_mark_or_uid(context, identity, state, object) {
            Some(ownership) => ownership,
            None if policy.marks.belongs_to_hub(object) => Self::Ours { marked: false },
            None if may_take_back(context, identity, object) => Self::Retained,
            None if policy.protects_data && is_created_by_kubernetes(identity) => Self::CreatedByKubernetes,
            None => Self::Unowned,
        }
    }

    pub fn is_ours(&self) -> bool {
        matches!(self, Self::Ours { .. })
    }

    fn other_work(work: &Key) -> Self {
        Self::OtherWork(format!("the Work {work}"))
    }
}

/// Whether several Works may list the object, if their manifests agree.
pub(super) fn is_shareable(context: &ReconcileContext, identity: &Identity) -> bool {
    context.policy().protects_data && is_container(&identity.kind)
}

/// `None` if no existing Work owns the object.
fn by_mark_or_uid(
    context: &ReconcileContext,
    identity: &Identity,
    state: &ObjectState,
    object: &Metadata,
) -> Option<Ownership> {
    let (marks, hub_cache) = (&context.policy().marks, &context.member().runtime.hub_cache);
    match marks.true_owner(&identity.kind, object) {
        Some(owner) if *owner == *context.work.owner => Some(Ownership::Ours { marked: true }),
        Some(owner) => match marks.work(&owner) {
            // `kubectl rollout undo` has copied back the mark of the Work that had the object before.
            Some(work) if state.uid() == Some(object.uid()) && has_dropped(context, &work, identity) => {
                Some(Ownership::Ours { marked: false })
            }
            Some(work) if hub_cache.is_synced_in(work.namespace()) && hub_cache.work(&work).is_none() => None,
            Some(work) => Some(Ownership::other_work(&work)),
            None => Some(Ownership::OtherWork(format!("the Work {owner:?} of another hub"))),
        },
        None if state.uid() == Some(object.uid()) => Some(Ownership::Ours { marked: false }),
        None => other_work_with_uid(context, identity, object.uid()).map(|work| Ownership::other_work(&work)),
    }
}

/// Whether `work` has gone, or neither lists the Deployment nor has a record of it.
fn has_dropped(context: &ReconcileContext, work: &Key, object: &Identity) -> bool {
    let hub_cache = &context.member().runtime.hub_cache;
    let has_dropped = |work: Arc<WorkSource>| {
        !work.loading && !work.spec.names(object) && !work.record.objects.contains(ObjectId::of(object))
    };
    object.kind.as_str() == "Deployment.apps"
        && hub_cache.is_synced_in(work.namespace())
        && hub_cache.work(work).is_none_or(has_dropped)
}

/// If someone has removed an object's mark, the Work that has reported the object's UID still owns it.
fn other_work_with_uid(context: &ReconcileContext, identity: &Identity, uid: &str) -> Option<Key> {
    let member = context.member();
    let mut others = member.member_cache.listers(identity).into_iter().filter(|work| work.meta.key != context.work.key);
    let owner = others.find(|work| {
        let entries = member.hub.stored_status(work).unwrap_or_default().manifests;
        entries.iter().any(|entry| entry.uid.as_deref() == Some(uid))
    });
    owner.map(|work| work.meta.key.clone())
}

/// Any Work of the same hub namespace may take back a shareable object. Any other object is for the Work that left it.
fn may_take_back(context: &ReconcileContext, identity: &Identity, object: &Metadata) -> bool {
    let marks = &context.policy().marks;
    let Some(previous) = marks.retained_from(&identity.kind, object).and_then(|owner| marks.work(&owner)) else {
        return false;
    };
    let is_same_tenant = previous.namespace() == context.work.key.namespace();
    previous == context.work.key || is_same_tenant && is_shareable(context, identity)
}

//! What the member's other Works, and the WorkSets that select the member, have to do with a dropped object.

use std::{collections::BTreeSet, sync::Arc};

use tokio::time::Instant;

use super::search::Candidate;
use crate::{
    api::OnDelete,
    context::Listers,
    hub_api::{ComputedNames, MemberSource, ObjectId, OrphanRequest, SetListing, WorkSource},
    object::identity::Identity,
    rules::{
        manifest::Manifest,
        order::{Rank, rank},
        prune::{
            Contents, ListedWorkload, NextOwner, OtherBundles, contains,
            disposal::{Disposal, RemovalCause},
            is_container,
        },
    },
    work::{context::ReconcileContext, object_state::ObjectState},
};

/// `None` while the hub is being listed, or some bundle's manifests are being fetched. Unless the answer is that no
/// other bundle is concerned, the Work is woken when another bundle changes.
pub(super) fn other_bundles(
    context: &ReconcileContext,
    candidate: &Candidate,
    state: &ObjectState,
    disposal: Disposal,
) -> Option<OtherBundles> {
    let others = find(context, candidate, state, disposal);
    if others != Some(OtherBundles::default()) {
        context.member().wake_on_hub_change(&context.work.key);
    }
    others
}

#[derive(PartialEq, Eq)]
pub(in crate::work) enum OtherListing {
    None,
    Listed,
    /// The text names a Work or WorkSet whose manifests cannot be read, and may list the object.
    Unreadable(String),
}

/// Whether another Work or WorkSet lists the object. `None` as for [`other_bundles`].
pub(in crate::work) fn other_listing(
    context: &ReconcileContext,
    object: &Identity,
    created: Option<Instant>,
) -> Option<OtherListing> {
    let (hub_cache, member) = (&context.member().runtime.hub_cache, context.member().source()?);
    context.member().wake_on_hub_change(&context.work.key);
    let namespace = member.meta.key.namespace();
    let listers =
        context.member().member_cache.listers_once_loaded(object).filter(|_| !hub_cache.is_listing(namespace))?;
    if listers.readable.iter().any(|work| work.meta.key != context.work.key) {
        return Some(OtherListing::Listed);
    }
    let others = sets_and_unreadable(context, &member, &listers, object, created)?;
    Some(match others.next_owner {
        Some(_) => OtherListing::Listed,
        None => others.unreadable.map_or(OtherListing::None, OtherListing::Unreadable),
    })
}

fn find(
    context: &ReconcileContext,
    candidate: &Candidate,
    state: &ObjectState,
    disposal: Disposal,
) -> Option<OtherBundles> {
    let Candidate { identity, id, .. } = candidate;
    let (own_key, protects_data) = (&context.work.key, context.policy().protects_data);
    let (hub_cache, member) = (&context.member().runtime.hub_cache, context.member().source()?);
    if hub_cache.is_listing(member.meta.key.namespace()) {
        return None;
    }
    let listers = context.member().member_cache.listers_once_loaded(identity)?;
    let next_work = listers.readable.iter().find(|work| work.meta.key != *own_key).map(|work| {
        let has_recorded = work.meta.has_finalizer
            && work.record.kinds.contains(&identity.kind)
            && (work.record.objects.contains(*id) || !protects_data);
        NextOwner::Work { key: work.meta.key.clone(), has_recorded }
    });
    if context.source.orphans_all() {
        // People also use this request to end a deletion that waits, so it waits for no other bundle.
        let next_owner = next_work.filter(|next| matches!(next, NextOwner::Work { has_recorded: true, .. }));
        return Some(OtherBundles { next_owner, ..OtherBundles::default() });
    }
    if next_work.is_some() || !protects_data {
        return Some(OtherBundles { next_owner: next_work, ..OtherBundles::default() });
    }

    let mut others = sets_and_unreadable(context, &member, &listers, identity, state.created)?;
    if others.next_owner.is_none() && is_container(&identity.kind) && disposal == Disposal::Delete {
        others.contents = contents_of(context, identity);
    }
    Some(others)
}

/// The WorkSet that lists the object, or else a bundle that may. `created` is when this manager created the object.
fn sets_and_unreadable(
    context: &ReconcileContext,
    member: &MemberSource,
    listers: &Listers,
    object: &Identity,
    created: Option<Instant>,
) -> Option<OtherBundles> {
    let (own_key, id) = (&context.work.key, ObjectId::of(object));
    // Nobody can have meant to move an object to a bundle that was unreadable before the object existed. So a broken
    // bundle does not delay the removal of short-lived bundles.
    let is_older = |unreadable_since: Instant| created.is_none_or(|created| created < unreadable_since);
    let may_list = |(work, since): &&(Arc<WorkSource>, Instant)| {
        let may_list_anything = !work.spec.lists_only_recorded && is_older(*since);
        work.meta.key != *own_key && (may_list_anything || work.record.objects.contains(id))
    };
    let mut unreadable =
        listers.unreadable.iter().find(may_list).map(|(work, _)| format!("Work {}", work.meta.key.name()));
    for (set, template) in context.member().runtime.hub_cache.set_templates(member.meta.key.namespace()) {
        match template.lists(object, member, own_key, ComputedNames::Evaluate) {
            SetListing::Yes => {
                let next_owner = Some(NextOwner::Set(set.name().to_owned()));
                return Some(OtherBundles { next_owner, ..OtherBundles::default() });
            }
            SetListing::Loading => return None,
            SetListing::UnreadableSince(since) if is_older(since) => {
                unreadable.get_or_insert_with(|| format!("WorkSet {}", set.name()));
            }
            SetListing::No | SetListing::UnreadableSince(_) => {}
        }
    }
    Some(OtherBundles { unreadable, ..OtherBundles::default() })
}

/// What the member's Works have in a Namespace, or of a CRD.
fn contents_of(context: &ReconcileContext, container: &Identity) -> Option<Contents> {
    let mut found = Vec::new();
    for work in context.member().member_cache.works() {
        let is_other_work = work.meta.key != context.work.key;
        let keeps_all = work.spec.on_delete == OnDelete::Orphan || work.meta.orphan_request != OrphanRequest::None;
        for (object, on_delete) in objects_inside(context, container, &work) {
            if is_other_work && on_delete.map_or(keeps_all, |asked| asked == OnDelete::Orphan) {
                return Some(Contents::Kept);
            }
            found.push((work.meta.key.clone(), object));
        }
    }
    // The same object must be named each time, or the status would change for nothing.
    found.into_iter().min().map(|(work, object)| Contents::Listed { work: work.name().to_owned(), object })
}

/// The objects of `work` that would be deleted with this Namespace or CRD, each with what its manifest asks for.
fn objects_inside(
    context: &ReconcileContext,
    container: &Identity,
    work: &WorkSource,
) -> Vec<(Identity, Option<OnDelete>)> {
    let is_inside = |object: &Identity| {
        let resource = || context.session.discovery.resolve(&object.kind, None).ok();
        contains(container, object)
            && resource().is_none_or(|resource| match container.kind.is_crd() {
                true => container.key.name().split('.').next() == Some(&resource.info.plural),
                false => resource.info.namespaced,
            })
    };
    let manifests = work.spec.readable();
    let may_be_inside = |manifest: &&Arc<Manifest>| match container.kind.is_crd() {
        true => manifest.kind.is_custom(),
        false => manifest.namespace_or(&work.spec.default_namespace) == container.key.name(),
    };
    let listed = manifests.iter().filter(may_be_inside).map(|manifest| {
        let key = manifest.key(true, &work.spec.default_namespace);
        (Identity { kind: manifest.kind.clone(), key }, manifest.on_delete.on(RemovalCause::WorkDeleted))
    });
    let mut inside: Vec<_> = listed.filter(|(object, _)| is_inside(object)).collect();

    // The record has only ids, so the names of what another Work is still removing come from its status. This Work's
    // own dropped objects are in the prune plan.
    let has_dropped = work.spec.manifests.is_err() || work.record.objects.len() > manifests.len();
    let is_removing = has_dropped || work.meta.deleting && !inside.is_empty();
    if work.meta.deleting {
        inside.clear();
    }
    if is_removing && work.meta.key != context.work.key {
        let entries = context.member().hub.stored_status(work).unwrap_or_default().manifests;
        let owned = entries.iter().filter(|entry| entry.uid.is_some());
        inside.extend(
            owned.map(|entry| (Identity::of_entry(entry), entry.on_delete)).filter(|(object, _)| is_inside(object)),
        );
    }
    inside
}

/// The workloads of other Works that may have no Pod now, and that will need their objects later.
pub(super) fn idle_workloads_of_others(context: &ReconcileContext, namespaces: &BTreeSet<&str>) -> Vec<ListedWorkload> {
    let mut workloads = Vec::new();
    for work in context.member().member_cache.works() {
        if work.meta.deleting || work.meta.key == context.work.key {
            continue;
        }
        let is_suspended = context.requests_of(&work).is_suspended() != Some(false);
        let is_idle = |manifest: &&Arc<Manifest>| {
            let is_stopped = is_suspended && !manifest.kind.runs_once();
            (manifest.kind.as_str() == "CronJob.batch" || is_stopped && rank(&manifest.kind) == Rank::Workload)
                && namespaces.contains(manifest.namespace_or(&work.spec.default_namespace))
        };
        for manifest in work.spec.readable().iter().filter(is_idle) {
            let key = manifest.key(true, &work.spec.default_namespace);
            workloads.push(ListedWorkload::new(Identity { kind: manifest.kind.clone(), key }, &manifest.json(), None));
        }
    }
    workloads.sort_by(|a, b| a.identity.cmp(&b.identity));
    workloads
}

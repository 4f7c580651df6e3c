//! The first gate of a pass: what must hold before the Work changes anything on its member.
//!
//! The hub's cache wakes a Work when one of its dependencies, or of its dependents, changes.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    context::ReconcileContext,
    inventory::{Inventory, ManifestProblem},
    prune::{OtherListing, other_listing},
};
use crate::{
    api::{Dependency, Reason},
    context::StatusCheck,
    hub_api::WorkRecord,
    object::{identity::Key, text::clip},
    rules::manifest::content::Pins,
    rules::{prune::is_container, sequence::cycles::cycle_through, status::summary::Hold},
};

/// Works that are deleted together are deleted one request after another. A dependency waits this long for the rest.
const DELETION_SPREAD: Duration = Duration::from_secs(5);
const SLOWEST_CHECK_POLL: Duration = Duration::from_secs(2);
/// After a restart, a dependency's status is checked within moments. To report that wait would cost two writes.
pub(super) const REPORT_CHECK_AFTER: Duration = Duration::from_secs(10);

/// `None` if the Work may begin on its changes.
pub(super) fn first_hold(context: &ReconcileContext, inventory: &Inventory, record: &WorkRecord) -> Option<Hold> {
    if context.source.meta.deleting {
        return dependents_hold(context, inventory)
            .or_else(|| unreadable_hooks_hold(context, inventory, record))
            .or_else(|| unreadable_bundle_hold(context, inventory, record));
    }
    if !context.source.spec.is_gated {
        return None;
    }
    if let Some(cycle) = cycle(context) {
        let names: Vec<&str> = cycle.iter().map(Key::name).collect();
        let message =
            format!("waiting for itself: dependsOn forms the cycle {}; remove one of these", names.join(" -> "));
        return Some(Hold { reason: Reason::DependencyCycle, message: clip(message) });
    }
    let pins = context.source.spec.pins;
    if pins.is_ahead_of_rollout() {
        let change = if pins == Pins::ReplacedPayload { "replaced payload" } else { "new secret values" };
        return Some(Hold::waiting_for(format_args!("the WorkSet's rollout to bring the {change} to this member")));
    }
    // Such a manifest may be meant to come before all others.
    let mut declared = inventory.listed.iter().map(|listed| &listed.declared);
    if let Some(invalid) = declared.find(|found| matches!(found.problem.as_deref(), Some(ManifestProblem::Timing(_)))) {
        return Some(Hold::waiting_for(format_args!("a valid wave or hook annotation on {}", invalid.identity)));
    }
    // This asks about every dependency, so that the checks run together, and so that a new Ready status comes checked.
    let unchecked = longest_unchecked(context);
    let not_ready = context.source.spec.depends_on.iter().find_map(|dependency| dependency_hold(context, dependency));
    not_ready.or_else(|| {
        let (waited, work) = unchecked?;
        context.requeue.at(Instant::now() + waited.clamp(StatusCheck::POLL, SLOWEST_CHECK_POLL));
        context.pass.awaited_check.set(Some(waited));
        Some(Hold::waiting_for(format_args!(
            "the Ready status of the Work {} to be checked on its member",
            work.name()
        )))
    })
}

/// The dependency whose check has been awaited longest. A status that an earlier manager has left may be untrue by now.
fn longest_unchecked(context: &ReconcileContext) -> Option<(Duration, Key)> {
    let hub_cache = &context.member().runtime.hub_cache;
    let unchecked = |key: Key| {
        let work = hub_cache.work(&key)?;
        let waited = hub_cache.member_cache(&work.member)?.unchecked_for(&key, work.meta.revision)?;
        Some((waited, key))
    };
    context.source.dependencies().filter(|_| !context.is_preview()).filter_map(unchecked).max()
}

fn cycle(context: &ReconcileContext) -> Option<Vec<Key>> {
    let hub_cache = &context.member().runtime.hub_cache;
    cycle_through(&context.work.key, |key| hub_cache.work(key).iter().flat_map(|work| work.dependencies()).collect())
}

fn dependency_hold(context: &ReconcileContext, dependency: &Dependency) -> Option<Hold> {
    let (hub_cache, source) = (&context.member().runtime.hub_cache, context.source);
    // The set is asked first. Once it is no longer behind, the cache has the Work's new generation.
    let is_behind = !source.meta.has_known_revision
        && matches!(dependency, Dependency::WorkSet(set) if may_be_behind(context, set));
    let work = hub_cache.work(&source.key_of(dependency));
    if !is_behind && work.as_ref().is_some_and(|work| work.is_ready()) {
        return None;
    }
    Some(Hold::waiting_for(match (dependency, work) {
        (Dependency::Work(name), None) => format!("the Work {name}, which does not exist"),
        (Dependency::Work(name), Some(_)) => format!("the Work {name} to be Ready"),
        (Dependency::WorkSet(name), None) => format!("the WorkSet {name}, which has no Work for this member"),
        (Dependency::WorkSet(name), Some(_)) if is_behind => {
            format!("the WorkSet {name} to be Ready on this member with its newest revision")
        }
        (Dependency::WorkSet(name), Some(_)) => format!("the WorkSet {name} to be Ready on this member"),
    }))
}

/// Whether the set's Work on this member may lack the set's current spec. Works run before the sets are listed.
fn may_be_behind(context: &ReconcileContext, set: &str) -> bool {
    let (hub_cache, member) = (&context.member().runtime.hub_cache, &context.source.member);
    if hub_cache.is_listing(member.namespace()) {
        context.member().wake_on_hub_change(&context.work.key);
        return true;
    }
    hub_cache.is_behind_its_set(&Key::new(member.namespace(), set), member.name())
}

/// A dependent may need this Work's objects for its own deletion, as a custom object needs its operator.
fn dependents_hold(context: &ReconcileContext, inventory: &Inventory) -> Option<Hold> {
    let dependents = context.member().runtime.hub_cache.dependents(&context.work.key);
    if dependents.is_empty() || context.source.orphans_all() || cycle(context).is_some() {
        return None;
    }
    if let Some(deleting) = dependents.iter().find(|dependent| dependent.meta.deleting) {
        return Some(Hold::waiting_for(format_args!(
            "the Work {}, which depends on it, to go",
            deleting.meta.key.name()
        )));
    }
    let until = inventory.built_at.map(|deleted_at| deleted_at + DELETION_SPREAD)?;
    until.elapsed().is_zero().then(|| {
        context.requeue.at(until);
        Hold::waiting_for("a few seconds, in case the Works that depend on it are deleted too")
    })
}

fn unreadable_hooks_hold(context: &ReconcileContext, inventory: &Inventory, record: &WorkRecord) -> Option<Hold> {
    let source = context.source;
    // A host that has restarted will never submit the manifests of a Work that it no longer wants.
    let can_be_mended = inventory.blocked.is_some() && !source.spec.lists_only_recorded;
    let has_hooks = record.hooks.as_ref().is_some_and(|run| run.has_delete_hooks && !run.is_finished_deletion());
    (can_be_mended && has_hooks && source.wants_delete_hooks()).then(|| {
        Hold::waiting_for(
            "its manifests, which have delete hooks and cannot be read; `fleetcast delete --no-hooks` skips those",
        )
    })
}

/// The objects may be moving to that bundle, and then no delete hook may run.
fn unreadable_bundle_hold(context: &ReconcileContext, inventory: &Inventory, record: &WorkRecord) -> Option<Hold> {
    if inventory.listed.is_empty() || record.hooks.as_ref().is_some_and(|run| run.is_deletion && run.has_begun()) {
        return None;
    }
    let mut objects = inventory.dropped.iter().filter(|(object, _)| !is_container(&object.kind));
    objects.find_map(|(object, state)| match other_listing(context, object, state.created) {
        Some(OtherListing::None | OtherListing::Listed) => None,
        Some(OtherListing::Unreadable(bundle)) => Some(Hold::waiting_for(format_args!(
            "the manifests of {bundle}, which cannot be read and may list {object}"
        ))),
        None => Some(Hold::waiting_for("the manifests of other bundles")),
    })
}

//! An operator is stopped only after its custom objects have stopped, since it has to stop them and to say so.
//!
//! Nothing tells which workload is an operator. So a Work's workloads wait for all its own objects that have to confirm.
//! If the Work lists a CRD or a role for an API group, they wait for that group's objects in all suspended Works.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap, HashSet},
    rc::{Rc, Weak},
    sync::Arc,
};

use serde_json::Value;

use crate::{
    hub_api::WorkSource,
    informer::Claimant,
    object::identity::Key,
    rules::{
        manifest::{Manifest, options::OnSuspend},
        status::summary::ObjectReport,
        suspend::{StopHold, can_be_server},
    },
    work::{
        context::ReconcileContext,
        inventory::{Declared, Inventory},
        observe::Observation,
        plan::PlannedObject,
    },
};

/// Which of a member's suspended Works have no custom object left to stop.
#[derive(Default)]
pub(in crate::work) struct StoppedCustomObjects {
    works: RefCell<HashSet<Key>>,
    /// By the Work that waits.
    waiters: RefCell<HashMap<Key, Weak<Claimant>>>,
}

impl StoppedCustomObjects {
    pub fn forget(&self, work: &Key) {
        self.works.borrow_mut().remove(work);
    }

    fn add(&self, work: &Key) {
        if self.works.borrow_mut().insert(work.clone()) {
            self.waiters.take().values().filter_map(Weak::upgrade).for_each(|waiter| waiter.trigger.fire());
        }
    }
}

/// For one pass. A suspended Work deals with its custom objects first.
pub(in crate::work) struct StopOrder<'a> {
    context: &'a ReconcileContext<'a>,
    /// What all the workloads wait for, once the first has asked.
    hold: Option<Option<StopHold>>,
}

impl<'a> StopOrder<'a> {
    pub fn new(context: &'a ReconcileContext<'a>) -> Self {
        Self { context, hold: None }
    }

    /// `reports` has those of the objects that the pass has dealt with so far.
    pub fn hold_for(
        &mut self,
        inventory: &Inventory,
        index: usize,
        planned: &PlannedObject,
        reports: &[Option<ObjectReport>],
    ) -> Option<StopHold> {
        let context = self.context;
        let kind = &inventory.listed[index].declared.identity.kind;
        if !context.suspended
            || !can_be_server(kind)
            || !matches!(planned.observation, Observation::Read(_) | Observation::Postponed)
        {
            return None;
        }
        let find = || {
            let groups: BTreeSet<String> =
                context.source.spec.readable().iter().flat_map(|manifest| operated_groups(manifest)).collect();
            // `Scale` is for kinds such as a Rollout, whose controller usually comes with another bundle.
            let may_be_operated = |declared: &&Declared| {
                let option =
                    declared.desired(context.policy(), &context.source.spec).map(|desired| desired.options.on_suspend);
                groups.contains(declared.identity.kind.group()) || !matches!(option, Ok(OnSuspend::Scale))
            };
            let own = running(inventory, reports).find(may_be_operated).map(|declared| declared.identity.to_string());
            let awaited = own.or_else(|| in_other_works(context, &groups))?;
            Some(StopHold::Wait(format!("it may be an operator, so it is stopped after {awaited}")))
        };
        self.hold.get_or_insert_with(find).clone()
    }

    /// Tells the member's other Works whether they must wait for this one.
    pub fn announce(self, inventory: &Inventory, reports: &[Option<ObjectReport>]) {
        let Self { context, .. } = self;
        let stopped = &context.environment().stopped_custom_objects;
        let has_custom_objects = || context.source.spec.readable().iter().any(|manifest| manifest.kind.is_custom());
        if context.suspended && has_custom_objects() && running(inventory, reports).next().is_none() {
            stopped.add(&context.work.key);
        } else {
            stopped.forget(&context.work.key);
        }
    }
}

/// The custom objects that have yet to stop, or whose state is not known.
fn running<'a>(inventory: &'a Inventory, reports: &[Option<ObjectReport>]) -> impl Iterator<Item = &'a Declared> {
    inventory.listed.iter().zip(reports).filter_map(|(listed, report)| {
        let is_awaited = report.as_ref().is_none_or(|report| report.suspension.awaited().is_some());
        (listed.declared.identity.kind.is_custom() && !listed.declared.is_hook() && is_awaited)
            .then_some(&listed.declared)
    })
}

/// Names the other Work to wait for, if there is one, and has this Work woken when that may have changed.
fn in_other_works(context: &ReconcileContext, groups: &BTreeSet<String>) -> Option<String> {
    if groups.is_empty() {
        return None;
    }
    let stopped = &context.environment().stopped_custom_objects;
    let is_operated = |manifest: &Arc<Manifest>| manifest.kind.is_custom() && groups.contains(manifest.kind.group());
    let is_awaited = |work: &Arc<WorkSource>| {
        work.meta.key != context.work.key
            && !work.meta.deleting
            && (work.loading || work.spec.readable().iter().any(is_operated))
            && !stopped.works.borrow().contains(&work.meta.key)
            && context.requests_of(work).is_suspended() == Some(true)
    };
    let awaited =
        context.member().member_cache.works().into_iter().filter(is_awaited).map(|work| work.meta.key.clone()).min()?;
    stopped.waiters.borrow_mut().insert(context.work.key.clone(), Rc::downgrade(context.claimant?));
    // That Work may instead be resumed or deleted, or turn out to list no such object once it has loaded.
    context.member().wake_on_hub_change(&context.work.key);
    // A request to suspend may also end with time, which wakes nobody.
    context.requeue.with_backoff();
    Some(format!("the custom objects of the Work {}", awaited.name()))
}

/// The API groups that a CRD defines, or that a role gives rights in.
fn operated_groups(manifest: &Manifest) -> Vec<String> {
    if manifest.kind.is_crd() {
        return Vec::from_iter(manifest.name.split_once('.').map(|(_, group)| group.to_owned()));
    }
    if !matches!(manifest.kind.as_str(), "Role.rbac.authorization.k8s.io" | "ClusterRole.rbac.authorization.k8s.io") {
        return Vec::new();
    }
    let role: Value = serde_json::from_str(&manifest.json()).unwrap_or_default();
    let rules = role["rules"].as_array().into_iter().flatten();
    let groups = rules.filter_map(|rule| rule["apiGroups"].as_array()).flatten().filter_map(Value::as_str);
    groups.filter(|group| group.contains('.')).map(str::to_owned).collect()
}

//! Compares a set with its members and Works, and decides what to write. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use kube::core::{Selector, SelectorExt};

use super::{
    facts::{MemberFacts, SetFacts, WorkFacts, work_name},
    memory::Memory,
};
use crate::{
    api::{
        WorkStatus,
        conditions::{APPLIED, READY, SUSPENDED},
    },
    rules::rollout::{
        Limits, Plan, Stand, {self},
    },
};

/// The reasons of `Applied=False` that pass without help.
const NOT_FAILURES: [&str; 4] = ["Pending", "Pruning", "DeliveryPaused", "Drifted"];

/// What the hub holds. Members and Works are by the member's name.
#[derive(Clone, Copy)]
pub(super) struct Scene<'a> {
    pub set: &'a SetFacts,
    pub members: &'a BTreeMap<String, MemberFacts>,
    pub works: &'a BTreeMap<String, WorkFacts>,
}

/// A member that is selected, or still has a Work.
pub(super) struct Place<'a> {
    pub name: &'a str,
    pub member: Option<&'a MemberFacts>,
    pub work: Option<&'a WorkFacts>,
    /// Whether it should have the current spec.
    pub selected: bool,
    pub stand: Stand,
    /// The indices of the overrides that it gets.
    pub overrides: Vec<usize>,
    /// Why it is blocked.
    pub obstacle: Option<String>,
    /// The digest of its Work's spec, if that has failed and not been Ready since.
    pub failed_spec: Option<&'a str>,
    /// It stands as failed only for that, and its Work no longer shows the failure.
    pub failed_earlier: bool,
}

pub(super) struct Survey<'a> {
    pub set: &'a SetFacts,
    /// In the order of their names.
    pub places: Vec<Place<'a>>,
    pub plan: Plan,
    pub suspended: bool,
    /// Some member may still be stopped by an earlier suspension.
    pub was_stopped: bool,
    /// Why it is not known which members are selected.
    pub bad_spec: Option<String>,
    pub matches_nothing: bool,
}

/// The writes to one member's Work.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Step {
    pub member: String,
    /// The Work's UID, unless it is to be created.
    pub uid: Option<String>,
    pub suspend: Option<bool>,
    /// Its `deliveryPaused` or `onDelete` is not the set's.
    pub settings: bool,
    /// It gets the template with these overrides.
    pub deliver: Option<Vec<usize>>,
    pub abandon: Option<bool>,
    /// It gets the annotation that makes its deletion keep every object.
    pub orphan: bool,
    /// It is paused by hand, and no annotation says so. Its `managedFields` may be from a backup, and mislead later.
    pub list_settings: bool,
    pub failure: Option<Failure>,
    pub delete: bool,
}

/// A change to the annotation that keeps a rollout halted.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) enum Failure {
    /// The spec with this digest has failed.
    Store(String),
    Forget,
}

impl<'a> Survey<'a> {
    /// `is_taken` says whether a Work has the name that the set's would have on a member.
    pub fn new(scene: Scene<'a>, memory: &Memory, is_taken: impl Fn(&str) -> bool) -> Self {
        let Scene { set, members, works } = scene;
        let selector = match Selector::try_from(set.blueprint.spec.cluster_selector.clone()) {
            _ if set.blueprint.unreadable => {
                Err("the spec does not fit the schema, or is nested too deeply".to_owned())
            }
            selector => selector.map_err(|error| format!("clusterSelector is invalid: {error}")),
        };
        let matches =
            |member: &MemberFacts| !set.meta.deleting && selector.as_ref().is_ok_and(|it| it.matches(&member.labels));
        let overrides: Vec<_> =
            set.blueprint.spec.overrides.iter().map(|it| Selector::try_from(it.cluster_selector.clone())).collect();
        let bad_override = overrides.iter().enumerate().find_map(|(index, selector)| {
            Some(format!("overrides[{index}].clusterSelector is invalid: {}", selector.as_ref().err()?))
        });
        let suspended = set.suspend.wish().unwrap_or_else(|| works.values().any(|work| work.suspended == Some(true)));

        let matches_nothing = !set.meta.deleting && !members.values().any(matches);
        let wanted = members.iter().filter(|(_, member)| matches(member) && !member.deleting).map(|(name, _)| name);
        let mut places = Vec::new();
        for name in wanted.chain(works.keys()).collect::<BTreeSet<_>>() {
            let (member, work) = (members.get(name), works.get(name));
            let selected = member.is_some_and(|member| matches(member) && !member.deleting);
            // A member goes only after its Works have let go, so this one is yet to be restored, or was removed by force.
            let is_awaited = member.is_none() && !set.meta.deleting && work.is_some_and(|work| work.has_finalizer);
            let stand = if is_awaited || member.is_some_and(matches) { Stand::Departing } else { Stand::Unwanted };
            let mut place = Place {
                name,
                member,
                work,
                selected,
                stand,
                overrides: Vec::new(),
                obstacle: None,
                failed_spec: None,
                failed_earlier: false,
            };
            if work.is_some_and(|work| work.deleting) {
                place.stand = Stand::Removing;
            } else if let Some(member) = member.filter(|_| selected) {
                let applies = |index: &usize| overrides[*index].as_ref().is_ok_and(|it| it.matches(&member.labels));
                place.overrides = (0..overrides.len()).filter(applies).collect();
                let variant = set.blueprint.variant(&place.overrides);
                let current = work.filter(|work| bad_override.is_none() && work.notes.digest == variant.digest);
                place.obstacle = if work.is_none() && is_taken(name) {
                    let name = work_name(set.meta.key.name(), name);
                    Some(format!("the Work {name} is not this set's; delete it to let the set make its own"))
                } else {
                    bad_override.clone().or(variant.problem).filter(|_| current.is_none())
                };
                place.stand = match current {
                    Some(work) => progress(set, work),
                    None if place.obstacle.is_some() => Stand::Blocked,
                    None => Stand::Outdated,
                };
            }
            // While the Works are held, a slip in the selector has unselected nobody.
            if selected || is_awaited || matches_nothing {
                place.recall_failure(memory, set.blueprint.spec.rollout.is_some());
            }
            places.push(place);
        }

        let plan = plan(set, &places, memory, matches_nothing);
        Self { set, places, plan, suspended, was_stopped: memory.stopped, bad_spec: selector.err(), matches_nothing }
    }

    /// Each Work that needs a write. Suspension and settings do not wait for their turn.
    pub fn steps(&self) -> Vec<Step> {
        let starting: BTreeSet<usize> = self.plan.start.iter().copied().collect();
        let mut steps = Vec::new();
        for (index, place) in self.places.iter().enumerate() {
            let starts = starting.contains(&index);
            let mut step = Step { delete: starts && !place.selected, ..Step::default() };
            if let Some(work) = place.work {
                step.suspend = self.set.suspend.wish().filter(|wanted| work.suspended != Some(*wanted));
                // With its MemberCluster gone, nothing can reach the cluster, and the deletion would wait for ever.
                let is_stranded = place.member.is_none() && (step.delete || work.deleting);
                step.abandon = match work.abandoned {
                    false => is_stranded.then_some(true),
                    true => (place.selected && !work.deleting && !work.notes.hand_edits.abandoned).then_some(false),
                };
                step.orphan = self.set.orphans() && !work.orphans && (step.delete || work.deleting);
                step.list_settings = place.is_paused_by_hand() && !work.notes.lists_settings;
                if !starts && !work.deleting && place.failed_spec != work.notes.failed_spec.as_deref() {
                    step.failure = Some(place.failed_spec.map_or(Failure::Forget, |it| Failure::Store(it.to_owned())));
                }
                step.settings = !self.set.blueprint.settings_match(work);
            } else if starts {
                step.suspend = self.suspended.then_some(true);
            }
            if starts && place.selected {
                step.deliver = Some(place.overrides.clone());
            }
            if step != Step::default() {
                steps.push(Step {
                    member: place.name.to_owned(),
                    uid: place.work.map(|work| work.uid.clone()),
                    ..step
                });
            }
        }
        steps
    }
}

impl Place<'_> {
    /// A suspension or an outage hides a failure, and must not let a rollout go on.
    fn recall_failure(&mut self, memory: &Memory, staged: bool) {
        let Some(work) = self.work.filter(|work| !work.deleting) else { return };
        let digest = &work.notes.digest;
        let is_remembered =
            [work.notes.failed_spec.as_ref(), memory.failed.get(self.name)].contains(&Some(digest)) && !is_ready(self);
        if self.stand == Stand::Failed {
            self.failed_spec = Some(digest);
        } else if is_remembered {
            self.failed_spec = Some(digest);
            if staged && self.has_current_spec() {
                (self.stand, self.failed_earlier) = (Stand::Failed, true);
            }
        }
    }

    /// A member that has not been probed yet keeps its place in the order.
    pub fn is_reachable(&self) -> bool {
        self.member.is_none_or(|member| member.unreachable.is_none())
    }

    /// A pause does not stop a deletion that has begun.
    pub fn is_paused_by_hand(&self) -> bool {
        self.work.is_some_and(|work| work.notes.hand_edits.paused && !work.deleting)
    }

    /// It counts as done only because it is suspended.
    pub fn is_done_without_running(&self) -> bool {
        self.stand == Stand::Done && !is_ready(self)
    }

    pub fn has_current_spec(&self) -> bool {
        matches!(self.stand, Stand::Unobserved | Stand::Underway | Stand::Failed | Stand::Done)
    }

    pub fn status(&self) -> Option<&WorkStatus> {
        self.work?.status.as_ref()
    }

    /// Its Work's status, if that is about the set's current spec.
    pub fn current_status(&self) -> Option<&WorkStatus> {
        self.work?.fresh_status().filter(|_| self.has_current_spec())
    }
}

pub(super) fn is_ready(place: &Place<'_>) -> bool {
    place.stand == Stand::Done && place.current_status().is_some_and(|status| status.is_true(READY))
}

fn plan(set: &SetFacts, places: &[Place<'_>], memory: &Memory, matches_nothing: bool) -> Plan {
    let rollout = set.blueprint.spec.rollout.as_ref().filter(|_| !set.meta.deleting);
    let label = rollout.and_then(|rollout| rollout.order_by_label.as_ref());
    let members = places.iter().map(|place| rollout::Member {
        name: place.name,
        order: place.member.zip(label).and_then(|(member, label)| member.labels.get(label)).map(String::as_str),
        selected: place.selected,
        reachable: place.is_reachable(),
        paused: place.is_paused_by_hand() && !set.meta.deleting,
        suspended: place.is_done_without_running(),
        // If this removal held a place, the rollouts of the two sets could wait for each other.
        stand: if !place.selected && place.work.is_some_and(|work| work.awaits_other_set) {
            Stand::Departing
        } else {
            place.stand
        },
        refusal: memory.refusal(place.name, set.meta.generation),
    });
    let limits = Limits {
        max_concurrent: rollout.map(|rollout| rollout.max_concurrent),
        paused: set.blueprint.spec.template.delivery_paused && !set.meta.deleting,
        hold_removals: matches_nothing,
    };
    rollout::plan(&members.collect::<Vec<_>>(), limits)
}

/// How far a Work with the current spec has come.
fn progress(set: &SetFacts, work: &WorkFacts) -> Stand {
    let Some(status) = work.fresh_status() else { return Stand::Unobserved };
    let reason = |type_| status.condition(type_).map_or("", |found| found.reason.as_str());
    // An annotation raises no generation, so only this condition shows that the Work has seen it.
    let suspended = matches!(reason(SUSPENDED), "Suspending" | "Suspended");
    if !set.blueprint.settings_match(work) || set.suspend.wish().is_some_and(|wanted| wanted != suspended) {
        return Stand::Unobserved;
    }
    // Drift that is only reported came after the delivery.
    let delivered = status.is_true(APPLIED) || reason(APPLIED) == "Drifted";
    let refused =
        status.condition(APPLIED).is_some_and(|it| it.status == "False" && !NOT_FAILURES.contains(&&*it.reason));
    // The member still runs an earlier spec, whose health says nothing about this one.
    let is_withheld = work.notes.hand_edits.paused && reason(APPLIED) == "DeliveryPaused";
    if delivered && (suspended || status.is_true(READY)) {
        Stand::Done
    } else if refused || reason(READY) == "Failed" && !is_withheld {
        Stand::Failed
    } else {
        Stand::Underway
    }
}

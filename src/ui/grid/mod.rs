//! The state of each bundle on each member. A bundle is a WorkSet, or a Work outside any set.

#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::slice;

use fleetcast_actors::api::conditions::STATUS_TRIMMED;
use fleetcast_actors::api::{Health, MemberCluster, MemberReport, MemberState, WorkSet};
use kube::ResourceExt;

use super::tone::Tone;
use crate::cli::delivery::{Delivery, NO_STATUS};
use crate::cli::state::{DisplayState, message, state_of_member};
use crate::labels::LabelSelector;

const UNREACHABLE: &str = "Unreachable";

pub struct Member<'a> {
    /// `None` if a Work names a member that is not registered.
    pub resource: Option<&'a MemberCluster>,
    pub state: &'static str,
    pub message: Option<String>,
}

/// One bundle on one member.
pub struct Cell<'a> {
    pub state: &'static str,
    pub tone: Tone,
    pub revision: Option<u32>,
    pub stage: Option<&'a str>,
    /// The rollout has not reached the member, so the state is that of an earlier revision.
    pub is_behind: bool,
    pub message: Cow<'a, str>,
}

pub struct Bundle<'a> {
    pub delivery: &'a Delivery,
    pub state: &'static str,
    pub message: String,
    /// By the member's name.
    pub cells: BTreeMap<&'a str, Cell<'a>>,
}

pub struct Grid<'a> {
    pub members: BTreeMap<&'a str, Member<'a>>,
    /// The most urgent first.
    pub bundles: Vec<Bundle<'a>>,
}

/// One member, or all that have the same value of a label.
pub struct Column<'a> {
    /// The member's name, or the label's value. `None` for the members that lack the label.
    pub title: Option<&'a str>,
    pub members: Vec<&'a str>,
}

#[derive(Default)]
pub struct Filter<'a> {
    /// A part of the name.
    pub bundle: &'a str,
    pub member: &'a str,
    /// Each key is looked for on the member, and then on the bundle.
    pub labels: LabelSelector,
}

impl<'a> Member<'a> {
    pub fn of(resource: Option<&'a MemberCluster>) -> Self {
        let not_registered = || ("Missing", Some("no MemberCluster has this name".to_owned()));
        let (state, message) = resource.map_or_else(not_registered, state_of_member);
        Self { resource, state, message }
    }

    /// Whether the manager has no connection to the member, so that no status of its Works is current.
    pub fn is_out_of_reach(&self) -> bool {
        matches!(self.state, "NotReady" | "Missing" | "Pending")
    }

    fn label(&self, key: &str) -> Option<&'a str> {
        self.resource?.labels().get(key).map(String::as_str)
    }
}

impl<'a> Cell<'a> {
    fn new(state: &'static str, message: impl Into<Cow<'a, str>>) -> Self {
        Self { state, tone: Tone::of(state), revision: None, stage: None, is_behind: false, message: message.into() }
    }

    fn of_report(report: &'a MemberReport) -> Self {
        let state = match (report.state, report.health) {
            (MemberState::Blocked, _) => "Blocked",
            (MemberState::Removing, _) => "Removing",
            (_, Health::Failed) => "Failed",
            // It has missed its deadline, or has failed and not been Ready since. Either halts the rollout.
            (MemberState::Updated, Health::Progressing | Health::Missing) if report.failed_spec.is_some() => "Failed",
            (MemberState::Leaving, _) => "Leaving",
            (MemberState::Waiting | MemberState::Skipped, Health::Missing) if report.revision.is_none() => "Waiting",
            // The objects run, but differ from their manifests, or a pause holds a change.
            (MemberState::Updated, Health::Ready) if !report.applied => "NotApplied",
            (_, Health::Ready) => "Ready",
            (_, Health::Progressing | Health::Missing) => "Progressing",
            (_, Health::Suspended) => "Suspended",
            _ => "Unknown",
        };
        Self {
            revision: report.revision,
            stage: report.stage.as_deref(),
            is_behind: matches!(report.state, MemberState::Waiting | MemberState::Skipped),
            ..Self::new(state, report.message.as_deref().unwrap_or_default())
        }
    }

    /// A member's outage reaches the statuses of its Works and their sets only later.
    fn on(self, member: &Member) -> Self {
        let state = match member.state {
            _ if !member.is_out_of_reach() => return self,
            "Pending" => "Pending",
            _ => UNREACHABLE,
        };
        Self { state, tone: Tone::of(state), message: member.message.clone().unwrap_or_default().into(), ..self }
    }
}

impl<'a> Bundle<'a> {
    /// Adds the members that the bundle names, and that are not registered, to `members`.
    fn of(delivery: &'a Delivery, members: &mut BTreeMap<&'a str, Member<'a>>) -> Self {
        let own_member = match delivery {
            Delivery::Work(work) => members.get(&*work.spec.cluster).and_then(|member| member.resource),
            Delivery::Set(_) => None,
        };
        let own_state = DisplayState::of(delivery, own_member.map_or(&[], slice::from_ref));
        let (state, message) = (own_state.word(), message(delivery, own_state));
        let cells = match delivery {
            Delivery::Work(work) => vec![(&*work.spec.cluster, Cell::new(state, message.clone()))],
            Delivery::Set(set) => cells_of_set(delivery, set, members),
        };
        let on_member = |(name, cell): (&'a str, Cell<'a>)| {
            (name, cell.on(members.entry(name).or_insert_with(|| Member::of(None))))
        };
        let mut bundle = Self { delivery, state, message, cells: cells.into_iter().map(on_member).collect() };
        // A set's phase is Suspended as soon as one of its members is.
        if state == "Suspended"
            && !delivery.is_suspended()
            && bundle.cells.values().any(|cell| cell.tone == Tone::Healthy)
        {
            bundle.state = "Ready";
        }
        let unreachable = bundle.cells.iter().find(|(_, cell)| cell.state == UNREACHABLE);
        if let Some((member, _)) = unreachable.filter(|_| !Tone::of(state).is_problem() && state != "Deleting") {
            (bundle.state, bundle.message) = ("Unknown", format!("the member {member} is unreachable"));
        }
        bundle
    }

    /// A failed hook does not always show as `Failed`, so any state but a ready or stopped one counts.
    pub fn may_need_retry(&self) -> bool {
        Tone::of(self.state) == Tone::Broken || self.cells.values().any(|cell| cell.tone < Tone::Stopped)
    }

    pub fn count_of(&self, tone: Tone) -> usize {
        let is_own_problem = tone.is_problem() && Tone::of(self.state) == tone;
        self.cells.values().filter(|cell| cell.tone == tone).count().max(is_own_problem.into())
    }

    /// The most urgent of its own state and its cells' states.
    pub fn tone(&self) -> Tone {
        self.cells.values().map(|cell| cell.tone).fold(Tone::of(self.state), Tone::min)
    }
}

fn cells_of_set<'a>(
    delivery: &Delivery,
    set: &'a WorkSet,
    members: &BTreeMap<&'a str, Member<'a>>,
) -> Vec<(&'a str, Cell<'a>)> {
    let reports = set.status.iter().flat_map(|status| &status.clusters);
    let mut cells = Vec::from_iter(reports.map(|report| (&*report.name, Cell::of_report(report))));
    let (state, why) = match delivery.conditions() {
        None => ("Pending", NO_STATUS),
        Some(_) if delivery.is_true(STATUS_TRIMMED) => ("Unknown", "the set's status has no room for this member"),
        Some(_) => return cells,
    };
    let is_listed = |name: &str| cells.binary_search_by_key(&name, |(listed, _)| listed).is_ok();
    let is_selected = |member: &Member| member.resource.is_some_and(|resource| delivery.targets(resource));
    let unlisted = members.iter().filter(|(name, member)| !is_listed(name) && is_selected(member));
    let unlisted = Vec::from_iter(unlisted.map(|(name, _)| (*name, Cell::new(state, why))));
    cells.extend(unlisted);
    cells
}

impl<'a> Grid<'a> {
    pub fn new(members: &'a [MemberCluster], deliveries: impl IntoIterator<Item = &'a Delivery>) -> Self {
        let named = |member: &'a MemberCluster| Some((member.metadata.name.as_deref()?, Member::of(Some(member))));
        let mut members = members.iter().filter_map(named).collect();
        let mut bundles = Vec::from_iter(deliveries.into_iter().map(|delivery| Bundle::of(delivery, &mut members)));
        bundles.sort_by_cached_key(|bundle| (bundle.tone(), bundle.delivery.name()));
        Self { members, bundles }
    }

    /// Keeps what matches, and drops the bundles and members that are left without a match.
    pub fn narrow(&mut self, filter: &Filter) {
        let members = &mut self.members;
        members.retain(|name, _| name.contains(filter.member));
        self.bundles.retain_mut(|bundle| {
            let labels = bundle.delivery.meta().labels.as_ref();
            let own_label = |key: &str| labels?.get(key).map(String::as_str);
            let matches = |member: &Member| filter.labels.matches(|key| member.label(key).or_else(|| own_label(key)));
            let had_cells = !bundle.cells.is_empty();
            bundle.cells.retain(|name, _| members.get(name).is_some_and(matches));
            let matches_alone = !had_cells && filter.member.is_empty() && filter.labels.matches(own_label);
            bundle.delivery.name().contains(filter.bundle) && (matches_alone || !bundle.cells.is_empty())
        });
        members.retain(|name, member| {
            let matches_alone = filter.bundle.is_empty() && filter.labels.matches(|key| member.label(key));
            matches_alone || self.bundles.iter().any(|bundle| bundle.cells.contains_key(name))
        });
    }

    /// Keeps the bundles and the members that have this tone themselves, or in a cell.
    pub fn narrow_to(&mut self, tone: Tone) {
        let has_tone = |cell: &Cell| cell.tone == tone;
        self.bundles.retain(|bundle| Tone::of(bundle.state) == tone || bundle.cells.values().any(has_tone));
        self.members.retain(|name, member| {
            Tone::of(member.state) == tone
                || self.bundles.iter().filter_map(|bundle| bundle.cells.get(name)).any(has_tone)
        });
    }

    pub fn cells(&self) -> impl Iterator<Item = (&'a str, &Cell<'a>)> {
        self.bundles.iter().flat_map(|bundle| &bundle.cells).map(|(member, cell)| (*member, cell))
    }

    /// The most urgent first.
    pub fn columns(&self, group_by: Option<&str>) -> Vec<Column<'a>> {
        let mut tones = BTreeMap::from_iter(self.members.iter().map(|(name, member)| (*name, Tone::of(member.state))));
        for (member, cell) in self.cells().filter(|(_, cell)| cell.tone != Tone::Healthy) {
            tones.entry(member).and_modify(|tone| *tone = cell.tone.min(*tone));
        }
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (name, member) in &self.members {
            groups.entry(group_by.map_or(Some(*name), |key| member.label(key))).or_default().push(*name);
        }
        let mut columns = Vec::from_iter(groups.into_iter().map(|(title, members)| Column { title, members }));
        columns.sort_by_cached_key(|column| column.members.iter().filter_map(|name| tones.get(name).copied()).min());
        columns
    }
}

//! A set's status, from a survey. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde_json::Value;

use super::{
    facts::work_name,
    survey::{Place, Survey, is_ready},
};
use crate::{
    api::{
        Health, MemberReport, MemberState, OnDelete, WorkSetStatus, WorkSetSummary, WorkStatus,
        conditions::{
            APPLIED, DRIFTED, READY, ROLLED_OUT, STATUS_TRIMMED, SUSPENDED, UNKNOWN_ANNOTATIONS, UNRECORDED_OBJECTS,
        },
    },
    rules::{
        rollout::Stand,
        status::{
            combine::{
                Source, Statuses, count, {self},
            },
            condition,
            events::EventRecord,
            summary::{join, unknown_annotation},
            trim,
        },
    },
};

/// Why the hub refused the last write, by member.
pub(super) type Refusals = BTreeMap<String, String>;

pub(super) fn status<'a>(
    survey: &'a Survey<'a>,
    refusals: &'a Refusals,
    custom: impl Fn(&str, &str, &Statuses<'_>) -> Option<Value>,
) -> WorkSetStatus {
    let awaited_names = survey.plan.awaited.iter().map(|index| survey.places[*index].name).collect();
    let report = Reporter { survey, refusals, awaited_names };
    let tally = |test: fn(&Place<'a>) -> bool| count(report.selected().filter(|place| test(place)).count());
    let sources: Vec<Source<'_>> = report
        .selected()
        .map(|place| Source {
            cluster: place.name,
            status: place.status().filter(|_| place.stand != Stand::Removing),
            current: place.current_status().is_some(),
        })
        .collect();
    let mut conditions = vec![report.applied(), report.ready(), report.rolled_out(), report.suspended()];
    conditions.extend(report.on_any_work(DRIFTED, "objects differ from their manifests on"));
    conditions.extend(report.on_any_work(STATUS_TRIMMED, "the status of a Work is trimmed on"));
    conditions.extend(report.on_any_work(UNRECORDED_OBJECTS, "a Work keeps objects that it has no record of on"));
    conditions.extend(report.unknown_annotations());
    WorkSetStatus {
        observed_generation: survey.set.meta.generation,
        conditions,
        summary: WorkSetSummary {
            clusters: tally(|_| true),
            updated: tally(Place::has_current_spec),
            applied: tally(is_applied),
            ready: tally(is_ready),
            failed: count(report.selected().filter(|place| report.has_failed(place)).count()),
            suspended: tally(is_suspended),
        },
        clusters: survey.places.iter().map(|place| report.line(place)).collect(),
        manifests: combine::combine(&sources, custom),
    }
}

/// Leaves out whole entries, if trimming alone cannot make the status fit `room`.
pub(super) fn shed(status: &mut WorkSetStatus, room: usize) {
    if crate::object::size::size_of(status) <= room || trim::fit(&mut status.clone(), room, None) {
        return;
    }
    let message = "too many members and objects to list: manifests, the members' messages and any members that do not \
                   fit are left out; read the Works, or split the set";
    status.conditions.retain(|found| found.type_ != STATUS_TRIMMED);
    status.conditions.push(condition(
        STATUS_TRIMMED,
        Some(true),
        "Oversized",
        message.to_owned(),
        status.observed_generation,
    ));
    status.manifests.clear();
    let mut lines = std::mem::take(&mut status.clusters);
    let mut size = crate::object::size::size_of(status) + r#","clusters":[]"#.len();
    lines.retain_mut(|line| {
        line.message = None;
        size += crate::object::size::size_of(line) + 1;
        size <= room
    });
    status.clusters = lines;
}

/// The Event for a rollout that has just come to need help.
pub(super) fn warning(stored: Option<&WorkSetStatus>, written: &WorkSetStatus) -> Option<EventRecord> {
    let now = written.condition(ROLLED_OUT)?;
    let holds_works = now.reason == "NoMembers" && !written.clusters.is_empty();
    let needs_help = holds_works || matches!(&*now.reason, "Halted" | "Failed" | "Blocked" | "InvalidSpec");
    let is_news =
        stored.and_then(|stored| stored.condition(ROLLED_OUT)).is_none_or(|before| before.reason != now.reason);
    (needs_help && is_news).then(|| EventRecord {
        warning: true,
        reason: now.reason.clone(),
        message: now.message.clone(),
    })
}

struct Reporter<'a> {
    survey: &'a Survey<'a>,
    refusals: &'a Refusals,
    awaited_names: BTreeSet<&'a str>,
}

impl<'a> Reporter<'a> {
    fn selected(&self) -> impl Iterator<Item = &'a Place<'a>> + Clone + use<'a> {
        self.survey.places.iter().filter(|place| place.selected)
    }

    fn condition(&self, type_: &str, status: Option<bool>, reason: &str, message: impl Into<String>) -> Condition {
        condition(type_, status, reason, message.into(), self.survey.set.meta.generation)
    }

    fn has_failed(&self, place: &Place<'_>) -> bool {
        matches!(place.stand, Stand::Failed | Stand::Blocked)
            || place.stand == Stand::Outdated && self.refusals.contains_key(place.name)
    }

    fn line(&self, place: &Place<'_>) -> MemberReport {
        let state = match place.stand {
            Stand::Outdated if self.refusals.contains_key(place.name) => MemberState::Blocked,
            Stand::Outdated if place.is_reachable() || self.is_awaited(place) => MemberState::Waiting,
            Stand::Outdated => MemberState::Skipped,
            Stand::Blocked => MemberState::Blocked,
            Stand::Unwanted | Stand::Departing => MemberState::Leaving,
            Stand::Removing => MemberState::Removing,
            Stand::Unobserved | Stand::Underway | Stand::Failed | Stand::Done => MemberState::Updated,
        };
        MemberReport {
            name: place.name.to_owned(),
            state,
            applied: is_applied(place),
            health: health(place),
            failed_spec: place.failed_spec.map(str::to_owned),
            message: self.advice(place),
            trimmed: Vec::new(),
        }
    }

    fn awaited(&self) -> impl Iterator<Item = &'a Place<'a>> + Clone + use<'a> {
        let Survey { places, plan, .. } = self.survey;
        plan.awaited.iter().map(|index| &places[*index])
    }

    fn is_awaited(&self, place: &Place<'_>) -> bool {
        self.awaited_names.contains(place.name)
    }

    /// What keeps a member from being done, and what is set on its Work apart from the set.
    fn advice(&self, place: &Place<'_>) -> Option<String> {
        let set = self.survey.set;
        let pause = (place.is_paused_by_hand() && !set.meta.deleting)
            .then(|| format!("its Work is paused; to lift that, run: {}", self.lift_command(place)));
        let is_orphaning = place.work.is_some_and(|work| work.notes.hand_edits.orphan)
            && set.blueprint.spec.template.on_delete != OnDelete::Orphan;
        let orphan = is_orphaning.then(|| "its Work keeps onDelete: Orphan, which the set did not set".to_owned());
        let parts: Vec<String> = [self.why(place), orphan, pause].into_iter().flatten().collect();
        (!parts.is_empty()).then(|| parts.join("; "))
    }

    fn lift_command(&self, place: &Place<'_>) -> String {
        let set = &self.survey.set.meta.key;
        let (namespace, work) = (set.namespace(), work_name(set.name(), place.name));
        format!(r#"kubectl -n {namespace} patch fwork {work} --type=merge -p '{{"spec":{{"deliveryPaused":false}}}}'"#)
    }

    /// The members whose Works are paused by hand, with the command for the first. Empty if there is none.
    fn pauses(&self) -> String {
        let paused = self.survey.places.iter().filter(|place| place.is_paused_by_hand());
        let Some(first) = paused.clone().next() else { return String::new() };
        format!("{} (to lift it on {}, run: {})", names(paused), first.name, self.lift_command(first))
    }

    /// The reason why later values of the label wait, and then for whom and how to go on.
    fn wait_for_earlier_value(&self) -> (&'static str, String) {
        let is_stuck = |place: &Place<'_>| {
            place.is_paused_by_hand() || place.stand == Stand::Blocked || self.refusals.contains_key(place.name)
        };
        let without = " (to go on without a member, unselect it or give it a later value)";
        let (reason, advice) = if self.awaited().any(|place| !place.is_reachable()) {
            ("Unreachable", without)
        } else if self.awaited().any(is_stuck) {
            ("Progressing", without)
        } else if self.awaited().any(Place::is_done_without_running) {
            ("Suspended", " (a suspended member has not run the spec; to go on, resume the set)")
        } else {
            return ("Progressing", names(self.awaited()));
        };
        (reason, format!("{}{advice}", self.explain(self.awaited())))
    }

    /// What keeps a member from being done.
    fn why(&self, place: &Place<'_>) -> Option<String> {
        if let Some(refusal) = self.refusals.get(place.name) {
            return Some(format!("its Work cannot be written: {refusal}"));
        }
        let from_work = || {
            let status = place.work?.fresh_status()?;
            let unmet = [APPLIED, READY].into_iter().filter_map(|type_| status.condition(type_));
            unmet
                .filter(|found| found.status != "True" && found.reason != "Suspended")
                .map(|it| it.message.clone())
                .next()
        };
        match place.stand {
            Stand::Blocked => place.obstacle.clone(),
            Stand::Failed if place.failed_earlier => {
                let now = from_work().map(|why| format!("; {why}")).unwrap_or_default();
                Some(format!("the current spec failed on it, and has not been Ready since{now}"))
            }
            Stand::Departing if place.member.is_none() => {
                Some("its MemberCluster is missing; register it again, or delete its Work".to_owned())
            }
            Stand::Departing => Some("its MemberCluster is being deleted; unselect it, or delete its Work".to_owned()),
            Stand::Outdated | Stand::Unwanted => place.member?.unreachable.clone(),
            _ => from_work().or_else(|| place.member?.unreachable.clone()),
        }
    }

    fn explain<'p>(&self, places: impl Iterator<Item = &'p Place<'p>>) -> String {
        join(places.map(|place| match self.why(place) {
            Some(why) => format!("{} ({})", place.name, shorten(&why)),
            None => place.name.to_owned(),
        }))
    }

    /// The condition of this type when the set has no member to speak of.
    fn vacant(&self, type_: &str) -> Option<Condition> {
        let (reason, message) = if self.survey.set.meta.deleting {
            ("Deleting", format!("deletion waits for the Works on {}", self.explain(self.survey.places.iter())))
        } else if let Some(error) = &self.survey.bad_spec {
            ("InvalidSpec", format!("{error}; the Works are held as they are"))
        } else if self.survey.matches_nothing && !self.survey.places.is_empty() {
            let held = names(self.survey.places.iter());
            let advice = "to remove them, delete them or the WorkSet";
            ("NoMembers", format!("clusterSelector matches no member, so the Works on {held} are held; {advice}"))
        } else if self.selected().next().is_none() {
            ("NoMembers", "no member is selected".to_owned())
        } else {
            return None;
        };
        Some(self.condition(type_, Some(false), reason, message))
    }

    /// A condition that is true if `holds` is for every selected member.
    fn everywhere(&self, type_: &str, holds: fn(&Place<'_>) -> bool, otherwise: &str) -> Condition {
        if let Some(vacant) = self.vacant(type_) {
            return vacant;
        }
        let lacking = self.selected().filter(|place| !holds(place));
        let failed = lacking.clone().filter(|place| self.has_failed(place));
        if lacking.clone().next().is_none() {
            self.condition(type_, Some(true), type_, format!("every member is {}", type_.to_lowercase()))
        } else if failed.clone().next().is_some() {
            self.condition(type_, Some(false), "Failed", format!("failed on {}", self.explain(failed)))
        } else if lacking.clone().all(|place| !place.is_reachable() || is_silent(place)) {
            self.condition(type_, None, "Unreachable", format!("no word from {}", names(lacking)))
        } else {
            self.condition(type_, Some(false), otherwise, format!("not yet on {}", names(lacking)))
        }
    }

    fn applied(&self) -> Condition {
        let applied = self.everywhere(APPLIED, is_applied, "Pending");
        let lacking = self.selected().filter(|place| !is_applied(place) && place.is_reachable());
        if applied.reason == "Pending" && lacking.clone().all(has_drifted) {
            return self.condition(APPLIED, Some(false), "Drifted", format!("drift is reported on {}", names(lacking)));
        }
        applied
    }

    fn ready(&self) -> Condition {
        match self.everywhere(READY, is_ready, "Progressing") {
            ready if self.survey.suspended && ready.reason == "Progressing" => {
                self.condition(READY, Some(false), "Suspended", "the WorkSet is suspended")
            }
            ready => ready,
        }
    }

    fn rolled_out(&self) -> Condition {
        if let Some(vacant) = self.vacant(ROLLED_OUT) {
            return vacant;
        }
        let Survey { set, places, plan, .. } = self.survey;
        let at = |indices: &'a [usize]| indices.iter().map(|index| &places[*index]);
        let sync_status = |stands: &'a [Stand]| places.iter().filter(move |place| stands.contains(&place.stand));
        let blocked = places.iter().filter(|place| place.obstacle.is_some() || self.refusals.contains_key(place.name));
        let skipped: BTreeSet<&str> = at(&plan.unreachable).map(|place| place.name).collect();
        let waiting = sync_status(&[Stand::Outdated, Stand::Unwanted])
            .filter(|place| !skipped.contains(place.name) && !self.refusals.contains_key(place.name));
        let departing = |exists| sync_status(&[Stand::Departing]).filter(move |place| place.member.is_some() == exists);
        let (failure, failed) =
            if set.blueprint.spec.rollout.is_some() { ("Halted", "halted at") } else { ("Failed", "failed on") };
        let moving = if set.blueprint.spec.template.delivery_paused { "Paused" } else { "Progressing" };
        let label = set.blueprint.spec.rollout.as_ref().and_then(|rollout| rollout.order_by_label.as_deref());
        let later_values = format!("later values of {} wait for", label.unwrap_or_default());
        let (why_later, awaited) = self.wait_for_earlier_value();
        let why_later = if set.blueprint.spec.template.delivery_paused { moving } else { why_later };
        let clauses = [
            (failure, failed, self.explain(at(&plan.failed))),
            ("Blocked", "cannot update", self.explain(blocked)),
            ("Paused", "the Work is paused on", self.pauses()),
            (moving, "changing", names(at(&plan.changing).filter(|place| !place.is_paused_by_hand()))),
            (why_later, &later_values, awaited),
            (moving, "yet to change", names(waiting)),
            ("Unreachable", "skipped as unreachable:", names(at(&plan.unreachable))),
            ("MemberLeaving", "holding up the deletion of", names(departing(true))),
            ("MemberMissing", "keeping the Works of missing members:", names(departing(false))),
        ];
        let clauses: Vec<_> = clauses.iter().filter(|(.., members)| !members.is_empty()).collect();
        let Some((reason, ..)) = clauses.first() else {
            return self.condition(ROLLED_OUT, Some(true), "Complete", "every member is done with the current spec");
        };
        let message: Vec<String> = clauses.iter().map(|(_, verb, members)| format!("{verb} {members}")).collect();
        self.condition(ROLLED_OUT, Some(false), reason, message.join(". "))
    }

    /// Every Work counts, selected or not, since its workloads run until it is gone.
    fn suspended(&self) -> Condition {
        let Survey { set, places, plan, suspended, was_stopped, .. } = self.survey;
        let has_resumed = |place: &Place<'_>| {
            let Some(status) = place.status() else { return true };
            !(*was_stopped && is_silent(place))
                && status.condition(SUSPENDED).is_none_or(|found| found.reason == "Running")
        };
        let unconfirmed = names(places.iter().enumerate().filter_map(|(index, place)| {
            let confirmed = match (suspended, place.work) {
                (true, Some(_)) => is_suspended(place),
                (true, None) => !plan.start.contains(&index) || self.refusals.contains_key(place.name),
                (false, _) => has_resumed(place),
            };
            (!confirmed).then_some(place)
        }));
        let (reason, mut message) = match (suspended, unconfirmed.is_empty()) {
            (true, true) => ("Suspended", "every member has confirmed".to_owned()),
            (false, true) => ("Running", "the WorkSet is not suspended".to_owned()),
            (true, false) => ("Suspending", format!("waiting for {unconfirmed}")),
            (false, false) => ("Resuming", format!("waiting for {unconfirmed}")),
        };
        if set.suspend.wish().is_none() {
            message =
                format!("the suspend annotation is neither \"true\" nor \"false\", and changes nothing; {message}");
        }
        self.condition(SUSPENDED, Some(reason == "Suspended"), reason, message)
    }

    /// Every Work has the same manifests, so the first one's message says it all.
    fn unknown_annotations(&self) -> Option<Condition> {
        let on_set =
            self.survey.set.meta.unknown_annotation.as_deref().and_then(|key| unknown_annotation("the WorkSet", key));
        let on_works = self.survey.places.iter().find_map(|place| place.status()?.condition(UNKNOWN_ANNOTATIONS));
        let message = join(on_set.into_iter().chain(on_works.map(|found| found.message.clone())));
        (!message.is_empty()).then(|| self.condition(UNKNOWN_ANNOTATIONS, Some(true), "NotRecognized", message))
    }

    fn on_any_work(&self, type_: &str, preface: &str) -> Option<Condition> {
        let found = |place: &'a Place<'a>| place.status()?.condition(type_).filter(|found| found.status == "True");
        let first = self.survey.places.iter().find_map(found)?;
        let members = names(self.survey.places.iter().filter(|place| found(place).is_some()));
        Some(self.condition(type_, Some(true), &first.reason, format!("{preface} {members}")))
    }
}

fn is_applied(place: &Place<'_>) -> bool {
    place.current_status().is_some_and(|status| status.is_true(APPLIED))
}

fn has_drifted(place: &Place<'_>) -> bool {
    place.current_status().and_then(|status| status.condition(APPLIED)).is_some_and(|found| found.reason == "Drifted")
}

fn is_suspended(place: &Place<'_>) -> bool {
    let confirms = |status: &WorkStatus| status.is_true(SUSPENDED);
    place.work.is_some_and(|work| work.suspended == Some(true) && work.fresh_status().is_some_and(confirms))
}

/// Its Work says that the member cannot be asked, which it may do before the MemberCluster does.
fn is_silent(place: &Place<'_>) -> bool {
    place.status().and_then(|status| status.condition(APPLIED)).is_some_and(|found| found.status == "Unknown")
}

fn health(place: &Place<'_>) -> Health {
    let Some(work) = place.work else { return Health::Missing };
    let Some(ready) = place.status().and_then(|status| status.condition(READY)) else { return Health::Unknown };
    match (&*ready.status, &*ready.reason) {
        ("Unknown", _) => Health::Unknown,
        _ if work.fresh_status().is_none() => Health::Progressing,
        _ if place.stand == Stand::Failed && !place.failed_earlier => Health::Failed,
        ("True", _) => Health::Ready,
        (_, "Failed") => Health::Failed,
        (_, "Missing") => Health::Missing,
        (_, "Suspended") => Health::Suspended,
        _ => Health::Progressing,
    }
}

fn names<'p>(places: impl Iterator<Item = &'p Place<'p>>) -> String {
    join(places.map(|place| place.name.to_owned()))
}

/// Leaves room in a condition for the other members. The member's own line has the whole text.
fn shorten(text: &str) -> String {
    const BYTES: usize = 160;
    if text.len() > BYTES { format!("{}…", &text[..text.floor_char_boundary(BYTES)]) } else { text.to_owned() }
}

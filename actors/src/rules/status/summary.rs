//! A Work's conditions and summary, from what was found of each object.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::{Deserialize, Serialize};

use super::condition;
use crate::api::{
    Health, ManifestStatus, Reason, WorkStatus, WorkSummary,
    annotations::nearest_to_unknown,
    conditions::{
        APPLIED, DRIFTED, INVALID_ANNOTATIONS, MAY_STILL_RUN, READY, STALLED, SUSPENDED, UNKNOWN_ANNOTATIONS,
        UNRECORDED_OBJECTS,
    },
};
use crate::object::text::{clip, clip_to};

pub(crate) const NAMED_IN_A_MESSAGE: usize = 5;

/// Why a manifest is not applied. Of those that a Work's manifests have, the first here is its condition's reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum NotAppliedReason {
    ApplyFailed,
    Conflict,
    Pending,
    DeliveryPaused,
    /// A [`Hold`] says for what. This is also the reason of a hook that is running or has failed.
    Waiting,
    Drifted,
}

impl From<NotAppliedReason> for Reason {
    fn from(reason: NotAppliedReason) -> Self {
        match reason {
            NotAppliedReason::ApplyFailed => Self::ApplyFailed,
            NotAppliedReason::Conflict => Self::Conflict,
            NotAppliedReason::Pending => Self::Pending,
            NotAppliedReason::DeliveryPaused => Self::DeliveryPaused,
            NotAppliedReason::Waiting => Self::Waiting,
            NotAppliedReason::Drifted => Self::Drifted,
        }
    }
}

/// How far one object has got with being stopped or restored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum SuspendProgress {
    /// The object is as the Work asks.
    #[default]
    Done,
    /// The object has yet to stop or to be restored, for this reason.
    Pending(String),
    /// The workload runs on, and is stopped when this reason has passed.
    Held(String),
    /// The object has been asked to stop, and does not say whether it has.
    MayStillRun,
    /// The object is not stopped, for this reason, and the Work does not wait for it.
    KeptRunning(String),
}

impl SuspendProgress {
    /// Why the Work waits for the object, if it does.
    pub fn awaited(&self) -> Option<&str> {
        match self {
            Self::Pending(why) | Self::Held(why) => Some(why),
            Self::Done | Self::MayStillRun | Self::KeptRunning(_) => None,
        }
    }
}

/// One object's status entry, with what the Work's conditions need to know of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ObjectReport {
    pub entry: ManifestStatus,
    #[serde(skip_serializing_if = "crate::object::is_default")]
    pub not_applied: Option<NotAppliedReason>,
    #[serde(skip_serializing_if = "crate::object::is_default")]
    pub suspension: SuspendProgress,
    #[serde(skip_serializing_if = "crate::object::is_default")]
    pub is_drifted: bool,
    /// Another writer keeps changing the object, so repairs are backed off.
    #[serde(skip_serializing_if = "crate::object::is_default")]
    pub is_contested: bool,
    /// The Work can be Ready without the object, which is a Job or Pod that has run.
    #[serde(skip_serializing_if = "crate::object::is_default")]
    pub may_be_missing: bool,
    /// The object is a workload that is not Ready, and its Pods may show why.
    #[serde(skip_serializing_if = "crate::object::is_default")]
    pub has_unready_pods: bool,
    /// The object is a Flagger Canary that is judged by its phase.
    #[serde(skip_serializing_if = "crate::object::is_default")]
    pub may_lag_behind_target: bool,
    /// The object is dropped, and stays until another WorkSet reaches the member, or until the Work is resumed. The Work
    /// counts as Applied meanwhile, so that a WorkSet's rollout goes on.
    #[serde(skip)]
    pub leaves_work_applied: bool,
}

impl ObjectReport {
    pub fn missing() -> Self {
        Self { entry: ManifestStatus { health: Health::Missing, ..ManifestStatus::default() }, ..Self::default() }
    }

    pub fn set_health(&mut self, health: Health, message: Option<String>) {
        self.entry.health = health;
        self.entry.message = message;
    }

    pub fn set_not_applied(&mut self, reason: NotAppliedReason, message: String) {
        self.not_applied = Some(reason);
        self.entry.applied = false;
        self.entry.message = Some(message);
    }
}

/// Why none of a Work's manifests can be applied.
#[derive(Clone)]
pub(crate) struct Blocked {
    pub reason: Reason,
    pub message: String,
}

/// Why a gate holds a Work's changes.
#[derive(Clone, Debug)]
pub(crate) struct Hold {
    pub reason: Reason,
    /// It begins with "waiting for".
    pub message: String,
}

impl Hold {
    pub fn waiting_for(awaited: impl std::fmt::Display) -> Self {
        Self { reason: Reason::Waiting, message: clip(format!("waiting for {awaited}")) }
    }
}

/// What holds for the Work as a whole.
#[derive(Default)]
pub(crate) struct StatusInput {
    pub generation: i64,
    pub values_version: Option<String>,
    pub is_suspended: bool,
    pub deleting: bool,
    pub paused: bool,
    pub blocked: Option<Blocked>,
    /// Set if a gate holds some change.
    pub hold: Option<Hold>,
    /// Why it is not known whether anything is left to remove.
    pub unsearched: Vec<String>,
    /// The objects that have the Work's mark and are not in its record.
    pub unrecorded: Vec<ObjectReport>,
    /// A line for each annotation that looks like Fleetcast's and is not.
    pub unknown_annotations: Vec<String>,
    /// A sentence for each of the Work's annotations about suspension that cannot be read.
    pub invalid_annotations: Vec<String>,
}

impl StatusInput {
    fn condition(&self, type_: &str, status: Option<bool>, reason: Reason, message: impl Into<String>) -> Condition {
        condition(type_, status, reason, message.into(), self.generation)
    }
}

/// `listed` is in spec order. `leaving` are the objects that are still to be removed.
pub(crate) fn summarize(
    listed: Vec<ObjectReport>,
    leaving: Vec<ObjectReport>,
    suspended: Condition,
    work: &StatusInput,
) -> WorkStatus {
    let count = |test: fn(&ObjectReport) -> bool| listed.iter().filter(|report| test(report)).count() as u32;
    let summary = WorkSummary {
        total: listed.len() as u32,
        applied: count(|report| report.entry.applied),
        ready: count(|report| report.entry.health == Health::Ready),
        failed: count(|report| {
            report.entry.health == Health::Failed || report.not_applied == Some(NotAppliedReason::ApplyFailed)
        }),
        drifted: count(|report| report.is_drifted),
    };
    let is_suspended = suspended.status == "True";
    let mut conditions = vec![applied(&listed, &leaving, work), ready(&listed, work), suspended];
    if summary.drifted > 0 {
        let reason = if listed.iter().any(|report| report.is_contested) { Reason::Contested } else { Reason::Differs };
        conditions.push(work.condition(DRIFTED, Some(true), reason, explain(&listed, |report| report.is_drifted)));
    }
    let running = may_still_run(listed.iter().chain(&leaving));
    let is_any_held = listed.iter().any(|report| matches!(report.suspension, SuspendProgress::Held(_)));
    if (is_suspended || is_any_held) && !running.is_empty() {
        conditions.push(work.condition(MAY_STILL_RUN, Some(true), Reason::NotConfirmed, running));
    }
    conditions.extend(stalled(&conditions, work.generation));
    conditions.extend(warnings(work));
    let reports = listed.into_iter().chain(leaving).chain(work.unrecorded.iter().cloned());
    let manifests = reports.map(|report| report.entry).collect();
    WorkStatus {
        observed_generation: work.generation,
        values_version: work.values_version.clone(),
        conditions,
        summary,
        manifests,
    }
}

/// The `Stalled` condition of a Work or WorkSet that has these other conditions, if it gets one.
pub(crate) fn stalled(conditions: &[Condition], generation: i64) -> Option<Condition> {
    let has =
        |type_| conditions.iter().any(|found| found.type_ == type_ && Reason::of(found) == Some(Reason::Suspended));
    let message = "it cannot become Ready until it is resumed";
    (has(READY) && has(SUSPENDED))
        .then(|| condition(STALLED, Some(true), Reason::Suspended, message.to_owned(), generation))
}

/// The conditions that ask for someone's attention and block nothing.
fn warnings(work: &StatusInput) -> Vec<Condition> {
    let mut warnings = Vec::new();
    if !work.unrecorded.is_empty() {
        let objects = join(work.unrecorded.iter().map(|report| name_and_reason(&report.entry, None)));
        let message = format!(
            "these objects have this Work's mark, but it has no record of them, so they are kept: {objects}. Either \
             another hub with the same hub id has a Work of this name, or this hub was restored from an older backup. \
             List them in the Work, or delete them on the member"
        );
        warnings.push(work.condition(UNRECORDED_OBJECTS, Some(true), Reason::NoRecord, message));
    }
    if !work.unknown_annotations.is_empty() {
        let message = join(work.unknown_annotations.iter().cloned());
        warnings.push(work.condition(UNKNOWN_ANNOTATIONS, Some(true), Reason::NotRecognized, message));
    }
    warnings.extend(invalid_annotations(work.invalid_annotations.iter().cloned(), work.generation));
    warnings
}

/// The condition of a Work, WorkSet or MemberCluster whose annotations have these problems, if there are any.
pub(crate) fn invalid_annotations(problems: impl Iterator<Item = String>, generation: i64) -> Option<Condition> {
    let message = Some(join(problems)).filter(|message| !message.is_empty())?;
    Some(condition(INVALID_ANNOTATIONS, Some(true), Reason::InvalidValue, message, generation))
}

/// Names the first few objects that a suspension has not stopped, or that do not say whether they have stopped.
pub(crate) fn may_still_run<'a>(reports: impl Iterator<Item = &'a ObjectReport>) -> String {
    join(reports.filter_map(|report| match &report.suspension {
        SuspendProgress::MayStillRun => Some(name_and_reason(&report.entry, None)),
        SuspendProgress::KeptRunning(why) | SuspendProgress::Held(why) => {
            Some(name_and_reason(&report.entry, Some(why)))
        }
        SuspendProgress::Done | SuspendProgress::Pending(_) => None,
    }))
}

/// What to say if `holder` has an annotation that looks like Fleetcast's and is not.
pub(crate) fn unknown_annotation(holder: &str, key: &str) -> Option<String> {
    let nearest = nearest_to_unknown(key)?;
    Some(format!("{holder} has the unknown annotation {key:?}, which is most like {nearest}"))
}

/// The status of a Work whose member is unreachable, for this `reason`.
pub(crate) fn summarize_unknown(
    listed: Vec<ObjectReport>,
    leaving: Vec<ObjectReport>,
    suspended: Condition,
    work: &StatusInput,
    reason: Reason,
    message: &str,
) -> WorkStatus {
    let applied = if work.deleting {
        let advice = "to give up, annotate the Work fleetcast.io/abandon=true (in process, call abandon)";
        work.condition(APPLIED, Some(false), Reason::Deleting, format!("deletion waits: {message}; {advice}"))
    } else {
        work.condition(APPLIED, None, reason, message)
    };
    let mut conditions = vec![applied, work.condition(READY, None, reason, message), suspended.clone()];
    conditions.extend(warnings(work));
    WorkStatus { conditions, ..summarize(listed, leaving, suspended, work) }
}

fn applied(listed: &[ObjectReport], leaving: &[ObjectReport], work: &StatusInput) -> Condition {
    let not_applied = |reason, message: String| work.condition(APPLIED, Some(false), reason, message);
    let removals = || {
        let objects = leaving.iter().map(|report| name_and_reason(&report.entry, report.entry.message.as_deref()));
        join(objects.chain(work.unsearched.iter().cloned()))
    };
    if work.deleting {
        let message = match &work.hold {
            Some(hold) => format!("the deletion is {}", hold.message),
            None => format!("deletion waits for {}", removals()),
        };
        return not_applied(Reason::Deleting, message);
    }
    if let Some(Blocked { reason, message }) = &work.blocked {
        return not_applied(*reason, message.clone());
    }
    let is_pruning = leaving.iter().any(|report| !report.leaves_work_applied) || !work.unsearched.is_empty();
    // The reason `Drifted` lets a rollout and `--wait` go on, so it must hide nothing that is left to do.
    let worst = listed.iter().filter_map(|report| report.not_applied).min();
    let has_no_other_cause = worst.is_none_or(|reason| reason >= NotAppliedReason::Waiting) && !work.paused;
    if let Some(hold) = work.hold.as_ref().filter(|hold| has_no_other_cause || hold.reason != Reason::Waiting) {
        return not_applied(hold.reason, hold.message.clone());
    }
    if let Some(reason) = worst.filter(|reason| *reason != NotAppliedReason::Drifted || !is_pruning) {
        return not_applied(reason.into(), explain(listed, |report| report.not_applied == Some(reason)));
    }
    if is_pruning {
        let reason = if work.paused { Reason::DeliveryPaused } else { Reason::Pruning };
        return not_applied(reason, format!("still to remove: {}", removals()));
    }
    let message =
        if work.paused { "all manifests are applied; delivery is paused" } else { "all manifests are applied" };
    work.condition(APPLIED, Some(true), Reason::Applied, message)
}

fn ready(listed: &[ObjectReport], work: &StatusInput) -> Condition {
    if work.deleting {
        return work.condition(READY, Some(false), Reason::Deleting, "the Work is being deleted");
    }
    if let Some(Blocked { reason, message }) = &work.blocked {
        return work.condition(READY, Some(false), *reason, message);
    }
    let has = |health: Health| move |report: &ObjectReport| report.entry.health == health && !report.may_be_missing;
    if work.is_suspended && !listed.iter().any(has(Health::Failed)) {
        return work.condition(READY, Some(false), Reason::Suspended, "the Work is suspended");
    }
    if let Some(hold) = work.hold.as_ref().filter(|_| !work.paused && !listed.iter().any(has(Health::Failed))) {
        return work.condition(READY, Some(false), hold.reason, &hold.message);
    }
    let worst_first = [
        (Health::Failed, Some(false), Reason::Failed),
        (Health::Missing, Some(false), Reason::Missing),
        (Health::Progressing, Some(false), Reason::Progressing),
        (Health::Suspended, Some(false), Reason::Suspended),
        (Health::Unknown, None, Reason::HealthUnknown),
    ];
    match worst_first.into_iter().find(|(health, ..)| listed.iter().any(has(*health))) {
        Some((health, status, reason)) => work.condition(READY, status, reason, explain(listed, has(health))),
        None => work.condition(READY, Some(true), Reason::Ready, "all objects are ready"),
    }
}

/// Names the first few objects that pass `test`, each with its message.
fn explain(reports: &[ObjectReport], test: impl Fn(&ObjectReport) -> bool) -> String {
    let entries = reports.iter().filter(|report| test(report)).map(|report| &report.entry);
    join(entries.map(|entry| name_and_reason(entry, entry.message.as_deref())))
}

pub(crate) fn name_and_reason(entry: &ManifestStatus, why: Option<&str>) -> String {
    let kind = if entry.kind.is_empty() { "manifest" } else { &entry.kind };
    let namespace = entry.namespace.as_ref().map(|namespace| format!("{namespace}/")).unwrap_or_default();
    let object = format!("{kind} {namespace}{}", entry.name);
    match why {
        // Short enough that a long first reason leaves room to name the others.
        Some(why) => format!("{object}: {}", clip_to(why.to_owned(), 400)),
        None => object,
    }
}

/// The first few of `parts`, and whether there are more.
pub(crate) fn join(mut parts: impl Iterator<Item = String>) -> String {
    let mut named: Vec<String> = parts.by_ref().take(NAMED_IN_A_MESSAGE).collect();
    named.extend(parts.next().map(|_| "and more".to_owned()));
    named.join("; ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(health: Health, not_applied: Option<NotAppliedReason>) -> ObjectReport {
        let entry = ManifestStatus { health, applied: not_applied.is_none(), ..ManifestStatus::default() };
        ObjectReport { entry, not_applied, ..ObjectReport::default() }
    }

    #[test]
    fn conditions_follow_the_worst_object() {
        let (running, suspended) =
            (StatusInput::default(), StatusInput { is_suspended: true, ..StatusInput::default() });
        let ready = report(Health::Ready, None);
        let failing = vec![
            report(Health::Missing, Some(NotAppliedReason::Pending)),
            report(Health::Failed, Some(NotAppliedReason::ApplyFailed)),
        ];
        let drifted = ObjectReport { is_drifted: true, ..report(Health::Ready, Some(NotAppliedReason::Drifted)) };
        let has_run = ObjectReport { may_be_missing: true, ..report(Health::Missing, None) };
        let cases = [
            (vec![], vec![], &running, "True/Applied True/Ready"),
            (failing.clone(), vec![], &running, "False/ApplyFailed False/Failed"),
            (vec![report(Health::Unknown, None)], vec![], &running, "True/Applied Unknown/HealthUnknown"),
            (vec![has_run], vec![], &running, "True/Applied True/Ready"),
            (vec![drifted.clone()], vec![ready.clone()], &running, "False/Pruning True/Ready True/Differs"),
            (vec![drifted], vec![], &running, "False/Drifted True/Ready True/Differs"),
            (vec![], vec![ready.clone()], &running, "False/Pruning True/Ready"),
            (vec![ready], vec![], &suspended, "True/Applied False/Suspended"),
            (failing, vec![], &suspended, "False/ApplyFailed False/Failed"),
        ];
        for (listed, leaving, work, expected) in cases {
            let given = work.condition("Given", None, Reason::Running, "");
            let conditions = summarize(listed, leaving, given.clone(), work).conditions;
            let own = conditions.iter().filter(|found| **found != given);
            assert_eq!(
                own.map(|found| format!("{}/{}", found.status, found.reason)).collect::<Vec<_>>().join(" "),
                expected
            );
        }
    }
}

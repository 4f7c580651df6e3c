//! A Work's conditions and summary, from what was found of each object.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::{Deserialize, Serialize};

use super::condition;
use crate::api::{
    Health, ManifestStatus, WorkStatus, WorkSummary,
    annotations::nearest_to_unknown,
    conditions::{APPLIED, DRIFTED, READY, SUSPENDED, UNKNOWN_ANNOTATIONS, UNRECORDED_OBJECTS},
};

pub(crate) const NAMED_IN_A_MESSAGE: usize = 5;

/// Why a manifest is not applied. The first of these that any manifest has is the condition's reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum NotAppliedReason {
    ApplyFailed,
    Conflict,
    Pending,
    DeliveryPaused,
    Drifted,
}

impl NotAppliedReason {
    fn reason(self) -> &'static str {
        match self {
            Self::ApplyFailed => "ApplyFailed",
            Self::Conflict => "Conflict",
            Self::Pending => "Pending",
            Self::DeliveryPaused => "DeliveryPaused",
            Self::Drifted => "Drifted",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Suspension {
    /// It is as the Work asks.
    #[default]
    Settled,
    /// It has yet to stop or to be restored, for this reason.
    Pending(String),
    MayStillRun,
}

/// What was found of one object.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub entry: ManifestStatus,
    pub obstacle: Option<NotAppliedReason>,
    pub suspension: Suspension,
    pub drifted: bool,
    /// Another writer keeps changing it, so repairs are being backed off.
    pub contested: bool,
    /// It is missing, and that does not hold up `Ready`.
    pub excused: bool,
    /// It is dropped, and stays until another WorkSet reaches the member. That does not hold up `Applied`, or the
    /// rollouts of two sets could wait for each other.
    #[serde(skip)]
    pub awaits_set: bool,
}

/// What holds for the Work as a whole.
#[derive(Default)]
pub(crate) struct StatusInput {
    pub generation: i64,
    pub suspended: bool,
    /// The key of the suspend annotation, if its value is neither true nor false.
    pub bad_annotation: Option<String>,
    pub deleting: bool,
    pub paused: bool,
    /// The reason, and message, why nothing at all can be applied.
    pub blocked: Option<(&'static str, String)>,
    /// Why it is not known whether anything is left to remove.
    pub unsearched: Vec<String>,
    /// The entries of objects that have the Work's mark and are not in its record.
    pub unrecorded: Vec<Outcome>,
    /// A line for each annotation that looks like Fleetcast's and is not.
    pub unknown_annotations: Vec<String>,
}

/// `listed` is in spec order. `leaving` are the objects that are still to be removed.
pub(crate) fn summarize(listed: Vec<Outcome>, leaving: Vec<Outcome>, work: &StatusInput) -> WorkStatus {
    let count = |test: fn(&Outcome) -> bool| listed.iter().filter(|outcome| test(outcome)).count() as u32;
    let summary = WorkSummary {
        total: listed.len() as u32,
        applied: count(|outcome| outcome.entry.applied),
        ready: count(|outcome| outcome.entry.health == Health::Ready),
        failed: count(|outcome| {
            outcome.entry.health == Health::Failed || outcome.obstacle == Some(NotAppliedReason::ApplyFailed)
        }),
        drifted: count(|outcome| outcome.drifted),
    };
    let mut conditions =
        vec![applied(&listed, &leaving, work), ready(&listed, work), suspended(&listed, &leaving, work)];
    if summary.drifted > 0 {
        let reason = if listed.iter().any(|outcome| outcome.contested) { "Contested" } else { "Differs" };
        conditions.push(condition(
            DRIFTED,
            Some(true),
            reason,
            explain(&listed, |outcome| outcome.drifted),
            work.generation,
        ));
    }
    conditions.extend(warnings(work));
    let outcomes = listed.into_iter().chain(leaving).chain(work.unrecorded.iter().cloned());
    let manifests = outcomes.map(|outcome| outcome.entry).collect();
    WorkStatus { observed_generation: work.generation, conditions, summary, manifests }
}

/// The conditions that ask for someone's attention and hold nothing up.
fn warnings(work: &StatusInput) -> impl Iterator<Item = Condition> {
    let warning = |type_, reason, message| condition(type_, Some(true), reason, message, work.generation);
    let unrecorded = (!work.unrecorded.is_empty()).then(|| {
        let objects = join(work.unrecorded.iter().map(|outcome| describe(&outcome.entry, None)));
        let message = format!(
            "these objects have this Work's mark, but it has no record of them, so they are kept: {objects}. Either \
             another hub with the same hub id has a Work of this name, or this hub was restored from an older backup. \
             List them in the Work, or delete them on the member"
        );
        warning(UNRECORDED_OBJECTS, "NoRecord", message)
    });
    let unknown = (!work.unknown_annotations.is_empty())
        .then(|| warning(UNKNOWN_ANNOTATIONS, "NotRecognized", join(work.unknown_annotations.iter().cloned())));
    unrecorded.into_iter().chain(unknown)
}

/// What to say if `holder` has an annotation that looks like Fleetcast's and is not.
pub(crate) fn unknown_annotation(holder: &str, key: &str) -> Option<String> {
    let nearest = nearest_to_unknown(key)?;
    Some(format!("{holder} has the unknown annotation {key:?}, which is most like {nearest}"))
}

/// The status of a Work whose member cannot be asked. Nothing is claimed of it any more.
pub(crate) fn summarize_unknown(
    listed: Vec<Outcome>,
    leaving: Vec<Outcome>,
    work: &StatusInput,
    (reason, message): (&str, String),
    was_running: bool,
) -> WorkStatus {
    let mut status = summarize(listed, leaving, work);
    let unknown = |type_, reason, message: &String| condition(type_, None, reason, message.clone(), work.generation);
    let applied = match work.deleting {
        true => {
            let message = format!(
                "deletion waits: {message}; to give up, annotate the Work fleetcast.io/abandon=true (in process, call abandon)"
            );
            condition(APPLIED, Some(false), "Deleting", message, work.generation)
        }
        false => unknown(APPLIED, reason, &message),
    };
    let suspended = match (work.suspended, was_running) {
        (true, _) => unknown(SUSPENDED, "Suspending", &message),
        (false, false) => unknown(SUSPENDED, "Resuming", &message),
        (false, true) => suspended(&[], &[], work),
    };
    status.conditions = vec![applied, unknown(READY, reason, &message), suspended];
    status.conditions.extend(warnings(work));
    status
}

fn applied(listed: &[Outcome], leaving: &[Outcome], work: &StatusInput) -> Condition {
    let not = |reason, message| condition(APPLIED, Some(false), reason, message, work.generation);
    let removals = || {
        let objects = leaving.iter().map(|outcome| describe(&outcome.entry, outcome.entry.message.as_deref()));
        join(objects.chain(work.unsearched.iter().cloned()))
    };
    if work.deleting {
        return not("Deleting", format!("deletion waits for {}", removals()));
    }
    if let Some((reason, message)) = &work.blocked {
        return not(reason, message.clone());
    }
    match listed.iter().filter_map(|outcome| outcome.obstacle).min() {
        Some(obstacle) => not(obstacle.reason(), explain(listed, |outcome| outcome.obstacle == Some(obstacle))),
        None if leaving.iter().any(|outcome| !outcome.awaits_set) || !work.unsearched.is_empty() => {
            not(if work.paused { "DeliveryPaused" } else { "Pruning" }, format!("still to remove: {}", removals()))
        }
        None => {
            let message =
                if work.paused { "all manifests are applied; delivery is paused" } else { "all manifests are applied" };
            condition(APPLIED, Some(true), "Applied", message.to_owned(), work.generation)
        }
    }
}

fn ready(listed: &[Outcome], work: &StatusInput) -> Condition {
    let make = |status, reason, message| condition(READY, status, reason, message, work.generation);
    let with = |health: Health| move |outcome: &Outcome| outcome.entry.health == health && !outcome.excused;
    let worst_first = [
        (Health::Failed, Some(false), "Failed"),
        (Health::Missing, Some(false), "Missing"),
        (Health::Progressing, Some(false), "Progressing"),
        (Health::Suspended, Some(false), "Suspended"),
        (Health::Unknown, None, "HealthUnknown"),
    ];
    match (&work.blocked, worst_first.into_iter().find(|(health, ..)| listed.iter().any(with(*health)))) {
        _ if work.deleting => make(Some(false), "Deleting", "the Work is being deleted".to_owned()),
        (Some((reason, message)), _) => make(Some(false), reason, message.clone()),
        (_, found) if work.suspended && !matches!(found, Some((Health::Failed, ..))) => {
            make(Some(false), "Suspended", "the Work is suspended".to_owned())
        }
        (_, Some((health, status, reason))) => make(status, reason, explain(listed, with(health))),
        (_, None) => make(Some(true), "Ready", "all objects are ready".to_owned()),
    }
}

fn suspended(listed: &[Outcome], leaving: &[Outcome], work: &StatusInput) -> Condition {
    let all = || listed.iter().chain(leaving);
    let pending = join(all().filter_map(|outcome| match &outcome.suspension {
        Suspension::Pending(why) => Some(describe(&outcome.entry, Some(why))),
        _ => None,
    }));
    let unsure = all().filter(|outcome| outcome.suspension == Suspension::MayStillRun);
    let unsure = join(unsure.map(|outcome| describe(&outcome.entry, None)));
    let (reason, mut message) = match (work.suspended, pending.is_empty()) {
        (false, true) => ("Running", "the Work is not suspended".to_owned()),
        (false, false) => ("Resuming", pending),
        (true, false) => ("Suspending", pending),
        (true, true) if unsure.is_empty() => ("Suspended", "the workloads have stopped".to_owned()),
        (true, true) => ("Suspended", format!("the workloads have stopped, but these may still run: {unsure}")),
    };
    if let Some(key) = &work.bad_annotation {
        message = format!("the annotation {key} must be \"true\" or \"false\", so it changes nothing; {message}");
    }
    condition(SUSPENDED, Some(reason == "Suspended"), reason, message, work.generation)
}

fn explain(outcomes: &[Outcome], test: impl Fn(&Outcome) -> bool) -> String {
    let entries = outcomes.iter().filter(|outcome| test(outcome)).map(|outcome| &outcome.entry);
    join(entries.map(|entry| describe(entry, entry.message.as_deref())))
}

fn describe(entry: &ManifestStatus, why: Option<&str>) -> String {
    let kind = if entry.kind.is_empty() { "manifest" } else { &entry.kind };
    let namespace = entry.namespace.as_ref().map(|namespace| format!("{namespace}/")).unwrap_or_default();
    let object = format!("{kind} {namespace}{}", entry.name);
    match why {
        // Short enough that a long first reason leaves room to name the others.
        Some(why) if why.len() > 400 => format!("{object}: {}…", &why[..why.floor_char_boundary(400)]),
        Some(why) => format!("{object}: {why}"),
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

    fn outcome(health: Health, obstacle: Option<NotAppliedReason>) -> Outcome {
        let entry = ManifestStatus { health, applied: obstacle.is_none(), ..ManifestStatus::default() };
        Outcome { entry, obstacle, ..Outcome::default() }
    }

    fn verdicts(listed: &[Outcome], leaving: &[Outcome], work: &StatusInput) -> String {
        let status = summarize(listed.to_vec(), leaving.to_vec(), work);
        status.conditions.iter().map(|found| format!("{}/{}", found.status, found.reason)).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn conditions_follow_the_worst_object() {
        let (running, suspended) = (StatusInput::default(), StatusInput { suspended: true, ..StatusInput::default() });
        let ready = outcome(Health::Ready, None);
        let pending = Outcome { suspension: Suspension::Pending("why".into()), ..ready.clone() };
        let failing = vec![
            outcome(Health::Missing, Some(NotAppliedReason::Pending)),
            outcome(Health::Failed, Some(NotAppliedReason::ApplyFailed)),
        ];
        let drifted = Outcome { drifted: true, ..outcome(Health::Ready, Some(NotAppliedReason::Drifted)) };
        let cases = [
            (vec![], vec![], &running, "True/Applied True/Ready False/Running"),
            (failing, vec![], &running, "False/ApplyFailed False/Failed False/Running"),
            (
                vec![outcome(Health::Unknown, None)],
                vec![],
                &running,
                "True/Applied Unknown/HealthUnknown False/Running",
            ),
            (
                vec![Outcome { excused: true, ..outcome(Health::Missing, None) }],
                vec![],
                &running,
                "True/Applied True/Ready False/Running",
            ),
            (vec![drifted], vec![], &running, "False/Drifted True/Ready False/Running True/Differs"),
            (vec![], vec![pending.clone()], &running, "False/Pruning True/Ready False/Resuming"),
            (vec![pending], vec![], &suspended, "True/Applied False/Suspended False/Suspending"),
            (vec![ready], vec![], &suspended, "True/Applied False/Suspended True/Suspended"),
        ];
        for (listed, leaving, work, expected) in cases {
            assert_eq!(verdicts(&listed, &leaving, work), expected);
        }
    }
}

//! Decides whether the goal of a `--wait` is reached, from the hub's objects alone.

use fleetcast_actors::api::conditions::{APPLIED, DRIFTED, READY, ROLLED_OUT, STATUS_TRIMMED, SUSPENDED};
use fleetcast_actors::api::{
    Health, ManifestStatus, MemberCluster, MemberReport, MemberState, Phase, Reason, StageState, Work, WorkSet,
    WorkSetStatus, WorkStatus,
};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use crate::cli::delivery::{Delivery, NO_STATUS, explanation, not_ready_message};
use crate::cli::output::count;
use crate::cli::stages;
use crate::messages::some_of;

#[derive(Clone, Copy, Debug)]
pub enum Goal {
    Delivered,
    Suspended,
    Resumed,
    Deleted,
    /// Each of a set's Works has the set's pause.
    Paused,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GoalState {
    Done,
    Pending,
    /// Something has failed, and no workload is starting that could end the failure.
    Failing,
    /// The goal can no longer be reached.
    Failed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GoalStatus {
    pub state: GoalState,
    pub headline: String,
    pub details: Vec<String>,
    pub soak_ends_at: Option<Timestamp>,
}

impl GoalStatus {
    pub fn new(state: GoalState, headline: &str) -> Self {
        Self { state, headline: headline.to_owned(), details: Vec::new(), soak_ends_at: None }
    }

    /// The headline, with the soak that is left now.
    pub fn summary(&self, title: &str) -> String {
        let soak = self.soak_ends_at.map(|end| format!(", {}", stages::soak_left(end))).unwrap_or_default();
        format!("{title}: {}{soak}", self.headline)
    }
}

impl Goal {
    /// `written` is the resource as the command wrote it, and `now` as the hub has it. `set_works` are a set's Works.
    pub fn check(self, written: &Delivery, now: Option<&Delivery>, set_works: &[Work]) -> GoalStatus {
        let failed = |why| GoalStatus::new(GoalState::Failed, why);
        let Some(now) = now else {
            return if matches!(self, Self::Deleted) {
                GoalStatus::new(GoalState::Done, "is deleted")
            } else {
                failed("it was deleted")
            };
        };
        let suspension = now.reason(SUSPENDED);
        match self {
            Self::Deleted if now.conditions().is_none() && now.keeps_objects() => {
                GoalStatus::new(GoalState::Pending, NO_STATUS)
            }
            Self::Deleted if now.conditions().is_none() => {
                GoalStatus::new(GoalState::Pending, "waiting for the manager to remove its objects")
            }
            Self::Deleted => pending_on(now, APPLIED),
            Self::Paused if !now.is_paused() => failed("the pause has ended"),
            Self::Paused => paused(set_works),
            Self::Suspended if !now.is_suspended() => failed("someone has resumed it"),
            // The message names whatever may still run.
            Self::Suspended if now.is_true(SUSPENDED) => {
                GoalStatus::new(GoalState::Done, &format!("is suspended: {}", pending_on(now, SUSPENDED).headline))
            }
            Self::Resumed if now.is_suspended() => failed("someone has suspended it again"),
            // The annotation does not raise the generation, so the status may be older than the annotation.
            Self::Resumed if suspension == Some(Reason::Suspended) => GoalStatus::new(GoalState::Pending, NO_STATUS),
            Self::Suspended => Self::suspension_progress(now),
            Self::Resumed if suspension != Some(Reason::Running) => pending_on(now, SUSPENDED),
            Self::Resumed if now.is_paused() => GoalStatus::new(GoalState::Done, "is resumed"),
            _ if now.phase() == Phase::Deleting => failed("it is being deleted"),
            Self::Delivered if now.meta().generation > written.meta().generation => {
                failed("someone has changed it since")
            }
            Self::Delivered | Self::Resumed => delivered(now, set_works),
        }
    }

    /// For a resource that is asked to suspend, and has not confirmed. Its status may be older than the request.
    pub fn suspension_progress(now: &Delivery) -> GoalStatus {
        match now.reason(SUSPENDED) {
            Some(Reason::Running) => GoalStatus::new(GoalState::Pending, NO_STATUS),
            _ => pending_on(now, SUSPENDED),
        }
    }
}

/// The goal is pending, and the condition of this type says why.
fn pending_on(now: &Delivery, type_: &str) -> GoalStatus {
    GoalStatus::new(GoalState::Pending, &now.condition(type_).map_or_else(|| NO_STATUS.to_owned(), explanation))
}

fn paused(set_works: &[Work]) -> GoalStatus {
    let running = set_works.iter().filter(|work| !work.spec.template.delivery_paused);
    match &Vec::from_iter(running.map(|work| work.spec.cluster.clone()))[..] {
        [] => GoalStatus::new(GoalState::Done, &format!("is paused on {}", count(set_works.len(), "member"))),
        members => GoalStatus::new(GoalState::Pending, &format!("not yet paused on {}", some_of(members))),
    }
}

/// The unreachable members, if every stage has passed without them, as its `maxUnreachable` allows.
fn passed_without(status: &WorkSetStatus) -> Option<String> {
    let has_passed = status.revision == status.stable_revision
        && status.condition(ROLLED_OUT).and_then(Reason::of) == Some(Reason::Unreachable)
        && !status.is_true(STATUS_TRIMMED)
        && !status.stages.is_empty()
        && status.stages.iter().all(|stage| stage.state == StageState::Passed);
    let is_leaving = |member: &MemberReport| matches!(member.state, MemberState::Leaving | MemberState::Removing);
    let skipped = status.clusters.iter().filter(|member| !member.applied).map(|member| member.name.clone());
    (has_passed && !status.clusters.iter().any(is_leaving)).then(|| some_of(&Vec::from_iter(skipped)))
}

fn delivered(now: &Delivery, set_works: &[Work]) -> GoalStatus {
    let no_status = GoalStatus::new(GoalState::Pending, NO_STATUS);
    if now.conditions().is_none() {
        return no_status;
    }
    let drift = reported_drift(now, set_works);
    let is_delivered = is_delivered(now, drift.is_some());
    let done = |target: &str| {
        let state = match now {
            _ if now.is_suspended() || now.shows_suspension() => "applied and suspended",
            _ if now.reason(READY) == Some(Reason::Suspended) => "ready or suspended",
            _ => "ready",
        };
        let drift =
            drift.as_ref().map(|drift| format!(", with drift that is only reported: {drift}")).unwrap_or_default();
        GoalStatus::new(GoalState::Done, &format!("is {state} on {target}{drift}"))
    };
    let progress = match now {
        Delivery::Work(work) => match &work.status {
            Some(_) if is_delivered => return done(&work.spec.cluster),
            Some(status) => work_progress(status),
            None => return no_status,
        },
        Delivery::Set(set) => match &set.status {
            Some(status) if status.summary.clusters == 0 => {
                GoalStatus::new(GoalState::Failing, "no member matches its selector")
            }
            Some(status) if is_delivered => return done(&count(status.summary.clusters as usize, "member")),
            Some(status) if let Some(skipped) = passed_without(status) => {
                return GoalStatus::new(
                    GoalState::Done,
                    &format!("has passed every stage; still unreachable: {skipped}"),
                );
            }
            Some(status) => set_progress(set, status, set_works),
            None => return no_status,
        },
    };
    if now.is_paused() { GoalStatus::new(GoalState::Failed, "delivery is paused") } else { progress }
}

/// Names the drift, if nothing else keeps `Applied` from being true, and nobody is trying to repair it.
fn reported_drift(now: &Delivery, set_works: &[Work]) -> Option<String> {
    const MEMBERS_NAMED: usize = 5;
    if now.reason(APPLIED) != Some(Reason::Drifted) || now.is_paused() {
        return None;
    }
    let is_only_reported = |drifted: &Condition| Reason::of(drifted) == Some(Reason::Differs);
    if let Delivery::Work(_) = now {
        return now.condition(DRIFTED).filter(|drifted| is_only_reported(drifted)).map(explanation);
    }
    let drifted =
        set_works.iter().filter_map(|work| Some((&work.spec.cluster, work.status.as_ref()?.condition(DRIFTED)?)));
    let drifted: Vec<_> = drifted.collect();
    if drifted.is_empty() || !drifted.iter().all(|(_, condition)| is_only_reported(condition)) {
        return None;
    }
    let named =
        drifted.iter().take(MEMBERS_NAMED).map(|(member, condition)| format!("on {member}, {}", condition.message));
    let others = (drifted.len() > MEMBERS_NAMED).then(|| format!("and on {} more", drifted.len() - MEMBERS_NAMED));
    Some(named.chain(others).collect::<Vec<_>>().join("; "))
}

/// Suspended workloads cannot become Ready, so under a suspension it is enough that everything is applied.
fn is_delivered(now: &Delivery, has_only_reported_drift: bool) -> bool {
    let is_applied = now.is_true(APPLIED) || has_only_reported_drift;
    let is_applied_everywhere = is_applied && (matches!(now, Delivery::Work(_)) || now.is_true(ROLLED_OUT));
    let is_member_suspended = match now {
        Delivery::Work(_) => now.shows_suspension(),
        Delivery::Set(_) => now.reason(READY) == Some(Reason::Suspended),
    };
    is_applied_everywhere && (now.is_true(READY) || now.is_suspended() || is_member_suspended)
}

/// Whether the manager cannot reach the goal from this phase by itself.
fn needs_help(phase: Phase) -> bool {
    matches!(phase, Phase::Failing | Phase::Drifted)
}

/// Whether nothing of the Work can be applied, for a reason that lies on the hub.
fn is_blocked_on_hub(status: &WorkStatus) -> bool {
    let reason = status.condition(APPLIED).and_then(Reason::of);
    matches!(
        reason,
        Some(Reason::TooLarge | Reason::ManifestsUnreadable | Reason::IntentNotRecorded | Reason::DependencyCycle)
    )
}

/// Whether a workload is starting that could end a failure. It may be the webhook or operator that an object needs.
fn may_recover(status: &WorkStatus) -> bool {
    let is_starting = |entry: &ManifestStatus| entry.applied && entry.health == Health::Progressing;
    !is_blocked_on_hub(status) && status.manifests.iter().any(is_starting)
}

fn work_progress(status: &WorkStatus) -> GoalStatus {
    let is_stuck = needs_help(status.phase()) && !may_recover(status);
    let summary = status.summary;
    GoalStatus {
        state: if is_stuck { GoalState::Failing } else { GoalState::Pending },
        headline: headline(summary.ready, &count(summary.total as usize, "object"), summary.failed),
        details: work_details(status),
        soak_ends_at: None,
    }
}

/// A line for each object that is not done, failures first. A problem of the whole Work or its member gets one line.
fn work_details(status: &WorkStatus) -> Vec<String> {
    let mut unfinished: Vec<&ManifestStatus> =
        status.manifests.iter().filter(|entry| !entry.applied || entry.health != Health::Ready).collect();
    let mut gate = None;
    let mut conditions = [APPLIED, READY].into_iter().filter_map(|type_| status.condition(type_));
    if let Some(unmet) = conditions.find(|condition| condition.status != "True") {
        let no_entry_explains = unfinished.iter().all(|entry| entry.message.is_none());
        if unmet.status == "Unknown" || is_blocked_on_hub(status) || no_entry_explains {
            return vec![explanation(unmet)];
        }
        // Each object that a gate holds has this same message.
        if Reason::of(unmet) == Some(Reason::Waiting) {
            unfinished.retain(|entry| entry.message.as_ref() != Some(&unmet.message));
            gate = Some(explanation(unmet));
        }
    }
    unfinished.sort_by_key(|entry| (entry.applied && entry.health != Health::Failed, entry.message.is_none()));
    let describe = |entry: &ManifestStatus| {
        let why = entry.message.clone().unwrap_or_else(|| format!("{:?}", entry.health));
        format!("{}/{}: {why}", entry.kind, entry.name)
    };
    gate.into_iter().chain(unfinished.into_iter().map(describe)).collect()
}

fn set_progress(set: &WorkSet, status: &WorkSetStatus, set_works: &[Work]) -> GoalStatus {
    if let Some(rolled_back) =
        status.condition(ROLLED_OUT).filter(|found| Reason::of(found) == Some(Reason::RolledBack))
    {
        let is_returning = set_works.iter().filter_map(|work| work.status.as_ref()).any(may_recover);
        let state = if is_returning { GoalState::Pending } else { GoalState::Failing };
        return GoalStatus::new(state, &explanation(rolled_back));
    }
    // The Work of a member that is not updated describes an earlier spec.
    let updated_status = |member: &MemberReport| {
        let work = set_works.iter().find(|work| work.spec.cluster == member.name)?;
        work.status.as_ref().filter(|_| member.state == MemberState::Updated)
    };
    let mut unfinished: Vec<&MemberReport> =
        status.clusters.iter().filter(|member| !member.applied || member.health != Health::Ready).collect();
    unfinished.sort_by_key(|member| (member.health != Health::Failed, member.state != MemberState::Updated));

    let rolled_out = status.condition(ROLLED_OUT);
    let rollout_reason = rolled_out.and_then(Reason::of);
    // The manager cannot continue such a rollout by itself. The condition's message says what the user must do.
    let waits_for_user = matches!(rollout_reason, Some(Reason::Paused | Reason::Suspended));
    let shows_rollout = waits_for_user || matches!(rollout_reason, Some(Reason::Unreachable | Reason::Blocked));
    let rollout_detail = rolled_out.filter(|_| shows_rollout).map(explanation);
    let member_details = unfinished.iter().map(|member| member_detail(member, updated_status(member)));

    let any_may_recover = unfinished.iter().any(|member| updated_status(member).is_some_and(may_recover));
    let is_stuck = (needs_help(status.phase()) || waits_for_user) && !any_may_recover;
    let summary = status.summary;
    let stage = stages::present_stage(set);
    let in_stage = stage.map(|stage| match stages::approve_command(set, stage) {
        Some(command) => format!("; stage {} needs an approval: {command}", stage.name),
        None => format!("; stage {}", stage.name),
    });
    GoalStatus {
        state: if is_stuck { GoalState::Failing } else { GoalState::Pending },
        headline: headline(summary.ready, &count(summary.clusters as usize, "member"), summary.failed)
            + &in_stage.unwrap_or_default(),
        soak_ends_at: stage.and_then(stages::soak_end),
        details: rollout_detail.into_iter().chain(member_details).collect(),
    }
}

fn member_detail(member: &MemberReport, updated_status: Option<&WorkStatus>) -> String {
    let Some(status) = updated_status else {
        let why = member.message.clone().unwrap_or_else(|| format!("{:?}", member.state));
        return format!("{}: {why}", member.name);
    };
    let GoalStatus { headline, details, .. } = work_progress(status);
    let first_detail = details.first().map(|detail| format!("; {detail}")).unwrap_or_default();
    format!("{}: {headline}{first_detail}", member.name)
}

/// Such as `1 of 3 objects ready, 1 failed`.
fn headline(ready: u32, total: &str, failed: u32) -> String {
    let failures = if failed == 0 { String::new() } else { format!(", {failed} failed") };
    format!("{ready} of {total} ready{failures}")
}

/// Whether the manager can reach a member.
pub fn joined(now: Option<&MemberCluster>) -> GoalStatus {
    match now.map(not_ready_message) {
        None => GoalStatus::new(GoalState::Failed, "it was deleted"),
        Some(Some(trouble)) => GoalStatus::new(GoalState::Pending, &trouble),
        Some(None) => GoalStatus::new(GoalState::Done, "is ready"),
    }
}

/// Whether a member's registration has gone.
pub fn left(now: Option<&MemberCluster>) -> GoalStatus {
    match now {
        Some(member) => {
            GoalStatus::new(GoalState::Pending, &not_ready_message(member).unwrap_or_else(|| NO_STATUS.to_owned()))
        }
        None => GoalStatus::new(GoalState::Done, "is deleted"),
    }
}

#[cfg(test)]
mod tests {
    use fleetcast_actors::api::WorkSet;
    use serde_json::{Value, json};

    use super::*;

    /// A status of generation 2, with conditions such as `Ready=True` or `Suspended=False=Running`.
    fn status(conditions: &str) -> Value {
        let conditions = conditions.split_whitespace().map(|text| {
            let parts: Vec<&str> = text.split('=').collect();
            let reason = parts.last();
            json!({"type": parts[0], "status": parts[1], "reason": reason, "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"})
        });
        json!({"observedGeneration": 2, "conditions": conditions.collect::<Vec<_>>()})
    }

    fn work(generation: i64, suspended: bool, status: Value) -> Work {
        let metadata =
            json!({"generation": generation, "annotations": {"fleetcast.io/suspended": suspended.to_string()}});
        serde_json::from_value(json!({"metadata": metadata, "spec": {"cluster": "a"}, "status": status})).unwrap()
    }

    fn with_failure_beside(health: &str) -> Work {
        let mut status = status("Applied=False=ApplyFailed");
        status["summary"] = json!({"total": 2, "failed": 1});
        status["manifests"] =
            json!([{"applied": true, "health": health}, {"kind": "Issuer", "name": "x", "message": "no"}]);
        work(2, false, status)
    }

    #[test]
    fn a_goal_is_reached_only_by_what_the_current_status_shows() {
        let ready = "Applied=True Ready=True";
        let cases = [
            (Goal::Delivered, 2, false, ready, GoalState::Done),
            (Goal::Delivered, 3, false, ready, GoalState::Pending),
            (Goal::Delivered, 2, false, "Applied=True Ready=False", GoalState::Pending),
            (Goal::Delivered, 2, true, "Applied=True Ready=False", GoalState::Done),
            (Goal::Suspended, 2, true, "Suspended=False=Suspending", GoalState::Pending),
            (Goal::Suspended, 2, true, "Suspended=True", GoalState::Done),
            (Goal::Suspended, 2, false, "Suspended=True", GoalState::Failed),
            (Goal::Resumed, 2, false, "Applied=True Ready=True Suspended=False=Resuming", GoalState::Pending),
            (Goal::Resumed, 2, false, "Applied=True Ready=False Suspended=False=Running", GoalState::Pending),
            (Goal::Resumed, 2, false, "Applied=True Ready=True Suspended=False=Running", GoalState::Done),
            (Goal::Deleted, 2, false, ready, GoalState::Pending),
        ];
        for (goal, generation, suspended, conditions, state) in cases {
            let now = work(generation, suspended, status(conditions)).into();
            assert_eq!(goal.check(&now, Some(&now), &[]).state, state, "{goal:?} {generation} {conditions}");
        }
    }

    #[test]
    fn drift_that_is_only_reported_is_no_obstacle_while_all_is_ready() {
        for (conditions, state) in [
            ("Applied=False=Drifted Ready=True Drifted=True=Differs", GoalState::Done),
            ("Applied=False=Drifted Ready=True Drifted=True=Contested", GoalState::Failing),
            ("Applied=False=Drifted Ready=False=Missing Drifted=True=Differs", GoalState::Failing),
            ("Applied=False=Pruning Ready=True Drifted=True=Differs", GoalState::Pending),
        ] {
            let now = work(2, false, status(conditions)).into();
            assert_eq!(Goal::Delivered.check(&now, Some(&now), &[]).state, state, "{conditions}");
        }
    }

    #[test]
    fn another_spec_is_not_mistaken_for_the_one_that_was_written() {
        let (written, now) =
            (work(1, false, json!(null)).into(), work(2, false, status("Applied=True Ready=True")).into());
        assert_eq!(Goal::Delivered.check(&written, Some(&now), &[]).state, GoalState::Failed);
        assert_eq!(Goal::Delivered.check(&written, None, &[]).state, GoalState::Failed);
    }

    #[test]
    fn a_failure_counts_only_when_no_workload_is_still_starting() {
        let mut status = status("Applied=False=Failed");
        status["summary"] = json!({"clusters": 2, "failed": 1});
        status["clusters"] =
            json!([{"name": "a", "state": "Updated", "health": "Failed"}, {"name": "b", "state": "Waiting"}]);
        let set =
            json!({"metadata": {"generation": 2}, "spec": {"clusterSelector": {}, "template": {}}, "status": status});
        let set = serde_json::from_value::<WorkSet>(set).unwrap().into();
        for (health, state) in [("Progressing", GoalState::Pending), ("Ready", GoalState::Failing)] {
            let work = with_failure_beside(health).into();
            assert_eq!(Goal::Delivered.check(&work, Some(&work), &[]).state, state);
            let goal_status = Goal::Delivered.check(&set, Some(&set), &[with_failure_beside(health)]);
            assert_eq!(goal_status.state, state);
            assert_eq!(goal_status.details, ["a: 0 of 2 objects ready, 1 failed; Issuer/x: no", "b: Waiting"]);
        }
    }

    #[test]
    fn a_starting_workload_cannot_end_a_failure_on_the_hub() {
        for reason in [Reason::TooLarge, Reason::ManifestsUnreadable, Reason::IntentNotRecorded] {
            let mut status = status(&format!("Applied=False={reason} Ready=False={reason}"));
            status["manifests"] = json!([{"applied": true, "health": "Progressing", "message": "starting"}]);
            let work = work(2, false, status).into();
            let GoalStatus { state, details, .. } = Goal::Delivered.check(&work, Some(&work), &[]);
            assert_eq!((state, details), (GoalState::Failing, vec![reason.to_string()]));
        }
    }

    #[test]
    fn a_work_and_a_set_give_up_on_the_same_phases() {
        for (reason, expected) in
            [("Drifted", GoalState::Failing), ("Pending", GoalState::Pending), ("OfALaterRelease", GoalState::Pending)]
        {
            let mut status = status(&format!("Applied=False={reason} Ready=True RolledOut=True"));
            status["summary"] = json!({"clusters": 1});
            let spec = json!({"clusterSelector": {}, "template": {}});
            let set = json!({"metadata": {"generation": 2}, "spec": spec, "status": status});
            let set = serde_json::from_value::<WorkSet>(set).unwrap();
            for delivery in [Delivery::from(work(2, false, status)), Delivery::from(set)] {
                assert_eq!(Goal::Delivered.check(&delivery, Some(&delivery), &[]).state, expected, "{reason}");
            }
        }
    }
}

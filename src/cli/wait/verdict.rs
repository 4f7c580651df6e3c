//! Whether a goal is reached, judged from the hub's objects alone.

use fleetcast_actors::api::conditions::{APPLIED, READY, ROLLED_OUT, SUSPENDED};
use fleetcast_actors::api::{Health, ManifestStatus, MemberCluster, MemberState, Work, WorkSetStatus, WorkStatus};

use crate::cli::delivery::{Delivery, NO_STATUS, explanation, member_trouble};
use crate::cli::output::count;

#[derive(Clone, Copy, Debug)]
pub enum Goal {
    Delivered,
    Suspended,
    Resumed,
    Deleted,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Done,
    Pending,
    /// Something has failed, and nothing that could mend it is under way.
    Failing,
    /// The goal is out of reach.
    Failed,
}

#[derive(Debug, PartialEq)]
pub struct Verdict {
    pub stage: Stage,
    pub headline: String,
    pub details: Vec<String>,
}

impl Verdict {
    pub fn new(stage: Stage, headline: &str) -> Self {
        Self { stage, headline: headline.to_owned(), details: Vec::new() }
    }
}

impl Goal {
    /// Judges what has become of `written`. `kept` are the Works of a set.
    pub fn judge(self, written: &Delivery, now: Option<&Delivery>, kept: &[Work]) -> Verdict {
        let failed = |reason| Verdict::new(Stage::Failed, reason);
        let Some(now) = now else {
            return if matches!(self, Self::Deleted) {
                Verdict::new(Stage::Done, "is deleted")
            } else {
                failed("it was deleted")
            };
        };
        let state = now.condition(SUSPENDED).map(|condition| condition.reason.as_str());
        match self {
            Self::Deleted if now.conditions().is_none() && now.keeps_objects() => {
                Verdict::new(Stage::Pending, NO_STATUS)
            }
            Self::Deleted if now.conditions().is_none() => {
                Verdict::new(Stage::Pending, "waiting for the manager to remove its objects")
            }
            Self::Deleted => waiting(now, APPLIED),
            Self::Suspended if !now.is_suspended() => failed("someone has resumed it"),
            // The message names whatever may still run.
            Self::Suspended if now.is_true(SUSPENDED) => {
                Verdict::new(Stage::Done, &format!("is suspended: {}", waiting(now, SUSPENDED).headline))
            }
            Self::Resumed if now.is_suspended() => failed("someone has suspended it again"),
            // The annotation does not raise the generation, so the status may be from before it.
            Self::Suspended if state == Some("Running") => Verdict::new(Stage::Pending, NO_STATUS),
            Self::Resumed if state == Some("Suspended") => Verdict::new(Stage::Pending, NO_STATUS),
            Self::Suspended => waiting(now, SUSPENDED),
            Self::Resumed if state != Some("Running") => waiting(now, SUSPENDED),
            Self::Resumed if now.template().delivery_paused => Verdict::new(Stage::Done, "is resumed"),
            _ if now.meta().deletion_timestamp.is_some() => failed("it is being deleted"),
            Self::Delivered if now.meta().generation > written.meta().generation => {
                failed("someone has changed it since")
            }
            Self::Delivered | Self::Resumed => delivered(now, kept),
        }
    }
}

fn waiting(now: &Delivery, type_: &str) -> Verdict {
    Verdict::new(Stage::Pending, &now.condition(type_).map_or_else(|| NO_STATUS.to_owned(), explanation))
}

fn delivered(now: &Delivery, kept: &[Work]) -> Verdict {
    let is_settled = now.is_true(APPLIED) && (now.is_true(READY) || now.is_suspended());
    let word = if now.is_suspended() { "applied and suspended" } else { "ready" };
    let verdict = match now {
        _ if now.conditions().is_none() => return Verdict::new(Stage::Pending, NO_STATUS),
        Delivery::Work(work) => match &work.status {
            Some(_) if is_settled => return Verdict::new(Stage::Done, &format!("is {word} on {}", work.spec.cluster)),
            Some(status) => work_progress(status),
            None => return Verdict::new(Stage::Pending, NO_STATUS),
        },
        Delivery::Set(set) => match &set.status {
            Some(status) if status.summary.clusters == 0 => {
                Verdict::new(Stage::Failing, "no member matches its selector")
            }
            Some(status) if is_settled && now.is_true(ROLLED_OUT) => {
                let members = count(status.summary.clusters as usize, "member");
                return Verdict::new(Stage::Done, &format!("is {word} on {members}"));
            }
            Some(status) => set_progress(status, kept),
            None => return Verdict::new(Stage::Pending, NO_STATUS),
        },
    };
    if now.template().delivery_paused { Verdict::new(Stage::Failed, "delivery is paused") } else { verdict }
}

fn work_progress(status: &WorkStatus) -> Verdict {
    let mut open: Vec<&ManifestStatus> =
        status.manifests.iter().filter(|entry| !entry.applied || entry.health != Health::Ready).collect();
    open.sort_by_key(|entry| (entry.applied && entry.health != Health::Failed, entry.message.is_none()));
    let describe = |entry: &ManifestStatus| {
        let reason = entry.message.clone().unwrap_or_else(|| format!("{:?}", entry.health));
        format!("{}/{}: {reason}", entry.kind, entry.name)
    };
    let cause =
        [APPLIED, READY].into_iter().filter_map(|type_| status.condition(type_)).find(|found| found.status != "True");
    let details = match cause {
        // The trouble is with the whole Work or its member.
        Some(cause) if cause.status == "Unknown" || open.iter().all(|entry| entry.message.is_none()) => {
            vec![explanation(cause)]
        }
        _ => open.into_iter().map(describe).collect(),
    };
    let summary = status.summary;
    let headline =
        format!("{} of {} ready{}", summary.ready, count(summary.total as usize, "object"), failures(summary.failed));
    let is_stuck = summary.failed + summary.drifted > 0 && !is_under_way(status);
    Verdict { stage: if is_stuck { Stage::Failing } else { Stage::Pending }, headline, details }
}

/// A workload that is starting may be the webhook or the operator that a failed object needs.
fn is_under_way(status: &WorkStatus) -> bool {
    status.manifests.iter().any(|entry| entry.applied && entry.health == Health::Progressing)
}

fn set_progress(status: &WorkSetStatus, kept: &[Work]) -> Verdict {
    let status_on = |member: &str| kept.iter().find(|work| work.spec.cluster == member)?.status.as_ref();
    let mut open: Vec<_> =
        status.clusters.iter().filter(|member| !member.applied || member.health != Health::Ready).collect();
    open.sort_by_key(|member| (member.health != Health::Failed, member.state != MemberState::Updated));
    let details = open.iter().map(|member| match status_on(&member.name).map(work_progress) {
        Some(Verdict { headline, details, .. }) if member.state == MemberState::Updated => {
            let first = details.first().map(|detail| format!("; {detail}")).unwrap_or_default();
            format!("{}: {headline}{first}", member.name)
        }
        _ => format!("{}: {}", member.name, member.message.clone().unwrap_or_else(|| format!("{:?}", member.state))),
    });
    let mut updated = open.iter().filter(|member| member.state == MemberState::Updated);
    let summary = status.summary;
    let rolled_out = status.condition(ROLLED_OUT);
    // The manager cannot go on with such a rollout by itself, and the message says what will let it.
    let is_held = rolled_out.is_some_and(|found| matches!(&*found.reason, "Paused" | "Suspended"));
    let cause = rolled_out.filter(|found| is_held || found.reason == "Unreachable").map(explanation);
    let is_stuck =
        (summary.failed > 0 || is_held) && !updated.any(|member| status_on(&member.name).is_some_and(is_under_way));
    Verdict {
        stage: if is_stuck { Stage::Failing } else { Stage::Pending },
        headline: format!(
            "{} of {} ready{}",
            summary.ready,
            count(summary.clusters as usize, "member"),
            failures(summary.failed)
        ),
        details: cause.into_iter().chain(details).collect(),
    }
}

fn failures(failed: u32) -> String {
    if failed == 0 { String::new() } else { format!(", {failed} failed") }
}

/// Whether the manager can reach a member.
pub fn joined(now: Option<&MemberCluster>) -> Verdict {
    match now.map(member_trouble) {
        None => Verdict::new(Stage::Failed, "it was deleted"),
        Some(Some(trouble)) => Verdict::new(Stage::Pending, &trouble),
        Some(None) => Verdict::new(Stage::Done, "is ready"),
    }
}

/// Whether a member's registration has gone.
pub fn left(now: Option<&MemberCluster>) -> Verdict {
    match now {
        Some(member) => Verdict::new(Stage::Pending, &member_trouble(member).unwrap_or_else(|| NO_STATUS.to_owned())),
        None => Verdict::new(Stage::Done, "is deleted"),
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
        let mut status = status("Applied=False");
        status["summary"] = json!({"total": 2, "failed": 1});
        status["manifests"] =
            json!([{"applied": true, "health": health}, {"kind": "Issuer", "name": "x", "message": "no"}]);
        work(2, false, status)
    }

    #[test]
    fn a_goal_is_reached_only_by_what_the_current_status_shows() {
        let ready = "Applied=True Ready=True";
        let cases = [
            (Goal::Delivered, 2, false, ready, Stage::Done),
            (Goal::Delivered, 3, false, ready, Stage::Pending),
            (Goal::Delivered, 2, false, "Applied=True Ready=False", Stage::Pending),
            (Goal::Delivered, 2, true, "Applied=True Ready=False", Stage::Done),
            (Goal::Suspended, 2, true, "Suspended=False=Suspending", Stage::Pending),
            (Goal::Suspended, 2, true, "Suspended=True", Stage::Done),
            (Goal::Suspended, 2, false, "Suspended=True", Stage::Failed),
            (Goal::Resumed, 2, false, "Applied=True Ready=True Suspended=False=Resuming", Stage::Pending),
            (Goal::Resumed, 2, false, "Applied=True Ready=False Suspended=False=Running", Stage::Pending),
            (Goal::Resumed, 2, false, "Applied=True Ready=True Suspended=False=Running", Stage::Done),
            (Goal::Deleted, 2, false, ready, Stage::Pending),
        ];
        for (goal, generation, suspended, conditions, stage) in cases {
            let now = work(generation, suspended, status(conditions)).into();
            assert_eq!(goal.judge(&now, Some(&now), &[]).stage, stage, "{goal:?} {generation} {conditions}");
        }
    }

    #[test]
    fn another_spec_is_not_mistaken_for_the_one_that_was_written() {
        let (written, now) =
            (work(1, false, json!(null)).into(), work(2, false, status("Applied=True Ready=True")).into());
        assert_eq!(Goal::Delivered.judge(&written, Some(&now), &[]).stage, Stage::Failed);
        assert_eq!(Goal::Delivered.judge(&written, None, &[]).stage, Stage::Failed);
    }

    #[test]
    fn a_failure_counts_only_when_no_workload_is_still_starting() {
        let mut status = status("Applied=False");
        status["summary"] = json!({"clusters": 2, "failed": 1});
        status["clusters"] =
            json!([{"name": "a", "state": "Updated", "health": "Failed"}, {"name": "b", "state": "Waiting"}]);
        let set =
            json!({"metadata": {"generation": 2}, "spec": {"clusterSelector": {}, "template": {}}, "status": status});
        let set = serde_json::from_value::<WorkSet>(set).unwrap().into();
        for (health, stage) in [("Progressing", Stage::Pending), ("Ready", Stage::Failing)] {
            let work = with_failure_beside(health).into();
            assert_eq!(Goal::Delivered.judge(&work, Some(&work), &[]).stage, stage);
            let verdict = Goal::Delivered.judge(&set, Some(&set), &[with_failure_beside(health)]);
            assert_eq!(verdict.stage, stage);
            assert_eq!(verdict.details, ["a: 0 of 2 objects ready, 1 failed; Issuer/x: no", "b: Waiting"]);
        }
    }
}

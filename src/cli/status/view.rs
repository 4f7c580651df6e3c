//! The tables of `fleetcast status`.

use console::{style, truncate_str};
use fleetcast_actors::api::conditions::{
    APPLIED, DRIFTED, READY, ROLLED_OUT, STATUS_TRIMMED, SUSPENDED, UNKNOWN_ANNOTATIONS, UNRECORDED_OBJECTS,
};
use fleetcast_actors::api::{Health, ManifestStatus, MemberCluster, MemberState, Work, WorkSetStatus, WorkStatus};
use kube::ResourceExt;
use kube::core::Selector;
use serde_json::Value;

use crate::cli::delivery::{Delivery, NO_STATUS, explanation, member_trouble};
use crate::cli::table;
use crate::messages::safe;

const MAX_VALUE_WIDTH: usize = 60;
/// In the overview. The detail has the whole message.
const MAX_MESSAGE_WIDTH: usize = 80;

/// A namespace's members, and what is delivered to them.
pub fn overview(namespace: &str, members: &[MemberCluster], deliveries: &[Delivery]) -> Vec<String> {
    let member_rows: Vec<_> = members.iter().map(member_row).collect();
    let delivery_rows: Vec<_> = deliveries
        .iter()
        .map(|one| {
            [
                one.title(),
                target(one),
                state(one).into(),
                readiness(one),
                flags(one).join(","),
                truncate_str(&safe(&trouble(one)), MAX_MESSAGE_WIDTH, "…").into(),
            ]
        })
        .collect();
    let mut lines = match members {
        [] => vec![format!("Namespace {namespace:?} has no members. Add one with `fleetcast join NAME`.")],
        _ => table::lines(["MEMBER", "STATE", "VERSION", "LABELS", "MESSAGE"], &member_rows),
    };
    lines.push(String::new());
    lines.extend(match deliveries {
        [] => vec!["Nothing is delivered yet. Start with `fleetcast apply NAME -f FILE --all`.".to_owned()],
        _ => table::lines(["NAME", "TARGET", "STATE", "READY", "NOTES", "MESSAGE"], &delivery_rows),
    });
    lines
}

/// One Work, or one set with the Works that it keeps.
pub fn detail(delivery: &Delivery, kept: &[Work]) -> Vec<String> {
    let title = style(delivery.title()).bold();
    let headline =
        format!("{title} on {}: {}   {}", safe(&target(delivery)), table::paint(state(delivery)), readiness(delivery));
    let mut head = vec![headline.trim_end().to_owned()];
    let said_below = delivery.condition(DRIFTED).map(explanation);
    let trouble = Some(trouble(delivery)).filter(|trouble| !trouble.is_empty() && Some(trouble) != said_below.as_ref());
    head.extend(trouble.as_deref().map(safe));
    if delivery.template().delivery_paused {
        head.push("Delivery is paused.".to_owned());
    }
    let warnings = [DRIFTED, STATUS_TRIMMED, UNRECORDED_OBJECTS, UNKNOWN_ANNOTATIONS];
    let raised = warnings.into_iter().filter_map(|type_| delivery.condition(type_));
    head.extend(raised.map(|found| format!("{}: {}", style(&found.type_).yellow(), safe(&explanation(found)))));

    let mut blocks = vec![head];
    match delivery {
        Delivery::Work(work) => {
            blocks.extend(work.status.as_ref().map(objects));
            blocks.push(particulars([&**work], false));
        }
        Delivery::Set(set) => {
            blocks.extend(set.status.iter().flat_map(|status| [set_members(status, kept), set_objects(status)]));
            blocks.push(particulars(kept, true));
        }
    }
    blocks.retain(|block| block.iter().any(|line| !line.is_empty()));
    blocks.join(&String::new())
}

fn member_row(member: &MemberCluster) -> [String; 5] {
    let trouble = member_trouble(member);
    let state = match &member.status {
        _ if member.metadata.deletion_timestamp.is_some() => "Deleting",
        None => "Pending",
        Some(_) if trouble.is_some() => "NotReady",
        Some(_) => "Ready",
    };
    let version = member.status.as_ref().and_then(|status| status.kubernetes_version.clone());
    let labels: Vec<String> = member.labels().iter().map(|(key, value)| format!("{key}={value}")).collect();
    [member.name_any(), state.to_owned(), version.unwrap_or_default(), labels.join(","), trouble.unwrap_or_default()]
}

fn target(delivery: &Delivery) -> String {
    match delivery {
        Delivery::Work(work) => work.spec.cluster.clone(),
        Delivery::Set(set) => match Selector::try_from(set.spec.cluster_selector.clone()) {
            Ok(selector) if selector.selects_all() => "all members".to_owned(),
            Ok(selector) => selector.to_string(),
            Err(_) => "an invalid selector".to_owned(),
        },
    }
}

/// How it is doing, in one word.
fn state(delivery: &Delivery) -> &'static str {
    let failed = match delivery {
        Delivery::Work(work) => work.status.as_ref().map(|status| status.summary.failed),
        Delivery::Set(set) => set.status.as_ref().map(|status| status.summary.failed),
    };
    let suspension = delivery.condition(SUSPENDED).map(|condition| condition.reason.as_str());
    let is_unmet = |type_| delivery.condition(type_).is_some_and(|condition| condition.status != "True");
    match () {
        () if delivery.meta().deletion_timestamp.is_some() => "Deleting",
        () if delivery.conditions().is_none() => "Pending",
        () if delivery.is_suspended() && delivery.is_true(SUSPENDED) => "Suspended",
        () if delivery.is_suspended() => "Suspending",
        () if suspension.is_some_and(|reason| reason.starts_with("Suspend") || reason == "Resuming") => "Resuming",
        () if failed > Some(0) => "Failed",
        () if delivery.condition(READY).is_some_and(|ready| ready.status == "Unknown") => "Unknown",
        () if delivery.is_true(READY) && !is_unmet(APPLIED) && !is_unmet(ROLLED_OUT) => "Ready",
        () if delivery.template().delivery_paused => "Paused",
        () if delivery.is_true(DRIFTED) => "Drifted",
        () => "Progressing",
    }
}

fn readiness(delivery: &Delivery) -> String {
    let counts = match delivery {
        Delivery::Work(work) => {
            work.status.as_ref().map(|status| (status.summary.ready, status.summary.total, "objects"))
        }
        Delivery::Set(set) => {
            set.status.as_ref().map(|status| (status.summary.ready, status.summary.clusters, "members"))
        }
    };
    counts.map(|(ready, total, noun)| format!("{ready}/{total} {noun}")).unwrap_or_default()
}

fn flags(delivery: &Delivery) -> Vec<&'static str> {
    let all = [
        (delivery.template().delivery_paused, "paused"),
        (delivery.is_true(DRIFTED), "drifted"),
        (delivery.is_true(STATUS_TRIMMED), "trimmed"),
        (delivery.is_true(UNRECORDED_OBJECTS), "unrecorded"),
        (delivery.is_true(UNKNOWN_ANNOTATIONS), "misspelt"),
    ];
    all.into_iter().filter_map(|(is_raised, flag)| is_raised.then_some(flag)).collect()
}

/// What stands between it and its goal, if anything does.
fn trouble(delivery: &Delivery) -> String {
    // A set's own conditions only name the members that it waits for.
    if let (Delivery::Set(set), "Progressing") = (delivery, state(delivery)) {
        let members = set.status.iter().flat_map(|status| &status.clusters);
        let mut updated = members.filter(|member| member.state == MemberState::Updated);
        if let Some(cause) = updated.find_map(|member| Some(format!("{}: {}", member.name, member.message.as_ref()?))) {
            return cause;
        }
    }
    let types: &[&str] = match state(delivery) {
        "Pending" => return NO_STATUS.to_owned(),
        "Suspending" | "Resuming" => &[SUSPENDED],
        "Suspended" => &[APPLIED],
        _ => &[ROLLED_OUT, APPLIED, READY],
    };
    let mut conditions = types.iter().filter_map(|type_| delivery.condition(type_));
    conditions.find(|condition| condition.status != "True").map(explanation).unwrap_or_default()
}

fn objects(status: &WorkStatus) -> Vec<String> {
    let row = |entry: &ManifestStatus| {
        let notes = [
            (!entry.applied, "not applied"),
            (!entry.diffs.is_empty(), "differs"),
            (!entry.trimmed.is_empty(), "trimmed"),
        ];
        let notes: Vec<_> = notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect();
        [
            format!("{}/{}", entry.kind, entry.name),
            entry.namespace.clone().unwrap_or_default(),
            format!("{:?}", entry.health),
            notes.join(", "),
            entry.message.clone().unwrap_or_default(),
        ]
    };
    table::lines(
        ["OBJECT", "NAMESPACE", "HEALTH", "NOTES", "MESSAGE"],
        &status.manifests.iter().map(row).collect::<Vec<_>>(),
    )
}

fn set_members(status: &WorkSetStatus, kept: &[Work]) -> Vec<String> {
    let rows = status.clusters.iter().map(|member| {
        let work = kept.iter().find(|work| work.spec.cluster == member.name).cloned().map(Delivery::from);
        [
            member.name.clone(),
            format!("{:?}", member.state),
            format!("{:?}", member.health),
            work.as_ref().map(readiness).unwrap_or_default(),
            work.as_ref().map(flags).unwrap_or_default().join(","),
            member.message.clone().unwrap_or_default(),
        ]
    });
    table::lines(["MEMBER", "ROLLOUT", "HEALTH", "READY", "NOTES", "MESSAGE"], &rows.collect::<Vec<_>>())
}

fn set_objects(status: &WorkSetStatus) -> Vec<String> {
    let rows = status.manifests.iter().map(|entry| {
        let combined = entry.status.as_ref().unwrap_or(&Value::Null);
        let ready = combined["readyReplicas"].as_u64().unwrap_or(0);
        let replicas = combined["replicas"].as_u64().map(|replicas| match entry.covered < entry.clusters {
            true => format!("{ready}/{replicas} on {} of {} members", entry.covered, entry.clusters),
            false => format!("{ready}/{replicas}"),
        });
        [
            format!("{}/{}", entry.kind, entry.name),
            entry.namespace.clone().unwrap_or_default(),
            format!("{:?}", entry.health),
            replicas.unwrap_or_default(),
            if entry.trimmed.is_empty() { String::new() } else { "trimmed".to_owned() },
        ]
    });
    table::lines(["OBJECT", "NAMESPACE", "HEALTH", "REPLICAS", "NOTES"], &rows.collect::<Vec<_>>())
}

/// A row for each field that differs from its manifest, and for a set also one for each object in trouble.
fn particulars<'a>(works: impl IntoIterator<Item = &'a Work>, of_set: bool) -> Vec<String> {
    let mut rows = Vec::new();
    for work in works {
        let member = if of_set { work.spec.cluster.as_str() } else { "" };
        for entry in work.status.iter().flat_map(|status| &status.manifests) {
            let mut add =
                |problem: String| rows.push([member.to_owned(), format!("{}/{}", entry.kind, entry.name), problem]);
            if of_set && entry.diffs.is_empty() && (!entry.applied || entry.health == Health::Failed) {
                entry.message.clone().into_iter().for_each(&mut add);
            }
            for diff in &entry.diffs {
                add(match (&diff.desired, &diff.live) {
                    (None, None) => format!("{} differs", diff.path),
                    (desired, live) => {
                        format!("{} is {}, not {}", diff.path, brief(live.as_ref()), brief(desired.as_ref()))
                    }
                });
            }
        }
    }
    table::lines(["MEMBER", "OBJECT", "PROBLEM"], &rows)
}

fn brief(value: Option<&Value>) -> String {
    value.map_or_else(|| "absent".to_owned(), |value| truncate_str(&value.to_string(), MAX_VALUE_WIDTH, "…").into())
}

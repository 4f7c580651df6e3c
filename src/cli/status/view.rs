//! The tables of `fleetcast status`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use console::{style, truncate_str};
use fleetcast_actors::api::conditions::DRIFTED;
use fleetcast_actors::api::{Health, ManifestStatus, MemberCluster, Work, WorkSet, WorkSetStatus, WorkStatus};
use kube::ResourceExt;
use kube::core::ObjectMeta;
use serde_json::Value;

use super::rows::{MAX_ROWS, problems_first};
use crate::cli::delivery::{Delivery, explanation, owner_title};
use crate::cli::state::{DisplayState, flags, message, pause_notice, readiness, state_of_member, target, warnings};
use crate::cli::{stages, table};
use crate::messages::{safe, some_of};

const MAX_VALUE_WIDTH: usize = 60;
/// Applies to the overview. The detail view shows the whole message.
const MAX_MESSAGE_WIDTH: usize = 80;

#[derive(Clone, Copy)]
pub struct Layout<'a> {
    /// `None` if all hub namespaces are shown.
    pub namespace: Option<&'a str>,
    /// Some members were chosen, and each of their Works has a row.
    pub is_about_members: bool,
    /// No table is shortened.
    pub is_full: bool,
}

impl Layout<'_> {
    fn namespace_cell(self, meta: &ObjectMeta) -> String {
        meta.namespace.clone().filter(|_| self.namespace.is_none()).unwrap_or_default()
    }
}

/// Members, and what is delivered to them.
pub fn overview(layout: Layout, members: &[MemberCluster], deliveries: &[Delivery]) -> Vec<String> {
    let member_rows = members.iter().map(|member| member_row(layout, member)).collect();
    let delivery_rows = deliveries.iter().map(|delivery| delivery_row(layout, delivery, members)).collect();
    let mut lines = match (members, layout.namespace) {
        ([], _) if layout.is_about_members => return vec!["No member matches.".to_owned()],
        ([], None) => vec!["The hub has no members. Add one with `fleetcast join NAME`.".to_owned()],
        ([], Some(name)) => vec![format!("Namespace {name:?} has no members. Add one with `fleetcast join NAME`.")],
        _ => {
            let headings = ["NAMESPACE", "MEMBER", "STATE", "VERSION", "LABELS", "MESSAGE"];
            problems_first(headings, member_rows, &[2], layout.is_full)
        }
    };
    lines.push(String::new());
    lines.extend(match deliveries {
        [] if layout.is_about_members => vec!["Nothing is delivered there.".to_owned()],
        [] => vec!["Nothing is delivered yet. Start with `fleetcast apply NAME -f FILE --all`.".to_owned()],
        _ => {
            let has_row_per_member = layout.is_about_members && members.len() > 1;
            let headings = ["NAMESPACE", "NAME", "TARGET", "STATE", "READY", "NOTES", "MESSAGE"];
            problems_first(headings, delivery_rows, &[3], layout.is_full || !has_row_per_member)
        }
    });
    lines
}

/// One Work, or one set with the Works that it keeps.
pub fn detail(layout: Layout, delivery: &Delivery, kept: &[Work], members: &[MemberCluster]) -> Vec<String> {
    let (title, state) = (style(delivery.title()).bold(), DisplayState::of(delivery, members));
    let word = table::paint(state.word());
    let headline = format!("{title} on {}: {word}   {}", safe(&target(delivery)), readiness(delivery));
    let mut head = vec![headline.trim_end().to_owned()];
    head.extend(revisions(delivery));
    let drift_message = delivery.condition(DRIFTED).map(explanation);
    let message = message(delivery, state);
    // The message of `Drifted` is printed with the warnings.
    if !message.is_empty() && Some(&message) != drift_message.as_ref() {
        head.push(safe(&message));
    }
    head.extend(pause_notice(delivery));
    head.extend(
        warnings(delivery).map(|found| format!("{}: {}", style(&found.type_).yellow(), safe(&explanation(found)))),
    );

    let mut blocks = vec![head];
    match delivery {
        Delivery::Work(work) => {
            blocks.extend(work.status.as_ref().map(objects));
            blocks.push(problems([&**work], Subject::Work, true));
        }
        Delivery::Set(set) => {
            blocks.push(set_stages(set));
            let tables = |status| [set_members(status, kept, layout.is_full), set_objects(status)];
            blocks.extend(set.status.iter().flat_map(tables));
            blocks.push(problems(kept, Subject::Set, layout.is_full));
        }
    }
    blocks.retain(|block| block.iter().any(|line| !line.is_empty()));
    blocks.join(&String::new())
}

/// Such as `Revision 8; the stable revision is 7.`
fn revisions(delivery: &Delivery) -> Option<String> {
    let Delivery::Set(set) = delivery else { return None };
    let status = set.status.as_ref()?;
    Some(match (status.revision?, status.stable_revision) {
        (revision, Some(stable)) if stable != revision => {
            format!("Revision {revision}; the stable revision is {stable}.")
        }
        (revision, _) => format!("Revision {revision}."),
    })
}

fn delivery_row(layout: Layout, delivery: &Delivery, members: &[MemberCluster]) -> [String; 7] {
    let state = DisplayState::of(delivery, members);
    [
        layout.namespace_cell(delivery.meta()),
        match delivery {
            Delivery::Work(work) => owner_title(work),
            Delivery::Set(_) => delivery.title(),
        },
        target(delivery),
        state.word().into(),
        readiness(delivery),
        flags(delivery).join(","),
        truncate_str(&safe(&message(delivery, state)), MAX_MESSAGE_WIDTH, "…").into(),
    ]
}

fn member_row(layout: Layout, member: &MemberCluster) -> [String; 6] {
    let (state, message) = state_of_member(member);
    let version = member.status.as_ref().and_then(|status| status.kubernetes_version.clone());
    let labels: Vec<String> = member.labels().iter().map(|(key, value)| format!("{key}={value}")).collect();
    [
        layout.namespace_cell(&member.metadata),
        member.name_any(),
        state.to_owned(),
        version.unwrap_or_default(),
        labels.join(","),
        message.unwrap_or_default(),
    ]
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
    let headings = ["OBJECT", "NAMESPACE", "HEALTH", "NOTES", "MESSAGE"];
    problems_first(headings, status.manifests.iter().map(row).collect(), &[2], true)
}

fn set_stages(set: &WorkSet) -> Vec<String> {
    let Some(status) = set.status.as_ref().filter(|status| status.clusters.iter().any(|member| member.stage.is_some()))
    else {
        return Vec::new();
    };
    let rows = status.stages.iter().map(|stage| {
        let approval = || stages::approve_command(set, stage).map(|command| format!("run: {command}"));
        [
            stage.name.clone(),
            format!("{:?}", stage.state),
            format!("{}/{}", stage.updated, stage.clusters),
            format!("{}/{}", stage.ready, stage.clusters),
            stages::soak_end(stage).map(stages::soak_left).or_else(approval).unwrap_or_default(),
        ]
    });
    table::lines(["STAGE", "STATE", "UPDATED", "READY", "MESSAGE"], &rows.collect::<Vec<_>>())
}

fn set_members(status: &WorkSetStatus, kept: &[Work], is_full: bool) -> Vec<String> {
    let works = BTreeMap::from_iter(kept.iter().map(|work| (&work.spec.cluster, work)));
    let rows = status.clusters.iter().map(|member| {
        let work = works.get(&member.name).map(|work| Delivery::from(Work::clone(work)));
        [
            member.name.clone(),
            member.stage.clone().unwrap_or_default(),
            member.revision.map(|revision| revision.to_string()).unwrap_or_default(),
            format!("{:?}", member.state),
            format!("{:?}", member.health),
            work.as_ref().map(readiness).unwrap_or_default(),
            work.as_ref().map(flags).unwrap_or_default().join(","),
            member.message.clone().unwrap_or_default(),
        ]
    });
    let headings = ["MEMBER", "STAGE", "REVISION", "ROLLOUT", "HEALTH", "READY", "NOTES", "MESSAGE"];
    problems_first(headings, rows.collect(), &[3, 4], is_full)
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
    problems_first(["OBJECT", "NAMESPACE", "HEALTH", "REPLICAS", "NOTES"], rows.collect(), &[2], true)
}

/// The kind of resource that a detail view is about.
#[derive(Clone, Copy, PartialEq)]
enum Subject {
    Work,
    Set,
}

/// A row for each field that differs from its manifest. A set also gets a row for each failed or unapplied object.
fn problems<'a>(works: impl IntoIterator<Item = &'a Work>, subject: Subject, is_full: bool) -> Vec<String> {
    let of_set = subject == Subject::Set;
    let mut rows = Vec::new();
    for work in works {
        let member = if of_set { work.spec.cluster.as_str() } else { "" };
        for entry in work.status.iter().flat_map(|status| &status.manifests) {
            let mut add =
                |problem: String| rows.push([member.to_owned(), format!("{}/{}", entry.kind, entry.name), problem]);
            let has_problem = !entry.applied || entry.health == Health::Failed;
            if of_set
                && has_problem
                && entry.diffs.is_empty()
                && let Some(message) = &entry.message
            {
                add(message.clone());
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
    const HEADINGS: [&str; 3] = ["MEMBER", "OBJECT", "PROBLEM"];
    if is_full || rows.len() <= MAX_ROWS {
        return table::lines(HEADINGS, &rows);
    }
    let mut members_by_problem = BTreeMap::<_, Vec<String>>::new();
    for [member, object, problem] in rows {
        members_by_problem.entry((object, problem)).or_default().push(member);
    }
    let mut grouped = Vec::from_iter(members_by_problem);
    grouped.sort_by_key(|(_, members)| Reverse(members.len()));
    let hidden = grouped.len().saturating_sub(MAX_ROWS);
    let shown = grouped.into_iter().take(MAX_ROWS);
    let rows = Vec::from_iter(shown.map(|((object, problem), members)| [some_of(&members), object, problem]));
    let mut lines = table::lines(HEADINGS, &rows);
    lines.extend((hidden > 0).then(|| format!("and {hidden} more; --full shows all")));
    lines
}

fn brief(value: Option<&Value>) -> String {
    value.map_or_else(|| "absent".to_owned(), |value| truncate_str(&value.to_string(), MAX_VALUE_WIDTH, "…").into())
}

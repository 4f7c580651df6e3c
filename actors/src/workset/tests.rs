use std::collections::BTreeMap;

use serde_json::json;

use super::{
    facts::{MemberFacts, WorkFacts},
    report::{self, Refusals},
    survey::{Scene, Step, Survey},
    *,
};
use crate::{
    api::{MemberState, conditions::*},
    boundary::SuspendRequest,
    rules::trim,
};

/// A set, with members that each have a Ready Work of its first spec.
struct Hub {
    set: SetFacts,
    members: BTreeMap<String, MemberFacts>,
    works: BTreeMap<String, WorkFacts>,
}

fn blueprint(spec: Value) -> Rc<Blueprint> {
    Rc::new(Blueprint::new(serde_json::from_value(spec).ok(), Ok(Vec::new())))
}

fn work_status(ready: &str, message: &str, objects: usize) -> Option<crate::api::WorkStatus> {
    let condition = |type_, holds: bool, reason| {
        json!({"type": type_, "status": if holds { "True" } else { "False" }, "reason": reason, "message": message,
               "lastTransitionTime": "2026-01-01T00:00:00Z"})
    };
    let entry =
        |index| json!({"apiVersion": "v1", "kind": "ConfigMap", "name": format!("{index:060}"), "applied": true});
    let status = json!({
        "conditions": [condition(APPLIED, true, "Applied"), condition(READY, ready == "Ready", ready), condition(SUSPENDED, false, "Running")],
        "summary": {"total": objects},
        "manifests": (0..objects).map(entry).collect::<Vec<_>>(),
    });
    Some(serde_json::from_value(status).unwrap())
}

impl Hub {
    fn new(names: &[impl ToString]) -> Self {
        let blueprint = blueprint(json!({"clusterSelector": {}, "template": {}}));
        let record = Record {
            key: Key::new("fleet", "web"),
            uid: "uid".into(),
            revision: 1,
            generation: 1,
            deleting: false,
            held: true,
            abandoned: false,
            finalizers: Box::default(),
            status: None,
            size_without_status: 1000,
        };
        let work = || WorkFacts {
            digest: blueprint.variant(&[]).digest,
            suspended: Some(false),
            status: work_status("Ready", "", 1),
            ..WorkFacts::default()
        };
        Self {
            members: names.iter().map(|name| (name.to_string(), MemberFacts::default())).collect(),
            works: names.iter().map(|name| (name.to_string(), work())).collect(),
            set: SetFacts { record, suspend: SuspendRequest::Run, blueprint, loading: false },
        }
    }

    fn survey(&self) -> Survey<'_> {
        Survey::new(Scene { set: &self.set, members: &self.members, works: &self.works }, |_| false)
    }

    fn status(&self) -> WorkSetStatus {
        report::status(&self.survey(), &Refusals::new(), |_, _, _| None)
    }
}

fn step(member: &str) -> Step {
    Step { member: member.into(), uid: Some(String::new()), ..Step::default() }
}

#[test]
fn only_the_spec_waits_for_its_turn() {
    let mut hub = Hub::new(&["a", "b"]);
    assert_eq!(hub.survey().steps(), []);
    hub.set.suspend = SuspendRequest::Suspend;
    hub.set.blueprint = blueprint(
        json!({"clusterSelector": {}, "template": {"onDrift": "Report", "onDelete": "Orphan"}, "rollout": {}}),
    );
    let urgent = |member| Step { suspend: Some(true), settings: true, ..step(member) };
    assert_eq!(hub.survey().steps(), [Step { deliver: Some(vec![]), ..urgent("a") }, urgent("b")]);
}

#[test]
fn a_mistyped_annotation_leaves_works_alone_and_starts_new_ones_like_them() {
    let mut hub = Hub::new(&["a", "b"]);
    hub.set.suspend = SuspendRequest::Invalid;
    hub.works.remove("b");
    hub.works.get_mut("a").unwrap().suspended = Some(true);
    assert_eq!(hub.survey().steps(), [Step { uid: None, suspend: Some(true), deliver: Some(vec![]), ..step("b") }]);
}

#[test]
fn an_unreadable_spec_changes_no_work() {
    let mut hub = Hub::new(&["a"]);
    hub.works.get_mut("a").unwrap().paused = true;
    hub.set.blueprint = blueprint(json!({"clusterSelector": 7}));
    assert_eq!(hub.survey().steps(), []);
    assert_eq!(hub.status().condition(ROLLED_OUT).unwrap().reason, "InvalidSpec");
}

#[test]
fn the_work_of_a_member_that_is_gone_is_abandoned() {
    let mut hub = Hub::new(&["a", "b"]);
    hub.members.remove("b");
    assert_eq!(hub.survey().steps(), [Step { abandon: true, delete: true, ..step("b") }]);
}

#[test]
fn a_status_from_an_older_generation_counts_for_nothing() {
    let mut hub = Hub::new(&["a", "b"]);
    assert!(hub.status().is_true(READY));
    hub.works.get_mut("b").unwrap().generation += 1;
    let status = hub.status();
    assert_eq!((status.summary.updated, status.summary.applied, status.summary.ready), (2, 1, 1));
    assert_eq!(status.condition(ROLLED_OUT).unwrap().message, "changing b");
}

#[test]
fn a_thousand_failing_members_with_the_longest_names_fit() {
    let mut hub = Hub::new(&(0..1000).map(|index| format!("{index:0253}")).collect::<Vec<_>>());
    let failing = work_status("Failed", &"<".repeat(1024), 20);
    hub.works.values_mut().for_each(|work| work.status.clone_from(&failing));
    let (mut status, room) = (hub.status(), trim::room(trim::DEFAULT_BUDGET, 1000));
    report::shed(&mut status, room);
    assert!(trim::fit(&mut status, room, None) && trim::size_of(&status) <= room);
    assert_eq!((status.clusters.len(), status.manifests.len(), status.summary.failed), (1000, 20, 1000));
    assert!(status.is_true(STATUS_TRIMMED) && status.clusters.iter().all(|line| line.state == MemberState::Updated));
}

#[test]
fn entries_that_cannot_fit_are_left_out_and_the_status_says_so() {
    let mut status = Hub::new(&(0..300).collect::<Vec<_>>()).status();
    report::shed(&mut status, 10_000);
    assert!(trim::size_of(&status) <= 10_000 && (1..300).contains(&status.clusters.len()));
    assert_eq!(status.summary.ready, 300);
    assert!(status.condition(STATUS_TRIMMED).unwrap().message.contains("left out"));
}

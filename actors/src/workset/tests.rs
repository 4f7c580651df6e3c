use std::collections::BTreeMap;

use serde_json::json;

use super::{
    changes::{FailureChange, WorkChange},
    inputs::{Inputs, ObservedMember, ObservedWork},
    plan::SetPlan,
    state::ReconcilerState,
    status::WriteErrors,
    work_marks::WrittenFrom,
    *,
};
use crate::{
    api::{Health, MemberState, Phase, Reason, conditions::*},
    hub_api::OrphanRequest,
    rules::rollout::{Release, progress::Progress},
    rules::status::trim,
    rules::suspend::request::SuspendRequest,
};

/// A set whose members each have a Ready Work with the set's first revision.
struct Hub {
    set: WorkSetSource,
    members: BTreeMap<String, ObservedMember>,
    works: BTreeMap<String, ObservedWork>,
    release: Release,
    stored: Option<WorkSetStatus>,
}

fn set_spec(spec: Value) -> Rc<SetSpec> {
    Rc::new(SetSpec::new(serde_json::from_value(spec).ok(), Ok(ReadManifests::default())))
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

fn written(spec: &SetSpec, revision: u32) -> WorkDetails {
    let digest = spec.variant(&[]).digest.clone().unwrap();
    let written_from = Some(Arc::new(WrittenFrom { revision, digest: digest.clone(), ..WrittenFrom::default() }));
    WorkDetails { digest, written_from, has_settings_annotation: true, ..WorkDetails::default() }
}

impl Hub {
    fn new(names: &[impl ToString]) -> Self {
        let spec = set_spec(json!({"clusterSelector": {}, "template": {}}));
        let meta =
            ResourceMeta { size_without_status: 1000, ..ResourceMeta::with_finalizer(Key::new("fleet", "web"), 1) };
        let work = || ObservedWork {
            details: written(&spec, 1),
            suspended: Some(false),
            status: work_status("Ready", "", 1),
            ..ObservedWork::default()
        };
        Self {
            members: names.iter().map(|name| (name.to_string(), ObservedMember::default())).collect(),
            works: names.iter().map(|name| (name.to_string(), work())).collect(),
            release: Release {
                revision: 1,
                progress: Progress { stable: Some(1), ..Progress::default() },
                ..Release::default()
            },
            stored: None,
            set: WorkSetSource { meta, suspend: SuspendRequest::Run, requests: Rc::default(), spec, loading: false },
        }
    }

    fn plan(&self) -> SetPlan<'_> {
        let Self { set, members, works, .. } = self;
        let now = jiff::Timestamp::now();
        let inputs =
            Inputs { set, members, works, now, is_name_taken: &|_| false, check_of: &|_, _| Some(Default::default()) };
        SetPlan::new(inputs, self.release.clone(), &ReconcilerState::from_status(self.stored.clone()))
    }

    /// An edit that makes a revision.
    fn revise(&mut self, spec: Value) {
        self.set.spec = set_spec(spec);
        self.release.progress = self.release.progress.for_next(self.release.revision);
        self.release.revision += 1;
    }

    fn update(&mut self, member: &str) {
        self.work(member).details = written(&self.set.spec, self.release.revision);
    }

    /// Stores the failures and the status, and returns the reason of one condition.
    fn publish(&mut self, type_: &str) -> String {
        for change in self.plan().changes() {
            match change.failed_spec {
                Some(FailureChange::Set(digest)) => self.work(&change.member).details.failed_spec = Some(digest),
                Some(FailureChange::Remove) => self.work(&change.member).details.failed_spec = None,
                None => {}
            }
        }
        let status = self.status();
        self.stored.insert(status).condition(type_).unwrap().reason.clone()
    }

    fn work(&mut self, member: &str) -> &mut ObservedWork {
        self.works.get_mut(member).unwrap()
    }

    fn report(&mut self, member: &str, type_: &str, status: &str, reason: &str) {
        let conditions = &mut self.work(member).status.as_mut().unwrap().conditions;
        let found = conditions.iter_mut().find(|found| found.type_ == type_).unwrap();
        (found.status, found.reason) = (status.into(), reason.into());
    }

    fn make_unreachable(&mut self, member: &str) {
        self.members.get_mut(member).unwrap().unreachable = Some("no answer".into());
        self.report(member, APPLIED, "Unknown", "MemberUnreachable");
        self.report(member, READY, "Unknown", "MemberUnreachable");
    }

    fn suspend(&mut self, members: &[&str]) {
        self.set.suspend = SuspendRequest::Suspend;
        for member in members {
            self.work(member).suspended = Some(true);
            self.report(member, READY, "False", "Suspended");
            self.report(member, SUSPENDED, "True", "Suspended");
        }
    }

    /// A second spec has failed on `a`, and `b` waits.
    fn halted() -> Self {
        let mut hub = Self::new(&["a", "b"]);
        hub.revise(json!({"clusterSelector": {}, "template": {"onDrift": "Report"}, "rollout": {}}));
        hub.update("a");
        hub.report("a", READY, "False", "Failed");
        assert_eq!(hub.publish(ROLLED_OUT), "Halted");
        hub
    }

    fn status(&self) -> WorkSetStatus {
        status::build(&self.plan(), &WriteErrors::new(), None, |_, _, _| None)
    }
}

fn change(member: &str) -> WorkChange {
    WorkChange { member: member.into(), uid: Some(String::new()), ..WorkChange::default() }
}

#[test]
fn only_the_spec_waits_for_the_rollout() {
    let mut hub = Hub::new(&["a", "b"]);
    assert_eq!(hub.plan().changes(), []);
    hub.set.suspend = SuspendRequest::Suspend;
    hub.revise(json!({"clusterSelector": {}, "template": {"onDrift": "Report", "onDelete": "Orphan"}, "rollout": {}}));
    let urgent = |member| WorkChange { suspend: Some(true), write_settings: true, ..change(member) };
    assert_eq!(hub.plan().changes(), [WorkChange { revision: Some(2), ..urgent("a") }, urgent("b")]);
}

#[test]
fn a_mistyped_annotation_leaves_works_alone_and_starts_new_ones_like_them() {
    let mut hub = Hub::new(&["a", "b"]);
    hub.set.suspend = SuspendRequest::Invalid;
    hub.works.remove("b");
    hub.works.get_mut("a").unwrap().suspended = Some(true);
    assert_eq!(hub.plan().changes(), [WorkChange { uid: None, suspend: Some(true), revision: Some(1), ..change("b") }]);
}

#[test]
fn an_unreadable_spec_changes_no_work() {
    let mut hub = Hub::new(&["a"]);
    hub.works.get_mut("a").unwrap().paused = true;
    hub.set.spec = set_spec(json!({"clusterSelector": 7}));
    assert_eq!(hub.plan().changes(), []);
    assert_eq!(hub.status().condition(ROLLED_OUT).unwrap().reason, "InvalidSpec");
}

#[test]
fn the_work_of_a_member_that_is_gone_is_abandoned() {
    let mut hub = Hub::new(&["a", "b"]);
    hub.members.remove("b");
    assert_eq!(hub.plan().changes(), [WorkChange { abandon: Some(true), delete: true, ..change("b") }]);
    hub.work("b").abandoned = true;
    hub.members.insert("b".into(), ObservedMember::default());
    assert_eq!(hub.plan().changes(), [WorkChange { abandon: Some(false), ..change("b") }]);
}

#[test]
fn a_work_with_our_finalizer_waits_for_its_missing_member_until_the_set_is_deleted() {
    let mut hub = Hub::new(&["a", "b"]);
    hub.members.remove("b");
    hub.work("b").has_finalizer = true;
    assert_eq!(hub.plan().changes(), []);
    assert_eq!(hub.publish(ROLLED_OUT), "MemberMissing");
    hub.set.meta.deleting = true;
    assert_eq!(hub.plan().changes()[1], WorkChange { abandon: Some(true), delete: true, ..change("b") });
}

#[test]
fn a_halt_outlasts_whatever_only_hides_the_failure() {
    let ways_to_hide: [fn(&mut Hub); 4] = [
        |hub| hub.suspend(&["a", "b"]),
        |hub| hub.make_unreachable("a"),
        |hub| hub.report("a", READY, "False", "Progressing"),
        |hub| {
            hub.make_unreachable("a");
            let valid = std::mem::replace(&mut hub.set.spec, set_spec(json!({"clusterSelector": 7})));
            assert_eq!(hub.publish(ROLLED_OUT), "InvalidSpec");
            hub.set.spec = valid;
        },
    ];
    for hide in ways_to_hide {
        let mut hub = Hub::halted();
        hide(&mut hub);
        hub.stored = None;
        hub.set.meta.generation += 1;
        assert_eq!(hub.publish(ROLLED_OUT), "Halted");
        assert_eq!(hub.plan().changes(), []);
    }
}

#[test]
fn a_work_that_cannot_be_delivered_at_all_halts_the_rollout() {
    for reason in [Reason::TooLarge, Reason::ManifestsUnreadable, Reason::IntentNotRecorded] {
        let mut hub = Hub::new(&["a", "b"]);
        let rollout = json!({"maxConcurrent": 2});
        hub.revise(json!({"clusterSelector": {}, "template": {"onDrift": "Report"}, "rollout": rollout}));
        hub.update("a");
        for member in ["a", "b"] {
            hub.report(member, APPLIED, "False", reason.as_str());
            hub.report(member, READY, "False", reason.as_str());
        }
        assert_eq!(hub.publish(ROLLED_OUT), "Halted");
        assert_eq!(hub.plan().changes(), []);
        let status = hub.status();
        assert_eq!(status.phase(), Phase::Failing);
        assert!(status.clusters.iter().all(|member| member.health == Health::Failed), "{status:?}");
    }
}

#[test]
fn a_reason_of_a_later_release_neither_passes_nor_fails_a_member() {
    let mut hub = Hub::new(&["a", "b"]);
    hub.revise(json!({"clusterSelector": {}, "template": {"onDrift": "Report"}, "rollout": {}}));
    hub.update("a");
    hub.report("a", APPLIED, "False", "Novel");
    assert_eq!(hub.plan().changes(), []);
    assert_eq!(hub.publish(ROLLED_OUT), "Progressing");
}

#[test]
fn a_halt_that_only_the_status_holds_is_stored_on_the_work() {
    let mut hub = Hub::halted();
    let digest = hub.work("a").details.failed_spec.take().unwrap();
    hub.make_unreachable("a");
    assert_eq!(hub.plan().changes(), [WorkChange { failed_spec: Some(FailureChange::Set(digest)), ..change("a") }]);
}

#[test]
fn the_failure_of_an_earlier_spec_on_a_paused_member_is_not_that_of_the_current_spec() {
    let mut hub = Hub::new(&["a"]);
    (hub.work("a").paused, hub.work("a").details.hand_edits.paused) = (true, true);
    hub.report("a", APPLIED, "False", "DeliveryPaused");
    hub.report("a", READY, "False", "Failed");
    assert_eq!(hub.plan().changes(), []);
    assert_eq!(hub.publish(ROLLED_OUT), "Paused");
}

#[test]
fn a_paused_work_is_kept_without_its_member_until_the_set_is_deleted() {
    let mut hub = Hub::new(&["a", "b"]);
    hub.members.remove("b");
    let work = hub.work("b");
    (work.paused, work.details.hand_edits.paused, work.details.has_settings_annotation) = (true, true, false);
    assert_eq!(hub.plan().changes(), [WorkChange { add_settings_annotation: true, ..change("b") }]);
    hub.set.meta.deleting = true;
    assert!(hub.plan().changes()[1].delete);
}

#[test]
fn a_request_to_orphan_reaches_each_work_that_goes() {
    let mut hub = Hub::new(&["a", "b", "c"]);
    hub.set.meta.orphan_request = OrphanRequest::Annotation;
    assert_eq!(hub.plan().changes(), []);
    hub.set.meta.deleting = true;
    hub.work("b").deleting = true;
    hub.work("c").orphans = true;
    let (orphan, delete) = (true, true);
    let expected = [
        WorkChange { orphan, delete, ..change("a") },
        WorkChange { orphan, ..change("b") },
        WorkChange { delete, ..change("c") },
    ];
    assert_eq!(hub.plan().changes(), expected);
}

#[test]
fn a_suspended_member_holds_later_values_and_the_status_says_how_to_go_on() {
    let mut hub = Hub::new(&["a", "b"]);
    let rollout = json!({"orderByLabel": "wave"});
    hub.revise(json!({"clusterSelector": {}, "template": {"onDrift": "Report"}, "rollout": rollout}));
    hub.members.get_mut("a").unwrap().labels.insert("wave".into(), "0".into());
    hub.update("a");
    hub.suspend(&["a", "b"]);
    assert_eq!(hub.plan().changes(), []);
    assert_eq!(hub.publish(ROLLED_OUT), "Suspended");
    assert!(hub.status().condition(ROLLED_OUT).unwrap().message.contains("resume the set"));
}

#[test]
fn a_halt_ends_when_the_member_is_ready_unselected_or_has_another_spec() {
    let remedies: [fn(&mut Hub); 3] = [
        |hub| hub.report("a", READY, "True", "Ready"),
        |hub| {
            let others = json!({"matchExpressions": [{"key": "out", "operator": "DoesNotExist"}]});
            hub.set.spec =
                set_spec(json!({"clusterSelector": others, "template": {"onDrift": "Report"}, "rollout": {}}));
            hub.members.get_mut("a").unwrap().labels.insert("out".into(), String::new());
        },
        |hub| {
            hub.revise(json!({"clusterSelector": {}, "template": {"defaultNamespace": "x"}, "rollout": {}}));
            hub.update("a");
            hub.suspend(&["a", "b"]);
        },
    ];
    for remedy in remedies {
        let mut hub = Hub::halted();
        remedy(&mut hub);
        assert_eq!(hub.publish(ROLLED_OUT), "Progressing");
        assert_eq!((hub.plan().changes().len(), &hub.status().clusters[0].failed_spec), (1, &None));
    }
}

#[test]
fn a_set_is_resuming_until_an_unreachable_member_answers() {
    let mut hub = Hub::new(&["a"]);
    hub.make_unreachable("a");
    assert_eq!(hub.publish(SUSPENDED), "Running");
    hub.suspend(&["a"]);
    hub.publish(SUSPENDED);
    (hub.set.suspend, hub.work("a").suspended) = (SuspendRequest::Run, Some(false));
    hub.report("a", SUSPENDED, "False", "Running");
    assert_eq!([hub.publish(SUSPENDED), hub.publish(SUSPENDED)], ["Resuming"; 2]);
    hub.report("a", APPLIED, "True", "Applied");
    assert_eq!(hub.publish(SUSPENDED), "Running");
}

#[test]
fn a_paused_set_is_not_complete_while_an_unreachable_member_has_a_work_to_lose() {
    let mut hub = Hub::new(&["a", "b"]);
    hub.set.spec =
        set_spec(json!({"clusterSelector": {"matchLabels": {"in": ""}}, "template": {"deliveryPaused": true}}));
    hub.members.get_mut("a").unwrap().labels.insert("in".into(), String::new());
    hub.works.values_mut().for_each(|work| work.paused = true);
    hub.make_unreachable("b");
    assert_eq!(hub.status().condition(ROLLED_OUT).unwrap().message, "yet to change b");
}

#[test]
fn reported_drift_is_the_reason_once_nothing_is_pending() {
    let mut hub = Hub::new(&["a", "b"]);
    hub.report("a", APPLIED, "False", "Drifted");
    assert_eq!(hub.publish(APPLIED), "Drifted");
    hub.report("b", APPLIED, "False", "Pending");
    assert_eq!(hub.publish(APPLIED), "Pending");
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
    status::drop_entries_to_fit(&mut status, room);
    assert!(trim::fit(&mut status, room, None) && crate::object::size::size_of(&status) <= room);
    assert_eq!((status.clusters.len(), status.manifests.len(), status.summary.failed), (1000, 20, 1000));
    assert!(
        status.is_true(STATUS_TRIMMED) && status.clusters.iter().all(|member| member.state == MemberState::Updated)
    );
}

#[test]
fn entries_that_cannot_fit_are_left_out_and_the_status_says_so() {
    let mut status = Hub::new(&(0..300).collect::<Vec<_>>()).status();
    status::drop_entries_to_fit(&mut status, 10_000);
    assert!(crate::object::size::size_of(&status) <= 10_000 && (1..300).contains(&status.clusters.len()));
    assert_eq!(status.summary.ready, 300);
    assert!(status.condition(STATUS_TRIMMED).unwrap().message.contains("left out"));
}

#[test]
fn values_of_a_label_are_stages_by_number_then_text() {
    let mut hub = Hub::new(&["a", "b", "c", "d", "e", "f"]);
    for (member, value) in [("b", "late"), ("c", "10"), ("d", "9"), ("e", "early"), ("f", "09")] {
        hub.members.get_mut(member).unwrap().labels.insert("wave".into(), value.into());
    }
    hub.revise(json!({"clusterSelector": {}, "template": {"onDrift": "Report"}, "rollout": {"orderByLabel": "wave"}}));
    let stages =
        Vec::from_iter(hub.status().stages.into_iter().map(|stage| format!("{}:{}", stage.name, stage.clusters)));
    assert_eq!(stages, ["9:2", "10:1", "early:1", "late:1", "<none>:1"]);
    assert_eq!(hub.plan().changes(), [WorkChange { revision: Some(2), ..change("d") }]);
}

#[test]
fn a_work_of_an_earlier_release_gets_its_revision_and_pins_whatever_the_gates_say() {
    let mut hub = Hub::new(&["a"]);
    hub.work("a").details.written_from = None;
    hub.make_unreachable("a");
    let stages = json!([{"name": "prod", "clusterSelector": {}, "approval": true}]);
    let spec =
        serde_json::from_value(json!({"clusterSelector": {}, "template": {}, "rollout": {"stages": stages}})).ok();
    let payloads = serde_json::from_value(json!([{"name": "bundle", "manifests": "digest"}])).unwrap();
    hub.set.spec = Rc::new(SetSpec::new(spec, Ok(ReadManifests { all: Vec::new(), payloads })));
    hub.release.progress.stable = None;
    assert_eq!(hub.plan().changes(), [WorkChange { revision: Some(1), ..change("a") }]);
}

#[test]
fn an_object_whose_change_is_still_held_does_not_roll_back_the_revision_that_fixes_it() {
    for (applied, expected) in [(false, "Halted"), (true, "RolledBack")] {
        let mut hub = Hub::new(&["a"]);
        hub.revise(
            json!({"clusterSelector": {}, "template": {"onDrift": "Report"}, "rollout": {"onFailure": "RollBack"}}),
        );
        hub.update("a");
        hub.report("a", READY, "False", "Failed");
        let entry = &mut hub.work("a").status.as_mut().unwrap().manifests[0];
        (entry.applied, entry.health) = (applied, Health::Failed);
        assert_eq!(hub.publish(ROLLED_OUT), expected);
    }
}

#[test]
fn an_invalid_selector_of_a_stage_holds_every_work() {
    let mut hub = Hub::new(&["a"]);
    let stages = json!([{"name": "prod", "clusterSelector": {"matchExpressions": [{"key": "a", "operator": "Like"}]}}]);
    hub.revise(json!({"clusterSelector": {}, "template": {"onDrift": "Report"}, "rollout": {"stages": stages}}));
    assert_eq!((hub.plan().changes(), &*hub.publish(ROLLED_OUT)), (Vec::new(), "InvalidSpec"));
}

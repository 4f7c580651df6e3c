use std::time::Duration;

use serde_json::{Value, json};

use super::{
    annotated, config_map, deployment, ended, job, merged,
    rig::{Rig, with_rig},
};
use crate::{
    api::{
        Dependency, Reason, WorkTemplate,
        conditions::{APPLIED, READY},
    },
    context::{Bundles, StatusCheck},
    object::{
        identity::{Key, work_name},
        packed::Packed,
    },
    rules::suspend::request::SuspendRequest,
};

fn in_wave(wave: &str, object: Value) -> Value {
    annotated(object, "fleetcast.io/wave", wave)
}

pub(super) fn mark_ready(rig: &Rig, deployment: &Value) {
    let live = rig.member.get(deployment).unwrap();
    let count = &live["spec"]["replicas"];
    let status = json!({
        "observedGeneration": live["metadata"]["generation"],
        "replicas": count, "updatedReplicas": count, "readyReplicas": count, "availableReplicas": count,
    });
    rig.member.patch(deployment, &json!({"status": status}));
}

#[test]
fn a_closed_gate_holds_changes_and_pruning_but_no_repair_or_suspension() {
    with_rig(async |rig| {
        let (db, web) = (|replicas| in_wave("-1", deployment("db", replicas)), |replicas| deployment("web", replicas));
        let (untouched, edited) =
            (config_map("untouched"), |value| merged(config_map("edited"), &json!({"data": {"a": value}})));
        rig.declare(&[&web(1), &untouched, &edited("1"), &config_map("dropped"), &db(1)]);
        rig.settle().await;
        assert_eq!(rig.take_created(), ["db"]);
        assert_eq!((rig.reason(APPLIED), rig.reason(READY)), (Reason::Waiting, Reason::Waiting));
        assert_eq!(rig.message(READY), "waiting for wave -1, in which Deployment default/db is not Ready");
        mark_ready(rig, &db(1));
        rig.settle().await;
        assert_eq!(rig.take_created(), ["untouched", "edited", "dropped", "web"]);

        rig.declare(&[&web(2), &untouched, &edited("2"), &db(2)]);
        rig.settle().await;
        rig.kill_manager();
        [&untouched, &edited("2")].into_iter().for_each(|object| rig.member.delete(object));
        rig.settle().await;
        assert_eq!(rig.member.names(), ["dropped", "untouched", "db", "web"]);
        let replicas = || rig.member.get(&web(1)).unwrap()["spec"]["replicas"].clone();
        for (suspend, expected) in [(SuspendRequest::Suspend, 0), (SuspendRequest::Run, 1)] {
            rig.edit_work(|work| work.suspend = suspend);
            rig.settle().await;
            assert_eq!(replicas(), expected);
        }
        mark_ready(rig, &db(2));
        rig.settle().await;
        assert_eq!((replicas(), rig.member.get(&edited("2")).is_some()), (json!(2), true));
    });
}

#[test]
fn a_retry_runs_the_failed_job_of_a_wave_again() {
    let expiring = merged(job("seed"), &json!({"spec": {"ttlSecondsAfterFinished": 0}}));
    for (seed, is_removed) in [(job("seed"), false), (expiring, true)] {
        with_rig(async |rig| {
            rig.declare(&[&seed, &in_wave("1", config_map("later"))]);
            rig.settle().await;
            rig.member.patch(&seed, &ended("Failed"));
            if is_removed {
                rig.member.delete(&seed);
            }
            rig.settle().await;
            assert!(rig.message(APPLIED).starts_with("waiting for wave 0, in which Job default/seed has failed"));
            rig.edit_work(|work| work.meta.retry = Some("now".into()));
            rig.settle().await;
            rig.member.patch(&seed, &ended("Complete"));
            rig.settle().await;
            assert_eq!(rig.take_created(), ["seed", "seed", "later"]);
        });
    }
}

#[test]
fn a_wave_that_cannot_be_read_holds_every_change() {
    with_rig(async |rig| {
        rig.declare(&[&config_map("a"), &in_wave("first", config_map("b"))]);
        rig.settle().await;
        assert_eq!((rig.take_created().len(), rig.reason(APPLIED)), (0, Reason::ApplyFailed));
        assert!(rig.message(APPLIED).contains("must be an integer"), "{}", rig.message(APPLIED));
    });
}

#[test]
fn a_long_delivery_goes_in_two_lanes_and_lets_a_repair_go_first() {
    const LATENCY: Duration = Duration::from_millis(200);
    with_rig(async |rig| {
        let many = Vec::from_iter((0..100).map(|number| config_map(&format!("new-{number}"))));
        rig.declare(&[&deployment("old", 1)]);
        rig.settle().await;
        rig.take_created();
        rig.member.latency.set(LATENCY);
        rig.declare(&Vec::from_iter(many.iter().chain([&deployment("old", 1)])));
        let began = tokio::time::Instant::now();
        let delete_meanwhile = async {
            tokio::time::sleep(LATENCY * 5).await;
            rig.member.delete(&deployment("old", 1));
        };
        tokio::join!(rig.settle(), delete_meanwhile);
        let created = rig.take_created();
        assert_eq!(created.len(), 101);
        assert!(created.iter().position(|name| name == "old") < Some(20), "{created:?}");
        // The clock is paused, so this counts round trips.
        assert!(began.elapsed() < LATENCY * 60, "{:?}", began.elapsed());
    });
}

/// Makes the rig's Work depend on a set's Work whose stored status is Ready. The result does what that Work's actor would.
fn depend_on_stored_ready(rig: &Rig) -> impl Fn() {
    let base = Key::new("fleet", &work_name("base", "east"));
    rig.create_work(&base);
    let ready = json!({"type": "Ready", "status": "True", "reason": "Ready", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    rig.hub.edit(&base, |work| {
        work.meta.status = Packed::of(&json!({"observedGeneration": 1, "conditions": [ready]}));
    });
    let template = WorkTemplate { depends_on: vec![Dependency::WorkSet("base".to_owned())], ..Default::default() };
    rig.declare_in(&rig.key, &template, &[&config_map("app")]);
    let member_cache = rig.hub.runtime.hub_cache.member_cache(&Key::new("fleet", "east")).unwrap();
    move || {
        member_cache.check_of(&base, 0);
        member_cache.note_check(&base, Default::default());
    }
}

#[test]
fn a_stored_ready_status_ends_no_wait_until_its_actor_has_checked_it() {
    with_rig(async |rig| {
        let check_status = depend_on_stored_ready(rig);
        rig.settle().await;
        assert!(rig.source().unwrap().meta.status.is_none(), "a short wait is not reported");
        tokio::time::sleep(Duration::from_secs(10)).await;
        rig.settle().await;
        assert_eq!((rig.take_created().len(), rig.reason(APPLIED)), (0, Reason::Waiting));
        check_status();
        rig.settle().await;
        assert_eq!(rig.take_created(), ["app"]);
    });
}

#[test]
fn all_dependencies_are_checked_together_and_a_later_status_needs_no_new_check() {
    with_rig(async |rig| {
        let works = ["first", "second"].map(|name| Key::new("fleet", name));
        works.iter().for_each(|work| rig.create_work(work));
        let depends_on = works.iter().map(|work| Dependency::Work(work.name().to_owned())).collect();
        rig.declare_in(&rig.key, &WorkTemplate { depends_on, ..Default::default() }, &[&config_map("app")]);
        rig.settle().await;
        let member_cache = rig.hub.runtime.hub_cache.member_cache(&Key::new("fleet", "east")).unwrap();
        for work in &works {
            for revision in [5, 9] {
                member_cache.note_check(work, StatusCheck { revision, ..Default::default() });
            }
            assert_eq!([4, 5].map(|revision| member_cache.unchecked_for(work, revision).is_some()), [true, false]);
        }
    });
}

#[test]
fn a_set_is_no_ready_dependency_until_the_sets_have_been_listed() {
    with_rig(async |rig| {
        let hub_cache = &rig.hub.runtime.hub_cache;
        hub_cache.begin_list("", Bundles::WorkSets);
        depend_on_stored_ready(rig)();
        rig.settle().await;
        assert_eq!((rig.take_created().len(), rig.reason(APPLIED)), (0, Reason::Waiting));
        hub_cache.end_list("", Bundles::WorkSets);
        rig.settle().await;
        assert_eq!(rig.take_created(), ["app"]);
    });
}

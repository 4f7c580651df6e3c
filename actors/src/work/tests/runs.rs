use std::sync::atomic::Ordering;

use serde_json::{Value, json};

use super::{
    annotated, merged,
    rig::{Rig, with_each_crash, with_rig},
};
use crate::{
    api::{
        Health, Reason, annotations,
        conditions::{APPLIED, READY},
    },
    work::runs::has_finalizer,
};

fn job(image: &str) -> Value {
    let template = json!({"spec": {"containers": [{"name": "main", "image": image}]}});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "migrate"}, "spec": {"template": template}})
}

fn job_with_ttl(image: &str) -> Value {
    merged(job(image), &json!({"spec": {"ttlSecondsAfterFinished": 0}}))
}

/// As the Job controller and then the TTL controller would.
fn end_and_delete(rig: &Rig, job: &Value, condition: &str) {
    rig.member.patch(job, &json!({"status": {"conditions": [{"type": condition, "status": "True"}]}}));
    rig.member.delete(job);
}

#[test]
fn whenever_the_manager_dies_a_pod_or_a_job_that_then_vanishes_has_run_exactly_once() {
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "migrate"}, "spec": {}});
    for manifest in [job("app:1"), job_with_ttl("app:1"), pod] {
        with_each_crash(async |rig, crash| {
            rig.declare(&[&manifest]);
            rig.settle_through(crash, || rig.member.delete(&manifest)).await;
            rig.member.delete(&manifest);
            rig.settle().await;
            assert_eq!(*rig.member.created.borrow(), ["migrate"], "{crash:?}");
            assert_eq!((rig.member.get(&manifest), rig.reason(APPLIED)), (None, Reason::Applied), "{crash:?}");
        });
    }
}

#[test]
fn whenever_the_manager_dies_a_job_without_a_ttl_is_created_once_and_keeps_no_finalizer() {
    with_each_crash(async |rig, crash| {
        rig.declare(&[&job("app:1")]);
        rig.settle_through(crash, || {}).await;
        assert!(!has_finalizer(&rig.member.get(&job("app:1")).unwrap()), "{crash:?}");
        rig.member.delete(&job("app:1"));
        rig.kill_manager();
        rig.settle().await;
        assert_eq!(*rig.member.created.borrow(), ["migrate"], "{crash:?}");
    });
}

#[test]
fn whenever_the_manager_dies_the_result_of_a_job_with_a_ttl_is_known() {
    for (condition, expected) in [("Complete", Reason::Ready), ("Failed", Reason::Failed)] {
        with_each_crash(async |rig, crash| {
            let job = job_with_ttl("app:1");
            rig.declare(&[&job]);
            rig.settle().await;
            rig.kill_manager();
            end_and_delete(rig, &job, condition);
            rig.settle_through(crash, || {}).await;
            assert_eq!((rig.member.get(&job), rig.reason(READY)), (None, expected), "{crash:?}");
            assert_ne!(rig.status().manifests[0].health, Health::Missing, "{crash:?}");
            assert_eq!(rig.member.created.borrow().len(), 1, "{crash:?}");
        });
    }
}

#[test]
fn a_run_is_recorded_before_the_next_object_is_applied_and_needs_no_status() {
    with_rig(async |rig| {
        rig.hub.refuses_statuses.store(true, Ordering::Relaxed);
        rig.declare(&[&job("app:1"), &super::deployment("web", 1)]);
        rig.settle().await;
        assert_eq!(rig.log.take(), ["record", "apply migrate", "record", "apply web", "patch migrate"]);
        rig.member.delete(&job("app:1"));
        rig.kill_manager();
        rig.settle().await;
        assert_eq!((rig.log.take(), rig.member.names()), (vec![], vec!["web".to_owned()]));
    });
}

#[test]
fn a_job_runs_again_for_a_new_manifest_or_a_new_cluster() {
    with_rig(async |rig| {
        for image in ["app:1", "app:2", "app:1"] {
            rig.declare(&[&job(image)]);
            rig.settle().await;
            rig.member.delete(&job(image));
            rig.settle().await;
        }
        assert_eq!(rig.member.created.borrow().len(), 3);
        rig.replace_cluster().await;
        rig.settle().await;
        assert_eq!(rig.member.created.borrow().len(), 4);
    });
}

#[test]
fn a_job_that_still_has_the_finalizer_is_replaced_once_whenever_the_manager_dies() {
    with_each_crash(async |rig, crash| {
        let job = |image| annotated(job_with_ttl(image), annotations::ON_IMMUTABLE, "Recreate");
        rig.declare(&[&job("app:1")]);
        rig.settle().await;
        rig.declare(&[&job("app:2")]);
        rig.settle_through(crash, || {}).await;
        assert_eq!(rig.member.get(&job("app:2")).unwrap()["spec"], job("app:2")["spec"], "{crash:?}");
        assert_eq!((rig.member.created.borrow().len(), rig.reason(APPLIED)), (2, Reason::Applied), "{crash:?}");
    });
}

#[test]
fn an_edit_keeps_the_finalizer_and_neither_a_prune_nor_an_orphan_leaves_it_behind() {
    for (on_delete, is_kept) in [("Delete", false), ("Orphan", true)] {
        with_each_crash(async |rig, crash| {
            let job = annotated(job_with_ttl("app:1"), annotations::ON_DELETE, on_delete);
            for manifest in [&job_with_ttl("app:1"), &job] {
                rig.declare(&[manifest]);
                rig.settle().await;
                assert!(has_finalizer(&rig.member.get(&job).unwrap()));
            }
            rig.edit_work(|work| work.meta.deleting = true);
            rig.settle_through(crash, || {}).await;
            assert!(rig.source().is_none(), "{on_delete}, {crash:?}");
            assert_eq!(rig.member.get(&job).map(|job| has_finalizer(&job)), is_kept.then_some(false), "{crash:?}");
        });
    }
}

#[test]
fn a_finalizer_that_cannot_be_removed_is_reported_and_tried_again() {
    with_rig(async |rig| {
        let job = job_with_ttl("app:1");
        rig.declare(&[&job]);
        rig.settle().await;
        rig.member.refused_name.set(Some("migrate"));
        end_and_delete(rig, &job, "Complete");
        rig.settle().await;
        assert!(rig.status().manifests[0].message.as_ref().unwrap().contains("cannot remove the finalizer"));

        rig.member.refused_name.set(None);
        tokio::time::sleep(std::time::Duration::from_secs(120)).await;
        rig.settle().await;
        let entry = &rig.status().manifests[0];
        assert_eq!((rig.member.get(&job), entry.health, &entry.message), (None, Health::Ready, &None));
    });
}

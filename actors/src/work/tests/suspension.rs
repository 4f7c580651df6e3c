use serde_json::json;

use super::{
    deployment,
    rig::{Rig, with_each_crash, with_rig},
};
use crate::{
    api::conditions::SUSPENDED, object::identity::Key, rules::suspend::request::SuspendRequest,
    work::suspend::SuspendState,
};

/// Settles, and checks that the actor and the status agree on the state.
async fn settled_state(rig: &Rig) -> SuspendState {
    rig.settle().await;
    let state = rig.work().suspend_state.get();
    assert_eq!(rig.reason(SUSPENDED), state.reason());
    state
}

#[test]
fn a_work_is_suspended_only_when_its_pods_are_gone_and_running_only_when_its_objects_are_restored() {
    with_rig(async |rig| {
        let web = deployment("web", 3);
        let owners = json!([{"kind": "ReplicaSet", "name": "web-5d4f8b7c9d", "uid": "any"}]);
        let pod = rig
            .member
            .put(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "ownerReferences": owners}}));
        rig.declare(&[&web]);
        assert_eq!(settled_state(rig).await, SuspendState::Running);

        rig.edit_work(|work| work.suspend = SuspendRequest::Suspend);
        assert_eq!(settled_state(rig).await, SuspendState::Suspending);
        rig.member.patch(&web, &json!({"status": {"observedGeneration": 2}}));
        assert_eq!(settled_state(rig).await, SuspendState::Suspending);
        rig.member.delete(&pod);
        assert_eq!(settled_state(rig).await, SuspendState::Suspended);

        rig.member.refused_name.set(Some("web"));
        rig.edit_work(|work| work.suspend = SuspendRequest::Run);
        assert_eq!(settled_state(rig).await, SuspendState::Resuming);
        rig.member.refused_name.set(None);
        rig.kill_manager();
        assert_eq!(settled_state(rig).await, SuspendState::Running);
        assert_eq!(rig.member.get(&web).unwrap()["spec"]["replicas"], 3);
    });
}

#[test]
fn no_workload_is_stopped_while_the_manifests_of_another_work_on_the_member_are_not_known() {
    with_rig(async |rig| {
        let (web, other) = (deployment("web", 3), Key::new("fleet", "other"));
        rig.declare(&[&web]);
        rig.settle().await;
        rig.create_work(&other);
        rig.edit_work(|work| work.suspend = SuspendRequest::Suspend);
        for (loading, replicas) in [(true, 3), (false, 0)] {
            rig.hub.edit(&other, |work| work.loading = loading);
            rig.settle().await;
            assert_eq!(rig.member.get(&web).unwrap()["spec"]["replicas"], replicas);
            let is_woken_by_hub = rig.work().member().waiting_for_hub.take().contains(&rig.key);
            assert_eq!(is_woken_by_hub, loading);
        }
    });
}

#[test]
fn whenever_the_manager_dies_a_suspension_with_an_edit_resumes_to_the_edited_manifest() {
    with_each_crash(async |rig, crash| {
        rig.declare(&[&deployment("web", 3)]);
        rig.settle().await;
        rig.edit_work(|work| work.suspend = SuspendRequest::Suspend);
        rig.declare(&[&deployment("web", 5)]);
        rig.settle_through(crash, || rig.edit_work(|work| work.suspend = SuspendRequest::Run)).await;
        assert_eq!(settled_state(rig).await, SuspendState::Running, "{crash:?}");
        assert_eq!(rig.member.get(&deployment("web", 5)).unwrap()["spec"]["replicas"], 5, "{crash:?}");
    });
}

#[test]
fn an_invalid_annotation_changes_nothing_even_across_a_restart() {
    with_rig(async |rig| {
        rig.declare(&[&deployment("web", 3)]);
        rig.edit_work(|work| work.suspend = SuspendRequest::Suspend);
        rig.settle().await;
        rig.log.take();
        rig.edit_work(|work| work.suspend = SuspendRequest::Invalid);
        rig.kill_manager();
        assert!(settled_state(rig).await.is_requested());
        assert_eq!(rig.log.take(), ["status"]);
    });
}

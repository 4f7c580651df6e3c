//! Staged changes, and the settings that do not wait for them.

use super::*;

/// Version 1 is ready everywhere, and version 2 has just reached the first `at_once` members.
async fn mid_rollout(at_once: u32) -> Trio {
    let t = Trio::new().await;
    t.create_set(release("1")).await;
    for site in t.sites() {
        finish(site, "1").await;
    }
    t.wait_reason("RolledOut", "Complete").await;
    t.edit_set(merged(release("2"), json!({"rollout": {"maxConcurrent": at_once}}))).await;
    t.wait_set("to start", |set| set["status"]["summary"]["applied"] == at_once).await;
    t
}

#[tokio::test]
async fn members_change_in_label_order_as_each_becomes_ready() {
    let t = Trio::new().await;
    for (member, wave) in [("a", "10"), ("b", "10"), ("c", "9")] {
        t.label(member, json!({"wave": wave})).await;
    }
    t.settle().await;
    t.create_set(merged(release("1"), json!({"rollout": {"orderByLabel": "wave"}}))).await;
    t.assert_states_hold("a=Waiting b=Waiting c=Updated").await;
    finish(&t.c, "1").await;
    t.wait_states("a=Updated b=Waiting c=Updated").await;
    t.restart_manager().await;
    t.assert_states_hold("a=Updated b=Waiting c=Updated").await;
    assert_eq!(versions(&t).await, "1 - 1");
    finish(&t.a, "1").await;
    finish(t.b(), "1").await;
    t.wait_reason("RolledOut", "Complete").await;

    // Being ready at the old generation does not count.
    t.edit_set(release("2")).await;
    t.assert_states_hold("a=Waiting b=Waiting c=Updated").await;
    assert_eq!(versions(&t).await, "1 1 2");
}

#[tokio::test]
async fn a_failure_halts_the_rollout_until_a_new_edit() {
    let t = mid_rollout(2).await;
    fail(&t.a).await;
    let set = t.wait_reason("RolledOut", "Halted").await;
    assert!(message(&set, "RolledOut").starts_with("halted at a (Deployment"), "{set}");
    finish(t.b(), "2").await;
    t.wait_set("to count b", |set| set["status"]["summary"]["ready"] == 1).await;
    t.assert_states_hold("a=Updated b=Updated c=Waiting").await;
    assert_eq!(versions(&t).await, "2 2 1");

    t.edit_set(release("3")).await;
    for site in t.sites() {
        finish(site, "3").await;
    }
    t.wait_reason("RolledOut", "Complete").await;
}

#[tokio::test]
async fn an_unreachable_member_is_skipped_and_named_and_catches_up() {
    let t = mid_rollout(1).await;
    t.c.relay.cut();
    t.wait_member_ready("c", "False").await;
    finish(&t.a, "2").await;
    finish(t.b(), "2").await;
    let set = t.wait_reason("RolledOut", "Unreachable").await;
    assert_eq!(states(&set), "a=Updated b=Updated c=Skipped");
    assert_eq!(message(&set, "RolledOut"), "skipped as unreachable: c");

    t.suspend_set(json!("true")).await;
    for site in [&t.a, t.b()] {
        site.mark_ready(&site.wait(&deployment("web", 0), "to stop", |live| live["spec"]["replicas"] == 0).await).await;
    }
    let set = t.wait_set("to count a and b", |set| set["status"]["summary"]["suspended"] == 2).await;
    assert_eq!(
        (text(&condition(&set, "Suspended")["reason"]), message(&set, "Suspended")),
        ("Suspending", "waiting for c")
    );

    t.c.relay.restore();
    t.wait_reason("RolledOut", "Complete").await;
    assert_eq!(versions(&t).await, "2 2 2");
}

#[tokio::test]
async fn removals_take_their_turn() {
    let t = Trio::new().await;
    t.create_set(merged(template(&[settings("1")]), json!({"rollout": {}}))).await;
    t.wait_reason("RolledOut", "Complete").await;
    t.a.patch(&settings(""), json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;
    t.edit_set(json!({"clusterSelector": {"matchLabels": {"name": "c"}}})).await;
    t.assert_states_hold("a=Removing b=Leaving c=Updated").await;
    assert_eq!(versions(&t).await, "1 1 1");

    t.a.patch(&settings(""), json!({"metadata": {"finalizers": null}})).await;
    t.wait_states("c=Updated").await;
    assert_eq!(versions(&t).await, "- - 1");
}

#[tokio::test]
async fn settings_and_suspension_reach_every_work_of_a_halted_rollout() {
    let t = mid_rollout(1).await;
    fail(&t.a).await;
    t.wait_reason("RolledOut", "Halted").await;
    let all_works = async |what: &str, accept: fn(&Value) -> bool| {
        eventually(what, async || t.works().await, |works| works.len() == 3 && works.iter().all(accept)).await;
    };
    t.edit_set(json!({"template": {"deliveryPaused": true, "onDelete": "Orphan"}})).await;
    all_works("the settings", |work| work["spec"]["deliveryPaused"] == true && work["spec"]["onDelete"] == "Orphan")
        .await;

    t.suspend_set(json!("true")).await;
    for site in t.sites() {
        site.mark_ready(&site.wait(&deployment("web", 0), "to stop", |live| live["spec"]["replicas"] == 0).await).await;
    }
    let set = t.wait_reason("Suspended", "Suspended").await;
    assert_eq!(
        (&condition(&set, "Suspended")["status"], &set["status"]["summary"]["suspended"]),
        (&json!("True"), &json!(3))
    );

    t.suspend_set(json!("no")).await;
    let set = t.wait_set("to report the value", |set| message(set, "Suspended").contains("changes nothing")).await;
    assert_eq!(condition(&set, "Suspended")["status"], "True");

    t.suspend_set(Value::Null).await;
    all_works("the annotation to go", |work| work["metadata"]["annotations"][SUSPENDED].is_null()).await;
    for site in t.sites() {
        site.wait(&deployment("web", 1), "to resume", |live| live["spec"]["replicas"] == 1).await;
    }
    t.wait_reason("Suspended", "Running").await;

    t.suspend_set(json!("true")).await;
    t.a.wait(&deployment("web", 0), "to stop again", |live| live["spec"]["replicas"] == 0).await;
    t.restart_manager().await;
    t.edit_set(json!({"template": {"deliveryPaused": false}})).await;
    t.wait_set("to show a as stopped", |set| set["status"]["clusters"][0]["health"] == "Suspended").await;
    let set = t.assert_states_hold("a=Updated b=Waiting c=Waiting").await;
    assert_eq!(condition(&set, "RolledOut")["reason"], "Halted");
    assert_eq!(versions(&t).await, "2 1 1");
}

#[tokio::test]
async fn a_suspended_set_rolls_on_once_each_member_has_applied() {
    let t = Trio::new().await;
    t.hub.create(&annotated(t.new_set(merged(release("1"), json!({"rollout": {}}))), SUSPENDED, "true")).await;
    t.wait_reason("RolledOut", "Complete").await;
    for site in t.sites() {
        let live = site.read(&deployment("web", 0)).await;
        assert_eq!((&live["spec"]["replicas"], &live["metadata"]["generation"]), (&json!(0), &json!(1)));
    }
}

#[tokio::test]
async fn a_member_whose_rollout_is_under_way_keeps_its_slot_when_it_is_asked_to_suspend() {
    let t = mid_rollout(1).await;
    let is_updated = |live: &Value| live["spec"]["template"]["metadata"]["annotations"]["version"] == "2";
    let live = t.a.wait(&deployment("web", 1), "to be updated", is_updated).await;
    let live = t.a.patch(&live, json!({"metadata": {"annotations": {"deployment.kubernetes.io/revision": "2"}}})).await;
    let stuck = json!({"observedGeneration": live["metadata"]["generation"], "replicas": 2, "updatedReplicas": 1});
    t.a.patch_status(&live, stuck).await;
    t.hub.patch(&member_cluster("a"), json!({"metadata": {"annotations": {SUSPENDED: "true"}}})).await;
    t.wait_state(&t.work_of_set("web").await, "Suspending").await;
    t.assert_states_hold("a=Updated b=Waiting c=Waiting").await;
}

/// Version 1 of the settings is everywhere, `a` is in wave 0, and the others are in wave 1.
async fn in_waves() -> Trio {
    let t = Trio::delivered().await;
    for (member, wave) in [("a", "0"), ("b", "1"), ("c", "1")] {
        t.label(member, json!({"wave": wave})).await;
    }
    t.edit_set(json!({"rollout": {"orderByLabel": "wave", "maxConcurrent": 2}})).await;
    t.settle().await;
    t
}

#[tokio::test]
async fn members_of_different_waves_never_change_together() {
    let t = in_waves().await;
    t.edit_set(release("2")).await;
    t.assert_states_hold("a=Updated b=Waiting c=Waiting").await;
    finish(&t.a, "2").await;
    t.wait_states("a=Updated b=Updated c=Updated").await;
}

#[tokio::test]
async fn an_unreachable_member_holds_later_waves_until_it_is_unselected() {
    let t = in_waves().await;
    t.a.relay.cut();
    t.wait_member_ready("a", "False").await;
    t.edit_set(template(&[settings("2")])).await;
    let set = t.wait_reason("RolledOut", "Unreachable").await;
    assert_eq!((&*states(&set), &*versions(&t).await), ("a=Waiting b=Waiting c=Waiting", "1 1 1"));
    let said = message(&set, "RolledOut");
    assert!(said.starts_with("later values of wave wait for a (") && said.contains("unselect it"), "{set}");

    t.label("a", json!({"env": null})).await;
    t.wait_set("to go on", |set| set["status"]["summary"]["ready"] == 2).await;
    assert_eq!(versions(&t).await, "1 2 2");
}

#[tokio::test]
async fn a_paused_or_blocked_member_holds_later_waves() {
    let t = in_waves().await;
    let work = t.hub.patch(&t.works().await[0], json!({"spec": {"deliveryPaused": true}})).await;
    t.wait_reason("RolledOut", "Paused").await;
    t.edit_set(template(&[settings("2")])).await;
    t.assert_states_hold("a=Waiting b=Waiting c=Waiting").await;

    t.edit_set(json!({"overrides": [replace_on("a", "ConfigMap", "/data/typo", json!("x"))]})).await;
    t.wait_reason("RolledOut", "Blocked").await;
    t.hub.patch(&work, json!({"spec": {"deliveryPaused": false}})).await;
    t.assert_states_hold("a=Blocked b=Waiting c=Waiting").await;
    assert_eq!(versions(&t).await, "1 1 1");

    t.edit_set(json!({"overrides": null})).await;
    t.wait_reason("RolledOut", "Complete").await;
    assert_eq!(versions(&t).await, "2 2 2");
}

#[tokio::test]
async fn a_halt_outlasts_a_restart_without_the_members_line_in_the_status() {
    let t = mid_rollout(1).await;
    fail(&t.a).await;
    t.wait_reason("RolledOut", "Halted").await;
    t.a.relay.cut();
    t.wait_set("to lose sight of the failure", |set| set["status"]["clusters"][0]["health"] == "Unknown").await;
    t.wait_member_ready("a", "False").await;
    t.manager.kill();
    t.hub.patch_status(&set(), json!({"clusters": null})).await;
    t.start_manager().await;
    let set = t.wait_set("to list its members", |set| !states(set).is_empty()).await;
    assert_eq!(states(&set), "a=Updated b=Waiting c=Waiting");
    assert_eq!(condition(&set, "RolledOut")["reason"], "Halted");

    t.a.relay.restore();
    for site in t.sites() {
        finish(site, "2").await;
    }
    t.wait_reason("RolledOut", "Complete").await;
}

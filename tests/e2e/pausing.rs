//! Leaving a member alone: for a while with `deliveryPaused`, or for good with `abandon`.

use fleetcast_actors::api::annotations::ABANDON;
use serde_json::{Value, json};

use crate::harness::*;

#[tokio::test]
async fn a_paused_work_applies_repairs_and_prunes_nothing_but_goes_on_reporting() {
    let t = Fixture::new().await;
    let map = |name, edition| config_map(name, json!({"edition": edition}));
    let (web, lost, dropped) = (deployment("web", 2), map("lost", "1"), map("dropped", "1"));
    t.deliver("app", &[&web, &lost, &dropped, &map("edited", "1")]).await;

    let mark = t.mark();
    let manifests = [web.clone(), lost.clone(), map("edited", "2"), map("added", "2")];
    t.edit_work("app", json!({"deliveryPaused": true, "manifests": manifests})).await;
    t.wait_verdict("app", "Applied", "DeliveryPaused", "").await;
    t.a.scale(&web, 5).await;
    t.a.mark_ready(&web).await;
    t.a.delete(&lost).await;
    t.wait_entry_for("app", &web, |entry| entry["status"]["readyReplicas"] == 5 && entry["diffs"][0]["live"] == 5)
        .await;
    t.wait_entry_for("app", &lost, |entry| entry["health"] == "Missing" && entry["applied"] == false).await;
    t.wait_entry_for("app", &dropped, |entry| says(entry, "kept while delivery is paused")).await;
    t.assert_quiet_across_restart().await;
    assert_eq!(mark.writes_to("a"), []);

    t.edit_work("app", json!({"deliveryPaused": false})).await;
    t.wait_condition("app", "Applied", "True").await;
    assert_eq!(t.a.read(&web).await["spec"]["replicas"], 2);
    for manifest in &manifests[1..] {
        assert_eq!(t.a.read(manifest).await["data"], manifest["data"]);
    }
    assert_eq!(t.a.get(&dropped).await, None);
}

#[tokio::test]
async fn deleting_a_paused_work_deletes_its_objects_and_says_what_it_waits_for() {
    let t = Fixture::new().await;
    let (plain, held) = (config_map("plain", json!({})), config_map("held", json!({})));
    t.deliver("app", &[&plain, &held]).await;
    t.a.patch(&held, json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;
    t.edit_work("app", json!({"deliveryPaused": true})).await;
    t.wait_verdict("app", "Applied", "Applied", "delivery is paused").await;

    t.hub.delete(&work("app")).await;
    t.wait_verdict("app", "Applied", "Deleting", "example.com/hold").await;
    assert_eq!(t.a.get(&plain).await, None);
    t.a.patch(&held, json!({"metadata": {"finalizers": null}})).await;
    t.hub.wait_gone(&work("app")).await;
}

#[tokio::test]
async fn a_dead_member_and_its_works_say_why_they_wait_and_can_be_abandoned() {
    let t = Fixture::builder().flags(&["--unreachable-after", "3s", "--actors-endpoint"]).start().await;
    let names = ["abandoned", "deleted", "remaining"];
    for name in names {
        t.deliver(name, &[&config_map(name, json!({}))]).await;
    }
    t.suspend_until("remaining", "Suspended").await;
    t.a.relay.hold();
    let cut_off = t.wait_verdict("remaining", "Ready", "MemberUnreachable", "").await;
    assert_eq!(condition(&cut_off, "Suspended")["status"], "Unknown");
    let (member, give_up) = (member_cluster("a"), annotated(json!({}), ABANDON, "true"));
    for object in [&work("abandoned"), &work("deleted"), &member] {
        t.hub.delete(object).await;
    }
    for name in &names[..2] {
        t.wait_verdict(name, "Applied", "Deleting", "fleetcast.io/abandon=true").await;
    }
    t.hub.patch(&work("abandoned"), give_up.clone()).await;
    t.hub.wait_gone(&work("abandoned")).await;
    let names_its_works = |member: &Value| says(condition(member, "Deleting"), "abandon=true: deleted; remaining");
    t.hub.wait(&member, "to name the Works that remain", names_its_works).await;

    t.hub.patch(&member, give_up).await;
    t.hub.wait_gone(&member).await;
    t.hub.wait_gone(&work("deleted")).await;
    t.remove_work("remaining").await;
    let actors = async || t.manager.actors().await;
    eventually("the member's actors to stop", actors, |tree| tree["members"] == json!([])).await;

    t.a.relay.restore();
    eventually("its connections to close", async || t.a.relay.connections(), |open| *open == 0).await;
    for name in names {
        assert!(t.a.get(&config_map(name, json!({}))).await.is_some());
    }
}

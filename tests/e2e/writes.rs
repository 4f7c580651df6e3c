//! No write without a change, as the servers' audit logs show it.
//!
//! These tests use time only as an upper bound on how often the manager acts. A slow machine cannot exceed such a
//! bound.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::harness::*;

#[tokio::test]
async fn a_new_work_costs_three_writes_and_an_irrelevant_update_none() {
    let t = Fixture::new().await;
    t.settle().await;
    let (settings, mark) = (config_map("settings", json!({"a": "1"})), t.mark());
    t.deliver("app", &[&settings]).await;
    t.settle().await;
    let writes: Vec<_> =
        mark.writes().iter().map(|write| format!("{}/{}", write.resource, write.subresource)).collect();
    assert_eq!(writes, ["works/", "works/status", "configmaps/"]);

    let mark = t.mark();
    let theirs = json!({"metadata": {"labels": {"theirs": "x"}, "annotations": {"theirs": "x"}}});
    t.a.patch(&settings, merged(theirs.clone(), json!({"data": {"theirs": "x"}}))).await;
    t.a.create(&config_map("unowned", json!({}))).await;
    for object in [work("app"), member_cluster("a"), reference("v1", "Secret", "a")] {
        t.hub.patch(&object, theirs.clone()).await;
    }
    t.settle().await;
    mark.assert_no_writes();
}

#[tokio::test]
async fn a_restart_neither_writes_nor_gets_even_if_the_member_is_slow_to_answer() {
    let t = Fixture::builder().two_members().flags(&["--unreachable-after=10m"]).start().await;
    let names = || (0..10).map(|n| format!("app-{n}"));
    for name in names() {
        let manifests = [config_map(&name, json!({"a": "1"})), secret(&name, json!({"a": "1"})), deployment(&name, 1)];
        t.create_work(&name, json!({"manifests": manifests})).await;
    }
    for name in names() {
        t.a.mark_ready(&deployment(&name, 1)).await;
    }
    for name in names() {
        t.wait_condition(&name, "Ready", "True").await;
    }
    t.settle().await;

    let mark = t.mark();
    t.restart_manager().await;
    t.settle().await;
    t.manager.kill();
    t.a.relay.hold();
    t.start_manager().await;
    t.settle_via(&["b"]).await;
    t.a.relay.restore();
    t.settle().await;
    mark.assert_no_writes();
    assert_eq!(mark.gets().into_iter().filter(|get| get.name.starts_with("app-")).collect::<Vec<_>>(), []);
}

#[tokio::test]
async fn a_burst_of_status_changes_is_coalesced_and_its_last_value_lands() {
    const CHANGES: u32 = 100;
    let t = Fixture::new().await;
    let web = deployment("web", 1);
    t.deliver("app", &[&web]).await;
    t.a.mark_ready(&web).await;
    let before = t.wait_condition("app", "Ready", "True").await;
    t.settle().await;

    let (mark, began) = (t.mark(), Instant::now());
    for count in 1..=CHANGES {
        t.a.patch_status(&web, json!({"collisionCount": count})).await;
        if count % 5 == 0 {
            t.hub.patch(&work("app"), json!({"metadata": {"labels": {"edit": count.to_string()}}})).await;
        }
    }
    let is_last = |work: &Value| entry(work, "web")["status"]["collisionCount"] == CHANGES;
    let after = t.hub.wait(&work("app"), "to show the last value", is_last).await;
    let writes = mark.writes();
    assert!(writes.len() as f64 <= 1.0 + 2.0 * began.elapsed().as_secs_f64(), "{writes:#?}");
    assert!(writes.iter().all(|write| write.subresource == "status" && write.code == 200), "{writes:#?}");
    assert_eq!(after["status"]["conditions"], before["status"]["conditions"]);
}

#[tokio::test]
async fn an_object_that_never_stops_changing_hides_no_change_of_health_and_no_drift() {
    let t = Fixture::new().await;
    let (web, settings) = (deployment("web", 1), config_map("settings", json!({"mode": "on"})));
    t.deliver("app", &[&web, &settings]).await;
    t.a.mark_ready(&web).await;
    t.wait_condition("app", "Ready", "True").await;

    let keep_changing = async {
        for count in 1_u32.. {
            t.a.patch_status(&web, json!({"collisionCount": count})).await;
        }
    };
    let check = async {
        t.hub
            .wait(&work("app"), "to follow", |work| entry(work, "web")["status"]["collisionCount"].as_u64() > Some(5))
            .await;
        t.a.patch(&settings, json!({"data": {"mode": "off"}})).await;
        t.a.wait(&settings, "to be repaired", |live| live["data"]["mode"] == "on").await;
        t.a.patch(&web, json!({"spec": {"template": {"spec": {"containers": [{"name": "other", "image": "other"}]}}}}))
            .await;
        t.a.wait(&web, "to be repaired", |live| live["metadata"]["generation"] == 3).await;
        t.wait_condition("app", "Ready", "False").await;
    };
    tokio::select! {
        () = keep_changing => {}
        () = check => {}
    }
}

#[tokio::test]
async fn a_failing_object_is_backed_off_whatever_wakes_its_work_but_an_edit_runs_at_once() {
    let t = Fixture::new().await;
    let scaled = |replicas: i32| merged(deployment("bad", 1), json!({"spec": {"replicas": replicas}}));
    let (good, mark, began) = (config_map("good", json!({})), t.mark(), Instant::now());
    let tries = || mark.writes_to("a").iter().filter(|write| write.name == "bad").count();
    t.create_work("app", json!({"manifests": [scaled(-1), good]})).await;
    t.wait_entry_says("app", "bad", "spec.replicas").await;

    let mut round = 0;
    let wake_it = async || {
        round += 1;
        t.a.patch(&good, json!({"metadata": {"labels": {"round": round.to_string()}}})).await;
        tries()
    };
    eventually("four tries", wake_it, |tries| *tries >= 4).await;
    // The pauses are 0.5, 1 and 2 s, each shortened by up to 20% of jitter.
    assert!(began.elapsed() >= Duration::from_millis(2800), "{:#?}", mark.writes());
    assert_eq!(mark.writes().iter().filter(|write| write.subresource == "status" && write.name == "app").count(), 1);

    // If the Work had waited for its next retry, the first status of the new generation would still quote the old
    // value.
    t.edit_work("app", json!({"manifests": [scaled(-2), good]})).await;
    let edited = t.wait_condition("app", "Applied", "False").await;
    assert!(says(entry(&edited, "bad"), "Invalid value: -2"), "{edited}");
}

//! One status for many members.

use fleetcast_actors::{Fleet, KindRules, NativeHub, Statuses};

use super::*;

fn combined(set: &Value) -> &Value {
    &set["status"]["manifests"][0]
}

async fn wait_ready_replicas(t: &Trio, replicas: i64, covered: i64) -> Value {
    t.wait_set(&format!("to count {replicas} replicas on {covered} members"), |set| {
        let count = |value: &Value| value.as_i64().unwrap_or(0);
        count(&combined(set)["status"]["readyReplicas"]) == replicas && count(&combined(set)["covered"]) == covered
    })
    .await
}

#[tokio::test]
async fn the_replicas_of_a_removed_member_are_no_longer_counted() {
    let t = Trio::new().await;
    t.label("c", json!({"env": null})).await;
    let overrides = [replace_on("b", "Deployment", "/spec/replicas", json!(3))];
    t.create_set(merged(template(&[deployment("web", 2)]), json!({"overrides": overrides}))).await;
    for site in [&t.a, t.b()] {
        site.mark_ready(&deployment("web", 2)).await;
    }
    assert_eq!(combined(&wait_ready_replicas(&t, 5, 2).await)["health"], "Ready");
    t.label("b", json!({"env": null})).await;
    wait_ready_replicas(&t, 2, 1).await;
    t.label("a", json!({"env": null})).await;
    let set = wait_ready_replicas(&t, 0, 0).await;
    assert_eq!((&set["status"]["summary"]["ready"], &condition(&set, "Ready")["status"]), (&json!(0), &json!("False")));
}

#[tokio::test]
async fn a_job_that_fails_on_one_member_ends_as_failed() {
    let t = Trio::new().await;
    let (job, early, late) = (job("migrate"), "2026-01-01T00:00:00Z", "2026-01-01T00:05:00Z");
    t.create_set(template(std::slice::from_ref(&job))).await;
    t.wait_reason("Applied", "Applied").await;
    for (site, start) in [(&t.a, late), (t.b(), early)] {
        site.patch_status(&job, json!({"startTime": start, "active": 1})).await;
        t.wait_set("to show the earliest start", |set| combined(set)["status"]["startTime"] == start).await;
    }

    let says = |kind| json!({"type": kind, "status": "True", "reason": "BackoffLimitExceeded"});
    t.a.patch_status(&job, json!({"conditions": [says("FailureTarget")]})).await;
    let set =
        t.wait_set("to show the target", |set| condition(combined(set), "FailureTarget")["status"] == "True").await;
    assert_eq!(condition(combined(&set), "Failed"), &Value::Null);
    t.a.patch_status(&job, json!({"active": 0, "failed": 1, "conditions": [says("FailureTarget"), says("Failed")]}))
        .await;
    let set = t.wait_set("to show the failure", |set| condition(combined(set), "Failed")["status"] == "True").await;
    assert_eq!((&combined(&set)["health"], &condition(&set, "Ready")["reason"]), (&json!("Failed"), &json!("Failed")));
    assert_eq!((&combined(&set)["status"]["active"], &combined(&set)["status"]["failed"]), (&json!(1), &json!(1)));
    t.assert_at_rest().await;
}

#[tokio::test]
async fn a_trimmed_or_unknown_member_is_left_out_of_the_count_and_named() {
    let t = Trio::new().await;
    let web = deployment("web", 2);
    t.create_set(template(std::slice::from_ref(&web))).await;
    for site in t.sites() {
        site.mark_ready(&web).await;
    }
    wait_ready_replicas(&t, 6, 3).await;
    t.c.relay.cut();

    let huge = json!({"type": "Available", "status": "True", "message": "x".repeat(600_000)});
    t.a.patch_status(&web, json!({"conditions": [huge]})).await;
    let set = wait_ready_replicas(&t, 2, 1).await;
    assert_eq!((&combined(&set)["clusters"], &combined(&set)["health"]), (&json!(3), &json!("Unknown")));
    assert_eq!(message(&set, "StatusTrimmed"), "the status of a Work is trimmed on a");
    assert_eq!(
        (&condition(&set, "Ready")["status"], &set["status"]["clusters"][2]["health"]),
        (&json!("Unknown"), &json!("Unknown"))
    );

    t.c.relay.restore();
    t.a.mark_ready(&web).await;
    assert_eq!(condition(&wait_ready_replicas(&t, 6, 3).await, "StatusTrimmed"), &Value::Null);
}

#[tokio::test]
async fn drift_on_any_work_shows_on_the_set() {
    let t = Trio::new().await;
    t.create_set(json!({"template": {"manifests": [settings("1")], "onDrift": "Report"}})).await;
    t.wait_reason("RolledOut", "Complete").await;
    t.b().patch(&settings(""), json!({"data": {"version": "mine"}})).await;
    let set = t.wait_set("to show drift", |set| condition(set, "Drifted")["status"] == "True").await;
    assert!(message(&set, "Drifted").ends_with("on b"), "{set}");
    t.b().patch(&settings(""), json!({"data": {"version": "1"}})).await;
    t.wait_set("to show no drift", |set| condition(set, "Drifted").is_null()).await;
}

#[tokio::test]
async fn an_embedders_rule_combines_a_custom_kind() {
    struct Sizes;
    impl KindRules for Sizes {
        fn combine(&self, statuses: &Statuses<'_>) -> Option<Value> {
            let total: i64 = statuses.iter().filter_map(|(_, status)| status["size"].as_i64()).sum();
            Some(json!({"size": total, "final": statuses.iter().count() == 3}))
        }
    }
    let t = Trio::new().await;
    t.manager.kill();
    let hub = NativeHub::new(t.hub.cluster.admin().config().expect("a config")).namespaces([&t.namespace]);
    let fleet = Fleet::builder().kind_rules(&t.group(), "Widget", Sizes).start(hub).await.expect("start a runtime");
    let widget = widget(&t.group(), "cache", json!({}));
    t.create_set(template(&[widget.clone(), widget_crd(&t.group())])).await;
    for (site, size) in t.sites().into_iter().zip([1, 20, 300]) {
        site.patch_status(&site.wait_exists(&widget).await, json!({"size": size})).await;
    }
    t.wait_set("to add up the sizes", |set| combined(set)["status"] == json!({"size": 321, "final": true})).await;

    let status = serde_json::from_value(t.works().await[1]["status"].take()).expect("a Work's status");
    let partial = fleet.combine_statuses([("a", None), ("b", Some(&status))]);
    assert_eq!(partial[0].status, Some(json!({"size": 20, "final": false})));
    let [actor] = fleet.snapshot().await.work_sets.try_into().expect("one WorkSet actor");
    assert_eq!((&actor.namespace, &*actor.name), (&t.namespace, "web"));
    fleet.shutdown().await;
}

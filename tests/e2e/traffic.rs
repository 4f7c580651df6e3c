//! What passes between the manager and a server, seen from a proxy that ends TLS.

use std::time::Duration;

use serde_json::json;

use crate::harness::proxy::Proxy;
use crate::harness::*;

#[tokio::test]
async fn a_member_that_answers_429_is_left_alone_for_as_long_as_it_asks() {
    let (t, proxy) = Proxy { retry_after: Some(3), ..Proxy::default() }.before_member(&[]).await;
    t.deliver("web", &[&config_map("settings", json!({}))]).await;
    let arrivals = proxy.writes.borrow().arrivals.clone();
    assert_eq!(arrivals.len(), 2);
    assert!(arrivals[1] - arrivals[0] >= Duration::from_secs(3));
    assert!(t.manager.get("/metrics").await.1.contains("fleetcast_throttled_requests_total{target=\"member\"} 1\n"));
}

#[tokio::test]
async fn a_member_never_has_more_writes_in_flight_than_its_budget() {
    let (t, proxy) = Proxy { hold_for: 3, ..Proxy::default() }.before_member(&["--member-concurrency=3"]).await;
    let names: Vec<_> = (0..12).map(|number| format!("work-{number}")).collect();
    for name in &names {
        t.create_work(name, json!({"manifests": [config_map(name, json!({}))]})).await;
    }
    for name in &names {
        t.wait_condition(name, "Applied", "True").await;
    }
    assert_eq!(proxy.writes.borrow().most_in_flight, 3);
}

#[tokio::test]
async fn an_edit_takes_its_work_out_of_the_queue_for_routine_passes() {
    // Routine passes get one of the two reconcile slots.
    let t = Fixture::builder().flags(&["--member-concurrency=2", "--actors-endpoint"]).start().await;
    let [repaired, edited] = ["repaired", "edited"].map(|name| config_map(name, json!({"value": "old"})));
    t.deliver("repaired", &[&repaired]).await;
    t.deliver("edited", &[&edited]).await;
    t.manager.kill();
    let (proxy, kubeconfig) = Proxy { hold_for: 2, ..Proxy::default() }.start(&t.a).await;
    t.hub.apply("tests", &secret("a", json!({"kubeconfig": kubeconfig}))).await;
    t.a.delete(&repaired).await;
    t.start_manager().await;
    eventually("the repair to hang", async || proxy.writes.borrow().in_flight, |writes| *writes == 1).await;

    t.hub.patch(&work("edited"), json!({"metadata": {"labels": {"any": "change"}}})).await;
    let queued = json!({"name": "edited", "state": "Busy"});
    eventually("a routine pass to queue", async || t.cluster_actor("a").await, |actor| actor["works"][0] == queued)
        .await;
    t.edit_work("edited", json!({"manifests": [config_map("edited", json!({"value": "new"}))]})).await;
    t.wait_condition("edited", "Applied", "True").await;
    t.a.wait_exists(&repaired).await;
    assert_eq!(proxy.writes.borrow().arrivals.len(), 2, "the edit waited until the repair had timed out");
}

#[tokio::test]
async fn the_hub_sends_the_manager_only_the_secrets_that_its_resources_name() {
    let t = Fixture::builder().manager_stopped().start().await;
    let proxy = Proxy::default().before_hub(&t).await;
    let received = |text: &str| proxy.replies.lock().iter().any(|reply| String::from_utf8_lossy(reply).contains(text));
    let password = json!({"password": "nobody's business"});

    let listed = t.hub.create(&secret("listed", password.clone())).await;
    t.start_manager().await;
    t.hub.create(&secret("watched", password)).await;
    eventually("word of the new Secret", async || received(r#""name":"watched""#), |seen| *seen).await;
    // If `manifestsFrom` names a Secret of another type, the manager must not read that Secret either.
    t.create_work("sly", json!({"manifestsFrom": [{"secretRef": {"name": "listed"}}]})).await;
    t.wait_condition("sly", "Applied", "False").await;
    t.settle().await;

    assert!(received(t.hub.read(&secret("a", json!({}))).await["data"]["kubeconfig"].as_str().unwrap()));
    assert!(!received(listed["data"]["password"].as_str().unwrap()));
}

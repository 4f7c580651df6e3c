//! What informers cache, and how they cope with a refusal or a flood of events.

use serde_json::{Value, json};

use crate::harness::*;

/// A fixture whose informers see only the test's own namespace.
async fn secluded() -> Fixture {
    let t = Fixture::builder().manager_stopped().flags(&["--actors-endpoint"]).start().await;
    t.hub.patch(&member_cluster("a"), json!({"spec": {"namespaces": [t.namespace]}})).await;
    t.start_manager().await;
    t
}

#[tokio::test]
async fn only_what_a_work_keeps_is_held_in_full() {
    const UNOWNED: usize = 20;
    let t = secluded().await;
    let large = |name: &str| config_map(name, json!({"payload": "x".repeat(100 << 10)}));
    for n in 0..UNOWNED {
        let object = large(&format!("unowned-{n}"));
        let copy = if n % 2 == 0 { object.to_string() } else { String::new() };
        t.a.create(&annotated(object, "kubectl.kubernetes.io/last-applied-configuration", &copy)).await;
    }
    let [owned, orphan, refused] = ["owned", "orphan", "unowned-0"].map(|name| config_map(name, json!({})));
    t.create_work("app", json!({"onDelete": "Orphan", "manifests": [owned, orphan, refused]})).await;
    t.wait_entry_says("app", "unowned-0", "is not ours").await;
    t.wait_holdings("ConfigMap", 2, UNOWNED).await;
    assert_eq!(t.informer("ConfigMap").await["claims"], 3);

    let (_, metrics) = t.manager.get("/metrics").await;
    let series = metrics.lines().filter(|line| line.contains("object_bytes{"));
    let bytes: usize = series.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum();
    assert!((UNOWNED..UNOWNED << 10).contains(&bytes), "{metrics}");

    t.edit_work("app", json!({"manifests": [owned, refused]})).await;
    t.wait_holdings("ConfigMap", 1, UNOWNED + 1).await;
    t.create_work("second", json!({"manifests": [config_map("second", json!({}))]})).await;
    t.wait_holdings("ConfigMap", 2, UNOWNED + 1).await;
    assert_eq!(t.a.open_watches().len(), 1, "two Works share one watch");

    t.restart_manager().await;
    t.wait_holdings("ConfigMap", 2, UNOWNED + 1).await;
}

#[tokio::test]
async fn a_kind_that_may_not_be_listed_fails_alone_and_recovers() {
    let t = Fixture::builder().manager_stopped().start().await;
    let role = |secret_verbs: &[&str]| {
        let rules = json!([
            {"apiGroups": ["apps"], "resources": ["deployments"], "verbs": ["*"]},
            {"apiGroups": [""], "resources": ["secrets"], "verbs": secret_verbs},
        ]);
        merged(reference("rbac.authorization.k8s.io/v1", "ClusterRole", &t.a.user), json!({"rules": rules}))
    };
    t.a.apply("tests", &role(&["get", "create", "patch"])).await;
    t.a.grant(&t.a.user).await;
    t.start_manager().await;

    let web = deployment("web", 1);
    t.create_work("login", json!({"manifests": [secret("login", json!({}))]})).await;
    t.deliver("web", &[&web]).await;
    let blind = t.wait_entry_says("login", "login", "403").await;
    assert_eq!(condition(&blind, "Ready")["status"], "Unknown");
    t.a.mark_ready(&web).await;
    t.wait_condition("web", "Ready", "True").await;

    t.a.apply("tests", &role(&["*"])).await;
    t.wait_condition("login", "Ready", "True").await;
}

#[tokio::test]
async fn a_flood_of_events_starves_neither_timers_nor_shutdown() {
    let t = Fixture::builder().flags(&["--actors-endpoint"]).start().await;
    t.a.install(&widget_crd(&t.group())).await;
    let widgets: Vec<Value> =
        (0..5).map(|n| widget(&t.group(), &format!("w{n}"), json!({"payload": "x".repeat(10 << 10)}))).collect();
    t.deliver("flooded", &widgets.iter().collect::<Vec<_>>()).await;
    let flood = async |from: u32, to: u32| {
        for round in from..=to {
            let updates = widgets.iter().map(|widget| t.a.patch_status(widget, json!({"round": round})));
            futures::future::join_all(updates).await;
        }
    };

    let backlog_stays_bounded = async {
        let is_last = |work: &Value| (0..5).all(|n| entry(work, &format!("w{n}"))["status"]["round"] == 30);
        let look = async || {
            assert!(t.informer("Widget").await["pendingConsults"].as_u64().unwrap() <= widgets.len() as u64);
            t.hub.read(&work("flooded")).await
        };
        eventually("the last versions to be mirrored", look, is_last).await;
    };
    tokio::join!(flood(1, 30), backlog_stays_bounded);

    // No event announces the missing namespace, so only the retry timer can find it.
    let retry_and_shut_down = async {
        let late = format!("{}-late", t.namespace);
        t.create_work("retried", json!({"defaultNamespace": late, "manifests": [config_map("late", json!({}))]})).await;
        t.wait_entry_says("retried", "late", "not found").await;
        t.a.create(&reference("v1", "Namespace", &late)).await;
        t.wait_condition("retried", "Applied", "True").await;
        assert!(t.manager.terminate().await.success());
    };
    tokio::select! {
        () = flood(31, u32::MAX) => unreachable!("the flood does not end"),
        () = retry_and_shut_down => {}
    }
}

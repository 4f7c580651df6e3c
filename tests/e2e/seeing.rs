//! The manager notices when a watch has stopped being true, and mirrors each real change of a status and no other.

use std::net::TcpListener;
use std::sync::atomic::Ordering;
use std::time::Duration;

use fleetcast_actors::sandbox::{ClusterOptions, Sandbox};
use serde_json::{Value, json};

use crate::harness::proxy::Proxy;
use crate::harness::*;

fn settings(name: &str, mode: &str) -> Value {
    config_map(name, json!({"mode": mode}))
}

async fn wait_mode(site: &Site, name: &str, mode: &str) {
    site.wait(&settings(name, mode), &format!("to be {mode}"), |live| live["data"]["mode"] == mode).await;
}

async fn revision(site: &Site) -> u64 {
    let written = site.apply("tests", &config_map("filler", json!({"n": fastrand::u64(..).to_string()}))).await;
    written["metadata"]["resourceVersion"].as_str().and_then(|text| text.parse().ok()).expect("a revision")
}

#[tokio::test]
async fn a_restored_member_is_repaired_even_if_its_revision_has_passed_the_old_one() {
    let t = Fixture::new().await;
    let servers = Sandbox::builder().cluster("restored").start().await.unwrap();
    let member = t.add_member("restored", servers.cluster("restored").unwrap()).await;
    t.create_work("app", json!({"cluster": "restored", "manifests": [settings("old", "1")]})).await;
    t.wait_condition("app", "Applied", "True").await;

    // A stopped manager sees no outage, and only the replay of its last event tells it of the restore.
    for (name, is_unseen) in [("seen", false), ("unseen", true)] {
        let snapshot = servers.snapshot().unwrap();
        for _ in 0..100 {
            revision(&member).await;
        }
        t.redeliver("app", &[&settings("old", name), &settings(name, name)]).await;
        t.settle_via(&["restored"]).await;
        let reached = revision(&member).await;
        if is_unseen {
            t.manager.signal("STOP");
        }
        servers.restore(&snapshot).await.unwrap();
        member.reconnect();
        while is_unseen && revision(&member).await <= reached {}
        t.manager.signal("CONT");
        wait_mode(&member, "old", name).await;
        wait_mode(&member, name, name).await;
    }
}

#[tokio::test]
async fn an_unseen_restore_is_noticed_by_a_watch_that_has_had_no_event() {
    let t = Fixture::builder().flags(&["--actors-endpoint"]).start().await;
    let servers = Sandbox::builder().cluster("reverted").start().await.unwrap();
    let member = t.add_member("reverted", servers.cluster("reverted").unwrap()).await;
    let snapshot = servers.snapshot().unwrap();
    for _ in 0..100 {
        revision(&member).await;
    }
    t.create_work("app", json!({"cluster": "reverted", "manifests": [settings("app", "on")]})).await;
    t.wait_condition("app", "Applied", "True").await;
    t.restart_manager().await;
    let informers = async || t.cluster_actor("reverted").await["informers"].take();
    eventually("a new list", informers, |informers| informers[0]["synced"] == true).await;

    let reached = revision(&member).await;
    t.manager.signal("STOP");
    servers.restore(&snapshot).await.unwrap();
    member.reconnect();
    while revision(&member).await <= reached {}
    t.manager.signal("CONT");
    wait_mode(&member, "app", "on").await;
}

#[tokio::test]
async fn after_a_restore_of_the_hub_its_old_spec_and_later_edits_are_delivered() {
    let t = Fixture::builder().private().start().await;
    let member = t.add_member("apart", shared_sandbox().await.cluster("b").unwrap()).await;
    t.create_work("app", json!({"cluster": "apart", "manifests": [settings("app", "1")]})).await;
    t.wait_condition("app", "Applied", "True").await;
    let snapshot = t.sandbox().snapshot().unwrap();
    t.redeliver("app", &[&settings("app", "lost")]).await;

    // The same generation comes again with another spec, at a later revision.
    let reached = revision(&t.hub).await;
    t.hub.relay.cut();
    t.sandbox().restore(&snapshot).await.unwrap();
    t.hub.reconnect();
    while revision(&t.hub).await <= reached {}
    t.edit_work("app", json!({"manifests": [settings("app", "2")]})).await;
    t.hub.relay.restore();
    wait_mode(&member, "app", "2").await;
    t.wait_condition("app", "Applied", "True").await;
}

#[tokio::test]
async fn a_kind_whose_conversion_webhook_is_down_holds_no_other_kind() {
    let t = Fixture::builder().private().start().await;
    let mut crd = widget_crd(&t.group());
    let second = merged(crd["spec"]["versions"][0].clone(), json!({"name": "v2", "storage": false}));
    crd["spec"]["versions"].as_array_mut().unwrap().push(second);
    t.a.install(&crd).await;
    let stored = t.a.create(&widget(&t.group(), "stored", json!({}))).await;
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"url": format!("https://{closed}")}});
    t.a.patch(&crd, json!({"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}})).await;
    let converted = merged(widget(&t.group(), "new", json!({})), json!({"apiVersion": format!("{}/v2", t.group())}));
    let unreadable = merged(stored, json!({"apiVersion": converted["apiVersion"]}));
    retry("the conversion to fail", async || match t.a.try_patch(&unreadable, None, json!({})).await {
        Err(error) if error.to_string().contains("conversion webhook") => Ok(()),
        other => Err(format!("{other:?}")),
    })
    .await;

    t.create_work("broken", json!({"manifests": [converted]})).await;
    t.wait_entry_says("broken", "new", "conversion webhook").await;
    for number in 0..20 {
        t.deliver(&format!("plain-{number}"), &[&settings(&format!("plain-{number}"), "on")]).await;
    }
    assert!(!t.manager.get("/metrics").await.1.contains("fleetcast_throttled_requests_total{target=\"member\"} 0\n"));
}

#[tokio::test]
async fn a_proxy_that_cuts_idle_streams_causes_no_write_and_no_list() {
    // On shared servers, the events of other tests would keep the watches from being idle.
    let t = Fixture::builder().private().manager_stopped().start().await;
    let proxy = Proxy { cut_idle_after: Some(Duration::from_secs(1)), ..Proxy::default() }.before_member_of(&t).await;
    t.start_manager().await;
    t.deliver("app", &[&settings("app", "on"), &reference("v1", "ServiceAccount", "quiet")]).await;
    t.settle().await;
    let (mark, cuts) = (t.mark(), proxy.cuts.load(Ordering::Relaxed));
    // Each of the two watches has then been cut for longer than a watch may keep failing.
    eventually("many cuts", async || proxy.cuts.load(Ordering::Relaxed), |now| *now > cuts + 60).await;
    mark.assert_no_writes();
    assert_eq!(mark.lists(), []);
    t.a.patch(&settings("app", "on"), json!({"data": {"mode": "off"}})).await;
    wait_mode(&t.a, "app", "on").await;
}

#[tokio::test]
async fn new_credentials_cost_no_list() {
    let t = Fixture::new().await;
    t.deliver("app", &[&settings("app", "on")]).await;
    t.settle().await;
    let (mark, connected) = (t.mark(), || t.manager.log().matches("connected to the member").count());
    let before = connected();
    t.register("a", &t.a.manager_access()).await;
    eventually("a new connection", async || connected(), |now| *now > before).await;
    t.settle().await;
    mark.assert_no_writes();
    // The barrier lists Pods before it deletes its ConfigMap.
    assert!(mark.lists().iter().all(|list| list.resource == "pods"), "{:?}", mark.lists());
}

#[tokio::test]
async fn a_low_limit_of_streams_and_random_goaways_fail_no_request() {
    let t = Fixture::new().await;
    let options = ClusterOptions::new("strict").api_server_flag("--http2-max-streams-per-connection=5");
    let servers = Sandbox::builder().cluster(options.api_server_flag("--goaway-chance=0.02")).start().await.unwrap();
    let member = t.add_member("strict", servers.cluster("strict").unwrap()).await;
    let kinds =
        ["ServiceAccount", "Secret", "Endpoints", "LimitRange", "ResourceQuota"].map(|kind| reference("v1", kind, "a"));
    let others = [service("a"), deployment("a", 1), rbac("Role", "a"), job("a")];
    t.create_work("kinds", json!({"cluster": "strict", "manifests": ([&kinds[..], &others].concat())})).await;
    for work in 0..16 {
        let manifests: Vec<Value> = (0..25).map(|number| settings(&format!("c-{work}-{number}"), "on")).collect();
        t.create_work(&format!("work-{work}"), json!({"cluster": "strict", "manifests": manifests})).await;
    }
    for name in (0..16).map(|work| format!("work-{work}")).chain(["kinds".to_owned()]) {
        t.wait_condition(&name, "Applied", "True").await;
    }
    member.delete(&kinds[0]).await;
    member.wait_exists(&kinds[0]).await;
    assert!(
        t.manager.get("/metrics").await.1.contains("fleetcast_writes_total{target=\"member\",outcome=\"failed\"} 0\n")
    );
}

#[tokio::test]
async fn a_hub_that_hangs_stalls_no_repair() {
    let t = Fixture::builder().manager_stopped().flags(&["--member-concurrency=1"]).start().await;
    let proxy = Proxy::default().before_hub(&t).await;
    t.start_manager().await;
    t.deliver("busy", &[&deployment("busy", 1), &settings("busy", "on")]).await;
    t.deliver("other", &[&settings("other", "on")]).await;
    t.settle().await;

    // The proxy may still count the last write of `settle`.
    eventually("no write in flight", async || proxy.writes.borrow().in_flight, |writes| *writes == 0).await;
    proxy.holds_writes.send_replace(true);
    t.a.mark_ready(&deployment("busy", 1)).await;
    t.create_work("new", json!({"manifests": [settings("new", "on")]})).await;
    eventually("a status and a record to hang", async || proxy.writes.borrow().in_flight, |writes| *writes == 2).await;
    let arrivals = proxy.writes.borrow().of_resources;
    for name in ["busy", "other"] {
        t.a.patch(&settings(name, "on"), json!({"data": {"mode": "off"}})).await;
        wait_mode(&t.a, name, "on").await;
    }
    assert_eq!(proxy.writes.borrow().of_resources, arrivals, "the repairs waited until a write had timed out");
    proxy.holds_writes.send_replace(false);
    t.wait_condition("busy", "Ready", "True").await;
    t.wait_condition("new", "Applied", "True").await;
    for name in ["busy", "other"] {
        eventually("the repair's Event", async || t.event_reasons(name).await, |found| *found == ["DriftRepaired"])
            .await;
    }
}

#[tokio::test]
async fn a_lowered_budget_rises_when_the_hub_takes_more() {
    let t = Fixture::builder().manager_stopped().start().await;
    let proxy = Proxy::default().before_hub(&t).await;
    proxy.max_request_bytes.lock().replace(50_000);
    t.start_manager().await;
    let manifest = widget(&t.serve_widgets().await, "w", json!({}));
    t.deliver("app", &[&manifest]).await;
    t.a.patch_status(&manifest, json!({"detail": {"text": "x".repeat(80_000)}})).await;
    t.wait_verdict("app", "StatusTrimmed", "Oversized", "was lowered").await;

    proxy.max_request_bytes.lock().take();
    t.restart_manager().await;
    t.a.patch_status(&manifest, json!({"phase": "Changed"})).await;
    let work = t.hub.wait(&work("app"), "to be whole", |work| entry(work, "w")["status"]["detail"].is_object()).await;
    assert_eq!(condition(&work, "StatusTrimmed"), &Value::Null);
    t.assert_quiet_across_restart().await;
}

#[tokio::test]
async fn a_real_change_of_a_status_arrives_and_a_heartbeat_does_not() {
    let t = Fixture::new().await;
    let manifest = annotated(widget(&t.serve_widgets().await, "w", json!({})), STATUS_FIELDS, "/status");
    t.deliver("app", &[&manifest]).await;
    let conditions = |beat: usize| {
        let mut both =
            ["A", "B"].map(|name| json!({"type": name, "status": "True", "lastHeartbeatTime": beat.to_string()}));
        both.rotate_left(beat % 2);
        json!({"conditions": both})
    };
    for version in ["1.1", "1.10"] {
        t.a.patch_status(&manifest, merged(conditions(0), json!({"default": {"version": version}}))).await;
        t.wait_entry_for("app", &manifest, |entry| entry["status"]["default"]["version"] == version).await;
    }
    t.settle().await;
    let mark = t.mark();
    for beat in 1..=9 {
        t.a.patch_status(&manifest, conditions(beat)).await;
    }
    t.settle().await;
    mark.assert_no_writes();
}

#[tokio::test]
async fn a_very_deep_status_is_cut_and_no_job_runs_again() {
    let t = Fixture::new().await;
    let (deep, migrate) = (widget(&t.serve_widgets().await, "deep", json!({})), job("migrate"));
    t.deliver("app", &[&deep, &migrate]).await;
    t.a.delete(&migrate).await;
    let status = (1..126).fold(json!({"a": 1}), |inner, _| json!({"a": inner}));
    // The reply's `managedFields` are deeper still, so this client cannot decode it.
    let reply = t.a.try_patch(&deep, Some("status"), json!({"status": status})).await;
    assert!(matches!(reply, Err(kube::Error::SerdeError(_))), "{reply:?}");
    t.wait_entry_for("app", &deep, |entry| entry["trimmed"] == json!(["statusDetail"])).await;
    t.assert_quiet_across_restart().await;
    assert_eq!(t.a.get(&migrate).await, None);
}

#[tokio::test]
async fn an_unowned_object_with_many_annotations_and_labels_costs_little() {
    let t = Fixture::new().await;
    let entries = |count, bytes| Value::from_iter((0..count).map(|key| (format!("key-{key}"), "x".repeat(bytes))));
    let heavy = json!({"metadata": {"annotations": entries(240, 1000), "labels": entries(2000, 60)}});
    t.a.create(&merged(settings("heavy", "on"), heavy)).await;
    t.hub.patch(&member_cluster("a"), json!({"spec": {"namespaces": [t.namespace]}})).await;
    t.wait_member_ready("a", "True").await;
    t.deliver("app", &[&settings("app", "on")]).await;
    t.settle().await;
    let bytes = async || -> usize {
        let metrics = t.manager.get("/metrics").await.1;
        let line = metrics.lines().find(|line| line.starts_with("fleetcast_object_bytes") && line.contains("metadata"));
        line.and_then(|line| line.rsplit(' ').next()?.parse().ok()).expect("the gauge")
    };
    assert!((1..100).contains(&bytes().await), "only the key is kept");

    // An object whose mark names a Work keeps its metadata.
    let mark = json!({"fleetcast.io/owner": format!("fleetcast/{}/other", t.namespace)});
    t.a.patch(&settings("heavy", "on"), json!({"metadata": {"annotations": mark}})).await;
    let bytes = eventually("the metadata to be kept", bytes, |bytes| *bytes >= 1000).await;
    assert!(bytes < 10_000, "{bytes}");
}

#[tokio::test]
async fn gitops_tools_wait_for_an_unseen_work_and_not_for_a_suspended_one() {
    let t = Fixture::builder().manager_stopped().start().await;
    let template = json!({"defaultNamespace": t.namespace, "manifests": [settings("of-set", "on")]});
    let set = merged(work_set("set"), json!({"spec": {"clusterSelector": {}, "template": template}}));
    let resources = [t.new_work("app", json!({"manifests": [settings("app", "on")]})), set];
    for resource in &resources {
        assert_eq!(t.hub.create(resource).await["status"]["observedGeneration"], -1);
    }
    t.start_manager().await;
    for resource in &resources {
        for (suspended, stalled) in [("true", json!("True")), ("false", Value::Null)] {
            t.hub.patch(resource, json!({"metadata": {"annotations": {"fleetcast.io/suspended": suspended}}})).await;
            t.hub
                .wait(resource, &format!("to have Stalled={stalled}"), |live| {
                    condition(live, "Stalled")["status"] == stalled
                })
                .await;
        }
    }
}

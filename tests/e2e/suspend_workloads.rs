//! Suspension against the real controller manager: Pods go away, and come back.

use std::collections::BTreeMap;

use fleetcast_actors::api::annotations::SUSPENDED;
use serde_json::{Value, json};

use crate::harness::progress::*;
use crate::harness::*;

/// Each workload's name is also the label of its Pods.
fn workloads() -> [Value; 5] {
    let replicated = |kind, name| merged(workload(kind, name), json!({"spec": {"replicas": 2}}));
    [
        deployment("web", 2),
        replicated("StatefulSet", "db"),
        workload("ReplicaSet", "cache"),
        workload("DaemonSet", "agent"),
        job("import"),
    ]
}

const POD_COUNTS: [(&str, usize); 5] = [("agent", 2), ("cache", 1), ("db", 2), ("import", 1), ("web", 2)];

/// This schedule is due only once in four years, so it does not fire during a test.
fn cron_job(name: &str) -> Value {
    let spec = json!({"schedule": "7 3 29 2 *", "jobTemplate": {"spec": job(name)["spec"]}});
    merged(reference("batch/v1", "CronJob", name), json!({"spec": spec}))
}

async fn unfinished_pods(t: &Fixture) -> Vec<Value> {
    let mut pods = t.a.list("v1", "Pod").await;
    pods.retain(|pod| pod["status"]["phase"] != "Succeeded" && pod["status"]["phase"] != "Failed");
    pods
}

async fn wait_running(t: &Fixture, expected: &[(&str, usize)]) -> Vec<Value> {
    let has_them = |pods: &Vec<Value>| {
        let mut counts = BTreeMap::new();
        for pod in pods {
            *counts.entry(pod["metadata"]["labels"]["app"].as_str().unwrap_or_default()).or_insert(0) += 1;
        }
        pods.iter().all(|pod| pod["status"]["phase"] == "Running") && counts.into_iter().eq(expected.iter().copied())
    };
    eventually("the Pods to run", async || unfinished_pods(t).await, has_them).await
}

/// Waits for the last status that the controllers write after a stop.
async fn wait_observed(t: &Fixture, workloads: &[Value]) {
    let observed = |live: &Value| match live["kind"].as_str() {
        Some("Job") => {
            condition(live, "Suspended")["status"] == "True" && live["status"]["terminating"].as_i64().unwrap_or(0) == 0
        }
        _ => live["status"]["observedGeneration"] == live["metadata"]["generation"],
    };
    for workload in workloads {
        t.a.wait(workload, "to be seen by its controller", observed).await;
    }
}

#[tokio::test]
async fn every_kind_of_workload_stops_and_comes_back_as_it_was() {
    let t = Fixture::builder().controllers().start().await;
    let others = [cron_job("nightly"), config_map("settings", json!({"mode": "fast"}))];
    let manifests = [&workloads()[..], &others].concat();
    t.deliver("all", &manifests.iter().collect::<Vec<_>>()).await;
    wait_running(&t, &POD_COUNTS).await;
    let mut before = Vec::new();
    for manifest in &manifests {
        before.push(t.a.read(manifest).await);
    }

    let suspended = t.suspend_until("all", "Suspended").await;
    assert_eq!(unfinished_pods(&t).await, Vec::<Value>::new());
    assert_eq!(condition(&suspended, "Applied")["status"], "True");
    assert_eq!(condition(&suspended, "Ready")["reason"], "Suspended");
    for running in &before {
        let change = match running["kind"].as_str() {
            Some("Job" | "CronJob") => json!({"spec": {"suspend": true}}),
            Some("DaemonSet") => {
                json!({"spec": {"template": {"spec": {"nodeSelector": {"fleetcast.io/suspended-no-node": "true"}}}}})
            }
            Some("ConfigMap") => json!({}),
            _ => json!({"spec": {"replicas": 0}}),
        };
        let stopped = t.a.read(running).await;
        assert_eq!(stopped["spec"], merged(running.clone(), change)["spec"]);
        assert_eq!(stopped["metadata"]["annotations"][SUSPENDED], "true");
        let health = if running["kind"] == "ConfigMap" { "Ready" } else { "Suspended" };
        assert_eq!(entry_for(&suspended, running)["health"], health, "{}", running["kind"]);
    }
    wait_observed(&t, &workloads()).await;
    t.assert_quiet_across_restart().await;

    t.resume_work("all").await;
    wait_running(&t, &POD_COUNTS).await;
    for running in &before {
        let resumed = t.a.read(running).await;
        assert_eq!((&resumed["spec"], &resumed["metadata"]["uid"]), (&running["spec"], &running["metadata"]["uid"]));
        assert_eq!(our_annotations(&resumed), ["hash", "owner", "seal"]);
    }
    t.remove_work("all").await;
}

#[tokio::test]
async fn a_terminating_pod_holds_up_suspended_and_pods_are_watched_only_until_then() {
    let t = Fixture::builder().controllers().start().await;
    let workloads = workloads();
    let mark = t.mark();
    t.deliver("all", &workloads.each_ref()).await;
    let pods = wait_running(&t, &POD_COUNTS).await;
    for pod in &pods {
        let mut finalizers = pod["metadata"]["finalizers"].as_array().cloned().unwrap_or_default();
        finalizers.push(json!("example.com/slow-exit"));
        t.a.patch(pod, json!({"metadata": {"finalizers": finalizers}})).await;
    }
    t.a.wait_watches("pods", 0).await;
    assert!(mark.requests().iter().all(|request| request.resource != "pods"));

    t.suspend_until("all", "Suspending").await;
    let emptied = |web: &Value| {
        web["status"]["observedGeneration"] == web["metadata"]["generation"] && web["status"]["replicas"].is_null()
    };
    t.a.wait(&workloads[0], "to count no replicas", emptied).await;
    t.a.wait_watches("pods", 1).await;
    t.restart_manager().await;
    t.settle().await;
    let waiting = t.wait_state("all", "Suspending").await;
    for workload in &workloads {
        assert!(says(entry_for(&waiting, workload), "waiting for its Pods to stop"), "{}", workload["kind"]);
    }

    for pod in &pods {
        t.a.patch(pod, json!({"metadata": {"finalizers": null}})).await;
    }
    t.wait_state("all", "Suspended").await;
    assert_eq!(unfinished_pods(&t).await, Vec::<Value>::new());
    t.a.wait_watches("pods", 0).await;
    t.remove_work("all").await;
}

#[tokio::test]
async fn a_cron_job_has_stopped_only_when_its_active_job_has_ended() {
    let t = Fixture::builder().controllers().start().await;
    let nightly = cron_job("nightly");
    t.deliver("cron", &[&nightly]).await;
    let uid = t.a.read(&nightly).await["metadata"]["uid"].take();
    let owner = json!({"apiVersion": "batch/v1", "kind": "CronJob", "name": "nightly", "uid": uid, "controller": true});
    let run = t.a.create(&merged(job("run"), json!({"metadata": {"ownerReferences": [owner]}}))).await;
    let active = json!({"kind": "Job", "namespace": t.namespace, "name": "run", "uid": run["metadata"]["uid"]});
    t.a.patch_status(&nightly, json!({"active": [active]})).await;
    let pods = wait_running(&t, &[("run", 1)]).await;

    t.set_suspended("cron", Some("true")).await;
    t.wait_verdict("cron", "Suspended", "Suspending", "waiting for its active Jobs").await;
    t.a.patch_status(&pods[0], json!({"phase": "Succeeded"})).await;
    t.wait_state("cron", "Suspended").await;
    assert!(t.a.read(&nightly).await["status"]["active"].is_null());
}

#[tokio::test]
async fn a_work_created_suspended_starts_no_pod_until_it_is_resumed() {
    let t = Fixture::builder().controllers().start().await;
    let mut everyones_requests = t.a.cluster.audit().expect("open the audit log");
    let manifests = [&workloads()[..], &[cron_job("nightly"), pod("bare")]].concat();
    t.hub.create(&annotated(t.new_work("all", json!({"manifests": manifests})), SUSPENDED, "true")).await;
    let suspended = t.wait_state("all", "Suspended").await;
    assert!(says(entry_for(&suspended, &pod("bare")), "created on resume"));
    wait_observed(&t, &workloads()).await;
    assert_eq!(t.a.read(&cron_job("nightly")).await["spec"]["suspend"], true);
    let mut requests = everyones_requests.read().expect("read the audit log");
    requests.retain(|request| request.is_write() && request.resource == "pods" && request.namespace == t.namespace);
    assert!(requests.is_empty(), "{requests:#?}");

    t.resume_work("all").await;
    let mut expected = [&POD_COUNTS[..], &[("bare", 1)]].concat();
    expected.sort_unstable();
    wait_running(&t, &expected).await;
    assert_eq!(t.a.read(&cron_job("nightly")).await["spec"]["suspend"], false);
    t.remove_work("all").await;
}

//! Members and hubs that fail, and come back.
#![cfg(test)]

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use crate::harness::*;

const SOON_UNREACHABLE: &[&str] = &["--unreachable-after=2s", "--actors-endpoint"];

fn settings(name: &str, mode: &str) -> Value {
    config_map(name, json!({"mode": mode}))
}

async fn wait_mode(site: &Site, name: &str, mode: &str) {
    site.wait(&settings(name, mode), &format!("to have the mode {mode}"), |live| live["data"]["mode"] == mode).await;
}

/// The UID of each ConfigMap, Deployment and Job in the test's namespace.
async fn uids(site: &Site) -> BTreeMap<String, String> {
    let mut uids = BTreeMap::new();
    for (api_version, kind) in [("v1", "ConfigMap"), ("apps/v1", "Deployment"), ("batch/v1", "Job")] {
        for object in site.list(api_version, kind).await {
            uids.insert(format!("{kind} {}", object["metadata"]["name"]), uid(&object).to_owned());
        }
    }
    uids
}

#[tokio::test]
async fn after_a_restart_a_new_work_is_the_only_one_that_costs_anything() {
    const SETTLED: usize = 100;
    let t = Fixture::new().await;
    let deliver =
        async |number| drop(t.deliver(&format!("old-{number}"), &[&settings(&format!("old-{number}"), "on")]).await);
    stream::iter(0..SETTLED).for_each_concurrent(8, deliver).await;
    t.settle().await;

    t.manager.kill();
    let mark = t.mark();
    t.manager.spawn(t.sandbox()).await;
    t.deliver("new", &[&settings("new", "on")]).await;
    t.settle().await;
    let written: Vec<_> = mark.writes().iter().map(|write| format!("{} {}", write.cluster, write.name)).collect();
    assert_eq!(written, ["hub new", "hub new", "a new"]);
    assert_eq!(mark.gets().iter().filter(|get| get.name.starts_with("old-")).count(), 0);
}

#[tokio::test]
async fn what_changed_during_an_outage_is_repaired_after_the_watch_position_has_expired() {
    let t = Fixture::builder().private().start().await;
    let (edited, deleted) = (settings("edited", "on"), settings("deleted", "on"));
    let (crd, custom) = (widget_crd(&t.group()), widget(&t.group(), "custom", json!({"size": 1})));
    t.deliver("web", &[&edited, &deleted]).await;
    t.deliver("custom", &[&crd, &custom]).await;
    // Discovery is polled while a kind is not served, so the restart happens in the middle of a discovery.
    t.create_work("waiting", json!({"manifests": [widget("absent.example.com", "waiting", json!({}))]})).await;
    t.wait_condition("waiting", "Applied", "False").await;
    let before = t.a.read(&custom).await;

    let mark = t.mark();
    t.a.restart().await;
    t.a.patch(&custom, json!({"spec": {"size": 2}})).await;
    t.a.wait(&custom, "to be repaired", |live| live["spec"]["size"] == 1).await;

    t.a.relay.cut();
    t.a.patch(&edited, json!({"data": {"mode": "off"}})).await;
    t.a.delete(&deleted).await;
    t.sandbox().compact().await.unwrap();
    t.a.restart().await;
    t.a.relay.restore();
    wait_mode(&t.a, "edited", "on").await;
    wait_mode(&t.a, "deleted", "on").await;
    t.a.patch(&edited, json!({"data": {"mode": "later"}})).await;
    wait_mode(&t.a, "edited", "on").await;

    t.wait_condition("custom", "Applied", "True").await;
    assert_eq!(uid(&t.a.read(&custom).await), uid(&before));
    assert_eq!(mark.writes().iter().filter(|write| write.verb == "delete").count(), 0);
    let events = t.hub.list("v1", "Event").await;
    let is_false_alarm =
        |event: &Value| event["involvedObject"]["name"] == "custom" && event["reason"] != "DriftRepaired";
    assert!(!events.iter().any(is_false_alarm), "{events:#?}");
}

/// A real server is in this state for some tens of milliseconds as it starts. Without the bindings, the state lasts.
#[tokio::test]
async fn a_member_that_denies_everything_as_it_does_while_starting_fails_no_work() {
    let t = Fixture::builder().private().start().await;
    t.deliver("web", &[&settings("web", "on")]).await;
    let mut bindings = Vec::new();
    for name in ["system:public-info-viewer", "system:discovery", &t.a.user] {
        let binding = t.a.read(&rbac("ClusterRoleBinding", name)).await;
        t.a.delete(&binding).await;
        bindings.push(merged(binding, json!({"metadata": {"resourceVersion": "", "uid": ""}})));
    }
    let as_manager = t.a.manager_access().client().unwrap();
    eventually("the manager's rights to end", async || as_manager.apiserver_version().await.is_err(), |ended| *ended)
        .await;

    t.a.patch(&settings("web", "on"), json!({"data": {"mode": "off"}})).await;
    t.manager.wait_logged("the member cannot be used").await;
    for binding in bindings.iter().rev() {
        t.a.create(binding).await;
    }
    wait_mode(&t.a, "web", "on").await;
    t.settle().await;
    assert_eq!(t.event_reasons("web").await, ["DriftRepaired"]);
}

#[tokio::test]
async fn a_silent_member_makes_its_works_and_their_set_unknown_with_one_write_each() {
    let t = Fixture::builder().two_members().flags(SOON_UNREACHABLE).start().await;
    let (web, template) =
        (deployment("web", 1), json!({"defaultNamespace": t.namespace, "manifests": [settings("shared", "on")]}));
    t.hub.create(&merged(work_set("shared"), json!({"spec": {"clusterSelector": {}, "template": template}}))).await;
    t.deliver("web", &[&web]).await;
    t.a.mark_ready(&web).await;
    t.wait_condition("web", "Ready", "True").await;
    t.hub.wait(&work_set("shared"), "to be Ready", |set| condition(set, "Ready")["status"] == "True").await;
    t.settle().await;

    let mark = t.mark();
    t.a.relay.hold();
    let unknown = t.wait_condition("web", "Ready", "Unknown").await;
    assert_eq!(condition(&unknown, "Ready")["reason"], "MemberUnreachable");
    assert_eq!(
        (&entry(&unknown, "web")["health"], &entry(&unknown, "web")["status"]),
        (&json!("Unknown"), &Value::Null)
    );
    let set = t.hub.wait(&work_set("shared"), "to lose a member", |set| set["status"]["summary"]["ready"] == 1).await;
    assert_ne!(condition(&set, "Ready")["status"], "True");

    // Further probes fail, and for another reason.
    t.a.relay.cut();
    t.hub.wait(&member_cluster("a"), "to name the new cause", |a| says(condition(a, "Ready"), "lost")).await;
    t.settle_via(&["b"]).await;
    assert_eq!(mark.writes().iter().filter(|write| write.name == "web").count(), 1);

    t.a.relay.restore();
    t.wait_condition("web", "Ready", "True").await;
}

#[tokio::test]
async fn long_outages_of_member_and_hub_across_restarts_delete_nothing() {
    let t = Fixture::builder().flags(SOON_UNREACHABLE).start().await;
    t.deliver("web", &[&deployment("web", 1), &settings("web", "on"), &job("web")]).await;
    let (before, mark) = (uids(&t.a).await, t.mark());

    t.a.relay.cut();
    t.wait_condition("web", "Applied", "Unknown").await;
    t.restart_manager().await;
    eventually("the member to be given up", async || t.cluster_actor("a").await, |a| a["state"] == "Unreachable").await;
    t.hub.relay.cut();
    t.a.relay.restore();
    t.manager.kill();
    t.manager.spawn(t.sandbox()).await;
    t.manager.wait_logged("cannot watch the hub").await;
    assert_eq!(t.manager.get("/readyz").await.0, 503);

    t.hub.relay.restore();
    t.wait_condition("web", "Applied", "True").await;
    t.settle().await;
    assert_eq!(mark.writes_to("a"), []);
    assert_eq!(uids(&t.a).await, before);
}

#[tokio::test]
async fn connections_that_swallow_bytes_are_replaced() {
    let t = Fixture::new().await;
    t.deliver("edited", &[&settings("edited", "on")]).await;
    t.deliver("drifted", &[&settings("drifted", "on")]).await;

    t.a.relay.swallow();
    t.hub.relay.swallow();
    t.edit_work("edited", json!({"manifests": [settings("edited", "new")]})).await;
    t.a.patch(&settings("drifted", "on"), json!({"data": {"mode": "off"}})).await;
    wait_mode(&t.a, "edited", "new").await;
    wait_mode(&t.a, "drifted", "on").await;
    t.wait_condition("edited", "Applied", "True").await;
}

#[tokio::test]
async fn a_broken_aggregated_api_fails_only_its_own_manifests() {
    // An APIService is cluster-wide, and would hold up the deletion of other tests' namespaces.
    let t = Fixture::builder().private().manager_stopped().start().await;
    let spec = json!({
        "group": "broken.example.com", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 100,
        "insecureSkipTLSVerify": true, "service": {"namespace": t.namespace, "name": "absent"},
    });
    let broken =
        merged(reference("apiregistration.k8s.io/v1", "APIService", "v1.broken.example.com"), json!({"spec": spec}));
    t.a.create(&broken).await;
    t.a.wait(&broken, "to be unavailable", |live| condition(live, "Available")["status"] == "False").await;
    t.start_manager().await;

    t.create_work(
        "mixed",
        json!({"manifests": [widget("broken.example.com", "custom", json!({})), settings("plain", "on")]}),
    )
    .await;
    let mixed = t.wait_entry_says("mixed", "custom", "broken.example.com is not answering").await;
    assert_eq!(entry(&mixed, "plain")["applied"], true);
    t.wait_member_ready("a", "True").await;
}

#[tokio::test]
async fn a_hub_restored_in_any_order_changes_nothing_on_its_members() {
    let t = Fixture::builder().two_members().start().await;
    let template = json!({"defaultNamespace": t.namespace, "manifests": [deployment("shared", 1), job("shared")]});
    t.hub.create(&merged(work_set("shared"), json!({"spec": {"clusterSelector": {}, "template": template}}))).await;
    t.deliver("web", &[&deployment("web", 2), &settings("web", "on"), &job("web")]).await;
    t.set_suspended("web", Some("true")).await;
    let is_restored = async || {
        t.wait_condition("web", "Suspended", "True").await;
        t.hub.wait(&work_set("shared"), "to be applied", |set| set["status"]["summary"]["applied"] == 2).await;
        t.settle().await;
    };
    is_restored().await;
    let before = (uids(&t.a).await, uids(t.b()).await);

    let kinds = ["WorkSet", "Work", "MemberCluster"].map(|kind| ("fleetcast.io/v1alpha1", kind));
    let kinds: Vec<_> = kinds.into_iter().chain([("v1", "Secret")]).collect();
    let mark = t.mark();
    for order in [[0, 1, 2, 3], [3, 2, 0, 1], [1, 3, 2, 0]] {
        t.manager.kill();
        let mut backup = Vec::new();
        for (api_version, kind) in &kinds {
            let objects = t.hub.list(api_version, kind).await;
            for object in &objects {
                t.hub.patch(object, json!({"metadata": {"finalizers": null}})).await;
                t.hub.delete(object).await;
            }
            backup.push(objects);
        }
        t.start_manager().await;
        for object in order.iter().flat_map(|at| &backup[*at]) {
            let lost = json!({"uid": null, "resourceVersion": null, "managedFields": null, "ownerReferences": null});
            // If the set was restored first, it may already have created its Work again.
            let created = t.hub.try_create(&merged(object.clone(), json!({"metadata": lost, "status": null}))).await;
            assert!(created.is_ok() || object["kind"] == "Work" && t.hub.get(object).await.is_some(), "{created:?}");
        }
        is_restored().await;
        assert_eq!((uids(&t.a).await, uids(t.b()).await), before, "{order:?}");
    }
    assert_eq!([mark.writes_to("a"), mark.writes_to("b")].concat(), []);
}

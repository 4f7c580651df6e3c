//! Applying manifests, keeping them as declared, and reporting on them.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::harness::*;

fn with_container(workload: &Value, container: Value) -> Value {
    let container = merged(json!({"name": "app", "image": "app:1"}), container);
    merged(workload.clone(), json!({"spec": {"template": {"spec": {"containers": [container]}}}}))
}

#[tokio::test]
async fn health_belongs_to_the_current_generation() {
    let t = Fixture::new().await;
    let (web, front, settings) = (deployment("web", 2), service("front"), config_map("settings", json!({"a": "1"})));
    let applied = t.deliver("web", &[&web, &front, &settings]).await;
    assert_eq!(condition(&applied, "Ready")["status"], "False");
    assert_eq!(entry(&applied, "web")["health"], "Progressing");

    let live = t.a.mark_ready(&web).await;
    let ready = t.wait_condition("web", "Ready", "True").await;
    assert_eq!(ready["status"]["summary"], json!({"total": 3, "applied": 3, "ready": 3, "failed": 0, "drifted": 0}));
    let names: Vec<_> = ready["status"]["manifests"].as_array().unwrap().iter().map(|entry| &entry["name"]).collect();
    assert_eq!(names, ["web", "front", "settings"]);
    assert_eq!(entry(&ready, "web")["uid"], uid(&live));
    assert_eq!(entry(&ready, "web")["status"]["availableReplicas"], 2);

    // The member's status still describes the old image.
    t.edit_work("web", json!({"manifests": [with_container(&web, json!({"image": "app:2"})), front, settings]})).await;
    let edited = t.wait_condition("web", "Applied", "True").await;
    assert_eq!(edited["status"]["observedGeneration"], 2);
    assert_eq!(condition(&edited, "Ready")["status"], "False");

    t.a.patch_status(&web, json!({"observedGeneration": 2, "availableReplicas": 0})).await;
    let seen = |work: &Value| entry(work, "web")["status"]["observedGeneration"] == 2;
    assert_eq!(entry(&t.hub.wait(&work("web"), "to mirror", seen).await, "web")["health"], "Progressing");

    let stalled = json!([{"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"}]);
    t.a.patch_status(&web, json!({"conditions": stalled})).await;
    t.hub.wait(&work("web"), "to fail", |work| condition(work, "Ready")["reason"] == "Failed").await;
    t.a.mark_ready(&web).await;
    t.wait_condition("web", "Ready", "True").await;
}

#[tokio::test]
async fn edits_replace_our_own_earlier_values_and_keys() {
    let t = Fixture::new().await;
    let pair = |data: &Value| [config_map("settings", data.clone()), secret("login", data.clone())];
    t.create_work("app", json!({"manifests": pair(&json!({"a": "1", "b": "1"}))})).await;
    t.wait_condition("app", "Applied", "True").await;
    for data in [json!({"a": "2", "b": "1"}), json!({"a": "3", "b": "1"}), json!({"a": "3"})] {
        t.edit_work("app", json!({"manifests": pair(&data)})).await;
        t.wait_condition("app", "Applied", "True").await;
        assert_eq!(t.a.read(&pair(&data)[0]).await["data"], data);
    }
    assert_eq!(t.a.read(&secret("login", json!({}))).await["data"], json!({"a": BASE64_STANDARD.encode("3")}));
}

#[tokio::test]
async fn an_update_keeps_what_the_member_filled_in() {
    let t = Fixture::new().await;
    let manifests = [volume_claim("data"), service("front"), job("migrate"), deployment("web", 1)];
    t.deliver("app", &manifests.each_ref()).await;
    t.a.patch(&manifests[0], json!({"spec": {"volumeName": "disk-7"}})).await;
    let sidecar = json!({"spec": {"template": {"spec": {"containers": [{"name": "proxy", "image": "proxy:1"}]}}}});
    t.a.apply("injector", &merged(reference("apps/v1", "Deployment", "web"), sidecar)).await;
    let mut before = Vec::new();
    for manifest in &manifests {
        before.push(t.a.read(manifest).await);
    }
    assert_eq!(before[3]["spec"]["template"]["spec"]["containers"].as_array().unwrap().len(), 2);

    let labelled = manifests.map(|manifest| merged(manifest, json!({"metadata": {"labels": {"tier": "gold"}}})));
    t.edit_work("app", json!({"manifests": labelled})).await;
    t.wait_condition("app", "Applied", "True").await;
    for before in before {
        let after = t.a.read(&before).await;
        assert_eq!(after["metadata"]["labels"]["tier"], "gold");
        assert_eq!((uid(&after), &after["spec"]), (uid(&before), &before["spec"]));
    }
}

#[tokio::test]
async fn drift_is_corrected_and_other_peoples_fields_stay() {
    let t = Fixture::new().await;
    let (web, settings, front) = (deployment("web", 2), config_map("settings", json!({"a": "1"})), service("front"));
    t.deliver("app", &[&web, &settings, &front]).await;

    t.a.scale(&web, 9).await;
    t.a.wait(&web, "to be scaled back", |live| live["spec"]["replicas"] == 2).await;
    t.a.patch(&settings, json!({"data": {"a": null, "theirs": "x"}})).await;
    t.a.wait(&settings, "to regain its key", |live| live["data"] == json!({"a": "1", "theirs": "x"})).await;

    // The Work still owns the object, because it has recorded the object's UID.
    t.a.patch(&settings, json!({"metadata": {"annotations": null}})).await;
    t.a.wait(&settings, "to be marked", |live| live["metadata"]["annotations"]["fleetcast.io/owner"].is_string()).await;

    let old = t.a.read(&front).await;
    t.a.delete(&front).await;
    let new = t.a.wait(&front, "to come back", |live| uid(live) != uid(&old)).await;
    t.hub.wait(&work("app"), "to record the new UID", |work| entry(work, "front")["uid"] == uid(&new)).await;
    t.wait_condition("app", "Applied", "True").await;
    t.assert_at_rest().await;
}

#[tokio::test]
async fn exported_and_generated_manifests_apply_once_and_then_rest() {
    let t = Fixture::builder().two_members().start().await;
    let mut manifests = Vec::new();
    for original in [deployment("web", 1), service("front"), job("migrate"), secret("login", json!({"pin": "1"}))] {
        let marked = annotated(original, "fleetcast.io/owner", "another/hub/work");
        manifests.push(t.b().create(&marked).await);
    }
    let loose = json!({"env": [], "resources": {"limits": {"cpu": "1000m", "memory": "1024Mi"}}});
    let mut generated = with_container(&deployment("generated", 1), loose);
    generated["metadata"]["creationTimestamp"] = Value::Null;
    generated["spec"]["strategy"] = json!({});
    generated["status"] = json!({});
    let select_all = json!({"spec": {"podSelector": {}, "ingress": [{"from": [{"namespaceSelector": {}}]}]}});
    let policy = merged(reference("networking.k8s.io/v1", "NetworkPolicy", "all"), select_all);
    let aggregation = json!({"aggregationRule": {"clusterRoleSelectors": [{"matchLabels": {"a": "b"}}]}, "rules": []});
    let role = merged(reference("rbac.authorization.k8s.io/v1", "ClusterRole", &t.namespace), aggregation);
    manifests.extend([generated, policy.clone(), role.clone()]);

    let mark = t.mark();
    t.create_work("copy", json!({"manifests": manifests})).await;
    t.wait_condition("copy", "Applied", "True").await;
    let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]);
    t.a.patch(&role, json!({"rules": rules})).await;
    t.settle_via(&["a"]).await;
    t.restart_manager().await;
    t.settle_via(&["a"]).await;

    // One more write removes the Job's finalizer, once its run is recorded.
    assert_eq!(mark.writes_to("a").len(), manifests.len() + 1, "{:#?}", mark.writes());
    assert_eq!(t.a.read(&role).await["rules"], rules);
    assert_eq!(t.a.read(&policy).await["spec"]["ingress"], policy["spec"]["ingress"]);
    let copy = t.a.read(&manifests[2]).await;
    assert_eq!(copy["spec"]["selector"]["matchLabels"]["batch.kubernetes.io/controller-uid"], uid(&copy));
    assert_eq!(copy["metadata"]["annotations"]["fleetcast.io/owner"], format!("fleetcast/{}/copy", t.namespace));
}

#[tokio::test]
async fn a_job_runs_once_until_its_manifest_changes() {
    let t = Fixture::new().await;
    let (finished, vanished) = (job("finished"), job("vanished"));
    t.deliver("jobs", &[&finished, &vanished]).await;
    let time = "2025-01-01T00:00:00Z";
    let ended = ["SuccessCriteriaMet", "Complete"].map(|kind| json!({"type": kind, "status": "True"}));
    let status = json!({"startTime": time, "completionTime": time, "succeeded": 1, "conditions": ended});
    t.a.patch_status(&finished, status).await;
    t.hub.wait(&work("jobs"), "to show the end", |work| entry(work, "finished")["health"] == "Ready").await;

    let mark = t.mark();
    t.a.delete(&finished).await;
    t.a.delete(&vanished).await;
    t.wait_entry_says("jobs", "vanished", "vanished before its end").await;
    t.restart_manager().await;
    t.settle().await;
    assert_eq!(mark.writes_to("a"), []);
    let kept = t.wait_condition("jobs", "Ready", "True").await;
    assert_eq!(entry(&kept, "finished")["status"]["succeeded"], 1);

    t.edit_work("jobs", json!({"manifests": [with_container(&finished, json!({"image": "app:2"})), vanished]})).await;
    t.wait_condition("jobs", "Applied", "True").await;
    assert!(t.a.get(&finished).await.is_some() && t.a.get(&vanished).await.is_none());

    // Without background propagation, a Job would wait for a garbage collector, and leave its Pods.
    t.remove_work("jobs").await;
    assert_eq!(t.a.get(&finished).await, None);
}

#[tokio::test]
async fn a_bad_manifest_fails_alone_and_says_why() {
    let t = Fixture::new().await;
    let (first, last) = (config_map("first", json!({"from": "first"})), config_map("last", json!({})));
    let manifests = [
        (first.clone(), None),
        (json!({"apiVersion": "v1", "metadata": {"name": "kindless"}}), Some("has no kind")),
        (reference("v1", "ConfigMop", "unknown"), Some("ConfigMop is not served")),
        (config_map("first", json!({"from": "duplicate"})), Some("an earlier manifest names the same object")),
        (merged(deployment("rejected", 1), json!({"spec": {"replicas": -1}})), Some("spec.replicas")),
        (last.clone(), None),
    ];
    t.create_work("mixed", json!({"manifests": manifests.each_ref().map(|(manifest, _)| manifest)})).await;
    let mixed = t.wait_condition("mixed", "Applied", "False").await;
    assert_eq!(mixed["status"]["summary"], json!({"total": 6, "applied": 2, "ready": 2, "failed": 4, "drifted": 0}));
    for (at, (_, reason)) in manifests.iter().enumerate() {
        let entry = &mixed["status"]["manifests"][at];
        assert_eq!(entry["applied"] == true, reason.is_none(), "{entry}");
        assert!(reason.is_none_or(|reason| says(entry, reason)), "{entry}");
    }
    assert_eq!(t.a.read(&first).await["data"]["from"], "first");

    let mended = config_map("kindless", json!({}));
    t.edit_work("mixed", json!({"manifests": [first, mended, last]})).await;
    t.wait_condition("mixed", "Applied", "True").await;
    t.edit_work("mixed", json!({"manifests": manifests.map(|(manifest, _)| manifest)})).await;
    t.wait_condition("mixed", "Applied", "False").await;
    t.remove_work("mixed").await;
    assert_eq!(t.a.list("v1", "ConfigMap").await, [] as [Value; 0]);
}

#[tokio::test]
async fn a_malformed_secret_is_reported_without_its_values() {
    const MARKER: &str = "marker-of-a-password";
    let t = Fixture::new().await;
    let manifests = [
        secret("number", json!({"password": MARKER, "pin": 1234})),
        merged(reference("v1", "Secret", "unencoded"), json!({"data": {"password": MARKER}})),
        merged(
            secret("typed", json!({".dockerconfigjson": MARKER})),
            json!({"type": "kubernetes.io/dockerconfigjson"}),
        ),
    ];
    t.create_work("logins", json!({"manifests": manifests})).await;
    let failed = t.wait_condition("logins", "Applied", "False").await;
    assert_eq!(failed["status"]["summary"]["failed"], 3);
    assert!(says(entry(&failed, "number"), "\"pin\""), "{failed}");

    let events = eventually("a warning", async || t.hub.list("v1", "Event").await, |events| !events.is_empty()).await;
    for text in [failed["status"].to_string(), json!(events).to_string(), t.manager.log()] {
        assert!(!text.contains(MARKER) && !text.contains(&BASE64_STANDARD.encode(MARKER)), "{text}");
    }
}

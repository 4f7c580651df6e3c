//! A hub or member that refuses part of what a Work needs.
#![cfg(test)]

use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn a_failed_job_stays_failed_while_and_after_a_ttl_removes_it() {
    let t = Fixture::new().await;
    let migrate = job("migrate");
    t.deliver("migrate", &[&migrate]).await;
    let failed = ["FailureTarget", "Failed"]
        .map(|kind| json!({"type": kind, "status": "True", "reason": "BackoffLimitExceeded"}));
    t.a.patch_status(&migrate, json!({"startTime": "2026-01-01T00:00:00Z", "failed": 1, "conditions": failed})).await;
    t.hub.wait(&work("migrate"), "to fail", |work| condition(work, "Ready")["reason"] == "Failed").await;
    t.settle().await;

    // A TTL deletes in the foreground, so the Job is seen terminating first.
    let mark = t.mark();
    t.a.patch(&migrate, json!({"metadata": {"finalizers": ["example.com/pods"]}})).await;
    t.a.delete(&migrate).await;
    t.settle().await;
    t.a.patch(&migrate, json!({"metadata": {"finalizers": null}})).await;
    t.a.wait_gone(&migrate).await;
    t.settle().await;
    mark.assert_no_writes();
}

#[tokio::test]
async fn a_kind_that_was_never_allowed_holds_up_neither_pruning_nor_deletion() {
    let t = Fixture::builder().manager_stopped().start().await;
    let rules = json!({"rules": [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"]}]});
    t.a.create(&merged(reference("rbac.authorization.k8s.io/v1", "ClusterRole", &t.namespace), rules)).await;
    t.a.grant(&t.namespace).await;
    t.start_manager().await;

    let (allowed, forbidden) = (config_map("allowed", json!({})), service("forbidden"));
    for name in ["edited", "deleted"] {
        t.create_work(name, json!({"manifests": [forbidden]})).await;
        t.wait_entry_says(name, "forbidden", "403").await;
        assert_eq!(t.hub.read(&work(name)).await["status"]["summary"]["failed"], 1);
    }
    t.edit_work("edited", json!({"manifests": [allowed]})).await;
    t.wait_condition("edited", "Applied", "True").await;
    t.remove_work("deleted").await;
}

#[tokio::test]
async fn a_work_whose_intent_the_hub_refuses_applies_nothing_new_and_can_still_be_suspended() {
    let t = Fixture::new().await;
    let (web, added) = (deployment("web", 2), service("added"));
    t.deliver("web", &[&web]).await;

    let policy = json!({
        "matchConstraints": {"resourceRules": [{"apiGroups": ["fleetcast.io"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": ["works"]}]},
        "matchConditions": [{"name": "here", "expression": format!("request.namespace == '{}'", t.namespace)}],
        "validations": [{"expression": "!object.metadata.annotations['fleetcast.io/kinds'].contains('Service')"}],
    });
    let binding = t.hub.enforce(policy).await;
    t.deliver("probe", &[]).await;
    let probe = async || {
        let kinds = format!("Service,Probe{}", fastrand::u32(..));
        t.hub.try_patch(&work("probe"), None, annotated(json!({}), "fleetcast.io/kinds", &kinds)).await.is_err()
    };
    eventually("the policy to hold", probe, |refused| *refused).await;

    t.edit_work("web", json!({"manifests": [web, added]})).await;
    assert_eq!(condition(&t.wait_condition("web", "Applied", "False").await, "Applied")["reason"], "IntentNotRecorded");
    t.set_suspended("web", Some("true")).await;
    t.wait_condition("web", "Suspended", "True").await;
    assert_eq!((&t.a.read(&web).await["spec"]["replicas"], t.a.get(&added).await), (&json!(0), None));
    t.hub.delete(&binding).await;
    t.a.wait_exists(&added).await;
}

#[tokio::test]
async fn a_status_holds_nothing_that_is_derived_from_a_secrets_values() {
    let t = Fixture::new().await;
    let password = secret("password", json!({"password": "hunter2"}));
    t.create_work("web", json!({"manifests": [password], "onDrift": "Report"})).await;
    let status = t.wait_condition("web", "Applied", "True").await["status"].to_string();
    let live = t.a.read(&password).await;
    assert!(
        status.contains("\"delivered\"")
            && !status.contains(live["metadata"]["annotations"]["fleetcast.io/hash"].as_str().unwrap())
    );
}

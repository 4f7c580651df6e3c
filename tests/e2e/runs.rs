//! A Job runs once, whenever the manager dies and whatever happens to the Work's status.
#![cfg(test)]

use serde_json::{Value, json};

use crate::harness::*;

fn job_with_ttl(name: &str) -> Value {
    merged(job(name), json!({"spec": {"ttlSecondsAfterFinished": 0}}))
}

#[tokio::test]
async fn a_job_that_fails_and_expires_while_no_manager_runs_is_reported_as_failed() {
    let t = Fixture::builder().controllers().start().await;
    let migrate = merged(job_with_ttl("migrate"), json!({"spec": {"backoffLimit": 0}}));
    t.deliver("migrate", &[&migrate]).await;
    let pods = eventually("its Pod", async || t.a.list("v1", "Pod").await, |pods| pods.len() == 1).await;
    t.a.wait(&pods[0], "to run", |pod| pod["status"]["phase"] == "Running").await;
    t.manager.kill();

    t.a.patch_status(&pods[0], json!({"phase": "Failed"})).await;
    let expired = t.a.wait(&migrate, "to expire", |job| job["metadata"]["deletionTimestamp"].is_string()).await;
    t.start_manager().await;
    t.a.wait_gone(&migrate).await;
    t.assert_quiet_across_restart().await;
    let work = t.hub.read(&work("migrate")).await;
    assert_eq!(condition(&work, "Ready")["reason"], "Failed");
    assert_eq!((&entry(&work, "migrate")["uid"], t.a.get(&migrate).await), (&json!(uid(&expired)), None));
}

#[tokio::test]
async fn a_work_that_has_lost_its_status_does_not_run_its_jobs_and_pods_again() {
    let t = Fixture::new().await;
    let (plain, expiring, bare) = (job("plain"), job_with_ttl("expiring"), pod("bare"));
    t.deliver("once", &[&plain, &expiring, &bare]).await;
    for object in [&plain, &expiring, &bare] {
        t.a.delete(object).await;
        t.a.wait_gone(object).await;
    }
    t.settle().await;
    t.manager.kill();
    t.hub.patch_status(&work("once"), Value::Null).await;

    let mark = t.mark();
    t.start_manager().await;
    t.wait_entry_says("once", "plain", "vanished before its end").await;
    t.settle().await;
    assert_eq!(mark.writes_to("a"), []);
}

#[tokio::test]
async fn a_job_with_a_ttl_that_is_pruned_or_orphaned_before_its_end_keeps_no_finalizer() {
    let t = Fixture::new().await;
    let (pruned, kept) = (job_with_ttl("pruned"), annotated(job_with_ttl("kept"), "fleetcast.io/on-delete", "Orphan"));
    t.deliver("jobs", &[&pruned, &kept]).await;
    assert_eq!(t.a.read(&kept).await["metadata"]["finalizers"], json!(["fleetcast.io/record-run"]));
    t.remove_work("jobs").await;
    assert_eq!((t.a.get(&pruned).await, &t.a.read(&kept).await["metadata"]["finalizers"]), (None, &Value::Null));
}

#[tokio::test]
async fn a_job_with_a_ttl_whose_work_is_abandoned_keeps_no_finalizer() {
    let t = Fixture::new().await;
    let migrate = job_with_ttl("migrate");
    t.deliver("jobs", &[&migrate]).await;
    t.manager.kill();
    t.hub.patch(&work("jobs"), json!({"metadata": {"annotations": {"fleetcast.io/abandon": "true"}}})).await;
    t.hub.delete(&work("jobs")).await;
    t.start_manager().await;
    t.hub.wait_gone(&work("jobs")).await;
    assert_eq!(t.a.read(&migrate).await["metadata"]["finalizers"], Value::Null);
}

#[tokio::test]
async fn a_job_keeps_no_finalizer_when_its_hub_namespace_goes_and_the_credentials_go_first() {
    let t = Fixture::new().await;
    let migrate = job_with_ttl("migrate");
    t.deliver("jobs", &[&migrate]).await;
    // This hub has no namespace controller, so the test deletes the contents.
    t.hub.delete(&reference("v1", "Namespace", &t.namespace)).await;
    let secret_name = t.hub.read(&member_cluster("a")).await["spec"]["secretRef"]["name"].take();
    t.hub.delete(&reference("v1", "Secret", secret_name.as_str().unwrap())).await;
    t.wait_member_ready("a", "False").await;
    t.hub.delete(&work("jobs")).await;
    t.hub.wait_gone(&work("jobs")).await;
    assert_eq!(t.a.read(&migrate).await["metadata"]["finalizers"], Value::Null);
}

#[tokio::test]
async fn a_job_that_is_newer_than_the_hubs_backup_can_be_deleted() {
    let t = Fixture::new().await;
    let (older, newer, left) = (job("older"), job_with_ttl("newer"), job_with_ttl("left"));
    t.deliver("jobs", &[&older, &newer, &left]).await;
    t.manager.kill();
    t.hub.patch(&work("jobs"), json!({"metadata": {"finalizers": null}})).await;
    t.remove_work("jobs").await;
    t.create_work("jobs", json!({"manifests": [older], "deliveryPaused": true})).await;
    t.start_manager().await;
    t.wait_condition("jobs", "UnrecordedObjects", "True").await;
    t.a.delete(&newer).await;
    t.a.wait_gone(&newer).await;
    t.remove_work("jobs").await;
    assert_eq!(t.a.read(&left).await["metadata"]["finalizers"], Value::Null);
}

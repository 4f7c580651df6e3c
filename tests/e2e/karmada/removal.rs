use serde_json::json;

use super::stand::Stand;
use crate::harness::*;

#[tokio::test]
async fn every_kind_is_deleted_without_waiting_for_it_to_vanish() {
    let t = Stand::new().await;
    t.start_manager().await;
    let claim = annotated(volume_claim("data"), "helm.sh/resource-policy", "keep");
    for template in [claim, reference("v1", "Namespace", &format!("{}-own", t.namespace))] {
        let work = t.deliver(&template).await;
        t.a.patch(&template, json!({"metadata": {"finalizers": ["example.com/slow"]}})).await;
        t.hub.delete(&work).await;
        t.hub.wait_gone(&work).await;
        assert!(t.a.read(&template).await["metadata"]["deletionTimestamp"].is_string());
    }
}

#[tokio::test]
async fn a_leader_needs_one_lease_and_lets_go_under_it() {
    let t = Stand::new().await;
    t.manager.set_flags(&["--api=karmada", "--leader-elect=true"]);
    let mark = t.mark();
    t.start_manager().await;
    let work = t.deliver(&config_map("settings", json!({}))).await;
    t.hub.delete(&work).await;
    t.hub.wait_gone(&work).await;
    let leases: Vec<_> = mark.requests().into_iter().filter(|request| request.resource == "leases").collect();
    assert!(!leases.is_empty() && leases.iter().all(|lease| lease.namespace == "karmada-system"), "{leases:#?}");
}

#[tokio::test]
async fn a_new_leader_still_repairs_an_object_whose_managed_label_is_removed() {
    let t = Stand::new().await;
    t.manager.set_flags(&["--api=karmada", "--leader-elect=true"]);
    t.start_manager().await;
    let settings = config_map("settings", json!({}));
    let work = t.deliver(&settings).await;
    assert!(t.manager.terminate().await.success());
    t.start_manager().await;
    t.barrier().await;
    // The Work has then changed since this leader first saw it.
    t.hub.patch(&work, json!({"metadata": {"labels": {"team": "a"}}})).await;
    t.barrier().await;

    t.a.patch(&settings, json!({"metadata": {"labels": {"karmada.io/managed": null}}})).await;
    t.a.wait(&settings, "to be repaired", |live| live["metadata"]["labels"]["karmada.io/managed"] == "true").await;
}

#[tokio::test]
async fn a_preserved_object_loses_only_its_marks() {
    let t = Stand::new().await;
    t.start_manager().await;
    let web = merged(deployment("web", 1), json!({"metadata": {"labels": {"team": "a"}}}));
    let work = t.deliver(&web).await;
    let before = t.a.read(&web).await;
    t.hub.patch(&work, json!({"spec": {"preserveResourcesOnDeletion": true}})).await;
    t.hub.delete(&work).await;
    t.hub.wait_gone(&work).await;

    let after = t.a.read(&web).await;
    assert_eq!((&after["metadata"]["uid"], &after["spec"]), (&before["metadata"]["uid"], &before["spec"]));
    assert_eq!(after["metadata"]["labels"], json!({"team": "a"}));
    assert_eq!(after["metadata"]["annotations"], json!({"work.karmada.io/conflict-resolution": "abort"}));
}

#[tokio::test]
async fn what_is_dropped_while_the_manager_is_down_is_pruned_and_copies_are_not() {
    let t = Stand::new().await;
    t.start_manager().await;
    let (kept, dropped, replaced) = (config_map("kept", json!({})), secret("dropped", json!({})), service("replaced"));
    let (pair, single) = (t.bare_work("pair", &[&kept, &dropped]), t.deliver(&replaced).await);
    t.put(&pair).await;
    t.wait_applied(&pair, "True").await;
    let marks = t.a.read(&dropped).await["metadata"].clone();
    let copy = |name| {
        merged(
            secret(name, json!({})),
            json!({"metadata": {"labels": marks["labels"], "annotations": marks["annotations"]}}),
        )
    };
    let unsealed = merged(copy("unsealed"), json!({"metadata": {"annotations": {"fleetcast.io/seal": null}}}));
    let copies = [t.a.create(&copy("copy")).await, t.a.create(&unsealed).await];

    t.manager.kill();
    // As if the manager had died before its first status.
    t.hub.patch_status(&pair, json!(null)).await;
    t.put(&t.bare_work("pair", &[&kept])).await;
    t.put(&t.bare_work(single["metadata"]["name"].as_str().unwrap(), &[&config_map("successor", json!({}))])).await;
    t.start_manager().await;
    t.a.wait_gone(&dropped).await;
    t.a.wait_gone(&replaced).await;
    t.assert_restart_writes_nothing().await;
    for object in copies.iter().chain([&kept]) {
        t.a.read(object).await;
    }
}

#[tokio::test]
async fn a_deleted_job_is_created_again() {
    let t = Stand::new().await;
    t.start_manager().await;
    t.deliver(&job("once")).await;
    let first = t.a.read(&job("once")).await;
    t.a.delete(&first).await;
    t.a.wait(&first, "to be another", |job| job["metadata"]["uid"] != first["metadata"]["uid"]).await;
}

#[tokio::test]
async fn a_lost_member_holds_its_works_until_its_cluster_is_deleted() {
    let t = Stand::new().await;
    t.manager.set_flags(&["--api=karmada", "--unreachable-after=3s"]);
    t.start_manager().await;
    let web = deployment("web", 1);
    let work = t.deliver(&web).await;
    t.a.relay.cut();
    let lost = t
        .hub
        .wait(&work, "to be of unknown health", |work| work["status"]["manifestStatuses"][0]["health"] == "Unknown")
        .await;
    assert_eq!(lost["status"]["conditions"], work["status"]["conditions"]);
    assert_eq!(lost["status"]["manifestStatuses"][0]["status"]["generation"], 1);

    t.hub.delete(&work).await;
    t.hub.wait(&work, "to say that it waits", |work| condition(work, "Deleting")["status"] == "True").await;
    t.hub.patch(&t.cluster(), json!({"metadata": {"finalizers": ["karmada.io/cluster-controller"]}})).await;
    t.hub.delete(&t.cluster()).await;
    t.hub.wait_gone(&work).await;
    assert!(t.a.read(&web).await["metadata"]["deletionTimestamp"].is_null());
}

//! What happens when someone else changes what a Work applied.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::harness::progress::*;
use crate::harness::*;

#[tokio::test]
async fn report_lists_each_difference_and_writes_nothing_to_the_member() {
    let t = Fixture::new().await;
    let mut web = deployment("web", 2);
    web["spec"]["template"]["spec"]["containers"][0] =
        json!({"name": "app", "image": "app:1", "env": [], "resources": {"limits": {"cpu": "1000m"}}});
    let settings = config_map("settings", json!({"changed": "a", "removed": "b"}));
    let (lost, extended) = (config_map("lost", json!({})), config_map("extended", json!({"ours": "a"})));
    t.create_work("app", json!({"manifests": [web, settings, lost, extended], "onDrift": "Report"})).await;
    assert_eq!(*condition(&t.wait_condition("app", "Applied", "True").await, "Drifted"), Value::Null);

    let mark = t.mark();
    t.a.patch(&extended, json!({"data": {"theirs": "b"}})).await;
    t.a.scale(&web, 5).await;
    t.a.patch(&settings, json!({"data": {"changed": "z", "removed": null}})).await;
    t.a.delete(&lost).await;
    let drifted = t.hub.wait(&work("app"), "to count three", |work| work["status"]["summary"]["drifted"] == 3).await;
    assert_eq!(entry_for(&drifted, &web)["diffs"], json!([{"path": "/spec/replicas", "desired": 2, "live": 5}]));
    assert_eq!(
        entry_for(&drifted, &settings)["diffs"],
        json!([{"path": "/data/changed", "desired": "a", "live": "z"}, {"path": "/data/removed", "desired": "b"}])
    );
    assert_eq!(entry_for(&drifted, &lost)["health"], "Missing");
    assert_eq!(entry_for(&drifted, &extended)["applied"], true);
    assert_eq!(condition(&drifted, "Drifted")["reason"], "Differs");
    assert_eq!(condition(&drifted, "Applied")["reason"], "Drifted");
    t.assert_quiet_across_restart().await;
    assert_eq!(t.event_reasons("app").await, ["Drifted"]);

    t.a.scale(&web, 2).await;
    t.wait_entry_for("app", &web, |entry| entry["applied"] == true && entry["diffs"].is_null()).await;
    assert_eq!(mark.writes_to("a"), []);

    t.edit_work("app", json!({"onDrift": "Correct"})).await;
    assert_eq!(*condition(&t.wait_condition("app", "Applied", "True").await, "Drifted"), Value::Null);
    assert_eq!(t.a.read(&settings).await["data"], settings["data"]);
    assert_eq!(t.a.read(&extended).await["data"]["theirs"], "b");
    assert!(t.a.get(&lost).await.is_some());
}

#[tokio::test]
async fn a_manifest_overrides_on_drift_and_an_edit_is_delivered_under_report() {
    let t = Fixture::new().await;
    let map = |name, mode| config_map(name, json!({"mode": mode}));
    let reported = |mode| annotated(map("reported", mode), ON_DRIFT, "Report");
    let corrected = annotated(map("corrected", "fast"), ON_DRIFT, "Correct");
    t.create_work("lenient", json!({"manifests": [corrected], "onDrift": "Report"})).await;
    t.deliver("strict", &[&reported("fast")]).await;
    t.a.wait_exists(&corrected).await;

    for name in ["reported", "corrected"] {
        t.a.patch(&map(name, "slow"), map(name, "slow")).await;
    }
    t.a.wait(&corrected, "to be repaired", |live| live["data"]["mode"] == "fast").await;
    t.wait_condition("strict", "Drifted", "True").await;
    assert_eq!(t.a.read(&reported("fast")).await["data"]["mode"], "slow");
    t.edit_work("strict", json!({"manifests": [reported("faster")]})).await;
    t.wait_condition("strict", "Applied", "True").await;
    assert_eq!(t.a.read(&reported("fast")).await["data"]["mode"], "faster");
}

#[tokio::test]
async fn a_diff_of_a_secret_names_its_keys_and_none_of_its_values() {
    let t = Fixture::new().await;
    let holding = |name, value| secret(name, json!({"password": value}));
    t.a.create(&holding("foreign", "marker-live")).await;
    let manifests = [holding("owned", "marker-desired"), holding("foreign", "marker-desired")];
    t.create_work("app", json!({"manifests": manifests, "onDrift": "Report", "onConflict": "AdoptIfSame"})).await;
    t.a.wait_exists(&manifests[0]).await;
    t.a.patch(&manifests[0], holding("owned", "marker-live")).await;

    let work = t.wait_condition("app", "Drifted", "True").await;
    for manifest in &manifests {
        assert_eq!(entry_for(&work, manifest)["diffs"], json!([{"path": "/data/password"}]));
    }
    eventually("both Events", async || t.event_reasons("app").await, |seen| *seen == ["Conflict", "Drifted"]).await;
    let told = format!("{} {:?} {}", work["status"], t.hub.list("v1", "Event").await, t.manager.log());
    for marker in ["marker".to_owned(), STANDARD.encode("marker")] {
        assert!(!told.contains(&marker), "{told}");
    }
}

#[tokio::test]
async fn a_fight_with_another_writer_is_backed_off_and_reported() {
    let t = Fixture::new().await;
    let settings = config_map("settings", json!({"mode": "fast"}));
    t.deliver("app", &[&settings]).await;
    let undo_each_repair = async || {
        t.a.patch(&settings, json!({"data": {"mode": "slow"}})).await;
        condition(&t.hub.read(&work("app")).await, "Drifted").clone()
    };
    let verdict = eventually("the fight", undo_each_repair, |verdict| verdict["reason"] == "Contested").await;
    assert!(says(&verdict, "repairs are backed off"), "{verdict}");

    t.a.wait(&settings, "to be repaired in the end", |live| live["data"]["mode"] == "fast").await;
    t.hub.wait(&work("app"), "to be at peace", |work| condition(work, "Drifted").is_null()).await;
}

#[tokio::test]
async fn drift_that_the_member_refuses_to_repair_is_never_called_applied() {
    let t = Fixture::new().await;
    let settings = config_map("settings", json!({"mode": "fast"}));
    t.deliver("app", &[&settings]).await;
    t.a.patch(&settings, json!({"data": {"mode": "slow"}, "immutable": true})).await;
    let failing = t.wait_verdict("app", "Applied", "ApplyFailed", "immutable").await;
    let diffs = json!([{"path": "/data/mode", "desired": "fast", "live": "slow"}]);
    assert_eq!(entry_for(&failing, &settings)["diffs"], diffs);

    t.settle().await;
    let mark = t.mark();
    t.restart_manager().await;
    eventually("two more tries", async || mark.writes_to("a").len(), |tries| *tries >= 2).await;
    t.settle().await;
    assert_eq!(mark.writes_to("hub"), []);

    t.a.delete(&settings).await;
    t.wait_condition("app", "Applied", "True").await;
}

#[tokio::test]
async fn replicas_that_are_left_to_the_member_survive_an_edit() {
    let t = Fixture::new().await;
    let deployments = [
        workload("Deployment", "omitted"),
        annotated(deployment("ignored", 2), IGNORE_FIELDS, "/spec/replicas"),
        deployment("autoscaled", 2),
        annotated(deployment("unscaled", 3), IGNORE_FIELDS, "/spec/replicas"),
    ];
    let spec = |image| {
        let deployments = deployments.iter().map(|manifest| running_image(manifest.clone(), image));
        json!({"manifests": deployments.chain([autoscaler_for("autoscaled")]).collect::<Vec<_>>()})
    };
    t.create_work("app", spec("app:1")).await;
    t.wait_condition("app", "Applied", "True").await;
    for manifest in &deployments[..3] {
        t.a.scale(manifest, 7).await;
    }

    t.edit_work("app", spec("app:2")).await;
    t.wait_condition("app", "Applied", "True").await;
    t.assert_quiet_across_restart().await;
    for (manifest, replicas) in deployments.iter().zip([7, 7, 7, 3]) {
        let live = t.a.read(manifest).await;
        assert_eq!((&live["spec"]["replicas"], image_of(&live)), (&json!(replicas), &json!("app:2")));
    }
}

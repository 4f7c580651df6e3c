//! An owner mark alone is no reason to delete: a Work of the same name on another hub writes the same mark.

use fleetcast_actors::sandbox::Cluster;
use tokio::sync::OnceCell;

use super::*;

async fn second_hub(t: &Fixture) -> SecondHub {
    static CLUSTER: OnceCell<Cluster> = OnceCell::const_new();
    let cluster = CLUSTER.get_or_init(|| SecondHub::add_cluster(t.sandbox())).await;
    SecondHub::start(t, cluster.clone(), &[("a", &t.a)]).await
}

fn names_as_unrecorded(work: &Value, object: &str) -> bool {
    says(condition(work, "UnrecordedObjects"), object) && condition(work, "Applied")["status"] == "True"
}

#[tokio::test]
async fn two_hubs_with_a_work_of_one_name_report_each_others_objects_and_delete_none() {
    let t = Fixture::new().await;
    let other = second_hub(&t).await;
    let (ours, theirs) = (plain("ours"), plain("theirs"));
    t.deliver("monitoring", &[&ours]).await;
    let before = t.a.read(&ours).await;
    other.site.create(&t.new_work("monitoring", json!({"manifests": [theirs]}))).await;
    other.site.wait(&work("monitoring"), "to report the clash", |work| names_as_unrecorded(work, "ours")).await;
    t.hub.wait(&work("monitoring"), "to report the clash", |work| names_as_unrecorded(work, "theirs")).await;
    let theirs = t.a.read(&theirs).await;

    other.manager.kill();
    t.assert_quiet_across_restart().await;
    t.suspend_until("monitoring", "Suspended").await;
    assert_stays(&t.a, &before).await;
    t.remove_work("monitoring").await;
    assert_eq!(t.a.list("v1", "ConfigMap").await, [theirs]);
    let events = t.hub.list("v1", "Event").await;
    assert!(events.iter().any(|event| says(event, "so they stay on the member: ConfigMap")), "{events:#?}");
}

#[tokio::test]
async fn two_hubs_that_list_one_object_differently_report_it_and_back_off() {
    let t = Fixture::new().await;
    let other = second_hub(&t).await;
    let from = |hub| config_map("settings", json!({"from": hub}));
    t.deliver("monitoring", &[&from("first")]).await;
    let before = t.a.read(&from("first")).await;
    other.site.create(&t.new_work("monitoring", json!({"manifests": [from("second")]}))).await;
    let is_contested =
        async |hub: &Site| condition(&hub.read(&work("monitoring")).await, "Drifted")["reason"] == "Contested";
    let either = async || is_contested(&t.hub).await || is_contested(&other.site).await;
    eventually("a hub to report the contest", either, |reported| *reported).await;
    assert_stays(&t.a, &before).await;
}

#[tokio::test]
async fn a_restored_work_prunes_what_it_listed_and_keeps_what_came_after_the_backup() {
    let t = Fixture::new().await;
    let [listed, dropped, later] = ["listed", "dropped", "later"].map(plain);
    // The record in the backup does not even have this object's kind.
    let latest = service("latest");
    let mut backup = t.deliver("app", &[&listed, &dropped]).await;
    t.edit_work("app", json!({"manifests": [listed, dropped, later, latest]})).await;
    t.wait_condition("app", "Applied", "True").await;
    let before = t.a.read(&later).await;
    t.manager.kill();
    t.hub.patch(&work("app"), finalizers(&[])).await;
    t.remove_work("app").await;

    backup =
        merged(backup, json!({"metadata": {"uid": null, "resourceVersion": null}, "spec": {"manifests": [listed]}}));
    // The Work comes back before its member's credentials do.
    t.hub.delete(&reference("v1", "Secret", "a")).await;
    t.hub.create(&backup).await;
    t.start_manager().await;
    t.wait_condition("app", "Applied", "Unknown").await;
    t.register("a", &t.a.manager_access()).await;
    let restored = t.hub.wait(&work("app"), "to name both", |work| names_as_unrecorded(work, "latest")).await;
    assert!(names_as_unrecorded(&restored, "later") && says(entry(&restored, "later"), "no record"), "{restored}");
    assert_eq!(t.a.get(&dropped).await, None);

    // An administrator resolves this: one object is listed again, and the other object is deleted by hand.
    t.edit_work("app", json!({"manifests": [listed, later]})).await;
    t.a.delete(&latest).await;
    let is_settled =
        |work: &Value| condition(work, "UnrecordedObjects").is_null() && entry(work, "later")["applied"] == true;
    t.hub.wait(&work("app"), "to have nothing to report", is_settled).await;
    assert_stays(&t.a, &before).await;
    t.remove_work("app").await;
    assert_eq!(t.a.list("v1", "ConfigMap").await.len(), 0);
}

//! An owner mark alone is no reason to delete: a Work of the same name on another hub writes the same mark.

use super::*;

/// A second hub with default flags and the same namespace, which has the fixture's member `a` too.
struct OtherHub {
    site: Site,
    manager: Manager,
    _rights: chart::RightsCheck,
}

impl OtherHub {
    async fn start(t: &Fixture) -> Self {
        let site = Site::open(shared_second_hub().await.clone(), &t.namespace).await;
        let rights = grant_manager_rights(&site).await;
        let credentials = t.a.cluster.admin().yaml().expect("write a kubeconfig");
        site.create(&secret("a", json!({"kubeconfig": credentials}))).await;
        site.create(&merged(member_cluster("a"), json!({"spec": {"secretRef": {"name": "a"}}}))).await;
        let manager =
            Manager::new(t.sandbox(), &format!("{}-other", t.namespace), &site.manager_access(), &t.namespace);
        manager.spawn(t.sandbox()).await;
        Self { site, manager, _rights: rights }
    }
}

async fn shared_second_hub() -> &'static fleetcast_actors::sandbox::Cluster {
    static CLUSTER: tokio::sync::OnceCell<fleetcast_actors::sandbox::Cluster> = tokio::sync::OnceCell::const_new();
    let add = async || {
        let cluster = shared_sandbox().await.add_cluster("second-hub").await.expect("start a cluster");
        let site = Site::open(cluster.clone(), "default").await;
        for crd in fleetcast_actors::api::crds() {
            site.install(&json!(crd)).await;
        }
        cluster
    };
    CLUSTER.get_or_init(add).await
}

fn names_as_unrecorded(work: &Value, object: &str) -> bool {
    says(condition(work, "UnrecordedObjects"), object) && condition(work, "Applied")["status"] == "True"
}

#[tokio::test]
async fn two_hubs_with_a_work_of_one_name_report_each_others_objects_and_delete_none() {
    let t = Fixture::new().await;
    let other = OtherHub::start(&t).await;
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
    let other = OtherHub::start(&t).await;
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
    let [listed, dropped, later, latest] = ["listed", "dropped", "later", "latest"].map(plain);
    let mut backup = t.deliver("app", &[&listed, &dropped]).await;
    t.edit_work("app", json!({"manifests": [listed, dropped, later, latest]})).await;
    t.wait_condition("app", "Applied", "True").await;
    let before = t.a.read(&later).await;
    t.manager.kill();
    t.hub.patch(&work("app"), finalizers(&[])).await;
    t.remove_work("app").await;

    backup =
        merged(backup, json!({"metadata": {"uid": null, "resourceVersion": null}, "spec": {"manifests": [listed]}}));
    t.hub.create(&backup).await;
    t.start_manager().await;
    let restored = t.hub.wait(&work("app"), "to name both", |work| names_as_unrecorded(work, "later")).await;
    assert!(names_as_unrecorded(&restored, "latest") && says(entry(&restored, "later"), "no record"), "{restored}");
    assert_eq!(t.a.get(&dropped).await, None);

    // Someone decides: one is listed again, and the other is deleted by hand.
    t.edit_work("app", json!({"manifests": [listed, later]})).await;
    t.a.delete(&latest).await;
    let is_settled =
        |work: &Value| condition(work, "UnrecordedObjects").is_null() && entry(work, "later")["applied"] == true;
    t.hub.wait(&work("app"), "to have nothing to report", is_settled).await;
    assert_stays(&t.a, &before).await;
    t.remove_work("app").await;
    assert_eq!(t.a.list("v1", "ConfigMap").await.len(), 0);
}

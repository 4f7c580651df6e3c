//! An object has one owning Work, and an object that no Work owns is left alone.

use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn what_exists_already_is_refused_and_never_touched() {
    let t = Fixture::new().await;
    let theirs = t.a.create(&config_map("taken", json!({"from": "them"}))).await;
    let namespace = reference("v1", "Namespace", &t.namespace);
    let their_namespace = t.a.read(&namespace).await;
    let (taken, free) = (config_map("taken", json!({"from": "us"})), config_map("free", json!({})));
    let deletable = annotated(namespace.clone(), "fleetcast.io/on-delete", "Delete");

    t.create_work("app", json!({"manifests": [deletable, taken, free]})).await;
    let refused = t.wait_condition("app", "Applied", "False").await;
    assert_eq!(condition(&refused, "Applied")["reason"], "Conflict");
    assert!(["taken", &t.namespace].iter().all(|name| says(entry(&refused, name), "is not ours")), "{refused}");
    assert_eq!(entry(&refused, "free")["applied"], true);
    t.remove_work("app").await;
    assert_eq!(t.a.read(&taken).await, theirs);
    assert_eq!(t.a.read(&namespace).await, their_namespace);
    assert_eq!(t.a.get(&free).await, None);

    t.create_work("patient", json!({"manifests": [taken]})).await;
    t.wait_entry_says("patient", "taken", "is not ours").await;
    t.a.delete(&taken).await;
    t.wait_condition("patient", "Applied", "True").await;
    assert_eq!(t.a.read(&taken).await["data"]["from"], "us");
}

#[tokio::test]
async fn a_second_work_is_told_the_owner_and_inherits_what_that_drops() {
    let t = Fixture::new().await;
    let from = |work: &str| config_map("shared", json!({"from": work}));
    t.deliver("first", &[&from("first")]).await;
    let original = t.a.read(&from("first")).await;
    t.create_work("second", json!({"manifests": [from("second")]})).await;
    t.wait_entry_says("second", "shared", &format!("belongs to the Work {}/first", t.namespace)).await;
    assert_eq!(t.a.read(&original).await, original);

    t.remove_work("first").await;
    t.wait_condition("second", "Applied", "True").await;
    let inherited = t.a.read(&original).await;
    assert_eq!((uid(&inherited), &inherited["data"]), (uid(&original), &json!({"from": "second"})));
    t.remove_work("second").await;
    assert_eq!(t.a.get(&original).await, None);
}

#[tokio::test]
async fn neither_a_copied_mark_nor_a_reused_name_makes_an_object_ours() {
    let t = Fixture::new().await;
    let (settings, replaced) = (config_map("settings", json!({})), config_map("replaced", json!({})));
    t.deliver("app", &[&settings, &replaced]).await;
    let marks = json!({"metadata": {"annotations": t.a.read(&settings).await["metadata"]["annotations"]}});
    let copy = t.a.create(&merged(config_map("copy", json!({})), marks)).await;

    t.manager.kill();
    t.a.delete(&replaced).await;
    let stranger = t.a.create(&replaced).await;
    t.start_manager().await;
    t.wait_entry_says("app", "replaced", "is not ours").await;
    t.remove_work("app").await;
    let left = t.a.list("v1", "ConfigMap").await;
    assert_eq!(left, [copy, stranger]);
}

#[tokio::test]
async fn a_request_planned_on_a_stale_view_harms_no_stranger() {
    let t = Fixture::new().await;
    let ours = |name: &str| config_map(name, json!({"from": "us"}));
    t.deliver("updated", &[&ours("updated")]).await;
    t.deliver("deleted", &[&ours("deleted")]).await;
    t.settle().await;

    // The manager does not see the foreign objects until it has sent its requests.
    t.a.relay.hold();
    let mut strangers = Vec::new();
    for name in ["created", "deleted", "updated"] {
        t.a.delete(&ours(name)).await;
        strangers.push(t.a.create(&config_map(name, json!({"from": "them"}))).await);
    }
    t.hub.delete(&work("deleted")).await;
    t.edit_work("updated", json!({"manifests": [config_map("updated", json!({"from": "an edit"}))]})).await;
    t.create_work("created", json!({"manifests": [ours("created")]})).await;
    t.hub.wait(&work("created"), "to be held", |work| work["metadata"]["finalizers"].is_array()).await;
    t.a.relay.restore();

    t.wait_entry_says("created", "created", "is not ours").await;
    t.wait_entry_says("updated", "updated", "is not ours").await;
    t.hub.wait_gone(&work("deleted")).await;
    assert_eq!(t.a.list("v1", "ConfigMap").await, strangers);
}

#[tokio::test]
async fn a_work_restored_from_a_backup_still_owns_its_objects() {
    let t = Fixture::new().await;
    let settings = config_map("settings", json!({}));
    t.deliver("app", &[&settings]).await;
    t.manager.kill();
    t.hub.patch(&work("app"), json!({"metadata": {"finalizers": null}})).await;
    t.remove_work("app").await;

    let mark = t.mark();
    t.create_work("app", json!({"manifests": [settings]})).await;
    t.start_manager().await;
    t.wait_condition("app", "Applied", "True").await;
    assert_eq!(mark.writes_to("a"), []);
    t.remove_work("app").await;
    assert_eq!(t.a.get(&settings).await, None);
}

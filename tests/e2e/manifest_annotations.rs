//! The annotations with which one manifest overrides its Work's settings.

use fleetcast_actors::api::annotations::ON_DELETE;
use serde_json::{Value, json};

use crate::harness::progress::*;
use crate::harness::*;

#[tokio::test]
async fn on_delete_overrides_the_work_and_outlives_its_manifest() {
    let t = Fixture::new().await;
    let map = |name| config_map(name, json!({}));
    let (spared, doomed) =
        (annotated(map("spared"), ON_DELETE, "Orphan"), annotated(map("doomed"), ON_DELETE, "Delete"));
    t.create_work("orphaning", json!({"manifests": [doomed, map("left")], "onDelete": "Orphan"})).await;
    t.deliver("deleting", &[&map("spared"), &map("gone")]).await;
    t.wait_condition("orphaning", "Applied", "True").await;

    // While delivery is paused the request cannot reach the member, so only the status remembers it.
    t.edit_work("deleting", json!({"manifests": [spared, map("gone")], "deliveryPaused": true})).await;
    t.wait_entry_for("deleting", &spared, |entry| entry["onDelete"] == "Orphan").await;
    t.manager.kill();
    t.edit_work("deleting", json!({"manifests": [], "deliveryPaused": false})).await;
    t.start_manager().await;
    t.wait_condition("deleting", "Applied", "True").await;
    t.remove_work("orphaning").await;

    let left = t.a.list("v1", "ConfigMap").await;
    assert_eq!(left.iter().map(|map| &map["metadata"]["name"]).collect::<Vec<_>>(), ["left", "spared"]);
    assert!(left.iter().all(|map| our_annotations(map).is_empty()), "{left:?}");
}

#[tokio::test]
async fn recreate_replaces_an_object_only_when_an_immutable_field_is_the_cause() {
    let t = Fixture::new().await;
    let recreating = |manifest| annotated(manifest, ON_IMMUTABLE, "Recreate");
    let before = [
        recreating(job("replaced")),
        job("unmarked"),
        recreating(deployment("invalid", 1)),
        recreating(deployment("mutable", 1)),
    ];
    let first = t.deliver("app", &before.each_ref()).await;

    let mut after = before.clone().map(|manifest| running_image(manifest, "app:2"));
    after[2]["spec"]["replicas"] = json!(-1);
    t.edit_work("app", json!({"manifests": after})).await;
    let second = t.wait_verdict("app", "Applied", "ApplyFailed", "").await;
    for (manifest, (same_object, image)) in
        after.iter().zip([(false, "app:2"), (true, "app:1"), (true, "app:1"), (true, "app:2")])
    {
        let (live, entry) = (t.a.read(manifest).await, entry_for(&second, manifest));
        assert_eq!(live["metadata"]["uid"] == entry_for(&first, manifest)["uid"], same_object, "{entry}");
        assert_eq!((image_of(&live), &entry["applied"]), (&json!(image), &json!(image == "app:2")), "{entry}");
    }
    assert!(says(entry_for(&second, &after[1]), "fleetcast.io/on-immutable: Recreate"));
}

#[tokio::test]
async fn ignored_fields_belong_to_the_member_and_only_the_named_status_is_mirrored() {
    let t = Fixture::new().await;
    let manifest = |edition: &str| {
        let spec = json!({"size": edition, "seed": edition, "a/b": edition, "unset": edition});
        let ignoring = annotated(widget(&t.group(), "w", spec), IGNORE_FIELDS, "/spec/seed, /spec/a~1b,/spec/unset");
        annotated(ignoring, STATUS_FIELDS, "/phase,/status/load/peak")
    };
    t.serve_widgets().await;
    t.deliver("app", &[&manifest("1")]).await;
    let mut load = json!({"peak": 9, "now": 1});
    t.a.patch_status(&manifest("1"), json!({"phase": "Serving", "load": load})).await;
    let mirrored = json!({"phase": "Serving", "load": {"peak": 9}});
    t.wait_entry_for("app", &manifest("1"), |entry| entry["status"] == mirrored).await;

    t.settle().await;
    let mark = t.mark();
    load["now"] = json!(2);
    t.a.patch_status(&manifest("1"), json!({"load": load})).await;
    t.a.patch(&manifest("1"), json!({"spec": {"seed": "theirs", "unset": null}})).await;
    t.settle().await;
    mark.assert_no_writes();

    t.edit_work("app", json!({"manifests": [manifest("2")]})).await;
    t.wait_condition("app", "Applied", "True").await;
    assert_eq!(t.a.read(&manifest("2")).await["spec"], json!({"size": "2", "seed": "theirs", "a/b": "1"}));
}

#[tokio::test]
async fn a_bad_value_fails_its_own_manifest_by_name_and_the_work_then_rests() {
    let t = Fixture::new().await;
    let keys = [ON_CONFLICT, ON_DRIFT, ON_DELETE, ON_IMMUTABLE, ON_SUSPEND, IGNORE_FIELDS, STATUS_FIELDS];
    let bad = keys.map(|key| annotated(config_map(&key.replace('/', "."), json!({})), key, "nonsense"));
    let manifests: Vec<Value> = bad.iter().cloned().chain([config_map("good", json!({}))]).collect();
    t.create_work("app", json!({"manifests": manifests})).await;
    let work = t.wait_verdict("app", "Applied", "ApplyFailed", "").await;
    for (manifest, key) in bad.iter().zip(keys) {
        assert!(says(entry_for(&work, manifest), &format!("the annotation {key} must be")), "{key}");
    }
    assert_eq!(work["status"]["summary"], json!({"total": 8, "applied": 1, "ready": 1, "failed": 7, "drifted": 0}));
    t.assert_quiet_across_restart().await;
}

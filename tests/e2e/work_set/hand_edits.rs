//! Edits of a set's Work that protect its objects, which the set must not undo.

use super::*;

fn pause(paused: bool) -> Value {
    json!({"spec": {"deliveryPaused": paused}})
}

async fn wait_paused(t: &Trio, expected: [bool; 3]) {
    let pauses = async || t.works().await.iter().map(|work| work["spec"]["deliveryPaused"] == true).collect::<Vec<_>>();
    eventually("the pauses", pauses, |found| *found == expected).await;
    t.settle().await;
    assert_eq!(pauses().await, expected);
}

#[tokio::test]
async fn a_pause_of_one_work_holds_until_it_is_lifted_there() {
    let t = Trio::delivered().await;
    t.hub.patch(&t.works().await[0], pause(true)).await;
    let set = t.wait_reason("RolledOut", "Paused").await;
    let command = format!("fleetcast unpause web --cluster a -n {}", t.namespace);
    assert!(message(&set, "RolledOut").contains(&command), "{set}");
    assert!(says(&set["status"]["clusters"][0], &command), "{set}");

    t.edit_set(json!({"template": {"deliveryPaused": true, "onDelete": "Orphan"}})).await;
    wait_paused(&t, [true, true, true]).await;
    t.edit_set(json!({"template": {"deliveryPaused": false, "onDelete": "Delete"}})).await;
    wait_paused(&t, [true, false, false]).await;
    t.edit_set(template(&[settings("2")])).await;
    t.wait_set("to apply", |set| set["status"]["summary"]["applied"] == 2).await;
    t.assert_quiet_across_restart().await;
    assert_eq!(versions(&t).await, "1 2 2");
    let ran = t.cli_apply("web -l env=prod --wait", &[&settings("2")]).await;
    ran.fails_with(&command);

    t.label("a", json!({"env": null})).await;
    let set = t.assert_states_hold("a=Leaving b=Updated c=Updated").await;
    assert_eq!((text(&condition(&set, "RolledOut")["reason"]), &*versions(&t).await), ("Paused", "1 2 2"));
    t.cli("unpause web --cluster a").await.succeeds();
    t.wait_reason("RolledOut", "Complete").await;
    assert_eq!(versions(&t).await, "- 2 2");
}

#[tokio::test]
async fn a_pause_that_is_applied_on_the_server_outlasts_that_of_the_template() {
    let t = Trio::delivered().await;
    t.edit_set(json!({"template": {"deliveryPaused": true}})).await;
    wait_paused(&t, [true, true, true]).await;
    t.hub.apply("incident", &merged(work(text(&t.works().await[1]["metadata"]["name"])), pause(true))).await;
    t.edit_set(json!({"template": {"deliveryPaused": false}})).await;
    wait_paused(&t, [false, true, false]).await;
}

#[tokio::test]
async fn a_pause_is_not_lost_to_a_write_that_the_set_planned_before_it() {
    let t = Trio::delivered().await;
    let work = t.works().await.remove(0);
    let edits = [
        template(&[settings("2")]),
        json!({"template": {"onDelete": "Orphan"}}),
        json!({"clusterSelector": {"matchExpressions": [{"key": "name", "operator": "NotIn", "values": ["a"]}]}}),
    ];
    for edit in edits {
        t.manager.signal("STOP");
        t.edit_set(edit).await;
        // These events delay the watch of Works, so the set acts on its own edit before it sees the pause.
        for round in 0..20 {
            let filler = format!("{round}{}", "x".repeat(200_000));
            t.hub.apply("tests", &annotated(t.new_work("filler", json!({"cluster": "none"})), "filler", &filler)).await;
        }
        t.hub.patch(&work, pause(true)).await;
        t.manager.signal("CONT");
        t.wait_reason("RolledOut", "Paused").await;
        wait_paused(&t, [true, false, false]).await;
        assert_eq!(t.hub.read(&work).await["metadata"]["deletionTimestamp"], Value::Null);
        t.hub.patch(&work, pause(false)).await;
        t.wait_reason("RolledOut", "Complete").await;
    }
}

#[tokio::test]
async fn works_that_are_restored_paused_prune_nothing() {
    let t = Trio::delivered().await;
    let mut backup = t.works().await;
    backup.push(t.hub.read(&set()).await);
    let added = config_map("added", json!({}));
    t.edit_set(template(&[settings("1"), added.clone()])).await;
    t.wait_reason("RolledOut", "Complete").await;

    t.manager.kill();
    for object in &backup {
        t.hub.patch(object, json!({"metadata": {"finalizers": null}})).await;
        t.hub.delete(object).await;
        let fresh = json!({"metadata": {"uid": null, "resourceVersion": null, "managedFields": null}, "status": null});
        let edit = if object["kind"] == "Work" { merged(fresh, pause(true)) } else { fresh };
        t.hub.create(&merged(object.clone(), edit)).await;
    }
    // Velero puts the managed fields back as well.
    t.hub.patch(&backup[1], json!({"metadata": {"managedFields": backup[1]["metadata"]["managedFields"]}})).await;
    t.start_manager().await;
    t.wait_reason("RolledOut", "Paused").await;
    wait_paused(&t, [true, true, true]).await;
    for site in t.sites() {
        assert!(site.get(&added).await.is_some());
    }
}

#[tokio::test]
async fn a_pause_that_an_earlier_release_of_the_manager_set_is_lifted() {
    let t = Trio::delivered().await;
    t.manager.kill();
    // That release wrote the field without the annotation.
    let annotations = json!({"fleetcast.io/set-by-work-set": null});
    let patch = json!({"metadata": {"annotations": annotations}, "spec": {"deliveryPaused": true}});
    let api = kube::Api::<fleetcast_actors::api::Work>::namespaced(t.hub.client(), &t.namespace);
    let params = kube::api::PatchParams { field_manager: Some("fleetcast".to_owned()), ..Default::default() };
    for work in t.works().await {
        api.patch(text(&work["metadata"]["name"]), &params, &kube::api::Patch::Merge(&patch)).await.unwrap();
    }
    t.start_manager().await;
    wait_paused(&t, [false, false, false]).await;
    t.edit_set(template(&[settings("2")])).await;
    t.wait_reason("RolledOut", "Complete").await;
    assert_eq!(versions(&t).await, "2 2 2");
}

#[tokio::test]
async fn a_work_with_no_annotations_gets_a_new_spec() {
    let t = Fixture::new().await;
    t.hub.create(&merged(set(), json!({"spec": {"clusterSelector": {}, "template": {}}}))).await;
    t.hub.wait(&set(), "to be ready", |set| condition(set, "Ready")["status"] == "True").await;
    let work = t.hub.list("fleetcast.io/v1alpha1", "Work").await.remove(0);
    t.manager.kill();
    // With its member out of reach, the Work does not record its kinds again.
    t.a.relay.cut();
    t.hub.patch(&work, json!({"metadata": {"annotations": null}})).await;
    t.hub.patch(&set(), json!({"spec": {"template": {"onDrift": "Report"}}})).await;
    t.start_manager().await;
    t.hub.wait(&work, "to have the spec", |work| work["spec"]["onDrift"] == "Report").await;
}

#[tokio::test]
async fn a_request_on_one_work_to_keep_its_objects_outlasts_an_edit_and_its_removal() {
    let t = Trio::delivered().await;
    let works = t.works().await;
    t.hub.patch(&works[0], json!({"spec": {"onDelete": "Orphan"}})).await;
    t.hub.patch(&works[1], json!({"metadata": {"annotations": {"fleetcast.io/on-delete": "Orphan"}}})).await;
    t.hub.patch(&works[2], json!({"metadata": {"annotations": {"fleetcast.io/abandon": "true"}}})).await;
    t.edit_set(template(&[settings("2")])).await;
    t.wait_reason("RolledOut", "Complete").await;
    t.hub.delete(&set()).await;
    t.hub.wait_gone(&set()).await;
    assert_eq!(versions(&t).await, "2 2 2");
}

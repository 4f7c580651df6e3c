//! Which members have a Work, and what is in it.

use super::*;

#[tokio::test]
async fn a_set_follows_label_changes_and_cleans_up_after_itself() {
    let t = Trio::new().await;
    t.label("c", json!({"env": "test"})).await;
    t.hub.create(&merged(t.new_set(template(&[settings("1")])), json!({"metadata": {"labels": {"team": "x"}}}))).await;
    t.wait_reason("RolledOut", "Complete").await;
    assert_eq!(versions(&t).await, "1 1 -");
    let work = &t.works().await[0];
    assert!(text(&work["metadata"]["name"]).starts_with("web-a-"), "{work}");
    assert_eq!(work["metadata"]["labels"], json!({"fleetcast.io/work-set": "web"}));
    assert_eq!(work["metadata"]["ownerReferences"], Value::Null);

    t.label("c", json!({"env": "prod"})).await;
    t.label("a", json!({"env": null})).await;
    t.wait_set("to move", |set| states(set) == "b=Updated c=Updated" && set["status"]["summary"]["ready"] == 2).await;
    assert_eq!(versions(&t).await, "- 1 1");

    t.hub.delete(&set()).await;
    t.hub.wait_gone(&set()).await;
    assert_eq!((versions(&t).await.as_str(), t.works().await.len()), ("- - -", 0));
}

#[tokio::test]
async fn a_settled_set_makes_no_write_before_or_after_a_restart() {
    let t = Trio::new().await;
    let overrides =
        [replace_on("b", "ConfigMap", "/data/version", json!("<2>")), replace_on("c", "Typo", "/x", json!(1))];
    let mut exported = settings("1");
    exported["metadata"]["creationTimestamp"] = Value::Null;
    let mut spec = t.new_set(json!({"overrides": overrides, "rollout": {"maxConcurrent": 2}}));
    spec["spec"]["template"]["manifests"] = json!([exported, deployment("web", 1)]);
    t.hub.create(&spec).await;
    t.wait_set("to apply", |set| set["status"]["summary"]["applied"] == 2).await;
    t.assert_quiet_across_restart().await;
}

#[tokio::test]
async fn a_hand_edit_or_deletion_of_a_work_is_undone() {
    let t = Trio::delivered().await;
    let works = t.works().await;
    t.hub.patch(&works[0], json!({"spec": {"manifests": [settings("mine")]}})).await;
    t.hub.delete(&works[1]).await;
    t.hub.wait(&works[0], "to be put right", |work| work["spec"] == works[0]["spec"]).await;
    t.hub.wait(&works[1], "to be made again", |work| work["metadata"]["uid"] != works[1]["metadata"]["uid"]).await;
    eventually("the settings", async || versions(&t).await, |found| found == "1 1 1").await;
}

#[tokio::test]
async fn a_work_that_is_not_the_sets_is_never_taken() {
    let t = Trio::delivered().await;
    let own = t.works().await.remove(0);
    t.hub.patch(&own, json!({"metadata": {"labels": null}})).await;
    let copy = merged(t.new_work("copy", json!({})), json!({"metadata": {"labels": own["metadata"]["labels"]}}));
    t.hub.create(&copy).await;
    t.wait_states("a=Blocked b=Updated c=Updated").await;

    t.edit_set(template(&[settings("2")])).await;
    let set = t.wait_set("to apply", |set| set["status"]["summary"]["applied"] == 2).await;
    assert!(message(&set, "RolledOut").contains("is not this set's"), "{set}");
    t.hub.delete(&set).await;
    t.hub.wait_gone(&set).await;
    assert_eq!(versions(&t).await, "1 - -");
    for foreign in [own, copy] {
        assert_eq!(t.hub.read(&foreign).await["metadata"]["deletionTimestamp"], Value::Null);
    }
}

#[tokio::test]
async fn a_restored_hub_keeps_its_works_and_their_objects() {
    let t = Trio::delivered().await;
    let uid = t.a.read(&settings("")).await["metadata"]["uid"].clone();
    t.manager.kill();
    let mut backup = t.works().await;
    backup.push(t.hub.read(&set()).await);
    for object in backup {
        t.hub.patch(&object, json!({"metadata": {"finalizers": null}})).await;
        t.hub.delete(&object).await;
        let fresh = json!({"metadata": {"uid": null, "resourceVersion": null, "managedFields": null}, "status": null});
        t.hub.create(&merged(object, fresh)).await;
    }

    let mark = t.mark();
    t.start_manager().await;
    t.wait_reason("RolledOut", "Complete").await;
    let mut writes = mark.writes();
    writes.retain(|write| ["create", "delete"].contains(&&*write.verb) && write.resource != "events");
    assert_eq!(writes, []);
    assert_eq!(t.a.read(&settings("")).await["metadata"]["uid"], uid);
}

#[tokio::test]
async fn an_override_that_fails_stops_only_its_member() {
    let t = Trio::delivered().await;
    let overrides = [
        replace_on("a", "ConfigMap", "/data/typo", json!("x")),
        replace_on("b", "ConfigMap", "/data/version", json!("b")),
    ];
    t.edit_set(merged(template(&[settings("2")]), json!({"overrides": overrides, "rollout": {}}))).await;
    let set = t.wait_set("to apply", |set| set["status"]["summary"]["applied"] == 2).await;
    assert_eq!((states(&set).as_str(), versions(&t).await.as_str()), ("a=Blocked b=Updated c=Updated", "1 b 2"));
    assert_eq!(condition(&set, "RolledOut")["reason"], "Blocked");
    assert!(text(&set["status"]["clusters"][0]["message"]).contains("/data/typo"), "{set}");

    t.edit_set(json!({"overrides": null})).await;
    t.wait_reason("RolledOut", "Complete").await;
    assert_eq!(versions(&t).await, "2 2 2");
}

#[tokio::test]
async fn a_selector_that_matches_nothing_or_is_invalid_holds_the_works() {
    let t = Trio::delivered().await;
    let invalid = json!({"matchExpressions": [{"key": "env", "operator": "Is"}]});
    for (selector, reason) in [(json!({"matchLabels": {"env": "prdo"}}), "NoMembers"), (invalid, "InvalidSpec")] {
        t.edit_set(json!({"clusterSelector": selector})).await;
        t.wait_reason("RolledOut", reason).await;
        t.assert_states_hold("a=Leaving b=Leaving c=Leaving").await;
        assert_eq!(versions(&t).await, "1 1 1");
    }
}

#[tokio::test]
async fn deleting_a_member_deletes_nothing_on_it() {
    let t = Trio::delivered().await;
    t.hub.delete(&member_cluster("c")).await;
    t.wait_reason("RolledOut", "MemberLeaving").await;
    t.assert_states_hold("a=Updated b=Updated c=Leaving").await;

    t.hub.patch(&member_cluster("c"), json!({"metadata": {"annotations": {"fleetcast.io/abandon": "true"}}})).await;
    t.wait_states("a=Updated b=Updated").await;
    assert_eq!((versions(&t).await.as_str(), t.works().await.len()), ("1 1 1", 2));

    t.register("c", &t.c.manager_access()).await;
    t.label("c", json!({"env": "prod"})).await;
    t.wait_set("to take the member back", |set| set["status"]["summary"]["ready"] == 3).await;
}

#[tokio::test]
async fn orphaning_reaches_the_works_before_their_deletion() {
    let t = Trio::delivered().await;
    t.manager.kill();
    t.edit_set(json!({"template": {"onDelete": "Orphan"}})).await;
    t.hub.delete(&set()).await;
    t.start_manager().await;
    t.hub.wait_gone(&set()).await;
    assert_eq!((versions(&t).await.as_str(), t.works().await.len()), ("1 1 1", 0));
}

#[tokio::test]
async fn a_set_in_a_namespace_that_is_being_deleted_lets_go() {
    let t = Trio::delivered().await;
    // The hub has no controller manager, so the test plays its part.
    t.hub.delete(&reference("v1", "Namespace", &t.namespace)).await;
    t.hub.delete(&set()).await;
    t.hub.wait_gone(&set()).await;
    assert_eq!((versions(&t).await.as_str(), t.works().await.len()), ("1 1 1", 3));
}

#[tokio::test]
async fn deleting_the_definition_of_sets_touches_no_member() {
    let t = Fixture::builder().private().start().await;
    let spec =
        json!({"clusterSelector": {}, "template": {"defaultNamespace": t.namespace, "manifests": [settings("1")]}});
    t.hub.create(&merged(set(), json!({"spec": spec}))).await;
    t.hub.wait(&set(), "to be ready", |set| condition(set, "Ready")["status"] == "True").await;

    let mark = t.mark();
    let definition = reference("apiextensions.k8s.io/v1", "CustomResourceDefinition", "worksets.fleetcast.io");
    t.hub.delete(&definition).await;
    t.hub.wait_gone(&definition).await;
    t.settle().await;
    assert_eq!(mark.writes_to("a"), []);
    assert_eq!(t.hub.list("fleetcast.io/v1alpha1", "Work").await.len(), 1);
}

#[tokio::test]
async fn a_work_that_the_hub_refuses_stops_only_its_member_and_is_still_suspended() {
    let t = Trio::delivered().await;
    let constraints = json!({
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": t.namespace}},
        "resourceRules": [{"apiGroups": ["fleetcast.io"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": ["works"]}],
    });
    let rule = json!({"expression": "object.spec.cluster in ['b', 'c'] || object.spec.onDrift != 'Report'", "message": "not here"});
    let binding = t.hub.enforce(json!({"matchConstraints": constraints, "validations": [rule]})).await;
    retry("the policy to hold", async || {
        // With no member, the Work gets no finalizer. The policy could refuse the removal of a finalizer.
        let probe = t.hub.try_create(&t.new_work("probe", json!({"cluster": "nowhere", "onDrift": "Report"}))).await;
        t.remove_work("probe").await;
        probe.err().map(drop).ok_or_else(|| "it was admitted".to_owned())
    })
    .await;

    let spec = json!({"template": {"onDrift": "Report"}, "rollout": {}});
    let edit = json!({"metadata": {"annotations": {SUSPENDED: "true"}}, "spec": spec});
    t.hub.patch(&set(), edit).await;
    t.wait_reason("Suspended", "Suspended").await;
    let set = t.wait_states("a=Blocked b=Updated c=Updated").await;
    assert!(text(&set["status"]["clusters"][0]["message"]).contains("not here"), "{set}");
    assert_eq!(set["status"]["summary"]["failed"], 1);
    t.hub.delete(&binding).await;
    t.wait_reason("RolledOut", "Complete").await;
}

#[tokio::test]
async fn a_set_gets_a_leader_in_a_namespace_that_holds_nothing_else() {
    let t = Fixture::builder().manager_stopped().flags(&["--leader-elect=true"]).start().await;
    t.hub.delete(&member_cluster("a")).await;
    t.start_manager().await;
    t.hub.create(&merged(set(), json!({"spec": {"clusterSelector": {}, "template": {}}}))).await;
    t.hub.wait(&set(), "to have a status", |set| condition(set, "Ready")["reason"] == "NoMembers").await;
    t.hub.delete(&set()).await;
    t.hub.wait_gone(&set()).await;
}

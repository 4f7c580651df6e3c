//! Failures, and the return to an earlier revision: by the manager, and by `fleetcast rollback`.

use super::*;

fn rolls_back() -> Value {
    json!({"onFailure": "RollBack"})
}

/// The settings, which have failed on the member if their version is `bad`.
fn judged(version: &str) -> Value {
    annotated(settings(version), "fleetcast.io/failed-when", "self.data.version == 'bad'")
}

#[tokio::test]
async fn a_failure_returns_the_updated_members_and_leaves_the_spec_until_a_retry_or_an_edit() {
    let t = Trio::released(json!({}), json!({}), rolls_back()).await;
    t.edit_set(release("2")).await;
    finish(&t.a, "2").await;
    t.wait_set("to reach b", |set| set["status"]["summary"]["applied"] == 2).await;
    let spec = t.hub.read(&set()).await["spec"].take();
    fail(t.b()).await;
    finish(&t.a, "1").await;
    // A rollback is not rolled back.
    t.b().wait(&settings(""), "to return", |live| live["data"]["version"] == "1").await;
    fail(t.b()).await;
    let rolled_back = t.assert_revisions_hold("1 1 1").await;
    assert_eq!((&rolled_back["spec"], &*versions(&t).await), (&spec, "1 1 1"));
    assert_eq!(
        (text(&condition(&rolled_back, "RolledOut")["reason"]), &*stages(&rolled_back)),
        ("RolledBack", "canary=Waiting prod=Failed")
    );
    assert!(
        message(&rolled_back, "Ready").contains("to revision 1, because it failed on b (Deployment"),
        "{rolled_back}"
    );
    finish(t.b(), "1").await;
    t.assert_quiet_across_restart().await;
    assert_eq!(t.history().await, ["1 Complete", "2 RolledBack"]);
    assert!(t.cli("status").await.row("workset/web").contains(" RolledBack "));
    assert!(t.manager.get("/metrics").await.1.contains(r#"workset="web"} 1"#));
    let events = t.hub.list("v1", "Event").await;
    assert!(events.iter().any(|event| event["reason"] == "RolledBack" && event["type"] == "Warning"), "{events:?}");

    t.cli("retry web").await.succeeds();
    t.assert_revisions_hold("2 1 1").await;
    fail(&t.a).await;
    finish(&t.a, "1").await;
    t.wait_reason("RolledOut", "RolledBack").await;

    // Going back to the stable spec changes no member, so it needs no approval.
    t.edit_set(merged(release("1"), json!({"rollout": canary_then_prod(json!({"approval": true}), json!({}))}))).await;
    assert_eq!(t.wait_reason("RolledOut", "Complete").await["status"]["stableRevision"], 3);
}

#[tokio::test]
async fn the_deadline_fails_a_member_that_answers_and_not_one_that_is_unreachable() {
    let t = Trio::released(json!({}), json!({}), json!({})).await;
    t.edit_set(release("2")).await;
    t.wait_set("to reach a", |set| set["status"]["summary"]["applied"] == 1).await;
    t.a.relay.cut();
    t.wait_member_ready("a", "False").await;
    t.edit_set(json!({"rollout": {"progressDeadline": "1s"}})).await;
    // An outage of another member lasts longer than the deadline.
    t.c.relay.cut();
    t.wait_member_ready("c", "False").await;
    t.c.relay.restore();
    t.wait_set("to hear from c", |set| set["status"]["clusters"][2]["health"] == "Ready").await;
    t.wait_member_ready("c", "True").await;
    assert_eq!(t.wait_reason("RolledOut", "Unreachable").await["status"]["summary"]["failed"], 0);

    t.a.relay.restore();
    let set = t.wait_reason("RolledOut", "Halted").await;
    assert!(
        message(&set, "RolledOut").starts_with("halted at a (it was not Ready within the progressDeadline"),
        "{set}"
    );
    t.assert_quiet_across_restart().await;
    assert_eq!(t.history().await, ["1 Complete", "2 Failed"]);

    t.edit_set(json!({"rollout": rolls_back()})).await;
    finish(&t.a, "1").await;
    let set = t.wait_reason("RolledOut", "RolledBack").await;
    assert!(message(&set, "RolledOut").contains("on a (it was not Ready within the progressDeadline"), "{set}");
}

#[tokio::test]
async fn a_manifest_that_the_member_keeps_refusing_is_rolled_back() {
    let t = Trio::delivered().await;
    let refused = config_map("refused", json!({"not a key": ""}));
    t.edit_set(merged(template(&[settings("2"), refused]), json!({"rollout": rolls_back()}))).await;
    t.wait_reason("RolledOut", "Halted").await;
    t.wait_reason("RolledOut", "RolledBack").await;
    t.assert_revisions_hold("1 1 1").await;
    assert_eq!(versions(&t).await, "1 1 1");
}

#[tokio::test]
async fn a_change_of_a_members_value_is_a_revision_and_is_rolled_back_too() {
    let t = Trio::new().await;
    let rollout = merged(canary_then_prod(json!({}), json!({})), rolls_back());
    let spec = json!({"template": {"values": {"version": "1"}}, "rollout": rollout});
    t.create_set(merged(template(&[judged("${{ values.version }}")]), spec)).await;
    let set_value = async |version: &str| {
        t.hub.patch(&member_cluster("b"), json!({"spec": {"values": {"version": version}}})).await
    };
    t.wait_reason("RolledOut", "Complete").await;
    set_value("good").await;
    t.wait_set("to make revision 2 stable", |set| set["status"]["stableRevision"] == 2).await;

    set_value("bad").await;
    t.wait_reason("RolledOut", "RolledBack").await;
    t.restart_manager().await;
    t.assert_revisions_hold("2 2 2").await;
    assert_eq!(versions(&t).await, "1 good 1");
    t.cli("rollback web").await.fails_with("does not restore the members' labels and values");

    set_value("better").await;
    t.wait_set("to make revision 4 stable", |set| set["status"]["stableRevision"] == 4).await;
    assert_eq!(versions(&t).await, "1 better 1");
    assert_eq!(t.history().await[2], "3 RolledBack the labels or values of b changed");
    let generations = Vec::from_iter(t.works().await.iter().map(|work| work["metadata"]["generation"].clone()));
    assert_eq!([&generations[0], &generations[2]], [1, 1]);
}

#[tokio::test]
async fn rollback_makes_an_old_revision_the_spec_through_the_stages_or_now() {
    let t = Trio::new().await;
    let with_password = |version: &str| [settings(version), secret("login", json!({"password": version}))];
    t.cli_apply("web -l env=prod --wait -m first", &with_password("1").each_ref()).await.succeeds();
    t.cli("rollback web").await.fails_with("no earlier revision");
    t.cli_apply("web -l env=prod --wait", &with_password("2").each_ref()).await.succeeds();
    t.edit_set(json!({"rollout": canary_then_prod(json!({}), json!({"approval": true}))})).await;
    t.cli("rollback web --to 7").await.fails_with("no revision 7");

    let ran = t.cli("rollback web").await.succeeds();
    assert_eq!(ran.stdout, "workset/web rolling back to revision 1, as revision 3, through the stages\n");
    t.wait_reason("RolledOut", "AwaitingApproval").await;
    assert_eq!(versions(&t).await, "1 2 2");
    t.cli("rollback web --now --wait").await.succeeds();
    assert_eq!(versions(&t).await, "1 1 1");
    assert_eq!(t.c.read(&with_password("")[1]).await["data"]["password"], "MQ==");
    assert_eq!(t.history().await, ["1 Complete first", "2 Complete", "3 Complete rollback to revision 1"]);

    // The next edit inherits neither the haste nor the message.
    t.edit_set(template(&[settings("4")])).await;
    t.wait_reason("RolledOut", "AwaitingApproval").await;
    assert_eq!((&*versions(&t).await, &*t.history().await[3]), ("4 1 1", "4 Progressing"));
}

#[tokio::test]
async fn neither_a_first_revision_nor_a_rollback_by_hand_is_rolled_back() {
    let t = Trio::new().await;
    t.create_set(merged(template(&[judged("bad")]), json!({"rollout": rolls_back()}))).await;
    let set = t.wait_reason("RolledOut", "Halted").await;
    assert!(message(&set, "RolledOut").contains("no stable revision"), "{set}");
    t.edit_set(template(&[judged("2")])).await;
    t.wait_reason("RolledOut", "Complete").await;

    t.cli("rollback web --to 1").await.succeeds();
    let set = t.assert_revisions_hold("3 2 2").await;
    assert!(message(&set, "RolledOut").contains("a rollback is not rolled back"), "{set}");
}

#[tokio::test]
async fn a_failure_after_an_unfinished_rollback_does_not_bring_back_what_was_rolled_back() {
    let t = Trio::delivered().await;
    t.edit_set(template(&[settings("regretted")])).await;
    t.wait_reason("RolledOut", "Complete").await;
    t.edit_set(json!({"rollout": merged(canary_then_prod(json!({}), json!({})), rolls_back())})).await;
    t.cli("pause web --cluster c").await.succeeds();
    t.wait_reason("RolledOut", "Paused").await;
    t.cli("rollback web --now").await.succeeds();
    t.assert_revisions_hold("3 3 2").await;
    t.edit_set(template(&[judged("bad")])).await;
    t.wait_reason("RolledOut", "RolledBack").await;
    t.assert_revisions_hold("3 3 2").await;
    assert_eq!(versions(&t).await, "1 1 regretted");
}

/// The settings at `version`, and a Secret with the secret value `password`.
fn with_password(version: &str) -> Value {
    let manifests = [judged(version), secret("login", json!({"password": "${{ values.password }}"}))];
    json!({"template": {"manifests": manifests, "valuesFrom": [{"secretRef": {"name": "passwords"}}]}})
}

async fn set_password(t: &Trio, password: &str) {
    let values = merged(secret("passwords", json!({"password": password})), json!({"type": "fleetcast.io/values"}));
    t.hub.apply("tests", &values).await;
}

#[tokio::test]
async fn new_values_neither_turn_a_rollback_around_nor_release_a_spec_that_was_rolled_back() {
    let t = Trio::new().await;
    set_password(&t, "first").await;
    t.create_set(with_password("1")).await;
    t.wait_reason("RolledOut", "Complete").await;
    t.edit_set(with_password("regretted")).await;
    t.wait_reason("RolledOut", "Complete").await;
    t.edit_set(json!({"rollout": merged(canary_then_prod(json!({}), json!({"approval": true})), rolls_back())})).await;
    t.cli("rollback web").await.succeeds();
    t.wait_reason("RolledOut", "AwaitingApproval").await;
    set_password(&t, "second").await;
    t.assert_revisions_hold("4 2 2").await;
    t.cli("rollback web --now --wait").await.succeeds();
    assert_eq!(versions(&t).await, "1 1 1");

    t.edit_set(with_password("bad")).await;
    t.wait_reason("RolledOut", "RolledBack").await;
    t.assert_revisions_hold("4 4 4").await;
    set_password(&t, "third").await;
    t.wait_set("to name the held values", |set| says(&set["status"]["clusters"][0], "new secret values")).await;
    assert_eq!(t.assert_revisions_hold("4 4 4").await["status"]["revision"], 5);
    let ran = t.cli("retry web --wait").await.fails_with("was rolled back");
    assert!(!ran.stderr.contains("timed out"), "{ran:?}");
}

#[tokio::test]
async fn a_rollback_and_a_new_member_do_not_wait_for_the_rollout_of_a_dependency() {
    let t = Trio::new().await;
    t.label("c", json!({"env": null})).await;
    let database = |version: &str| template(&[config_map("database", json!({"version": version}))]);
    let of_database = t.hub.create(&merged(t.new_set(database("1")), json!({"metadata": {"name": "database"}}))).await;
    t.create_set(merged(template(&[settings("1")]), json!({"template": {"dependsOn": [{"workSet": "database"}]}})))
        .await;
    t.wait_reason("RolledOut", "Complete").await;
    t.edit_set(template(&[settings("2")])).await;
    t.wait_reason("RolledOut", "Complete").await;
    let gate = json!({"rollout": {"stages": [{"name": "all", "clusterSelector": {}, "approval": true}]}});
    t.hub.patch(&of_database, json!({"spec": merged(database("2"), gate)})).await;
    t.hub
        .wait(&of_database, "to await an approval", |set| condition(set, "RolledOut")["reason"] == "AwaitingApproval")
        .await;

    t.label("c", json!({"env": "prod"})).await;
    t.c.wait_exists(&settings("")).await;
    t.cli("rollback web --wait").await.succeeds();
    t.edit_set(template(&[settings("4")])).await;
    t.wait_set("to wait", |set| says(&set["status"]["clusters"][0], "with its newest revision")).await;
    assert_eq!(versions(&t).await, "1 1 1");
}

//! What makes a revision, how it is stored, and what it keeps.

use super::*;
use crate::harness::payloads::{manifests_from, payload};

async fn numbers(t: &Trio) -> Value {
    t.stored_revisions().await.iter().map(|revision| revision["revision"].clone()).collect()
}

#[tokio::test]
async fn only_a_change_of_what_members_get_is_a_revision_and_the_oldest_go() {
    let t = Trio::delivered().await;
    t.edit_set(json!({
        "clusterSelector": {"matchExpressions": [{"key": "name", "operator": "NotIn", "values": ["c"]}]},
        "rollout": {"maxConcurrent": "100%"}, "revisionHistoryLimit": 2, "template": {"onDelete": "Orphan"},
    }))
    .await;
    t.assert_revisions_hold("1 1").await;
    assert_eq!(numbers(&t).await, json!([1]));

    // The API server refuses a patch of a revision if that would change any byte of its data.
    let awkward = json!({"data": {"page": "<a>&amp;\u{2028}é\u{7f}\u{8}\"\\"}, "binaryData": null});
    for version in ["2", "3", "4"] {
        let manifest = merged(settings(version), awkward.clone());
        t.cli_apply("web -l name!=c --wait -m again", &[&manifest]).await.succeeds();
    }
    eventually("the oldest to go", async || numbers(&t).await, |numbers| *numbers == json!([2, 3, 4])).await;
    assert_eq!(t.history().await, ["2 Complete again", "3 Complete again", "4 Complete again"]);
    let row = t.cli("history web").await.succeeds().row("4");
    assert!(row.ends_with("Z Complete 2 current,stable again"), "{row}");
    t.assert_quiet_across_restart().await;

    t.cli("delete web --wait").await.succeeds();
    assert_eq!(numbers(&t).await, json!([]));
}

#[tokio::test]
async fn a_payload_that_is_replaced_under_its_name_goes_through_the_stages() {
    let t = Trio::new().await;
    let bundle = |manifests: &[Value]| payload("bundle", &json!(manifests).to_string());
    let dropped = config_map("dropped", json!({}));
    let login = |password: &str| secret("login", json!({"password": password}));
    let first = t.hub.create(&bundle(&[settings("1"), login("1"), dropped.clone()])).await;
    t.create_set(json!({"template": manifests_from("bundle")})).await;
    t.wait_reason("RolledOut", "Complete").await;
    t.edit_set(json!({"rollout": canary_then_prod(json!({}), json!({"approval": true}))})).await;

    t.manager.kill();
    t.hub.delete(&first).await;
    t.hub.create(&bundle(&[settings("2"), login("2")])).await;
    t.start_manager().await;
    t.wait_reason("RolledOut", "AwaitingApproval").await;
    t.assert_revisions_hold("2 1 1").await;
    assert_eq!(versions(&t).await, "2 1 1");
    assert!(t.b().get(&dropped).await.is_some());
    assert_eq!(t.b().read(&login("")).await["data"]["password"], "MQ==");
    assert_eq!(t.history().await[1], "2 Progressing the Secret bundle was replaced");
    t.cli("rollback web --now").await.fails_with("the Secret bundle no longer has the manifests of revision 1");

    t.cli("approve web --wait").await.succeeds();
    assert_eq!(t.b().read(&login("")).await["data"]["password"], "Mg==");
    assert_eq!(versions(&t).await, "2 2 2");
}

#[tokio::test]
async fn a_payload_is_kept_for_as_long_as_a_revision_names_it() {
    let t = Trio::new().await;
    let payloads = async || {
        let secrets = t.hub.list("v1", "Secret").await;
        secrets.iter().filter(|secret| secret["type"] == "fleetcast.io/manifests").count()
    };
    let apply = async |words: &str, password: &str| {
        t.cli_apply(
            &format!("{words} --wait"),
            &[&secret(words.split(' ').next().unwrap(), json!({"password": password}))],
        )
        .await
        .succeeds()
    };
    apply("web --all", "1").await;
    apply("web --all", "2").await;
    // A Work keeps no history, so its first payload shows that the manager has collected.
    apply("single --cluster a", "1").await;
    apply("single --cluster a", "2").await;
    eventually("the Work's first payload to go", payloads, |count| *count == 3).await;
    t.cli("rollback web --wait").await.succeeds();
    assert_eq!(t.c.read(&secret("web", json!({}))).await["data"]["password"], "MQ==");

    t.edit_set(json!({"revisionHistoryLimit": 0})).await;
    eventually("the payload of revision 2 to go", payloads, |count| *count == 2).await;
}

#[tokio::test]
async fn a_revision_does_not_show_an_inline_secret_and_still_restores_it() {
    let t = Trio::new().await;
    let login = |password: &str| secret("login", json!({"password": password}));
    t.create_set(template(&[login("hunter2")])).await;
    t.wait_reason("RolledOut", "Complete").await;
    let failing = annotated(settings("2"), "fleetcast.io/failed-when", "true");
    // Like `kubectl replace`, this drops the set's key.
    let edit = merged(template(&[login("other"), failing]), json!({"rollout": {"onFailure": "RollBack"}}));
    t.hub.patch(&set(), json!({"metadata": {"annotations": null}, "spec": edit})).await;
    t.wait_reason("RolledOut", "RolledBack").await;
    t.a.wait_gone(&settings("")).await;
    assert_eq!(t.a.read(&login("")).await["data"]["password"], "aHVudGVyMg==");
    assert!(!json!(t.stored_revisions().await).to_string().contains("hunter2"));

    t.cli("rollback web --wait").await.succeeds();
    assert_eq!(t.hub.read(&set()).await["spec"]["template"]["manifests"], json!([login("hunter2")]));
}

#[tokio::test]
async fn while_a_revision_cannot_be_recorded_no_member_gets_it_and_a_suspension_still_does() {
    let t = Trio::delivered().await;
    let squatter = merged(reference("apps/v1", "ControllerRevision", "web-2"), json!({"revision": 1, "data": {}}));
    t.hub.create(&squatter).await;
    t.edit_set(template(&[settings("2")])).await;
    let set = t.wait_reason("RolledOut", "Blocked").await;
    assert!(message(&set, "RolledOut").contains("has the name of revision 2; delete it"), "{set}");
    t.suspend_set(json!("true")).await;
    t.wait_reason("Suspended", "Suspended").await;
    assert_eq!(versions(&t).await, "1 1 1");

    t.hub.delete(&squatter).await;
    t.wait_reason("RolledOut", "Complete").await;
    assert_eq!(versions(&t).await, "2 2 2");
}

#[tokio::test]
async fn lost_revisions_change_no_member_and_their_numbers_do_not_come_again() {
    let t = Trio::delivered().await;
    t.edit_set(template(&[settings("2")])).await;
    t.wait_reason("RolledOut", "Complete").await;
    t.manager.kill();
    for revision in t.stored_revisions().await {
        t.hub.delete(&revision).await;
    }
    t.hub.patch_status(&set(), json!({"revision": null})).await;
    let mark = t.mark();
    t.start_manager().await;
    assert_eq!(t.assert_revisions_hold("3 3 3").await["status"]["stableRevision"], 3);
    assert_eq!(mark.writes_to("a"), []);
}

#[tokio::test]
async fn a_failure_halts_if_the_payload_of_the_stable_revision_has_been_replaced() {
    let t = Trio::new().await;
    let first = t.hub.create(&payload("bundle", &json!([settings("1")]).to_string())).await;
    t.create_set(json!({"template": manifests_from("bundle"), "rollout": {"onFailure": "RollBack"}})).await;
    t.wait_reason("RolledOut", "Complete").await;
    t.hub.delete(&first).await;
    let failing = annotated(settings("2"), "fleetcast.io/failed-when", "true");
    t.hub.create(&payload("bundle", &json!([failing]).to_string())).await;
    let set = t.wait_reason("RolledOut", "Halted").await;
    assert!(message(&set, "RolledOut").contains("it cannot be rolled back"), "{set}");
    assert_eq!(versions(&t).await, "2 1 1");
}

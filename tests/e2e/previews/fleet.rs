//! A preview of a WorkSet: members, stages, revisions, and the life of the Preview itself.

use serde_json::{Value, json};

use super::{actions, change_of, result_for};
use crate::harness::payloads::payload;
use crate::harness::*;

async fn label(t: &Fixture, member: &str, labels: Value) {
    t.hub.patch(&member_cluster(member), json!({"metadata": {"labels": labels}})).await;
}

#[tokio::test]
async fn members_with_one_diff_are_shown_once_with_who_joins_and_leaves_and_the_order_of_the_stages() {
    let t = Fixture::builder().two_members().start().await;
    label(&t, "a", json!({"old": "yes", "wave": "2"})).await;
    label(&t, "b", json!({"new": "yes", "wave": "1"})).await;
    let (settings, claim) = (config_map("settings", json!({"mode": "slow"})), volume_claim("data"));
    let uninstall = annotated(config_map("uninstall", json!({})), "helm.sh/hook", "pre-delete");
    let shown = t.cli_diff("web --all", &[&settings]).await;
    assert!(shown.stdout.starts_with("a, b (2 members), joining:\n+ create ConfigMap"), "{}", shown.stdout);
    assert!(shown.stdout.contains("+       mode: slow") && shown.code == Some(1), "{shown:#?}");

    t.cli_apply("web -l old", &[&settings, &claim, &uninstall]).await.succeeds();
    t.wait_condition(&t.work_of_set("web").await, "Applied", "True").await;
    let diff = t.diff("web -l new --order-by-label wave", &[&settings], 1).await;
    assert_eq!([&result_for(&diff, "a")["membership"], &result_for(&diff, "b")["membership"]], ["Leave", "Join"]);
    let mut on_a = actions(&diff, "a");
    on_a[1..].sort();
    assert_eq!(on_a, ["RunHook ConfigMap/uninstall", "Orphan PersistentVolumeClaim/data", "Prune ConfigMap/settings"]);
    assert_eq!(actions(&diff, "b"), ["Create ConfigMap/settings"]);
    assert_eq!([&diff["stages"][0]["clusters"], &diff["stages"][1]["clusters"]], [&json!(["b"]), &json!(["a"])]);

    let nowhere = t.diff("web -l typo", &[&settings], 0).await;
    assert!(nowhere["warnings"].to_string().contains("matches no member"), "{nowhere}");
}

#[tokio::test]
async fn a_missing_value_fails_its_member_and_an_unreachable_member_is_not_checked() {
    let t = Fixture::builder().two_members().flags(&["--unreachable-after=1s"]).start().await;
    t.hub.patch(&member_cluster("a"), json!({"spec": {"values": {"host": "a.example.com"}}})).await;
    let settings = config_map("settings", json!({"host": "${{ values.host }}"}));
    let diff = t.diff("web --all --substitute", &[&settings], 2).await;
    assert_eq!(change_of(&diff, &settings)["fields"][0]["after"], json!({"host": "a.example.com"}));
    assert!(result_for(&diff, "b")["error"].to_string().contains("values.host is not set"), "{diff:#}");

    t.b().relay.cut();
    let diff = t.diff("web --all --set host=any", &[&settings], 3).await;
    assert!(result_for(&diff, "b")["notChecked"].is_string(), "{diff:#}");
    assert_eq!(actions(&diff, "a"), ["Create ConfigMap/settings"]);
}

#[tokio::test]
async fn a_diff_of_a_revision_shows_what_a_rollback_would_change() {
    let t = Fixture::new().await;
    let settings = |mode| config_map("settings", json!({"mode": mode}));
    t.cli_apply("web --all --wait", &[&settings("slow"), &secret("login", json!({"word": "one"}))]).await.succeeds();
    t.cli_apply("web --all --wait", &[&settings("fast")]).await.succeeds();
    let back = t.cli("diff web --revision 1").await;
    for line in ["-     data.mode: fast", "+     data.mode: slow", "+     data.word: (masked)"] {
        assert!(back.stdout.lines().any(|found| found == line) && back.code == Some(1), "{line}: {back:#?}");
    }
    t.cli("diff web --revision 2").await.succeeds();
    for (words, why) in [("--revision 9", "no revision 9"), ("--revision 1 --set a=1", "cannot be used with")] {
        let ran = t.cli(&format!("diff web {words}")).await;
        assert!(ran.code == Some(2) && ran.stderr.contains(why), "{ran:#?}");
    }
}

#[tokio::test]
async fn a_preview_that_nobody_collects_is_answered_and_then_deleted_with_its_payload() {
    let t = Fixture::builder().manager_stopped().start().await;
    let stored =
        payload("preview.fleetcast.io-left", &json!([secret("login", json!({"word": "hunter2"}))]).to_string());
    let stored = merged(stored, json!({"metadata": {"labels": {"fleetcast.io/payload": "true"}}}));
    t.hub.create(&stored).await;
    let sources = json!([{"secretRef": {"name": stored["metadata"]["name"]}}]);
    let spec =
        json!({"name": "web", "work": {"cluster": "a", "defaultNamespace": t.namespace, "manifestsFrom": sources}});
    let preview = merged(reference("fleetcast.io/v1alpha1", "Preview", "left"), json!({"spec": spec}));
    t.hub.create(&preview).await;

    let unanswered = t.cli_diff("web --cluster a --timeout 1s", &[&config_map("any", json!({}))]).await;
    assert!(unanswered.code == Some(2) && unanswered.stderr.contains("has not answered"), "{unanswered:#?}");
    assert_eq!(t.hub.list("fleetcast.io/v1alpha1", "Preview").await.len(), 1);

    t.start_manager().await;
    let answered = t.hub.wait(&preview, "to be answered", |found| found["status"].is_object()).await;
    assert_eq!(actions(&answered["status"], "a"), ["Create Secret/login"]);
    assert!(!answered.to_string().contains("hunter2") && !answered.to_string().contains("aHVudGVy"), "{answered}");
    t.hub.wait_gone(&preview).await;
    t.hub.wait_gone(&stored).await;
}

#[tokio::test]
async fn a_result_that_is_too_large_for_the_hub_loses_detail_and_keeps_its_removals() {
    let t = Fixture::new().await;
    t.deliver("web", &[&config_map("old", json!({}))]).await;
    let large = Vec::from_iter((0..30).map(|n| config_map(&format!("large-{n}"), json!({"text": "x".repeat(50_000)}))));
    let diff = t.diff("web --cluster a", &Vec::from_iter(&large), 1).await;
    assert_eq!((&diff["trimmed"], &result_for(&diff, "a")["summary"]["changes"]), (&json!(true), &json!(31)));
    assert_eq!(actions(&diff, "a").last().unwrap(), "Prune ConfigMap/old");
}

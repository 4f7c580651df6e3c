//! `fleetcast pause` and `unpause`.

use super::*;

async fn hot_fix(site: &Site) {
    site.patch(&settings(""), json!({"data": {"version": "fixed"}})).await;
}

async fn wait_versions(t: &Trio, expected: &str) {
    eventually("the versions", async || versions(t).await, |found| found == expected).await;
    t.settle().await;
    assert_eq!(versions(t).await, expected);
}

#[tokio::test]
async fn a_hot_fix_stays_on_a_paused_set_or_member() {
    let t = Trio::delivered().await;
    t.cli("pause web --cluster d").await.fails_with("it has Works on a, b, c");
    t.cli("pause web --cluster a").await.succeeds();
    t.cli("pause web").await.succeeds();
    t.wait_reason("RolledOut", "Paused").await;
    t.settle().await;
    hot_fix(&t.a).await;
    hot_fix(t.b()).await;
    t.restart_manager().await;
    wait_versions(&t, "fixed fixed 1").await;

    let ran = t.cli("unpause web").await.succeeds();
    assert!(ran.stderr.contains("it stays paused on a"), "{ran:?}");
    wait_versions(&t, "fixed 1 1").await;
    t.edit_set(merged(template(&[settings("2")]), json!({"rollout": canary_then_prod(json!({}), json!({}))}))).await;
    t.assert_revisions_hold("1 1 1").await;
    t.cli("unpause web --cluster a").await.succeeds();
    wait_versions(&t, "2 2 2").await;
}

#[tokio::test]
async fn a_pause_with_a_duration_ends_by_itself() {
    let t = Trio::delivered().await;
    t.edit_set(json!({"rollout": {}})).await;
    let other = config_map("other", json!({"version": "1"}));
    t.deliver("single", &[&other]).await;
    for subject in ["web", "web --cluster b", "single"] {
        t.cli(&format!("pause {subject} --for 1h")).await.succeeds();
    }
    assert!(t.cli("status web").await.stdout.contains("Delivery is paused until 2"));
    t.settle().await;
    t.a.delete(&other).await;
    t.edit_set(template(&[settings("2")])).await;
    wait_versions(&t, "1 1 1").await;
    assert_eq!(t.a.get(&other).await, None);

    let soon = (jiff::Timestamp::now() + jiff::SignedDuration::from_secs(2)).to_string();
    t.hub.patch(&set(), json!({"metadata": {"annotations": {"fleetcast.io/paused": soon}}})).await;
    wait_versions(&t, "2 1 2").await;
    t.cli("pause web --cluster b --for 2s").await.succeeds();
    wait_versions(&t, "2 2 2").await;
    t.cli("pause single --for 2s").await.succeeds();
    t.a.wait_exists(&other).await;
}

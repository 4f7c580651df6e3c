//! What the command line says while no manager is running.

use serde_json::json;

use crate::harness::{Fixture, config_map, eventually};

const ELECTED: [&str; 4] = [
    "--leader-elect=true",
    "--leader-elect-lease-duration=6s",
    "--leader-elect-renew-deadline=5s",
    "--leader-elect-retry-period=500ms",
];
const NO_MANAGER: &str = "no manager is running";

async fn wait_stale(t: &Fixture, is_stale: bool) {
    let status = async || t.cli("status").await.succeeds().stdout;
    eventually("what status says of the manager", status, |shown| shown.contains(NO_MANAGER) == is_stale).await;
}

#[tokio::test]
async fn a_status_is_stale_and_ends_no_wait_until_a_manager_runs_again() {
    let t = Fixture::builder().flags(&ELECTED).start().await;
    let settings = config_map("settings", json!({}));
    t.cli_apply("web --cluster a --wait", &[&settings]).await.succeeds();
    wait_stale(&t, false).await;

    t.manager.kill();
    wait_stale(&t, true).await;
    let detail = t.cli("status web").await.succeeds().stdout;
    assert!(detail.starts_with("Stale:") && detail.contains("the status is stale"), "{detail}");
    let json = t.cli("status web -o json").await.succeeds();
    assert!(json.stderr.contains(NO_MANAGER) && json.stdout.starts_with('{'), "{json:#?}");
    t.cli_apply("web --cluster a --wait --timeout 3s", &[&settings]).await.fails_with(NO_MANAGER);

    let (waited, ()) = tokio::join!(t.cli("resume web --wait"), t.start_manager());
    waited.succeeds();
    wait_stale(&t, false).await;
}

#[tokio::test]
async fn a_manager_without_election_is_not_taken_for_the_one_that_left_its_lease() {
    let t = Fixture::builder().flags(&ELECTED).start().await;
    let settings = config_map("settings", json!({}));
    t.cli_apply("web --cluster a --wait", &[&settings]).await.succeeds();
    t.manager.terminate().await;
    wait_stale(&t, true).await;

    t.manager.set_flags(&["--leader-elect=false"]);
    t.start_manager().await;
    t.cli_apply("web --cluster a --wait", &[&settings]).await.succeeds();
    wait_stale(&t, false).await;
    t.assert_quiet_across_restart().await;

    t.manager.set_flags(&ELECTED);
    t.restart_manager().await;
    t.settle().await;
    t.manager.terminate().await;
    wait_stale(&t, true).await;
}

/// In pull mode the manager runs on, in a member that has lost its way to the hub.
#[tokio::test]
async fn a_status_is_stale_while_its_manager_cannot_reach_the_hub() {
    let t = Fixture::builder().flags(&ELECTED).start().await;
    t.cli_apply("web --all --wait", &[&config_map("settings", json!({}))]).await.succeeds();
    t.hub.relay.cut();
    wait_stale(&t, true).await;
    t.cli("resume web --wait --timeout 3s").await.fails_with(NO_MANAGER);
    t.hub.relay.restore();
    wait_stale(&t, false).await;
}

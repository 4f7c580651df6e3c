//! The guide's hours depend on when the test runs, so the test replaces them with hours that are over.

use fleetcast_actors::api::annotations::{AWAKE, AWAKE_UNTIL};
use serde_json::json;

use super::{steps, terminal};
use crate::harness::{self, Fixture, ON_SUSPEND, condition, deployment, member_cluster, workload};
use crate::suspend_environments::asleep_now;

#[tokio::test]
async fn staging_stops_by_hand_and_by_its_schedule_and_wakes_for_a_while() {
    let [exempt, suspend, resume, schedule, work_late, unschedule] = &steps("stop-staging-at-night.md");
    let t = Fixture::builder().controllers().start().await;
    let mut terminal = terminal(&[("hub", &t.hub)]).await;
    let (member, web, cni) = (member_cluster("a"), deployment("web", 2), workload("DaemonSet", "cni"));
    t.hub.patch(&member, json!({"metadata": {"labels": {"env": "staging"}}})).await;
    t.cli_apply("web --all --wait", &[&web]).await.succeeds();
    t.cli_apply("cni --all --wait", &[&cni]).await.succeeds();
    let pods =
        async || (t.a.census(&web).await.values().sum::<usize>(), t.a.census(&cni).await.values().sum::<usize>());

    terminal.enter(exempt).await;
    let (work, cni_work) = (t.work_of_set("web").await, t.work_of_set("cni").await);
    t.hub
        .wait(&harness::work(&cni_work), "to be exempt", |work| work["metadata"]["annotations"][ON_SUSPEND] == "Ignore")
        .await;
    let printed = terminal.enter(suspend).await.stderr;
    assert!(printed.contains("suspended: 1 Work; exempt or kept awake: 1 Work"), "{printed}");
    assert_eq!(pods().await, (0, 2));
    t.cli_apply("web --all --wait", &[&web]).await.succeeds();
    terminal.enter(resume).await;
    assert_eq!(pods().await, (2, 2));

    terminal.enter(schedule).await;
    let hours = t.hub.read(&member).await["metadata"]["annotations"][AWAKE].take();
    assert!(
        fleetcast_actors::MemberConfig::from(t.a.cluster.admin().config().unwrap())
            .awake(hours.as_str().unwrap())
            .is_ok()
    );
    t.hub.patch(&member, json!({"metadata": {"annotations": {AWAKE: asleep_now()}}})).await;
    t.wait_state(&work, "Suspended").await;
    terminal.enter(work_late).await;
    assert_eq!(pods().await, (2, 2));

    t.hub.patch(&member, json!({"metadata": {"annotations": {AWAKE_UNTIL: null}}})).await;
    t.wait_state(&work, "Suspended").await;
    terminal.enter(unschedule).await;
    let resumed = t.wait_condition(&work, "Ready", "True").await;
    assert_eq!(condition(&resumed, "Suspended")["reason"], "Running");
}

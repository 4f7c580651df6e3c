//! A set with so many members that it plans most steps of a rollout for only a few of them.

use super::*;

const MEMBERS: usize = 18;

fn name(number: usize) -> String {
    format!("m{number:02}")
}

/// The members share one namespace of one server, so each has a Deployment of its own name.
fn release_for_each(version: &str) -> Value {
    let mut web = deployment("web", 1);
    web["metadata"] = json!({"name": "${{ cluster.name }}"});
    web["spec"]["template"]["metadata"]["annotations"] = json!({"version": version});
    json!({"template": {"values": {}, "manifests": [web]}})
}

fn version(live: &Value) -> &str {
    text(&live["spec"]["template"]["metadata"]["annotations"]["version"])
}

async fn arrival(t: &Trio, member: usize, expected: &str) -> Value {
    t.a.wait(&deployment(&name(member), 1), "to be updated", |live| version(live) == expected).await
}

/// The version of each member, such as `221111`.
async fn all_versions(t: &Trio) -> String {
    t.a.list("apps/v1", "Deployment").await.iter().map(version).collect()
}

#[tokio::test]
async fn a_long_rollout_keeps_its_order_and_limit_and_stops_at_a_failure() {
    let t = Trio::new().await;
    for member in (0..MEMBERS).map(name) {
        t.register(&member, &t.a.manager_access()).await;
        t.label(&member, json!({"env": "large"})).await;
    }
    for member in (0..MEMBERS).map(name) {
        t.wait_member_ready(&member, "True").await;
    }
    t.create_set(merged(release_for_each("1"), json!({"clusterSelector": {"matchLabels": {"env": "large"}}}))).await;
    for member in 0..MEMBERS {
        t.a.mark_ready(&arrival(&t, member, "1").await).await;
    }
    t.wait_reason("RolledOut", "Complete").await;

    let rollout = json!({"stages": [{"name": "all", "clusterSelector": {}, "maxConcurrent": 2}]});
    t.edit_set(merged(release_for_each("2"), json!({"rollout": rollout}))).await;
    let up_to = |updated: usize| "2".repeat(updated) + &"1".repeat(MEMBERS - updated);
    // The first member stays unready, and so keeps one of the two slots.
    for member in 1..12 {
        let live = arrival(&t, member, "2").await;
        arrival(&t, 0, "2").await;
        assert_eq!(all_versions(&t).await, up_to(member + 1));
        t.a.mark_ready(&live).await;
    }
    let last = arrival(&t, 12, "2").await;
    t.wait_set("to count the progress", |set| set["status"]["summary"]["ready"] == 11).await;

    // A member that has been done for long is not among the few.
    let early = t.a.read(&deployment(&name(5), 1)).await;
    let stuck = json!({"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"});
    t.a.patch_status(&early, json!({"updatedReplicas": 0, "conditions": [stuck]})).await;
    t.wait_set("to see the failure", |set| stages(set) == "all=Failed").await;
    t.a.mark_ready(&last).await;
    t.settle().await;
    assert_eq!(all_versions(&t).await, up_to(13));
}

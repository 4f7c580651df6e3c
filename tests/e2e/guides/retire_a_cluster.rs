//! Three members leave, each in a different way. They share one cluster, where each member has a Deployment with its
//! own name.

use serde_json::Value;

use super::{owner, steps, terminal, uids};
use crate::cli_join::Account;
use crate::harness::{Fixture, deployment, work};

#[tokio::test]
async fn each_way_leaves_the_workloads_that_it_promises_and_ends_the_token() {
    let [drain, keep, abandon, revoke] = &steps("retire-a-cluster.md");
    let t = Fixture::builder().controllers().start().await;
    let mut terminal = terminal(&[("hub", &t.hub), ("east", &t.a), ("west", &t.a), ("north", &t.a)]).await;
    let mut accounts = Vec::new();
    for name in ["east", "west", "north"] {
        terminal.enter(&format!("fleetcast join {name} --wait")).await;
        t.cli_apply(&format!("{name} --cluster {name} --wait"), &[&deployment(name, 1)]).await.succeeds();
        accounts.push(Account::of(&t.hub, name, &t.a).await);
    }
    let workloads = async || uids(&t.a, &[("apps/v1", "Deployment"), ("v1", "Pod")]).await;
    let mut expected = workloads().await;
    expected.retain(|name, _| !name.contains("/east"));
    assert_eq!(expected.len(), 4);

    terminal.enter(drain).await;
    assert_eq!(workloads().await, expected);
    terminal.enter(keep).await;
    assert_eq!(owner(&t.a.read(&deployment("west", 1)).await), "");

    assert!(terminal.enter(abandon).await.stderr.contains(&format!("--revoke {}", accounts[2].name)));
    t.hub.read(&work("north")).await;
    terminal.enter("fleetcast delete north --wait").await;
    accounts[2].assert_valid().await;
    terminal.export("ACCOUNT", &accounts[2].name);
    terminal.enter(revoke).await;

    for account in &accounts {
        account.assert_revoked().await;
    }
    assert_eq!(workloads().await, expected);
    assert_eq!(t.hub.list("fleetcast.io/v1alpha1", "Work").await, [] as [Value; 0]);
}

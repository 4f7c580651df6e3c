//! A member is joined, gets another address and a bundle, and then a new token.

use serde_json::json;

use super::{steps, terminal};
use crate::cli_join::Account;
use crate::harness::{Fixture, config_map, merged};

#[tokio::test]
async fn a_joined_member_is_reached_at_the_given_address_before_and_after_its_token_is_rotated() {
    let [join, set_address, deliver, rotate] = &steps("join-real-clusters.md");
    let t = Fixture::builder().controllers().start().await;
    let mut terminal = terminal(&[("hub", &t.hub), ("east", &t.a)]).await;
    let relay = t.a.cluster.relay().unwrap();
    let address = t.a.cluster.admin().via(&relay).url();
    terminal.export("EAST_URL", &address);
    let settings = |mode: &str| {
        merged(config_map("settings", json!({"mode": mode})), json!({"metadata": {"namespace": t.namespace}}))
    };

    assert!(terminal.enter(join).await.stderr.contains("membercluster/east is ready"));
    assert!(terminal.enter(set_address).await.stdout.contains(&address));
    terminal.write("web/settings.yaml", settings("slow"));
    terminal.enter(deliver).await;
    assert_eq!(t.a.read(&settings("")).await["data"]["mode"], "slow");

    let old = Account::of(&t.hub, "east", &t.a).await;
    terminal.enter(rotate).await;
    old.wait_status("GET", "/api/v1/namespaces/kube-system", 401).await;
    terminal.write("web/settings.yaml", settings("fast"));
    terminal.enter(deliver).await;
    assert_eq!(t.a.read(&settings("")).await["data"]["mode"], "fast");
}

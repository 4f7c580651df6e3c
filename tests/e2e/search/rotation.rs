//! New credentials for a member, with no restart.

use fleetcast_actors::sandbox::Access;
use serde_json::json;

use super::Search;
use crate::harness::*;

impl Search {
    async fn token_of(&self, account: &str) -> Access {
        self.a.create(&reference("v1", "ServiceAccount", account)).await;
        let subject = json!({"kind": "ServiceAccount", "namespace": self.namespace, "name": account});
        self.a
            .create(&role_binding("ClusterRoleBinding", account, &rbac("ClusterRole", "cluster-admin"), subject))
            .await;
        self.a.cluster.service_account(&self.namespace, account).await.unwrap().via(&self.a.relay)
    }

    /// Shows that an edit reaches the member, and that a change on the member appears in the status and in search.
    async fn assert_all_flows(&self, round: u32) {
        let web = deployment("web", round);
        self.edit_work("web", json!({"manifests": [web]})).await;
        self.a.wait(&web, "to be edited", |live| live["spec"]["replicas"] == round).await;
        self.a.mark_ready(&web).await;
        self.wait_condition("web", "Ready", "True").await;
        self.a.create(&config_map(&format!("round-{round}"), json!({}))).await;
        self.admin().await.wait_code(&format!("{}/round-{round}", self.path("configmaps")), 200).await;
    }
}

#[tokio::test]
async fn a_new_token_and_then_a_new_certificate_and_ca_restore_apply_status_and_search() {
    let t = Search::start(Fixture::builder().private().manager_stopped().start().await).await;
    t.restart_with(&["--unreachable-after=3s"]).await;
    t.register("a", &t.token_of("first").await).await;
    t.deliver("web", &[&deployment("web", 0)]).await;
    t.serve(&[t.here("v1", "ConfigMap")]).await;
    t.assert_all_flows(1).await;

    t.a.delete(&reference("v1", "ServiceAccount", "first")).await;
    t.a.relay.drop_connections();
    t.wait_member("a", "Unauthorized", "").await;
    t.wait_condition("web", "Ready", "Unknown").await;
    t.wait_reason("main", "Stale").await;
    t.register("a", &t.token_of("second").await).await;
    t.assert_all_flows(2).await;

    t.a.cluster.restart_with_new_ca().await.unwrap();
    t.a.reconnect();
    t.hub.wait(&member_cluster("a"), "to blame TLS", |a| says(condition(a, "Ready"), "TLS failed")).await;
    t.register("a", &t.a.manager_access()).await;
    t.assert_all_flows(3).await;
    t.wait_member("a", "Connected", "").await;
}

//! MemberClusters on a fixture's hub.

use fleetcast_actors::sandbox::Cluster;
use serde_json::Value;

use super::manifests::member_cluster;
use super::{Fixture, Site, condition, says};

impl Fixture {
    /// Registers `cluster` as one more member. [`Fixture::members`] leaves this member out, and so do marks and
    /// barriers.
    pub async fn add_member(&self, name: &str, cluster: Cluster) -> Site {
        let site = Site::open(cluster, &self.namespace).await;
        site.grant("cluster-admin").await;
        self.register(name, &site.manager_access()).await;
        site
    }

    /// Waits until the member's Ready condition has this reason, and `words` in its message. Returns the member.
    pub async fn wait_member(&self, name: &str, reason: &str, words: &str) -> Value {
        let what = format!("to be {reason} and say {words:?}");
        self.wait_ready_condition(name, &what, |ready| ready["reason"] == reason && says(ready, words)).await
    }

    /// Waits until the member's Ready condition has this status, for whatever reason.
    pub async fn wait_member_ready(&self, name: &str, status: &str) {
        self.wait_ready_condition(name, &format!("to have Ready={status}"), |ready| ready["status"] == status).await;
    }

    async fn wait_ready_condition(&self, name: &str, what: &str, accept: impl Fn(&Value) -> bool) -> Value {
        let holds = |member: &Value| {
            let ready = condition(member, "Ready");
            accept(ready) && ready["observedGeneration"] == member["metadata"]["generation"]
        };
        self.hub.wait(&member_cluster(name), what, holds).await
    }
}

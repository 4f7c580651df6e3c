//! The servers that all tests share. They start on first use and end with the test process.

use fleetcast_actors::api;
use fleetcast_actors::sandbox::{Cluster, ClusterOptions, Sandbox, SandboxBuilder};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::chart::{RightsCheck, manager_rules};
use super::{Site, merged, reference};

const MANAGER_ROLE: &str = "fleetcast";

/// Clusters `hub`, `a` and `b`. No test may freeze, restart or break them.
pub async fn shared_sandbox() -> &'static Sandbox {
    static SANDBOX: OnceCell<Sandbox> = OnceCell::const_new();
    SANDBOX.get_or_init(|| start(Sandbox::builder().cluster("hub").cluster("a").cluster("b"))).await
}

/// A shared cluster with the controller manager.
pub async fn shared_workloads() -> &'static Cluster {
    static CLUSTER: OnceCell<Cluster> = OnceCell::const_new();
    let add = async || {
        let options = ClusterOptions::new("workloads").controllers();
        shared_sandbox().await.add_cluster(options).await.expect("start the cluster with controllers")
    };
    CLUSTER.get_or_init(add).await
}

/// A shared cluster on which Jobs finish.
pub(super) async fn shared_simulation() -> &'static Cluster {
    static CLUSTER: OnceCell<Cluster> = OnceCell::const_new();
    let add = async || {
        let options = ClusterOptions::new("simulation").simulate();
        shared_sandbox().await.add_cluster(options).await.expect("start the cluster on which Jobs finish")
    };
    CLUSTER.get_or_init(add).await
}

/// Starts a sandbox, and installs the CRDs and the admission policy on its cluster `hub`.
pub(super) async fn start(builder: SandboxBuilder) -> Sandbox {
    let sandbox = builder.start().await.expect("start the sandbox");
    let hub = Site::open(sandbox.cluster("hub").expect("a hub"), "default").await;
    let (policy, binding) = api::admission_policy();
    hub.create(&json!(policy)).await;
    hub.create(&json!(binding)).await;
    for crd in api::crds() {
        hub.install(&json!(crd)).await;
    }
    sandbox
}

/// Grants the site's user the chart's rights on the hub. Keep the result for as long as its manager runs.
pub async fn grant_manager_rights(hub: &Site) -> RightsCheck {
    const RBAC: &str = "rbac.authorization.k8s.io/v1";
    let built_in = async |binding: &Value| {
        let metadata = json!({"name": binding["roleRef"]["name"], "namespace": binding["metadata"]["namespace"]});
        hub.wait_exists(&json!({"apiVersion": RBAC, "kind": binding["roleRef"]["kind"], "metadata": metadata})).await
    };
    let rules = manager_rules(built_in).await;
    hub.apply("tests", &merged(reference(RBAC, "ClusterRole", MANAGER_ROLE), json!({"rules": rules}))).await;
    hub.grant(MANAGER_ROLE).await;
    RightsCheck { requests: hub.audit(), rules }
}

//! The servers that all tests share. They start on first use and end with the test process.

use fleetcast_actors::api;
use fleetcast_actors::sandbox::{Access, Cluster, ClusterOptions, Sandbox, SandboxBuilder};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::{Site, condition};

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

/// Starts a sandbox, and installs the CRDs on its cluster `hub`.
pub(super) async fn start(builder: SandboxBuilder) -> Sandbox {
    let sandbox = builder.start().await.expect("start the sandbox");
    let hub = Site::open(sandbox.cluster("hub").expect("a hub"), "default").await;
    let crds: Vec<Value> = api::crds().iter().map(|crd| json!(crd)).collect();
    for crd in &crds {
        hub.create(crd).await;
    }
    for crd in &crds {
        hub.wait(crd, "to be established", |crd| condition(crd, "Established")["status"] == "True").await;
    }
    sandbox
}

/// Grants the manager its rights on the hub. Returns its user name and its credentials.
pub(super) async fn grant_manager_rights(hub: &Site) -> (String, Access) {
    let read = ["get", "list", "watch"];
    let role = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {"name": MANAGER_ROLE},
        "rules": [
            {"apiGroups": ["fleetcast.io"], "resources": ["*"], "verbs": ["*"]},
            {"apiGroups": [""], "resources": ["secrets", "namespaces", "configmaps"], "verbs": read},
            {"apiGroups": [""], "resources": ["secrets"], "verbs": ["delete"]},
            {"apiGroups": ["apiextensions.k8s.io"], "resources": ["customresourcedefinitions"], "verbs": read},
            {"apiGroups": ["", "events.k8s.io"], "resources": ["events"], "verbs": ["create", "patch"]},
            {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["*"]},
            {"apiGroups": ["authentication.k8s.io"], "resources": ["tokenreviews"], "verbs": ["create"]},
            {"apiGroups": ["authorization.k8s.io"], "resources": ["subjectaccessreviews"], "verbs": ["create"]},
        ],
    });
    hub.apply("tests", &role).await;
    hub.grant(MANAGER_ROLE).await;
    (hub.user.clone(), hub.cluster.user(&hub.user, &[]).expect("issue a certificate"))
}

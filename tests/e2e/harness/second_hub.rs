//! Another hub with default flags and the fixture's namespace, which shares the fixture's members.

use fleetcast_actors::api;
use fleetcast_actors::sandbox::{Cluster, Sandbox};
use serde_json::json;

use super::chart::RightsCheck;
use super::manifests::{member_cluster, merged, secret};
use super::{Fixture, Manager, Site, grant_manager_rights};

pub struct SecondHub {
    pub manager: Manager,
    pub site: Site,
    _rights: RightsCheck,
}

impl SecondHub {
    /// Adds a cluster with the CRDs. Any number of second hubs can share that cluster.
    pub async fn add_cluster(sandbox: &Sandbox) -> Cluster {
        let cluster = sandbox.add_cluster("second-hub").await.expect("start a cluster");
        let site = Site::open(cluster.clone(), "default").await;
        for crd in api::crds() {
            site.install(&json!(crd)).await;
        }
        cluster
    }

    /// Its manager reaches the members as their administrator, and through no relay.
    pub async fn start(t: &Fixture, cluster: Cluster, members: &[(&str, &Site)]) -> Self {
        let site = Site::open(cluster, &t.namespace).await;
        let rights = grant_manager_rights(&site).await;
        for (name, member) in members {
            let kubeconfig = member.cluster.admin().yaml().expect("write a kubeconfig");
            site.create(&secret(name, json!({"kubeconfig": kubeconfig}))).await;
            site.create(&merged(member_cluster(name), json!({"spec": {"secretRef": {"name": name}}}))).await;
        }
        let manager =
            Manager::new(t.sandbox(), &format!("{}-second", t.namespace), &site.manager_access(), &t.namespace);
        manager.spawn(t.sandbox()).await;
        Self { manager, site, _rights: rights }
    }
}

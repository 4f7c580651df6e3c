//! The chart's roles on a hub, and a user for each.

use fleetcast_actors::sandbox::Access;
use serde_json::json;

use super::request::{Target, Verb};
use crate::harness::chart::{documents, render};
use crate::harness::{Site, eventually, rbac, role_binding, secret, work};

pub const ROLES: [&str; 3] = ["fleetcast-view", "fleetcast-edit", "fleetcast-admin"];

/// Each has one role, in one hub namespace.
pub struct Users {
    pub view: Access,
    pub edit: Access,
    pub admin: Access,
}

/// Installs the roles and their admission policy, as the chart renders them.
pub async fn install_roles(hub: &Site) {
    for object in documents(&render("crds.install=false").await) {
        if ROLES.iter().chain(&["fleetcast-preview"]).any(|role| object["metadata"]["name"] == *role) {
            hub.apply("tests", &object).await;
        }
    }
}

impl Users {
    /// Installs the roles, and binds each to a new user in the site's namespace.
    pub async fn bind(hub: &Site) -> Self {
        install_roles(hub).await;
        let [view, edit, admin] = ROLES;
        let users = Self { view: bind(hub, view).await, edit: bind(hub, edit).await, admin: bind(hub, admin).await };
        users.wait_in_force(hub).await;
        users
    }

    /// In the order of [`ROLES`].
    pub fn each(&self) -> [&Access; 3] {
        [&self.view, &self.edit, &self.admin]
    }

    /// The API server learns of bindings and policies through watches.
    pub async fn wait_in_force(&self, hub: &Site) {
        let works = Target::new(hub, "works", work("any"));
        for user in self.each() {
            let client = user.client().expect("create a client");
            eventually("the binding to hold", async || works.send(&client, Verb::List).await.0, |code| *code == 200)
                .await;
        }
        let (opaque, client) =
            (Target::new(hub, "secrets", secret("any", json!({}))), self.edit.client().expect("create a client"));
        let create = async || opaque.send(&client, Verb::Create).await.1;
        eventually("the policy to hold", create, |reply| reply.contains("may create only the Secrets")).await;
    }
}

/// A new user with this ClusterRole in the site's namespace.
pub async fn bind(hub: &Site, role: &str) -> Access {
    let user = format!("{role}-in-{}", hub.namespace);
    let subject = json!({"kind": "User", "name": user});
    hub.create(&role_binding("RoleBinding", &user, &rbac("ClusterRole", role), subject)).await;
    hub.cluster.user(&user, &[]).expect("issue a certificate")
}

//! Keeps a ResourceQuota named `team` in each Namespace that has the label `team`, on every member, until you press
//! Ctrl-C.
//!
//! ```sh
//! cargo run --example fleet_controller -- east=east.kubeconfig west=west.kubeconfig
//! ```

use std::{error::Error, sync::Arc};

use fleetcast_actors::{
    Cluster, Controller, Fleet, MemberConfig, Objects,
    k8s_openapi::api::core::v1::{Namespace, ResourceQuota},
    kube::{
        Api, Resource, ResourceExt,
        api::{Patch, PatchParams},
        core::Expression,
        runtime::controller::Action,
    },
    serde_json::json,
};

async fn reconcile(cluster: Cluster, namespace: Arc<Namespace>) -> Result<Action, Box<dyn Error + Send + Sync>> {
    let (name, owner) = (namespace.name_any(), namespace.controller_owner_ref(&()).ok_or("it has no UID")?);
    let quota = cluster.store::<ResourceQuota>().get(Some(&name), "team")?;
    let is_as_wanted = quota
        .is_some_and(|quota| quota.owner_references().contains(&owner) && json!(quota.spec)["hard"]["pods"] == "100");
    if !is_as_wanted && namespace.metadata.deletion_timestamp.is_none() {
        let quota = json!({
            "apiVersion": "v1", "kind": "ResourceQuota",
            "metadata": {"name": "team", "ownerReferences": [owner]},
            "spec": {"hard": {"pods": "100"}},
        });
        let quotas = Api::<ResourceQuota>::namespaced(cluster.client(), &name);
        quotas.patch("team", &PatchParams::apply("team-quotas").force(), &Patch::Apply(quota)).await?;
        println!("{}: set the quota of {name}", cluster.name());
    }
    Ok(Action::await_change())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let mut members = Vec::new();
    for argument in std::env::args().skip(1) {
        let (name, kubeconfig) = argument.split_once('=').ok_or("give each cluster as NAME=KUBECONFIG")?;
        members.push((name.to_owned(), MemberConfig::from_file(kubeconfig).await?));
    }
    let fleet = Fleet::builder().start(members).await?;
    let teams = Objects::<Namespace>::all().labels(Expression::Exists("team".into()));
    let controller = Controller::new("team-quotas", teams).owns(Objects::<ResourceQuota>::all());
    tokio::select! {
        () = controller.run(&fleet, reconcile) => {}
        pressed = tokio::signal::ctrl_c() => pressed?,
    }
    fleet.shutdown().await;
    Ok(())
}

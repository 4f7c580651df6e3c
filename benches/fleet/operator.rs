//! The job of `examples/fleet_controller.rs`, as a Fleetcast `Controller` and as a kube-rs `Controller` for each cluster.
//! Each runs in a child process of the benchmark.

use std::{
    collections::HashSet,
    path::PathBuf,
    sync::{Arc, LazyLock},
    time::{Duration, UNIX_EPOCH},
};

use clap::ValueEnum;
use fleetcast_actors::{Cluster, Controller, Fleet, MemberConfig, Objects};
use futures::{StreamExt, future::join_all};
use k8s_openapi::api::core::v1::{Namespace, ResourceQuota};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{Patch, PatchParams},
    core::Expression,
    runtime::{controller::Action, reflector::ObjectRef, watcher},
};
use parking_lot::Mutex;
use serde_json::json;

use crate::{Outcome, reflector::client_of};

pub const LABEL: &str = "team";
/// The benchmark sets this annotation to the time of its write, from [`clock`].
pub const WRITTEN_AT: &str = "written-at";
/// An operator prints this, and then how many Namespaces it has found as they should be.
pub const SETTLED: &str = "settled:";
/// An operator prints this, and then the nanoseconds from a write to the start of its reconcile.
pub const DELAY: &str = "delay:";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Operator {
    Fleetcast,
    KubeRs,
    KubeRsWithSelector,
}

/// A clock that processes share.
pub fn clock() -> Outcome<u128> {
    Ok(UNIX_EPOCH.elapsed()?.as_nanos())
}

pub async fn run(operator: Operator, kubeconfigs: &[PathBuf]) -> Outcome {
    if operator == Operator::Fleetcast {
        return run_fleetcast(kubeconfigs).await;
    }
    let mut controllers = Vec::new();
    for path in kubeconfigs {
        controllers.push(run_kube_rs(client_of(path).await?, operator == Operator::KubeRsWithSelector));
    }
    join_all(controllers).await;
    Ok(())
}

async fn run_fleetcast(kubeconfigs: &[PathBuf]) -> Outcome {
    let mut members = Vec::new();
    for (number, path) in kubeconfigs.iter().enumerate() {
        members.push((format!("member-{number}"), MemberConfig::from_file(path).await?));
    }
    let fleet = Fleet::builder().start(members).await?;
    let teams = Objects::<Namespace>::all().labels(Expression::Exists(LABEL.into()));
    let controller = Controller::new("team-quotas", teams).owns(Objects::<ResourceQuota>::all());
    let on_member = async |cluster: Cluster, namespace: Arc<Namespace>| {
        let quota = cluster.store::<ResourceQuota>().get(Some(&namespace.name_any()), LABEL)?;
        reconcile(cluster.client(), &namespace, quota.as_ref()).await
    };
    controller.run(&fleet, on_member).await;
    Ok(())
}

/// `owns` keeps no store, so the quotas are read from a reflector of their own.
async fn run_kube_rs(client: Client, has_selector: bool) {
    let (quotas, writer) = kube::runtime::reflector::store::<ResourceQuota>();
    let events = watcher(Api::all(client.clone()), watcher::Config::default());
    tokio::spawn(kube::runtime::reflector(writer, events).for_each(async |_| {}));
    quotas.wait_until_ready().await.ok();
    let teams = if has_selector { watcher::Config::default().labels(LABEL) } else { watcher::Config::default() };
    let controller = kube::runtime::Controller::new(Api::<Namespace>::all(client.clone()), teams)
        .owns(Api::<ResourceQuota>::all(client.clone()), watcher::Config::default());
    let on_cluster = move |namespace: Arc<Namespace>, _| {
        let (client, quota) = (client.clone(), quotas.get(&ObjectRef::new(LABEL).within(&namespace.name_any())));
        async move { reconcile(client, &namespace, quota.as_deref()).await.map_err(std::io::Error::other) }
    };
    controller.run(on_cluster, |_, _, _| Action::requeue(Duration::from_secs(1)), Arc::new(())).count().await;
}

async fn reconcile(client: Client, namespace: &Namespace, quota: Option<&ResourceQuota>) -> Outcome<Action> {
    static SETTLED_UIDS: LazyLock<Mutex<HashSet<String>>> = LazyLock::new(Mutex::default);
    if !namespace.labels().contains_key(LABEL) {
        return Ok(Action::await_change());
    }
    if let Some(written_at) = namespace.annotations().get(WRITTEN_AT) {
        println!("{DELAY} {}", clock()? - written_at.parse::<u128>()?);
    }
    let owner = namespace.controller_owner_ref(&()).ok_or("it has no UID")?;
    if quota.is_some_and(|quota| quota.owner_references().contains(&owner)) {
        let mut settled = SETTLED_UIDS.lock();
        if settled.insert(owner.uid) {
            println!("{SETTLED} {} Namespaces", settled.len());
        }
        return Ok(Action::await_change());
    }
    let quota = json!({
        "apiVersion": "v1", "kind": "ResourceQuota",
        "metadata": {"name": LABEL, "ownerReferences": [owner]},
        "spec": {"hard": {"pods": "100"}},
    });
    let quotas = Api::<ResourceQuota>::namespaced(client, &namespace.name_any());
    quotas.patch(LABEL, &PatchParams::apply("team-quotas").force(), &Patch::Apply(quota)).await?;
    Ok(Action::requeue(Duration::from_secs(1)))
}

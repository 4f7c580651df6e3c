//! The baseline: what an operator built on plain kube-rs holds when it watches Deployments on each member.

use std::path::{Path, PathBuf};

use futures::{StreamExt, future::try_join_all};
use k8s_openapi::api::apps::v1::Deployment;
use kube::{
    Api, Client, Config,
    config::Kubeconfig,
    runtime::{reflector, watcher},
};

use crate::Outcome;

pub const SYNCED: &str = "all stores are synced";

pub async fn client_of(kubeconfig: &Path) -> Outcome<Client> {
    let config = Config::from_custom_kubeconfig(Kubeconfig::read_from(kubeconfig)?, &Default::default()).await?;
    Ok(Client::try_from(config)?)
}

pub async fn run(kubeconfigs: &[PathBuf]) -> Outcome {
    let mut stores = Vec::new();
    for path in kubeconfigs {
        let (store, writer) = reflector::store();
        let events = watcher(Api::<Deployment>::all(client_of(path).await?), watcher::Config::default());
        tokio::spawn(reflector(writer, events).for_each(async |_| {}));
        stores.push(store);
    }
    try_join_all(stores.iter().map(reflector::Store::wait_until_ready)).await?;
    println!("{SYNCED}");
    std::future::pending().await
}

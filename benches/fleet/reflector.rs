//! The baseline: what an operator built on plain kube-rs holds when it watches Deployments on each member.

use std::path::PathBuf;

use futures::{StreamExt, future::try_join_all};
use k8s_openapi::api::apps::v1::Deployment;
use kube::{
    Api, Client, Config,
    config::Kubeconfig,
    runtime::{reflector, watcher},
};

use crate::Outcome;

pub const SYNCED: &str = "all stores are synced";

pub async fn run(kubeconfigs: &[PathBuf]) -> Outcome {
    let mut stores = Vec::new();
    for path in kubeconfigs {
        let config = Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &Default::default()).await?;
        let (store, writer) = reflector::store();
        let events = watcher(Api::<Deployment>::all(Client::try_from(config)?), watcher::Config::default());
        tokio::spawn(reflector(writer, events).for_each(async |_| {}));
        stores.push(store);
    }
    try_join_all(stores.iter().map(reflector::Store::wait_until_ready)).await?;
    println!("{SYNCED}");
    std::future::pending().await
}

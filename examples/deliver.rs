//! Delivers a ConfigMap to each cluster, with no CRD: `cargo run --example deliver -- east=east.kubeconfig west=…`

use std::time::Duration;

use fleetcast_actors::api::{WorkSpec, WorkTemplate, conditions::READY};
use fleetcast_actors::{FileStore, Fleet, InProcessHub, MemberConfig, serde_json::json};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let hub = InProcessHub::open(FileStore::new("deliver-state")).await?;
    let fleet = Fleet::builder().hub_id("deliver").start(&hub).await?;
    let hello = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "hello"}, "data": {"to": "all"}});
    for argument in std::env::args().skip(1) {
        let (name, kubeconfig) = argument.split_once('=').ok_or("give each cluster as NAME=KUBECONFIG")?;
        hub.add_member(name, MemberConfig::from_file(kubeconfig).await?)?;
        hub.submit(name, WorkSpec::new(name, WorkTemplate::new([hello.clone()]))).await?;
    }
    hub.all_submitted();
    for member in fleet.members() {
        let status = tokio::time::timeout(Duration::from_secs(120), hub.wait_for(member.name(), READY)).await??;
        println!("{}: {} of {} ready", member.name(), status.summary.ready, status.summary.total);
    }
    fleet.shutdown().await;
    Ok(())
}

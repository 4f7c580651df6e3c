//! The requests for Leases of a leader and a standby, with many hub namespaces.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    Options, Outcome,
    arena::Arena,
    dialect::{Dialect, namespace, object},
    process::until,
    table::{Contender::Fleetcast, Table, Unit},
};

const NAMESPACES: usize = 300;
const MEASURED_FOR: Duration = Duration::from_secs(20);

pub async fn requests(options: &Options, table: &mut Table) -> Outcome {
    let arena = Arena::start(options, false).await?;
    arena.install(Dialect::Native).await?;
    let names = || (0..NAMESPACES).map(|number| format!("tenant-{number}"));
    arena.hub.create_all(names().map(|name| namespace(&name))).await?;
    // A member is enough for a namespace to need a Lease, even one that has no Secret.
    let spec = json!({"spec": {"secretRef": {"name": "none"}}});
    arena
        .hub
        .create_all(
            names().map(|name| object("fleetcast.io/v1alpha1", "MemberCluster", Some(&name), "a", spec.clone())),
        )
        .await?;

    let all_held_by_other_than = async |earlier: &Value| {
        until("every Lease to be taken", async || {
            let leases = arena
                .hub
                .list(&object("coordination.k8s.io/v1", "Lease", None, "", json!({})), 2 * NAMESPACES as u32)
                .await?;
            let ours = leases.iter().filter(|lease| lease["metadata"]["name"] == "fleetcast");
            let holders =
                Vec::from_iter(ours.map(|lease| &lease["spec"]["holderIdentity"]).filter(|holder| *holder != earlier));
            Ok((holders.len() >= NAMESPACES).then(|| holders[0].clone()))
        })
        .await
    };
    let leader = arena.run_replica(&[])?;
    let first_holder = all_held_by_other_than(&Value::Null).await?;
    let _standby = arena.run_replica(&[])?;
    sleep(MEASURED_FOR).await;

    let count = async || arena.hub.metric("apiserver_request_total", r#"resource="leases""#).await;
    let (began, before) = (Instant::now(), count().await?);
    sleep(MEASURED_FOR).await;
    let mut rows = table.scenario(format!("A leader and a standby for {NAMESPACES} hub namespaces"));
    rows.add(
        "Lease requests a second",
        Fleetcast,
        (count().await? - before) / began.elapsed().as_secs_f64(),
        Unit::Count,
    );

    let killed = Instant::now();
    drop(leader);
    all_held_by_other_than(&first_holder).await?;
    rows.add(
        "from the leader's kill until the standby has every Lease",
        Fleetcast,
        killed.elapsed().as_secs_f64(),
        Unit::Seconds,
    );
    Ok(())
}

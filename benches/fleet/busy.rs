//! What the status changes of one object cost, in a small Work and in a large one.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::time::{interval, sleep};

use crate::{
    Options, Outcome,
    arena::{Arena, MEMBERS},
    dialect::{Dialect, NAMESPACE, deployment, object},
    process::until,
    scenarios::median,
    table::{Contender::Fleetcast, Table, Unit},
};

const SIZES: [usize; 2] = [20, 600];
const CHANGES: u32 = 1000;
const CHANGES_PER_SECOND: u32 = 50;
const CHANGES_OF_HEALTH: u32 = 20;

/// The first object is the Deployment that changes.
fn work(size: usize) -> Value {
    let config_map = |number| {
        object("v1", "ConfigMap", Some(NAMESPACE), &format!("of-{size}-{number}"), json!({"data": {"mode": "on"}}))
    };
    let manifests = [deployment(NAMESPACE, &format!("of-{size}"))].into_iter().chain((1..size).map(config_map));
    Dialect::Native.work(MEMBERS[0], &format!("of-{size}"), manifests.collect())
}

pub async fn status_changes(options: &Options, table: &mut Table) -> Outcome {
    let arena = Arena::start(options, false).await?;
    arena.register(Dialect::Native).await?;
    arena.hub.create_all(SIZES.map(work)).await?;
    let manager = arena.run_fleetcast(&[])?;
    arena.observe(Dialect::Native).wait(&manager, |applied| applied.len() == SIZES.len()).await?;
    manager.come_to_rest().await?;

    let mut rows = table.scenario(format!("One object's status changes {CHANGES_PER_SECOND} times a second"));
    let hub_cpu = async || arena.hub.metric("process_cpu_seconds_total", "").await;
    let mut costs = Vec::new();
    for (size, work) in SIZES.map(|size| (size, work(size))) {
        let busy = &work["spec"]["manifests"][0];
        let (began, before, hub_before) = (Instant::now(), manager.cpu()?, hub_cpu().await?);
        let mut ticks = interval(Duration::from_secs(1) / CHANGES_PER_SECOND);
        for count in 1..=CHANGES {
            ticks.tick().await;
            arena.members[0].patch_status(busy, &json!({"collisionCount": count})).await?;
        }
        let hub_share = (hub_cpu().await? - hub_before) * 100.0 / began.elapsed().as_secs_f64();
        let is_current = |work: &Value| work["status"]["manifests"][0]["status"]["collisionCount"] == CHANGES;
        until("the last change", async || Ok(arena.hub.find(&work).await?.filter(is_current))).await?;
        let cpu = (manager.cpu()? - before) * 1000.0 / f64::from(CHANGES);
        rows.add(&format!("in a Work of {size}: CPU for each change"), Fleetcast, cpu, Unit::Milliseconds);
        rows.add(
            &format!("in a Work of {size}: the hub's API server, of one core"),
            Fleetcast,
            hub_share,
            Unit::Percent,
        );
        costs.push(cpu);
    }
    rows.add("CPU in the larger Work, against the smaller", Fleetcast, costs[1] / costs[0], Unit::Times);

    let mut rows = table.scenario("One object's health changes".to_owned());
    let mut observer = arena.observe(Dialect::Native);
    for size in SIZES {
        let (name, before, mut times) = (format!("of-{size}"), manager.cpu()?, Vec::new());
        for replicas in (1..=CHANGES_OF_HEALTH).map(|count| u64::from(count % 2 + 1)) {
            sleep(Duration::from_secs(1)).await;
            let status = json!({"observedGeneration": 1, "replicas": replicas, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1});
            let began = Instant::now();
            arena.members[0].patch_status(&deployment(NAMESPACE, &name), &status).await?;
            observer.wait(&manager, |applied| applied.get(&name) == Some(&Some(replicas))).await?;
            times.push(began.elapsed());
        }
        let cpu = (manager.cpu()? - before) * 1000.0 / f64::from(CHANGES_OF_HEALTH);
        rows.add(&format!("in a Work of {size}: CPU for each change"), Fleetcast, cpu, Unit::Milliseconds);
        rows.add(
            &format!("in a Work of {size}: time to the hub, median"),
            Fleetcast,
            median(times),
            Unit::Milliseconds,
        );
    }
    Ok(())
}

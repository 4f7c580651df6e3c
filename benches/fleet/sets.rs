//! WorkSets on many members: what one rollout costs, and what a whole fleet takes.

use std::time::Instant;

use serde_json::{Value, json};

use crate::{
    Options, Outcome,
    arena::Arena,
    dialect::{Dialect, NAMESPACE, OWN_NAMESPACE, deployment, object},
    process::{Process, until},
    scenarios::MEBIBYTE,
    table::{Contender::Fleetcast, Table, Unit},
};

const SETS: usize = 100;

/// A ConfigMap of 1 KB and a Deployment of no replicas, for every member, in three stages.
fn work_set(name: &str, revision: u32, max_concurrent: &Value) -> Value {
    let data = json!({"data": {"revision": revision.to_string(), "settings": "key = value\n".repeat(85)}});
    let mut workload = deployment(OWN_NAMESPACE, name);
    workload["spec"]["replicas"] = json!(0);
    // The members run no controllers, so no Deployment gets a status.
    workload["metadata"]["annotations"] = json!({"fleetcast.io/ready-when": "true"});
    let manifests = [object("v1", "ConfigMap", Some(OWN_NAMESPACE), name, data), workload];
    let stage = |ring| json!({"name": ring, "clusterSelector": {"matchLabels": {"ring": ring}}, "maxConcurrent": max_concurrent});
    let spec = json!({
        "clusterSelector": {}, "template": {"values": {}, "manifests": manifests},
        "rollout": {"stages": (["canary", "early", "late"].map(stage))},
    });
    object("fleetcast.io/v1alpha1", "WorkSet", Some(NAMESPACE), name, json!({"spec": spec}))
}

/// Waits until each of the sets is Ready on all members with its present spec.
async fn rolled_out(arena: &Arena<'_>, manager: &Process, sets: &[Value], members: usize) -> Outcome {
    let is_done = |set: &Value| {
        let status = &set["status"];
        status["observedGeneration"] == set["metadata"]["generation"]
            && status["stableRevision"] == status["revision"]
            && status["summary"]["ready"] == members
    };
    for set in sets {
        until("a rollout", async || manager.rss().and(arena.hub.find(set).await).map(|set| set.filter(is_done)))
            .await?;
    }
    Ok(())
}

/// One member at a time, which gives a rollout the most steps.
pub async fn rollout(options: &Options, table: &mut Table) -> Outcome {
    let mut costs = Vec::new();
    let mut rows = table.scenario("A rollout in three stages, one member at a time".to_owned());
    // CPU is counted in steps of 10 ms, so the small fleet gets more rollouts: as many as a set keeps revisions for.
    for (members, rollouts) in [(options.members / 10, 9), (options.members, 3)] {
        let arena = Arena::start(options, false).await?;
        arena.install(Dialect::Native).await?;
        arena.add_members(0..members).await?;
        let manager = arena.run_fleetcast(&[])?;
        let set = |revision| [work_set("web", revision, &json!(1))];
        arena.hub.create_all(set(1)).await?;
        rolled_out(&arena, &manager, &set(1), members).await?;
        manager.come_to_rest().await?;

        let (began, before) = (Instant::now(), manager.cpu()?);
        for revision in 2..2 + rollouts {
            arena.hub.patch(&set(revision)[0]).await?;
            rolled_out(&arena, &manager, &set(revision), members).await?;
        }
        let cpu = (manager.cpu()? - before) / f64::from(rollouts);
        rows.add(&format!("CPU on {members} members"), Fleetcast, cpu, Unit::Seconds);
        rows.add(
            &format!("time on {members} members"),
            Fleetcast,
            (began.elapsed() / rollouts).as_secs_f64(),
            Unit::Seconds,
        );
        costs.push(cpu);
    }
    rows.add("CPU on the larger fleet, against the smaller", Fleetcast, costs[1] / costs[0], Unit::Times);
    Ok(())
}

/// The fleet grows from one size to the next, and is measured at each.
pub async fn fleet(options: &Options, table: &mut Table) -> Outcome {
    let arena = Arena::start(options, true).await?;
    arena.install(Dialect::Native).await?;
    let sets =
        |revision| Vec::from_iter((0..SETS).map(|number| work_set(&format!("app-{number}"), revision, &json!("25%"))));
    arena.hub.create_all(sets(1)).await?;

    let mut registered = 0;
    for (&members, revision) in options.fleet_members.iter().zip(1..) {
        let mut rows = table.scenario(format!("{SETS} WorkSets on {members} members"));
        arena.add_members(registered..members).await?;
        registered = members;
        let manager = arena.run_fleetcast(&[])?;
        rolled_out(&arena, &manager, &sets(revision), members).await?;
        drop(manager);

        let mut audit = arena.audit()?;
        let manager = arena.run_fleetcast(&[])?;
        let (cpu, seconds) = settled(&manager, members).await?;
        rows.add("a restart: write requests", Fleetcast, audit.writes()?, Unit::Count);
        rows.add("a restart: CPU", Fleetcast, cpu, Unit::Seconds);
        rows.add("a restart: time", Fleetcast, seconds, Unit::Seconds);
        rows.add("RSS at rest", Fleetcast, manager.rss()?, Unit::Mebibytes);
        drop((manager, audit));

        let manager = arena.run_fleetcast(&[])?;
        rows.add(
            "an edit during a restart, once the hub is listed",
            Fleetcast,
            edit_during_start(&arena, &manager, revision).await?,
            Unit::Seconds,
        );
        settled(&manager, members).await?;

        let (began, before) = (Instant::now(), manager.cpu()?);
        for set in sets(revision + 1) {
            arena.hub.patch(&set).await?;
        }
        rolled_out(&arena, &manager, &sets(revision + 1), members).await?;
        rows.add("all sets roll out: peak RSS", Fleetcast, manager.peak_rss()?, Unit::Mebibytes);
        rows.add("all sets roll out: CPU", Fleetcast, manager.cpu()? - before, Unit::Seconds);
        rows.add("all sets roll out: time", Fleetcast, began.elapsed().as_secs_f64(), Unit::Seconds);
        let etcd = arena.hub.metric("apiserver_storage_size_bytes", "").await?;
        rows.add(
            "the file of the etcd that hub and members share, after that",
            Fleetcast,
            etcd / MEBIBYTE,
            Unit::Mebibytes,
        );
        let work = arena
            .hub
            .list(&Dialect::Native.work("", "", Vec::new()), 1)
            .await?
            .iter()
            .map(|work| work.to_string().len() as f64)
            .sum::<f64>();
        rows.add("the hub's Works as JSON", Fleetcast, work * (SETS * members) as f64 / MEBIBYTE, Unit::Mebibytes);
        let hub_rss = arena.hub.metric("process_resident_memory_bytes", "").await?;
        rows.add("RSS of the hub's API server, after that", Fleetcast, hub_rss / MEBIBYTE, Unit::Mebibytes);
    }
    Ok(())
}

/// Waits until a new manager has looked at every object. Returns its CPU and the time that it has taken.
async fn settled(manager: &Process, members: usize) -> Outcome<(f64, f64)> {
    // A manager that waits for a slow list of the hub looks idle.
    manager.ready().await?;
    manager.come_to_rest().await?;
    let spent = (manager.cpu()?, manager.started.elapsed().as_secs_f64());
    manager.informers_synced(2 * members).await.map(|()| spent)
}

/// Makes a Work of its own, or edits it, as soon as the manager is ready. Returns the seconds until the member has it.
async fn edit_during_start(arena: &Arena<'_>, manager: &Process, revision: u32) -> Outcome<f64> {
    let edited =
        object("v1", "ConfigMap", Some("member-0"), "edited", json!({"data": {"revision": revision.to_string()}}));
    let work = Dialect::Native.work("member-0", "edited", vec![edited.clone()]);
    manager.ready().await?;
    let began = Instant::now();
    match arena.hub.find(&work).await? {
        Some(_) => arena.hub.patch(&work).await?,
        None => arena.hub.create(&work).await?,
    }
    until("the edit", async || Ok(arena.members[0].find(&edited).await?.filter(|live| live["data"] == edited["data"])))
        .await?;
    Ok(began.elapsed().as_secs_f64())
}

//! Each scenario starts servers of its own, and adds its rows to the table.

use std::time::{Duration, Instant};

use futures::future::try_join_all;
use serde_json::json;
use tokio::time::{interval, sleep};

use crate::{
    Options, Outcome,
    arena::{Arena, MEMBERS, Observer, simple_work},
    dialect::{Dialect, NAMESPACE, deployment, object},
    process::Process,
    reflector,
    table::{Contender, Table, Unit},
};

pub const MEBIBYTE: f64 = (1 << 20) as f64;
const RELISTS: usize = 5;
const SAMPLES: usize = 101;
/// No manager gives up on a frozen member this soon. So each sample begins while the manager's requests still hang.
const UNNOTICED_FOR: Duration = Duration::from_secs(3);

pub fn median(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1000.0
}

pub async fn unowned(options: &Options, table: &mut Table) -> Outcome {
    let arena = Arena::start(options, false).await?;
    let mut rows = table.scenario(format!("2 members × {} unowned Deployments, one Work each", options.unowned));
    let one_work_each = async |contender: Contender| {
        let manager = arena.run(contender)?;
        arena.observe(contender.dialect()).wait(&manager, |applied| applied.len() == 2).await?;
        if contender == Contender::Fleetcast {
            manager.informers_synced(2).await?;
        }
        manager.come_to_rest().await.map(|()| manager)
    };
    for dialect in [Dialect::Native].into_iter().chain(options.peer.iter().map(|_| Dialect::Karmada)) {
        arena.register(dialect).await?;
        arena
            .hub
            .create_all((0..2).map(|member| simple_work(dialect, member, &format!("owned-{member}-{}", dialect as u8))))
            .await?;
    }
    let empty = one_work_each(Contender::Fleetcast).await?.peak_rss()?;
    let bystanders = || (0..options.unowned).map(|number| deployment(NAMESPACE, &format!("bystander-{number}")));
    try_join_all(arena.members.iter().map(|member| member.create_all(bystanders()))).await?;

    for contender in
        [Contender::Fleetcast, Contender::KubeRs].into_iter().chain(options.peer.iter().map(|_| Contender::Peer))
    {
        let process = match contender {
            Contender::KubeRs => arena.run(contender)?,
            _ => one_work_each(contender).await?,
        };
        match contender {
            Contender::KubeRs => drop(process.logged(reflector::SYNCED).await?),
            // This manager does not report when it has synced, and it looks idle while it waits for a list.
            Contender::Peer => sleep(Duration::from_secs(20)).await,
            _ => {}
        }
        process.come_to_rest().await?;
        rows.headline("peak RSS", contender, process.peak_rss()?, Unit::Mebibytes);
        rows.add("settled RSS", contender, process.rss()?, Unit::Mebibytes);
        rows.headline("CPU", contender, process.cpu()?, Unit::Seconds);
        if contender == Contender::Fleetcast {
            let each = (process.peak_rss()? - empty) * MEBIBYTE / (2 * options.unowned) as f64;
            rows.add("RSS for each unowned Deployment", contender, each, Unit::Bytes);
            rows.add(
                "size of one as served",
                contender,
                arena.members[0].served_bytes(&deployment(NAMESPACE, "bystander-0")).await?,
                Unit::Bytes,
            );
            relist(&arena, &process).await?;
            rows.add(
                &format!("peak RSS over {RELISTS} relists of one member"),
                contender,
                process.peak_rss()?,
                Unit::Mebibytes,
            );
        }
    }
    Ok(())
}

/// A changed kubeconfig may lead to another cluster, so the manager lists again.
async fn relist(arena: &Arena<'_>, manager: &Process) -> Outcome {
    for round in 0..RELISTS {
        let kubeconfig = format!("{}\n# {round}", arena.members[0].manager.yaml()?);
        arena
            .hub
            .patch(&object(
                "v1",
                "Secret",
                Some(NAMESPACE),
                MEMBERS[0],
                json!({"stringData": {"kubeconfig": kubeconfig}}),
            ))
            .await?;
        sleep(Duration::from_secs(1)).await;
        manager.informers_synced(2).await?;
    }
    Ok(())
}

/// Creates the Works, starts the manager, and waits until each has its status. Returns the seconds that this took.
async fn converge(arena: &Arena<'_>, contender: Contender, works: u32) -> Outcome<(Process, Observer, f64)> {
    let (dialect, works) = (contender.dialect(), works as usize);
    arena.hub.create_all((0..works).map(|number| simple_work(dialect, number, &format!("work-{number}")))).await?;
    let mut observer = arena.observe(dialect);
    let manager = arena.run(contender)?;
    observer.wait(&manager, |applied| applied.len() == works).await?;
    let seconds = manager.started.elapsed().as_secs_f64();
    manager.come_to_rest().await?;
    Ok((manager, observer, seconds))
}

/// Runs the manager without Works, so that its writes for the members do not count towards the Works. Returns its peak
/// RSS.
async fn warm_up(arena: &Arena<'_>, contender: Contender) -> Outcome<f64> {
    arena.register(contender.dialect()).await?;
    let manager = arena.run(contender)?;
    manager.come_to_rest().await?;
    manager.peak_rss()
}

fn per_work(table: &mut Table, works: u32, manager: &Process, empty_rss: f64, seconds: f64) -> Outcome {
    let (mut rows, works) = (table.scenario(format!("Each of {works} Works")), f64::from(works));
    let rss = (manager.peak_rss()? - empty_rss) * MEBIBYTE / works;
    rows.add("peak RSS above that of a manager without Works", Contender::Fleetcast, rss, Unit::Bytes);
    rows.add("CPU", Contender::Fleetcast, manager.cpu()? * 1000.0 / works, Unit::Milliseconds);
    rows.add("time", Contender::Fleetcast, seconds * 1000.0 / works, Unit::Milliseconds);
    Ok(())
}

pub async fn works(options: &Options, table: &mut Table) -> Outcome {
    for contender in
        [Contender::Fleetcast, Contender::OnKarmadaApi].into_iter().chain(options.peer.iter().map(|_| Contender::Peer))
    {
        let (arena, dialect) = (Arena::start(options, true).await?, contender.dialect());
        let empty_rss = warm_up(&arena, contender).await?;
        let mut audit = arena.audit()?;
        let (manager, mut observer, seconds) = converge(&arena, contender, options.works).await?;

        let title = format!("{} waiting one-Deployment Works", options.works);
        let mut rows = table.scenario(title.clone());
        rows.headline("peak RSS", contender, manager.peak_rss()?, Unit::Mebibytes);
        rows.headline("CPU", contender, manager.cpu()?, Unit::Seconds);
        rows.headline("time to converge", contender, seconds, Unit::Seconds);
        rows.add("write requests for each Work", contender, audit.writes()? / f64::from(options.works), Unit::Count);
        if contender == Contender::Fleetcast {
            per_work(table, options.works, &manager, empty_rss, seconds)?;
        }
        drop(manager);

        let mut rows = table.scenario(title);
        let manager = arena.run(contender)?;
        let (mut writes, mut recent) = (0.0, None);
        // A manager can be idle while it waits for a list. So being idle does not show that the manager has finished.
        while recent != Some(0.0) {
            sleep(Duration::from_secs(5)).await;
            manager.come_to_rest().await?;
            writes += *recent.insert(audit.writes()?);
        }
        rows.add("write requests after a restart", contender, writes, Unit::Count);

        let mut times = Vec::new();
        for sample in 0..SAMPLES {
            // The even Works are on the first member, and there are at least 50 of them.
            let (name, replicas) = (format!("work-{}", 2 * (sample % 50)), sample as u64 + 1);
            let began = Instant::now();
            arena.members[0].patch_status(&deployment(NAMESPACE, &name), &json!({"replicas": replicas})).await?;
            observer.wait(&manager, |applied| applied.get(&name) == Some(&Some(replicas))).await?;
            times.push(began.elapsed());
            sleep(Duration::from_millis(50)).await;
        }
        rows.add("member status change to hub, median", contender, median(times), Unit::Milliseconds);

        let mut deliver = async |name: String| {
            let began = Instant::now();
            arena.hub.create(&simple_work(dialect, 0, &name)).await?;
            observer.wait(&manager, |applied| applied.contains_key(&name)).await.map(|()| began.elapsed())
        };
        let mut times = Vec::new();
        for sample in 0..SAMPLES {
            times.push(deliver(format!("normal-{sample}")).await?);
        }
        rows.add("a new Work, median", contender, median(times), Unit::Milliseconds);
        arena.members[1].cluster.freeze()?;
        arena.hub.create_all((0..10).map(|number| simple_work(dialect, 1, &format!("stuck-{number}")))).await?;
        sleep(Duration::from_secs(1)).await;
        let (frozen, mut times) = (Instant::now(), Vec::new());
        while times.len() < SAMPLES && frozen.elapsed() < UNNOTICED_FOR {
            times.push(deliver(format!("beside-{}", times.len())).await?);
        }
        let slowest = times.iter().max().map_or(0.0, |time| time.as_secs_f64() * 1000.0);
        rows.add("the same, beside 10 for a frozen member", contender, median(times), Unit::Milliseconds);
        rows.add("the slowest of those", contender, slowest, Unit::Milliseconds);
    }
    Ok(())
}

pub async fn scale(options: &Options, table: &mut Table) -> Outcome {
    // With the audit log, as in `works`, so that the times can be compared.
    let arena = Arena::start(options, true).await?;
    let empty_rss = warm_up(&arena, Contender::Fleetcast).await?;
    let (manager, _, seconds) = converge(&arena, Contender::Fleetcast, options.scale).await?;
    per_work(table, options.scale, &manager, empty_rss, seconds)
}

/// The members share two servers. Each member is limited to its own namespace, so it sees only its own objects.
pub async fn members(options: &Options, table: &mut Table) -> Outcome {
    let arena = Arena::start(options, false).await?;
    arena.install(Dialect::Native).await?;
    arena.add_members(0..options.members).await?;
    for number in 0..options.members {
        let name = format!("member-{number}");
        let plain = |kind, fields| object("v1", kind, Some(&name), "app", fields);
        let mut manifests = ["ConfigMap", "Secret", "ServiceAccount"].map(|kind| plain(kind, json!({}))).to_vec();
        manifests.extend([plain("Service", json!({"spec": {"ports": [{"port": 80}]}})), deployment(&name, "app")]);
        arena.hub.create(&Dialect::Native.work(&name, &name, manifests)).await?;
    }
    let manager = arena.run_fleetcast(&[])?;
    arena.observe(Dialect::Native).wait(&manager, |applied| applied.len() == options.members).await?;
    manager.informers_synced(5 * options.members).await?;
    manager.come_to_rest().await?;
    let before = manager.cpu()?;
    sleep(Duration::from_secs(options.idle_seconds)).await;

    let mut rows = table.scenario(format!("{} members × 5 kinds, idle", options.members));
    rows.add(
        "whole RSS for each member",
        Contender::Fleetcast,
        manager.rss()? / options.members as f64,
        Unit::Mebibytes,
    );
    rows.add(
        "CPU, of one core",
        Contender::Fleetcast,
        (manager.cpu()? - before) * 100.0 / options.idle_seconds as f64,
        Unit::Percent,
    );
    rows.add("descriptors", Contender::Fleetcast, manager.descriptors()?, Unit::Count);
    Ok(())
}

/// Ten times a second, creates a Work, deletes the oldest Work, edits a Work, and changes the status of one Work's
/// object.
pub async fn churn(options: &Options, table: &mut Table) -> Outcome {
    const LIVE: usize = 500;
    let (arena, dialect) = (Arena::start(options, false).await?, Dialect::Native);
    arena.register(dialect).await?;
    let (manager, mut observer, _) = converge(&arena, Contender::Fleetcast, LIVE as u32).await?;
    let work = |number: usize| simple_work(dialect, number, &format!("work-{number}"));

    let mut rows = table.scenario(format!("{} s of churn over {LIVE} Works", options.churn_seconds));
    let (began, mut ticks, mut oldest) = (Instant::now(), interval(Duration::from_millis(100)), 0);
    for fifth in 1..=5 {
        let seconds = options.churn_seconds * fifth / 5;
        while began.elapsed().as_secs() < seconds {
            ticks.tick().await;
            let (mut edited, changed) = (work(oldest + LIVE / 3), oldest + LIVE / 2);
            edited["spec"]["manifests"][0]["spec"]["replicas"] = json!(2);
            let name = format!("work-{changed}");
            observer.wait(&manager, |applied| applied.contains_key(&name)).await?;
            let (new, old, object, status) =
                (work(oldest + LIVE), work(oldest), deployment(NAMESPACE, &name), json!({"replicas": 1}));
            let hub = &arena.hub;
            tokio::try_join!(
                hub.create(&new),
                hub.delete(&old),
                hub.patch(&edited),
                arena.members[changed % 2].patch_status(&object, &status)
            )?;
            oldest += 1;
        }
        if fifth % 2 == 1 {
            rows.add(&format!("RSS after {seconds} s"), Contender::Fleetcast, manager.rss()?, Unit::Mebibytes);
            rows.add(
                &format!("descriptors after {seconds} s"),
                Contender::Fleetcast,
                manager.descriptors()?,
                Unit::Count,
            );
        }
    }
    Ok(())
}

//! The scenarios of the search endpoint.

use futures::{AsyncReadExt, future::try_join_all};
use serde_json::json;

use crate::{
    Options, Outcome,
    arena::Arena,
    dialect::{Dialect, NAMESPACE, object, pod_spec},
    process::Process,
    table::{Contender, Table, Unit},
};

/// Starts a manager that serves this core kind of both members, and returns it with a client for search.
async fn serve(arena: &Arena<'_>, kind: &str) -> Outcome<(Process, kube::Client)> {
    let spec = json!({"spec": {"clusterSelector": {}, "resourceSelectors": [{"apiVersion": "v1", "kind": kind}]}});
    arena.hub.create(&object("fleetcast.io/v1alpha1", "ResourceRegistry", Some(NAMESPACE), "all", spec)).await?;

    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    let [certificate, key] =
        ["search.crt", "search.key"].map(|name| arena.sandbox.dir().join(name).display().to_string());
    std::fs::write(&certificate, identity.cert.pem())?;
    std::fs::write(&key, identity.signing_key.serialize_pem())?;
    let manager = arena.run_fleetcast(&[
        "--search-addr=127.0.0.1:0",
        "--search-tls-cert",
        &certificate,
        "--search-tls-key",
        &key,
    ])?;
    let mut config = arena.hub.manager.config()?;
    config.cluster_url = format!("https://{}", manager.logged_address("serving search").await?).parse()?;
    config.root_cert = Some(vec![identity.cert.der().to_vec()]);
    let client = kube::Client::try_from(config)?;
    manager.informers_synced(2).await?;
    manager.come_to_rest().await?;
    Ok((manager, client))
}

pub async fn lists(options: &Options, table: &mut Table) -> Outcome {
    let arena = Arena::start(options, false).await?;
    arena.register(Dialect::Native).await?;
    let pod = |number| {
        let fields = json!({"metadata": {"labels": {"app": "app", "tier": "backend"}}, "spec": pod_spec("app")});
        object("v1", "Pod", Some(NAMESPACE), &format!("pod-{number}"), fields)
    };
    let halves = arena.members.iter().enumerate();
    try_join_all(halves.map(|(first, member)| member.create_all((first..options.pods).step_by(2).map(pod)))).await?;
    let (manager, client) = serve(&arena, "Pod").await?;

    let before = manager.rss()?;
    manager.forget_peak()?;
    let list = async || {
        let request = http::Request::get(format!("/fleets/{NAMESPACE}/api/v1/pods")).body(Vec::new())?;
        let mut body = String::new();
        Box::pin(client.request_stream(request).await?).read_to_string(&mut body).await?;
        let listed = body.matches("\"fleetcast.io/cluster\"").count();
        if listed == options.pods { Outcome::Ok(()) } else { Err(format!("a list gave {listed} Pods").into()) }
    };
    try_join_all((0..5).map(|_| list())).await?;

    let mut rows = table.scenario(format!("Search over {} Pods", options.pods));
    rows.add("RSS", Contender::Fleetcast, before, Unit::Mebibytes);
    rows.add(
        "rise in RSS with five lists at once",
        Contender::Fleetcast,
        (manager.peak_rss()? / before - 1.0) * 100.0,
        Unit::Percent,
    );
    Ok(())
}

pub async fn slow_readers(options: &Options, table: &mut Table) -> Outcome {
    const READERS: usize = 8;
    let arena = Arena::start(options, false).await?;
    arena.register(Dialect::Native).await?;
    let maps = |round: usize| {
        let data = json!({"data": {"round": round.to_string(), "filler": "x".repeat(700 << 10)}});
        (0..20).map(move |number| object("v1", "ConfigMap", Some(NAMESPACE), &format!("large-{number}"), data.clone()))
    };
    let replace_all = async |round| {
        for map in maps(round) {
            arena.members[0].patch(&map).await?;
        }
        Outcome::Ok(())
    };
    arena.members[0].create_all(maps(0)).await?;
    let (manager, client) = serve(&arena, "ConfigMap").await?;
    // These fill the history of changes, which is the same with and without readers.
    for round in 1..=4 {
        replace_all(round).await?;
    }

    let (before, mut lists) = (manager.rss()?, Vec::new());
    for round in 0..READERS {
        let request = http::Request::get(format!("/fleets/{NAMESPACE}/api/v1/configmaps")).body(Vec::new())?;
        lists.push(Box::pin(client.request_stream(request).await?));
        replace_all(10 + round).await?;
        for list in &mut lists {
            list.read_exact(&mut vec![0; 256 << 10]).await?;
        }
    }
    let mut rows = table.scenario(format!("{READERS} slow lists of 14 MiB, all replaced after each has begun"));
    rows.add("rise in RSS", Contender::Fleetcast, manager.rss()? - before, Unit::Mebibytes);
    Ok(())
}

//! A member that is 200 ms away.

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::mpsc,
    time::sleep_until,
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Options, Outcome,
    arena::{Admin, Arena, MEMBERS},
    dialect::{Dialect, NAMESPACE, deployment, object},
    process::until,
    table::{Contender, Table, Unit},
};

const ROUND_TRIP: Duration = Duration::from_millis(200);
const LARGE: usize = 200;
/// As many as a member has slots for passes.
const LARGE_WORKS: usize = 16;

fn config_map(work: &str, number: usize) -> Value {
    object("v1", "ConfigMap", Some(NAMESPACE), &format!("{work}-{number}"), json!({"data": {"mode": "on"}}))
}

fn work(name: &str, config_maps: usize, more: Option<Value>) -> Value {
    Dialect::Native.work(
        MEMBERS[0],
        name,
        (0..config_maps).map(|number| config_map(name, number)).chain(more).collect(),
    )
}

/// The seconds from the start of `change` until the object `holds`.
async fn time(
    change: impl Future<Output = Outcome>,
    on: &Admin,
    object: &Value,
    holds: fn(&Value) -> bool,
) -> Outcome<f64> {
    let began = Instant::now();
    change.await?;
    until("a change to arrive", async || Ok(on.find(object).await?.filter(holds))).await?;
    Ok(began.elapsed().as_secs_f64())
}

fn is_applied(work: &Value) -> bool {
    work["status"]["observedGeneration"] == work["metadata"]["generation"]
        && Dialect::Native.entry(&work["status"]).is_some()
}

pub async fn deliveries(options: &Options, table: &mut Table) -> Outcome {
    let arena = Arena::start(options, false).await?;
    let (hub, member) = (&arena.hub, &arena.members[0]);
    arena.register(Dialect::Native).await?;
    let server: SocketAddr =
        member.manager.config()?.cluster_url.authority().ok_or("the member has no address")?.as_str().parse()?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let kubeconfig = member.manager.yaml()?.replace(&server.to_string(), &listener.local_addr()?.to_string());
    hub.patch(&object("v1", "Secret", Some(NAMESPACE), MEMBERS[0], json!({"stringData": {"kubeconfig": kubeconfig}})))
        .await?;
    let _proxy = AbortOnDropHandle::new(tokio::spawn(forward_late(listener, server)));

    let manager = arena.run_fleetcast(&[])?;
    let app = deployment(NAMESPACE, "app");
    let with_workload = work("app", LARGE / 2, Some(app.clone()));
    time(hub.create(&with_workload), hub, &with_workload, is_applied).await?;
    let mut rows = table.scenario(format!("A member {} ms away", ROUND_TRIP.as_millis()));
    let mut add = |row: &str, seconds| {
        rows.add(row, Contender::Fleetcast, seconds, Unit::Seconds);
    };

    let large = work("large", LARGE, None);
    add(&format!("deliver {LARGE} manifests"), time(hub.create(&large), hub, &large, is_applied).await?);

    let mut suspended = with_workload.clone();
    suspended["metadata"]["annotations"] = json!({"fleetcast.io/suspended": "true"});
    let stopped = time(hub.patch(&suspended), member, &app, |app| app["spec"]["replicas"] == 0).await?;
    add(&format!("stop the one Deployment of a Work that also has {} ConfigMaps", LARGE / 2), stopped);
    manager.come_to_rest().await?;

    let (grown, first) = (work("large", 3 * LARGE, None), config_map("large", 0));
    time(hub.patch(&grown), member, &config_map("large", LARGE), |_| true).await?;
    add(
        "repair one object while its Work applies 400 more",
        time(member.delete(&first), member, &first, |_| true).await?,
    );
    time(async { Ok(()) }, hub, &grown, is_applied).await?;

    let crowd = hub.create_all((0..LARGE_WORKS).map(|number| work(&format!("crowd-{number}"), LARGE, None)));
    time(crowd, member, &config_map(&format!("crowd-{}", LARGE_WORKS - 1), 0), |_| true).await?;
    let small = work("small", 1, None);
    add(
        &format!("a small Work beside {LARGE_WORKS} large ones"),
        time(hub.create(&small), hub, &small, is_applied).await?,
    );
    Ok(())
}

async fn forward_late(listener: TcpListener, server: SocketAddr) -> Outcome {
    loop {
        let (client, server) = (listener.accept().await?.0, TcpStream::connect(server).await?);
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let ((from_client, to_client), (from_server, to_server)) = (client.into_split(), server.into_split());
        tokio::spawn(copy_late(from_client, to_server));
        tokio::spawn(copy_late(from_server, to_client));
    }
}

/// Delays each byte by half a round trip, without limiting how many bytes are under way.
async fn copy_late(mut from: OwnedReadHalf, mut to: OwnedWriteHalf) {
    let (sender, mut under_way) = mpsc::unbounded_channel();
    let read = async move {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            sender.send((tokio::time::Instant::now() + ROUND_TRIP / 2, buffer[..length].to_vec())).ok();
        }
    };
    let write = async move {
        while let Some((arrival, bytes)) = under_way.recv().await {
            sleep_until(arrival).await;
            if to.write_all(&bytes).await.is_err() {
                return;
            }
        }
    };
    tokio::join!(read, write);
}

//! `fleetcast run`: the controller manager's process.

mod http;
mod logs;

use std::{net::SocketAddr, time::Duration};

use fleetcast_actors::{Fleet, NativeHub, StartError};
use tokio::signal::unix::{SignalKind, signal};

use crate::cli::{
    connection::{self, ClusterArgs},
    names,
};
use crate::search::{self, SearchArgs};

/// Why the manager stopped.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Connection(#[from] connection::Error),
    #[error(transparent)]
    Start(#[from] StartError),
    #[error(transparent)]
    Search(#[from] search::Error),
    #[error("cannot listen on {address}; choose another with --http-addr")]
    Listen {
        address: SocketAddr,
        #[source]
        source: std::io::Error,
    },
    #[error("cannot listen for signals")]
    Signals(#[source] std::io::Error),
}

/// The flags of `fleetcast run`.
#[derive(Debug, clap::Args)]
pub struct RunArgs {
    /// Serve only this hub namespace; repeat it for more [default: all]
    #[arg(short, long = "namespace", value_name = "NAME", value_parser = names::label, value_delimiter = ',')]
    namespaces: Vec<String>,
    /// Names this hub in the marks on member objects; hubs that share a member need different ones
    #[arg(long, value_name = "ID", default_value = "fleetcast")]
    hub_id: String,
    /// Write only while holding the namespace's Lease
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set, num_args = 0..=1, default_missing_value = "true")]
    leader_elect: bool,
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080", value_parser = names::address)]
    http_addr: SocketAddr,
    /// Also serve the actor tree at /actors; it names every tenant
    #[arg(long)]
    actors_endpoint: bool,
    /// The most bytes that a Work or WorkSet may take, status included [default: 90% of etcd's usual limit]
    #[arg(long, value_name = "BYTES")]
    status_budget: Option<usize>,
    /// How long a member may be silent before its Works' health is Unknown
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = names::duration)]
    unreachable_after: Duration,
    /// How many of one member's Works may have a request in flight at once
    #[arg(long, value_name = "N", default_value_t = 16)]
    member_concurrency: usize,

    /// Let members' kubeconfigs run exec plugins; whoever can write such a Secret can then run code here
    #[arg(long, help_heading = "Trust")]
    allow_exec_plugins: bool,
    /// Let members' kubeconfigs name a proxy
    #[arg(long, help_heading = "Trust")]
    allow_proxy: bool,
    /// Let members' kubeconfigs skip the check of the server's certificate
    #[arg(long, help_heading = "Trust")]
    allow_insecure_tls: bool,

    #[command(flatten)]
    search: SearchArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
}

/// Runs until SIGTERM or SIGINT.
pub async fn run(args: RunArgs) -> Result<(), Error> {
    logs::init();
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::Signals)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::Signals)?;
    let address = args.http_addr;
    let listener = tokio::net::TcpListener::bind(address).await.map_err(|source| Error::Listen { address, source })?;

    let config = args.cluster.config().await?;
    let search = args.search.bind(&config).await?;

    let hub = NativeHub::new(config)
        .namespaces(&args.namespaces)
        .allow_exec_plugins(args.allow_exec_plugins)
        .allow_proxy(args.allow_proxy)
        .allow_insecure_tls(args.allow_insecure_tls);
    let mut builder = Fleet::builder()
        .hub_id(&args.hub_id)
        .unreachable_after(args.unreachable_after)
        .member_concurrency(args.member_concurrency);
    if let Some(bytes) = args.status_budget {
        builder = builder.status_budget(bytes);
    }
    let fleet = builder.start(hub).await?;
    let mut search = search.start(&fleet, &args.namespaces);

    tokio::select! {
        () = http::serve(listener, fleet.clone(), args.actors_endpoint) => {}
        error = search.failed() => return Err(error.into()),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("shutting down");
    search.stop().await;
    fleet.shutdown().await;
    Ok(())
}

//! `fleetcast run`: the controller manager's process.

mod election;
mod http;
mod hub;
mod logs;
mod metrics;

use std::{collections::BTreeSet, net::SocketAddr, sync::Arc, time::Duration};

use fleetcast_actors::{Fleet, NamespaceLeases, NativeHub, StartError};
use futures::future::OptionFuture;
use tokio::signal::unix::{Signal, SignalKind, signal};

use self::{
    election::{ElectionArgs, NamespacesToLead},
    hub::HubArgs,
    logs::LogArgs,
};
use crate::search::{self, SearchArgs};
use crate::{
    connection::{self, ClusterArgs},
    names,
};

/// Why the manager stopped.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Interpreters(#[from] fleetcast_actors::InterpreterFolderError),
    #[error(transparent)]
    Connection(#[from] connection::Error),
    #[error(transparent)]
    Flags(#[from] hub::Error),
    #[error(transparent)]
    Start(#[from] StartError),
    #[error(transparent)]
    Search(#[from] search::Error),
    #[error(transparent)]
    Election(#[from] election::Error),
    #[error("cannot listen on {address}; choose another with --http-addr")]
    Listen {
        address: SocketAddr,
        #[source]
        source: std::io::Error,
    },
    #[error("cannot listen for signals")]
    Signals(#[source] std::io::Error),
    #[error("stopped by a second signal; its Leases will expire by themselves")]
    Aborted,
}

/// The flags of `fleetcast run`.
#[derive(Debug, clap::Args)]
pub struct RunArgs {
    /// Serve only this hub namespace; repeat it for more [default: all]
    #[arg(short, long = "namespace", value_name = "NAME", value_parser = names::label, value_delimiter = ',')]
    namespaces: Vec<String>,
    #[command(flatten)]
    hub: HubArgs,
    /// Names this hub in the marks on member objects; hubs that share a member need different ones
    #[arg(long, value_name = "ID", default_value = "fleetcast")]
    hub_id: String,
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
    /// How many of one member's Works are reconciled at once. The member gets up to twice as many requests at once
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
    election: ElectionArgs,
    #[command(flatten)]
    logs: LogArgs,
    #[command(flatten)]
    search: SearchArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
}

/// Runs until SIGTERM or SIGINT.
pub async fn run(args: RunArgs) -> Result<(), Error> {
    args.hub.check(&args.namespaces, args.search.is_on())?;
    args.logs.init();
    let mut signals = Signals::listen().map_err(Error::Signals)?;
    let address = args.http_addr;
    let listener = tokio::net::TcpListener::bind(address).await.map_err(|source| Error::Listen { address, source })?;

    let config = args.cluster.config()?;
    let search = args.search.bind(&config).await?;

    let native = NativeHub::new(config.clone())
        .namespaces(&args.namespaces)
        .allow_exec_plugins(args.allow_exec_plugins)
        .allow_proxy(args.allow_proxy)
        .allow_insecure_tls(args.allow_insecure_tls);
    let mut builder = Fleet::builder()
        .hub_id(&args.hub_id)
        .standby(args.election.leader_elect)
        .unreachable_after(args.unreachable_after)
        .member_concurrency(args.member_concurrency);
    if let Some(bytes) = args.status_budget {
        builder = builder.status_budget(bytes);
    }
    let fleet = builder.start(args.hub.choose(native, &config)?).await?;
    let mut search = search.start(&fleet, &args.namespaces);

    let namespaces = namespaces_to_lead(fleet.clone(), args.namespaces, search.namespaces());
    let too_old = args.hub.until_found_too_old(config.clone());
    let mut leases = args.election.start(config, &fleet, namespaces.clone()).await?;
    let registry = metrics::registry(&fleet, namespaces, leases.as_ref());
    tokio::spawn(http::serve(listener, fleet.clone(), registry, args.actors_endpoint));

    let outcome = tokio::select! {
        Some(error) = OptionFuture::from(leases.as_mut().map(NamespaceLeases::failed)) => {
            return Err(Error::Election(error.into()));
        }
        error = search.failed() => Err(error.into()),
        error = too_old => Err(error.into()),
        () = signals.next() => Ok(()),
    };
    tracing::info!("shutting down");
    // The Leases are renewed until the last write has ended.
    let drain = async {
        search.stop().await;
        fleet.shutdown().await;
        OptionFuture::from(leases.map(NamespaceLeases::release)).await;
    };
    tokio::select! {
        () = drain => outcome,
        () = signals.next() => Err(Error::Aborted),
    }
}

/// The hub namespaces that need a leader: each namespace with a Fleetcast resource and, once the hub has been listed,
/// each namespace in `--namespace`.
fn namespaces_to_lead(
    fleet: Fleet,
    named: Vec<String>,
    with_registries: impl Fn() -> BTreeSet<String> + Send + Sync + 'static,
) -> NamespacesToLead {
    Arc::new(move || {
        let named = named.iter().filter(|_| fleet.is_synced()).cloned();
        fleet.namespaces().into_iter().chain(with_registries()).chain(named).collect()
    })
}

/// SIGTERM and SIGINT.
struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    fn listen() -> std::io::Result<Self> {
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}

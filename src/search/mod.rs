//! A read-only Kubernetes API over the members of a hub namespace, served from memory.
//!
//! `registry` turns ResourceRegistries into subscriptions to the members' shared informers, and copies the objects into
//! `cache`. `server` authorizes requests and answers them from `cache`. `table` has the columns that kubectl prints.

mod api_error;
mod cache;
pub mod contexts;
mod kind_name;
mod registry;
mod server;
mod table;

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use fleetcast_actors::Fleet;
use fleetcast_actors::internal::{ConnectError, kube_client};
use tokio::net::TcpListener;
use tokio::sync::watch::Receiver;
use tokio::task::{JoinError, JoinSet};
use tokio_util::sync::CancellationToken;

use self::cache::CacheContents;
use self::registry::Controller;
use self::server::endpoint::Endpoint;
use self::server::tls::{self, Tls};

/// Why search cannot run.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on --search-addr {0}")]
    Listen(SocketAddr, #[source] io::Error),
    #[error("cannot load the certificate for search")]
    Tls(#[source] tls::Error),
    #[error("cannot create search's client for the hub")]
    Client(#[source] ConnectError),
    #[error("the search endpoint has stopped")]
    Stopped(#[source] Option<JoinError>),
}

/// The flags of the search endpoint.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Search")]
pub struct SearchArgs {
    /// Serve registered objects of the members to kubectl, over HTTPS on this address [default: off]
    #[arg(long, value_name = "ADDR", value_parser = crate::names::address, requires_all = ["search_tls_cert", "search_tls_key"])]
    search_addr: Option<SocketAddr>,
    /// The PEM certificate chain to serve; read again when it changes
    #[arg(long, value_name = "FILE", requires = "search_addr")]
    search_tls_cert: Option<PathBuf>,
    /// The PEM private key of that certificate
    #[arg(long, value_name = "FILE", requires = "search_addr")]
    search_tls_key: Option<PathBuf>,
    /// Let ResourceRegistries register Secrets
    #[arg(long, requires = "search_addr")]
    search_allow_secrets: bool,
}

/// An endpoint that has bound its port but does not serve yet. It is empty if search is off.
pub struct BoundSearch(Option<BoundEndpoint>);

struct BoundEndpoint {
    listener: TcpListener,
    tls: Tls,
    hub: kube::Client,
    allow_secrets: bool,
}

/// The handle of the running endpoint, if search is on. Dropping the handle aborts the endpoint.
pub struct Search {
    task: JoinSet<()>,
    stop: CancellationToken,
    contents: Option<Receiver<CacheContents>>,
}

impl SearchArgs {
    /// Whether the flags ask for the endpoint.
    pub fn is_on(&self) -> bool {
        self.search_addr.is_some()
    }

    /// Loads the certificate and binds the port, so that a wrong flag fails before the fleet starts.
    pub async fn bind(&self, hub: &kube::Config) -> Result<BoundSearch, Error> {
        let (Some(address), Some(certificate), Some(key)) =
            (self.search_addr, &self.search_tls_cert, &self.search_tls_key)
        else {
            return Ok(BoundSearch(None));
        };
        let mut hub = hub.clone();
        hub.default_retry = false;
        let hub = kube_client(hub).await.map_err(Error::Client)?;
        let tls = Tls::load(certificate, key).await.map_err(Error::Tls)?;
        let listener = TcpListener::bind(address).await.map_err(|error| Error::Listen(address, error))?;
        tracing::info!(address = %listener.local_addr().unwrap_or(address), "serving search");
        Ok(BoundSearch(Some(BoundEndpoint { listener, tls, hub, allow_secrets: self.search_allow_secrets })))
    }
}

impl BoundSearch {
    /// Serves the registries in `namespaces`. An empty list means all namespaces.
    pub fn start(self, fleet: &Fleet, namespaces: &[String]) -> Search {
        let mut search = Search { task: JoinSet::new(), stop: CancellationToken::new(), contents: None };
        let Some(BoundEndpoint { listener, tls, hub, allow_secrets }) = self.0 else { return search };
        let (controller, cache) = Controller::new(fleet.clone(), namespaces, allow_secrets);
        search.contents = Some(cache.0.clone());
        let endpoint = Endpoint::new(fleet.clone(), hub.clone(), cache, search.stop.clone());
        search.task.spawn(async move {
            let background = futures::future::join(controller.run(hub), endpoint.access.check_own_rights());
            tokio::select! {
                () = server::serve(listener, tls, endpoint.clone()) => {}
                _ = background => {}
            }
        });
        search
    }
}

impl Search {
    /// Returns a function that lists the hub namespaces with a registry. Those namespaces need a leader, to write the
    /// registry's status.
    pub fn namespaces(&self) -> impl Fn() -> BTreeSet<String> + use<> {
        let contents = self.contents.clone();
        move || contents.as_ref().map(|contents| contents.borrow().with_registries.clone()).unwrap_or_default()
    }

    /// Resolves only if the endpoint has stopped.
    pub async fn failed(&mut self) -> Error {
        match self.task.join_next().await {
            Some(result) => Error::Stopped(result.err()),
            None => std::future::pending().await,
        }
    }

    /// Call this before the fleet shuts down. Otherwise watches would report every object as deleted.
    pub async fn stop(mut self) {
        self.stop.cancel();
        self.task.join_next().await;
    }
}

//! A read-only Kubernetes API over the members of a hub namespace, served from memory.
//!
//! `registry` turns ResourceRegistries into subscriptions to the members' shared informers, and keeps an `index` of
//! each `kind` in the `catalog`. `server` takes connections, `endpoint` checks `access` and finds the kind, and `view`
//! and `watch` send it in the form that `render` and `table` give it.

mod access;
mod cache;
mod catalog;
mod definition;
mod discovery;
mod endpoint;
mod fields;
mod index;
mod kind;
mod options;
mod refusal;
mod registry;
mod render;
mod route;
mod server;
mod table;

mod tls;
mod token;
mod view;
mod watch;

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use fleetcast_actors::Fleet;
use tokio::net::TcpListener;
use tokio::sync::watch::Receiver;
use tokio::task::{JoinError, JoinSet};
use tokio_util::sync::CancellationToken;

use self::access::Access;
use self::catalog::Contents;
use self::definition::Definitions;
use self::endpoint::Endpoint;
use self::registry::Controller;
use self::tls::Tls;

/// Why search cannot run.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on --search-addr {0}")]
    Listen(SocketAddr, #[source] io::Error),
    #[error("cannot load the certificate for search")]
    Tls(#[source] tls::Error),
    #[error("cannot create search's client for the hub")]
    Client(#[source] Box<kube::Error>),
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

/// An endpoint that listens and does not serve yet, or nothing if search is off.
pub struct Bound(Option<Parts>);

struct Parts {
    listener: TcpListener,
    tls: Tls,
    hub: kube::Client,
    allow_secrets: bool,
}

/// A running endpoint, if search is on. Dropping it cuts the endpoint off.
pub struct Search {
    task: JoinSet<()>,
    stop: CancellationToken,
    contents: Option<Receiver<Contents>>,
}

impl SearchArgs {
    /// Whether the flags ask for the endpoint.
    pub fn is_on(&self) -> bool {
        self.search_addr.is_some()
    }

    /// Does all that a wrong flag can make fail.
    pub async fn bind(&self, hub: &kube::Config) -> Result<Bound, Error> {
        let (Some(address), Some(certificate), Some(key)) =
            (self.search_addr, &self.search_tls_cert, &self.search_tls_key)
        else {
            return Ok(Bound(None));
        };
        let mut hub = hub.clone();
        hub.default_retry = false;
        let hub = kube::Client::try_from(hub).map_err(|error| Error::Client(error.into()))?;
        let tls = Tls::load(certificate, key).await.map_err(Error::Tls)?;
        let listener = TcpListener::bind(address).await.map_err(|error| Error::Listen(address, error))?;
        tracing::info!(address = %listener.local_addr().unwrap_or(address), "serving search");
        Ok(Bound(Some(Parts { listener, tls, hub, allow_secrets: self.search_allow_secrets })))
    }
}

impl Bound {
    /// Serves the registries in `namespaces`, or in all if that is empty.
    pub fn start(self, fleet: &Fleet, namespaces: &[String]) -> Search {
        let mut search = Search { task: JoinSet::new(), stop: CancellationToken::new(), contents: None };
        let Some(Parts { listener, tls, hub, allow_secrets }) = self.0 else { return search };
        let (controller, catalog) = Controller::new(fleet.clone(), namespaces, allow_secrets);
        search.contents = Some(catalog.0.clone());
        let endpoint = Arc::new(Endpoint {
            fleet: fleet.clone(),
            hub: hub.clone(),
            access: Access::new(hub.clone()),
            catalog,
            definitions: Definitions::new(),
            stop: search.stop.clone(),
        });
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
    /// Tells which hub namespaces have a registry. Its status needs a leader there.
    pub fn namespaces(&self) -> impl Fn() -> BTreeSet<String> + use<> {
        let contents = self.contents.clone();
        move || contents.as_ref().map(|contents| contents.borrow().with_registries.clone()).unwrap_or_default()
    }

    /// Resolves only if the endpoint has died.
    pub async fn failed(&mut self) -> Error {
        match self.task.join_next().await {
            Some(result) => Error::Stopped(result.err()),
            None => std::future::pending().await,
        }
    }

    /// Call it before the fleet shuts down, or watches would be told that every object is deleted.
    pub async fn stop(mut self) {
        self.stop.cancel();
        self.task.join_next().await;
    }
}

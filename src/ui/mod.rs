//! `fleetcast ui`: pages about one hub namespace, served on loopback with the user's own rights.
//!
//! Every page is rendered here. A small script fetches the page again each second, and changes what differs. One task
//! watches the hub and serves all connections, so the state needs no lock.

mod actions;
mod grid;
mod guard;
mod hub;
mod links;
mod pages;
mod server;
mod tone;

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use fleetcast_actors::api::MemberCluster;
use kube::api::ListParams;
use tokio::net::TcpListener;

use self::guard::Guard;
use self::hub::Hub;
use crate::cli::server::Server;
use crate::cli::{Outcome, actors, output};
use crate::connection::ConnectionArgs;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on port {port}; choose another with --port, or leave that flag out")]
    Listen {
        port: u16,
        #[source]
        source: io::Error,
    },
    #[error("the system gave no random bytes for the token")]
    Random,
}

#[derive(clap::Args)]
pub struct UiArgs {
    /// Only print the address, and open no browser
    #[arg(long)]
    no_open: bool,
    #[command(flatten)]
    settings: UiSettings,
    #[command(flatten)]
    connection: ConnectionArgs,
}

#[derive(clap::Args)]
pub struct UiSettings {
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    pub port: u16,
    /// Show no buttons, and refuse every change
    #[arg(long)]
    pub read_only: bool,
    /// The manager's HTTP port, for the page of actors; the manager must run with --actors-endpoint
    #[arg(long, value_name = "URL", default_value = actors::DEFAULT_URL, value_parser = actors::url)]
    pub manager_url: http::Uri,
}

pub async fn run(args: UiArgs) -> Outcome {
    let server = Server::new(args.connection.config()?).await?;
    // A wrong context or a missing right is best told in the terminal.
    server.objects::<MemberCluster>().list(ListParams::default()).await?;
    let ui = Ui::bind(server, args.settings).await?;
    output::print(&format!("{}\n", ui.address()))?;
    output::hint("whoever has this address can use the hub with your rights from this machine; Ctrl-C stops it");
    if !args.no_open
        && let Err(error) = open::that_detached(format!("http://{}{}", ui.socket, ui.guard.new_single_use_path()?))
    {
        output::warn(&format!("cannot start a browser ({error}); open the address yourself"));
    }
    match ui.serve().await {}
}

pub struct Ui {
    listener: TcpListener,
    socket: SocketAddr,
    guard: Guard,
    hub: Hub,
    settings: UiSettings,
}

impl Ui {
    pub async fn bind(server: Server, settings: UiSettings) -> Result<Self, Error> {
        let cannot_listen = |source| Error::Listen { port: settings.port, source };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, settings.port)).await.map_err(cannot_listen)?;
        let socket = listener.local_addr().map_err(cannot_listen)?;
        Ok(Self { listener, socket, guard: Guard::new()?, hub: Hub::new(server), settings })
    }

    /// The address of the fleet page, with the token.
    pub fn address(&self) -> String {
        format!("http://{}{}", self.socket, self.guard.root())
    }

    pub async fn serve(&self) -> Infallible {
        tokio::select! {
            never = self.hub.follow() => never,
            never = server::accept(self) => never,
        }
    }
}

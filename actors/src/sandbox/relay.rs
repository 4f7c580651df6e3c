//! A TCP forwarder that makes network faults.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use futures::stream::{FuturesUnordered, StreamExt};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::{Notify, watch},
};
use tokio_util::sync::DropGuard;

use super::{
    error::{Error, cannot},
    host::Host,
};

const BUFFER_BYTES: usize = 32 * 1024;
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

/// A loopback port that forwards to a cluster's API server, and fails on request. Dropping it closes the port.
///
/// A fault applies to every byte that is sent after its method returns.
#[derive(Debug)]
pub struct Relay {
    addr: SocketAddr,
    state: watch::Sender<State>,
    _task: DropGuard,
}

/// Connections are numbered in the order of acceptance. So "below this number" selects the connections that were open
/// at some moment.
#[derive(Debug, Default)]
struct State {
    mode: Mode,
    accepted: u64,
    dropped_below: u64,
    swallowed_below: u64,
    open: usize,
    idle_limit: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Mode {
    #[default]
    Forward,
    Hold,
    Cut,
}

impl Relay {
    pub(super) fn open(host: &Host, server: SocketAddr) -> Result<Self, Error> {
        let bind = || -> io::Result<_> {
            let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            listener.set_nonblocking(true)?;
            Ok((listener.local_addr()?, listener))
        };
        let (addr, listener) = bind().map_err(cannot("open a relay's port"))?;
        let state = watch::Sender::new(State::default());
        Ok(Self { addr, _task: host.run(serve(listener, server, state.clone())), state })
    }

    /// The address on which it listens.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// Closes the open connections, and each new one at once, until [`restore`](Self::restore).
    pub fn cut(&self) {
        self.state.send_modify(|state| {
            state.mode = Mode::Cut;
            state.dropped_below = state.accepted;
        });
    }

    /// Delays all traffic, on open and new connections, until [`restore`](Self::restore). Nothing is lost.
    pub fn hold(&self) {
        self.state.send_modify(|state| state.mode = Mode::Hold);
    }

    /// Silently discards all traffic on the connections that are open now. New connections work.
    pub fn swallow(&self) {
        self.state.send_modify(|state| state.swallowed_below = state.accepted);
    }

    /// Closes the connections that are open now. New connections work.
    pub fn drop_connections(&self) {
        self.state.send_modify(|state| state.dropped_below = state.accepted);
    }

    /// Closes each connection that has been silent for `limit`, as a load balancer does, until
    /// [`restore`](Self::restore).
    pub fn cut_idle_after(&self, limit: Duration) {
        self.state.send_modify(|state| state.idle_limit = Some(limit));
    }

    /// Ends every fault. Held traffic is delivered, and connections that were swallowed are closed.
    pub fn restore(&self) {
        self.state.send_modify(|state| {
            state.mode = Mode::Forward;
            state.idle_limit = None;
            state.dropped_below = state.dropped_below.max(state.swallowed_below);
        });
    }

    /// How many connections are open.
    pub fn connections(&self) -> usize {
        self.state.borrow().open
    }
}

async fn serve(listener: std::net::TcpListener, server: SocketAddr, state: watch::Sender<State>) {
    let listener = match TcpListener::from_std(listener) {
        Ok(listener) => listener,
        Err(error) => {
            tracing::error!(%error, "a sandbox relay cannot listen");
            return;
        }
    };
    let mut connections = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((client, _)) => connections.extend(admit(&state).map(|id| forward(client, server, id, &state))),
                Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
            },
            Some(_) = connections.next() => state.send_modify(|state| state.open -= 1),
        }
    }
}

/// Returns the number of a new connection, or `None` if the relay is cut.
fn admit(state: &watch::Sender<State>) -> Option<u64> {
    let mut id = None;
    state.send_modify(|state| {
        if state.mode != Mode::Cut {
            id = Some(state.accepted);
            state.accepted += 1;
            state.open += 1;
        }
    });
    id
}

async fn forward(mut client: TcpStream, server: SocketAddr, id: u64, state: &watch::Sender<State>) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let traffic = Notify::new();
    let idleness = async {
        loop {
            until(state, |state| state.idle_limit.is_some()).await;
            let limit = state.borrow().idle_limit.unwrap_or_default();
            if tokio::time::timeout(limit, traffic.notified()).await.is_err() && state.borrow().idle_limit.is_some() {
                return;
            }
        }
    };
    let replies = async {
        pump(from_server, to_client, id, state, &traffic).await;
        // On a swallowed connection the client must not even learn that the server has gone.
        if id < state.borrow().swallowed_below {
            std::future::pending::<()>().await;
        }
    };
    tokio::select! {
        () = until(state, |state| id < state.dropped_below) => {}
        () = pump(from_client, to_server, id, state, &traffic) => {}
        () = idleness => {}
        () = replies => {}
    }
    Ok(())
}

/// Copies one direction until it ends.
async fn pump(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, id: u64, state: &watch::Sender<State>, traffic: &Notify) {
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        let length = from.read(&mut buffer).await.unwrap_or(0);
        traffic.notify_waiters();
        until(state, |state| state.mode != Mode::Hold).await;
        let passes = {
            let state = state.borrow();
            id >= state.swallowed_below.max(state.dropped_below)
        };
        if length == 0 || (passes && to.write_all(&buffer[..length]).await.is_err()) {
            return;
        }
    }
}

async fn until(state: &watch::Sender<State>, holds: impl FnMut(&State) -> bool) {
    // The channel cannot close while its sender is borrowed.
    let _ = state.subscribe().wait_for(holds).await;
}

//! Loopback ports that stay ours while a server starts or restarts.

use std::{
    hash::{BuildHasher, RandomState},
    net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket},
    ops::Range,
};

use super::error::{Error, cannot};

/// These ports are below the ephemeral range, so that no outgoing connection takes the port of a stopped server.
const PORTS: Range<u16> = 20_000..30_000;

/// A TCP port that no other sandbox, in any process, will choose.
#[derive(Debug)]
pub(super) struct Port {
    addr: SocketAddr,
    /// The UDP port of the same number serves as the lock. It does not hinder the server, and is released when this
    /// process ends.
    _lock: UdpSocket,
}

impl Port {
    pub(super) fn reserve() -> Result<Self, Error> {
        let start = RandomState::new().hash_one(()) as usize % PORTS.len();
        let mut candidates = PORTS.cycle().skip(start).take(PORTS.len());
        let free = candidates.find_map(|port| {
            let addr = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
            let lock = UdpSocket::bind(addr).ok()?;
            TcpListener::bind(addr).ok()?;
            Some(Self { addr, _lock: lock })
        });
        free.ok_or_else(|| cannot("reserve a loopback port")(format!("none in {PORTS:?} can be bound")))
    }

    pub(super) fn addr(&self) -> SocketAddr {
        self.addr
    }
}

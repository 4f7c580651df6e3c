//! Loopback ports that stay ours while a server starts or restarts.

use std::{
    hash::{BuildHasher, RandomState},
    net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket},
    ops::Range,
};

use super::error::{Error, cannot};

/// Below the range from which systems number outgoing connections, so none of those takes a stopped server's port.
const PORTS: Range<u16> = 20_000..30_000;

/// A TCP port that no other sandbox, in any process, will choose.
#[derive(Debug)]
pub(super) struct Port {
    addr: SocketAddr,
    /// The UDP port of the same number is the lock: it does not hinder the server, and it ends with this process.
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

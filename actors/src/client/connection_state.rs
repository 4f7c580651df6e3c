//! The state of the connection to a member, as its Cluster actor publishes it.

use std::{cell::Cell, sync::Arc};

use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

use super::{Connection, DiscoveryCache, Resource, Unresolved};

#[derive(Clone, Default)]
pub(crate) enum ConnectionState {
    #[default]
    Connecting,
    Up(Arc<Session>),
    Down(Arc<Outage>),
}

impl ConnectionState {
    pub fn session(&self) -> Option<&Arc<Session>> {
        match self {
            Self::Up(session) => Some(session),
            _ => None,
        }
    }

    pub fn outage(&self) -> Option<&Arc<Outage>> {
        match self {
            Self::Down(outage) => Some(outage),
            _ => None,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Session {
    /// It is closed when the link goes down, which ends every request on it.
    pub connection: Connection,
    pub discovery: Arc<DiscoveryCache>,
    /// Changes with each new connection.
    pub serial: u64,
    /// Changes when the other end may be another cluster, so that nothing learnt before can be trusted.
    pub incarnation: u64,
    /// If any are named, Works have no object outside them, whatever the credentials allow.
    pub namespaces: Vec<String>,
    pub cluster_id: Option<String>,
    pub version: Option<String>,
}

impl Session {
    /// Whether objects may be in `namespace`, which is empty for cluster-scoped ones.
    pub fn reaches(&self, namespace: &str) -> bool {
        self.namespaces.is_empty() || self.namespaces.iter().any(|reached| reached == namespace)
    }

    /// Refuses a cluster-scoped resource if the member is limited to some namespaces.
    pub fn admit<'a>(&self, resource: &'a Arc<Resource>) -> Result<&'a Arc<Resource>, Unresolved> {
        match resource.info.namespaced || self.namespaces.is_empty() {
            true => Ok(resource),
            false => Err(Unresolved::ClusterScoped(resource.kind.clone())),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Outage {
    pub reason: &'static str,
    pub message: String,
    /// Until it has lasted, stored statuses stand.
    pub lasting: bool,
}

impl Outage {
    pub fn is_member_not_found(&self) -> bool {
        self.reason == "NotFound"
    }
}

/// How a member's actors ask for an early look at it.
pub(crate) struct ConnectionRequests {
    pub nudge: Notify,
    pub discovery_wanted: Cell<bool>,
    /// When the last finished discovery began.
    pub discovered: watch::Sender<Instant>,
    /// Whoever needs a kind that is not served holds a clone, and discovery is polled for as long.
    pub waiting_for_kinds: Arc<()>,
}

impl ConnectionRequests {
    pub fn new() -> Self {
        Self {
            nudge: Notify::new(),
            discovery_wanted: Cell::new(false),
            discovered: watch::Sender::new(Instant::now()),
            waiting_for_kinds: Arc::default(),
        }
    }

    pub fn probe(&self) {
        self.nudge.notify_one();
    }

    pub fn rediscover(&self) {
        self.discovery_wanted.set(true);
        self.nudge.notify_one();
    }
}

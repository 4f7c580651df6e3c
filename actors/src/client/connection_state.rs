//! The state of the connection to a member, as its Cluster actor publishes it.

use std::{cell::Cell, sync::Arc};

use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

use super::{Connection, DiscoveryCache, Resource, Unresolved};
use crate::api::Reason;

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

/// One working connection to a member, and what was learnt about the member through it.
#[derive(Clone)]
pub(crate) struct Session {
    /// Closed when the member becomes unreachable. Closing ends every request on the connection.
    pub connection: Connection,
    pub discovery: Arc<DiscoveryCache>,
    /// Changes with each new connection.
    pub serial: u64,
    /// Changes when the server may be another cluster, or may have been restored. Nothing learnt under an earlier incarnation can be trusted.
    pub incarnation: u64,
    /// The member's `spec.namespaces`. If this is not empty, Works may have objects only there, whatever the
    /// credentials allow.
    pub namespaces: Vec<String>,
    pub cluster_id: Option<String>,
    pub version: Option<String>,
}

impl Session {
    /// Whether Works may have objects in `namespace`. A cluster-scoped object has the empty namespace.
    pub fn reaches(&self, namespace: &str) -> bool {
        self.namespaces.is_empty() || self.namespaces.iter().any(|reached| reached == namespace)
    }

    /// Refuses a cluster-scoped resource if the member is limited to some namespaces.
    pub fn admit<'a>(&self, resource: &'a Arc<Resource>) -> Result<&'a Arc<Resource>, Unresolved> {
        if resource.info.namespaced || self.namespaces.is_empty() {
            Ok(resource)
        } else {
            Err(Unresolved::ClusterScoped(resource.kind.clone()))
        }
    }
}

/// The session that was published last. If the next connection leads to the same cluster, the next session inherits its
/// discovery and its incarnation, so that new credentials cost no list.
#[derive(Clone)]
pub(crate) struct LastSession {
    pub session: Session,
    pub server: http::Uri,
    pub answered_at: Instant,
    /// The server has been unreachable since.
    pub may_have_been_restored: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Outage {
    pub reason: Reason,
    pub message: String,
    /// The outage has gone on for `unreachable_after`, or its cause will not pass by itself. Until this is true, the
    /// stored statuses are left as they are.
    pub lasting: bool,
}

/// How a member's actors ask the connection manager to probe or rediscover before its next scheduled time.
pub(crate) struct ConnectionRequests {
    pub probe_wanted: Notify,
    pub discovery_wanted: Cell<bool>,
    /// When the last finished discovery began.
    pub discovered: watch::Sender<Instant>,
    /// Each actor that needs a kind that is not served holds a clone. Discovery is polled while a clone exists.
    pub waiting_for_kinds: Arc<()>,
}

impl ConnectionRequests {
    pub fn new() -> Self {
        Self {
            probe_wanted: Notify::new(),
            discovery_wanted: Cell::new(false),
            discovered: watch::Sender::new(Instant::now()),
            waiting_for_kinds: Arc::default(),
        }
    }

    pub fn probe(&self) {
        self.probe_wanted.notify_one();
    }

    pub fn rediscover(&self) {
        self.discovery_wanted.set(true);
        self.probe_wanted.notify_one();
    }
}

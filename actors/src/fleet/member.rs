//! The public handle to one member.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, OnceLock},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::{
    client::{Connection, ConnectionState, RequestError, Session},
    context::{ControllerSnapshot, MemberCache},
    hub_api::MemberSource,
    informer::{Interest, Subscription},
    object::identity::Key,
};

const CONNECT_DEADLINE: Duration = Duration::from_secs(30);

/// One member cluster. It is cheap to clone.
#[derive(Clone)]
pub struct Member {
    member_cache: Arc<MemberCache>,
    source: Arc<MemberSource>,
    /// The id of the first cluster that this handle has seen. New settings can lead to another cluster.
    cluster_id: Arc<OnceLock<String>>,
}

impl Member {
    pub(crate) fn of(member_cache: Arc<MemberCache>) -> Option<Self> {
        Some(Self { source: member_cache.member()?, member_cache, cluster_id: Arc::default() })
    }

    /// A handle that has not seen a cluster yet.
    pub(crate) fn for_any_cluster(&self) -> Self {
        Self { cluster_id: Arc::default(), ..self.clone() }
    }

    /// Credentials that cannot read the cluster's id are taken to be for the same cluster.
    fn is_another_cluster(&self, session: &Session) -> bool {
        session.cluster_id.as_ref().is_some_and(|id| self.cluster_id.get_or_init(|| id.clone()) != id)
    }

    pub(crate) async fn until_another_cluster(&self) {
        let mut states = self.member_cache.connection_state.subscribe();
        states.wait_for(|state| state.session().is_some_and(|session| self.is_another_cluster(session))).await.ok();
    }

    /// The hub namespace in which the member is registered.
    pub fn namespace(&self) -> &str {
        self.member_cache.key.namespace()
    }

    /// The name by which Works refer to the member.
    pub fn name(&self) -> &str {
        self.member_cache.key.name()
    }

    /// The UID of the registration. A member that is removed and added again under the same name gets a new UID.
    pub fn uid(&self) -> &str {
        &self.source.meta.uid
    }

    /// The member's labels when this handle was made.
    pub fn labels(&self) -> &BTreeMap<String, String> {
        &self.source.labels
    }

    /// The namespaces that the member was limited to when this handle was made. It is empty if the member has no limit.
    pub fn limited_to(&self) -> &[String] {
        &self.source.connection_spec.namespaces
    }

    /// A client on the runtime's own connection, or `None` while the member does not answer.
    ///
    /// The client goes on working after a reconnection or a change of credentials, until the member leaves or becomes
    /// another cluster. It writes only while this process leads. It cannot upgrade a connection, so `exec` and `port-forward` do not work.
    pub fn client(&self) -> Option<kube::Client> {
        let session = self.member_cache.connection_state.borrow().session().cloned()?;
        let member = Self {
            cluster_id: Arc::new(session.cluster_id.clone().map(Into::into).unwrap_or_default()),
            ..self.clone()
        };
        Some(member.lasting_client(session.connection.runtime()))
    }

    /// The client's own task runs on `runtime`.
    pub(crate) fn lasting_client(&self, runtime: &Handle) -> kube::Client {
        let member = self.clone();
        let service = tower::service_fn(move |request| {
            let member = member.clone();
            async move { member.connection().await?.send_for_embedder(request).await }
        });
        let _context = runtime.enter();
        kube::Client::new(service, "default")
    }

    /// Waits while new credentials are being tried.
    async fn connection(&self) -> Result<Connection, RequestError> {
        let mut states = self.member_cache.connection_state.subscribe();
        // A new member with this name may be another cluster.
        let has_left = || self.member_cache.member().is_none_or(|now| now.meta.uid != self.source.meta.uid);
        if !has_left() {
            let decided = states.wait_for(|state| !matches!(state, ConnectionState::Connecting));
            tokio::time::timeout(CONNECT_DEADLINE, decided).await.ok();
        }
        let state = states.borrow().clone();
        match state {
            _ if has_left() => Err(RequestError::Unreachable("the member has left the fleet".to_owned())),
            ConnectionState::Up(session) if self.is_another_cluster(&session) => {
                Err(RequestError::Unreachable("the member's name now stands for another cluster".to_owned()))
            }
            ConnectionState::Up(session) => Ok(session.connection.clone()),
            ConnectionState::Down(outage) => Err(RequestError::Unreachable(outage.message.clone())),
            ConnectionState::Connecting => Err(RequestError::TimedOut),
        }
    }

    pub(crate) fn key(&self) -> &Key {
        &self.member_cache.key
    }

    pub(crate) fn show_in_snapshots(&self, controller: &Arc<Mutex<ControllerSnapshot>>) {
        self.member_cache.add_controller(controller);
    }

    /// Watches a kind on this member. The subscription shares its informer with the Works.
    pub fn subscribe(&self, interest: Interest) -> Subscription {
        self.member_cache.subscribe(self.uid(), interest)
    }
}

/// Like [`Member::client`], on sockets of its own. It has no request budget and no fence, so it is only for reading.
pub fn separate_client(member: &Member) -> Option<kube::Client> {
    let session = member.member_cache.connection_state.borrow().session().cloned()?;
    session.connection.separate_kube_client().ok()
}

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Member({})", self.member_cache.key)
    }
}

//! The connection manager. It connects to a member, checks the member's cluster ID, and keeps probing the member.

use std::{
    convert::Infallible,
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures::FutureExt;
use serde::Deserialize;
use tokio::time::{Instant, sleep_until};

use crate::{
    api::Reason,
    client::{Access, Call, Connection, ConnectionState, DiscoveryCache, LastSession, Outage, RequestError, Session},
    context::MemberContext,
    hub_api::{ConnectionSpec, Credentials},
    object::metadata::Metadata,
    runtime::{Backoff, Target, jitter},
};

const PROBE_EVERY: Duration = Duration::from_secs(10);
const VERSION_EVERY: Duration = Duration::from_secs(300);
/// The least time between two probes, however many actors ask for a probe.
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const SLOWEST_RECONNECT: Duration = Duration::from_secs(5);
/// The longest time between two discoveries while an actor waits for a kind.
const SLOWEST_REDISCOVERY: Duration = Duration::from_secs(3);

/// After a longer time without a probe, the member's etcd may have been restored unseen.
const LONGEST_GAP_TO_RESUME: Duration = Duration::from_secs(60);

/// Keeps the member connected, and publishes the state of the connection.
///
/// The Cluster actor replaces this task when the spec changes. `None` means that the member is not registered.
pub(super) async fn maintain(member_context: Rc<MemberContext>, connection_spec: Option<ConnectionSpec>) {
    let publish_lasting = |reason, message| publish_outage(&member_context, Outage { reason, message, lasting: true });
    let Some(connection_spec) = connection_spec else {
        let name = member_context.member_cache.key.name();
        publish_lasting(Reason::MemberNotFound, format!("there is no member named {name}; register it"));
        return;
    };
    match &connection_spec.credentials {
        Credentials::Loading => {
            member_context.member_cache.connection_state.send_replace(ConnectionState::Connecting);
        }
        Credentials::Unusable(why) => publish_lasting(Reason::BadCredentials, why.clone()),
        Credentials::Ready { access, .. } => {
            member_context.member_cache.connection_state.send_replace(ConnectionState::Connecting);
            let connection_spec = &connection_spec;
            ConnectionManager {
                member_context: &member_context,
                connection_spec,
                server: &access.config.cluster_url,
                last_answer: Instant::now(),
            }
            .run(access)
            .await;
        }
    }
}

fn publish_outage(member_context: &MemberContext, outage: Outage) {
    member_context.member_cache.connection_state.send_if_modified(|connection_state| {
        let changed = connection_state.outage().is_none_or(|old| **old != outage);
        if changed {
            tracing::warn!(reason = outage.reason.as_str(), cause = outage.message, "the member cannot be used");
            *connection_state = ConnectionState::Down(Arc::new(outage));
        }
        changed
    });
}

/// A number that is unique in this process, for a session's serial or incarnation.
fn unique_number() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Ordering::Relaxed) + 1
}

/// Ends every request and watch when the member becomes unreachable, or when the manager's task is dropped.
struct CloseOnDrop(Connection);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl From<RequestError> for Outage {
    fn from(error: RequestError) -> Self {
        let (reason, message) = match error.code() {
            Some(401) => {
                (Reason::Unauthorized, "the member does not accept the credentials; give it valid ones".to_owned())
            }
            Some(403) => (Reason::Unauthorized, error.to_string()),
            Some(code) => (Reason::Unreachable, format!("the API server is not ready ({code})")),
            None if matches!(error, RequestError::Credentials(_)) => (Reason::BadCredentials, error.to_string()),
            None => (Reason::Unreachable, error.to_string()),
        };
        Self { reason, message, lasting: false }
    }
}

struct ConnectionManager<'a> {
    member_context: &'a MemberContext,
    connection_spec: &'a ConnectionSpec,
    last_answer: Instant,
    server: &'a http::Uri,
}

impl ConnectionManager<'_> {
    async fn run(mut self, access: &Access) {
        let mut backoff = Backoff::new(SHORTEST_PAUSE, SLOWEST_RECONNECT);
        loop {
            let began = Instant::now();
            let Err(mut outage) = self.stay_connected(access).await;
            if self.last_answer > began + PROBE_EVERY {
                backoff.reset();
            }
            let unreachable_at = self.last_answer + self.member_context.runtime.settings.unreachable_after;
            if let Some(last) = &mut *self.member_context.last_session.borrow_mut() {
                last.may_have_been_restored |= outage.reason == Reason::Unreachable;
            }
            outage.lasting |= unreachable_at <= Instant::now();
            let retry = Instant::now() + backoff.next_delay();
            let retry = if outage.lasting { retry } else { retry.min(unreachable_at) };
            publish_outage(self.member_context, outage);
            sleep_until(retry).await;
        }
    }

    /// Connects, and then probes the member until a probe fails.
    async fn stay_connected(&mut self, access: &Access) -> Result<Infallible, Outage> {
        let MemberContext { runtime, fence, informer_context, .. } = self.member_context;
        // One request for each reconcile slot, and one for each of the spare lanes that the passes share.
        let budget = runtime.settings.member_concurrency * 2;
        let connection = Connection::open(access, budget, &runtime.metrics, Target::Member).await;
        let connection = connection.map_err(|error| Outage {
            reason: Reason::BadCredentials,
            message: error.to_string(),
            lasting: true,
        })?;
        let connection = CloseOnDrop(connection.fenced(fence.clone()));
        let mut session = Box::pin(self.open_session(&connection.0)).await?;
        tracing::info!(version = session.version, "connected to the member");

        let mut rediscovery = Backoff::new(SHORTEST_PAUSE, SLOWEST_REDISCOVERY);
        let mut version_read = Instant::now();
        loop {
            self.last_answer = Instant::now();
            self.publish(&session);
            let is_kind_awaited = || Arc::strong_count(&informer_context.requests.waiting_for_kinds) > 1;
            let pause = if is_kind_awaited() { rediscovery.next_delay() } else { jitter(PROBE_EVERY) };
            let pause = pause.min(runtime.settings.unreachable_after / 3);
            tokio::time::timeout(pause, informer_context.requests.probe_wanted.notified()).await.ok();
            sleep_until(self.last_answer + SHORTEST_PAUSE).await;
            // The next probe also answers the requests that came during the pause.
            informer_context.requests.probe_wanted.notified().now_or_never();

            match Box::pin(connection.0.probe()).await {
                // A proxy may have cut an idle connection just then.
                Err(RequestError::Unreachable(_)) => Box::pin(connection.0.probe()).await?,
                probed => probed?,
            }
            let is_discovery_wanted = informer_context.requests.discovery_wanted.take();
            if is_discovery_wanted {
                rediscovery.reset();
            }
            if is_discovery_wanted || is_kind_awaited() {
                let began = Instant::now();
                match Box::pin(DiscoveryCache::discover(&connection.0, &session.discovery)).await {
                    Ok(discovery) => session.discovery = discovery.into_shared(),
                    Err(error) => {
                        tracing::debug!(error = error.to_string(), "discovery failed; keeping the last good one");
                    }
                }
                self.publish(&session);
                informer_context.requests.discovered.send_replace(began);
            }
            if version_read.elapsed() > VERSION_EVERY {
                version_read = Instant::now();
                session.version = Box::pin(read_version(&connection.0)).await.or(session.version);
            }
        }
    }

    fn publish(&mut self, session: &Session) {
        let same = |last_session: &Session| {
            last_session.serial == session.serial
                && last_session.version == session.version
                && Arc::ptr_eq(&last_session.discovery, &session.discovery)
        };
        let last = LastSession {
            session: session.clone(),
            server: self.server.clone(),
            answered_at: self.last_answer,
            may_have_been_restored: false,
        };
        if !self.member_context.last_session.replace(Some(last)).is_some_and(|last| same(&last.session)) {
            let state = ConnectionState::Up(Arc::new(session.clone()));
            self.member_context.member_cache.connection_state.send_replace(state);
        }
    }

    async fn open_session(&self, connection: &Connection) -> Result<Session, Outage> {
        connection.probe().await?;
        let cluster_id = match connection.call(Call::get("/api/v1/namespaces/kube-system").metadata_only()).await {
            Ok(reply) => Metadata::of_reply(&reply).map(|found| found.uid().chars().take(128).collect()),
            Err(error) if matches!(error.code(), Some(403 | 404)) => None,
            Err(error) => return Err(error.into()),
        };
        if let Some(pinned) = &self.connection_spec.cluster_id
            && cluster_id.as_ref() != Some(pinned)
        {
            let message = match cluster_id {
                Some(found) => format!(
                    "the credentials lead to the cluster {found}, not to {pinned}; correct them or the clusterID"
                ),
                None => "the clusterID cannot be checked; let the credentials get the namespace kube-system".to_owned(),
            };
            return Err(Outage { reason: Reason::ClusterIDMismatch, message, lasting: true });
        }
        let last = self.member_context.last_session.borrow().clone();
        let last = last.filter(|last| last.server == *self.server && last.session.cluster_id == cluster_id);
        let last_discovery = last.as_ref().map(|last| last.session.discovery.clone()).unwrap_or_default();
        let resumable = last.filter(|last| {
            !last.may_have_been_restored
                && last.answered_at.elapsed() < LONGEST_GAP_TO_RESUME
                && last.session.namespaces == self.connection_spec.namespaces
        });
        let (discovery, version) =
            tokio::join!(DiscoveryCache::discover(connection, &last_discovery), read_version(connection));
        let discovery = discovery?.into_shared();
        Ok(Session {
            connection: connection.clone(),
            discovery,
            serial: unique_number(),
            incarnation: resumable.map_or_else(unique_number, |last| last.session.incarnation),
            namespaces: self.connection_spec.namespaces.clone(),
            cluster_id,
            version,
        })
    }
}

async fn read_version(connection: &Connection) -> Option<String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Version {
        git_version: String,
    }
    let version: Version = connection.decode(Call::get("/version")).await.ok()?;
    Some(version.git_version.chars().take(64).collect())
}

//! Connects to a member, proves which cluster it is, and keeps checking that it answers.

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
    client::{Access, Call, Connection, ConnectionState, DiscoveryCache, Outage, RequestError, Session},
    context::MemberContext,
    hub_api::{ConnectionSpec, Credentials},
    object::metadata::Metadata,
    runtime::{Backoff, Target, jitter},
};

const PROBE_EVERY: Duration = Duration::from_secs(10);
const VERSION_EVERY: Duration = Duration::from_secs(300);
/// However many actors ask for an early look.
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const SLOWEST_RECONNECT: Duration = Duration::from_secs(5);
/// How often discovery is polled while someone waits for a kind.
const SLOWEST_REDISCOVERY: Duration = Duration::from_secs(3);

const UNREACHABLE: &str = "Unreachable";
pub(crate) const NOT_FOUND: &str = "NotFound";

/// Keeps the member's link up for as long as `reach` stays the same. Without a reach, the member is not registered.
pub(super) async fn maintain(site: Rc<MemberContext>, connection_spec: Option<ConnectionSpec>) {
    let lasting = |reason, message| publish_outage(&site, Outage { reason, message, lasting: true });
    let Some(connection_spec) = connection_spec else {
        return lasting(NOT_FOUND, format!("there is no member named {}; register it", site.member_cache.key.name()));
    };
    match &connection_spec.credentials {
        Credentials::Loading => drop(site.member_cache.connection_state.send_replace(ConnectionState::Connecting)),
        Credentials::Unusable(why) => lasting("BadCredentials", why.clone()),
        Credentials::Ready { access, .. } => {
            site.member_cache.connection_state.send_replace(ConnectionState::Connecting);
            ConnectionManager { site: &site, connection_spec: &connection_spec, heard: Instant::now(), last: None }
                .run(access)
                .await;
        }
    }
}

fn publish_outage(site: &MemberContext, outage: Outage) {
    site.member_cache.connection_state.send_if_modified(|connection_state| {
        let changed = connection_state.outage().is_none_or(|old| **old != outage);
        if changed {
            tracing::warn!(reason = outage.reason, cause = outage.message, "the member cannot be used");
            *connection_state = ConnectionState::Down(Arc::new(outage));
        }
        changed
    });
}

fn next_number() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Ordering::Relaxed) + 1
}

/// Ends every request and watch when the link goes down or its task is dropped.
struct Open(Connection);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl From<RequestError> for Outage {
    fn from(error: RequestError) -> Self {
        let (reason, message) = match error.code() {
            Some(401) => ("Unauthorized", "the member does not accept the credentials; give it valid ones".to_owned()),
            Some(403) => ("Unauthorized", error.to_string()),
            Some(code) => (UNREACHABLE, format!("the API server is not ready ({code})")),
            None => (UNREACHABLE, error.to_string()),
        };
        Self { reason, message, lasting: false }
    }
}

struct ConnectionManager<'a> {
    site: &'a MemberContext,
    connection_spec: &'a ConnectionSpec,
    heard: Instant,
    /// Its catalog is the last good one, and its incarnation goes on if the cluster is the same.
    last: Option<Session>,
}

impl ConnectionManager<'_> {
    async fn run(mut self, access: &Access) {
        let mut backoff = Backoff::new(SHORTEST_PAUSE, SLOWEST_RECONNECT);
        loop {
            let began = Instant::now();
            let Err(mut outage) = self.serve(access).await;
            if self.heard > began + PROBE_EVERY {
                backoff.reset();
            }
            let lapse = self.heard + self.site.runtime.settings.unreachable_after;
            outage.lasting |= lapse <= Instant::now();
            let retry = Instant::now() + backoff.next_delay();
            let retry = if outage.lasting { retry } else { retry.min(lapse) };
            publish_outage(self.site, outage);
            sleep_until(retry).await;
        }
    }

    async fn serve(&mut self, access: &Access) -> Result<Infallible, Outage> {
        let MemberContext { runtime, fence, informer_context, .. } = self.site;
        // Twice the turns, so that discovery and embedders are not queued behind busy Works.
        let connection =
            Connection::open(access, runtime.settings.member_concurrency * 2, &runtime.metrics, Target::Member).await;
        let connection = connection.map_err(|error| Outage {
            reason: "BadCredentials",
            message: error.to_string(),
            lasting: true,
        })?;
        let open = Open(connection.fenced(fence.clone()));
        let mut session = Box::pin(self.greet(&open.0)).await?;
        tracing::info!(version = session.version, "connected to the member");

        let mut rediscovery = Backoff::new(SHORTEST_PAUSE, SLOWEST_REDISCOVERY);
        let mut version_read = Instant::now();
        loop {
            self.heard = Instant::now();
            self.publish(&session);
            let awaited = || Arc::strong_count(&informer_context.requests.waiting_for_kinds) > 1;
            let pause = if awaited() { rediscovery.next_delay() } else { jitter(PROBE_EVERY) };
            let pause = pause.min(runtime.settings.unreachable_after / 3);
            tokio::time::timeout(pause, informer_context.requests.nudge.notified()).await.ok();
            sleep_until(self.heard + SHORTEST_PAUSE).await;
            // The look that follows answers the nudges that came meanwhile too.
            informer_context.requests.nudge.notified().now_or_never();

            Box::pin(open.0.probe()).await?;
            let asked = informer_context.requests.discovery_wanted.take();
            if asked {
                rediscovery.reset();
            }
            if asked || awaited() {
                let began = Instant::now();
                match Box::pin(DiscoveryCache::discover(&open.0, &session.discovery)).await {
                    Ok(discovery) if discovery != *session.discovery => session.discovery = Arc::new(discovery),
                    Ok(_) => {}
                    Err(error) => {
                        tracing::debug!(error = error.to_string(), "discovery failed; keeping the last good one");
                    }
                }
                self.publish(&session);
                informer_context.requests.discovered.send_replace(began);
            }
            if version_read.elapsed() > VERSION_EVERY {
                version_read = Instant::now();
                session.version = Box::pin(version(&open.0)).await.or(session.version);
            }
        }
    }

    fn publish(&mut self, session: &Session) {
        let same = |last: &Session| {
            last.serial == session.serial
                && last.version == session.version
                && Arc::ptr_eq(&last.discovery, &session.discovery)
        };
        if !self.last.as_ref().is_some_and(same) {
            self.last = Some(session.clone());
            self.site.member_cache.connection_state.send_replace(ConnectionState::Up(Arc::new(session.clone())));
        }
    }

    async fn greet(&self, connection: &Connection) -> Result<Session, Outage> {
        connection.probe().await?;
        let cluster_id = match connection.call(Call::get("/api/v1/namespaces/kube-system").metadata_only()).await {
            Ok(reply) => Metadata::of_reply(&reply).map(|found| found.uid().chars().take(128).collect()),
            Err(error) if matches!(error.code(), Some(403 | 404)) => None,
            Err(error) => return Err(error.into()),
        };
        if let Some(pinned) =
            self.connection_spec.pinned_id.as_ref().filter(|pinned| Some(*pinned) != cluster_id.as_ref())
        {
            let message = match cluster_id {
                Some(found) => format!(
                    "the credentials lead to the cluster {found}, not to {pinned}; correct them or the clusterID"
                ),
                None => "the clusterID cannot be checked; let the credentials get the namespace kube-system".to_owned(),
            };
            return Err(Outage { reason: "ClusterIDMismatch", message, lasting: true });
        }
        let last = self.last.as_ref().filter(|last| last.cluster_id == cluster_id);
        let last_catalog = last.map(|last| last.discovery.clone()).unwrap_or_default();
        let (discovery, version) =
            tokio::join!(DiscoveryCache::discover(connection, &last_catalog), version(connection));
        let discovery = discovery?;
        Ok(Session {
            connection: connection.clone(),
            discovery: if discovery == *last_catalog { last_catalog } else { Arc::new(discovery) },
            serial: next_number(),
            incarnation: last.map_or_else(next_number, |last| last.incarnation),
            namespaces: self.connection_spec.namespaces.clone(),
            cluster_id,
            version,
        })
    }
}

async fn version(connection: &Connection) -> Option<String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Version {
        git_version: String,
    }
    let version: Version = connection.decode(Call::get("/version")).await.ok()?;
    Some(version.git_version.chars().take(64).collect())
}

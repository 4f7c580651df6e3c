//! The root actor, and the handle that callers hold.

mod actor;
mod builder;
mod collector;
pub(crate) mod member;
mod member_actors;
mod member_events;
mod subscription;
mod typed;

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{Stream, future::join_all};
use prometheus_client::registry::Registry;
use serde::{Deserialize, Serialize};

pub(crate) use builder::TermSource;
pub use builder::{FleetBuilder, StartError};
pub use member::Member;
pub use member_events::MemberEvent;
pub use subscription::{FleetStore, FleetSubscription};

use self::member_actors::MemberActors;
use crate::{
    api::{CombinedStatus, WorkStatus},
    context::{MemberSnapshot, RuntimeContext},
    hub::ReadState,
    rules::status::combine::{self, MemberStatus},
    runtime::{Pool, Thread},
    workset::custom_rules,
};

/// How long a shutdown waits for the writes in flight. Cancelling a write is as safe as a crash.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(5);

/// A handle to a running Fleetcast. Clones refer to the same runtime, which stops when the last clone is dropped.
#[derive(Clone)]
pub struct Fleet(Arc<Running>);

struct Running {
    runtime: Arc<RuntimeContext>,
    pool: Arc<Pool>,
    actors: Arc<MemberActors>,
    work_state: ReadState,
    identity: HubIdentity,
}

/// What two runtimes must have in common to take turns on one hub.
#[derive(Clone)]
pub(crate) struct HubIdentity {
    pub hub_id: String,
    pub api: &'static str,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.runtime.leadership.set_writes_stopped(true);
        self.pool.stop();
        self.runtime.hub_cache.close();
    }
}

/// The actor tree, without any object's content.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Snapshot {
    /// How many actors have been replaced after a panic.
    pub restarts: u64,
    /// The Cluster actors, ordered by namespace and name. An actor that does not answer within five seconds is left
    /// out.
    pub members: Vec<MemberSnapshot>,
    /// The WorkSet actors, by namespace and name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub work_sets: Vec<WorkSetSnapshot>,
}

/// One WorkSet actor.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WorkSetSnapshot {
    /// The hub namespace.
    pub namespace: String,
    /// The WorkSet's name.
    pub name: String,
    /// `Idle`, `Busy`, `Waiting` for a timer, or `Restarting` after a panic.
    pub state: String,
}

impl Fleet {
    /// Begins to configure a runtime.
    pub fn builder() -> FleetBuilder {
        FleetBuilder::default()
    }

    pub(crate) fn runtime(&self) -> &Arc<RuntimeContext> {
        &self.0.runtime
    }

    pub(crate) fn identity(&self) -> &HubIdentity {
        &self.0.identity
    }

    /// Gives the fleet back for as long as it runs, and does not keep it running.
    pub(crate) fn downgrade(&self) -> impl Fn() -> Option<Self> + Send + use<> {
        let running = Arc::downgrade(&self.0);
        move || running.upgrade().map(Self)
    }

    pub(crate) fn least_loaded_thread(&self) -> Thread {
        self.0.pool.least_loaded()
    }

    /// The registered members, by namespace and name.
    pub fn members(&self) -> Vec<Member> {
        self.0.runtime.hub_cache.member_caches().into_iter().filter_map(Member::of).collect()
    }

    /// A stream that yields at once, and then after each of these changes: a member joins, leaves, or changes its
    /// labels or limits; [`Self::namespaces`] changes; the hub syncs; leadership changes.
    ///
    /// Changes that come together yield one item. The stream ends when the runtime stops.
    pub fn member_changes(&self) -> impl Stream<Item = ()> + Send + Unpin + use<> {
        let mut changes = self.0.runtime.hub_cache.subscribe_to_changes();
        if let Some(changes) = &mut changes {
            changes.mark_changed();
        }
        Box::pin(futures::stream::unfold(changes, |changes| async {
            let mut changes = changes?;
            changes.changed().await.ok()?;
            Some(((), Some(changes)))
        }))
    }

    /// Whether the hub's first lists are complete.
    pub fn is_synced(&self) -> bool {
        self.0.runtime.hub_cache.is_synced()
    }

    /// Whether the hub refuses this runtime's credentials, even after they were renewed.
    pub fn is_locked_out(&self) -> bool {
        self.0.runtime.metrics.hub.locked_out.get() != 0
    }

    /// The hub namespaces that have a member, a Work, a WorkSet or a KindPolicy.
    pub fn namespaces(&self) -> BTreeSet<String> {
        self.0.runtime.hub_cache.namespaces()
    }

    /// Combines Works' statuses into one entry for each object, as a WorkSet does, with this runtime's
    /// [kind rules](FleetBuilder::kind_rules).
    ///
    /// Give each member once, by name. Pass `None` for a member that has not reported on its current spec yet.
    pub fn combine_statuses<'a>(
        &self,
        members: impl IntoIterator<Item = (&'a str, Option<&'a WorkStatus>)>,
    ) -> Vec<CombinedStatus> {
        let source = |(cluster, status): (_, Option<_>)| MemberStatus { cluster, status, current: status.is_some() };
        combine::combine(&members.into_iter().map(source).collect::<Vec<_>>(), custom_rules(&self.0.runtime))
    }

    /// Whether this runtime runs the Works of that hub namespace and may write there.
    pub fn leads(&self, namespace: &str) -> bool {
        self.0.runtime.leadership.fence(namespace).is_open()
    }

    /// Makes a runtime in [standby](FleetBuilder::standby) lead a hub namespace until the deadline. Call this again to
    /// renew the term.
    ///
    /// At the deadline every write for the namespace stops, including those in flight. The caller need not do anything.
    pub fn lead(&self, namespace: &str, until: Instant) {
        self.0.runtime.leadership.lead(namespace, until.into());
    }

    /// Ends a term that [`Self::lead`] began, at once.
    pub fn step_down(&self, namespace: &str) {
        self.0.runtime.leadership.step_down(namespace);
    }

    /// Stops every write to the hub and the members at once, including those in flight. Watches and subscriptions
    /// continue.
    pub fn stop_writes(&self) {
        self.0.runtime.leadership.set_writes_stopped(true);
    }

    /// Undoes [`Self::stop_writes`].
    pub fn resume_writes(&self) {
        self.0.runtime.leadership.set_writes_stopped(false);
    }

    /// The state of each Cluster actor, with its children, and of each WorkSet actor.
    pub async fn snapshot(&self) -> Snapshot {
        let member_caches = self.0.runtime.hub_cache.member_caches();
        let answers = join_all(
            member_caches
                .iter()
                .map(|member_cache| tokio::time::timeout(SNAPSHOT_TIMEOUT, member_cache.request_snapshot())),
        );
        let members = answers.await.into_iter().zip(&member_caches).filter_map(|(answer, member_cache)| {
            Some(MemberSnapshot { actors: self.0.actors.snapshot(&member_cache.key), ..answer.ok()?.ok()? })
        });
        let members = members.collect();
        let work_sets = self.0.runtime.hub_cache.work_set_states().into_iter().map(|(key, state)| WorkSetSnapshot {
            namespace: key.namespace().to_owned(),
            name: key.name().to_owned(),
            state: state.to_string(),
        });
        Snapshot { restarts: self.0.runtime.metrics.total_restarts(), members, work_sets: work_sets.collect() }
    }

    /// Adds the runtime's metrics to `registry`, with the prefix `fleetcast_`.
    pub fn register_metrics(&self, registry: &mut Registry) {
        let registry = registry.sub_registry_with_prefix("fleetcast");
        self.0.runtime.metrics.register(registry);
        registry.register_collector(Box::new(collector::MemberGauges {
            runtime: Arc::downgrade(&self.0.runtime),
            work_state: self.0.work_state,
        }));
    }

    /// Lets the writes in flight finish, and then ends every actor, connection and thread. It deletes nothing.
    pub async fn shutdown(&self) {
        let Running { runtime, pool, .. } = &*self.0;
        tokio::time::timeout(DRAIN_TIMEOUT, runtime.leadership.drain()).await.ok();
        runtime.leadership.set_writes_stopped(true);
        pool.stop();
        let pool = pool.clone();
        tokio::task::spawn_blocking(move || pool.join()).await.ok();
        runtime.hub_cache.close();
    }
}

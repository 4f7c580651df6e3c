//! One Lease in each hub namespace. A namespace then has one writer, even if the namespaces of several managers overlap.

use std::{
    collections::{BTreeSet, HashMap, hash_map::Entry},
    sync::{Arc, atomic::Ordering},
    time::Instant,
};

use futures::{Stream, StreamExt, stream::FuturesUnordered};
use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;

use super::{ElectionError, ElectionThread, ElectorContext, LeaderElection, Terms, lease_loop::LeaseLoop};
use crate::{fleet::Fleet, runtime::Leadership};

/// This process's part in the elections of several hub namespaces.
///
/// Dropping it ends every term at once, and leaves the Leases to expire.
pub struct NamespaceLeases(ElectionThread);

impl Terms for Arc<Leadership> {
    fn lead(&self, namespace: &str, until: Instant) {
        Leadership::lead(self, namespace, until.into());
    }

    fn step_down(&self, namespace: &str) {
        Leadership::step_down(self, namespace);
    }

    fn leads(&self, namespace: &str) -> bool {
        self.fence(namespace).is_open()
    }
}

impl LeaderElection {
    /// Stands for election in each hub namespace that `namespaces` gives, such as those of [`Fleet::namespaces`]. The
    /// fleet must be in [standby](crate::FleetBuilder::standby), and writes for a namespace only while it leads there.
    ///
    /// A Lease records the fleet's hub id, and is never taken by a fleet with another id.
    pub async fn start_in_namespaces(
        self,
        fleet: &Fleet,
        namespaces: impl Fn() -> BTreeSet<String> + Send + 'static,
    ) -> Result<NamespaceLeases, ElectionError> {
        let (leadership, changes) = (fleet.runtime().leadership.clone(), fleet.member_changes());
        if !leadership.is_shared() {
            return Err(ElectionError::NotInStandby);
        }
        // A renewed Lease tells users that the statuses are current, so a fleet that can run no Work must not hold one.
        let runtime = fleet.runtime().clone();
        let namespaces =
            move || namespaces().into_iter().filter(|namespace| runtime.hub_cache.is_synced_in(namespace)).collect();
        let run = async |context: Arc<ElectorContext>, release| {
            let ElectorContext { of_others, client, candidate, timing, .. } = &*context;
            tokio::select! {
                () = run_lease_loops(context.clone(), namespaces, changes, release) => {}
                () = of_others.watch_while_many(client, &candidate.lease_name, timing.retry_period) => {}
            }
        };
        self.spawn(Arc::new(leadership), Some(fleet.identity().clone()), run).await.map(NamespaceLeases)
    }
}

impl NamespaceLeases {
    /// Resolves only if the election has stopped.
    pub async fn failed(&mut self) -> ElectionError {
        self.0.ended().await;
        ElectionError::Stopped
    }

    /// Adds `fleetcast_lease_failures_total` to `registry`.
    pub fn register_metrics(&self, registry: &mut Registry) {
        self.0.register_metrics(registry);
    }

    /// Releases every Lease. The next leader starts at once, so call this only after [`Fleet::shutdown`].
    pub async fn release(self) {
        self.0.release().await;
    }
}

struct RunningLoop {
    quit: CancellationToken,
    /// When the namespace last needed a leader.
    last_wanted: Instant,
}

/// Runs one lease loop for each namespace that needs a leader, until `stop` is cancelled.
async fn run_lease_loops(
    context: Arc<ElectorContext>,
    wanted: impl Fn() -> BTreeSet<String>,
    changes: impl Stream<Item = ()> + Unpin,
    stop: CancellationToken,
) {
    let mut changes = changes.fuse();
    let mut loops = FuturesUnordered::new();
    // An entry stays until its loop has ended, so a namespace never has two loops.
    let mut running = HashMap::<String, RunningLoop>::new();
    while !stop.is_cancelled() {
        let now = Instant::now();
        for namespace in wanted() {
            match running.entry(namespace) {
                Entry::Occupied(mut entry) => entry.get_mut().last_wanted = now,
                Entry::Vacant(entry) => {
                    let quit = stop.child_token();
                    loops.push(LeaseLoop::new(context.clone(), entry.key().clone()).run(quit.clone()));
                    entry.insert(RunningLoop { quit, last_wanted: now });
                }
            }
        }
        context.leases.store(running.len().try_into().unwrap_or(u32::MAX), Ordering::Relaxed);
        // The Lease of an emptied namespace is kept for one lease duration. The last writes can then finish, and a new
        // Work finds a leader.
        for RunningLoop { quit, last_wanted } in running.values() {
            if now - *last_wanted > context.timing.lease_duration {
                quit.cancel();
            }
        }
        tokio::select! {
            Some(namespace) = loops.next() => {
                running.remove(&namespace);
            }
            Some(()) = changes.next() => {}
            () = tokio::time::sleep(context.timing.retry_period) => {}
            () = stop.cancelled() => {}
        }
    }
    loops.count().await;
}

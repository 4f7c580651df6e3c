//! Leader election, with one Lease in each hub namespace.
//!
//! Every manager uses the same Lease name. So a namespace has one writer, even if the managers' `--namespace` flags
//! overlap. `lease` decides whether a Lease may be acquired, and `lease_loop` makes the requests for one namespace.

mod lease;
mod lease_loop;

use std::{
    collections::{BTreeSet, HashMap, hash_map::Entry},
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::{Duration, Instant},
};

use fleetcast_actors::Fleet;
use fleetcast_actors::internal::{ConnectError, kube_client};
use futures::{StreamExt, stream::FuturesUnordered};
use prometheus_client::metrics::counter::Counter;
use tokio::sync::{Semaphore, oneshot};
use tokio_util::sync::CancellationToken;

use self::{lease::Candidate, lease_loop::LeaseLoop};
use crate::names;

/// Each request in flight takes a socket.
const MAX_CONCURRENT_REQUESTS: usize = 32;
const SHORTEST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_LEASE: Duration = Duration::from_secs(3600);

/// Why leader election cannot run.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the durations must rise from --leader-elect-retry-period (at least 100ms) through \
         --leader-elect-renew-deadline to --leader-elect-lease-duration (at most 1h)"
    )]
    Durations,
    #[error("cannot start the thread that renews Leases")]
    Thread(#[source] std::io::Error),
    #[error("cannot create the client that renews Leases")]
    Client(#[source] ConnectError),
    #[error("the thread that renews Leases has stopped")]
    Stopped,
}

/// The flags of leader election.
#[derive(Clone, Copy, Debug, clap::Args)]
#[command(next_help_heading = "Leader election")]
pub struct ElectionArgs {
    /// Write for a hub namespace only while holding its Lease
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set, num_args = 0..=1, default_missing_value = "true")]
    pub leader_elect: bool,
    /// How long others wait for a Lease that is no longer renewed
    #[arg(long = "leader-elect-lease-duration", value_name = "DURATION", default_value = "15s", value_parser = names::duration)]
    lease_duration: Duration,
    /// How long a leader goes on writing after its last renewal
    #[arg(long = "leader-elect-renew-deadline", value_name = "DURATION", default_value = "10s", value_parser = names::duration)]
    renew_deadline: Duration,
    /// How often a Lease is renewed, or looked at
    #[arg(long = "leader-elect-retry-period", value_name = "DURATION", default_value = "2s", value_parser = names::duration)]
    retry_period: Duration,
}

impl ElectionArgs {
    pub fn check(&self) -> Result<(), Error> {
        let rises = self.retry_period < self.renew_deadline && self.renew_deadline < self.lease_duration;
        let in_range = self.retry_period >= SHORTEST_RETRY && self.lease_duration <= LONGEST_LEASE;
        if rises && in_range { Ok(()) } else { Err(Error::Durations) }
    }
}

/// Tells which hub namespaces need a leader now.
pub type NamespacesToLead = Arc<dyn Fn() -> BTreeSet<String> + Send + Sync>;

/// What a manager wants to lead. The hub ID and the API are recorded in each Lease.
pub struct ElectionScope {
    pub hub_id: String,
    /// The value of `--api`.
    pub api: &'static str,
    pub namespaces: NamespacesToLead,
}

/// What all of a manager's lease loops share.
struct ElectorContext {
    fleet: Fleet,
    client: kube::Client,
    candidate: Candidate,
    timing: ElectionArgs,
    requests: Semaphore,
    failures: Counter,
}

/// The handle of the election thread. If leader election is off, the handle does nothing.
pub struct Election {
    stop: CancellationToken,
    ended: Option<oneshot::Receiver<Result<(), Error>>>,
    /// Counts the Lease requests that failed.
    pub failures: Counter,
}

impl Election {
    /// The election gets its own thread and connections, so that load elsewhere in the process cannot delay a renewal.
    pub fn start(
        timing: ElectionArgs,
        mut hub: kube::Config,
        fleet: Fleet,
        scope: ElectionScope,
    ) -> Result<Self, Error> {
        let stop = CancellationToken::new();
        let failures = Counter::default();
        let mut election = Self { stop: stop.clone(), ended: None, failures: failures.clone() };
        if !timing.leader_elect {
            return Ok(election);
        }
        let ElectionScope { hub_id, api, namespaces } = scope;
        let candidate = Candidate { identity: identity(), hub_id, api, lease_duration: timing.lease_duration };
        tracing::info!(identity = candidate.identity, "standing for election");
        hub.default_retry = false;
        let run = async move {
            let client = kube_client(hub).await.map_err(Error::Client)?;
            let requests = Semaphore::new(MAX_CONCURRENT_REQUESTS);
            let context = Arc::new(ElectorContext { fleet, client, candidate, timing, requests, failures });
            run_lease_loops(context, namespaces, stop).await;
            Ok(())
        };
        let (report, ended) = oneshot::channel();
        let thread = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            match runtime {
                Ok(runtime) => report.send(runtime.block_on(run)).ok(),
                Err(error) => report.send(Err(Error::Thread(error))).ok(),
            }
        };
        std::thread::Builder::new().name("election".to_owned()).spawn(thread).map_err(Error::Thread)?;
        election.ended = Some(ended);
        Ok(election)
    }

    /// Resolves only if the election thread has stopped.
    pub async fn failed(&mut self) -> Error {
        match &mut self.ended {
            Some(ended) => ended.await.ok().and_then(Result::err).unwrap_or(Error::Stopped),
            None => std::future::pending().await,
        }
    }

    /// Releases every Lease. Call this only when no write is in flight, because the next leader starts immediately.
    pub async fn release(self) {
        self.stop.cancel();
        if let Some(ended) = self.ended {
            ended.await.ok();
        }
    }
}

/// The host name, which in a Pod is the Pod's name, and a random suffix. The suffix tells this process from an earlier
/// process on the same host.
fn identity() -> String {
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").or_else(|_| std::env::var("HOSTNAME"));
    format!("{}_{:016x}", host.as_deref().unwrap_or("fleetcast").trim(), RandomState::new().hash_one(()))
}

struct RunningLoop {
    quit: CancellationToken,
    /// When the namespace last needed a leader.
    last_wanted: Instant,
}

/// Runs one lease loop for each namespace that needs a leader, until `stop` is cancelled.
async fn run_lease_loops(context: Arc<ElectorContext>, wanted: NamespacesToLead, stop: CancellationToken) {
    let mut changes = context.fleet.member_changes().fuse();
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_that_could_give_two_writers_or_none_are_refused() {
        let check = |retry, renew, lease| {
            let [retry_period, renew_deadline, lease_duration] = [retry, renew, lease].map(Duration::from_millis);
            ElectionArgs { leader_elect: true, lease_duration, renew_deadline, retry_period }.check().is_ok()
        };
        assert!(check(2_000, 10_000, 15_000));
        assert!(!check(2_000, 15_000, 15_000));
        assert!(!check(10_000, 10_000, 15_000));
        assert!(!check(0, 10_000, 15_000));
        assert!(!check(2_000, 10_000, u64::MAX));
    }
}

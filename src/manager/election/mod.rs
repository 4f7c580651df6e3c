//! Leader election, with one Lease in each hub namespace.
//!
//! Every manager uses the same Lease name, so however their flags overlap, a namespace has one writer. `ballot` decides
//! whether a Lease may be taken, and `campaign` makes the requests for one namespace.

mod ballot;
mod campaign;

use std::{
    collections::{BTreeSet, HashMap, hash_map::Entry},
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::{Duration, Instant},
};

use fleetcast_actors::Fleet;
use futures::{StreamExt, stream::FuturesUnordered};
use prometheus_client::metrics::counter::Counter;
use tokio::sync::{Semaphore, oneshot};
use tokio_util::sync::CancellationToken;

use self::{ballot::Candidate, campaign::Campaign};
use crate::names;

/// Each request in flight takes a socket.
const REQUESTS_AT_ONCE: usize = 32;
const SHORTEST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_LEASE: Duration = Duration::from_secs(3600);

/// Why no election can be held.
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
    Client(#[source] Box<kube::Error>),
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
pub type Namespaces = Arc<dyn Fn() -> BTreeSet<String> + Send + Sync>;

/// What a manager stands for.
pub struct Platform {
    pub hub_id: String,
    /// The value of `--api`.
    pub api: &'static str,
    pub namespaces: Namespaces,
}

/// What all of a manager's campaigns share.
struct Office {
    fleet: Fleet,
    client: kube::Client,
    candidate: Candidate,
    timing: ElectionArgs,
    requests: Semaphore,
    failures: Counter,
}

/// A running election, or nothing if it is off.
pub struct Election {
    stop: CancellationToken,
    ended: Option<oneshot::Receiver<Result<(), Error>>>,
    /// Counts the Lease requests that failed.
    pub failures: Counter,
}

impl Election {
    /// Campaigns on a thread and sockets of its own, so that no load elsewhere in the process delays a renewal.
    pub fn start(timing: ElectionArgs, mut hub: kube::Config, fleet: Fleet, platform: Platform) -> Result<Self, Error> {
        let (stop, failures) = (CancellationToken::new(), Counter::default());
        let mut election = Self { stop: stop.clone(), ended: None, failures: failures.clone() };
        if !timing.leader_elect {
            return Ok(election);
        }
        let Platform { hub_id, api, namespaces } = platform;
        let candidate = Candidate { identity: identity(), hub_id, api, lease_duration: timing.lease_duration };
        tracing::info!(identity = candidate.identity, "standing for election");
        hub.default_retry = false;
        let run = async move {
            let client = kube::Client::try_from(hub).map_err(|error| Error::Client(error.into()))?;
            let requests = Semaphore::new(REQUESTS_AT_ONCE);
            stand(Arc::new(Office { fleet, client, candidate, timing, requests, failures }), namespaces, stop).await;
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

    /// Resolves only if the election has died.
    pub async fn failed(&mut self) -> Error {
        match &mut self.ended {
            Some(ended) => ended.await.ok().and_then(Result::err).unwrap_or(Error::Stopped),
            None => std::future::pending().await,
        }
    }

    /// Gives every Lease up. Call it once no write is in flight, since a successor starts at once.
    pub async fn release(self) {
        self.stop.cancel();
        if let Some(ended) = self.ended {
            ended.await.ok();
        }
    }
}

/// The host's name, which in a Pod is the Pod's, and a part that tells this process from an earlier one there.
fn identity() -> String {
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").or_else(|_| std::env::var("HOSTNAME"));
    format!("{}_{:016x}", host.as_deref().unwrap_or("fleetcast").trim(), RandomState::new().hash_one(()))
}

/// Keeps one campaign going in each namespace that needs a leader, until `stop`.
async fn stand(office: Arc<Office>, wanted: Namespaces, stop: CancellationToken) {
    let mut changes = office.fleet.member_changes().fuse();
    let mut campaigns = FuturesUnordered::new();
    // An entry stays until its campaign has ended, so a namespace never has two.
    let mut running = HashMap::<String, (CancellationToken, Instant)>::new();
    while !stop.is_cancelled() {
        let now = Instant::now();
        for namespace in wanted() {
            match running.entry(namespace) {
                Entry::Occupied(mut entry) => entry.get_mut().1 = now,
                Entry::Vacant(entry) => {
                    let quit = stop.child_token();
                    campaigns.push(Campaign::new(office.clone(), entry.key().clone()).run(quit.clone()));
                    entry.insert((quit, now));
                }
            }
        }
        // An emptied namespace is kept for a while, so that its last writes end and its next Work finds a leader.
        let is_stale = |last_wanted: Instant| now - last_wanted > office.timing.lease_duration;
        running.values().filter(|(_, last_wanted)| is_stale(*last_wanted)).for_each(|(quit, _)| quit.cancel());
        tokio::select! {
            Some(namespace) = campaigns.next() => drop(running.remove(&namespace)),
            Some(()) = changes.next() => {}
            () = tokio::time::sleep(office.timing.retry_period) => {}
            () = stop.cancelled() => {}
        }
    }
    campaigns.count().await;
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

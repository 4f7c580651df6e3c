//! Leader election with Leases.
//!
//! `lease` decides whether a Lease may be acquired, and `lease_loop` makes the requests for one Lease. `leader` uses one
//! Lease for a whole process, and `namespaces` uses one in each hub namespace.

mod leader;
mod lease;
mod lease_loop;
mod namespaces;
mod standby;

use std::{
    hash::{BuildHasher, RandomState},
    sync::{Arc, atomic::AtomicU32},
    time::{Duration, Instant},
};

use prometheus_client::{metrics::counter::Counter, registry::Registry};
use tokio::sync::{Semaphore, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

pub use leader::Leader;
pub use namespaces::NamespaceLeases;

use self::{lease::Candidate, standby::OthersLeases};
use crate::{
    api::names::{is_dns_label, is_dns_subdomain},
    client::kube_client,
    fleet::HubIdentity,
};

/// Each request in flight takes a socket.
const MAX_CONCURRENT_REQUESTS: usize = 32;
/// Above this rate, each Lease is renewed less often.
const RENEWALS_PER_SECOND: u32 = 50;
const SHORTEST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_LEASE: Duration = Duration::from_secs(3600);

/// Why an election cannot run. A server that does not answer causes no error, and is tried again.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ElectionError {
    /// The durations could give two leaders at once, or none.
    #[error(
        "the durations must rise from the retry period (at least 100ms) through the renew deadline to the lease \
         duration (at most 1h)"
    )]
    Durations,
    /// The Lease cannot have this name or namespace.
    #[error("{0:?} is not valid for a Lease; use lower-case letters, digits and dashes")]
    Name(String),
    /// The fleet would write without a Lease.
    #[error("the fleet is not in standby; build it with `standby(true)`")]
    NotInStandby,
    /// The operating system refused a thread.
    #[error("cannot start the thread that renews Leases")]
    Thread(#[source] std::io::Error),
    /// The client's settings cannot be used.
    #[error("cannot create the client that renews Leases")]
    Client(#[source] Box<dyn std::error::Error + Send + Sync>),
    /// The election has panicked, so this process will not lead again.
    #[error("the thread that renews Leases has stopped")]
    Stopped,
}

#[derive(Clone, Copy)]
struct Timing {
    lease_duration: Duration,
    renew_deadline: Duration,
    retry_period: Duration,
}

impl Timing {
    /// The time between two renewals of each of this many Leases. Before the renew deadline there is still time for two
    /// attempts that fail quickly, or for one that hangs and the start of another.
    fn renewal_period(self, leases: u32) -> Duration {
        (Duration::from_secs(leases.into()) / RENEWALS_PER_SECOND).min(self.renew_deadline / 3).max(self.retry_period)
    }

    fn is_safe(self) -> bool {
        let rises = self.retry_period < self.renew_deadline && self.renew_deadline < self.lease_duration;
        rises && self.retry_period >= SHORTEST_RETRY && self.lease_duration <= LONGEST_LEASE
    }
}

/// The settings of an election. It needs `get`, `create` and `update` on Leases. With `list` and `watch` in all namespaces,
/// standing by for many Leases takes no polling.
///
/// The election has its own thread and connections, so that load elsewhere in the process cannot delay a renewal. It
/// reads no timestamp, so the replicas' clocks need not agree.
#[must_use]
pub struct LeaderElection {
    config: kube::Config,
    lease_name: String,
    timing: Timing,
}

impl LeaderElection {
    /// An election with Leases of this name, on the cluster of `config`.
    pub fn new(config: kube::Config, lease_name: impl Into<String>) -> Self {
        let [lease_duration, renew_deadline, retry_period] = [15, 10, 2].map(Duration::from_secs);
        Self { config, lease_name: lease_name.into(), timing: Timing { lease_duration, renew_deadline, retry_period } }
    }

    /// How long others wait for a Lease that is no longer renewed. It is 15 seconds by default.
    pub fn lease_duration(mut self, duration: Duration) -> Self {
        self.timing.lease_duration = duration;
        self
    }

    /// How long a leader goes on after its last renewal. It is 10 seconds by default.
    pub fn renew_deadline(mut self, duration: Duration) -> Self {
        self.timing.renew_deadline = duration;
        self
    }

    /// How often a Lease is renewed, or looked at. It is 2 seconds by default. Over 100 Leases are each renewed less
    /// often, but at least three times within the renew deadline.
    pub fn retry_period(mut self, duration: Duration) -> Self {
        self.timing.retry_period = duration;
        self
    }

    fn check(&self) -> Result<(), ElectionError> {
        if !self.timing.is_safe() {
            return Err(ElectionError::Durations);
        }
        if !is_dns_subdomain(&self.lease_name) {
            return Err(ElectionError::Name(self.lease_name.clone()));
        }
        Ok(())
    }

    /// Calls `run` on a new thread. Its token asks it to release the Leases, and to end.
    async fn spawn<F: Future<Output = ()>>(
        self,
        terms: Arc<dyn Terms>,
        hub: Option<HubIdentity>,
        run: impl FnOnce(Arc<ElectorContext>, CancellationToken) -> F + Send + 'static,
    ) -> Result<ElectionThread, ElectionError> {
        self.check()?;
        let Self { mut config, lease_name, timing } = self;
        config.default_retry = false;
        let candidate = Candidate { identity: identity(), lease_name, hub, lease_duration: timing.lease_duration };
        tracing::info!(identity = candidate.identity, "standing for election");

        let (release, dropped, failures) = (CancellationToken::new(), CancellationToken::new(), Counter::default());
        let ((report_start, started), (report_end, ended)) = (oneshot::channel(), oneshot::channel::<()>());
        let thread = ElectionThread {
            release: release.clone(),
            ended,
            failures: failures.clone(),
            _stop_on_drop: dropped.clone().drop_guard(),
        };
        let elect = async move {
            let client = kube_client(config).await.map_err(|error| ElectionError::Client(error.into()))?;
            let requests = Semaphore::new(MAX_CONCURRENT_REQUESTS);
            Ok(Arc::new(ElectorContext {
                terms,
                client,
                candidate,
                timing,
                requests,
                failures,
                leases: 1.into(),
                of_others: Default::default(),
            }))
        };
        let on_thread = move || {
            let _report_end = report_end;
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            match runtime.map_err(ElectionError::Thread).and_then(|runtime| Ok((runtime.block_on(elect)?, runtime))) {
                Ok((context, runtime)) => {
                    report_start.send(Ok(())).ok();
                    runtime.block_on(dropped.run_until_cancelled(run(context, release)));
                }
                Err(error) => drop(report_start.send(Err(error))),
            }
        };
        std::thread::Builder::new().name("election".to_owned()).spawn(on_thread).map_err(ElectionError::Thread)?;
        started.await.unwrap_or(Err(ElectionError::Stopped)).map(|()| thread)
    }
}

/// Who is told that a term begins or ends. The namespace is that of the Lease.
trait Terms: Send + Sync {
    /// Begins or renews a term. Leadership must end at `until`, unless this is called again.
    fn lead(&self, namespace: &str, until: Instant);
    fn step_down(&self, namespace: &str);
    fn leads(&self, namespace: &str) -> bool;
}

/// What all of a process's lease loops share.
struct ElectorContext {
    terms: Arc<dyn Terms>,
    client: kube::Client,
    candidate: Candidate,
    timing: Timing,
    requests: Semaphore,
    /// How many lease loops run.
    leases: AtomicU32,
    of_others: OthersLeases,
    failures: Counter,
}

/// Dropping this ends the terms at once. The Leases are left to expire, since writes may still be on their way.
struct ElectionThread {
    release: CancellationToken,
    /// Its sender is dropped when the thread ends.
    ended: oneshot::Receiver<()>,
    failures: Counter,
    _stop_on_drop: DropGuard,
}

impl ElectionThread {
    async fn release(mut self) {
        self.release.cancel();
        self.ended().await;
    }

    async fn ended(&mut self) {
        if !self.ended.is_terminated() {
            (&mut self.ended).await.ok();
        }
    }

    fn register_metrics(&self, registry: &mut Registry) {
        let help = "Attempts to take or renew a Lease that failed";
        registry.register("fleetcast_lease_failures", help, self.failures.clone());
    }
}

fn check_namespace(namespace: &str) -> Result<(), ElectionError> {
    if is_dns_label(namespace) { Ok(()) } else { Err(ElectionError::Name(namespace.to_owned())) }
}

/// The host name, which in a Pod is the Pod's name, and a random suffix. The suffix tells this process from an earlier
/// process on the same host.
fn identity() -> String {
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").or_else(|_| std::env::var("HOSTNAME"));
    format!("{}_{:016x}", host.as_deref().unwrap_or("fleetcast").trim(), RandomState::new().hash_one(()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_that_could_give_two_writers_or_none_are_refused() {
        let check = |retry, renew, lease| {
            let [retry_period, renew_deadline, lease_duration] = [retry, renew, lease].map(Duration::from_millis);
            Timing { lease_duration, renew_deadline, retry_period }.is_safe()
        };
        assert!(check(2_000, 10_000, 15_000));
        assert!(!check(2_000, 15_000, 15_000));
        assert!(!check(10_000, 10_000, 15_000));
        assert!(!check(0, 10_000, 15_000));
        assert!(!check(2_000, 10_000, u64::MAX));
    }
}

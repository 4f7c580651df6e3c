//! The runtime's metrics. No series is labelled by Work or by object, so more Works do not make more series.

use std::sync::atomic::{AtomicI64, Ordering};

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Registry, Unit},
};

type Labelled<M, const N: usize> = Family<[(&'static str, &'static str); N], M>;
type Latencies = Family<[(&'static str, &'static str); 1], Histogram, fn() -> Histogram>;

/// The type of a supervised actor or task. It is the label of the restart counter.
#[derive(Clone, Copy)]
pub(crate) enum Role {
    Fleet,
    Hub,
    Cluster,
    Informer,
    Work,
    WorkSet,
    Custom,
}

impl Role {
    const ALL: [Self; 7] =
        [Self::Fleet, Self::Hub, Self::Cluster, Self::Informer, Self::Work, Self::WorkSet, Self::Custom];

    fn label(self) -> &'static str {
        match self {
            Self::Fleet => "fleet",
            Self::Hub => "hub",
            Self::Cluster => "cluster",
            Self::Informer => "informer",
            Self::Work => "work",
            Self::WorkSet => "workset",
            Self::Custom => "custom",
        }
    }
}

/// Where a request goes.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    Hub,
    Member,
}

/// The counters of the requests to one [`Target`].
#[derive(Clone)]
pub(crate) struct Traffic {
    pub writes_made: Counter,
    pub writes_failed: Counter,
    pub writes_skipped: Counter,
    pub throttled: Counter,
    pub latency: Histogram,
    /// 1 if the last request was answered with 401, or had no credentials. Only the hub's is of use.
    pub locked_out: Gauge,
}

pub(crate) struct Metrics {
    restarts: Labelled<Counter, 1>,
    consults: Labelled<Counter, 1>,
    writes: Labelled<Counter, 2>,
    throttled: Labelled<Counter, 1>,
    request_latency: Latencies,
    pub hub: Traffic,
    pub member: Traffic,
    pub consults_keep: Counter,
    pub consults_metadata_only: Counter,
    pub consults_unanswered: Counter,
    pub trims: Counter,
    pub rule_panics: Counter,
    pub pass_latency: Histogram,
}

fn latency_histogram() -> Histogram {
    Histogram::new(exponential_buckets(0.001, 4.0, 9))
}

impl Metrics {
    /// Every series starts at zero, so that an alert sees its first increase.
    pub fn new() -> Self {
        let (restarts, consults, throttled) =
            (Labelled::default(), Labelled::<Counter, 1>::default(), Labelled::<Counter, 1>::default());
        let writes = Labelled::<Counter, 2>::default();
        let request_latency = Latencies::new_with_constructor(latency_histogram);
        let traffic = |target| Traffic {
            writes_made: writes.get_or_create_owned(&[("target", target), ("outcome", "made")]),
            writes_failed: writes.get_or_create_owned(&[("target", target), ("outcome", "failed")]),
            writes_skipped: writes.get_or_create_owned(&[("target", target), ("outcome", "skipped")]),
            throttled: throttled.get_or_create_owned(&[("target", target)]),
            locked_out: Gauge::default(),
            latency: request_latency.get_or_create_owned(&[("target", target)]),
        };
        let metrics = Self {
            hub: traffic("hub"),
            member: traffic("member"),
            consults_keep: consults.get_or_create_owned(&[("answer", "keep")]),
            consults_metadata_only: consults.get_or_create_owned(&[("answer", "metadata_only")]),
            consults_unanswered: consults.get_or_create_owned(&[("answer", "none")]),
            trims: Counter::default(),
            rule_panics: Counter::default(),
            pass_latency: latency_histogram(),
            restarts,
            consults,
            writes,
            throttled,
            request_latency,
        };
        for role in Role::ALL {
            metrics.restarts(role);
        }
        metrics
    }

    pub fn restarts(&self, role: Role) -> Counter {
        self.restarts.get_or_create_owned(&[("actor", role.label())])
    }

    pub fn total_restarts(&self) -> u64 {
        Role::ALL.into_iter().map(|role| self.restarts(role).get()).sum()
    }

    pub fn traffic(&self, target: Target) -> &Traffic {
        match target {
            Target::Hub => &self.hub,
            Target::Member => &self.member,
        }
    }

    pub fn register(&self, registry: &mut Registry) {
        registry.register("actor_restarts", "Actors that were replaced after a panic", self.restarts.clone());
        registry.register("consults", "Questions from informers to Work actors, by answer", self.consults.clone());
        registry.register("writes", "Write requests made, failed, or skipped as needless", self.writes.clone());
        registry.register("throttled_requests", "Requests that were answered with 429", self.throttled.clone());
        registry.register("hub_locked_out", "Whether the hub refuses the credentials", self.hub.locked_out.clone());
        registry.register("status_trims", "Statuses that were written trimmed", self.trims.clone());
        registry.register("rule_panics", "Panics in an embedder's rules for a kind", self.rule_panics.clone());
        let (requests, passes) = (self.request_latency.clone(), self.pass_latency.clone());
        registry.register_with_unit("request_duration", "How long API requests take", Unit::Seconds, requests);
        registry.register_with_unit("work_pass_duration", "How long a pass over a Work takes", Unit::Seconds, passes);
    }
}

/// A gauge that one thread changes and any thread may read.
#[derive(Default)]
pub(crate) struct AtomicGauge(AtomicI64);

impl AtomicGauge {
    pub fn add(&self, amount: i64) {
        self.0.fetch_add(amount, Ordering::Relaxed);
    }

    pub fn get(&self) -> i64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// What one member's informers hold.
#[derive(Default)]
pub(crate) struct CacheSizes {
    pub full_objects: AtomicGauge,
    pub full_bytes: AtomicGauge,
    pub metadata_objects: AtomicGauge,
    pub metadata_bytes: AtomicGauge,
    pub pending_consults: AtomicGauge,
}

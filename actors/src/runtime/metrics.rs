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

/// The series of one of an embedder's controllers, summed over the members.
pub(crate) struct ControllerMetrics {
    pub queue_depth: Gauge,
    pub duration: Histogram,
    pub successes: Counter,
    pub errors: Counter,
    pub panics: Counter,
    pub retries: Counter,
}

type ByController<M, C = fn() -> M> = Family<[(&'static str, String); 1], M, C>;

pub(crate) struct Metrics {
    controller_queue_depths: ByController<Gauge>,
    controller_durations: ByController<Histogram>,
    controller_reconciles: Family<[(&'static str, String); 2], Counter>,
    controller_retries: ByController<Counter>,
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
            controller_queue_depths: Family::default(),
            controller_durations: Family::new_with_constructor(latency_histogram),
            controller_reconciles: Family::default(),
            controller_retries: Family::default(),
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

    pub fn controller(&self, name: &str) -> ControllerMetrics {
        // prometheus-client writes a label's value as it is.
        let label = ("controller", name.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"));
        let outcome = |outcome: &str| {
            self.controller_reconciles.get_or_create_owned(&[label.clone(), ("outcome", outcome.to_owned())])
        };
        let labels = [label.clone()];
        ControllerMetrics {
            queue_depth: self.controller_queue_depths.get_or_create_owned(&labels),
            duration: self.controller_durations.get_or_create_owned(&labels),
            successes: outcome("success"),
            errors: outcome("error"),
            panics: outcome("panic"),
            retries: self.controller_retries.get_or_create_owned(&labels),
        }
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

        let registry = registry.sub_registry_with_prefix("controller");
        registry.register("queue_depth", "Objects that wait to be reconciled", self.controller_queue_depths.clone());
        registry.register("reconciles", "Reconciles that have ended, by outcome", self.controller_reconciles.clone());
        registry.register("retries", "Reconciles that followed a failed one", self.controller_retries.clone());
        let durations = self.controller_durations.clone();
        registry.register_with_unit("reconcile_duration", "How long a reconcile takes", Unit::Seconds, durations);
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

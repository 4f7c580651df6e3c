//! Gauges that are read at each scrape, so that a member's series disappear with the member.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Weak},
};

use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType};

use crate::{
    api::{Phase, Reason},
    context::{MemberCache, RuntimeContext},
    hub::ReadState,
};

pub(super) struct MemberGauges {
    pub runtime: Weak<RuntimeContext>,
    pub work_state: ReadState,
}

/// A gauge that has the same series for each member.
struct Gauge {
    name: &'static str,
    help: &'static str,
    series: &'static [Series],
}

struct Series {
    /// The name and value of the label that tells this series from the member's other series.
    label: Option<(&'static str, &'static str)>,
    read: fn(&MemberCache) -> i64,
}

const GAUGES: [Gauge; 5] = [
    Gauge {
        name: "member_up",
        help: "Whether the member answers",
        series: &[Series { label: None, read: |cache| cache.connection_state.borrow().session().is_some().into() }],
    },
    Gauge {
        name: "works",
        help: "Works for the member",
        series: &[Series { label: None, read: |cache| cache.work_count() as i64 }],
    },
    Gauge {
        name: "objects",
        help: "Objects in the member's informers",
        series: &[
            Series { label: Some(("held", "full")), read: |cache| cache.cache_sizes.full_objects.get() },
            Series { label: Some(("held", "metadata")), read: |cache| cache.cache_sizes.metadata_objects.get() },
        ],
    },
    Gauge {
        name: "object_bytes",
        help: "Bytes of the objects in the member's informers",
        series: &[
            Series { label: Some(("held", "full")), read: |cache| cache.cache_sizes.full_bytes.get() },
            Series { label: Some(("held", "metadata")), read: |cache| cache.cache_sizes.metadata_bytes.get() },
        ],
    },
    Gauge {
        name: "pending_messages",
        help: "What the member's actors have yet to handle",
        series: &[
            Series { label: Some(("queue", "consults")), read: |cache| cache.cache_sizes.pending_consults.get() },
            Series { label: Some(("queue", "edits")), read: |cache| cache.backlog() as i64 },
        ],
    },
];

impl Collector for MemberGauges {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let Some(runtime) = self.runtime.upgrade() else { return Ok(()) };
        let mut member_caches = runtime.hub_cache.member_caches();
        encode_works_without_member(&mut encoder, &member_caches)?;
        // A Work can name any member, and must not be able to add series.
        member_caches.retain(|member_cache| member_cache.member().is_some());
        for gauge in &GAUGES {
            gauge.encode(&mut encoder, &member_caches)?;
        }
        encode_work_states(&mut encoder, &member_caches, self.work_state)?;
        encode_rollouts(&mut encoder, &runtime)
    }
}

impl Gauge {
    fn encode(&self, encoder: &mut DescriptorEncoder, member_caches: &[Arc<MemberCache>]) -> fmt::Result {
        let mut family = encoder.encode_descriptor(self.name, self.help, None, MetricType::Gauge)?;
        for member_cache in member_caches {
            let member = [("hub_namespace", member_cache.key.namespace()), ("cluster", member_cache.key.name())];
            for series in self.series {
                let labels: Vec<_> = member.into_iter().chain(series.label).collect();
                family.encode_family(&labels)?.encode_gauge(&(series.read)(member_cache))?;
            }
        }
        Ok(())
    }
}

fn encode_works_without_member(encoder: &mut DescriptorEncoder, member_caches: &[Arc<MemberCache>]) -> fmt::Result {
    let mut counts = BTreeMap::<&str, i64>::new();
    for member_cache in member_caches {
        let works = if member_cache.member().is_none() { member_cache.work_count() } else { 0 };
        *counts.entry(member_cache.key.namespace()).or_default() += works as i64;
    }
    let help = "Works that name a member that is not registered";
    let mut family = encoder.encode_descriptor("works_without_member", help, None, MetricType::Gauge)?;
    for (namespace, count) in counts {
        family.encode_family(&[("hub_namespace", namespace)])?.encode_gauge(&count)?;
    }
    Ok(())
}

/// Counts Works by phase, so that failures show without a series for each Work.
fn encode_work_states(
    encoder: &mut DescriptorEncoder,
    member_caches: &[Arc<MemberCache>],
    read: ReadState,
) -> fmt::Result {
    let help = "Works for the member, by the status that the hub stores";
    let mut family = encoder.encode_descriptor("work_states", help, None, MetricType::Gauge)?;
    for member_cache in member_caches {
        let phases: Vec<_> = member_cache.works().iter().map(|work| read(work)).collect();
        for phase in Phase::ALL {
            let labels = [
                ("hub_namespace", member_cache.key.namespace()),
                ("cluster", member_cache.key.name()),
                ("state", state_label(phase)),
            ];
            let count = phases.iter().filter(|found| **found == phase).count() as i64;
            family.encode_family(&labels)?.encode_gauge(&count)?;
        }
    }
    Ok(())
}

/// A WorkSet that is rolled back has only healthy Works, so no count of Works shows it.
fn encode_rollouts(encoder: &mut DescriptorEncoder, runtime: &RuntimeContext) -> fmt::Result {
    let help = "Whether the WorkSet's rollout has failed, is blocked or was rolled back";
    let mut family = encoder.encode_descriptor("rollout_stopped", help, None, MetricType::Gauge)?;
    for (set, reason) in runtime.hub_cache.rollout_reasons() {
        let is_stopped = matches!(
            reason,
            Reason::Failed | Reason::Halted | Reason::RolledBack | Reason::Blocked | Reason::InvalidSpec
        );
        let labels = [("hub_namespace", set.namespace()), ("workset", set.name())];
        family.encode_family(&labels)?.encode_gauge(&i64::from(is_stopped))?;
    }
    Ok(())
}

fn state_label(phase: Phase) -> &'static str {
    match phase {
        Phase::Deleting => "deleting",
        Phase::Failing => "failing",
        Phase::Paused => "paused",
        Phase::Drifted => "drifted",
        Phase::Unknown => "unknown",
        Phase::Progressing => "progressing",
        Phase::Suspended => "suspended",
        Phase::Ready => "ready",
    }
}

impl fmt::Debug for MemberGauges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MemberGauges")
    }
}

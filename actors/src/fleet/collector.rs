//! Gauges that are read at each scrape, so that a member's series go when it does.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Weak},
};

use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType};

use crate::{
    context::{MemberCache, RuntimeContext},
    hub::{ReadState, WorkState},
};

pub(super) struct MemberGauges {
    pub runtime: Weak<RuntimeContext>,
    pub work_state: ReadState,
}

/// A series for each member: an extra label if it has one, and how to read it.
type Series = (Option<(&'static str, &'static str)>, fn(&MemberCache) -> i64);

const GAUGES: [(&str, &str, &[Series]); 5] = [
    (
        "member_up",
        "Whether the member answers",
        &[(None, |member_cache| member_cache.connection_state.borrow().session().is_some().into())],
    ),
    ("works", "Works for the member", &[(None, |member_cache| member_cache.work_count() as i64)]),
    (
        "objects",
        "Objects in the member's informers",
        &[
            (Some(("held", "full")), |member_cache| member_cache.cache_sizes.full_objects.get()),
            (Some(("held", "metadata")), |member_cache| member_cache.cache_sizes.metadata_objects.get()),
        ],
    ),
    (
        "object_bytes",
        "Bytes of the objects in the member's informers",
        &[
            (Some(("held", "full")), |member_cache| member_cache.cache_sizes.full_bytes.get()),
            (Some(("held", "metadata")), |member_cache| member_cache.cache_sizes.metadata_bytes.get()),
        ],
    ),
    (
        "pending_messages",
        "What the member's actors have yet to handle",
        &[
            (Some(("queue", "consults")), |member_cache| member_cache.cache_sizes.pending_consults.get()),
            (Some(("queue", "edits")), |member_cache| member_cache.backlog() as i64),
        ],
    ),
];

impl Collector for MemberGauges {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let Some(runtime) = self.runtime.upgrade() else { return Ok(()) };
        let mut member_caches = runtime.hub_cache.member_caches();
        encode_works_without_member(&mut encoder, &member_caches)?;
        // A Work can name any member, and must not be able to add series.
        member_caches.retain(|member_cache| member_cache.member().is_some());
        for (name, help, series) in GAUGES {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (member_cache, (extra, read)) in
                member_caches.iter().flat_map(|member_cache| series.iter().map(move |series| (member_cache, series)))
            {
                let member = [("hub_namespace", member_cache.key.namespace()), ("cluster", member_cache.key.name())];
                let labels: Vec<_> = member.into_iter().chain(*extra).collect();
                family.encode_family(&labels)?.encode_gauge(&read(member_cache))?;
            }
        }
        encode_work_states(&mut encoder, &member_caches, self.work_state)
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

fn encode_work_states(
    encoder: &mut DescriptorEncoder,
    member_caches: &[Arc<MemberCache>],
    read: ReadState,
) -> fmt::Result {
    let help = "Works for the member, by the status that the hub stores";
    let mut family = encoder.encode_descriptor("work_states", help, None, MetricType::Gauge)?;
    for member_cache in member_caches {
        let states: Vec<_> = member_cache.works().iter().map(|work| read(work)).collect();
        for (state, label) in WorkState::ALL {
            let labels = [
                ("hub_namespace", member_cache.key.namespace()),
                ("cluster", member_cache.key.name()),
                ("state", label),
            ];
            let count = states.iter().filter(|found| **found == state).count() as i64;
            family.encode_family(&labels)?.encode_gauge(&count)?;
        }
    }
    Ok(())
}

impl fmt::Debug for MemberGauges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MemberGauges")
    }
}

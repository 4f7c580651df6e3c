//! Gauges that are read at each scrape, so that a member's series go when it does.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Weak},
};

use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType};

use crate::{
    cluster::{Core, Roster},
    hub::{ReadState, WorkState},
};

pub(super) struct MemberGauges {
    pub core: Weak<Core>,
    pub work_state: ReadState,
}

/// A series for each member: an extra label if it has one, and how to read it.
type Series = (Option<(&'static str, &'static str)>, fn(&Roster) -> i64);

const GAUGES: [(&str, &str, &[Series]); 5] = [
    ("member_up", "Whether the member answers", &[(None, |roster| roster.link.borrow().session().is_some().into())]),
    ("works", "Works for the member", &[(None, |roster| roster.work_count() as i64)]),
    (
        "objects",
        "Objects in the member's informers",
        &[
            (Some(("held", "full")), |roster| roster.holdings.full_objects.get()),
            (Some(("held", "metadata")), |roster| roster.holdings.metadata_objects.get()),
        ],
    ),
    (
        "object_bytes",
        "Bytes of the objects in the member's informers",
        &[
            (Some(("held", "full")), |roster| roster.holdings.full_bytes.get()),
            (Some(("held", "metadata")), |roster| roster.holdings.metadata_bytes.get()),
        ],
    ),
    (
        "pending_messages",
        "What the member's actors have yet to handle",
        &[
            (Some(("queue", "consults")), |roster| roster.holdings.pending_consults.get()),
            (Some(("queue", "edits")), |roster| roster.backlog() as i64),
        ],
    ),
];

impl Collector for MemberGauges {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let Some(core) = self.core.upgrade() else { return Ok(()) };
        let mut rosters = core.directory.rosters();
        encode_works_without_member(&mut encoder, &rosters)?;
        // A Work can name any member, and must not be able to add series.
        rosters.retain(|roster| roster.member().is_some());
        for (name, help, series) in GAUGES {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (roster, (extra, read)) in
                rosters.iter().flat_map(|roster| series.iter().map(move |series| (roster, series)))
            {
                let member = [("hub_namespace", roster.key.namespace()), ("cluster", roster.key.name())];
                let labels: Vec<_> = member.into_iter().chain(*extra).collect();
                family.encode_family(&labels)?.encode_gauge(&read(roster))?;
            }
        }
        encode_work_states(&mut encoder, &rosters, self.work_state)
    }
}

fn encode_works_without_member(encoder: &mut DescriptorEncoder, rosters: &[Arc<Roster>]) -> fmt::Result {
    let mut counts = BTreeMap::<&str, i64>::new();
    for roster in rosters {
        let works = if roster.member().is_none() { roster.work_count() } else { 0 };
        *counts.entry(roster.key.namespace()).or_default() += works as i64;
    }
    let help = "Works that name a member that is not registered";
    let mut family = encoder.encode_descriptor("works_without_member", help, None, MetricType::Gauge)?;
    for (namespace, count) in counts {
        family.encode_family(&[("hub_namespace", namespace)])?.encode_gauge(&count)?;
    }
    Ok(())
}

fn encode_work_states(encoder: &mut DescriptorEncoder, rosters: &[Arc<Roster>], read: ReadState) -> fmt::Result {
    let help = "Works for the member, by the status that the hub stores";
    let mut family = encoder.encode_descriptor("work_states", help, None, MetricType::Gauge)?;
    for roster in rosters {
        let states: Vec<_> = roster.works().iter().map(|work| read(work)).collect();
        for (state, label) in WorkState::ALL {
            let labels = [("hub_namespace", roster.key.namespace()), ("cluster", roster.key.name()), ("state", label)];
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

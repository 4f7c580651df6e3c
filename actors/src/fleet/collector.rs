//! Gauges that are read at each scrape, so that a member's series go when it does.

use std::{fmt, sync::Weak};

use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType};

use crate::cluster::{Core, Roster};

pub(super) struct MemberGauges(pub Weak<Core>);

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
        let mut rosters = self.0.upgrade().map(|core| core.directory.rosters()).unwrap_or_default();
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
        Ok(())
    }
}

impl fmt::Debug for MemberGauges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MemberGauges")
    }
}

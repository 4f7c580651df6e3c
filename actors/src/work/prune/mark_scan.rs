//! Finds the kinds of which a restored Work has objects that its backup knew nothing of.
//!
//! A Work watches only the kinds in its record. So after a restore, the metadata of every kind is listed once, for all
//! the Works of a member. The result only widens what is reported, and a kind that cannot be listed is passed over.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use tokio::{
    sync::Mutex,
    time::{Instant, timeout_at},
};

use crate::{
    client::{Call, Resource},
    object::{identity::Kind, metadata::Metadata},
    work::pass::{Halt, Pass},
};

const PAGE_SIZE: &str = "500";
const TIME_PER_KIND: Duration = Duration::from_secs(5);
/// Other restored Works of the member wait for the scan.
const TIME_IN_ALL: Duration = Duration::from_secs(30);
/// The Works of one backup are restored within this time of each other.
const LIFE: Duration = Duration::from_secs(600);

struct Scan {
    ended: Instant,
    incarnation: u64,
    kinds_by_owner: HashMap<String, BTreeSet<Kind>>,
}

/// One for each member.
#[derive(Default)]
pub(crate) struct MarkScan(Mutex<Option<Scan>>);

impl Pass<'_> {
    /// The kinds of which the member has an object with this Work's mark.
    pub(in crate::work) async fn scan_for_marked_kinds(&self) -> Result<BTreeSet<Kind>, Halt> {
        let mut latest = self.site.mark_scan.0.lock().await;
        latest.take_if(|scan| scan.ended.elapsed() > LIFE || scan.incarnation != self.session.incarnation);
        let scan = match &mut *latest {
            Some(scan) => scan,
            none => none.insert(self.scan().await?),
        };
        Ok(scan.kinds_by_owner.get(&*self.persona.owner).cloned().unwrap_or_default())
    }

    async fn scan(&self) -> Result<Scan, Halt> {
        let (mut kinds_by_owner, deadline) = (HashMap::<_, BTreeSet<Kind>>::new(), Instant::now() + TIME_IN_ALL);
        let resources = self.session.discovery.preferred().filter_map(|resource| self.session.admit(resource).ok());
        for resource in resources.filter(|resource| resource.kind.name() != "Event") {
            let note = |item: &str| {
                let owner =
                    Metadata::decode(item).and_then(|object| self.policy.marks.true_owner(&resource.kind, &object));
                owner.map(|owner| kinds_by_owner.entry(owner).or_default().insert(resource.kind.clone()));
            };
            let listed = timeout_at(deadline.min(Instant::now() + TIME_PER_KIND), self.list_metadata(resource, note));
            listed.await.unwrap_or(Ok(()))?;
            if Instant::now() >= deadline {
                break;
            }
        }
        Ok(Scan { ended: Instant::now(), incarnation: self.session.incarnation, kinds_by_owner })
    }

    async fn list_metadata(&self, resource: &Resource, mut note: impl FnMut(&str)) -> Result<(), Halt> {
        let (limits, everywhere) = (&self.session.namespaces[..], [String::new()]);
        for namespace in if limits.is_empty() { &everywhere } else { limits } {
            let call = || Call::get(resource.collection(namespace)).metadata_list().query("limit", PAGE_SIZE);
            let note = |item: &str| {
                note(item);
                Ok(())
            };
            if let Err(error) = self.list(call, note).await? {
                tracing::debug!(kind = %resource.kind, error = error.to_string(), "cannot search a kind for marks");
            }
        }
        Ok(())
    }
}

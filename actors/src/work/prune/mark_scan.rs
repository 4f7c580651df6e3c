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
    client::Resource,
    object::{identity::Kind, metadata::Metadata},
    work::{
        context::{ReconcileContext, ReconcileError},
        member_api::ListQuery,
    },
};

const PAGE_SIZE: u32 = 500;
const TIME_PER_KIND: Duration = Duration::from_secs(5);
/// Other restored Works of the member wait for the scan.
const TIME_IN_ALL: Duration = Duration::from_secs(30);
/// The Works of one backup are restored within this time of each other.
const MAX_AGE: Duration = Duration::from_secs(600);

struct Scan {
    ended: Instant,
    incarnation: u64,
    kinds_by_owner: HashMap<String, BTreeSet<Kind>>,
}

/// The latest scan of one member.
#[derive(Default)]
pub(in crate::work) struct MarkScan(Mutex<Option<Scan>>);

/// The kinds of which the member has an object with this Work's mark.
pub(in crate::work) async fn marked_kinds(context: &ReconcileContext<'_>) -> Result<BTreeSet<Kind>, ReconcileError> {
    let mut latest = context.environment().mark_scan.0.lock().await;
    latest.take_if(|scan| scan.ended.elapsed() > MAX_AGE || scan.incarnation != context.session.incarnation);
    let scan = match &mut *latest {
        Some(scan) => scan,
        none => none.insert(scan(context).await?),
    };
    Ok(scan.kinds_by_owner.get(&*context.work.owner).cloned().unwrap_or_default())
}

async fn scan(context: &ReconcileContext<'_>) -> Result<Scan, ReconcileError> {
    let (session, deadline) = (context.session, Instant::now() + TIME_IN_ALL);
    let mut kinds_by_owner = HashMap::<_, BTreeSet<Kind>>::new();
    let resources = session.discovery.preferred().filter_map(|resource| session.admit(resource).ok());
    for resource in resources.filter(|resource| resource.kind.name() != "Event") {
        let note_owner = |object: Metadata| {
            if let Some(owner) = context.policy().marks.true_owner(&resource.kind, &object) {
                kinds_by_owner.entry(owner).or_default().insert(resource.kind.clone());
            }
        };
        let listing = list_metadata(context, resource, note_owner);
        timeout_at(deadline.min(Instant::now() + TIME_PER_KIND), listing).await.unwrap_or(Ok(()))?;
        if Instant::now() >= deadline {
            break;
        }
    }
    Ok(Scan { ended: Instant::now(), incarnation: session.incarnation, kinds_by_owner })
}

async fn list_metadata(
    context: &ReconcileContext<'_>,
    resource: &Resource,
    mut on_object: impl FnMut(Metadata),
) -> Result<(), ReconcileError> {
    let (limits, all_namespaces) = (&context.session.namespaces[..], [String::new()]);
    for namespace in if limits.is_empty() { &all_namespaces } else { limits } {
        let query = ListQuery { metadata_only: true, ..ListQuery::whole_objects(namespace, PAGE_SIZE) };
        let on_item = |item: &str| {
            if let Some(object) = Metadata::decode(item) {
                on_object(object);
            }
            Ok(())
        };
        if let Err(error) = context.list(resource, query, on_item).await? {
            tracing::debug!(kind = %resource.kind, error = error.to_string(), "cannot search a kind for marks");
        }
    }
    Ok(())
}

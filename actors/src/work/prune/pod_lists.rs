//! Lists the Pods of a namespace before something that they may use is deleted.
//!
//! What a Pod uses is in its spec, which no informer keeps for it. So the Pods are listed and reduced to their names
//! and references. The Works of a member share a list for as long as any of them needs it.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
    rc::{Rc, Weak},
    time::Duration,
};

use serde::Deserialize;
use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};

use crate::{
    client::{RequestError, Resource},
    object::metadata::Metadata,
    rules::prune::{PodList, usage::Pods},
    work::{
        context::{ReconcileContext, ReconcileError},
        member_api::ListQuery,
    },
};

const UNFINISHED: &str = "status.phase!=Succeeded,status.phase!=Failed";
/// Small enough for a page of large Pods to fit in one reply.
const PAGE_SIZE: u32 = 100;
const SHORTEST_LIFE: Duration = Duration::from_secs(1);
const LONGEST_LIFE: Duration = Duration::from_secs(120);
/// A list lives this many times as long as it took, so that waiting for a Pod puts little load on the member.
const LIFE_PER_LISTING_TIME: u32 = 20;
/// A list lives for at least this part of the time for which Works have been waiting.
const LIFE_PER_WAITING_TIME: f64 = 0.1;

pub(super) struct Listing {
    pods: Result<Pods, String>,
    began: Instant,
    pub expires: Instant,
}

impl Listing {
    pub fn view(&self, current_since: Instant) -> PodList<'_> {
        PodList { pods: self.pods.as_ref().map_err(String::as_str), is_current: self.began >= current_since }
    }
}

/// The latest list of one namespace.
struct NamespacePods {
    first_needed: Instant,
    latest: RefCell<Option<Rc<Listing>>>,
    /// Held while listing, so that Works which need a list at the same time make one request.
    listing: Mutex<()>,
}

impl NamespacePods {
    fn unexpired(&self) -> Option<Rc<Listing>> {
        self.latest.borrow().clone().filter(|listing| listing.expires > Instant::now())
    }
}

/// The lists that a member's Works share, by namespace.
#[derive(Default)]
pub(in crate::work) struct PodListCache(RefCell<HashMap<String, Weak<NamespacePods>>>);

impl PodListCache {
    fn namespace(&self, namespace: &str) -> Rc<NamespacePods> {
        let mut all = self.0.borrow_mut();
        all.get(namespace).and_then(Weak::upgrade).unwrap_or_else(|| {
            all.retain(|_, shared| shared.strong_count() > 0);
            let shared = Rc::new(NamespacePods {
                first_needed: Instant::now(),
                latest: RefCell::default(),
                listing: Mutex::new(()),
            });
            all.insert(namespace.to_owned(), Rc::downgrade(&shared));
            shared
        })
    }
}

/// The lists that one Work needs, by namespace.
#[derive(Default)]
pub(in crate::work) struct PodLists(BTreeMap<String, Rc<NamespacePods>>);

impl PodLists {
    pub(super) fn clear(&mut self) {
        self.0 = BTreeMap::new();
    }

    pub(super) fn unexpired(&self) -> BTreeMap<String, Rc<Listing>> {
        self.0.iter().filter_map(|(namespace, shared)| Some((namespace.clone(), shared.unexpired()?))).collect()
    }

    /// Makes sure that there is a list of `namespace` that began no earlier than `since`.
    pub(super) async fn refresh(
        &mut self,
        context: &ReconcileContext<'_>,
        namespace: &str,
        since: Instant,
    ) -> Result<(), ReconcileError> {
        let shared =
            self.0.entry(namespace.to_owned()).or_insert_with(|| context.environment().pod_lists.namespace(namespace));
        let _listing = shared.listing.lock().await;
        if shared.unexpired().is_some_and(|listing| listing.began >= since) {
            return Ok(());
        }
        let began = Instant::now();
        let pods = match list(context, namespace).await? {
            // Credentials need no rights on Pods. Without those rights, only the statuses of the Work's own workloads count.
            Err(error) if matches!(error.code(), Some(403 | 404)) => Ok(Pods::default()),
            pods => pods.map_err(|error| error.to_string()),
        };
        let life =
            (began.elapsed() * LIFE_PER_LISTING_TIME).max(shared.first_needed.elapsed().mul_f64(LIFE_PER_WAITING_TIME));
        let expires = Instant::now() + life.clamp(SHORTEST_LIFE, LONGEST_LIFE);
        shared.latest.replace(Some(Rc::new(Listing { pods, began, expires })));
        Ok(())
    }
}

async fn list(context: &ReconcileContext<'_>, namespace: &str) -> Result<Result<Pods, RequestError>, ReconcileError> {
    #[derive(Deserialize)]
    struct Pod {
        spec: Value,
    }
    let resource = Resource::known("", "v1", "Pod", "pods", true);
    let query = ListQuery { field_selector: Some(UNFINISHED), ..ListQuery::whole_objects(namespace, PAGE_SIZE) };
    let (mut pods, now) = (Pods::default(), jiff::Timestamp::now());
    let add = |item: &str| {
        let Pod { spec } = serde_json::from_str(item)?;
        pods.add(Metadata::decode(item).ok_or(RequestError::Undecodable)?, &spec, now);
        Ok(())
    };
    Ok(context.list(&resource, query, add).await?.map(|()| pods))
}

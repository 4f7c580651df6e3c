//! What the actors of one member share.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    rc::{Rc, Weak},
    sync::Arc,
};

use tokio::sync::watch;

use super::RuntimeContext;

use super::MemberCache;
use crate::{
    client::{ConnectionRequests, ConnectionState, Resource},
    hub_api::{Hub, MemberSource},
    informer::{Informer, InformerContext},
    object::identity::{Key, Kind},
    runtime::{ReconcileSlots, WriteFence},
    work::{MarkScan, PodListCache},
};

/// A member's actors all run on one thread, so they share this without locks.
pub(crate) struct MemberContext {
    pub runtime: Arc<RuntimeContext>,
    pub hub: Arc<dyn Hub>,
    pub member_cache: Arc<MemberCache>,
    pub fence: WriteFence,
    pub informer_context: Rc<InformerContext>,
    pub slots: ReconcileSlots,
    pub pod_lists: PodListCache,
    pub mark_scan: MarkScan,
    /// The Works that wait for another Work, or for a WorkSet, to change.
    pub waiting_for_hub: RefCell<HashSet<Key>>,
    /// The Work that each hand-over in flight is to.
    hand_overs: RefCell<Vec<Key>>,
    pub member: RefCell<Option<Arc<MemberSource>>>,
    informers: RefCell<HashMap<(Kind, String), Weak<Informer>>>,
}

impl MemberContext {
    pub fn new(runtime: Arc<RuntimeContext>, hub: Arc<dyn Hub>, member_cache: Arc<MemberCache>) -> Rc<Self> {
        let informer_context = InformerContext {
            member: member_cache.key.clone(),
            connection_state: member_cache.connection_state.subscribe(),
            requests: ConnectionRequests::new(),
            unclaimed: watch::Sender::default(),
            policy: runtime.policy.clone(),
            metrics: runtime.metrics.clone(),
            cache_sizes: member_cache.cache_sizes.clone(),
        };
        Rc::new(Self {
            fence: runtime.leadership.fence(member_cache.key.namespace()),
            slots: ReconcileSlots::new(runtime.settings.member_concurrency),
            informer_context: Rc::new(informer_context),
            pod_lists: PodListCache::default(),
            mark_scan: MarkScan::default(),
            waiting_for_hub: RefCell::default(),
            hand_overs: RefCell::default(),
            member: RefCell::default(),
            informers: RefCell::default(),
            runtime,
            hub,
            member_cache,
        })
    }

    /// The member as the Cluster actor last saw it, and so the one that the link is for. The roster's may be newer.
    pub fn member(&self) -> Option<Arc<MemberSource>> {
        self.member.borrow().clone()
    }

    pub fn connection_state(&self) -> ConnectionState {
        self.informer_context.connection_state.borrow().clone()
    }

    /// Has the Work woken at the next change of this member, of a WorkSet, or of more than a Work's status.
    pub fn wake_on_hub_change(&self, work: &Key) {
        self.waiting_for_hub.borrow_mut().insert(work.clone());
    }

    /// Until the result is dropped, an object may get this Work's mark at any moment.
    pub fn begin_hand_over_to<'a>(&'a self, work: &'a Key) -> HandOver<'a> {
        self.hand_overs.borrow_mut().push(work.clone());
        HandOver { site: self, work }
    }

    pub fn is_handing_over_to(&self, work: &Key) -> bool {
        self.hand_overs.borrow().contains(work)
    }

    /// The one informer for this resource, started if nobody uses it yet.
    pub fn informer(&self, resource: &Arc<Resource>) -> Rc<Informer> {
        let mut informers = self.informers.borrow_mut();
        let key = (resource.kind.clone(), resource.version.clone());
        // A CRD that was made again can have another plural or scope.
        let same_paths = |informer: &Rc<Informer>| {
            let (running, wanted) = (&informer.resource().info, &resource.info);
            running.plural == wanted.plural && running.namespaced == wanted.namespaced
        };
        informers.get(&key).and_then(Weak::upgrade).filter(same_paths).unwrap_or_else(|| {
            informers.retain(|_, informer| informer.strong_count() > 0);
            let informer = Informer::start(resource.clone(), self.informer_context.clone());
            informers.insert(key, Rc::downgrade(&informer));
            informer
        })
    }

    pub fn informers(&self) -> Vec<Rc<Informer>> {
        self.informers.borrow().values().filter_map(Weak::upgrade).collect()
    }
}

pub(crate) struct HandOver<'a> {
    site: &'a MemberContext,
    work: &'a Key,
}

impl Drop for HandOver<'_> {
    fn drop(&mut self) {
        let mut in_flight = self.site.hand_overs.borrow_mut();
        in_flight.iter().position(|work| work == self.work).map(|index| in_flight.swap_remove(index));
    }
}

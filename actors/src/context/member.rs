//! What the actors of one member share.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    rc::{Rc, Weak},
    sync::Arc,
};

use tokio::sync::watch;

use super::{MemberCache, RuntimeContext};
use crate::{
    client::{ConnectionRequests, ConnectionState, LastSession, Resource},
    hub_api::{Hub, MemberSource},
    informer::{Informer, InformerContext},
    object::identity::{Key, Kind},
    rules::kind_policy::KindPolicies,
    runtime::WriteFence,
};

/// A member's actors all run on one thread, so they share this without locks.
pub(crate) struct MemberContext {
    pub runtime: Arc<RuntimeContext>,
    pub hub: Arc<dyn Hub>,
    pub member_cache: Arc<MemberCache>,
    pub fence: WriteFence,
    pub informer_context: Rc<InformerContext>,
    /// The Works that wait for another Work, or for a WorkSet, to change.
    pub waiting_for_hub: RefCell<HashSet<Key>>,
    pub member: RefCell<Option<Arc<MemberSource>>>,
    /// The KindPolicies of the member's hub namespace, as the Cluster actor last saw them.
    pub kind_policies: RefCell<Arc<KindPolicies>>,
    pub last_session: RefCell<Option<LastSession>>,
    informers: RefCell<HashMap<(Kind, String), Weak<Informer>>>,
}

impl MemberContext {
    pub fn new(runtime: Arc<RuntimeContext>, hub: Arc<dyn Hub>, member_cache: Arc<MemberCache>) -> Rc<Self> {
        let informer_context = InformerContext {
            member: member_cache.key.clone(),
            connection_state: member_cache.connection_state.subscribe(),
            requests: ConnectionRequests::new(),
            claims_pending: watch::Sender::default(),
            policy: runtime.policy.clone(),
            metrics: runtime.metrics.clone(),
            cache_sizes: member_cache.cache_sizes.clone(),
        };
        Rc::new(Self {
            fence: runtime.leadership.fence(member_cache.key.namespace()),
            informer_context: Rc::new(informer_context),
            waiting_for_hub: RefCell::default(),
            member: RefCell::default(),
            kind_policies: RefCell::default(),
            last_session: RefCell::default(),
            informers: RefCell::default(),
            runtime,
            hub,
            member_cache,
        })
    }

    /// The member as the Cluster actor last saw it. The connection is for this version, and the cache may have a newer one.
    pub fn source(&self) -> Option<Arc<MemberSource>> {
        self.member.borrow().clone()
    }

    pub fn connection_state(&self) -> ConnectionState {
        self.informer_context.connection_state.borrow().clone()
    }

    /// Wakes the Work when the member, a WorkSet, or any part of a Work other than its status next changes.
    pub fn wake_on_hub_change(&self, work: &Key) {
        self.waiting_for_hub.borrow_mut().insert(work.clone());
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

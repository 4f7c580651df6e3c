//! What the Work actors of one member share.

use std::{cell::RefCell, rc::Rc, time::Duration};

use tokio::{sync::Semaphore, time::Instant};

use super::{
    member_api::{ConnectedMember, MemberApi},
    prune::{MarkScan, PodListCache},
    suspend::{StoppedCustomObjects, WebhookServers},
};
use crate::{context::MemberContext, object::identity::Key, runtime::ReconcileSlots};

/// How long an edit with an unknown kind waits for discovery before the kind is reported as not served.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct WorkEnvironment {
    pub(super) member: Rc<MemberContext>,
    pub(super) api: Rc<dyn MemberApi>,
    pub(super) slots: ReconcileSlots,
    /// See [`lanes`](super::lanes).
    pub(super) spare_lanes: Semaphore,
    pub(super) pod_lists: PodListCache,
    pub(super) mark_scan: MarkScan,
    pub(super) webhook_servers: WebhookServers,
    pub(super) stopped_custom_objects: StoppedCustomObjects,
    /// The receiving Work of each hand-over whose request is in flight.
    hand_overs: RefCell<Vec<Key>>,
}

impl WorkEnvironment {
    pub fn new(member: Rc<MemberContext>) -> Rc<Self> {
        let api = Rc::new(ConnectedMember::new(member.informer_context.clone()));
        Self::with_api(member, api)
    }

    pub(super) fn with_api(member: Rc<MemberContext>, api: Rc<dyn MemberApi>) -> Rc<Self> {
        Rc::new(Self {
            slots: ReconcileSlots::new(member.runtime.settings.member_concurrency),
            spare_lanes: Semaphore::new(member.runtime.settings.member_concurrency),
            pod_lists: PodListCache::default(),
            mark_scan: MarkScan::default(),
            webhook_servers: WebhookServers::default(),
            stopped_custom_objects: StoppedCustomObjects::default(),
            hand_overs: RefCell::default(),
            member,
            api,
        })
    }

    /// A kind may be newer than the discovery cache.
    pub(super) async fn rediscover(&self) {
        if self.member.connection_state().session().is_some() {
            let requests = &self.member.informer_context.requests;
            let (asked, mut discovered) = (Instant::now(), requests.discovered.subscribe());
            requests.rediscover();
            tokio::time::timeout(DISCOVERY_TIMEOUT, discovered.wait_for(|began| *began >= asked)).await.ok();
        }
    }

    /// Until the guard is dropped, an object may get the mark of `work` at any moment.
    pub(super) fn begin_hand_over_to<'a>(&'a self, work: &'a Key) -> HandOverGuard<'a> {
        self.hand_overs.borrow_mut().push(work.clone());
        HandOverGuard { environment: self, work }
    }

    pub(super) fn is_handing_over_to(&self, work: &Key) -> bool {
        self.hand_overs.borrow().contains(work)
    }
}

pub(super) struct HandOverGuard<'a> {
    environment: &'a WorkEnvironment,
    work: &'a Key,
}

impl Drop for HandOverGuard<'_> {
    fn drop(&mut self) {
        let mut in_flight = self.environment.hand_overs.borrow_mut();
        if let Some(index) = in_flight.iter().position(|work| work == self.work) {
            in_flight.swap_remove(index);
        }
    }
}

//! What actors share: the whole runtime's [`Core`], and one member's [`Site`].

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    rc::{Rc, Weak},
    sync::Arc,
    time::Duration,
};

use tokio::sync::watch;

use super::{Directory, Roster};
use crate::{
    boundary::{Hub, MemberSource, Publisher, StatusWriter},
    client::{Link, LinkRequests, Resource},
    informer::{Informer, Surroundings},
    rules::{
        identity::{Key, Kind},
        policy::Policy,
    },
    runtime::{Authority, Gate, Metrics, Turns},
    work::{MarkScan, PodListCache},
};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub status_budget: usize,
    pub unreachable_after: Duration,
    pub member_concurrency: usize,
}

pub(crate) struct Core {
    pub settings: Settings,
    pub policy: Arc<Policy>,
    pub metrics: Arc<Metrics>,
    pub authority: Arc<Authority>,
    pub directory: Directory,
}

impl Core {
    pub fn publisher<'a>(&'a self, writer: &'a mut StatusWriter) -> Publisher<'a> {
        Publisher { writer, budget: self.settings.status_budget, metrics: &self.metrics }
    }
}

/// A member's actors all run on one thread, so they share this without locks.
pub(crate) struct Site {
    pub core: Arc<Core>,
    pub hub: Arc<dyn Hub>,
    pub roster: Arc<Roster>,
    pub gate: Gate,
    pub around: Rc<Surroundings>,
    pub turns: Turns,
    pub pod_lists: PodListCache,
    pub mark_scan: MarkScan,
    /// The Works that wait for another Work, or for a WorkSet, to change.
    pub(super) waiting_for_hub: RefCell<HashSet<Key>>,
    /// The Work that each hand-over in flight is to.
    hand_overs: RefCell<Vec<Key>>,
    pub(super) member: RefCell<Option<Arc<MemberSource>>>,
    informers: RefCell<HashMap<(Kind, String), Weak<Informer>>>,
}

impl Site {
    pub(super) fn new(core: Arc<Core>, hub: Arc<dyn Hub>, roster: Arc<Roster>) -> Rc<Self> {
        let around = Surroundings {
            member: roster.key.clone(),
            link: roster.link.subscribe(),
            requests: LinkRequests::new(),
            unclaimed: watch::Sender::default(),
            policy: core.policy.clone(),
            metrics: core.metrics.clone(),
            holdings: roster.holdings.clone(),
        };
        Rc::new(Self {
            gate: core.authority.gate(roster.key.namespace()),
            turns: Turns::new(core.settings.member_concurrency),
            around: Rc::new(around),
            pod_lists: PodListCache::default(),
            mark_scan: MarkScan::default(),
            waiting_for_hub: RefCell::default(),
            hand_overs: RefCell::default(),
            member: RefCell::default(),
            informers: RefCell::default(),
            core,
            hub,
            roster,
        })
    }

    /// The member as the Cluster actor last saw it, and so the one that the link is for. The roster's may be newer.
    pub fn member(&self) -> Option<Arc<MemberSource>> {
        self.member.borrow().clone()
    }

    pub fn link(&self) -> Link {
        self.around.link.borrow().clone()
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
            let informer = Informer::start(resource.clone(), self.around.clone());
            informers.insert(key, Rc::downgrade(&informer));
            informer
        })
    }

    pub(super) fn informers(&self) -> Vec<Rc<Informer>> {
        self.informers.borrow().values().filter_map(Weak::upgrade).collect()
    }
}

pub(crate) struct HandOver<'a> {
    site: &'a Site,
    work: &'a Key,
}

impl Drop for HandOver<'_> {
    fn drop(&mut self) {
        let mut in_flight = self.site.hand_overs.borrow_mut();
        in_flight.iter().position(|work| work == self.work).map(|index| in_flight.swap_remove(index));
    }
}

//! The only list and watch of one resource on one member, shared by Works, search and embedders.
//!
//! An object that nobody claims is stored as metadata. For a claimed one the informer asks the Work actor, and stores
//! it in full only if the answer is `Keep`. Claims live in the handle and not in the actor, so they outlive a panic.

mod actor;
mod consults;
mod object;
mod state;
mod store;
mod subscription;
#[cfg(test)]
mod tests;

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
};

use actix::{Message, Recipient};
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

pub use object::Object;
pub(crate) use subscription::Subscriber;
pub use subscription::{Event, Interest, Subscription, SyncState};

use self::{
    actor::InformerActor,
    state::{Attached, Phase, State},
};
use crate::{
    client::{ConnectionRequests, ConnectionState, RequestError, Resource},
    object::{
        identity::{Key, Kind},
        metadata::{Metadata, as_text},
        pod_owners::stem,
    },
    rules::{health::schema::StatusSchema, policy::Policy},
    runtime::{CacheSizes, Child, Metrics, Role, Trigger, supervise},
};

/// Asks a Work actor whether to store this object in full.
pub(crate) struct Consult {
    pub kind: Kind,
    pub metadata: Metadata,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Retention {
    Keep,
    MetadataOnly,
}

impl Message for Consult {
    type Result = Retention;
}

/// A Work actor, as informers know it.
pub(crate) struct Claimant {
    /// The fingerprint of its name in owner marks.
    pub owner: u64,
    pub trigger: Trigger,
    pub consult: Recipient<Consult>,
}

/// What an informer can say. "Not synced yet" is never "absent".
#[derive(Debug)]
pub(crate) enum CacheRead<T> {
    Known(T),
    /// An answer is on its way, and the Work will be woken.
    Pending,
    Unsynced,
    Failing(String),
}

/// What all the informers of a member share.
pub(crate) struct InformerContext {
    pub member: Key,
    pub connection_state: watch::Receiver<ConnectionState>,
    pub requests: ConnectionRequests,
    /// Each Work that has yet to make its claims holds a receiver. No list starts until none is left.
    pub unclaimed: watch::Sender<()>,
    pub policy: Arc<Policy>,
    pub metrics: Arc<Metrics>,
    pub cache_sizes: Arc<CacheSizes>,
}

struct Shared {
    resource: Arc<Resource>,
    informer_context: Rc<InformerContext>,
    state: RefCell<State>,
    /// Who uses the informer has changed.
    rescope: Arc<Notify>,
    /// Namespaces that must be listed again, because their objects are now wanted in full. The empty one is all.
    relist: RefCell<Vec<String>>,
    /// The streams do not match their users yet.
    rescoping: Cell<bool>,
    questions: Notify,
    registrations: Cell<u64>,
}

/// The informer stops, and its store goes, when the last of these is dropped.
pub(crate) struct Informer {
    shared: Rc<Shared>,
    /// What the kind's CRD said, and when.
    pub schema: Cell<Option<(Instant, StatusSchema)>>,
    /// When the member's OpenAPI documents were first found not to have the kind.
    pub unpublished_since: Cell<Option<Instant>>,
    _actor: Child,
}

impl Informer {
    pub fn start(resource: Arc<Resource>, informer_context: Rc<InformerContext>) -> Rc<Self> {
        let (restarts, name) = (
            informer_context.metrics.restarts(Role::Informer),
            format!("{} on {}", resource.kind, informer_context.member),
        );
        let shared = Rc::new(Shared {
            state: RefCell::new(State::new(
                resource.clone(),
                informer_context.policy.clone(),
                &informer_context.cache_sizes,
            )),
            resource,
            informer_context,
            rescope: Arc::default(),
            relist: RefCell::default(),
            rescoping: Cell::new(true),
            questions: Notify::new(),
            registrations: Cell::new(0),
        });
        let for_actor = shared.clone();
        let actor = supervise(restarts, name, move |_| InformerActor::new(for_actor.clone()));
        Rc::new(Self { shared, schema: Cell::new(None), unpublished_since: Cell::new(None), _actor: actor })
    }

    pub fn resource(&self) -> &Arc<Resource> {
        &self.shared.resource
    }

    fn registration(self: &Rc<Self>, register: impl FnOnce(&mut State, u64) -> Use) -> Registration {
        let number = self.shared.registrations.replace(self.shared.registrations.get() + 1);
        let use_ = register(&mut self.shared.state.borrow_mut(), number);
        Registration { informer: self.clone(), number, use_ }
    }

    fn rescope(&self) {
        self.shared.rescoping.set(true);
        self.shared.rescope.notify_one();
    }

    /// Watches every namespace, and wakes the Work when an object that bears its mark changes.
    pub fn serve(self: &Rc<Self>, work: &Rc<Claimant>) -> Registration {
        self.registration(|state, number| {
            if state.works.is_empty() {
                self.rescope();
            }
            state.works.insert((work.owner, number), work.clone());
            Use::Work { owner: work.owner }
        })
    }

    /// Has the Work asked about this object, and woken when it changes. Dropping the ticket releases it.
    pub fn claim(self: &Rc<Self>, key: Key, work: &Rc<Claimant>) -> Registration {
        self.registration(|state, _| {
            state.claims.entry(key.clone()).or_insert_with(|| Vec::with_capacity(1)).push(work.clone());
            Use::Claim(key, work.clone())
        })
    }

    /// Watches the metadata in the workload's namespace, and wakes the Work when a Pod that it may own changes.
    pub fn watch_pods(self: &Rc<Self>, workload: &Metadata, work: &Rc<Claimant>) -> Registration {
        self.registration(|state, number| {
            if !state.watches_pods_in(workload.namespace()) {
                self.rescope();
            }
            let key = Key::new(workload.namespace(), stem(workload.name()));
            state.pod_watches.insert((key.clone(), number), work.clone());
            Use::PodWatch(key)
        })
    }

    /// Feeds the subscriber, for its interest as it is now.
    pub fn attach(self: &Rc<Self>, subscriber: &Arc<Subscriber>) -> Registration {
        let (revision, namespaces) = subscriber.namespaces();
        self.rescope();
        self.registration(|state, number| {
            if subscriber.interest.full {
                let everywhere = state
                    .subscribers
                    .values()
                    .any(|other| other.subscriber.interest.full && other.namespaces.is_empty());
                let mut relist = self.shared.relist.borrow_mut();
                relist.extend(namespaces.iter().filter(|namespace| !state.wants_in_full(namespace)).cloned());
                relist.extend((namespaces.is_empty() && !everywhere).then(String::new));
            }
            state.replay(subscriber);
            state.subscribers.insert(number, Attached { subscriber: subscriber.clone(), revision, namespaces });
            Use::Subscriber
        })
    }

    pub fn observe(&self, key: &Key, incarnation: u64) -> CacheRead<Option<Object>> {
        self.shared.state.borrow().observe(key, incarnation)
    }

    /// Every object whose mark names this owner, whether or not the mark is genuine.
    pub fn marked_for(&self, owner: u64, incarnation: u64) -> CacheRead<Vec<Metadata>> {
        let state = self.shared.state.borrow();
        if self.shared.rescoping.get() {
            return CacheRead::Unsynced;
        }
        state.survey("", incarnation, || {
            state.store.marked_for(owner).map(|entry| entry.object.metadata.clone()).collect()
        })
    }

    pub fn find_in(
        &self,
        namespace: &str,
        incarnation: u64,
        test: impl Fn(&Metadata) -> bool,
    ) -> CacheRead<Vec<Metadata>> {
        let state = self.shared.state.borrow();
        let all = || state.store.in_namespace(namespace).map(|entry| &entry.object.metadata);
        state.survey(namespace, incarnation, || all().filter(|metadata| test(metadata)).cloned().collect())
    }

    /// Decodes the reply to a Work's own request, and stores it unless an event has brought something newer.
    /// `sender` is that Work's [`Claimant::owner`].
    pub fn offer(
        &self,
        reply: &[u8],
        sender: u64,
        retention: impl FnOnce(&Metadata) -> Retention,
    ) -> Result<Object, RequestError> {
        let json = as_text(reply);
        let metadata = Metadata::decode(&json).ok_or(RequestError::Undecodable)?;
        let retention = retention(&metadata);
        let mut state = self.shared.state.borrow_mut();
        let object = Some(state.whole(metadata, &json)).filter(|object| object.body.is_some());
        let object = object.ok_or(RequestError::Undecodable)?;
        state.offer(object.clone(), retention, sender);
        Ok(object)
    }

    pub fn snapshot(&self) -> InformerSnapshot {
        let state = self.shared.state.borrow();
        let (full, metadata) = state.store.counts();
        let phases = || state.streams.values().map(|stream| &stream.phase);
        InformerSnapshot {
            api_version: self.resource().api_version(),
            kind: self.resource().kind.name().to_owned(),
            namespaces: state.streams.keys().filter(|scope| !scope.is_empty()).cloned().collect(),
            synced: phases().next().is_some() && phases().all(|phase| *phase == Phase::Live),
            failing: phases().any(|phase| matches!(phase, Phase::Failing(_))),
            full,
            metadata,
            claims: state.claims.len(),
            subscribers: state.subscribers.len(),
            pending_consults: state.consults.len(),
        }
    }
}

/// One informer, without any object's content.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct InformerSnapshot {
    /// The apiVersion that it watches.
    pub api_version: String,
    /// The kind that it watches.
    pub kind: String,
    /// The namespaces that it watches one by one. Empty means one watch of all.
    pub namespaces: Vec<String>,
    /// Whether its lists are complete and its watches open.
    pub synced: bool,
    /// Whether a list or watch keeps failing.
    pub failing: bool,
    /// How many objects it holds in full.
    pub full: usize,
    /// How many objects it holds as metadata only.
    pub metadata: usize,
    /// How many objects Works have claimed.
    pub claims: usize,
    /// How many subscriptions it feeds.
    pub subscribers: usize,
    /// How many objects wait for a Work actor's answer.
    pub pending_consults: usize,
}

enum Use {
    Work { owner: u64 },
    Claim(Key, Rc<Claimant>),
    PodWatch(Key),
    Subscriber,
}

/// One use of an informer, which ends when this is dropped.
pub(crate) struct Registration {
    pub informer: Rc<Informer>,
    number: u64,
    use_: Use,
}

impl Drop for Registration {
    fn drop(&mut self) {
        let shared = &self.informer.shared;
        let Ok(mut state) = shared.state.try_borrow_mut() else { return };
        let rescope = match &self.use_ {
            Use::Work { owner } => state.works.remove(&(*owner, self.number)).is_some() && state.works.is_empty(),
            Use::PodWatch(key) => {
                state.pod_watches.remove(&(key.clone(), self.number)).is_some()
                    && !state.watches_pods_in(key.namespace())
            }
            Use::Claim(key, work) => {
                let Some(claimants) = state.claims.get_mut(key) else { return };
                let is_ours = |claimant: &Rc<Claimant>| Rc::ptr_eq(claimant, work);
                claimants.iter().position(is_ours).map(|at| claimants.swap_remove(at));
                if !claimants.iter().any(is_ours) {
                    if claimants.is_empty() {
                        state.claims.remove(key);
                    }
                    state.reconsider([key.clone()]);
                }
                false
            }
            Use::Subscriber => {
                if state.subscribers.remove(&self.number).is_some_and(|attached| attached.subscriber.interest.full) {
                    let full = state.store.in_namespace("").filter(|entry| entry.object.body.is_some());
                    let keys: Vec<Key> = full.map(|entry| Key::parse(entry.key())).collect();
                    state.reconsider(keys);
                }
                true
            }
        };
        shared.questions.notify_one();
        if rescope {
            self.informer.rescope();
        }
    }
}

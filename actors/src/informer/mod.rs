//! The only list and watch of one resource on one member, shared by Works, search and embedders.
//!
//! Of an object that no Work claims, the informer keeps the metadata if anything reads that, and otherwise only the key.
//! For a claimed object the informer sends the Work actor a [`Consult`], and stores the whole object only if the answer is
//! `Keep`. The claims are kept outside the actor, so they survive a panic of the actor.

mod actor;
mod consults;
mod object;
mod registration;
mod state;
mod store;
mod subscriber;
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
pub(crate) use registration::Registration;
pub(crate) use subscriber::Subscriber;
pub use subscription::{Event, Interest, Subscription, SyncState};

use self::{
    actor::InformerActor,
    state::{InformerState, WatchState},
};
use crate::{
    client::{ConnectionRequests, ConnectionState, RequestError, Resource},
    object::{
        identity::{Key, Kind},
        metadata::{Metadata, as_text},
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
    /// The fingerprint of the Work's name in owner marks.
    pub owner: u64,
    pub trigger: Trigger,
    pub consult: Recipient<Consult>,
}

/// The result of reading an informer's cache. "Not synced yet" is never reported as "absent".
#[derive(Debug)]
pub(crate) enum CacheRead<T> {
    Known(T),
    /// The object waits for the answer to a [`Consult`]. The Work will be woken when the object is stored.
    Pending,
    /// The object exists. Nothing read it when it last changed, so it must be fetched.
    NotKept,
    Unsynced,
    Failing(String),
}

/// What all the informers of a member share.
pub(crate) struct InformerContext {
    pub member: Key,
    pub connection_state: watch::Receiver<ConnectionState>,
    pub requests: ConnectionRequests,
    /// Each Work holds a receiver until it has made its claims. No list starts while a receiver exists.
    pub claims_pending: watch::Sender<()>,
    pub policy: Arc<Policy>,
    pub metrics: Arc<Metrics>,
    pub cache_sizes: Arc<CacheSizes>,
}

/// State shared by the handle and the actor. It survives a restart of the actor.
struct InformerShared {
    resource: Arc<Resource>,
    informer_context: Rc<InformerContext>,
    state: RefCell<InformerState>,
    /// Wakes the actor when the informer's users may need other watches.
    users_changed: Arc<Notify>,
    /// The namespaces to list again, because a subscriber now wants their objects in full. "" means all namespaces.
    relist: RefCell<Vec<String>>,
    /// The users have changed, and the actor has not updated the watches yet.
    watches_outdated: Cell<bool>,
    /// Wakes the task that sends the consults.
    consults_queued: Notify,
    next_registration: Cell<u64>,
}

/// The handle to an informer. Dropping it stops the informer and frees its store.
pub(crate) struct Informer {
    shared: Rc<InformerShared>,
    /// When the kind's schema was last read, and what it promises of the status. `None` if that read failed.
    pub schema: Cell<Option<(Instant, Option<StatusSchema>)>>,
    /// When the kind was first found missing from the member's OpenAPI documents.
    pub unpublished_since: Cell<Option<Instant>>,
    _actor: Child,
}

impl Informer {
    pub fn start(resource: Arc<Resource>, informer_context: Rc<InformerContext>) -> Rc<Self> {
        let restarts = informer_context.metrics.restarts(Role::Informer);
        let name = format!("{} on {}", resource.kind, informer_context.member);
        let state =
            InformerState::new(resource.clone(), informer_context.policy.clone(), &informer_context.cache_sizes);
        let shared = Rc::new(InformerShared {
            state: RefCell::new(state),
            resource,
            informer_context,
            users_changed: Arc::default(),
            relist: RefCell::default(),
            watches_outdated: Cell::new(true),
            consults_queued: Notify::new(),
            next_registration: Cell::new(0),
        });
        let for_actor = shared.clone();
        let actor = supervise(restarts, name, move |_| InformerActor::new(for_actor.clone()));
        Rc::new(Self { shared, schema: Cell::new(None), unpublished_since: Cell::new(None), _actor: actor })
    }

    pub fn resource(&self) -> &Arc<Resource> {
        &self.shared.resource
    }

    pub fn observe(&self, key: &Key, incarnation: u64) -> CacheRead<Option<Object>> {
        self.shared.state.borrow().observe(key, incarnation)
    }

    /// Every object whose mark names this owner, even if the mark was copied from another object.
    pub fn marked_for(&self, owner: u64, incarnation: u64) -> CacheRead<Vec<Metadata>> {
        let state = self.shared.state.borrow();
        if self.shared.watches_outdated.get() {
            return CacheRead::Unsynced;
        }
        let marked = || state.store.marked_for(owner).map(|cached| cached.object.metadata.clone()).collect();
        state.read_if_synced("", incarnation, marked)
    }

    /// The objects in `namespace` that pass `test`.
    pub fn find_in(
        &self,
        namespace: &str,
        incarnation: u64,
        test: impl Fn(&Metadata) -> bool,
    ) -> CacheRead<Vec<Metadata>> {
        let state = self.shared.state.borrow();
        let all = || state.store.in_namespace(namespace).map(|cached| &cached.object.metadata);
        state.read_if_synced(namespace, incarnation, || all().filter(|metadata| test(metadata)).cloned().collect())
    }

    /// Decodes the reply to a Work's own request, and stores the object unless an event has brought a newer version.
    /// `sender` is that Work's [`Claimant::owner`].
    pub fn store_reply(
        &self,
        reply: &[u8],
        sender: u64,
        retention: impl FnOnce(&Metadata) -> Retention,
    ) -> Result<Object, RequestError> {
        let json = as_text(reply);
        let metadata = Metadata::decode(&json).ok_or(RequestError::Undecodable)?;
        let retention = retention(&metadata);
        let mut state = self.shared.state.borrow_mut();
        let object = state.with_body(metadata, &json);
        if object.body.is_none() {
            return Err(RequestError::Undecodable);
        }
        state.store_reply(object.clone(), retention, sender);
        Ok(object)
    }

    /// Like [`Self::store_reply`], without the store. A dry run's reply has the resourceVersion of the stored object.
    pub fn decode_reply(&self, reply: &[u8]) -> Result<Object, RequestError> {
        let json = as_text(reply);
        let metadata = Metadata::decode(&json).ok_or(RequestError::Undecodable)?;
        let body = object::Body::new(&json, self.resource(), &self.shared.informer_context.policy, None)?;
        Ok(Object { metadata, body: Some(body.into()) })
    }

    pub fn snapshot(&self) -> InformerSnapshot {
        let state = self.shared.state.borrow();
        let watch_states = || state.watches.values().map(|watch| &watch.state);
        InformerSnapshot {
            api_version: self.resource().api_version(),
            kind: self.resource().kind.name().to_owned(),
            namespaces: state.watches.keys().filter(|namespace| !namespace.is_empty()).cloned().collect(),
            synced: !state.watches.is_empty() && watch_states().all(|state| *state == WatchState::Live),
            failing: watch_states().any(|state| matches!(state, WatchState::Failing(_))),
            full: state.store.full_count(),
            metadata: state.store.metadata_count(),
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
    /// The namespaces that it watches separately. It is empty for a cluster-wide watch.
    pub namespaces: Vec<String>,
    /// Whether its lists are complete and its watches open.
    pub synced: bool,
    /// Whether a list or watch keeps failing.
    pub failing: bool,
    /// How many objects it holds in full.
    pub full: usize,
    /// How many objects it holds as metadata, or by name only.
    pub metadata: usize,
    /// How many objects Works have claimed.
    pub claims: usize,
    /// How many subscriptions it feeds.
    pub subscribers: usize,
    /// How many objects wait for a Work actor's answer.
    pub pending_consults: usize,
}

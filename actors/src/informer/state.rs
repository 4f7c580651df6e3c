//! All that an informer knows, and what each event does to it. It does no I/O.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    rc::Rc,
    sync::Arc,
};

use super::{
    CacheRead, Claimant, Object, Retention, Subscriber, SyncState,
    consults::Consults,
    object::Body,
    store::{Entry, Store},
    subscription::covers,
};
use crate::{
    client::{Change, Resource},
    object::{
        identity::{Key, namespace_of},
        metadata::Metadata,
        pod_owners::workloads_of,
    },
    rules::policy::Policy,
    runtime::CacheSizes,
};

/// With more than this, one watch of all namespaces costs the server less.
const MOST_NAMESPACE_WATCHES: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Listing,
    Live,
    /// The watch broke and will be resumed. Events may be missing until then.
    Interrupted,
    Failing(String),
}

/// The list and watch of one namespace, or of all.
pub(super) struct Stream {
    pub phase: Phase,
    epoch: u32,
    /// Every event up to here has been seen. It is 0 during a list.
    revision: u64,
}

pub(super) struct Attached {
    pub subscriber: Arc<Subscriber>,
    pub revision: u64,
    pub namespaces: BTreeSet<String>,
}

pub(super) struct State {
    resource: Arc<Resource>,
    policy: Arc<Policy>,
    pub store: Store,
    pub consults: Consults,
    /// By namespace. The empty one stands for all, and never has company.
    pub streams: BTreeMap<String, Stream>,
    pub incarnation: u64,
    epochs: u32,
    pub claims: HashMap<Key, Vec<Rc<Claimant>>>,
    /// The Works that may have objects of this kind, by owner and ticket.
    pub works: BTreeMap<(u64, u64), Rc<Claimant>>,
    /// The Works that wait for a workload's Pods, by the workload's namespace and stem, and by ticket.
    pub pod_watches: BTreeMap<(Key, u64), Rc<Claimant>>,
    pub subscribers: BTreeMap<u64, Attached>,
}

impl State {
    pub fn new(resource: Arc<Resource>, policy: Arc<Policy>, cache_sizes: &Arc<CacheSizes>) -> Self {
        Self {
            store: Store::new(policy.clone(), cache_sizes.clone()),
            consults: Consults::new(cache_sizes.clone()),
            resource,
            policy,
            streams: BTreeMap::new(),
            incarnation: 0,
            epochs: 0,
            claims: HashMap::new(),
            works: BTreeMap::new(),
            pod_watches: BTreeMap::new(),
            subscribers: BTreeMap::new(),
        }
    }

    /// The namespaces to watch, given those that the credentials reach.
    pub fn scopes(&self, reachable: &[String]) -> BTreeSet<String> {
        // A Work's objects are found again by their mark, wherever they are.
        let everywhere =
            !self.works.is_empty() || self.subscribers.values().any(|attached| attached.namespaces.is_empty());
        let mut named: BTreeSet<String> = self.pod_watches.keys().map(|(key, _)| key.namespace().to_owned()).collect();
        named.extend(self.subscribers.values().flat_map(|attached| attached.namespaces.iter().cloned()));
        if self.resource.info.namespaced && !reachable.is_empty() {
            reachable.iter().filter(|namespace| everywhere || named.contains(*namespace)).cloned().collect()
        } else if everywhere || !self.resource.info.namespaced || named.len() > MOST_NAMESPACE_WATCHES {
            BTreeSet::from([String::new()])
        } else {
            named
        }
    }

    fn stream(&self, namespace: &str) -> Option<&Stream> {
        self.streams.get("").or_else(|| self.streams.get(namespace))
    }

    pub fn wants_in_full(&self, namespace: &str) -> bool {
        self.subscribers
            .values()
            .any(|attached| attached.subscriber.interest.full && covers(&attached.namespaces, namespace))
    }

    /// Starts a list. What is stored stays, but is not trusted until the list has confirmed it.
    ///
    /// Tell the subscribers once all lists have begun: one whose namespace has no stream yet would hear Synced.
    pub fn begin_list(&mut self, scope: &str) {
        self.epochs += 1;
        self.consults.forget_namespace(scope);
        // A list that keeps failing stays reported as failing, so that no status flaps.
        let phase = self
            .streams
            .get(scope)
            .map(|stream| stream.phase.clone())
            .filter(|phase| matches!(phase, Phase::Failing(_)));
        self.streams.insert(
            scope.to_owned(),
            Stream { phase: phase.unwrap_or(Phase::Listing), epoch: self.epochs, revision: 0 },
        );
    }

    pub fn set_phase(&mut self, scope: &str, phase: Phase) {
        let Some(stream) = self.streams.get_mut(scope).filter(|stream| stream.phase != phase) else { return };
        stream.phase = phase;
        self.works.values().chain(self.pod_watches.values()).for_each(|work| work.trigger.fire());
        self.tell_subscribers();
    }

    pub fn tell_subscribers(&self) {
        for Attached { subscriber, revision, namespaces } in self.subscribers.values() {
            let streams = self.streams.iter().filter(|(scope, _)| covers(namespaces, scope));
            let state = streams.fold(SyncState::Synced, |state, (_, stream)| match (&stream.phase, state) {
                (_, stale @ SyncState::Stale(_)) => stale,
                (Phase::Failing(why), _) => SyncState::Stale(why.clone()),
                (Phase::Listing, _) => SyncState::Syncing,
                (Phase::Live | Phase::Interrupted, state) => state,
            });
            subscriber.set_state(*revision, state);
        }
    }

    pub fn on_change(&mut self, scope: &str, change: Change) {
        match change {
            Change::ListBegan => {
                self.begin_list(scope);
                self.tell_subscribers();
            }
            Change::ListEnded { revision } => self.end_list(scope, revision),
            Change::Watching => self.set_phase(scope, Phase::Live),
            Change::Applied(metadata, json) => self.applied(scope, metadata, json),
            Change::Deleted(metadata) => {
                self.subscribers.values().for_each(|attached| attached.subscriber.remove(metadata.key()));
                if self.advance(scope, &metadata).is_some() {
                    self.remove(metadata.key());
                }
            }
        }
    }

    fn end_list(&mut self, scope: &str, revision: u64) {
        let Some(stream) = self.streams.get_mut(scope) else { return };
        // Not 0, which would mean that the list goes on.
        stream.revision = revision.max(1);
        let epoch = stream.epoch;
        let unlisted =
            |entry: &&Entry| entry.epoch != epoch || entry.ahead && entry.object.metadata.revision() <= revision;
        let gone = self
            .store
            .in_namespace(scope)
            .filter(unlisted)
            .filter(|entry| self.consults.waiting(entry.key()).is_none());
        for entry in gone.cloned().collect::<Vec<_>>() {
            self.remove(entry.key());
        }
        self.subscribers.values().for_each(|attached| self.sweep(&attached.subscriber, scope));
    }

    fn sweep(&self, subscriber: &Subscriber, scope: &str) {
        subscriber.retain(scope, |key| self.store.get(key).is_some() || self.consults.waiting(key).is_some());
    }

    /// Gives a new subscriber what is there already.
    pub fn replay(&self, subscriber: &Subscriber) {
        for (scope, stream) in &self.streams {
            for entry in self.store.in_namespace(scope).filter(|entry| entry.epoch == stream.epoch) {
                subscriber.put(&entry.object);
            }
            self.claims
                .keys()
                .filter_map(|key| self.consults.waiting(key.as_str()))
                .for_each(|object| subscriber.put(object));
            if stream.revision != 0 {
                self.sweep(subscriber, scope);
            }
        }
    }

    /// Notes an event. Returns the stream's epoch, unless a reply has already brought something newer.
    fn advance(&mut self, scope: &str, metadata: &Metadata) -> Option<u32> {
        let stream = self.streams.get_mut(scope)?;
        let revision = metadata.revision();
        if stream.revision != 0 {
            stream.revision = revision.max(1);
        }
        let newer =
            |entry: &Entry| entry.ahead && entry.epoch == stream.epoch && entry.object.metadata.revision() > revision;
        (!self.store.get(metadata.key()).is_some_and(newer)).then_some(stream.epoch)
    }

    fn applied(&mut self, scope: &str, metadata: Metadata, json: &str) {
        let epoch = self.advance(scope, &metadata);
        let claimed = self.claims.get_key_value(metadata.key()).map(|(key, _)| key.clone());
        let sync_status = self.wants_in_full(metadata.namespace());
        // The echo of our own write needs neither a question nor a second copy.
        let echoed = claimed.as_ref().and_then(|key| self.store.get(key.as_str())).filter(|entry| {
            entry.ahead
                && Some(entry.epoch) == epoch
                && entry.object.body.is_some()
                && entry.object.metadata == metadata
        });
        let (is_echo, object) = match echoed {
            Some(entry) => (true, entry.object.clone()),
            None if sync_status || claimed.is_some() => (false, self.whole(metadata, json)),
            None => (false, Object { metadata, body: None }),
        };
        self.subscribers.values().for_each(|attached| attached.subscriber.put(&object));
        match (epoch, claimed) {
            (None, _) => {}
            (Some(epoch), _) if is_echo => drop(self.store.put(Entry::new(object, epoch, false))),
            (Some(_), Some(key)) if !sync_status => self.consults.push(key, object),
            (Some(epoch), _) => {
                self.consults.forget(object.metadata.key(), |_| true);
                self.put(Entry::new(object, epoch, false));
            }
        }
    }

    /// A version comes twice as a reply and an event, or in a relist. Subscribers are not told of it again, so new
    /// bytes would be a second copy.
    pub fn whole(&mut self, metadata: Metadata, json: &str) -> Object {
        let held = [self.store.get(metadata.key()).map(|entry| &entry.object), self.consults.waiting(metadata.key())];
        let is_same = |held: &&Object| held.body.is_some() && held.metadata == metadata;
        if let Some(same) = held.into_iter().flatten().find(is_same).filter(|_| !metadata.resource_version().is_empty())
        {
            return same.clone();
        }
        let body = Body::new(json, &self.resource, &self.policy);
        Object { metadata, body: body.ok().map(Arc::new) }
    }

    /// Stores the object that was asked about, in full only if the answer allows it.
    pub fn answered(&mut self, key: &Key, retention: Retention) {
        let (Some(object), Some(stream)) = (self.consults.answered(key), self.stream(key.namespace())) else { return };
        let entry = Entry::new(self.allowed(object, retention), stream.epoch, false);
        self.put(entry);
    }

    fn allowed(&self, object: Object, retention: Retention) -> Object {
        let keep = retention == Retention::Keep && self.claims.contains_key(object.metadata.key());
        if keep || self.wants_in_full(object.metadata.namespace()) { object } else { object.without_body() }
    }

    /// Takes the reply to a Work's own request, unless an event has brought something newer. So a Work reads its writes.
    ///
    /// The event for this version will wake nobody, so every Work that it concerns is woken here, but for `sender`.
    pub fn offer(&mut self, object: Object, retention: Retention, sender: u64) {
        let (key, revision) = (object.metadata.key(), object.metadata.revision());
        let Some(&Stream { epoch, revision: reached, .. }) = self.stream(object.metadata.namespace()) else { return };
        let stored = self.store.get(key).filter(|entry| entry.epoch == epoch);
        let stored_revision = stored.map(|entry| entry.object.metadata.revision());
        let confirmed = stored_revision == Some(revision) && stored.is_some_and(|entry| !entry.ahead)
            || self.consults.waiting(key).is_some_and(|waiting| waiting.metadata.revision() >= revision);
        // The watch has passed this version and does not hold the object, so it has been deleted since.
        let deleted = reached >= revision && revision != 0 && !confirmed;
        if stored_revision > Some(revision) || deleted {
            return;
        }
        self.consults.forget(key, |waiting| waiting.metadata.revision() <= revision);
        let entry = Entry::new(self.allowed(object, retention), epoch, !confirmed && revision != 0);
        let metadata = entry.object.metadata.clone();
        let owners = self.store.put(entry);
        if stored_revision != Some(revision) {
            self.concerned(metadata.key(), owners)
                .filter(|work| work.owner != sender)
                .for_each(|work| work.trigger.fire());
        }
    }

    /// Shrinks the objects in `keys` that no interest covers, or asks again if a Work still claims one.
    pub fn reconsider(&mut self, keys: impl IntoIterator<Item = Key>) {
        for key in keys {
            let Some(entry) = self.store.get(key.as_str()).filter(|entry| entry.object.body.is_some()) else {
                continue;
            };
            if self.wants_in_full(key.namespace()) {
                continue;
            }
            if !self.claims.contains_key(&key) {
                self.store.put(Entry::new(entry.object.without_body(), entry.epoch, entry.ahead));
            } else if !entry.ahead
                && self.consults.waiting(key.as_str()).is_none()
                && self.stream(key.namespace()).is_some_and(|stream| stream.epoch == entry.epoch)
            {
                self.consults.push(key, entry.object.clone());
            }
        }
    }

    /// Drops what no stream covers any more.
    pub fn drop_unwatched(&mut self) {
        let unwatched = self.store.in_namespace("").filter(|entry| self.stream(namespace_of(entry.key())).is_none());
        for entry in unwatched.cloned().collect::<Vec<_>>() {
            self.remove(entry.key());
        }
        for attached in self.subscribers.values() {
            attached.subscriber.retain("", |key| self.stream(namespace_of(key)).is_some());
        }
    }

    fn put(&mut self, entry: Entry) {
        let metadata = entry.object.metadata.clone();
        self.wake_lookouts(metadata.key());
        let owners = self.store.put(entry);
        self.wake_lookouts(metadata.key());
        self.wake(metadata.key(), owners);
    }

    fn remove(&mut self, key: &str) {
        self.consults.forget(key, |_| true);
        self.wake_lookouts(key);
        let owner = self.store.remove(key);
        self.wake(key, [owner, None]);
    }

    fn wake(&self, key: &str, owners: [Option<u64>; 2]) {
        self.concerned(key, owners).for_each(|work| work.trigger.fire());
    }

    /// The Works that claim the object, and those that its marks name.
    fn concerned(&self, key: &str, owners: [Option<u64>; 2]) -> impl Iterator<Item = &Rc<Claimant>> {
        let claimants = self.claims.get(key).into_iter().flatten();
        let owners = owners.into_iter().flatten().flat_map(|owner| self.works.range((owner, 0)..=(owner, u64::MAX)));
        claimants.chain(owners.map(|(_, work)| work))
    }

    /// Wakes the Works whose workloads may own the stored Pod.
    fn wake_lookouts(&self, key: &str) {
        if self.pod_watches.is_empty() {
            return;
        }
        for workload in self.store.get(key).into_iter().flat_map(|pod| workloads_of(&pod.object.metadata)) {
            self.pod_watches
                .range((workload.clone(), 0)..=(workload, u64::MAX))
                .for_each(|(_, work)| work.trigger.fire());
        }
    }

    pub fn watches_pods_in(&self, namespace: &str) -> bool {
        let first = self.pod_watches.range((Key::new(namespace, ""), 0)..).next();
        first.is_some_and(|((key, _), _)| key.namespace() == namespace)
    }

    pub fn observe(&self, key: &Key, incarnation: u64) -> CacheRead<Option<Object>> {
        let Some(stream) = self.stream(key.namespace()).filter(|_| self.incarnation == incarnation) else {
            return CacheRead::Unsynced;
        };
        let stored =
            self.store.get(key.as_str()).filter(|entry| entry.epoch == stream.epoch).map(|entry| &entry.object);
        match (&stream.phase, stored) {
            (Phase::Failing(why), _) => CacheRead::Failing(why.clone()),
            (Phase::Interrupted, _) => CacheRead::Unsynced,
            _ if stored.is_none_or(|object| object.body.is_none()) && self.consults.waiting(key.as_str()).is_some() => {
                CacheRead::Pending
            }
            (Phase::Listing, None) => CacheRead::Unsynced,
            (_, stored) => CacheRead::Known(stored.cloned()),
        }
    }

    /// `find`'s result, if the streams for `namespace`, or all of them if that is empty, are live.
    pub fn survey<T>(&self, namespace: &str, incarnation: u64, find: impl FnOnce() -> T) -> CacheRead<T> {
        let streams =
            self.streams.iter().filter(|(scope, _)| namespace.is_empty() || scope.is_empty() || *scope == namespace);
        let phases: Vec<&Phase> = streams.map(|(_, stream)| &stream.phase).collect();
        match phases.iter().find(|phase| matches!(phase, Phase::Failing(_))) {
            _ if self.incarnation != incarnation => CacheRead::Unsynced,
            Some(Phase::Failing(why)) => CacheRead::Failing(why.clone()),
            _ if !phases.is_empty() && phases.iter().all(|phase| **phase == Phase::Live) => CacheRead::Known(find()),
            _ => CacheRead::Unsynced,
        }
    }
}

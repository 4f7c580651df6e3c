//! All that an informer knows, and how each event changes that. This file does no I/O.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet, HashMap},
    rc::Rc,
    sync::Arc,
};

use super::{
    CacheRead, Claimant, Object, Retention, Subscriber, SyncState,
    consults::Consults,
    object::Body,
    store::{CachedObject, KeyOnlyEntry, OwnerChange, Store},
    subscriber::{WantedNamespaces, covers},
};
use crate::{
    client::{ListWatchEvent, Resource},
    object::{
        identity::{Key, fingerprint, namespace_of},
        metadata::Metadata,
        pod_owners::workloads_of,
    },
    rules::policy::Policy,
    runtime::CacheSizes,
};

/// For more namespaces than this, one cluster-wide watch costs the server less.
const MAX_NAMESPACE_WATCHES: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum WatchState {
    Listing,
    Live,
    /// The watch broke and will be resumed. Events may be missing until then.
    Interrupted,
    Failing(String),
}

/// The list and watch of one namespace, or of the whole cluster.
pub(super) struct Watch {
    pub state: WatchState,
    /// Identifies the latest list. An object that is stored with another number has not been listed again yet.
    list_number: u32,
    /// Every event up to this revision has been seen. `None` during a list.
    reached: Option<u64>,
}

pub(super) struct AttachedSubscriber {
    pub subscriber: Arc<Subscriber>,
    pub wanted: WantedNamespaces,
}

impl AttachedSubscriber {
    pub fn wants_in_full(&self, object: &Metadata) -> bool {
        let interest = &self.subscriber.interest;
        interest.full && covers(&self.wanted.namespaces, object.namespace()) && object.matches(&interest.labels)
    }
}

pub(super) struct InformerState {
    resource: Arc<Resource>,
    policy: Arc<Policy>,
    pub store: Store,
    pub consults: Consults,
    /// By namespace. The key "" is a cluster-wide watch. If it exists, it is the only entry.
    pub watches: BTreeMap<String, Watch>,
    /// The incarnation of the member that the stored objects came from.
    pub incarnation: u64,
    last_list_number: u32,
    pub claims: HashMap<Key, Vec<Rc<Claimant>>>,
    /// The Works that may have objects of this kind, by [`Claimant::owner`] and registration number.
    pub works: BTreeMap<(u64, u64), Rc<Claimant>>,
    /// The Works that wait for a workload's Pods, by the workload's namespace and name prefix, and registration number.
    pub pod_watches: BTreeMap<(Key, u64), Rc<Claimant>>,
    /// By registration number.
    pub subscribers: BTreeMap<u64, AttachedSubscriber>,
    /// Some object was stored with only its key, or without all its labels, so a subscriber needs a new list.
    pub lacks_metadata: Cell<bool>,
}

impl InformerState {
    pub fn new(resource: Arc<Resource>, policy: Arc<Policy>, cache_sizes: &Arc<CacheSizes>) -> Self {
        Self {
            store: Store::new(policy.clone(), cache_sizes.clone()),
            consults: Consults::new(cache_sizes.clone()),
            resource,
            policy,
            watches: BTreeMap::new(),
            incarnation: 0,
            last_list_number: 0,
            claims: HashMap::new(),
            works: BTreeMap::new(),
            pod_watches: BTreeMap::new(),
            subscribers: BTreeMap::new(),
            lacks_metadata: Cell::new(false),
        }
    }

    /// The keys that `watches` should have. `allowed` is the member's `spec.namespaces`.
    pub fn namespaces_to_watch(&self, allowed: &[String]) -> BTreeSet<String> {
        let subscribed = || self.subscribers.values().map(|attached| &attached.wanted.namespaces);
        // A Work finds its objects by their mark, and they may be in any namespace.
        let wants_all = !self.works.is_empty() || subscribed().any(BTreeSet::is_empty);
        let mut named: BTreeSet<String> = self.pod_watches.keys().map(|(key, _)| key.namespace().to_owned()).collect();
        named.extend(subscribed().flatten().cloned());
        if self.resource.info.namespaced && !allowed.is_empty() {
            allowed.iter().filter(|namespace| wants_all || named.contains(*namespace)).cloned().collect()
        } else if wants_all || !self.resource.info.namespaced || named.len() > MAX_NAMESPACE_WATCHES {
            BTreeSet::from([String::new()])
        } else {
            named
        }
    }

    fn watch_covering(&self, namespace: &str) -> Option<&Watch> {
        self.watches.get("").or_else(|| self.watches.get(namespace))
    }

    /// Whether a subscriber wants this object whole.
    fn wants_in_full(&self, object: &Metadata) -> bool {
        self.subscribers.values().any(|attached| attached.wants_in_full(object))
    }

    /// Starts a list. The stored objects stay, but are not trusted until the list has delivered them again.
    ///
    /// Call [`Self::publish_sync_states`] only after all lists have begun. A subscriber whose namespace has no watch
    /// yet would be told `Synced`.
    pub fn begin_list(&mut self, namespace: &str) {
        self.last_list_number += 1;
        self.consults.forget_namespace(namespace);
        let state = match self.watches.get(namespace).map(|watch| &watch.state) {
            // A failing list still counts as failing while it is retried, so that no status flaps.
            Some(failing @ WatchState::Failing(_)) => failing.clone(),
            _ => WatchState::Listing,
        };
        self.watches.insert(namespace.to_owned(), Watch { state, list_number: self.last_list_number, reached: None });
    }

    pub fn set_watch_state(&mut self, namespace: &str, state: WatchState) {
        let Some(watch) = self.watches.get_mut(namespace).filter(|watch| watch.state != state) else { return };
        watch.state = state;
        for work in self.works.values().chain(self.pod_watches.values()) {
            work.trigger.fire();
        }
        self.publish_sync_states();
    }

    pub fn publish_sync_states(&self) {
        for AttachedSubscriber { subscriber, wanted } in self.subscribers.values() {
            subscriber.set_state(wanted.interest_version, self.sync_state_of(&wanted.namespaces));
        }
    }

    fn sync_state_of(&self, namespaces: &BTreeSet<String>) -> SyncState {
        let mut sync_state = SyncState::Synced;
        for (_, watch) in self.watches.iter().filter(|(namespace, _)| covers(namespaces, namespace)) {
            match &watch.state {
                WatchState::Failing(why) => return SyncState::Stale(why.clone()),
                WatchState::Listing => sync_state = SyncState::Syncing,
                WatchState::Live | WatchState::Interrupted => {}
            }
        }
        sync_state
    }

    /// Handles an event of the watch whose key in `watches` is `namespace`.
    pub fn on_change(&mut self, namespace: &str, change: ListWatchEvent) {
        match change {
            ListWatchEvent::ListBegan => {
                self.begin_list(namespace);
                self.publish_sync_states();
            }
            ListWatchEvent::ListEnded { revision } => self.end_list(namespace, revision),
            ListWatchEvent::Watching => self.set_watch_state(namespace, WatchState::Live),
            ListWatchEvent::Applied(metadata, json) => self.on_applied(namespace, metadata, json),
            ListWatchEvent::Deleted(metadata) => {
                for attached in self.subscribers.values() {
                    attached.subscriber.remove(metadata.key());
                }
                if self.advance_watch(namespace, &metadata).is_some() {
                    self.remove(metadata.key());
                }
            }
        }
    }

    /// Removes the objects that the list did not have, unless they are newer than the list.
    fn end_list(&mut self, namespace: &str, revision: u64) {
        let Some(watch) = self.watches.get_mut(namespace) else { return };
        watch.reached = Some(revision);
        let list_number = watch.list_number;
        let is_gone = |cached: &&CachedObject| {
            let is_unlisted = cached.list_number != list_number
                || cached.ahead_of_watch && cached.object.metadata.revision() <= revision;
            is_unlisted && self.consults.waiting(cached.key()).is_none()
        };
        let gone: Vec<_> = self.store.in_namespace(namespace).filter(is_gone).cloned().collect();
        for cached in gone {
            self.remove(cached.key());
        }
        let is_unlisted = |key: &str, entry: KeyOnlyEntry| {
            entry.list_number != list_number && namespaces_overlap(namespace, namespace_of(key))
        };
        for key in self.store.remove_key_only_if(is_unlisted) {
            self.wake_works(&key, OwnerChange { old: None, new: None });
        }
        for attached in self.subscribers.values() {
            self.remove_missing_from(&attached.subscriber, namespace);
        }
    }

    fn remove_missing_from(&self, subscriber: &Subscriber, namespace: &str) {
        let is_stored = |key: &str| self.store.get(key).is_some() || self.store.key_only(key).is_some();
        subscriber.retain(namespace, |key| is_stored(key) || self.consults.waiting(key).is_some());
    }

    /// Gives a new subscriber the objects that the informer already has.
    pub fn replay(&self, subscriber: &Subscriber) {
        for (namespace, watch) in &self.watches {
            for cached in self.store.in_namespace(namespace).filter(|cached| cached.list_number == watch.list_number) {
                subscriber.put(&cached.object);
            }
            for object in self.claims.keys().filter_map(|key| self.consults.waiting(key.as_str())) {
                subscriber.put(object);
            }
            if watch.reached.is_some() {
                self.remove_missing_from(subscriber, namespace);
            }
        }
    }

    /// Notes the revision of an event, and returns the watch's list number.
    ///
    /// Returns `None` if the store must ignore the event, because a reply has already brought a newer version.
    fn advance_watch(&mut self, namespace: &str, metadata: &Metadata) -> Option<u32> {
        let watch = self.watches.get_mut(namespace)?;
        let revision = metadata.revision();
        if let Some(reached) = &mut watch.reached {
            *reached = revision;
        }
        let has_newer = self.store.get(metadata.key()).is_some_and(|cached| {
            cached.ahead_of_watch
                && cached.list_number == watch.list_number
                && cached.object.metadata.revision() > revision
        });
        (!has_newer).then_some(watch.list_number)
    }

    fn on_applied(&mut self, namespace: &str, metadata: Metadata, json: &str) {
        let list_number = self.advance_watch(namespace, &metadata);
        let claimed = self.claims.get_key_value(metadata.key()).map(|(key, _)| key.clone());
        if claimed.is_none() && self.is_unread(&metadata) {
            if let Some(list_number) = list_number {
                self.put_key_only(&metadata, list_number);
            }
            return;
        }
        let is_wanted_in_full = self.wants_in_full(&metadata);
        // If the event is the echo of a Work's own write, the store has this version already. That saves a consult and
        // a second copy.
        let echoed = claimed.as_ref().and_then(|key| self.store.get(key.as_str())).filter(|cached| {
            cached.ahead_of_watch
                && Some(cached.list_number) == list_number
                && cached.object.body.is_some()
                && cached.object.metadata == metadata
        });
        let is_echo = echoed.is_some();
        let object = match echoed {
            Some(cached) => cached.object.clone(),
            None if is_wanted_in_full || claimed.is_some() => self.with_body(metadata, json),
            None => self.metadata_only(metadata),
        };
        for attached in self.subscribers.values() {
            attached.subscriber.put(&object);
        }

        let Some(list_number) = list_number else { return };
        if is_echo {
            // The Works were woken when the reply was stored.
            self.store.put(CachedObject::new(object, list_number));
        } else if let Some(key) = claimed.filter(|_| !is_wanted_in_full) {
            self.consults.push(key, object);
        } else {
            self.consults.forget(object.metadata.key(), |_| true);
            self.put(CachedObject::new(object, list_number));
        }
    }

    /// For an object that no Work claims. Its metadata is read by subscribers, by the Work that its mark names, and, if it is
    /// a Pod, by Works that wait for Pods.
    fn is_unread(&self, metadata: &Metadata) -> bool {
        self.subscribers.is_empty()
            && self.resource.kind.as_str() != "Pod"
            && self.policy.marks.named_owner(metadata).is_none()
    }

    fn put_key_only(&mut self, metadata: &Metadata, list_number: u32) {
        let key = metadata.key();
        self.consults.forget(key, |_| true);
        self.lacks_metadata.set(true);
        let owners = self.store.put_key_only(key, KeyOnlyEntry { revision: metadata.revision(), list_number });
        self.wake_works(key, owners);
    }

    /// The whole object. If the informer already has this version in full, the result shares those bytes.
    ///
    /// A version can arrive twice: in a reply and in an event, or in two lists. A subscriber may still hold the first
    /// copy, so new bytes would double the memory.
    pub fn with_body(&self, metadata: Metadata, json: &str) -> Object {
        if !metadata.resource_version().is_empty() {
            let stored = self.store.get(metadata.key()).map(|cached| &cached.object);
            let mut known = stored.into_iter().chain(self.consults.waiting(metadata.key()));
            if let Some(same) = known.find(|object| object.body.is_some() && object.metadata == metadata) {
                return same.clone();
            }
        }
        let body = Body::new(
            json,
            &self.resource,
            &self.policy,
            Some(&metadata).filter(|metadata| !self.wants_in_full(metadata)),
        );
        Object { metadata, body: body.ok().map(Arc::new) }
    }

    /// Stores the object that was asked about. The answer decides whether its body is kept.
    pub fn on_answer(&mut self, key: &Key, retention: Retention) {
        let Some(object) = self.consults.answered(key) else { return };
        let Some(watch) = self.watch_covering(key.namespace()) else { return };
        let cached = CachedObject::new(self.apply_retention(object, retention), watch.list_number);
        self.put(cached);
    }

    fn apply_retention(&self, object: Object, retention: Retention) -> Object {
        let keep = retention == Retention::Keep && self.claims.contains_key(object.metadata.key());
        if keep || self.wants_in_full(&object.metadata) { object } else { self.metadata_only(object.metadata) }
    }

    /// Caps the size of an object that no Work owns. Subscribers select by labels, so those stay whole while there is one.
    fn metadata_only(&self, metadata: Metadata) -> Object {
        let is_owned = metadata.is_over_cap() && self.policy.marks.true_owner(&self.resource.kind, &metadata).is_some();
        let caps_labels = !is_owned && self.subscribers.is_empty() && metadata.has_many_labels();
        self.lacks_metadata.update(|lacks_metadata| lacks_metadata || caps_labels);
        Object { metadata: if is_owned { metadata } else { metadata.capped(caps_labels) }, body: None }
    }

    /// Stores the reply to a Work's own request, so that the Work reads its own writes. Does nothing if an event has
    /// already brought a newer version.
    ///
    /// The later event for this version wakes no Work. So this wakes every Work that the object concerns, except for
    /// `sender`.
    pub fn store_reply(&mut self, object: Object, retention: Retention, sender: u64) {
        let (key, revision) = (object.metadata.key(), object.metadata.revision());
        let Some(&Watch { list_number, reached, .. }) = self.watch_covering(object.metadata.namespace()) else {
            return;
        };
        let stored = self.store.get(key).filter(|cached| cached.list_number == list_number);
        let entry = self.store.key_only(key).filter(|entry| entry.list_number == list_number);
        let stored_revision =
            stored.map(|cached| cached.object.metadata.revision()).or(entry.map(|seen| seen.revision));
        let seen_by_watch = stored_revision == Some(revision) && stored.is_none_or(|cached| !cached.ahead_of_watch)
            || self.consults.waiting(key).is_some_and(|waiting| waiting.metadata.revision() >= revision);
        // Revision 0 is a resourceVersion that is not a number, and cannot be compared with the watch's.
        let ahead_of_watch = !seen_by_watch && revision != 0;
        // If the watch has passed this revision and does not have the object, the object has been deleted since.
        let is_deleted = ahead_of_watch && reached >= Some(revision);
        if stored_revision > Some(revision) || is_deleted {
            return;
        }

        self.consults.forget(key, |waiting| waiting.metadata.revision() <= revision);
        let mut cached = CachedObject::new(self.apply_retention(object, retention), list_number);
        cached.ahead_of_watch = ahead_of_watch;
        let metadata = cached.object.metadata.clone();
        let owners = self.store.put(cached);
        if stored_revision != Some(revision) {
            for work in self.works_concerned(metadata.key(), owners).filter(|work| work.owner != sender) {
                work.trigger.fire();
            }
        }
    }

    /// Decides again whether to keep the bodies of these objects, after a claim or a subscription has ended.
    ///
    /// A body that no subscriber wants is dropped. If a Work still claims the object, that Work is asked again first.
    pub fn recheck_retention(&mut self, keys: impl IntoIterator<Item = Key>) {
        for key in keys {
            let Some(cached) = self.store.get(key.as_str()) else { continue };
            if cached.object.body.is_none() || self.wants_in_full(&cached.object.metadata) {
                continue;
            }
            if !self.claims.contains_key(&key) {
                self.store.put(cached.with_object(self.metadata_only(cached.object.metadata.clone())));
            } else if !cached.ahead_of_watch
                && self.consults.waiting(key.as_str()).is_none()
                && self.watch_covering(key.namespace()).is_some_and(|watch| watch.list_number == cached.list_number)
            {
                self.consults.push(key, cached.object.clone());
            }
        }
    }

    /// Removes the objects in the namespaces that are no longer watched.
    pub fn drop_unwatched(&mut self) {
        let unwatched: Vec<_> =
            self.store.in_namespace("").filter(|cached| !self.is_watched(cached.key())).cloned().collect();
        for cached in unwatched {
            self.remove(cached.key());
        }
        let watches = &self.watches;
        self.store.remove_key_only_if(|key, _| !watches.contains_key("") && !watches.contains_key(namespace_of(key)));
        for attached in self.subscribers.values() {
            attached.subscriber.retain("", |key| self.is_watched(key));
        }
    }

    fn is_watched(&self, key: &str) -> bool {
        self.watch_covering(namespace_of(key)).is_some()
    }

    fn put(&mut self, cached: CachedObject) {
        let metadata = cached.object.metadata.clone();
        // A Pod's owner can change, so wake the watchers of both the old version and the new version.
        self.wake_pod_watchers(metadata.key());
        let owners = self.store.put(cached);
        self.wake_pod_watchers(metadata.key());
        self.wake_works(metadata.key(), owners);
    }

    fn remove(&mut self, key: &str) {
        self.consults.forget(key, |_| true);
        self.wake_pod_watchers(key);
        let owners = self.store.remove(key);
        self.wake_works(key, owners);
    }

    fn wake_works(&self, key: &str, owners: OwnerChange) {
        for work in self.works_concerned(key, owners) {
            work.trigger.fire_for(fingerprint((&self.resource.kind, key)));
        }
    }

    /// The Works that claim the object, and the Works that its old or new mark names.
    fn works_concerned(&self, key: &str, owners: OwnerChange) -> impl Iterator<Item = &Rc<Claimant>> {
        let claimants = self.claims.get(key).into_iter().flatten();
        let owners = owners.old.into_iter().chain(owners.new);
        let named = owners.flat_map(|owner| self.works.range((owner, 0)..=(owner, u64::MAX)));
        claimants.chain(named.map(|(_, work)| work))
    }

    /// Wakes the Works whose workloads may own the stored Pod.
    fn wake_pod_watchers(&self, key: &str) {
        if self.pod_watches.is_empty() {
            return;
        }
        let Some(pod) = self.store.get(key) else { return };
        for workload in workloads_of(&pod.object.metadata) {
            for (_, work) in self.pod_watches.range((workload.clone(), 0)..=(workload, u64::MAX)) {
                work.trigger.fire();
            }
        }
    }

    pub fn watches_pods_in(&self, namespace: &str) -> bool {
        let first = self.pod_watches.range((Key::new(namespace, ""), 0)..).next();
        first.is_some_and(|((key, _), _)| key.namespace() == namespace)
    }

    pub fn observe(&self, key: &Key, incarnation: u64) -> CacheRead<Option<Object>> {
        let Some(watch) = self.watch_covering(key.namespace()).filter(|_| self.incarnation == incarnation) else {
            return CacheRead::Unsynced;
        };
        let stored = self.store.get(key.as_str()).filter(|cached| cached.list_number == watch.list_number);
        let stored = stored.map(|cached| &cached.object);
        let lacks_body = stored.is_none_or(|object| object.body.is_none());
        let entry = self.store.key_only(key.as_str()).filter(|entry| entry.list_number == watch.list_number);
        match &watch.state {
            WatchState::Failing(why) => CacheRead::Failing(why.clone()),
            WatchState::Interrupted => CacheRead::Unsynced,
            _ if lacks_body && self.consults.waiting(key.as_str()).is_some() => CacheRead::Pending,
            _ if entry.is_some() => CacheRead::NotKept,
            WatchState::Listing if stored.is_none() => CacheRead::Unsynced,
            WatchState::Listing | WatchState::Live => CacheRead::Known(stored.cloned()),
        }
    }

    /// Calls `read` if every watch that covers `namespace` is live. The namespace "" means all namespaces.
    pub fn read_if_synced<T>(&self, namespace: &str, incarnation: u64, read: impl FnOnce() -> T) -> CacheRead<T> {
        if self.incarnation != incarnation {
            return CacheRead::Unsynced;
        }
        let covering = self.watches.iter().filter(|(watched, _)| namespaces_overlap(watched, namespace));
        let states: Vec<&WatchState> = covering.map(|(_, watch)| &watch.state).collect();
        for state in &states {
            if let WatchState::Failing(why) = state {
                return CacheRead::Failing(why.clone());
            }
        }
        let is_synced = !states.is_empty() && states.iter().all(|state| **state == WatchState::Live);
        if is_synced { CacheRead::Known(read()) } else { CacheRead::Unsynced }
    }
}

/// The namespace "" means all namespaces, and so overlaps with any other.
pub(super) fn namespaces_overlap(a: &str, b: &str) -> bool {
    a.is_empty() || b.is_empty() || a == b
}

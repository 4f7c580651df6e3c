//! The state behind a subscription: the objects that it shows, and the events that its reader has not taken yet.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    task::{Context, Poll, Waker},
};

use parking_lot::Mutex;

use super::{
    Event, Interest, Object, SyncState,
    store::{CachedObject, in_namespace},
};
use crate::{client::ResourceInfo, object::identity::Key};

/// The unread changes to one object, merged.
struct PendingChange {
    /// The key of this change in [`SubscriberState::queue`].
    position: u64,
    /// The reader has been given an object with this key, and so must be told of its deletion.
    is_known_to_reader: bool,
    deleted: Option<Object>,
}

enum QueueItem {
    Object(Key),
    SyncState,
}

#[derive(Default)]
struct SubscriberState {
    /// As in the [`Interest`].
    is_for_controller: bool,
    namespaces: BTreeSet<String>,
    /// Rises when `namespaces` changes. A sync state that was computed for an earlier version is ignored.
    interest_version: u64,
    resource: Option<ResourceInfo>,
    objects: BTreeSet<CachedObject>,
    pending: HashMap<Key, PendingChange>,
    /// The order in which the reader gets its events. Each object, and the sync state, is queued at most once.
    queue: BTreeMap<u64, QueueItem>,
    last_position: u64,
    sync_state: SyncState,
    /// Why the member cannot be reached. This overrides `sync_state`.
    outage: Option<String>,
    sync_state_position: Option<u64>,
    closed: bool,
    reader: Option<Waker>,
}

impl SubscriberState {
    fn wake_reader(&mut self) {
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }

    /// Returns the item's position.
    fn enqueue(&mut self, item: QueueItem) -> u64 {
        self.last_position += 1;
        self.queue.insert(self.last_position, item);
        self.wake_reader();
        self.last_position
    }

    /// Does nothing if the object already has a pending change.
    fn enqueue_object(&mut self, key: &str, is_known_to_reader: bool) {
        if !self.pending.contains_key(key) {
            let key = Key::parse(key);
            let position = self.enqueue(QueueItem::Object(key.clone()));
            self.pending.insert(key, PendingChange { position, is_known_to_reader, deleted: None });
        }
    }

    fn remove(&mut self, key: &str) {
        if self.closed {
            return;
        }
        let Some(old) = self.objects.take(key) else { return };
        self.enqueue_object(key, true);
        let Some(change) = self.pending.get_mut(key) else { return };
        if change.is_known_to_reader || self.is_for_controller {
            change.deleted.get_or_insert(old.object);
        } else {
            // The reader never saw the object. Reporting it would let a slow reader's backlog grow without limit.
            self.queue.remove(&change.position);
            self.pending.remove(key);
        }
    }

    fn retain(&mut self, namespace: &str, keep: impl Fn(&CachedObject) -> bool) {
        let gone: Vec<_> = in_namespace(&self.objects, namespace).filter(|cached| !keep(cached)).cloned().collect();
        for cached in gone {
            self.remove(cached.key());
        }
    }

    fn effective_sync_state(&self) -> SyncState {
        self.outage.clone().map_or_else(|| self.sync_state.clone(), SyncState::Stale)
    }

    /// If `change` alters the effective sync state, that state moves to the end of the queue.
    fn change_sync_state(&mut self, change: impl FnOnce(&mut Self)) {
        if self.closed {
            return;
        }
        let before = self.effective_sync_state();
        change(self);
        if self.effective_sync_state() != before {
            if let Some(position) = self.sync_state_position {
                self.queue.remove(&position);
            }
            self.sync_state_position = Some(self.enqueue(QueueItem::SyncState));
        }
    }

    fn next_event(&mut self) -> Option<Event> {
        while let Some(first) = self.queue.first_entry() {
            let QueueItem::Object(key) = first.get() else {
                first.remove();
                self.sync_state_position = None;
                return Some(Event::State(self.effective_sync_state()));
            };
            let key = key.clone();
            if let Some(change) = self.pending.get_mut(&key)
                && let Some(deleted) = change.deleted.take()
            {
                // The key stays queued, since a new object may have the same name.
                change.is_known_to_reader = false;
                return Some(Event::Deleted(deleted));
            }
            first.remove();
            self.pending.remove(&key);
            if let Some(cached) = self.objects.get(key.as_str()) {
                return Some(Event::Applied(cached.object.clone()));
            }
        }
        self.pending.shrink_to(16);
        None
    }
}

/// Whether an interest in `namespaces` covers an object in `namespace`.
pub(super) fn covers(namespaces: &BTreeSet<String>, namespace: &str) -> bool {
    namespaces.is_empty() || namespace.is_empty() || namespaces.contains(namespace)
}

/// The namespaces that a subscriber wanted at one moment. An empty set means all namespaces.
pub(super) struct WantedNamespaces {
    pub interest_version: u64,
    pub namespaces: BTreeSet<String>,
}

/// Shared by a [`Subscription`](super::Subscription), which reads it, and the member's actors, which write it.
pub(crate) struct Subscriber {
    pub interest: Interest,
    state: Mutex<SubscriberState>,
}

/// What the member's actors call.
impl Subscriber {
    pub fn interest_version(&self) -> u64 {
        self.state.lock().interest_version
    }

    pub(super) fn wanted_namespaces(&self) -> WantedNamespaces {
        let state = self.state.lock();
        WantedNamespaces { interest_version: state.interest_version, namespaces: state.namespaces.clone() }
    }

    pub(super) fn put(&self, object: &Object) {
        if !object.metadata.matches(&self.interest.labels) {
            return self.remove(object.metadata.key());
        }
        let mut state = self.state.lock();
        let lacks_body = self.interest.full && object.body.is_none();
        if state.closed || lacks_body || !covers(&state.namespaces, object.metadata.namespace()) {
            return;
        }
        let object = if self.interest.full { object.clone() } else { object.without_body() };
        // Only an informer's store uses list numbers.
        let cached = CachedObject::new(object, 0);
        match state.objects.get(cached.key()).map(|old| &old.object) {
            Some(old) if old.metadata == cached.object.metadata => {
                // No event is due, but the replacement shares its bytes with the informer's store.
                state.objects.replace(cached);
                return;
            }
            Some(old) if old.uid() != cached.object.uid() => state.remove(cached.key()),
            _ => {}
        }
        let is_known_to_reader = state.objects.replace(cached.clone()).is_some();
        state.enqueue_object(cached.key(), is_known_to_reader);
    }

    pub(super) fn remove(&self, key: &str) {
        self.state.lock().remove(key);
    }

    /// Removes each object in `namespace` for whose key `exists` is false. The namespace "" means all namespaces.
    pub fn retain(&self, namespace: &str, exists: impl Fn(&str) -> bool) {
        self.state.lock().retain(namespace, |cached| exists(cached.key()));
    }

    /// Does nothing if the interest has changed since `interest_version`.
    pub fn set_state(&self, interest_version: u64, sync_state: SyncState) {
        let mut state = self.state.lock();
        if state.interest_version == interest_version {
            state.change_sync_state(|state| state.sync_state = sync_state);
        }
    }

    pub fn set_outage(&self, outage: Option<String>) {
        self.state.lock().change_sync_state(|state| state.outage = outage);
    }

    pub fn set_resource(&self, resource: Option<ResourceInfo>) {
        self.state.lock().resource = resource;
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().closed
    }

    /// Ends the stream with no further event. The objects stay readable, and count as stale.
    pub fn end_silently(&self) {
        let mut state = self.state.lock();
        state.closed = true;
        state.outage = Some("the runtime has stopped".to_owned());
        state.wake_reader();
    }

    /// Ends the stream because the member has left. It first reports each object as deleted, unless the reader would
    /// take that for deletions on the member.
    pub fn close(&self) {
        let mut state = self.state.lock();
        if !state.is_for_controller {
            state.retain("", |_| false);
        }
        state.closed = true;
        state.wake_reader();
    }
}

/// What the [`Subscription`](super::Subscription) calls.
impl Subscriber {
    pub(super) fn new(interest: Interest) -> Self {
        let state = SubscriberState {
            is_for_controller: interest.is_for_controller,
            namespaces: interest.namespaces.clone(),
            ..SubscriberState::default()
        };
        Self { interest, state: Mutex::new(state) }
    }

    /// Returns whether the namespaces have changed.
    pub(super) fn set_namespaces(&self, namespaces: BTreeSet<String>) -> bool {
        let mut state = self.state.lock();
        if state.namespaces == namespaces {
            return false;
        }
        state.retain("", |cached| covers(&namespaces, cached.object.metadata.namespace()));
        let is_wider =
            !state.namespaces.is_empty() && (namespaces.is_empty() || !namespaces.is_subset(&state.namespaces));
        if is_wider {
            state.change_sync_state(|state| state.sync_state = SyncState::Syncing);
        }
        state.namespaces = namespaces;
        state.interest_version += 1;
        true
    }

    pub(super) fn resource(&self) -> Option<ResourceInfo> {
        self.state.lock().resource.clone()
    }

    pub(super) fn sync_state(&self) -> SyncState {
        self.state.lock().effective_sync_state()
    }

    pub(super) fn get(&self, key: &Key) -> Option<Object> {
        self.state.lock().objects.get(key.as_str()).map(|cached| cached.object.clone())
    }

    pub(super) fn list(&self) -> Vec<Object> {
        self.state.lock().objects.iter().map(|cached| cached.object.clone()).collect()
    }

    pub(super) fn poll_event(&self, context: &Context<'_>) -> Poll<Option<Event>> {
        let mut state = self.state.lock();
        let event = state.next_event();
        if event.is_none() && !state.closed {
            state.reader = Some(context.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(event)
    }

    /// Frees the objects at once, since the actors may hold the subscriber for a little longer.
    pub(super) fn unsubscribe(&self) {
        *self.state.lock() = SubscriberState { closed: true, ..SubscriberState::default() };
    }

    #[cfg(test)]
    pub(super) fn queue_length(&self) -> usize {
        self.state.lock().queue.len()
    }
}

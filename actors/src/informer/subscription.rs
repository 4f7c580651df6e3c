//! A standing interest in one kind on one member.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use futures::Stream;
use kube::core::GroupVersionKind;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    Object,
    store::{Entry, in_namespace},
};
use crate::{
    client::ResourceInfo,
    object::identity::{Key, Kind},
};

/// Which objects a subscriber wants, and how much of them.
#[derive(Clone, Debug)]
pub struct Interest {
    pub(crate) kind: Kind,
    pub(crate) version: String,
    pub(crate) full: bool,
    pub(crate) within_limits: bool,
    namespaces: BTreeSet<String>,
}

impl Interest {
    /// Whole objects of this kind, in all namespaces.
    pub fn full(kind: GroupVersionKind) -> Self {
        Self { full: true, ..Self::metadata(kind) }
    }

    /// Only the metadata of objects of this kind, in all namespaces.
    pub fn metadata(kind: GroupVersionKind) -> Self {
        Self {
            kind: Kind::new(&kind.group, &kind.kind),
            version: kind.version,
            full: false,
            within_limits: false,
            namespaces: BTreeSet::new(),
        }
    }

    /// Only in these namespaces. None at all means every namespace. It has no effect on a kind without namespaces.
    #[must_use]
    pub fn namespaces(self, namespaces: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { namespaces: namespaces.into_iter().map(Into::into).collect(), ..self }
    }

    /// A member with [limited namespaces](crate::Member::limited_to) then reports a cluster-scoped kind as not served,
    /// whatever its credentials allow. Use it when the objects are shown to the member's tenant.
    #[must_use]
    pub fn within_limits(self) -> Self {
        Self { within_limits: true, ..self }
    }
}

/// What a [`Subscription`] reports.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// The object is new or has changed.
    Applied(Object),
    /// The object, as it was last seen, is gone or has left the interest.
    Deleted(Object),
    /// How far the objects can be trusted has changed. `Synced` follows the objects that it vouches for.
    State(SyncState),
}

/// How far a subscription's objects can be trusted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SyncState {
    /// A list is under way, so an object that is not here may still exist.
    #[default]
    Syncing,
    /// All that the member's credentials reach are here, and current.
    Synced,
    /// The member or its watch is failing, for this reason. The objects are the last that were seen.
    Stale(String),
    /// The member does not serve the kind. The subscription goes on if it begins to.
    NotServed(String),
}

/// What the reader has yet to hear of one key.
struct Unheard {
    turn: u64,
    /// The reader knows an object under this key.
    known: bool,
    deleted: Option<Object>,
}

#[derive(Default)]
struct View {
    namespaces: BTreeSet<String>,
    /// Counts changes of `namespaces`, so that the state of an earlier interest is not taken for this one's.
    revision: u64,
    resource: Option<ResourceInfo>,
    objects: BTreeSet<Entry>,
    unheard: HashMap<Key, Unheard>,
    /// `None` stands for the state.
    queue: BTreeMap<u64, Option<Key>>,
    slots: u64,
    state: SyncState,
    outage: Option<String>,
    state_turn: Option<u64>,
    closed: bool,
    reader: Option<Waker>,
}

impl View {
    fn enqueue(&mut self, key: Option<Key>) -> u64 {
        self.slots += 1;
        self.queue.insert(self.slots, key);
        self.reader.take().into_iter().for_each(Waker::wake);
        self.slots
    }

    fn unheard(&mut self, key: &str, known: bool) -> Option<&mut Unheard> {
        if !self.unheard.contains_key(key) {
            let key = Key::parse(key);
            let turn = self.enqueue(Some(key.clone()));
            self.unheard.insert(key, Unheard { turn, known, deleted: None });
        }
        self.unheard.get_mut(key)
    }

    fn remove(&mut self, key: &str) {
        if self.closed {
            return;
        }
        let Some(old) = self.objects.take(key) else { return };
        match self.unheard(key, true) {
            Some(unheard) if unheard.known => drop(unheard.deleted.get_or_insert(old.object)),
            // It came and went unseen. Keeping it would let a slow reader's backlog grow without end.
            _ => drop(self.unheard.remove(key).and_then(|unheard| self.queue.remove(&unheard.turn))),
        }
    }

    fn retain(&mut self, namespace: &str, keep: impl Fn(&Entry) -> bool) {
        let gone: Vec<Entry> = in_namespace(&self.objects, namespace).filter(|entry| !keep(entry)).cloned().collect();
        gone.iter().for_each(|entry| self.remove(entry.key()));
    }

    fn effective_state(&self) -> SyncState {
        self.outage.clone().map_or_else(|| self.state.clone(), SyncState::Stale)
    }

    fn change_state(&mut self, change: impl FnOnce(&mut Self)) {
        if self.closed {
            return;
        }
        let before = self.effective_state();
        change(self);
        if self.effective_state() != before {
            self.state_turn.take().and_then(|turn| self.queue.remove(&turn));
            self.state_turn = Some(self.enqueue(None));
        }
    }

    fn next(&mut self) -> Option<Event> {
        while let Some(first) = self.queue.first_entry() {
            let Some(key) = first.get().clone() else {
                first.remove();
                self.state_turn = None;
                return Some(Event::State(self.effective_state()));
            };
            if let Some(unheard) = self.unheard.get_mut(&key)
                && let Some(deleted) = unheard.deleted.take()
            {
                unheard.known = false;
                return Some(Event::Deleted(deleted));
            }
            first.remove();
            self.unheard.remove(&key);
            if let Some(entry) = self.objects.get(key.as_str()) {
                return Some(Event::Applied(entry.object.clone()));
            }
        }
        self.unheard.shrink_to(16);
        None
    }
}

/// Whether an interest in `namespaces` covers an object in `namespace`.
pub(super) fn covers(namespaces: &BTreeSet<String>, namespace: &str) -> bool {
    namespaces.is_empty() || namespace.is_empty() || namespaces.contains(namespace)
}

/// The side of a subscription that the member's actors write to.
pub(crate) struct Subscriber {
    pub interest: Interest,
    view: Mutex<View>,
}

impl Subscriber {
    /// The revision of the interest, and its namespaces.
    pub fn namespaces(&self) -> (u64, BTreeSet<String>) {
        let view = self.view.lock();
        (view.revision, view.namespaces.clone())
    }

    pub(super) fn put(&self, object: &Object) {
        let mut view = self.view.lock();
        let object = if self.interest.full { object.clone() } else { object.without_body() };
        if view.closed
            || !covers(&view.namespaces, object.metadata.namespace())
            || self.interest.full && object.body.is_none()
        {
            return;
        }
        let entry = Entry::new(object, 0, false);
        match view.objects.get(entry.key()).map(|old| &old.object) {
            Some(old) if old.metadata == entry.object.metadata => return drop(view.objects.replace(entry)),
            Some(old) if old.uid() != entry.object.uid() => view.remove(entry.key()),
            _ => {}
        }
        let known = view.objects.replace(entry.clone()).is_some();
        view.unheard(entry.key(), known);
    }

    pub(super) fn remove(&self, key: &str) {
        self.view.lock().remove(key);
    }

    /// Removes the objects in `namespace`, or in all if that is empty, whose keys `exists` denies.
    pub fn retain(&self, namespace: &str, exists: impl Fn(&str) -> bool) {
        self.view.lock().retain(namespace, |entry| exists(entry.key()));
    }

    pub fn set_state(&self, revision: u64, state: SyncState) {
        let mut view = self.view.lock();
        if view.revision == revision {
            view.change_state(|view| view.state = state);
        }
    }

    pub fn set_outage(&self, outage: Option<String>) {
        self.view.lock().change_state(|view| view.outage = outage);
    }

    pub fn set_resource(&self, resource: Option<ResourceInfo>) {
        self.view.lock().resource = resource;
    }

    pub fn is_closed(&self) -> bool {
        self.view.lock().closed
    }

    /// Ends the stream with no further news. The objects stay readable, as stale ones.
    pub fn end(&self) {
        let mut view = self.view.lock();
        (view.closed, view.outage) = (true, Some("the runtime has stopped".to_owned()));
        view.reader.take().into_iter().for_each(Waker::wake);
    }

    /// The reader hears that each object is gone, and then the stream ends.
    pub fn close(&self) {
        let mut view = self.view.lock();
        view.retain("", |_| false);
        view.closed = true;
        view.reader.take().into_iter().for_each(Waker::wake);
    }
}

/// The objects of one kind on one member, and a stream of their changes, from the informer that Works use too.
///
/// It begins with what is there already. Changes that the reader has not taken yet are merged for each object, so a
/// slow reader misses versions, but never the last one or a deletion, costs bounded memory, and stalls nobody. The
/// stream ends when the member leaves, after reporting its objects as deleted, or when the runtime stops, which reports
/// nothing. Dropping it ends the interest.
pub struct Subscription {
    subscriber: Arc<Subscriber>,
    cluster: Arc<Notify>,
}

impl Subscription {
    /// `cluster` wakes the actor that attaches the subscriber to an informer.
    pub(crate) fn new(interest: Interest, cluster: Arc<Notify>) -> (Self, Arc<Subscriber>) {
        let view = Mutex::new(View { namespaces: interest.namespaces.clone(), ..View::default() });
        let subscriber = Arc::new(Subscriber { interest, view });
        (Self { subscriber: subscriber.clone(), cluster }, subscriber)
    }

    /// Changes the interest, as [`Interest::namespaces`] sets it. What leaves it is reported as deleted.
    pub fn set_namespaces(&self, namespaces: impl IntoIterator<Item: Into<String>>) {
        let namespaces: BTreeSet<String> = namespaces.into_iter().map(Into::into).collect();
        let mut view = self.subscriber.view.lock();
        if view.namespaces == namespaces {
            return;
        }
        view.retain("", |entry| covers(&namespaces, entry.object.metadata.namespace()));
        if !view.namespaces.is_empty() && (namespaces.is_empty() || !namespaces.is_subset(&view.namespaces)) {
            view.change_state(|view| view.state = SyncState::Syncing);
        }
        view.namespaces = namespaces;
        view.revision += 1;
        self.cluster.notify_one();
    }

    /// What the member's discovery says of the kind, once it is known.
    pub fn resource(&self) -> Option<ResourceInfo> {
        self.subscriber.view.lock().resource.clone()
    }

    /// How far [`Self::get`] and [`Self::list`] can be trusted now.
    pub fn state(&self) -> SyncState {
        self.subscriber.view.lock().effective_state()
    }

    /// The newest version of one object, which may be ahead of the events that have been read.
    pub fn get(&self, namespace: Option<&str>, name: &str) -> Option<Object> {
        let key = Key::new(namespace.unwrap_or_default(), name);
        self.subscriber.view.lock().objects.get(key.as_str()).map(|entry| entry.object.clone())
    }

    /// The newest version of every object, by namespace and name.
    pub fn list(&self) -> Vec<Object> {
        self.subscriber.view.lock().objects.iter().map(|entry| entry.object.clone()).collect()
    }
}

impl Stream for Subscription {
    type Item = Event;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Event>> {
        let mut view = self.subscriber.view.lock();
        match view.next() {
            None if !view.closed => {
                view.reader = Some(context.waker().clone());
                Poll::Pending
            }
            event => Poll::Ready(event),
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        *self.subscriber.view.lock() = View { closed: true, ..View::default() };
        self.cluster.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, StreamExt};

    use super::*;
    use crate::object::metadata::Metadata;

    fn object(name: &str, uid: &str, revision: u64) -> Object {
        let json = serde_json::json!({"metadata": {"namespace": "ns", "name": name, "uid": uid, "resourceVersion": revision.to_string()}});
        Object { metadata: Metadata::decode(&json.to_string()).unwrap(), body: None }
    }

    fn heard(subscription: &mut Subscription) -> Vec<String> {
        std::iter::from_fn(|| subscription.next().now_or_never()?).map(|event| format!("{event:?}")).collect()
    }

    #[test]
    fn a_slow_reader_hears_the_last_version_and_every_deletion_of_what_it_knew() {
        let interest = Interest::metadata(GroupVersionKind::gvk("", "v1", "Pod"));
        let (mut subscription, subscriber) = Subscription::new(interest, Arc::default());
        subscriber.put(&object("a", "1", 1));
        subscriber.put(&object("b", "2", 2));
        subscriber.set_state(0, SyncState::Synced);
        assert_eq!(heard(&mut subscription), ["Applied(ns/a@1)", "Applied(ns/b@2)", "State(Synced)"]);

        for revision in 3..1000 {
            subscriber.put(&object("a", "1", revision));
            subscriber.put(&object(&revision.to_string(), "3", revision));
            subscriber.remove(&format!("ns/{revision}"));
        }
        subscriber.put(&object("b", "4", 1000));
        assert_eq!(subscriber.view.lock().queue.len(), 2);
        assert_eq!(heard(&mut subscription), ["Applied(ns/a@999)", "Deleted(ns/b@2)", "Applied(ns/b@1000)"]);

        subscription.set_namespaces(["other"]);
        assert_eq!(heard(&mut subscription), ["Deleted(ns/a@999)", "Deleted(ns/b@1000)"]);
        subscription.set_namespaces(["other", "ns"]);
        assert_eq!(heard(&mut subscription), ["State(Syncing)"]);
    }
}

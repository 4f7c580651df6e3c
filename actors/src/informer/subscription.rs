//! The public API for watching one kind on one member.

use std::{
    collections::BTreeSet,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures::Stream;
use kube::core::{GroupVersionKind, Selector};
use tokio::sync::Notify;

use super::{Object, Subscriber, subscriber::covers};
use crate::{
    client::ResourceInfo,
    object::identity::{Key, Kind},
};

/// Which objects a subscriber wants, and whether it wants whole objects or only their metadata.
#[derive(Clone, Debug)]
pub struct Interest {
    pub(crate) kind: Kind,
    pub(crate) version: String,
    pub(crate) full: bool,
    pub(crate) within_limits: bool,
    /// A controller acts on deletions, so it gets exactly those that happen on the member. That includes an object
    /// that came and went unread, and excludes the objects of a member that leaves. It never stops reading.
    pub(crate) is_for_controller: bool,
    pub(super) namespaces: BTreeSet<String>,
    pub(crate) labels: Selector,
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
            is_for_controller: false,
            namespaces: BTreeSet::new(),
            labels: Selector::default(),
        }
    }

    /// Limits the interest to these namespaces. An empty list means all namespaces. A cluster-scoped kind ignores this.
    #[must_use]
    pub fn namespaces(self, namespaces: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { namespaces: namespaces.into_iter().map(Into::into).collect(), ..self }
    }

    /// Makes a member with [limited namespaces](crate::Member::limited_to) report a cluster-scoped kind as not served,
    /// whatever its credentials allow. Use this if you show the objects to the member's tenant.
    #[must_use]
    pub fn within_limits(self) -> Self {
        Self { within_limits: true, ..self }
    }

    pub(crate) fn covers_namespace(&self, namespace: &str) -> bool {
        covers(&self.namespaces, namespace)
    }
}

/// What a [`Subscription`] reports.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// The object is new or has changed.
    Applied(Object),
    /// The object was deleted, or the interest no longer covers it. This is the last version that was seen.
    Deleted(Object),
    /// The sync state has changed. `Synced` comes after the events for all objects that were listed.
    State(SyncState),
}

/// Whether a subscription's objects are complete and current.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SyncState {
    /// A list is running, so an object that is missing here may still exist.
    #[default]
    Syncing,
    /// Every object that the member's credentials may read is here, and is current.
    Synced,
    /// The member or its watch is failing, for this reason. The objects are the last versions that were seen.
    Stale(String),
    /// The member does not serve the kind. If the member serves the kind later, the subscription then syncs.
    NotServed(String),
}

/// The objects of one kind on one member, and a stream of their changes. It shares its informer with the Works.
///
/// The stream begins with the objects that already exist. Unread changes to an object are merged. So a slow reader
/// misses versions, but never the last version or a deletion. A slow reader costs bounded memory, and delays nothing
/// else.
///
/// When the member leaves, the stream reports its objects as deleted and ends. When the runtime stops, the stream ends
/// with no further event. Dropping the subscription ends the interest.
pub struct Subscription {
    subscriber: Arc<Subscriber>,
    wake_cluster_actor: Arc<Notify>,
}

impl Subscription {
    /// `cluster` wakes the actor that attaches the subscriber to an informer.
    pub(crate) fn new(interest: Interest, wake_cluster_actor: Arc<Notify>) -> (Self, Arc<Subscriber>) {
        let subscriber = Arc::new(Subscriber::new(interest));
        (Self { subscriber: subscriber.clone(), wake_cluster_actor }, subscriber)
    }

    /// Changes the namespaces, as [`Interest::namespaces`] sets them. Objects in a dropped namespace are reported as
    /// deleted.
    pub fn set_namespaces(&self, namespaces: impl IntoIterator<Item: Into<String>>) {
        if self.subscriber.set_namespaces(namespaces.into_iter().map(Into::into).collect()) {
            self.wake_cluster_actor.notify_one();
        }
    }

    /// What the member's discovery says of the kind. It is `None` until the kind has been discovered.
    pub fn resource(&self) -> Option<ResourceInfo> {
        self.subscriber.resource()
    }

    /// Whether [`Self::get`] and [`Self::list`] are complete and current at this moment.
    pub fn state(&self) -> SyncState {
        self.subscriber.sync_state()
    }

    /// The newest version of one object, which may be ahead of the events that have been read.
    pub fn get(&self, namespace: Option<&str>, name: &str) -> Option<Object> {
        let key = Key::new(namespace.unwrap_or_default(), name);
        self.subscriber.get(&key)
    }

    /// The newest version of every object, by namespace and name.
    pub fn list(&self) -> Vec<Object> {
        self.subscriber.list()
    }
}

impl Stream for Subscription {
    type Item = Event;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Event>> {
        self.subscriber.poll_event(context)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.subscriber.unsubscribe();
        self.wake_cluster_actor.notify_one();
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

    fn read_events(subscription: &mut Subscription) -> Vec<String> {
        std::iter::from_fn(|| subscription.next().now_or_never()?).map(|event| format!("{event:?}")).collect()
    }

    #[test]
    fn a_slow_reader_gets_the_last_version_and_the_deletion_of_each_object_that_it_saw() {
        let interest = Interest::metadata(GroupVersionKind::gvk("", "v1", "Pod"));
        let (mut subscription, subscriber) = Subscription::new(interest, Arc::default());
        subscriber.put(&object("a", "1", 1));
        subscriber.put(&object("b", "2", 2));
        subscriber.set_state(0, SyncState::Synced);
        assert_eq!(read_events(&mut subscription), ["Applied(ns/a@1)", "Applied(ns/b@2)", "State(Synced)"]);

        for revision in 3..1000 {
            subscriber.put(&object("a", "1", revision));
            subscriber.put(&object(&revision.to_string(), "3", revision));
            subscriber.remove(&format!("ns/{revision}"));
        }
        subscriber.put(&object("b", "4", 1000));
        assert_eq!(subscriber.queue_length(), 2);
        assert_eq!(read_events(&mut subscription), ["Applied(ns/a@999)", "Deleted(ns/b@2)", "Applied(ns/b@1000)"]);

        subscription.set_namespaces(["other"]);
        assert_eq!(read_events(&mut subscription), ["Deleted(ns/a@999)", "Deleted(ns/b@1000)"]);
        subscription.set_namespaces(["other", "ns"]);
        assert_eq!(read_events(&mut subscription), ["State(Syncing)"]);
    }
}

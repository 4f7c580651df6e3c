//! A subscription to one kind on every member, including members that join later.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Bound,
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll},
};

use futures::{Stream, StreamExt, stream::BoxStream};
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Fleet, Member};
use crate::{
    context::RuntimeContext,
    informer::{Event, Interest, Object, Subscription, SyncState},
    object::identity::Key,
};

/// The changes to one kind on every member, including members that join later. Each event comes with its member.
///
/// For each member this behaves like a [`Subscription`]. When a member leaves, its objects are reported as deleted.
/// When the runtime stops, the stream ends with no further event.
///
/// ```no_run
/// use fleetcast_actors::{Event, Interest, k8s_openapi::api::core::v1::Pod};
/// use futures::StreamExt;
///
/// # async fn run(fleet: fleetcast_actors::Fleet) -> Result<(), Box<dyn std::error::Error>> {
/// let mut pods = fleet.subscribe(Interest::full_of::<Pod>().namespaces(["shop"]));
/// while let Some((member, event)) = pods.next().await {
///     if let Event::Applied(object) = event {
///         println!("{}: {:?}", member.name(), object.parse::<Pod>()?.status);
///     }
/// }
/// # Ok(()) }
/// ```
pub struct FleetSubscription {
    store: FleetStore,
    /// None once the runtime has stopped.
    member_changes: Mutex<Option<BoxStream<'static, ()>>>,
}

/// The newest objects of a [`FleetSubscription`], whether or not its events are read. The store is cheap to clone. The
/// watches continue while a clone exists.
#[derive(Clone)]
pub struct FleetStore(Arc<Mutex<MemberSubscriptions>>);

struct MemberSubscription {
    member: Member,
    subscription: Subscription,
    /// The reader has received an event from this member.
    has_reported: bool,
}

impl MemberSubscription {
    fn poll(&mut self, context: &mut Context<'_>) -> Option<(Member, Event)> {
        let Poll::Ready(Some(event)) = self.subscription.poll_next_unpin(context) else { return None };
        self.has_reported = true;
        Some((self.member.clone(), event))
    }
}

struct MemberSubscriptions {
    runtime: Weak<RuntimeContext>,
    interest: Interest,
    current: BTreeMap<Key, MemberSubscription>,
    /// The members that have left. Their deletions are reported before any event of a new member with the same name.
    left: VecDeque<MemberSubscription>,
    /// Members are read in rotation, so that a busy one starves no other.
    last_read: Key,
    /// Stops the task that calls [`Self::sync_members`].
    _stop_sync: DropGuard,
}

impl MemberSubscriptions {
    fn sync_members(&mut self) {
        let mut old = std::mem::take(&mut self.current);
        let member_caches = self.runtime.upgrade().map(|runtime| runtime.hub_cache.member_caches()).unwrap_or_default();
        for member in member_caches.into_iter().filter_map(Member::of) {
            let key = Key::new(member.namespace(), member.name());
            let is_same_member = old.get(&key).is_some_and(|subscribed| subscribed.member.uid() == member.uid());
            let existing = if is_same_member { old.remove(&key) } else { None };
            let subscribed = match existing {
                Some(subscribed) => MemberSubscription { member, ..subscribed },
                None => MemberSubscription {
                    subscription: member.subscribe(self.interest.clone()),
                    member,
                    has_reported: false,
                },
            };
            self.current.insert(key, subscribed);
        }
        self.left.extend(old.into_values().filter(|subscribed| subscribed.has_reported));
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Option<(Member, Event)> {
        while let Some(subscribed) = self.left.front_mut() {
            if let Some(event) = subscribed.poll(context) {
                return Some(event);
            }
            self.left.pop_front();
        }
        let last = self.last_read.clone();
        for range in [(Bound::Excluded(&last), Bound::Unbounded), (Bound::Unbounded, Bound::Included(&last))] {
            for (key, subscribed) in self.current.range_mut::<Key, _>(range) {
                if let Some(event) = subscribed.poll(context) {
                    self.last_read = key.clone();
                    return Some(event);
                }
            }
        }
        None
    }
}

impl Fleet {
    /// Watches a kind on every member, including members that join later. The subscription shares its informers with
    /// the Works.
    pub fn subscribe(&self, interest: Interest) -> FleetSubscription {
        let stop_sync = CancellationToken::new();
        let mut subscriptions = MemberSubscriptions {
            runtime: Arc::downgrade(&self.0.runtime),
            interest,
            current: BTreeMap::new(),
            left: VecDeque::new(),
            last_read: Key::parse(""),
            _stop_sync: stop_sync.clone().drop_guard(),
        };
        subscriptions.sync_members();
        let subscriptions = Arc::new(Mutex::new(subscriptions));
        // This task adds new members to the store, even if nobody reads the events.
        let weak = Arc::downgrade(&subscriptions);
        let mut changes = self.member_changes();
        self.0.pool.control.spawn(move || {
            stop_sync.run_until_cancelled_owned(async move {
                while changes.next().await.is_some() {
                    if let Some(subscriptions) = weak.upgrade() {
                        subscriptions.lock().sync_members();
                    }
                }
            })
        });
        FleetSubscription {
            store: FleetStore(subscriptions),
            member_changes: Mutex::new(Some(self.member_changes().boxed())),
        }
    }
}

impl FleetSubscription {
    /// A handle for reading the objects, for example from a reconciler.
    pub fn store(&self) -> FleetStore {
        self.store.clone()
    }
}

impl Stream for FleetSubscription {
    type Item = (Member, Event);

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { store, member_changes } = self.get_mut();
        let (mut subscriptions, member_changes) = (store.0.lock(), member_changes.get_mut());
        while let Some(changes) = member_changes {
            match changes.poll_next_unpin(context) {
                Poll::Ready(Some(())) => subscriptions.sync_members(),
                Poll::Ready(None) => *member_changes = None,
                Poll::Pending => {
                    return subscriptions.poll(context).map_or(Poll::Pending, |event| Poll::Ready(Some(event)));
                }
            }
        }
        Poll::Ready(None)
    }
}

impl FleetStore {
    /// One object on one member.
    pub fn get(&self, member: &Member, namespace: Option<&str>, name: &str) -> Option<Object> {
        self.0.lock().current.get(&Key::new(member.namespace(), member.name()))?.subscription.get(namespace, name)
    }

    /// Every object, by member, namespace and name.
    pub fn list(&self) -> Vec<(Member, Object)> {
        let subscriptions = self.0.lock();
        let objects =
            subscriptions.current.values().map(|subscribed| (&subscribed.member, subscribed.subscription.list()));
        objects.flat_map(|(member, objects)| objects.into_iter().map(|object| (member.clone(), object))).collect()
    }

    /// The sync state of each member. A missing object is known not to exist only if its member is `Synced`.
    pub fn states(&self) -> Vec<(Member, SyncState)> {
        let mut subscriptions = self.0.lock();
        subscriptions.sync_members();
        subscriptions
            .current
            .values()
            .map(|subscribed| (subscribed.member.clone(), subscribed.subscription.state()))
            .collect()
    }
}

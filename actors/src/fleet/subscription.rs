//! One interest on every member, present and future.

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

/// The changes to one kind on every member, present and future, with the member of each.
///
/// For each member it behaves as a [`Subscription`] does. When a member leaves, its objects are reported as deleted.
/// When the runtime stops, the stream just ends.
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

/// The newest objects of a [`FleetSubscription`], whether or not its events are read. It is cheap to clone, and keeps
/// the interest alive.
#[derive(Clone)]
pub struct FleetStore(Arc<Mutex<Feeds>>);

struct Feed {
    member: Member,
    subscription: Subscription,
    /// The reader has had an event from it.
    heard: bool,
}

impl Feed {
    fn poll(&mut self, context: &mut Context<'_>) -> Option<(Member, Event)> {
        let Poll::Ready(Some(event)) = self.subscription.poll_next_unpin(context) else { return None };
        self.heard = true;
        Some((self.member.clone(), event))
    }
}

struct Feeds {
    runtime: Weak<RuntimeContext>,
    interest: Interest,
    current: BTreeMap<Key, Feed>,
    /// Members that have left, with deletions that come before any event of a new member of the same name.
    left: VecDeque<Feed>,
    /// Members are read in rotation, so that a busy one starves no other.
    last_read: Key,
    _follower: DropGuard,
}

impl Feeds {
    fn follow_members(&mut self) {
        let mut old = std::mem::take(&mut self.current);
        let member_caches = self.runtime.upgrade().map(|runtime| runtime.hub_cache.member_caches()).unwrap_or_default();
        for member in member_caches.into_iter().filter_map(Member::of) {
            let key = Key::new(member.namespace(), member.name());
            let stays = old.get(&key).is_some_and(|feed| feed.member.uid() == member.uid());
            let feed = match stays.then(|| old.remove(&key)).flatten() {
                Some(feed) => Feed { member, ..feed },
                None => Feed { subscription: member.subscribe(self.interest.clone()), member, heard: false },
            };
            self.current.insert(key, feed);
        }
        self.left.extend(old.into_values().filter(|feed| feed.heard));
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Option<(Member, Event)> {
        while let Some(feed) = self.left.front_mut() {
            match feed.poll(context) {
                None => self.left.pop_front(),
                event => return event,
            };
        }
        let last = self.last_read.clone();
        for range in [(Bound::Excluded(&last), Bound::Unbounded), (Bound::Unbounded, Bound::Included(&last))] {
            for (key, feed) in self.current.range_mut::<Key, _>(range) {
                if let Some(event) = feed.poll(context) {
                    self.last_read = key.clone();
                    return Some(event);
                }
            }
        }
        None
    }
}

impl Fleet {
    /// Follows a kind on every member, present and future, through the informers that Works use too.
    pub fn subscribe(&self, interest: Interest) -> FleetSubscription {
        let unused = CancellationToken::new();
        let mut feeds = Feeds {
            runtime: Arc::downgrade(&self.0.runtime),
            interest,
            current: BTreeMap::new(),
            left: VecDeque::new(),
            last_read: Key::parse(""),
            _follower: unused.clone().drop_guard(),
        };
        feeds.follow_members();
        let feeds = Arc::new(Mutex::new(feeds));
        // The store takes in new members even if nobody reads the events.
        let (followed, mut changes) = (Arc::downgrade(&feeds), self.member_changes());
        drop(self.0.pool.control.run(move || {
            unused.run_until_cancelled_owned(async move {
                while changes.next().await.is_some() {
                    followed.upgrade().iter().for_each(|feeds| feeds.lock().follow_members());
                }
            })
        }));
        FleetSubscription { store: FleetStore(feeds), member_changes: Mutex::new(Some(self.member_changes().boxed())) }
    }
}

impl FleetSubscription {
    /// A handle for reading the objects, as from a reconciler.
    pub fn store(&self) -> FleetStore {
        self.store.clone()
    }
}

impl Stream for FleetSubscription {
    type Item = (Member, Event);

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { store, member_changes } = self.get_mut();
        let (mut feeds, member_changes) = (store.0.lock(), member_changes.get_mut());
        while let Some(changes) = member_changes {
            match changes.poll_next_unpin(context) {
                Poll::Ready(Some(())) => feeds.follow_members(),
                Poll::Ready(None) => *member_changes = None,
                Poll::Pending => return feeds.poll(context).map_or(Poll::Pending, |event| Poll::Ready(Some(event))),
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
        let feeds = self.0.lock();
        let objects = feeds.current.values().map(|feed| (&feed.member, feed.subscription.list()));
        objects.flat_map(|(member, objects)| objects.into_iter().map(|object| (member.clone(), object))).collect()
    }

    /// How far each member's objects can be trusted. Only where it is `Synced` does a missing object not exist.
    pub fn states(&self) -> Vec<(Member, SyncState)> {
        let mut feeds = self.0.lock();
        feeds.follow_members();
        feeds.current.values().map(|feed| (feed.member.clone(), feed.subscription.state())).collect()
    }
}

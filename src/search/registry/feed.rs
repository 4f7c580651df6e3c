//! Copies one member's objects of one kind from the shared informer into the index.

use std::sync::Arc;
use std::task::{Context, Poll};

use fleetcast_actors::api::RegistryState;
use fleetcast_actors::{Event, Interest, Member, Subscription, SyncState};
use futures::StreamExt;
use kube::core::GroupVersionKind;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use crate::search::cache::key::Indexed;
use crate::search::cache::kind::{KindCache, KindState, MemberSync};
use crate::search::cache::scope::RegisteredNamespaces;

const LISTING: &str = "its objects are being listed";
const BATCH: usize = 128;

/// Dropping a feed removes the member's objects from the index, and ends the subscription.
pub struct Feed {
    shared: Arc<FeedShared>,
    namespaces: RegisteredNamespaces,
    task: JoinHandle<()>,
}

/// State shared by a feed and its task.
struct FeedShared {
    kind: Arc<KindCache>,
    cluster: Arc<str>,
    /// Locked during each write to the kind, and `None` once the feed has ended. An aborted task may still be running,
    /// and must not change the objects of the feed that replaces it.
    subscription: Mutex<Option<Subscription>>,
    /// Wakes the controller.
    changed: Arc<Notify>,
}

impl Feed {
    pub fn start(
        kind: &Arc<KindCache>,
        member: &Member,
        namespaces: &RegisteredNamespaces,
        changed: &Arc<Notify>,
    ) -> Self {
        let cluster: Arc<str> = member.name().into();
        let source = MemberSync {
            member: member.clone(),
            state: RegistryState::Syncing,
            reason: LISTING.into(),
            started: Instant::now(),
            has_answered: false,
        };
        kind.update(|state| {
            state.members.insert(cluster.clone(), source);
            state.index.register(&cluster, namespaces.clone());
        });
        let name = &kind.name;
        let interest = Interest::full(GroupVersionKind::gvk(&name.group, &name.version, &name.kind)).within_limits();
        let subscription = Mutex::new(Some(member.subscribe(interest.namespaces(interest_namespaces(namespaces)))));
        let shared = Arc::new(FeedShared { kind: kind.clone(), cluster, subscription, changed: changed.clone() });
        Self { task: tokio::spawn(shared.clone().run()), shared, namespaces: namespaces.clone() }
    }

    /// False once the member has left, even if another member of the same name has joined since.
    pub fn is_running(&self) -> bool {
        self.shared.subscription.lock().is_some() && !self.task.is_finished()
    }

    /// Stores a newer handle of the member if its `spec.namespaces` has changed.
    pub fn set_member(&self, member: &Member) {
        let FeedShared { kind, cluster, .. } = &*self.shared;
        let is_outdated =
            kind.read().members.get(cluster).is_some_and(|source| source.member.limited_to() != member.limited_to());
        if is_outdated {
            kind.update(|state| {
                state.members.entry(cluster.clone()).and_modify(|source| source.member = member.clone());
            });
        }
    }

    pub fn set_namespaces(&mut self, namespaces: &RegisteredNamespaces) {
        if self.namespaces == *namespaces {
            return;
        }
        self.namespaces = namespaces.clone();
        let Some(subscription) = &*self.shared.subscription.lock() else { return };
        subscription.set_namespaces(interest_namespaces(namespaces));
        self.shared.kind.update(|state| {
            state.index.register(&self.shared.cluster, namespaces.clone());
            // Set the state now. The subscription's event would come after this reconcile, whose status would then
            // report the new namespaces as synced.
            if let Some(source) = state.members.get_mut(&self.shared.cluster)
                && subscription.state() == SyncState::Syncing
            {
                source.state = RegistryState::Syncing;
                source.reason = LISTING.into();
                source.started = Instant::now();
            }
        });
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.task.abort();
        self.shared.end();
    }
}

/// The argument for `Interest::namespaces`, where an empty list means all namespaces.
fn interest_namespaces(namespaces: &RegisteredNamespaces) -> Vec<String> {
    match namespaces {
        RegisteredNamespaces::All => Vec::new(),
        RegisteredNamespaces::Only(names) => names.iter().cloned().collect(),
    }
}

impl FeedShared {
    async fn run(self: Arc<Self>) {
        while std::future::poll_fn(|context| self.poll_batch(context)).await.is_some() {
            tokio::task::yield_now().await;
        }
        self.end();
        self.changed.notify_one();
    }

    /// `None` when the subscription has ended.
    fn poll_batch(&self, context: &mut Context<'_>) -> Poll<Option<()>> {
        let Some(subscription) = &mut *self.subscription.lock() else { return Poll::Ready(None) };
        subscription.by_ref().ready_chunks(BATCH).poll_next_unpin(context).map(|events| {
            let events = events?;
            self.kind.update(|state| {
                if state.resource.is_none() || events.iter().any(|event| matches!(event, Event::State(_))) {
                    state.resource = subscription.resource().map(Arc::new).or(state.resource.take());
                }
                events.into_iter().for_each(|event| self.apply(state, event));
            });
            Some(())
        })
    }

    fn apply(&self, state: &mut KindState, event: Event) {
        match event {
            Event::Applied(object) => state.index.put(&self.cluster, object),
            Event::Deleted(object) => {
                let (namespace, name) = object.identity();
                state.index.remove((&self.cluster, namespace, name));
            }
            Event::State(sync) => {
                let Some(source) = state.members.get_mut(&self.cluster) else { return };
                (source.state, source.reason) = match sync {
                    SyncState::Synced => (RegistryState::Synced, String::new()),
                    SyncState::NotServed(reason) => (RegistryState::NotServed, reason),
                    SyncState::Stale(reason) => (RegistryState::Stale, reason),
                    _ => (RegistryState::Syncing, LISTING.into()),
                };
                source.has_answered |= matches!(source.state, RegistryState::Synced | RegistryState::NotServed);
                self.changed.notify_one();
            }
            _ => {}
        }
    }

    fn end(&self) {
        let mut subscription = self.subscription.lock();
        if subscription.take().is_some() {
            self.kind.update(|state| {
                state.members.remove(&self.cluster);
                state.index.unregister(&self.cluster);
            });
        }
    }
}

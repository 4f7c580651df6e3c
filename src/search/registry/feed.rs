//! Carries one member's objects of one kind from the shared informer into the index.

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

use crate::search::index::{Indexed, Namespaces};
use crate::search::kind::{Kind, KindState, Source};

const LISTING: &str = "its objects are being listed";
const BATCH: usize = 128;

/// Dropping it takes the member's objects out of the index, and ends the subscription.
pub struct Feed {
    share: Arc<Share>,
    namespaces: Namespaces,
    task: JoinHandle<()>,
}

/// One member's part of a kind.
struct Share {
    kind: Arc<Kind>,
    cluster: Arc<str>,
    /// Locked for each write to the kind, and `None` once ended: an aborted task may still be running, and must not
    /// touch its successor's part.
    subscription: Mutex<Option<Subscription>>,
    /// Wakes the controller.
    changed: Arc<Notify>,
}

impl Feed {
    pub fn start(kind: &Arc<Kind>, member: &Member, namespaces: &Namespaces, changed: &Arc<Notify>) -> Self {
        let cluster: Arc<str> = member.name().into();
        let source = Source {
            member: member.clone(),
            state: RegistryState::Syncing,
            reason: LISTING.into(),
            started: Instant::now(),
            answered: false,
        };
        kind.update(|state| {
            state.sources.insert(cluster.clone(), source);
            state.index.register(&cluster, namespaces.clone());
        });
        let name = &kind.name;
        let interest = Interest::full(GroupVersionKind::gvk(&name.group, &name.version, &name.kind)).within_limits();
        let subscription = Mutex::new(Some(member.subscribe(interest.namespaces(listed(namespaces)))));
        let share = Arc::new(Share { kind: kind.clone(), cluster, subscription, changed: changed.clone() });
        Self { task: tokio::spawn(share.clone().carry()), share, namespaces: namespaces.clone() }
    }

    /// False once its member has left, though another of the same name may have joined since.
    pub fn is_running(&self) -> bool {
        self.share.subscription.lock().is_some() && !self.task.is_finished()
    }

    /// Takes a newer handle of its member, whose limits may have changed.
    pub fn set_member(&self, member: &Member) {
        let Share { kind, cluster, .. } = &*self.share;
        let is_outdated =
            kind.read().sources.get(cluster).is_some_and(|it| it.member.limited_to() != member.limited_to());
        if is_outdated {
            kind.update(|state| {
                state.sources.entry(cluster.clone()).and_modify(|source| source.member = member.clone());
            });
        }
    }

    pub fn set_namespaces(&mut self, namespaces: &Namespaces) {
        if self.namespaces == *namespaces {
            return;
        }
        self.namespaces = namespaces.clone();
        let Some(subscription) = &*self.share.subscription.lock() else { return };
        subscription.set_namespaces(listed(namespaces));
        self.share.kind.update(|state| {
            state.index.register(&self.share.cluster, namespaces.clone());
            // Its event would come too late for this pass, whose status would then call the new namespaces synced.
            if let Some(source) = state.sources.get_mut(&self.share.cluster)
                && subscription.state() == SyncState::Syncing
            {
                (source.state, source.reason, source.started) =
                    (RegistryState::Syncing, LISTING.into(), Instant::now());
            }
        });
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.task.abort();
        self.share.end();
    }
}

/// As an interest takes them, where none means all.
fn listed(namespaces: &Namespaces) -> Vec<String> {
    match namespaces {
        Namespaces::All => Vec::new(),
        Namespaces::Only(names) => names.iter().cloned().collect(),
    }
}

impl Share {
    async fn carry(self: Arc<Self>) {
        while std::future::poll_fn(|context| self.carry_batch(context)).await.is_some() {
            tokio::task::yield_now().await;
        }
        self.end();
        self.changed.notify_one();
    }

    /// `None` when the subscription has ended.
    fn carry_batch(&self, context: &mut Context<'_>) -> Poll<Option<()>> {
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
                let Some(source) = state.sources.get_mut(&self.cluster) else { return };
                (source.state, source.reason) = match sync {
                    SyncState::Synced => (RegistryState::Synced, String::new()),
                    SyncState::NotServed(reason) => (RegistryState::NotServed, reason),
                    SyncState::Stale(reason) => (RegistryState::Stale, reason),
                    _ => (RegistryState::Syncing, LISTING.into()),
                };
                source.answered |= source.state < RegistryState::Syncing;
                self.changed.notify_one();
            }
            _ => {}
        }
    }

    fn end(&self) {
        let mut subscription = self.subscription.lock();
        if subscription.take().is_some() {
            self.kind.update(|state| {
                state.sources.remove(&self.cluster);
                state.index.unregister(&self.cluster);
            });
        }
    }
}

//! Reconciles one kind on every member, with an embedder's function.
//!
//! ```text
//! Controller::run ──▶ one ControllerActor for each selected member ──▶ one task for each reconcile
//! (host's runtime)    (a member thread: caches, queue, timers)          (host's runtime)
//! ```

mod actor;
mod cache;
mod cluster;
mod objects;
mod queue;
mod store;
mod succession;
mod timers;

use std::{collections::HashMap, error::Error, sync::Arc};

use futures::{FutureExt, Stream, StreamExt, future::BoxFuture, stream::SelectAll};
use kube::{
    Resource,
    core::{Selector, SelectorExt},
    runtime::{controller::Action, reflector::ObjectRef},
};
use serde::de::DeserializeOwned;
use tokio::{runtime::Handle, sync::watch};

pub use cluster::Cluster;
pub use objects::Objects;
pub use store::{ReadError, Store};

use self::{
    actor::ControllerActor,
    objects::{Mapper, Relation, Source},
    succession::MemberLocks,
};
use crate::{
    fleet::{Fleet, Member, MemberEvent},
    informer::Object,
    object::identity::Key,
    runtime::{ControllerMetrics, Role, Thread, supervise},
};

type BoxError = Box<dyn Error + Send + Sync>;
type Reconcile = dyn Fn(Cluster, Object) -> BoxFuture<'static, Result<Action, BoxError>> + Send + Sync;

/// Reconciles the objects of the kind `K` on every member of a fleet.
///
/// Each member has its own queue, so a member that hangs delays no other. An object is never reconciled twice at once.
///
/// ```no_run
/// use fleetcast_actors::k8s_openapi::api::core::v1::ConfigMap;
/// use fleetcast_actors::kube::{ResourceExt, runtime::controller::Action};
/// use fleetcast_actors::{Cluster, Controller, Fleet, Objects, ReadError};
/// use std::sync::Arc;
///
/// async fn reconcile(cluster: Cluster, object: Arc<ConfigMap>) -> Result<Action, ReadError> {
///     println!("{} has {}", cluster.name(), object.name_any());
///     Ok(Action::await_change())
/// }
///
/// # async fn run(fleet: Fleet) {
/// Controller::new("census", Objects::<ConfigMap>::all()).run(&fleet, reconcile).await;
/// # }
/// ```
#[must_use]
pub struct Controller<K> {
    name: String,
    /// The first is the kind to reconcile.
    sources: Vec<(Source, Relation)>,
    members: Selector,
    concurrency: usize,
    triggers: SelectAll<futures::stream::BoxStream<'static, ()>>,
    kind: std::marker::PhantomData<fn(K)>,
}

/// What the actors of one controller share.
struct ControllerShared {
    name: String,
    sources: Vec<(Source, Relation)>,
    concurrency: usize,
    reconcile: Box<Reconcile>,
    host: Handle,
    metrics: ControllerMetrics,
    locks: MemberLocks,
}

impl<K> Controller<K>
where
    K: Resource + DeserializeOwned + Send + Sync + 'static,
{
    /// A controller of these objects. Logs, metrics and snapshots show its `name`.
    pub fn new(name: impl Into<String>, objects: Objects<K>) -> Self {
        Self {
            name: name.into(),
            sources: vec![(objects.source, Relation::Reconciled)],
            members: Selector::default(),
            concurrency: 4,
            triggers: SelectAll::new(),
            kind: std::marker::PhantomData,
        }
    }

    /// When one of these objects changes, reconciles each `K` that its `ownerReferences` name, or named before.
    pub fn owns<T>(self, objects: Objects<T>) -> Self {
        self.with_source(objects.source, Relation::Owned)
    }

    /// When one of these objects changes, reconciles what `mapper` gives for its old and its new version.
    ///
    /// `mapper` runs on a thread that members share, so it must not block.
    pub fn watches<T, I>(self, objects: Objects<T>, mapper: impl Fn(&Cluster, &T) -> I + Send + Sync + 'static) -> Self
    where
        T: DeserializeOwned,
        I: IntoIterator<Item = ObjectRef<K>>,
    {
        let key = |found: ObjectRef<K>| Key::new(found.namespace.as_deref().unwrap_or_default(), &found.name);
        let kind = objects.source.interest.kind.clone();
        let mapper: Box<Mapper> = Box::new(move |cluster, object| {
            Ok(mapper(cluster, &store::decode(&kind, object)?).into_iter().map(key).collect())
        });
        self.with_source(objects.source, Relation::Mapped(mapper))
    }

    /// Makes these objects readable through [`Cluster::store`]. Their changes cause no reconcile.
    pub fn reads<T>(self, objects: Objects<T>) -> Self {
        self.with_source(objects.source, Relation::Read)
    }

    /// Runs only on the members whose labels match.
    pub fn members(self, selector: impl Into<Selector>) -> Self {
        Self { members: selector.into(), ..self }
    }

    /// How many objects of one member may be reconciled at once. It is 4 by default, and at least 1.
    pub fn concurrency(self, objects: usize) -> Self {
        Self { concurrency: objects.max(1), ..self }
    }

    /// Reconciles every object on every member whenever `trigger` yields, as after a change on your hub.
    pub fn reconcile_all_on(mut self, trigger: impl Stream<Item = ()> + Send + 'static) -> Self {
        self.triggers.push(trigger.boxed());
        self
    }

    fn with_source(mut self, source: Source, relation: Relation) -> Self {
        self.sources.push((source, relation));
        self
    }

    /// Runs until the fleet shuts down or is dropped. Dropping the future stops the controller, and cancels its reconciles.
    ///
    /// Each call of `reconcile` is a task on the tokio runtime that polls this future. After an error or a panic, that
    /// object is retried with back-off.
    pub fn run<R, F, E>(self, fleet: &Fleet, reconcile: R) -> impl Future<Output = ()> + Send + use<K, R, F, E>
    where
        R: Fn(Cluster, Arc<K>) -> F + Send + Sync + 'static,
        F: Future<Output = Result<Action, E>> + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        let Self { name, sources, members, concurrency, triggers, .. } = self;
        let (metrics, events) = (fleet.runtime().metrics.controller(&name), fleet.member_events());
        let (fleet, kind) = (fleet.downgrade(), sources[0].0.interest.kind.clone());
        let reconcile: Box<Reconcile> = Box::new(move |cluster, object| match store::decode(&kind, &object) {
            Ok(object) => reconcile(cluster, Arc::new(object)).map(|outcome| outcome.map_err(Into::into)).boxed(),
            Err(error) => std::future::ready(Err(error.into())).boxed(),
        });
        async move {
            let (host, locks) = (Handle::current(), MemberLocks::default());
            let shared = ControllerShared { name, sources, concurrency, reconcile, host, metrics, locks };
            run_on_members(fleet, Arc::new(shared), &members, events, triggers).await;
        }
    }
}

/// A [`ControllerActor`] on another thread. Dropping this stops the actor.
struct ActorHandle {
    /// Each new value makes the actor reconcile all its objects.
    member: watch::Sender<Member>,
    /// Counts towards the load of the thread.
    _thread: Thread,
}

async fn run_on_members(
    fleet: impl Fn() -> Option<Fleet>,
    shared: Arc<ControllerShared>,
    selector: &Selector,
    mut events: impl Stream<Item = MemberEvent> + Unpin,
    mut triggers: impl Stream<Item = ()> + Unpin,
) {
    let mut actors = HashMap::<Key, ActorHandle>::new();
    loop {
        let event = tokio::select! {
            event = events.next() => event,
            Some(()) = triggers.next() => {
                actors.values().for_each(|actor| actor.member.send_modify(|_| {}));
                continue;
            }
        };
        match event {
            Some(MemberEvent::Joined(member) | MemberEvent::Changed(member)) if selector.matches(member.labels()) => {
                let Some(fleet) = fleet() else { return };
                match actors.get(member.key()) {
                    Some(actor) => drop(actor.member.send_replace(member)),
                    None => drop(actors.insert(member.key().clone(), start_actor(&fleet, shared.clone(), member))),
                }
            }
            Some(MemberEvent::Joined(member) | MemberEvent::Changed(member) | MemberEvent::Left(member)) => {
                actors.remove(member.key());
            }
            None => return,
        }
    }
}

fn start_actor(fleet: &Fleet, shared: Arc<ControllerShared>, member: Member) -> ActorHandle {
    let (runtime, thread) = (fleet.runtime(), fleet.least_loaded_thread());
    let (restarts, fence) = (runtime.metrics.restarts(Role::Custom), runtime.leadership.fence(member.namespace()));
    let label = format!("{} on {}", shared.name, member.key());
    let (sender, mut member) = watch::channel(member);
    thread.spawn(move || async move {
        loop {
            let member_at_start = member.borrow_and_update().for_any_cluster();
            let parts = (shared.clone(), member_at_start.clone(), member.clone(), fence.clone());
            let _actor = supervise(restarts.clone(), label.clone(), move |context| {
                let (shared, member_at_start, member, fence) = parts.clone();
                ControllerActor::new(shared, member_at_start, member, fence, context)
            });
            // The actor's caches say nothing about another cluster, or about other namespaces.
            tokio::select! {
                () = member_at_start.until_another_cluster() => {}
                changed = member.wait_for(|now| now.limited_to() != member_at_start.limited_to()) => {
                    if changed.is_err() {
                        return;
                    }
                }
            }
        }
    });
    ActorHandle { member: sender, _thread: thread }
}

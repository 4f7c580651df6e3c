//! The actor of one controller on one member. It fills the caches, keeps the queue, and starts the reconciles.

use std::{collections::HashMap, sync::Arc};

use actix::{Actor, ActorFutureExt, AsyncContext, Context, StreamHandler, WrapFuture};
use futures::{StreamExt, stream};
use kube::runtime::controller::Action;
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    task::{AbortHandle, JoinError},
    time::Instant,
};
use tracing::{Instrument, Span};

use super::{
    Cluster, ControllerShared,
    cache::{Cache, IndexValues, key_of},
    objects::{Mapper, Relation},
    queue::Queue,
    succession::MemberLock,
    timers::Timers,
};
use crate::{
    context::ControllerSnapshot,
    fleet::Member,
    informer::{Event, Object, SyncState},
    object::identity::{Key, Kind},
    runtime::{WriteFence, catch_panic, error_chain, panic_message},
};

/// The position of the reconciled kind among the controller's sources.
const RECONCILED: usize = 0;

pub(super) struct ControllerActor {
    shared: Arc<ControllerShared>,
    cluster: Cluster,
    fence: WriteFence,
    queue: Queue,
    /// Every object is to be queued, once reconciles may run.
    must_reconcile_all: bool,
    timers: Timers,
    /// A task stays in here until it has ended, even after an abort, so that its key cannot run twice at once.
    tasks: HashMap<Key, AbortHandle>,
    lock: MemberLock,
    snapshot: Arc<Mutex<ControllerSnapshot>>,
    span: Span,
}

pub(super) enum Input {
    /// An event of the source at this position.
    Source(usize, Event),
    TimerDue(Key),
    /// The member's labels have changed, or the embedder asks for this.
    ReconcileAll,
    LeadershipLost,
    LeadershipWon,
}

impl ControllerActor {
    pub fn new(
        shared: Arc<ControllerShared>,
        member_at_start: Member,
        member: watch::Receiver<Member>,
        fence: WriteFence,
        context: &mut Context<Self>,
    ) -> Self {
        let cluster = Cluster::new(shared.clone(), member_at_start, member.clone());
        for (position, (source, _)) in shared.sources.iter().enumerate() {
            let events = cluster.0.member_at_start.subscribe(source.interest.clone());
            context.add_stream(events.map(move |event| Input::Source(position, event)));
        }
        let (timers, due) = Timers::new();
        context.add_stream(due.map(Input::TimerDue));
        let terms = fence.clone().changes();
        context.add_stream(terms.map(|is_open| if is_open { Input::LeadershipWon } else { Input::LeadershipLost }));
        context.add_stream(stream::unfold(member, async |mut member| {
            member.changed().await.ok()?;
            Some((Input::ReconcileAll, member))
        }));

        let snapshot = Arc::new(Mutex::new(ControllerSnapshot::new(&shared.name)));
        cluster.member().show_in_snapshots(&snapshot);
        let span = tracing::info_span!("controller", name = shared.name, cluster = %cluster.member().key());
        Self {
            lock: shared.locks.for_new_actor(cluster.member().key()),
            shared,
            cluster,
            fence,
            queue: Queue::default(),
            must_reconcile_all: false,
            timers,
            tasks: HashMap::new(),
            snapshot,
            span,
        }
    }

    fn on_event(&mut self, source: usize, event: Event) {
        let cache = &self.cluster.0.caches[source];
        match event {
            Event::Applied(object) => {
                let values = IndexValues::of(&self.shared.sources[source].0, &object);
                let old = cache.write().put(object.clone(), values);
                old.iter().chain([&object]).for_each(|version| self.enqueue_for(source, version));
            }
            Event::Deleted(object) => {
                let key = key_of(&object);
                cache.write().remove(&key);
                self.enqueue_for(source, &object);
                if source == RECONCILED {
                    self.forget(&key);
                }
            }
            Event::State(state) => {
                // No event tells of an object that came and went before a list, or that a failed read looked for.
                self.must_reconcile_all |= state == SyncState::Synced;
                if let SyncState::NotServed(why) = &state {
                    tracing::warn!(why, "running without a kind that the member does not serve");
                }
                cache.write().sync_state = state;
            }
        }
    }

    fn enqueue_for(&mut self, source: usize, object: &Object) {
        let keys = match &self.shared.sources[source].1 {
            Relation::Reconciled => Some(vec![key_of(object)]),
            Relation::Owned => Some(owner_keys(object, &self.shared.sources[RECONCILED].0.interest.kind)),
            Relation::Mapped(mapper) => self.map(mapper, object),
            Relation::Read => return,
        };
        self.must_reconcile_all |= keys.is_none();
        let reconciled = self.cluster.0.caches[RECONCILED].read();
        keys.into_iter().flatten().filter(|key| reconciled.get(key).is_some()).for_each(|key| self.queue.add(key));
    }

    /// `None` if the mapper cannot tell. It is not asked while its reads of the caches would fail.
    fn map(&self, mapper: &Mapper, object: &Object) -> Option<Vec<Key>> {
        if self.unsynced_cache().is_some() {
            return None;
        }
        let keys = catch_panic(|| mapper(&self.cluster, object));
        let keys = keys.and_then(|keys| keys.map_err(|error| error.to_string()));
        keys.inspect_err(|error| tracing::warn!(error, "a mapper failed, so every object is reconciled")).ok()
    }

    /// The first kind whose cache may lack objects, and why.
    fn unsynced_cache(&self) -> Option<(&Kind, String)> {
        self.shared
            .sources
            .iter()
            .zip(&self.cluster.0.caches)
            .find_map(|((source, _), cache)| Some((&source.interest.kind, cache.read().why_not_synced()?.to_owned())))
    }

    fn forget(&mut self, key: &Key) {
        self.queue.forget_failures(key);
        self.timers.cancel(key);
    }

    /// Starts as many reconciles as may run now, and updates the snapshot and the metrics.
    fn advance(&mut self, context: &mut Context<Self>) {
        let waiting_for = self.unsynced_cache().map(|(kind, why)| format!("{kind}: {why}"));
        let state = match (&waiting_for, self.fence.is_open()) {
            (Some(_), _) => "Waiting",
            (None, false) => "Standby",
            (None, true) => {
                self.start_reconciles(context);
                "Running"
            }
        };
        let mut snapshot = self.snapshot.lock();
        self.shared.metrics.queue_depth.inc_by(self.queue.waiting() as i64 - snapshot.queued as i64);
        state.clone_into(&mut snapshot.state);
        let not_served =
            || self.cluster.0.caches.iter().find_map(|cache| cache.read().why_not_served().map(Into::into));
        snapshot.waiting_for = waiting_for.or_else(not_served);
        snapshot.objects = self.cluster.0.caches[RECONCILED].read().keys().len();
        snapshot.queued = self.queue.waiting();
        snapshot.running = self.queue.running();
        snapshot.failing = self.queue.failing();
    }

    fn start_reconciles(&mut self, context: &mut Context<Self>) {
        let cluster = self.cluster.clone();
        let reconciled = cluster.0.caches[RECONCILED].read();
        if std::mem::take(&mut self.must_reconcile_all) {
            reconciled.keys().for_each(|key| self.queue.add(key.clone()));
        }
        while let Some(key) = self.queue.start(self.shared.concurrency) {
            match reconciled.get(&key) {
                Some(object) => self.start_reconcile(key, object.clone(), context),
                None => self.queue.finish(&key),
            }
        }
    }

    fn start_reconcile(&mut self, key: Key, object: Object, context: &mut Context<Self>) {
        if self.queue.has_failed(&key) {
            self.shared.metrics.retries.inc();
        }
        let (shared, cluster, lock) = (self.shared.clone(), self.cluster.clone(), self.lock.clone());
        let span = tracing::info_span!(parent: &self.span, "reconcile", object = key.as_str());
        let reconcile = async move {
            lock.acquire().await;
            // The text is made here, so that no code of the embedder's runs on the actor's thread.
            (shared.reconcile)(cluster, object).await.map_err(|error| error_chain(&*error))
        };
        let (began, task) = (Instant::now(), self.shared.host.spawn(reconcile.instrument(span)));
        self.tasks.insert(key.clone(), task.abort_handle());
        self.timers.cancel(&key);
        context.spawn(task.into_actor(self).map(move |outcome, actor, context| {
            actor.shared.metrics.duration.observe(began.elapsed().as_secs_f64());
            actor.on_finished(&key, outcome);
            actor.advance(context);
        }));
    }

    fn on_finished(&mut self, key: &Key, outcome: Result<Result<Action, String>, JoinError>) {
        self.tasks.remove(key);
        self.queue.finish(key);
        let metrics = &self.shared.metrics;
        let (counter, outcome) = match outcome.map_err(JoinError::try_into_panic) {
            Ok(Ok(action)) => (&metrics.successes, Ok(action)),
            Ok(Err(error)) => (&metrics.errors, Err(error)),
            Err(Ok(panic)) => (&metrics.panics, Err(format!("it panicked: {}", panic_message(&*panic)))),
            // The task was aborted. The next term reconciles every object.
            Err(Err(_)) => return,
        };
        counter.inc();
        match outcome {
            Ok(action) => {
                self.queue.forget_failures(key);
                self.timers.set(key, action);
            }
            Err(error) => {
                let delay = self.queue.back_off(key.clone());
                tracing::warn!(parent: &self.span, object = key.as_str(), error, ?delay, "a reconcile failed");
                self.timers.set(key, Action::requeue(delay));
            }
        }
        if self.cluster.0.caches[RECONCILED].read().get(key).is_none() {
            self.forget(key);
        }
    }
}

/// The keys that the object's owners of this kind may have. An owner is in the object's namespace, or in none.
fn owner_keys(object: &Object, kind: &Kind) -> Vec<Key> {
    let owners = object.metadata.rest().owner_references;
    let of_kind = owners.iter().filter(|owner| Kind::of(&owner.api_version, &owner.kind).0 == *kind);
    of_kind.flat_map(|owner| [object.metadata.namespace(), ""].map(|within| Key::new(within, &owner.name))).collect()
}

impl Actor for ControllerActor {
    type Context = Context<Self>;
}

/// A stream ends when the member leaves or the runtime stops, and actix then stops the actor.
impl StreamHandler<Input> for ControllerActor {
    fn handle(&mut self, input: Input, context: &mut Context<Self>) {
        let _span = self.span.clone().entered();
        match input {
            Input::Source(source, event) => self.on_event(source, event),
            Input::TimerDue(key) => self.queue.add(key),
            Input::ReconcileAll | Input::LeadershipWon => self.must_reconcile_all = true,
            Input::LeadershipLost => self.tasks.values().for_each(AbortHandle::abort),
        }
        self.advance(context);
    }
}

impl Drop for ControllerActor {
    fn drop(&mut self) {
        // The embedder may still hold the `Cluster`. Whoever sees a reconcile cancelled must find no cache synced.
        for cache in &self.cluster.0.caches {
            *cache.write() = Cache::stopped();
        }
        self.tasks.values().for_each(AbortHandle::abort);
        self.shared.metrics.queue_depth.dec_by(self.snapshot.lock().queued as i64);
    }
}

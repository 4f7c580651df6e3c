//! Runs the embedder's own actors. Each actor that was given to `FleetBuilder::member_actor` runs once for each member.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use actix::{Actor, Context};
use futures::{FutureExt, future::LocalBoxFuture};
use parking_lot::Mutex;

use super::Member;
use crate::{
    context::{ActorSnapshot, MemberCache, RuntimeContext},
    object::identity::Key,
    runtime::{Child, Role, run_actor, supervise_task},
};

type ActorFactory = dyn Fn(Member) -> LocalBoxFuture<'static, ()> + Send + Sync;
type SharedSnapshot = Mutex<ActorSnapshot>;

/// Dropping this stops the actor, and removes it from snapshots.
struct Supervised {
    _task: Child,
    snapshot: Arc<SharedSnapshot>,
}

#[derive(Default)]
pub(super) struct MemberActors {
    factories: Vec<(String, Arc<ActorFactory>)>,
    running: Mutex<HashMap<Key, Vec<Weak<SharedSnapshot>>>>,
}

/// Shows one run of an actor in its snapshot. If this is dropped without a call to [`Self::end`], the run counts as a
/// panic.
struct RunGuard(Option<Arc<SharedSnapshot>>);

impl RunGuard {
    fn begin(snapshot: Arc<SharedSnapshot>) -> Self {
        "Running".clone_into(&mut snapshot.lock().state);
        Self(Some(snapshot))
    }

    fn end(mut self) {
        if let Some(snapshot) = self.0.take() {
            "Stopped".clone_into(&mut snapshot.lock().state);
        }
    }
}

impl Drop for RunGuard {
    fn drop(&mut self) {
        if let Some(mut snapshot) = self.0.as_deref().map(Mutex::lock) {
            "Restarting".clone_into(&mut snapshot.state);
            snapshot.panics += 1;
        }
    }
}

impl MemberActors {
    pub fn add<A>(&mut self, name: String, build: impl Fn(Member, &mut Context<A>) -> A + Send + Sync + 'static)
    where
        A: Actor<Context = Context<A>>,
    {
        let run = move |member: Member| run_actor(&|context| build(member.clone(), context)).boxed_local();
        self.factories.push((name, Arc::new(run)));
    }

    pub fn snapshot(&self, member: &Key) -> Vec<ActorSnapshot> {
        let running = self.running.lock();
        running
            .get(member)
            .into_iter()
            .flatten()
            .filter_map(Weak::upgrade)
            .map(|snapshot| snapshot.lock().clone())
            .collect()
    }

    /// Runs the actors on this thread while the member is registered. A member with a new UID gets new actors.
    pub async fn run(&self, runtime: &RuntimeContext, member_cache: &Arc<MemberCache>) {
        if self.factories.is_empty() {
            return;
        }
        let Some(mut changes) = runtime.hub_cache.subscribe_to_changes() else { return };
        let mut running_for: Option<String> = None;
        let mut actors = Vec::new();
        loop {
            let member = Member::of(member_cache.clone());
            if member.as_ref().map(Member::uid) != running_for.as_deref() {
                actors.clear();
                running_for = member.as_ref().map(|member| member.uid().to_owned());
                if let Some(member) = member {
                    actors = self.start(runtime, member_cache, &member);
                }
            }
            if changes.changed().await.is_err() {
                return;
            }
        }
    }

    fn start(&self, runtime: &RuntimeContext, member_cache: &Arc<MemberCache>, member: &Member) -> Vec<Supervised> {
        let start_one = |(name, build): &(String, Arc<ActorFactory>)| {
            let snapshot =
                Arc::new(Mutex::new(ActorSnapshot { name: name.clone(), state: "Running".into(), panics: 0 }));
            let label = format!("{name} on {}", member_cache.key);
            let run = {
                let (build, snapshot) = (build.clone(), snapshot.clone());
                let (member_cache, member) = (member_cache.clone(), member.clone());
                move || {
                    let guard = RunGuard::begin(snapshot.clone());
                    // After a restart, the actor gets the member's current labels.
                    let current = Member::of(member_cache.clone()).filter(|current| current.uid() == member.uid());
                    build(current.unwrap_or_else(|| member.clone())).map(|()| guard.end())
                }
            };
            Supervised { _task: supervise_task(runtime.metrics.restarts(Role::Custom), label, run), snapshot }
        };
        let actors: Vec<_> = self.factories.iter().map(start_one).collect();
        let mut running = self.running.lock();
        running.retain(|_, actors| actors.iter().any(|snapshot| snapshot.strong_count() > 0));
        running.insert(member_cache.key.clone(), actors.iter().map(|actor| Arc::downgrade(&actor.snapshot)).collect());
        actors
    }
}

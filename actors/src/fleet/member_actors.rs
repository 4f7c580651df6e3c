//! The embedder's own actors, one of each sort for each member.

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

type Build = dyn Fn(Member) -> LocalBoxFuture<'static, ()> + Send + Sync;
type Shown = Mutex<ActorSnapshot>;
/// The snapshot shows an actor for as long as this is kept.
type Supervised = (Child, Arc<Shown>);

#[derive(Default)]
pub(super) struct MemberActors {
    sorts: Vec<(String, Arc<Build>)>,
    running: Mutex<HashMap<Key, Vec<Weak<Shown>>>>,
}

/// One run of an actor. It ends in a panic unless it says otherwise.
struct Life(Option<Arc<Shown>>);

impl Life {
    fn begin(shown: Arc<Shown>) -> Self {
        "Running".clone_into(&mut shown.lock().state);
        Self(Some(shown))
    }

    fn end(mut self) {
        self.0.take().iter().for_each(|shown| "Stopped".clone_into(&mut shown.lock().state));
    }
}

impl Drop for Life {
    fn drop(&mut self) {
        if let Some(mut shown) = self.0.as_deref().map(Mutex::lock) {
            "Restarting".clone_into(&mut shown.state);
            shown.panics += 1;
        }
    }
}

impl MemberActors {
    pub fn add<A>(&mut self, name: String, build: impl Fn(Member, &mut Context<A>) -> A + Send + Sync + 'static)
    where
        A: Actor<Context = Context<A>>,
    {
        let run = move |member: Member| run_actor(&|context| build(member.clone(), context)).boxed_local();
        self.sorts.push((name, Arc::new(run)));
    }

    pub fn snapshot(&self, member: &Key) -> Vec<ActorSnapshot> {
        let running = self.running.lock();
        running.get(member).into_iter().flatten().filter_map(Weak::upgrade).map(|shown| shown.lock().clone()).collect()
    }

    /// Runs the actors on this thread whenever the roster has a member. A new member of the same name gets new ones.
    pub async fn follow(&self, runtime: &RuntimeContext, member_cache: &Arc<MemberCache>) {
        let Some(mut changes) = runtime.hub_cache.announcements().filter(|_| !self.sorts.is_empty()) else { return };
        let mut running: Option<(Member, Vec<Supervised>)> = None;
        loop {
            let member = Member::of(member_cache.clone());
            running.take_if(|(old, _)| member.as_ref().map(Member::uid) != Some(old.uid()));
            running =
                running.or_else(|| member.map(|member| (member.clone(), self.start(runtime, member_cache, &member))));
            if changes.changed().await.is_err() {
                return;
            }
        }
    }

    fn start(&self, runtime: &RuntimeContext, member_cache: &Arc<MemberCache>, member: &Member) -> Vec<Supervised> {
        let start_one = |(name, build): &(String, Arc<Build>)| {
            let shown = Arc::new(Mutex::new(ActorSnapshot { name: name.clone(), state: "Running".into(), panics: 0 }));
            let label = format!("{name} on {}", member_cache.key);
            let (build, member_cache, first, for_life) =
                (build.clone(), member_cache.clone(), member.clone(), shown.clone());
            let run = move || {
                let life = Life::begin(for_life.clone());
                let current = Member::of(member_cache.clone()).filter(|now| now.uid() == first.uid());
                build(current.unwrap_or_else(|| first.clone())).map(|()| life.end())
            };
            (supervise_task(runtime.metrics.restarts(Role::Custom), label, run), shown)
        };
        let actors: Vec<_> = self.sorts.iter().map(start_one).collect();
        let mut running = self.running.lock();
        running.retain(|_, actors| actors.iter().any(|shown| shown.strong_count() > 0));
        running.insert(member_cache.key.clone(), actors.iter().map(|(_, shown)| Arc::downgrade(shown)).collect());
        actors
    }
}

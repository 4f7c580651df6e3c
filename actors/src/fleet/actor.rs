//! The Fleet actor: one Cluster actor for each roster in the directory.

use std::{collections::HashMap, sync::Arc};

use actix::{Actor, AsyncContext, Context, StreamHandler, WrapFuture};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::member_actors::MemberActors;
use crate::{
    cluster::{self},
    context::{MemberCache, RuntimeContext},
    hub_api::Hub,
    object::identity::Key,
    runtime::{Pool, Thread, Wake, notifications},
};

/// A Cluster actor on another thread, which stops when this is dropped.
struct Placed {
    member_cache: Arc<MemberCache>,
    _thread: Thread,
    _stop: DropGuard,
}

pub(super) struct FleetActor {
    runtime: Arc<RuntimeContext>,
    hub: Arc<dyn Hub>,
    pool: Arc<Pool>,
    actors: Arc<MemberActors>,
    clusters: HashMap<Key, Placed>,
}

impl FleetActor {
    pub fn new(runtime: Arc<RuntimeContext>, hub: Arc<dyn Hub>, pool: Arc<Pool>, actors: Arc<MemberActors>) -> Self {
        Self { runtime, hub, pool, actors, clusters: HashMap::new() }
    }

    fn place(&self, member_cache: Arc<MemberCache>) -> Placed {
        let (thread, stop) = (self.pool.least_loaded(), CancellationToken::new());
        let (runtime, hub, for_actor, stopped) =
            (self.runtime.clone(), self.hub.clone(), member_cache.clone(), stop.clone());
        let actors = self.actors.clone();
        drop(thread.run(move || async move {
            let _cluster = cluster::start(runtime.clone(), hub, for_actor.clone());
            stopped.run_until_cancelled(actors.follow(&runtime, &for_actor)).await;
            stopped.cancelled().await;
        }));
        Placed { member_cache, _thread: thread, _stop: stop.drop_guard() }
    }

    fn follow_directory(&mut self) {
        let mut old = std::mem::take(&mut self.clusters);
        for member_cache in self.runtime.hub_cache.member_caches() {
            let running =
                old.remove(&member_cache.key).filter(|placed| Arc::ptr_eq(&placed.member_cache, &member_cache));
            self.clusters.insert(member_cache.key.clone(), running.unwrap_or_else(|| self.place(member_cache)));
        }
    }
}

impl Actor for FleetActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let runtime = self.runtime.clone();
        context.add_stream(notifications(runtime.hub_cache.members_changed.clone()));
        context.spawn(async move { runtime.leadership.follow(|| runtime.hub_cache.wake_all()).await }.into_actor(self));
        self.runtime.hub_cache.wake_all();
        self.follow_directory();
    }
}

impl StreamHandler<Wake> for FleetActor {
    fn handle(&mut self, _: Wake, _: &mut Context<Self>) {
        self.follow_directory();
    }
}

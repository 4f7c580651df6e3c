//! The Fleet actor: one Cluster actor for each roster in the directory.

use std::{collections::HashMap, sync::Arc};

use actix::{Actor, AsyncContext, Context, StreamHandler, WrapFuture};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::member_actors::MemberActors;
use crate::{
    boundary::Hub,
    cluster::{self, Core, Roster},
    rules::identity::Key,
    runtime::{Pool, Thread, Wake, notifications},
};

/// A Cluster actor on another thread, which stops when this is dropped.
struct Placed {
    roster: Arc<Roster>,
    _thread: Thread,
    _stop: DropGuard,
}

pub(super) struct FleetActor {
    core: Arc<Core>,
    hub: Arc<dyn Hub>,
    pool: Arc<Pool>,
    actors: Arc<MemberActors>,
    clusters: HashMap<Key, Placed>,
}

impl FleetActor {
    pub fn new(core: Arc<Core>, hub: Arc<dyn Hub>, pool: Arc<Pool>, actors: Arc<MemberActors>) -> Self {
        Self { core, hub, pool, actors, clusters: HashMap::new() }
    }

    fn place(&self, roster: Arc<Roster>) -> Placed {
        let (thread, stop) = (self.pool.least_loaded(), CancellationToken::new());
        let (core, hub, for_actor, stopped) = (self.core.clone(), self.hub.clone(), roster.clone(), stop.clone());
        let actors = self.actors.clone();
        drop(thread.run(move || async move {
            let _cluster = cluster::start(core.clone(), hub, for_actor.clone());
            stopped.run_until_cancelled(actors.follow(&core, &for_actor)).await;
            stopped.cancelled().await;
        }));
        Placed { roster, _thread: thread, _stop: stop.drop_guard() }
    }

    fn follow_directory(&mut self) {
        let mut old = std::mem::take(&mut self.clusters);
        for roster in self.core.directory.rosters() {
            let running = old.remove(&roster.key).filter(|placed| Arc::ptr_eq(&placed.roster, &roster));
            self.clusters.insert(roster.key.clone(), running.unwrap_or_else(|| self.place(roster)));
        }
    }
}

impl Actor for FleetActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let core = self.core.clone();
        context.add_stream(notifications(core.directory.rosters_changed.clone()));
        context.spawn(async move { core.authority.follow(|| core.directory.wake_all()).await }.into_actor(self));
        self.core.directory.wake_all();
        self.follow_directory();
    }
}

impl StreamHandler<Wake> for FleetActor {
    fn handle(&mut self, _: Wake, _: &mut Context<Self>) {
        self.follow_directory();
    }
}

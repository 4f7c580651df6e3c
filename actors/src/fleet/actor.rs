//! The Fleet actor. It runs one Cluster actor for each member that is registered, or that a Work names.

use std::{collections::HashMap, sync::Arc};

use actix::{Actor, AsyncContext, Context, StreamHandler, WrapFuture};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::member_actors::MemberActors;
use crate::{
    cluster,
    context::{MemberCache, RuntimeContext},
    hub_api::Hub,
    object::identity::Key,
    runtime::{Pool, Thread, Wake, notifications},
};

/// A Cluster actor on another thread. Dropping this stops the actor.
struct ClusterHandle {
    member_cache: Arc<MemberCache>,
    /// Counts towards the load of the thread.
    _thread: Thread,
    _stop: DropGuard,
}

pub(super) struct FleetActor {
    runtime: Arc<RuntimeContext>,
    hub: Arc<dyn Hub>,
    pool: Arc<Pool>,
    actors: Arc<MemberActors>,
    clusters: HashMap<Key, ClusterHandle>,
}

impl FleetActor {
    pub fn new(runtime: Arc<RuntimeContext>, hub: Arc<dyn Hub>, pool: Arc<Pool>, actors: Arc<MemberActors>) -> Self {
        Self { runtime, hub, pool, actors, clusters: HashMap::new() }
    }

    fn start_cluster(&self, member_cache: Arc<MemberCache>) -> ClusterHandle {
        let thread = self.pool.least_loaded();
        let stop = CancellationToken::new();
        thread.spawn({
            let (runtime, hub, actors) = (self.runtime.clone(), self.hub.clone(), self.actors.clone());
            let (member_cache, stop) = (member_cache.clone(), stop.clone());
            move || async move {
                let _cluster = cluster::start(runtime.clone(), hub, member_cache.clone());
                stop.run_until_cancelled(actors.run(&runtime, &member_cache)).await;
                stop.cancelled().await;
            }
        });
        ClusterHandle { member_cache, _thread: thread, _stop: stop.drop_guard() }
    }

    /// Starts and stops Cluster actors, to match the hub cache.
    fn sync_clusters(&mut self) {
        let mut old = std::mem::take(&mut self.clusters);
        for member_cache in self.runtime.hub_cache.member_caches() {
            let running =
                old.remove(&member_cache.key).filter(|running| Arc::ptr_eq(&running.member_cache, &member_cache));
            self.clusters.insert(member_cache.key.clone(), running.unwrap_or_else(|| self.start_cluster(member_cache)));
        }
    }
}

impl Actor for FleetActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let runtime = self.runtime.clone();
        context.add_stream(notifications(runtime.hub_cache.members_changed.clone()));
        context.spawn(
            async move { runtime.leadership.watch_terms(|| runtime.hub_cache.wake_all()).await }.into_actor(self),
        );
        self.runtime.hub_cache.wake_all();
        self.sync_clusters();
    }
}

impl StreamHandler<Wake> for FleetActor {
    fn handle(&mut self, _: Wake, _: &mut Context<Self>) {
        self.sync_clusters();
    }
}

//! The Cluster actor: one member's connection, informers and Work actors.

mod connect;
mod interests;
mod report;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, rc::Rc, sync::Arc};

use actix::{Actor, AsyncContext, Context, StreamHandler, WrapFuture};
use futures::StreamExt;
use tokio::sync::{Notify, watch};
use tracing::{Instrument, Span};

use self::interests::Interests;
use crate::{
    client::ConnectionState,
    context::{MemberCache, MemberContext, MemberSnapshot, RuntimeContext},
    hub_api::{Hub, MemberSource},
    object::identity::Key,
    runtime::{Child, Role, notifications, supervise, supervise_task},
    work::{WorkEnvironment, WorkHandle},
};

/// Starts the Cluster actor on this thread.
pub(crate) fn start(runtime: Arc<RuntimeContext>, hub: Arc<dyn Hub>, member_cache: Arc<MemberCache>) -> Child {
    supervise(runtime.metrics.restarts(Role::Cluster), member_cache.key.clone(), move |_| {
        let site = MemberContext::new(runtime.clone(), hub.clone(), member_cache.clone());
        ClusterActor {
            span: tracing::info_span!("cluster", cluster = %member_cache.key),
            unsynced: Some(site.informer_context.unclaimed.subscribe()),
            work_environment: WorkEnvironment::new(site.clone()),
            site,
            connection_state: None,
            leading: false,
            works: HashMap::new(),
            interests: Interests::default(),
            report: Arc::default(),
        }
    })
}

struct ClusterActor {
    site: Rc<MemberContext>,
    work_environment: Rc<WorkEnvironment>,
    span: Span,
    /// Holds back the informers' first lists until the hub's is complete.
    unsynced: Option<watch::Receiver<()>>,
    connection_state: Option<Child>,
    leading: bool,
    works: HashMap<Key, WorkHandle>,
    interests: Interests,
    report: Arc<Notify>,
}

enum Changed {
    MemberCache,
    Interests,
    ConnectionState,
}

impl Actor for ClusterActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let member_cache = &self.site.member_cache;
        context.add_stream(notifications(member_cache.changed.clone()).map(|_| Changed::MemberCache));
        context.add_stream(notifications(member_cache.interests_changed.clone()).map(|_| Changed::Interests));
        context.add_stream(futures::stream::unfold(
            member_cache.connection_state.subscribe(),
            |mut connection_state| async {
                connection_state.changed().await.ok().map(|()| (Changed::ConnectionState, connection_state))
            },
        ));
        context.spawn(
            report::report(self.site.clone(), self.report.clone()).instrument(self.span.clone()).into_actor(self),
        );
        self.on_cache_change();
    }
}

impl StreamHandler<Changed> for ClusterActor {
    fn handle(&mut self, changed: Changed, _: &mut Context<Self>) {
        match changed {
            Changed::MemberCache => self.on_cache_change(),
            Changed::Interests => self.interests.update(&self.site),
            Changed::ConnectionState => {
                self.works.values().for_each(WorkHandle::wake);
                self.interests.update(&self.site);
                self.report.notify_one();
            }
        }
    }
}

impl ClusterActor {
    fn on_cache_change(&mut self) {
        let site = self.site.clone();
        // The hub writes from another thread. The member is read last, so that it is no older than these.
        let synced = site.runtime.hub_cache.is_synced_in(site.member_cache.key.namespace());
        let edited = site.member_cache.take_edited();
        self.follow_member(synced);
        match (self.leading, synced && site.fence.is_open()) {
            (true, true) => edited.iter().for_each(|key| self.follow_work(key)),
            (false, true) => {
                self.leading = true;
                site.member_cache.works().iter().for_each(|work| self.follow_work(&work.meta.key));
                self.report.notify_one();
            }
            (_, false) => (self.leading, self.works) = (false, HashMap::new()),
        }
        if site.member_cache.take_bundles_changed() {
            site.waiting_for_hub.take().iter().filter_map(|key| self.works.get(key)).for_each(WorkHandle::wake);
        }
        self.unsynced.take_if(|_| synced);
        if site.member().is_some_and(|member| member.meta.deleting) {
            self.report.notify_one();
        }
        for request in site.member_cache.take_snapshot_requests() {
            request.send(self.snapshot()).ok();
        }
    }

    fn follow_member(&mut self, synced: bool) {
        let member = self.site.member_cache.member();
        if member.is_none() && self.connection_state.is_none() && !synced {
            // Its Works were listed first. It is not missing until the members are listed too.
            return;
        }
        let old = self.site.member.replace(member.clone());
        let (old, new) = (old.as_deref(), member.as_deref());
        if self.connection_state.is_some() && old.map(std::ptr::from_ref) == new.map(std::ptr::from_ref) {
            return;
        }
        self.report.notify_one();
        let deletion_state = |member: &MemberSource| (member.meta.abandoned, member.meta.deleting);
        if old.map(deletion_state) != new.map(deletion_state) {
            self.works.values().for_each(WorkHandle::wake);
        }
        if self.connection_state.is_none() || old.map(|old| &old.connection_spec) != new.map(|new| &new.connection_spec)
        {
            // At once, so that no Work acts on the old link while the task for the new one waits to start.
            if let ConnectionState::Up(session) =
                self.site.member_cache.connection_state.send_replace(ConnectionState::Connecting)
            {
                session.connection.close();
            }
            let (site, span, connection_spec) =
                (self.site.clone(), self.span.clone(), new.map(|member| member.connection_spec.clone()));
            let maintain = move || connect::maintain(site.clone(), connection_spec.clone()).instrument(span.clone());
            self.connection_state = Some(supervise_task(
                self.site.runtime.metrics.restarts(Role::Cluster),
                self.site.member_cache.key.clone(),
                maintain,
            ));
        }
    }

    fn follow_work(&mut self, key: &Key) {
        match (self.site.member_cache.work(key), self.works.get(key)) {
            (None, _) => drop(self.works.remove(key)),
            (Some(work), Some(running)) if running.runs(&work) => running.wake(),
            // A new Work of the same name inherits nothing.
            (Some(work), _) => {
                drop(self.works.insert(key.clone(), WorkHandle::start(self.work_environment.clone(), &work)))
            }
        }
    }

    fn snapshot(&self) -> MemberSnapshot {
        let mut informers: Vec<_> = self.site.informers().iter().map(|informer| informer.snapshot()).collect();
        informers.sort_by(|a, b| (&a.kind, &a.api_version).cmp(&(&b.kind, &b.api_version)));
        let mut works: Vec<_> = self.works.iter().map(|(key, work)| work.snapshot(key)).collect();
        works.sort_by(|a, b| a.name.cmp(&b.name));
        let state = match self.site.connection_state() {
            ConnectionState::Connecting => "Connecting",
            ConnectionState::Up(_) => "Connected",
            ConnectionState::Down(outage) => outage.reason,
        };
        let key = &self.site.member_cache.key;
        MemberSnapshot {
            namespace: key.namespace().to_owned(),
            name: key.name().to_owned(),
            state: state.to_owned(),
            leading: self.leading,
            informers,
            works,
            actors: Vec::new(),
        }
    }
}

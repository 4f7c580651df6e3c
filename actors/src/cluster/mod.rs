//! The Cluster actor: one member's connection, informers and Work actors.

mod connect;
mod interests;
mod report;
mod start_turn;
#[cfg(test)]
mod tests;

use std::{
    collections::{HashMap, HashSet},
    rc::Rc,
    sync::Arc,
};

use actix::{Actor, AsyncContext, Context, StreamHandler, WrapFuture};
use futures::StreamExt;
use tokio::sync::{Notify, watch};
use tracing::{Instrument, Span};

use self::{interests::Interests, start_turn::StartTurn};
use crate::{
    client::ConnectionState,
    context::{MemberCache, MemberContext, MemberSnapshot, RuntimeContext},
    hub_api::{ConnectionSpec, Hub, MemberSource, WorkSource},
    object::identity::Key,
    runtime::{Child, Role, notifications, supervise, supervise_task},
    work::{WorkEnvironment, WorkHandle, answer_preview, is_reported_settled},
};

/// Starts the Cluster actor on this thread.
pub(crate) fn start(runtime: Arc<RuntimeContext>, hub: Arc<dyn Hub>, member_cache: Arc<MemberCache>) -> Child {
    supervise(runtime.metrics.restarts(Role::Cluster), member_cache.key.clone(), move |_| {
        let member_context = MemberContext::new(runtime.clone(), hub.clone(), member_cache.clone());
        ClusterActor {
            span: tracing::info_span!("cluster", cluster = %member_cache.key),
            unsynced: Some(member_context.informer_context.claims_pending.subscribe()),
            work_environment: WorkEnvironment::new(member_context.clone()),
            member_context,
            connection_manager: None,
            duty: Duty::StandingBy,
            start_turn: None,
            works: HashMap::new(),
            interests: Interests::default(),
            wake_reporter: Arc::default(),
        }
    })
}

struct ClusterActor {
    member_context: Rc<MemberContext>,
    work_environment: Rc<WorkEnvironment>,
    span: Span,
    /// Held until the hub is synced, and while the Works wait to start. While it is held, no informer starts its first list.
    unsynced: Option<watch::Receiver<()>>,
    connection_manager: Option<Child>,
    duty: Duty,
    start_turn: Option<StartTurn>,
    works: HashMap<Key, WorkHandle>,
    interests: Interests,
    /// Wakes the task that writes the member's status.
    wake_reporter: Arc<Notify>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Duty {
    StandingBy,
    /// This manager leads, but the member's Works have no actors yet. See [`start_turn`].
    WaitingToStart,
    RunningWorks,
}

enum Changed {
    MemberCache,
    Interests,
    ConnectionState,
}

impl Actor for ClusterActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let member_cache = &self.member_context.member_cache;
        context.add_stream(notifications(member_cache.changed.clone()).map(|_| Changed::MemberCache));
        context.add_stream(notifications(member_cache.interests_changed.clone()).map(|_| Changed::Interests));
        let connection_changes =
            futures::stream::unfold(member_cache.connection_state.subscribe(), |mut state| async {
                state.changed().await.ok()?;
                Some((Changed::ConnectionState, state))
            });
        context.add_stream(connection_changes);
        let reporter =
            report::report(self.member_context.clone(), self.wake_reporter.clone()).instrument(self.span.clone());
        context.spawn(reporter.into_actor(self));
        self.on_cache_change();
    }
}

impl StreamHandler<Changed> for ClusterActor {
    fn handle(&mut self, changed: Changed, _: &mut Context<Self>) {
        match changed {
            Changed::MemberCache => self.on_cache_change(),
            Changed::Interests => {
                // A subscription that follows a change of the member's settings must not use the old connection.
                self.on_cache_change();
                self.interests.update(&self.member_context);
            }
            Changed::ConnectionState => {
                self.works.values().for_each(WorkHandle::wake);
                self.interests.update(&self.member_context);
                self.wake_reporter.notify_one();
            }
        }
    }
}

impl ClusterActor {
    fn on_cache_change(&mut self) {
        let member_context = self.member_context.clone();
        // The hub writes the cache from another thread. `sync_member` reads the member after these two values, so that
        // the member is at least as new as they are.
        let synced = member_context.runtime.hub_cache.is_synced_in(member_context.member_cache.key.namespace());
        let edited = member_context.member_cache.take_edited();
        let previews = member_context.member_cache.take_preview_requests();
        let old_member = member_context.source();
        self.sync_member(synced);
        self.sync_kind_policies();
        if !synced || !member_context.fence.is_open() {
            self.duty = Duty::StandingBy;
            self.start_turn = None;
            self.works = HashMap::new();
        } else if self.duty == Duty::RunningWorks {
            edited.iter().for_each(|key| self.sync_work(key));
        } else if self.start_turn.as_ref().is_some_and(StartTurn::has_come) {
            self.start_works();
        } else if !previews.is_empty() || self.must_start_now(&edited, old_member.as_deref()) {
            self.start_turn = None;
            self.start_works();
        } else if self.duty == Duty::StandingBy {
            self.duty = Duty::WaitingToStart;
            self.start_turn = Some(StartTurn::request(member_context.clone()));
        }
        if member_context.member_cache.take_bundles_changed() {
            member_context
                .waiting_for_hub
                .take()
                .iter()
                .filter_map(|key| self.works.get(key))
                .for_each(WorkHandle::wake);
        }
        if synced && self.duty != Duty::WaitingToStart {
            self.unsynced = None;
        }
        if member_context.source().is_some_and(|member| member.meta.deleting) {
            self.wake_reporter.notify_one();
        }
        for request in member_context.member_cache.take_snapshot_requests() {
            request.send(self.snapshot()).ok();
        }
        for request in previews {
            actix::spawn(answer_preview(member_context.clone(), request).instrument(self.span.clone()));
        }
    }

    /// Whether the member must start without waiting for its turn. Each Work is checked once, and again after each change.
    fn must_start_now(&self, edited: &HashSet<Key>, old_member: Option<&MemberSource>) -> bool {
        let (member_cache, member) = (&self.member_context.member_cache, self.member_context.source());
        let is_leaving = member.as_ref().is_some_and(|member| member.meta.deleting || member.meta.abandoned);
        if is_leaving || !member_cache.subscribers().is_empty() {
            return true;
        }
        let has_member_changed =
            old_member.map(MemberSource::suspend_settings) != member.as_deref().map(MemberSource::suspend_settings);
        let works = if self.duty == Duty::StandingBy || has_member_changed {
            member_cache.works()
        } else {
            edited.iter().filter_map(|key| member_cache.work(key)).collect()
        };
        // A dependent on another member may have an edit, which waits until this Work's status has been checked.
        let has_dependent_elsewhere = |work: &WorkSource| {
            let dependents = self.member_context.runtime.hub_cache.dependents(&work.meta.key);
            dependents.iter().any(|dependent| dependent.member != work.member)
        };
        works.iter().any(|work| !is_reported_settled(&self.member_context, work) || has_dependent_elsewhere(work))
    }

    fn start_works(&mut self) {
        self.duty = Duty::RunningWorks;
        for work in self.member_context.member_cache.works() {
            self.sync_work(&work.meta.key);
        }
        self.wake_reporter.notify_one();
    }

    /// Wakes the Works that have a kind whose policy has changed.
    fn sync_kind_policies(&self) {
        let MemberContext { runtime, member_cache, kind_policies, .. } = &*self.member_context;
        let new = runtime.hub_cache.kind_policies(member_cache.key.namespace());
        let old = kind_policies.replace(new.clone());
        if Arc::ptr_eq(&old, &new) {
            return;
        }
        for work in member_cache.works() {
            let mut kinds = work.spec.readable().iter().map(|manifest| &manifest.kind).chain(&work.record.kinds);
            if kinds.any(|kind| old.version_for(kind) != new.version_for(kind)) {
                self.works.get(&work.meta.key).into_iter().for_each(WorkHandle::wake);
            }
        }
    }

    /// Acts on a change of the MemberCluster.
    fn sync_member(&mut self, synced: bool) {
        let member = self.member_context.member_cache.member();
        let has_started = self.connection_manager.is_some();
        if member.is_none() && !has_started && !synced {
            // The Works were listed before the members. The member counts as missing only once the hub is synced.
            return;
        }
        let old = self.member_context.member.replace(member.clone());
        let (old, new) = (old.as_deref(), member.as_deref());
        if has_started && old.map(std::ptr::from_ref) == new.map(std::ptr::from_ref) {
            return;
        }
        self.wake_reporter.notify_one();
        let deletion_state = |member: &MemberSource| (member.meta.abandoned, member.meta.deleting);
        if old.map(deletion_state) != new.map(deletion_state)
            || old.map(MemberSource::suspend_settings) != new.map(MemberSource::suspend_settings)
        {
            self.works.values().for_each(WorkHandle::wake);
        }
        let connection_spec = new.map(|member| &member.connection_spec);
        if !has_started || old.map(|member| &member.connection_spec) != connection_spec {
            self.reconnect(connection_spec.cloned());
        }
    }

    fn reconnect(&mut self, connection_spec: Option<ConnectionSpec>) {
        // Close the old connection now, so that no Work uses it while the new task is waiting to start.
        let old_state = self.member_context.member_cache.connection_state.send_replace(ConnectionState::Connecting);
        if let ConnectionState::Up(session) = old_state {
            session.connection.close();
        }
        let restarts = self.member_context.runtime.metrics.restarts(Role::Cluster);
        let (member_context, span) = (self.member_context.clone(), self.span.clone());
        let maintain =
            move || connect::maintain(member_context.clone(), connection_spec.clone()).instrument(span.clone());
        self.connection_manager =
            Some(supervise_task(restarts, self.member_context.member_cache.key.clone(), maintain));
    }

    /// Starts, wakes or stops the actor of one Work, to match the cache.
    fn sync_work(&mut self, key: &Key) {
        let Some(work) = self.member_context.member_cache.work(key) else {
            self.works.remove(key);
            return;
        };
        match self.works.get(key) {
            Some(running) if running.runs(&work) => running.wake(),
            // A new Work with the name of an earlier Work gets a new actor, and inherits no state.
            _ => {
                self.works.insert(key.clone(), WorkHandle::start(self.work_environment.clone(), &work));
            }
        }
    }

    fn snapshot(&self) -> MemberSnapshot {
        let mut informers: Vec<_> =
            self.member_context.informers().iter().map(|informer| informer.snapshot()).collect();
        informers.sort_by(|a, b| (&a.kind, &a.api_version).cmp(&(&b.kind, &b.api_version)));
        let mut works: Vec<_> = self.works.iter().map(|(key, work)| work.snapshot(key)).collect();
        works.sort_by(|a, b| a.name.cmp(&b.name));
        let state = match self.member_context.connection_state() {
            ConnectionState::Connecting => "Connecting",
            ConnectionState::Up(_) => "Connected",
            ConnectionState::Down(outage) => outage.reason.as_str(),
        };
        let key = &self.member_context.member_cache.key;
        MemberSnapshot {
            namespace: key.namespace().to_owned(),
            name: key.name().to_owned(),
            state: state.to_owned(),
            leading: self.duty != Duty::StandingBy,
            informers,
            works,
            actors: Vec::new(),
            controllers: self.member_context.member_cache.controllers(),
        }
    }
}

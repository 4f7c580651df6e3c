//! The Cluster actor: one member's connection, informers and Work actors.

mod connect;
mod directory;
mod interests;
mod report;
mod roster;
mod site;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, rc::Rc, sync::Arc};

use actix::{Actor, AsyncContext, Context, StreamHandler, WrapFuture};
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use tracing::{Instrument, Span};

pub(crate) use connect::NOT_FOUND;
pub(crate) use directory::{Bundles, Directory};
pub(crate) use roster::Roster;
pub(crate) use site::{Core, Settings, Site};

use self::interests::Interests;
use crate::{
    boundary::{Hub, MemberSource},
    client::Link,
    informer::InformerSnapshot,
    rules::identity::Key,
    runtime::{Child, Role, notifications, supervise, supervise_task},
    work::{WorkHandle, WorkSnapshot},
};

/// One Cluster actor and its children, without any object's content.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct MemberSnapshot {
    /// The hub namespace.
    pub namespace: String,
    /// The member's name.
    pub name: String,
    /// `Connecting`, `Connected`, or the reason why it is not.
    pub state: String,
    /// Whether this process runs its Works.
    pub leading: bool,
    /// Its informers, by kind.
    pub informers: Vec<InformerSnapshot>,
    /// Its Work actors, by name.
    pub works: Vec<WorkSnapshot>,
    /// The embedder's own actors, in the order in which they were given.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub actors: Vec<ActorSnapshot>,
}

/// One actor from [`FleetBuilder::member_actor`](crate::FleetBuilder::member_actor).
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ActorSnapshot {
    /// The name that it was given.
    pub name: String,
    /// `Running`, `Restarting` after a panic, or `Stopped` by itself.
    pub state: String,
    /// How often it has panicked on this member.
    pub panics: u64,
}

/// Starts the Cluster actor on this thread.
pub(crate) fn start(core: Arc<Core>, hub: Arc<dyn Hub>, roster: Arc<Roster>) -> Child {
    supervise(core.metrics.restarts(Role::Cluster), roster.key.clone(), move |_| {
        let site = Site::new(core.clone(), hub.clone(), roster.clone());
        ClusterActor {
            span: tracing::info_span!("cluster", cluster = %roster.key),
            unsynced: Some(site.around.unclaimed.subscribe()),
            site,
            link: None,
            leading: false,
            works: HashMap::new(),
            interests: Interests::default(),
            report: Arc::default(),
        }
    })
}

struct ClusterActor {
    site: Rc<Site>,
    span: Span,
    /// Holds back the informers' first lists until the hub's is complete.
    unsynced: Option<watch::Receiver<()>>,
    link: Option<Child>,
    leading: bool,
    works: HashMap<Key, WorkHandle>,
    interests: Interests,
    report: Arc<Notify>,
}

enum Changed {
    Roster,
    Interests,
    Link,
}

impl Actor for ClusterActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let roster = &self.site.roster;
        context.add_stream(notifications(roster.changed.clone()).map(|_| Changed::Roster));
        context.add_stream(notifications(roster.interests_changed.clone()).map(|_| Changed::Interests));
        context.add_stream(futures::stream::unfold(roster.link.subscribe(), |mut link| async {
            link.changed().await.ok().map(|()| (Changed::Link, link))
        }));
        context.spawn(
            report::report(self.site.clone(), self.report.clone()).instrument(self.span.clone()).into_actor(self),
        );
        self.on_roster();
    }
}

impl StreamHandler<Changed> for ClusterActor {
    fn handle(&mut self, changed: Changed, _: &mut Context<Self>) {
        match changed {
            Changed::Roster => self.on_roster(),
            Changed::Interests => self.interests.update(&self.site),
            Changed::Link => {
                self.works.values().for_each(WorkHandle::wake);
                self.interests.update(&self.site);
                self.report.notify_one();
            }
        }
    }
}

impl ClusterActor {
    fn on_roster(&mut self) {
        let site = self.site.clone();
        // The hub writes from another thread. The member is read last, so that it is no older than these.
        let synced = site.core.directory.is_synced_in(site.roster.key.namespace());
        let edited = site.roster.take_edited();
        self.follow_member(synced);
        match (self.leading, synced && site.gate.is_open()) {
            (true, true) => edited.iter().for_each(|key| self.follow_work(key)),
            (false, true) => {
                self.leading = true;
                site.roster.works().iter().for_each(|work| self.follow_work(&work.record.key));
                self.report.notify_one();
            }
            (_, false) => (self.leading, self.works) = (false, HashMap::new()),
        }
        if site.roster.take_bundles_changed() {
            site.waiting_for_hub.take().iter().filter_map(|key| self.works.get(key)).for_each(WorkHandle::wake);
        }
        self.unsynced.take_if(|_| synced);
        if site.member().is_some_and(|member| member.record.deleting) {
            self.report.notify_one();
        }
        for request in site.roster.take_snapshot_requests() {
            request.send(self.snapshot()).ok();
        }
    }

    fn follow_member(&mut self, synced: bool) {
        let member = self.site.roster.member();
        if member.is_none() && self.link.is_none() && !synced {
            // Its Works were listed first. It is not missing until the members are listed too.
            return;
        }
        let old = self.site.member.replace(member.clone());
        let (old, new) = (old.as_deref(), member.as_deref());
        if self.link.is_some() && old.map(std::ptr::from_ref) == new.map(std::ptr::from_ref) {
            return;
        }
        self.report.notify_one();
        let fate = |member: &MemberSource| (member.record.abandoned, member.record.deleting);
        if old.map(fate) != new.map(fate) {
            self.works.values().for_each(WorkHandle::wake);
        }
        if self.link.is_none() || old.map(|old| &old.reach) != new.map(|new| &new.reach) {
            // At once, so that no Work acts on the old link while the task for the new one waits to start.
            if let Link::Up(session) = self.site.roster.link.send_replace(Link::Connecting) {
                session.connection.close();
            }
            let (site, span, reach) = (self.site.clone(), self.span.clone(), new.map(|member| member.reach.clone()));
            let maintain = move || connect::maintain(site.clone(), reach.clone()).instrument(span.clone());
            self.link = Some(supervise_task(
                self.site.core.metrics.restarts(Role::Cluster),
                self.site.roster.key.clone(),
                maintain,
            ));
        }
    }

    fn follow_work(&mut self, key: &Key) {
        match (self.site.roster.work(key), self.works.get(key)) {
            (None, _) => drop(self.works.remove(key)),
            (Some(work), Some(running)) if running.runs(&work) => running.wake(),
            // A new Work of the same name inherits nothing.
            (Some(work), _) => drop(self.works.insert(key.clone(), WorkHandle::start(self.site.clone(), &work))),
        }
    }

    fn snapshot(&self) -> MemberSnapshot {
        let mut informers: Vec<_> = self.site.informers().iter().map(|informer| informer.snapshot()).collect();
        informers.sort_by(|a, b| (&a.kind, &a.api_version).cmp(&(&b.kind, &b.api_version)));
        let mut works: Vec<_> = self.works.iter().map(|(key, work)| work.snapshot(key)).collect();
        works.sort_by(|a, b| a.name.cmp(&b.name));
        let state = match self.site.link() {
            Link::Connecting => "Connecting",
            Link::Up(_) => "Connected",
            Link::Down(outage) => outage.reason,
        };
        let key = &self.site.roster.key;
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

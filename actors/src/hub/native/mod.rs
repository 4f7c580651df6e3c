//! The hub of Fleetcast's own resources.

mod members;
mod payload;
mod payload_collector;
mod set_templates;
mod teardown;
mod work_sets;
mod works;

use std::{cell::RefCell, collections::BTreeSet, sync::Arc};

use futures::{
    FutureExt,
    future::{LocalBoxFuture, join_all},
};
use tokio::sync::Notify;

use self::{
    members::Members, payload_collector::PayloadCollector, set_templates::SetTemplates, teardown::Janitor,
    work_sets::WorkSets, works::Works,
};
use super::{
    Adapter, HubConfig, Started,
    api_server::ApiServer,
    secrets::watch_secrets,
    watch::{Sighting, Watch},
};
use crate::{
    api::{FINALIZER, MemberCluster, MemberClusterStatus, Work, WorkSet, WorkStatus},
    boundary::{Hub, HubFuture, MemberSource, Publication, Publisher, WorkSource},
    client::{Allowances, ConnectError, Resource},
    cluster::{Bundles, Core},
    rules::{notices::Notice, record::WorkRecord},
    runtime::{Role, supervise_task},
};

/// A hub that serves Fleetcast's CRDs, which [`api::crds`](crate::api::crds) gives.
///
/// Members' kubeconfigs come from Secrets that tenants write. So they may hold only an https server and inline
/// credentials, unless you allow more here.
#[derive(Clone)]
#[must_use]
pub struct NativeHub {
    config: kube::Config,
    namespaces: BTreeSet<String>,
    allowances: Allowances,
}

impl NativeHub {
    /// The hub that `config` reaches, in all its namespaces.
    pub fn new(config: kube::Config) -> Self {
        Self { config, namespaces: BTreeSet::new(), allowances: Allowances::default() }
    }

    /// Serves only these hub namespaces, and needs rights only there. None at all means every namespace.
    pub fn namespaces(self, namespaces: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { namespaces: namespaces.into_iter().map(Into::into).collect(), ..self }
    }

    /// Lets a member's kubeconfig run an exec plugin. Whoever can write such a Secret can then run code in this process's place.
    pub fn allow_exec_plugins(mut self, allow: bool) -> Self {
        self.allowances.exec = allow;
        self
    }

    /// Lets a member's kubeconfig name a proxy.
    pub fn allow_proxy(mut self, allow: bool) -> Self {
        self.allowances.proxy = allow;
        self
    }

    /// Lets a member's kubeconfig skip the check of its server's certificate.
    pub fn allow_insecure_tls(mut self, allow: bool) -> Self {
        self.allowances.insecure = allow;
        self
    }
}

impl From<NativeHub> for HubConfig {
    fn from(hub: NativeHub) -> Self {
        Self(Box::new(hub))
    }
}

impl Adapter for NativeHub {
    fn start(self: Box<Self>, core: Arc<Core>) -> LocalBoxFuture<'static, Result<Started, ConnectError>> {
        Box::pin(async move {
            let everywhere = self.namespaces.is_empty() || self.namespaces.contains("");
            let native = Arc::new(Native {
                server: ApiServer::open(self.config, &core).await?,
                scopes: if everywhere { vec![String::new()] } else { self.namespaces.into_iter().collect() },
                allowances: self.allowances,
                works: Resource::of::<Work>(true),
                members: Resource::of::<MemberCluster>(true),
                work_sets: Resource::of::<WorkSet>(true),
                core,
            });
            let (hub, restarts) = (native.clone(), native.core.metrics.restarts(Role::Hub));
            Ok(Started { hub, children: vec![supervise_task(restarts, "hub", move || native.clone().feed())] })
        })
    }
}

struct Native {
    core: Arc<Core>,
    server: ApiServer,
    /// The namespaces to watch. The empty one stands for all.
    scopes: Vec<String>,
    allowances: Allowances,
    works: Resource,
    members: Resource,
    work_sets: Resource,
}

impl Native {
    /// Watches the hub, and keeps the directory up to date.
    async fn feed(self: Arc<Self>) {
        let (connection, directory) = (&self.server.connection, &self.core.directory);
        self.scopes.iter().for_each(|scope| directory.begin_list(scope, Bundles::WorkSets));
        let janitor = Janitor::new(&self);
        let (members, works) = (Members::new(&self, &janitor), Works::new(&self, &janitor));
        let sets = WorkSets::new(&self, &janitor, &works);
        let templates = SetTemplates::new(&self, &works);
        let collector = PayloadCollector::new(&self);

        let unlisted = RefCell::new(
            self.scopes.iter().flat_map(|scope| [(scope, "members"), (scope, "works")]).collect::<BTreeSet<_>>(),
        );
        let listed = |scope, resource| {
            let mut unlisted = unlisted.borrow_mut();
            if unlisted.remove(&(scope, resource)) && !unlisted.iter().any(|(other, _)| *other == scope) {
                tracing::info!(namespace = scope, "synced with the hub");
                directory.set_synced(scope, unlisted.is_empty());
            }
        };
        let follow = async |scope| {
            let watch =
                |resource| Watch { connection, resource, namespace: String::as_str(scope), metadata_only: false };
            let known_members = directory.rosters().into_iter().map(|roster| roster.key.clone());
            let works_listed = Notify::new();
            tokio::join!(
                watch(&self.members).run(known_members, |sighting| match sighting {
                    Sighting::Present(key, metadata, json) => {
                        members.put(key.clone(), &metadata, json);
                        sets.wake_beside(&key);
                    }
                    Sighting::Gone(key) => {
                        members.remove(&key);
                        sets.wake_beside(&key);
                    }
                    Sighting::Listed => listed(scope, "members"),
                }),
                watch(&self.works).run_for_bundles((directory, Bundles::Works), directory.work_keys(), |sighting| {
                    match sighting {
                        Sighting::Present(key, metadata, json) => {
                            works.put(key.clone(), &metadata, json);
                            sets.note_work(&key, &metadata, json);
                        }
                        Sighting::Gone(key) => {
                            works.remove(&key);
                            sets.forget_work(&key);
                        }
                        Sighting::Listed => {
                            listed(scope, "works");
                            works_listed.notify_one();
                        }
                    }
                }),
                // Before the Works are listed, a set would take its own for missing.
                works_listed.notified().then(|()| self.follow_sets(watch(&self.work_sets), &sets, &templates)),
                watch_secrets(connection, scope, |secret, metadata| {
                    members.secrets.on_change(secret, metadata);
                    works.payloads.on_change(secret, metadata);
                    collector.on_change(secret, metadata);
                }),
            );
        };
        tokio::join!(
            join_all(self.scopes.iter().map(&follow)),
            members.secrets.keep_current(connection, |member| members.refresh(member)),
            works.payloads.keep_current(connection, |user| {
                collector.on_use(&works.payloads.named_by(user));
                works.refresh(user);
                sets.refresh(user);
                templates.refresh(user);
            }),
            sets.follow_leadership(),
            janitor.run(),
            collector.run(|secret| works.payloads.is_named(secret)),
        );
    }

    /// Runs for ever.
    async fn follow_sets(&self, watch: Watch<'_>, sets: &WorkSets<'_>, templates: &SetTemplates<'_>) {
        let directory = &self.core.directory;
        let receive = |sighting: Sighting| match sighting {
            Sighting::Present(key, metadata, json) => {
                // First, so that the Works of a set know what it lists before it changes any of them.
                templates.put(&key, &metadata, json);
                sets.put(key, &metadata, json);
            }
            Sighting::Gone(key) => {
                templates.remove(&key);
                sets.remove(&key);
            }
            Sighting::Listed => {}
        };
        watch.run_for_bundles((directory, Bundles::WorkSets), directory.work_sets(), receive).await;
    }
}

impl Hub for Native {
    fn record_intent<'a>(&'a self, work: &'a WorkSource, record: &'a WorkRecord) -> HubFuture<'a, u64> {
        Box::pin(async move {
            let writer = self.server.writer(work.record.key.namespace());
            writer.hold(&self.works, &work.record, FINALIZER, Some(record)).await
        })
    }

    fn publish_status<'a>(&'a self, work: &'a WorkSource, status: WorkStatus, by: Publisher<'a>) -> Publication<'a> {
        Box::pin(by.publish_work(work, status, async |status| {
            self.server.writer(work.record.key.namespace()).write_status(&self.works, &work.record, status).await
        }))
    }

    fn announce<'a>(&'a self, work: &'a WorkSource, notice: &'a Notice) -> HubFuture<'a, ()> {
        async move { self.server.writer(work.record.key.namespace()).announce(&self.works, &work.record, notice).await }
            .boxed()
    }

    fn is_current<'a>(&'a self, work: &'a WorkSource) -> HubFuture<'a, bool> {
        self.server.is_current(&self.works, &work.record).boxed()
    }

    fn is_torn_down<'a>(&'a self, work: &'a WorkSource) -> HubFuture<'a, bool> {
        async move { Ok(self.is_torn_down(&self.works, work.record.key.namespace()).await?) }.boxed()
    }

    fn store_orphan_request<'a>(&'a self, work: &'a WorkSource) -> HubFuture<'a, ()> {
        Box::pin(async move {
            let writer = self.server.writer(work.record.key.namespace());
            writer.store_orphan_request(&self.works, &work.record).await.map(drop)
        })
    }

    fn release_work<'a>(&'a self, work: &'a WorkSource) -> HubFuture<'a, ()> {
        async move { self.server.writer(work.record.key.namespace()).release(&self.works, &work.record, FINALIZER).await }.boxed()
    }

    fn hold_member<'a>(&'a self, member: &'a MemberSource) -> HubFuture<'a, u64> {
        async move {
            self.server.writer(member.record.key.namespace()).hold(&self.members, &member.record, FINALIZER, None).await
        }
        .boxed()
    }

    fn write_member_status<'a>(
        &'a self,
        member: &'a MemberSource,
        status: &'a MemberClusterStatus,
    ) -> HubFuture<'a, u64> {
        async move {
            self.server.writer(member.record.key.namespace()).write_status(&self.members, &member.record, status).await
        }
        .boxed()
    }

    fn release_member<'a>(&'a self, member: &'a MemberSource) -> HubFuture<'a, ()> {
        async move {
            self.server.writer(member.record.key.namespace()).release(&self.members, &member.record, FINALIZER).await
        }
        .boxed()
    }
}

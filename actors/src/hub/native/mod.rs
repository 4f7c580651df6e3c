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
    members::Members, payload_collector::PayloadCollector, set_templates::SetTemplates, teardown::FinalizerSweeper,
    work_sets::WorkSets, works::Works,
};
use super::{
    Adapter, HubConfig, Started,
    api_server::ApiServer,
    secrets::watch_secrets,
    watch::{Watch, WatchEvent},
};
use crate::{
    api::{FINALIZER, MemberCluster, MemberClusterStatus, Work, WorkSet, WorkStatus},
    client::{Allowances, ConnectError, Resource},
    context::{Bundles, RuntimeContext},
    hub_api::{Hub, HubFuture, MemberSource, Publication, Publisher, WorkRecord, WorkSource},
    rules::status::events::EventRecord,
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
    fn start(self: Box<Self>, runtime: Arc<RuntimeContext>) -> LocalBoxFuture<'static, Result<Started, ConnectError>> {
        Box::pin(async move {
            let everywhere = self.namespaces.is_empty() || self.namespaces.contains("");
            let native = Arc::new(Native {
                server: ApiServer::open(self.config, &runtime).await?,
                scopes: if everywhere { vec![String::new()] } else { self.namespaces.into_iter().collect() },
                allowances: self.allowances,
                works: Resource::of::<Work>(true),
                members: Resource::of::<MemberCluster>(true),
                work_sets: Resource::of::<WorkSet>(true),
                runtime,
            });
            let (hub, restarts) = (native.clone(), native.runtime.metrics.restarts(Role::Hub));
            Ok(Started { hub, children: vec![supervise_task(restarts, "hub", move || native.clone().feed())] })
        })
    }
}

struct Native {
    runtime: Arc<RuntimeContext>,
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
        let (connection, hub_cache) = (&self.server.connection, &self.runtime.hub_cache);
        self.scopes.iter().for_each(|scope| hub_cache.begin_list(scope, Bundles::WorkSets));
        let sweeper = FinalizerSweeper::new(&self);
        let (members, works) = (Members::new(&self, &sweeper), Works::new(&self, &sweeper));
        let sets = WorkSets::new(&self, &sweeper, &works);
        let templates = SetTemplates::new(&self, &works);
        let collector = PayloadCollector::new(&self);

        let unlisted = RefCell::new(
            self.scopes.iter().flat_map(|scope| [(scope, "members"), (scope, "works")]).collect::<BTreeSet<_>>(),
        );
        let listed = |scope, resource| {
            let mut unlisted = unlisted.borrow_mut();
            if unlisted.remove(&(scope, resource)) && !unlisted.iter().any(|(other, _)| *other == scope) {
                tracing::info!(namespace = scope, "synced with the hub");
                hub_cache.set_synced(scope, unlisted.is_empty());
            }
        };
        let follow = async |scope| {
            let watch =
                |resource| Watch { connection, resource, namespace: String::as_str(scope), metadata_only: false };
            let known_members = hub_cache.member_caches().into_iter().map(|member_cache| member_cache.key.clone());
            let works_listed = Notify::new();
            tokio::join!(
                watch(&self.members).run(known_members, |event| match event {
                    WatchEvent::Present(key, metadata, json) => {
                        members.put(key.clone(), &metadata, json);
                        sets.wake_beside(&key);
                    }
                    WatchEvent::Gone(key) => {
                        members.remove(&key);
                        sets.wake_beside(&key);
                    }
                    WatchEvent::Listed => listed(scope, "members"),
                }),
                watch(&self.works).run_for_bundles((hub_cache, Bundles::Works), hub_cache.work_keys(), |event| {
                    match event {
                        WatchEvent::Present(key, metadata, json) => {
                            works.put(key.clone(), &metadata, json);
                            sets.note_work(&key, &metadata, json);
                        }
                        WatchEvent::Gone(key) => {
                            works.remove(&key);
                            sets.forget_work(&key);
                        }
                        WatchEvent::Listed => {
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
            sweeper.run(),
            collector.run(|secret| works.payloads.is_named(secret)),
        );
    }

    /// Runs for ever.
    async fn follow_sets(&self, watch: Watch<'_>, sets: &WorkSets<'_>, templates: &SetTemplates<'_>) {
        let hub_cache = &self.runtime.hub_cache;
        let receive = |event: WatchEvent| match event {
            WatchEvent::Present(key, metadata, json) => {
                // First, so that the Works of a set know what it lists before it changes any of them.
                templates.put(&key, &metadata, json);
                sets.put(key, &metadata, json);
            }
            WatchEvent::Gone(key) => {
                templates.remove(&key);
                sets.remove(&key);
            }
            WatchEvent::Listed => {}
        };
        watch.run_for_bundles((hub_cache, Bundles::WorkSets), hub_cache.work_sets(), receive).await;
    }
}

impl Hub for Native {
    fn store_record<'a>(&'a self, work: &'a WorkSource, record: &'a WorkRecord) -> HubFuture<'a, u64> {
        Box::pin(async move {
            let writer = self.server.writer(work.meta.key.namespace());
            writer.hold(&self.works, &work.meta, FINALIZER, Some(record)).await
        })
    }

    fn publish_status<'a>(&'a self, work: &'a WorkSource, status: WorkStatus, by: Publisher<'a>) -> Publication<'a> {
        Box::pin(by.publish_work(work, status, async |status| {
            self.server.writer(work.meta.key.namespace()).write_status(&self.works, &work.meta, status).await
        }))
    }

    fn announce<'a>(&'a self, work: &'a WorkSource, event: &'a EventRecord) -> HubFuture<'a, ()> {
        async move { self.server.writer(work.meta.key.namespace()).announce(&self.works, &work.meta, event).await }
            .boxed()
    }

    fn is_current<'a>(&'a self, work: &'a WorkSource) -> HubFuture<'a, bool> {
        self.server.is_current(&self.works, &work.meta).boxed()
    }

    fn is_torn_down<'a>(&'a self, work: &'a WorkSource) -> HubFuture<'a, bool> {
        async move { Ok(self.is_torn_down(&self.works, work.meta.key.namespace()).await?) }.boxed()
    }

    fn store_orphan_request<'a>(&'a self, work: &'a WorkSource) -> HubFuture<'a, ()> {
        Box::pin(async move {
            let writer = self.server.writer(work.meta.key.namespace());
            writer.store_orphan_request(&self.works, &work.meta).await.map(drop)
        })
    }

    fn remove_finalizer<'a>(&'a self, work: &'a WorkSource) -> HubFuture<'a, ()> {
        async move { self.server.writer(work.meta.key.namespace()).release(&self.works, &work.meta, FINALIZER).await }
            .boxed()
    }

    fn add_member_finalizer<'a>(&'a self, member: &'a MemberSource) -> HubFuture<'a, u64> {
        async move {
            self.server.writer(member.meta.key.namespace()).hold(&self.members, &member.meta, FINALIZER, None).await
        }
        .boxed()
    }

    fn write_member_status<'a>(
        &'a self,
        member: &'a MemberSource,
        status: &'a MemberClusterStatus,
    ) -> HubFuture<'a, u64> {
        async move {
            self.server.writer(member.meta.key.namespace()).write_status(&self.members, &member.meta, status).await
        }
        .boxed()
    }

    fn remove_member_finalizer<'a>(&'a self, member: &'a MemberSource) -> HubFuture<'a, ()> {
        async move {
            self.server.writer(member.meta.key.namespace()).release(&self.members, &member.meta, FINALIZER).await
        }
        .boxed()
    }
}

//! The hub whose API server has Fleetcast's own CRDs.

mod computed_names;
mod kind_policies;
mod members;
mod payload;
mod payload_collector;
mod payload_user;
mod preview;
mod previews;
mod revisions;
mod set_client;
mod set_templates;
mod teardown;
mod unused_leases;
mod values;
mod work_sets;
mod works;

use std::{cell::RefCell, collections::BTreeSet, sync::Arc};

use futures::{
    FutureExt,
    future::{LocalBoxFuture, join_all},
};
use tokio::sync::Notify;

use self::{
    kind_policies::Policies, members::Members, payload_collector::PayloadCollector, previews::Previews,
    set_templates::SetTemplates, teardown::FinalizerSweeper, work_sets::WorkSets, works::Works,
};
use super::{
    Adapter, HubConfig, Started,
    api_server::{ApiServer, Stored},
    secrets::watch_secrets,
    watch::{Watch, WatchEvent},
};
use crate::{
    api::{FINALIZER, KindPolicy, MemberCluster, MemberClusterStatus, Preview, Work, WorkSet, WorkStatus},
    client::{Allowances, ConnectError, Resource},
    context::{Bundles, RuntimeContext},
    hub_api::{Hub, HubFuture, MemberSource, Publication, Published, Publisher, WorkRecord, WorkSource},
    rules::status::events::EventRecord,
    runtime::{Role, supervise_task},
};

/// A hub that serves Fleetcast's CRDs, which [`api::crds`](crate::api::crds) gives.
///
/// Members' kubeconfigs come from Secrets that tenants write. So a kubeconfig may hold only an https server and inline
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

    /// Serves only these hub namespaces, and needs rights only there. An empty list means all namespaces.
    pub fn namespaces(self, namespaces: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { namespaces: namespaces.into_iter().map(Into::into).collect(), ..self }
    }

    /// Lets a member's kubeconfig run an exec plugin. Whoever can write such a Secret can then run code with this
    /// process's rights.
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
                namespaces: if everywhere { vec![String::new()] } else { self.namespaces.into_iter().collect() },
                allowances: self.allowances,
                works: Resource::of::<Work>(true),
                members: Resource::of::<MemberCluster>(true),
                work_sets: Resource::of::<WorkSet>(true),
                kind_policies: Resource::of::<KindPolicy>(true),
                previews: Resource::of::<Preview>(true),
                runtime,
            });
            let (hub, restarts) = (native.clone(), native.runtime.metrics.restarts(Role::Hub));
            Ok(Started { hub, children: vec![supervise_task(restarts, "hub", move || native.clone().watch_hub())] })
        })
    }
}

struct Native {
    runtime: Arc<RuntimeContext>,
    server: ApiServer,
    /// The namespaces to watch. "" is a cluster-wide watch. If it is present, it is the only item.
    namespaces: Vec<String>,
    allowances: Allowances,
    works: Resource,
    members: Resource,
    work_sets: Resource,
    kind_policies: Resource,
    previews: Resource,
}

impl Native {
    /// Watches the hub, and keeps the hub cache up to date.
    async fn watch_hub(self: Arc<Self>) {
        let (connection, hub_cache) = (&self.server.connection, &self.runtime.hub_cache);
        for namespace in &self.namespaces {
            hub_cache.begin_list(namespace, Bundles::WorkSets);
        }
        let sweeper = FinalizerSweeper::new(&self);
        let (members, works) = (Members::new(&self, &sweeper), Works::new(&self, &sweeper));
        let sets = WorkSets::new(&self, &sweeper, &works);
        let templates = SetTemplates::new(&self, &works);
        let (collector, policies) = (PayloadCollector::new(&self), Policies::new(&self));
        let previews = Previews::new(&self, &works, &sets);

        let unlisted = RefCell::new(
            self.namespaces
                .iter()
                .flat_map(|namespace| ["members", "works", "policies"].map(|resource| (namespace, resource)))
                .collect::<BTreeSet<_>>(),
        );
        let listed = |namespace, resource| {
            let mut unlisted = unlisted.borrow_mut();
            let is_first_list = unlisted.remove(&(namespace, resource));
            if is_first_list && !unlisted.iter().any(|(other, _)| *other == namespace) {
                tracing::info!(namespace, "synced with the hub");
                hub_cache.set_synced(namespace, unlisted.is_empty());
            }
        };
        let watch_namespace = async |namespace| {
            let watch = |resource| Watch {
                connection,
                resource,
                namespace: String::as_str(namespace),
                metadata_only: false,
                labels: Default::default(),
            };
            let known_members = hub_cache.member_caches().into_iter().map(|member_cache| member_cache.key.clone());
            let works_listed = Notify::new();
            tokio::join!(
                watch(&self.members).run(known_members, |event| match event {
                    WatchEvent::Present(key, metadata, watched) => {
                        if members.put(key.clone(), &metadata, watched) {
                            works.refresh_member(&key);
                            sets.note_new_values(&key);
                        }
                        sets.wake_sets_of_member(&key);
                    }
                    WatchEvent::Gone(key, _) => {
                        members.remove(&key);
                        sets.wake_sets_of_member(&key);
                    }
                    WatchEvent::Listed => listed(namespace, "members"),
                }),
                watch(&self.works).run_for_bundles(hub_cache, Bundles::Works, hub_cache.work_keys(), |event| {
                    match event {
                        WatchEvent::Present(key, metadata, watched) => {
                            let stored = Stored::read(key, &metadata, watched, FINALIZER);
                            let new_spec = works.put(&stored, &metadata);
                            sets.put_work(&stored, &metadata, watched.json, new_spec);
                        }
                        WatchEvent::Gone(key, last) => {
                            works.remove(&key, last.as_ref());
                            sets.remove_work(&key);
                        }
                        WatchEvent::Listed => {
                            listed(namespace, "works");
                            works_listed.notify_one();
                        }
                    }
                }),
                // No Work runs before this list, since another rule could call its objects Ready.
                policies.watch(watch(&self.kind_policies), || listed(namespace, "policies")),
                // The WorkSets are watched only after the Works are listed. Otherwise a set would think that its Works
                // are missing.
                works_listed.notified().then(|()| self.watch_sets(watch(&self.work_sets), &sets, &templates)),
                previews.watch(watch(&self.previews)),
                watch_secrets(connection, namespace, |secret, metadata| {
                    members.secrets.on_change(secret, metadata);
                    works.payloads.on_change(secret, metadata);
                    works.values.0.on_change(secret, metadata);
                    collector.on_change(secret, metadata);
                }),
            );
        };
        tokio::join!(
            join_all(self.namespaces.iter().map(&watch_namespace)),
            members.secrets.keep_current(connection, |member| members.refresh(member)),
            works.payloads.keep_current(connection, |user| {
                collector.on_use(&works.payloads.named_by(user));
                works.refresh(user);
                sets.refresh(user);
                templates.refresh(user);
            }),
            works.values.0.keep_current(connection, |user| {
                works.refresh(user);
                sets.note_new_secret_values(user);
            }),
            works.render_queued(),
            sets.follow_leadership(),
            policies.run(),
            previews.run(),
            self.mark_unused_leases(),
            sweeper.run(),
            collector.run(|secret| works.payloads.is_named(secret) || sets.keeps(secret)),
        );
    }

    /// Runs for ever.
    async fn watch_sets(&self, watch: Watch<'_>, sets: &WorkSets<'_>, templates: &SetTemplates<'_>) {
        let hub_cache = &self.runtime.hub_cache;
        let receive = |event: WatchEvent| match event {
            WatchEvent::Present(key, metadata, watched) => {
                // The template comes first. The Works must know what the set lists before the set changes any of them.
                templates.put(&key, &metadata, watched);
                sets.put(key, &metadata, watched);
            }
            WatchEvent::Gone(key, _) => {
                templates.remove(&key);
                sets.remove(&key);
            }
            WatchEvent::Listed => {}
        };
        watch.run_for_bundles(hub_cache, Bundles::WorkSets, hub_cache.work_sets(), receive).await;
    }
}

impl Hub for Native {
    fn store_record<'a>(&'a self, work: &'a WorkSource, record: &'a WorkRecord) -> HubFuture<'a, u64> {
        Box::pin(async move {
            let writer = self.server.writer(work.meta.key.namespace());
            writer.add_finalizer(&self.works, &work.meta, FINALIZER, Some(record)).await
        })
    }

    fn publish_status<'a>(&'a self, work: &'a WorkSource, status: WorkStatus, by: Publisher<'a>) -> Publication<'a> {
        if work.meta.is_gone {
            return Box::pin(async { Ok(Published::Unchanged) });
        }
        Box::pin(by.publish_work(work, status, async |write| {
            self.server.writer(work.meta.key.namespace()).publish(&self.works, &work.meta, write).await
        }))
    }

    fn record_event<'a>(&'a self, work: &'a WorkSource, event: &'a EventRecord) -> HubFuture<'a, ()> {
        async move { self.server.writer(work.meta.key.namespace()).record_event(&self.works, &work.meta, event).await }
            .boxed()
    }

    fn is_current<'a>(&'a self, work: &'a WorkSource) -> HubFuture<'a, bool> {
        async move { Ok(work.meta.is_gone || self.server.is_current(&self.works, &work.meta).await?) }.boxed()
    }

    fn is_member_current<'a>(&'a self, member: &'a MemberSource) -> HubFuture<'a, bool> {
        self.server.is_listed_as_current(&self.members, &member.meta).boxed()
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
        async move {
            if work.meta.is_gone {
                self.runtime.hub_cache.remove_gone_work(&work.meta.key);
                return Ok(());
            }
            self.server.writer(work.meta.key.namespace()).remove_finalizer(&self.works, &work.meta, FINALIZER).await
        }
        .boxed()
    }

    fn add_member_finalizer<'a>(&'a self, member: &'a MemberSource) -> HubFuture<'a, u64> {
        async move {
            self.server
                .writer(member.meta.key.namespace())
                .add_finalizer(&self.members, &member.meta, FINALIZER, None)
                .await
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
            self.server
                .writer(member.meta.key.namespace())
                .remove_finalizer(&self.members, &member.meta, FINALIZER)
                .await
        }
        .boxed()
    }
}

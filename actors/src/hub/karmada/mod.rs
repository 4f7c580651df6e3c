//! The hub of an existing Karmada installation. Fleetcast replaces Karmada's `execution` and `workStatus` controllers.

pub(crate) mod check;
mod dialect;
mod interpreters;
mod marks;
mod members;
mod overwritten;
mod reflect;
mod retain;
mod status;
mod work_state;
mod works;

use std::{cell::RefCell, collections::HashSet, path::Path, sync::Arc};

use futures::{
    FutureExt,
    future::{LocalBoxFuture, ok},
};
use parking_lot::Mutex;
use serde_json::{Value, json};

pub use self::interpreters::InterpreterFolderError;
use self::{
    dialect::KarmadaDialect,
    interpreters::{Customization, Interpreters, Source, read_folder},
    marks::{KarmadaMarks, TEMPLATE_UID},
    members::Members,
    status::{SYNC_FAILED, SYNC_SUCCEEDED, Status},
    works::Works,
};
use super::{
    Adapter, HubConfig, ReadState, Started,
    api_server::{ApiServer, Writer},
    secrets::watch_secrets,
    watch::{Watch, WatchEvent},
};
use crate::{
    api::{MemberClusterStatus, WorkStatus},
    client::{Call, ConnectError, Resource},
    context::{Bundles, RuntimeContext},
    hub_api::{Hub, HubError, HubFuture, MemberSource, Publication, Publisher, StatusWrite, WorkRecord, WorkSource},
    object::identity::Key,
    rules::{policy::Policy, status::events::EventRecord},
    runtime::{Role, error_chain, supervise_task},
};

const FINALIZER: &str = "karmada.io/execution-controller";
const INTERPRETER_NOT_RUN: &str = "InterpreterNotRun";

/// All members count as being in this one namespace, so that one Lease covers them.
const SYSTEM_NAMESPACE: &str = "karmada-system";

/// A Karmada API server, whose `execution` and `workStatus` controllers are switched off.
///
/// The members are Karmada's Clusters in Push mode, and only the Works for those Clusters run. Karmada's
/// interpreters for retention, status and health are run, and their Lua scripts need the feature `lua`.
/// [`KindRules`](crate::KindRules) come before their rules for status and health.
///
/// In [standby](crate::FleetBuilder::standby), the namespace to lead is `karmada-system`.
#[derive(Clone)]
#[must_use]
pub struct KarmadaHub {
    config: kube::Config,
    bundled: Vec<Customization>,
}

impl KarmadaHub {
    /// The Karmada API server that `config` reaches.
    pub fn new(config: kube::Config) -> Self {
        Self { config, bundled: Vec::new() }
    }

    /// Reads the customizations that are compiled into Karmada from `folder`, and from the folders below it. Without
    /// them, the health of their kinds is `Unknown`.
    pub fn bundled_interpreters(self, folder: impl AsRef<Path>) -> Result<Self, InterpreterFolderError> {
        Ok(Self { bundled: read_folder(folder.as_ref())?, ..self })
    }
}

impl From<KarmadaHub> for HubConfig {
    fn from(KarmadaHub { config, bundled }: KarmadaHub) -> Self {
        Self(Box::new(KarmadaAdapter { config, interpreters: Arc::new(Interpreters::new(bundled)) }))
    }
}

fn works_resource() -> Resource {
    Resource::known("work.karmada.io", "v1alpha1", "Work", "works", true)
}

fn clusters_resource() -> Resource {
    Resource::known("cluster.karmada.io", "v1alpha1", "Cluster", "clusters", false)
}

struct KarmadaAdapter {
    config: kube::Config,
    interpreters: Arc<Interpreters>,
}

impl Adapter for KarmadaAdapter {
    fn api(&self) -> &'static str {
        "karmada"
    }

    fn policy(&self, policy: Policy) -> Policy {
        let dialect = Box::new(KarmadaDialect(self.interpreters.clone()));
        Policy { marks: Box::new(KarmadaMarks), dialect, protects_data: false, ..policy }
    }

    fn work_state(&self) -> ReadState {
        work_state::read
    }

    fn start(self: Box<Self>, runtime: Arc<RuntimeContext>) -> LocalBoxFuture<'static, Result<Started, ConnectError>> {
        Box::pin(async move {
            let restarts = runtime.metrics.restarts(Role::Hub);
            let hub = Arc::new(Karmada {
                server: ApiServer::open(self.config, &runtime).await?,
                interpreters: self.interpreters,
                works: works_resource(),
                logged: Mutex::default(),
                announced: Mutex::default(),
                runtime,
            });
            hub.interpreters.use_hub(&hub.server.connection);
            Ok(Started {
                hub: hub.clone(),
                children: vec![supervise_task(restarts, "hub", move || hub.clone().watch_hub())],
            })
        })
    }
}

struct Karmada {
    runtime: Arc<RuntimeContext>,
    server: ApiServer,
    interpreters: Arc<Interpreters>,
    works: Resource,
    /// The interpreter warnings that have been logged.
    logged: Mutex<HashSet<String>>,
    /// The interpreter warnings whose Event has been recorded, or is being recorded.
    announced: Mutex<HashSet<String>>,
}

impl Karmada {
    fn member(&self, cluster: &str) -> Key {
        Key::new(SYSTEM_NAMESPACE, cluster)
    }

    fn writer(&self) -> Writer<'_> {
        self.server.writer(SYSTEM_NAMESPACE)
    }

    /// Watches the hub, and keeps the hub cache up to date.
    async fn watch_hub(self: Arc<Self>) {
        let (connection, hub_cache) = (&self.server.connection, &self.runtime.hub_cache);
        let (clusters, [scripts, webhooks]) = (clusters_resource(), Source::ALL.map(Source::resource));
        let works = Works::new(&self);
        let members = Members::new(&self, &works);

        // No Work runs before the interpreters are known.
        let unlisted = RefCell::new(vec![&clusters, &self.works, &scripts, &webhooks]);
        let listed = |resource: &Resource| {
            unlisted.borrow_mut().retain(|other| *other != resource);
            if unlisted.borrow().is_empty() && !hub_cache.is_synced() {
                tracing::info!("synced with the hub");
                hub_cache.set_synced("", true);
            }
        };
        let watch =
            |resource| Watch { connection, resource, namespace: "", metadata_only: false, labels: Default::default() };
        let watch_interpreters = async |source, resource| {
            let set = |key: Key, object: Value| {
                let changed = self.interpreters.set(source, key.name(), &object);
                if !changed.is_empty() {
                    works.replan(&changed);
                }
            };
            let known = self.interpreters.names(source).into_iter().map(|name| Key::new("", &name));
            let receive = |event: WatchEvent| match event {
                WatchEvent::Present(key, _, watched) => {
                    set(key, serde_json::from_str(watched.json).unwrap_or_default());
                }
                WatchEvent::Gone(key, _) => set(key, Value::Null),
                WatchEvent::Listed => listed(resource),
            };
            watch(resource).run(known, receive).await;
        };
        let known_clusters =
            hub_cache.member_caches().into_iter().map(|member_cache| Key::new("", member_cache.key.name()));
        tokio::join!(
            watch(&clusters).run(known_clusters, |event| match event {
                WatchEvent::Present(_, metadata, watched) => members.put(&metadata, watched),
                WatchEvent::Gone(key, _) => members.remove(key.name()),
                WatchEvent::Listed => listed(&clusters),
            }),
            watch(&self.works).run_for_bundles(hub_cache, Bundles::Works, hub_cache.work_keys(), |event| {
                match event {
                    WatchEvent::Present(key, metadata, watched) => works.put(&key, &metadata, watched),
                    WatchEvent::Gone(key, _) => works.remove(&key),
                    WatchEvent::Listed => listed(&self.works),
                }
            }),
            watch_interpreters(Source::Customizations, &scripts),
            watch_interpreters(Source::Webhooks, &webhooks),
            watch_secrets(connection, "", |secret, metadata| members.secrets.on_change(secret, metadata)),
            members.secrets.keep_current(connection, |member| members.refresh(member)),
        );
    }

    /// Warns once for each kind whose bundled rules are missing. The Event goes on the first Work that has the kind. If
    /// the Event cannot be recorded, the next status of such a Work tries again.
    async fn warn_of_interpreters(&self, work: &WorkSource) {
        for manifest in work.spec.readable() {
            let Some(message) = self.interpreters.for_kind(&manifest.kind, &manifest.version).warning() else {
                continue;
            };
            let is_new = self.announced.lock().insert(message.clone());
            if !is_new {
                continue;
            }
            if self.logged.lock().insert(message.clone()) {
                tracing::warn!(kind = %manifest.kind, detail = message, "an interpreter is not run");
            }
            if let Err(error) = self.announce_once(work, message.clone()).await {
                self.announced.lock().remove(&message);
                tracing::warn!(error = error_chain(&error), "cannot record an Event");
            }
        }
    }

    /// Users look for Events on the resource template, and not on the Works that are made from it.
    async fn repeat_on_templates(&self, work: &WorkSource, event: &EventRecord) -> Result<(), HubError> {
        let message = format!("In the member cluster {}: {}", work.member.name(), event.message);
        for (index, manifest) in (0..).zip(work.spec.readable()) {
            let Some(uid) = works::annotation(manifest, TEMPLATE_UID) else { continue };
            let template = json!({
                "apiVersion": manifest.kind.api_version(&manifest.version), "kind": manifest.kind.name(),
                "namespace": manifest.namespace, "name": manifest.name, "uid": uid,
            });
            let event =
                EventRecord { occurrence: index, ..EventRecord::new(event.warning, &event.reason, message.clone()) };
            self.writer().record_event_about(&template, &work.meta, &event).await?;
        }
        Ok(())
    }

    /// Records the Event, unless the hub still has the same Event from before a restart.
    async fn announce_once(&self, work: &WorkSource, message: String) -> Result<(), HubError> {
        let events = Call::get("/api/v1/events").query("fieldSelector", &format!("reason={INTERPRETER_NOT_RUN}"));
        let events: Value = self.server.connection.decode(events).await?;
        if events["items"].as_array().into_iter().flatten().any(|event| event["message"] == *message) {
            return Ok(());
        }
        self.record_event(work, &EventRecord::new(true, INTERPRETER_NOT_RUN, message)).await
    }
}

/// `is_torn_down` keeps its default of false. Karmada empties a member by deleting the namespace of its Works, so such
/// a deletion is no mistake.
impl Hub for Karmada {
    fn store_record<'a>(&'a self, work: &'a WorkSource, record: &'a WorkRecord) -> HubFuture<'a, u64> {
        async move { self.writer().add_finalizer(&self.works, &work.meta, FINALIZER, Some(record)).await }.boxed()
    }

    fn stored_status(&self, work: &WorkSource) -> Option<WorkStatus> {
        work.meta.status::<Status>().map(|stored| stored.into_work_status(work.meta.generation))
    }

    fn publish_status<'a>(&'a self, work: &'a WorkSource, status: WorkStatus, by: Publisher<'a>) -> Publication<'a> {
        Box::pin(async move {
            self.warn_of_interpreters(work).await;
            let stored: Status = by.writer.stored(&work.meta).unwrap_or_default();
            let status = Status::translate(&status, &stored, work);
            let write = async |write: StatusWrite<'_, _>| self.writer().publish(&self.works, &work.meta, write).await;
            let published = by.publish(status, Some(&stored), &work.meta, write).await?;
            Ok(published.map(|written| written.events(&stored)))
        })
    }

    fn record_event<'a>(&'a self, work: &'a WorkSource, event: &'a EventRecord) -> HubFuture<'a, ()> {
        Box::pin(async move {
            self.writer().record_event(&self.works, &work.meta, event).await?;
            if [SYNC_FAILED, SYNC_SUCCEEDED].contains(&&*event.reason) {
                self.repeat_on_templates(work, event).await?;
            }
            Ok(())
        })
    }

    fn is_current<'a>(&'a self, work: &'a WorkSource) -> HubFuture<'a, bool> {
        self.server.is_current(&self.works, &work.meta).boxed()
    }

    fn store_orphan_request<'a>(&'a self, work: &'a WorkSource) -> HubFuture<'a, ()> {
        async move { self.writer().store_orphan_request(&self.works, &work.meta).await.map(drop) }.boxed()
    }

    fn remove_finalizer<'a>(&'a self, work: &'a WorkSource) -> HubFuture<'a, ()> {
        async move { self.writer().remove_finalizer(&self.works, &work.meta, FINALIZER).await }.boxed()
    }

    /// Writes nothing, because Karmada owns a Cluster's status.
    fn write_member_status<'a>(&'a self, member: &'a MemberSource, _: &'a MemberClusterStatus) -> HubFuture<'a, u64> {
        ok(member.meta.revision).boxed()
    }
}

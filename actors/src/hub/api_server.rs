//! What hubs that are API servers have in common: reading a stored resource, and writing its finalizer, status and Events.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use super::watch::Watched;
use crate::{
    api::{OnDelete, annotations},
    client::{Access, Call, ConnectError, Connection, RequestError, Resource},
    context::RuntimeContext,
    hub_api::{HubError, ObjectSet, OrphanRequest, ResourceMeta, Runs, StatusWrite, WorkRecord},
    object::{
        extent::cut_below,
        identity::{Key, Kind, fingerprint},
        metadata::Metadata,
        packed::Packed,
        size::stored_size,
    },
    rules::{
        pause::Pause,
        prune::disposal::own_request,
        status::{events::EventRecord, trim::MAX_MIRRORED_DEPTH},
        suspend::request::{SuspendOptions, SuspendRequest},
    },
    runtime::{Child, Leadership, Metrics, Role, Target, supervise_task},
};

/// Requests in flight to the hub. No such request ever waits for a member.
const BUDGET: usize = 64;

/// A hub resource, with its spec left as text.
pub(super) struct Stored<'a> {
    pub meta: ResourceMeta,
    pub spec: &'a str,
    annotations: BTreeMap<String, &'a RawValue>,
}

impl<'a> Stored<'a> {
    pub fn read(key: Key, metadata: &Metadata, Watched { json, list_began }: Watched<'a>, finalizer: &str) -> Self {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Parts<'a> {
            #[serde(borrow)]
            metadata: Annotated<'a>,
            spec: Option<&'a RawValue>,
            status: Option<&'a RawValue>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Annotated<'a> {
            #[serde(borrow)]
            annotations: BTreeMap<String, &'a RawValue>,
        }
        let parts: Parts = serde_json::from_str(json).unwrap_or_default();
        let (rest, status) = (metadata.rest(), parts.status.map(RawValue::get));
        let own_annotations = metadata.annotations();
        let unknown_annotation = own_annotations.keys().find(|key| annotations::nearest_to_unknown(key).is_some());
        let orphan_request = match own_request(&own_annotations) {
            Some(OnDelete::Orphan) => OrphanRequest::Annotation,
            _ if rest.finalizers.iter().any(|found| found == "orphan") => OrphanRequest::Finalizer,
            _ => OrphanRequest::None,
        };
        let annotation = |key: &str| serde_json::from_str::<String>(parts.metadata.annotations.get(key)?.get()).ok();
        let meta = ResourceMeta {
            key,
            suspend_options: SuspendOptions::read(annotation),
            uid: metadata.uid().into(),
            revision: metadata.revision(),
            list_began: Some(list_began),
            spec_fingerprint: fingerprint(parts.spec.map(RawValue::get)),
            generation: metadata.generation().unwrap_or_default(),
            deleting: rest.deletion_timestamp.is_some(),
            is_gone: false,
            has_finalizer: rest.finalizers.iter().any(|found| found == finalizer),
            abandoned: metadata.annotation(annotations::ABANDON).as_deref() == Some("true"),
            skips_delete_hooks: own_annotations
                .get(annotations::SKIP_DELETE_HOOKS)
                .is_some_and(|value| value == "true"),
            has_known_revision: own_annotations.get(annotations::KNOWN_REVISION).is_some_and(|value| value == "true"),
            retry: own_annotations.get(annotations::RETRY).map(|request| request.as_str().into()),
            pause: Pause::read(annotation(annotations::PAUSED).as_deref()).map(Box::new),
            orphan_request,
            unknown_annotation: unknown_annotation.map(|key| key.as_str().into()),
            finalizers: rest.finalizers.into_iter().map(Into::into).collect(),
            // An earlier release may have stored a mirrored status that is too deep to decode.
            status: status.map(|json| Packed::new(&cut_below(json, MAX_MIRRORED_DEPTH + 10))),
            lowered_budget: own_annotations
                .get(annotations::STATUS_BUDGET)
                .and_then(|json| serde_json::from_str(json).ok()),
            size_without_status: stored_size(json.as_bytes()) - stored_size(status.unwrap_or_default().as_bytes()),
        };
        Self { meta, spec: parts.spec.map_or("{}", RawValue::get), annotations: parts.metadata.annotations }
    }

    /// [`Metadata`] leaves out long annotations, and this does not.
    pub fn annotation(&self, key: &str) -> Option<String> {
        serde_json::from_str(self.annotations.get(key)?.get()).ok()
    }

    pub fn suspend_request(&self, suspend_key: &str) -> SuspendRequest {
        SuspendRequest::read(self.annotation(suspend_key).as_deref())
    }

    /// What [`Writer::add_finalizer`] has stored.
    pub fn work_record(&self) -> Option<WorkRecord> {
        let kinds = self.annotation(annotations::KINDS)?;
        let kinds: BTreeSet<Kind> =
            kinds.split(',').map(str::trim).filter(|kind| !kind.is_empty()).map(Kind::parse).collect();
        let set = |key| ObjectSet::parse(&self.annotation(key).unwrap_or_default());
        Some(WorkRecord {
            kinds: kinds.into_iter().collect(),
            objects: set(annotations::OBJECTS),
            orphans: set(annotations::ORPHANS),
            runs: Runs::parse(&self.annotation(annotations::RUNS).unwrap_or_default()),
            rollout: set(annotations::PRUNE_AFTER_ROLLOUT),
            hooks: self.annotation(annotations::HOOKS).and_then(|text| WorkRecord::parse_hooks(&text)),
            retried: self.annotation(annotations::RETRIED).map(Into::into),
        })
    }
}

pub(super) struct ApiServer {
    /// This connection only reads. [`Self::writer`] gives one that writes.
    pub connection: Connection,
    leadership: Arc<Leadership>,
    field_manager: String,
    _lockout_check: Child,
}

/// Without this, only some later request would show that the hub accepts the credentials again.
async fn probe_while_locked_out(connection: Connection, metrics: Arc<Metrics>) {
    loop {
        tokio::time::sleep(Duration::from_secs(2)).await;
        if metrics.hub.locked_out.get() != 0 {
            connection.probe().await.ok();
        }
    }
}

impl ApiServer {
    pub async fn open(config: kube::Config, runtime: &RuntimeContext) -> Result<Self, ConnectError> {
        let connection = Connection::open(&Access::from(config), BUDGET, &runtime.metrics, Target::Hub).await?;
        let (probing, metrics) = (connection.clone(), runtime.metrics.clone());
        let check = move || probe_while_locked_out(probing.clone(), metrics.clone());
        Ok(Self {
            _lockout_check: supervise_task(runtime.metrics.restarts(Role::Hub), "hub credentials", check),
            connection,
            leadership: runtime.leadership.clone(),
            field_manager: runtime.policy.field_manager.clone(),
        })
    }

    /// Writes while this process leads `namespace`.
    pub fn writer(&self, namespace: &str) -> Writer<'_> {
        Writer {
            connection: self.connection.fenced(self.leadership.fence(namespace)),
            field_manager: &self.field_manager,
        }
    }

    /// Writes whether or not this process leads. It is only for removing finalizers and expired Previews, which any
    /// manager may do.
    pub fn leaderless_writer(&self) -> Writer<'_> {
        Writer {
            connection: self.connection.fenced(self.leadership.leaderless_fence()),
            field_manager: &self.field_manager,
        }
    }

    pub async fn is_current(&self, resource: &Resource, meta: &ResourceMeta) -> Result<bool, HubError> {
        let reply = self.connection.find(Call::get(path(resource, meta)).metadata_only()).await?;
        let stored = reply.and_then(|reply| Metadata::of_reply(&reply));
        Ok(stored.is_some_and(|stored| stored.revision() == meta.revision))
    }

    /// Like [`Self::is_current`], with a list, which the roles of every release allow.
    pub async fn is_listed_as_current(&self, resource: &Resource, meta: &ResourceMeta) -> Result<bool, HubError> {
        Ok(self.listed_revision(resource, &meta.key).await? == Some(meta.revision))
    }

    pub async fn listed_revision(&self, resource: &Resource, key: &Key) -> Result<Option<u64>, HubError> {
        let call = Call::get(resource.collection_path(key.namespace()));
        let stored = self.list_revisions(call.query("fieldSelector", &format!("metadata.name={}", key.name()))).await?;
        Ok(stored.get(key).copied())
    }

    /// The revision of each object in `namespace`, as it is stored now.
    pub async fn revisions(&self, resource: &Resource, namespace: &str) -> Result<BTreeMap<Key, u64>, RequestError> {
        self.list_revisions(Call::get(resource.collection_path(namespace))).await
    }

    async fn list_revisions(&self, call: Call) -> Result<BTreeMap<Key, u64>, RequestError> {
        #[derive(Deserialize)]
        struct List {
            items: Option<Vec<Box<RawValue>>>,
        }
        let reply = self.connection.find(call.metadata_list()).await?;
        // If the CRD has gone, so have its objects.
        let Some(reply) = reply else { return Ok(BTreeMap::new()) };
        let list: List = serde_json::from_slice(&reply)?;
        let items = list.items.iter().flatten().filter_map(|item| Metadata::decode(item.get()));
        Ok(items.map(|metadata| (Key::parse(metadata.key()), metadata.revision())).collect())
    }

    pub async fn is_deleting(&self, path: String) -> Result<bool, RequestError> {
        let Some(reply) = self.connection.find(Call::get(path).metadata_only()).await? else { return Ok(true) };
        let metadata = Metadata::of_reply(&reply).ok_or(RequestError::Undecodable)?;
        Ok(metadata.rest().deletion_timestamp.is_some())
    }
}

pub(super) struct Writer<'a> {
    pub connection: Connection,
    field_manager: &'a str,
}

fn path(resource: &Resource, meta: &ResourceMeta) -> String {
    resource.object_path(meta.key.namespace(), meta.key.name())
}

impl Writer<'_> {
    /// Returns the revision that it made.
    pub async fn write(&self, call: Call) -> Result<u64, HubError> {
        let reply = self.connection.call(call.query("fieldManager", self.field_manager).metadata_only()).await?;
        Ok(Metadata::of_reply(&reply).ok_or(RequestError::Undecodable)?.revision())
    }

    /// Adds `finalizer` if it is missing, and stores a Work's record in the same request.
    pub async fn add_finalizer(
        &self,
        resource: &Resource,
        meta: &ResourceMeta,
        finalizer: &str,
        work_record: Option<&WorkRecord>,
    ) -> Result<u64, HubError> {
        let mut metadata = json!({"uid": meta.uid});
        if let Some(record @ WorkRecord { kinds, objects, orphans, rollout, runs, hooks: _, retried }) = work_record {
            let kinds: Vec<&str> = kinds.iter().map(Kind::as_str).collect();
            let unless_empty = |text: String| Some(text).filter(|text| !text.is_empty());
            metadata["annotations"] = json!({
                annotations::KINDS: kinds.join(","),
                annotations::OBJECTS: unless_empty(objects.to_string()),
                annotations::ORPHANS: unless_empty(orphans.to_string()),
                annotations::RUNS: unless_empty(runs.to_string()),
                annotations::PRUNE_AFTER_ROLLOUT: unless_empty(rollout.to_string()),
                annotations::HOOKS: unless_empty(record.hooks_text()),
                annotations::RETRIED: retried,
            });
        }
        if !meta.has_finalizer {
            // The list is replaced whole, so the write must fail if the list has changed.
            metadata["finalizers"] = meta.finalizers.iter().map(|other| &**other).chain([finalizer]).collect();
            metadata["resourceVersion"] = meta.revision.to_string().into();
        }
        self.write(Call::merge_patch(path(resource, meta), &json!({"metadata": metadata}))).await
    }

    /// Turns [`OrphanRequest::Finalizer`] into [`OrphanRequest::Annotation`].
    pub async fn store_orphan_request(&self, resource: &Resource, meta: &ResourceMeta) -> Result<u64, HubError> {
        self.annotate(resource, meta, annotations::ON_DELETE, "Orphan").await
    }

    pub async fn remove_finalizer(
        &self,
        resource: &Resource,
        meta: &ResourceMeta,
        finalizer: &str,
    ) -> Result<(), HubError> {
        let Some(at) = meta.finalizers.iter().position(|found| &**found == finalizer) else { return Ok(()) };
        let pointer = format!("/metadata/finalizers/{at}");
        let operations = json!([
            {"op": "test", "path": "/metadata/uid", "value": meta.uid},
            {"op": "test", "path": pointer, "value": finalizer},
            {"op": "remove", "path": pointer},
        ]);
        Ok(self.connection.find(Call::json_patch(path(resource, meta), &operations).metadata_only()).await.map(drop)?)
    }

    /// Carries out a write for a [`Publisher`](crate::hub_api::Publisher).
    pub async fn publish(
        &self,
        resource: &Resource,
        meta: &ResourceMeta,
        write: StatusWrite<'_, impl Serialize>,
    ) -> Result<u64, HubError> {
        match write {
            StatusWrite::Status(status) => self.write_status(resource, meta, status).await,
            StatusWrite::Budget(budget) => {
                self.annotate(resource, meta, annotations::STATUS_BUDGET, &json!(budget).to_string()).await
            }
        }
    }

    async fn annotate(
        &self,
        resource: &Resource,
        meta: &ResourceMeta,
        key: &str,
        value: &str,
    ) -> Result<u64, HubError> {
        let metadata = json!({"uid": meta.uid, "annotations": {key: value}});
        self.write(Call::merge_patch(path(resource, meta), &json!({"metadata": metadata}))).await
    }

    /// Replaces the status whole. It has no precondition but the UID, so an edit of labels cannot make it conflict.
    pub async fn write_status(
        &self,
        resource: &Resource,
        meta: &ResourceMeta,
        status: &impl Serialize,
    ) -> Result<u64, HubError> {
        #[derive(Serialize)]
        struct Operation<T> {
            op: &'static str,
            path: &'static str,
            value: T,
        }
        let operations = (
            Operation { op: "test", path: "/metadata/uid", value: &meta.uid },
            Operation { op: "add", path: "/status", value: status },
        );
        self.write(Call::json_patch(path(resource, meta) + "/status", &operations)).await
    }

    pub async fn record_event(
        &self,
        resource: &Resource,
        meta: &ResourceMeta,
        event: &EventRecord,
    ) -> Result<(), HubError> {
        let subject = json!({
            "apiVersion": resource.api_version(), "kind": resource.kind.name(),
            "namespace": meta.key.namespace(), "name": meta.key.name(), "uid": meta.uid,
        });
        self.record_event_about(&subject, meta, event).await
    }

    /// `subject` is an object reference. `meta` is of the resource whose status has changed.
    pub async fn record_event_about(
        &self,
        subject: &Value,
        meta: &ResourceMeta,
        event: &EventRecord,
    ) -> Result<(), HubError> {
        let namespace = subject["namespace"].as_str().filter(|name| !name.is_empty()).unwrap_or("default");
        let name = meta.key.name();
        let prefix = name[..name.floor_char_boundary(200)].trim_end_matches(['-', '.']);
        let now = k8s_openapi::apimachinery::pkg::apis::meta::v1::Time(jiff::Timestamp::now());
        let event = json!({
            "metadata": {"name": format!("{prefix}.{:016x}", fingerprint((&meta.uid, meta.revision, event)))},
            "involvedObject": subject,
            "type": if event.warning { "Warning" } else { "Normal" },
            "reason": event.reason, "message": event.message,
            "source": {"component": self.field_manager},
            "firstTimestamp": now, "lastTimestamp": now, "count": 1,
        });
        let events = Resource::known("", "v1", "Event", "events", true);
        self.write(Call::post(events.collection_path(namespace), &event)).await.map(drop)
    }
}

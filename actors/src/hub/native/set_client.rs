//! The WorkSet actors' requests to the hub.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Native,
    payload::{Payload, manifests_of_set, payloads_of_set},
    payload_user::SetPayloadUser,
    values::ValuesSecretCache,
    works::Works,
};
use crate::{
    api::{FINALIZER, WORK_SET_LABEL, Work, WorkSetSpec, WorkSetStatus, WorkSpec, annotations},
    client::{Call, RequestError},
    hub::{api_server::Writer, secrets::Secrets},
    hub_api::{HubError, MemberSource, ResourceMeta, StatusWrite, WorkSource},
    object::{
        identity::{Key, work_name},
        shared::ContentId,
    },
    rules::{rollout::revision::RevisionRecord, status::events::EventRecord, values::ValuesSecrets},
    workset::{Annotations, ImmediateSettings, ReadFor, SetHub, SetManifests, StoredRevision, WorkDetails, WorkRef},
};

pub(super) struct SetHubClient {
    hub: Arc<Native>,
    payloads: Rc<Secrets<Payload>>,
    values: Rc<ValuesSecretCache>,
    /// The Works that belong to a set, whether or not the set exists.
    pub owned: RefCell<BTreeMap<Key, Arc<OwnedWork>>>,
    /// By set, the names of the payloads that its revisions name.
    pub kept_payloads: RefCell<BTreeMap<Key, BTreeSet<String>>>,
}

/// The Works of a set that differ only in their member share one of these.
pub(super) struct OwnedWork {
    pub set: String,
    /// The spec that `details.digest` was computed from.
    pub spec: ContentId,
    pub details: WorkDetails,
    pub has_annotations: bool,
}

impl SetHubClient {
    pub fn new(hub: Arc<Native>, works: &Works<'_>) -> Self {
        let (payloads, values) = (works.payloads.clone(), works.values.clone());
        Self { hub, payloads, values, owned: RefCell::default(), kept_payloads: RefCell::default() }
    }

    fn writer(&self, key: &Key) -> Writer<'_> {
        self.hub.server.writer(key.namespace())
    }

    fn path(&self, work: WorkRef<'_>) -> String {
        self.hub.works.object_path(work.key.namespace(), work.key.name())
    }

    /// The operations of a JSON patch that change these annotations and keep the others. One to remove must exist.
    fn change_annotations(&self, work: WorkRef<'_>, annotations: &Annotations<'_>) -> Vec<Value> {
        let has_annotations = self.owned.borrow().get(work.key).is_some_and(|owned| owned.has_annotations);
        let empty_map = (!has_annotations).then(|| json!({"op": "add", "path": "/metadata/annotations", "value": {}}));
        let changes = annotations.iter().map(|(key, value)| {
            let path = format!("/metadata/annotations/{}", key.replace('/', "~1"));
            value.map_or_else(
                || json!({"op": "remove", "path": path}),
                |value| json!({"op": "add", "path": path, "value": value}),
            )
        });
        empty_map.into_iter().chain(changes).collect()
    }
}

impl SetHub for SetHubClient {
    fn works_of(&self, set: &Key) -> Vec<(Arc<WorkSource>, WorkDetails)> {
        let owned = self.owned.borrow();
        let with_prefix = owned.range::<Key, _>(set..).take_while(|(key, _)| key.as_str().starts_with(set.as_str()));
        let own = with_prefix.filter(|(_, owned)| owned.set == set.name());
        own.filter_map(|(key, owned)| Some((self.hub.runtime.hub_cache.work(key)?, owned.details.clone()))).collect()
    }

    fn work_of(&self, set: &Key, member: &str) -> Option<(Arc<WorkSource>, WorkDetails)> {
        let key = Key::new(set.namespace(), &work_name(set.name(), member));
        let details = self.owned.borrow().get(&key).filter(|owned| owned.set == set.name())?.details.clone();
        Some((self.hub.runtime.hub_cache.work(&key)?, details))
    }

    fn values_secrets(&self, set: &Key, purpose: ReadFor, names: BTreeSet<&str>) -> Option<ValuesSecrets> {
        let user = match purpose {
            ReadFor::CurrentRevision => SetPayloadUser::Actor,
            ReadFor::EarlierRevisions => SetPayloadUser::EarlierRevisions,
        };
        self.values.read_for(&user.key(set), names)
    }

    fn earlier_manifests(&self, set: &Key, specs: &[&WorkSetSpec]) -> Option<Vec<SetManifests>> {
        let payloads = specs.iter().flat_map(|spec| payloads_of_set(set, spec)).collect();
        self.payloads.set_uses(&SetPayloadUser::EarlierRevisions.key(set), payloads);
        specs.iter().map(|spec| manifests_of_set(&self.payloads, set, spec)).collect()
    }

    fn keep_payloads(&self, set: &Key, names: BTreeSet<&str>) {
        self.kept_payloads.borrow_mut().insert(set.clone(), names.into_iter().map(str::to_owned).collect());
    }

    async fn is_current(&self, set: &ResourceMeta) -> Result<bool, HubError> {
        let hub = &self.hub;
        let namespace = set.key.namespace();
        if !hub.server.is_current(&hub.work_sets, set).await? {
            return Ok(false);
        }
        let stored = hub.server.revisions(&hub.members, namespace).await?;
        let known = hub.runtime.hub_cache.members_in(namespace);
        let is_caught_up = |member: &Arc<MemberSource>| {
            stored.get(&member.meta.key).is_some_and(|revision| *revision <= member.meta.revision)
        };
        Ok(known.len() == stored.len() && known.iter().all(is_caught_up))
    }

    async fn is_behind_on(&self, work: &Key) -> Result<bool, HubError> {
        let stored = self.hub.server.listed_revision(&self.hub.works, work).await?;
        Ok(stored != self.hub.runtime.hub_cache.work(work).map(|cached| cached.meta.revision))
    }

    async fn has_works(&self, set: &Key) -> Result<bool, HubError> {
        #[derive(Deserialize)]
        struct List {
            items: Vec<Item>,
        }
        #[derive(Deserialize)]
        struct Item {
            metadata: NameField,
            spec: ClusterField,
        }
        #[derive(Deserialize)]
        struct NameField {
            name: String,
        }
        #[derive(Deserialize)]
        struct ClusterField {
            cluster: String,
        }
        let call = Call::get(self.hub.works.collection_path(set.namespace()))
            .query("labelSelector", &format!("{WORK_SET_LABEL}={}", set.name()));
        // If the CRD of Works has been deleted, no Work exists.
        let Some(reply) = self.hub.server.connection.find(call).await? else { return Ok(false) };
        let list: List = serde_json::from_slice(&reply).map_err(RequestError::from)?;
        Ok(list.items.iter().any(|work| work.metadata.name == work_name(set.name(), &work.spec.cluster)))
    }

    async fn is_torn_down(&self, set: &Key) -> Result<bool, HubError> {
        Ok(self.hub.is_torn_down(&self.hub.work_sets, set.namespace()).await?)
    }

    async fn add_finalizer(&self, set: &ResourceMeta) -> Result<u64, HubError> {
        self.writer(&set.key).add_finalizer(&self.hub.work_sets, set, FINALIZER, None).await
    }

    async fn store_orphan_request(&self, set: &ResourceMeta) -> Result<u64, HubError> {
        self.writer(&set.key).store_orphan_request(&self.hub.work_sets, set).await
    }

    async fn remove_finalizer(&self, set: &ResourceMeta) -> Result<(), HubError> {
        self.writer(&set.key).remove_finalizer(&self.hub.work_sets, set, FINALIZER).await
    }

    async fn write_status(&self, set: &ResourceMeta, write: StatusWrite<'_, WorkSetStatus>) -> Result<u64, HubError> {
        self.writer(&set.key).publish(&self.hub.work_sets, set, write).await
    }

    async fn record_event(&self, set: &ResourceMeta, event: &EventRecord) -> Result<(), HubError> {
        self.writer(&set.key).record_event(&self.hub.work_sets, set, event).await
    }

    async fn store_revision_key(&self, set: &ResourceMeta, key: &str) -> Result<u64, HubError> {
        let metadata =
            json!({"resourceVersion": set.revision.to_string(), "annotations": {annotations::REVISION_KEY: key}});
        let path = self.hub.work_sets.object_path(set.key.namespace(), set.key.name());
        self.writer(&set.key).write(Call::merge_patch(path, &json!({"metadata": metadata}))).await
    }

    async fn revisions(&self, set: &Key) -> Result<Vec<StoredRevision>, HubError> {
        Ok(self.hub.list_revisions(set.namespace(), Some(set.name())).await?)
    }

    async fn revision_data(&self, set: &Key, number: u32) -> Result<Option<String>, HubError> {
        Ok(self.hub.revision_data(set, number).await?)
    }

    async fn create_revision(
        &self,
        set: &Key,
        record: RevisionRecord,
        data: String,
    ) -> Result<StoredRevision, HubError> {
        self.hub.create_revision(set, record, data).await
    }

    async fn write_record(&self, set: &Key, stored: &StoredRevision, record: &RevisionRecord) -> Result<u64, HubError> {
        self.hub.write_record(set, stored, record).await
    }

    async fn delete_revision(&self, set: &Key, stored: &StoredRevision) -> Result<(), HubError> {
        self.hub.delete_revision(set, stored).await
    }

    async fn create_work(&self, set: &Key, spec: WorkSpec, annotations: &Annotations<'_>) -> Result<u64, HubError> {
        let mut work = Work::new(&work_name(set.name(), &spec.cluster), spec);
        work.metadata.labels = Some([(WORK_SET_LABEL.to_owned(), set.name().to_owned())].into());
        let present = annotations.iter().filter_map(|(key, value)| Some(((*key).to_owned(), (*value)?.to_owned())));
        work.metadata.annotations = Some(present.collect());
        self.writer(set).write(Call::post(self.hub.works.collection_path(set.namespace()), &work)).await
    }

    async fn annotate_work(&self, work: WorkRef<'_>, annotations: &Annotations<'_>) -> Result<u64, HubError> {
        let patch = json!({"metadata": {"uid": work.uid, "annotations": annotations}});
        self.writer(work.key).write(Call::merge_patch(self.path(work), &patch)).await
    }

    /// Uses a JSON patch. A merge patch would drop the nulls in a manifest, and the Work would never match the set.
    async fn write_spec(
        &self,
        work: WorkRef<'_>,
        spec: WorkSpec,
        annotations: &Annotations<'_>,
    ) -> Result<u64, HubError> {
        // The preconditions use `replace`. A failed `test` would look like a rejected spec, and not like a conflict.
        let mut operations = vec![
            json!({"op": "replace", "path": "/metadata/uid", "value": work.uid}),
            json!({"op": "replace", "path": "/metadata/resourceVersion", "value": work.resource_version.to_string()}),
            json!({"op": "add", "path": "/spec", "value": spec}),
        ];
        operations.extend(self.change_annotations(work, annotations));
        self.writer(work.key).write(Call::json_patch(self.path(work), &operations)).await
    }

    async fn write_settings(&self, work: WorkRef<'_>, settings: &ImmediateSettings) -> Result<u64, HubError> {
        let patch = json!({
            "metadata": {
                "uid": work.uid,
                "resourceVersion": work.resource_version.to_string(),
                "annotations": {annotations::SET_BY_WORK_SET: settings.set_by_work_set},
            },
            "spec": {"deliveryPaused": settings.paused, "onDelete": settings.on_delete},
        });
        self.writer(work.key).write(Call::merge_patch(self.path(work), &patch)).await
    }

    async fn delete_work(&self, work: WorkRef<'_>) -> Result<(), HubError> {
        let call = Call::delete_version(self.path(work), work.uid, &work.resource_version.to_string());
        self.writer(work.key).connection.find(call.metadata_only()).await?;
        Ok(())
    }
}

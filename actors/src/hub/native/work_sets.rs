//! Runs an actor for each WorkSet on the hub, and makes the actors' requests to the hub.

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
    payload_user::SetPayloadUser,
    teardown::FinalizerSweeper,
    values::ValuesSecretCache,
    works::{DeclaredSpec, Works},
};
use crate::{
    api::{FINALIZER, OnDelete, WORK_SET_LABEL, Work, WorkSetSpec, WorkSetStatus, WorkSpec, WorkTemplate, annotations},
    client::{Call, RequestError},
    hub::api_server::{Stored, Writer},
    hub::watch::Watched,
    hub_api::{HubError, MemberSource, ResourceMeta, StatusWrite, WorkSource},
    object::extent::decode_if_small,
    object::{
        identity::{Key, work_name},
        metadata::Metadata,
    },
    rules::{manifest::Spec, status::events::EventRecord, values::ValuesSecrets},
    workset::{
        Annotations, HandEdits, ImmediateSettings, SetHandle, SetHub, SetSpec, WorkDetails, WorkRef, WorkSetSource,
        rollout_digest,
    },
};

pub(super) struct WorkSets<'a> {
    hub: &'a Native,
    sweeper: &'a FinalizerSweeper<'a>,
    works: &'a Works<'a>,
    client: Rc<SetHubClient>,
    actors: RefCell<BTreeMap<Key, SetHandle>>,
}

/// The actors' client for the hub.
struct SetHubClient {
    hub: Arc<Native>,
    values: Rc<ValuesSecretCache>,
    /// The Works that belong to a set, whether or not the set exists.
    owned: RefCell<BTreeMap<Key, OwnedWork>>,
}

struct OwnedWork {
    set: String,
    /// The spec that `details.digest` was computed from. The hub's cache keeps the same `Arc` until the spec changes.
    spec: Arc<Spec>,
    details: WorkDetails,
    has_annotations: bool,
}

struct ParsedSpec {
    spec: Rc<SetSpec>,
    /// A payload is still being read.
    loading: bool,
}

impl<'a> WorkSets<'a> {
    pub fn new(hub: &'a Arc<Native>, sweeper: &'a FinalizerSweeper<'a>, works: &'a Works<'a>) -> Self {
        let client =
            Rc::new(SetHubClient { hub: hub.clone(), values: works.values.clone(), owned: RefCell::default() });
        Self { hub, sweeper, works, client, actors: RefCell::default() }
    }

    pub fn put(&self, key: Key, metadata: &Metadata, watched: Watched) {
        let hub = self.hub;
        let stored = Stored::read(key.clone(), metadata, watched, FINALIZER);
        let suspend = stored.suspend_request(&hub.runtime.policy.suspend_key);
        let Stored { mut meta, spec, .. } = stored;
        self.sweeper.note(&hub.work_sets, &meta);

        let mut actors = self.actors.borrow_mut();
        let running = actors.get(&key).filter(|actor| actor.set().meta.uid == meta.uid);
        if let Some(actor) = running {
            meta.inherit_orphan_request(&actor.set().meta);
        }
        let ParsedSpec { spec, loading } = match running.map(SetHandle::set).filter(|old| meta.has_spec_of(&old.meta)) {
            Some(old) => ParsedSpec { spec: old.spec.clone(), loading: old.loading },
            None => self.parse_spec(&key, decode_if_small(spec)),
        };
        hub.runtime.hub_cache.note_rollout(&key, meta.generation, None);
        let set = WorkSetSource { meta, suspend, spec, loading };
        match running {
            Some(actor) => actor.update(set),
            None => {
                actors.insert(key, SetHandle::start(hub.runtime.clone(), self.client.clone(), set));
            }
        }
    }

    pub fn remove(&self, key: &Key) {
        self.actors.borrow_mut().remove(key);
        self.works.payloads.set_uses(&SetPayloadUser::Actor.key(key), Vec::new());
        self.works.values.forget(&SetPayloadUser::Actor.key(key));
        self.sweeper.forget(&self.hub.work_sets, key);
        self.hub.runtime.hub_cache.remove_work_set(key);
    }

    /// Call this when a payload of `user` has changed. It does nothing unless `user` is the actor of a set.
    pub fn refresh(&self, user: &Key) {
        let Some(key) = SetPayloadUser::Actor.set_of(user) else { return };
        if let Some(actor) = self.actors.borrow().get(&key) {
            let set = actor.set();
            let ParsedSpec { spec, loading } = self.parse_spec(&key, Some(WorkSetSpec::clone(&set.spec.declared)));
            actor.update(WorkSetSource { spec, loading, ..Rc::unwrap_or_clone(set) });
        }
    }

    /// Call this when a Secret of values of `user` has changed. It does nothing unless `user` is the actor of a set.
    pub fn note_new_secret_values(&self, user: &Key) {
        let Some(key) = SetPayloadUser::Actor.set_of(user) else { return };
        self.hub.runtime.hub_cache.note_new_values(&key);
        self.actors.borrow().get(&key).into_iter().for_each(SetHandle::wake);
    }

    /// Call this when the member's labels or values have changed.
    pub fn note_new_values(&self, member: &Key) {
        self.for_sets_of_member(member, |key, actor| {
            if actor.set().spec.declared.has_values() {
                self.hub.runtime.hub_cache.note_new_values(key);
            }
        });
    }

    /// A set needs its manifests only to try its patches and values. So a set with neither reads no payload.
    fn parse_spec(&self, key: &Key, spec: Option<WorkSetSpec>) -> ParsedSpec {
        let mut template = WorkTemplate::default();
        if let Some(spec) = &spec
            && (spec.has_values() || !spec.overrides.is_empty() || !spec.template.patches.is_empty())
        {
            template.manifests.clone_from(&spec.template.manifests);
            template.manifests_from.clone_from(&spec.template.manifests_from);
        }
        let unpatched = DeclaredSpec::new(template);
        self.works.payloads.set_uses(&SetPayloadUser::Actor.key(key), unpatched.payloads(key));
        let (assembled, loading) = self.works.assemble(key, &unpatched);
        ParsedSpec { spec: Rc::new(SetSpec::new(spec, assembled.manifests.clone())), loading }
    }

    /// Call this after the hub's cache has the Work.
    pub fn put_work(&self, key: &Key, metadata: &Metadata, watched: Watched) {
        let earlier = self.client.owned.borrow_mut().remove(key);
        if let Some(set) = metadata.labels().get(WORK_SET_LABEL)
            && let Some(work) = self.hub.runtime.hub_cache.work(key)
            && key.name() == work_name(set, work.member.name())
        {
            let digest = match earlier.filter(|earlier| Arc::ptr_eq(&earlier.spec, &work.spec)) {
                Some(earlier) => earlier.details.digest,
                None => decode_if_small(Stored::read(key.clone(), metadata, watched, FINALIZER).spec)
                    .map(|spec: WorkSpec| rollout_digest(spec.template, spec.pinned.as_ref()))
                    .unwrap_or_default(),
            };
            let is_protected = work.spec.paused || work.spec.on_delete == OnDelete::Orphan || work.meta.abandoned;
            let field_manager = &self.hub.runtime.policy.field_manager;
            let details = WorkDetails {
                digest,
                hand_edits: if is_protected {
                    HandEdits::read(watched.json, field_manager)
                } else {
                    HandEdits::default()
                },
                has_settings_annotation: metadata.annotation(annotations::SET_BY_WORK_SET).is_some(),
                failed_spec: metadata.annotation(annotations::FAILED_SPEC),
                passed_spec: metadata.annotation(annotations::PASSED_SPEC),
            };
            let has_annotations = details.has_settings_annotation || has_annotations(watched.json);
            let owned = OwnedWork { set: (*set).to_owned(), spec: work.spec.clone(), details, has_annotations };
            self.client.owned.borrow_mut().insert(key.clone(), owned);
        }
        self.wake_sets_of_work(key);
    }

    pub fn remove_work(&self, key: &Key) {
        self.client.owned.borrow_mut().remove(key);
        self.wake_sets_of_work(key);
    }

    /// Wakes each set that may own the Work, or whose own Work may need the same name. The name of such a set is a
    /// prefix of the Work's name.
    fn wake_sets_of_work(&self, work: &Key) {
        let actors = self.actors.borrow();
        let prefixes = work.as_str().match_indices('-').map(|(end, _)| &work.as_str()[..end]);
        prefixes.filter_map(|prefix| actors.get(prefix)).for_each(SetHandle::wake);
    }

    pub fn wake_sets_of_member(&self, member: &Key) {
        self.for_sets_of_member(member, |_, actor| actor.wake());
    }

    /// Visits each set in the member's namespace, since any of those sets may select the member.
    fn for_sets_of_member(&self, member: &Key, visit: impl Fn(&Key, &SetHandle)) {
        let actors = self.actors.borrow();
        let in_namespace = actors
            .range(Key::new(member.namespace(), "")..)
            .take_while(|(key, _)| key.namespace() == member.namespace());
        in_namespace.for_each(|(key, actor)| visit(key, actor));
    }

    /// Runs for ever, and wakes every set when the hub has synced or leadership changes.
    pub async fn follow_leadership(&self) {
        loop {
            self.hub.runtime.hub_cache.all_woken.notified().await;
            self.actors.borrow().values().for_each(SetHandle::wake);
        }
    }
}

/// Whether the object has any annotation. [`Metadata`] cannot tell, since it leaves large annotations out.
fn has_annotations(object: &str) -> bool {
    #[derive(Deserialize)]
    struct Object {
        metadata: AnnotationsField,
    }
    #[derive(Deserialize)]
    struct AnnotationsField {
        annotations: Option<serde::de::IgnoredAny>,
    }
    serde_json::from_str(object).is_ok_and(|Object { metadata }| metadata.annotations.is_some())
}

impl SetHubClient {
    fn writer(&self, key: &Key) -> Writer<'_> {
        self.hub.server.writer(key.namespace())
    }

    fn path(&self, work: WorkRef<'_>) -> String {
        self.hub.works.object_path(work.key.namespace(), work.key.name())
    }

    /// The operation of a JSON patch that sets one annotation and keeps the others.
    fn add_annotation(&self, work: WorkRef<'_>, key: &str, value: &str) -> Value {
        if self.owned.borrow().get(work.key).is_some_and(|owned| owned.has_annotations) {
            json!({"op": "add", "path": format!("/metadata/annotations/{}", key.replace('/', "~1")), "value": value})
        } else {
            json!({"op": "add", "path": "/metadata/annotations", "value": {key: value}})
        }
    }
}

impl SetHub for SetHubClient {
    fn works_of(&self, set: &Key) -> Vec<(Arc<WorkSource>, WorkDetails)> {
        let owned = self.owned.borrow();
        let with_prefix = owned.range::<Key, _>(set..).take_while(|(key, _)| key.as_str().starts_with(set.as_str()));
        let own = with_prefix.filter(|(_, owned)| owned.set == set.name());
        own.filter_map(|(key, owned)| Some((self.hub.runtime.hub_cache.work(key)?, owned.details.clone()))).collect()
    }

    fn values_secrets(&self, set: &Key, names: BTreeSet<&str>) -> Option<ValuesSecrets> {
        self.values.read_for(&SetPayloadUser::Actor.key(set), names)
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
    async fn write_spec(&self, work: WorkRef<'_>, spec: WorkSpec, set_by_work_set: &str) -> Result<u64, HubError> {
        // The preconditions use `replace`. A failed `test` would look like a rejected spec, and not like a conflict.
        let operations = json!([
            {"op": "replace", "path": "/metadata/uid", "value": work.uid},
            {"op": "replace", "path": "/metadata/resourceVersion", "value": work.revision.to_string()},
            self.add_annotation(work, annotations::SET_BY_WORK_SET, set_by_work_set),
            {"op": "add", "path": "/spec", "value": spec},
        ]);
        self.writer(work.key).write(Call::json_patch(self.path(work), &operations)).await
    }

    async fn write_settings(&self, work: WorkRef<'_>, settings: &ImmediateSettings) -> Result<u64, HubError> {
        let patch = json!({
            "metadata": {
                "uid": work.uid,
                "resourceVersion": work.revision.to_string(),
                "annotations": {annotations::SET_BY_WORK_SET: settings.set_by_work_set},
            },
            "spec": {"deliveryPaused": settings.paused, "onDelete": settings.on_delete},
        });
        self.writer(work.key).write(Call::merge_patch(self.path(work), &patch)).await
    }

    async fn delete_work(&self, work: WorkRef<'_>) -> Result<(), HubError> {
        let call = Call::delete_version(self.path(work), work.uid, &work.revision.to_string());
        self.writer(work.key).connection.find(call.metadata_only()).await?;
        Ok(())
    }
}

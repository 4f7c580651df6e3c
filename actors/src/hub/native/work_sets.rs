//! WorkSet resources: an actor for each, and the requests that those make.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, sync::Arc};

use serde::Deserialize;
use serde_json::json;

use super::{
    Native,
    teardown::Janitor,
    works::{Declared, Works},
};
use crate::{
    api::{FINALIZER, WORK_SET_LABEL, Work, WorkSetSpec, WorkSetStatus, WorkSpec, WorkTemplate},
    boundary::{HubError, MemberSource, Record, SuspendRequest, WorkSource},
    client::{Call, RequestError},
    hub::api_server::{Stored, Writer},
    rules::{
        identity::Key,
        manifest::{Manifest, Spec},
        metadata::Metadata,
        notices::Notice,
    },
    workset::{Blueprint, SetFacts, SetHandle, SetHub, WorkRef, staged_digest, work_name},
};

/// Sets use the same payloads as Works, under names that no Work can have.
const PAYLOAD_USER: &str = "worksets/";

pub(super) struct WorkSets<'a> {
    hub: &'a Native,
    janitor: &'a Janitor<'a>,
    works: &'a Works<'a>,
    link: Rc<Link>,
    actors: RefCell<BTreeMap<Key, SetHandle>>,
}

/// The hub, as the actors use it.
struct Link {
    hub: Arc<Native>,
    /// The Works that belong to a set, whether or not that exists.
    owned: RefCell<BTreeMap<Key, Owned>>,
}

struct Owned {
    set: String,
    /// What the digest is of. The directory holds the same `Arc` for as long as the spec is the same.
    spec: Arc<Spec>,
    digest: String,
}

impl<'a> WorkSets<'a> {
    pub fn new(hub: &'a Arc<Native>, janitor: &'a Janitor<'a>, works: &'a Works<'a>) -> Self {
        let link = Rc::new(Link { hub: hub.clone(), owned: RefCell::default() });
        Self { hub, janitor, works, link, actors: RefCell::default() }
    }

    pub fn put(&self, key: Key, metadata: &Metadata, json: &str) {
        let hub = self.hub;
        let stored = Stored::read(key.clone(), metadata, json, FINALIZER);
        let suspend = SuspendRequest::read(stored.annotation(&hub.core.policy.suspend_key).as_deref());
        let Stored { record, spec, .. } = stored;
        self.janitor.note(&hub.work_sets, &record);

        let mut actors = self.actors.borrow_mut();
        let running = actors.get(&key).filter(|actor| actor.set().record.uid == record.uid);
        let (blueprint, loading) = match running.map(SetHandle::set).filter(|old| record.has_spec_of(&old.record)) {
            Some(old) => (old.blueprint.clone(), old.loading),
            None => self.blueprint(&key, serde_json::from_str(spec).ok()),
        };
        let set = SetFacts { record, suspend, blueprint, loading };
        match running {
            Some(actor) => actor.update(set),
            None => drop(actors.insert(key, SetHandle::start(hub.core.clone(), self.link.clone(), set))),
        }
    }

    pub fn remove(&self, key: &Key) {
        self.actors.borrow_mut().remove(key);
        self.works.payloads.set_uses(&payload_user(key), Vec::new());
        self.janitor.forget(&self.hub.work_sets, key);
        self.hub.core.directory.remove_work_set(key);
    }

    /// A payload of this user's, which may be a Work, has changed.
    pub fn refresh(&self, user: &Key) {
        let Some(name) = user.name().strip_prefix(PAYLOAD_USER) else { return };
        let key = Key::new(user.namespace(), name);
        if let Some(actor) = self.actors.borrow().get(&key) {
            let set = actor.set();
            let (blueprint, loading) = self.blueprint(&key, Some(set.blueprint.spec.clone()));
            actor.update(SetFacts { blueprint, loading, ..Rc::unwrap_or_clone(set) });
        }
    }

    /// Also says whether a payload is still being read. Only a set with patches to try reads any.
    fn blueprint(&self, key: &Key, spec: Option<WorkSetSpec>) -> (Rc<Blueprint>, bool) {
        let mut unpatched = Declared { template: WorkTemplate::default(), inline: Vec::new() };
        if let Some(WorkSetSpec { template, overrides, .. }) = &spec
            && !(overrides.is_empty() && template.patches.is_empty())
        {
            unpatched.template.manifests_from.clone_from(&template.manifests_from);
            unpatched.inline =
                template.manifests.iter().map(|manifest| Manifest::parse(&manifest.to_string())).collect();
        }
        self.works.payloads.set_uses(&payload_user(key), unpatched.payloads(key));
        let (assembled, loading) = self.works.assemble(key, &unpatched);
        (Rc::new(Blueprint::new(spec, assembled.manifests.clone())), loading)
    }

    /// Call this after the directory has the Work.
    pub fn note_work(&self, key: &Key, metadata: &Metadata, json: &str) {
        #[derive(Deserialize)]
        struct Specified {
            spec: WorkSpec,
        }
        let earlier = self.link.owned.borrow_mut().remove(key);
        if let Some(set) = metadata.labels().get(WORK_SET_LABEL)
            && let Some(work) = self.hub.core.directory.work(key)
            && key.name() == work_name(set, work.member.name())
        {
            let digest = match earlier.filter(|earlier| Arc::ptr_eq(&earlier.spec, &work.spec)) {
                Some(earlier) => earlier.digest,
                None => serde_json::from_str(json)
                    .map(|Specified { spec }| staged_digest(spec.template))
                    .unwrap_or_default(),
            };
            self.link
                .owned
                .borrow_mut()
                .insert(key.clone(), Owned { set: (*set).to_owned(), spec: work.spec.clone(), digest });
        }
        self.wake_namesakes(key);
    }

    pub fn forget_work(&self, key: &Key) {
        self.link.owned.borrow_mut().remove(key);
        self.wake_namesakes(key);
    }

    /// Wakes each set that the Work could belong to, or be in the way of.
    fn wake_namesakes(&self, work: &Key) {
        let actors = self.actors.borrow();
        work.as_str()
            .match_indices('-')
            .filter_map(|(end, _)| actors.get(&work.as_str()[..end]))
            .for_each(SetHandle::wake);
    }

    pub fn wake_beside(&self, member: &Key) {
        let actors = self.actors.borrow();
        let beside = actors
            .range(Key::new(member.namespace(), "")..)
            .take_while(|(key, _)| key.namespace() == member.namespace());
        beside.for_each(|(_, actor)| actor.wake());
    }

    /// Runs for ever, and wakes every set when the hub has synced or leadership changes.
    pub async fn follow_leadership(&self) {
        loop {
            self.hub.core.directory.all_woken.notified().await;
            self.actors.borrow().values().for_each(SetHandle::wake);
        }
    }
}

fn payload_user(set: &Key) -> Key {
    Key::new(set.namespace(), &format!("{PAYLOAD_USER}{}", set.name()))
}

impl Link {
    fn writer(&self, key: &Key) -> Writer<'_> {
        self.hub.server.writer(key.namespace())
    }

    fn path(&self, work: WorkRef<'_>) -> String {
        self.hub.works.object(work.key.namespace(), work.key.name())
    }
}

impl SetHub for Link {
    fn works_of(&self, set: &Key) -> Vec<(Arc<WorkSource>, String)> {
        let owned = self.owned.borrow();
        let namesakes = owned.range::<Key, _>(set..).take_while(|(key, _)| key.as_str().starts_with(set.as_str()));
        let own = namesakes.filter(|(_, owned)| owned.set == set.name());
        own.filter_map(|(key, owned)| Some((self.hub.core.directory.work(key)?, owned.digest.clone()))).collect()
    }

    async fn is_current(&self, set: &Record) -> Result<bool, HubError> {
        let (hub, namespace) = (&self.hub, set.key.namespace());
        if !hub.server.is_current(&hub.work_sets, set).await? {
            return Ok(false);
        }
        let stored = hub.server.revisions(&hub.members, namespace).await?;
        let known = hub.core.directory.members_in(namespace);
        let is_caught_up = |member: &Arc<MemberSource>| {
            stored.get(&member.record.key).is_some_and(|revision| *revision <= member.record.revision)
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
            metadata: Named,
            spec: Placed,
        }
        #[derive(Deserialize)]
        struct Named {
            name: String,
        }
        #[derive(Deserialize)]
        struct Placed {
            cluster: String,
        }
        let call = Call::get(self.hub.works.collection(set.namespace()))
            .query("labelSelector", &format!("{WORK_SET_LABEL}={}", set.name()));
        // With the CRD of Works gone, there are none.
        let Some(reply) = self.hub.server.connection.find(call).await? else { return Ok(false) };
        let list: List = serde_json::from_slice(&reply).map_err(RequestError::from)?;
        Ok(list.items.iter().any(|work| work.metadata.name == work_name(set.name(), &work.spec.cluster)))
    }

    async fn is_torn_down(&self, set: &Key) -> Result<bool, HubError> {
        Ok(self.hub.is_torn_down(&self.hub.work_sets, set.namespace()).await?)
    }

    async fn hold(&self, set: &Record) -> Result<u64, HubError> {
        self.writer(&set.key).hold(&self.hub.work_sets, set, FINALIZER, None).await
    }

    async fn release(&self, set: &Record) -> Result<(), HubError> {
        self.writer(&set.key).release(&self.hub.work_sets, set, FINALIZER).await
    }

    async fn write_status(&self, set: &Record, status: &WorkSetStatus) -> Result<u64, HubError> {
        self.writer(&set.key).write_status(&self.hub.work_sets, set, status).await
    }

    async fn announce(&self, set: &Record, notice: &Notice) -> Result<(), HubError> {
        self.writer(&set.key).announce(&self.hub.work_sets, set, notice).await
    }

    async fn create_work(&self, set: &Key, spec: WorkSpec, suspended: bool) -> Result<u64, HubError> {
        let mut work = Work::new(&work_name(set.name(), &spec.cluster), spec);
        work.metadata.labels = Some([(WORK_SET_LABEL.to_owned(), set.name().to_owned())].into());
        work.metadata.annotations =
            suspended.then(|| [(self.hub.core.policy.suspend_key.clone(), "true".to_owned())].into());
        self.writer(set).write(Call::post(self.hub.works.collection(set.namespace()), &work)).await
    }

    async fn flag_work(&self, work: WorkRef<'_>, annotation: &str, on: bool) -> Result<u64, HubError> {
        let patch = json!({"metadata": {"uid": work.uid, "annotations": {annotation: on.then_some("true")}}});
        self.writer(work.key).write(Call::merge_patch(self.path(work), &patch)).await
    }

    /// A merge patch would drop the nulls in a manifest, and the Work would never match the set.
    async fn write_spec(&self, work: WorkRef<'_>, spec: WorkSpec) -> Result<u64, HubError> {
        let operations = json!([
            {"op": "test", "path": "/metadata/uid", "value": work.uid},
            {"op": "add", "path": "/spec", "value": spec},
        ]);
        self.writer(work.key).write(Call::json_patch(self.path(work), &operations)).await
    }

    async fn write_settings(&self, work: WorkRef<'_>, template: &WorkTemplate) -> Result<u64, HubError> {
        let spec = json!({"deliveryPaused": template.delivery_paused, "onDelete": template.on_delete});
        let patch = json!({"metadata": {"uid": work.uid}, "spec": spec});
        self.writer(work.key).write(Call::merge_patch(self.path(work), &patch)).await
    }

    async fn delete_work(&self, work: WorkRef<'_>) -> Result<(), HubError> {
        Ok(self
            .writer(work.key)
            .connection
            .find(Call::delete(self.path(work), work.uid).metadata_only())
            .await
            .map(drop)?)
    }
}

//! Runs an actor for each WorkSet on the hub, and passes on what the hub's watches deliver.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, sync::Arc};

use serde::Deserialize;

use super::{
    Native,
    payload::{manifests_of_set, payloads_of_set},
    payload_user::SetPayloadUser,
    set_client::{OwnedWork, SetHubClient},
    teardown::FinalizerSweeper,
    works::{SpecFields, Works},
};
use crate::{
    api::{FINALIZER, OnDelete, Pinned, WORK_SET_LABEL, WorkSetSpec, WorkSpec, annotations},
    hub::{api_server::Stored, watch::Watched},
    hub_api::WorkSource,
    object::{
        extent::decode_if_small,
        identity::{Key, work_name},
        metadata::Metadata,
        shared::{ContentId, Shared},
    },
    rules::values::UsedValues,
    workset::{
        FailedSpec, HandEdits, ReadManifests, SetHandle, SetHub, SetRequests, SetSpec, WorkDetails, WorkSetSource,
        rollout_digest,
    },
};

pub(super) struct WorkSets<'a> {
    hub: &'a Native,
    sweeper: &'a FinalizerSweeper<'a>,
    works: &'a Works<'a>,
    client: Rc<SetHubClient>,
    actors: RefCell<BTreeMap<Key, SetHandle>>,
    owned_works: RefCell<Shared<OwnedWork>>,
}

struct ParsedSpec {
    spec: Rc<SetSpec>,
    /// A payload is still being read.
    loading: bool,
}

/// The set that owns a Work, and the member that the Work is for.
struct Owner {
    set: Key,
    member: Key,
}

impl<'a> WorkSets<'a> {
    pub fn new(hub: &'a Arc<Native>, sweeper: &'a FinalizerSweeper<'a>, works: &'a Works<'a>) -> Self {
        let client = Rc::new(SetHubClient::new(hub.clone(), works));
        Self { hub, sweeper, works, client, actors: RefCell::default(), owned_works: RefCell::default() }
    }

    pub fn put(&self, key: Key, metadata: &Metadata, watched: Watched) {
        let hub = self.hub;
        let stored = Stored::read(key.clone(), metadata, watched, FINALIZER);
        let suspend = stored.suspend_request(&hub.runtime.policy.suspend_key);
        let requests = Rc::new(SetRequests {
            approved: stored.annotation(annotations::APPROVED),
            rollback: stored.annotation(annotations::ROLLBACK),
            change_cause: stored.annotation(annotations::CHANGE_CAUSE),
            change_id: stored.annotation(annotations::CHANGE_ID),
            revision_key: stored.annotation(annotations::REVISION_KEY),
        });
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
        let set = WorkSetSource { meta, suspend, requests, spec, loading };
        match running {
            Some(actor) => actor.update(set),
            None => {
                actors.insert(key, SetHandle::start(hub.runtime.clone(), self.client.clone(), set));
            }
        }
    }

    pub fn remove(&self, key: &Key) {
        self.actors.borrow_mut().remove(key);
        for user in [SetPayloadUser::Actor, SetPayloadUser::EarlierRevisions] {
            self.works.payloads.set_uses(&user.key(key), Vec::new());
            self.works.values.forget(&user.key(key));
        }
        self.client.kept_payloads.borrow_mut().remove(key);
        self.sweeper.forget(&self.hub.work_sets, key);
        self.hub.runtime.hub_cache.remove_work_set(key);
    }

    /// Call this when a payload of `user` has changed. It does nothing unless `user` is the actor of a set.
    pub fn refresh(&self, user: &Key) {
        let Some(key) = SetPayloadUser::set_of_actor(user) else { return };
        if let Some(actor) = self.actors.borrow().get(&key) {
            let set = actor.set();
            let declared = (!set.spec.unreadable).then(|| WorkSetSpec::clone(&set.spec.declared));
            let ParsedSpec { spec, loading } = self.parse_spec(&key, declared);
            actor.update(WorkSetSource { spec, loading, ..Rc::unwrap_or_clone(set) });
        }
    }

    /// Call this when a Secret of values of `user` has changed. It does nothing unless `user` is the actor of a set.
    pub fn note_new_secret_values(&self, user: &Key) {
        let Some(key) = SetPayloadUser::set_of_actor(user) else { return };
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

    pub fn get(&self, key: &Key) -> Option<Rc<WorkSetSource>> {
        self.actors.borrow().get(key).map(SetHandle::set)
    }

    pub fn works_of(&self, set: &Key) -> Vec<(Arc<WorkSource>, WorkDetails)> {
        self.client.works_of(set)
    }

    /// Whether a revision names this payload, as far as the actors know.
    pub fn keeps(&self, payload: &Key) -> bool {
        let kept = self.client.kept_payloads.borrow();
        let mut in_namespace = kept
            .range(Key::new(payload.namespace(), "")..)
            .take_while(|(set, _)| set.namespace() == payload.namespace());
        in_namespace.any(|(_, names)| names.contains(payload.name()))
    }

    fn parse_spec(&self, key: &Key, spec: Option<WorkSetSpec>) -> ParsedSpec {
        let payloads = &self.works.payloads;
        payloads.set_uses(
            &SetPayloadUser::Actor.key(key),
            spec.iter().flat_map(|spec| payloads_of_set(key, spec)).collect(),
        );
        let manifests =
            spec.as_ref().map_or(Some(Ok(ReadManifests::default())), |spec| manifests_of_set(payloads, key, spec));
        let loading = manifests.is_none();
        let manifests = manifests.unwrap_or_else(|| Err("its Secrets are being read".to_owned()));
        ParsedSpec { spec: Rc::new(SetSpec::new(spec, manifests)), loading }
    }

    /// Call this after [`Works::put`], which gives `new_spec`. `json` is the whole Work.
    pub fn put_work(&self, stored: &Stored, metadata: &Metadata, json: &str, new_spec: Option<ContentId>) {
        let key = &stored.meta.key;
        let earlier = self.client.owned.borrow_mut().remove(key);
        let mut owner = None;
        if let Some(set) = metadata.labels().get(WORK_SET_LABEL)
            && let Some(work) = self.hub.runtime.hub_cache.work(key)
            && key.name() == work_name(set, work.member.name())
        {
            let is_protected = work.spec.paused || work.spec.on_delete == OnDelete::Orphan || work.meta.abandoned;
            let field_manager = &self.hub.runtime.policy.field_manager;
            let hand_edits = if is_protected { HandEdits::read(json, field_manager) } else { HandEdits::default() };
            let has_settings_annotation = metadata.annotation(annotations::SET_BY_WORK_SET).is_some();
            let has_annotations = has_settings_annotation || has_annotations(json);
            let written_from = stored.annotation(annotations::WRITTEN_FROM);
            let failed_spec = metadata.annotation(annotations::FAILED_SPEC);
            let known_spec = new_spec.or(earlier.as_ref().map(|earlier| earlier.spec));
            let spec = known_spec.unwrap_or_else(|| SpecFields::split(stored.spec).1.id());

            let id = ContentId::of((
                set,
                spec,
                hand_edits,
                has_settings_annotation,
                has_annotations,
                &written_from,
                &failed_spec,
            ));
            let owned = self.owned_works.borrow_mut().get_or_insert_with(id, || {
                let (digest, values) = match earlier.as_ref().filter(|earlier| earlier.spec == spec) {
                    Some(earlier) => (earlier.details.digest.clone(), earlier.details.values.clone()),
                    None => decode_if_small(stored.spec).map(digest_and_values).unwrap_or_default(),
                };
                let written_from = written_from.and_then(|json| decode_if_small(&json)).map(Arc::new);
                let failed_spec = failed_spec.as_deref().map(FailedSpec::parse);
                let details =
                    WorkDetails { digest, values, written_from, hand_edits, has_settings_annotation, failed_spec };
                Arc::new(OwnedWork { set: (*set).to_owned(), spec, details, has_annotations })
            });
            self.client.owned.borrow_mut().insert(key.clone(), owned);
            owner = Some(Owner { set: Key::new(key.namespace(), set), member: work.member.clone() });
        }
        self.wake_sets_of_work(key, owner.as_ref());
    }

    pub fn remove_work(&self, key: &Key) {
        self.client.owned.borrow_mut().remove(key);
        self.wake_sets_of_work(key, None);
    }

    /// Wakes each set that may own the Work, or whose own Work may need the same name. The name of such a set is a
    /// prefix of the Work's name.
    fn wake_sets_of_work(&self, work: &Key, owner: Option<&Owner>) {
        let actors = self.actors.borrow();
        let prefixes = work.as_str().match_indices('-').map(|(end, _)| &work.as_str()[..end]);
        for (set, actor) in prefixes.filter_map(|prefix| actors.get_key_value(prefix)) {
            match owner {
                Some(owner) if owner.set == *set => actor.wake_for_work(owner.member.name()),
                _ => actor.wake(),
            }
        }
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

fn digest_and_values(WorkSpec { template, pinned, .. }: WorkSpec) -> (String, Option<Arc<UsedValues>>) {
    let values = template.values.clone().zip(pinned.clone());
    let values =
        values.map(|(values, pinned)| UsedValues { values, pinned: Pinned { payloads: Vec::new(), ..pinned } });
    (rollout_digest(template, pinned.as_ref()), values.map(Arc::new))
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

//! Turns Work resources, their payloads and their values into Works in the hub cache.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, HashMap},
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::value::RawValue;

use super::{
    Native,
    payload::{self, Payload},
    teardown::FinalizerSweeper,
    values::{RenderQueue, ValuesSecretCache},
};
use crate::{
    api::{FINALIZER, MANIFESTS_SECRET_TYPE, Pinned, WORK_SET_LABEL, WorkSpec, WorkTemplate},
    context::next_batch_size,
    hub::{api_server::Stored, secrets::Secrets},
    hub_api::WorkSource,
    object::{
        extent::decode_if_small,
        identity::Key,
        metadata::Metadata,
        shared::{ContentId, Shared},
    },
    rules::{
        manifest::{Manifest, Spec, content::WrittenManifests, render::render},
        values::{Bindings, CANNOT_FILL_IN, Layer, SecretUse},
    },
};

/// How long the hub's thread goes on adding Works to a batch. Preparing a Work can decode its payloads.
const PREPARATION_TIME: Duration = Duration::from_millis(1);

/// A Work's spec without `cluster`. The Works of a set often differ in nothing else.
pub(super) struct SpecFields<'a>(BTreeMap<String, &'a RawValue>);

impl<'a> SpecFields<'a> {
    /// Also returns the member's name, which is useful even if the rest does not fit the schema.
    pub fn split(spec: &'a str) -> (String, Self) {
        let mut fields: BTreeMap<String, &RawValue> = serde_json::from_str(spec).unwrap_or_default();
        let cluster = fields.remove("cluster").and_then(|name| serde_json::from_str(name.get()).ok());
        (cluster.unwrap_or_default(), Self(fields))
    }

    pub fn id(&self) -> ContentId {
        ContentId::of(Vec::from_iter(self.0.iter().map(|(name, value)| (name, value.get()))))
    }
}

/// What a set gives many of its Works alike.
#[derive(Default)]
struct SharedBySets {
    specs: Shared<DeclaredSpec>,
    manifests: Shared<Manifest>,
}

impl SharedBySets {
    fn read(&mut self, id: ContentId, fields: SpecFields) -> Option<Arc<DeclaredSpec>> {
        self.specs.get(id).or_else(|| {
            let parse = |json: &str| self.manifests.get_or_insert_with(ContentId::of(json), || Manifest::parse(json));
            Some(self.specs.insert(id, DeclaredSpec::read(fields, parse)?.into()))
        })
    }
}

/// A spec with its inline manifests kept as text.
pub(super) struct DeclaredSpec {
    /// The settings and patches. Its `manifests` field is empty.
    pub template: WorkTemplate,
    inline: Vec<Arc<Manifest>>,
    pinned: Option<Pinned>,
}

impl DeclaredSpec {
    pub fn new(mut template: WorkTemplate) -> Self {
        let inline = std::mem::take(&mut template.manifests);
        let inline = inline.iter().map(|manifest| Manifest::parse(&manifest.to_string())).collect();
        Self { template, inline, pinned: None }
    }

    pub fn of_work(WorkSpec { template, pinned, .. }: WorkSpec) -> Self {
        Self { pinned, ..Self::new(template) }
    }

    /// `None` if the spec does not fit the schema.
    fn read(SpecFields(mut fields): SpecFields, mut parse: impl FnMut(&str) -> Arc<Manifest>) -> Option<Self> {
        let inline: Vec<&RawValue> =
            fields.remove("manifests").map_or(Ok(Vec::new()), |list| serde_json::from_str(list.get())).ok()?;
        let pinned = fields.remove("pinned").map_or(Some(None), |pinned| decode_if_small(pinned.get()))?;
        let template = decode_if_small(&serde_json::to_string(&fields).ok()?)?;
        Some(Self { inline: inline.into_iter().map(|manifest| parse(manifest.get())).collect(), template, pinned })
    }

    /// Inline manifests are small enough to be patched on the hub's thread. Payloads can have 32 MiB.
    pub fn may_be_slow_to_render(&self) -> bool {
        let WorkTemplate { patches, manifests_from, .. } = &self.template;
        self.template.has_values() || !patches.is_empty() && !manifests_from.is_empty()
    }

    fn failed_spec(&self) -> Spec {
        Spec::new(&self.template, Err(CANNOT_FILL_IN.to_owned()))
    }

    pub fn payloads(&self, work: &Key) -> Vec<Key> {
        self.template.manifests_from.iter().map(|source| Key::new(work.namespace(), &source.secret_ref.name)).collect()
    }
}

/// The API server looks for finalizers once, when a deletion begins. If ours is added just after that, the Work is removed
/// at once, although its first objects may have been created.
fn has_skipped_finalizer(deleted: &Metadata) -> bool {
    let rest = deleted.rest();
    rest.deletion_timestamp.is_none() && rest.finalizers.iter().any(|finalizer| finalizer == FINALIZER)
}

pub(super) struct Works<'a> {
    hub: &'a Native,
    sweeper: &'a FinalizerSweeper<'a>,
    pub payloads: Rc<Secrets<Payload>>,
    pub values: Rc<ValuesSecretCache>,
    /// The specs of the Works that have payloads or values. Such a spec is assembled again when one of those changes.
    declared: RefCell<HashMap<Key, Arc<DeclaredSpec>>>,
    unrendered: RenderQueue,
    of_sets: RefCell<SharedBySets>,
    /// The Works that this run of the task has seen. For any other Work, the spec in the hub cache may date from before
    /// a restart of the task, and must not be reused.
    seen: RefCell<BTreeSet<Key>>,
}

impl<'a> Works<'a> {
    pub fn new(hub: &'a Native, sweeper: &'a FinalizerSweeper<'a>) -> Self {
        let payloads = Rc::new(Secrets::new(Some(MANIFESTS_SECRET_TYPE), Payload::read));
        let (values, unrendered) = (Rc::new(ValuesSecretCache::new()), RenderQueue::default());
        let (declared, of_sets, seen) = Default::default();
        Self { hub, sweeper, payloads, values, declared, unrendered, of_sets, seen }
    }

    /// For a set's Work with a new spec, returns the id of that spec.
    pub fn put(&self, stored: &Stored, metadata: &Metadata) -> Option<ContentId> {
        let (hub_cache, key) = (&self.hub.runtime.hub_cache, stored.meta.key.clone());
        self.sweeper.note(&self.hub.works, &stored.meta);
        let suspend = stored.suspend_request(&self.hub.runtime.policy.suspend_key);
        let record = stored.work_record().unwrap_or_default();

        let (mut meta, mut id) = (stored.meta.clone(), None);
        if let Some(old) = hub_cache.work(&key) {
            meta.inherit_orphan_request(&old.meta);
        }
        let seen_before = !self.seen.borrow_mut().insert(key.clone());
        let same_spec = |old: &Arc<WorkSource>| seen_before && meta.has_spec_of(&old.meta);
        let (member, (spec, loading)) = match hub_cache.work(&key).filter(same_spec) {
            Some(old) => (old.member.clone(), (old.spec.clone(), old.loading)),
            None => {
                let (cluster, fields) = SpecFields::split(stored.spec);
                let declared = match metadata.labels().get(WORK_SET_LABEL) {
                    Some(_) => self.of_sets.borrow_mut().read(*id.insert(fields.id()), fields),
                    None => DeclaredSpec::read(fields, Manifest::parse).map(Arc::new),
                };
                (Key::new(key.namespace(), &cluster), self.declare(&key, declared))
            }
        };
        hub_cache.put_work(WorkSource { meta, member, spec, loading, suspend, record });
        id
    }

    /// `last` is as in the event of the deletion, if there was one.
    pub fn remove(&self, key: &Key, last: Option<&Metadata>) {
        let runtime = &self.hub.runtime;
        self.declare(key, None);
        self.seen.borrow_mut().remove(key);
        self.sweeper.forget(&self.hub.works, key);
        let is_leader = runtime.leadership.fence(key.namespace()).is_open();
        match runtime.hub_cache.work(key).filter(|_| is_leader && last.is_some_and(has_skipped_finalizer)) {
            Some(work) => {
                let mut work = Arc::unwrap_or_clone(work);
                // No hook can run, since there is nowhere to record it.
                (work.meta.is_gone, work.meta.deleting, work.meta.skips_delete_hooks) = (true, true, true);
                work.meta.generation += 1;
                work.loading = false;
                runtime.hub_cache.put_work(work);
            }
            None => runtime.hub_cache.remove_work(key),
        }
    }

    /// Call this when one of the Work's Secrets has changed.
    pub fn refresh(&self, key: &Key) {
        let hub_cache = &self.hub.runtime.hub_cache;
        if let (Some(work), Some(declared)) = (hub_cache.work(key), self.declared.borrow().get(key)) {
            let (spec, loading) = self.assemble_work(key, declared);
            hub_cache.put_work(WorkSource { spec, loading, ..Arc::unwrap_or_clone(work) });
        }
    }

    /// Call this when the member's labels or values have changed.
    pub fn refresh_member(&self, member: &Key) {
        let works = self.hub.runtime.hub_cache.member_cache(member).map(|member_cache| member_cache.works());
        for work in works.unwrap_or_default() {
            let declared = self.declared.borrow().get(&work.meta.key).cloned();
            if declared.is_some_and(|declared| declared.template.has_values() && declared.pinned.is_none()) {
                self.refresh(&work.meta.key);
            }
        }
    }

    fn declare(&self, key: &Key, declared: Option<Arc<DeclaredSpec>>) -> (Arc<Spec>, bool) {
        self.payloads.set_uses(key, declared.as_ref().map(|declared| declared.payloads(key)).unwrap_or_default());
        if !declared.as_ref().is_some_and(|declared| declared.template.has_values()) {
            self.values.forget(key);
        }
        self.declared.borrow_mut().remove(key);
        let Some(declared) = declared else {
            // The Work's `onDelete` cannot be read either, so the safe choice is to keep the objects.
            let template = WorkTemplate { on_delete: crate::api::OnDelete::Orphan, ..WorkTemplate::default() };
            let why = "the spec does not fit the schema, or its patches have too many values; install the current CRDs, and correct it".to_owned();
            return (Arc::new(Spec::new(&template, Err(why))), false);
        };
        let assembled = self.assemble_work(key, &declared);
        if !declared.template.manifests_from.is_empty() || declared.template.has_values() {
            self.declared.borrow_mut().insert(key.clone(), declared);
        }
        assembled
    }

    /// A Work that may be slow to render counts as loading until [`Self::render_queued`] has got to it.
    fn assemble_work(&self, key: &Key, declared: &DeclaredSpec) -> (Arc<Spec>, bool) {
        if !declared.may_be_slow_to_render() {
            return self.assemble(key, declared);
        }
        self.unrendered.push(key);
        (Arc::new(Spec::new(&declared.template, Err("its manifests are being rendered".to_owned()))), true)
    }

    /// The spec with its patches, and without its values. The flag is true while a payload is still being read.
    pub fn assemble(&self, key: &Key, declared: &DeclaredSpec) -> (Arc<Spec>, bool) {
        let written = self.written(key, declared);
        let loading = written.is_none();
        let written = written.unwrap_or_else(|| Err("its Secrets are being read".to_owned()));
        let rendered = written.and_then(|written| render(&declared.template, written, None));
        (Arc::new(Spec::of_rendered(&declared.template, rendered)), loading)
    }

    /// Joins the inline manifests with those from the payloads. `None` while a payload is still being read.
    fn written(&self, key: &Key, declared: &DeclaredSpec) -> Option<Result<WrittenManifests, String>> {
        let payloads: Option<Vec<_>> = declared.payloads(key).iter().map(|secret| self.payloads.get(secret)).collect();
        let payloads = payloads?.into_iter().collect::<Result<Vec<_>, _>>();
        let pinned = declared.pinned.as_ref().map_or(&[][..], |pinned| &pinned.payloads);
        Some(payloads.and_then(|payloads| {
            let written = payload::manifests_of(&declared.inline, &payloads)?;
            Ok(WrittenManifests { pins: payload::check_pins(&payloads, pinned), ..written })
        }))
    }

    /// The spec of a Work that has payloads or values.
    fn declared(&self, key: &Key) -> Option<Arc<DeclaredSpec>> {
        self.declared.borrow().get(key).cloned()
    }

    /// Runs for ever. The Works are rendered on another thread, since every tenant depends on this one.
    pub async fn render_queued(&self) {
        let (mut last, mut ran) = (Key::parse(""), 0);
        loop {
            last = self.unrendered.next_after(&last).await;
            ran = self.render_batch(last.clone(), next_batch_size(ran)).await;
        }
    }

    /// Renders `first`, and more queued Works of its hub namespace, up to `most` in all. Returns how many it has rendered.
    async fn render_batch(&self, first: Key, most: usize) -> usize {
        let (runtime, began) = (&self.hub.runtime, Instant::now());
        let (mut next, mut works, mut renderers) = (Some(first), Vec::new(), Vec::new());
        while let Some(key) = next {
            // A Secret that is being read queues the Work again.
            if let Some(declared) = self.declared(&key).filter(|found| found.may_be_slow_to_render())
                && let Some(member) = runtime.hub_cache.work(&key).map(|work| work.member.clone())
                && let Some(renderer) = self.renderer(&key, member, declared.clone(), SecretUse::Any)
            {
                works.push((key.clone(), declared));
                renderers.push(renderer);
            }
            let has_room = works.len() < most && began.elapsed() < PREPARATION_TIME;
            next = has_room.then(|| self.unrendered.take_in(key.namespace())).flatten();
        }
        if works.is_empty() {
            return 0;
        }
        let specs = runtime.evaluate_some(renderers).await;
        let (rendered, left) = works.split_at(specs.len());
        for ((key, declared), spec) in rendered.iter().zip(specs) {
            self.put_rendered(key, declared, spec.unwrap_or_else(|| declared.failed_spec()));
        }
        left.iter().for_each(|(key, _)| self.unrendered.push(key));
        rendered.len()
    }

    fn put_rendered(&self, key: &Key, declared: &Arc<DeclaredSpec>, spec: Spec) {
        let hub_cache = &self.hub.runtime.hub_cache;
        let is_same_spec = self.declared.borrow().get(key).is_some_and(|now| Arc::ptr_eq(now, declared));
        if let Some(work) = hub_cache.work(key).filter(|_| is_same_spec && !self.unrendered.contains(key)) {
            hub_cache.put_work(WorkSource { spec: Arc::new(spec), loading: false, ..Arc::unwrap_or_clone(work) });
        }
    }

    /// The spec with its patches and values. `key` is noted as a user of the values' Secrets. `None` while a Secret is
    /// being read.
    pub async fn render_on_another_thread(
        &self,
        key: &Key,
        member: Key,
        declared: Arc<DeclaredSpec>,
        secret_use: SecretUse,
    ) -> Option<Arc<Spec>> {
        let render = self.renderer(key, member, declared.clone(), secret_use)?;
        Some(Arc::new(self.hub.runtime.evaluate(render).await.unwrap_or_else(|_| declared.failed_spec())))
    }

    fn renderer(
        &self,
        key: &Key,
        member_key: Key,
        declared: Arc<DeclaredSpec>,
        secret_use: SecretUse,
    ) -> Option<impl FnOnce() -> Spec + Send + use<>> {
        let hub_cache = &self.hub.runtime.hub_cache;
        let member = hub_cache.member_cache(&member_key).and_then(|member_cache| member_cache.member());
        let mut names = BTreeSet::from_iter(Layer::from(&declared.template).secret_names());
        match (&declared.pinned, &member) {
            _ if !declared.template.has_values() => {}
            (Some(pinned), _) => names.extend(pinned.secrets.iter().map(|secret| secret.name.as_str())),
            (None, Some(member)) => names.extend(member.layers(&declared.template).flat_map(Layer::secret_names)),
            (None, None) => {}
        }
        let (secrets, written) = self.values.read_for(key, names).zip(self.written(key, &declared))?;
        Some(move || {
            let template = &declared.template;
            if !template.has_values() {
                return Spec::of_rendered(template, written.and_then(|written| render(template, written, None)));
            }
            let bindings = match (&declared.pinned, member) {
                (Some(pinned), _) => Bindings::pinned(member_key.name(), template.into(), pinned, &secrets),
                (None, Some(member)) => member.bindings(template, [], &secrets),
                (None, None) => Err(format!("its values need the MemberCluster {}; register it", member_key.name())),
            };
            let rendered = bindings.and_then(|mut bindings| {
                bindings.secret_use = secret_use;
                render(template, written?, Some(&bindings))
            });
            Spec::of_rendered(template, rendered)
        })
    }
}

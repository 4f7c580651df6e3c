//! Turns Work resources and their payload Secrets into Works in the hub cache.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use serde_json::value::RawValue;

use super::{
    Native,
    payload::{self, Payload},
    teardown::FinalizerSweeper,
};
use crate::{
    api::{FINALIZER, MANIFESTS_SECRET_TYPE, WorkTemplate},
    hub::watch::Watched,
    hub::{api_server::Stored, secrets::Secrets},
    hub_api::WorkSource,
    object::{extent::decode_if_small, identity::Key, metadata::Metadata},
    rules::manifest::{Manifest, Spec},
};

/// A spec with its inline manifests kept as text.
pub(super) struct DeclaredSpec {
    /// The settings and patches. Its `manifests` field is empty.
    pub template: WorkTemplate,
    pub inline: Vec<Arc<Manifest>>,
}

impl DeclaredSpec {
    /// Returns the member's name, and the rest of the spec if that fits the schema. The name is useful even if the rest
    /// does not fit.
    fn read(spec: &str) -> (String, Option<Self>) {
        let mut fields: BTreeMap<String, &RawValue> = serde_json::from_str(spec).unwrap_or_default();
        let cluster = fields.remove("cluster").and_then(|name| serde_json::from_str(name.get()).ok());
        let inline = fields
            .remove("manifests")
            .map_or(Ok(Vec::new()), |list| serde_json::from_str::<Vec<&RawValue>>(list.get()));
        let template = serde_json::to_string(&fields).ok().and_then(|settings| decode_if_small(&settings));
        let declared = inline.ok().zip(template).map(|(inline, template)| Self {
            inline: inline.into_iter().map(|manifest| Manifest::parse(manifest.get())).collect(),
            template,
        });
        (cluster.unwrap_or_default(), declared)
    }

    pub fn payloads(&self, work: &Key) -> Vec<Key> {
        self.template.manifests_from.iter().map(|source| Key::new(work.namespace(), &source.secret_ref.name)).collect()
    }
}

pub(super) struct Works<'a> {
    hub: &'a Native,
    sweeper: &'a FinalizerSweeper<'a>,
    pub payloads: Secrets<Payload>,
    /// The specs of the Works that have payloads. Such a spec is assembled again when one of its payloads changes.
    declared: RefCell<HashMap<Key, DeclaredSpec>>,
    /// The Works that this run of the task has seen. For any other Work, the spec in the hub cache may date from before
    /// a restart of the task, and must not be reused.
    seen: RefCell<BTreeSet<Key>>,
}

impl<'a> Works<'a> {
    pub fn new(hub: &'a Native, sweeper: &'a FinalizerSweeper<'a>) -> Self {
        let payloads = Secrets::new(Some(MANIFESTS_SECRET_TYPE), Payload::read);
        Self { hub, sweeper, payloads, declared: RefCell::default(), seen: RefCell::default() }
    }

    pub fn put(&self, key: Key, metadata: &Metadata, watched: Watched) {
        let hub_cache = &self.hub.runtime.hub_cache;
        let stored = Stored::read(key.clone(), metadata, watched, FINALIZER);
        self.sweeper.note(&self.hub.works, &stored.meta);
        let suspend = stored.suspend_request(&self.hub.runtime.policy.suspend_key);
        let record = stored.work_record().unwrap_or_default();

        let Stored { mut meta, spec, .. } = stored;
        if let Some(old) = hub_cache.work(&key) {
            meta.inherit_orphan_request(&old.meta);
        }
        let seen_before = !self.seen.borrow_mut().insert(key.clone());
        let same_spec = |old: &Arc<WorkSource>| seen_before && meta.has_spec_of(&old.meta);
        let (member, (spec, loading)) = match hub_cache.work(&key).filter(same_spec) {
            Some(old) => (old.member.clone(), (old.spec.clone(), old.loading)),
            None => {
                let (cluster, declared) = DeclaredSpec::read(spec);
                (Key::new(key.namespace(), &cluster), self.declare(&key, declared))
            }
        };
        hub_cache.put_work(WorkSource { meta, member, spec, loading, suspend, record });
    }

    pub fn remove(&self, key: &Key) {
        self.declare(key, None);
        self.seen.borrow_mut().remove(key);
        self.sweeper.forget(&self.hub.works, key);
        self.hub.runtime.hub_cache.remove_work(key);
    }

    /// Call this when one of the Work's payloads has changed.
    pub fn refresh(&self, key: &Key) {
        let hub_cache = &self.hub.runtime.hub_cache;
        if let (Some(work), Some(declared)) = (hub_cache.work(key), self.declared.borrow().get(key)) {
            let (spec, loading) = self.assemble(key, declared);
            hub_cache.put_work(WorkSource { spec, loading, ..Arc::unwrap_or_clone(work) });
        }
    }

    fn declare(&self, key: &Key, declared: Option<DeclaredSpec>) -> (Arc<Spec>, bool) {
        self.payloads.set_uses(key, declared.as_ref().map(|declared| declared.payloads(key)).unwrap_or_default());
        self.declared.borrow_mut().remove(key);
        let Some(declared) = declared else {
            // The Work's `onDelete` cannot be read either, so the safe choice is to keep the objects.
            let template = WorkTemplate { on_delete: crate::api::OnDelete::Orphan, ..WorkTemplate::default() };
            let why = "the spec does not fit the schema, or its patches have too many values; install the current CRDs, and correct it".to_owned();
            return (Arc::new(Spec::new(&template, Err(why))), false);
        };
        let assembled = self.assemble(key, &declared);
        if !declared.template.manifests_from.is_empty() {
            self.declared.borrow_mut().insert(key.clone(), declared);
        }
        assembled
    }

    /// Joins the inline manifests with those from the payloads. The flag is true while a payload is still being read.
    pub fn assemble(&self, key: &Key, declared: &DeclaredSpec) -> (Arc<Spec>, bool) {
        let payloads: Option<Vec<_>> = declared.payloads(key).iter().map(|secret| self.payloads.get(secret)).collect();
        let loading = payloads.is_none();
        let payloads = payloads.unwrap_or_else(|| vec![Err("its Secrets are being read".to_owned())]);
        let payloads = payloads.into_iter().collect::<Result<Vec<_>, _>>();
        let written = payloads.and_then(|payloads| payload::manifests_of(&declared.inline, &payloads));
        (Arc::new(Spec::of_written(&declared.template, written)), loading)
    }
}

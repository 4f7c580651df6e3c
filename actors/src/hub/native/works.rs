//! Work resources and their payloads, as Works for the directory.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use serde_json::value::RawValue;

use super::{
    Native,
    payload::{self, Payload},
    teardown::Janitor,
};
use crate::{
    api::{FINALIZER, MANIFESTS_SECRET_TYPE, WorkTemplate},
    boundary::{SuspendRequest, WorkSource},
    hub::{api_server::Stored, secrets::Secrets},
    rules::{
        identity::Key,
        manifest::{Manifest, Spec},
        metadata::Metadata,
    },
};

/// A spec with its inline manifests kept as text.
pub(super) struct Declared {
    /// Without its manifests.
    pub template: WorkTemplate,
    pub inline: Vec<Arc<Manifest>>,
}

impl Declared {
    /// Returns the member's name too, which is worth having even if the rest does not fit the schema.
    fn read(spec: &str) -> (String, Option<Self>) {
        let mut fields: BTreeMap<String, &RawValue> = serde_json::from_str(spec).unwrap_or_default();
        let cluster = fields.remove("cluster").and_then(|name| serde_json::from_str(name.get()).ok());
        let inline = fields
            .remove("manifests")
            .map_or(Ok(Vec::new()), |list| serde_json::from_str::<Vec<&RawValue>>(list.get()));
        let template = serde_json::to_string(&fields).and_then(|settings| serde_json::from_str(&settings));
        let declared = inline.ok().zip(template.ok()).map(|(inline, template)| Self {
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
    janitor: &'a Janitor<'a>,
    pub payloads: Secrets<Payload>,
    /// Only of the Works with payloads, whose specs are built again when one of those changes.
    declared: RefCell<HashMap<Key, Declared>>,
    /// What the directory holds for a Work that is not in here may be from before a restart of this task.
    current: RefCell<BTreeSet<Key>>,
}

impl<'a> Works<'a> {
    pub fn new(hub: &'a Native, janitor: &'a Janitor<'a>) -> Self {
        let payloads = Secrets::new(Some(MANIFESTS_SECRET_TYPE), Payload::read);
        Self { hub, janitor, payloads, declared: RefCell::default(), current: RefCell::default() }
    }

    pub fn put(&self, key: Key, metadata: &Metadata, json: &str) {
        let directory = &self.hub.core.directory;
        let stored = Stored::read(key.clone(), metadata, json, FINALIZER);
        self.janitor.note(&self.hub.works, &stored.record);
        let suspend = SuspendRequest::read(stored.annotation(&self.hub.core.policy.suspend_key).as_deref());
        let recorded = stored.work_record().unwrap_or_default();

        let Stored { mut record, spec, .. } = stored;
        if let Some(old) = directory.work(&key) {
            record.inherit_orphan_request(&old.record);
        }
        let seen_before = !self.current.borrow_mut().insert(key.clone());
        let same_spec = |old: &Arc<WorkSource>| seen_before && record.has_spec_of(&old.record);
        let (member, (spec, loading)) = match directory.work(&key).filter(same_spec) {
            Some(old) => (old.member.clone(), (old.spec.clone(), old.loading)),
            None => {
                let (cluster, declared) = Declared::read(spec);
                (Key::new(key.namespace(), &cluster), self.declare(&key, declared))
            }
        };
        directory.put_work(WorkSource { record, member, spec, loading, suspend, recorded });
    }

    pub fn remove(&self, key: &Key) {
        self.declare(key, None);
        self.current.borrow_mut().remove(key);
        self.janitor.forget(&self.hub.works, key);
        self.hub.core.directory.remove_work(key);
    }

    /// One of its payloads has changed.
    pub fn refresh(&self, key: &Key) {
        let directory = &self.hub.core.directory;
        if let (Some(work), Some(declared)) = (directory.work(key), self.declared.borrow().get(key)) {
            let (spec, loading) = self.assemble(key, declared);
            directory.put_work(WorkSource { spec, loading, ..Arc::unwrap_or_clone(work) });
        }
    }

    fn declare(&self, key: &Key, declared: Option<Declared>) -> (Arc<Spec>, bool) {
        self.payloads.set_uses(key, declared.as_ref().map(|declared| declared.payloads(key)).unwrap_or_default());
        self.declared.borrow_mut().remove(key);
        let Some(declared) = declared else {
            // Its onDelete cannot be read either, so keeping is the safe guess.
            let template = WorkTemplate { on_delete: crate::api::OnDelete::Orphan, ..WorkTemplate::default() };
            let why = "the spec does not fit the schema; install the current CRDs, and correct it".to_owned();
            return (Arc::new(Spec::new(&template, Err(why))), false);
        };
        let assembled = self.assemble(key, &declared);
        if !declared.template.manifests_from.is_empty() {
            self.declared.borrow_mut().insert(key.clone(), declared);
        }
        assembled
    }

    /// Also says whether a payload is still being read.
    pub fn assemble(&self, key: &Key, declared: &Declared) -> (Arc<Spec>, bool) {
        let payloads: Option<Vec<_>> = declared.payloads(key).iter().map(|secret| self.payloads.get(secret)).collect();
        let loading = payloads.is_none();
        let payloads = payloads.unwrap_or_else(|| vec![Err("its Secrets are being read".to_owned())]);
        let manifests = payloads.into_iter().collect::<Result<Vec<_>, _>>().and_then(|payloads| {
            Ok(declared.inline.iter().cloned().chain(payload::manifests_of(&payloads)?).collect())
        });
        (Arc::new(Spec::new(&declared.template, manifests)), loading)
    }
}

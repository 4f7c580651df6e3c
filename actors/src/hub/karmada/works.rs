//! Karmada's Works, as Works for the directory.

use std::{cell::RefCell, collections::HashMap, sync::Arc};

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{FINALIZER, Karmada, marks::WORK_NAME};
use crate::{
    api::{OnDelete, WorkTemplate},
    hub::api_server::Stored,
    hub_api::{SuspendRequest, WorkRecord, WorkSource},
    object::{identity::Key, metadata::Metadata},
    rules::manifest::{Manifest, Spec},
};

/// Followed by the name of a Cluster, it is the namespace of that Cluster's Works.
const EXECUTION_SPACE: &str = "karmada-es-";
/// Older releases of Karmada mark a Work that is only storage with this label.
const SUPPRESSED: (&str, &str) = ("propagation.karmada.io/instruction", "suppressed");

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Declared<'a> {
    #[serde(borrow)]
    workload: Workload<'a>,
    suspend_dispatching: bool,
    preserve_resources_on_deletion: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Workload<'a> {
    #[serde(borrow)]
    manifests: Vec<&'a RawValue>,
}

fn read_spec(json: &str) -> Spec {
    let Ok(declared) = serde_json::from_str::<Declared>(json) else {
        return spec(false, OnDelete::Orphan, Err("the spec is not that of a Karmada Work; correct it".to_owned()));
    };
    let read = |json: &&RawValue| {
        let mut manifest = Manifest::parse(json.get());
        // Karmada deletes what Helm would keep.
        Arc::get_mut(&mut manifest).into_iter().for_each(|manifest| manifest.on_delete = manifest.on_delete.own_only());
        manifest
    };
    let on_delete = if declared.preserve_resources_on_deletion { OnDelete::Orphan } else { OnDelete::Delete };
    spec(declared.suspend_dispatching, on_delete, Ok(declared.workload.manifests.iter().map(read).collect()))
}

fn spec(delivery_paused: bool, on_delete: OnDelete, manifests: Result<Vec<Arc<Manifest>>, String>) -> Spec {
    Spec::new(&WorkTemplate { delivery_paused, on_delete, ..WorkTemplate::default() }, manifests)
}

fn annotation(manifest: &Manifest, key: &str) -> Option<String> {
    Metadata::decode(Some(&*manifest.json).filter(|json| json.contains(key))?)?.annotation(key)
}

/// The Work's own annotation, or one that Karmada has propagated from a template. A request to suspend wins.
fn suspend_request(work: &Stored, spec: &Spec, key: &str) -> SuspendRequest {
    let values = spec.readable().iter().filter_map(|manifest| annotation(manifest, key)).chain(work.annotation(key));
    let requests: Vec<_> = values.map(|value| SuspendRequest::read(Some(&value))).collect();
    let strongest = [SuspendRequest::Suspend, SuspendRequest::Invalid].into_iter().find(|one| requests.contains(one));
    strongest.unwrap_or(SuspendRequest::Run)
}

/// Karmada names a Work after the kind of its one manifest, so that kind never changes and needs no record.
fn work_record(work: &Stored, spec: &Spec) -> WorkRecord {
    match (work.work_record(), spec.readable()) {
        (Some(meta), _) => meta,
        (None, [only]) if annotation(only, WORK_NAME).as_deref() == Some(work.meta.key.name()) => {
            WorkRecord { kinds: [only.kind.clone()].into(), ..WorkRecord::default() }
        }
        (None, _) => WorkRecord::default(),
    }
}

pub(super) struct Works<'a> {
    hub: &'a Karmada,
    /// By member, the Works of Clusters that are in Pull mode or do not exist. No actor sees them.
    parked: RefCell<HashMap<Key, HashMap<Key, WorkSource>>>,
}

impl<'a> Works<'a> {
    pub fn new(hub: &'a Karmada) -> Self {
        Self { hub, parked: RefCell::default() }
    }

    fn member(&self, work: &Key) -> Option<Key> {
        work.namespace().strip_prefix(EXECUTION_SPACE).map(|cluster| self.hub.member(cluster))
    }

    pub fn put(&self, key: &Key, metadata: &Metadata, json: &str) {
        let Some(member) = self.member(key) else { return };
        let (hub_cache, stored) = (&self.hub.runtime.hub_cache, Stored::read(key.clone(), metadata, json, FINALIZER));
        let spec = hub_cache
            .work(key)
            .filter(|old| stored.meta.has_spec_of(&old.meta))
            .map_or_else(|| Arc::new(read_spec(stored.spec)), |old| old.spec.clone());
        if spec.paused && !stored.meta.has_finalizer || metadata.labels().get(SUPPRESSED.0) == Some(&SUPPRESSED.1) {
            // It is storage for another controller.
            return self.remove(key);
        }
        let suspend = suspend_request(&stored, &spec, &self.hub.runtime.policy.suspend_key);
        let record = work_record(&stored, &spec);
        let mut meta = stored.meta;
        if let Some(old) = hub_cache.work(key) {
            meta.inherit_orphan_request(&old.meta);
        }
        // Whether a Work has the finalizer is up to its producer, so it is never added.
        meta.has_finalizer |= !meta.deleting;

        let work = WorkSource { meta, member: member.clone(), spec, loading: false, suspend, record };
        if hub_cache.member_cache(&member).is_some_and(|member_cache| member_cache.member().is_some()) {
            hub_cache.put_work(work);
        } else {
            self.parked.borrow_mut().entry(member).or_default().insert(key.clone(), work);
        }
    }

    pub fn remove(&self, key: &Key) {
        let (Some(member), mut parked) = (self.member(key), self.parked.borrow_mut()) else { return };
        if parked.get_mut(&member).is_some_and(|works| works.remove(key).is_some() && works.is_empty()) {
            parked.remove(&member);
        }
        self.hub.runtime.hub_cache.remove_work(key);
    }

    /// The member is ours now.
    pub fn admit(&self, member: &Key) {
        let works = self.parked.borrow_mut().remove(member).unwrap_or_default();
        works.into_values().for_each(|work| self.hub.runtime.hub_cache.put_work(work));
    }

    /// The member is no longer ours.
    pub fn park(&self, member: &Key) {
        let hub_cache = &self.hub.runtime.hub_cache;
        for work in hub_cache.member_cache(member).iter().flat_map(|member_cache| member_cache.works()) {
            let key = work.meta.key.clone();
            hub_cache.remove_work(&key);
            self.parked.borrow_mut().entry(member.clone()).or_default().insert(key, Arc::unwrap_or_clone(work));
        }
    }

    /// Has every Work planned anew, because the rules have changed.
    pub fn reconsider(&self) {
        let hub_cache = &self.hub.runtime.hub_cache;
        for work in hub_cache.member_caches().iter().flat_map(|member_cache| member_cache.works()) {
            let spec = Arc::new(spec(work.spec.paused, work.spec.on_delete, work.spec.manifests.clone()));
            hub_cache.put_work(WorkSource { spec, ..Arc::unwrap_or_clone(work) });
        }
    }
}

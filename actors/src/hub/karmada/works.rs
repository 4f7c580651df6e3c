//! Turns Karmada's Works into Works in the hub cache.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{FINALIZER, Karmada, marks::WORK_NAME};
use crate::{
    api::{OnDelete, WorkTemplate},
    hub::api_server::Stored,
    hub::watch::Watched,
    hub_api::{ResourceMeta, WorkRecord, WorkSource},
    object::{
        identity::{Key, Kind},
        metadata::Metadata,
    },
    rules::manifest::{Manifest, Spec},
    rules::suspend::request::SuspendRequest,
};

/// A Cluster's Works are in the namespace that has this prefix and the Cluster's name.
pub(super) const EXECUTION_SPACE: &str = "karmada-es-";
/// Older releases of Karmada put this label on a Work that only stores data, and must not be applied.
const SUPPRESSED: (&str, &str) = ("propagation.karmada.io/instruction", "suppressed");

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct KarmadaWorkSpec<'a> {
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

pub(super) fn read_spec(json: &str) -> Spec {
    let Ok(declared) = serde_json::from_str::<KarmadaWorkSpec>(json) else {
        return spec(false, OnDelete::Orphan, Err("the spec is not that of a Karmada Work; correct it".to_owned()));
    };
    let read = |json: &&RawValue| {
        let mut manifest = Manifest::parse(json.get());
        // Karmada ignores the annotations with which Helm and other tools keep an object, or order objects.
        if let Some(manifest) = Arc::get_mut(&mut manifest) {
            manifest.on_delete = manifest.on_delete.own_only();
            manifest.ignore_timing();
        }
        manifest
    };
    let on_delete = if declared.preserve_resources_on_deletion { OnDelete::Orphan } else { OnDelete::Delete };
    spec(declared.suspend_dispatching, on_delete, Ok(declared.workload.manifests.iter().map(read).collect()))
}

fn spec(delivery_paused: bool, on_delete: OnDelete, manifests: Result<Vec<Arc<Manifest>>, String>) -> Spec {
    Spec::new(&WorkTemplate { delivery_paused, on_delete, ..WorkTemplate::default() }, manifests)
}

/// Whether another controller uses the Work only to store data.
pub(super) fn only_stores_data(metadata: &Metadata, meta: &ResourceMeta, spec: &Spec) -> bool {
    metadata.labels().get(SUPPRESSED.0) == Some(&SUPPRESSED.1) || spec.paused && !meta.has_finalizer
}

pub(super) fn annotation(manifest: &Manifest, key: &str) -> Option<String> {
    // Most manifests lack the key, and need no decoding.
    if !manifest.json().contains(key) {
        return None;
    }
    Metadata::decode(&manifest.json())?.annotation(key)
}

/// Reads the annotation on the Work and on its manifests, where Karmada propagates it from a template. If they
/// disagree, a request to suspend wins.
fn suspend_request(work: &Stored, spec: &Spec, key: &str) -> SuspendRequest {
    let values = spec.readable().iter().filter_map(|manifest| annotation(manifest, key)).chain(work.annotation(key));
    let requests: Vec<_> = values.map(|value| SuspendRequest::read(Some(&value))).collect();
    let strongest = [SuspendRequest::Suspend, SuspendRequest::Invalid].into_iter().find(|one| requests.contains(one));
    strongest.unwrap_or(SuspendRequest::Run)
}

/// A Work that Karmada generated has one manifest, and is named after that manifest's kind. So the kind never changes,
/// and counts as recorded without a write.
fn work_record(work: &Stored, spec: &Spec) -> WorkRecord {
    match (work.work_record(), spec.readable()) {
        (Some(record), _) => record,
        (None, [only]) if annotation(only, WORK_NAME).as_deref() == Some(work.meta.key.name()) => {
            WorkRecord { kinds: [only.kind.clone()].into(), ..WorkRecord::default() }
        }
        (None, _) => WorkRecord::default(),
    }
}

pub(super) struct Works<'a> {
    hub: &'a Karmada,
    /// The Works of Clusters that are in Pull mode or do not exist, by member. No actor sees these Works.
    inactive: RefCell<HashMap<Key, HashMap<Key, WorkSource>>>,
}

impl<'a> Works<'a> {
    pub fn new(hub: &'a Karmada) -> Self {
        Self { hub, inactive: RefCell::default() }
    }

    fn member(&self, work: &Key) -> Option<Key> {
        work.namespace().strip_prefix(EXECUTION_SPACE).map(|cluster| self.hub.member(cluster))
    }

    pub fn put(&self, key: &Key, metadata: &Metadata, watched: Watched) {
        let Some(member) = self.member(key) else { return };
        let hub_cache = &self.hub.runtime.hub_cache;
        let stored = Stored::read(key.clone(), metadata, watched, FINALIZER);
        let spec = hub_cache
            .work(key)
            .filter(|old| stored.meta.has_spec_of(&old.meta))
            .map_or_else(|| Arc::new(read_spec(stored.spec)), |old| old.spec.clone());
        if only_stores_data(metadata, &stored.meta, &spec) {
            self.remove(key);
            return;
        }
        let suspend = suspend_request(&stored, &spec, &self.hub.runtime.policy.suspend_key);
        let record = work_record(&stored, &spec);
        let mut meta = stored.meta;
        if let Some(old) = hub_cache.work(key) {
            meta.inherit_orphan_request(&old.meta);
        }
        // The controller that creates a Work decides whether it has the finalizer. Pretend that it has, so that we
        // never add the finalizer.
        meta.has_finalizer |= !meta.deleting;

        let work = WorkSource { meta, member: member.clone(), spec, loading: false, suspend, record };
        if hub_cache.member_cache(&member).is_some_and(|member_cache| member_cache.member().is_some()) {
            hub_cache.put_work(work);
        } else {
            self.inactive.borrow_mut().entry(member).or_default().insert(key.clone(), work);
        }
    }

    pub fn remove(&self, key: &Key) {
        let Some(member) = self.member(key) else { return };
        let mut inactive = self.inactive.borrow_mut();
        if let Some(works) = inactive.get_mut(&member) {
            works.remove(key);
            if works.is_empty() {
                inactive.remove(&member);
            }
        }
        self.hub.runtime.hub_cache.remove_work(key);
    }

    /// Passes the member's Works to the actors, once its Cluster exists in Push mode.
    pub fn activate(&self, member: &Key) {
        let works = self.inactive.borrow_mut().remove(member).unwrap_or_default();
        works.into_values().for_each(|work| self.hub.runtime.hub_cache.put_work(work));
    }

    /// Takes the member's Works away from the actors, when its Cluster is deleted or leaves Push mode.
    pub fn deactivate(&self, member: &Key) {
        let hub_cache = &self.hub.runtime.hub_cache;
        for work in hub_cache.member_cache(member).iter().flat_map(|member_cache| member_cache.works()) {
            let key = work.meta.key.clone();
            hub_cache.remove_work(&key);
            self.inactive.borrow_mut().entry(member.clone()).or_default().insert(key, Arc::unwrap_or_clone(work));
        }
    }

    /// Gives each Work of these kinds a new copy of its spec, so that its actor plans again under changed rules.
    pub fn replan(&self, kinds: &BTreeSet<Kind>) {
        let hub_cache = &self.hub.runtime.hub_cache;
        let has_kind =
            |work: &Arc<WorkSource>| work.spec.readable().iter().any(|manifest| kinds.contains(&manifest.kind));
        for work in hub_cache.member_caches().iter().flat_map(|member_cache| member_cache.works()).filter(has_kind) {
            let spec = Arc::new(spec(work.spec.paused, work.spec.on_delete, work.spec.manifests.clone()));
            hub_cache.put_work(WorkSource { spec, ..Arc::unwrap_or_clone(work) });
        }
    }
}

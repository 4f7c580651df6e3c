//! What each WorkSet will deliver. In a staged rollout, a set lists its objects on a member before its Work there does.

use std::{cell::RefCell, collections::HashMap, sync::Arc};

use kube::core::{Selector, SelectorExt};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Native,
    works::{Declared, Works},
};
use crate::{
    api::{FINALIZER, ManifestPatch, WorkSetSpec, WorkTemplate},
    hub::api_server::Stored,
    hub_api::{MemberSource, ResourceMeta, SetListing, SetTemplate},
    object::{
        identity::{Identity, Key, fingerprint},
        metadata::Metadata,
    },
    rules::manifest::{Manifest, Spec},
    workset::work_name,
};

/// Templates use the same payloads as Works, under names that no Work can have.
const PAYLOAD_USER: &str = "templates/";

pub(super) struct SetTemplates<'a> {
    hub: &'a Native,
    works: &'a Works<'a>,
    sets: RefCell<HashMap<Key, Set>>,
}

struct Set {
    meta: ResourceMeta,
    declared: Declared,
    targets: Arc<Targets>,
}

/// The members that a set selects, and its patches for them.
struct Targets {
    set: String,
    selector: Selector,
    /// Empty unless one of them may give an object another name or namespace.
    patches: Vec<(Selector, ManifestPatch)>,
}

impl<'a> SetTemplates<'a> {
    pub fn new(hub: &'a Native, works: &'a Works<'a>) -> Self {
        Self { hub, works, sets: RefCell::default() }
    }

    pub fn put(&self, key: &Key, metadata: &Metadata, json: &str) {
        let Stored { meta, spec, .. } = Stored::read(key.clone(), metadata, json, FINALIZER);
        if !meta.deleting && self.sets.borrow().get(key).is_some_and(|old| meta.has_spec_of(&old.meta)) {
            return;
        }
        let spec = serde_json::from_str(spec).ok().filter(|_| !meta.deleting);
        let Some(set) = spec.and_then(|spec| Set::new(meta, spec)) else { return self.remove(key) };
        self.works.payloads.set_uses(&payload_user(key), set.declared.payloads(key));
        self.publish(key, &set);
        self.sets.borrow_mut().insert(key.clone(), set);
    }

    pub fn remove(&self, key: &Key) {
        self.sets.borrow_mut().remove(key);
        self.works.payloads.set_uses(&payload_user(key), Vec::new());
        self.hub.runtime.hub_cache.set_template(key, None);
    }

    /// A payload of this user's, which may be no set, has changed.
    pub fn refresh(&self, user: &Key) {
        let Some(name) = user.name().strip_prefix(PAYLOAD_USER) else { return };
        let key = Key::new(user.namespace(), name);
        self.sets.borrow().get(&key).into_iter().for_each(|set| self.publish(&key, set));
    }

    fn publish(&self, key: &Key, set: &Set) {
        let (spec, loading) = self.works.assemble(key, &set.declared);
        let mut names: Vec<u64> = spec.readable().iter().map(|manifest| fingerprint(&*manifest.name)).collect();
        names.sort_unstable();
        let template = Template {
            targets: set.targets.clone(),
            spec,
            names,
            loading,
            assembled: Instant::now(),
            last_patched: Mutex::default(),
        };
        self.hub.runtime.hub_cache.set_template(key, Some(Arc::new(template)));
    }
}

fn payload_user(set: &Key) -> Key {
    Key::new(set.namespace(), &format!("{PAYLOAD_USER}{}", set.name()))
}

impl Set {
    /// None if its selector is invalid. Such a set delivers nothing new.
    fn new(meta: ResourceMeta, spec: WorkSetSpec) -> Option<Self> {
        let WorkSetSpec { cluster_selector, mut template, overrides, .. } = spec;
        let everywhere = std::mem::take(&mut template.patches).into_iter().map(|patch| (Selector::default(), patch));
        let selective = overrides.into_iter().filter_map(|it| Some((it.cluster_selector.try_into().ok()?, it.change)));
        let mut patches: Vec<_> = everywhere.chain(selective).collect();
        if !patches.iter().any(|(_, patch)| may_rename(patch)) {
            patches = Vec::new();
        }
        let targets = Targets { set: meta.key.name().to_owned(), selector: cluster_selector.try_into().ok()?, patches };
        let inline = std::mem::take(&mut template.manifests);
        let inline = inline.iter().map(|manifest| Manifest::parse(&manifest.to_string())).collect();
        let meta = ResourceMeta { status: None, ..meta };
        Some(Self { meta, declared: Declared { template, inline }, targets: Arc::new(targets) })
    }
}

fn may_rename(patch: &ManifestPatch) -> bool {
    let paths = ["", "/apiVersion", "/kind", "/metadata", "/metadata/name", "/metadata/namespace"];
    patch.patch.iter().any(|operation| paths.contains(&operation.path.as_str()))
}

struct Template {
    targets: Arc<Targets>,
    /// Without patches.
    spec: Arc<Spec>,
    /// The fingerprints of the manifests' names, sorted.
    names: Vec<u64>,
    loading: bool,
    assembled: Instant,
    /// The indices of the patches of the last question, and their result. A prune asks about many objects in a row.
    last_patched: Mutex<Option<(Vec<usize>, Arc<Spec>)>>,
}

impl Template {
    fn patched(&self, indices: Vec<usize>) -> Arc<Spec> {
        let mut last = self.last_patched.lock();
        last.take_if(|(cached, _)| *cached != indices);
        let (_, spec) = last.get_or_insert_with(|| {
            let patches = indices.iter().map(|index| self.targets.patches[*index].1.clone()).collect();
            let default_namespace = Some(self.spec.default_namespace.to_string());
            let template = WorkTemplate { patches, default_namespace, ..WorkTemplate::default() };
            (indices, Arc::new(Spec::new(&template, self.spec.manifests.clone())))
        });
        spec.clone()
    }
}

impl SetTemplate for Template {
    fn lists(&self, object: &Identity, member: &MemberSource, asking_work: &Key) -> SetListing {
        let Targets { set, selector, patches } = &*self.targets;
        // The set's own Work cannot wait for its successor, which needs its name.
        let is_own_work =
            asking_work.name().starts_with(set) && asking_work.name() == work_name(set, member.meta.key.name());
        if is_own_work || member.meta.deleting || !selector.matches(&member.labels) {
            return SetListing::No;
        }
        if self.loading {
            return SetListing::Loading;
        }
        let applying: Vec<usize> =
            (0..patches.len()).filter(|index| patches[*index].0.matches(&member.labels)).collect();
        let may_have_name = !applying.is_empty() || self.names.binary_search(&fingerprint(object.key.name())).is_ok();
        let spec = if applying.is_empty() { self.spec.clone() } else { self.patched(applying) };
        match spec.manifests {
            Ok(_) => (may_have_name && spec.names(object)).into(),
            Err(_) => SetListing::UnreadableSince(self.assembled),
        }
    }
}

//! Publishes what each WorkSet will deliver, so that a prune can ask whether a set lists an object.
//!
//! The Works alone cannot tell: in a staged rollout, a set lists an object before its Work on the member does.

use std::{cell::RefCell, collections::HashMap, sync::Arc};

use kube::core::{Selector, SelectorExt};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Native,
    computed_names::{NameCache, PlainValues, has_computed_name},
    payload_user::SetPayloadUser,
    works::{DeclaredSpec, Works},
};
use crate::{
    api::{FINALIZER, ManifestPatch, WorkSetSpec, WorkTemplate},
    hub::api_server::Stored,
    hub::watch::Watched,
    hub_api::{ComputedNames, MemberSource, ResourceMeta, SetListing, SetTemplate},
    object::extent::decode_if_small,
    object::{
        identity::{Identity, Key, fingerprint, work_name},
        metadata::Metadata,
    },
    rules::manifest::Spec,
};

pub(super) struct SetTemplates<'a> {
    hub: &'a Native,
    works: &'a Works<'a>,
    sets: RefCell<HashMap<Key, CachedSet>>,
}

struct CachedSet {
    meta: ResourceMeta,
    declared: DeclaredSpec,
    targets: Arc<Targets>,
}

/// The members that a set selects, and the set's patches for those members.
struct Targets {
    set: String,
    selector: Selector,
    /// Empty unless some patch may give an object another name or namespace.
    patches: Vec<SelectedPatch>,
    /// `None` if the set has no values.
    values: Option<PlainValues>,
}

struct SelectedPatch {
    members: Selector,
    patch: ManifestPatch,
}

impl<'a> SetTemplates<'a> {
    pub fn new(hub: &'a Native, works: &'a Works<'a>) -> Self {
        Self { hub, works, sets: RefCell::default() }
    }

    pub fn put(&self, key: &Key, metadata: &Metadata, watched: Watched) {
        let Stored { meta, spec, .. } = Stored::read(key.clone(), metadata, watched, FINALIZER);
        if !meta.deleting && self.sets.borrow().get(key).is_some_and(|old| meta.has_spec_of(&old.meta)) {
            return;
        }
        let spec = decode_if_small(spec).filter(|_| !meta.deleting);
        let Some(set) = spec.and_then(|spec| CachedSet::new(meta, spec)) else {
            self.remove(key);
            return;
        };
        self.works.payloads.set_uses(&SetPayloadUser::Template.key(key), set.declared.payloads(key));
        self.publish(key, &set);
        self.sets.borrow_mut().insert(key.clone(), set);
    }

    pub fn remove(&self, key: &Key) {
        self.sets.borrow_mut().remove(key);
        self.works.payloads.set_uses(&SetPayloadUser::Template.key(key), Vec::new());
        self.hub.runtime.hub_cache.set_template(key, None);
    }

    /// Call this when a payload of `user` has changed. It does nothing unless `user` is the template of a set.
    pub fn refresh(&self, user: &Key) {
        let Some(key) = SetPayloadUser::Template.set_of(user) else { return };
        if let Some(set) = self.sets.borrow().get(&key) {
            self.publish(&key, set);
        }
    }

    fn publish(&self, key: &Key, set: &CachedSet) {
        let (spec, loading) = self.works.assemble(key, &set.declared);
        let mut names: Vec<u64> = spec.readable().iter().map(|manifest| fingerprint(&*manifest.name)).collect();
        names.sort_unstable();
        let template = AssembledTemplate {
            targets: set.targets.clone(),
            spec,
            names,
            loading,
            assembled_at: Instant::now(),
            last_patched: Mutex::default(),
            computed_names: NameCache::default(),
        };
        self.hub.runtime.hub_cache.set_template(key, Some(Arc::new(template)));
    }
}

impl CachedSet {
    /// `None` if the set's selector is invalid. Such a set delivers nothing new.
    fn new(meta: ResourceMeta, spec: WorkSetSpec) -> Option<Self> {
        let values = spec.has_values().then(|| PlainValues::of(&spec));
        let WorkSetSpec { cluster_selector, mut template, overrides, .. } = spec;
        let everywhere = std::mem::take(&mut template.patches)
            .into_iter()
            .map(|patch| SelectedPatch { members: Selector::default(), patch });
        let selective = overrides.into_iter().filter_map(|entry| {
            Some(SelectedPatch { patch: entry.change()?, members: entry.cluster_selector.try_into().ok()? })
        });
        let mut patches: Vec<_> = everywhere.chain(selective).collect();
        if !patches.iter().any(|selected| may_rename(&selected.patch)) {
            patches = Vec::new();
        }
        let selector = cluster_selector.try_into().ok()?;
        let targets = Targets { set: meta.key.name().to_owned(), selector, patches, values };
        let meta = ResourceMeta { status: None, ..meta };
        Some(Self { meta, declared: DeclaredSpec::new(template), targets: Arc::new(targets) })
    }
}

fn may_rename(patch: &ManifestPatch) -> bool {
    let paths = ["/apiVersion", "/kind", "/metadata/name", "/metadata/namespace"];
    let is_replaced = |path: &str| path.is_empty() || path == "/metadata" || paths.contains(&path);
    patch.patch.iter().any(|operation| is_replaced(&operation.path))
        || patch.merge.as_ref().is_some_and(|fields| paths.iter().any(|path| fields.pointer(path).is_some()))
}

struct AssembledTemplate {
    targets: Arc<Targets>,
    /// The manifests, without patches.
    spec: Arc<Spec>,
    /// The fingerprints of the manifests' names, sorted.
    names: Vec<u64>,
    loading: bool,
    assembled_at: Instant,
    /// The last result of patching is cached, because a prune asks about many objects of one member in a row.
    last_patched: Mutex<Option<PatchedSpec>>,
    computed_names: NameCache,
}

struct PatchedSpec {
    /// The indices of the patches that were applied.
    indices: Vec<usize>,
    spec: Arc<Spec>,
}

impl AssembledTemplate {
    fn patched(&self, indices: Vec<usize>) -> Arc<Spec> {
        let mut last = self.last_patched.lock();
        last.take_if(|cached| cached.indices != indices);
        let patched = last.get_or_insert_with(|| {
            let patches = indices.iter().map(|index| self.targets.patches[*index].patch.clone()).collect();
            let default_namespace = Some(self.spec.default_namespace.to_string());
            let template = WorkTemplate { patches, default_namespace, ..WorkTemplate::default() };
            PatchedSpec { indices, spec: Arc::new(Spec::new(&template, self.spec.manifests.clone())) }
        });
        patched.spec.clone()
    }
}

impl SetTemplate for AssembledTemplate {
    fn lists(&self, object: &Identity, member: &MemberSource, asking_work: &Key, names: ComputedNames) -> SetListing {
        let Targets { set, selector, patches, values } = &*self.targets;
        // The set's own Work must not wait for the set's next Work on this member, because both have the same name.
        let is_own_work =
            asking_work.name().starts_with(set) && asking_work.name() == work_name(set, member.meta.key.name());
        if is_own_work || member.meta.deleting || !selector.matches(&member.labels) {
            return SetListing::No;
        }
        if self.loading {
            return SetListing::Loading;
        }
        let applying: Vec<usize> =
            (0..patches.len()).filter(|index| patches[*index].members.matches(&member.labels)).collect();
        let may_have_name = !applying.is_empty() || self.names.binary_search(&fingerprint(object.key.name())).is_ok();
        let spec = if applying.is_empty() { self.spec.clone() } else { self.patched(applying) };
        let unreadable = SetListing::UnreadableSince(self.assembled_at);
        match values {
            _ if spec.manifests.is_err() => unreadable,
            _ if may_have_name && spec.names(object) => SetListing::Yes,
            Some(values) if has_computed_name(&spec, &object.kind) => {
                match self.computed_names.on(member, values, &spec, names).as_deref() {
                    Some(Ok(computed)) => {
                        computed.iter().any(|found| found.names(object, &spec.default_namespace)).into()
                    }
                    Some(Err(_)) => unreadable,
                    None => SetListing::Loading,
                }
            }
            _ => SetListing::No,
        }
    }
}

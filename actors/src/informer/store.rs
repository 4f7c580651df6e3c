//! The objects of one resource, ordered by key, with an index by the owner that their marks name.
//!
//! Of an object that nothing reads, only the key and the revision are kept.

use std::{
    borrow::Borrow,
    cmp::Ordering,
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    sync::Arc,
};

use super::Object;
use crate::{
    object::{
        identity::{Key, fingerprint},
        metadata::Metadata,
    },
    rules::policy::Policy,
    runtime::CacheSizes,
};

/// An object in a store. It is ordered by the key inside its own metadata, which saves an allocation for each object.
#[derive(Clone)]
pub(super) struct CachedObject {
    pub object: Object,
    key_length: u16,
    /// This version came in the reply to a Work's request, and the watch has not delivered it yet.
    pub ahead_of_watch: bool,
    /// The list during or after which the object was stored. An object from an earlier list may no longer exist.
    pub list_number: u32,
}

impl CachedObject {
    pub fn new(object: Object, list_number: u32) -> Self {
        let key_length = object.metadata.key().len().try_into().unwrap_or(u16::MAX);
        Self { object, key_length, ahead_of_watch: false, list_number }
    }

    /// `object` must have the same key.
    pub fn with_object(&self, object: Object) -> Self {
        Self { object, ..*self }
    }

    pub fn key(&self) -> &str {
        self.object.metadata.prefix(self.key_length.into())
    }
}

impl Borrow<str> for CachedObject {
    fn borrow(&self) -> &str {
        self.key()
    }
}

impl Ord for CachedObject {
    fn cmp(&self, other: &Self) -> Ordering {
        self.key().cmp(other.key())
    }
}

impl PartialOrd for CachedObject {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for CachedObject {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for CachedObject {}

/// The objects in `namespace`. The namespace "" means all namespaces.
pub(super) fn in_namespace<'a>(
    objects: &'a BTreeSet<CachedObject>,
    namespace: &str,
) -> impl Iterator<Item = &'a CachedObject> + use<'a> {
    // In ASCII `0` follows `/`, so this range has every key that begins with the namespace and a slash.
    let (first, end) = (format!("{namespace}/"), format!("{namespace}0"));
    let bounds = match namespace {
        "" => (Bound::Unbounded, Bound::Unbounded),
        _ => (Bound::Included(&*first), Bound::Excluded(&*end)),
    };
    objects.range::<str, _>(bounds)
}

/// All that is kept of an object besides its key, while nothing reads the object.
#[derive(Clone, Copy)]
#[repr(Rust, packed(4))]
pub(super) struct KeyOnlyEntry {
    pub revision: u64,
    /// See [`CachedObject::list_number`].
    pub list_number: u32,
}

/// The fingerprints of the owners that an object's mark named before and after a change.
#[derive(Clone, Copy)]
pub(super) struct OwnerChange {
    pub old: Option<u64>,
    pub new: Option<u64>,
}

pub(super) struct Store {
    objects: BTreeSet<CachedObject>,
    /// No key is both here and in `objects`.
    key_only: BTreeMap<Box<str>, KeyOnlyEntry>,
    by_owner: BTreeSet<(u64, Key)>,
    full_count: usize,
    policy: Arc<Policy>,
    cache_sizes: Arc<CacheSizes>,
}

impl Store {
    pub fn new(policy: Arc<Policy>, cache_sizes: Arc<CacheSizes>) -> Self {
        let (objects, key_only, by_owner) = Default::default();
        Self { objects, key_only, by_owner, full_count: 0, policy, cache_sizes }
    }

    pub fn key_only(&self, key: &str) -> Option<KeyOnlyEntry> {
        self.key_only.get(key).copied()
    }

    /// Replaces whatever is stored under `key`.
    pub fn put_key_only(&mut self, key: &str, entry: KeyOnlyEntry) -> OwnerChange {
        if let Some(known) = self.key_only.get_mut(key) {
            *known = entry;
            return OwnerChange { old: None, new: None };
        }
        let owners = self.remove(key);
        self.key_only.insert(key.into(), entry);
        count_key_only(&self.cache_sizes, key, 1);
        owners
    }

    /// Returns the keys that have gone.
    pub fn remove_key_only_if(&mut self, is_gone: impl Fn(&str, KeyOnlyEntry) -> bool) -> Vec<Box<str>> {
        let gone = self.key_only.extract_if(.., |key, entry| is_gone(key, *entry)).map(|(key, _)| key);
        gone.inspect(|key| count_key_only(&self.cache_sizes, key, -1)).collect()
    }

    fn remove_key_only(&mut self, key: &str) {
        if self.key_only.remove(key).is_some() {
            count_key_only(&self.cache_sizes, key, -1);
        }
    }

    pub fn get(&self, key: &str) -> Option<&CachedObject> {
        self.objects.get(key)
    }

    pub fn in_namespace(&self, namespace: &str) -> impl Iterator<Item = &CachedObject> + use<'_> {
        in_namespace(&self.objects, namespace)
    }

    /// The objects whose mark names this owner, even if the mark was copied from another object.
    pub fn marked_for(&self, owner: u64) -> impl Iterator<Item = &CachedObject> {
        let marked = self.by_owner.range((owner, Key::parse(""))..).take_while(move |(found, _)| *found == owner);
        marked.filter_map(|(_, key)| self.get(key.as_str()))
    }

    pub fn full_count(&self) -> usize {
        self.full_count
    }

    pub fn metadata_count(&self) -> usize {
        self.objects.len() - self.full_count + self.key_only.len()
    }

    pub fn put(&mut self, cached: CachedObject) -> OwnerChange {
        let metadata = cached.object.metadata.clone();
        let mut owners = OwnerChange { old: None, new: self.owner(&metadata) };
        self.remove_key_only(metadata.key());
        self.update_counters(&cached.object, 1);
        if let Some(old) = self.objects.replace(cached) {
            self.update_counters(&old.object, -1);
            owners.old = self.owner(&old.object.metadata);
        }
        if owners.old != owners.new {
            let key = Key::parse(metadata.key());
            if let Some(owner) = owners.old {
                self.by_owner.remove(&(owner, key.clone()));
            }
            if let Some(owner) = owners.new {
                self.by_owner.insert((owner, key));
            }
        }
        owners
    }

    pub fn remove(&mut self, key: &str) -> OwnerChange {
        let mut owners = OwnerChange { old: None, new: None };
        self.remove_key_only(key);
        if let Some(old) = self.objects.take(key) {
            self.update_counters(&old.object, -1);
            owners.old = self.owner(&old.object.metadata);
        }
        if let Some(owner) = owners.old {
            self.by_owner.remove(&(owner, Key::parse(key)));
        }
        owners
    }

    fn owner(&self, metadata: &Metadata) -> Option<u64> {
        self.policy.marks.named_owner(metadata).map(|owner| fingerprint(owner.as_str()))
    }

    /// Adds the object to the counters if `sign` is 1, and subtracts it if `sign` is -1.
    fn update_counters(&mut self, object: &Object, sign: i64) {
        let CacheSizes { full_objects, full_bytes, metadata_objects, metadata_bytes, .. } = &*self.cache_sizes;
        let (objects, bytes) =
            if object.body.is_some() { (full_objects, full_bytes) } else { (metadata_objects, metadata_bytes) };
        objects.add(sign);
        bytes.add(sign * (object.metadata.size() + object.body.as_ref().map_or(0, |body| body.size())) as i64);
        if object.body.is_some() {
            self.full_count = self.full_count.saturating_add_signed(sign as isize);
        }
    }
}

fn count_key_only(cache_sizes: &CacheSizes, key: &str, sign: i64) {
    cache_sizes.metadata_objects.add(sign);
    cache_sizes.metadata_bytes.add(sign * (key.len() + size_of::<KeyOnlyEntry>()) as i64);
}

impl Drop for Store {
    fn drop(&mut self) {
        self.remove_key_only_if(|_, _| true);
        for cached in std::mem::take(&mut self.objects) {
            self.update_counters(&cached.object, -1);
        }
    }
}

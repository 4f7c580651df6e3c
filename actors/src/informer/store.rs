//! The objects of one resource, in order, with an index of those that bear an owner's mark.

use std::{borrow::Borrow, cmp::Ordering, collections::BTreeSet, ops::Bound, sync::Arc};

use super::Object;
use crate::{
    object::{
        identity::{Key, fingerprint},
        metadata::Metadata,
    },
    rules::policy::Policy,
    runtime::CacheSizes,
};

/// It is ordered by the key inside its own metadata, which saves an allocation for each object.
#[derive(Clone)]
pub(super) struct Entry {
    pub object: Object,
    key_length: u16,
    /// It came in the reply to a request, and the watch has yet to reach it.
    pub ahead: bool,
    /// The list during or after which it was stored.
    pub epoch: u32,
}

impl Entry {
    pub fn new(object: Object, epoch: u32, ahead: bool) -> Self {
        Self { key_length: object.metadata.key().len().try_into().unwrap_or(u16::MAX), object, ahead, epoch }
    }

    pub fn key(&self) -> &str {
        self.object.metadata.prefix(self.key_length.into())
    }
}

impl Borrow<str> for Entry {
    fn borrow(&self) -> &str {
        self.key()
    }
}

impl Ord for Entry {
    fn cmp(&self, other: &Self) -> Ordering {
        self.key().cmp(other.key())
    }
}

impl PartialOrd for Entry {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Entry {}

/// The entries in `namespace`, or all of them if that is empty.
pub(super) fn in_namespace<'a>(
    entries: &'a BTreeSet<Entry>,
    namespace: &str,
) -> impl Iterator<Item = &'a Entry> + use<'a> {
    // `0` follows `/`, so this range is all the keys that begin with the namespace and a slash.
    let (first, end) = (format!("{namespace}/"), format!("{namespace}0"));
    let bounds = match namespace {
        "" => (Bound::Unbounded, Bound::Unbounded),
        _ => (Bound::Included(&*first), Bound::Excluded(&*end)),
    };
    entries.range::<str, _>(bounds)
}

pub(super) struct Store {
    entries: BTreeSet<Entry>,
    by_owner: BTreeSet<(u64, Key)>,
    full: usize,
    policy: Arc<Policy>,
    cache_sizes: Arc<CacheSizes>,
}

impl Store {
    pub fn new(policy: Arc<Policy>, cache_sizes: Arc<CacheSizes>) -> Self {
        Self { entries: BTreeSet::new(), by_owner: BTreeSet::new(), full: 0, policy, cache_sizes }
    }

    pub fn get(&self, key: &str) -> Option<&Entry> {
        self.entries.get(key)
    }

    pub fn in_namespace(&self, namespace: &str) -> impl Iterator<Item = &Entry> + use<'_> {
        in_namespace(&self.entries, namespace)
    }

    /// The objects whose mark names this owner, whether or not it is genuine.
    pub fn marked_for(&self, owner: u64) -> impl Iterator<Item = &Entry> {
        let marked = self.by_owner.range((owner, Key::parse(""))..).take_while(move |(found, _)| *found == owner);
        marked.filter_map(|(_, key)| self.get(key.as_str()))
    }

    /// How many are held in full, and how many as metadata.
    pub fn counts(&self) -> (usize, usize) {
        (self.full, self.entries.len() - self.full)
    }

    /// Returns the owners that the old and the new object name.
    pub fn put(&mut self, entry: Entry) -> [Option<u64>; 2] {
        let metadata = entry.object.metadata.clone();
        self.count(&entry.object, 1);
        let old = self.entries.replace(entry).and_then(|old| {
            self.count(&old.object, -1);
            self.owner(&old.object.metadata)
        });
        let new = self.owner(&metadata);
        if old != new {
            let key = Key::parse(metadata.key());
            old.map(|owner| self.by_owner.remove(&(owner, key.clone())));
            new.map(|owner| self.by_owner.insert((owner, key)));
        }
        [old, new]
    }

    /// Returns the owner that the object named.
    pub fn remove(&mut self, key: &str) -> Option<u64> {
        let old = self.entries.take(key)?;
        self.count(&old.object, -1);
        self.owner(&old.object.metadata).inspect(|owner| {
            self.by_owner.remove(&(*owner, Key::parse(key)));
        })
    }

    fn owner(&self, metadata: &Metadata) -> Option<u64> {
        self.policy.marks.named_owner(metadata).map(|owner| fingerprint(owner.as_str()))
    }

    fn count(&mut self, object: &Object, sign: i64) {
        let CacheSizes { full_objects, full_bytes, metadata_objects, metadata_bytes, .. } = &*self.cache_sizes;
        let (objects, bytes) =
            if object.body.is_some() { (full_objects, full_bytes) } else { (metadata_objects, metadata_bytes) };
        objects.add(sign);
        bytes.add(sign * (object.metadata.size() + object.body.as_ref().map_or(0, |body| body.size())) as i64);
        if object.body.is_some() {
            self.full = self.full.saturating_add_signed(sign as isize);
        }
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        for entry in std::mem::take(&mut self.entries) {
            self.count(&entry.object, -1);
        }
    }
}

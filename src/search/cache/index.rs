//! The objects of one kind across the members of one hub namespace, in list order.
//!
//! The index holds handles to the informers' objects, and logs each change. A watch reads the log forwards. A later
//! page of a list uses the log to undo the changes since the first page.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;
use std::time::Instant;

use super::change_log::{Change, ChangeLog};
use super::key::{ByKey, IndexEntry, Indexed, Key, Keyed};
use super::scope::{RegisteredNamespaces, Scope};
use super::version::ResourceVersion;
use crate::search::api_error::ApiError;

/// A slow watch keeps the changes that it has read in memory, even after the log has dropped them.
const MAX_BYTES_OF_CHANGES: usize = 64 << 10;

pub struct Index<O> {
    entries: BTreeSet<ByKey<O>>,
    /// The registered namespaces of each member. Every read checks them, so that a narrowed registry takes effect
    /// before the informer has sent its deletions.
    registered: BTreeMap<Arc<str>, RegisteredNamespaces>,
    log: ChangeLog<O>,
}

impl<O: Indexed> Index<O> {
    pub fn new() -> Self {
        Self { entries: BTreeSet::new(), registered: BTreeMap::new(), log: ChangeLog::new() }
    }

    pub fn version(&self) -> ResourceVersion {
        self.log.version()
    }

    /// Fails if this index never issued `version`.
    pub fn check_version(&self, version: ResourceVersion) -> Result<(), ApiError> {
        self.log.check_version(version)
    }

    pub fn register(&mut self, cluster: &Arc<str>, namespaces: RegisteredNamespaces) {
        self.registered.insert(cluster.clone(), namespaces);
    }

    /// Deletes all of a member's objects.
    pub fn unregister(&mut self, cluster: &str) {
        self.registered.remove(cluster);
        let objects: Vec<_> =
            self.iter_from((cluster, "", "")).take_while(|entry| &*entry.cluster == cluster).cloned().collect();
        for entry in objects {
            self.remove(entry.key());
        }
    }

    pub fn covers(&self, cluster: &str, namespace: &str) -> bool {
        self.registered.get(cluster).is_some_and(|namespaces| namespaces.covers(namespace))
    }

    pub fn covers_every_namespace(&self, cluster: &str) -> bool {
        self.registered.get(cluster) == Some(&RegisteredNamespaces::All)
    }

    pub fn named_namespaces(&self, cluster: &str) -> impl Iterator<Item = &str> {
        self.registered.get(cluster).into_iter().flat_map(RegisteredNamespaces::named)
    }

    /// Up to `max` of the namespaces that are registered by name, or that have an object.
    pub fn some_namespaces(&self, max: usize) -> BTreeSet<String> {
        // No name contains a zero byte, so this key sorts directly after all keys in the entry's namespace.
        let first_of_next_namespace = |entry: &&Arc<IndexEntry<O>>| {
            let (cluster, namespace, _) = entry.key();
            self.iter_from((cluster, &format!("{namespace}\0"), "")).next()
        };
        let firsts = std::iter::successors(self.iter_from(("", "", "")).next(), first_of_next_namespace);
        let occupied = firsts.map(|entry| entry.key().1);
        let mut found = BTreeSet::new();
        for namespace in self.registered.values().flat_map(RegisteredNamespaces::named).chain(occupied) {
            if found.len() >= max {
                break;
            }
            if !namespace.is_empty() {
                found.insert(namespace.to_owned());
            }
        }
        found
    }

    pub fn put(&mut self, cluster: &Arc<str>, object: O) {
        let (namespace, name) = object.identity();
        let key = (&**cluster, namespace, name);
        // The informer may have merged a deletion and a creation into one event. Clients must see two events.
        if self.entries.get(&key as &dyn Keyed).is_some_and(|old| !old.0.object.is_same_object(&object)) {
            self.remove(key);
        }
        let after = Arc::new(IndexEntry { cluster: cluster.clone(), object, sequence: self.version().0 + 1 });
        let before = self.entries.replace(ByKey(after.clone())).map(|old| old.0);
        self.log.record(before, Some(after));
    }

    pub fn remove(&mut self, key: Key<'_>) {
        if let Some(old) = self.entries.take(&key as &dyn Keyed) {
            self.log.record(Some(old.0), None);
        }
    }

    pub fn forget_old_changes(&mut self, now: Instant) {
        self.log.forget_old_changes(now);
    }

    fn iter_from(&self, start: Key<'_>) -> impl Iterator<Item = &Arc<IndexEntry<O>>> + use<'_, O> {
        let bounds = (Bound::Included(&start as &dyn Keyed), Bound::Unbounded);
        self.entries.range::<dyn Keyed, _>(bounds).map(|sorted| &sorted.0)
    }

    /// The first `max` entries after the key `after`, as they were at `version`.
    pub fn read(
        &self,
        version: ResourceVersion,
        scope: &Scope,
        after: Option<Key<'_>>,
        max: usize,
    ) -> Result<Vec<Arc<IndexEntry<O>>>, ApiError> {
        let wanted = |entry: &&Arc<IndexEntry<O>>| {
            let key = entry.key();
            entry.sequence <= version.0 && Some(key) > after && scope.contains(key) && self.covers(key.0, key.1)
        };
        let replaced = self.log.since(version)?.filter_map(|change| change.before.as_ref());
        let replaced: Vec<_> = replaced.filter(wanted).cloned().collect();

        let namespace = scope.namespace.as_deref();
        let name = namespace.and(scope.name.as_deref());
        let clusters = self
            .registered
            .keys()
            .filter(|cluster| scope.has_cluster(cluster) && &***cluster >= after.unwrap_or_default().0);
        let current = clusters.flat_map(|cluster| {
            let first = (&**cluster, namespace.unwrap_or_default(), name.unwrap_or_default());
            self.iter_from(first.max(after.unwrap_or_default())).take_while(move |entry| {
                let (entry_cluster, entry_namespace, entry_name) = entry.key();
                entry_cluster == &**cluster
                    && namespace.is_none_or(|wanted| wanted == entry_namespace)
                    && name.is_none_or(|wanted| wanted == entry_name)
            })
        });
        let mut found: Vec<_> = current.filter(wanted).take(max).cloned().collect();
        if !replaced.is_empty() {
            found.extend(replaced);
            found.sort_by(|a, b| a.key().cmp(&b.key()));
            found.truncate(max);
        }
        Ok(found)
    }

    /// Reads up to `max` changes after `version`, and fewer if they are large. Returns the changes that are in scope, and
    /// the version to continue from.
    pub fn changes(
        &self,
        version: ResourceVersion,
        scope: &Scope,
        max: usize,
    ) -> Result<(Vec<Change<O>>, ResourceVersion), ApiError> {
        let mut reached = version;
        let (mut found, mut bytes) = (Vec::new(), 0);
        for change in self.log.since(version)?.take(max) {
            if bytes > MAX_BYTES_OF_CHANGES {
                break;
            }
            reached.0 = change.sequence;
            let Some(key) = change.after.as_ref().or(change.before.as_ref()).map(|entry| entry.key()) else { continue };
            // Deletions are sent even for unregistered namespaces, so that clients drop those objects from their
            // caches.
            if scope.contains(key) && (change.after.is_none() || self.covers(key.0, key.1)) {
                bytes += change.before.iter().chain(&change.after).map(|entry| entry.object.bytes()).sum::<usize>();
                found.push(Change { before: change.before.clone(), after: change.after.clone(), ..*change });
            }
        }
        Ok((found, reached))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;
    use crate::search::cache::change_log::MAX_LOG_CHANGES;

    #[derive(Default)]
    struct Item {
        namespace: &'static str,
        name: &'static str,
        uid: u8,
        bytes: usize,
    }

    impl Indexed for Item {
        fn identity(&self) -> (&str, &str) {
            (self.namespace, self.name)
        }
        fn is_same_object(&self, other: &Self) -> bool {
            self.uid == other.uid
        }
        fn bytes(&self) -> usize {
            self.bytes
        }
    }

    const NAMES: [&str; 3] = ["a", "b", "c"];

    fn index() -> Index<Item> {
        let mut index = Index::new();
        for cluster in NAMES {
            index.register(&cluster.into(), RegisteredNamespaces::All);
        }
        index
    }

    fn label(entry: &IndexEntry<Item>) -> (String, u64) {
        (format!("{:?}", entry.key()), entry.sequence)
    }

    fn everything(index: &Index<Item>, scope: &Scope) -> Vec<(String, u64)> {
        index.entries.iter().filter(|sorted| scope.contains(sorted.key())).map(|sorted| label(&sorted.0)).collect()
    }

    /// A key, and the UID of the object to store under it. `None` deletes the object.
    type Write = ([usize; 3], Option<u8>);

    fn writes() -> impl Strategy<Value = Vec<Write>> {
        prop::collection::vec(([0..3usize, 0..3, 0..3], prop::option::weighted(0.7, 0..2u8)), 0..60)
    }

    fn write(index: &mut Index<Item>, (key, uid): Write) {
        let [cluster, namespace, name] = key.map(|part| NAMES[part]);
        match uid {
            Some(uid) => index.put(&cluster.into(), Item { namespace, name, uid, bytes: 1 }),
            None => index.remove((cluster, namespace, name)),
        }
    }

    proptest! {
        #[test]
        fn pages_are_consistent_and_a_watch_from_their_version_misses_nothing(
            before in writes(),
            during in writes(),
            scope in prop::array::uniform3(prop::option::weighted(0.3, 0..3usize)),
            limit in 1..5usize,
        ) {
            let [cluster, namespace, name] = scope.map(|part| part.map(|part| NAMES[part].to_owned()));
            let scope = Scope { cluster, namespace, name };
            let mut index = index();
            before.into_iter().for_each(|change| write(&mut index, change));
            let (mut version, expected) = (index.version(), everything(&index, &scope));

            let mut during = during.into_iter();
            let mut listed: Vec<Arc<IndexEntry<Item>>> = Vec::new();
            loop {
                let page = index.read(version, &scope, listed.last().map(|last| last.key()), limit).unwrap();
                during.by_ref().take(8).for_each(|change| write(&mut index, change));
                if page.is_empty() {
                    break;
                }
                listed.extend(page);
            }
            let listed: Vec<_> = listed.iter().map(|entry| label(entry)).collect();
            prop_assert_eq!(&listed, &expected);

            let mut cache: BTreeSet<_> = listed.into_iter().collect();
            while version != index.version() {
                let changes;
                (changes, version) = index.changes(version, &scope, limit).unwrap();
                for change in changes {
                    prop_assert!(change.before.is_none_or(|old| cache.remove(&label(&old))));
                    cache.extend(change.after.map(|new| label(&new)));
                }
            }
            prop_assert_eq!(Vec::from_iter(cache), everything(&index, &scope));
        }
    }

    #[test]
    fn a_recreated_object_is_deleted_and_then_added() {
        let mut index = index();
        write(&mut index, ([0; 3], Some(0)));
        let version = index.version();
        write(&mut index, ([0; 3], Some(1)));
        let (changes, _) = index.changes(version, &Scope::default(), 9).unwrap();
        let shapes: Vec<_> = changes.iter().map(|change| (change.before.is_some(), change.after.is_some())).collect();
        assert_eq!(shapes, [(true, false), (false, true)]);
    }

    #[test]
    fn unregistered_objects_are_not_read_even_at_an_earlier_version() {
        let mut index = index();
        let start = index.version();
        write(&mut index, ([0, 0, 0], Some(0)));
        write(&mut index, ([1, 1, 0], Some(0)));
        let listed = index.version();
        index.register(&"a".into(), RegisteredNamespaces::Only(["b".to_owned()].into()));
        index.unregister("b");
        assert!(index.read(listed, &Scope::default(), None, 9).unwrap().is_empty());
        let (changes, _) = index.changes(start, &Scope::default(), 9).unwrap();
        assert!(matches!(changes.as_slice(), [Change { after: None, .. }]));
    }

    #[test]
    fn the_log_is_bounded_in_changes_bytes_and_age() {
        for (count, bytes, wait) in [(MAX_LOG_CHANGES + 1, 0, 0), (18, 1 << 20, 0), (1, 0, 301)] {
            let mut index = index();
            let start = index.version();
            for _ in 0..count {
                assert!(index.log.since(start).is_ok());
                index.put(&"a".into(), Item { bytes, ..Item::default() });
            }
            index.forget_old_changes(Instant::now() + Duration::from_secs(wait));
            assert_eq!(index.log.since(start).err(), Some(ApiError::expired()));
            assert_eq!(index.read(index.version(), &Scope::default(), None, 9).unwrap().len(), 1);
        }
    }

    #[test]
    fn versions_of_another_index_or_of_the_future_have_expired() {
        let (ours, other) = (index(), index());
        assert_eq!(ours.check_version(other.version()), Err(ApiError::expired()));
        assert_eq!(ours.check_version(ResourceVersion(ours.version().0 + 1)), Err(ApiError::expired()));
    }
}

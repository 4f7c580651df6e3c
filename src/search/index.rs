//! One kind across the members of one hub namespace: sorted handles to the informers' objects, and a bounded log of
//! what changed. Watches read the log forwards. Later pages of a list read it backwards, to undo what came after the
//! first page.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::ops::Bound;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::refusal::Refusal;
use super::token::Version;

const MAX_LOG_CHANGES: usize = 65_536;
/// Of replaced and deleted objects, which only the log keeps alive.
const MAX_LOG_BYTES: usize = 16 << 20;
const MAX_LOG_AGE: Duration = Duration::from_secs(300);

/// What the index needs of an object.
pub trait Indexed {
    /// The namespace, which is empty for a cluster-scoped object, and the name.
    fn identity(&self) -> (&str, &str);
    fn is_same_object(&self, other: &Self) -> bool;
    fn bytes(&self) -> usize;
}

/// Cluster, namespace and name: the order of every list.
pub type Key<'a> = (&'a str, &'a str, &'a str);

pub struct Entry<O> {
    pub cluster: Arc<str>,
    pub object: O,
    /// The change that put it here.
    pub sequence: u64,
}

impl<O: Indexed> Entry<O> {
    pub fn key(&self) -> Key<'_> {
        let (namespace, name) = self.object.identity();
        (&self.cluster, namespace, name)
    }
}

pub struct Change<O> {
    pub sequence: u64,
    pub before: Option<Arc<Entry<O>>>,
    pub after: Option<Arc<Entry<O>>>,
}

/// The member-side namespaces that are registered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Namespaces {
    All,
    Only(BTreeSet<String>),
}

impl Namespaces {
    pub fn covers(&self, namespace: &str) -> bool {
        match self {
            Self::All => true,
            Self::Only(names) => namespace.is_empty() || names.contains(namespace),
        }
    }

    /// Those that are registered by name.
    pub fn named(&self) -> impl Iterator<Item = &str> {
        let names = match self {
            Self::All => None,
            Self::Only(names) => Some(names),
        };
        names.into_iter().flatten().map(String::as_str)
    }
}

/// The part of an index that a request reads. `None` is all.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub cluster: Option<String>,
    pub namespace: Option<String>,
    pub name: Option<String>,
}

impl Scope {
    pub fn has_cluster(&self, cluster: &str) -> bool {
        self.cluster.as_ref().is_none_or(|wanted| wanted == cluster)
    }

    fn contains(&self, (cluster, namespace, name): Key<'_>) -> bool {
        self.has_cluster(cluster)
            && self.namespace.as_ref().is_none_or(|wanted| wanted == namespace)
            && self.name.as_ref().is_none_or(|wanted| wanted == name)
    }
}

pub struct Index<O> {
    epoch: u64,
    entries: BTreeSet<Sorted<O>>,
    /// Checked on every read, so that a narrowed registry holds before the informer has sent its deletions.
    registered: BTreeMap<Arc<str>, Namespaces>,
    /// Every change after `forgotten`, oldest first.
    log: VecDeque<(Instant, Change<O>)>,
    forgotten: u64,
    log_bytes: usize,
}

impl<O: Indexed> Index<O> {
    pub fn new() -> Self {
        Self {
            epoch: RandomState::new().hash_one(()).max(1),
            entries: BTreeSet::new(),
            registered: BTreeMap::new(),
            log: VecDeque::new(),
            forgotten: 0,
            log_bytes: 0,
        }
    }

    pub fn version(&self) -> Version {
        Version { epoch: self.epoch, sequence: self.forgotten + self.log.len() as u64 }
    }

    /// Refuses a version that this index never gave.
    pub fn recognize(&self, version: Version) -> Result<(), Refusal> {
        let ours = version.epoch == self.epoch && version.sequence <= self.version().sequence;
        if ours { Ok(()) } else { Err(Refusal::expired()) }
    }

    pub fn register(&mut self, cluster: &Arc<str>, namespaces: Namespaces) {
        self.registered.insert(cluster.clone(), namespaces);
    }

    /// Deletes all of a member's objects.
    pub fn unregister(&mut self, cluster: &str) {
        self.registered.remove(cluster);
        let held: Vec<_> =
            self.from((cluster, "", "")).take_while(|entry| &*entry.cluster == cluster).cloned().collect();
        for entry in held {
            self.remove(entry.key());
        }
    }

    pub fn covers(&self, cluster: &str, namespace: &str) -> bool {
        self.registered.get(cluster).is_some_and(|namespaces| namespaces.covers(namespace))
    }

    pub fn named_namespaces(&self, cluster: &str) -> impl Iterator<Item = &str> {
        self.registered.get(cluster).into_iter().flat_map(Namespaces::named)
    }

    /// Up to `max` of the namespaces that are registered by name, or that have an object.
    pub fn some_namespaces(&self, max: usize) -> BTreeSet<String> {
        // No name has a zero byte, so this key is just past all those of the entry's namespace.
        let first_of_next_namespace = |entry: &&Arc<Entry<O>>| {
            let (cluster, namespace, _) = entry.key();
            self.from((cluster, &format!("{namespace}\0"), "")).next()
        };
        let firsts = std::iter::successors(self.from(("", "", "")).next(), first_of_next_namespace);
        let occupied = firsts.map(|entry| entry.key().1);
        let mut found = BTreeSet::new();
        for namespace in self.registered.values().flat_map(Namespaces::named).chain(occupied) {
            if found.len() >= max {
                break;
            }
            found.extend((!namespace.is_empty()).then(|| namespace.to_owned()));
        }
        found
    }

    pub fn put(&mut self, cluster: &Arc<str>, object: O) {
        let (namespace, name) = object.identity();
        let key = (&**cluster, namespace, name);
        // The informer may have merged a deletion and a creation, which clients must see apart.
        if self.entries.get(&key as &dyn Keyed).is_some_and(|old| !old.0.object.is_same_object(&object)) {
            self.remove(key);
        }
        let after = Arc::new(Entry { cluster: cluster.clone(), object, sequence: self.version().sequence + 1 });
        let before = self.entries.replace(Sorted(after.clone())).map(|old| old.0);
        self.record(before, Some(after));
    }

    pub fn remove(&mut self, key: Key<'_>) {
        if let Some(old) = self.entries.take(&key as &dyn Keyed) {
            self.record(Some(old.0), None);
        }
    }

    fn record(&mut self, before: Option<Arc<Entry<O>>>, after: Option<Arc<Entry<O>>>) {
        self.log_bytes += before.as_ref().map_or(0, |entry| entry.object.bytes());
        let change = Change { sequence: self.version().sequence + 1, before, after };
        while self.log.len() >= MAX_LOG_CHANGES || (self.log_bytes > MAX_LOG_BYTES && !self.log.is_empty()) {
            self.forget_oldest();
        }
        self.log.push_back((Instant::now(), change));
    }

    pub fn forget_old_changes(&mut self, now: Instant) {
        while self.log.front().is_some_and(|(time, _)| now.duration_since(*time) > MAX_LOG_AGE) {
            self.forget_oldest();
        }
        self.log.shrink_to(self.log.len() * 2);
    }

    fn forget_oldest(&mut self) {
        if let Some((_, change)) = self.log.pop_front() {
            self.forgotten = change.sequence;
            self.log_bytes -= change.before.map_or(0, |entry| entry.object.bytes());
        }
    }

    fn from(&self, start: Key<'_>) -> impl Iterator<Item = &Arc<Entry<O>>> + use<'_, O> {
        let bounds = (Bound::Included(&start as &dyn Keyed), Bound::Unbounded);
        self.entries.range::<dyn Keyed, _>(bounds).map(|sorted| &sorted.0)
    }

    fn since(&self, version: Version) -> Result<impl Iterator<Item = &Change<O>>, Refusal> {
        self.recognize(version)?;
        let skipped = version.sequence.checked_sub(self.forgotten).ok_or_else(Refusal::expired)?;
        Ok(self.log.range(skipped as usize..).map(|(_, change)| change))
    }

    /// The first `max` entries after the key `after`, as they were at `version`.
    pub fn read(
        &self,
        version: Version,
        scope: &Scope,
        after: Option<Key<'_>>,
        max: usize,
    ) -> Result<Vec<Arc<Entry<O>>>, Refusal> {
        let wanted = |entry: &&Arc<Entry<O>>| {
            let key = entry.key();
            entry.sequence <= version.sequence && Some(key) > after && scope.contains(key) && self.covers(key.0, key.1)
        };
        let replaced = self.since(version)?.filter_map(|change| change.before.as_ref());
        let replaced: Vec<_> = replaced.filter(wanted).cloned().collect();

        let namespace = scope.namespace.as_deref();
        let name = namespace.and(scope.name.as_deref());
        let clusters = self.registered.keys().filter(|cluster| scope.has_cluster(cluster));
        let current = clusters.flat_map(|cluster| {
            let first = (&**cluster, namespace.unwrap_or_default(), name.unwrap_or_default());
            self.from(first.max(after.unwrap_or_default())).take_while(move |entry| {
                let key = entry.key();
                key.0 == first.0 && namespace.is_none_or(|it| it == key.1) && name.is_none_or(|it| it == key.2)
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

    /// Those of the next `max` changes after `version` that are in scope, and the version to go on from.
    pub fn changes(&self, version: Version, scope: &Scope, max: usize) -> Result<(Vec<Change<O>>, Version), Refusal> {
        let mut reached = version;
        let mut found = Vec::new();
        for change in self.since(version)?.take(max) {
            reached.sequence = change.sequence;
            let Some(key) = change.after.as_ref().or(change.before.as_ref()).map(|entry| entry.key()) else { continue };
            // Deletions always pass: that is how what is no longer registered leaves a client's cache.
            if scope.contains(key) && (change.after.is_none() || self.covers(key.0, key.1)) {
                found.push(Change { before: change.before.clone(), after: change.after.clone(), ..*change });
            }
        }
        Ok((found, reached))
    }
}

/// Lets the set be searched by a borrowed key, so that no name is stored twice.
trait Keyed {
    fn key(&self) -> Key<'_>;
}

struct Sorted<O>(Arc<Entry<O>>);

impl<O: Indexed> Keyed for Sorted<O> {
    fn key(&self) -> Key<'_> {
        self.0.key()
    }
}

impl Keyed for Key<'_> {
    fn key(&self) -> Key<'_> {
        *self
    }
}

impl<'a, O: Indexed + 'a> Borrow<dyn Keyed + 'a> for Sorted<O> {
    fn borrow(&self) -> &(dyn Keyed + 'a) {
        self
    }
}

macro_rules! order_by_key {
    ([$($generics:tt)*] $type:ty) => {
        impl<$($generics)*> Ord for $type {
            fn cmp(&self, other: &Self) -> Ordering {
                self.key().cmp(&other.key())
            }
        }
        impl<$($generics)*> PartialOrd for $type {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                Some(self.cmp(other))
            }
        }
        impl<$($generics)*> PartialEq for $type {
            fn eq(&self, other: &Self) -> bool {
                self.key() == other.key()
            }
        }
        impl<$($generics)*> Eq for $type {}
    };
}

order_by_key!([O: Indexed] Sorted<O>);
order_by_key!(['a] dyn Keyed + 'a);

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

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
            index.register(&cluster.into(), Namespaces::All);
        }
        index
    }

    fn label(entry: &Entry<Item>) -> (String, u64) {
        (format!("{:?}", entry.key()), entry.sequence)
    }

    fn everything(index: &Index<Item>, scope: &Scope) -> Vec<(String, u64)> {
        index.entries.iter().filter(|sorted| scope.contains(sorted.key())).map(|sorted| label(&sorted.0)).collect()
    }

    /// A key, and the UID to put there or `None` to delete it.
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
        fn pages_show_one_moment_and_the_watch_from_it_has_no_gap(
            before in writes(),
            during in writes(),
            scope in prop::array::uniform3(prop::option::weighted(0.3, 0..3usize)),
            limit in 1..5usize,
        ) {
            let [cluster, namespace, name] = scope.map(|part| part.map(|part| NAMES[part].to_owned()));
            let scope = Scope { cluster, namespace, name };
            let mut index = index();
            before.into_iter().for_each(|it| write(&mut index, it));
            let (mut version, expected) = (index.version(), everything(&index, &scope));

            let mut during = during.into_iter();
            let mut listed: Vec<Arc<Entry<Item>>> = Vec::new();
            loop {
                let page = index.read(version, &scope, listed.last().map(|last| last.key()), limit).unwrap();
                during.by_ref().take(8).for_each(|it| write(&mut index, it));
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
    fn what_is_no_longer_registered_is_not_read_even_from_the_past() {
        let mut index = index();
        let start = index.version();
        write(&mut index, ([0, 0, 0], Some(0)));
        write(&mut index, ([1, 1, 0], Some(0)));
        let listed = index.version();
        index.register(&"a".into(), Namespaces::Only(["b".to_owned()].into()));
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
                assert!(index.since(start).is_ok());
                index.put(&"a".into(), Item { bytes, ..Item::default() });
            }
            index.forget_old_changes(Instant::now() + Duration::from_secs(wait));
            assert_eq!(index.since(start).err(), Some(Refusal::expired()));
            assert_eq!(index.read(index.version(), &Scope::default(), None, 9).unwrap().len(), 1);
        }
    }

    #[test]
    fn versions_of_another_index_or_of_the_future_have_expired() {
        let (ours, other) = (index(), index());
        assert_eq!(ours.recognize(other.version()), Err(Refusal::expired()));
        assert_eq!(ours.recognize(Version { sequence: 1, ..ours.version() }), Err(Refusal::expired()));
    }
}

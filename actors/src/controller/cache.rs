//! The objects of one [`Source`] on one member, with their indexes. The bytes are shared with the informer.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
};

use super::{
    ReadError,
    objects::{Indexer, Source},
};
use crate::{
    informer::{Object, SyncState},
    object::identity::Key,
    runtime::catch_panic,
};

#[derive(Default)]
pub(super) struct Cache {
    pub sync_state: SyncState,
    objects: BTreeMap<Key, CachedObject>,
    /// The position of an index in [`Source::indexes`], a value, and an object with that value.
    index_entries: BTreeSet<(usize, String, Key)>,
    /// The objects that an index failed on, by the position of the index. That index is incomplete meanwhile.
    index_failures: BTreeMap<(usize, Key), ReadError>,
}

struct CachedObject {
    object: Object,
    /// This object's part of [`Cache::index_entries`].
    index_values: Box<[(usize, String)]>,
}

/// What each of a source's indexes gives for one object.
pub(super) struct IndexValues(Vec<Result<Vec<String>, ReadError>>);

impl IndexValues {
    /// Runs the embedder's code, so call this with no lock held.
    pub fn of(source: &Source, object: &Object) -> Self {
        let run = |index: &'static str, indexer: &Indexer| {
            catch_panic(|| indexer(object))
                .unwrap_or_else(|_| Err(ReadError::IndexPanicked { index, object: key_of(object).to_string() }))
        };
        Self(source.indexes.iter().map(|(name, indexer)| run(name, &**indexer)).collect())
    }
}

pub(super) fn key_of(object: &Object) -> Key {
    Key::parse(object.metadata.key())
}

impl Cache {
    /// An empty cache that refuses every read.
    pub fn stopped() -> Self {
        let sync_state = SyncState::Stale("the controller has stopped on this member".to_owned());
        Self { sync_state, ..Self::default() }
    }

    /// Set while an object may be missing or out of date. A kind that is not served is known to have no object.
    pub fn why_not_synced(&self) -> Option<&str> {
        match &self.sync_state {
            SyncState::Synced | SyncState::NotServed(_) => None,
            SyncState::Syncing => Some("the objects are being listed"),
            SyncState::Stale(why) => Some(why),
        }
    }

    pub fn why_not_served(&self) -> Option<&str> {
        if let SyncState::NotServed(why) = &self.sync_state { Some(why) } else { None }
    }

    /// Returns the previous version.
    pub fn put(&mut self, object: Object, values: IndexValues) -> Option<Object> {
        let key = key_of(&object);
        let old = self.remove(&key);
        let mut index_values = Vec::new();
        for (index, values) in values.0.into_iter().enumerate() {
            match values {
                Ok(values) => index_values.extend(values.into_iter().map(|value| (index, value))),
                Err(error) => drop(self.index_failures.insert((index, key.clone()), error)),
            }
        }
        self.index_entries.extend(index_values.iter().map(|(index, value)| (*index, value.clone(), key.clone())));
        self.objects.insert(key, CachedObject { object, index_values: index_values.into() });
        old
    }

    pub fn remove(&mut self, key: &Key) -> Option<Object> {
        let CachedObject { object, index_values } = self.objects.remove(key)?;
        for (index, value) in index_values {
            self.index_entries.remove(&(index, value, key.clone()));
        }
        let last_index = self.index_failures.last_key_value().map(|((index, _), _)| *index);
        for index in last_index.into_iter().flat_map(|last| 0..=last) {
            self.index_failures.remove(&(index, key.clone()));
        }
        Some(object)
    }

    pub fn get(&self, key: &Key) -> Option<&Object> {
        self.objects.get(key).map(|cached| &cached.object)
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = &Key> {
        self.objects.keys()
    }

    /// `None` means all namespaces.
    pub fn in_namespace<'a>(&'a self, namespace: Option<&'a str>) -> impl Iterator<Item = &'a Object> {
        let first = namespace.map_or(Bound::Unbounded, |namespace| Bound::Included(Key::new(namespace, "")));
        let from_first = self.objects.range((first, Bound::Unbounded));
        let within = from_first.take_while(move |(key, _)| namespace.is_none_or(|wanted| key.namespace() == wanted));
        within.map(|(_, cached)| &cached.object)
    }

    pub fn by_index(&self, index: usize, value: &str) -> Result<Vec<Object>, ReadError> {
        if let Some((_, error)) = self.index_failures.range((index, Key::parse(""))..(index + 1, Key::parse(""))).next()
        {
            return Err(error.clone());
        }
        let from_first = self.index_entries.range((index, value.to_owned(), Key::parse(""))..);
        let entries = from_first.take_while(|entry| entry.0 == index && entry.1 == value);
        Ok(entries.filter_map(|(_, _, key)| self.get(key).cloned()).collect())
    }
}

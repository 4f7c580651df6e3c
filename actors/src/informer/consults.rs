//! The objects that wait for a Work actor's answer to a `Consult`.
//!
//! At most two versions wait for each key: the version that was asked about, and the newest version. So the backlog is
//! bounded by the number of keys and not of events, and the versions of one object stay in order.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use super::Object;
use crate::{object::identity::Key, runtime::CacheSizes};

#[derive(Default)]
struct WaitingVersions {
    asked: Option<Object>,
    newest: Option<Object>,
}

/// A key is in `pending` for exactly as long as it is queued or its `Consult` is in flight.
pub(super) struct Consults {
    pending: HashMap<Key, WaitingVersions>,
    queue: VecDeque<Key>,
    cache_sizes: Arc<CacheSizes>,
}

impl Consults {
    pub fn new(cache_sizes: Arc<CacheSizes>) -> Self {
        Self { pending: HashMap::new(), queue: VecDeque::new(), cache_sizes }
    }

    pub fn len(&self) -> usize {
        self.pending.len()
    }

    /// The newest object that waits under this key.
    pub fn waiting(&self, key: &str) -> Option<&Object> {
        self.pending.get(key).and_then(|versions| versions.newest.as_ref().or(versions.asked.as_ref()))
    }

    pub fn push(&mut self, key: Key, object: Object) {
        let versions = self.pending.entry(key).or_insert_with_key(|key| {
            self.queue.push_back(key.clone());
            self.cache_sizes.pending_consults.add(1);
            WaitingVersions::default()
        });
        versions.newest = Some(object);
    }

    /// Forgets each waiting version of this key for which `is_outdated` is true. An answer about such a version will be
    /// ignored.
    pub fn forget(&mut self, key: &str, is_outdated: impl Fn(&Object) -> bool) {
        if let Some(versions) = self.pending.get_mut(key) {
            versions.asked.take_if(|object| is_outdated(object));
            versions.newest.take_if(|object| is_outdated(object));
        }
    }

    pub fn forget_namespace(&mut self, namespace: &str) {
        for (key, versions) in &mut self.pending {
            if namespace.is_empty() || key.namespace() == namespace {
                *versions = WaitingVersions::default();
            }
        }
    }

    /// Takes the next object to ask about from the queue.
    pub fn start_next(&mut self) -> Option<(Key, Object)> {
        while let Some(key) = self.queue.pop_front() {
            let versions = self.pending.get_mut(&key)?;
            versions.asked = versions.newest.take();
            match versions.asked.clone() {
                Some(object) => return Some((key, object)),
                None => self.close(&key),
            }
        }
        None
    }

    /// Ends the consult. Returns the version that was asked about, unless that version has been forgotten.
    pub fn answered(&mut self, key: &Key) -> Option<Object> {
        let versions = self.pending.get_mut(key)?;
        let asked = versions.asked.take();
        if versions.newest.is_some() {
            self.queue.push_back(key.clone());
        } else {
            self.close(key);
        }
        asked
    }

    /// Queues the consult again.
    pub fn unanswered(&mut self, key: &Key) {
        if let Some(versions) = self.pending.get_mut(key) {
            versions.newest = versions.newest.take().or(versions.asked.take());
            versions.asked = None;
            self.queue.push_back(key.clone());
        }
    }

    /// Forgets everything. A restarted informer lists again, so no object is lost.
    pub fn clear(&mut self) {
        self.cache_sizes.pending_consults.add(-(self.pending.len() as i64));
        self.pending = HashMap::new();
        self.queue = VecDeque::new();
    }

    fn close(&mut self, key: &Key) {
        self.pending.remove(key);
        self.cache_sizes.pending_consults.add(-1);
        // Free the memory that a burst has taken.
        if self.pending.is_empty() && self.pending.capacity() > 4 {
            self.clear();
        }
    }
}

impl Drop for Consults {
    fn drop(&mut self) {
        self.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::metadata::Metadata;

    fn version(revision: u64) -> Object {
        let json = format!(r#"{{"metadata":{{"name":"x","resourceVersion":"{revision}"}}}}"#);
        Object { metadata: Metadata::decode(&json).unwrap(), body: None }
    }

    #[test]
    fn a_flood_on_one_key_is_one_consult_at_a_time_and_ends_with_the_last_version() {
        let (mut consults, key) = (Consults::new(Arc::default()), Key::new("", "x"));
        consults.push(key.clone(), version(1));
        assert!(consults.start_next().is_some());
        (2..=20_000).for_each(|revision| consults.push(key.clone(), version(revision)));
        assert!(consults.len() == 1 && consults.start_next().is_none());
        assert_eq!(consults.answered(&key).unwrap().metadata.revision(), 1);
        assert_eq!(consults.start_next().unwrap().1.metadata.revision(), 20_000);
        assert_eq!(consults.answered(&key).unwrap().metadata.revision(), 20_000);
        assert_eq!((consults.len(), consults.cache_sizes.pending_consults.get()), (0, 0));
    }

    #[test]
    fn an_unanswered_consult_is_repeated_and_a_deletion_voids_the_answer() {
        let (mut consults, key) = (Consults::new(Arc::default()), Key::new("", "x"));
        consults.push(key.clone(), version(1));
        consults.start_next().unwrap();
        consults.unanswered(&key);
        assert_eq!(consults.start_next().unwrap().1.metadata.revision(), 1);
        consults.forget(key.as_str(), |_| true);
        assert!(consults.answered(&key).is_none());
    }
}

//! Objects that wait for a Work actor's answer. There are at most two for a key: the one that was asked about, and the
//! newest. So pending work is bounded by keys and not by events, and one key is never reordered.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use super::Object;
use crate::{object::identity::Key, runtime::CacheSizes};

#[derive(Default)]
struct Slot {
    asked: Option<Object>,
    newest: Option<Object>,
}

/// A key has a slot for exactly as long as it is queued or its question is in flight.
pub(super) struct Consults {
    slots: HashMap<Key, Slot>,
    queue: VecDeque<Key>,
    cache_sizes: Arc<CacheSizes>,
}

impl Consults {
    pub fn new(cache_sizes: Arc<CacheSizes>) -> Self {
        Self { slots: HashMap::new(), queue: VecDeque::new(), cache_sizes }
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// The newest object that waits under this key.
    pub fn waiting(&self, key: &str) -> Option<&Object> {
        self.slots.get(key).and_then(|slot| slot.newest.as_ref().or(slot.asked.as_ref()))
    }

    pub fn push(&mut self, key: Key, object: Object) {
        let slot = self.slots.entry(key).or_insert_with_key(|key| {
            self.queue.push_back(key.clone());
            self.cache_sizes.pending_consults.add(1);
            Slot::default()
        });
        slot.newest = Some(object);
    }

    /// Forgets what waits under this key, if `overtaken` says so. An answer about it will change nothing.
    pub fn forget(&mut self, key: &str, overtaken: impl Fn(&Object) -> bool) {
        if let Some(slot) = self.slots.get_mut(key) {
            slot.asked.take_if(|object| overtaken(object));
            slot.newest.take_if(|object| overtaken(object));
        }
    }

    pub fn forget_namespace(&mut self, namespace: &str) {
        for (_, slot) in self.slots.iter_mut().filter(|(key, _)| namespace.is_empty() || key.namespace() == namespace) {
            *slot = Slot::default();
        }
    }

    /// The next object to ask about.
    pub fn ask(&mut self) -> Option<(Key, Object)> {
        while let Some(key) = self.queue.pop_front() {
            let slot = self.slots.get_mut(&key)?;
            slot.asked = slot.newest.take();
            match slot.asked.clone() {
                Some(object) => return Some((key, object)),
                None => self.close(&key),
            }
        }
        None
    }

    /// Ends the question, and returns its object unless that was overtaken.
    pub fn answered(&mut self, key: &Key) -> Option<Object> {
        let slot = self.slots.get_mut(key)?;
        let asked = slot.asked.take();
        if slot.newest.is_some() {
            self.queue.push_back(key.clone());
        } else {
            self.close(key);
        }
        asked
    }

    /// Queues the question again.
    pub fn unanswered(&mut self, key: &Key) {
        if let Some(slot) = self.slots.get_mut(key) {
            slot.newest = slot.newest.take().or(slot.asked.take());
            slot.asked = None;
            self.queue.push_back(key.clone());
        }
    }

    /// For a fresh actor, which will list again.
    pub fn clear(&mut self) {
        self.cache_sizes.pending_consults.add(-(self.slots.len() as i64));
        (self.slots, self.queue) = Default::default();
    }

    fn close(&mut self, key: &Key) {
        self.slots.remove(key);
        self.cache_sizes.pending_consults.add(-1);
        if self.slots.is_empty() && self.slots.capacity() > 64 {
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
    fn a_flood_on_one_key_is_one_question_at_a_time_and_ends_with_the_last() {
        let (mut consults, key) = (Consults::new(Arc::default()), Key::new("", "x"));
        consults.push(key.clone(), version(1));
        assert!(consults.ask().is_some());
        (2..=20_000).for_each(|revision| consults.push(key.clone(), version(revision)));
        assert!(consults.len() == 1 && consults.ask().is_none());
        assert_eq!(consults.answered(&key).unwrap().metadata.revision(), 1);
        assert_eq!(consults.ask().unwrap().1.metadata.revision(), 20_000);
        assert_eq!(consults.answered(&key).unwrap().metadata.revision(), 20_000);
        assert_eq!((consults.len(), consults.cache_sizes.pending_consults.get()), (0, 0));
    }

    #[test]
    fn a_question_without_an_answer_is_asked_again_and_a_deletion_voids_the_answer() {
        let (mut consults, key) = (Consults::new(Arc::default()), Key::new("", "x"));
        consults.push(key.clone(), version(1));
        consults.ask().unwrap();
        consults.unanswered(&key);
        assert_eq!(consults.ask().unwrap().1.metadata.revision(), 1);
        consults.forget(key.as_str(), |_| true);
        assert!(consults.answered(&key).is_none());
    }
}

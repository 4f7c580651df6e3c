//! One copy of a value that many Works or members have alike.

use std::{
    collections::HashMap,
    hash::{Hash, Hasher},
    sync::{Arc, Weak},
};

use sha2::{Digest, Sha256};

/// Stands for what a value is made from. It is part of a SHA-256, so no tenant can get another's value by a collision.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ContentId([u8; 16]);

impl ContentId {
    pub fn of(content: impl Hash) -> Self {
        let mut hasher = Sha256Hasher::default();
        content.hash(&mut hasher);
        let digest = hasher.0.finalize();
        Self(std::array::from_fn(|index| digest[index]))
    }
}

#[derive(Default)]
struct Sha256Hasher(Sha256);

impl Hasher for Sha256Hasher {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        let digest = self.0.clone().finalize();
        u64::from_le_bytes(std::array::from_fn(|index| digest[index]))
    }
}

/// The values that are in use. It keeps none of them alive.
pub(crate) struct Shared<T> {
    known: HashMap<ContentId, Weak<T>>,
    /// The number of entries at which the unused ones are removed.
    sweep_at: usize,
}

impl<T> Default for Shared<T> {
    fn default() -> Self {
        Self { known: HashMap::new(), sweep_at: 0 }
    }
}

impl<T> Shared<T> {
    pub fn get(&self, id: ContentId) -> Option<Arc<T>> {
        self.known.get(&id)?.upgrade()
    }

    pub fn insert(&mut self, id: ContentId, value: Arc<T>) -> Arc<T> {
        if self.known.len() >= self.sweep_at {
            self.known.retain(|_, known| known.strong_count() > 0);
            self.sweep_at = 2 * self.known.len();
        }
        self.known.insert(id, Arc::downgrade(&value));
        value
    }

    pub fn get_or_insert_with(&mut self, id: ContentId, make: impl FnOnce() -> Arc<T>) -> Arc<T> {
        self.get(id).unwrap_or_else(|| self.insert(id, make()))
    }
}

impl<T: Hash> Shared<T> {
    pub fn share(&mut self, value: T) -> Arc<T> {
        self.get_or_insert_with(ContentId::of(&value), || Arc::new(value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_values_are_one_copy_for_as_long_as_that_is_used() {
        let mut shared = Shared::default();
        let kept = shared.share(("a".to_owned(), "bc"));
        assert_eq!(*shared.share(("ab".to_owned(), "c")), ("ab".to_owned(), "c"));
        for number in 0..1000 {
            assert_eq!(shared.share((number.to_string(), "")).0, number.to_string());
        }
        assert!(Arc::ptr_eq(&kept, &shared.share(("a".to_owned(), "bc"))) && shared.known.len() <= 2);
    }
}

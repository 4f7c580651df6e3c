//! The Secrets that `valuesFrom` names, and the Works that wait to be rendered.

use std::{cell::RefCell, collections::BTreeSet, sync::Arc};

use k8s_openapi::api::core::v1::Secret;
use tokio::sync::Notify;

use crate::{
    api::VALUES_SECRET_TYPE,
    hub::secrets::Secrets,
    object::identity::Key,
    rules::values::{ValuesSecret, ValuesSecrets},
};

pub(super) struct ValuesSecretCache(pub Secrets<Arc<ValuesSecret>>);

impl ValuesSecretCache {
    /// Only a Secret of this one type is ever read, so a member's credentials cannot be named.
    pub fn new() -> Self {
        let read = |secret: Secret| {
            let data = secret.data.into_iter().flatten().map(|(key, value)| (key, value.0));
            let (name, uid) = (secret.metadata.name.unwrap_or_default(), secret.metadata.uid.unwrap_or_default());
            Ok(Arc::new(ValuesSecret::new(name, uid, data)))
        };
        Self(Secrets::new(Some(VALUES_SECRET_TYPE), read))
    }

    /// Sets the Secrets that `user` refers to, and returns them. `None` while one of them is being read.
    pub fn read_for(&self, user: &Key, names: BTreeSet<&str>) -> Option<ValuesSecrets> {
        let keys = Vec::from_iter(names.into_iter().map(|name| Key::new(user.namespace(), name)));
        if self.0.named_by(user) != keys {
            self.0.set_uses(user, keys.clone());
        }
        let read = |key: &Key| Some((key.name().to_owned(), self.0.get(key)?.map(|secret| Arc::clone(&secret))));
        keys.iter().map(read).collect()
    }

    pub fn forget(&self, user: &Key) {
        self.0.set_uses(user, Vec::new());
    }
}

/// The hub namespaces take turns, so that one with many Works delays no other.
#[derive(Default)]
pub(super) struct RenderQueue {
    works: RefCell<BTreeSet<Key>>,
    wake: Notify,
}

impl RenderQueue {
    pub fn push(&self, work: &Key) {
        self.works.borrow_mut().insert(work.clone());
        self.wake.notify_one();
    }

    pub fn contains(&self, work: &Key) -> bool {
        self.works.borrow().contains(work)
    }

    pub async fn next_after(&self, last: &Key) -> Key {
        loop {
            if let Some(next) = self.take_after(last) {
                return next;
            }
            self.wake.notified().await;
        }
    }

    pub fn take_in(&self, namespace: &str) -> Option<Key> {
        let mut works = self.works.borrow_mut();
        let next = works.range(Key::new(namespace, "")..).next().filter(|next| next.namespace() == namespace)?.clone();
        works.take(&next)
    }

    fn take_after(&self, last: &Key) -> Option<Key> {
        let mut works = self.works.borrow_mut();
        // No name has a character that sorts after this one.
        let next_namespace = works.range(Key::new(last.namespace(), "~")..).next();
        let next = next_namespace.or(works.first())?.clone();
        works.take(&next)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hub_namespaces_take_turns() {
        let queue = RenderQueue::default();
        ["a/1", "a/2", "a/3", "b/1"].into_iter().for_each(|work| queue.push(&Key::parse(work)));
        let order = std::iter::successors(queue.take_after(&Key::parse("")), |last| queue.take_after(last));
        assert_eq!(Vec::from_iter(order.map(|work| work.to_string())), ["a/1", "b/1", "a/2", "a/3"]);
    }

    #[test]
    fn a_batch_has_the_works_of_one_hub_namespace() {
        let queue = RenderQueue::default();
        ["a/1", "b-b/1", "b/1", "b/2", "bb/1"].into_iter().for_each(|work| queue.push(&Key::parse(work)));
        let batch = std::iter::from_fn(|| queue.take_in("b"));
        assert_eq!(Vec::from_iter(batch.map(|work| work.to_string())), ["b/1", "b/2"]);
    }
}

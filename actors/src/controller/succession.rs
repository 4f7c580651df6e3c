//! Keeps the reconciles of a new actor from overlapping those of the actor that it replaces.
//!
//! A stopped actor aborts its tasks, but a task ends only at its next `await`. By then the member may have been selected
//! again, or the actor restarted.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use tokio::sync::{Mutex, OnceCell, OwnedMutexGuard};

use crate::object::identity::Key;

/// One lock for each member on which the controller has an actor or a task.
#[derive(Default)]
pub(super) struct MemberLocks(parking_lot::Mutex<HashMap<Key, Weak<Mutex<()>>>>);

/// One actor's hold on its member's lock. The actor and each of its tasks have a clone.
#[derive(Clone)]
pub(super) struct MemberLock {
    lock: Arc<Mutex<()>>,
    guard: Arc<OnceCell<OwnedMutexGuard<()>>>,
}

impl MemberLocks {
    pub fn for_new_actor(&self, member: &Key) -> MemberLock {
        let mut locks = self.0.lock();
        locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = locks.get(member).and_then(Weak::upgrade).unwrap_or_default();
        locks.insert(member.clone(), Arc::downgrade(&lock));
        MemberLock { lock, guard: Arc::default() }
    }
}

impl MemberLock {
    /// Waits until the earlier actors of this member, and all their tasks, have ended.
    pub async fn acquire(&self) {
        self.guard.get_or_init(|| self.lock.clone().lock_owned()).await;
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_new_actor_waits_for_the_last_task_of_the_old_actor_on_its_member_only() {
        let (locks, east) = (MemberLocks::default(), Key::new("", "east"));
        let is_free = |lock: &MemberLock| lock.acquire().now_or_never().is_some();
        let old_actor = locks.for_new_actor(&east);
        let old_task = old_actor.clone();
        assert!(is_free(&old_task) && is_free(&old_actor));
        drop(old_actor);

        let new_actor = locks.for_new_actor(&east);
        assert!(!is_free(&new_actor) && is_free(&locks.for_new_actor(&Key::new("", "west"))));
        drop(old_task);
        assert!(is_free(&new_actor));
    }
}

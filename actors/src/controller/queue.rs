//! The keys that wait to be reconciled on one member, like client-go's workqueue. It does no I/O.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    time::Duration,
};

use crate::{object::identity::Key, runtime::Backoff};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Queue {
    /// The keys that must be reconciled again. Each is in `order` unless it is running.
    waiting: HashSet<Key>,
    order: VecDeque<Key>,
    running: HashSet<Key>,
    /// The keys whose last reconcile failed.
    backoffs: HashMap<Key, Backoff>,
}

impl Queue {
    /// Does nothing if the key is waiting already.
    pub fn add(&mut self, key: Key) {
        if self.waiting.insert(key.clone()) && !self.running.contains(&key) {
            self.order.push_back(key);
        }
    }

    /// The key that has waited longest, unless `concurrency` keys are running. Call [`Self::finish`] for it later.
    pub fn start(&mut self, concurrency: usize) -> Option<Key> {
        if self.running.len() >= concurrency {
            return None;
        }
        let key = self.order.pop_front()?;
        self.waiting.remove(&key);
        self.running.insert(key.clone());
        Some(key)
    }

    pub fn finish(&mut self, key: &Key) {
        if self.running.remove(key) && self.waiting.contains(key) {
            self.order.push_back(key.clone());
        }
    }

    /// Notes a failure, and returns how long to wait before the next try.
    pub fn back_off(&mut self, key: Key) -> Duration {
        self.backoffs.entry(key).or_insert_with(|| Backoff::new(FIRST_RETRY, SLOWEST_RETRY)).next_delay()
    }

    pub fn forget_failures(&mut self, key: &Key) {
        self.backoffs.remove(key);
    }

    pub fn has_failed(&self, key: &Key) -> bool {
        self.backoffs.contains_key(key)
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }

    pub fn failing(&self) -> usize {
        self.backoffs.len()
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn key(number: u8) -> Key {
        Key::new("shop", &number.to_string())
    }

    #[test]
    fn keys_are_merged_and_a_key_that_is_added_while_it_runs_goes_to_the_back() {
        let mut queue = Queue::default();
        [1, 2, 1, 3].into_iter().for_each(|number| queue.add(key(number)));
        assert_eq!([queue.start(2), queue.start(2), queue.start(2)], [Some(key(1)), Some(key(2)), None]);
        queue.add(key(1));
        queue.finish(&key(1));
        assert_eq!([queue.start(9), queue.start(9), queue.start(9)], [Some(key(3)), Some(key(1)), None]);
    }

    #[test]
    fn each_key_backs_off_by_itself_up_to_the_limit() {
        let mut queue = Queue::default();
        let slowest = (0..30).map(|_| queue.back_off(key(1))).max().unwrap();
        assert!((SLOWEST_RETRY / 2..=SLOWEST_RETRY + FIRST_RETRY).contains(&slowest), "{slowest:?}");
        assert!(queue.back_off(key(2)) < FIRST_RETRY * 2);
        queue.forget_failures(&key(1));
        assert!(queue.back_off(key(1)) < FIRST_RETRY * 2);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(20), ..ProptestConfig::default() })]

        #[test]
        fn no_key_runs_twice_at_once_and_each_runs_after_it_was_last_added(
            steps in prop::collection::vec((0..3u8, 0..5u8), 0..100),
        ) {
            let (mut queue, mut running, mut owed) = (Queue::default(), HashSet::new(), HashSet::new());
            let drain = (0..10).flat_map(|_| (0..5).map(|number| (2, number)).chain([(1, 0)]));
            for (step, number) in steps.into_iter().chain(drain) {
                if step == 0 {
                    queue.add(key(number));
                    owed.insert(key(number));
                } else if step == 1 && let Some(started) = queue.start(3) {
                    prop_assert!(owed.remove(&started) && running.insert(started) && running.len() <= 3);
                } else if step == 2 && running.remove(&key(number)) {
                    queue.finish(&key(number));
                }
            }
            prop_assert_eq!((owed.len(), queue.waiting()), (0, 0));
        }
    }
}

//! Caches values for a short time. Concurrent callers with the same key share one fetch.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::OnceCell;

const MAX_ENTRIES: usize = 4096;

struct Slot<V> {
    created: Instant,
    value: Arc<OnceCell<V>>,
}

pub struct TtlCache<K, V> {
    /// Counted from the start of the fetch.
    lifetime: Duration,
    slots: Mutex<HashMap<K, Slot<V>>>,
}

impl<K: Eq + Hash, V: Clone> TtlCache<K, V> {
    pub fn new(lifetime: Duration) -> Self {
        Self { lifetime, slots: Mutex::default() }
    }

    pub async fn get(&self, key: K, fetch: impl Future<Output = V>) -> V {
        self.slot(key, Instant::now()).get_or_init(|| fetch).await.clone()
    }

    fn slot(&self, key: K, now: Instant) -> Arc<OnceCell<V>> {
        let is_fresh = |slot: &Slot<V>| now.duration_since(slot.created) < self.lifetime;
        let mut slots = self.slots.lock();
        if let Some(slot) = slots.get(&key).filter(|slot| is_fresh(slot)) {
            return slot.value.clone();
        }
        if slots.len() >= MAX_ENTRIES {
            slots.retain(|_, slot| is_fresh(slot));
            if slots.len() > MAX_ENTRIES / 2 {
                slots.clear();
            }
        }
        let cell = Arc::new(OnceCell::new());
        slots.insert(key, Slot { created: now, value: cell.clone() });
        cell
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[tokio::test]
    async fn callers_share_one_answer_until_it_expires() {
        let cache = TtlCache::new(HOUR);
        let slow = async {
            tokio::task::yield_now().await;
            1
        };
        assert_eq!(futures::join!(cache.get("a", slow), cache.get("a", async { 2 })), (1, 1));
        assert_eq!(cache.get("b", async { 3 }).await, 3);
        assert_eq!(cache.slot("a", Instant::now() + HOUR).get(), None);
    }

    #[test]
    fn the_number_of_answers_is_bounded() {
        let cache = TtlCache::<usize, ()>::new(HOUR);
        for key in 0..3 * MAX_ENTRIES {
            cache.slot(key, Instant::now());
            assert!(cache.slots.lock().len() <= MAX_ENTRIES);
        }
    }
}

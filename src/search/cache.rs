//! Remembers answers briefly, and asks once however many callers wait.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::OnceCell;

const MAX_ENTRIES: usize = 4096;

type Slot<V> = (Instant, Arc<OnceCell<V>>);

pub struct Cache<K, V> {
    /// Counted from when the question was first asked.
    lifetime: Duration,
    slots: Mutex<HashMap<K, Slot<V>>>,
}

impl<K: Eq + Hash, V: Clone> Cache<K, V> {
    pub fn new(lifetime: Duration) -> Self {
        Self { lifetime, slots: Mutex::default() }
    }

    pub async fn get(&self, key: K, ask: impl Future<Output = V>) -> V {
        self.slot(key, Instant::now()).get_or_init(|| ask).await.clone()
    }

    fn slot(&self, key: K, now: Instant) -> Arc<OnceCell<V>> {
        let fresh = |(asked, _): &Slot<V>| now.duration_since(*asked) < self.lifetime;
        let mut slots = self.slots.lock();
        if let Some((_, cell)) = slots.get(&key).filter(|slot| fresh(slot)) {
            return cell.clone();
        }
        if slots.len() >= MAX_ENTRIES {
            slots.retain(|_, slot| fresh(slot));
            if slots.len() > MAX_ENTRIES / 2 {
                slots.clear();
            }
        }
        let cell = Arc::new(OnceCell::new());
        slots.insert(key, (now, cell.clone()));
        cell
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[tokio::test]
    async fn callers_share_one_answer_until_it_expires() {
        let cache = Cache::new(HOUR);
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
        let cache = Cache::<usize, ()>::new(HOUR);
        for key in 0..3 * MAX_ENTRIES {
            cache.slot(key, Instant::now());
            assert!(cache.slots.lock().len() <= MAX_ENTRIES);
        }
    }
}

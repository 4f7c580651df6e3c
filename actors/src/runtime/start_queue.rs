//! Limits how many Works, over all members, are starting at once.

use tokio::sync::{Semaphore, SemaphorePermit};

const WORKS_AT_ONCE: u32 = 1_000;

pub(crate) struct StartQueue(Semaphore);

impl Default for StartQueue {
    fn default() -> Self {
        Self(Semaphore::new(WORKS_AT_ONCE as usize))
    }
}

impl StartQueue {
    /// Waits for the turn of a member with this many Works. The turn ends when the result is dropped.
    pub async fn wait(&self, works: usize) -> Option<SemaphorePermit<'_>> {
        // One large member must leave room for the others.
        let share = u32::try_from(works).unwrap_or(u32::MAX).min(WORKS_AT_ONCE / 2);
        self.0.acquire_many(share).await.ok()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn members_start_together_until_they_have_a_thousand_works() {
        for (works, together) in [(1, 1_000), (100, 10), (500, 2), (usize::MAX, 2)] {
            let queue = StartQueue::default();
            let turns: Vec<_> = std::iter::from_fn(|| queue.wait(works).now_or_never()).collect();
            assert_eq!(turns.len(), together, "{works} Works each");
            assert!(queue.wait(0).now_or_never().is_some());
        }
    }
}

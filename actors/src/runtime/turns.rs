use tokio::sync::{Semaphore, SemaphorePermit};

/// Bounds how many of a member's Works are busy at once, and lets fresh changes go first.
pub(crate) struct Turns {
    all: Semaphore,
    /// Routine passes queue here first, so they never hold or wait for more than half of `all`.
    routine: Semaphore,
}

pub(crate) struct Turn<'a> {
    _permits: [Option<SemaphorePermit<'a>>; 2],
}

impl Turns {
    pub fn new(at_once: usize) -> Self {
        Self { all: Semaphore::new(at_once), routine: Semaphore::new(at_once.div_ceil(2)) }
    }

    pub async fn take(&self, fresh: bool) -> Turn<'_> {
        let routine = if fresh { None } else { self.routine.acquire().await.ok() };
        Turn { _permits: [routine, self.all.acquire().await.ok()] }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_fresh_change_passes_queued_routine_work() {
        let turns = Turns::new(2);
        let _running = turns.take(false).now_or_never().unwrap();
        let mut queued = Box::pin(turns.take(false));
        assert!((&mut queued).now_or_never().is_none());
        let fresh = turns.take(true).now_or_never();
        assert!(fresh.is_some());
        assert!(turns.take(true).now_or_never().is_none());
    }
}

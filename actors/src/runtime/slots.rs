use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Bounds how many of a member's Works are busy at once, and lets fresh changes go first.
pub(crate) struct ReconcileSlots {
    all: Arc<Semaphore>,
    /// Routine passes queue here first, so they never hold or wait for more than half of `all`.
    routine: Arc<Semaphore>,
}

pub(crate) struct ReconcileSlot {
    _permits: [Option<OwnedSemaphorePermit>; 2],
}

impl ReconcileSlots {
    pub fn new(at_once: usize) -> Self {
        Self { all: Semaphore::new(at_once).into(), routine: Semaphore::new(at_once.div_ceil(2)).into() }
    }

    pub fn take(&self, fresh: bool) -> impl Future<Output = ReconcileSlot> + use<> {
        let (all, routine) = (self.all.clone(), (!fresh).then(|| self.routine.clone()));
        async move {
            let routine = match routine {
                Some(routine) => routine.acquire_owned().await.ok(),
                None => None,
            };
            ReconcileSlot { _permits: [routine, all.acquire_owned().await.ok()] }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_fresh_change_passes_queued_routine_work() {
        let slots = ReconcileSlots::new(2);
        let _running = slots.take(false).now_or_never().unwrap();
        let mut queued = Box::pin(slots.take(false));
        assert!((&mut queued).now_or_never().is_none());
        let fresh = slots.take(true).now_or_never();
        assert!(fresh.is_some());
        assert!(slots.take(true).now_or_never().is_none());
    }
}

//! Limits how many of a member's Works reconcile at once.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Priority {
    /// An event from the member, a retry, or a restart.
    Routine,
    /// The Work has been edited, suspended, resumed or deleted since its stored status was written. Such a pass goes
    /// first, and GETs each object instead of waiting for an informer's list.
    Edit,
}

/// The slots of one member.
pub(crate) struct ReconcileSlots {
    all: Arc<Semaphore>,
    /// A routine pass takes one of these permits first. So routine passes never hold or wait for more than half of
    /// `all`.
    routine: Arc<Semaphore>,
}

/// The slot is free again when this is dropped.
pub(crate) struct ReconcileSlot {
    _permits: [Option<OwnedSemaphorePermit>; 2],
}

impl ReconcileSlots {
    pub fn new(at_once: usize) -> Self {
        Self { all: Semaphore::new(at_once).into(), routine: Semaphore::new(at_once.div_ceil(2)).into() }
    }

    pub fn take(&self, priority: Priority) -> impl Future<Output = ReconcileSlot> + use<> {
        let (all, routine) = (self.all.clone(), (priority == Priority::Routine).then(|| self.routine.clone()));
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
    fn an_edit_passes_queued_routine_work() {
        let slots = ReconcileSlots::new(2);
        let _running = slots.take(Priority::Routine).now_or_never().unwrap();
        let mut queued = Box::pin(slots.take(Priority::Routine));
        assert!((&mut queued).now_or_never().is_none());
        let edit = slots.take(Priority::Edit).now_or_never();
        assert!(edit.is_some());
        assert!(slots.take(Priority::Edit).now_or_never().is_none());
    }
}

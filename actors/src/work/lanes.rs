//! Lets a pass work on several objects at once, and keeps a large Work from delaying anything else.
//!
//! Each running pass has one lane of its own, and the passes of a member share some spare lanes, first come, first served.
//! Together they are the member's request budget. So the first request of a small Work never queues.
//!
//! A pass that has more to write than fits a time slice ends early. The next pass queues for a slot behind the other Works,
//! and makes the repairs that have become due before it goes on.

use std::{cell::Cell, time::Duration};

use futures::{StreamExt, stream};
use tokio::{sync::Semaphore, time::Instant};

use super::context::{ReconcileContext, ReconcileError};

const TIME_SLICE: Duration = Duration::from_millis(500);
/// A decoded manifest takes many times the size of its JSON, so larger ones are written one at a time.
const MAX_SHARED_LANE_BYTES: usize = 64 << 10;

pub(super) struct TimeSlice {
    pass_began: Instant,
    ends: Cell<Option<Instant>>,
}

impl Default for TimeSlice {
    fn default() -> Self {
        Self { pass_began: Instant::now(), ends: Cell::new(None) }
    }
}

impl TimeSlice {
    /// The slice starts with the first write that succeeds, so that each pass gets somewhere. It is longer if the pass
    /// was slow to get that far, since the next pass will be too.
    pub fn note_write(&self) {
        let ends = || self.pass_began + TIME_SLICE.max(self.pass_began.elapsed() * 2);
        self.ends.set(Some(self.ends.get().unwrap_or_else(ends)));
    }

    /// Call this before beginning on an object that needs a write.
    pub fn check(&self) -> Result<(), ReconcileError> {
        match self.ends.get() {
            Some(ends) if ends <= Instant::now() => Err(ReconcileError::TimeSliceOver),
            _ => Ok(()),
        }
    }
}

/// Runs the tasks concurrently. Each comes with the size of the manifest that it may decode.
///
/// After an error no further task is begun. Those that are under way are finished, so that no write goes unnoted.
pub(super) async fn together<T>(
    context: &ReconcileContext<'_>,
    tasks: impl IntoIterator<Item = (usize, impl Future<Output = Result<T, ReconcileError>>)>,
) -> (Vec<T>, Result<(), ReconcileError>) {
    let (own, spare, has_failed) = (&Semaphore::new(1), &context.environment().spare_lanes, &Cell::new(false));
    let in_lanes = tasks.into_iter().take_while(|_| !has_failed.get()).map(|(bytes, task)| async move {
        let _lane = tokio::select! {
            biased;
            lane = own.acquire() => lane,
            lane = spare.acquire(), if bytes <= MAX_SHARED_LANE_BYTES => lane,
        };
        if has_failed.get() {
            return None;
        }
        let result = task.await;
        has_failed.set(has_failed.get() || result.is_err());
        Some(result)
    });
    let mut results = stream::iter(in_lanes).buffer_unordered(context.member().runtime.settings.member_concurrency + 1);
    let (mut outputs, mut outcome) = (Vec::new(), Ok(()));
    while let Some(result) = results.next().await {
        match result {
            Some(Ok(output)) => outputs.push(output),
            Some(Err(error)) => outcome = outcome.and(Err(error)),
            None => {}
        }
    }
    (outputs, outcome)
}

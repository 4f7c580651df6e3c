//! Tells a hub that hangs from a hub that is busy. Works wait for a busy hub, which keeps their memory bounded.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use futures::FutureExt;

/// The hub hangs if it has answered no Work for this long while one is waiting.
const HUNG_AFTER: Duration = Duration::from_secs(1);

pub(crate) struct HubProgress {
    answers: AtomicU64,
    /// The hub hangs for as long as `answers` has this value.
    hung_at: AtomicU64,
}

impl Default for HubProgress {
    fn default() -> Self {
        Self { answers: AtomicU64::new(0), hung_at: AtomicU64::new(u64::MAX) }
    }
}

impl HubProgress {
    /// Waits for `call`, unless the hub hangs. In that case, pass `call` to [`Self::finish`].
    pub async fn unless_hung<F: Future + Unpin>(&self, call: &mut F) -> Option<F::Output> {
        if let Some(output) = (&mut *call).now_or_never() {
            return Some(output);
        }
        loop {
            let answers = self.answers.load(Ordering::Relaxed);
            if self.hung_at.load(Ordering::Relaxed) == answers {
                return None;
            }
            if let Ok(output) = tokio::time::timeout(HUNG_AFTER, self.finish(&mut *call)).await {
                return Some(output);
            }
            self.hung_at.store(answers, Ordering::Relaxed);
        }
    }

    pub async fn finish<F: Future>(&self, call: F) -> F::Output {
        let output = call.await;
        self.answers.fetch_add(1, Ordering::Relaxed);
        output
    }
}

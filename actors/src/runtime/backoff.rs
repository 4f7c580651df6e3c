//! The only user of the `backoff` crate, so that replacing it is a change to one file.

use std::time::Duration;

use backoff::{ExponentialBackoff, ExponentialBackoffBuilder, backoff::Backoff as _};
use tokio::time::Instant;

const JITTER: f64 = 0.2;

/// Delays that double, with jitter, and never exceed their cap.
pub(crate) struct Backoff(ExponentialBackoff);

impl Backoff {
    pub fn new(first: Duration, cap: Duration) -> Self {
        Self(
            ExponentialBackoffBuilder::new()
                .with_initial_interval(first)
                .with_multiplier(2.0)
                .with_randomization_factor(JITTER)
                // The crate adds its jitter after the cap.
                .with_max_interval(cap.div_f64(1.0 + JITTER))
                // By default the crate gives up 15 minutes after the back-off was built.
                .with_max_elapsed_time(None)
                .build(),
        )
    }

    pub fn next_delay(&mut self) -> Duration {
        self.0.next_backoff().unwrap_or(self.0.max_interval)
    }

    pub fn reset(&mut self) {
        self.0.reset();
    }
}

/// `period`, plus or minus up to 20%, so that timers that started together drift apart.
pub(crate) fn jitter(period: Duration) -> Duration {
    Backoff::new(period, period * 2).next_delay()
}

/// When to try a failed operation again. The state is boxed, so that this takes one word while nothing fails.
#[derive(Default)]
pub(crate) struct Retry(Option<Box<RetryState>>);

struct RetryState {
    backoff: Backoff,
    due: Instant,
}

impl Retry {
    const FIRST: Duration = Duration::from_millis(500);
    const CAP: Duration = Duration::from_secs(120);

    /// Notes a failure, and returns the time of the next try.
    pub fn failed(&mut self) -> Instant {
        let now = Instant::now();
        let first_failure = || Box::new(RetryState { backoff: Backoff::new(Self::FIRST, Self::CAP), due: now });
        let state = self.0.get_or_insert_with(first_failure);
        state.due = now + state.backoff.next_delay();
        state.due
    }

    /// The time of the next try, if that time is in the future.
    pub fn pending(&self) -> Option<Instant> {
        self.0.as_ref().map(|state| state.due).filter(|due| *due > Instant::now())
    }

    pub fn reset(&mut self) {
        self.0 = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_grow_to_the_cap_and_start_over_after_a_reset() {
        let (first, cap) = (Duration::from_secs(1), Duration::from_secs(60));
        let mut backoff = Backoff::new(first, cap);
        let delays: Vec<_> = (0..20).map(|_| backoff.next_delay()).collect();
        assert!(delays[..5].is_sorted(), "{delays:?}");
        assert!(delays[10..].iter().all(|delay| *delay > cap / 2 && *delay <= cap + Duration::from_micros(1)));
        backoff.reset();
        assert!(backoff.next_delay() < first * 2);
    }

    #[tokio::test(start_paused = true)]
    async fn a_retry_is_pending_only_until_its_time() {
        let mut retry = Retry::default();
        assert_eq!(retry.pending(), None);
        let due = retry.failed();
        assert_eq!(retry.pending(), Some(due));
        tokio::time::sleep_until(due).await;
        assert_eq!(retry.pending(), None);
    }
}

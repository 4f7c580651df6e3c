//! Timers for a time of day.

use std::time::Duration;

use jiff::Timestamp;

/// Timers do not follow the wall clock, which can be set. So the clock is read again at least this often.
const MAX_TIMER: Duration = Duration::from_secs(600);

/// How long to sleep before checking whether the clock has reached `time`.
pub(crate) fn wait_for_clock(time: Timestamp, now: Timestamp) -> Duration {
    Duration::try_from(time.duration_since(now)).unwrap_or_default().min(MAX_TIMER)
}

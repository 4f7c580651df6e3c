//! Waiting for a condition.

use std::fmt::Debug;
use std::time::{Duration, Instant};

/// Only a failing test waits this long, so it allows for a heavily loaded machine.
const DEADLINE: Duration = Duration::from_secs(120);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(300);

/// Repeats `probe` until `accept` is true for its value, and returns that value. At the deadline, panics with the last
/// value.
pub async fn eventually<T: Debug>(what: &str, mut probe: impl AsyncFnMut() -> T, accept: impl Fn(&T) -> bool) -> T {
    retry(what, async || {
        let value = probe().await;
        if accept(&value) { Ok(value) } else { Err(format!("{value:?}")) }
    })
    .await
}

/// Repeats `attempt` until it succeeds. At the deadline it panics with the last error.
pub async fn retry<T>(what: &str, mut attempt: impl AsyncFnMut() -> Result<T, String>) -> T {
    let deadline = Instant::now() + DEADLINE;
    let (mut pause, mut last) = (FIRST_PAUSE, "no answer".to_owned());
    while Instant::now() < deadline {
        match tokio::time::timeout_at(deadline.into(), attempt()).await {
            Ok(Ok(value)) => return value,
            Ok(Err(seen)) => last = seen,
            Err(_) => break,
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 3 / 2).min(LONGEST_PAUSE);
    }
    panic!("gave up waiting for {what}; last seen:\n{last}");
}

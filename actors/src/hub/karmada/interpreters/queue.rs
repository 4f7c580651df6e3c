//! Limits how many calls of one rule run at once, and keeps a rule that hangs from building up a long wait.

use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::{sync::Semaphore, time::Instant};

use super::Failure;

/// One or two timeouts may be due to the objects, and not to the rule.
const TIMEOUTS_OF_A_HUNG_RULE: u32 = 3;

pub(super) struct Queue {
    turns: Semaphore,
    /// Set if the last call has timed out.
    timeouts: Mutex<Option<Timeouts>>,
}

#[derive(Clone, Copy)]
struct Timeouts {
    in_a_row: u32,
    last: Instant,
    limit: Duration,
}

impl Queue {
    pub fn new(at_once: usize) -> Self {
        Self { turns: Semaphore::new(at_once), timeouts: Mutex::default() }
    }

    /// If the rule is found to hang while `call` waits for its turn, `call` fails too, and is not made.
    pub async fn in_turn(&self, call: impl Future<Output = Result<Value, Failure>>) -> Result<Value, Failure> {
        let queued = Instant::now();
        let _turn = self.turns.acquire().await;
        let timeouts = *self.timeouts.lock();
        if let Some(hung) = timeouts.filter(|found| found.in_a_row >= TIMEOUTS_OF_A_HUNG_RULE && found.last > queued) {
            return Err(Failure::TimedOut(hung.limit));
        }
        let answer = call.await;
        let mut timeouts = self.timeouts.lock();
        let in_a_row = timeouts.map_or(1, |earlier| earlier.in_a_row.saturating_add(1));
        *timeouts = match answer {
            Err(Failure::TimedOut(limit)) => Some(Timeouts { in_a_row, last: Instant::now(), limit }),
            _ => None,
        };
        answer
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_hung_rule_fails_its_whole_queue_soon_and_one_slow_object_fails_alone() {
        let (queue, limit, began) = (Queue::new(1), Duration::from_secs(10), Instant::now());
        let call = |hangs: bool| {
            queue.in_turn(async move {
                tokio::time::sleep(if hangs { limit } else { Duration::ZERO }).await;
                if hangs { Err(Failure::TimedOut(limit)) } else { Ok(Value::Null) }
            })
        };
        assert!(join_all((0..100).map(|_| call(true))).await.iter().all(Result::is_err));
        assert_eq!(began.elapsed(), limit * TIMEOUTS_OF_A_HUNG_RULE);

        let hangs = [false, true, false, true, false, true, false];
        assert!(join_all(hangs.map(call)).await.iter().map(Result::is_err).eq(hangs));
    }
}

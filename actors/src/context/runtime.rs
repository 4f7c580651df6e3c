//! What all the actors of one runtime share.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::task::JoinError;

use super::HubCache;
use crate::{
    hub_api::{Publisher, StatusWriter},
    rules::{policy::Policy, preview::guesses::Guesses},
    runtime::{HubProgress, Leadership, Metrics, StartQueue, catch_panic},
};

/// The limits that `FleetBuilder` sets.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub status_budget: usize,
    pub unreachable_after: Duration,
    pub member_concurrency: usize,
}

pub(crate) struct RuntimeContext {
    pub settings: Settings,
    pub policy: Arc<Policy>,
    pub metrics: Arc<Metrics>,
    pub leadership: Arc<Leadership>,
    pub hub_cache: HubCache,
    pub hub_progress: HubProgress,
    pub start_queue: StartQueue,
    /// Held while a costly expression is evaluated, so that those take at most one core.
    pub costly_expressions: Arc<tokio::sync::Mutex<()>>,
    pub guesses: parking_lot::Mutex<Guesses>,
}

/// How long one caller of [`RuntimeContext::evaluate_some`] goes on starting tasks while others may be waiting.
const TURN: Duration = Duration::from_millis(2);

/// How many tasks to prepare for [`RuntimeContext::evaluate_some`], if the last call has run `ran` of them. Tasks that do
/// not fit in the turn are prepared in vain.
pub(crate) fn next_batch_size(ran: usize) -> usize {
    (2 * ran).clamp(1, 64)
}

impl RuntimeContext {
    /// Evaluates expressions on another thread. The callers of the whole runtime take turns.
    pub async fn evaluate<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T, JoinError> {
        let turn = self.costly_expressions.clone().lock_owned().await;
        let work = move || {
            let _turn = turn;
            work()
        };
        tokio::task::spawn_blocking(work).await
    }

    /// Like [`Self::evaluate`], for many short tasks, since a switch of threads costs as much as one of them. Runs the first
    /// of `tasks`, and as many more as begin within one turn. A result is `None` if its task has panicked.
    pub async fn evaluate_some<T: Send + 'static>(
        &self,
        tasks: Vec<impl FnOnce() -> T + Send + 'static>,
    ) -> Vec<Option<T>> {
        let run = move || {
            let (began, mut results) = (Instant::now(), Vec::new());
            for task in tasks {
                results.push(catch_panic(task).ok());
                if began.elapsed() > TURN {
                    break;
                }
            }
            results
        };
        self.evaluate(run).await.unwrap_or_else(|_| vec![None])
    }

    pub fn publisher<'a>(&'a self, writer: &'a mut StatusWriter) -> Publisher<'a> {
        Publisher { writer, budget: self.settings.status_budget, metrics: &self.metrics }
    }
}

#[cfg(test)]
impl RuntimeContext {
    /// A runtime with no election and an empty hub.
    pub fn sample(settings: Settings) -> Arc<Self> {
        Arc::new(Self {
            settings,
            policy: Arc::new(Policy::sample()),
            metrics: Arc::new(Metrics::new()),
            leadership: Leadership::new(false),
            hub_cache: HubCache::default(),
            hub_progress: HubProgress::default(),
            start_queue: StartQueue::default(),
            costly_expressions: Arc::default(),
            guesses: Default::default(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_turn_runs_one_task_at_least_and_ends_after_a_slow_one() {
        let settings = Settings { status_budget: 1, unreachable_after: Duration::ZERO, member_concurrency: 1 };
        let runtime = RuntimeContext::sample(settings);
        let slow = |number: usize| {
            move || {
                std::thread::sleep(2 * TURN);
                number
            }
        };
        assert_eq!(runtime.evaluate_some(vec![slow(1), slow(2)]).await, [Some(1)]);
        assert_eq!(runtime.evaluate_some(vec![|| "x".parse::<u8>().unwrap()]).await, [None]);
    }
}

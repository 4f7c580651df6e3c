//! The right to write, for each hub namespace. Every write request passes through a [`WriteFence`].

use std::{collections::HashMap, sync::Arc};

use futures::Stream;
use tokio::{
    sync::{RwLock, watch},
    time::{Instant, sleep_until},
};

pub(crate) const ALL_NAMESPACES: &str = "";

#[derive(Default)]
struct LeadershipState {
    /// Whether this process needs a term to write. If false, it always leads every namespace.
    standby: bool,
    /// All writes are stopped, in every namespace.
    writes_stopped: bool,
    /// When the term in each hub namespace ends. The key [`ALL_NAMESPACES`] is a term in every namespace.
    until: HashMap<String, Instant>,
}

pub(crate) struct Leadership {
    terms: watch::Sender<LeadershipState>,
    /// Each write holds a read lock. [`Self::drain`] takes the write lock, which also makes later writes wait.
    writes: RwLock<()>,
}

impl Leadership {
    pub fn new(standby: bool) -> Arc<Self> {
        Arc::new(Self {
            terms: watch::Sender::new(LeadershipState { standby, ..LeadershipState::default() }),
            writes: RwLock::new(()),
        })
    }

    pub fn fence(self: &Arc<Self>, namespace: &str) -> WriteFence {
        WriteFence { leadership: self.clone(), namespace: Some(namespace.into()) }
    }

    /// For removing finalizers in a namespace that is being deleted, where no Lease can exist. This fence closes only
    /// when all writes are stopped.
    pub fn leaderless_fence(self: &Arc<Self>) -> WriteFence {
        WriteFence { leadership: self.clone(), namespace: None }
    }

    /// Whether leadership may pass between this process and others.
    pub fn is_shared(&self) -> bool {
        self.terms.borrow().standby
    }

    pub fn lead(&self, namespace: &str, until: Instant) {
        // A renewal need not notify anybody, because each waiter checks again at the old deadline.
        self.terms.send_if_modified(|terms| {
            let before = terms.until.insert(namespace.to_owned(), until);
            before.is_none_or(|before| before <= Instant::now() || until < before)
        });
    }

    pub fn step_down(&self, namespace: &str) {
        self.terms.send_if_modified(|terms| terms.until.remove(namespace).is_some());
    }

    pub fn set_writes_stopped(&self, writes_stopped: bool) {
        self.terms
            .send_if_modified(|terms| std::mem::replace(&mut terms.writes_stopped, writes_stopped) != writes_stopped);
    }

    /// Lets the writes in flight finish, admits no new write, and then stops all writes.
    pub async fn drain(&self) {
        let _no_writes = self.writes.write().await;
        self.set_writes_stopped(true);
    }

    /// Calls `on_change` whenever a term begins or ends. Never returns.
    pub async fn watch_terms(&self, on_change: impl Fn()) {
        let mut terms = self.terms.subscribe();
        loop {
            let next_end = terms.borrow_and_update().until.values().min().copied();
            tokio::select! {
                _ = terms.changed() => on_change(),
                () = sleep_until_some(next_end) => {
                    self.terms.send_if_modified(|terms| {
                        let before = terms.until.len();
                        terms.until.retain(|_, until| *until > Instant::now());
                        terms.until.len() != before
                    });
                }
            }
        }
    }
}

/// Sleeps until the deadline, or for ever if there is none.
pub(crate) async fn sleep_until_some(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}

/// Open while this process may write in one hub namespace.
#[derive(Clone)]
pub(crate) struct WriteFence {
    leadership: Arc<Leadership>,
    namespace: Option<Arc<str>>,
}

enum FenceState {
    Closed,
    Open { until: Option<Instant> },
}

impl WriteFence {
    fn state(&self, terms: &LeadershipState) -> FenceState {
        match &self.namespace {
            _ if terms.writes_stopped => FenceState::Closed,
            Some(namespace) if terms.standby => match terms.until.get(&**namespace).or(terms.until.get(ALL_NAMESPACES))
            {
                Some(until) if *until > Instant::now() => FenceState::Open { until: Some(*until) },
                _ => FenceState::Closed,
            },
            _ => FenceState::Open { until: None },
        }
    }

    pub fn is_open(&self) -> bool {
        matches!(self.state(&self.leadership.terms.borrow()), FenceState::Open { .. })
    }

    async fn closed(&self) {
        let mut terms = self.leadership.terms.subscribe();
        loop {
            let FenceState::Open { until } = self.state(&terms.borrow_and_update()) else { return };
            tokio::select! {
                _ = terms.changed() => {}
                () = sleep_until_some(until) => {}
            }
        }
    }

    /// Yields whether the fence is open, each time that this changes.
    pub fn changes(self) -> impl Stream<Item = bool> {
        futures::stream::unfold((self.is_open(), self), async |(was_open, fence)| {
            if was_open {
                fence.closed().await;
            } else {
                let is_open = |terms: &LeadershipState| matches!(fence.state(terms), FenceState::Open { .. });
                fence.leadership.terms.subscribe().wait_for(is_open).await.ok()?;
            }
            Some((!was_open, (!was_open, fence)))
        })
    }

    /// Runs `write` while the fence is open. If the fence is closed or closes, drops `write` at once and returns
    /// `None`.
    pub async fn run_write<T>(&self, write: impl Future<Output = T>) -> Option<T> {
        let counted = async {
            let _in_flight = self.leadership.writes.read().await;
            if self.is_open() { Some(write.await) } else { None }
        };
        tokio::select! {
            biased;
            () = self.closed() => None,
            outcome = counted => outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::sleep;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn a_standby_writes_only_where_and_while_it_leads() {
        let leadership = Leadership::new(true);
        let fence = leadership.fence("a");
        assert_eq!(fence.run_write(async {}).await, None);
        leadership.lead("a", Instant::now() + SECOND * 10);
        assert_eq!(leadership.fence("b").run_write(async {}).await, None);
        assert_eq!(fence.run_write(sleep(SECOND)).await, Some(()));
        assert_eq!(fence.run_write(sleep(SECOND * 20)).await, None);
        assert!(!fence.is_open());
    }

    #[tokio::test(start_paused = true)]
    async fn a_renewal_keeps_a_write_in_flight_going() {
        let leadership = Leadership::new(true);
        leadership.lead("a", Instant::now() + SECOND * 2);
        let renew = async {
            sleep(SECOND).await;
            leadership.lead("a", Instant::now() + SECOND * 10);
        };
        let fence = leadership.fence("a");
        assert_eq!(tokio::join!(fence.run_write(sleep(SECOND * 5)), renew).0, Some(()));
    }

    #[tokio::test(start_paused = true)]
    async fn a_drain_finishes_the_write_in_flight_and_admits_no_other() {
        let leadership = Leadership::new(false);
        let fence = leadership.fence("a");
        let outcomes =
            tokio::join!(biased; fence.run_write(sleep(SECOND)), leadership.drain(), fence.run_write(async {}));
        assert_eq!(outcomes, (Some(()), (), None));
    }
}

//! The writes that the hub's watch has yet to show, as in the expectations of Kubernetes' own controllers.
//!
//! A plan that is made without such a write would repeat it, and could start one member too many.

use std::time::Duration;

use tokio::time::Instant;

use crate::{context::HubCache, hub_api::OwnWrite, object::identity::Key};

/// How long to wait before asking the hub. A watch that is interrupted may never show a write, for example if the Work has
/// been deleted again before the watch lists.
pub(super) const EXPECTATIONS_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) enum Expectation {
    Written { work: Key, write: OwnWrite },
    Deleted { work: Key, uid: String },
}

impl Expectation {
    fn is_met(&self, hub_cache: &HubCache) -> bool {
        match self {
            Self::Written { work, write } => {
                hub_cache.work(work).is_some_and(|cached| !write.is_newer_than(&cached.meta))
            }
            Self::Deleted { work, uid } => {
                hub_cache.work(work).is_none_or(|cached| *cached.meta.uid != **uid || cached.meta.deleting)
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Expectations {
    unmet: Vec<Expectation>,
    ask_at: Option<Instant>,
}

impl Expectations {
    pub fn add(&mut self, expectation: Expectation) {
        self.unmet.push(expectation);
        self.ask_at = Some(Instant::now() + EXPECTATIONS_TIMEOUT);
    }

    pub fn is_empty(&self) -> bool {
        self.unmet.is_empty()
    }

    /// Returns a time if the next pass must wait. An overloaded hub's watch can be minutes late, so a write is given up only
    /// if `may_be_behind_on` says that the watch has nothing more to show of its Work.
    pub async fn awaited_until(
        &mut self,
        hub_cache: &HubCache,
        may_be_behind_on: impl AsyncFn(&Key) -> bool,
    ) -> Option<Instant> {
        self.unmet.retain(|expectation| !expectation.is_met(hub_cache));
        let (Expectation::Written { work, .. } | Expectation::Deleted { work, .. }) = self.unmet.last()?;
        if self.ask_at.is_some_and(|time| time > Instant::now()) {
            return self.ask_at;
        }
        if may_be_behind_on(work).await {
            self.ask_at = Some(Instant::now() + EXPECTATIONS_TIMEOUT);
            return self.ask_at;
        }
        self.unmet.pop();
        // The set may have changed during the question, so the pass begins again.
        Some(Instant::now())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_write_is_awaited_for_as_long_as_the_watch_is_behind() {
        let (hub_cache, mut expectations) = (HubCache::default(), Expectations::default());
        expectations.add(Expectation::Written { work: Key::new("team", "web"), write: OwnWrite::new(7) });
        assert!(expectations.awaited_until(&hub_cache, async |_| panic!("asked too soon")).await.is_some());
        for is_behind in [true, true, false] {
            assert!(!expectations.is_empty());
            tokio::time::advance(EXPECTATIONS_TIMEOUT).await;
            let until = expectations.awaited_until(&hub_cache, async |_| is_behind).await;
            assert_eq!(until > Some(Instant::now()), is_behind);
        }
        assert!(expectations.is_empty());
    }
}

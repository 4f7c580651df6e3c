//! What a set knows that its Works no longer show.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::survey::Survey;
use crate::{
    api::{WorkSetStatus, conditions::SUSPENDED},
    rules::rollout::{Refusal, Stand},
    runtime::Retry,
};

#[derive(Default)]
pub(super) struct Memory {
    /// By member, the digest of a spec that failed there and has not been Ready since. The Work's annotation
    /// is the durable copy. This one counts until that is written.
    pub failed: BTreeMap<String, String>,
    /// Some member may still be stopped by a suspension.
    pub stopped: bool,
    /// The members whose Work could not be written or removed in their turn.
    refused: BTreeMap<String, Refused>,
    /// The generation of the set that `refused` is about.
    generation: i64,
}

#[derive(Default)]
struct Refused {
    why: String,
    retry: Retry,
    due: Option<Instant>,
}

impl Memory {
    /// Refusals are not recalled: the next try finds them again. Failures are, because release 0.1.0 kept them only in
    /// the status.
    pub fn recall(stored: Option<WorkSetStatus>) -> Self {
        let stored = stored.unwrap_or_default();
        let stopped = may_be_stopped(&stored);
        let failed = stored.clusters.into_iter().filter_map(|line| Some((line.name, line.failed_spec?))).collect();
        Self { failed, stopped, ..Self::default() }
    }

    pub fn note_survey(&mut self, survey: &Survey<'_>) {
        let places = survey.places.iter();
        self.failed =
            places.clone().filter_map(|place| Some((place.name.to_owned(), place.failed_spec?.to_owned()))).collect();
        self.stopped |= survey.suspended;
        let generation = survey.set.meta.generation;
        let mut earlier = std::mem::take(&mut self.refused);
        if std::mem::replace(&mut self.generation, generation) == generation {
            let waiting = places.filter(|place| matches!(place.stand, Stand::Outdated | Stand::Unwanted));
            self.refused = waiting.filter_map(|place| earlier.remove_entry(place.name)).collect();
        }
    }

    pub fn note_status(&mut self, status: &WorkSetStatus) {
        self.stopped = may_be_stopped(status);
    }

    /// Notes a try at a member's turn. Even one that the hub accepts backs off the next, since it may be undone.
    pub fn note_turn(&mut self, member: &str, refusal: Option<String>) {
        if let Some(why) = refusal {
            self.refused.entry(member.to_owned()).or_default().why = why;
        }
        if let Some(refused) = self.refused.get_mut(member) {
            refused.due = Some(refused.retry.failed());
        }
    }

    pub fn refusal(&self, member: &str, generation: i64) -> Refusal {
        match self.refused.get(member).filter(|_| self.generation == generation) {
            None => Refusal::None,
            Some(refused) if refused.retry.pending().is_some() => Refusal::BackingOff,
            Some(_) => Refusal::Due,
        }
    }

    pub fn refusals(&self) -> impl Iterator<Item = (String, String)> {
        self.refused.iter().map(|(member, refused)| (member.clone(), refused.why.clone()))
    }

    /// The first retry that falls due after `surveyed`. An earlier one is waiting for a place, and not for a time.
    pub fn next_retry(&self, surveyed: Instant) -> Option<Instant> {
        self.refused.values().filter_map(|refused| refused.due).filter(|due| *due > surveyed).min()
    }
}

fn may_be_stopped(status: &WorkSetStatus) -> bool {
    status.condition(SUSPENDED).is_some_and(|found| found.reason != "Running")
}

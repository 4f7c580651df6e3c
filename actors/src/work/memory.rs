//! What a Work actor remembers of one object. What matters across a restart is also in the object's status entry.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    api::{Diff, Health, ManifestStatus, OnDelete},
    object::{equality::same_complaint, identity::Kind, packed::Packed},
    rules::{health::has_finished, status::summary::Outcome},
    runtime::Retry,
};

#[derive(Default)]
pub(super) struct Memory {
    /// It is ours by this, even if its mark is gone.
    pub uid: Option<Box<str>>,
    pub delivered: Option<Delivery>,
    /// Whether `delivered` belongs in the status, because a missing object may have to stay missing.
    pub delivery_is_stored: bool,
    pub on_delete: Option<OnDelete>,
    /// An object with this UID has been deleted by us, whatever the informer still shows.
    pub deleted: Option<Box<str>>,
    /// A write got no answer, so only the server knows whether the object exists.
    pub unsure: bool,
    /// When this actor created it.
    pub created: Option<Instant>,
    /// Whether it bore the Work's mark when this actor first looked. None until then.
    pub was_marked_at_first: Option<bool>,
    /// The generation at which its Pods were seen to be gone.
    pub stopped_at: Option<i64>,
    trouble: Option<Box<Trouble>>,
    /// The last outcome.
    last: Option<Packed>,
    /// What `last` was worked out from, if it holds for as long as that stays the same.
    basis: Option<u64>,
}

/// A stored format: `<manifest hash>@<cluster id>`. The cluster id is empty if it cannot be read.
pub(super) struct Delivery(Box<str>);

impl Delivery {
    pub fn new(hash: &str, cluster_id: Option<&str>) -> Self {
        Self([hash, "@", cluster_id.unwrap_or_default()].concat().into())
    }

    pub fn is_of(&self, hash: &str, cluster_id: Option<&str>) -> bool {
        self.0
            .split_once('@')
            .is_some_and(|(delivered, to)| delivered == hash && (to.is_empty() || cluster_id.is_none_or(|id| id == to)))
    }
}

/// A request that failed, and when to try it again.
#[derive(Default)]
pub(super) struct Failure {
    pub message: Option<String>,
    pub retry: Retry,
    /// Since the last try, it has been ruled out that only a dropped object is in the way.
    pub is_diagnosed: bool,
}

impl Failure {
    /// A message that differs only in a port or a time does not replace the last, so that a retry changes no status.
    pub fn note(&mut self, message: String) {
        if !self.message.as_ref().is_some_and(|last| same_complaint(last, &message)) {
            self.message = Some(message);
        }
        self.retry.failed();
        self.is_diagnosed = false;
    }
}

#[derive(Default)]
pub(super) struct Trouble {
    pub delivery: Failure,
    pub suspension: Failure,
    pub removal: Failure,
    pub fight: Fight,
    /// When a dropped workload was first seen to have gone.
    pub gone_since: Option<Instant>,
    /// Differences that remained even just after an apply.
    pub accepted: Vec<Diff>,
}

/// Repairs of what another writer keeps changing.
#[derive(Default)]
pub(super) struct Fight {
    rounds: u32,
    /// When the last repair was made, or the next is allowed.
    calm_from: Option<Instant>,
    retry: Retry,
}

impl Fight {
    const FREE_ROUNDS: u32 = 3;
    const OVER_AFTER: Duration = Duration::from_secs(20);

    pub fn held_until(&self) -> Option<Instant> {
        self.retry.pending()
    }

    pub fn note_repair(&mut self) {
        if self.calm_from.is_some_and(|calm| calm.elapsed() > Self::OVER_AFTER) {
            *self = Self::default();
        }
        self.rounds += 1;
        self.calm_from = Some(if self.rounds < Self::FREE_ROUNDS { Instant::now() } else { self.retry.failed() });
    }
}

impl Memory {
    pub fn from_stored(entry: &ManifestStatus, kind: &Kind) -> Self {
        let mut memory = Self {
            uid: entry.uid.as_deref().map(Into::into),
            delivered: entry.delivered.as_deref().map(|text| Delivery(text.into())),
            delivery_is_stored: true,
            on_delete: entry.on_delete,
            ..Self::default()
        };
        if kind.runs_once() {
            memory.keep(&Outcome { entry: entry.clone(), ..Outcome::default() }, None);
        }
        memory
    }

    /// Whether anything would be lost by forgetting it.
    pub fn matters(&self) -> bool {
        self.knows_of_an_object() || self.on_delete.is_some()
    }

    pub fn knows_of_an_object(&self) -> bool {
        self.uid.is_some() || self.delivered.is_some() || self.unsure
    }

    /// Puts what must outlive this process into the object's entry.
    pub fn store_in(&self, entry: &mut ManifestStatus) {
        entry.uid = self.uid.as_deref().map(Into::into);
        entry.on_delete = self.on_delete;
        entry.delivered = self.delivered.as_ref().filter(|_| self.delivery_is_stored).map(|text| text.0.to_string());
    }

    pub fn trouble(&self) -> Option<&Trouble> {
        self.trouble.as_deref()
    }

    /// Set while the member refuses the object's manifest.
    pub fn refusal(&self) -> Option<&Failure> {
        self.trouble().map(|trouble| &trouble.delivery).filter(|delivery| delivery.message.is_some())
    }

    pub fn trouble_mut(&mut self) -> &mut Trouble {
        self.trouble.get_or_insert_default()
    }

    /// Ends one kind of trouble.
    pub fn clear(&mut self, failure: fn(&mut Trouble) -> &mut Failure) {
        self.trouble.iter_mut().for_each(|trouble| *failure(trouble) = Failure::default());
    }

    /// After an edit or a reconnection, everything is tried at once.
    pub fn start_afresh(&mut self) {
        (self.trouble, self.basis) = (None, None);
    }

    pub fn keep(&mut self, outcome: &Outcome, basis: Option<u64>) {
        self.last = Packed::of(outcome);
        self.basis = basis;
    }

    pub fn kept(&self, basis: u64) -> Option<Outcome> {
        self.last.as_ref().filter(|_| self.basis == Some(basis))?.parse().ok()
    }

    /// The last entry of a Job or Pod, if that showed its end.
    pub fn final_entry(&self, kind: &Kind) -> Option<ManifestStatus> {
        let Outcome { entry, .. } = self.last.as_ref().filter(|_| kind.runs_once())?.parse().ok()?;
        // A Job's health tells, even if its mirrored status is narrowed or trimmed.
        let job_ended = kind.name() == "Job" && matches!(entry.health, Health::Ready | Health::Failed);
        let ended = job_ended || has_finished(kind.group(), kind.name(), &serde_json::json!({"status": entry.status}));
        (entry.applied && ended).then_some(entry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn repairs_are_backed_off_only_while_a_fight_goes_on() {
        let mut fight = Fight::default();
        let mut delays = Vec::new();
        for _ in 0..8 {
            fight.note_repair();
            let until = fight.held_until().unwrap_or_else(Instant::now);
            delays.push(until - Instant::now());
            tokio::time::sleep_until(until).await;
        }
        assert!(delays[1].is_zero() && delays[2..].is_sorted_by(|a, b| a < b), "{delays:?}");
        tokio::time::sleep(Fight::OVER_AFTER * 2).await;
        fight.note_repair();
        assert_eq!(fight.held_until(), None);
    }

    #[test]
    fn a_delivery_counts_on_its_own_cluster_or_where_that_cannot_be_told() {
        let delivery = Delivery::new("hash", Some("east"));
        assert!(delivery.is_of("hash", Some("east")) && delivery.is_of("hash", None));
        assert!(!delivery.is_of("hash", Some("west")) && !delivery.is_of("other", Some("east")));
        assert!(Delivery::new("hash", None).is_of("hash", Some("west")));
    }
}

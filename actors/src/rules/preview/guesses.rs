//! Limits how many guesses at one value of a Secret the previews can test.
//!
//! A preview says whether a key would change. So whoever may preview can propose a value, and learn whether it is the
//! present one.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

/// How many different wrong values are compared with one present value in a [`PERIOD`].
pub(crate) const MAX_GUESSES: usize = 100;
/// This bounds the memory for one hub namespace. Beyond it, nothing is compared there.
const MAX_GUESSES_IN_NAMESPACE: usize = 100_000;
const PERIOD: SignedDuration = SignedDuration::from_hours(24);

/// The fingerprints of a present value, and of a value that a preview proposes in its place.
#[derive(Clone, Copy)]
pub(crate) struct Guess {
    /// This covers the key too. It does not cover the member, since members often share a value.
    pub target: u64,
    /// `None` if the proposed value is the present one.
    pub wrong_value: Option<u64>,
}

/// The wrong guesses in each hub namespace.
#[derive(Default)]
pub(crate) struct Guesses(BTreeMap<String, WrongGuesses>);

#[derive(Default)]
struct WrongGuesses {
    /// Pairs of a target and a wrong value.
    pairs: BTreeSet<(u64, u64)>,
    /// By target, when the first wrong value was proposed, and how many have been since.
    targets: BTreeMap<u64, (Timestamp, usize)>,
}

impl Guesses {
    /// Counts the guess. If this gives false, the preview must be the same whether the guess is right or wrong.
    pub fn may_compare(&mut self, namespace: &str, Guess { target, wrong_value }: Guess, now: Timestamp) -> bool {
        let WrongGuesses { pairs, targets } = self.0.entry(namespace.to_owned()).or_default();
        if pairs.len() >= MAX_GUESSES_IN_NAMESPACE
            || targets.get(&target).is_some_and(|(_, count)| *count >= MAX_GUESSES)
        {
            return false;
        }
        if wrong_value.is_some_and(|value| pairs.insert((target, value))) {
            targets.entry(target).or_insert((now, 0)).1 += 1;
        }
        true
    }

    pub fn forget_old(&mut self, now: Timestamp) {
        self.0.retain(|_, WrongGuesses { pairs, targets }| {
            let before = targets.len();
            targets.retain(|_, (first, _)| now.duration_since(*first) < PERIOD);
            if targets.len() < before {
                pairs.retain(|(target, _)| targets.contains_key(target));
            }
            !targets.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Timestamp = Timestamp::UNIX_EPOCH;

    #[test]
    fn only_different_wrong_values_count_and_the_last_one_stops_all_comparisons_for_a_day() {
        let mut guesses = Guesses::default();
        let guess = |wrong_value| Guess { target: 1, wrong_value };
        for value in 1..MAX_GUESSES as u64 {
            assert_eq!(
                [Some(value), Some(value), None].map(|value| guesses.may_compare("a", guess(value), START)),
                [true; 3]
            );
        }
        assert!(guesses.may_compare("a", guess(Some(0)), START));
        assert!(guesses.may_compare("a", Guess { target: 2, wrong_value: Some(0) }, START));
        for (hours, expected) in [(23, false), (24, true)] {
            let now = START + SignedDuration::from_hours(hours);
            guesses.forget_old(now);
            assert_eq!(
                [None, Some(0), Some(1000)].map(|value| guesses.may_compare("a", guess(value), now)),
                [expected; 3]
            );
        }
    }

    #[test]
    fn a_namespace_that_is_full_of_guesses_stops_only_its_own_comparisons() {
        let mut guesses = Guesses::default();
        let guess = |target| Guess { target, wrong_value: Some(0) };
        assert!((1..=MAX_GUESSES_IN_NAMESPACE as u64).all(|target| guesses.may_compare("a", guess(target), START)));
        assert_eq!(["a", "b"].map(|namespace| guesses.may_compare(namespace, guess(0), START)), [false, true]);
    }
}

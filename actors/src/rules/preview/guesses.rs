//! Limits how many guesses at one value of a Secret the previews can test.
//!
//! A preview says whether a key would change. So whoever may preview can propose a value, and learn whether it is the
//! present one.

use std::collections::{BTreeSet, HashMap};

use jiff::{SignedDuration, Timestamp};

/// How many different wrong values are compared with one present value in a [`PERIOD`].
pub(crate) const MAX_GUESSES: usize = 100;
const PERIOD: SignedDuration = SignedDuration::from_hours(24);

/// The fingerprints of a present value, and of a value that a preview proposes in its place.
#[derive(Clone, Copy)]
pub(crate) struct Guess {
    /// This covers the hub namespace and the key too. It does not cover the member, since members often share a value.
    pub target: u64,
    /// `None` if the proposed value is the present one.
    pub wrong_value: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Comparison {
    Allowed,
    /// This guess is the last that is allowed in the period.
    Last,
    /// The preview must be the same whether the guess is right or wrong.
    Refused,
}

#[derive(Default)]
pub(crate) struct Guesses {
    /// By target, the wrong values, and when the first of them was proposed.
    wrong: HashMap<u64, (Timestamp, BTreeSet<u64>)>,
}

impl Guesses {
    pub fn count(&mut self, Guess { target, wrong_value }: Guess, now: Timestamp) -> Comparison {
        if self.wrong.get(&target).is_some_and(|(_, values)| values.len() >= MAX_GUESSES) {
            return Comparison::Refused;
        }
        let Some(value) = wrong_value else { return Comparison::Allowed };
        let (_, values) = self.wrong.entry(target).or_insert((now, BTreeSet::new()));
        values.insert(value);
        if values.len() == MAX_GUESSES { Comparison::Last } else { Comparison::Allowed }
    }

    pub fn forget_old(&mut self, now: Timestamp) {
        self.wrong.retain(|_, (first, _)| now.duration_since(*first) < PERIOD);
        self.wrong.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_different_wrong_values_count_and_the_last_one_stops_all_comparisons_for_a_day() {
        let (mut guesses, start) = (Guesses::default(), Timestamp::UNIX_EPOCH);
        let guess = |wrong_value| Guess { target: 1, wrong_value };
        for value in 1..MAX_GUESSES as u64 {
            for repeated in [Some(value), Some(value), None] {
                assert_eq!(guesses.count(guess(repeated), start), Comparison::Allowed);
            }
        }
        assert_eq!(guesses.count(guess(Some(0)), start), Comparison::Last);
        assert_eq!(guesses.count(Guess { target: 2, wrong_value: Some(0) }, start), Comparison::Allowed);
        for (hours, expected) in [(23, Comparison::Refused), (24, Comparison::Allowed)] {
            let now = start + SignedDuration::from_hours(hours);
            guesses.forget_old(now);
            assert_eq!([None, Some(0), Some(1000)].map(|value| guesses.count(guess(value), now)), [expected; 3]);
        }
    }
}

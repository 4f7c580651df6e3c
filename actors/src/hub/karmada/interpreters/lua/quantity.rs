//! Adds Kubernetes quantities, and writes them in their canonical form.

use std::fmt;

use crate::object::equality::nanos;

pub(super) const NANOS_PER_UNIT: i128 = 1_000_000_000;
const DECIMAL_UNITS: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY_UNITS: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Notation {
    #[default]
    Decimal,
    Binary,
    Exponent,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Quantity {
    pub nanos: i128,
    pub notation: Notation,
}

impl Quantity {
    pub fn parse(text: &str) -> Option<Self> {
        let notation = match text.trim_end_matches(|last: char| last.is_ascii_digit() || "+-".contains(last)) {
            _ if text.ends_with('i') => Notation::Binary,
            start if start != text && start.ends_with(['e', 'E']) => Notation::Exponent,
            _ => Notation::Decimal,
        };
        Some(Self { nanos: nanos(text)?, notation })
    }

    /// A sum has the notation of its first term that is not zero.
    pub fn plus(self, more: Self) -> Self {
        let notation = if self.nanos == 0 { more.notation } else { self.notation };
        Self { nanos: self.nanos.saturating_add(more.nanos), notation }
    }
}

/// Divides `amount` by `base` for as long as nothing remains, and at most `most` times. Also returns how often.
fn reduce(mut amount: i128, base: i128, most: usize) -> (i128, usize) {
    let mut times = 0;
    while times < most && amount % base == 0 {
        amount /= base;
        times += 1;
    }
    (amount, times)
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole = self.nanos / NANOS_PER_UNIT;
        if self.nanos == 0 {
            return f.write_str("0");
        }
        if self.notation == Notation::Binary && self.nanos % NANOS_PER_UNIT == 0 && whole.abs() >= 1024 {
            let (amount, unit) = reduce(whole, 1024, BINARY_UNITS.len() - 1);
            return write!(f, "{amount}{}", BINARY_UNITS[unit]);
        }
        match (reduce(self.nanos, 1000, DECIMAL_UNITS.len() - 1), self.notation) {
            ((amount, unit), Notation::Exponent) if unit != 3 => write!(f, "{amount}e{}", 3 * unit as i64 - 9),
            ((amount, unit), _) => write!(f, "{amount}{}", DECIMAL_UNITS[unit]),
        }
    }
}

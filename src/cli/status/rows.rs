//! Puts a table's problems first, and shortens a table that has a row for each of many members.

use std::collections::BTreeMap;

use crate::cli::table::{self, Severity};

/// With more rows than this, a table that may be shortened is.
pub const MAX_ROWS: usize = 20;

/// The columns `states` have words such as `Ready`. Rows of the same severity keep their order.
pub fn problems_first<const N: usize>(
    headings: [&str; N],
    mut rows: Vec<[String; N]>,
    states: &[usize],
    is_full: bool,
) -> Vec<String> {
    let worst = |row: &[String; N]| {
        let words = states.iter().map(|column| (Severity::of(&row[*column]), row[*column].clone()));
        words.min_by_key(|(severity, _)| *severity).unwrap_or_default()
    };
    rows.sort_by_cached_key(|row| worst(row).0);
    let hidden = if is_full || rows.len() <= MAX_ROWS { Vec::new() } else { rows.split_off(MAX_ROWS) };
    let mut lines = table::lines(headings, &rows);
    if !hidden.is_empty() {
        let mut counts = BTreeMap::<_, usize>::new();
        hidden.iter().for_each(|row| *counts.entry(worst(row)).or_default() += 1);
        let counts = Vec::from_iter(counts.iter().map(|((_, word), count)| format!("{count} {}", table::paint(word))));
        lines.push(format!("and {} more ({}); --full shows all", hidden.len(), counts.join(", ")));
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_a_thousand_members_the_broken_ones_come_first_and_the_rest_are_counted() {
        console::set_colors_enabled(false);
        let state = |number| match number {
            998 => "Pending",
            999 => "NotReady",
            _ => "Ready",
        };
        let rows = Vec::from_iter((0..1000).map(|number| [format!("m{number}"), state(number).to_owned()]));
        let lines = problems_first(["MEMBER", "STATE"], rows.clone(), &[1], false);
        assert_eq!(lines[1..4], ["m999     NotReady", "m998     Pending", "m0       Ready"]);
        assert_eq!(lines[MAX_ROWS + 1..], ["and 980 more (980 Ready); --full shows all"]);
        assert_eq!(problems_first(["MEMBER", "STATE"], rows, &[1], true).len(), 1001);
    }

    #[test]
    fn a_healthy_member_that_leaves_the_set_comes_before_those_that_stay() {
        console::set_colors_enabled(false);
        let rows = ["Updated", "Waiting", "Leaving", "Removing"].map(|state| [state, "Ready"].map(str::to_owned));
        let lines = problems_first(["ROLLOUT", "HEALTH"], rows.into(), &[0, 1], false);
        assert_eq!(lines[1..], ["Leaving    Ready", "Removing   Ready", "Updated    Ready", "Waiting    Ready"]);
    }
}

//! Aligned columns, with the states in colour.

use console::{Style, measure_text_width};

use crate::messages::safe;

/// The words for states, by colour. A cell is coloured only if it is exactly one of these words.
/// `Waiting` has no colour, or the many members that wait for a stage would be listed before the few that are changing.
const GREEN_WORDS: &[&str] = &["Ready", "Passed", "Complete"];
const RED_WORDS: &[&str] = &["Failed", "Missing", "NotReady", "Blocked", "RolledBack"];
const YELLOW_WORDS: &[&str] = &[
    "Progressing",
    "Pending",
    "Unknown",
    "Suspending",
    "Resuming",
    "Deleting",
    "Leaving",
    "Removing",
    "Skipped",
    "Drifted",
    "Soaking",
    "AwaitingApproval",
];
const CYAN_WORDS: &[&str] = &["Suspended", "Paused"];

/// Lays out rows under their headings. An empty column is left out.
pub fn lines<const N: usize>(headings: [&str; N], rows: &[[String; N]]) -> Vec<String> {
    let rows: Vec<[String; N]> = rows.iter().map(|row| row.each_ref().map(|cell| safe(cell))).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        let widest = rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0);
        if widest == 0 { 0 } else { widest.max(headings[column].len()) }
    });
    let line = |cells: [String; N]| {
        let shown = cells.iter().zip(widths).filter(|(_, width)| *width > 0);
        let padded = shown.map(|(cell, width)| format!("{cell}{}", " ".repeat(width + 3 - measure_text_width(cell))));
        padded.collect::<String>().trim_end().to_owned()
    };
    let headings = line(headings.map(|heading| Style::new().bold().apply_to(heading).to_string()));
    std::iter::once(headings).chain(rows.iter().map(|row| line(row.each_ref().map(|cell| paint(cell))))).collect()
}

/// How much attention a state needs, the most first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Broken,
    Unsettled,
    Stopped,
    Healthy,
    /// The word names no state.
    #[default]
    None,
}

impl Severity {
    pub fn of(word: &str) -> Self {
        match word {
            _ if RED_WORDS.contains(&word) => Self::Broken,
            _ if YELLOW_WORDS.contains(&word) => Self::Unsettled,
            _ if CYAN_WORDS.contains(&word) => Self::Stopped,
            _ if GREEN_WORDS.contains(&word) => Self::Healthy,
            _ => Self::None,
        }
    }
}

/// `word`, in colour if it names a state and standard output shows colours.
pub fn paint(word: &str) -> String {
    let style = match Severity::of(word) {
        Severity::Broken => Style::new().red(),
        Severity::Unsettled => Style::new().yellow(),
        Severity::Stopped => Style::new().cyan(),
        Severity::Healthy => Style::new().green(),
        Severity::None => Style::new(),
    };
    style.apply_to(word).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_and_empty_ones_go() {
        let rows = [["日本語", "", "a\nb"], ["x", "", "Ready"]].map(|row| row.map(str::to_owned));
        let lines = lines(["NAME", "EMPTY", "STATE"], &rows).join("\n");
        assert_eq!(console::strip_ansi_codes(&lines), "NAME     STATE\n日本語   a\\nb\nx        Ready");
    }
}

//! Shows the progress of a wait. On a terminal it is redrawn in place. Elsewhere each change prints a line.

use std::time::Duration;

use console::{Term, truncate_str};
use indicatif::{ProgressBar, ProgressStyle};

use crate::cli::output;
use crate::messages::safe;

const MAX_DETAILS: usize = 10;

pub struct Progress {
    spinner: ProgressBar,
    headline: String,
}

impl Progress {
    pub fn start() -> Self {
        let spinner = ProgressBar::new_spinner();
        if let Ok(style) = ProgressStyle::with_template("{spinner:.cyan} {elapsed:.dim} {msg}") {
            spinner.set_style(style);
        }
        spinner.enable_steady_tick(Duration::from_millis(100));
        Self { spinner, headline: String::new() }
    }

    pub fn show(&mut self, headline: &str, details: &[String]) {
        if self.spinner.is_hidden() && headline != self.headline {
            output::note(&safe(headline));
        }
        headline.clone_into(&mut self.headline);
        self.redraw(headline, details);
    }

    /// Shows a change only on a terminal.
    pub fn redraw(&self, headline: &str, details: &[String]) {
        let width = usize::from(Term::stderr().size().1).saturating_sub(8);
        let lines: Vec<String> = block(headline, details).map(|line| truncate_str(&line, width, "…").into()).collect();
        self.spinner.set_message(lines.join("\n"));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.spinner.finish_and_clear();
    }
}

/// A headline with the first few details indented below it.
pub fn block(headline: &str, details: &[String]) -> impl Iterator<Item = String> {
    let more = details.len().saturating_sub(MAX_DETAILS);
    let shown = details.iter().take(MAX_DETAILS).map(|detail| format!("  {}", safe(detail)));
    std::iter::once(safe(headline)).chain(shown).chain((more > 0).then(|| format!("  and {more} more")))
}

//! Writing to the terminal. Results go to standard output, and all else to standard error.

use std::io::{self, Write};

use console::style;
use serde::Serialize;

/// Why a result was not printed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The reader has seen enough, as `head` does. The command ends quietly.
    #[error("standard output is closed")]
    Closed,
    #[error("cannot write to standard output")]
    Write(#[source] io::Error),
    #[error("cannot encode the output")]
    Encode(#[source] Box<dyn std::error::Error + Send + Sync>),
}

/// Writes `text` to standard output as it is.
pub fn print(text: &str) -> Result<(), Error> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Error::Closed,
        _ => Error::Write(error),
    })
}

/// Writes one YAML document for each object to standard output.
pub fn print_yaml<T: Serialize>(objects: &[T]) -> Result<(), Error> {
    let documents: Result<Vec<_>, _> = objects.iter().map(serde_saphyr::to_string).collect();
    print(&documents.map_err(|error| Error::Encode(error.into()))?.join("---\n"))
}

/// Reports a failure, with its causes, on standard error.
pub fn error(error: &(dyn std::error::Error + 'static)) {
    let lines: Vec<String> = causes(error).lines().map(safe).collect();
    note(&format!("{} {}", style("error:").red().bold().for_stderr(), lines.join("\n")));
}

/// Writes a line to standard error. If that is closed, nobody is left to tell.
pub fn note(line: &str) {
    let _ = writeln!(io::stderr().lock(), "{line}");
}

/// An error and its causes, each said once.
pub fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut parts: Vec<String> = Vec::new();
    for cause in std::iter::successors(Some(error), |error| error.source()) {
        match cause.downcast_ref() {
            // kube prints a refusal with a dump of the whole Status.
            Some(kube::Error::Api(status)) => {
                parts.push(status.message.trim().to_owned());
                break;
            }
            Some(kube::Error::Service(_) | kube::Error::HyperError(_)) => continue,
            _ => {}
        }
        let message = cause.to_string();
        if !parts.last().is_some_and(|outer| outer.contains(&message)) {
            parts.push(message);
        }
    }
    parts.join(": ")
}

/// `text` on one line, with whatever a terminal would obey spelled out instead.
pub fn safe(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders_text = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || reorders_text {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terminal_is_given_nothing_to_obey() {
        assert_eq!(safe("é\u{1b}[2J\r\n\u{9b}\u{202e}"), r"é\u{1b}[2J\r\n\u{9b}\u{202e}");
    }

    #[test]
    fn a_refusal_is_quoted_in_the_servers_words_alone() {
        let refusal = kube::core::Status::failure("works is forbidden", "Forbidden");
        let error = Error::Encode(kube::Error::Api(refusal.boxed()).into());
        assert_eq!(causes(&error), "cannot encode the output: works is forbidden");
    }
}

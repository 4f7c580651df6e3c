//! Writing to the terminal. Results go to standard output, and all else to standard error.

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use console::style;
use serde::Serialize;
use serde_json::{Value, json};

use crate::messages::{error_chain, safe};

/// Why a result was not printed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The reader closed the pipe, as `head` does. The command ends without an error message.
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

/// The formats of `--output`.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Format {
    Json,
    Yaml,
}

impl Format {
    pub fn encode(self, object: &impl Serialize) -> Result<String, Error> {
        match self {
            Self::Json => {
                serde_json::to_string_pretty(object).map(|json| json + "\n").map_err(|e| Error::Encode(e.into()))
            }
            Self::Yaml => yaml(&[object]),
        }
    }

    pub fn print(self, object: &impl Serialize) -> Result<(), Error> {
        print(&self.encode(object)?)
    }
}

/// Wraps objects in a `List`, as kubectl does.
pub fn list(items: Vec<Value>) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": items})
}

/// One YAML document for each object.
pub fn yaml<T: Serialize>(objects: &[T]) -> Result<String, Error> {
    let documents: Result<Vec<_>, _> = objects.iter().map(serde_saphyr::to_string).collect();
    Ok(documents.map_err(|error| Error::Encode(error.into()))?.join("---\n"))
}

/// Writes one YAML document for each object to standard output.
pub fn print_yaml<T: Serialize>(objects: &[T]) -> Result<(), Error> {
    print(&yaml(objects)?)
}

/// Encodes a DER certificate as PEM.
pub fn pem(der: &[u8]) -> String {
    let lines: Vec<String> = der.chunks(48).map(|chunk| BASE64_STANDARD.encode(chunk)).collect();
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
}

/// Prints what was done on standard output. A write error is ignored, so that the command continues to its real exit
/// code.
pub fn report(line: &str) {
    let _ = print(&format!("{}\n", safe(line)));
}

/// What a request to the hub has done.
pub struct Report {
    pub line: String,
    /// Why the request has less effect than the user may expect.
    pub hint: Option<String>,
}

impl Report {
    pub fn print(&self) {
        report(&self.line);
        self.hint.as_deref().into_iter().for_each(hint);
    }
}

/// Prints on standard error that a wait has succeeded.
pub fn done(line: &str) {
    note(&format!("{} {}", style("✓").green().bold().for_stderr(), safe(line)));
}

/// Prints a warning on standard error.
pub fn warn(line: &str) {
    note(&format!("{} {}", style("warning:").yellow().bold().for_stderr(), safe(line)));
}

/// Prints a note on standard error.
pub fn hint(line: &str) {
    note(&format!("{} {}", style("note:").cyan().bold().for_stderr(), safe(line)));
}

/// Such as `1 object` or `2 objects`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Such as `east` or `east, west (2 members)`.
pub fn members_in_full(names: &[String]) -> String {
    match names {
        [only] => only.clone(),
        _ => format!("{} ({})", names.join(", "), count(names.len(), "member")),
    }
}

/// Quotes `text` if needed, for a command that the user will paste into a shell.
pub fn shell_word(text: &str) -> String {
    if text.chars().all(|character| character.is_ascii_alphanumeric() || "/._-".contains(character)) {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Reports a failure, with its causes, on standard error.
pub fn error(error: &(dyn std::error::Error + 'static)) {
    let lines: Vec<String> = error_chain(error).lines().map(safe).collect();
    note(&format!("{} {}", style("error:").red().bold().for_stderr(), lines.join("\n")));
}

/// Writes a line to standard error. A write error is ignored, because there is nowhere to report it.
pub fn note(line: &str) {
    let _ = writeln!(io::stderr().lock(), "{line}");
}

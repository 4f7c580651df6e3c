//! The manager's log, on standard error.

use std::{fmt, io::IsTerminal};

use tracing::{Level, Metadata, field::Field};
use tracing_subscriber::{
    field::MakeExt,
    filter::{Targets, filter_fn},
    fmt::format::{Writer, debug_fn},
    prelude::*,
};

use crate::messages::safe;

/// The prefix of the log targets of both Fleetcast crates.
const TARGET_PREFIX: &str = "fleetcast";

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

/// The flags of the log.
#[derive(Clone, Copy, Debug, clap::Args)]
#[command(next_help_heading = "Logs")]
pub struct LogArgs {
    /// Lines for people, or one JSON object on each line
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// error, warn, info, debug or trace [default: $RUST_LOG, or info]
    #[arg(long, value_name = "LEVEL")]
    log_level: Option<Level>,
}

impl LogArgs {
    pub fn init(self) {
        let from_environment =
            std::env::var("RUST_LOG").ok().filter(|text| self.log_level.is_none() && !text.is_empty());
        let targets = from_environment.and_then(|text| text.parse().ok()).unwrap_or_else(|| {
            let level = self.log_level.unwrap_or(Level::INFO);
            Targets::new().with_default(level.min(Level::WARN)).with_target(TARGET_PREFIX, level)
        });
        let log = tracing_subscriber::registry().with(filter_fn(move |metadata| is_logged(&targets, metadata)));
        let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
        match self.log_format {
            LogFormat::Text => {
                let colored = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
                log.with(lines.with_ansi(colored).fmt_fields(debug_fn(write_field).delimited(" "))).init();
            }
            LogFormat::Json => log.with(lines.json().flatten_event(true).with_span_list(false)).init(),
        }
        std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    }
}

fn is_logged(targets: &Targets, metadata: &Metadata) -> bool {
    // When kube cannot decode a response, it logs the whole body. The body can be a Secret.
    if metadata.target().starts_with("kube_client") {
        return false;
    }
    // Fleetcast's spans are enabled at every level, so that each line names its cluster and Work.
    (metadata.is_span() && metadata.target().starts_with(TARGET_PREFIX))
        || targets.would_enable(metadata.target(), metadata.level())
}

/// Escapes control characters, so that a value cannot start a new line or control a terminal.
fn write_field(writer: &mut Writer, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    let value = safe(&format!("{value:?}"));
    if field.name() == "message" { writer.write_str(&value) } else { write!(writer, "{field}={value}") }
}

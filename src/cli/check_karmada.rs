//! `fleetcast check-karmada`.

use std::path::PathBuf;
use std::process::ExitCode;

use fleetcast_actors::KarmadaHub;
use fleetcast_actors::internal::{CheckedWork, SwitchCheck, check_switch};

use super::Outcome;
use super::output::{self, Format, count};
use crate::connection::ConnectionArgs;
use crate::messages::safe;

const EXIT_CODES: &str = "The exit code is 0 if no Work would be treated differently, 1 if some would, 2 if the command \
    fails, and 3 if none is known to but some could not be checked.";
const FAILED: u8 = 2;

#[derive(clap::Args)]
#[command(after_help = EXIT_CODES)]
pub struct CheckKarmadaArgs {
    /// The folder of Karmada's bundled customizations that the manager will get
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    karmada_interpreters: Option<PathBuf>,
    /// Print the result in this format
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    connection: ConnectionArgs,
}

pub async fn run(args: CheckKarmadaArgs) -> ExitCode {
    check(args).await.inspect_err(|error| output::error(&**error)).unwrap_or(FAILED).into()
}

async fn check(args: CheckKarmadaArgs) -> Outcome<u8> {
    let mut hub = KarmadaHub::new(args.connection.config()?);
    if let Some(folder) = args.karmada_interpreters {
        hub = hub.bundled_interpreters(folder)?;
    }
    let found = check_switch(hub).await?;
    let different = found.works.iter().filter(|work| !work.differences.is_empty()).count();
    let unchecked = found.works.iter().filter(|work| work.not_checked.is_some()).count();
    let text = match args.output {
        Some(format) => format.encode(&found)?,
        None => text(&found, different, unchecked),
    };
    match output::print(&text) {
        Ok(()) | Err(output::Error::Closed) => {}
        Err(error) => return Err(error.into()),
    }
    Ok(match (different, unchecked) {
        (0, 0) => 0,
        (0, _) => 3,
        _ => 1,
    })
}

fn text(found: &SwitchCheck, different: usize, unchecked: usize) -> String {
    let mut lines = Vec::new();
    for CheckedWork { cluster, name, differences, not_checked } in &found.works {
        lines.push(format!("{name} on {cluster}:"));
        lines.extend(differences.iter().map(|difference| format!("  {difference}")));
        lines.extend(not_checked.iter().map(|why| format!("  not checked in full: {why}")));
    }
    let rest = if unchecked > 0 { format!("; {unchecked} not checked in full") } else { String::new() };
    lines.push(format!("{different} of {} would be treated differently{rest}", count(found.total, "Work")));
    lines.iter().map(|line| safe(line) + "\n").collect()
}

//! The command line: one module for each command, and what they share.

pub mod connection;
pub mod names;
pub mod output;

use std::error::Error;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Delivers Kubernetes objects from a hub to member clusters, keeps them as declared, and reports back.
#[derive(Parser)]
#[command(name = "fleetcast", version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Print the CustomResourceDefinitions to install on a hub
    Crds,
    /// Print a completion script for a shell
    Completions {
        /// The shell to complete for
        shell: clap_complete::Shell,
    },
}

impl Command {
    async fn run(self) -> Result<(), Box<dyn Error>> {
        match self {
            Self::Crds => output::print_yaml(&fleetcast_actors::api::crds())?,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "fleetcast", &mut script);
                output::print(&String::from_utf8_lossy(&script))?;
            }
        }
        Ok(())
    }
}

/// Runs the command that the process was given. It exits with 0 on success, 1 on failure and 2 on wrong usage.
pub fn main() -> ExitCode {
    match run(Cli::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if matches!(error.downcast_ref(), Some(output::Error::Closed)) => ExitCode::SUCCESS,
        Err(error) => {
            output::error(error.as_ref());
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<(), Box<dyn Error>> {
    // The actors have threads of their own, so this runtime has little to do.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let result = runtime.block_on(command.run());
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_are_consistent() {
        Cli::command().debug_assert();
    }
}

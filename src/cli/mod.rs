//! The command line: one module for each command, and what they share.

pub mod actors;
mod apply;
pub mod approve;
mod bundle;
mod check_karmada;
mod delete;
pub mod delivery;
mod diff;
mod files;
mod health;
pub mod history;
mod join;
mod kubeconfig;
pub mod liveness;
pub mod output;
mod pause;
mod preview;
pub mod retry;
pub mod revisions;
pub mod rollback;
mod sandbox;
mod selector;
pub mod server;
pub mod snapshot;
pub mod stages;
pub mod state;
mod status;
pub mod suspend;
mod table;
mod version;
mod wait;

use std::error::Error;
use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use fleetcast_actors::api;

/// The result of a command. Each module has its own error type. Errors are boxed here because they are only printed.
pub type Outcome<T = ()> = Result<T, Box<dyn Error>>;

const EXAMPLES: &str = "\
Try it, with no cluster of your own:
  fleetcast sandbox --members 3
Then, in another terminal:
  export KUBECONFIG=$PWD/sandbox.kubeconfig
  fleetcast apply web -f web.yaml --selector env=demo --wait
  fleetcast status web";

/// Delivers Kubernetes objects from a hub to member clusters, keeps them as declared, and reports back.
#[derive(Parser)]
#[command(name = "fleetcast", version, max_term_width = 110, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the controller manager
    Run(Box<crate::manager::RunArgs>),
    /// Start a hub, members and a manager on this machine, until Ctrl-C
    Sandbox(sandbox::SandboxArgs),
    /// Register a cluster as a member, with a ServiceAccount of its own
    Join(join::JoinArgs),
    /// Remove a member, and the ServiceAccount that `join` made on it
    Unjoin(join::UnjoinArgs),
    /// Deliver manifests to one member or to many, and keep them as declared
    Apply(Box<apply::ApplyArgs>),
    /// Show what an apply would change on every member, and change nothing
    Diff(Box<diff::DiffArgs>),
    /// Show members and what is delivered to them, or one Work or WorkSet in detail
    Status(status::StatusArgs),
    /// Show the fleet in a browser
    Ui(crate::ui::UiArgs),
    /// Judge the health of objects in files, with no cluster, and say which rule decides
    Health(health::HealthArgs),
    /// Let a WorkSet's revision begin in a stage that needs an approval
    Approve(approve::ApproveArgs),
    /// List the revisions of a WorkSet
    History(history::HistoryArgs),
    /// Make an earlier revision of a WorkSet its spec again
    Rollback(rollback::RollbackArgs),
    /// Run failed hooks and Jobs again, or start a revision that was rolled back again
    Retry(retry::RetryArgs),
    /// Stop applying and repairing a Work, a WorkSet or one member of it, so that a change by hand stays
    Pause(pause::PauseArgs),
    /// Apply and repair again what was paused
    Unpause(pause::Subject),
    /// Stop the workloads of a Work, a WorkSet or whole members, and keep their objects
    Suspend(suspend::SuspendArgs),
    /// Bring suspended workloads back as they were
    Resume(suspend::ResumeArgs),
    /// Delete a Work or WorkSet, and its objects on the members unless --orphan
    Delete(delete::DeleteArgs),
    /// Show the actors of a running manager
    Actors(actors::ActorsArgs),
    /// Print a kubeconfig with which kubectl reads all members through the search endpoint
    Kubeconfig(kubeconfig::KubeconfigArgs),
    /// Before a switch from Karmada, list the Works that Fleetcast would treat differently
    CheckKarmada(check_karmada::CheckKarmadaArgs),
    /// Show the versions of this command and of the manager
    Version(version::VersionArgs),
    /// Print the CustomResourceDefinitions, and the admission policy, to install on a hub
    Crds,
    /// Print a completion script for a shell
    Completions {
        /// The shell to complete for
        shell: clap_complete::Shell,
    },
}

impl Command {
    async fn run(self) -> Outcome<ExitCode> {
        match self {
            Self::Run(args) => crate::manager::run(*args).await?,
            Self::Sandbox(args) => sandbox::run(args).await?,
            Self::Join(args) => join::join(args).await?,
            Self::Unjoin(args) => join::unjoin(args).await?,
            Self::Apply(args) => apply::run(*args).await?,
            Self::Diff(args) => return Ok(diff::run(*args).await),
            Self::CheckKarmada(args) => return Ok(check_karmada::run(args).await),
            Self::Version(args) => version::run(args).await?,
            Self::Status(args) => status::run(args).await?,
            Self::Ui(args) => crate::ui::run(args).await?,
            Self::Health(args) => health::run(&args)?,
            Self::Approve(args) => approve::run(args).await?,
            Self::History(args) => history::run(args).await?,
            Self::Rollback(args) => rollback::run(args).await?,
            Self::Pause(args) => pause::pause(args).await?,
            Self::Unpause(args) => pause::unpause(args).await?,
            Self::Retry(args) => retry::run(args).await?,
            Self::Suspend(args) => suspend::suspend(args).await?,
            Self::Resume(args) => suspend::resume(args).await?,
            Self::Delete(args) => delete::run(args).await?,
            Self::Actors(args) => actors::run(args).await?,
            Self::Kubeconfig(args) => args.run().await?,
            Self::Crds => {
                let (policy, binding) = api::admission_policy();
                let documents = [output::yaml(&api::crds())?, output::yaml(&[policy])?, output::yaml(&[binding])?];
                output::print(&documents.join("---\n"))?;
            }
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "fleetcast", &mut script);
                output::print(&String::from_utf8_lossy(&script))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Runs the command in the process's arguments. The exit code is 0 on success, 1 on failure and 2 on wrong usage.
/// `diff` and `check-karmada` have codes of their own.
pub fn main() -> ExitCode {
    match run(Cli::parse_from(with_command_first(std::env::args_os().collect())).command) {
        Ok(code) => code,
        Err(error) if matches!(error.downcast_ref(), Some(output::Error::Closed)) => ExitCode::SUCCESS,
        Err(error) => {
            output::error(error.as_ref());
            ExitCode::FAILURE
        }
    }
}

/// kubectl takes the flags that choose a cluster before the command too. Here each command declares its own, so those
/// flags are moved after it.
fn with_command_first(mut args: Vec<OsString>) -> Vec<OsString> {
    let mut command = 1;
    while let Some(arg) = args.get(command).map(|arg| arg.to_string_lossy()) {
        command += match arg.split_once('=').map_or((&*arg, 2), |(flag, _)| (flag, 1)) {
            ("--kubeconfig" | "--context" | "--namespace" | "-n", words) => words,
            (flag, _) if flag.starts_with("-n") => 1,
            _ => break,
        };
    }
    if let Some(moved) = args.get_mut(1..=command) {
        moved.rotate_right(1);
    }
    args
}

fn run(command: Command) -> Outcome<ExitCode> {
    // The actors have threads of their own, so this runtime has little to do.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let result = runtime.block_on(command.run());
    // A DNS lookup that hangs must not delay the exit.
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

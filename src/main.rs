//! The Fleetcast command.

mod cli;
mod connection;
mod labels;
mod manager;
mod messages;
mod names;
mod search;

use std::process::ExitCode;

fn main() -> ExitCode {
    // This fails only if a provider is installed already, which serves as well.
    #[allow(deprecated, reason = "ring is the provider that kube uses")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    cli::main()
}

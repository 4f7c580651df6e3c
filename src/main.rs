//! The Fleetcast command.

mod cli;

use std::process::ExitCode;

fn main() -> ExitCode {
    // This fails only if a provider is installed already, which serves as well.
    let _ = rustls::crypto::ring::default_provider().install_default();
    cli::main()
}

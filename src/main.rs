//! The Fleetcast command.

mod cli;
mod connection;
mod labels;
mod manager;
mod messages;
mod names;
mod search;

use std::process::ExitCode;

/// The system's allocator took a fifth of the manager's CPU, for the same RSS.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // This fails only if a provider is installed already, which serves as well.
    #[allow(deprecated, reason = "ring is the provider that kube uses")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    cli::main()
}

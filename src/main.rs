//! The Fleetcast command.

mod cli;
mod connection;
mod labels;
mod manager;
mod messages;
mod names;
mod search;
mod ttl_cache;
mod ui;

use std::process::ExitCode;

/// The system's allocator took a fifth of the manager's CPU time, and used no less memory.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // This fails only if a provider is already installed, and any provider will do.
    #[allow(deprecated, reason = "ring is the provider that kube uses")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    cli::main()
}

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;

/// kube logs whole bodies when it cannot decode them, and those can be Secrets.
const QUIET_LIBRARIES: &str = "kube_client=off";

pub fn init() {
    let level = std::env::var("RUST_LOG").unwrap_or_else(|_| "info".to_owned());
    let colored = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(format!("{level},{QUIET_LIBRARIES}")))
        .with_writer(std::io::stderr)
        .with_ansi(colored)
        .with_target(false)
        .init();
}

//! The sandbox's manager.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use fleetcast_actors::sandbox::Sandbox;

use super::search::SearchCertificate;
use super::{Error, HUB};
use crate::cli::Outcome;

/// `fleetcast run`, as a process that ends with the sandbox.
pub struct ManagerProcess {
    process: Child,
    pub log: PathBuf,
}

impl ManagerProcess {
    pub fn start(sandbox: &Sandbox, search: &SearchCertificate) -> Outcome<Self> {
        let log = sandbox.dir().join("manager.log");
        let file = File::create(&log).map_err(|source| Error::Write { path: log.clone(), source })?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["run", "--leader-elect=false", "--http-addr=127.0.0.1:0", "--actors-endpoint", "--kubeconfig"]);
        command.arg(sandbox.cluster(HUB)?.kubeconfig_path());
        command.arg("--search-addr=127.0.0.1:0").arg("--search-tls-cert").arg(&search.certificate);
        command.arg("--search-tls-key").arg(&search.key);
        command.env("NO_COLOR", "1").env_remove("HTTPS_PROXY").env_remove("https_proxy").env_remove("RUST_LOG");
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        Ok(Self { process: sandbox.spawn(&mut command)?, log })
    }

    pub fn check_running(&mut self) -> Outcome {
        if self.process.try_wait()?.is_none() {
            return Ok(());
        }
        let log = self.read_log();
        let lines: Vec<&str> = log.lines().collect();
        Err(Error::ManagerStopped(lines[lines.len().saturating_sub(10)..].join("\n")).into())
    }

    /// The port of the server that the log announces with `message`. The operating system has chosen it.
    pub fn port(&self, message: &str) -> Result<u16, String> {
        let log = self.read_log();
        let line = log.split_inclusive('\n').find(|line| line.ends_with('\n') && line.contains(message));
        let port = line.and_then(|line| line.split_once("127.0.0.1:")?.1.split(|c: char| !c.is_ascii_digit()).next());
        port.and_then(|port| port.parse().ok()).ok_or_else(|| "the manager has not opened its port".to_owned())
    }

    fn read_log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }
}

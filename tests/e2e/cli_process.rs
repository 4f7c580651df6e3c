//! Runs the built command as a user would.

use std::ffi::OsStr;
use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::harness::Fixture;

pub const BINARY: &str = env!("CARGO_BIN_EXE_fleetcast");

/// The result of a finished command.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn succeeds(self) -> Self {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn fails_with(self, cause: &str) -> Self {
        assert!(self.code == Some(1) && self.stderr.contains(cause), "expected {cause:?}: {self:#?}");
        self
    }

    /// The words of the first line of standard output that starts with `start`, with one space between them.
    #[track_caller]
    pub fn row(&self, start: &str) -> String {
        let line = self.stdout.lines().find(|line| line.starts_with(start));
        line.unwrap_or_else(|| panic!("no row {start:?}: {self:#?}")).split_whitespace().collect::<Vec<_>>().join(" ")
    }
}

/// A command that can find no cluster but those that the test names.
pub fn isolated(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env("KUBECONFIG", "/nonexistent").env("NO_COLOR", "1");
    for name in ["KUBERNETES_SERVICE_HOST", "HTTPS_PROXY", "https_proxy", "CLICOLOR_FORCE"] {
        command.env_remove(name);
    }
    command
}

pub async fn finish(mut command: Command, input: String) -> Ran {
    let run = move || {
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = piped.spawn().expect("start the command");
        // A command that refuses its flags reads nothing.
        let _ = child.stdin.take().expect("a pipe").write_all(input.as_bytes());
        child.wait_with_output().expect("wait for the command")
    };
    let output = tokio::task::spawn_blocking(run).await.expect("run the command");
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ran { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

/// `fleetcast` with these words, and no kubeconfig.
pub async fn offline(words: &str, input: &str) -> Ran {
    let mut command = isolated(BINARY);
    command.args(words.split(' '));
    finish(command, input.to_owned()).await
}

impl Fixture {
    /// `fleetcast` with these words, as the hub's administrator in the test's namespace.
    pub fn cli_command(&self, words: &str) -> Command {
        let mut command = isolated(BINARY);
        command.args(words.split(' ')).args(["-n", &self.namespace]);
        command.env("KUBECONFIG", self.hub.cluster.kubeconfig_path());
        command
    }

    pub async fn cli(&self, words: &str) -> Ran {
        finish(self.cli_command(words), String::new()).await
    }

    /// `fleetcast apply` of these manifests, into the test's namespace on the members.
    pub async fn cli_apply(&self, words: &str, manifests: &[&Value]) -> Ran {
        let words = format!("apply {words} -f - --default-namespace {}", self.namespace);
        finish(self.cli_command(&words), manifests.iter().map(ToString::to_string).collect()).await
    }
}

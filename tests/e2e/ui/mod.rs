//! `fleetcast ui`, in a real browser.

mod browser;
mod buttons;
mod guards;
mod pages;
mod staleness;
mod user;

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};

use fleetcast_actors::sandbox::Access;
use serde_json::{Value, json};

pub use self::user::User;
use crate::harness::*;

/// A `fleetcast ui` process. It is killed when dropped.
pub struct Ui {
    process: Child,
    /// With the token, and a slash at the end.
    pub address: String,
}

impl Ui {
    /// As the hub's administrator.
    async fn start(t: &Fixture, flags: &str) -> Self {
        Self::spawn(t, t.cli_command(format!("ui --no-open {flags}").trim_end())).await
    }

    async fn start_as(t: &Fixture, user: &Access) -> Self {
        let kubeconfig = t.file(&format!("ui-user-{}", fastrand::u64(..)));
        user.write(&kubeconfig).expect("write the kubeconfig");
        let mut command = t.cli_command("ui --no-open");
        command.env("KUBECONFIG", kubeconfig);
        Self::spawn(t, command).await
    }

    pub async fn spawn(t: &Fixture, mut command: Command) -> Self {
        let log = t.file(&format!("ui-{}", fastrand::u64(..)));
        let output = File::create(&log).expect("create a log");
        command.stdin(Stdio::null()).stdout(output.try_clone().expect("share the log")).stderr(output);
        let process = t.sandbox().spawn(&mut command).expect("start the command");
        let read = async || fs::read_to_string(&log).expect("read the log");
        let said = eventually("the address", read, |said| said.contains('\n')).await;
        let address = said.lines().next().expect("a line").to_owned();
        assert!(address.starts_with("http://127.0.0.1:"), "{said}");
        Self { process, address }
    }
}

impl Drop for Ui {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn settings(version: &str) -> Value {
    config_map("settings", json!({"version": version}))
}

/// The set `web` has delivered version 1 of the settings to `a`, which has the label `ring=canary`, and to `b`.
async fn with_set(t: Fixture) -> Fixture {
    t.hub.patch(&member_cluster("a"), json!({"metadata": {"labels": {"ring": "canary"}}})).await;
    t.cli_apply("web --all --wait", &[&settings("1")]).await.succeeds();
    t
}

/// Releases `manifests` to the canary, and then to `prod` after an approval.
async fn release(t: &Fixture, manifests: &[Value], soak: &str) {
    let canary = json!({"name": "canary", "clusterSelector": {"matchLabels": {"ring": "canary"}}, "soak": soak});
    let stages = json!([canary, {"name": "prod", "clusterSelector": {}, "approval": true}]);
    let spec = json!({"template": {"manifests": manifests}, "rollout": {"stages": stages}});
    t.hub.patch(&work_set("web"), json!({"spec": spec})).await;
}

const MARKUP: &str = "<img src=x onerror=alert(1)>";

/// Makes a Job fail, with [`MARKUP`] as the cause.
async fn fail(site: &Site, job: &Value) -> Value {
    let live = site.wait_exists(job).await;
    let conditions =
        ["FailureTarget", "Failed"].map(|type_| json!({"type": type_, "status": "True", "reason": MARKUP}));
    site.patch_status(&live, json!({"startTime": "2026-01-01T00:00:00Z", "conditions": conditions})).await
}

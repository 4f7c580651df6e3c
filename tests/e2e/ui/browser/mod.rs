//! Headless Chromium with one tab, driven through the DevTools protocol on a pipe. The benchmark uses it too.

mod install;

use std::process::{Child, Stdio};

use fleetcast_actors::sandbox::Sandbox;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};

/// Chromium reads the protocol from descriptor 3, and writes it to 4.
const WITH_PIPE: &str = r#"exec "$0" "$@" 3<&0 4>&1 </dev/null >&2"#;
const FLAGS: [&str; 11] = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--no-first-run",
    // With these, it reaches nothing but loopback.
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

/// Killed when dropped.
pub struct Browser {
    process: Child,
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
    last_id: u64,
    tab: Option<Value>,
    /// What pages have logged as errors, such as a breach of the content security policy.
    pub errors: Vec<String>,
    profile: TempDir,
}

impl Browser {
    pub async fn start(sandbox: &Sandbox) -> Self {
        let chromium = tokio::task::spawn_blocking(install::chromium).await.expect("find or install Chromium");
        let profile = tempfile::tempdir_in(sandbox.dir()).expect("make a folder");
        let log = std::fs::File::create(profile.path().join("log")).expect("create a log");
        let mut command = chromium.command(WITH_PIPE);
        command.args(FLAGS).arg(format!("--user-data-dir={}", profile.path().display()));
        // Chromium refuses to start as root with its sandbox.
        command.args(install::is_root().then_some("--no-sandbox"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log);
        let mut process = sandbox.spawn(&mut command).expect("start Chromium");
        let requests = ChildStdin::from_std(process.stdin.take().expect("a pipe")).expect("use the pipe");
        let replies = ChildStdout::from_std(process.stdout.take().expect("a pipe")).expect("use the pipe");
        let replies = BufReader::new(replies);
        let mut browser = Self { process, requests, replies, last_id: 0, tab: None, errors: Vec::new(), profile };

        let target = browser.call("Target.createTarget", json!({"url": "about:blank"})).await["targetId"].take();
        let mut attached = browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true})).await;
        browser.tab = Some(attached["sessionId"].take());
        browser.call("Emulation.setFocusEmulationEnabled", json!({"enabled": true})).await;
        browser.call("Log.enable", json!({})).await;
        browser.resize(1440, 900).await;
        browser
    }

    async fn try_call(&mut self, method: &str, params: Value) -> Result<Value, String> {
        self.last_id += 1;
        let mut request = json!({"id": self.last_id, "method": method, "params": params});
        if let Some(tab) = &self.tab {
            request["sessionId"] = tab.clone();
        }
        // If Chromium has ended, the read below says why.
        let _ = self.requests.write_all(format!("{request}\0").as_bytes()).await;
        loop {
            let mut bytes = Vec::new();
            self.replies.read_until(0, &mut bytes).await.expect("read from Chromium");
            if bytes.pop().is_none() {
                panic!("Chromium has ended: {:?}", std::fs::read_to_string(self.profile.path().join("log")));
            }
            let mut message: Value = serde_json::from_slice(&bytes).expect("JSON from Chromium");
            if message["id"] == self.last_id {
                return if message["error"].is_null() {
                    Ok(message["result"].take())
                } else {
                    Err(message.to_string())
                };
            }
            let entry = &message["params"]["entry"];
            if entry["level"] == "error" && entry["source"] != "network" {
                self.errors.push(entry["text"].to_string());
            }
        }
    }

    pub async fn call(&mut self, method: &str, params: Value) -> Value {
        self.try_call(method, params).await.unwrap_or_else(|error| panic!("{method}: {error}"))
    }

    /// Runs JavaScript in the page, and awaits its result. This fails while one page gives way to the next.
    pub async fn evaluate(&mut self, expression: &str) -> Result<Value, String> {
        let params = json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        let mut reply = self.try_call("Runtime.evaluate", params).await?;
        match reply.get("exceptionDetails") {
            Some(details) => Err(format!("{expression}: {}", details["exception"]["description"])),
            None => Ok(reply["result"]["value"].take()),
        }
    }

    pub async fn open(&mut self, url: &str) {
        self.call("Page.navigate", json!({"url": url})).await;
    }

    pub async fn resize(&mut self, width: u32, height: u32) {
        let metrics = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", metrics).await;
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

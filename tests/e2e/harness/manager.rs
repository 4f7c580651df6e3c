//! A `fleetcast run` process.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use fleetcast_actors::sandbox::{Access, Sandbox};
use http_body_util::BodyExt;
use kube::client::Body;
use kube::{Client, Config};
use parking_lot::Mutex;
use serde_json::Value;

use super::wait::{eventually, retry};

const LOG_LINES_ON_FAILURE: usize = 150;

/// Killed when dropped. If the test is failing then, the end of its log is printed.
pub struct Manager {
    pub kubeconfig: PathBuf,
    /// `None` means all namespaces.
    namespace: Mutex<Option<String>>,
    log: PathBuf,
    flags: Mutex<Vec<String>>,
    child: Mutex<Option<Child>>,
    http: Mutex<Option<Client>>,
}

impl Manager {
    /// A manager of `namespace` that is not running yet. `name` is for its files, and must be unique.
    pub fn new(sandbox: &Sandbox, name: &str, hub: &Access, namespace: &str) -> Self {
        let kubeconfig = sandbox.dir().join(format!("{name}.manager.kubeconfig"));
        hub.write(&kubeconfig).expect("write the manager's kubeconfig");
        Self {
            kubeconfig,
            namespace: Mutex::new(Some(namespace.to_owned())),
            log: sandbox.dir().join(format!("{name}.manager.log")),
            flags: Mutex::default(),
            child: Mutex::default(),
            http: Mutex::default(),
        }
    }

    /// The extra flags of later starts. `--leader-elect` and `--namespace` replace the harness's own.
    pub fn set_flags(&self, flags: &[impl ToString]) {
        *self.flags.lock() = flags.iter().map(ToString::to_string).collect();
    }

    /// Makes later starts serve every namespace, which needs a private hub.
    pub fn serve_all_namespaces(&self) {
        self.namespace.lock().take();
    }

    /// Starts the process and waits for its HTTP port, but not for readiness.
    pub async fn spawn(&self, sandbox: &Sandbox) {
        assert!(self.child.lock().is_none(), "the manager is running already");
        let mut log = File::options().create(true).append(true).open(&self.log).expect("open the manager's log");
        writeln!(log, "--- start").expect("write to the manager's log");
        let earlier = self.log().len();

        let flags = self.flags.lock().clone();
        let namespace = self.namespace.lock().clone();
        let mut defaults = vec![("--leader-elect", "false"), ("--http-addr", "127.0.0.1:0")];
        defaults.extend(namespace.as_deref().map(|namespace| ("--namespace", namespace)));
        let defaults =
            defaults.into_iter().filter(|(name, _)| !flags.iter().any(|flag| flag.split('=').next() == Some(name)));
        let mut command = Command::new(env!("CARGO_BIN_EXE_fleetcast"));
        command.arg("run").arg("--kubeconfig").arg(&self.kubeconfig);
        command.args(defaults.map(|(name, value)| format!("{name}={value}"))).args(&flags);
        command.env("NO_COLOR", "1").env_remove("HTTPS_PROXY").env_remove("https_proxy").env_remove("RUST_LOG");
        command.stdin(Stdio::null()).stdout(log.try_clone().expect("share the log")).stderr(log);
        *self.child.lock() = Some(sandbox.spawn(&mut command).expect("start the manager"));

        let port = retry("the manager's HTTP port", async || {
            assert_eq!(self.exit_status(), None, "the manager ended while starting");
            logged_port(&self.log()[earlier..], "serving http").ok_or_else(|| "no such line in its log".to_owned())
        });
        let mut config = Config::new(format!("http://127.0.0.1:{}", port.await).parse::<http::Uri>().expect("a URL"));
        config.default_retry = false;
        *self.http.lock() = Some(Client::try_from(config).expect("create a client"));
    }

    pub async fn wait_ready(&self) {
        eventually("the manager to be ready", async || self.get("/readyz").await, |(code, _)| *code == 200).await;
    }

    /// Sends SIGKILL if it runs, and waits for the end.
    pub fn kill(&self) {
        if let Some(mut child) = self.child.lock().take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    /// Sends a signal by its name, such as `STOP`.
    pub fn signal(&self, name: &str) {
        let sent = Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, name, &self.pid().to_string()]).status();
        assert!(sent.expect("run sh").success(), "cannot send {name} to the manager");
    }

    /// Sends SIGTERM, and waits for the end.
    pub async fn terminate(&self) -> ExitStatus {
        self.signal("TERM");
        self.wait_exit().await
    }

    pub async fn wait_exit(&self) -> ExitStatus {
        let status = retry("the manager to end", async || self.exit_status().ok_or_else(|| "it runs".to_owned())).await;
        self.child.lock().take();
        status
    }

    /// Everything that it has logged, in all its runs.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub async fn wait_logged(&self, text: &str) {
        retry(&format!("{text:?} in the manager's log"), async || {
            let log = self.log();
            if log.contains(text) { Ok(()) } else { Err(log) }
        })
        .await;
    }

    /// The port in the last log line that holds `message`.
    pub fn logged_port(&self, message: &str) -> Option<u16> {
        logged_port(&self.log(), message)
    }

    /// The status and body of a GET on its HTTP port.
    pub async fn get(&self, path: &str) -> (u16, String) {
        let client = self.http.lock().clone().expect("a manager that has been started");
        let request = http::Request::get(path).body(Body::empty()).expect("a well-formed request");
        let (head, body) = client.send(request).await.expect("reach the manager").into_parts();
        let body = body.collect().await.expect("read the manager's reply").to_bytes();
        (head.status.as_u16(), String::from_utf8_lossy(&body).into_owned())
    }

    /// The actor tree, which needs the flag `--actors-endpoint`.
    pub async fn actors(&self) -> Value {
        let (code, body) = self.get("/actors").await;
        serde_json::from_str(&body).unwrap_or_else(|_| panic!("/actors answered {code}: {body}"))
    }

    pub fn pid(&self) -> u32 {
        self.child.lock().as_ref().expect("a running manager").id()
    }

    pub fn descriptors(&self) -> usize {
        self.count_in_proc("fd")
    }

    pub fn threads(&self) -> usize {
        self.count_in_proc("task")
    }

    fn count_in_proc(&self, folder: &str) -> usize {
        fs::read_dir(format!("/proc/{}/{folder}", self.pid())).expect("read /proc").count()
    }

    fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().as_mut()?.try_wait().expect("check on the manager")
    }
}

impl Drop for Manager {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "The manager's log ends:\n{}",
                lines[lines.len().saturating_sub(LOG_LINES_ON_FAILURE)..].join("\n")
            );
        }
    }
}

/// Works on both text and JSON logs. A line with no newline is skipped, since it may still lack digits.
fn logged_port(log: &str, message: &str) -> Option<u16> {
    let line = log.split_inclusive('\n').rfind(|line| line.ends_with('\n') && line.contains(message))?;
    line.split_once("127.0.0.1:")?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

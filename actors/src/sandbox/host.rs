//! The resources that a sandbox uses on the machine (a folder, processes and a thread), and their cleanup.

use std::{
    fs::{self, File, Permissions},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tokio::runtime::Handle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    Tool,
    error::{Cause, Error, cannot},
};

/// A script that waits until its input closes. The kernel closes that input however this process ends. The script then
/// kills the process group `$1` and removes the folder `$2`. It retries the removal, since a dying server may still
/// write there.
const WATCHDOG: &str = r#"trap '' HUP INT TERM; read -r _; kill -s KILL -- "-$1"
for _ in 1 2 3; do rm -rf -- "$2" && break; sleep 1; done"#;

/// Generous, because a machine that is compiling can be many times slower than an idle one.
const START_DEADLINE: Duration = Duration::from_secs(240);
const PROBE_DEADLINE: Duration = Duration::from_secs(10);
const PROBE_INTERVAL: Duration = Duration::from_millis(150);
const LOG_LINES_IN_ERRORS: usize = 15;

#[derive(Debug)]
pub(super) struct Host {
    dir: PathBuf,
    /// `None` once closed.
    group: Mutex<Option<Group>>,
    background: Handle,
    closed: CancellationToken,
}

#[derive(Debug)]
struct Group {
    /// An idle shell that leads the process group, so that the group's id stays valid while servers start and stop.
    leader: Child,
    watchdog: Child,
}

impl Host {
    pub(super) fn new() -> Result<Self, Error> {
        let dir = tempfile::Builder::new()
            .prefix("fleetcast-sandbox-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .map_err(cannot("create a temporary folder"))?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(cannot("create the sandbox's runtime"))?;
        let background = runtime.handle().clone();
        let closed = CancellationToken::new();
        let until_closed = closed.clone().cancelled_owned();
        let thread = std::thread::Builder::new().name("sandbox".into());

        let leader = shell("read -r _").spawn().map_err(cannot("start sh"))?;
        let watchdog = shell(WATCHDOG).arg(leader.id().to_string()).arg(dir.path()).spawn();
        let group = Group { leader, watchdog: watchdog.map_err(cannot("start sh"))? };
        let host = Self { dir: dir.keep(), group: Mutex::new(Some(group)), background, closed };
        thread.spawn(move || runtime.block_on(until_closed)).map_err(cannot("start the sandbox's thread"))?;
        Ok(host)
    }

    pub(super) fn dir(&self) -> &Path {
        &self.dir
    }

    pub(super) fn spawn(&self, command: &mut Command) -> Result<Child, Error> {
        let step = format!("start {}", command.get_program().display());
        let group = self.group.lock();
        let Some(group) = group.as_ref() else { return Err(cannot(step)("the sandbox has been dropped")) };
        command.process_group(Pid::from_child(&group.leader).as_raw_nonzero().get()).spawn().map_err(cannot(step))
    }

    /// Runs a task on the sandbox's own thread, until the guard is dropped.
    pub(super) fn run(&self, task: impl Future<Output = ()> + Send + 'static) -> DropGuard {
        let stop = CancellationToken::new();
        self.background.spawn(stop.clone().run_until_cancelled_owned(task));
        stop.drop_guard()
    }

    /// Starts a server in `dir`, with its log there. `release` is a version of Kubernetes other than the usual one.
    pub(super) async fn serve(
        &self,
        tool: Tool,
        release: Option<&str>,
        dir: &Path,
        args: &[String],
    ) -> Result<Server, Error> {
        let program = match release {
            Some(version) => tool.path_of_release(version).await?,
            None => tool.path().await?,
        };
        let log = dir.join(format!("{tool}.log"));
        let open = || File::options().create(true).append(true).open(&log).map_err(cannot(format!("open {log:?}")));
        let mut command = Command::new(program);
        // Proxy settings and ETCD_* variables must not reach the servers.
        command.args(args).current_dir(dir).env_clear().stdin(Stdio::null()).stdout(open()?).stderr(open()?);
        Ok(Server { tool, child: self.spawn(&mut command)?, log })
    }

    pub(super) fn close(&self) {
        self.closed.cancel();
        if let Some(mut group) = self.group.lock().take() {
            // `wait` first closes the child's input, which makes the watchdog clean up.
            let _ = group.watchdog.wait();
            let _ = group.leader.wait();
        }
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.close();
    }
}

/// A shell that reads a pipe from this process. It has its own process group, so Ctrl-C does not reach it.
fn shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script, "fleetcast-sandbox"]).env("PATH", system_path()).process_group(0);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

/// PATH, with the system folders that have `rm` and `sleep` put first.
fn system_path() -> std::ffi::OsString {
    let mut path = std::ffi::OsString::from("/usr/bin:/bin:");
    path.push(std::env::var_os("PATH").unwrap_or_default());
    path
}

pub(super) fn write_file(path: &Path, contents: &str) -> Result<(), Error> {
    fs::write(path, contents).map_err(cannot(format!("write {path:?}")))
}

/// A server's process, killed when dropped.
#[derive(Debug)]
pub(super) struct Server {
    tool: Tool,
    child: Child,
    log: PathBuf,
}

impl Server {
    /// Repeats `probe` until it succeeds, and fails at once if the process ends.
    pub(super) async fn ready<F>(&mut self, probe: impl Fn() -> F) -> Result<(), Error>
    where
        F: Future<Output = Result<(), Cause>>,
    {
        let started = Instant::now();
        loop {
            let source = match tokio::time::timeout(PROBE_DEADLINE, probe()).await {
                Ok(Ok(())) => return Ok(()),
                Ok(Err(cause)) => cause,
                Err(elapsed) => elapsed.into(),
            };
            if let Some(status) = self.child.try_wait().map_err(cannot(format!("check on {}", self.tool)))? {
                return Err(Error::Exited { tool: self.tool, status, log: self.log_tail() });
            }
            if started.elapsed() > START_DEADLINE {
                return Err(Error::NotReady { tool: self.tool, log: self.log_tail(), source });
            }
            tokio::time::sleep(PROBE_INTERVAL).await;
        }
    }

    /// Returns only when every thread has stopped, which happens some time after the signal is sent.
    pub(super) fn freeze(&self) -> Result<(), Error> {
        let pid = Pid::from_child(&self.child);
        let stopped = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        kill_process(pid, Signal::STOP)
            .and_then(|()| rustix::io::retry_on_intr(|| waitid(WaitId::Pid(pid), stopped)))
            .map(drop)
            .map_err(cannot(format!("freeze {}", self.tool)))
    }

    pub(super) fn thaw(&self) -> Result<(), Error> {
        kill_process(Pid::from_child(&self.child), Signal::CONT).map_err(cannot(format!("thaw {}", self.tool)))
    }

    fn log_tail(&self) -> String {
        let log = fs::read(&self.log).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(LOG_LINES_IN_ERRORS)..].join("\n")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

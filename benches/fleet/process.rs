//! A process under measurement.

use std::{
    fs::{self, File},
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicUsize, Ordering},
    time::{Duration, Instant},
};

use fleetcast_actors::sandbox::Sandbox;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::sleep,
};

use crate::Outcome;

/// Linux reports CPU time in these units on every platform.
const TICKS_PER_SECOND: f64 = 100.0;
const PATIENCE: Duration = Duration::from_secs(5400);

/// Polls until `holds` gives a value.
pub async fn until<T>(what: &str, holds: impl AsyncFn() -> Outcome<Option<T>>) -> Outcome<T> {
    let began = Instant::now();
    while began.elapsed() < PATIENCE {
        if let Some(value) = holds().await? {
            return Ok(value);
        }
        sleep(Duration::from_millis(100)).await;
    }
    Err(format!("gave up waiting for {what}").into())
}

/// Killed when dropped.
pub struct Process {
    child: Child,
    log: PathBuf,
    pub started: Instant,
}

impl Process {
    pub fn spawn(sandbox: &Sandbox, command: &mut Command) -> Outcome<Self> {
        static SPAWNED: AtomicUsize = AtomicUsize::new(0);
        let log = sandbox.dir().join(format!("measured-{}.log", SPAWNED.fetch_add(1, Ordering::Relaxed)));
        let file = File::create(&log)?;
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        Ok(Self { child: sandbox.spawn(command)?, log, started: Instant::now() })
    }

    fn read(&self, file: &str) -> Outcome<String> {
        Ok(fs::read_to_string(format!("/proc/{}/{file}", self.child.id()))?)
    }

    fn mebibytes(&self, field: &str) -> Outcome<f64> {
        let status = self.read("status")?;
        let Some(line) = status.lines().find_map(|line| line.strip_prefix(field)) else {
            let log = fs::read_to_string(&self.log)?;
            return Err(format!("the process has ended: {}", log.lines().last().unwrap_or_default()).into());
        };
        Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
    }

    pub fn rss(&self) -> Outcome<f64> {
        self.mebibytes("VmRSS:")
    }

    pub fn peak_rss(&self) -> Outcome<f64> {
        self.mebibytes("VmHWM:")
    }

    pub fn forget_peak(&self) -> Outcome {
        Ok(fs::write(format!("/proc/{}/clear_refs", self.child.id()), "5")?)
    }

    /// User and system seconds so far.
    pub fn cpu(&self) -> Outcome<f64> {
        let stat = self.read("stat")?;
        let after_name = stat.rsplit_once(')').map_or("", |(_, fields)| fields);
        let ticks: Result<f64, _> = after_name.split_whitespace().skip(11).take(2).map(str::parse::<f64>).sum();
        Ok(ticks? / TICKS_PER_SECOND)
    }

    pub fn descriptors(&self) -> Outcome<f64> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.child.id()))?.count() as f64)
    }

    /// Waits until the process has used less than 3% of a core for three seconds.
    pub async fn come_to_rest(&self) -> Outcome {
        until("the process to come to rest", async || {
            let before = self.cpu()?;
            sleep(Duration::from_secs(3)).await;
            Ok((self.cpu()? - before < 0.09).then_some(()))
        })
        .await
    }

    /// Waits for a line of its output that holds `text`.
    pub async fn logged(&self, text: &str) -> Outcome<String> {
        until(text, async || {
            self.rss()?;
            let log = fs::read_to_string(&self.log)?;
            Ok(log.split_inclusive('\n').find(|line| line.ends_with('\n') && line.contains(text)).map(str::to_owned))
        })
        .await
    }

    /// The rest of each line of its output that starts with `prefix`.
    pub fn lines_after(&self, prefix: &str) -> Outcome<Vec<String>> {
        let log = fs::read_to_string(&self.log)?;
        Ok(log.lines().filter_map(|line| Some(line.strip_prefix(prefix)?.trim().to_owned())).collect())
    }

    /// The address in the line of its output that holds `text`.
    pub async fn logged_address(&self, text: &str) -> Outcome<String> {
        let line = self.logged(text).await?;
        Ok(line
            .split([' ', '=', '\n'])
            .find(|word| word.starts_with("127.0.0.1:"))
            .ok_or("no address was logged")?
            .to_owned())
    }

    /// A Fleetcast manager's whole reply, with its head.
    async fn get(&self, path: &str) -> Outcome<String> {
        let mut socket = tokio::net::TcpStream::connect(self.logged_address("serving http").await?).await?;
        socket.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
        let mut reply = String::new();
        socket.read_to_string(&mut reply).await?;
        Ok(reply)
    }

    /// Waits until a Fleetcast manager has listed the hub.
    pub async fn ready(&self) -> Outcome {
        until("the manager to be ready", async || {
            Ok(self.get("/readyz").await?.starts_with("HTTP/1.0 200").then_some(()))
        })
        .await
    }

    /// Waits until a Fleetcast manager has at least `count` informers, and all are synced.
    pub async fn informers_synced(&self, count: usize) -> Outcome {
        until("the informers to sync", async || {
            let tree = self.get("/actors").await?;
            Ok((tree.matches(r#""synced":true"#).count() >= count && !tree.contains(r#""synced":false"#)).then_some(()))
        })
        .await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

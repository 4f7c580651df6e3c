//! `fleetcast sandbox`: a whole fleet on this machine.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use console::style;
use fleetcast_actors::api::{self, MemberCluster};
use fleetcast_actors::sandbox::{Cluster, ClusterOptions, Sandbox, SandboxBuilder, Tool};
use futures::future::try_join_all;
use kube::api::ListParams;
use kube::config::Kubeconfig;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep};

use super::delivery::not_ready_message;
use super::output::{self, count, shell_word};
use super::server::Server;
use super::wait::progress::Progress;
use super::{Outcome, join};

const HUB: &str = "hub";
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// How long the hub and the manager may take to be ready, once the servers run.
const READY_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("{} exists, perhaps from a sandbox that still runs; choose another path with --write-kubeconfig", .0.display())]
    PathTaken(PathBuf),
    #[error("cannot write {}", path.display())]
    Write {
        path: PathBuf,
        #[source]
        source: io::Error,
    },
    #[error("the manager has stopped; its log ends:\n{0}")]
    ManagerStopped(String),
    #[error("the sandbox did not become ready: {0}")]
    NotReady(String),
}

#[derive(clap::Args)]
pub struct SandboxArgs {
    /// How many member clusters to start
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u8).range(0..=20))]
    members: u8,
    /// Where to put the kubeconfig, for as long as the sandbox runs
    #[arg(long, value_name = "FILE", default_value = "sandbox.kubeconfig")]
    write_kubeconfig: PathBuf,
}

pub async fn run(args: SandboxArgs) -> Outcome {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    // Dropping the `serve` future at any step stops the servers and removes their files.
    tokio::select! {
        error = serve(&args) => return error,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        _ = hangup.recv() => {}
    }
    output::note("\rThe sandbox is stopped, and its files are removed.");
    Ok(())
}

/// Returns only on failure.
async fn serve(args: &SandboxArgs) -> Outcome {
    let path = std::path::absolute(&args.write_kubeconfig)?;
    if path.exists() {
        return Err(Error::PathTaken(path).into());
    }
    // Installing a tool shows its own progress bar, so install before this command's progress starts.
    for tool in [Tool::Etcd, Tool::KubeApiServer, Tool::KubeControllerManager] {
        tool.path().await?;
    }
    let mut progress = Progress::start();
    progress.show(&format!("Starting a hub and {}", count(args.members.into(), "member")), &[]);
    let names = (1..=args.members).map(|number| format!("member-{number}"));
    let options = std::iter::once(HUB.to_owned())
        .chain(names)
        .map(|name| ClusterOptions::new(name).controllers().without_audit());
    let sandbox = options.fold(Sandbox::builder(), SandboxBuilder::cluster).start().await?;
    let _link = KubeconfigSymlink::new(&write_kubeconfig(&sandbox)?, &path)?;

    progress.show("Starting the manager", &[]);
    let hub = Server::new(sandbox.cluster(HUB)?.admin().config()?).await?;
    install_definitions(&hub).await?;
    let mut manager = ManagerProcess::start(&sandbox)?;
    let members: Vec<Cluster> = sandbox.clusters().into_iter().filter(|cluster| cluster.name() != HUB).collect();
    try_join_all(members.iter().zip(1..).map(|(member, wave)| register(&hub, member, wave))).await?;
    let address = poll_until_ready(async || {
        manager.check_running()?;
        let members = hub.objects::<MemberCluster>().list(ListParams::default()).await?;
        let not_ready = members.iter().find_map(not_ready_message);
        Ok(not_ready.map_or_else(|| manager.address(), Err))
    })
    .await?;
    drop(progress);

    output::print(&welcome(&sandbox, &path, &manager.log, &address))?;
    loop {
        manager.check_running()?;
        sleep(POLL_INTERVAL).await;
    }
}

/// Writes one kubeconfig with a context for each cluster. The current context is the hub's.
fn write_kubeconfig(sandbox: &Sandbox) -> Outcome<PathBuf> {
    let mut parts = sandbox.clusters().into_iter().map(|cluster| cluster.admin().kubeconfig());
    let merged = parts.try_fold(Kubeconfig::default(), Kubeconfig::merge)?;
    let path = sandbox.dir().join("kubeconfig");
    fs::write(&path, output::yaml(&[merged])?).map_err(|source| Error::Write { path: path.clone(), source })?;
    Ok(path)
}

async fn install_definitions(hub: &Server) -> Outcome {
    let (policy, binding) = api::admission_policy();
    hub.cluster_objects().put(&policy).await?;
    hub.cluster_objects().put(&binding).await?;
    let definitions = hub.cluster_objects();
    for definition in api::crds() {
        let name = kube::ResourceExt::name_any(&definitions.put(&definition).await?);
        poll_until_ready(async || {
            let status = definitions.get(&name).await?.and_then(|stored| stored.status);
            let conditions = status.and_then(|status| status.conditions).unwrap_or_default();
            let is_served = conditions.iter().any(|found| found.type_ == "Established" && found.status == "True");
            Ok(is_served.then_some(()).ok_or_else(|| format!("{name} is not served")))
        })
        .await?;
    }
    Ok(())
}

async fn register(hub: &Server, member: &Cluster, wave: u8) -> Outcome {
    let labels = [("env".to_owned(), "demo".to_owned()), ("wave".to_owned(), wave.to_string())].into();
    let request = join::Request {
        name: member.name().to_owned(),
        context: member.admin().config()?,
        labels,
        server: None,
        proxy: None,
        role: None,
        scope: None,
    };
    request.send(hub).await?;
    Ok(())
}

/// Calls `probe` until it returns a value. An inner `Err` says what is not ready yet. An outer `Err` ends the wait.
async fn poll_until_ready<T>(mut probe: impl AsyncFnMut() -> Outcome<Result<T, String>>) -> Outcome<T> {
    let deadline = Instant::now() + READY_TIMEOUT;
    loop {
        match probe().await? {
            Ok(value) => return Ok(value),
            Err(cause) if Instant::now() > deadline => return Err(Error::NotReady(cause).into()),
            Err(_) => sleep(POLL_INTERVAL).await,
        }
    }
}

fn welcome(sandbox: &Sandbox, kubeconfig: &Path, log: &Path, address: &str) -> String {
    let rows: Vec<[String; 3]> = sandbox
        .clusters()
        .iter()
        .map(|cluster| {
            [cluster.name().to_owned(), cluster.admin().url(), cluster.kubeconfig_path().display().to_string()]
        })
        .collect();
    let export = format!("export KUBECONFIG={}", shell_word(&kubeconfig.display().to_string()));
    format!(
        "{clusters}\n\n\
         The manager logs to {log}.\n\
         Pods are marked running, but no container runs.\n\n\
         In another terminal:\n\n  {export}\n  fleetcast status\n  fleetcast actors --url {address}\n\n\
         The sandbox is ready. Ctrl-C stops it and removes everything.\n",
        clusters = super::table::lines(["CONTEXT", "SERVER", "KUBECONFIG"], &rows).join("\n"),
        log = log.display(),
        export = style(crate::messages::safe(&export)).bold(),
    )
}

/// A symbolic link to the kubeconfig in the sandbox's private folder. If this process is killed, a dangling link is
/// left.
struct KubeconfigSymlink(PathBuf);

impl KubeconfigSymlink {
    fn new(target: &Path, path: &Path) -> Result<Self, Error> {
        let link = || {
            if path.is_symlink() && !path.exists() {
                fs::remove_file(path)?;
            }
            std::os::unix::fs::symlink(target, path)
        };
        link().map_err(|source| Error::Write { path: path.to_owned(), source })?;
        Ok(Self(path.to_owned()))
    }
}

impl Drop for KubeconfigSymlink {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// `fleetcast run`, as a process that ends with the sandbox.
struct ManagerProcess {
    process: Child,
    log: PathBuf,
}

impl ManagerProcess {
    fn start(sandbox: &Sandbox) -> Outcome<Self> {
        let log = sandbox.dir().join("manager.log");
        let file = File::create(&log).map_err(|source| Error::Write { path: log.clone(), source })?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["run", "--leader-elect=false", "--http-addr=127.0.0.1:0", "--actors-endpoint", "--kubeconfig"]);
        command.arg(sandbox.cluster(HUB)?.kubeconfig_path());
        command.env("NO_COLOR", "1").env_remove("HTTPS_PROXY").env_remove("https_proxy").env_remove("RUST_LOG");
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        Ok(Self { process: sandbox.spawn(&mut command)?, log })
    }

    fn check_running(&mut self) -> Outcome {
        if self.process.try_wait()?.is_none() {
            return Ok(());
        }
        let log = self.read_log();
        let lines: Vec<&str> = log.lines().collect();
        Err(Error::ManagerStopped(lines[lines.len().saturating_sub(10)..].join("\n")).into())
    }

    /// The URL of the manager's HTTP server. The operating system chooses the port, so the port is read from the log.
    fn address(&self) -> Result<String, String> {
        let log = self.read_log();
        let line = log.split_inclusive('\n').find(|line| line.ends_with('\n') && line.contains("serving http"));
        let port = line.and_then(|line| line.split_once("127.0.0.1:")?.1.split(|c: char| !c.is_ascii_digit()).next());
        port.map(|port| format!("http://127.0.0.1:{port}"))
            .ok_or_else(|| "the manager has not opened its port".to_owned())
    }

    fn read_log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }
}

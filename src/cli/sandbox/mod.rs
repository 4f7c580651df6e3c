//! `fleetcast sandbox`: a whole fleet on this machine.

mod manager;
mod search;

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use console::style;
use fleetcast_actors::api::{self, MemberCluster};
use fleetcast_actors::sandbox::{Cluster, ClusterOptions, Sandbox, SandboxBuilder, Tool};
use futures::future::try_join_all;
use kube::api::ListParams;
use kube::config::Kubeconfig;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep};

use self::manager::ManagerProcess;
use self::search::SearchCertificate;
use super::delivery::not_ready_message;
use super::output::{self, count, shell_word};
use super::server::Server;
use super::wait::progress::Progress;
use super::{Outcome, join};
use crate::search::contexts::SearchContext;
use crate::ui::{Ui, UiSettings};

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
    /// Let Jobs finish and give load balancers an address, so that hooks and waves can be tried
    #[arg(long)]
    simulate: bool,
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
        .map(|name| ClusterOptions::new(name).controllers().without_audit())
        .map(|options| if args.simulate { options.simulate() } else { options });
    let sandbox = options.fold(Sandbox::builder(), SandboxBuilder::cluster).start().await?;
    let _link = KubeconfigSymlink::new(&write_kubeconfig(&sandbox, Kubeconfig::default())?, &path)?;

    progress.show("Starting the manager", &[]);
    let hub = Server::new(sandbox.cluster(HUB)?.admin().config()?).await?;
    install_definitions(&hub).await?;
    let certificate = SearchCertificate::create(&sandbox)?;
    let mut manager = ManagerProcess::start(&sandbox, &certificate)?;
    let members: Vec<Cluster> = sandbox.clusters().into_iter().filter(|cluster| cluster.name() != HUB).collect();
    try_join_all(members.iter().zip(1..).map(|(member, wave)| register(&hub, member, wave))).await?;
    let (http_port, search_port) = poll_until_ready(async || {
        manager.check_running()?;
        let members = hub.objects::<MemberCluster>().list(ListParams::default()).await?;
        let not_ready = members.iter().find_map(not_ready_message);
        Ok(not_ready.map_or_else(|| Ok((manager.port("serving http")?, manager.port("serving search")?)), Err))
    })
    .await?;
    search::register(&hub, !members.is_empty()).await?;
    let names = Vec::from_iter(members.iter().map(|member| member.name().to_owned()));
    write_kubeconfig(&sandbox, certificate.contexts(&sandbox, &hub, search_port, &names)?)?;
    drop(progress);

    let manager_url = format!("http://127.0.0.1:{http_port}");
    let search_context = SearchContext::Fleet.name(&hub.namespace);
    let ui = Ui::bind(hub, UiSettings { port: 0, read_only: false, manager_url: manager_url.parse()? }).await?;
    output::print(&welcome(&sandbox, &path, &manager.log, &manager_url, &search_context, &ui.address()))?;
    let watch_manager = async {
        loop {
            manager.check_running()?;
            sleep(POLL_INTERVAL).await;
        }
    };
    tokio::select! {
        stopped = watch_manager => stopped,
        never = ui.serve() => match never {},
    }
}

/// Writes one kubeconfig with a context for each cluster, and with `more`. The current context is the hub's.
fn write_kubeconfig(sandbox: &Sandbox, more: Kubeconfig) -> Outcome<PathBuf> {
    let mut parts = sandbox.clusters().into_iter().map(|cluster| cluster.admin().kubeconfig()).chain([more]);
    let merged = parts.try_fold(Kubeconfig::default(), Kubeconfig::merge)?;
    Ok(write(sandbox, "kubeconfig", &output::yaml(&[merged])?)?)
}

/// Writes a file in the sandbox's private folder.
fn write(sandbox: &Sandbox, name: &str, content: &str) -> Result<PathBuf, Error> {
    let path = sandbox.dir().join(name);
    fs::write(&path, content).map_err(|source| Error::Write { path: path.clone(), source })?;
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

fn welcome(
    sandbox: &Sandbox,
    kubeconfig: &Path,
    log: &Path,
    manager_url: &str,
    search_context: &str,
    ui: &str,
) -> String {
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
         In a browser:\n\n  {ui}\n\n\
         In another terminal:\n\n  {export}\n  fleetcast status\n  fleetcast actors --url {manager_url}\n  \
         kubectl --context {search_context} get nodes\n\n\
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

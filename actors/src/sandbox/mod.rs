//! Real Kubernetes control planes on loopback, for tests, examples and benchmarks.
//!
//! A [`Sandbox`] is one `etcd` and a `kube-apiserver` for each [`Cluster`], with TLS, RBAC and an [`AuditLog`]. A
//! cluster can be frozen, stopped and restarted, and a [`Relay`] in front of it makes network faults. The programs
//! are installed on first use: see [`Tool`].
//!
//! ```no_run
//! use fleetcast_actors::sandbox::{ClusterOptions, Sandbox};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let sandbox = Sandbox::builder().cluster("hub").cluster(ClusterOptions::new("east").controllers()).start().await?;
//! let client = sandbox.cluster("east")?.admin().client()?;
//! println!("{}", client.apiserver_version().await?.git_version);
//! # Ok(())
//! # }
//! ```
//!
//! A sandbox outlives the tokio runtime that started it, so tests can share a sandbox. Its processes and files are
//! removed when it is dropped, or when this process ends in any way. It needs a Unix system.

mod access;
mod audit;
mod cluster;
mod error;
mod etcd;
mod host;
mod install;
mod kubelet;
mod pki;
mod port;
mod relay;
mod servers;
mod simulation;

use std::{
    path::Path,
    process::{Child, Command},
    sync::Arc,
};

use futures::future::try_join_all;
use parking_lot::Mutex;

pub use self::{
    access::Access,
    audit::{AuditEvent, AuditLog, AuditStage},
    cluster::{Cluster, ClusterOptions},
    error::Error,
    etcd::Snapshot,
    install::Tool,
    relay::Relay,
};
use self::{etcd::Etcd, host::Host};

/// Running clusters that share one etcd. Dropping it kills their processes and removes their files.
#[derive(Debug)]
pub struct Sandbox {
    host: Arc<Host>,
    etcd: Arc<Etcd>,
    clusters: Mutex<Vec<Cluster>>,
}

impl Sandbox {
    /// Describes a sandbox, at first with no cluster.
    pub fn builder() -> SandboxBuilder {
        SandboxBuilder::default()
    }

    /// The cluster of this name.
    pub fn cluster(&self, name: &str) -> Result<Cluster, Error> {
        let found = self.clusters.lock().iter().find(|cluster| cluster.name() == name).cloned();
        found.ok_or_else(|| Error::UnknownCluster { name: name.to_owned() })
    }

    /// Every cluster, in the order in which they were added.
    pub fn clusters(&self) -> Vec<Cluster> {
        self.clusters.lock().clone()
    }

    /// Starts one more cluster, and waits until it is ready.
    pub async fn add_cluster(&self, options: impl Into<ClusterOptions>) -> Result<Cluster, Error> {
        let cluster = Cluster::new(&self.host, &self.etcd, options.into())?;
        cluster.restart().await?;
        self.clusters.lock().push(cluster.clone());
        Ok(cluster)
    }

    /// Discards etcd's history for every cluster, so that reads at an older resourceVersion expire.
    ///
    /// An API server still resumes watches from its own watch cache. [`Cluster::restart`] empties that cache.
    pub async fn compact(&self) -> Result<(), Error> {
        self.etcd.compact().await
    }

    /// Copies etcd's data, for [`Self::restore`].
    pub fn snapshot(&self) -> Result<Snapshot, Error> {
        self.etcd.snapshot()
    }

    /// Puts every cluster back to a snapshot, and restarts it. Revisions go back too, as with a plain `etcdutl snapshot
    /// restore`.
    pub async fn restore(&self, snapshot: &Snapshot) -> Result<(), Error> {
        let clusters = self.clusters();
        clusters.iter().try_for_each(Cluster::stop)?;
        self.etcd.restore(&self.host, snapshot).await?;
        try_join_all(clusters.iter().map(Cluster::restart)).await.map(drop)
    }

    /// The private folder with the servers' logs and data. Files put there are removed with the sandbox.
    pub fn dir(&self) -> &Path {
        self.host.dir()
    }

    /// Starts a process of your own that, like the servers, is killed when the sandbox ends.
    ///
    /// The process is outside the terminal's foreground process group. So it gets no Ctrl-C, and must not read the
    /// terminal.
    pub fn spawn(&self, command: &mut Command) -> Result<Child, Error> {
        self.host.spawn(command)
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.host.close();
    }
}

/// The description of a [`Sandbox`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SandboxBuilder {
    clusters: Vec<ClusterOptions>,
    etcd_request_limit: Option<usize>,
}

impl SandboxBuilder {
    /// Adds a cluster, given by its name or its [`ClusterOptions`].
    pub fn cluster(mut self, options: impl Into<ClusterOptions>) -> Self {
        self.clusters.push(options.into());
        self
    }

    /// Sets the largest request that etcd accepts, and so the largest object. etcd's default is 1,572,864 bytes.
    pub fn etcd_request_limit(mut self, bytes: usize) -> Self {
        self.etcd_request_limit = Some(bytes);
        self
    }

    /// Installs the programs if need be, starts the clusters in parallel, and waits until all are ready.
    pub async fn start(self) -> Result<Sandbox, Error> {
        let host = Arc::new(Host::new()?);
        let etcd = Arc::new(Etcd::start(&host, self.etcd_request_limit).await?);
        let clusters = self.clusters.into_iter().map(|options| Cluster::new(&host, &etcd, options));
        let clusters = clusters.collect::<Result<Vec<_>, _>>()?;
        try_join_all(clusters.iter().map(Cluster::restart)).await?;
        Ok(Sandbox { host, etcd, clusters: Mutex::new(clusters) })
    }
}

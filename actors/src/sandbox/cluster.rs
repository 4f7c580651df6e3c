//! One cluster of a sandbox: its credentials, and the faults of its API server.

use std::{path::PathBuf, sync::Arc};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    Access, AuditLog, Relay, audit,
    error::{Cause, Error, cannot},
    etcd::Etcd,
    host::{Host, Server},
    pki::CertificateAuthority,
    port::Port,
    servers::{Servers, option_flags},
};

const ADMINS: &[&str] = &["system:masters"];
const TOKEN_SECONDS: u32 = 365 * 24 * 60 * 60;

/// The description of a [`Cluster`]. A name alone converts to an API server with an audit log and no controllers.
#[derive(Clone, Debug)]
#[must_use]
pub struct ClusterOptions {
    name: String,
    controllers: bool,
    simulates: bool,
    audit: bool,
    release: Option<String>,
    flags: Vec<String>,
}

impl ClusterOptions {
    /// A cluster with this name: 1 to 63 lower-case letters, digits and hyphens.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), controllers: false, simulates: false, audit: true, release: None, flags: Vec::new() }
    }

    /// Also runs `kube-controller-manager`, with two Nodes on which Pods are marked running. No container runs.
    pub fn controllers(mut self) -> Self {
        self.controllers = true;
        self
    }

    /// Like [`controllers`](Self::controllers), and Jobs also finish, and load balancers get an address.
    ///
    /// A Pod that is not restarted for ever ends after a second. It fails if a container's command is `false`, or ends with
    /// `exit 1`. Otherwise it succeeds.
    pub fn simulate(mut self) -> Self {
        self.simulates = true;
        self.controllers()
    }

    /// Runs this release of Kubernetes, such as `1.30.3`, which is installed on first use.
    pub fn kubernetes_version(mut self, version: impl Into<String>) -> Self {
        self.release = Some(version.into());
        self
    }

    /// Gives the API server one more flag, such as `--goaway-chance=0.02`.
    pub fn api_server_flag(mut self, flag: impl Into<String>) -> Self {
        self.flags.push(flag.into());
        self
    }

    /// Keeps no audit log, which saves the server time and disk.
    pub fn without_audit(mut self) -> Self {
        self.audit = false;
        self
    }
}

impl From<&str> for ClusterOptions {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

impl From<String> for ClusterOptions {
    fn from(name: String) -> Self {
        Self::new(name)
    }
}

/// A handle to one cluster of a [`Sandbox`](super::Sandbox). Clones refer to the same cluster.
#[derive(Clone, Debug)]
pub struct Cluster(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    options: ClusterOptions,
    dir: PathBuf,
    credentials: Mutex<Arc<Credentials>>,
    /// `None` while stopped or starting.
    servers: Mutex<Option<Servers>>,
    /// Held during a restart, so that two restarts never compete for the port.
    restarting: tokio::sync::Mutex<()>,
    port: Port,
    etcd: Arc<Etcd>,
    host: Arc<Host>,
}

#[derive(Debug)]
struct Credentials {
    authority: CertificateAuthority,
    admin: Access,
}

impl Credentials {
    fn new(cluster: &str, port: &Port) -> Result<Arc<Self>, Error> {
        let authority = CertificateAuthority::new(cluster)?;
        let admin = Access::new(cluster, port.addr(), &authority, &authority.user("admin", ADMINS)?);
        Ok(Arc::new(Self { authority, admin }))
    }
}

impl Cluster {
    /// A cluster that is not running yet.
    pub(super) fn new(host: &Arc<Host>, etcd: &Arc<Etcd>, options: ClusterOptions) -> Result<Self, Error> {
        let name = &options.name;
        let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        let dir = host.dir().join(name);
        if !(1..=63).contains(&name.len()) || !name.chars().all(allowed) || dir.exists() {
            return Err(Error::ClusterName { name: options.name });
        }
        std::fs::create_dir(&dir).map_err(cannot(format!("create {dir:?}")))?;
        Servers::prepare(&dir)?;
        if options.audit {
            audit::prepare(&dir)?;
        }
        let port = Port::reserve()?;
        Ok(Self(Arc::new(Inner {
            credentials: Mutex::new(Credentials::new(name, &port)?),
            servers: Mutex::new(None),
            restarting: tokio::sync::Mutex::new(()),
            etcd: Arc::clone(etcd),
            host: Arc::clone(host),
            options,
            dir,
            port,
        })))
    }

    /// The cluster's name.
    pub fn name(&self) -> &str {
        &self.0.options.name
    }

    /// Access as the user `admin`, who may do anything.
    pub fn admin(&self) -> Access {
        self.0.credentials.lock().admin.clone()
    }

    /// A file that holds the current kubeconfig of [`admin`](Self::admin).
    pub fn kubeconfig_path(&self) -> PathBuf {
        self.0.dir.join("kubeconfig")
    }

    /// Access by client certificate as any user, in at most 64 groups. RBAC decides what that user may do.
    pub fn user(&self, name: &str, groups: &[&str]) -> Result<Access, Error> {
        let credentials = Arc::clone(&self.0.credentials.lock());
        Ok(Access::new(
            self.name(),
            self.0.port.addr(),
            &credentials.authority,
            &credentials.authority.user(name, groups)?,
        ))
    }

    /// Access by a new token of an existing ServiceAccount. It lasts a year, or until the account is deleted.
    pub async fn service_account(&self, namespace: &str, name: &str) -> Result<Access, Error> {
        let admin = self.admin();
        let client = admin.client()?;
        let issue = async {
            let segment = |text| percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC);
            let path = format!("/api/v1/namespaces/{}/serviceaccounts/{}/token", segment(namespace), segment(name));
            let body = serde_json::to_vec(&json!({"spec": {"expirationSeconds": TOKEN_SECONDS}}))?;
            let request =
                http::Request::post(path).header(http::header::CONTENT_TYPE, "application/json").body(body)?;
            let reply: Value = client.request(request).await?;
            Ok::<_, Cause>(admin.with_token(reply["status"]["token"].as_str().ok_or("the reply holds no token")?))
        };
        issue.await.map_err(cannot(format!("get a token for ServiceAccount {name:?} in {namespace:?}")))
    }

    /// Opens a new relay to the API server. Use it with [`Access::via`].
    pub fn relay(&self) -> Result<Relay, Error> {
        Relay::open(&self.0.host, self.0.port.addr())
    }

    /// A cursor at the present end of the audit log.
    pub fn audit(&self) -> Result<AuditLog, Error> {
        if !self.0.options.audit {
            return Err(Error::NoAuditLog { name: self.name().to_owned() });
        }
        AuditLog::at_end(&self.0.dir)
    }

    /// Suspends the API server's process: connections open, but nothing answers.
    pub fn freeze(&self) -> Result<(), Error> {
        self.signal(Server::freeze)
    }

    /// Lets a frozen API server go on.
    pub fn thaw(&self) -> Result<(), Error> {
        self.signal(Server::thaw)
    }

    /// Kills the cluster's processes: connections are refused. Its data and its port are kept for a restart.
    pub fn stop(&self) -> Result<(), Error> {
        let mut servers = self.0.servers.lock();
        let was_running = servers.take().is_some();
        if was_running && self.0.options.audit { audit::mark_stop(&self.0.dir) } else { Ok(()) }
    }

    /// Stops the cluster if it runs, starts it on the same port with the same data, and waits until it is ready.
    pub async fn restart(&self) -> Result<(), Error> {
        let Inner { options, dir, host, etcd, port, .. } = &*self.0;
        let _restarting = self.0.restarting.lock().await;
        self.stop()?;
        let credentials = Arc::clone(&self.0.credentials.lock());
        credentials.admin.write(self.kubeconfig_path())?;

        let mut flags = option_flags(options.controllers, options.audit);
        flags.extend(etcd.flags(&options.name));
        flags.push(format!("--secure-port={}", port.addr().port()));
        flags.extend_from_slice(&options.flags);
        let release = options.release.as_deref();
        let mut servers = Servers::start(host, dir, &credentials.authority, &credentials.admin, release, flags).await?;
        if options.controllers {
            servers
                .start_controllers(
                    host,
                    release,
                    dir,
                    self.user("system:kube-controller-manager", ADMINS)?,
                    options.simulates,
                )
                .await?;
        }
        *self.0.servers.lock() = Some(servers);
        Ok(())
    }

    /// Restarts with a new certificate authority. Every earlier [`Access`] stops working, so ask for a new `Access`.
    pub async fn restart_with_new_ca(&self) -> Result<(), Error> {
        let credentials = Credentials::new(self.name(), &self.0.port)?;
        *self.0.credentials.lock() = credentials;
        self.restart().await
    }

    fn signal(&self, send: fn(&Server) -> Result<(), Error>) -> Result<(), Error> {
        let servers = self.0.servers.lock();
        send(&servers.as_ref().ok_or_else(|| Error::Stopped { name: self.name().to_owned() })?.api_server)
    }
}

//! An address and credentials, in each form that clients take.

use std::{fmt, io::Write, net::SocketAddr, path::Path};

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::{
    Client, Config,
    config::{AuthInfo, Cluster, Context, Kubeconfig, NamedAuthInfo, NamedCluster, NamedContext},
};

use super::{
    Relay,
    error::{Error, cannot},
    pki::{CertificateAuthority, Identity},
};

/// One user's address and credentials for one cluster. The kubeconfig has only inline data, and one context with the
/// cluster's name.
#[derive(Clone)]
pub struct Access {
    cluster: String,
    addr: SocketAddr,
    ca_der: Vec<u8>,
    ca_pem: String,
    auth: AuthInfo,
}

impl Access {
    pub(super) fn new(cluster: &str, addr: SocketAddr, authority: &CertificateAuthority, identity: &Identity) -> Self {
        let auth = AuthInfo {
            client_certificate_data: Some(BASE64_STANDARD.encode(&identity.certificate)),
            client_key_data: Some(BASE64_STANDARD.encode(&identity.key).into()),
            ..AuthInfo::default()
        };
        Self { cluster: cluster.to_owned(), addr, ca_der: authority.der().to_vec(), ca_pem: authority.pem(), auth }
    }

    /// The same server, with a bearer token in place of these credentials.
    #[must_use]
    pub fn with_token(&self, token: &str) -> Self {
        Self { auth: AuthInfo { token: Some(token.to_owned().into()), ..AuthInfo::default() }, ..self.clone() }
    }

    /// The same credentials, through a relay.
    #[must_use]
    pub fn via(&self, relay: &Relay) -> Self {
        Self { addr: relay.addr(), ..self.clone() }
    }

    /// The server's URL.
    pub fn url(&self) -> String {
        format!("https://{}", self.addr)
    }

    /// The kubeconfig, as a value.
    pub fn kubeconfig(&self) -> Kubeconfig {
        let name = || self.cluster.clone();
        let cluster = Cluster {
            server: Some(self.url()),
            certificate_authority_data: Some(BASE64_STANDARD.encode(&self.ca_pem)),
            ..Cluster::default()
        };
        let context = Context { cluster: name(), user: Some(name()), ..Context::default() };
        Kubeconfig {
            api_version: Some("v1".into()),
            kind: Some("Config".into()),
            clusters: vec![NamedCluster { name: name(), cluster: Some(cluster), ..Default::default() }],
            auth_infos: vec![NamedAuthInfo { name: name(), auth_info: Some(self.auth.clone()), ..Default::default() }],
            contexts: vec![NamedContext { name: name(), context: Some(context), ..Default::default() }],
            current_context: Some(name()),
            ..Kubeconfig::default()
        }
    }

    /// The kubeconfig, as YAML.
    pub fn yaml(&self) -> Result<String, Error> {
        serde_saphyr::to_string(&self.kubeconfig()).map_err(cannot("write a kubeconfig as YAML"))
    }

    /// Atomically replaces `path` with the kubeconfig. Only the file's owner can read the file.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let (path, yaml) = (path.as_ref(), self.yaml()?);
        let write = || -> std::io::Result<()> {
            let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
            file.write_all(yaml.as_bytes())?;
            file.persist(path)?;
            Ok(())
        };
        write().map_err(cannot(format!("write {path:?}")))
    }

    /// A client configuration that ignores the environment's proxy settings.
    pub fn config(&self) -> Result<Config, Error> {
        let mut config = Config::new(self.url().parse::<http::Uri>().map_err(cannot("parse the server's URL"))?);
        config.root_cert = Some(vec![self.ca_der.clone()]);
        config.auth_info = self.auth.clone();
        Ok(config)
    }

    /// A new client. Like any kube client, it must be made inside a tokio runtime, and works only while that runtime
    /// runs.
    pub fn client(&self) -> Result<Client, Error> {
        Client::try_from(self.config()?).map_err(cannot("create a client"))
    }

    /// Succeeds if the port accepts connections. Probes check this first, since kube logs each refused connection as an
    /// error.
    pub(super) async fn listening(&self) -> std::io::Result<()> {
        tokio::net::TcpStream::connect(self.addr).await.map(drop)
    }
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Access").field("cluster", &self.cluster).field("addr", &self.addr).finish_non_exhaustive()
    }
}

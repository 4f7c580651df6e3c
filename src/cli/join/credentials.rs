//! The kubeconfig that the hub keeps for a member.

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::Error;
use super::account::{self, Grant, PATIENCE, POLL};
use crate::cli::output::pem;
use crate::cli::server::Server;

/// A kubeconfig with nothing but an address, an authority and the account's token, all inline.
pub fn kubeconfig(url: &str, context: &kube::Config, grant: &Grant) -> String {
    let authority = match &context.root_cert {
        Some(certificates) => Some(certificates.iter().map(|der| pem(der)).collect::<String>().into_bytes()),
        // The hub does check certificates, so it needs the cluster's own authority.
        None if context.accept_invalid_certs => grant.authority.clone(),
        None => None,
    };
    let mut cluster = json!({"server": url});
    if let Some(authority) = authority {
        cluster["certificate-authority-data"] = BASE64_STANDARD.encode(authority).into();
    }
    if let Some(name) = &context.tls_server_name {
        cluster["tls-server-name"] = json!(name);
    }
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "member", "cluster": cluster}],
        "users": [{"name": "fleetcast", "user": {"token": grant.token}}],
        "contexts": [{"name": "member", "context": {"cluster": "member", "user": "fleetcast"}}],
        "current-context": "member",
    });
    format!("{kubeconfig:#}\n")
}

/// Connects as the hub will, though by this machine's route, and returns the ID of the cluster that answers.
pub async fn check(kubeconfig: &str, context: &kube::Config) -> Result<String, Error> {
    let load = async {
        kube::Config::from_custom_kubeconfig(Kubeconfig::from_yaml(kubeconfig)?, &KubeConfigOptions::default()).await
    };
    let mut config = load.await.map_err(|error| Error::Kubeconfig(error.into()))?;
    if config.cluster_url == context.cluster_url {
        config.proxy_url.clone_from(&context.proxy_url);
    }
    let member = Server::new(config)?;
    let deadline = Instant::now() + PATIENCE / 3;
    loop {
        match account::cluster_id(&member).await {
            // A new account and its binding take a moment to reach every API server.
            Err(Error::Server(error)) if error.is_denial() && Instant::now() < deadline => {
                sleep(POLL).await;
            }
            result => return result,
        }
    }
}

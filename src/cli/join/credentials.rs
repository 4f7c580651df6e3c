//! The kubeconfig that the hub keeps for a member.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use fleetcast_actors::api::{MemberCluster, Reason};
use fleetcast_actors::internal::config_of_context;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::config::Kubeconfig;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::Error;
use super::account::{self, POLL_INTERVAL, Token};
use crate::cli::output::pem;
use crate::cli::server::Server;

/// Where the manager looks in the hub's Secret unless `secretRef.key` is set.
const DEFAULT_KEY: &str = "kubeconfig";
/// How long a cluster may take to accept a new token.
const TOKEN_ACCEPT_TIMEOUT: Duration = Duration::from_secs(10);

/// Whether the member is registered with no proxy, and is not unreachable. A proxy that only the user needs would break that.
pub fn works_without_proxy(current: Option<&MemberCluster>, secret: Option<&Secret>) -> bool {
    let Some(current) = current else { return false };
    let mut conditions = current.status.iter().flat_map(|status| &status.conditions);
    let key = current.spec.secret_ref.key.as_deref().unwrap_or(DEFAULT_KEY);
    let stored = secret.and_then(|secret| secret.data.as_ref()?.get(key));
    stored.is_some_and(|stored| !String::from_utf8_lossy(&stored.0).contains("proxy-url"))
        && !conditions.any(|condition| Reason::of(condition) == Some(Reason::Unreachable))
}

/// A kubeconfig with nothing but an address, an authority, a proxy and the account's token, all inline.
pub fn kubeconfig(url: &str, proxy: Option<&str>, context: &kube::Config, token: &Token) -> String {
    let authority = match &context.root_cert {
        Some(certificates) => Some(certificates.iter().map(|der| pem(der)).collect::<String>().into_bytes()),
        // The user's context skips TLS verification, but the hub does not. So the hub needs the cluster's own
        // authority.
        None if context.accept_invalid_certs => token.authority.clone(),
        None => None,
    };
    let mut cluster = json!({"server": url});
    if let Some(authority) = authority {
        cluster["certificate-authority-data"] = BASE64_STANDARD.encode(authority).into();
    }
    if let Some(name) = &context.tls_server_name {
        cluster["tls-server-name"] = json!(name);
    }
    if let Some(proxy) = proxy {
        cluster["proxy-url"] = json!(proxy);
    }
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "member", "cluster": cluster}],
        "users": [{"name": "fleetcast", "user": {"token": token.value}}],
        "contexts": [{"name": "member", "context": {"cluster": "member", "user": "fleetcast"}}],
        "current-context": "member",
    });
    format!("{kubeconfig:#}\n")
}

/// Connects with the hub's new kubeconfig from this machine, and returns the ID of the cluster that answers.
pub async fn check(kubeconfig: &str) -> Result<String, Error> {
    let kubeconfig = Kubeconfig::from_yaml(kubeconfig).unwrap_or_default();
    let member = Server::new(config_of_context(&kubeconfig, "member").map_err(Error::Kubeconfig)?).await?;
    let deadline = Instant::now() + TOKEN_ACCEPT_TIMEOUT;
    loop {
        match account::cluster_id(&member).await {
            // A new account and its binding take a moment to reach every API server.
            Err(Error::Server(error)) if error.is_denial() && Instant::now() < deadline => {
                sleep(POLL_INTERVAL).await;
            }
            result => return result,
        }
    }
}

/// Puts `kubeconfig` into a Secret's data, and returns the value for `secretRef.key`.
///
/// A changed kubeconfig is stored under a new key. The new key raises the MemberCluster's generation, so an earlier
/// Ready condition is not mistaken for the result of the new kubeconfig. The old key is kept, because the manager uses
/// it until the MemberCluster is updated.
pub fn store(
    data: &mut BTreeMap<String, ByteString>,
    current: Option<&MemberCluster>,
    kubeconfig: String,
) -> Option<String> {
    let kubeconfig = ByteString(kubeconfig.into_bytes());
    let Some(current) = current else {
        *data = [(DEFAULT_KEY.to_owned(), kubeconfig)].into();
        return None;
    };
    let in_use = current.spec.secret_ref.key.as_deref().unwrap_or(DEFAULT_KEY);
    if data.get(in_use) == Some(&kubeconfig) {
        return current.spec.secret_ref.key.clone();
    }
    // Readers of the MemberCluster see the key, so the key is not derived from the content.
    let key = format!("{DEFAULT_KEY}-{}", if in_use.ends_with("-1") { 2 } else { 1 });
    data.retain(|key, _| key == in_use);
    data.insert(key.clone(), kubeconfig);
    Some(key)
}

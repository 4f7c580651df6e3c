//! Runs a kubeconfig's `exec` plugin. kube would run it once for the token and twice more for a certificate, on the
//! calling thread and with no deadline.

use std::{
    io::{self, IsTerminal},
    process::Stdio,
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::config::{ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::process::Command;

use super::{
    ConnectError,
    credentials::{Credential, authorization},
    tls::ClientIdentity,
};

const DEADLINE: Duration = Duration::from_secs(30);
/// A person may have to log in.
const INTERACTIVE_DEADLINE: Duration = Duration::from_secs(600);
/// A token that is about to expire could do so on its way to the server.
const RENEW_EARLIER_BY: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
struct ExecCredential {
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Time>,
}

pub(super) async fn run(plugin: &ExecConfig) -> Result<Credential, ConnectError> {
    let program = plugin.command.as_deref().unwrap_or_default();
    let failed = |problem: String| ConnectError::Plugin { program: program.to_owned(), problem };
    let interactive = plugin.interactive_mode != Some(ExecInteractiveMode::Never) && io::stdin().is_terminal();
    let mut request =
        json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": {"interactive": interactive}});
    if let Some(cluster) = plugin.cluster.as_ref().filter(|_| plugin.provide_cluster_info) {
        request["spec"]["cluster"] = json!(cluster);
    }

    let mut command = Command::new(program);
    command.args(plugin.args.iter().flatten());
    command.envs(plugin.env.iter().flatten().filter_map(|variable| variable.get("name").zip(variable.get("value"))));
    for name in plugin.drop_env.iter().flatten() {
        command.env_remove(name);
    }
    command.env("KUBERNETES_EXEC_INFO", request.to_string()).kill_on_drop(true).stdout(Stdio::piped());
    let child = command.stdin(if interactive { Stdio::inherit() } else { Stdio::null() }).spawn().map_err(|error| {
        let hint = plugin.install_hint.as_ref().map(|hint| format!("; {}", hint.trim())).unwrap_or_default();
        failed(format!("cannot be started ({}){hint}", error.kind()))
    })?;
    // A login in a browser needs no standard input, which may be a pipe.
    let deadline = if io::stderr().is_terminal() { INTERACTIVE_DEADLINE } else { DEADLINE };
    let output = tokio::time::timeout(deadline, child.wait_with_output()).await;
    let output = output.map_err(|_| failed("did not finish in time".to_owned()))?;
    let output = output.map_err(|error| failed(format!("failed ({})", error.kind())))?;
    if !output.status.success() {
        return Err(failed(format!("failed ({})", output.status)));
    }

    let no_credential = || failed("printed no ExecCredential with a token or a client certificate".to_owned());
    let ExecCredential { status } = serde_json::from_slice(&output.stdout).map_err(|_| no_credential())?;
    let token = status.token.as_deref().map(str::trim).filter(|token| !token.is_empty());
    let identity = status.client_certificate_data.zip(status.client_key_data).filter(|(pem, _)| !pem.is_empty());
    if token.is_none() && identity.is_none() {
        return Err(no_credential());
    }
    let early =
        |expires: Timestamp| expires.checked_sub(RENEW_EARLIER_BY).ok().filter(|early| *early > Timestamp::now());
    Ok(Credential {
        authorization: token.map(|token| authorization("Bearer", token)).transpose()?,
        identity: identity
            .map(|(certificate, key)| ClientIdentity::from_pem(certificate.as_bytes(), key.as_bytes()))
            .transpose()?,
        expires: status.expiration_timestamp.map(|Time(expires)| early(expires).unwrap_or(expires)),
    })
}

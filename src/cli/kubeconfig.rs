//! `fleetcast kubeconfig`: a kubeconfig for the search endpoint, with the caller's own hub credentials.

use std::path::{Path, PathBuf};
use std::{fs, io};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fleetcast_actors::api::MemberCluster;
use kube::ResourceExt;
use kube::api::ListParams;
use kube::config::{AuthInfo, Kubeconfig};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

use super::server::Server;
use super::{Outcome, output};
use crate::connection::{self, ConnectionArgs};
use crate::names;
use crate::search::contexts::SearchContext;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Connection(#[from] connection::Error),
    #[error("the context {0:?} has no user whose credentials could be copied")]
    NoUser(String),
    #[error("the context's namespace {0:?} is not a legal name; choose one with --namespace")]
    Namespace(String),
    #[error("cannot read --certificate-authority {}", .0.display())]
    Read(PathBuf, #[source] io::Error),
    #[error("--certificate-authority {} holds no PEM certificate", .0.display())]
    NoCertificate(PathBuf),
}

#[derive(Debug, clap::Args)]
pub struct KubeconfigArgs {
    /// The address of the search endpoint, such as `https://search.example.com:8443`
    #[arg(long, value_name = "URL", value_parser = endpoint)]
    server: String,
    /// The PEM certificates that verify the endpoint's certificate [default: the system's]
    #[arg(long, value_name = "FILE")]
    certificate_authority: Option<PathBuf>,
    /// The name in the endpoint's certificate, if it differs from the host in --server
    #[arg(long, value_name = "NAME")]
    tls_server_name: Option<String>,
    /// Search only this member [default: all]
    #[arg(long, value_name = "MEMBER", value_parser = names::subdomain)]
    cluster: Option<String>,
    /// Also write a context for each member, which takes the right to list MemberClusters
    #[arg(long, conflicts_with = "cluster")]
    all_members: bool,
    /// The namespace on the members that kubectl reads without -n
    #[arg(long, value_name = "NAME", value_parser = names::label)]
    default_namespace: Option<String>,
    #[command(flatten)]
    connection: ConnectionArgs,
}

impl KubeconfigArgs {
    pub async fn run(&self) -> Outcome {
        let hub = self.connection.cluster.kubeconfig()?.ok_or(connection::Error::NoKubeconfig)?;
        let mut members = Vec::new();
        if self.all_members {
            let server = Server::new(self.connection.config()?).await?;
            members.extend(
                server.objects::<MemberCluster>().list(ListParams::default()).await?.iter().map(ResourceExt::name_any),
            );
        }
        Ok(output::print_yaml(&[self.kubeconfig(&hub, &members)?])?)
    }

    fn kubeconfig(&self, hub: &Kubeconfig, members: &[String]) -> Result<Value, Error> {
        let chosen = self.connection.cluster.context_name(hub)?;
        let context = hub.contexts.iter().find(|named| named.name == chosen);
        let context = context.and_then(|named| named.context.clone()).unwrap_or_default();
        let user = hub.auth_infos.iter().find(|user| Some(&user.name) == context.user.as_ref());
        let user = user.and_then(|user| user.auth_info.clone()).ok_or(Error::NoUser(chosen))?;
        let hub_namespace = self.connection.namespace.clone().or(context.namespace).filter(|name| !name.is_empty());
        let hub_namespace = hub_namespace.unwrap_or_else(|| "default".to_owned());
        names::label(&hub_namespace).map_err(|_| Error::Namespace(hub_namespace.clone()))?;

        let mut cluster = json!({"server": self.server});
        if let Some(path) = &self.certificate_authority {
            cluster["certificate-authority-data"] = STANDARD.encode(certificates(path)?).into();
        }
        if let Some(server_name) = &self.tls_server_name {
            cluster["tls-server-name"] = json!(server_name);
        }
        let contexts = self
            .cluster
            .as_ref()
            .map_or_else(|| SearchContext::all(members), |member| vec![SearchContext::Member(member)]);
        let name = contexts.first().map(|first| first.name(&hub_namespace));
        let mut context = json!({"user": name});
        if let Some(namespace) = &self.default_namespace {
            context["namespace"] = json!(namespace);
        }
        let mut kubeconfig = search_contexts(&contexts, &hub_namespace, &cluster, &context);
        kubeconfig["current-context"] = json!(name);
        kubeconfig["users"] = json!([{"name": name, "user": with_absolute_paths(user)}]);
        Ok(kubeconfig)
    }
}

/// A kubeconfig without users. `cluster` and `context` have what all the contexts share, such as the endpoint's address.
pub fn search_contexts(wanted: &[SearchContext], hub_namespace: &str, cluster: &Value, context: &Value) -> Value {
    let (mut clusters, mut contexts) = (Vec::new(), Vec::new());
    for wanted in wanted {
        let (name, mut cluster, mut context) = (wanted.name(hub_namespace), cluster.clone(), context.clone());
        cluster["server"] =
            format!("{}{}", cluster["server"].as_str().unwrap_or_default(), wanted.path(hub_namespace)).into();
        context["cluster"] = json!(name);
        clusters.push(json!({"name": name, "cluster": cluster}));
        contexts.push(json!({"name": name, "context": context}));
    }
    json!({"apiVersion": "v1", "kind": "Config", "clusters": clusters, "contexts": contexts})
}

fn endpoint(text: &str) -> Result<String, String> {
    if text.contains("/fleets/") {
        Err("leave out /fleets/...: --namespace gives that".into())
    } else {
        names::https_url(text)
    }
}

/// Reads only the certificates from a PEM file, because the file may also hold a private key.
fn certificates(path: &Path) -> Result<String, Error> {
    let bytes = fs::read(path).map_err(|error| Error::Read(path.into(), error))?;
    let (text, _, _) = encoding_rs::UTF_8.decode(&bytes);
    let mut pem = String::new();
    for certificate in CertificateDer::pem_slice_iter(text.as_bytes()) {
        let certificate = certificate.map_err(|_| Error::NoCertificate(path.into()))?;
        pem += &output::pem(&certificate);
    }
    if pem.is_empty() { Err(Error::NoCertificate(path.into())) } else { Ok(pem) }
}

/// Relative paths are resolved against the kubeconfig's folder, and the new kubeconfig is saved in another folder.
fn with_absolute_paths(mut user: AuthInfo) -> AuthInfo {
    let command = user.exec.as_mut().and_then(|exec| exec.command.as_mut()).filter(|command| command.contains('/'));
    let files = [user.client_certificate.as_mut(), user.client_key.as_mut(), user.token_file.as_mut(), command];
    for file in files.into_iter().flatten() {
        if let Ok(absolute) = std::path::absolute(&*file) {
            *file = absolute.to_string_lossy().into_owned();
        }
    }
    user
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct CommandLine {
        #[command(flatten)]
        args: KubeconfigArgs,
    }

    fn kubeconfig(flags: &[&str]) -> Result<Value, Error> {
        let hub = json!({
            "current-context": "hub",
            "contexts": [{"name": "hub", "context": {"cluster": "hub", "user": "me", "namespace": "fleet"}}],
            "users": [{"name": "other", "user": {"token": "no"}}, {"name": "me", "user": {"tokenFile": "token"}}],
        });
        let line = CommandLine::parse_from(["kubeconfig", "--server=https://localhost:8443/"].iter().chain(flags));
        line.args.kubeconfig(&serde_json::from_value(hub).unwrap(), &[])
    }

    #[test]
    fn the_kubeconfig_has_the_hub_namespace_in_its_path_and_only_the_chosen_user() {
        let server = |flags| kubeconfig(flags).unwrap()["clusters"][0]["cluster"]["server"].clone();
        assert_eq!(server(&[]), "https://localhost:8443/fleets/fleet");
        assert_eq!(server(&["-n", "x", "--cluster", "east"]), "https://localhost:8443/fleets/x/clusters/east");
        let token_file = std::env::current_dir().unwrap().join("token");
        assert_eq!(
            kubeconfig(&[]).unwrap()["users"],
            json!([{"name": "fleetcast/fleet", "user": {"tokenFile": token_file}}])
        );
    }

    #[test]
    fn a_key_in_the_authority_file_is_not_copied() {
        let pair = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, pair.signing_key.serialize_pem()).unwrap();
        assert!(matches!(certificates(file.path()), Err(Error::NoCertificate(_))));
        fs::write(&file, format!("\u{feff}{}{}", pair.cert.pem(), pair.signing_key.serialize_pem())).unwrap();
        assert_eq!(certificates(file.path()).unwrap(), pair.cert.pem());
    }

    #[test]
    fn credentials_are_never_pointed_at_plain_http() {
        for url in ["http://localhost", "localhost:8443", "https://", "https://a?b", "https://a/fleets/x"] {
            assert!(endpoint(url).is_err(), "{url}");
        }
    }
}

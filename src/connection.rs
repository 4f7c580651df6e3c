//! Finding a cluster the way kubectl does.

use std::path::{Path, PathBuf};

use fleetcast_actors::internal::{ConnectError, config_of_context};
use kube::config::{InClusterError, Kubeconfig, KubeconfigError};

use crate::names;

/// Why no cluster could be chosen.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no kubeconfig found; pass --kubeconfig, set KUBECONFIG, or try `fleetcast sandbox`")]
    NoKubeconfig,
    #[error("cannot read the kubeconfig {}: {reason}", path.display())]
    Read { path: PathBuf, reason: String },
    #[error("the kubeconfig has no current context; choose one with --context (it has {known})")]
    NoCurrentContext { known: String },
    #[error("the kubeconfig has no context {name:?} (it has {known})")]
    UnknownContext { name: String, known: String },
    #[error("cannot use the context {name:?}")]
    Context {
        name: String,
        #[source]
        source: ConnectError,
    },
    #[error("cannot use this Pod's service account")]
    InCluster(#[source] InClusterError),
}

/// The flags that choose a cluster.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct ClusterArgs {
    /// The hub's kubeconfig [default: $KUBECONFIG, ~/.kube/config, or the Pod's service account]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context of the hub [default: the current one]
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
}

/// The flags that choose a cluster and a namespace.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct ConnectionArgs {
    #[command(flatten)]
    pub cluster: ClusterArgs,
    /// The hub namespace [default: the context's]
    #[arg(short, long, value_name = "NAME", value_parser = names::label)]
    pub namespace: Option<String>,
}

impl ConnectionArgs {
    /// The settings for a client, with the chosen namespace as `default_namespace`.
    pub fn config(&self) -> Result<kube::Config, Error> {
        let mut config = self.cluster.config()?;
        if let Some(namespace) = &self.namespace {
            config.default_namespace.clone_from(namespace);
        }
        Ok(config)
    }
}

impl ClusterArgs {
    /// The settings for a client. In a Pod with no kubeconfig, the client uses the Pod's service account.
    pub fn config(&self) -> Result<kube::Config, Error> {
        let Some(kubeconfig) = self.kubeconfig()? else {
            let in_pod = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
            if in_pod && self.context.is_none() {
                return kube::Config::incluster().map_err(Error::InCluster);
            }
            return Err(Error::NoKubeconfig);
        };
        let name = self.context_name(&kubeconfig)?;
        config_of_context(&kubeconfig, &name).map_err(|source| Error::Context { name, source })
    }

    /// The `proxy-url` in the context's own cluster, and never a proxy from the environment.
    pub fn proxy_url(&self) -> Option<String> {
        let kubeconfig = self.kubeconfig().ok()??;
        let name = self.context_name(&kubeconfig).ok()?;
        let context = kubeconfig.contexts.into_iter().find(|named| named.name == name)?.context?;
        let cluster = kubeconfig.clusters.into_iter().find(|named| named.name == context.cluster)?.cluster?;
        cluster.proxy_url.filter(|url| !url.is_empty())
    }

    /// Merges the chosen kubeconfig files. Returns `None` if there is no file.
    pub fn kubeconfig(&self) -> Result<Option<Kubeconfig>, Error> {
        let paths = self.kubeconfig.clone().map_or_else(default_paths, |path| vec![path]);
        let mut merged: Option<Kubeconfig> = None;
        for path in paths {
            let mut next = Kubeconfig::read_from(&path).map_err(|error| read_error(&path, &error))?;
            // kubectl writes an empty `current-context` to mean "none". A later file may then set the context.
            next.current_context.take_if(|name| name.is_empty());
            let combined = merged.unwrap_or_default().merge(next);
            merged = Some(combined.map_err(|error| read_error(&path, &error))?);
        }
        Ok(merged)
    }

    /// The name of the chosen context. Fails unless `kubeconfig` has that context.
    pub fn context_name(&self, kubeconfig: &Kubeconfig) -> Result<String, Error> {
        let names: Vec<&str> = kubeconfig.contexts.iter().map(|context| context.name.as_str()).collect();
        let known = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
        match self.context.clone().or_else(|| kubeconfig.current_context.clone()) {
            Some(name) if names.contains(&name.as_str()) => Ok(name),
            Some(name) => Err(Error::UnknownContext { name, known }),
            None => Err(Error::NoCurrentContext { known }),
        }
    }
}

/// The files that kubectl would read. As in kubectl, missing files are skipped.
fn default_paths() -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = match std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => std::env::split_paths(&list).collect(),
        None => std::env::home_dir().map(|home| home.join(".kube").join("config")).into_iter().collect(),
    };
    paths.retain(|path| path.exists());
    paths
}

fn read_error(path: &Path, error: &KubeconfigError) -> Error {
    let reason = match error {
        KubeconfigError::ReadConfig(cause, _) => cause.to_string(),
        // The lines after the first quote the file, which holds credentials.
        other => other.to_string().lines().next().unwrap_or_default().to_owned(),
    };
    Error::Read { path: path.to_owned(), reason }
}

//! Which hub the manager serves.

use std::path::PathBuf;
use std::time::Duration;

use fleetcast_actors::internal::{FleetRole, kube_client};
use fleetcast_actors::{HubConfig, InterpreterFolderError, KarmadaHub, NativeHub};

/// Why the flags do not go together, or do not fit the hub.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("--namespace needs --api=native, since one leader serves all of Karmada's Works; remove it")]
    Namespaces,
    #[error("--search-addr needs --api=native, since it reads Fleetcast's own resources; keep karmada-search")]
    Search,
    #[error("--karmada-interpreters needs --api=karmada")]
    Interpreters,
    #[error("{0}")]
    TooOld(String),
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Api {
    /// Fleetcast's own resources
    Native,
    /// The Works and Push Clusters of a Karmada installation
    Karmada,
}

/// The flags that choose the hub's resources.
#[derive(Debug, clap::Args)]
pub struct HubArgs {
    /// Which resources the hub has
    #[arg(long, value_enum, default_value = "native")]
    api: Api,
    /// With --api=karmada, a folder with the interpreter customizations that are bundled with Karmada
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    karmada_interpreters: Option<PathBuf>,
}

impl HubArgs {
    pub fn check(&self, namespaces: &[String], has_search: bool) -> Result<(), Error> {
        match self.api {
            Api::Native if self.karmada_interpreters.is_some() => Err(Error::Interpreters),
            Api::Karmada if !namespaces.is_empty() => Err(Error::Namespaces),
            Api::Karmada if has_search => Err(Error::Search),
            _ => Ok(()),
        }
    }

    /// Ends only if the hub says that it cannot serve Fleetcast's resources. The hub may be down when the manager starts.
    pub async fn until_found_too_old(&self, config: kube::Config) -> Error {
        const RETRY: Duration = Duration::from_secs(10);
        let ask = async || kube_client(config.clone()).await.ok()?.apiserver_version().await.ok();
        if matches!(self.api, Api::Native) {
            let version = loop {
                match tokio::time::timeout(RETRY, ask()).await {
                    Ok(Some(version)) => break version,
                    _ => tokio::time::sleep(RETRY).await,
                }
            };
            if let Some(why) = FleetRole::Hub.why_too_old(&version.git_version) {
                return Error::TooOld(why);
            }
        }
        std::future::pending().await
    }

    /// Returns `native`, or a Karmada hub if `--api=karmada` is given.
    pub fn choose(&self, native: NativeHub, config: &kube::Config) -> Result<HubConfig, InterpreterFolderError> {
        Ok(match (self.api, &self.karmada_interpreters) {
            (Api::Native, _) => native.into(),
            (Api::Karmada, None) => KarmadaHub::new(config.clone()).into(),
            (Api::Karmada, Some(folder)) => KarmadaHub::new(config.clone()).bundled_interpreters(folder)?.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_of_the_other_api_are_refused() {
        let args = |api| HubArgs { api, karmada_interpreters: Some("rules".into()) };
        assert_eq!(args(Api::Karmada).check(&[], false), Ok(()));
        assert_eq!(args(Api::Karmada).check(&["a".into()], false), Err(Error::Namespaces));
        assert_eq!(args(Api::Karmada).check(&[], true), Err(Error::Search));
        assert_eq!(args(Api::Native).check(&[], true), Err(Error::Interpreters));
    }
}

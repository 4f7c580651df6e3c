//! Which hub the manager serves.

use std::time::Duration;

use fleetcast_actors::internal::{FleetRole, kube_client};
use fleetcast_actors::{HubConfig, KarmadaHub, NativeHub};

use crate::names;

/// Why the flags do not go together, or do not fit the hub.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("--namespace needs --api=native, since one leader serves all of Karmada's Works; remove it")]
    Namespaces,
    #[error("--search-addr needs --api=native, since it reads Fleetcast's own resources; keep karmada-search")]
    Search,
    #[error("--ignore-retain-rules needs --api=karmada")]
    RetainRules,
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
    /// With --api=karmada, update these kinds although their retain rules are not run
    #[arg(long, value_name = "KIND.GROUP", value_parser = kind, value_delimiter = ',')]
    ignore_retain_rules: Vec<String>,
}

fn kind(text: &str) -> Result<String, String> {
    if text.starts_with(|first: char| first.is_ascii_uppercase()) && names::subdomain(&text.to_lowercase()).is_ok() {
        return Ok(text.to_owned());
    }
    Err("use a kind and its group, such as Rollout.argoproj.io or Service".to_owned())
}

impl HubArgs {
    pub fn check(&self, namespaces: &[String], has_search: bool) -> Result<(), Error> {
        match self.api {
            Api::Native if !self.ignore_retain_rules.is_empty() => Err(Error::RetainRules),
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
    pub fn choose(&self, native: NativeHub, config: &kube::Config) -> HubConfig {
        match self.api {
            Api::Native => native.into(),
            Api::Karmada => KarmadaHub::new(config.clone()).ignore_retain_rules(&self.ignore_retain_rules).into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_of_the_other_api_are_refused() {
        let args = |api| HubArgs { api, ignore_retain_rules: vec![kind("Rollout.argoproj.io").unwrap()] };
        assert_eq!(args(Api::Karmada).check(&[], false), Ok(()));
        assert_eq!(args(Api::Karmada).check(&["a".into()], false), Err(Error::Namespaces));
        assert_eq!(args(Api::Karmada).check(&[], true), Err(Error::Search));
        assert_eq!(args(Api::Native).check(&[], true), Err(Error::RetainRules));
        assert!(kind("rollouts.argoproj.io").is_err() && kind("Rollout.argoproj.io/v1").is_err());
    }
}

//! The contexts of a kubeconfig file as members.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use futures::{Stream, StreamExt, stream};

use super::{MemberProvider, MemberUpdate};
use crate::{
    api::names::is_dns_subdomain,
    client::config_of_context,
    hub::in_process::{InProcessError, LONGEST_NAME, MemberConfig, read_trusted_kubeconfig},
    object::identity::digest,
};

const READ_EVERY: Duration = Duration::from_secs(5);
/// The most characters of a context's name that go into a changed name.
const LONGEST_STEM: usize = 54;

/// Each context's member name, and its settings or why it cannot be used.
type Contexts = BTreeMap<String, Result<MemberConfig, String>>;

/// Makes each context of a kubeconfig file a member. You must trust the file, since it may run plugins.
///
/// The file is read again every 5 seconds. While it cannot be read, the members stay as they are.
pub struct KubeconfigContexts {
    path: PathBuf,
    first: Contexts,
}

impl KubeconfigContexts {
    /// Fails if the file cannot be read, or has no context.
    pub async fn open(path: impl Into<PathBuf>) -> Result<Self, InProcessError> {
        let path = path.into();
        Ok(Self { first: read(path.clone()).await?, path })
    }
}

async fn read(path: PathBuf) -> Result<Contexts, InProcessError> {
    let read = move || {
        let kubeconfig = read_trusted_kubeconfig(&path)?;
        if kubeconfig.contexts.is_empty() {
            return Err(InProcessError::Kubeconfig(format!("{} has no context", path.display())));
        }
        let config_of = |name| config_of_context(&kubeconfig, name).map(Into::into).map_err(|error| error.to_string());
        Ok(kubeconfig.contexts.iter().map(|context| (member_name(&context.name), config_of(&context.name))).collect())
    };
    tokio::task::spawn_blocking(read).await.map_err(|error| InProcessError::Kubeconfig(error.to_string()))?
}

/// A context may have any name, such as `admin@prod`. A changed name ends in a digest, so that no two names become equal.
fn member_name(context: &str) -> String {
    if context.len() <= LONGEST_NAME && is_dns_subdomain(context) {
        return context.to_owned();
    }
    let words = context.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let stem = words.collect::<Vec<_>>().join("-").to_ascii_lowercase();
    // The end is kept, since it names the cluster in the contexts that cloud providers write.
    let name = format!("{}-{}", &stem[stem.len().saturating_sub(LONGEST_STEM)..], &digest(context)[..8]);
    name.trim_start_matches('-').to_owned()
}

/// What each member was last reported with: the fingerprint of its settings, or why it cannot be used.
#[derive(Default)]
struct Reported(BTreeMap<String, Result<u64, String>>);

impl Reported {
    fn updates_to(&mut self, contexts: Contexts) -> Vec<MemberUpdate> {
        let (mut before, mut updates) = (std::mem::take(&mut self.0), Vec::new());
        for (name, config) in contexts {
            let state = config.as_ref().map(MemberConfig::fingerprint).map_err(String::clone);
            if before.remove(&name).as_ref() != Some(&state) {
                updates.push(MemberUpdate::set_or_remove(&name, config));
            }
            self.0.insert(name, state);
        }
        updates.extend(before.into_keys().map(MemberUpdate::Remove));
        updates
    }
}

impl MemberProvider for KubeconfigContexts {
    fn updates(self) -> impl Stream<Item = MemberUpdate> + Send + 'static {
        let later = stream::repeat(self.path).filter_map(async |path| {
            tokio::time::sleep(READ_EVERY).await;
            read(path).await.inspect_err(|error| tracing::warn!(error = error.to_string(), "keeping the members")).ok()
        });
        let mut reported = Reported::default();
        stream::iter([self.first]).chain(later).flat_map(move |contexts| stream::iter(reported.updates_to(contexts)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn only_a_context_that_has_changed_is_reported_again() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut reported = Reported::default();
        let mut updates_with = async |profile: &str| {
            let env =
                [("PROFILE", profile), ("REGION", "west")].map(|(name, value)| json!({"name": name, "value": value}));
            let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "login", "env": env});
            let kubeconfig = json!({
                "clusters": [{"name": "east", "cluster": {"server": "https://127.0.0.1:1"}}],
                "users": [{"name": "me", "user": {"exec": exec}}],
                "contexts": [{"name": "east", "context": {"cluster": "east", "user": "me"}}],
            });
            std::fs::write(&file, kubeconfig.to_string()).unwrap();
            let updates = reported.updates_to(read(file.path().into()).await.unwrap());
            updates.iter().filter(|update| matches!(update, MemberUpdate::Set(..))).count()
        };
        assert_eq!(updates_with("dev").await, 1);
        for _ in 0..20 {
            assert_eq!(updates_with("dev").await, 0);
        }
        assert_eq!(updates_with("prod").await, 1);
    }

    #[test]
    fn every_context_gets_a_valid_name_of_its_own() {
        let long = format!("arn:aws:eks:eu-west-1:{}:cluster/prod", "1".repeat(300));
        let contexts = ["east", "kind-a.b", "admin@prod", "admin_prod", "Admin-Prod", "生产", "", &long];
        let names = contexts.map(member_name);
        assert_eq!(names[..2], contexts[..2]);
        assert!(names[2].starts_with("admin-prod-") && names[7].contains("-cluster-prod-"), "{names:?}");
        assert!(names.iter().all(|name| is_dns_subdomain(name) && name.len() <= 63), "{names:?}");
        assert_eq!(std::collections::BTreeSet::from(names).len(), contexts.len());
    }
}

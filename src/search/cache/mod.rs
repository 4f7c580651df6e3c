//! The cached objects of each registered kind, by hub namespace. The registry controller writes the cache, and requests
//! read it.

pub mod change_log;
pub mod crd;
pub mod gaps;
mod index;
pub mod key;
pub mod kind;
pub mod scope;
pub mod version;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use self::kind::KindCache;
use crate::search::api_error::ApiError;
use crate::search::kind_name::KindName;

/// How long a request waits for a manager that has only just started.
const START_WAIT: Duration = Duration::from_secs(3);

pub type Kinds = BTreeMap<KindName, Arc<KindCache>>;

#[derive(Default)]
pub struct CacheContents {
    pub kinds_by_namespace: BTreeMap<String, Kinds>,
    /// The hub namespaces that have a registry, even if the registry selects nothing.
    pub with_registries: BTreeSet<String>,
    /// The hub namespaces whose registries have not been listed yet, each with the reason. The key `None` means all
    /// namespaces.
    pub unlisted: BTreeMap<Option<String>, String>,
}

impl CacheContents {
    fn why_unlisted(&self, hub_namespace: &str) -> Option<&String> {
        self.unlisted.get(&None).or_else(|| self.unlisted.get(&Some(hub_namespace.to_owned())))
    }
}

pub struct SearchCache(pub watch::Receiver<CacheContents>);

impl SearchCache {
    pub async fn kinds(&self, hub_namespace: &str) -> Result<Kinds, ApiError> {
        let mut contents = self.0.clone();
        let listed = contents.wait_for(|contents| contents.why_unlisted(hub_namespace).is_none());
        tokio::time::timeout(START_WAIT, listed).await.ok();
        let contents = contents.borrow();
        match contents.why_unlisted(hub_namespace) {
            Some(why) => Err(ApiError::unavailable(format!("search is not ready: {why}"))),
            None => Ok(contents.kinds_by_namespace.get(hub_namespace).cloned().unwrap_or_default()),
        }
    }
}

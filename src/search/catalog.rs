//! What is registered in each hub namespace. The registry controller writes it, and requests read it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::kind::{Kind, KindName};
use super::refusal::Refusal;
use super::route::Objects;

/// How long a request waits for a manager that has only just started.
const START_WAIT: Duration = Duration::from_secs(3);

pub type Kinds = BTreeMap<KindName, Arc<Kind>>;

#[derive(Default)]
pub struct Contents {
    pub fleets: BTreeMap<String, Kinds>,
    /// The hub namespaces that have a registry, even one that selects nothing.
    pub with_registries: BTreeSet<String>,
    /// The hub namespaces whose registries are not known yet, and why. `None` is all of them.
    pub unknown: BTreeMap<Option<String>, String>,
}

impl Contents {
    fn why_unknown(&self, fleet: &str) -> Option<&String> {
        self.unknown.iter().find(|(scope, _)| scope.as_deref().is_none_or(|it| it == fleet)).map(|(_, why)| why)
    }
}

pub struct Catalog(pub watch::Receiver<Contents>);

impl Catalog {
    pub async fn kinds(&self, fleet: &str) -> Result<Kinds, Refusal> {
        let mut contents = self.0.clone();
        let known = contents.wait_for(|contents| contents.why_unknown(fleet).is_none());
        drop(tokio::time::timeout(START_WAIT, known).await);
        let contents = contents.borrow();
        match contents.why_unknown(fleet) {
            Some(why) => Err(Refusal::unavailable(format!("search is not ready: {why}"))),
            None => Ok(contents.fleets.get(fleet).cloned().unwrap_or_default()),
        }
    }

    /// The kind that a path names.
    pub async fn find(&self, fleet: &str, objects: &Objects) -> Result<Arc<Kind>, Refusal> {
        let mut kinds = self.kinds(fleet).await?;
        kinds.retain(|name, _| name.group == objects.group && name.version == objects.version);
        let find = || kinds.values().find(|kind| kind.resource().is_some_and(|it| it.plural == objects.plural));
        if find().is_none() {
            futures::future::join_all(kinds.values().map(|kind| kind.resolved())).await;
        }
        if let Some(kind) = find() {
            return Ok(kind.clone());
        }
        let resource = objects.resource();
        // Only a member can say what a kind's plural is, so "not yet known" must not pass for "not registered".
        if kinds.values().any(|kind| kind.resource().is_none() && kind.awaits_a_member()) {
            let message =
                format!("{resource} may be registered, but no member has answered: see the registry's status");
            return Err(Refusal::unavailable(message));
        }
        let message =
            format!("{resource} are not searchable: no ResourceRegistry in {fleet:?} selects a member with them");
        // After any 404, kubectl asks for the Namespace, and would report a second 404 as "namespace not found".
        let code =
            if objects.is_one_namespace_object() { http::StatusCode::FORBIDDEN } else { http::StatusCode::NOT_FOUND };
        Err(Refusal::new(code, message))
    }
}

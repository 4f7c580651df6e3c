//! A mistake on the hub must not empty the fleet. When a hub namespace or one of our CRDs is being deleted, what is in
//! it is let go without touching any member.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use tokio::sync::Notify;

use super::Native;
use crate::{
    api::FINALIZER,
    client::{Call, RequestError, Resource},
    hub_api::ResourceMeta,
    object::identity::{Key, Kind},
};

/// Most deletions are over before this.
const ROUND: Duration = Duration::from_secs(3);

impl Native {
    /// Asks the server, since a cache could still be behind the deletion that it would explain.
    pub(super) async fn is_torn_down(&self, resource: &Resource, namespace: &str) -> Result<bool, RequestError> {
        if self
            .server
            .is_deleting(Resource::known("", "v1", "Namespace", "namespaces", false).object("", namespace))
            .await?
        {
            return Ok(true);
        }
        if self.scopes.iter().any(String::is_empty) {
            return self.server.is_deleting(resource.definition()).await;
        }
        // A namespaced manager may not read CRDs. A server says that one is terminating after it has decoded what to
        // create, and before it validates that.
        let object = serde_json::json!({
            "apiVersion": resource.api_version(), "kind": resource.kind.name(), "metadata": {"generateName": "trial-"},
        });
        let trial = Call::post(resource.collection(namespace), &object).query("dryRun", "All");
        match self.server.leaderless_writer().connection.call(trial).await {
            Err(error) if error.refusal().is_some_and(|refusal| refusal.mentions("definition is terminating")) => {
                Ok(true)
            }
            Err(error) if !matches!(error.code(), Some(400 | 422)) => Err(error),
            _ => Ok(false),
        }
    }
}

type Held<'a> = (&'a Resource, ResourceMeta);

/// Releases what is torn down, whoever leads: a terminating namespace cannot hold a Lease, so nobody may.
pub(super) struct FinalizerSweeper<'a> {
    hub: &'a Native,
    /// The deleted objects that we still hold.
    held: RefCell<BTreeMap<(Kind, Key), Held<'a>>>,
    wake: Notify,
}

impl<'a> FinalizerSweeper<'a> {
    pub fn new(hub: &'a Native) -> Self {
        Self { hub, held: RefCell::default(), wake: Notify::new() }
    }

    pub fn note(&self, resource: &'a Resource, meta: &ResourceMeta) {
        if meta.deleting && meta.has_finalizer {
            let meta = ResourceMeta { status: None, ..meta.clone() };
            self.held.borrow_mut().insert((resource.kind.clone(), meta.key.clone()), (resource, meta));
            self.wake.notify_one();
        } else {
            self.forget(resource, &meta.key);
        }
    }

    pub fn forget(&self, resource: &Resource, key: &Key) {
        self.held.borrow_mut().remove(&(resource.kind.clone(), key.clone()));
    }

    pub async fn run(&self) {
        loop {
            if self.held.borrow().is_empty() {
                self.wake.notified().await;
            }
            tokio::time::sleep(ROUND).await;
            let held: Vec<_> = self.held.borrow().values().cloned().collect();
            let mut verdicts = HashMap::new();
            for (resource, meta) in &held {
                let namespace = meta.key.namespace();
                // The leader's Work actors ask for themselves.
                if resource.kind == self.hub.works.kind && self.hub.runtime.leadership.fence(namespace).is_open() {
                    continue;
                }
                let torn_down = match verdicts.get(&(&resource.kind, namespace)) {
                    Some(verdict) => *verdict,
                    None => self.hub.is_torn_down(resource, namespace).await.unwrap_or(false),
                };
                verdicts.insert((&resource.kind, namespace), torn_down);
                if torn_down
                    && let Err(error) = self.hub.server.leaderless_writer().release(resource, meta, FINALIZER).await
                {
                    tracing::debug!(object = meta.key.to_string(), error = error.to_string(), "cannot let go");
                }
            }
        }
    }
}

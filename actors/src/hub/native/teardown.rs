//! A mistake on the hub must not empty the fleet. If a hub namespace or one of our CRDs is being deleted, that is a
//! teardown. The finalizers of the affected resources are then removed, and no member is touched.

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

/// The time between two sweeps. Most ordinary deletions finish sooner, and so cost no request here.
const SWEEP_EVERY: Duration = Duration::from_secs(3);

impl Native {
    /// Whether the namespace, or the CRD of `resource`, is being deleted.
    ///
    /// This asks the server. A cache could show the deletion of a Work before it shows the teardown that caused it.
    pub(super) async fn is_torn_down(&self, resource: &Resource, namespace: &str) -> Result<bool, RequestError> {
        let namespaces = Resource::known("", "v1", "Namespace", "namespaces", false);
        if self.server.is_deleting(namespaces.object_path("", namespace)).await? {
            return Ok(true);
        }
        if self.namespaces.iter().any(String::is_empty) {
            return self.server.is_deleting(resource.crd_path()).await;
        }
        // A namespaced manager may not read CRDs, so it tries a create as a dry run. The server reports a terminating
        // CRD after decoding the object and before validating it, so an invalid object is enough.
        let object = serde_json::json!({
            "apiVersion": resource.api_version(), "kind": resource.kind.name(), "metadata": {"generateName": "trial-"},
        });
        let dry_run = Call::post(resource.collection_path(namespace), &object).query("dryRun", "All");
        match self.server.leaderless_writer().connection.call(dry_run).await {
            Err(error) if error.api_error().is_some_and(|refusal| refusal.mentions("definition is terminating")) => {
                Ok(true)
            }
            Err(error) if !matches!(error.code(), Some(400 | 422)) => Err(error),
            _ => Ok(false),
        }
    }
}

/// A resource that is being deleted, and still has our finalizer.
#[derive(Clone)]
struct Terminating<'a> {
    resource: &'a Resource,
    meta: ResourceMeta,
}

/// Removes our finalizer from the resources of a teardown. Every manager does this, whether or not it leads, because a
/// terminating namespace cannot hold a Lease and so may have no leader.
pub(super) struct FinalizerSweeper<'a> {
    hub: &'a Native,
    terminating: RefCell<BTreeMap<(Kind, Key), Terminating<'a>>>,
    wake: Notify,
}

impl<'a> FinalizerSweeper<'a> {
    pub fn new(hub: &'a Native) -> Self {
        Self { hub, terminating: RefCell::default(), wake: Notify::new() }
    }

    pub fn note(&self, resource: &'a Resource, meta: &ResourceMeta) {
        if meta.deleting && meta.has_finalizer {
            let meta = ResourceMeta { status: None, ..meta.clone() };
            self.terminating
                .borrow_mut()
                .insert((resource.kind.clone(), meta.key.clone()), Terminating { resource, meta });
            self.wake.notify_one();
        } else {
            self.forget(resource, &meta.key);
        }
    }

    pub fn forget(&self, resource: &Resource, key: &Key) {
        self.terminating.borrow_mut().remove(&(resource.kind.clone(), key.clone()));
    }

    pub async fn run(&self) {
        loop {
            if self.terminating.borrow().is_empty() {
                self.wake.notified().await;
            }
            tokio::time::sleep(SWEEP_EVERY).await;
            let terminating: Vec<_> = self.terminating.borrow().values().cloned().collect();
            let mut answers = HashMap::new();
            for Terminating { resource, meta } in &terminating {
                let namespace = meta.key.namespace();
                // On the leader, each Work actor checks for a teardown by itself.
                if resource.kind == self.hub.works.kind && self.hub.runtime.leadership.fence(namespace).is_open() {
                    continue;
                }
                let torn_down = match answers.get(&(&resource.kind, namespace)) {
                    Some(answer) => *answer,
                    None => self.hub.is_torn_down(resource, namespace).await.unwrap_or(false),
                };
                answers.insert((&resource.kind, namespace), torn_down);
                if torn_down
                    && let Err(error) =
                        self.hub.server.leaderless_writer().remove_finalizer(resource, meta, FINALIZER).await
                {
                    tracing::debug!(
                        object = meta.key.to_string(),
                        error = error.to_string(),
                        "cannot remove the finalizer"
                    );
                }
            }
        }
    }
}

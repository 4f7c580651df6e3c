//! Marks the Leases that an earlier manager has left, if this runtime serves the hub without leader election.
//!
//! The command line takes a Lease that has lapsed to mean that no manager is running, unless the Lease has this mark.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    time::Duration,
};

use serde_json::Value;

use super::Native;
use crate::{
    api::{LEASE_NAME, annotations::NO_ELECTION},
    client::{Call, RequestError, Resource},
    object::pointer,
};

/// Longer than a leader's time between two renewals, each of which removes the mark.
const CHECK_AGAIN_AFTER: Duration = Duration::from_secs(15);

impl Native {
    /// Runs until the runtime stops. A namespace costs no request once its Lease is absent or has kept the mark.
    pub(super) async fn mark_unused_leases(&self) {
        let hub_cache = &self.runtime.hub_cache;
        let Some(mut changes) = hub_cache.subscribe_to_changes().filter(|_| !self.runtime.leadership.is_shared())
        else {
            return;
        };
        let mut is_settled = BTreeMap::<String, bool>::new();
        loop {
            let namespaces = hub_cache.namespaces();
            is_settled.retain(|namespace, _| namespaces.contains(namespace));
            for namespace in namespaces {
                if let Entry::Vacant(entry) = is_settled.entry(namespace) {
                    let outcome = self.mark_lease(entry.key()).await;
                    entry.insert(outcome.unwrap_or_else(|error| error.code() == Some(403)));
                }
            }
            tokio::select! {
                changed = changes.changed() => if changed.is_err() { return },
                () = tokio::time::sleep(CHECK_AGAIN_AFTER), if is_settled.values().any(|is_settled| !is_settled) => {
                    is_settled.retain(|_, is_settled| *is_settled);
                }
            }
        }
    }

    /// Returns true if there was nothing to do.
    async fn mark_lease(&self, namespace: &str) -> Result<bool, RequestError> {
        let path =
            Resource::known("coordination.k8s.io", "v1", "Lease", "leases", true).object_path(namespace, LEASE_NAME);
        let Some(reply) = self.server.connection.find(Call::get(path.clone())).await? else { return Ok(true) };
        let mut lease: Value = serde_json::from_slice(&reply)?;
        if pointer::annotation(&lease, NO_ELECTION).is_some() {
            return Ok(true);
        }
        pointer::annotate(&mut lease, NO_ELECTION, "true");
        self.server.writer(namespace).connection.call(Call::put(path, &lease)).await.map(|_| false)
    }
}

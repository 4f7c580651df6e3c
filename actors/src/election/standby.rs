//! One watch of all Leases, for a manager that stands by in many namespaces.
//!
//! The watch only saves requests. A Lease is always read before it is taken, and is polled again once the watch has shown
//! no renewal for a third of the Lease's duration. So a broken or forbidden watch does not delay the takeover of a Lease
//! that expires. A watch that stalls silently can delay the takeover of a released Lease by that third.

use std::{collections::HashMap, pin::pin, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client, ResourceExt, runtime::watcher};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::runtime::error_chain;

/// With fewer Leases, polling costs the server little.
const WATCHED_FROM: usize = 20;
const RETRY_AFTER: Duration = Duration::from_secs(15);
/// A manager whose roles are for single namespaces may not watch them all.
const RETRY_IF_FORBIDDEN: Duration = Duration::from_secs(600);

/// The Leases that other managers hold, by namespace.
#[derive(Default)]
pub(super) struct OthersLeases(Mutex<HashMap<String, watch::Sender<Option<Lease>>>>);

impl OthersLeases {
    /// Gives each later version of the namespace's Lease, or `None` if it is deleted, while the watch runs.
    pub fn follow(&self, namespace: &str) -> watch::Receiver<Option<Lease>> {
        self.0.lock().entry(namespace.to_owned()).or_default().subscribe()
    }

    pub fn forget(&self, namespace: &str) {
        self.0.lock().remove(namespace);
    }

    /// Runs for ever. `period` is how often to decide whether to watch.
    pub async fn watch_while_many(&self, client: &Client, lease_name: &str, period: Duration) {
        let wait_until = async |are_many: bool| {
            while (self.0.lock().len() >= WATCHED_FROM) != are_many {
                tokio::time::sleep(period).await;
            }
        };
        loop {
            wait_until(true).await;
            tokio::select! {
                () = self.watch(client, lease_name) => {}
                () = wait_until(false) => {}
            }
        }
    }

    /// Returns some time after an error, because a watch that resumed then would replay old renewals.
    async fn watch(&self, client: &Client, lease_name: &str) {
        let config = watcher::Config::default().fields(&format!("metadata.name={lease_name}"));
        let mut events = pin!(watcher(Api::<Lease>::all(client.clone()), config));
        while let Some(event) = events.next().await {
            let (namespace, lease) = match event {
                Ok(watcher::Event::Apply(lease)) => (lease.namespace(), Some(lease)),
                Ok(watcher::Event::Delete(lease)) => (lease.namespace(), None),
                Ok(_) => continue,
                Err(error) => {
                    tracing::debug!(error = error_chain(&error), "cannot watch the Leases, so they are polled");
                    let is_forbidden = matches!(error, watcher::Error::InitialListFailed(kube::Error::Api(status)) if status.code == 403);
                    tokio::time::sleep(if is_forbidden { RETRY_IF_FORBIDDEN } else { RETRY_AFTER }).await;
                    return;
                }
            };
            if let Some(follower) = self.0.lock().get(&namespace.unwrap_or_default()) {
                follower.send_replace(lease);
            }
        }
    }
}

//! Writes the registries' statuses. This runs beside the controller's loop, so that a slow hub does not delay updates
//! to the cache.

use std::collections::BTreeMap;
use std::time::Duration;

use fleetcast_actors::Fleet;
use fleetcast_actors::api::{ResourceRegistry, ResourceRegistryStatus};
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::runtime::watcher::DefaultBackoff;
use kube::{Api, Client};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::source::RegistryName;
use crate::messages::error_chain;

const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
const WRITE_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct StatusWrite {
    pub name: RegistryName,
    /// The resourceVersion of the registry that `status` was computed from.
    pub resource_version: String,
    pub status: ResourceRegistryStatus,
}

#[derive(Default)]
struct WriteState {
    /// A resourceVersion that is known to be outdated. The next write waits until the controller has seen a newer
    /// version.
    superseded: Option<String>,
    retry_at: Option<Instant>,
    backoff: DefaultBackoff,
}

/// `due` holds every write that is needed. The controller sends the list again after each reconcile, which also
/// triggers retries.
pub async fn run(hub: Client, fleet: Fleet, mut due: watch::Receiver<Vec<StatusWrite>>) {
    let mut states = BTreeMap::<RegistryName, WriteState>::new();
    while due.changed().await.is_ok() {
        let writes = due.borrow_and_update().clone();
        let mut earlier = std::mem::take(&mut states);
        let mut wrote = false;
        for write in writes {
            let state = states.entry(write.name.clone()).or_insert(earlier.remove(&write.name).unwrap_or_default());
            if state.superseded.as_ref() == Some(&write.resource_version)
                || state.retry_at.is_some_and(|time| time > Instant::now())
                || !fleet.leads(&write.name.0)
            {
                continue;
            }
            wrote = true;
            match send(&hub, &write).await {
                Ok(()) => *state = WriteState { superseded: Some(write.resource_version), ..WriteState::default() },
                Err(cause) => {
                    let (namespace, name) = write.name;
                    tracing::warn!(namespace, name, cause, "cannot write the status of a ResourceRegistry");
                    state.retry_at = state.backoff.next().map(|delay| Instant::now() + delay);
                }
            }
        }
        if wrote {
            sleep(WRITE_INTERVAL).await;
        }
    }
}

async fn send(
    hub: &Client,
    StatusWrite { name: (namespace, name), resource_version, status }: &StatusWrite,
) -> Result<(), String> {
    let resource = ApiResource::erase::<ResourceRegistry>(&());
    let api = Api::<DynamicObject>::namespaced_with(hub.clone(), namespace, &resource);
    let patch = Patch::Merge(serde_json::json!({"metadata": {"resourceVersion": resource_version}, "status": status}));
    let params = PatchParams { field_manager: Some("fleetcast".into()), ..PatchParams::default() };
    match timeout(WRITE_TIMEOUT, api.patch_status(name, &params, &patch)).await {
        Ok(Ok(_)) => Ok(()),
        Ok(Err(kube::Error::Api(status))) if status.is_conflict() || status.is_not_found() => Ok(()),
        Ok(Err(error)) => Err(error_chain(&error)),
        Err(elapsed) => Err(elapsed.to_string()),
    }
}

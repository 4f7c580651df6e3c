//! Writes statuses, apart from the controller, so that a slow hub does not hold up what is served.

use std::collections::BTreeMap;
use std::time::Duration;

use fleetcast_actors::Fleet;
use fleetcast_actors::api::{ResourceRegistry, ResourceRegistryStatus};
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::runtime::watcher::DefaultBackoff;
use kube::{Api, Client};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::source::Name;
use crate::messages::error_chain;

const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Write {
    pub name: Name,
    /// Of the registry that `status` was worked out from.
    pub resource_version: String,
    pub status: ResourceRegistryStatus,
}

#[derive(Default)]
struct Attempt {
    /// A version that the hub has left behind. Another write waits until the controller has seen a newer one.
    superseded: Option<String>,
    retry_at: Option<Instant>,
    backoff: DefaultBackoff,
}

/// `due` holds every write that is needed, and is sent again after each pass, which is what brings a retry.
pub async fn run(hub: Client, fleet: Fleet, mut due: watch::Receiver<Vec<Write>>) {
    let mut attempts = BTreeMap::<Name, Attempt>::new();
    while due.changed().await.is_ok() {
        let writes = due.borrow_and_update().clone();
        let mut earlier = std::mem::take(&mut attempts);
        let mut wrote = false;
        for write in writes {
            let attempt = attempts.entry(write.name.clone()).or_insert(earlier.remove(&write.name).unwrap_or_default());
            if attempt.superseded.as_ref() == Some(&write.resource_version)
                || attempt.retry_at.is_some_and(|time| time > Instant::now())
                || !fleet.leads(&write.name.0)
            {
                continue;
            }
            wrote = true;
            match send(&hub, &write).await {
                Ok(()) => *attempt = Attempt { superseded: Some(write.resource_version), ..Attempt::default() },
                Err(cause) => {
                    let (namespace, name) = write.name;
                    tracing::warn!(namespace, name, cause, "cannot write the status of a ResourceRegistry");
                    attempt.retry_at = attempt.backoff.next().map(|delay| Instant::now() + delay);
                }
            }
        }
        if wrote {
            sleep(PAUSE).await;
        }
    }
}

async fn send(hub: &Client, Write { name: (namespace, name), resource_version, status }: &Write) -> Result<(), String> {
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

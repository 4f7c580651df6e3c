//! Lists and watches the ResourceRegistries on the hub.

use std::time::Duration;

use fleetcast_actors::api::ResourceRegistry;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::utils::Backoff;
use kube::runtime::watcher::{self, DefaultBackoff, Event};
use kube::{Api, Client};
use serde::Deserialize;

use super::plan::Registry;
use crate::messages::error_chain;

const LIST_TIMEOUT: Duration = Duration::from_secs(30);
/// The timeout of a watch. It is short because a silent connection is noticed only when the timeout expires.
const WATCH_SECONDS: u32 = 25;

/// The namespace and name of a registry.
pub type RegistryName = (String, String);

/// The `Option<String>` is the hub namespace that is watched. `None` means all namespaces.
pub enum RegistryEvent {
    Listed(Option<String>, Vec<(RegistryName, Registry)>),
    Applied(RegistryName, Registry),
    Deleted(RegistryName),
    Failed(Option<String>, String),
}

pub fn updates(hub: Client, scope: Option<String>) -> impl Stream<Item = RegistryEvent> {
    // Watch untyped objects, so that an undecodable registry does not fail the whole list.
    let resource = ApiResource::erase::<ResourceRegistry>(&());
    let api = match &scope {
        Some(namespace) => Api::namespaced_with(hub, namespace, &resource),
        None => Api::all_with(hub, &resource),
    };
    let watch =
        RegistryWatch { events: start(&api), api, scope, listing: None, failed: false, backoff: Default::default() };
    futures::stream::unfold(watch, async |mut watch| Some((watch.next().await, watch)))
}

type Events = BoxStream<'static, watcher::Result<Event<DynamicObject>>>;

fn start(api: &Api<DynamicObject>) -> Events {
    watcher::watcher(api.clone(), watcher::Config::default().timeout(WATCH_SECONDS)).boxed()
}

struct RegistryWatch {
    api: Api<DynamicObject>,
    scope: Option<String>,
    events: Events,
    listing: Option<Vec<(RegistryName, Registry)>>,
    failed: bool,
    /// Only a watch event resets the backoff, because lists can succeed while every watch fails.
    backoff: DefaultBackoff,
}

impl RegistryWatch {
    async fn next(&mut self) -> RegistryEvent {
        if std::mem::take(&mut self.failed) {
            tokio::time::sleep(self.backoff.next().unwrap_or(LIST_TIMEOUT)).await;
            // Start a new watcher. After the hub is restored, kube's watcher would retry an unknown resourceVersion
            // forever.
            self.events = start(&self.api);
            self.listing = None;
        }
        loop {
            let limit = if self.listing.is_some() { LIST_TIMEOUT } else { Duration::MAX };
            let event = match tokio::time::timeout(limit, self.events.next()).await {
                Ok(Some(Ok(event))) => event,
                Ok(Some(Err(error))) => return self.fail(&error_chain(&error)),
                Ok(None) | Err(_) => return self.fail("the hub did not answer"),
            };
            match event {
                Event::Init => self.listing = Some(Vec::new()),
                Event::InitApply(object) => self.listing.get_or_insert_default().push(decode(object)),
                Event::InitDone => {
                    return RegistryEvent::Listed(self.scope.clone(), self.listing.take().unwrap_or_default());
                }
                Event::Delete(object) => return RegistryEvent::Deleted(decode(object).0),
                Event::Apply(object) => {
                    self.backoff.reset();
                    let (name, registry) = decode(object);
                    return RegistryEvent::Applied(name, registry);
                }
            }
        }
    }

    fn fail(&mut self, cause: &str) -> RegistryEvent {
        let why =
            "the manager cannot watch ResourceRegistries: it needs their CRD, and the rights to list and watch them";
        tracing::warn!(namespace = self.scope.as_deref(), cause, "{why}");
        self.failed = true;
        RegistryEvent::Failed(self.scope.clone(), why.to_owned())
    }
}

fn decode(DynamicObject { metadata, data, .. }: DynamicObject) -> (RegistryName, Registry) {
    let registry = Registry {
        generation: metadata.generation.unwrap_or_default(),
        resource_version: metadata.resource_version.unwrap_or_default(),
        spec: Deserialize::deserialize(&data["spec"]).map_err(|error| error.to_string()),
        status: Deserialize::deserialize(&data["status"]).ok(),
    };
    ((metadata.namespace.unwrap_or_default(), metadata.name.unwrap_or_default()), registry)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_registry_with_an_undecodable_spec_keeps_its_name_and_status() {
        let object = serde_json::json!({
            "metadata": {"namespace": "fleet", "name": "odd"},
            "spec": {"clusterSelector": {}, "resourceSelectors": 7},
            "status": {"observedGeneration": 3},
        });
        let (name, registry) = decode(serde_json::from_value(object).unwrap());
        assert_eq!(name, ("fleet".into(), "odd".into()));
        assert!(registry.spec.unwrap_err().contains("invalid type"));
        assert_eq!(registry.status.unwrap().observed_generation, 3);
    }
}

//! Lists and watches one resource on the hub.

use std::collections::HashSet;

use kube::core::Selector;
use tokio::time::Instant;

use crate::{
    client::{Connection, ListWatch, ListWatchEvent, Resource},
    context::{Bundles, HubCache},
    object::{identity::Key, metadata::Metadata},
};

/// One version of an object.
#[derive(Clone, Copy)]
pub(super) struct Watched<'a> {
    pub json: &'a str,
    /// When the list began that had this version, or after which it came.
    pub list_began: Instant,
}

pub(super) enum WatchEvent<'a> {
    Present(Key, Metadata, Watched<'a>),
    /// The object was deleted with this metadata, or else a new list does not have it.
    Gone(Key, Option<Metadata>),
    /// A list is complete.
    Listed,
}

enum ListState {
    Open,
    Ended,
    /// The resource does not exist, or may not be read.
    Denied,
}

pub(super) struct Watch<'a> {
    pub connection: &'a Connection,
    pub resource: &'a Resource,
    /// "" means all namespaces.
    pub namespace: &'a str,
    pub metadata_only: bool,
    pub labels: Selector,
}

impl Watch<'_> {
    /// Runs for ever. `known` has the keys that the receiver holds from an earlier run, in any namespace. Each such key
    /// in this watch's namespace is reported as gone if the first list lacks it.
    pub async fn run(self, known: impl IntoIterator<Item = Key>, receive: impl FnMut(WatchEvent)) {
        self.run_reporting(known, receive, |_| {}).await;
    }

    /// Like [`Self::run`], for Works or WorkSets. This also tells the hub cache when a list begins and ends.
    pub async fn run_for_bundles(
        self,
        hub_cache: &HubCache,
        bundles: Bundles,
        known: impl IntoIterator<Item = Key>,
        receive: impl FnMut(WatchEvent),
    ) {
        let namespace = self.namespace;
        let on_list_state = |list: ListState| match list {
            ListState::Open => hub_cache.begin_list(namespace, bundles),
            // If the WorkSet CRD is missing or may not be read, the manager runs no WorkSets, and nothing waits for
            // their list. The list of Works must still succeed.
            ListState::Denied if bundles == Bundles::Works => {}
            ListState::Ended | ListState::Denied => hub_cache.end_list(namespace, bundles),
        };
        self.run_reporting(known, receive, on_list_state).await;
    }

    async fn run_reporting(
        self,
        known: impl IntoIterator<Item = Key>,
        mut receive: impl FnMut(WatchEvent),
        on_list_state: impl Fn(ListState),
    ) {
        let mut list_watch = ListWatch::new(self.resource, self.namespace).labels(&self.labels);
        if self.metadata_only {
            list_watch = list_watch.metadata_only();
        }
        let is_watched = |key: &Key| self.namespace.is_empty() || key.namespace() == self.namespace;
        let mut present: HashSet<Key> = known.into_iter().filter(is_watched).collect();
        let mut unconfirmed = HashSet::new();
        let mut list_began = Instant::now();
        let mut report = |change: ListWatchEvent| match change {
            ListWatchEvent::ListBegan => {
                list_began = Instant::now();
                on_list_state(ListState::Open);
                unconfirmed.extend(present.drain());
            }
            ListWatchEvent::ListEnded { .. } => {
                for key in std::mem::take(&mut unconfirmed) {
                    receive(WatchEvent::Gone(key, None));
                }
                on_list_state(ListState::Ended);
                receive(WatchEvent::Listed);
            }
            ListWatchEvent::Watching => {}
            ListWatchEvent::Applied(metadata, json) => {
                let known = present.get(metadata.key()).cloned().or_else(|| unconfirmed.take(metadata.key()));
                let key = known.unwrap_or_else(|| Key::parse(metadata.key()));
                present.insert(key.clone());
                receive(WatchEvent::Present(key, metadata, Watched { json, list_began }));
            }
            ListWatchEvent::Deleted(metadata) => {
                present.remove(metadata.key());
                receive(WatchEvent::Gone(Key::parse(metadata.key()), Some(metadata)));
            }
        };
        loop {
            if let Err(error) = list_watch.run(self.connection, &mut report).await {
                if matches!(error.code(), Some(403 | 404)) {
                    on_list_state(ListState::Denied);
                }
                let fix = match error.code() {
                    Some(404) => Some(
                        "install its CRD; for Fleetcast's own, run `fleetcast crds | kubectl apply --server-side -f -`",
                    ),
                    Some(401 | 403) => {
                        Some("grant the manager get, list and watch on it, as the chart of this release does")
                    }
                    _ => None,
                };
                let (resource, namespace) = (&self.resource.info.plural, self.namespace);
                tracing::warn!(resource, namespace, error = error.to_string(), fix, "cannot watch the hub");
            }
            tokio::time::sleep(list_watch.next_delay()).await;
        }
    }
}

//! Follows one resource on the hub.

use std::collections::HashSet;

use crate::{
    client::{Change, Connection, ListWatch, Resource},
    context::{Bundles, HubCache},
    object::{identity::Key, metadata::Metadata},
};

pub(super) enum WatchEvent<'a> {
    Present(Key, Metadata, &'a str),
    /// It was deleted, or a list no longer has it.
    Gone(Key),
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
    /// Empty for all.
    pub namespace: &'a str,
    pub metadata_only: bool,
}

impl Watch<'_> {
    /// Runs for ever. `known` are the keys that the receiver holds from an earlier run, in any namespace.
    pub async fn run(self, known: impl IntoIterator<Item = Key>, receive: impl FnMut(WatchEvent)) {
        self.run_reporting(known, receive, |_| {}).await;
    }

    /// Like [`Self::run`], for Works or WorkSets. It also keeps the directory informed of whether a list is open.
    pub async fn run_for_bundles(
        self,
        (hub_cache, bundles): (&HubCache, Bundles),
        known: impl IntoIterator<Item = Key>,
        receive: impl FnMut(WatchEvent),
    ) {
        let namespace = self.namespace;
        let note = |list: ListState| match list {
            ListState::Open => hub_cache.begin_list(namespace, bundles),
            // A manager without the CRD of WorkSets, or without the right to read them, runs none.
            ListState::Denied if bundles == Bundles::Works => {}
            ListState::Ended | ListState::Denied => hub_cache.end_list(namespace, bundles),
        };
        self.run_reporting(known, receive, note).await;
    }

    async fn run_reporting(
        self,
        known: impl IntoIterator<Item = Key>,
        mut receive: impl FnMut(WatchEvent),
        note: impl Fn(ListState),
    ) {
        let mut list_watch = ListWatch::new(self.resource.collection(self.namespace));
        if self.metadata_only {
            list_watch = list_watch.metadata_only();
        }
        let in_scope = |key: &Key| self.namespace.is_empty() || key.namespace() == self.namespace;
        let mut present: HashSet<Key> = known.into_iter().filter(in_scope).collect();
        let mut unconfirmed = HashSet::new();
        let mut report = |change: Change| match change {
            Change::ListBegan => {
                note(ListState::Open);
                unconfirmed.extend(present.drain());
            }
            Change::ListEnded { .. } => {
                std::mem::take(&mut unconfirmed).into_iter().for_each(|key| receive(WatchEvent::Gone(key)));
                note(ListState::Ended);
                receive(WatchEvent::Listed);
            }
            Change::Watching => {}
            Change::Applied(metadata, json) => {
                let known = present.get(metadata.key()).cloned().or_else(|| unconfirmed.take(metadata.key()));
                let key = known.unwrap_or_else(|| Key::parse(metadata.key()));
                present.insert(key.clone());
                receive(WatchEvent::Present(key, metadata, json));
            }
            Change::Deleted(metadata) => {
                present.remove(metadata.key());
                receive(WatchEvent::Gone(Key::parse(metadata.key())));
            }
        };
        loop {
            if let Err(error) = list_watch.follow(self.connection, &mut report).await {
                if matches!(error.code(), Some(403 | 404)) {
                    note(ListState::Denied);
                }
                let fix = match error.code() {
                    Some(404) => Some(
                        "install its CRD; for Fleetcast's own, run `fleetcast crds | kubectl apply --server-side -f -`",
                    ),
                    Some(401 | 403) => Some("grant the manager list and watch on it"),
                    _ => None,
                };
                let (resource, namespace) = (&self.resource.info.plural, self.namespace);
                tracing::warn!(resource, namespace, error = error.to_string(), fix, "cannot watch the hub");
            }
            tokio::time::sleep(list_watch.pause()).await;
        }
    }
}

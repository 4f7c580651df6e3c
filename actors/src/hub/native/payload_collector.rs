//! Deletes the payload Secrets that `fleetcast apply` made, once no Work, WorkSet or revision names them.
//!
//! A Secret that nothing names may still be needed, because `apply` or a restore may be about to create its Work. So a
//! Secret is deleted only once its Work is known to have existed, or the `apply` that created it has ended.
//!
//! The deletion cannot race with a new use. `apply` never reuses a Secret that its Work has stopped naming, and the
//! deletion has a precondition on the resourceVersion that was checked.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use serde::Deserialize;
use tokio::{sync::Notify, time::Instant};

use super::Native;
use crate::{
    api::{
        ManifestsSource, PAYLOAD_LABEL,
        annotations::{COLLECT, COLLECT_LATER},
    },
    client::{Call, RequestError, Resource},
    object::{identity::Key, metadata::Metadata},
};

/// Long enough for a write of a Work to finish, if that write began while the payload was still named.
const GRACE: Duration = Duration::from_secs(5);
/// An `apply` that has not written its Work after this time never will.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);
/// The longest time from when `apply` reads the hub's clock until the hub creates the payload, including clock skew.
const CREATION_DELAY: Duration = Duration::from_secs(120);
/// The time until a payload that could not be deleted is checked again.
const RECHECK: Duration = Duration::from_secs(60);
const TICK: Duration = Duration::from_secs(1);
const PAGE_SIZE: &str = "100";

/// One version of a labelled Secret.
struct Payload {
    uid: String,
    resource_version: String,
    /// How long the payload may be unused before it is deleted. With `None`, the payload waits until a Work has named
    /// it.
    max_unused: Option<Duration>,
    unused_since: Instant,
    not_before: Instant,
}

impl Payload {
    fn new(metadata: &Metadata, now: Instant) -> Self {
        let max_unused = match metadata.annotation(COLLECT).as_deref() {
            Some(uid) if uid == metadata.uid() => Some(GRACE),
            Some(COLLECT_LATER) => Some(ABANDONED_AFTER),
            Some(time) if was_created_at(metadata, time) => Some(ABANDONED_AFTER),
            _ => None,
        };
        let (uid, resource_version) = (metadata.uid().to_owned(), metadata.resource_version().to_owned());
        Self { uid, resource_version, max_unused, unused_since: now, not_before: now }
    }

    fn note_use(&mut self, now: Instant) {
        self.max_unused = Some(GRACE);
        self.unused_since = now;
    }

    fn is_due(&self, now: Instant) -> bool {
        now >= self.not_before && self.max_unused.is_some_and(|max_unused| now >= self.unused_since + max_unused)
    }
}

/// False for a Secret that was restored from a backup, since the hub gives that Secret a new `creationTimestamp`.
fn was_created_at(metadata: &Metadata, time: &str) -> bool {
    let created = metadata.to_value()["creationTimestamp"].as_str().and_then(|created| created.parse().ok());
    let times = Option::<Timestamp>::zip(created, time.parse::<Timestamp>().ok());
    times.is_some_and(|(created, time)| created.duration_since(time).unsigned_abs() <= CREATION_DELAY)
}

pub(super) struct PayloadCollector<'a> {
    hub: &'a Native,
    payloads: RefCell<BTreeMap<Key, Payload>>,
    arrived: Notify,
}

impl<'a> PayloadCollector<'a> {
    pub fn new(hub: &'a Native) -> Self {
        Self { hub, payloads: RefCell::default(), arrived: Notify::new() }
    }

    /// Handles a watch event for any Secret. `metadata` is `None` if the Secret was deleted.
    pub fn on_change(&self, secret: &Key, metadata: Option<&Metadata>) {
        let mut payloads = self.payloads.borrow_mut();
        let Some(metadata) = metadata.filter(|metadata| metadata.labels().contains_key(PAYLOAD_LABEL)) else {
            payloads.remove(secret);
            return;
        };
        if payloads.get(secret).is_none_or(|known| known.resource_version != metadata.resource_version()) {
            payloads.insert(secret.clone(), Payload::new(metadata, Instant::now()));
            self.arrived.notify_one();
        }
    }

    /// Notes that a Work or WorkSet names these Secrets. The next tick could miss a brief use.
    pub fn on_use(&self, secrets: &[Key]) {
        let mut payloads = self.payloads.borrow_mut();
        for secret in secrets {
            if let Some(payload) = payloads.get_mut(secret) {
                payload.note_use(Instant::now());
            }
        }
    }

    /// Runs for ever. `is_named` answers from the cache, which saves asking the hub about a payload that is clearly in
    /// use.
    pub async fn run(&self, is_named: impl Fn(&Key) -> bool) {
        loop {
            if self.payloads.borrow().is_empty() {
                self.arrived.notified().await;
            }
            tokio::time::sleep(TICK).await;
            for (namespace, due) in self.take_due(&is_named) {
                if let Err(error) = self.collect(&namespace, due).await {
                    let fix = (error.code() == Some(403))
                        .then_some("grant the manager delete on Secrets, and list on ControllerRevisions");
                    tracing::warn!(namespace, error = error.to_string(), fix, "cannot delete unused payloads");
                }
            }
        }
    }

    /// The payloads that seem unused, each with the request that deletes it. They are grouped by namespace, and only
    /// from the namespaces that this process leads.
    fn take_due(&self, is_named: impl Fn(&Key) -> bool) -> BTreeMap<String, Vec<(Key, Call)>> {
        let (now, secrets) = (Instant::now(), Resource::of::<Secret>(true));
        let mut due = BTreeMap::<_, Vec<_>>::new();
        for (key, payload) in self.payloads.borrow_mut().iter_mut() {
            if is_named(key) {
                payload.note_use(now);
                payload.not_before = now;
            } else if payload.is_due(now) && self.hub.runtime.leadership.fence(key.namespace()).is_open() {
                payload.not_before = now + RECHECK;
                let path = secrets.object_path(key.namespace(), key.name());
                let delete = Call::delete_version(path, &payload.uid, &payload.resource_version);
                due.entry(key.namespace().to_owned()).or_default().push((key.clone(), delete));
            }
        }
        due
    }

    async fn collect(&self, namespace: &str, mut due: Vec<(Key, Call)>) -> Result<(), RequestError> {
        // A reference to a payload moves from a WorkSet to its revisions and its Works. Reading the sets first cannot miss
        // a reference that is moving.
        for resource in [&self.hub.work_sets, &self.hub.works] {
            let named = self.named_by(resource, namespace).await?;
            due.retain(|(key, _)| !named.contains(key.name()));
            if due.is_empty() {
                return Ok(());
            }
        }
        let revisions = self.hub.list_revisions(namespace, None).await?;
        let records = Vec::from_iter(revisions.into_iter().filter_map(|revision| revision.record));
        due.retain(|(key, _)| !records.iter().any(|record| record.names_payload(key.name())));
        let connection = self.hub.server.writer(namespace).connection;
        for (key, delete) in due {
            match connection.find(delete).await {
                Err(error) if error.code() != Some(409) => return Err(error),
                // The Secret has changed since it was checked.
                Err(_) => {}
                Ok(_) => tracing::info!(secret = key.to_string(), "deleted an unused payload"),
            }
        }
        Ok(())
    }

    /// Asks the server which Secrets the resources name at this moment. A watch could be behind.
    async fn named_by(&self, resource: &Resource, namespace: &str) -> Result<HashSet<String>, RequestError> {
        let (mut named, mut next_page) = (HashSet::new(), String::new());
        loop {
            let call =
                Call::get(resource.collection_path(namespace)).query("limit", PAGE_SIZE).query("continue", &next_page);
            let page: Page = self.hub.server.connection.decode(call).await?;
            let specs = page
                .items
                .into_iter()
                .map(|item| item.spec.template.map_or(item.spec.manifests_from, |template| template.manifests_from));
            named.extend(specs.flatten().map(|source| source.secret_ref.name));
            next_page = page.metadata.continue_.unwrap_or_default();
            if next_page.is_empty() {
                return Ok(named);
            }
        }
    }
}

#[derive(Deserialize)]
struct Page {
    metadata: kube::core::ListMeta,
    items: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    spec: PayloadReferences,
}

/// The fields of a Work's or WorkSet's spec that name payloads.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PayloadReferences {
    manifests_from: Vec<ManifestsSource>,
    template: Option<Box<PayloadReferences>>,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn payload(collect: &str, now: Instant) -> Payload {
        let object = json!({"metadata": {
            "name": "a", "uid": "mine", "resourceVersion": "1", "creationTimestamp": "2026-01-01T12:00:00Z",
            "annotations": {COLLECT: collect},
        }});
        Payload::new(&Metadata::decode(&object.to_string()).unwrap(), now)
    }

    #[test]
    fn a_payload_waits_for_as_long_as_its_work_may_still_come() {
        let now = Instant::now();
        for (collect, expected) in [
            ("2026-01-01T11:59:30Z", [false, false, true]),
            ("2026-01-01T12:00:01Z", [false, false, true]),
            ("2026-01-01T11:55:00Z", [false; 3]),
            ("mine", [false, true, true]),
            (COLLECT_LATER, [false, false, true]),
            ("restored", [false; 3]),
        ] {
            let due = [TICK, GRACE, ABANDONED_AFTER * 100].map(|later| payload(collect, now).is_due(now + later));
            assert_eq!(due, expected, "{collect}");
        }
    }

    #[test]
    fn a_restored_payload_goes_after_it_has_been_used() {
        let now = Instant::now();
        let mut restored = payload("restored", now);
        restored.note_use(now + ABANDONED_AFTER);
        assert_eq!([TICK, GRACE].map(|later| restored.is_due(now + ABANDONED_AFTER + later)), [false, true]);
    }
}

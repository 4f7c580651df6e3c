//! Deletes the payload Secrets that `fleetcast apply` made, once no Work or WorkSet names them.
//!
//! That nothing names a Secret does not yet make it garbage: its Work may be on its way, from `apply` or from a backup.
//! So it goes only when it is known that its Work has been there, or that the `apply` which created it has ended.
//! `apply` never uses a Secret again that its Work has stopped naming, and the deletion is for the version that was judged.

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

/// Outlasts a write of a Work that was decided on while the payload was still named.
const GRACE: Duration = Duration::from_secs(5);
/// After this, an `apply` that has not written its Work never will.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);
/// The most time between `apply` reading the hub's clock and the hub creating the payload, with clock skew.
const CREATION_DELAY: Duration = Duration::from_secs(120);
/// Before the hub is asked again about a payload that could not go.
const RECHECK: Duration = Duration::from_secs(60);
const TICK: Duration = Duration::from_secs(1);
const PAGE_SIZE: &str = "100";

/// One version of a labelled Secret.
struct Payload {
    uid: String,
    resource_version: String,
    /// How long it may go unused. Without a limit, it waits for its Work.
    patience: Option<Duration>,
    unused_since: Instant,
    not_before: Instant,
}

impl Payload {
    fn new(metadata: &Metadata, now: Instant) -> Self {
        let patience = match metadata.annotation(COLLECT).as_deref() {
            Some(uid) if uid == metadata.uid() => Some(GRACE),
            Some(COLLECT_LATER) => Some(ABANDONED_AFTER),
            Some(time) if was_created_at(metadata, time) => Some(ABANDONED_AFTER),
            _ => None,
        };
        let (uid, resource_version) = (metadata.uid().to_owned(), metadata.resource_version().to_owned());
        Self { uid, resource_version, patience, unused_since: now, not_before: now }
    }

    fn note_use(&mut self, now: Instant) {
        (self.patience, self.unused_since) = (Some(GRACE), now);
    }

    fn is_due(&self, now: Instant) -> bool {
        now >= self.not_before && self.patience.is_some_and(|patience| now >= self.unused_since + patience)
    }
}

/// False for a copy that was restored from a backup, since the hub gives that a new `creationTimestamp`.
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

    /// Notes that a Secret, of any sort, has this metadata now, or is gone.
    pub fn on_change(&self, secret: &Key, metadata: Option<&Metadata>) {
        let mut payloads = self.payloads.borrow_mut();
        match metadata.filter(|metadata| metadata.labels().contains_key(PAYLOAD_LABEL)) {
            None => drop(payloads.remove(secret)),
            Some(metadata)
                if payloads.get(secret).is_some_and(|known| known.resource_version == metadata.resource_version()) => {}
            Some(metadata) => {
                payloads.insert(secret.clone(), Payload::new(metadata, Instant::now()));
                self.arrived.notify_one();
            }
        }
    }

    /// Notes that a Work or WorkSet names these Secrets. It may stop naming them before the next tick.
    pub fn on_use(&self, secrets: &[Key]) {
        let mut payloads = self.payloads.borrow_mut();
        for secret in secrets {
            if let Some(payload) = payloads.get_mut(secret) {
                payload.note_use(Instant::now());
            }
        }
    }

    /// Runs for ever. `is_named` answers from memory, and spares asking the hub about what is plainly in use.
    pub async fn run(&self, is_named: impl Fn(&Key) -> bool) {
        loop {
            if self.payloads.borrow().is_empty() {
                self.arrived.notified().await;
            }
            tokio::time::sleep(TICK).await;
            for (namespace, due) in self.take_due(&is_named) {
                if let Err(error) = self.collect(&namespace, due).await {
                    let fix = (error.code() == Some(403)).then_some("grant the manager delete on Secrets");
                    tracing::warn!(namespace, error = error.to_string(), fix, "cannot delete unused payloads");
                }
            }
        }
    }

    /// For each namespace that this process leads, the payloads that seem to be garbage, each with its deletion.
    fn take_due(&self, is_named: impl Fn(&Key) -> bool) -> BTreeMap<String, Vec<(Key, Call)>> {
        let (now, secrets) = (Instant::now(), Resource::of::<Secret>(true));
        let mut due = BTreeMap::<_, Vec<_>>::new();
        for (key, payload) in self.payloads.borrow_mut().iter_mut() {
            if is_named(key) {
                payload.note_use(now);
                payload.not_before = now;
            } else if payload.is_due(now) && self.hub.runtime.leadership.fence(key.namespace()).is_open() {
                payload.not_before = now + RECHECK;
                let path = secrets.object(key.namespace(), key.name());
                let delete = Call::delete_version(path, &payload.uid, &payload.resource_version);
                due.entry(key.namespace().to_owned()).or_default().push((key.clone(), delete));
            }
        }
        due
    }

    async fn collect(&self, namespace: &str, mut due: Vec<(Key, Call)>) -> Result<(), RequestError> {
        // Names pass from a set to its Works, so reading in this order misses none that is on its way.
        for resource in [&self.hub.work_sets, &self.hub.works] {
            let named = self.named_by(resource, namespace).await?;
            due.retain(|(key, _)| !named.contains(key.name()));
            if due.is_empty() {
                return Ok(());
            }
        }
        let connection = self.hub.server.writer(namespace).connection;
        for (key, delete) in due {
            match connection.find(delete).await {
                Err(error) if error.code() != Some(409) => return Err(error),
                Err(_) => {}
                Ok(_) => tracing::info!(secret = key.to_string(), "deleted an unused payload"),
            }
        }
        Ok(())
    }

    /// The Secrets that the resources name at this moment. A watch could be behind.
    async fn named_by(&self, resource: &Resource, namespace: &str) -> Result<HashSet<String>, RequestError> {
        let (mut named, mut next_page) = (HashSet::new(), String::new());
        loop {
            let call =
                Call::get(resource.collection(namespace)).query("limit", PAGE_SIZE).query("continue", &next_page);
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
    spec: Sources,
}

/// What a Work's spec and a WorkSet's say of payloads.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Sources {
    manifests_from: Vec<ManifestsSource>,
    template: Option<Box<Sources>>,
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

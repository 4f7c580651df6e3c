//! Passes each hub namespace's KindPolicies on to its Works, and writes the policies' statuses.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use tokio::sync::Notify;

use super::Native;
use crate::{
    api::{FINALIZER, KindPolicySpec, KindPolicyStatus, Reason, conditions::READY},
    hub::{
        api_server::Stored,
        watch::{Watch, WatchEvent, Watched},
    },
    hub_api::ResourceMeta,
    object::{identity::Key, metadata::Metadata, packed::Packed},
    rules::{
        kind_policy::{CompiledPolicy, KindPolicies},
        status::{condition, keep_transition_times},
    },
    runtime::error_chain,
};

const RETRY_AFTER: Duration = Duration::from_secs(5);

struct StoredPolicy {
    meta: ResourceMeta,
    created: Option<String>,
    /// Its stored status says Ready. Of two policies for one kind that were created in the same second, this one wins.
    was_in_use: bool,
    /// `None` if the spec does not fit this release's schema.
    compiled: Option<Arc<CompiledPolicy>>,
}

pub(super) struct Policies<'a> {
    hub: &'a Native,
    stored: RefCell<BTreeMap<Key, StoredPolicy>>,
    /// The namespaces whose Works have yet to get a change.
    outdated: RefCell<BTreeSet<String>>,
    specs_changed: Notify,
    statuses_outdated: Notify,
}

impl<'a> Policies<'a> {
    pub fn new(hub: &'a Native) -> Self {
        // After a panic of the hub's task, the cache can have policies that have been deleted since.
        let outdated = RefCell::new(hub.runtime.hub_cache.namespaces_with_kind_policies());
        Self {
            hub,
            stored: RefCell::default(),
            outdated,
            specs_changed: Notify::new(),
            statuses_outdated: Notify::new(),
        }
    }

    /// Runs for ever. `on_listed` is called once the hub cache has the policies of a list.
    pub async fn watch(&self, watch: Watch<'_>, on_listed: impl Fn()) {
        let receive = |event: WatchEvent| match event {
            WatchEvent::Present(key, metadata, watched) => self.put(key, &metadata, watched),
            WatchEvent::Gone(key, _) => self.remove(&key),
            WatchEvent::Listed => {
                self.publish();
                on_listed();
            }
        };
        watch.run([], receive).await;
    }

    fn put(&self, key: Key, metadata: &Metadata, watched: Watched) {
        let Stored { meta, spec, .. } = Stored::read(key.clone(), metadata, watched, FINALIZER);
        let created = metadata.to_value()["creationTimestamp"].as_str().map(str::to_owned);
        let was_in_use = meta
            .status::<KindPolicyStatus>()
            .is_some_and(|status| status.conditions.iter().any(|found| found.status == "True"));
        let mut stored = self.stored.borrow_mut();
        let is_same = |old: &StoredPolicy| {
            (&old.meta.uid, old.meta.spec_fingerprint, old.was_in_use) == (&meta.uid, meta.spec_fingerprint, was_in_use)
        };
        let compiled = match stored.remove(&key).filter(is_same) {
            Some(old) => old.compiled,
            None => {
                self.note_change(&key);
                let spec = serde_json::from_str::<KindPolicySpec>(spec).ok();
                spec.map(|spec| CompiledPolicy::new(format!("KindPolicy {}", key.name()), spec))
            }
        };
        stored.insert(key, StoredPolicy { meta, created, was_in_use, compiled });
        self.statuses_outdated.notify_one();
    }

    fn remove(&self, key: &Key) {
        self.stored.borrow_mut().remove(key);
        self.note_change(key);
    }

    fn note_change(&self, key: &Key) {
        self.outdated.borrow_mut().insert(key.namespace().to_owned());
        self.specs_changed.notify_one();
    }

    /// Puts the changes in the hub cache. Of several policies for one kind, the oldest valid one is used.
    fn publish(&self) {
        let stored = self.stored.borrow();
        for namespace in self.outdated.take() {
            let from_first = stored.range(Key::new(&namespace, "")..);
            let in_namespace = from_first.take_while(|(key, _)| key.namespace() == namespace);
            let mut policies: Vec<_> =
                in_namespace.filter_map(|(_, policy)| Some((policy.compiled.as_ref()?, policy))).collect();
            policies
                .sort_by_key(|(compiled, policy)| (compiled.problem().is_some(), &policy.created, !policy.was_in_use));
            let in_use = (!policies.is_empty())
                .then(|| KindPolicies::new(policies.into_iter().map(|(policy, _)| policy.clone())));
            self.hub.runtime.hub_cache.set_kind_policies(&namespace, in_use.map(Arc::new));
        }
        self.statuses_outdated.notify_one();
    }

    /// Runs for ever. A hub that is slow to take a status delays no change of a policy.
    pub async fn run(&self) {
        let keep_publishing = async {
            loop {
                self.specs_changed.notified().await;
                self.publish();
            }
        };
        tokio::join!(keep_publishing, self.keep_writing_statuses());
    }

    async fn keep_writing_statuses(&self) {
        let Some(mut leadership_changes) = self.hub.runtime.hub_cache.subscribe_to_changes() else { return };
        loop {
            let has_failed = !self.write_statuses().await;
            tokio::select! {
                () = self.statuses_outdated.notified() => {}
                Ok(()) = leadership_changes.changed() => {}
                () = tokio::time::sleep(RETRY_AFTER), if has_failed => {}
            }
        }
    }

    /// Returns whether every write has succeeded.
    async fn write_statuses(&self) -> bool {
        let keys: Vec<Key> = self.stored.borrow().keys().cloned().collect();
        let mut has_succeeded = true;
        for key in keys {
            let Some((meta, status)) = self.status_to_write(&key) else { continue };
            match self.hub.server.writer(key.namespace()).write_status(&self.hub.kind_policies, &meta, &status).await {
                // The watch may take a moment to deliver this write.
                Ok(revision) => {
                    if let Some(policy) =
                        self.stored.borrow_mut().get_mut(&key).filter(|now| now.meta.revision < revision)
                    {
                        policy.meta.status = Packed::of(&status);
                    }
                }
                Err(error) => {
                    has_succeeded = false;
                    if !error.is_overtaken() {
                        tracing::warn!(policy = %key, error = error_chain(&error), "cannot write a KindPolicy's status");
                    }
                }
            }
        }
        has_succeeded
    }

    fn status_to_write(&self, key: &Key) -> Option<(ResourceMeta, KindPolicyStatus)> {
        let (runtime, namespace) = (&self.hub.runtime, key.namespace());
        let is_current = runtime.hub_cache.is_synced_in(namespace) && !self.outdated.borrow().contains(namespace);
        if !is_current || !runtime.leadership.fence(namespace).is_open() {
            return None;
        }
        let stored = self.stored.borrow();
        let StoredPolicy { meta, compiled, .. } = stored.get(key)?;
        let (reason, message) = readiness(compiled.as_ref(), &runtime.hub_cache.kind_policies(namespace));
        let mut conditions = vec![condition(READY, Some(reason == Reason::Ready), reason, message, meta.generation)];
        let old: KindPolicyStatus = meta.status().unwrap_or_default();
        keep_transition_times(&mut conditions, &old.conditions, jiff::Timestamp::now());
        let status = KindPolicyStatus { observed_generation: meta.generation, conditions };
        (serde_json::json!(status) != serde_json::json!(old)).then(|| (meta.clone(), status))
    }
}

fn readiness(policy: Option<&Arc<CompiledPolicy>>, in_use: &KindPolicies) -> (Reason, String) {
    let Some(policy) = policy else {
        return (
            Reason::InvalidSpec,
            "its spec does not fit the schema; install the current CRDs, and correct it".to_owned(),
        );
    };
    let kind = policy.kind();
    match (policy.problem(), in_use.get(&kind).filter(|used| !Arc::ptr_eq(used, policy))) {
        (Some(problem), _) => (Reason::InvalidSpec, problem.to_owned()),
        (None, Some(used)) => (Reason::Conflict, format!("the {} is in use for {kind}; merge the two", used.title)),
        (None, None) => (Reason::Ready, format!("it is in use for {kind}")),
    }
}

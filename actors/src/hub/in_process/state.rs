//! The hub's Works and members in memory, which it passes on to the runtime that it serves.

use std::{
    collections::{BTreeMap, HashSet},
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::{InProcessError, InProcessHub, MemberConfig, changes::Listener, intent::Intent};
use crate::{
    api::{MemberClusterStatus, WorkStatus, WorkTemplate},
    context::RuntimeContext,
    hub_api::{MemberSource, ResourceMeta, SuspendRequest, WorkSource},
    object::{identity::Key, packed::Packed},
    rules::manifest::Spec,
    runtime::WriteFence,
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum DeletionState {
    Kept,
    Deleted,
    Abandoned,
}

pub(super) struct Entry {
    uid: u64,
    revision: u64,
    /// What the store holds, unless `in_doubt`.
    pub intent: Intent,
    /// A save has failed, and may have been made all the same.
    pub in_doubt: bool,
    spec: Arc<Spec>,
    pub deletion_state: DeletionState,
    /// What the current runtime last reported, as JSON.
    status: Option<Packed>,
    /// Rings at each change, and closes when the Work has gone.
    pub changed: watch::Sender<()>,
}

impl Entry {
    fn new(uid: u64, intent: Intent) -> Self {
        let template = WorkTemplate { on_delete: intent.on_delete, ..WorkTemplate::default() };
        let spec = Spec::new(&template, Err("the host has not submitted the Work since it started".into()));
        let spec = Arc::new(Spec { lists_only_recorded: true, ..spec });
        let changed = watch::Sender::default();
        Self {
            uid,
            revision: uid,
            intent,
            in_doubt: false,
            spec,
            deletion_state: DeletionState::Kept,
            status: None,
            changed,
        }
    }

    fn generation(&self) -> i64 {
        self.intent.generation.saturating_add((self.deletion_state != DeletionState::Kept).into())
    }

    pub fn has_spec(&self) -> bool {
        self.spec.manifests.is_ok()
    }

    pub fn is(&self, uid: &str) -> bool {
        uid.parse() == Ok(self.uid)
    }

    pub fn current_status(&self) -> Option<WorkStatus> {
        let status: WorkStatus = self.status.as_ref()?.parse().ok()?;
        (status.observed_generation == self.generation()).then_some(status)
    }

    fn source(&self, name: &str) -> WorkSource {
        let recalled = || Packed::of(self.intent.inventory.as_ref()?);
        let deleting = self.deletion_state != DeletionState::Kept;
        let meta = ResourceMeta {
            revision: self.revision,
            generation: self.generation(),
            deleting,
            // One that has created nothing need not wait for its member.
            abandoned: self.deletion_state == DeletionState::Abandoned || deleting && self.intent.kinds.is_empty(),
            status: self.status.clone().or_else(recalled),
            ..ResourceMeta::with_finalizer(key(name), self.uid)
        };
        WorkSource {
            meta,
            member: key(&self.intent.member),
            spec: self.spec.clone(),
            loading: false,
            suspend: if self.intent.suspended { SuspendRequest::Suspend } else { SuspendRequest::Run },
            record: self.intent.record(),
        }
    }
}

fn key(name: &str) -> Key {
    Key::new(InProcessHub::NAMESPACE, name)
}

/// A change to one Work, which takes effect once the store has `intent`.
pub(super) enum Edit {
    Put { intent: Box<Intent>, spec: Option<Arc<Spec>>, status: Option<Packed> },
    Abandon(Box<Intent>),
    Remove,
}

impl From<Intent> for Edit {
    fn from(intent: Intent) -> Self {
        Self::Put { intent: Box::new(intent), spec: None, status: None }
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    pub works: BTreeMap<String, Entry>,
    pub members: BTreeMap<String, MemberSource>,
    /// The Works from the store that the host has not named yet.
    pub unclaimed: HashSet<String>,
    /// Until the host has submitted all its Works, the runtime hears of none.
    pub all_submitted: bool,
    /// A runtime has this hub, or is about to.
    pub reserved: bool,
    runtime: Option<Arc<RuntimeContext>>,
    /// Of the last runtime. It stays closed after that has stopped, since the store may be another leader's by then.
    fence: Option<WriteFence>,
    /// Gives revisions and UIDs.
    counter: u64,
    pub listeners: Vec<Weak<Mutex<Listener>>>,
}

impl Ledger {
    pub fn recall(records: BTreeMap<String, String>) -> Result<Self, InProcessError> {
        let mut ledger = Self::default();
        for (name, meta) in records {
            let entry = Entry::new(ledger.count(), Intent::decode(&name, &meta)?);
            ledger.unclaimed.insert(name.clone());
            ledger.works.insert(name, entry);
        }
        Ok(ledger)
    }

    fn count(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    pub fn fence(&self) -> Option<WriteFence> {
        self.fence.clone()
    }

    pub fn entry(&self, name: &str) -> Result<&Entry, InProcessError> {
        self.works.get(name).ok_or_else(|| InProcessError::NotFound(name.to_owned()))
    }

    pub fn attach(&mut self, runtime: Arc<RuntimeContext>) {
        self.members.values().for_each(|member| runtime.hub_cache.put_member(member.clone()));
        // Subscriptions need not wait for the Works, which the host may be working out from them.
        runtime.hub_cache.set_synced(InProcessHub::NAMESPACE, false);
        self.fence = Some(runtime.leadership.fence(InProcessHub::NAMESPACE));
        self.runtime = Some(runtime);
        self.publish_all();
    }

    /// What a runtime reported does not outlast it, since nothing keeps it true.
    pub fn detach(&mut self) {
        (self.runtime, self.reserved) = (None, false);
        self.works.values_mut().for_each(|entry| entry.status = None);
        self.members.values_mut().for_each(|member| member.meta.status = None);
    }

    pub fn complete(&mut self) {
        if !self.all_submitted {
            for name in std::mem::take(&mut self.unclaimed) {
                let abandoned = self.works.get(&name).is_some_and(|entry| entry.intent.abandoned);
                self.doom(&name, if abandoned { DeletionState::Abandoned } else { DeletionState::Deleted });
            }
            self.all_submitted = true;
            self.publish_all();
        }
    }

    fn core_for_works(&self) -> Option<&RuntimeContext> {
        self.runtime.as_deref().filter(|_| self.all_submitted)
    }

    fn publish_all(&self) {
        let Some(runtime) = self.core_for_works() else { return };
        // Each is first announced as loading, so that none removes an object that a later one lists.
        for loading in [true, false] {
            for (name, entry) in &self.works {
                runtime.hub_cache.put_work(WorkSource { loading, ..entry.source(name) });
            }
        }
        runtime.hub_cache.set_synced(InProcessHub::NAMESPACE, true);
    }

    /// Passes a change on, and returns its revision.
    fn publish(&mut self, name: &str) -> u64 {
        let revision = self.count();
        if let Some(entry) = self.works.get_mut(name) {
            entry.revision = revision;
            entry.changed.send_replace(());
        }
        match (self.core_for_works(), self.works.get(name)) {
            (Some(runtime), Some(entry)) => runtime.hub_cache.put_work(entry.source(name)),
            (Some(runtime), None) => runtime.hub_cache.remove_work(&key(name)),
            (None, _) => {}
        }
        revision
    }

    fn tell_listeners(&mut self, name: &str, exists: bool) {
        self.listeners.retain(|listener| listener.upgrade().map(|found| found.lock().note(name, exists)).is_some());
    }

    pub fn doom(&mut self, name: &str, deletion_state: DeletionState) {
        if let Some(entry) = self.works.get_mut(name).filter(|entry| entry.deletion_state < deletion_state) {
            entry.deletion_state = deletion_state;
            self.publish(name);
        }
    }

    /// Returns the Work's revision.
    pub fn commit(&mut self, name: &str, edit: Edit) -> u64 {
        if let Edit::Abandon(intent) = edit {
            self.commit(name, Edit::Put { intent, spec: None, status: None });
            self.doom(name, DeletionState::Abandoned);
            return self.counter;
        }
        let Edit::Put { intent, spec, status } = edit else {
            self.works.remove(name);
            self.tell_listeners(name, false);
            return self.publish(name);
        };
        let uid = self.count();
        let entry = self.works.entry(name.to_owned()).or_insert_with(|| Entry::new(uid, (*intent).clone()));
        entry.in_doubt = false;
        if entry.intent == *intent && spec.is_none() && status.is_none() {
            return entry.revision;
        }
        entry.intent = *intent;
        entry.spec = spec.unwrap_or_else(|| entry.spec.clone());
        if status.is_some() {
            entry.status = status;
            self.tell_listeners(name, true);
        }
        self.publish(name)
    }

    pub fn put_member(&mut self, name: &str, config: MemberConfig) {
        let (labels, connection_spec) = (config.labels.clone(), config.into_connection_spec());
        let meta = match self.members.get(name) {
            Some(old) if old.connection_spec == connection_spec => old.meta.clone(),
            Some(old) => ResourceMeta { generation: old.meta.generation + 1, status: None, ..old.meta.clone() },
            None => ResourceMeta::with_finalizer(key(name), self.count()),
        };
        self.publish_member(MemberSource { meta, labels, connection_spec });
    }

    /// Returns its revision, or `None` if the member is no longer the one that the status is about.
    pub fn put_member_status(&mut self, about: &ResourceMeta, status: &MemberClusterStatus) -> Option<u64> {
        let is_same = |now: &&MemberSource| now.meta.uid == about.uid && now.meta.generation == about.generation;
        let mut member = self.members.get(about.key.name()).filter(is_same)?.clone();
        member.meta.status = Packed::of(status);
        Some(self.publish_member(member))
    }

    fn publish_member(&mut self, mut member: MemberSource) -> u64 {
        member.meta.revision = self.count();
        self.runtime.iter().for_each(|runtime| runtime.hub_cache.put_member(member.clone()));
        self.members.insert(member.meta.key.name().to_owned(), member);
        self.counter
    }

    pub fn remove_member(&mut self, name: &str) {
        self.members.remove(name);
        self.runtime.iter().for_each(|runtime| runtime.hub_cache.remove_member(&key(name)));
    }
}

//! The hub's Works and members in memory. Each change is passed on to the hub cache of the attached runtime.

use std::{
    collections::{BTreeMap, HashSet},
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::{
    InProcessError, InProcessHub, MemberConfig,
    changes::{StatusListener, StatusLookup},
    stored_work::StoredWork,
    submitted::Submitted,
};
use crate::{
    api::{MemberClusterStatus, WorkStatus, WorkTemplate},
    context::RuntimeContext,
    hub_api::{MemberSource, ResourceMeta, WorkSource},
    object::{identity::Key, packed::Packed},
    rules::kind_policy::KindPolicies,
    rules::manifest::Spec,
    rules::suspend::request::{SuspendOptions, SuspendRequest},
    rules::values::MemberValues,
    runtime::WriteFence,
};

/// A Work only moves down this list.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum DeletionState {
    NotDeleted,
    Deleted,
    Abandoned,
}

pub(super) struct WorkEntry {
    uid: u64,
    revision: u64,
    /// Equal to the store's record, unless `save_is_uncertain`.
    pub stored_work: StoredWork,
    /// A save is running or has failed, so the store may have either the old record or the new record.
    pub save_is_uncertain: bool,
    /// `None` until the host submits the Work in this run.
    submitted: Option<Submitted>,
    spec: Arc<Spec>,
    pub deletion_state: DeletionState,
    skips_delete_hooks: bool,
    /// The last status that the current runtime reported.
    status: Option<Packed>,
    /// Signals each change. The channel closes when the Work has gone.
    pub changed: watch::Sender<()>,
}

impl WorkEntry {
    fn new(uid: u64, stored_work: StoredWork) -> Self {
        let template = WorkTemplate { on_delete: stored_work.on_delete, ..WorkTemplate::default() };
        let spec =
            Arc::new(Spec::of_recorded_objects(&template, "the host has not submitted the Work since it started"));
        let changed = watch::Sender::default();
        Self {
            uid,
            revision: uid,
            stored_work,
            save_is_uncertain: false,
            submitted: None,
            spec,
            deletion_state: DeletionState::NotDeleted,
            skips_delete_hooks: false,
            status: None,
            changed,
        }
    }

    fn generation(&self) -> i64 {
        // As on an API server, a deletion raises the generation.
        let is_deleted = self.deletion_state != DeletionState::NotDeleted;
        self.stored_work.generation.saturating_add(is_deleted.into())
    }

    pub fn has_spec(&self) -> bool {
        self.submitted.is_some()
    }

    pub fn has_uid(&self, uid: &str) -> bool {
        uid.parse() == Ok(self.uid)
    }

    pub fn current_status(&self) -> Option<WorkStatus> {
        let status: WorkStatus = self.status.as_ref()?.parse().ok()?;
        let has_values = status.values_version.as_deref() == self.spec.values_version();
        (status.observed_generation == self.generation() && has_values).then_some(status)
    }

    fn source(&self, name: &str) -> WorkSource {
        let stored_inventory = || Packed::of(self.stored_work.inventory.as_ref()?);
        let deleting = self.deletion_state != DeletionState::NotDeleted;
        let meta = ResourceMeta {
            revision: self.revision,
            generation: self.generation(),
            deleting,
            // If the Work has created nothing, its deletion need not wait for the member.
            abandoned: self.deletion_state == DeletionState::Abandoned || deleting && self.stored_work.kinds.is_empty(),
            suspend_options: SuspendOptions::read(|key| self.stored_work.suspend_options.get(key).cloned()),
            skips_delete_hooks: self.skips_delete_hooks,
            retry: self.stored_work.retry.clone(),
            status: self.status.clone().or_else(stored_inventory),
            ..ResourceMeta::with_finalizer(key(name), self.uid)
        };
        WorkSource {
            meta,
            member: key(&self.stored_work.member),
            spec: self.spec.clone(),
            loading: false,
            suspend: if self.stored_work.suspended { SuspendRequest::Suspend } else { SuspendRequest::Run },
            record: self.stored_work.record(),
        }
    }
}

fn key(name: &str) -> Key {
    Key::new(InProcessHub::NAMESPACE, name)
}

/// A change to one Work. The change takes effect once it is stored.
pub(super) enum WorkEdit {
    Put { stored_work: Box<StoredWork>, spec: Option<Submitted>, status: Option<Packed> },
    Abandon(Box<StoredWork>),
    Remove,
}

impl From<StoredWork> for WorkEdit {
    fn from(stored_work: StoredWork) -> Self {
        Self::Put { stored_work: Box::new(stored_work), spec: None, status: None }
    }
}

#[derive(Default)]
pub(super) struct HubState {
    pub works: BTreeMap<String, WorkEntry>,
    pub members: BTreeMap<String, MemberSource>,
    /// The Works from an earlier run that the host has not submitted or abandoned since.
    pub not_resubmitted: HashSet<String>,
    /// Until this is true, no Work is passed to the runtime.
    pub all_submitted: bool,
    /// A runtime serves this hub, or is about to.
    pub reserved: bool,
    kind_policies: Option<Arc<KindPolicies>>,
    runtime: Option<Arc<RuntimeContext>>,
    /// The fence of the latest runtime. After that runtime has stopped, the closed fence stays here, since another
    /// leader may be using the store by then.
    fence: Option<WriteFence>,
    /// The source of revisions and UIDs.
    counter: u64,
    pub listeners: Vec<Weak<Mutex<StatusListener>>>,
}

impl HubState {
    pub fn from_records(records: BTreeMap<String, String>) -> Result<Self, InProcessError> {
        let mut state = Self::default();
        for (name, record) in records {
            let entry = WorkEntry::new(state.next_number(), StoredWork::decode(&name, &record)?);
            state.not_resubmitted.insert(name.clone());
            state.works.insert(name, entry);
        }
        Ok(state)
    }

    fn next_number(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    pub fn fence(&self) -> Option<WriteFence> {
        self.fence.clone()
    }

    pub fn entry(&self, name: &str) -> Result<&WorkEntry, InProcessError> {
        self.works.get(name).ok_or_else(|| InProcessError::NotFound(name.to_owned()))
    }

    pub fn look_up_status(&self, name: &str) -> StatusLookup {
        let Some(entry) = self.works.get(name) else { return StatusLookup::WorkGone };
        entry.current_status().map_or(StatusLookup::Outdated, StatusLookup::Current)
    }

    pub fn attach(&mut self, runtime: Arc<RuntimeContext>) {
        self.members.values().for_each(|member| runtime.hub_cache.put_member(member.clone()));
        runtime.hub_cache.set_kind_policies(InProcessHub::NAMESPACE, self.kind_policies.clone());
        // Subscriptions must not wait for the Works, since the host may derive its Works from what the subscriptions
        // show.
        runtime.hub_cache.set_synced(InProcessHub::NAMESPACE, false);
        self.fence = Some(runtime.leadership.fence(InProcessHub::NAMESPACE));
        self.runtime = Some(runtime);
        self.publish_all();
    }

    /// Forgets the statuses too, since nothing keeps them current without a runtime.
    pub fn detach(&mut self) {
        self.runtime = None;
        self.reserved = false;
        self.works.values_mut().for_each(|entry| entry.status = None);
        self.members.values_mut().for_each(|member| member.meta.status = None);
    }

    /// Deletes the Works of an earlier run that were not submitted again, and lets all Works run.
    pub fn finish_submitting(&mut self) {
        if !self.all_submitted {
            for name in std::mem::take(&mut self.not_resubmitted) {
                let abandoned = self.works.get(&name).is_some_and(|entry| entry.stored_work.abandoned);
                self.mark_deleted(&name, if abandoned { DeletionState::Abandoned } else { DeletionState::Deleted });
            }
            self.all_submitted = true;
            self.publish_all();
        }
    }

    fn runtime_for_works(&self) -> Option<&RuntimeContext> {
        self.runtime.as_deref().filter(|_| self.all_submitted)
    }

    fn publish_all(&self) {
        let Some(runtime) = self.runtime_for_works() else { return };
        // First publish every Work as loading. Otherwise a Work could prune an object that a Work later in the loop
        // lists.
        for loading in [true, false] {
            for (name, entry) in &self.works {
                runtime.hub_cache.put_work(WorkSource { loading, ..entry.source(name) });
            }
        }
        runtime.hub_cache.set_synced(InProcessHub::NAMESPACE, true);
    }

    /// Passes a change on to the runtime and to waiting callers. Returns the Work's new revision.
    fn publish(&mut self, name: &str) -> u64 {
        let revision = self.next_number();
        if let Some(entry) = self.works.get_mut(name) {
            entry.revision = revision;
            entry.changed.send_replace(());
        }
        match (self.runtime_for_works(), self.works.get(name)) {
            (Some(runtime), Some(entry)) => runtime.hub_cache.put_work(entry.source(name)),
            (Some(runtime), None) => runtime.hub_cache.remove_work(&key(name)),
            (None, _) => {}
        }
        revision
    }

    fn tell_listeners(&mut self, tell: impl Fn(&mut StatusListener)) {
        self.listeners.retain(|listener| {
            let Some(listener) = listener.upgrade() else { return false };
            tell(&mut listener.lock());
            true
        });
    }

    pub fn mark_deleted(&mut self, name: &str, deletion_state: DeletionState) {
        if let Some(entry) = self.works.get_mut(name).filter(|entry| entry.deletion_state < deletion_state) {
            entry.deletion_state = deletion_state;
            self.publish(name);
        }
    }

    pub fn skip_delete_hooks(&mut self, name: &str) {
        if let Some(entry) = self.works.get_mut(name) {
            entry.skips_delete_hooks = true;
            self.publish(name);
        }
    }

    /// Applies an edit that has been stored. Returns the Work's revision.
    pub fn commit(&mut self, name: &str, edit: WorkEdit) -> u64 {
        if let WorkEdit::Abandon(stored_work) = edit {
            self.commit(name, WorkEdit::Put { stored_work, spec: None, status: None });
            self.mark_deleted(name, DeletionState::Abandoned);
            return self.counter;
        }
        let WorkEdit::Put { stored_work, spec, status } = edit else {
            self.works.remove(name);
            self.tell_listeners(|listener| listener.note_removal(name));
            return self.publish(name);
        };
        let uid = self.next_number();
        let entry = self.works.entry(name.to_owned()).or_insert_with(|| WorkEntry::new(uid, (*stored_work).clone()));
        entry.save_is_uncertain = false;
        if entry.stored_work == *stored_work && spec.is_none() && status.is_none() {
            return entry.revision;
        }
        entry.stored_work = *stored_work;
        if let Some(submitted) = spec {
            entry.spec = submitted.spec_on(self.members.get(&entry.stored_work.member));
            entry.submitted = Some(submitted);
        }
        if status.is_some() {
            entry.status = status;
            self.tell_listeners(|listener| listener.note_status(name));
        }
        self.publish(name)
    }

    pub fn set_kind_policies(&mut self, policies: KindPolicies) {
        self.kind_policies = Some(Arc::new(policies));
        if let Some(runtime) = &self.runtime {
            runtime.hub_cache.set_kind_policies(InProcessHub::NAMESPACE, self.kind_policies.clone());
        }
    }

    pub fn put_member(&mut self, name: &str, config: MemberConfig) {
        let (suspend, suspend_options) = (config.suspend, config.suspend_options.clone());
        let values = MemberValues::new(config.values.clone(), Vec::new());
        let values_before = self.members.get(name).map(MemberSource::values_fingerprint);
        let (labels, connection_spec) = (config.labels.clone(), config.into_connection_spec());
        let meta = match self.members.get(name) {
            Some(old) if old.connection_spec == connection_spec => old.meta.clone(),
            Some(old) => ResourceMeta { generation: old.meta.generation + 1, status: None, ..old.meta.clone() },
            None => ResourceMeta::with_finalizer(key(name), self.next_number()),
        };
        self.publish_member(MemberSource {
            meta: ResourceMeta { suspend_options, ..meta },
            labels,
            values,
            connection_spec,
            suspend,
        });
        if values_before != self.members.get(name).map(MemberSource::values_fingerprint) {
            self.fill_in_values(name);
        }
    }

    fn fill_in_values(&mut self, member: &str) {
        let mut changed = Vec::new();
        for (name, entry) in self.works.iter_mut().filter(|(_, entry)| entry.stored_work.member == member) {
            let Some(submitted @ Submitted::WithValues(_)) = &entry.submitted else { continue };
            let spec = submitted.spec_on(self.members.get(member));
            if spec.values_version().is_none() || spec.values_version() != entry.spec.values_version() {
                entry.spec = spec;
                changed.push(name.clone());
            }
        }
        for name in changed {
            self.publish(&name);
        }
    }

    /// Returns the member's new revision. Returns `None` if the member's UID or generation no longer matches `about`.
    pub fn put_member_status(&mut self, about: &ResourceMeta, status: &MemberClusterStatus) -> Option<u64> {
        let is_same = |now: &&MemberSource| now.meta.uid == about.uid && now.meta.generation == about.generation;
        let mut member = self.members.get(about.key.name()).filter(is_same)?.clone();
        member.meta.status = Packed::of(status);
        Some(self.publish_member(member))
    }

    fn publish_member(&mut self, mut member: MemberSource) -> u64 {
        member.meta.revision = self.next_number();
        if let Some(runtime) = &self.runtime {
            runtime.hub_cache.put_member(member.clone());
        }
        self.members.insert(member.meta.key.name().to_owned(), member);
        self.counter
    }

    pub fn remove_member(&mut self, name: &str) {
        self.members.remove(name);
        if let Some(runtime) = &self.runtime {
            runtime.hub_cache.remove_member(&key(name));
        }
    }
}

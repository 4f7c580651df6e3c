//! One pass of the actor. It makes the writes that the plan calls for. If it wrote no Work, it writes the status.

use std::{
    collections::{BTreeMap, HashMap},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream};
use tokio::time::Instant;

use super::{
    Annotations, ImmediateSettings, SetHub, WorkRef, custom_rules,
    inputs::{Inputs, ObservedWork, WorkSetSource, template_for},
    plan::{SetPlan, WorkChange},
    state::ReconcilerState,
    status::{self, WriteErrors},
    values::{Members, VariantCache},
};
use crate::{
    api::{WorkSetStatus, WorkSpec, WorkStatus, WorkTemplate, annotations},
    context::RuntimeContext,
    hub_api::{
        ComputedNames, HubError, OrphanRequest, OwnWrite, Published, SetListing, StatusWrite, StatusWriter, WorkSource,
    },
    object::identity::{Identity, Key, fingerprint, work_name},
    rules::status::trim,
    rules::suspend::request::SuspendOptions,
    runtime::{Retry, error_chain},
};

const CONCURRENT_WRITES: usize = 8;
/// How long to wait for the watch to show a write. A watch that is interrupted may never show it, for example if the
/// Work has been deleted again before the watch lists.
const EXPECTATIONS_TIMEOUT: Duration = Duration::from_secs(10);
/// Sets share the hub's thread. So after a pass, a set stays idle for this many times as long as the pass computed.
const IDLE_FACTOR: u32 = 4;
/// The error for a write that the hub accepts again and again, and that has no effect.
const WRITE_IS_UNDONE: &str = "something on the hub, such as a mutating webhook, keeps changing it";

/// A write that the hub's watch has yet to show, as in the expectations of Kubernetes' own controllers. A plan that is
/// made without the write could start one member too many.
enum Expectation {
    Written { work: Key, revision: u64 },
    Deleted { work: Key, uid: String },
}

/// The attempts at one change. They are backed off while the plan still has the change, even if the hub accepts them.
#[derive(Default)]
struct Attempts {
    /// The fingerprint of the change and of the set's generation.
    change: u64,
    retry: Retry,
    accepted_before: bool,
    error: Option<String>,
}

pub(super) struct Reconciler<H> {
    runtime: Arc<RuntimeContext>,
    hub: Rc<H>,
    writer: StatusWriter,
    state: ReconcilerState,
    variants: VariantCache,
    /// Whether `state` has been read from the status since this manager became the leader.
    is_state_restored: bool,
    retry: Retry,
    /// By member.
    attempts: HashMap<String, Attempts>,
    expectations: Vec<Expectation>,
    expectations_expire_at: Instant,
    idle_until: Instant,
    finalizer_write: Option<OwnWrite>,
    finalizer_removal: Option<OwnWrite>,
}

impl<H: SetHub> Reconciler<H> {
    pub fn new(runtime: Arc<RuntimeContext>, hub: Rc<H>) -> Self {
        Self {
            runtime,
            hub,
            writer: StatusWriter::default(),
            state: ReconcilerState::default(),
            variants: VariantCache::default(),
            is_state_restored: false,
            retry: Retry::default(),
            attempts: HashMap::new(),
            expectations: Vec::new(),
            expectations_expire_at: Instant::now(),
            idle_until: Instant::now(),
            finalizer_write: None,
            finalizer_removal: None,
        }
    }

    /// Returns when to run again if nothing changes.
    pub async fn run(&mut self, set: &WorkSetSource) -> Option<Instant> {
        let namespace = set.meta.key.namespace();
        if !self.runtime.hub_cache.is_synced_in(namespace) || !self.runtime.leadership.fence(namespace).is_open() {
            self.is_state_restored = false;
            return None;
        }
        let is_finalized = self.finalizer_removal.is_some_and(|write| write.is_newer_than(&set.meta))
            || set.meta.deleting && !set.meta.has_finalizer;
        if set.loading || is_finalized {
            return None;
        }
        if let Some(later) = self.deferred_until() {
            return Some(later);
        }
        match self.reconcile(set).await {
            Ok(next) => {
                self.retry.reset();
                next
            }
            Err(error) => {
                if !error.is_overtaken() {
                    tracing::warn!(error = error_chain(&error), "cannot update the WorkSet");
                }
                Some(self.retry.failed())
            }
        }
    }

    /// Drops the expectations that are met or expired. Returns a time if the next pass must wait.
    fn deferred_until(&mut self) -> Option<Instant> {
        let hub_cache = &self.runtime.hub_cache;
        let now = Instant::now();
        if now >= self.expectations_expire_at {
            self.expectations.clear();
        }
        self.expectations.retain(|expectation| match expectation {
            Expectation::Written { work, revision } => {
                hub_cache.work(work).is_none_or(|cached| cached.meta.revision < *revision)
            }
            Expectation::Deleted { work, uid } => {
                hub_cache.work(work).is_some_and(|cached| *cached.meta.uid == **uid && !cached.meta.deleting)
            }
        });
        if self.expectations.is_empty() {
            Some(self.idle_until).filter(|until| *until > now)
        } else {
            Some(self.expectations_expire_at)
        }
    }

    async fn reconcile(&mut self, set: &WorkSetSource) -> Result<Option<Instant>, HubError> {
        let meta = &set.meta;
        // Another leader may have acted on edits that our watches have yet to show. Each such edit will wake the actor.
        let may_be_behind = !self.is_state_restored && meta.has_finalizer && self.runtime.leadership.is_shared();
        if may_be_behind && !self.hub.is_current(meta).await? {
            return Ok(None);
        }
        if !meta.has_finalizer && !self.finalizer_write.is_some_and(|write| write.is_newer_than(meta)) {
            self.finalizer_write = Some(OwnWrite::new(self.hub.add_finalizer(meta).await?));
        }
        if meta.deleting && meta.orphan_request == OrphanRequest::Finalizer {
            self.hub.store_orphan_request(meta).await?;
            // The hub's watch brings the annotation, and wakes the actor.
            return Ok(Some(Instant::now() + EXPECTATIONS_TIMEOUT));
        }
        if !self.is_state_restored {
            self.state = ReconcilerState::from_status(self.writer.stored(meta));
            self.is_state_restored = true;
        }

        let planned_at = Instant::now();
        let schedule_check =
            set.suspend_settings().recheck_after(jiff::Timestamp::now()).map(|after| planned_at + after);
        let members = match self.variants.observe_members(&self.runtime, &*self.hub, set).await {
            Members::Observed(members) => members,
            Members::AwaitingSecret => return Ok(None),
            Members::Outdated => return Ok(Some(Instant::now())),
        };
        let works = self.observe_works(&meta.key);
        let is_name_taken = |member: &str| self.runtime.hub_cache.work(&work_key(set, member)).is_some();
        let plan = SetPlan::new(Inputs { set, members: &members, works: &works }, &self.state, is_name_taken);
        self.state.record_plan(&plan);
        let outdated = plan.targets.iter().filter(|target| !target.has_current_spec());
        let outdated = outdated.map(|target| target.name.to_owned()).collect();
        self.runtime.hub_cache.note_rollout(&meta.key, meta.generation, Some(outdated));
        let changes = self.without_backed_off(set, plan.changes());
        let planning_time = planned_at.elapsed();

        if meta.deleting && self.can_remove_finalizer(set, &works, &changes).await? {
            self.hub.remove_finalizer(meta).await?;
            self.finalizer_removal = Some(OwnWrite::last());
            return Ok(None);
        }
        let is_slot_freed = self.write_changes(set, &works, changes).await;
        if !self.expectations.is_empty() {
            // A status that is written now would be out of date at once.
            return Ok(Some(Instant::now()));
        }

        let status_began_at = Instant::now();
        let status = self.build_status(&plan);
        self.state.record_status(&status);
        self.idle_until = Instant::now() + (planning_time + status_began_at.elapsed()) * IDLE_FACTOR;
        let status_deferred_until = self.publish_status(set, status).await?;

        let write_retries =
            self.attempts.values().map(|attempts| attempts.retry.pending().unwrap_or_else(Instant::now));
        let other_times = [
            status_deferred_until,
            schedule_check,
            self.state.next_retry(planned_at),
            is_slot_freed.then(Instant::now),
        ];
        Ok(write_retries.chain(other_times.into_iter().flatten()).min())
    }

    /// Whether a deleted set has no Work left, or must leave its Works because the hub is being torn down.
    async fn can_remove_finalizer(
        &self,
        set: &WorkSetSource,
        works: &BTreeMap<String, ObservedWork>,
        changes: &[WorkChange],
    ) -> Result<bool, HubError> {
        if works.is_empty() && !self.hub.has_works(&set.meta.key).await? {
            return Ok(true);
        }
        let deletes_a_work = changes.iter().any(|change| change.delete);
        Ok(deletes_a_work && self.hub.is_torn_down(&set.meta.key).await?)
    }

    fn observe_works(&self, set: &Key) -> BTreeMap<String, ObservedWork> {
        let observe = |(work, details): (Arc<WorkSource>, _)| {
            let mut observed = ObservedWork::of(&work, details);
            observed.awaits_other_set = observed.deleting && self.awaits_other_set(&work, observed.status.as_ref());
            (work.member.name().to_owned(), observed)
        };
        self.hub.works_of(set).into_iter().map(observe).collect()
    }

    fn awaits_other_set(&self, work: &WorkSource, status: Option<&WorkStatus>) -> bool {
        let hub_cache = &self.runtime.hub_cache;
        let Some(member) = hub_cache.member_cache(&work.member).and_then(|member_cache| member_cache.member()) else {
            return false;
        };
        let templates = hub_cache.set_templates(work.member.namespace());
        status.iter().flat_map(|status| &status.manifests).map(Identity::of_entry).any(|object| {
            templates.iter().any(|(_, template)| {
                template.lists(&object, &member, &work.meta.key, ComputedNames::OnlyIfKnown) == SetListing::Yes
            })
        })
    }

    /// Returns the changes that may be written now. Forgets the attempts at changes that the plan no longer has.
    fn without_backed_off(&mut self, set: &WorkSetSource, mut changes: Vec<WorkChange>) -> Vec<WorkChange> {
        let mut earlier = std::mem::take(&mut self.attempts);
        changes.retain(|change| {
            let identity = fingerprint((change, set.meta.generation));
            let attempts = earlier.remove(&change.member).filter(|attempts| attempts.change == identity);
            let attempts = attempts.unwrap_or_else(|| Attempts { change: identity, ..Attempts::default() });
            let is_due = attempts.retry.pending().is_none();
            self.attempts.insert(change.member.clone(), attempts);
            is_due
        });
        changes
    }

    /// Returns whether the hub rejected a write of the rollout. Such a member frees its slot for another member.
    async fn write_changes(
        &mut self,
        set: &WorkSetSource,
        works: &BTreeMap<String, ObservedWork>,
        changes: Vec<WorkChange>,
    ) -> bool {
        let this = &*self;
        let writes = stream::iter(&changes)
            .map(|change| async move { (this.write_change(set, works.get(&change.member), change).await, change) });
        let outcomes: Vec<_> = writes.buffer_unordered(CONCURRENT_WRITES).collect().await;
        let mut is_slot_freed = false;
        for (outcome, change) in outcomes {
            let member = &change.member;
            // A temporary error of the hub must not change the order of a rollout.
            let is_final = outcome.as_ref().err().is_none_or(|error| error.is_final() && !error.is_overtaken());
            let attempts = self.attempts.entry(member.clone()).or_default();
            attempts.retry.failed();
            match outcome {
                Ok(expectation) => {
                    attempts.error = attempts.accepted_before.then(|| WRITE_IS_UNDONE.to_owned());
                    attempts.accepted_before = true;
                    self.expectations.push(expectation);
                }
                Err(error) if error.is_overtaken() => {}
                Err(error) => {
                    tracing::warn!(member, error = error.to_string(), "cannot write a Work of the WorkSet");
                    attempts.error = Some(error.to_string());
                }
            }
            if change.write_spec.is_some() || change.delete {
                let rejection = attempts.error.clone().filter(|_| is_final);
                is_slot_freed |= rejection.is_some();
                self.state.record_rollout_write(member, rejection);
            }
        }
        self.expectations_expire_at = Instant::now() + EXPECTATIONS_TIMEOUT;
        is_slot_freed
    }

    /// May write only the first part of the change. The next pass then plans the rest.
    async fn write_change(
        &self,
        set: &WorkSetSource,
        work: Option<&ObservedWork>,
        change: &WorkChange,
    ) -> Result<Expectation, HubError> {
        let hub = &self.hub;
        let key = work_key(set, &change.member);
        let suspend_key = &*self.runtime.policy.suspend_key;
        let written = |revision| Expectation::Written { work: key.clone(), revision };
        let hand_edits = work.map(|work| work.details.hand_edits).unwrap_or_default();
        let settings = ImmediateSettings::new(&set.spec.declared.template, hand_edits);
        let spec = |overrides: &[usize]| {
            let ImmediateSettings { paused: delivery_paused, on_delete, .. } = settings;
            let template = template_for(&set.spec.declared, overrides, change.values.as_deref());
            let pinned = change.values.as_ref().map(|used| used.pinned.clone());
            WorkSpec {
                pinned,
                ..WorkSpec::new(&change.member, WorkTemplate { delivery_paused, on_delete, ..template })
            }
        };
        let mut prerequisites = prerequisite_annotations(change, suspend_key);
        if work.is_none() || change.add_settings_annotation {
            prerequisites.insert(annotations::SET_BY_WORK_SET, Some(settings.set_by_work_set));
        }
        let Some(work) = work else {
            let spec = spec(change.write_spec.as_deref().unwrap_or_default());
            prerequisites.retain(|_, value| value.is_some());
            return hub.create_work(&set.meta.key, spec, &prerequisites).await.map(written);
        };
        let work = WorkRef { key: &key, uid: &work.uid, revision: work.revision };
        if !prerequisites.is_empty() {
            // This write changes the revision that the other writes have as their precondition.
            return hub.annotate_work(work, &prerequisites).await.map(written);
        }

        let spec_write = match &change.write_spec {
            Some(overrides) => match hub.write_spec(work, spec(overrides), settings.set_by_work_set).await {
                Err(error) if error.is_overtaken() => return Err(error),
                // If the hub rejects the spec, the settings and a resumption must still be written.
                outcome => Some(outcome),
            },
            None => None,
        };
        let mut revision = None;
        // A new spec includes the settings.
        if change.write_settings && !matches!(spec_write, Some(Ok(_))) {
            revision = Some(hub.write_settings(work, &settings).await?);
        }
        // Resuming comes after the spec, so that no Pod of an old spec starts.
        if change.suspend == Some(false) {
            revision = Some(hub.annotate_work(work, &[(suspend_key, None)].into()).await?);
        }
        if change.delete && revision.is_none() {
            hub.delete_work(work).await?;
            return Ok(Expectation::Deleted { work: key.clone(), uid: work.uid.to_owned() });
        }
        let spec_revision = spec_write.transpose()?;
        Ok(written(revision.max(spec_revision).unwrap_or(0)))
    }

    fn build_status(&self, plan: &SetPlan<'_>) -> WorkSetStatus {
        let write_errors: WriteErrors = self
            .attempts
            .iter()
            .filter_map(|(member, attempts)| Some((member.clone(), attempts.error.clone()?)))
            .chain(self.state.write_errors())
            .collect();
        let mut status = status::build(plan, &write_errors, custom_rules(&self.runtime));
        let room = trim::room(self.runtime.settings.status_budget, plan.set.meta.size_without_status);
        status::drop_entries_to_fit(&mut status, room);
        status
    }

    /// Returns when to try again, if it is too soon to write.
    async fn publish_status(
        &mut self,
        set: &WorkSetSource,
        status: WorkSetStatus,
    ) -> Result<Option<Instant>, HubError> {
        let meta = &set.meta;
        let stored = self.writer.stored::<WorkSetStatus>(meta);
        let write = async |write: StatusWrite<'_, _>| self.hub.write_status(meta, write).await;
        match self.runtime.publisher(&mut self.writer).publish(status, stored.as_ref(), meta, write).await? {
            Published::Deferred(until) => return Ok(Some(until)),
            Published::Unchanged => {}
            Published::Written(written) => {
                if let Some(event) = status::warning_event(stored.as_ref(), &written) {
                    tracing::info!(reason = event.reason, detail = event.message, "the WorkSet needs attention");
                    self.hub.record_event(meta, &event).await.ok();
                }
            }
        }
        Ok(None)
    }
}

fn work_key(set: &WorkSetSource, member: &str) -> Key {
    Key::new(set.meta.key.namespace(), &work_name(set.meta.key.name(), member))
}

/// The annotations that a Work must have before its spec changes or it is deleted.
fn prerequisite_annotations<'a>(change: &'a WorkChange, suspend_key: &'a str) -> Annotations<'a> {
    let mut prerequisites = Annotations::new();
    if change.suspend == Some(true) {
        prerequisites.insert(suspend_key, Some("true"));
    }
    if let Some(options) = &change.suspend_options {
        prerequisites.extend(SuspendOptions::KEYS.map(|key| (key, options.get(key))));
    }
    if let Some(abandon) = change.abandon {
        prerequisites.insert(annotations::ABANDON, abandon.then_some("true"));
    }
    if change.orphan {
        prerequisites.insert(annotations::ON_DELETE, Some("Orphan"));
    }
    for (key, digest) in
        [(annotations::FAILED_SPEC, &change.failed_spec), (annotations::PASSED_SPEC, &change.passed_spec)]
    {
        prerequisites.extend(digest.as_ref().map(|digest| (key, digest.value())));
    }
    prerequisites
}

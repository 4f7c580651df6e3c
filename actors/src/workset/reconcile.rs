//! One pass of the actor: observe, plan, store the revision and its progress, write the Works, and report.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    ChangedWorks, ReadFor, SetHub, WorkDetails,
    changes::WorkChange,
    custom_rules,
    earlier::EarlierRevisions,
    expectations::EXPECTATIONS_TIMEOUT,
    history::{History, HistoryError, HistoryWrite, Stored, highest_claimed},
    inputs::{Inputs, ObservedMember, ObservedWork, WorkSetSource},
    plan::SetPlan,
    state::ReconcilerState,
    status::{self, WriteErrors},
    steps::Steps,
    values::{Members, VariantCache},
    writes::{PlannedWrite, WorkWriter, WriteContext, work_key},
};
use crate::{
    api::{Reason, WorkSetStatus, WorkStatus, conditions::ROLLED_OUT},
    context::{RuntimeContext, StatusCheck},
    hub_api::{
        ComputedNames, HubError, OrphanRequest, OwnWrite, Published, SetListing, StatusWrite, StatusWriter, WorkSource,
    },
    object::identity::{Identity, Key},
    rules::{rollout::Release, status::trim, suspend::request::SuspendRequests},
    runtime::{Changed, Retry, error_chain, wait_for_clock},
};

/// Sets share the hub's thread. So after a pass, a set stays idle for this many times as long as the pass computed.
const IDLE_FACTOR: u32 = 4;

pub(super) struct Reconciler<H> {
    runtime: Arc<RuntimeContext>,
    hub: Rc<H>,
    status_writer: StatusWriter,
    work_writer: WorkWriter,
    history: History,
    state: ReconcilerState,
    variants: VariantCache,
    earlier: EarlierRevisions,
    /// Whether `state` has been read from the status since this manager became the leader.
    is_state_restored: bool,
    /// The revision that the status named then.
    reported_revision: Option<u32>,
    retry: Retry,
    /// Why the last attempt to list or store the revisions has failed, and when to try again.
    history_failure: Option<HistoryError>,
    history_retry: Retry,
    idle_until: Instant,
    /// Whether the hub has accepted none of the writes of the last whole pass.
    have_writes_failed: bool,
    has_planned_suspension: bool,
    finalizer_write: Option<OwnWrite>,
    finalizer_removal: Option<OwnWrite>,
    changed: Rc<ChangedWorks>,
    /// Set while the next plan need not be for all members.
    steps: Option<Box<Steps>>,
}

/// What a pass does after planning. The plan is large, so it is dropped before these writes to the hub.
enum Next {
    /// The pass is over. Run again at this time, if nothing changes before.
    Wait(Option<Instant>),
    /// The plan depends on this write. After it the set plans again, as it would after a restart.
    Store(HistoryWrite),
    /// These writes would outdate a status at once. So there is a status only if writes keep failing.
    Write(Vec<PlannedWrite>, Option<Box<WorkSetStatus>>),
    Report(Box<Report>),
}

struct Report {
    status: Option<WorkSetStatus>,
    surplus_revisions: Vec<u32>,
    next_pass: Option<Instant>,
    steps: Option<Steps>,
}

impl<H: SetHub> Reconciler<H> {
    /// A pass for all members, up to its writes of Works. A pass that has none writes the status instead.
    async fn reconcile(&mut self, set: &WorkSetSource) -> Result<Next, HubError> {
        let (runtime, hub, meta) = (self.runtime.clone(), self.hub.clone(), &set.meta);

        // Observe.
        let (planned_at, now) = (Instant::now(), Timestamp::now());
        let read_secrets = |names: BTreeSet<&str>| hub.values_secrets(&meta.key, ReadFor::CurrentRevision, names);
        let members = match self.variants.observe_members(&runtime, set, read_secrets).await {
            Members::Observed(members) => members,
            Members::AwaitingSecret => return Ok(Next::Wait(None)),
            Members::Outdated => return Ok(Next::Wait(Some(Instant::now()))),
        };
        let (members, works) = (&members, &self.observe_works(hub.works_of(&meta.key)));
        let (is_name_taken, check_of) = (is_name_taken(&runtime, set), check_of(&runtime, set));
        let inputs = Inputs { set, members, works, now, is_name_taken: &is_name_taken, check_of: &check_of };

        // Plan.
        let claimed = highest_claimed(works.values().filter_map(ObservedWork::revision).chain(self.reported_revision));
        let plan = self.plan(inputs, claimed);
        let planning_time = planned_at.elapsed();

        // Store what the plan depends on. While that fails, only what needs no revision is planned.
        if !meta.deleting && self.history_failure.is_none() {
            if let Some(write) = self.history.missing_for(&plan, claimed) {
                return Ok(Next::Store(write));
            }
            self.history_retry.reset();
        }
        self.state.record_plan(&plan);
        let outdated = plan.targets.iter().filter(|target| !target.has_current_spec());
        runtime.hub_cache.note_rollout(
            &meta.key,
            meta.generation,
            Some(outdated.map(|target| target.name.to_owned()).collect()),
        );

        // Plan the writes.
        let changes = self.work_writer.without_backed_off(&plan, plan.changes());
        if meta.deleting && self.finish_deletion(inputs, &changes).await? {
            return Ok(Next::Wait(None));
        }
        let Some(writes) = self.plan_writes(inputs, &plan, changes).await? else { return Ok(Next::Wait(None)) };
        let have_writes_failed = std::mem::take(&mut self.have_writes_failed);
        if !writes.is_empty() {
            let status = have_writes_failed.then(|| self.build_status(&plan, planning_time)).flatten();
            return Ok(Next::Write(writes, status.map(Box::new)));
        }

        // Report.
        let status = self.build_status(&plan, planning_time);
        let times = [
            self.history_failure.as_ref().map(|_| self.history_retry.pending().unwrap_or_else(Instant::now)),
            set.suspend_settings().recheck_after(now).map(|after| planned_at + after),
            plan.changes_at().map(|time| planned_at + wait_for_clock(time, now)),
            plan.awaits_check.then(|| Instant::now() + StatusCheck::POLL),
            self.state.next_retry(planned_at),
        ];
        let next_pass = self.work_writer.retries().chain(times.into_iter().flatten()).min();
        let has_trouble = self.history_failure.is_some() || self.work_writer.retries().next().is_some();
        let steps = Steps::after(&plan, claimed).filter(|_| !has_trouble);
        Ok(Next::Report(Box::new(Report { status, surplus_revisions: self.history.surplus(&plan), next_pass, steps })))
    }

    /// Plans and writes for only a few members, and returns when to run again. `None` if a whole pass is needed. See [`Steps`].
    async fn step(&mut self, set: &WorkSetSource) -> Result<Option<Instant>, HubError> {
        let changed = match self.changed.take() {
            Changed::Nothing => Some(Vec::new()),
            Changed::Only(members) => Some(members),
            Changed::Anything => None,
        };
        let Some((mut steps, changed)) = self.steps.take().zip(changed) else { return Ok(None) };
        let Some(names) = steps.members(set, changed) else { return Ok(None) };
        let (runtime, key) = (self.runtime.clone(), &set.meta.key);
        let observe = |name: &String| {
            let member = runtime.hub_cache.member_cache(&Key::new(key.namespace(), name))?.member()?;
            Some((name.clone(), self.variants.observe_again(&member)))
        };
        let members: &BTreeMap<String, ObservedMember> = &names.iter().filter_map(observe).collect();
        let works = &self.observe_works(names.iter().filter_map(|name| self.hub.work_of(key, name)));
        let (is_name_taken, check_of, now) = (is_name_taken(&runtime, set), check_of(&runtime, set), Timestamp::now());
        let inputs = Inputs { set, members, works, now, is_name_taken: &is_name_taken, check_of: &check_of };

        let plan =
            SetPlan::with_limits(inputs, self.history.release(set, steps.claimed), &self.state, Some(&steps.limits));
        let changes = plan.changes();
        if !steps.accept(&plan, &changes) {
            return Ok(None);
        }
        self.state.record_plan(&plan);
        let updated = plan.targets.iter().filter(|target| target.has_current_spec()).map(|target| target.name);
        runtime.hub_cache.note_updated_members(key, set.meta.generation, updated);
        let changes = self.work_writer.without_backed_off(&plan, changes);
        let is_slot_freed = match self.plan_writes(inputs, &plan, changes).await? {
            Some(writes) => Some(self.write_works(set, writes).await),
            None => None,
        };
        let has_failed = is_slot_freed.is_none_or(|is_freed| is_freed) || self.work_writer.errors().next().is_some();
        let times = [
            self.work_writer.retries().min(),
            has_failed.then(Instant::now),
            plan.changes_at().map(|time| Instant::now() + wait_for_clock(time, now)),
            plan.awaits_check.then(|| Instant::now() + StatusCheck::POLL),
        ];
        let next_pass = times.into_iter().flatten().fold(steps.until, Instant::min);
        self.steps = Some(steps).filter(|_| !has_failed);
        Ok(Some(next_pass))
    }

    pub fn new(runtime: Arc<RuntimeContext>, hub: Rc<H>, changed: Rc<ChangedWorks>) -> Self {
        Self {
            runtime,
            hub,
            status_writer: StatusWriter::default(),
            work_writer: WorkWriter::default(),
            history: History::default(),
            state: ReconcilerState::default(),
            variants: VariantCache::default(),
            earlier: EarlierRevisions::default(),
            is_state_restored: false,
            reported_revision: None,
            retry: Retry::default(),
            history_failure: None,
            history_retry: Retry::default(),
            idle_until: Instant::now(),
            have_writes_failed: false,
            has_planned_suspension: false,
            finalizer_write: None,
            finalizer_removal: None,
            changed,
            steps: None,
        }
    }

    /// Returns when to run again if nothing changes.
    pub async fn run(&mut self, set: &WorkSetSource) -> Option<Instant> {
        let (hub_cache, namespace) = (&self.runtime.hub_cache, set.meta.key.namespace());
        if !hub_cache.is_synced_in(namespace) || !self.runtime.leadership.fence(namespace).is_open() {
            (self.is_state_restored, self.steps) = (false, None);
            hub_cache.note_rollout_reason(&set.meta.key, None);
            return None;
        }
        let is_finalized = self.finalizer_removal.is_some_and(|write| write.is_newer_than(&set.meta))
            || set.meta.deleting && !set.meta.has_finalizer;
        if set.loading || is_finalized {
            return None;
        }
        let idle_until = Some(self.idle_until).filter(|until| *until > Instant::now());
        let asks_to_suspend =
            SuspendRequests::at(Timestamp::now(), set.suspend_settings(), None).is_suspended() == Some(true);
        // A new suspension waits for a late watch only until the first timeout.
        let must_go_on = asks_to_suspend && !self.has_planned_suspension;
        let may_be_behind_on = async |work: &Key| !must_go_on && may_be_behind_on(&*self.hub, work).await;
        if let Some(later) =
            self.work_writer.expectations.awaited_until(hub_cache, may_be_behind_on).await.or(idle_until)
        {
            return Some(later);
        }
        self.has_planned_suspension = asks_to_suspend;
        match self.prepare_and_reconcile(set).await {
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

    async fn prepare_and_reconcile(&mut self, set: &WorkSetSource) -> Result<Option<Instant>, HubError> {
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
            let stored = self.status_writer.stored::<WorkSetStatus>(meta);
            self.reported_revision = stored.as_ref().and_then(|status| status.revision);
            self.state = ReconcilerState::from_status(stored);
            self.history.forget();
            self.is_state_restored = true;
        }
        if meta.deleting {
            self.history_failure = None;
        } else if self.history_retry.pending().is_none() {
            self.history_failure = None;
            if let Err(error) = self.history.list_once(&*self.hub, &meta.key).await {
                self.note_history_failure(error);
            }
        }
        if let Some(next_pass) = self.step(set).await? {
            return Ok(Some(next_pass));
        }
        match self.reconcile(set).await? {
            Next::Wait(until) => Ok(until),
            Next::Store(write) => Ok(Some(self.store_history(set, write).await)),
            Next::Write(writes, status) => {
                self.write_status(set, status.map(|status| *status)).await?;
                self.write_works(set, writes).await;
                self.have_writes_failed = self.work_writer.expectations.is_empty();
                Ok(Some(Instant::now()))
            }
            Next::Report(report) => {
                let next_deletion = self.history.delete(&*self.hub, &meta.key, report.surplus_revisions).await;
                let deferred_until = self.write_status(set, report.status).await?;
                let next_pass = [report.next_pass, next_deletion, deferred_until].into_iter().flatten().min();
                self.steps = report.steps.map(|steps| Box::new(steps.starting_now(next_pass)));
                Ok(next_pass)
            }
        }
    }

    fn plan<'a>(&self, inputs: Inputs<'a>, claimed: u32) -> SetPlan<'a> {
        if inputs.set.meta.deleting {
            return SetPlan::new(inputs, Release { is_unrecorded: true, ..Release::default() }, &self.state);
        }
        let mut release = self.history.release(inputs.set, claimed);
        release.is_unrecorded |= self.history_failure.is_some();
        SetPlan::new(inputs, release, &self.state)
    }

    /// Returns when to plan again.
    async fn store_history(&mut self, set: &WorkSetSource, write: HistoryWrite) -> Instant {
        match self.history.store(&*self.hub, set, write).await {
            Ok(Stored::Key) => return Instant::now() + EXPECTATIONS_TIMEOUT,
            Ok(Stored::Revision) => {}
            Err(error) => self.note_history_failure(error),
        }
        Instant::now()
    }

    fn note_history_failure(&mut self, error: HistoryError) {
        if !matches!(&error, HistoryError::Hub(error) if error.is_overtaken()) {
            tracing::warn!(error = error_chain(&error), "cannot record the WorkSet's revision");
        }
        self.history_failure = Some(error);
        self.history_retry.failed();
    }

    /// Removes the finalizer if the set has no Work left, or must leave its Works because the hub is being torn down.
    async fn finish_deletion(&mut self, inputs: Inputs<'_>, changes: &[WorkChange]) -> Result<bool, HubError> {
        let meta = &inputs.set.meta;
        if inputs.works.is_empty() && !self.hub.has_works(&meta.key).await? {
            History::delete_all(&*self.hub, &meta.key).await?;
        } else if !changes.iter().any(|change| change.delete) || !self.hub.is_torn_down(&meta.key).await? {
            return Ok(false);
        }
        self.hub.remove_finalizer(meta).await?;
        self.finalizer_removal = Some(OwnWrite::last());
        Ok(true)
    }

    /// `None` while a Secret of an earlier revision is being read.
    async fn plan_writes(
        &mut self,
        inputs: Inputs<'_>,
        plan: &SetPlan<'_>,
        changes: Vec<WorkChange>,
    ) -> Result<Option<Vec<PlannedWrite>>, HubError> {
        let is_earlier =
            |change: &&WorkChange| change.revision.is_some_and(|revision| revision != plan.release.revision);
        let for_earlier = Vec::from_iter(changes.iter().filter(is_earlier));
        let variants = self.earlier.variants(&self.runtime, &*self.hub, &self.history, inputs, &for_earlier);
        let earlier = variants.await?;
        Ok(earlier.map(|earlier| plan.writes(changes, &earlier)))
    }

    /// Returns whether a rejected write has freed a slot.
    async fn write_works(&mut self, set: &WorkSetSource, writes: Vec<PlannedWrite>) -> bool {
        let context = WriteContext { hub: &*self.hub, set, suspend_key: &self.runtime.policy.suspend_key };
        self.work_writer.write(&context, writes, &mut self.state).await
    }

    fn observe_works(
        &self,
        works: impl IntoIterator<Item = (Arc<WorkSource>, WorkDetails)>,
    ) -> BTreeMap<String, ObservedWork> {
        let observe = |(work, details): (Arc<WorkSource>, _)| {
            let mut observed = ObservedWork::of(&work, details);
            observed.awaits_other_set = observed.deleting && self.awaits_other_set(&work, observed.status.as_ref());
            (work.member.name().to_owned(), observed)
        };
        works.into_iter().map(observe).collect()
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

    /// `None` if the stored status is to stay.
    fn build_status(&mut self, plan: &SetPlan<'_>, planning_time: Duration) -> Option<WorkSetStatus> {
        let (meta, began) = (&plan.set.meta, Instant::now());
        let refusal = match self.history_failure.as_ref().map(HistoryError::refusal) {
            // The revision is not known for the moment, and the stored status is closer to the truth.
            Some(None) => return None,
            refusal => refusal.flatten(),
        };
        let write_errors: WriteErrors = self.work_writer.errors().chain(self.state.write_errors()).collect();
        let mut status = status::build(plan, &write_errors, refusal.as_deref(), custom_rules(&self.runtime));
        let newest = self.history.newest();
        status.revision = newest.map(|newest| newest.number).or(self.reported_revision);
        status.stable_revision = newest.and_then(|newest| newest.progress.stable);
        status::drop_entries_to_fit(
            &mut status,
            trim::room(self.runtime.settings.status_budget, meta.size_without_status),
        );
        self.state.record_status(&status);
        self.runtime.hub_cache.note_rollout_reason(&meta.key, status.condition(ROLLED_OUT).and_then(Reason::of));
        self.idle_until = Instant::now() + (planning_time + began.elapsed()) * IDLE_FACTOR;
        Some(status)
    }

    /// Returns when to try again, if it is too soon to write.
    async fn write_status(
        &mut self,
        set: &WorkSetSource,
        status: Option<WorkSetStatus>,
    ) -> Result<Option<Instant>, HubError> {
        let Some(status) = status else { return Ok(None) };
        let meta = &set.meta;
        let stored = self.status_writer.stored::<WorkSetStatus>(meta);
        let write = async |write: StatusWrite<'_, _>| self.hub.write_status(meta, write).await;
        match self.runtime.publisher(&mut self.status_writer).publish(status, stored.as_ref(), meta, write).await? {
            Published::Deferred(until) => return Ok(Some(until)),
            Published::Unchanged => {}
            Published::Written(written) => {
                if let Some(event) = status::event(stored.as_ref(), &written) {
                    tracing::info!(reason = event.reason, detail = event.message, "the WorkSet needs attention");
                    self.hub.record_event(meta, &event).await.ok();
                }
            }
        }
        Ok(None)
    }
}

async fn may_be_behind_on(hub: &impl SetHub, work: &Key) -> bool {
    let answer = hub.is_behind_on(work).await;
    if !matches!(answer, Ok(false)) {
        let error = answer.as_ref().err().map(|error| error_chain(error));
        tracing::warn!(work = work.name(), error, "the WorkSet waits until the hub's watch shows a write");
    }
    answer.unwrap_or(true)
}

/// See [`Inputs::is_name_taken`].
pub(super) fn is_name_taken(runtime: &RuntimeContext, set: &WorkSetSource) -> impl Fn(&str) -> bool {
    |member| runtime.hub_cache.work(&work_key(set, member)).is_some()
}

/// See [`Inputs::check_of`].
fn check_of(runtime: &RuntimeContext, set: &WorkSetSource) -> impl Fn(&str, &ObservedWork) -> Option<StatusCheck> {
    |member, work| {
        let member_cache = runtime.hub_cache.member_cache(&Key::new(set.meta.key.namespace(), member));
        member_cache?.check_of(&work_key(set, member), work.resource_version)
    }
}

//! One pass over a Work: observe, plan, execute, report.

use std::{rc::Rc, sync::Arc};

use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    actor::WorkShared,
    apply::apply,
    context::{ReconcileContext, ReconcileError, Requeue},
    deletion, dependencies,
    inventory::Inventory,
    mirroring,
    observe::observe,
    plan::plan,
    prune::{PodLists, Pruned, prune},
    record::{self, RecordWriter},
    retry, runs,
    status::{self, StatusReporter},
    stuck_pods,
    suspend::{self, Evidence, SuspendState},
};
use crate::{
    api::{Reason, WorkStatus},
    client::{ConnectionState, Session},
    hub_api::{OrphanRequest, OwnWrite, WorkSource},
    informer::{Claimant, Registration},
    rules::status::summary::Blocked,
    runtime::{Changed, Priority, Retry, error_chain},
};

/// What a Work actor keeps from one pass to the next. All of it can be rebuilt from the hub and the member.
pub(super) struct Reconciler {
    work: Rc<WorkShared>,
    claimant: Rc<Claimant>,
    inventory: Inventory,
    record: RecordWriter,
    status: StatusReporter,
    has_read_stored_status: bool,
    /// Set once the Work is deleted, and this actor has removed its finalizer.
    finalizer_removal: Option<Box<OwnWrite>>,
    /// Kept only while a workload is stopping.
    pod_watches: Vec<Registration>,
    /// Kept only while a dropped object waits for Pods.
    pod_lists: PodLists,
    retry: Retry,
    last_report: Option<LastReport>,
}

/// The last pass, if it got as far as the status.
struct LastReport {
    began: Instant,
    next_pass: Option<Instant>,
}

impl Reconciler {
    /// The pass itself, while the member is connected. Returns the status to write, or `None` if the Work has gone.
    async fn reconcile(&mut self, context: &ReconcileContext<'_>) -> Result<Option<WorkStatus>, ReconcileError> {
        let Self { inventory, record, .. } = self;
        let source = context.source;

        // Observe.
        let observations = observe(context, inventory, record.refusal().is_none()).await?;

        // Plan.
        let input = context.plan_input(record.stored(source));
        let hold = dependencies::first_hold(context, inventory, input.record);
        let plan = plan(input, inventory, observations, record.refusal(), context)?;

        // Execute. The record is stored before the member is written to.
        record.store_planned(context, plan.record).await?;
        let mut applied = apply(context, record, inventory, (plan.objects, plan.steps), hold).await?;
        if let Some(refusal) = record.refusal() {
            let blocked = Blocked { reason: Reason::IntentNotRecorded, message: refusal.to_owned() };
            let pruned = Pruned { leaving: self.status.unobserved_dropped(source, inventory), ..Pruned::default() };
            return Ok(Some(status::aggregate(context, all_known(applied.reports)?, pruned, Some(blocked), None)));
        }
        runs::remove_finalizers(context, inventory, std::mem::take(&mut applied.run_finalizers_to_remove)).await?;
        // A held pass does not find what there is to retry, and would use up the request.
        let awaited_check = context.pass.awaited_check.get();
        if awaited_check.is_none() {
            retry::act_on_request(context, record, inventory, &applied).await?;
        }

        // Pruning follows applying, so it waits until the state of every listed object is known.
        let mut reports = all_known(applied.reports)?;
        record.add_kinds_after_restore(context, inventory).await?;
        let gate = applied.hold.as_ref().filter(|_| applied.holds_everything);
        let pruned =
            Box::pin(prune(context, inventory, &reports, record.stored(source), gate, &mut self.pod_lists)).await?;
        if !source.meta.deleting {
            record
                .store(context, record::shrunk(record.stored(source), inventory, &plan.forbidden_kinds, &pruned))
                .await?;
        } else if Box::pin(deletion::finish_if_done(context, record, inventory, &pruned)).await? {
            self.finalizer_removal = Some(OwnWrite::last().into());
            return Ok(None);
        }

        // Report.
        let is_short_wait = awaited_check.is_some_and(|waited| waited < dependencies::REPORT_CHECK_AFTER);
        if is_short_wait && status::holds_a_change(&reports, &pruned) {
            return Err(ReconcileError::NotKnownYet);
        }
        stuck_pods::explain(context, inventory, &mut reports).await?;
        Ok(Some(status::aggregate(context, reports, pruned, inventory.blocked.clone(), applied.hold)))
    }

    pub fn new(work: Rc<WorkShared>, claimant: Rc<Claimant>) -> Self {
        Self {
            work,
            claimant,
            inventory: Inventory::default(),
            record: RecordWriter::default(),
            status: StatusReporter::default(),
            has_read_stored_status: false,
            finalizer_removal: None,
            pod_watches: Vec::new(),
            pod_lists: PodLists::default(),
            retry: Retry::default(),
            last_report: None,
        }
    }

    /// Runs before the wait for a slot, because the informers' first lists wait for the claims. Returns the priority
    /// of the pass, or `None` if there is nothing to run.
    pub fn claim_objects(&mut self) -> Option<Priority> {
        let source = self.source()?;
        self.refresh(&source);
        Some(self.priority(&source))
    }

    /// Runs one pass. Returns when to run the next, if nothing wakes the actor before then.
    pub async fn run(&mut self) -> Option<Instant> {
        let (began, requeue) = (Instant::now(), Requeue::default());
        let (changed, last_report) = (self.claimant.trigger.take_changed(), self.last_report.take());
        let source = self.source()?;
        if let (Changed::Only(objects), Some(last)) = (changed, last_report)
            && last.next_pass.is_none_or(|time| time > began)
            && let Some(until) = Box::pin(self.can_wait_until(&source, last.began, &objects)).await
        {
            let next_pass = Some(last.next_pass.map_or(until, |time| time.min(until)));
            self.last_report = Some(LastReport { next_pass, ..last });
            return next_pass;
        }
        // Before the pass reads the clock, so that no boundary of a schedule can fall between the two.
        if let Some(time) = self.work.next_schedule_check(&source) {
            requeue.at(time);
        }
        let result = self.reconcile_and_report(&source, &requeue).await;
        self.work.member().runtime.metrics.pass_latency.observe(began.elapsed().as_secs_f64());

        let needs_polling = requeue.wants_backoff() && self.finalizer_removal.is_none();
        let has_reported = result.is_ok() && !source.meta.deleting;
        match result {
            Ok(()) | Err(ReconcileError::NotKnownYet) if !needs_polling => self.retry.reset(),
            Err(ReconcileError::Superseded) => {}
            Err(ReconcileError::PlanOutdated | ReconcileError::TimeSliceOver) => requeue.now(),
            Err(ReconcileError::StoredStatusOutdated) => {
                self.reread_deliveries();
                requeue.now();
            }
            Ok(()) | Err(ReconcileError::NotKnownYet | ReconcileError::RetryLater) => self.back_off(&requeue),
            Err(ReconcileError::Hub(error)) => {
                if !error.is_overtaken() {
                    tracing::warn!(error = error_chain(&error), "cannot update the Work on the hub");
                }
                self.back_off(&requeue);
            }
        }
        let next_pass = requeue.time();
        self.last_report = has_reported.then_some(LastReport { began, next_pass });
        next_pass
    }

    /// If these objects have changed in nothing but their mirrored statuses, the time until which the next pass can wait.
    /// See [`mirroring`].
    async fn can_wait_until(&mut self, source: &WorkSource, last_pass: Instant, changed: &[u64]) -> Option<Instant> {
        // Counted from the pass and not from the write, because a change that is trimmed away is never written.
        let until = Some(last_pass + self.status.mirroring_gap(source)).filter(|until| *until > Instant::now())?;
        let ConnectionState::Up(session) = self.work.member().connection_state() else { return None };
        let (work, claimant) = (&self.work.clone(), &self.claimant.clone());
        let (member_source, kind_policies) =
            (work.member().member_cache.member(), work.member().kind_policies.borrow().clone());
        let context = ReconcileContext {
            kind_policies: &kind_policies,
            member_source: member_source.as_deref(),
            priority: Priority::Routine,
            pass: Default::default(),
            claimant: Some(claimant),
            session: &session,
            now: Timestamp::now(),
            suspended: work.suspend_state.get() != SuspendState::Running,
            requeue: &Requeue::default(),
            work,
            source,
        };
        mirroring::has_only_mirrored_status_changed(&context, &mut self.inventory, changed).await.then_some(until)
    }

    fn back_off(&mut self, requeue: &Requeue) {
        requeue.at(self.retry.pending().unwrap_or_else(|| self.retry.failed()));
    }

    /// Handles what needs no member, runs [`Self::reconcile`] if the member is connected, and writes the status.
    async fn reconcile_and_report(
        &mut self,
        source: &Arc<WorkSource>,
        requeue: &Requeue,
    ) -> Result<(), ReconcileError> {
        let work = self.work.clone();
        let connection = self.refresh(source);
        if deletion::is_abandoned(&work, source, &self.record).await? {
            if source.meta.has_finalizer {
                deletion::abandon(&work, source, &connection, &self.inventory).await?;
                self.finalizer_removal = source.meta.deleting.then(|| OwnWrite::last().into());
            }
            return Ok(());
        }
        if source.meta.deleting {
            // A deletion that waits must notice if its hub namespace is deleted too.
            requeue.with_backoff();
            if source.meta.orphan_request == OrphanRequest::Finalizer {
                // The hub's watch then delivers the annotation, which wakes the actor.
                return Ok(work.call_hub(work.member().hub.store_orphan_request(source)).await?);
            }
        }
        if self.inventory.lacks_kinds() && self.priority(source) == Priority::Edit {
            work.environment.rediscover().await;
        }

        let status = match self.refresh(source) {
            ConnectionState::Up(session) => self.reconcile_in(&session, source, requeue).await?,
            ConnectionState::Down(outage) if outage.lasting => {
                self.record.keep_what_status_shows(&work, source).await?;
                let is_suspended = work.is_suspend_requested().unwrap_or(work.suspend_state.get().is_requested());
                Some(self.status.unreachable(&work, source, &self.inventory, is_suspended, &outage))
            }
            // The stored status stays through a short outage.
            ConnectionState::Down(_) | ConnectionState::Connecting => None,
        };
        let Some(mut status) = status else { return Ok(()) };
        self.inventory.show_timings(&mut status.manifests);
        if let Some(retry_at) = self.status.write(&work, source, status).await? {
            requeue.at(retry_at);
        }
        Ok(())
    }

    async fn reconcile_in(
        &mut self,
        session: &Session,
        source: &WorkSource,
        requeue: &Requeue,
    ) -> Result<Option<WorkStatus>, ReconcileError> {
        let (work, claimant) = (&self.work.clone(), &self.claimant.clone());
        let (member_source, now) = (work.member().member_cache.member(), Timestamp::now());
        work.read_suspend_requests(source, member_source.as_deref(), now);
        let suspended = suspend::decide(work, session, &self.inventory)?;
        work.step_suspension(suspended, Evidence::NotGatheredYet);
        let kind_policies = &work.member().kind_policies.borrow().clone();
        let context = ReconcileContext {
            kind_policies,
            member_source: member_source.as_deref(),
            priority: self.priority(source),
            pass: Default::default(),
            work,
            claimant: Some(claimant),
            source,
            session,
            now,
            suspended,
            requeue,
        };
        let result = self.reconcile(&context).await;
        // A pass that has failed may not have reached the workloads that the old watches are for.
        if matches!(result, Ok(_) | Err(ReconcileError::NotKnownYet)) {
            self.pod_watches = context.pass.pod_watches.take();
        }
        result
    }

    /// The Work as the hub's cache has it, unless it has gone or its manifests are still being fetched.
    fn source(&self) -> Option<Arc<WorkSource>> {
        let source = self.work.member().member_cache.work(&self.work.key);
        let is_finished = |source: &WorkSource| {
            self.finalizer_removal.as_ref().is_some_and(|write| write.is_newer_than(&source.meta))
        };
        let source = source.filter(|source| self.work.is_for(source) && !is_finished(source));
        if source.is_none() {
            self.work.claims_pending.take();
        }
        source.filter(|source| !source.loading || source.meta.abandoned)
    }

    fn priority(&self, source: &WorkSource) -> Priority {
        let is_reported = self.status.is_up_to_date(source.meta.generation, self.work.is_suspend_requested());
        if is_reported && !source.meta.deleting { Priority::Routine } else { Priority::Edit }
    }

    /// Brings the inventory up to date with the Work and the connection. Returns the connection state that it is for.
    fn refresh(&mut self, source: &WorkSource) -> ConnectionState {
        let member = self.work.member();
        if !self.has_read_stored_status {
            self.has_read_stored_status = true;
            if let Some(stored) = member.hub.stored_status(source) {
                self.inventory.restore_states(&stored.manifests);
                self.record.start_from(&stored);
                self.status.start_from(&stored);
                self.work.suspend_state.set(SuspendState::of(&stored));
            }
        }
        self.work.read_suspend_requests(source, member.member_cache.member().as_deref(), Timestamp::now());
        // Only a restore of the hub's etcd brings a finished Work here again.
        self.finalizer_removal = None;
        self.record.catch_up(source);
        self.status.catch_up(source);

        let connection = member.connection_state();
        let session = connection.session();
        if session.is_some() || connection.outage().is_some_and(|outage| outage.lasting) {
            self.inventory.update(source, self.record.stored(source), session, &self.work, Some(&self.claimant));
        }
        if session.is_some() {
            self.work.claims_pending.take();
        }
        connection
    }

    /// Takes from a newer stored status which manifests were delivered. If their objects have gone, the member cannot
    /// show that.
    fn reread_deliveries(&mut self) {
        let member = self.work.member();
        let stored = member.member_cache.work(&self.work.key).and_then(|latest| member.hub.stored_status(&latest));
        let entries = stored.unwrap_or_default().manifests;
        self.inventory.restore_states(entries.iter().filter(|entry| entry.delivered.is_some()));
    }
}

fn all_known<T>(reports: Vec<Option<T>>) -> Result<Vec<T>, ReconcileError> {
    reports.into_iter().collect::<Option<_>>().ok_or(ReconcileError::NotKnownYet)
}

//! The third step of a pass: carries out the plan, one step of the delivery after another.
//!
//! Every object is looked at in every pass. A gate that is closed holds only changes, so the objects behind it are still
//! repaired, suspended, resumed and reported on.

mod gate;
mod hooks;
mod namespace;
mod object;
mod repairs;
mod rewrite;
mod trials;
mod unknown_fields;
mod write;

use self::object::{Finished, apply_listed};
pub(super) use self::{
    hooks::hook_conflict, namespace::missing_default_namespace, object::apply_dropped, write::execute,
};
use super::{
    canaries::hold_old_phase,
    context::{ReconcileContext, ReconcileError},
    describe::mark_held,
    inventory::{Inventory, ManifestProblem},
    lanes::together,
    observe::Observation,
    plan::{PlanInput, PlannedObject},
    record::RecordWriter,
    runs,
    suspend::StopOrder,
};
use crate::{
    api::Health,
    object::metadata::Metadata,
    rules::{
        apply::Step,
        order::{Rank, rank},
        sequence::{
            run::{HookRun, Stage},
            steps::{DeliveryStep, batch_of},
        },
        status::summary::{Hold, NotAppliedReason, ObjectReport, SuspendProgress},
    },
};

#[derive(Default)]
pub(super) struct Applied {
    /// In spec order. `None` for an object whose state is not known yet.
    pub reports: Vec<Option<ObjectReport>>,
    /// The Jobs and Pods whose run finalizer can go, each with its index in [`Inventory::listed`].
    pub run_finalizers_to_remove: Vec<(usize, Metadata)>,
    /// The first gate that is closed. It may have nothing behind it.
    pub hold: Option<Hold>,
    /// The objects of the step that has closed that gate.
    pub blocking_step: Vec<usize>,
    /// The gate is before the first wave, so the Work's objects must stay as they are.
    pub holds_everything: bool,
}

/// `hold` is set if the Work may not even begin.
pub(super) async fn apply(
    context: &ReconcileContext<'_>,
    record: &mut RecordWriter,
    inventory: &mut Inventory,
    (objects, steps): (Vec<PlannedObject>, Vec<DeliveryStep>),
    hold: Option<Hold>,
) -> Result<Applied, ReconcileError> {
    let mut executor = Executor {
        applied: Applied {
            reports: vec![None; objects.len()],
            holds_everything: hold.is_some(),
            hold,
            ..Applied::default()
        },
        planned: objects.into_iter().map(Some).collect(),
        run: record
            .stored(context.source)
            .hooks
            .clone()
            .filter(|_| record.refusal().is_none() && !inventory.listed.is_empty()),
        stop_order: StopOrder::new(context),
        has_starting_workload: false,
        context,
        record,
        inventory,
    };
    if executor.run.is_some() {
        Box::pin(executor.hold_before_run()).await?;
    }
    executor.apply_urgent().await?;
    for (position, step) in steps.iter().enumerate() {
        executor.reach(step.stage).await?;
        executor.apply_by_rank(&step.objects).await?;
        if !step.hooks.is_empty() {
            Box::pin(executor.run_hooks(step)).await?;
        }
        let has_more = position + 1 < steps.len() || executor.run.is_some();
        if has_more {
            executor.close_gate_unless_done(step);
        }
    }
    if executor.context.source.spec.is_gated || executor.inventory.listed.iter().any(|listed| listed.declared.is_hook())
    {
        Box::pin(executor.finish_hooks()).await?;
    }
    executor.stop_order.announce(executor.inventory, &executor.applied.reports);
    Ok(executor.applied)
}

struct Executor<'a> {
    context: &'a ReconcileContext<'a>,
    record: &'a mut RecordWriter,
    inventory: &'a mut Inventory,
    /// In spec order. An object's plan is taken when its turn comes.
    planned: Vec<Option<PlannedObject>>,
    /// It can be ahead of the record.
    run: Option<Box<HookRun>>,
    stop_order: StopOrder<'a>,
    /// Some workload or custom object is on its way to Ready, with whichever manifest it has.
    has_starting_workload: bool,
    applied: Applied,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Gate {
    Open,
    /// Changes are held. Repairs, suspensions and resumptions are made.
    Closed,
}

/// When an urgent write is made. A workload may be the operator that has to stop a custom object, so it is stopped last.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum UrgentTurn {
    InRank(Rank),
    AfterCustomObjects,
}

impl Executor<'_> {
    fn rank_of(&self, index: usize) -> Rank {
        rank(&self.inventory.listed[index].declared.identity.kind)
    }

    /// Makes the repairs and stops the workloads, so that neither waits for a long delivery.
    async fn apply_urgent(&mut self) -> Result<(), ReconcileError> {
        let is_suspended = self.context.suspended;
        let is_urgent = |index: &usize| {
            let (rank, write) =
                (self.rank_of(*index), self.planned[*index].as_ref().and_then(PlannedObject::first_write));
            let is_urgent = is_suspended && rank == Rank::Custom
                || write.is_some_and(|write| write.is_repair || write.step == Step::Suspend && rank == Rank::Workload);
            is_urgent && !self.inventory.listed[*index].declared.is_hook()
        };
        let urgent = (0..self.planned.len()).filter(is_urgent);
        let turn = |rank| match rank {
            Rank::Workload if is_suspended => UrgentTurn::AfterCustomObjects,
            rank => UrgentTurn::InRank(rank),
        };
        let mut urgent: Vec<_> = urgent.map(|index| (turn(self.rank_of(index)), index)).collect();
        urgent.sort_unstable();
        for batch in urgent.chunk_by(|a, b| a.0 == b.0) {
            let batch = Vec::from_iter(batch.iter().map(|(_, index)| *index));
            Box::pin(self.apply_together(&batch, Gate::Closed)).await?;
            for index in batch {
                // Its change may be due, which its own step will find out.
                if self.applied.reports[index]
                    .as_ref()
                    .is_some_and(|report| report.not_applied == Some(NotAppliedReason::Waiting))
                {
                    let observation = Observation::Postponed;
                    self.planned[index] =
                        Some(PlannedObject { not_applied: None, observation, plan: None, desired: None });
                }
            }
        }
        Ok(())
    }

    /// `objects` are sorted by [`batch_of`].
    async fn apply_by_rank(&mut self, objects: &[usize]) -> Result<(), ReconcileError> {
        let mut done = 0;
        while let Some(first) = objects.get(done) {
            let batch_at = |index: &usize| batch_of(&self.inventory.listed[*index].declared.identity.kind);
            let key @ (rank, _) = batch_at(first);
            let count = objects[done..].iter().take_while(|index| batch_at(index) == key).count();
            let batch = &objects[done..done + count];
            if rank == Rank::Interception && self.applied.hold.is_none() {
                self.applied.hold = gate::before_webhooks(self.inventory, &self.applied.reports, &objects[..done]);
            }
            let gate = if self.applied.hold.is_some() { Gate::Closed } else { Gate::Open };
            self.apply_together(batch, gate).await?;
            batch.iter().for_each(|index| self.adjust_report(*index));
            done += count;
        }
        Ok(())
    }

    /// Carries out the plans of these objects concurrently. `batch` is sorted.
    async fn apply_together(&mut self, batch: &[usize], gate: Gate) -> Result<(), ReconcileError> {
        let is_gate_closed = gate == Gate::Closed;
        let Self { context, record, inventory, applied, .. } = self;
        let (context, mut busy) = (*context, Vec::new());
        for &index in batch {
            match self.planned[index].take() {
                Some(PlannedObject { observation: Observation::Unchanged(report), .. }) => {
                    context.member().runtime.metrics.member.writes_skipped.inc();
                    applied.reports[index] = Some(*report);
                }
                Some(planned) => {
                    let stop_hold = self.stop_order.hold_for(inventory, index, &planned, &applied.reports);
                    busy.push((index, planned, stop_hold));
                }
                None => {}
            }
        }
        if busy.is_empty() {
            return Ok(());
        }
        if busy.iter().any(|(_, planned, _)| planned.first_write().is_some()) && !is_gate_closed {
            // Otherwise each of the objects would ask.
            context.check_hub_cache_is_current().await?;
        }

        let input = PlanInput { is_gate_closed, ..context.plan_input(record.stored(context.source)) };
        let mut all_listed = inventory.listed.iter_mut().enumerate();
        let tasks = busy.into_iter().filter_map(|(index, planned, stop_hold)| {
            let (_, listed) = all_listed.find(|(found, _)| *found == index)?;
            let size = listed.declared.manifest.json_len();
            let task = async move {
                if planned
                    .first_write()
                    .is_some_and(|write| !is_gate_closed || write.is_repair || !write.step.applies_manifest())
                {
                    context.pass.time_slice.check()?;
                }
                let input = PlanInput { stop_hold: stop_hold.as_ref(), ..input };
                match Box::pin(apply_listed(context, input, listed, planned)).await {
                    // The other objects need not wait for this one.
                    Err(ReconcileError::NotKnownYet) => Ok((index, None)),
                    finished => Ok((index, Some(finished?))),
                }
            };
            Some((size, task))
        });
        let (finished, outcome) = together(context, tasks).await;
        finished.into_iter().for_each(|(index, finished)| applied.note(index, finished));

        // The Jobs of a batch share one write of the record.
        let (stored, cluster_id) = (record.stored(context.source), context.session.cluster_id.as_deref());
        let has_runs = batch.iter().any(|index| runs::is_unrecorded(&inventory.listed[*index], stored, cluster_id));
        if has_runs && record.refusal().is_none() && matches!(outcome, Ok(()) | Err(ReconcileError::TimeSliceOver)) {
            Box::pin(runs::record(context, record, inventory)).await?;
        }
        outcome
    }

    /// Adds to an object's report what depends on the Work's other objects.
    fn adjust_report(&mut self, index: usize) {
        let declared = &self.inventory.listed[index].declared;
        let kind = &declared.identity.kind;
        let Some(report) = &mut self.applied.reports[index] else {
            self.has_starting_workload = true;
            return;
        };
        hold_old_phase(self.context, self.inventory, &declared.identity, report);
        let is_workload =
            matches!(rank(kind), Rank::Workload | Rank::Custom) && !kind.runs_once() && !declared.is_hook();
        let is_starting = report.entry.health == Health::Progressing || report.suspension != SuspendProgress::Done;
        self.has_starting_workload |= is_workload && report.entry.uid.is_some() && is_starting;
        let Some(hold) = self.applied.hold.as_ref().filter(|_| !self.context.is_paused()) else { return };
        // What the Work waits for may define the kind, or may remove the object that is in the way.
        let may_be_mended = declared.problem.as_deref().is_some_and(ManifestProblem::awaits_kind)
            || report.not_applied == Some(NotAppliedReason::Conflict);
        if may_be_mended || report.not_applied == Some(NotAppliedReason::Waiting) && !report.entry.applied {
            mark_held(report, hold);
        }
    }

    fn close_gate_unless_done(&mut self, step: &DeliveryStep) {
        if self.applied.hold.is_some() {
            return;
        }
        self.applied.hold = gate::after(step, self.run.as_deref(), self.inventory, &self.applied.reports);
        if self.applied.hold.is_some() {
            self.applied.blocking_step.clone_from(&step.objects);
            self.applied.holds_everything = step.stage == Stage::PreHooks;
        }
    }

    /// Records that the run has come to this stage, if nothing holds it.
    async fn reach(&mut self, stage: Stage) -> Result<(), ReconcileError> {
        let may_go_on = self.applied.hold.is_none() && !self.is_paused();
        match &mut self.run {
            Some(run) if run.stage < stage && may_go_on => run.stage = stage,
            _ => return Ok(()),
        }
        Box::pin(self.store_run_and_clean_up()).await
    }

    /// A pause does not hold a deletion.
    fn is_paused(&self) -> bool {
        self.context.is_paused() && !self.context.source.meta.deleting
    }
}

impl Applied {
    fn note(&mut self, index: usize, finished: Option<Finished>) {
        let (report, run_finalizer) = finished.map(|finished| (finished.report, finished.run_finalizer)).unzip();
        self.reports[index] = report;
        self.run_finalizers_to_remove.retain(|(earlier, _)| *earlier != index);
        self.run_finalizers_to_remove.extend(run_finalizer.flatten().map(|object| (index, object)));
    }
}

//! Runs the hooks of a step, and carries out their delete policies.
//!
//! A hook runs once, whenever the manager dies:
//!
//! 1. The record gets the run, from which each attempt at a hook has a token.
//! 2. The hook's object is created with that token as its hash. A Job or Pod also has the run finalizer.
//! 3. The record gets the hook's state. Only then is the finalizer removed, or the object deleted by its policy.

mod attempt;
mod holds;
mod report;

pub(in crate::work) use self::attempt::hook_conflict;
use self::{
    attempt::{Attempt, advance},
    holds::{hold_for_earlier_run, hold_for_resumption},
};
use super::{Executor, Gate};
use crate::{
    api::annotations,
    informer::Object,
    rules::{
        manifest::timing::HookEvent,
        sequence::{
            hook::{current_event, does_work, is_due_for_deletion, is_never_deleted},
            run::{HookRun, HookState, Stage},
            steps::DeliveryStep,
        },
    },
    work::{
        context::{ReconcileContext, ReconcileError},
        inventory::ListedObject,
        object_client::ObjectClient,
        object_state::Operation,
        ownership::Ownership,
    },
};

impl Executor<'_> {
    /// Closes the first gate if the run may not begin.
    pub(super) async fn hold_before_run(&mut self) -> Result<(), ReconcileError> {
        let Some(run) = self.run.as_ref().filter(|run| !run.is_first_without_hooks()) else { return Ok(()) };
        if self.applied.hold.is_none() && !self.is_paused() && (run.stage == Stage::PreHooks || run.events.is_empty()) {
            self.applied.hold = hold_for_earlier_run(self.context, self.inventory, run).await?;
            self.applied.holds_everything = self.applied.hold.is_some();
        }
        Ok(())
    }

    pub(super) async fn run_hooks(&mut self, step: &DeliveryStep) -> Result<(), ReconcileError> {
        let Some(run) = &self.run else { return Ok(()) };
        let declared = |index: usize| &self.inventory.listed[index].declared;
        let is_its_turn = |(index, event): &(usize, HookEvent)| {
            let (hook, id) = (declared(*index).hook(), String::from(declared(*index).id));
            hook.and_then(|hook| current_event(hook, &id, run)) == Some(*event)
        };
        let is_due = |(index, event): &&(usize, HookEvent)| {
            run.state(*event, &String::from(declared(*index).id)) == HookState::Due
        };
        let hooks: Vec<(usize, HookEvent)> = step.hooks.iter().copied().filter(is_its_turn).collect();
        if let Some(&(index, event)) =
            hooks.iter().find(is_due).filter(|_| self.applied.hold.is_none() && !self.is_paused())
        {
            self.applied.hold = hold_for_resumption(self.context, run, &declared(index).identity, event);
            self.applied.holds_everything = self.applied.hold.is_some() && step.stage < Stage::Objects;
        }

        let mut must_store = false;
        for (index, event) in hooks {
            must_store |= self.run_hook(index, event).await?;
            self.adjust_report(index);
        }
        if must_store { self.store_run_and_clean_up().await } else { Ok(()) }
    }

    /// Returns whether the hook's state has changed in a way that its object may not go on showing.
    async fn run_hook(&mut self, index: usize, event: HookEvent) -> Result<bool, ReconcileError> {
        let (context, is_paused) = (self.context, self.is_paused());
        let Some(run) = &self.run else { return Ok(false) };
        let id = String::from(self.inventory.listed[index].declared.id);
        let (before, token) = (run.state(event, &id), run.token(event, &id));
        let is_usable = self.inventory.listed[index].claim.is_some()
            && self.planned[index].as_ref().is_none_or(|planned| planned.not_applied.is_none());
        let mut state = before;
        if is_usable && matches!(before, HookState::Due | HookState::Started) {
            self.planned[index] = None;
            let input = context.plan_input(self.record.stored(context.source));
            let attempt = Attempt { token, state, may_start: self.applied.hold.is_none() && !is_paused };
            let finished = match advance(context, input, &mut self.inventory.listed[index], attempt).await {
                Ok((finished, now)) => {
                    state = now;
                    Some(finished)
                }
                Err(ReconcileError::NotKnownYet) => None,
                Err(error) => return Err(error),
            };
            self.applied.note(index, finished);
        } else {
            self.apply_together(&[index], Gate::Closed).await?;
        }

        let listed = &self.inventory.listed[index];
        if let Some(report) = &mut self.applied.reports[index] {
            report::show_state(report, context, listed, (event, state), is_paused);
        }
        if let Some(run) = &mut self.run {
            run.set_state(event, &id, state);
        }
        Ok(state != before && (state != HookState::Succeeded || does_work(&listed.declared.identity)))
    }

    /// Ends the run if every step is done, and reports on the hooks that have no step in it.
    pub(super) async fn finish_hooks(&mut self) -> Result<(), ReconcileError> {
        let are_workloads_back = !self.context.suspended && !self.has_starting_workload;
        if let Some(run) = self.run.as_mut().filter(|run| run.awaits_workloads && are_workloads_back) {
            run.awaits_workloads = false;
            self.context.requeue.now();
        }
        if let Some(run) = self.run.as_ref().filter(|run| run.is_deletion == self.context.source.meta.deleting) {
            self.reach(run.stage_after_steps()).await?;
            self.store_run_and_clean_up().await?;
        }
        let idle: Vec<usize> = (0..self.planned.len()).filter(|index| self.planned[*index].is_some()).collect();
        self.apply_together(&idle, Gate::Closed).await?;
        for index in idle {
            if let Some(report) = &mut self.applied.reports[index] {
                report::show_idle(report, self.context, &self.inventory.listed[index]);
            }
        }
        Ok(())
    }

    /// Stores the run, and then deletes the objects whose delete policy asks for that, the last one first.
    pub(super) async fn store_run_and_clean_up(&mut self) -> Result<(), ReconcileError> {
        let Some(run) = &self.run else { return Ok(()) };
        self.record.store_hooks(self.context, run).await?;
        if self.is_paused() {
            return Ok(());
        }
        let mut due: Vec<_> = self.inventory.listed.iter().enumerate().collect();
        due.retain(|(_, listed)| listed.declared.is_hook() && !is_never_deleted(&listed.declared.identity));
        due.sort_by_key(|(_, ListedObject { declared, .. })| {
            (declared.manifest.timing.wave, declared.identity.key.name())
        });
        let with_object =
            |(index, listed): (usize, &ListedObject)| Some((index, spent_object(self.context, listed, run)?));
        let due: Vec<(usize, Object)> = due.into_iter().rev().filter_map(with_object).collect();
        for (index, object) in due {
            let ListedObject { declared, claim: Some(claim), state } = &mut self.inventory.listed[index] else {
                continue;
            };
            let mut client =
                ObjectClient { context: self.context, identity: &declared.identity, informer: &claim.informer, state };
            if client.state.retry_time(Operation::Remove).is_none() {
                attempt::delete(&mut client, &object).await?;
                // The report was made while the object existed.
                self.context.requeue.now();
            }
            if let Some(time) = client.state.retry_time(Operation::Remove) {
                self.context.requeue.at(time);
            }
        }
        Ok(())
    }
}

/// The hook's object, if its delete policy removes it now.
fn spent_object(context: &ReconcileContext, listed: &ListedObject, run: &HookRun) -> Option<Object> {
    let ListedObject { declared, state, .. } = listed;
    let (hook, object, id) = (declared.hook()?, listed.cached(context)?, String::from(declared.id));
    let is_present = state.deleted_uid.as_deref() != Some(object.uid())
        && object.metadata.rest().deletion_timestamp.is_none()
        && Ownership::of(context, &declared.identity, state, &object.metadata).is_ours();
    let token = object.metadata.annotation(annotations::HASH).filter(|_| is_present)?;
    let is_spent = |event: &HookEvent| is_due_for_deletion(hook, &id, *event, run) && run.token(*event, &id) == token;
    run.events.iter().any(is_spent).then_some(object)
}

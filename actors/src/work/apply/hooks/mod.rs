//! Runs the hooks of a step, and carries out their delete policies.
//!
//! A hook runs once, whenever the manager dies:
//!
//! 1. The record gets the run, from which each attempt at a hook has a token.
//! 2. The hook's object is created with that token as its hash. A Job or Pod also has the run finalizer.
//! 3. The record gets the hook's state. Only then is the finalizer removed, or the object deleted by its policy.

mod attempt;
mod report;

use serde_json::Value;

use self::attempt::{Attempt, advance};
use super::Executor;
use crate::{
    api::annotations,
    hub_api::ObjectId,
    informer::Object,
    object::identity::Identity,
    rules::{
        manifest::timing::{HookEvent, is_hook},
        sequence::{
            hook::{does_work, is_due_for_deletion, is_never_deleted},
            run::{HookRun, HookState, Stage},
            steps::DeliveryStep,
        },
        status::summary::Hold,
    },
    work::{
        context::{ReconcileContext, ReconcileError},
        inventory::{Inventory, ListedObject},
        object_client::ObjectClient,
        object_state::Operation,
        ownership::Ownership,
        runs,
    },
};

impl Executor<'_> {
    pub(super) async fn run_hooks(&mut self, step: &DeliveryStep) -> Result<(), ReconcileError> {
        let id_of = |index: usize| String::from(self.inventory.listed[index].declared.id);
        let Some(run) = &self.run else { return Ok(()) };
        // A hook of several events is dealt with at the first that it has not got past, or else at its last.
        let is_at = |(index, event): &&(usize, HookEvent)| {
            let hook = self.inventory.listed[*index].declared.hook();
            let mut events = run.current_events().iter().filter(|event| hook.is_some_and(|hook| hook.runs_on(**event)));
            let unfinished = events.clone().find(|event| run.state(**event, &id_of(*index)) != HookState::Succeeded);
            unfinished.or(events.next_back()) == Some(event)
        };
        let hooks: Vec<(usize, HookEvent)> = step.hooks.iter().filter(is_at).copied().collect();
        let first_due = hooks.iter().find(|(index, event)| run.state(*event, &id_of(*index)) == HookState::Due);
        if let Some(&(index, event)) = first_due.filter(|_| self.applied.hold.is_none() && !self.is_paused()) {
            self.applied.hold = self.hold_before_start(index, event).await?;
            self.applied.holds_everything = self.applied.hold.is_some() && step.stage < Stage::Objects;
        }

        let mut must_store = false;
        for (index, event) in hooks {
            must_store |= self.run_hook(index, event).await?;
            self.adjust_report(index);
        }
        if must_store { self.store_run_and_clean_up().await } else { Ok(()) }
    }

    async fn hold_before_start(&mut self, index: usize, event: HookEvent) -> Result<Option<Hold>, ReconcileError> {
        if self.context.suspended {
            let hook = &self.inventory.listed[index].declared.identity;
            return Ok(Some(Hold::waiting_for(format_args!("a resumption, which starts the {event} hook {hook}"))));
        }
        let Some(run) = &self.run else { return Ok(None) };
        let earlier = running_hook_of_earlier_run(self.context, self.inventory, run).await?;
        Ok(earlier.map(|hook| {
            Hold::waiting_for(format_args!("the hook {hook} of an earlier edit to end; deleting it ends it"))
        }))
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
            self.apply_together(&[index], true).await?;
        }

        let listed = &self.inventory.listed[index];
        if let Some(report) = &mut self.applied.reports[index] {
            report::show_state(report, context, listed, (event, state), is_paused);
        }
        self.run.iter_mut().for_each(|run| run.set_state(event, &id, state));
        Ok(state != before && (state != HookState::Succeeded || does_work(&listed.declared.identity)))
    }

    /// Ends the run if every step is done, and reports on the hooks that have no step in it.
    pub(super) async fn finish_hooks(&mut self) -> Result<(), ReconcileError> {
        if let Some(run) = self.run.as_ref().filter(|run| run.is_deletion == self.context.source.meta.deleting) {
            self.reach(run.stage_after_steps()).await?;
            self.store_run_and_clean_up().await?;
        }
        let idle: Vec<usize> = (0..self.planned.len()).filter(|index| self.planned[*index].is_some()).collect();
        self.apply_together(&idle, true).await?;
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

/// An edit must not kill a migration halfway, or start a second one beside it. A hook that has no running Pod, as with an
/// image that cannot be pulled, does not count: the edit may be what mends it.
async fn running_hook_of_earlier_run(
    context: &ReconcileContext<'_>,
    inventory: &mut Inventory,
    run: &HookRun,
) -> Result<Option<Identity>, ReconcileError> {
    let kinds = &inventory.kinds;
    let listed = inventory.listed.iter_mut().map(|listed| (&listed.declared.identity, &mut listed.state));
    for (identity, state) in listed.chain(&mut inventory.dropped).filter(|(identity, _)| identity.kind.runs_once()) {
        let informer =
            kinds.iter().filter(|in_use| in_use.kind == identity.kind).find_map(|in_use| in_use.informer().ok());
        let Some(informer) = informer.filter(|_| state.uid().is_some()) else { continue };
        let mut client = ObjectClient { context, identity, informer, state };
        let object = match client.read_whole().await {
            Ok(object) => object.filter(|object| client.state.uid() == Some(object.uid())),
            Err(error) => error.into_message().map(|_| None)?,
        };
        let Some(object) = object.filter(|object| is_hook(&object.metadata.annotations())) else { continue };
        let (id, hash) = (String::from(ObjectId::of(identity)), object.metadata.annotation(annotations::HASH));
        let is_of_this_run = run.events.iter().any(|event| hash == Some(run.token(*event, &id)));
        if !is_of_this_run && object.parse().is_ok_and(|live| has_running_pod(identity, &live)) {
            context.requeue.with_backoff();
            return Ok(Some(identity.clone()));
        }
    }
    Ok(None)
}

fn has_running_pod(hook: &Identity, live: &Value) -> bool {
    let status = &live["status"];
    let is_running = status["phase"] == "Running" || status["active"].as_i64() > Some(0) && status["ready"] != 0;
    is_running && runs::result_of(&hook.kind, live).is_none()
}

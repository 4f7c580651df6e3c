//! Carries out the plan for one object.
//!
//! A write's reply shows what the server made of it, so the object is planned again after each of its writes.

use futures::future::join;

use super::{repairs, write};
use crate::{
    informer::{CacheRead, Object},
    object::metadata::Metadata,
    rules::{
        apply::Step,
        manifest::desired::Desired,
        status::summary::{NotAppliedReason, ObjectReport},
        suspend::can_be_server,
    },
    work::{
        context::{ObjectError, ReconcileContext, ReconcileError},
        describe::{self, Description, identify},
        evaluate, interpret,
        inventory::{Declared, ListedObject},
        object_client::{ConflictCounter, MAX_CONFLICTS, ObjectClient, ObjectRead},
        object_state::{ObjectState, Operation},
        observe::{Observation, Observed, inspect, report_inputs},
        plan::{
            Next, NotApplied, ObjectPlan, PlanError, PlanInput, PlannedObject, Subject, Write, decode, plan_object,
        },
        schema, suspend,
    },
};

/// More than any object needs.
pub(super) const MAX_PLANS_PER_OBJECT: u32 = 11 + MAX_CONFLICTS;

pub(super) struct Finished {
    pub report: ObjectReport,
    /// The object, if its run finalizer can go.
    pub run_finalizer: Option<Metadata>,
}

pub(super) async fn apply_listed(
    context: &ReconcileContext<'_>,
    input: PlanInput<'_>,
    listed: &mut ListedObject,
    PlannedObject { observation, mut not_applied, plan, desired, .. }: PlannedObject,
) -> Result<Finished, ReconcileError> {
    let ListedObject { declared, claim, state } = listed;
    let (identity, version) = (&declared.identity, &*declared.manifest.version);
    let converged = match (observation, plan, claim) {
        (Observation::NotKnownYet, ..) => return Err(ReconcileError::NotKnownYet),
        (Observation::Unchanged(report), ..) => return Ok(Finished { report: *report, run_finalizer: None }),
        (Observation::Unreadable(why), ..) => Err(ObjectError::Refused(why)),
        (Observation::Read(observed), Some(plan), Some(claim)) => {
            // The manifest is needed for a write, or to decide whether a workload may stop.
            let may_be_held = input.suspended && can_be_server(&identity.kind);
            let is_settled = !may_be_held && plan.as_ref().is_ok_and(|plan| is_final(plan, input));
            let needs_manifest = not_applied.is_none() && !is_settled;
            let decode = || declared.desired(input.policy, &input.source.spec).ok().map(Box::new);
            let desired = desired.or_else(|| needs_manifest.then(decode).flatten());
            let subject = declared.subject(desired.as_deref());
            let mut client = ObjectClient { context, identity, informer: &claim.informer, state };
            Box::pin(converge(&mut client, input, subject, observed, Some(plan))).await
        }
        (Observation::Postponed, _, Some(claim)) => {
            let desired = declared.desired(input.policy, &input.source.spec);
            if let (Err(error), None) = (&desired, &not_applied) {
                not_applied = Some(NotApplied { reason: NotAppliedReason::ApplyFailed, message: error.to_string() });
            }
            let desired = desired.ok().filter(|_| not_applied.is_none());
            let subject = declared.subject(desired.as_ref());
            let mut client = ObjectClient { context, identity, informer: &claim.informer, state };
            Box::pin(read_and_converge(&mut client, input, subject)).await
        }
        _ => {
            let mut report = match declared.problem.as_deref().filter(|problem| problem.hides_object()) {
                Some(problem) => describe::unreadable(state, context.suspended, &problem.to_string()),
                None => ObjectReport::default(),
            };
            if let Some(not_applied) = not_applied {
                describe::mark_not_applied(&mut report, not_applied);
            }
            identify(&mut report.entry, identity, version, state);
            return Ok(Finished { report, run_finalizer: None });
        }
    };
    finish(context, declared, state, converged, not_applied)
}

/// Whether the plan, which was made for an open gate, leaves nothing to do.
fn is_final(plan: &ObjectPlan, input: PlanInput) -> bool {
    matches!(&plan.next, Next::Report(description) if !input.is_gate_closed || description.is_reusable)
}

/// Turns the last description of an object into its report.
pub(super) fn finish(
    context: &ReconcileContext,
    declared: &Declared,
    state: &mut ObjectState,
    converged: Result<(Description, Observed), ObjectError>,
    not_applied: Option<NotApplied>,
) -> Result<Finished, ReconcileError> {
    let (identity, version) = (&declared.identity, &*declared.manifest.version);
    let (description, observed) = match converged {
        Ok(converged) => converged,
        Err(error) => {
            let message = error.into_message()?;
            context.requeue.with_backoff();
            let mut report = describe::unreadable(state, context.suspended, &message);
            report.set_not_applied(NotAppliedReason::ApplyFailed, message);
            identify(&mut report.entry, identity, version, state);
            return Ok(Finished { report, run_finalizer: None });
        }
    };
    let Description { mut report, is_reusable, can_lose_run_finalizer, possible_break, .. } = description;
    if let Some(time) = possible_break {
        context.work.note_possible_break(time.min(context.now));
    }
    let run_finalizer = observed.object().filter(|_| can_lose_run_finalizer).map(|object| object.metadata.clone());
    identify(&mut report.entry, identity, version, state);
    if observed.watch_error.is_none() && not_applied.is_none() {
        state.save_report(&report, is_reusable.then(|| report_inputs(context, identity, observed.object())));
    }
    // Not in the saved report, which becomes the Job's last entry once the finalizer has gone.
    if let Some(failure) = state.failure(Operation::RemoveRunFinalizer).filter(|_| can_lose_run_finalizer) {
        report.entry.message.get_or_insert_with(|| failure.message.clone());
    }
    if let Some(watch_error) = observed.watch_error {
        describe::mark_unwatched(&mut report, watch_error);
    }
    if let Some(not_applied) = not_applied {
        describe::mark_not_applied(&mut report, not_applied);
    }
    Ok(Finished { report, run_finalizer })
}

/// Suspends or resumes an object that waits to be pruned. The report's entry does not name the object.
pub(in crate::work) async fn apply_dropped(
    client: &mut ObjectClient<'_>,
    input: PlanInput<'_>,
    subject: Subject<'_>,
    object: &Object,
) -> Result<ObjectReport, ReconcileError> {
    let context = client.context;
    if let Some(report) = client.state.saved_report(report_inputs(context, subject.identity, Some(object))) {
        return Ok(report);
    }
    let converged = async {
        let observed =
            inspect(client, ObjectRead { object: Some(object.clone()), watch_error: None }, || false).await?;
        converge(client, input, subject, observed, None).await
    };
    match converged.await {
        Ok((Description { report, is_reusable, .. }, observed)) => {
            // The saved report of a Job or Pod is its result, which must not be replaced.
            if !subject.identity.kind.runs_once() {
                client.state.save_report(
                    &report,
                    is_reusable.then(|| report_inputs(context, subject.identity, observed.object())),
                );
            }
            Ok(report)
        }
        Err(error) => Ok(describe::unreadable(client.state, input.suspended, &error.into_message()?)),
    }
}

pub(super) async fn read_and_converge(
    client: &mut ObjectClient<'_>,
    input: PlanInput<'_>,
    subject: Subject<'_>,
) -> Result<(Description, Observed), ObjectError> {
    let read = client.read().await?;
    let observed = inspect(client, read, || subject.desired.is_some_and(Desired::may_adopt)).await?;
    converge(client, input, subject, observed, None).await
}

/// Writes and plans again until the object needs no write that is not backed off. Returns the object as it is then.
async fn converge(
    client: &mut ObjectClient<'_>,
    input: PlanInput<'_>,
    subject: Subject<'_>,
    mut observed: Observed,
    mut planned: Option<Result<ObjectPlan, PlanError>>,
) -> Result<(Description, Observed), ObjectError> {
    let context = client.context;
    let may_adopt = || subject.desired.is_some_and(Desired::may_adopt);
    let plan_error = |error| match error {
        PlanError::RulePanic(panic) => context.rule_panicked(&panic),
        PlanError::TooDeep => ObjectError::Refused("the object is nested more than 127 deep".to_owned()),
    };
    if matches!(planned, Some(Ok(ObjectPlan { next: Next::Write(_), .. })))
        && let Some(newer) = newer_in_cache(client, &observed)?
    {
        observed = inspect(client, newer, may_adopt).await?;
        planned = None;
    }

    let mut own_hold = None;
    if context.suspended {
        let serves_webhook = suspend::webhook_hold(context, subject, &observed);
        let has_older_pods = suspend::older_pods_hold(context, subject.identity, &observed);
        let (serves_webhook, has_older_pods) = Box::pin(join(serves_webhook, has_older_pods)).await;
        own_hold = serves_webhook?.or(has_older_pods?);
    }
    let input = PlanInput { stop_hold: own_hold.as_ref().or(input.stop_hold), ..input };
    planned.take_if(|plan| {
        input.stop_hold.is_some() || input.is_gate_closed && plan.as_ref().is_ok_and(|plan| !is_final(plan, input))
    });

    let (mut was_just_applied, mut conflicts) = (false, ConflictCounter::default());
    for _ in 0..MAX_PLANS_PER_OBJECT {
        let plan = loop {
            let plan_now = || plan_object(input, subject, client.state, &observed, decode(&observed)?.as_ref());
            let plan = planned.take().unwrap_or_else(plan_now).map_err(plan_error)?;
            // Each topic is asked once for one version of the object.
            let ObjectPlan { next: Next::Interpret(inquiry), .. } = plan else { break plan };
            if let Some((live, found)) = decode(&observed).map_err(plan_error)?.zip(observed.found.as_mut()) {
                Box::pin(interpret::ask(context, input, *inquiry, subject, &live, found, client.state)).await?;
            }
        };
        if std::mem::take(&mut was_just_applied) && !plan.drift.is_empty() {
            client.state.accept_diffs(plan.drift);
            continue;
        }
        plan.changes.apply_to(client.state);
        if let Some(time) = plan.retry_at {
            context.requeue.at(time);
        }
        match plan.next {
            Next::Report(description) => {
                if description.needs_polling {
                    context.requeue.with_backoff();
                }
                return Ok((*description, observed));
            }
            Next::Interpret(_) => {}
            Next::ReadSchema => {
                if let Some(found) = &mut observed.found {
                    found.schema = Some(schema::read(context, client.informer).await?);
                }
            }
            Next::CheckPods => {
                if let Some(found) = &mut observed.found {
                    found.pods = Some(suspend::check_pods(client, &found.object.metadata).await?);
                }
            }
            Next::Evaluate(question) => {
                if let Some(object) = observed.object() {
                    Box::pin(evaluate::on_another_thread(client, *question, object)).await?;
                }
            }
            Next::ReadStorageClass(class) => {
                if let Some(found) = &mut observed.found {
                    found.binding = Some(Box::pin(evaluate::claim_binding(client, &found.object, &class)).await?);
                }
            }
            Next::Write(write) => {
                let (live, subject) = (decode(&observed).map_err(plan_error)?, subject.retained_from(&observed));
                let repair = Box::pin(repairs::describe(client, subject, write, &plan.drift, live.as_ref())).await?;
                context.check_current().await?;
                let written = write::execute(client, subject, write, live.as_ref()).await;
                // An apply changes nothing if a webhook rewrites the value again.
                let has_changed = |after: &Option<Object>| version(after.as_ref()) != version(observed.object());
                if let Some(repair) = repair.filter(|_| written.as_ref().is_ok_and(has_changed)) {
                    repairs::report(context, repair);
                }
                was_just_applied = written.is_ok() && write.step.applies_manifest();
                let object = note_write(client, write, written, observed.object(), &mut conflicts).await?;
                observed = inspect(client, ObjectRead { object, watch_error: observed.watch_error }, may_adopt).await?;
            }
        }
    }
    Err(ObjectError::Refused("another writer undoes each write at once".to_owned()))
}

fn version(object: Option<&Object>) -> Option<&Metadata> {
    object.map(|object| &object.metadata)
}

/// The writes for earlier objects took time, in which this object may have changed.
fn newer_in_cache(client: &ObjectClient, observed: &Observed) -> Result<Option<ObjectRead>, ReconcileError> {
    match client.cached() {
        CacheRead::Known(object) if version(object.as_ref()) != version(observed.object()) => {
            Ok(Some(ObjectRead { object, watch_error: None }))
        }
        CacheRead::Pending => Err(ReconcileError::NotKnownYet),
        CacheRead::Known(_) | CacheRead::NotKept | CacheRead::Unsynced | CacheRead::Failing(_) => Ok(None),
    }
}

/// Puts the result of a write in the object's state. Returns the object to plan from next.
pub(super) async fn note_write(
    client: &mut ObjectClient<'_>,
    write: Write,
    written: Result<Option<Object>, ObjectError>,
    before: Option<&Object>,
    conflicts: &mut ConflictCounter,
) -> Result<Option<Object>, ObjectError> {
    let operation = write.step.into();
    match written {
        Ok(object) => {
            client.context.pass.time_slice.note_write();
            client.state.clear_failure(operation);
            if write.is_repair {
                client.state.note_repair();
            }
            if write.step == Step::Create {
                client.state.created.get_or_insert_with(tokio::time::Instant::now);
            }
            Ok(object)
        }
        Err(ObjectError::Conflict) => {
            let object = client.get().await?;
            if let Some(message) = conflicts.count(before, object.as_ref()) {
                client.state.note_failure(operation, message);
            }
            Ok(object)
        }
        Err(ObjectError::Refused(message)) => {
            let identity = client.identity;
            tracing::debug!(kind = %identity.kind, object = ?identity.key.as_str(), error = message, "a write failed");
            client.state.note_failure(operation, message);
            Ok(before.cloned())
        }
        Err(error @ ObjectError::Reconcile(_)) => Err(error),
    }
}

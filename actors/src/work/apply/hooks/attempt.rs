//! The requests of one attempt at one hook.

use crate::{
    api::{Health, annotations},
    hub_api::RunResult,
    informer::Object,
    rules::{
        apply::Step,
        manifest::{
            desired::Desired,
            timing::{HookTool, is_hook},
        },
        sequence::{
            hook::{HookAction, HookObject, decide, is_never_deleted},
            run::HookState,
        },
        status::summary::{NotAppliedReason, ObjectReport},
    },
    work::{
        apply::{
            object::{Finished, MAX_PLANS_PER_OBJECT, finish, note_write, read_and_converge},
            write,
        },
        context::{ObjectError, ReconcileContext, ReconcileError},
        describe::Description,
        inventory::{Declared, ListedObject},
        object_client::{ConflictCounter, ObjectClient},
        object_state::Operation,
        observe::{Found, Observed},
        ownership::Ownership,
        plan::{NotApplied, PlanInput, Write, decode},
        runs,
    },
};

pub(super) struct Attempt {
    pub token: String,
    /// As the record has it.
    pub state: HookState,
    pub may_start: bool,
}

/// Takes the hook as far as it can go now. Returns the report on its object, and its new state.
pub(super) async fn advance(
    context: &ReconcileContext<'_>,
    input: PlanInput<'_>,
    ListedObject { declared, claim, state }: &mut ListedObject,
    mut attempt: Attempt,
) -> Result<(Finished, HookState), ReconcileError> {
    let informer = &claim.as_ref().ok_or(ReconcileError::NotKnownYet)?.informer;
    let mut client = ObjectClient { context, identity: &declared.identity, informer, state };
    let (converged, not_applied) = match Box::pin(write_until_at_rest(&mut client, input, declared, &mut attempt)).await
    {
        Ok((description, observed, not_applied)) => (Ok((description, observed)), not_applied),
        Err(error) => (Err(error), None),
    };
    Ok((finish(context, declared, state, converged, not_applied)?, attempt.state))
}

async fn write_until_at_rest(
    client: &mut ObjectClient<'_>,
    input: PlanInput<'_>,
    declared: &Declared,
    attempt: &mut Attempt,
) -> Result<(Description, Observed, Option<NotApplied>), ObjectError> {
    let desired = declared.desired(input.policy, &input.source.spec);
    let desired =
        Desired { hash: attempt.token.clone(), ..desired.map_err(|error| ObjectError::Refused(error.to_string()))? };
    let (subject, mut conflicts, mut has_asked_server) =
        (declared.subject(Some(&desired)), ConflictCounter::default(), false);
    for _ in 0..MAX_PLANS_PER_OBJECT {
        let (description, observed) = read_and_converge(client, input, subject).await?;
        let object = classify(declared, &desired, &observed, &description.report);
        let action = decide(client.identity, attempt.state, object, attempt.may_start);
        let operation = if action == HookAction::Delete { Operation::Remove } else { Operation::Apply };
        match (action, observed.found.as_ref()) {
            // The informer of a new leader may not have the object yet.
            (HookAction::Rest(HookState::Failed), _)
                if !matches!(object, HookObject::Current(_)) && !has_asked_server =>
            {
                has_asked_server = true;
                client.get().await?;
            }
            (HookAction::Rest(state), _) => {
                attempt.state = state;
                let is_in_conflict = object == HookObject::SomeoneElses && state == HookState::Due;
                if is_in_conflict {
                    client.context.requeue.with_backoff();
                }
                let conflict = observed.found.as_ref().filter(|_| is_in_conflict).map(conflict);
                return Ok((description, observed, conflict));
            }
            _ if let Some(time) = client.state.retry_time(operation) => {
                client.context.requeue.at(time);
                let failed = client.state.failure(operation).map(|failure| failure.message.clone());
                let failed = failed.map(|message| NotApplied { reason: NotAppliedReason::ApplyFailed, message });
                return Ok((description, observed, failed));
            }
            (HookAction::Delete, Some(found)) => delete(client, &found.object).await?,
            (_, found) => {
                let step = found
                    .map_or(Step::Create, |found| if found.ownership.is_ours() { Step::Update } else { Step::Adopt });
                let (write, live) = (Write { step, is_repair: false, stops: false }, decode(&observed).ok().flatten());
                client.context.check_current().await?;
                let written = write::execute(client, subject, write, live.as_ref()).await;
                note_write(client, write, written, observed.object(), &mut conflicts).await?;
            }
        }
    }
    Err(ObjectError::Refused("another writer undoes each write at once".to_owned()))
}

/// A refusal is noted in the object's state.
pub(super) async fn delete(client: &mut ObjectClient<'_>, object: &Object) -> Result<(), ReconcileError> {
    client.context.check_current().await?;
    match client.delete(object.uid()).await {
        Ok(_) => client.state.clear_failure(Operation::Remove),
        Err(error) => {
            let why = error.into_message()?;
            client.state.note_failure(Operation::Remove, format!("cannot delete the hook's object: {why}"));
        }
    }
    Ok(())
}

fn classify(declared: &Declared, desired: &Desired, observed: &Observed, report: &ObjectReport) -> HookObject {
    let Some(found @ Found { object, ownership, .. }) = &observed.found else { return HookObject::Absent };
    if ownership.is_ours() && object.metadata.annotation(annotations::HASH).as_ref() == Some(&desired.hash) {
        return HookObject::Current(state_shown(declared, desired, object, report));
    }
    match (may_replace(declared, desired, found), object.metadata.rest().deletion_timestamp) {
        (false, _) => HookObject::SomeoneElses,
        (true, Some(_)) => HookObject::Terminating,
        (true, None) => HookObject::Earlier,
    }
}

fn may_replace(declared: &Declared, desired: &Desired, Found { object, ownership, .. }: &Found) -> bool {
    match ownership {
        Ownership::Ours { .. } | Ownership::Retained | Ownership::CreatedByKubernetes => true,
        // Helm leaves its hooks' objects behind. Any other object of that name is not deleted for a hook.
        Ownership::Unowned => {
            desired.may_adopt() && (is_never_deleted(&declared.identity) || is_hook(&object.metadata.annotations()))
        }
        Ownership::OtherWork(_) => false,
    }
}

/// Why the hook cannot start while `found` has its name.
pub(in crate::work) fn hook_conflict(declared: &Declared, desired: &Desired, found: &Found) -> Option<String> {
    (!may_replace(declared, desired, found)).then(|| conflict(found).message)
}

fn state_shown(declared: &Declared, desired: &Desired, object: &Object, report: &ObjectReport) -> HookState {
    let (kind, annotations) = (&declared.identity.kind, &desired.options.health);
    let is_judged_by_manifest = annotations.ready_when.is_some();
    if kind.runs_once() && !is_judged_by_manifest {
        // A running Pod is Ready, and one that cannot pull its image yet has Failed. Neither is the end of a hook.
        return match object.parse().ok().and_then(|live| runs::result_of(kind, &live)) {
            Some(RunResult::Succeeded) => HookState::Succeeded,
            Some(RunResult::Failed) => HookState::Failed,
            None => HookState::Started,
        };
    }
    // Helm waits only for Jobs and Pods.
    let is_awaited = is_judged_by_manifest || declared.hook().is_some_and(|hook| hook.tool == HookTool::Argo);
    match report.entry.health {
        Health::Failed if is_awaited => HookState::Failed,
        health if is_awaited && health != Health::Ready => HookState::Started,
        _ => HookState::Succeeded,
    }
}

fn conflict(found: &Found) -> NotApplied {
    let message = match &found.ownership {
        Ownership::OtherWork(owner) => format!("it belongs to {owner}; give one of the two another name"),
        _ => "it exists and is not ours; delete it, or set onConflict: Adopt if it is left from an earlier hook"
            .to_owned(),
    };
    NotApplied { reason: NotAppliedReason::Conflict, message }
}

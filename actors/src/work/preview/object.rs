//! The dry run of one manifest or hook.

use std::{cell::RefCell, collections::BTreeSet};

use serde_json::Value;

use super::{
    change_of,
    secrets::{explain_stand_ins, may_be_unchanged_and_immutable},
};
use crate::{
    api::{ObjectAction, ObjectChange},
    object::{
        Live,
        api_error::ApiError,
        identity::{Identity, Key},
        pointer,
    },
    rules::{
        apply::{
            Step,
            merge::{Merged, Owners},
        },
        manifest::{desired::Desired, timing::is_hook},
        preview::{fields::changed_fields, results::MemberPreview},
        status::summary::NotAppliedReason,
    },
    work::{
        apply::{execute, hook_conflict},
        context::{ObjectError, ReconcileContext, ReconcileError},
        inventory::{Declared, ListedObject},
        member_api::WriteMode,
        object_client::ObjectClient,
        observe::{Observation, Observed},
        plan::{Next, NotApplied, ObjectPlan, PlanError, PlannedObject, Write, decode},
    },
};

/// What the dry runs on one member share.
pub(super) struct Trial<'a> {
    pub context: &'a ReconcileContext<'a>,
    /// The namespaces that the change creates.
    pub new_namespaces: BTreeSet<String>,
    pub only_removals: bool,
    pub preview: RefCell<MemberPreview>,
}

/// What a dry run has shown.
enum Outcome {
    /// The object as the write would leave it.
    Written(Value),
    Recreated,
    /// The member has not seen the write as it will be made. The text says why.
    NotChecked(&'static str),
    Refused(String),
}

const CRD_IS_PENDING: &str = "not checked, since the member does not serve its kind until its CRD is applied";

/// `None` if nothing that a user can see would change.
pub(super) async fn try_manifest(
    trial: &Trial<'_>,
    ListedObject { declared, claim, state }: &mut ListedObject,
    PlannedObject { not_applied, observation, plan, .. }: PlannedObject,
) -> Result<Option<ObjectChange>, ReconcileError> {
    let (context, observed) = (trial.context, observed(&observation)?);
    let write = plan.as_ref().and_then(|plan| plan.as_ref().ok()?.delivery);
    let known = outcome_without_request(not_applied, &observation).or_else(|| outcome_without_write(plan?, observed?));
    if write.is_none() && known.is_none() {
        return Ok(None);
    }
    let desired = declared.desired(context.policy(), &context.source.spec).ok();
    let may_be_recreated = write.is_some_and(|write| write.step == Step::Update)
        && desired.as_ref().is_some_and(|desired| desired.options.recreate);
    if trial.only_removals && !may_be_recreated {
        return Ok(None);
    }
    let live = observed.and_then(|observed| decode(observed).ok().flatten());
    let outcome = match (known, write, &desired, claim) {
        (Some(outcome), ..) => outcome,
        (None, Some(write), Some(desired), Some(claim)) => {
            let mut client = ObjectClient { context, identity: &declared.identity, informer: &claim.informer, state };
            try_write(trial, &mut client, declared, desired, write, live.as_ref()).await?
        }
        _ => return Ok(None),
    };

    let exists = observed.is_some_and(|observed| observed.found.is_some());
    let action = match (&outcome, write.map(|write| write.step)) {
        (Outcome::Recreated, _) => ObjectAction::Recreate,
        (_, Some(Step::Adopt)) => ObjectAction::Adopt,
        _ if exists => ObjectAction::Change,
        _ => ObjectAction::Create,
    };
    let mut change = change_of(action, &declared.identity, &declared.manifest.version);
    let written = outcome.describe_in(&mut change);
    let is_written = written.is_some();
    // An object that the plan has refused may be someone else's, and is not shown.
    let is_shown = write.is_some() || change.error.is_none();
    let of_secret = desired.as_ref().filter(|_| declared.identity.kind.is_secret());
    let stand_ins = of_secret.and_then(|desired| explain_stand_ins(&desired.body));
    if let Some((before, after)) = desired.filter(|_| is_shown).map(|desired| versions(desired, live, written)) {
        change.fields = changed_fields(&declared.identity.kind, before, after);
    }
    let is_invisible = change.fields.is_empty() && change.error.is_none() && change.message.is_none();
    if action == ObjectAction::Change && (is_invisible || trial.only_removals && is_written) {
        return Ok(None);
    }
    if trial.only_removals && change.error.is_none() {
        // The dry run has not ruled out that the object would be created again.
        change.error = change.message.take();
    }
    change.message = change.message.into_iter().chain(stand_ins).reduce(|first, second| format!("{first}; {second}"));
    trial.preview.borrow_mut().admit_fields(&mut change);
    Ok(Some(change))
}

/// The object before and after the change. A new object is shown as its manifest, since the member's reply has defaults
/// and allocated values.
fn versions(desired: Desired, live: Option<Live>, written: Option<Value>) -> (Value, Value) {
    let Some(Live { object, our_fields, .. }) = live else { return (Value::Null, desired.body) };
    let owners = Owners { ours: our_fields.as_ref(), others: None };
    let after = written.unwrap_or_else(|| Merged::new(&desired.over(&object), &object, owners).object);
    (object, after)
}

/// `None` if only removals are asked for, and the hook replaces no ordinary object.
pub(super) async fn try_hook(
    trial: &Trial<'_>,
    ListedObject { declared, claim, state }: &mut ListedObject,
    PlannedObject { not_applied, observation, .. }: PlannedObject,
) -> Result<Option<ObjectChange>, ReconcileError> {
    let (context, found) = (trial.context, observed(&observation)?.and_then(|observed| observed.found.as_ref()));
    // A generated name differs by member.
    let name = declared.manifest.name.to_string();
    let mut change =
        ObjectChange { name, ..change_of(ObjectAction::RunHook, &declared.identity, &declared.manifest.version) };
    if found.is_some_and(|found| found.ownership.is_ours() && !is_hook(&found.object.metadata.annotations())) {
        change.action = ObjectAction::Recreate;
        change.message = Some("it becomes a hook, so it is deleted whenever the hook runs".to_owned());
    }
    if trial.only_removals {
        return Ok(Some(change).filter(ObjectChange::is_removal));
    }
    let desired = declared.desired(context.policy(), &context.source.spec);
    let outcome = match (outcome_without_request(not_applied, &observation), desired, claim) {
        (Some(outcome), ..) => Some(outcome),
        (_, Ok(desired), _) if let Some(why) = found.and_then(|found| hook_conflict(declared, &desired, found)) => {
            Some(Outcome::Refused(why))
        }
        (_, Ok(desired), Some(claim)) => {
            let client = ObjectClient { context, identity: &declared.identity, informer: &claim.informer, state };
            match trial.new_namespaces.contains(declared.identity.key.namespace()) {
                true => Some(validate_elsewhere(client, desired.body).await?),
                false => refusal_of_hook(&client, &desired, found.is_some()).await?,
            }
        }
        _ => None,
    };
    outcome.into_iter().for_each(|outcome| drop(outcome.describe_in(&mut change)));
    Ok(Some(change))
}

/// A pass deletes the object of an earlier run first. A server checks an object before it sees that the name is taken.
async fn refusal_of_hook(
    client: &ObjectClient<'_>,
    desired: &Desired,
    exists: bool,
) -> Result<Option<Outcome>, ReconcileError> {
    let plural = &client.informer.resource().info.plural;
    let ends_with_deletion = |refusal: &ApiError| refusal.code == 409 || refusal.is_over_count_quota_by_one(plural);
    match client.create(&desired.body, WriteMode::DryRun).await? {
        Err(error) if !(exists && error.api_error().is_some_and(ends_with_deletion)) => {
            Ok(Some(Outcome::Refused(client.error(&error).into_message()?)))
        }
        _ => Ok(None),
    }
}

async fn try_write(
    trial: &Trial<'_>,
    client: &mut ObjectClient<'_>,
    declared: &Declared,
    desired: &Desired,
    write: Write,
    live: Option<&Live>,
) -> Result<Outcome, ReconcileError> {
    if trial.new_namespaces.contains(declared.identity.key.namespace()) {
        return validate_elsewhere(ObjectClient { state: &mut *client.state, ..*client }, desired.body.clone()).await;
    }
    let of_secret = live.filter(|_| declared.identity.kind.is_secret());
    if of_secret.is_some_and(|live| may_be_unchanged_and_immutable(&desired.body, &live.object)) {
        return Ok(Outcome::NotChecked("it is immutable, so it is refused or re-created if a value does change"));
    }
    Ok(match execute(client, declared.subject(Some(desired)), write, live).await {
        Ok(Some(object)) => match object.parse() {
            Ok(object) => Outcome::Written(object),
            Err(_) => Outcome::NotChecked("not checked, since the member's reply is nested too deeply"),
        },
        Ok(None) => Outcome::Recreated,
        Err(ObjectError::Conflict) => Outcome::NotChecked("not checked, since it changed during the preview"),
        Err(error) => Outcome::Refused(error.into_message()?),
    })
}

/// A member refuses everything in a namespace that does not exist. So the object is tried in `default`, where only a
/// refusal by validation counts: quotas and admission differ by namespace.
async fn validate_elsewhere(client: ObjectClient<'_>, mut body: Value) -> Result<Outcome, ReconcileError> {
    const NAMESPACE: &str = "default";
    let identity =
        &Identity { kind: client.identity.kind.clone(), key: Key::new(NAMESPACE, client.identity.key.name()) };
    let client = ObjectClient { identity, ..client };
    pointer::set(&mut body, "/metadata/namespace", NAMESPACE.into());
    let is_invalid =
        |refusal: &ApiError| refusal.is_invalid_object() || refusal.code == 400 && !refusal.is_from_admission();
    Ok(match client.create(&body, WriteMode::DryRun).await? {
        Err(error) if error.api_error().is_some_and(is_invalid) => {
            Outcome::Refused(client.error(&error).into_message()?)
        }
        _ => Outcome::NotChecked("admission and quotas are not checked, since its namespace is new"),
    })
}

fn observed(observation: &Observation) -> Result<Option<&Observed>, ReconcileError> {
    match observation {
        Observation::NotKnownYet => Err(ReconcileError::NotKnownYet),
        Observation::Read(observed) => Ok(Some(observed)),
        _ => Ok(None),
    }
}

fn outcome_without_request(not_applied: Option<NotApplied>, observation: &Observation) -> Option<Outcome> {
    match (not_applied, observation) {
        (Some(NotApplied { reason: NotAppliedReason::Pending, .. }), _) | (None, Observation::Postponed) => {
            Some(Outcome::NotChecked(CRD_IS_PENDING))
        }
        (Some(NotApplied { message, .. }), _) => Some(Outcome::Refused(message)),
        (None, Observation::Unreadable(why)) => Some(Outcome::Refused(why.clone())),
        (None, _) => None,
    }
}

/// For a manifest that needs a write which the plan does not make, as in a conflict.
fn outcome_without_write(plan: Result<ObjectPlan, PlanError>, observed: &Observed) -> Option<Outcome> {
    let report = match plan {
        Err(PlanError::RulePanic(panic)) => return Some(Outcome::Refused(panic.to_string())),
        Err(PlanError::TooDeep) => return Some(Outcome::Refused("the object is nested too deeply".to_owned())),
        Ok(ObjectPlan { delivery: None, next: Next::Report(description), .. }) => description.report,
        Ok(_) => return None,
    };
    match (report.not_applied, &observed.found) {
        (Some(NotAppliedReason::Conflict), _) | (Some(NotAppliedReason::ApplyFailed), None) => {
            Some(Outcome::Refused(report.entry.message.unwrap_or_default()))
        }
        (None, None) if !report.entry.applied => Some(Outcome::NotChecked("it is created when the Work is resumed")),
        _ => None,
    }
}

impl Outcome {
    /// Returns the written object, if there is one.
    fn describe_in(self, change: &mut ObjectChange) -> Option<Value> {
        match self {
            Self::Written(object) => return Some(object),
            Self::Recreated => {}
            Self::NotChecked(why) => change.message = Some(why.to_owned()),
            Self::Refused(why) => change.error = Some(why),
        }
        None
    }
}

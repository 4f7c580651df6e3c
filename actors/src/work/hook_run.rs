//! Decides which run of hooks a pass is for: the recorded one, or a new one. It makes no request.

use super::{
    context::{ReconcileContext, ReconcileError},
    inventory::{Inventory, ListedObject},
    observe::{Found, Observation},
    ownership::Ownership,
    plan::PlanInput,
    prune,
};
use crate::{
    api::{Reason, annotations, conditions::APPLIED},
    object::identity::Identity,
    rules::{
        manifest::{content::Content, timing::Hook},
        prune::is_container,
        sequence::run::{ContentChange, History, HookRun},
    },
};

/// What the hub knows of a Work beyond its spec and its record.
pub(super) trait WorkHistory {
    /// Whether the stored status shows that the member has been sent the Work's present spec.
    fn has_tried_spec(&self) -> bool;

    /// Whether another Work or WorkSet lists the object. `None` if that is not known yet.
    fn is_listed_elsewhere(&self, object: &Identity) -> Option<bool>;
}

impl WorkHistory for ReconcileContext<'_> {
    fn has_tried_spec(&self) -> bool {
        use Reason::{Applied, ApplyFailed, Conflict, Drifted, Pending, Pruning};
        let conditions = self.source.current_conditions().unwrap_or_default();
        let reason = conditions.iter().find(|condition| condition.type_ == APPLIED).and_then(Reason::of);
        matches!(reason, Some(Applied | ApplyFailed | Conflict | Pending | Drifted | Pruning))
    }

    fn is_listed_elsewhere(&self, object: &Identity) -> Option<bool> {
        prune::is_listed_elsewhere(self, object)
    }
}

/// `None` for a Work that has never had a hook.
pub(super) fn for_this_pass(
    input: PlanInput,
    inventory: &Inventory,
    observations: &[Observation],
    history: &dyn WorkHistory,
) -> Result<Option<Box<HookRun>>, ReconcileError> {
    let (spec, recorded) = (&input.source.spec, &input.record.hooks);
    let is_deleting = input.source.meta.deleting;
    if inventory.blocked.is_some() || is_deleting && inventory.listed.is_empty() {
        return Ok(recorded.clone());
    }
    let last = recorded.as_deref().filter(|last| last.is_on(input.cluster_id));
    if is_deleting {
        return Ok(Some(of_deletion(input, inventory, last, history)?.into()));
    }
    let no_content = Content::default();
    let objects = || inventory.listed.iter().zip(observations);
    let mut run = match (last, spec.content()) {
        (None, None) => return Ok(None),
        (None, Some(content)) => {
            HookRun::first(content, input.cluster_id, past_of(input, inventory, observations, history)?)
        }
        (Some(last), content) => {
            let content = content.unwrap_or(&no_content);
            let secrets = objects().filter(|(listed, _)| listed.declared.identity.kind.is_secret());
            let has_changed = match last.change_to(content) {
                ContentChange::None => false,
                ContentChange::MaybeSecrets => !are_as_declared(input, secrets)?,
                ContentChange::Manifests => true,
            };
            let mut run = if has_changed { last.next(content) } else { last.clone() };
            run.keep_for(content);
            run
        }
    };
    run.has_delete_hooks = spec.has_delete_hooks();
    Ok(Some(run.into()))
}

/// A delete hook uninstalls. So none runs for a Work that has installed nothing, or whose objects go on in another Work.
fn of_deletion(
    input: PlanInput,
    inventory: &Inventory,
    last: Option<&HookRun>,
    history: &dyn WorkHistory,
) -> Result<HookRun, ReconcileError> {
    if let Some(deletion) = last.filter(|last| last.is_deletion) {
        return Ok(deletion.clone());
    }
    let spec = &input.source.spec;
    let has_only_hooks = spec.readable().iter().all(|manifest| manifest.timing.hook.is_some());
    let is_on_another_cluster = last.is_none() && input.record.hooks.is_some();
    let mut runs_hooks = last.is_none_or(HookRun::has_installed)
        && !is_on_another_cluster
        && (has_only_hooks || !inventory.dropped.is_empty());
    for object in inventory.dropped.keys().filter(|object| !is_container(&object.kind)) {
        runs_hooks = runs_hooks && !history.is_listed_elsewhere(object).ok_or(ReconcileError::NotKnownYet)?;
    }
    Ok(HookRun::of_deletion(last, input.cluster_id, runs_hooks))
}

fn past_of(
    input: PlanInput,
    inventory: &Inventory,
    observations: &[Observation],
    history: &dyn WorkHistory,
) -> Result<History, ReconcileError> {
    let objects = || inventory.listed.iter().zip(observations);
    let ordinary = || objects().filter(|(listed, _)| !listed.declared.is_hook());
    let hooks = || objects().filter(|(listed, _)| listed.declared.hook().is_some_and(Hook::runs_on_delivery));
    // A run on another cluster shows that this one is new to the Work, whatever the hub remembers.
    let has_record = !input.record.kinds.is_empty() && input.record.hooks.is_none();
    let is_known =
        |listed: &ListedObject| listed.state.knows_of_an_object() || input.record.objects.contains(listed.declared.id);
    let hooks_that_were_ordinary = hooks().filter(|(_, observation)| has_record && found(observation).is_some());
    Ok(History {
        is_as_declared: are_as_declared(input, ordinary().chain(hooks_that_were_ordinary))?,
        has_objects: ordinary().any(|(listed, observation)| is_installed(input, listed, observation))
            || has_record && !inventory.dropped.is_empty(),
        has_new_hook: has_record && !hooks().all(|(listed, _)| is_known(listed)),
        was_tried_without_hooks: has_record && history.has_tried_spec(),
    })
}

fn found(observation: &Observation) -> Option<&Found> {
    match observation {
        Observation::Read(observed) => observed.found.as_ref(),
        _ => None,
    }
}

/// Whether the object shows an earlier install. A Namespace or a volume claim that has merely outlived one does not.
fn is_installed(input: PlanInput, ListedObject { declared, .. }: &ListedObject, observation: &Observation) -> bool {
    let may_adopt = || declared.desired(input.policy, &input.source.spec).is_ok_and(|desired| desired.may_adopt());
    match (observation, found(observation).map(|found| &found.ownership)) {
        (Observation::Unchanged(report), _) => report.entry.uid.is_some(),
        (_, Some(Ownership::Ours { .. })) => true,
        _ if is_container(&declared.identity.kind) => false,
        (_, Some(Ownership::OtherWork(_))) => true,
        (_, Some(Ownership::Unowned)) => may_adopt(),
        _ => false,
    }
}

/// Whether some Work has given each object its present manifest. A Job or Pod that has gone may have had it.
fn are_as_declared<'a>(
    input: PlanInput,
    objects: impl Iterator<Item = (&'a ListedObject, &'a Observation)>,
) -> Result<bool, ReconcileError> {
    let mut are_all = true;
    for (ListedObject { declared, .. }, observation) in objects {
        are_all &= match (observation, found(observation)) {
            (Observation::NotKnownYet, _) => return Err(ReconcileError::NotKnownYet),
            _ if declared.manifest.timing.never_runs() => true,
            (Observation::Unchanged(report), _) => report.entry.applied || report.is_drifted,
            (_, Some(Found { ownership: Ownership::OtherWork(_), .. })) if is_container(&declared.identity.kind) => {
                true
            }
            (_, Some(found)) => declared
                .desired(input.policy, &input.source.spec)
                .is_ok_and(|desired| found.object.metadata.annotation(annotations::HASH) == Some(desired.hash)),
            (_, None) => declared.identity.kind.runs_once(),
        };
    }
    Ok(are_all)
}

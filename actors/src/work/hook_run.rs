//! Decides which run of hooks a pass is for: the recorded one, or a new one. It makes no request.

use super::{
    context::{ReconcileContext, ReconcileError},
    inventory::{Declared, Inventory, ListedObject},
    object_state::ObjectState,
    observe::{Found, Observation},
    ownership::Ownership,
    plan::PlanInput,
    prune::{self, OtherListing},
    suspend::SuspendState,
};
use crate::{
    api::{Reason, annotations, conditions::APPLIED},
    hub_api::{WorkRecord, WorkSource},
    object::identity::Identity,
    rules::{
        manifest::{
            content::Content,
            timing::{Hook, HookEvent},
        },
        prune::is_container,
        sequence::run::{ContentChange, History, HookRun, Stage},
        status::summary::NotAppliedReason,
    },
};

/// What is known of a Work beyond its spec and its record.
pub(super) trait WorkHistory {
    fn is_resuming(&self) -> bool;

    /// Whether another Work or WorkSet lists the object. `None` if that is not known yet.
    fn is_listed_elsewhere(&self, object: &Identity) -> Option<bool>;
}

impl WorkHistory for ReconcileContext<'_> {
    fn is_resuming(&self) -> bool {
        self.work.suspend_state.get() == SuspendState::Resuming
    }

    /// The first gate holds the delete hooks while another bundle cannot be read.
    fn is_listed_elsewhere(&self, object: &Identity) -> Option<bool> {
        prune::other_listing(self, object, None).map(|listing| listing == OtherListing::Listed)
    }
}

/// The run for a spec that a release without hooks has tried to deliver. No hook is due in it.
///
/// This release stores a run before it reports on a spec with hooks. So such a report without a run is an earlier release's.
pub(super) fn after_upgrade(source: &WorkSource, record: &WorkRecord, cluster_id: Option<&str>) -> Option<HookRun> {
    use Reason::{Applied, ApplyFailed, Conflict, Drifted, Pending, Pruning};
    let content = source.spec.content().filter(|_| record.hooks.is_none() && !record.kinds.is_empty())?;
    let conditions = source.current_conditions()?;
    let reason = conditions.iter().find(|condition| condition.type_ == APPLIED).and_then(Reason::of)?;
    let was_tried = matches!(reason, Applied | ApplyFailed | Conflict | Pending | Drifted | Pruning);
    (was_tried && !source.meta.deleting).then(|| HookRun::without_hooks(content, cluster_id))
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
    // Secret values that the rollout has not brought may be taken back, and then the content has never changed.
    let is_content_known = inventory.blocked.is_none() && (is_deleting || !spec.pins.is_ahead_of_rollout());
    if !is_content_known || is_deleting && inventory.listed.is_empty() {
        return Ok(recorded.clone());
    }
    let last = recorded.as_deref().filter(|last| last.is_on(input.cluster_id));
    if is_deleting {
        return Ok(Some(of_deletion(input, inventory, last, history)?.into()));
    }
    let no_content = Content::default();
    let mut run = match (last, spec.content()) {
        // With this run, an edit that turns such a hook on is a change of the content.
        (None, None) if spec.has_inactive_hooks() => HookRun::without_hooks(&no_content, input.cluster_id),
        (None, None) => return Ok(None),
        (None, Some(content)) => match after_upgrade(input.source, input.record, input.cluster_id) {
            Some(run) => run,
            None => HookRun::first(content, input.cluster_id, past_of(input, inventory, observations)?),
        },
        (Some(last), content) => following(last, content.unwrap_or(&no_content), input, inventory, observations)?,
    };
    let is_new = !last.is_some_and(|last| last.is_same_run(&run));
    run.awaits_workloads |= run.stage == Stage::PreHooks && (input.suspended || is_new && history.is_resuming());
    run.has_delete_hooks = spec.has_delete_hooks();
    run.has_conflict = has_conflict(input, inventory, observations).unwrap_or(run.has_conflict);
    Ok(Some(run.into()))
}

/// `last` itself, unless the content has changed.
fn following(
    last: &HookRun,
    content: &Content,
    input: PlanInput,
    inventory: &Inventory,
    observations: &[Observation],
) -> Result<HookRun, ReconcileError> {
    let objects = inventory.listed.iter().zip(observations);
    let secrets = objects.filter(|(listed, _)| listed.declared.identity.kind.is_secret());
    let has_changed = match last.change_to(content) {
        ContentChange::None => false,
        // The member never got the values that a hook has failed with, so it cannot show that they were taken back.
        ContentChange::MaybeSecrets => last.has_failed_hook() || !are_as_declared(input, secrets)?,
        ContentChange::Manifests => true,
    };
    if has_changed {
        return Ok(last.next(content, has_objects(input, inventory, observations)?));
    }
    let mut run = last.clone();
    run.keep_for(content);
    Ok(run)
}

/// A delete hook uninstalls. So none runs for a Work that has installed nothing, that lists someone else's object, or whose
/// objects go on in another Work.
fn of_deletion(
    input: PlanInput,
    inventory: &Inventory,
    last: Option<&HookRun>,
    history: &dyn WorkHistory,
) -> Result<HookRun, ReconcileError> {
    let Some(last) = last else { return Ok(HookRun::of_deletion(None, input.cluster_id, false)) };
    if last.is_deletion && last.has_begun() {
        return Ok(last.clone());
    }
    let has_only_hooks = input.source.spec.readable().iter().all(|manifest| manifest.timing.hook.is_some());
    let has_objects = has_only_hooks || inventory.dropped.values().any(ObjectState::knows_of_an_object);
    let mut runs_hooks = last.is_deletion || last.has_installed() && !last.has_conflict && has_objects;
    for object in inventory.dropped.keys().filter(|object| !is_container(&object.kind)) {
        runs_hooks = runs_hooks && !history.is_listed_elsewhere(object).ok_or(ReconcileError::NotKnownYet)?;
    }
    Ok(match last.is_deletion && runs_hooks {
        true => last.clone(),
        false => HookRun::of_deletion(Some(last), input.cluster_id, runs_hooks),
    })
}

fn past_of(input: PlanInput, inventory: &Inventory, observations: &[Observation]) -> Result<History, ReconcileError> {
    let objects = || inventory.listed.iter().zip(observations);
    let ordinary = objects().filter(|(listed, _)| !listed.declared.is_hook());
    let hooks = || objects().filter(|(listed, _)| listed.declared.hook().is_some_and(Hook::runs_on_delivery));
    // A run on another cluster shows that this one is new to the Work, whatever the hub remembers.
    let is_on_another_cluster = input.record.hooks.is_some();
    let has_record = !input.record.kinds.is_empty() && !is_on_another_cluster;
    let is_known =
        |listed: &ListedObject| listed.state.knows_of_an_object() || input.record.objects.contains(listed.declared.id);
    let hooks_that_were_ordinary = hooks().filter(|(_, observation)| has_record && found(observation).is_some());
    Ok(History {
        is_as_declared: are_as_declared(input, ordinary.chain(hooks_that_were_ordinary))?,
        has_objects: has_listed_objects(input, inventory, observations)?
            || has_record && has_dropped_objects(inventory),
        has_new_hook: has_record && !hooks().all(|(listed, _)| is_known(listed)),
    })
}

fn has_objects(input: PlanInput, inventory: &Inventory, observations: &[Observation]) -> Result<bool, ReconcileError> {
    Ok(has_dropped_objects(inventory) || has_listed_objects(input, inventory, observations)?)
}

fn has_dropped_objects(inventory: &Inventory) -> bool {
    inventory.dropped.iter().any(|(object, state)| state.knows_of_an_object() && !object.kind.runs_once())
}

fn found(observation: &Observation) -> Option<&Found> {
    match observation {
        Observation::Read(observed) => observed.found.as_ref(),
        _ => None,
    }
}

/// What the object of an ordinary manifest says about an earlier install.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Presence {
    NotKnownYet,
    Absent,
    /// The Work has the object, or will adopt it.
    Ours,
    OtherWorks,
    Foreign,
}

/// Leaves out a Namespace, a CRD or a volume claim that is not the Work's. Those are shared, or outlive an install.
fn presences(input: PlanInput, inventory: &Inventory, observations: &[Observation]) -> Vec<Presence> {
    let presence = |(ListedObject { declared, .. }, observation): (&ListedObject, &Observation)| {
        let may_adopt = || declared.desired(input.policy, &input.source.spec).is_ok_and(|desired| desired.may_adopt());
        Some(match (observation, found(observation).map(|found| &found.ownership)) {
            _ if declared.is_hook() => return None,
            (Observation::NotKnownYet, _) => Presence::NotKnownYet,
            (Observation::Unchanged(report), _) if report.entry.uid.is_some() => Presence::Ours,
            (_, Some(Ownership::Ours { .. })) => Presence::Ours,
            _ if is_container(&declared.identity.kind) => return None,
            (Observation::Unchanged(report), _) if report.not_applied == Some(NotAppliedReason::Conflict) => {
                Presence::Foreign
            }
            (_, Some(Ownership::OtherWork(_))) => Presence::OtherWorks,
            (_, Some(Ownership::Unowned)) if may_adopt() => Presence::Ours,
            (_, Some(Ownership::Unowned)) => Presence::Foreign,
            _ => Presence::Absent,
        })
    };
    inventory.listed.iter().zip(observations).filter_map(presence).collect()
}

/// If another Work has most of the objects, this is a rename or a split. If it has a few, their names merely clash.
fn has_listed_objects(
    input: PlanInput,
    inventory: &Inventory,
    observations: &[Observation],
) -> Result<bool, ReconcileError> {
    let presences = presences(input, inventory, observations);
    if presences.contains(&Presence::Ours) {
        return Ok(true);
    }
    if presences.contains(&Presence::NotKnownYet) {
        return Err(ReconcileError::NotKnownYet);
    }
    Ok(presences.iter().filter(|presence| **presence == Presence::OtherWorks).count() * 2 >= presences.len().max(1))
}

/// `None` if that is not known yet.
fn has_conflict(input: PlanInput, inventory: &Inventory, observations: &[Observation]) -> Option<bool> {
    let presences = presences(input, inventory, observations);
    let has_conflict = presences.contains(&Presence::OtherWorks) || presences.contains(&Presence::Foreign);
    (has_conflict || !presences.contains(&Presence::NotKnownYet)).then_some(has_conflict)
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
            (_, found) if declared.is_hook() && declared.identity.kind.is_secret() => {
                has_declared_values(input, declared, found)
            }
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

/// The hash of a hook's object is the token of its attempt, so a Secret's values are compared. If the Secret has gone, its
/// values may have changed. That matters only if an upgrade uses them.
fn has_declared_values(input: PlanInput, secret: &Declared, found: Option<&Found>) -> bool {
    let Some(found) = found else {
        let upgrade = [HookEvent::PreUpgrade, HookEvent::Sync, HookEvent::PostUpgrade];
        return !upgrade.into_iter().any(|event| secret.hook().is_some_and(|hook| hook.runs_on(event)));
    };
    let desired = secret.desired(input.policy, &input.source.spec);
    desired.is_ok_and(|desired| {
        found.object.parse().is_ok_and(|live: serde_json::Value| live["data"] == desired.body["data"])
    })
}

//! Whether a step is done, so that the next may start. An object whose state is not known is not done.

use crate::{
    api::Health,
    rules::{
        sequence::{
            run::{HookRun, HookState},
            steps::DeliveryStep,
        },
        status::summary::{Hold, ObjectReport},
    },
    work::inventory::{Inventory, ManifestProblem},
};

/// What the steps after `step` wait for. A failure is named before an object that is only on its way.
pub(super) fn after(
    step: &DeliveryStep,
    run: Option<&HookRun>,
    inventory: &Inventory,
    reports: &[Option<ObjectReport>],
) -> Option<Hold> {
    let is_done = |report: &ObjectReport| {
        (report.not_applied.is_none() || report.is_drifted) && report.entry.health == Health::Ready
    };
    let has_failed = |index: usize| {
        reports[index].as_ref().is_some_and(|report| report.entry.health == Health::Failed || report.may_be_missing)
    };
    let objects = step.objects.iter().filter(|index| !reports[**index].as_ref().is_some_and(is_done));
    let hooks = step.hooks.iter().filter(|(index, event)| {
        run.is_none_or(|run| {
            run.state(*event, &String::from(inventory.listed[*index].declared.id)) != HookState::Succeeded
        })
    });
    let unfinished = objects.map(|index| (*index, None)).chain(hooks.map(|(index, event)| (*index, Some(event))));
    let (index, event) = unfinished.min_by_key(|(index, _)| !has_failed(*index))?;

    let (object, wave) = (&inventory.listed[index].declared.identity, step.wave);
    let has_run = reports[index].as_ref().is_some_and(|report| report.entry.applied);
    let advice =
        if has_run && (event.is_some() || object.kind.runs_once()) { "; `fleetcast retry` runs it again" } else { "" };
    Some(Hold::waiting_for(match (event, has_failed(index)) {
        (Some(event), true) => format!("the {event} hook {object}, which has failed{advice}"),
        (Some(event), false) => format!("the {event} hook {object}"),
        (None, true) => format!("wave {wave}, in which {object} has failed{advice}"),
        (None, false) => format!("wave {wave}, in which {object} is not Ready"),
    }))
}

/// A webhook whose server is still starting would refuse the objects of its own wave that have yet to be created.
pub(super) fn before_webhooks(
    inventory: &Inventory,
    reports: &[Option<ObjectReport>],
    earlier: &[usize],
) -> Option<Hold> {
    let awaits_crd =
        |index: usize| matches!(inventory.listed[index].declared.problem.as_deref(), Some(ManifestProblem::AwaitsCrd));
    let index = earlier.iter().find(|index| reports[**index].is_none() || awaits_crd(**index))?;
    Some(Hold::waiting_for(format_args!(
        "{}, which is applied before any webhook",
        inventory.listed[*index].declared.identity
    )))
}

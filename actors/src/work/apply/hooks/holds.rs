//! Why a run of hooks may not begin, or a hook that is due may not start.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{
    api::annotations,
    hub_api::ObjectId,
    object::identity::Identity,
    rules::{
        manifest::timing::{HookEvent, is_hook},
        sequence::run::{HookRun, Stage},
        status::summary::Hold,
    },
    work::{
        context::{ReconcileContext, ReconcileError},
        inventory::Inventory,
        object_client::ObjectClient,
        runs,
    },
};

/// A pre-hook may need the Work's own workloads, as a migration needs its database. The later hooks follow a wave, which
/// waits for those anyway.
pub(super) fn hold_for_resumption(
    context: &ReconcileContext,
    run: &HookRun,
    hook: &Identity,
    event: HookEvent,
) -> Option<Hold> {
    if context.suspended {
        return Some(Hold::waiting_for(format_args!("a resumption, which starts the {event} hook {hook}")));
    }
    (run.awaits_workloads && Stage::of(event) == Stage::PreHooks).then(|| {
        Hold::waiting_for(format_args!(
            "the resumed workloads to be Ready before the {event} hook {hook}; `fleetcast retry` starts it now"
        ))
    })
}

/// An edit must not kill a migration halfway, or change anything beside it. A hook that has no running Pod, as with an image
/// that cannot be pulled, does not count: the edit may be what mends it. Neither does one with `ready-when`, which may run for ever.
pub(super) async fn hold_for_earlier_run(
    context: &ReconcileContext<'_>,
    inventory: &mut Inventory,
    run: &HookRun,
) -> Result<Option<Hold>, ReconcileError> {
    let kinds = &inventory.kinds;
    let listed = inventory.listed.iter_mut().map(|listed| (&listed.declared.identity, &mut listed.state));
    for (identity, state) in listed.chain(&mut inventory.dropped).filter(|(identity, _)| identity.kind.runs_once()) {
        let informer =
            kinds.iter().filter(|in_use| in_use.kind == identity.kind).find_map(|in_use| in_use.informer().ok());
        let Some(informer) = informer.filter(|_| state.uid().is_some()) else { continue };
        let mut client = ObjectClient { context, identity, informer, state };
        let object = match client.read_whole().await {
            Ok(object) => object.filter(|object| client.state.uid() == Some(object.uid())),
            Err(error) => {
                let why = error.into_message()?;
                context.requeue.with_backoff();
                return Ok(Some(Hold::waiting_for(format_args!("{identity} to be readable: {why}"))));
            }
        };
        let is_meant_to_end = |marks: BTreeMap<_, _>| is_hook(&marks) && !marks.contains_key(annotations::READY_WHEN);
        let Some(object) = object.filter(|object| is_meant_to_end(object.metadata.annotations())) else { continue };
        let (id, hash) = (String::from(ObjectId::of(identity)), object.metadata.annotation(annotations::HASH));
        let is_of_this_run = run.events.iter().any(|event| hash == Some(run.token(*event, &id)));
        if !is_of_this_run && object.parse().is_ok_and(|live| has_running_pod(identity, &live)) {
            context.requeue.with_backoff();
            let what = format_args!("the hook {identity} of an earlier edit to end; deleting it ends it");
            return Ok(Some(Hold::waiting_for(what)));
        }
    }
    Ok(None)
}

fn has_running_pod(hook: &Identity, live: &Value) -> bool {
    let status = &live["status"];
    let is_running = status["phase"] == "Running" || status["active"].as_i64() > Some(0) && status["ready"] != 0;
    is_running && runs::result_of(&hook.kind, live).is_none()
}

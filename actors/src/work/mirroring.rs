//! Tells whether a wake-up can wait, by planning for only the objects that have changed.
//!
//! A pass costs as much as the Work is large, and so does a write of its status. If nothing but an object's mirrored status
//! has changed, the write has to wait anyway. The pass then waits too, so a busy object costs the same in any Work.

use super::{
    context::ReconcileContext,
    describe::identify,
    inventory::{Inventory, ListedObject},
    object_client::{ObjectClient, ObjectRead},
    observe::{inspect, report_inputs},
    plan::{Next, ObjectPlan, decode, plan_object},
};
use crate::object::identity::fingerprint;

/// `changed` has the fingerprints of the objects' kinds and keys. This makes no request.
pub(super) async fn has_only_mirrored_status_changed(
    context: &ReconcileContext<'_>,
    inventory: &mut Inventory,
    changed: &[u64],
) -> bool {
    // Under another dialect, the mirrored status has the health too.
    if context.suspended || !context.policy().dialect.shows_health() {
        return false;
    }
    let mut unlisted = changed.to_vec();
    for listed in &mut inventory.listed {
        let identity = &listed.declared.identity;
        let object = fingerprint((&identity.kind, identity.key.as_str()));
        if changed.contains(&object) {
            unlisted.retain(|other| *other != object);
            if has_same_report(context, listed).await != Some(true) {
                return false;
            }
        }
    }
    unlisted.is_empty() && inventory.dropped.is_empty()
}

/// `None` if that takes a pass to tell. The new report is saved, so that the next pass does not judge the object again.
async fn has_same_report(context: &ReconcileContext<'_>, listed: &mut ListedObject) -> Option<bool> {
    let object = listed.cached(context).filter(|object| object.body.is_some())?;
    let ListedObject { declared, claim, state } = listed;
    // The end of a hook, a Job or a Pod must be recorded, which only a pass does.
    if declared.problem.is_some() || declared.is_hook() || declared.identity.kind.runs_once() {
        return None;
    }
    let inputs = report_inputs(context, &declared.identity, Some(&object));
    if state.saved_report(inputs).is_some() {
        return Some(true);
    }
    let mut before = state.last_settled_report()?;
    let desired = declared.desired(context.policy(), &context.source.spec).ok()?;

    let mut client = ObjectClient { context, identity: &declared.identity, informer: &claim.as_ref()?.informer, state };
    let observed = inspect(&mut client, ObjectRead { object: Some(object), watch_error: None }, || false).await.ok()?;
    let (input, live) = (context.plan_input(&context.source.record), decode(&observed).ok()?);
    let plan = plan_object(input, declared.subject(Some(&desired)), state, &observed, live.as_ref()).ok()?;
    let ObjectPlan { next: Next::Report(description), changes, retry_at: None, .. } = plan else { return None };
    let mut after = Some(description).filter(|description| description.is_reusable)?.report;
    changes.apply_to(state);
    identify(&mut after.entry, &declared.identity, &declared.manifest.version, state);
    state.save_report(&after, Some(inputs));

    (before.entry.status, after.entry.status) = (None, None);
    Some(before == after)
}

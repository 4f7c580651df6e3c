//! What would become of each dropped object in the end, for a preview.

use super::{execute, observe, search};
use crate::{
    api::{ObjectAction, ObjectChange},
    object::identity::Identity,
    rules::{
        manifest::timing::is_hook,
        prune::{
            Action, Dropped, PruneInput, Unapplied, UnappliedCause, Wait,
            disposal::{Disposal, RetainedFor},
            exclusive::has_exclusive_values,
            plan,
        },
        status::summary::ObjectReport,
    },
    work::{
        context::{ReconcileContext, ReconcileError},
        inventory::Inventory,
        preview::change_of,
    },
};

#[derive(Default)]
pub(in crate::work) struct Foreseen {
    /// In the order of their removal.
    pub dropped: Vec<(Identity, ObjectChange)>,
    /// The refused objects that the member would take once some dropped object has gone, each with that object.
    pub blocked: Vec<(Identity, Identity)>,
    /// Why some kinds could not be searched.
    pub unsearched: Vec<String>,
}

/// Plans as if every manifest had been applied. `refused` are the objects whose dry runs have failed.
pub(in crate::work) async fn foresee(
    context: &ReconcileContext<'_>,
    inventory: &mut Inventory,
    refused: impl Iterator<Item = &Identity>,
) -> Result<Foreseen, ReconcileError> {
    let record = &context.source.record;
    let search = search::search(context, inventory, record).await?;
    let mut foreseen = Foreseen { unsearched: search.failures, ..Foreseen::default() };
    let candidates = search.candidates;
    if candidates.is_empty() {
        return Ok(foreseen);
    }

    let untested = |identity: &Identity| Unapplied { identity: identity.clone(), cause: UnappliedCause::Untested };
    let mut unapplied = Vec::from_iter(refused.filter(|object| has_exclusive_values(&object.kind)).map(untested));
    execute::dry_run(context, inventory, &candidates, &mut unapplied).await?;
    for Unapplied { identity, cause } in unapplied {
        if let UnappliedCause::BlockedBy(blockers) = cause {
            foreseen.blocked.extend(blockers.into_iter().next().map(|blocker| (identity, blocker)));
        }
    }

    let listed = if context.source.meta.deleting { 0 } else { inventory.listed.len() };
    let reports = vec![ObjectReport::default(); listed];
    let workloads = &observe::workloads(context, inventory, &reports, record, &candidates).await?;
    let dropped = &observe::dropped(context, inventory, &candidates, record)?;
    let input = PruneInput { dropped, gate: None, delete_hooks: &[], unapplied: &[], workloads, pods: None };
    for (index, action) in plan(input) {
        let search::Candidate { identity, version, object, .. } = &candidates[index];
        let is_past_hook = identity.kind.runs_once() && object.iter().any(|job| is_hook(&job.metadata.annotations()));
        if let Some(change) = fate(&dropped[index], action, version).filter(|_| !is_past_hook) {
            foreseen.dropped.push((identity.clone(), change));
        }
    }
    Ok(foreseen)
}

/// `None` if the object is on its way out already, or is not the Work's to remove.
fn fate(object: &Dropped, action: Action, version: &str) -> Option<ObjectChange> {
    let change = |action, message| ObjectChange { message, ..change_of(action, &object.identity, version) };
    let hand_over = |to: String| change(ObjectAction::HandOver, Some(format!("the {to} lists it too")));
    let dispose = |disposal| match disposal {
        Disposal::Delete => change(ObjectAction::Prune, None),
        Disposal::RemoveFields => change(ObjectAction::Orphan, Some("it loses the fields of its manifest".into())),
        Disposal::Retain(RetainedFor::Kind) => change(ObjectAction::Orphan, Some("its kind holds data".into())),
        Disposal::Retain(RetainedFor::Request) | Disposal::Orphan => change(ObjectAction::Orphan, None),
    };
    Some(match action {
        Action::Dispose(disposal) => dispose(disposal),
        Action::HandOver(work) => hand_over(format!("Work {}", work.name())),
        Action::Wait(Wait::NextWork(work)) => hand_over(format!("Work {work}")),
        Action::Wait(Wait::NextSet(set)) => hand_over(format!("WorkSet {set}")),
        Action::Forget | Action::Wait(Wait::Unrecorded | Wait::Terminating { .. }) => return None,
        Action::Wait(Wait::Member(why)) => ObjectChange { error: Some(why), ..dispose(object.disposal) },
        // These waits do not end by themselves.
        Action::Wait(
            wait @ (Wait::Work(_)
            | Wait::UnreadableBundle(_)
            | Wait::Contents { .. }
            | Wait::ListedWorkload(_)
            | Wait::Resumption(_)),
        ) => ObjectChange { message: Some(wait.to_string()), ..dispose(object.disposal) },
        Action::Wait(_) | Action::ListPods(_) | Action::DryRunUnapplied => dispose(object.disposal),
    })
}

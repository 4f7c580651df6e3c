//! Turns the report on a hook's object into the report on the hook.

use crate::{
    api::Health,
    rules::{
        manifest::timing::HookEvent,
        sequence::run::HookState,
        status::summary::{NotAppliedReason, ObjectReport, SuspendProgress},
    },
    work::{
        context::ReconcileContext,
        inventory::{ListedObject, ManifestProblem},
    },
};

/// For a hook that has a step in this run.
pub(super) fn show_state(
    report: &mut ObjectReport,
    context: &ReconcileContext,
    listed: &ListedObject,
    (event, state): (HookEvent, HookState),
    is_paused: bool,
) {
    note_suspension(report, context, listed, state);
    let shown = report.entry.message.take();
    let with_detail = |message: String, detail: Option<String>| match detail {
        Some(detail) => format!("{message}: {detail}"),
        None => message,
    };
    match state {
        HookState::Succeeded => show_done(report, format!("the {event} hook has run")),
        HookState::Failed => {
            let detail = shown.filter(|_| report.entry.health == Health::Failed);
            let what = if detail.is_some() { "has failed" } else { "has failed, or was deleted before its end" };
            show_unfinished(report, Health::Failed, with_detail(format!("the {event} hook {what}"), detail));
        }
        _ if report.not_applied.is_some() => report.entry.message = shown,
        HookState::Started => {
            let health = if report.entry.health == Health::Failed { Health::Failed } else { Health::Progressing };
            show_unfinished(report, health, with_detail(format!("the {event} hook is running"), shown));
        }
        HookState::Due => {
            let (reason, message) = match is_paused {
                true => {
                    (NotAppliedReason::DeliveryPaused, format!("delivery is paused, so the {event} hook has not run"))
                }
                false => (NotAppliedReason::Waiting, "the object of its last run is being deleted".to_owned()),
            };
            report.set_not_applied(reason, message);
            (report.entry.health, report.entry.status) = (Health::Missing, None);
        }
    }
}

/// For a hook whose events are not among those of this run.
pub(super) fn show_idle(report: &mut ObjectReport, context: &ReconcileContext, listed: &ListedObject) {
    note_suspension(report, context, listed, HookState::Due);
    let problem = listed.declared.problem.as_deref();
    // A mistake in a delete hook should show before the deletion. Its kind need not be served until then.
    if report.not_applied.is_some() && !problem.is_some_and(ManifestProblem::awaits_kind) {
        return;
    }
    let message = match listed.declared.hook() {
        Some(hook) if hook.never_runs() => "a hook that is never run",
        Some(hook) if !hook.runs_on_delivery() => "a hook that runs when the Work is deleted",
        _ => "a hook that is not due",
    };
    show_done(report, message.to_owned());
}

fn show_done(report: &mut ObjectReport, message: String) {
    (report.entry.applied, report.not_applied, report.has_unready_pods) = (true, None, false);
    report.set_health(Health::Ready, Some(message));
}

fn show_unfinished(report: &mut ObjectReport, health: Health, message: String) {
    (report.entry.applied, report.not_applied) = (true, Some(NotAppliedReason::Waiting));
    report.set_health(health, Some(message));
}

/// A Work is not Suspended while a hook runs, even one of an earlier run.
fn note_suspension(report: &mut ObjectReport, context: &ReconcileContext, listed: &ListedObject, state: HookState) {
    let is_running_job = listed.declared.identity.kind.runs_once() && report.entry.health == Health::Progressing;
    let is_running = (state == HookState::Started || is_running_job) && report.entry.health != Health::Suspended;
    if context.suspended && is_running && report.suspension == SuspendProgress::Done {
        report.suspension = SuspendProgress::Pending("a hook that has started is left to finish".to_owned());
    }
}

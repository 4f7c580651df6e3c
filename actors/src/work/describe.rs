//! Turns an object that needs no further write into its status entry. It makes no request.

use jiff::Timestamp;
use serde_json::Value;

use super::{
    evaluate::{ClaimBinding, verdict_inputs},
    interpret::Topic,
    object_state::{ObjectState, Operation},
    observe::{Found, Observed},
    ownership::Ownership,
    plan::{Next, NotApplied, Subject},
    runs,
    suspend::{self, StopAssessment},
};
use crate::{
    api::{Diff, Health, ManifestStatus},
    hub_api::{Run, RunResult},
    object::{Live, identity::Identity, text::clip},
    rules::{
        apply::{
            ApplyPlan, SyncStatus,
            kept::{KeptBy, KeptFields},
        },
        health::{
            Assessment, flagger::CANARY_POLICY, history::last_sign_of_change, pods::has_unready_pods,
            schema::StatusSchema, volumes::class_of_unused_claim,
        },
        kind_rules::RulePanic,
        manifest::options::OnSuspend,
        policy::Policy,
        status::summary::{Hold, NotAppliedReason, ObjectReport, SuspendProgress},
        suspend::Suspender,
        verdict::{Decider, Question, Verdict},
    },
};

pub(super) const CONTESTED: &str = "another writer keeps changing it, so repairs are backed off";

pub(super) struct DescribeInput<'a> {
    pub policy: &'a Policy,
    pub subject: Subject<'a>,
    pub state: &'a ObjectState,
    pub observed: &'a Observed,
    pub live: Option<&'a Live>,
    pub suspender: &'a Suspender<'a>,
    /// Any steps in it are backed off.
    pub plan: ApplyPlan,
    pub is_contested: bool,
    /// This actor, or the status that it started from, has seen this manifest on the member.
    pub was_seen_delivered: bool,
    pub recorded_run: Option<&'a Run>,
}

pub(super) struct Description {
    /// Its entry does not name the object yet. See [`identify`].
    pub report: ObjectReport,
    /// The report holds until the object, the spec or the suspension changes.
    pub is_reusable: bool,
    /// The object waits for something that sends no event to its Work: a StorageClass, an interpreter, or another Work
    /// that may leave.
    pub needs_polling: bool,
    /// The object has the run finalizer, which can go once the record has the run.
    pub can_lose_run_finalizer: bool,
    /// At an actor's first look, the last sign that the object's health may have changed.
    pub possible_break: Option<Timestamp>,
}

pub(super) fn describe(input: DescribeInput) -> Result<Next, RulePanic> {
    let DescribeInput { policy, subject, observed, live, .. } = input;
    let kind = &subject.identity.kind;
    let ours = observed.found.as_ref().filter(|found| found.ownership.is_ours()).zip(live);
    let mut report = ObjectReport::missing();
    let mut needs_polling = observed.found.as_ref().is_some_and(Found::has_temporary_failure);
    let mut possible_break = None;
    let is_shared = input.plan.sync_status == SyncStatus::Shared;
    if let Some((found, live)) = ours.or(observed.found.as_ref().zip(live).filter(|_| is_shared)) {
        let Some(schema) = found.schema else { return Ok(Next::ReadSchema) };
        let question = question(&input, &live.object, schema)?;
        let verdict = match input.state.costly_verdict(verdict_inputs(&question, &found.object)) {
            Some(verdict) => Some(verdict.clone()),
            None => question.answer_quickly(&policy.kinds, &live.object)?,
        };
        let Some(Verdict { mut assessment, decided_by, stop }) = verdict else {
            return Ok(Next::Evaluate(question.into()));
        };
        if !input.state.was_reported {
            let has_built_in_rule =
                matches!(decided_by, Decider::BuiltInKind | Decider::Conventions) && !kind.is_custom();
            let written = found.object.body.as_ref().map(|body| body.write_times()).unwrap_or_default();
            possible_break = last_sign_of_change(kind, &live.object, has_built_in_rule, written);
        }
        let is_by_built_in_rule = decided_by == Decider::BuiltInKind && policy.dialect.shows_health();
        if let Some(class) = class_of_unused_claim(kind, &live.object).filter(|_| is_by_built_in_rule) {
            match found.binding {
                None => return Ok(Next::ReadStorageClass(class.into())),
                Some(ClaimBinding::ForFirstPod) => assessment = Assessment::READY,
                Some(ClaimBinding::NotKnown) => needs_polling = true,
                Some(ClaimBinding::Immediate) => {}
            }
        }
        let may_wait_for_pods =
            assessment.health != Health::Ready && !input.plan.stops && policy.dialect.shows_health();
        report.has_unready_pods = may_wait_for_pods && has_unready_pods(kind, &live.object);
        report.may_lag_behind_target = matches!(&decided_by, Decider::Policy(title) if title == CANARY_POLICY);
        report.set_health(assessment.health, assessment.message);
        if !is_shared {
            let fields = subject.desired.map_or(&[][..], |desired| &desired.options.status_fields);
            if let Some(inquiry) = found.inquiry(Topic::Reflection, policy, live) {
                return Ok(Next::Interpret(inquiry.into()));
            }
            let no_rules = Default::default();
            let reflection = found.reflection().unwrap_or(&no_rules);
            report.entry.status = policy.dialect.report(&policy.kinds, kind, &live.object, fields, reflection)?;
            if suspend::assess(&input, found, &live.object, schema, stop, &mut report)? == StopAssessment::NeedsPods {
                return Ok(Next::CheckPods);
            }
        }
    }
    if subject.desired.is_some() && !subject.is_hook {
        describe_delivery(&input, &mut report);
    }

    let can_lose_run_finalizer = ours.is_some_and(|(_, live)| runs::can_lose_finalizer(kind, &live.object));
    let is_other_works = matches!(observed.found, Some(Found { ownership: Ownership::OtherWork(_), .. }));
    let is_unfinished = !input.plan.steps.is_empty()
        || input.plan.sync_status == SyncStatus::Held
        || is_other_works && !is_shared
        || needs_polling
        || !matches!(report.suspension, SuspendProgress::Done | SuspendProgress::MayStillRun)
        || can_lose_run_finalizer;
    needs_polling |= is_other_works && matches!(input.plan.sync_status, SyncStatus::Conflict(_));
    Ok(Next::Report(Box::new(Description {
        report,
        is_reusable: !is_unfinished,
        needs_polling,
        can_lose_run_finalizer,
        possible_break,
    })))
}

fn question(input: &DescribeInput, live: &Value, schema: StatusSchema) -> Result<Question, RulePanic> {
    let DescribeInput { subject, suspender, .. } = input;
    let policy_confirms = input.plan.stops && suspender.option != OnSuspend::Confirm;
    Ok(Question {
        kind: subject.identity.kind.clone(),
        annotations: subject.desired.map(|desired| desired.options.health.clone()).unwrap_or_default(),
        policy: suspender.policies.get(&subject.identity.kind).cloned(),
        suspend_policy: if policy_confirms { suspender.policy(live)?.cloned() } else { None },
        expects_status: schema.reports_health,
    })
}

fn describe_delivery(input: &DescribeInput, report: &mut ObjectReport) {
    use NotAppliedReason::{ApplyFailed, Conflict, DeliveryPaused, Drifted, Pending, Waiting};
    let unless_contested = |message: String| if input.is_contested { CONTESTED.to_owned() } else { message };
    report.entry.applied = true;
    match &input.plan.sync_status {
        SyncStatus::Shared => {}
        SyncStatus::InSync => match input.live.and_then(|live| KeptFields::of(&live.object).explain()) {
            Some((KeptBy::Server, why)) => report.set_not_applied(ApplyFailed, why),
            Some((KeptBy::Unknown | KeptBy::OtherManager | KeptBy::Allocation, why)) => {
                let earlier = report.entry.message.take().map(|message| message + "; ");
                report.entry.message = Some(earlier.unwrap_or_default() + &why);
            }
            None => {}
        },
        SyncStatus::Undelivered => {
            report.set_not_applied(DeliveryPaused, "delivery is paused, so the manifest is not applied yet".to_owned());
            if input.observed.found.is_some() {
                report.entry.health = Health::Progressing;
            }
        }
        SyncStatus::Held => report.set_not_applied(Waiting, String::new()),
        SyncStatus::Drifted(diffs) => {
            report.set_not_applied(
                Drifted,
                unless_contested(format!("it differs from its manifest at {}", first_path(diffs))),
            );
            report.entry.diffs.clone_from(diffs);
            report.is_drifted = true;
        }
        SyncStatus::Deleted => {
            report.set_not_applied(Drifted, unless_contested("it was deleted on the member".to_owned()));
            report.is_drifted = true;
        }
        SyncStatus::Ran => return describe_past_run(input, report),
        SyncStatus::Deferred => {
            report.entry.applied = false;
            let message = "a bare Pod cannot be created stopped, so it is created on resume";
            return report.set_health(Health::Suspended, Some(message.to_owned()));
        }
        SyncStatus::AwaitsRestoredPods(_) => {
            let message = "it was edited while suspended; the edit is rolled out once its earlier Pods are available";
            report.set_not_applied(Pending, message.to_owned());
            report.entry.health = Health::Progressing;
            report.suspension = SuspendProgress::Pending(message.to_owned());
        }
        SyncStatus::Conflict(diffs) => {
            report.set_not_applied(Conflict, conflict_message(input.observed, diffs));
            report.entry.diffs.clone_from(diffs);
            report.entry.health = Health::Failed;
        }
        SyncStatus::Withheld(why) => report.set_not_applied(ApplyFailed, why.clone()),
        SyncStatus::Terminating => {
            let message = "it is being deleted on the member, and can be created again when it is gone";
            report.set_not_applied(Pending, message.to_owned());
            report.entry.health = Health::Progressing;
        }
    }
    report.is_contested = input.is_contested && report.is_drifted;
    if let Some(failure) = input.state.failure(Operation::Apply).filter(|_| input.plan.applies_manifest()) {
        report.set_not_applied(ApplyFailed, failure.message.clone());
        report.entry.health = Health::Failed;
    }
}

/// For a Job or Pod that has run and is gone.
fn describe_past_run(input: &DescribeInput, report: &mut ObjectReport) {
    // Unless this manifest was seen on the member, the last entry may be that of an earlier manifest.
    let final_entry = input.state.final_entry(&input.subject.identity.kind).filter(|_| input.was_seen_delivered);
    match (final_entry, input.recorded_run.and_then(|run| run.result)) {
        (Some(entry), _) => report.entry = entry,
        (None, Some(RunResult::Succeeded)) => report.set_health(Health::Ready, None),
        (None, Some(RunResult::Failed)) => {
            report.set_health(Health::Failed, Some("it failed, and has been removed".to_owned()));
        }
        (None, None) => {
            let message = "it vanished before its end was seen; it is not run again until its manifest changes";
            report.entry.message = Some(message.to_owned());
            report.may_be_missing = true;
        }
    }
}

fn conflict_message(observed: &Observed, diffs: &[Diff]) -> String {
    match (observed.found.as_ref().map(|found| &found.ownership), diffs) {
        (Some(Ownership::OtherWork(owner)), []) => format!("it belongs to {owner}; drop it there to hand it over"),
        (Some(Ownership::OtherWork(owner)), _) => {
            format!("it belongs to {owner}, and can be shared only if they agree; it differs at {}", first_path(diffs))
        }
        (_, []) => "it exists and is not ours; to take it over, set onConflict: Adopt".to_owned(),
        _ => format!("it exists and is not adopted, because it differs at {}", first_path(diffs)),
    }
}

fn first_path(diffs: &[Diff]) -> String {
    let more = if diffs.len() > 1 { " and elsewhere" } else { "" };
    clip(format!("{}{more}", diffs.first().map_or("", |diff| &diff.path)))
}

/// For an object that cannot be read, for the reason `why`. If the Work has created it, it may still be running.
pub(super) fn unreadable(state: &ObjectState, suspended: bool, why: &str) -> ObjectReport {
    let mut report = ObjectReport::default();
    if suspended && state.uid().is_some() {
        report.suspension = SuspendProgress::Pending(why.to_owned());
    }
    report
}

/// An object that is not watched can change unseen, so nothing is claimed of its health.
pub(super) fn mark_unwatched(report: &mut ObjectReport, watch_error: String) {
    report.entry.status = None;
    if report.entry.health == Health::Suspended || report.suspension.awaited().is_some() {
        report.suspension = SuspendProgress::Pending(watch_error.clone());
    }
    if report.not_applied.is_none() {
        report.set_health(Health::Unknown, Some(watch_error));
    }
}

pub(super) fn mark_not_applied(report: &mut ObjectReport, NotApplied { reason, message }: NotApplied) {
    report.entry.health = if reason == NotAppliedReason::Pending { Health::Missing } else { Health::Failed };
    report.set_not_applied(reason, message);
}

/// For an object whose change a gate holds. The health of its earlier manifest says nothing about the present one.
pub(super) fn mark_held(report: &mut ObjectReport, hold: &Hold) {
    report.set_not_applied(NotAppliedReason::Waiting, hold.message.clone());
    report.entry.health = if report.entry.uid.is_some() { Health::Progressing } else { Health::Missing };
    report.entry.diffs.clear();
}

/// Names the object in its entry, and adds what a later actor starts from.
pub(super) fn identify(entry: &mut ManifestStatus, identity: &Identity, version: &str, state: &ObjectState) {
    let named = blank_entry(identity, version);
    entry.api_version = named.api_version;
    entry.kind = named.kind;
    entry.namespace = named.namespace;
    entry.name = named.name;
    state.write_to(entry);
}

/// An entry that only names its object.
pub(super) fn blank_entry(identity: &Identity, version: &str) -> ManifestStatus {
    ManifestStatus {
        api_version: identity.kind.api_version(version),
        kind: identity.kind.name().to_owned(),
        namespace: Some(identity.key.namespace().to_owned()).filter(|namespace| !namespace.is_empty()),
        name: identity.key.name().to_owned(),
        ..ManifestStatus::default()
    }
}

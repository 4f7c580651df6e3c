//! The second step of a pass: decides what to write. It makes no request and changes no state.
//!
//! [`crate::rules::apply`] knows which steps an object needs. This file adds what depends on the Work: the record, the
//! order, and which steps are backed off.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    context::ReconcileError,
    describe::{DescribeInput, Description, describe},
    hook_run::{self, WorkHistory},
    interpret::{Inquiry, Topic},
    inventory::{Declared, Inventory, ListedObject},
    object_state::{Delivery, ObjectState, Operation, RunState},
    observe::{Observation, Observed},
    ownership::Ownership,
    record, runs,
};
use crate::{
    api::{Diff, OnDrift, annotations},
    hub_api::{ObjectId, Run, WorkRecord, WorkSource},
    object::{
        Live,
        identity::{Identity, Kind},
    },
    rules::manifest::content::Pins,
    rules::{
        apply::{self, ApplyInput, Existing, Step, SyncStatus},
        kind_policy::KindPolicies,
        kind_rules::RulePanic,
        manifest::{desired::Desired, options::OnSuspend},
        order::{Rank, rank},
        policy::Policy,
        sequence::{
            run::HookRun,
            steps::{DeliveryStep, steps},
        },
        status::summary::NotAppliedReason,
        suspend::{StopHold, Suspender},
        verdict::Question,
    },
};

/// What holds for all the objects of the Work.
#[derive(Clone, Copy)]
pub(super) struct PlanInput<'a> {
    pub policy: &'a Policy,
    pub kind_policies: &'a KindPolicies,
    pub source: &'a WorkSource,
    /// As the hub has it.
    pub record: &'a WorkRecord,
    pub cluster_id: Option<&'a str>,
    pub kubernetes_version: Option<&'a str>,
    pub now: Timestamp,
    pub suspended: bool,
    /// Set for one workload, once the objects before it have been written.
    pub stop_hold: Option<&'a StopHold>,
    /// Set for the objects of a step whose turn has not come. [`plan`] itself plans as if every gate were open.
    pub is_gate_closed: bool,
}

/// The new kinds that the member refuses to show, each with the member's message.
pub(super) type ForbiddenKinds = BTreeMap<Kind, String>;

/// The manifests that a plan keeps decoded for their writes have at most this much JSON. The others are decoded again.
const KEPT_MANIFEST_BYTES: usize = 16 << 10;

/// It holds few decoded manifests and no decoded object, so its size follows the number of objects and not their content.
pub(super) struct WorkPlan {
    /// The hub must have this record before any object is written.
    pub record: WorkRecord,
    pub forbidden_kinds: ForbiddenKinds,
    /// One for each listed manifest, in spec order.
    pub objects: Vec<PlannedObject>,
    /// The order in which to apply them.
    pub steps: Vec<DeliveryStep>,
}

pub(super) struct PlannedObject {
    /// Set if the manifest is not to be applied. Its object is still suspended and resumed.
    pub not_applied: Option<NotApplied>,
    pub observation: Observation,
    /// Set for [`Observation::Read`].
    pub plan: Option<Result<ObjectPlan, PlanError>>,
    /// See [`KEPT_MANIFEST_BYTES`].
    pub desired: Option<Box<Desired>>,
}

impl PlannedObject {
    pub fn first_write(&self) -> Option<Write> {
        match &self.plan {
            Some(Ok(ObjectPlan { next: Next::Write(write), .. })) => Some(*write),
            _ => None,
        }
    }
}

pub(super) struct NotApplied {
    pub reason: NotAppliedReason,
    pub message: String,
}

pub(super) struct ObjectPlan {
    pub next: Next,
    /// The write that delivers the manifest, even if it is backed off or is not the next one.
    pub delivery: Option<Write>,
    /// When a step that is backed off may be tried again.
    pub retry_at: Option<Instant>,
    /// Where an object that has had this manifest differs from it now.
    pub drift: Vec<Diff>,
    pub changes: StateChanges,
}

pub(super) enum Next {
    /// Make this write, and plan again from its reply.
    Write(Write),
    /// See whether the workload's Pods have gone, and plan again.
    CheckPods,
    /// Read the kind's schema, and plan again. This follows the writes, since one of them may be the kind's CRD.
    ReadSchema,
    /// Evaluate costly expressions on another thread, and plan again.
    Evaluate(Box<Question>),
    /// Read the StorageClass of this name, and plan again.
    ReadStorageClass(Box<str>),
    /// Ask the hub's interpreter, and plan again.
    Interpret(Box<Inquiry>),
    /// Nothing is left to write for now.
    Report(Box<Description>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Write {
    pub step: Step,
    /// The write undoes another writer's change.
    pub is_repair: bool,
    /// The object is to be left stopped.
    pub stops: bool,
}

impl Write {
    fn of(step: Step, plan: &apply::ApplyPlan, is_stopped: bool) -> Self {
        let is_repair = match step {
            Step::Create | Step::Update => matches!(plan.sync_status, SyncStatus::Drifted(_) | SyncStatus::Deleted),
            Step::Suspend => is_stopped,
            Step::Adopt
            | Step::RecoverReplicas
            | Step::RestoreTemplate
            | Step::Resume
            | Step::DeleteRevisions
            | Step::RestoreFieldOwners => false,
        };
        Self { step, is_repair, stops: plan.stops }
    }
}

/// What the plan has learnt, for the executor to put in the object's state.
#[derive(Default)]
pub(super) struct StateChanges {
    delivered: Option<Delivery>,
    reports_delivery: Option<bool>,
    run: Option<Run>,
    clears_apply_failure: bool,
}

#[derive(Debug)]
pub(super) enum PlanError {
    RulePanic(RulePanic),
    TooDeep,
}

impl From<RulePanic> for PlanError {
    fn from(panic: RulePanic) -> Self {
        Self::RulePanic(panic)
    }
}

impl StateChanges {
    fn after(
        plan: &apply::ApplyPlan,
        input: PlanInput,
        subject: Subject,
        state: &ObjectState,
        observed: &Observed,
        live: Option<&Live>,
    ) -> Self {
        let is_being_replaced = state.is_replaced() && live.is_some_and(|live| runs::is_terminating(&live.object));
        let has_manifest = !is_being_replaced
            && matches!(plan.sync_status, SyncStatus::InSync | SyncStatus::Drifted(_) | SyncStatus::Ran);
        let spec = &input.source.spec;
        // Behind a gate, only a delivery tells an object that is to be repaired from one that is to be held.
        let must_outlive_actor = |desired: &Desired| {
            subject.identity.kind.runs_once()
                || input.source.is_paused(input.now)
                || spec.is_gated
                || desired.options.on_drift == OnDrift::Report
        };
        let version = subject.manifest_version(input.source).filter(|_| has_manifest);
        Self {
            delivered: version.map(|version| Delivery::new(&version, input.cluster_id)),
            reports_delivery: subject.desired.map(must_outlive_actor),
            run: runs::observed_run(input, subject, state, observed, live, has_manifest),
            clears_apply_failure: subject.desired.is_some()
                && !plan.applies_manifest()
                && plan.sync_status != SyncStatus::Held,
        }
    }

    pub fn apply_to(self, state: &mut ObjectState) {
        if let Some(delivered) = self.delivered {
            state.delivered = Some(delivered);
        }
        if let Some(reports_delivery) = self.reports_delivery {
            state.reports_delivery = reports_delivery;
        }
        if let Some(run) = self.run {
            state.run = Some(Box::new(RunState::Started(run)));
        }
        if self.clears_apply_failure {
            state.clear_failure(Operation::Apply);
        }
    }
}

/// While the hub refuses the record, `record_refusal` says why, and no manifest is applied.
pub(super) fn plan(
    input: PlanInput,
    inventory: &Inventory,
    observations: Vec<Observation>,
    record_refusal: Option<&str>,
    work_history: &dyn WorkHistory,
) -> Result<WorkPlan, ReconcileError> {
    let forbidden_kinds = forbidden_kinds(input.record, inventory, &observations)?;
    let hooks = hook_run::for_this_pass(input, inventory, &observations, work_history)?;
    let mut changed_workloads = Some(Vec::new());
    let mut objects = Vec::with_capacity(observations.len());
    let mut kept_bytes = 0;
    for (listed, observation) in inventory.listed.iter().zip(observations) {
        let Declared { identity, id, .. } = &listed.declared;
        let veto = record_refusal.or(forbidden_kinds.get(&identity.kind).map(String::as_str));
        let (mut planned, changes_manifest) = plan_listed(input, listed, observation, veto);
        planned.desired.take_if(|_| {
            kept_bytes += listed.declared.manifest.json_len();
            kept_bytes > KEPT_MANIFEST_BYTES
        });
        if identity.kind.rolls_out() && !listed.declared.is_hook() {
            match changes_manifest {
                ManifestChange::Changed => changed_workloads.iter_mut().for_each(|changed| changed.push(*id)),
                ManifestChange::NotKnownYet => changed_workloads = None,
                ManifestChange::None => {}
            }
        }
        objects.push(planned);
    }
    let timings: Vec<_> =
        inventory.listed.iter().map(|listed| (&listed.declared.identity, listed.declared.manifest.timing)).collect();
    let run = hooks.as_deref().filter(|_| record_refusal.is_none());
    let steps = steps(&timings, run.map_or(&[], HookRun::current_events));
    let record = WorkRecord { hooks, ..record::extended(input, inventory, &forbidden_kinds, changed_workloads)? };
    Ok(WorkPlan { record, forbidden_kinds, objects, steps })
}

/// Recording a kind that cannot be read would make the Work's deletion wait for a search that cannot be made.
fn forbidden_kinds(
    record: &WorkRecord,
    inventory: &Inventory,
    observations: &[Observation],
) -> Result<ForbiddenKinds, ReconcileError> {
    let mut decided: BTreeSet<&Kind> = record.kinds.iter().collect();
    let mut forbidden = ForbiddenKinds::new();
    for (listed, observation) in inventory.listed.iter().zip(observations) {
        let kind = &listed.declared.identity.kind;
        if listed.claim.is_none() || listed.state.is_uid_from_status || !decided.insert(kind) {
            continue;
        }
        match observation {
            Observation::NotKnownYet => return Err(ReconcileError::NotKnownYet),
            Observation::Unreadable(why) => {
                forbidden.insert(kind.clone(), why.clone());
            }
            _ => {}
        }
    }
    Ok(forbidden)
}

/// Whether an object exists and has had another manifest than the present one.
enum ManifestChange {
    None,
    Changed,
    NotKnownYet,
}

fn plan_listed(
    input: PlanInput,
    ListedObject { declared, state, .. }: &ListedObject,
    observation: Observation,
    veto: Option<&str>,
) -> (PlannedObject, ManifestChange) {
    let failed = |message: String| NotApplied { reason: NotAppliedReason::ApplyFailed, message };
    let mut not_applied = match &declared.problem {
        Some(problem) => Some(NotApplied { reason: problem.reason(), message: problem.to_string() }),
        None => veto.map(|why| failed(why.to_owned())),
    };
    let (mut plan, mut kept, mut change) = (None, None, ManifestChange::None);
    match &observation {
        Observation::NotKnownYet => change = ManifestChange::NotKnownYet,
        Observation::Read(observed) => {
            let desired = declared.desired(input.policy, &input.source.spec);
            match (&desired, observed.object()) {
                (Ok(desired), Some(object))
                    if object.metadata.annotation(annotations::HASH).as_ref() != Some(&desired.hash) =>
                {
                    change = ManifestChange::Changed;
                }
                (Err(error), _) if not_applied.is_none() => not_applied = Some(failed(error.to_string())),
                _ => {}
            }
            let desired = desired.ok().filter(|_| not_applied.is_none());
            let subject = declared.subject(desired.as_ref());
            plan = Some(decode(observed).and_then(|live| plan_object(input, subject, state, observed, live.as_ref())));
            let is_settled = matches!(plan, Some(Ok(ObjectPlan { next: Next::Report(_), .. })));
            kept = desired.filter(|_| !is_settled).map(Box::new);
        }
        Observation::NotAddressable
        | Observation::Postponed
        | Observation::Unreadable(_)
        | Observation::Unchanged(_) => {}
    }
    (PlannedObject { not_applied, observation, plan, desired: kept }, change)
}

/// The object that is being planned for.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub identity: &'a Identity,
    pub id: ObjectId,
    /// `None` if the manifest was dropped or cannot be applied.
    pub desired: Option<&'a Desired>,
    /// A plan only judges a hook's object. Its writes follow from the Work's run of hooks.
    pub is_hook: bool,
}

impl<'a> Subject<'a> {
    /// Without a manifest, the object's own annotation says how it is suspended.
    pub fn suspender(
        self,
        policy: &'a Policy,
        kind_policies: &'a KindPolicies,
        live: Option<&'a Live>,
    ) -> Suspender<'a> {
        let option = match self.desired {
            Some(desired) => desired.options.on_suspend,
            None => live.and_then(|live| OnSuspend::read(&live.object).ok()).unwrap_or_default(),
        };
        policy.suspender(kind_policies, &self.identity.kind, option, live)
    }

    /// Names the manifest in the status. A Secret's hash would let whoever reads the Work test guesses of its values.
    fn manifest_version(self, source: &WorkSource) -> Option<String> {
        let hash = &self.desired?.hash;
        let generation = source.meta.generation;
        Some(match &source.spec.values {
            _ if !self.identity.kind.is_secret() => hash.clone(),
            // The generation does not tell the new payload's Secret from the one that was delivered.
            _ if source.spec.pins == Pins::ReplacedPayload => return None,
            Some(values) => format!("generation-{generation}-{}", values.version),
            None => format!("generation-{generation}"),
        })
    }
}

/// The observed object as a tree, if it was observed whole.
pub(super) fn decode(observed: &Observed) -> Result<Option<Live>, PlanError> {
    let body = observed.object().and_then(|object| object.body.as_ref());
    body.map(|body| body.decode()).transpose().map_err(|_| PlanError::TooDeep)
}

/// `live` is what [`decode`] gives for `observed`.
pub(super) fn plan_object(
    input: PlanInput,
    subject: Subject,
    state: &ObjectState,
    observed: &Observed,
    live: Option<&Live>,
) -> Result<ObjectPlan, PlanError> {
    let found = observed.found.as_ref().zip(live).filter(|_| subject.desired.is_some());
    if let Some(inquiry) = found.and_then(|(found, live)| found.inquiry(Topic::Retention, input.policy, live)) {
        let next = Next::Interpret(inquiry.into());
        return Ok(ObjectPlan { next, delivery: None, retry_at: None, drift: Vec::new(), changes: Default::default() });
    }
    let subject = subject.retained_from(observed);
    let suspender = subject.suspender(input.policy, input.kind_policies, live);
    let version = subject.manifest_version(input.source);
    let was_seen_delivered = state
        .delivered
        .as_ref()
        .zip(version.as_ref())
        .is_some_and(|(delivered, version)| delivered.is_of(version, input.cluster_id));
    let recorded_run = runs::recorded_run(input, subject, state);
    let to_deliver = subject.desired.filter(|_| !subject.is_hook);
    // A hook is left to finish. One that has been stopped as an ordinary object stays so until the resumption.
    let kind = &subject.identity.kind;
    let can_be_stopped = !subject.is_hook
        || rank(kind) == Rank::Workload && !kind.runs_once()
        || live.is_some_and(|live| suspender.is_stopped(&live.object));
    let plan = apply::plan(&ApplyInput {
        desired: to_deliver,
        existing: existing(observed, live),
        policy: input.policy,
        suspender: &suspender,
        suspended: input.suspended && can_be_stopped,
        stop_hold: input.stop_hold,
        kubernetes_version: input.kubernetes_version,
        now: input.now,
        paused: input.source.is_paused(input.now),
        is_gate_closed: input.is_gate_closed,
        delivered: was_seen_delivered || recorded_run.is_some(),
        accepted: state.accepted_diffs(),
    })?;

    let changes = match subject.is_hook {
        true => StateChanges::default(),
        false => StateChanges::after(&plan, input, subject, state, observed, live),
    };
    let drift = match &plan.sync_status {
        SyncStatus::Drifted(diffs) => diffs.clone(),
        _ => Vec::new(),
    };

    let is_stopped = live.is_some_and(|live| suspender.is_stopped(&live.object));
    let mut choice = choose_step(&plan, state, is_stopped);
    if let SyncStatus::AwaitsRestoredPods(until) = plan.sync_status {
        choice.retry_by(Instant::now() + until.duration_since(input.now).unsigned_abs());
    }
    let delivery =
        plan.steps.iter().find(|step| step.applies_manifest()).map(|step| Write::of(*step, &plan, is_stopped));
    let next = match choice.write {
        Some(write) => Next::Write(write),
        None => describe(DescribeInput {
            policy: input.policy,
            subject,
            state,
            observed,
            live,
            suspender: &suspender,
            plan,
            is_contested: choice.is_contested,
            was_seen_delivered,
            recorded_run,
        })?,
    };
    Ok(ObjectPlan { next, delivery, retry_at: choice.retry_at, drift, changes })
}

fn existing<'a>(observed: &Observed, live: Option<&'a Live>) -> Existing<'a> {
    match (observed.found.as_ref().map(|found| &found.ownership), live) {
        (None, _) => Existing::Absent,
        (Some(Ownership::Ours { marked }), Some(live)) => Existing::Ours { live, marked: *marked },
        (Some(Ownership::Retained), Some(live)) => Existing::Retained(live),
        (Some(Ownership::CreatedByKubernetes), Some(live)) => Existing::CreatedByKubernetes(live),
        (Some(Ownership::Unowned), live) => Existing::Unowned(live),
        (Some(_), live) => Existing::OtherWork(live),
    }
}

#[derive(Default)]
struct Choice {
    /// The first step that is not backed off.
    write: Option<Write>,
    retry_at: Option<Instant>,
    /// A repair is backed off, because another writer keeps changing the object.
    is_contested: bool,
}

impl Choice {
    fn retry_by(&mut self, time: Instant) {
        self.retry_at = Some(self.retry_at.map_or(time, |earlier| earlier.min(time)));
    }
}

fn choose_step(plan: &apply::ApplyPlan, state: &ObjectState, is_stopped: bool) -> Choice {
    let mut choice = Choice::default();
    for &step in &plan.steps {
        let write = Write::of(step, plan, is_stopped);
        let next_repair = state.next_repair_time().filter(|_| write.is_repair);
        let Some(until) = state.retry_time(step.into()).max(next_repair) else {
            choice.write = Some(write);
            break;
        };
        choice.retry_by(until);
        choice.is_contested |= next_repair.is_some();
    }
    choice
}

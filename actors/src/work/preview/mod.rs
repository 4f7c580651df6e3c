//! What a pass would do to a member, with a spec that the Work does not have yet.
//!
//! A preview observes and plans with the code of a pass, and makes each planned write with that code too, as a dry run.
//! It plans as if every gate were open. It has its own state, so the Work's actor and the informers do not notice it.

mod dry_run_api;
mod object;
mod secrets;

use std::{cell::RefCell, collections::BTreeSet, rc::Rc, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::{sleep, timeout};

use self::{
    dry_run_api::DryRunMember,
    object::{Trial, try_hook, try_manifest},
};
use super::{
    WorkEnvironment,
    actor::WorkShared,
    apply::missing_default_namespace,
    context::{ReconcileContext, ReconcileError, Requeue},
    dependencies,
    describe::blank_entry,
    inventory::Inventory,
    lanes::together,
    member_api::ConnectedMember,
    observe::{Observation, observe},
    plan::{PlannedObject, plan},
    prune::{Foreseen, foresee},
    suspend,
};
use crate::{
    api::{ManifestStatus, ObjectAction, ObjectChange},
    client::{ConnectionState, Session},
    context::{MemberContext, PreviewRequest},
    hub_api::WorkSource,
    object::{identity::Identity, text::clip},
    rules::{
        manifest::{Spec, timing::HookEvent},
        preview::{refusal::Refusal, results::MemberPreview},
        sequence::{
            run::{HookRun, HookState, Stage},
            steps::steps,
        },
    },
    runtime::Priority,
};

/// Enough for the largest Work on a distant member.
const DEADLINE: Duration = Duration::from_secs(90);
/// How long to wait for a member that the manager is still connecting to.
const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_millis(200);
/// Of a member's spare lanes, a preview uses one in this many. The rest of its request budget is for deliveries.
const LANE_SHARE: usize = 4;

enum Attempt {
    Done(MemberPreview),
    /// See [`secrets::without_surplus_guesses`].
    AgainWith(Spec),
}

pub(crate) async fn answer_preview(member: Rc<MemberContext>, request: PreviewRequest) {
    let PreviewRequest { work, only_removals, mut reply } = request;
    let preview = tokio::select! {
        () = reply.closed() => return,
        preview = timeout(DEADLINE, Box::pin(preview_when_known(member, work, only_removals))) => preview,
    };
    let too_slow = |_| MemberPreview::not_checked(format!("it took more than {} s", DEADLINE.as_secs()));
    reply.send(preview.unwrap_or_else(too_slow)).ok();
}

async fn preview_when_known(member: Rc<MemberContext>, mut source: WorkSource, only_removals: bool) -> MemberPreview {
    let is_paused = source.is_paused(Timestamp::now());
    source.meta.pause = None;
    Arc::make_mut(&mut source.spec).paused = false;

    let api = Rc::new(DryRunMember(ConnectedMember::new(member.informer_context.clone())));
    let environment = WorkEnvironment::with_api(member.clone(), api);
    let lanes = environment.spare_lanes.available_permits();
    environment.spare_lanes.forget_permits(lanes - lanes / LANE_SHARE);
    let work = WorkShared::new(environment, &source);
    work.claims_pending.take();
    loop {
        let mut states = member.member_cache.connection_state.subscribe();
        timeout(CONNECT_DEADLINE, states.wait_for(|state| !matches!(state, ConnectionState::Connecting))).await.ok();
        let session = match member.connection_state() {
            ConnectionState::Up(session) => session,
            ConnectionState::Down(outage) => return MemberPreview::not_checked(&outage.message),
            ConnectionState::Connecting => return MemberPreview::not_checked("the manager is still connecting to it"),
        };
        match preview_in(&work, &source, session, only_removals).await {
            Ok(Attempt::Done(mut preview)) => {
                if is_paused && !preview.result.objects.is_empty() {
                    preview.result.notes.push("delivery is paused, so the changes wait".to_owned());
                }
                return preview;
            }
            Ok(Attempt::AgainWith(spec)) => {
                source.spec = Arc::new(spec);
                source.meta.generation += 1;
            }
            Err(_) => sleep(RETRY_AFTER).await,
        }
    }
}

async fn preview_in(
    work: &WorkShared,
    source: &WorkSource,
    mut session: Arc<Session>,
    only_removals: bool,
) -> Result<Attempt, ReconcileError> {
    let (member, mut inventory) = (work.member(), Inventory::default());
    inventory.restore_states(&member.hub.stored_status(source).unwrap_or_default().manifests);
    inventory.update(source, &source.record, Some(&session), work, None);
    if inventory.lacks_kinds() {
        work.environment.rediscover().await;
        session = member.connection_state().session().cloned().ok_or(ReconcileError::RetryLater)?;
        inventory.update(source, &source.record, Some(&session), work, None);
    }
    if let Some(blocked) = inventory.blocked.as_ref().filter(|_| !source.meta.deleting) {
        return Ok(Attempt::Done(MemberPreview::failed(clip(blocked.message.clone()))));
    }
    let (member_source, now) = (member.member_cache.member(), Timestamp::now());
    work.read_suspend_requests(source, member_source.as_deref(), now);
    let kind_policies = &member.kind_policies.borrow().clone();
    let context = ReconcileContext {
        suspended: suspend::decide(work, &session, &inventory)?,
        member_source: member_source.as_deref(),
        claimant: None,
        session: &session,
        priority: Priority::Edit,
        requeue: &Requeue::default(),
        pass: Default::default(),
        kind_policies,
        work,
        source,
        now,
    };
    Box::pin(preview_pass(&context, &mut inventory, only_removals)).await
}

async fn preview_pass(
    context: &ReconcileContext<'_>,
    inventory: &mut Inventory,
    only_removals: bool,
) -> Result<Attempt, ReconcileError> {
    let record = &context.source.record;
    let observations = observe(context, inventory, false).await?;
    if !context.source.meta.deleting
        && let Some(why) = secrets::too_large_to_try(context, inventory, &observations, only_removals)
    {
        return Ok(Attempt::Done(MemberPreview::not_checked(why)));
    }
    if let Some(spec) = secrets::without_surplus_guesses(context, inventory, &observations, only_removals) {
        return Ok(Attempt::AgainWith(spec));
    }
    let plan = plan(context.plan_input(record), inventory, observations, None, context)?;
    let order = delivery_order(inventory, plan.record.hooks.as_deref());

    let created_namespace = default_namespace_to_create(context, &plan.objects).await?;
    let listed = inventory.listed.iter().zip(&plan.objects);
    let absent = listed.filter(|(_, planned)| is_absent(planned)).map(|(listed, _)| &listed.declared.identity);
    let new_namespaces = absent.filter(|object| object.kind.is_namespace()).chain(&created_namespace);
    let new_namespaces = new_namespaces.map(|namespace| namespace.key.name().to_owned()).collect();
    let trial = Trial { context, new_namespaces, only_removals, preview: RefCell::default() };
    let mut changes = try_all(&trial, inventory, plan.objects, &order).await?;

    let is_refused = |(_, change): &&(Identity, ObjectChange)| change.error.is_some();
    let refused = changes.iter().filter(is_refused).map(|(identity, _)| identity);
    let foreseen = foresee(context, inventory, refused).await?;
    excuse_refusals(&mut changes, &foreseen);

    let mut preview = trial.preview.into_inner();
    let of_namespace = created_namespace.map(|namespace| change_of(ObjectAction::Create, &namespace, "v1"));
    let of_objects = changes.into_iter().chain(foreseen.dropped).map(|(_, change)| change);
    of_namespace.into_iter().filter(|_| !only_removals).chain(of_objects).for_each(|change| preview.push(change));
    if !preview.result.objects.is_empty() && !context.source.meta.deleting {
        let hold = dependencies::first_hold(context, inventory, record);
        preview.result.notes.extend(hold.map(|hold| format!("the changes would be {}", hold.message)));
        preview
            .result
            .notes
            .extend(context.suspended.then(|| "it is suspended, and its workloads stay stopped".into()));
    }
    let unsearched = foreseen.unsearched.into_iter().next();
    preview.result.error = unsearched.map(|why| clip(format!("it cannot look for dropped objects of {why}")));
    Ok(Attempt::Done(preview))
}

/// The indices of the listed objects and of the hooks that are due, each hook with its event.
fn delivery_order(inventory: &Inventory, run: Option<&HookRun>) -> Vec<(usize, Option<HookEvent>)> {
    let run = run.filter(|run| run.stage < Stage::Complete && !run.has_failed_hook());
    let declared = || inventory.listed.iter().map(|listed| &listed.declared);
    let timings = Vec::from_iter(declared().map(|declared| (&declared.identity, declared.manifest.timing)));
    let is_due = |(index, event): &(usize, HookEvent)| {
        let id = String::from(inventory.listed[*index].declared.id);
        run.is_some_and(|run| run.state(*event, &id) == HookState::Due)
    };
    let mut order = Vec::new();
    for step in steps(&timings, run.map_or(&[], |run| &run.events)) {
        order.extend(step.objects.into_iter().map(|index| (index, None)));
        order.extend(step.hooks.into_iter().filter(is_due).map(|(index, event)| (index, Some(event))));
    }
    order
}

fn is_absent(planned: &PlannedObject) -> bool {
    matches!(&planned.observation, Observation::Read(observed) if observed.found.is_none())
}

/// A pass looks for the namespace only before it creates an object.
async fn default_namespace_to_create(
    context: &ReconcileContext<'_>,
    objects: &[PlannedObject],
) -> Result<Option<Identity>, ReconcileError> {
    if !context.source.spec.create_namespace || context.source.meta.deleting || !objects.iter().any(is_absent) {
        return Ok(None);
    }
    Ok(missing_default_namespace(context).await?.map(|(namespace, _)| namespace))
}

/// The changes, in `order`. No dry run depends on another, so they are all made together.
async fn try_all(
    trial: &Trial<'_>,
    inventory: &mut Inventory,
    planned: Vec<PlannedObject>,
    order: &[(usize, Option<HookEvent>)],
) -> Result<Vec<(Identity, ObjectChange)>, ReconcileError> {
    let due = BTreeSet::from_iter(order.iter().map(|(index, _)| *index));
    let mut changes = vec![None; planned.len()];
    let objects = inventory.listed.iter_mut().zip(planned).enumerate().filter(|(index, _)| due.contains(index));
    let tasks = objects.map(|(index, (listed, planned))| {
        let size = listed.declared.manifest.json_len();
        (size, async move {
            let change = match listed.declared.is_hook() {
                true => Box::pin(try_hook(trial, listed, planned)).await?,
                false => Box::pin(try_manifest(trial, listed, planned)).await?,
            };
            Ok((index, change))
        })
    });
    let (tried, outcome) = together(trial.context, tasks).await;
    outcome?;
    tried.into_iter().for_each(|(index, change)| changes[index] = change);
    let in_order = order.iter().filter_map(|(index, event)| {
        let change = ObjectChange { event: event.map(|event| event.to_string()), ..changes[*index].clone()? };
        Some((inventory.listed[*index].declared.identity.clone(), change))
    });
    Ok(in_order.collect())
}

/// A dry run does not see the other changes, so a refusal that one of those may end is no error.
fn excuse_refusals(changes: &mut [(Identity, ObjectChange)], foreseen: &Foreseen) {
    let succeeding = changes.iter().chain(&foreseen.dropped).filter(|(_, change)| change.error.is_none());
    let is_made = |change: &ObjectChange| !matches!(change.action, ObjectAction::Orphan | ObjectAction::HandOver);
    let others = Vec::from_iter(succeeding.filter(|(_, change)| is_made(change)).map(|(other, _)| other.clone()));
    for (object, change) in changes {
        let Some(refusal) = &change.error else { continue };
        let blocker = foreseen.blocked.iter().find(|(blocked, _)| blocked == object).map(|(_, blocker)| blocker);
        let named = Refusal::read(refusal);
        if let Some(other) = blocker.or_else(|| others.iter().find(|other| named.may_be_mended_by(object, other))) {
            change.message =
                Some(format!("not checked, since it depends on the change of {other}; until then: {refusal}"));
            change.error = None;
        }
    }
}

/// A change that only names its object.
pub(super) fn change_of(action: ObjectAction, identity: &Identity, version: &str) -> ObjectChange {
    let ManifestStatus { api_version, kind, namespace, name, .. } = blank_entry(identity, version);
    ObjectChange { action, api_version, kind, namespace, name, ..ObjectChange::default() }
}

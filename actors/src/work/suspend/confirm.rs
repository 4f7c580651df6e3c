//! Whether the member shows that an object has stopped, or has been restored.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{
    api::Health,
    client::{RequestError, Resource},
    informer::CacheRead,
    object::{
        identity::{Identity, Key, Kind},
        metadata::Metadata,
    },
    rules::{
        health::{has_finished, schema::StatusSchema},
        kind_rules::RulePanic,
        status::summary::{ObjectReport, SuspendProgress},
        suspend::{OLDER_PODS, Stop, StopHold, can_be_server, is_of_older_template, pod_of},
    },
    work::{
        context::{ReconcileContext, ReconcileError},
        describe::{CONTESTED, DescribeInput},
        member_api::{ListQuery, Request, WriteMode},
        object_client::ObjectClient,
        object_state::Operation,
        observe::{Found, Observed},
    },
};

#[derive(PartialEq, Eq)]
pub(in crate::work) enum StopAssessment {
    Complete,
    /// The workload's status shows nothing running, but it leaves out Pods that are terminating.
    NeedsPods,
}

/// Adds to `report` how far the Work's own object has got with stopping or being restored. It makes no request.
///
/// `by_policy` is as in [`Verdict::stop`](crate::rules::verdict::Verdict::stop).
pub(in crate::work) fn assess(
    input: &DescribeInput,
    found: &Found,
    live: &Value,
    schema: StatusSchema,
    by_policy: Option<Result<(), String>>,
    report: &mut ObjectReport,
) -> Result<StopAssessment, RulePanic> {
    let DescribeInput { plan, state, suspender, .. } = input;
    let is_backed_off = plan.steps.iter().any(|step| step.is_of_suspension());
    let failure = state.failure(Operation::Suspend).map_or(CONTESTED, |failure| &failure.message);
    let why_pending = match &plan.stop_hold {
        _ if is_backed_off => Some(failure),
        Some(StopHold::Wait(why)) => Some(why.as_str()),
        Some(StopHold::ServesWebhook(explanation)) => {
            let why = format!("it is kept running, since {explanation}");
            report.entry.message.get_or_insert_with(|| why.clone());
            report.suspension = SuspendProgress::KeptRunning(why);
            None
        }
        None => None,
    };
    if let Some(why) = why_pending {
        report.entry.message = Some(why.to_owned());
        // The annotation only informs on an object that runs nothing, so the Work does not wait for it.
        if !suspender.runs_nothing(live)? {
            let progress = if is_backed_off { SuspendProgress::Pending } else { SuspendProgress::Held };
            report.suspension = progress(why.to_owned());
        }
        return Ok(StopAssessment::Complete);
    }
    if !plan.stops || has_finished(suspender.kind.group(), suspender.kind.name(), live) {
        return Ok(StopAssessment::Complete);
    }

    let were_pods_gone =
        state.stopped_generation.is_some() && state.stopped_generation == found.object.metadata.generation();
    let stop = match &by_policy {
        Some(Err(why)) if !suspender.has_never_run(live) || suspender.policy_problem(live)?.is_some() => {
            Stop::Pending(why)
        }
        Some(_) => Stop::Confirmed,
        None => suspender.stop(live, schema.reports_suspension)?,
    };
    let pending = match (stop, &found.pods) {
        (Stop::NotWaitedFor, _) => return Ok(StopAssessment::Complete),
        (Stop::MayStillRun, _) => {
            report.suspension = SuspendProgress::MayStillRun;
            return Ok(StopAssessment::Complete);
        }
        (Stop::Pending(why), _) => Some(why),
        (Stop::Confirmed, _) | (Stop::OnceItsPodsAreGone, Some(RemainingPods::None)) => None,
        (Stop::OnceItsPodsAreGone, _) if were_pods_gone => None,
        (Stop::OnceItsPodsAreGone, Some(RemainingPods::Some)) => Some("waiting for its Pods to stop"),
        (Stop::OnceItsPodsAreGone, Some(RemainingPods::Unknown(why))) => Some(why.as_str()),
        (Stop::OnceItsPodsAreGone, None) => return Ok(StopAssessment::NeedsPods),
    };
    match pending {
        Some(why) => {
            report.set_health(Health::Progressing, Some(why.to_owned()));
            report.suspension = SuspendProgress::Pending(why.to_owned());
        }
        None => report.set_health(Health::Suspended, None),
    }
    Ok(StopAssessment::Complete)
}

/// Whether any Pod of a workload runs or is terminating.
#[derive(PartialEq, Eq)]
pub(in crate::work) enum RemainingPods {
    None,
    Some,
    /// Pods cannot be watched, for this reason.
    Unknown(String),
}

/// Keeps a watch of the workload's Pods for as long as any may remain.
pub(in crate::work) async fn check_pods(
    client: &mut ObjectClient<'_>,
    workload: &Metadata,
) -> Result<RemainingPods, ReconcileError> {
    let context = client.context;
    let Ok(resource) = context.session.discovery.resolve(&Kind::parse("Pod"), None) else {
        return Ok(RemainingPods::None);
    };
    let informer = context.member().informer(resource);
    let cached = context.api().cached_pods_of(context.session, &informer, &client.identity.kind, workload);
    // Registered before the GETs below, or a Pod that goes meanwhile would wake nobody.
    let has_none = matches!(&cached, CacheRead::Known(pods) if pods.is_empty());
    let watch = context.claimant.filter(|_| !has_none).map(|claimant| informer.watch_pods(workload, claimant));
    let cached = match cached {
        CacheRead::Known(pods) if client.identity.kind.name() == "Deployment" => {
            CacheRead::Known(without_pods_of_others(context, workload, pods).await?)
        }
        cached => cached,
    };
    let remaining = match cached {
        CacheRead::Known(pods) if any_unfinished(context, resource, &pods).await? => Ok(RemainingPods::Some),
        CacheRead::Known(_) => {
            client.state.stopped_generation = workload.generation();
            return Ok(RemainingPods::None);
        }
        CacheRead::Failing(why) => Ok(RemainingPods::Unknown(why)),
        CacheRead::Pending | CacheRead::NotKept | CacheRead::Unsynced => Err(ReconcileError::NotKnownYet),
    };
    context.pass.pod_watches.borrow_mut().extend(watch);
    remaining
}

/// Set if the workload is a ReplicaSet or ReplicationController that may have Pods of an earlier template.
pub(in crate::work) async fn older_pods_hold(
    context: &ReconcileContext<'_>,
    identity: &Identity,
    observed: &Observed,
) -> Result<Option<StopHold>, ReconcileError> {
    let keeps_old_pods = context.suspended && can_be_server(&identity.kind) && !identity.kind.rolls_out();
    let live = observed.object().filter(|_| keeps_old_pods).and_then(|object| object.parse::<Value>().ok());
    let has_pods = |live: &Value| live["spec"]["replicas"] != 0 && live["status"]["replicas"] != 0;
    let live = live.filter(|live| live["metadata"]["generation"] != 1 && has_pods(live));
    let (Some(live), Ok(pods)) = (live, context.session.discovery.resolve(&Kind::parse("Pod"), None)) else {
        return Ok(None);
    };
    let why = match has_older_pods(context, pods, &identity.key, &live).await? {
        Ok(false) => return Ok(None),
        Ok(true) => OLDER_PODS.to_owned(),
        Err(error) => format!(
            "cannot tell which template its Pods have, and fleetcast.io/on-suspend: Scale would stop it anyway: {error}"
        ),
    };
    context.requeue.with_backoff();
    Ok(Some(StopHold::Wait(why)))
}

async fn has_older_pods(
    context: &ReconcileContext<'_>,
    pods: &Resource,
    key: &Key,
    workload: &Value,
) -> Result<Result<bool, RequestError>, ReconcileError> {
    let field_manager = &context.policy().field_manager;
    let trial = Request::Create { key, body: &pod_of(workload), field_manager, mode: WriteMode::DryRun };
    let fresh: Value = match context.send(pods, trial).await?.and_then(|reply| Ok(serde_json::from_slice(&reply)?)) {
        Ok(fresh) => fresh,
        Err(error) => return Ok(Err(error)),
    };
    let mut has_older = false;
    let query = ListQuery::whole_objects(key.namespace(), 100);
    let check = |json: &str| {
        has_older |= is_of_older_template(&serde_json::from_str(json)?, workload, &fresh);
        Ok(())
    };
    Ok(context.list(pods, query, check).await?.map(|()| has_older))
}

/// An evicted Pod is never removed, and its metadata does not tell it from a running Pod.
async fn any_unfinished(
    context: &ReconcileContext<'_>,
    resource: &Resource,
    pods: &[Metadata],
) -> Result<bool, ReconcileError> {
    if pods.iter().any(|pod| pod.rest().deletion_timestamp.is_some()) {
        return Ok(true);
    }
    for pod in pods {
        let is_finished = match context.send(resource, Request::Get(&Key::parse(pod.key()))).await? {
            Ok(body) => serde_json::from_slice(&body).is_ok_and(|pod| has_finished("", "Pod", &pod)),
            Err(error) => error.code() == Some(404),
        };
        if !is_finished {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A Deployment's Pods are matched by the name of their ReplicaSet, which another workload may have too.
async fn without_pods_of_others(
    context: &ReconcileContext<'_>,
    deployment: &Metadata,
    pods: Vec<Metadata>,
) -> Result<Vec<Metadata>, ReconcileError> {
    let Ok(resource) = context.session.discovery.resolve(&Kind::parse("ReplicaSet.apps"), None) else {
        return Ok(pods);
    };
    let mut by_replica_set = BTreeMap::<String, Vec<Metadata>>::new();
    for pod in pods {
        let owner = pod.rest().owner_references.into_iter().find(|owner| owner.kind == "ReplicaSet");
        by_replica_set.entry(owner.map(|owner| owner.name).unwrap_or_default()).or_default().push(pod);
    }
    let mut own = Vec::new();
    for (name, pods) in by_replica_set {
        let reply = context.send(resource, Request::Get(&Key::new(deployment.namespace(), &name))).await?;
        // A ReplicaSet that has gone, or that cannot be read, may be the Deployment's.
        let owners = reply.ok().and_then(|body| Metadata::of_reply(&body)).map(|found| found.rest().owner_references);
        if owners.is_none_or(|owners| owners.iter().any(|owner| owner.uid == deployment.uid())) {
            own.extend(pods);
        }
    }
    Ok(own)
}

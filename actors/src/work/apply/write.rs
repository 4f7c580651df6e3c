//! The requests that carry out one step of an object's plan.

use serde_json::Value;

use crate::{
    api::annotations,
    informer::Object,
    object::{Live, api_error::ApiError, pointer},
    rules::{
        apply::{Step, managers},
        manifest::desired::Desired,
        suspend::Suspender,
    },
    work::{
        context::ObjectError,
        member_api::Request,
        object_client::{ObjectClient, resource_version},
        object_state::RunState,
        plan::{Subject, Write},
        runs, suspend,
    },
};

/// Returns the object as the step has left it.
pub(super) async fn execute(
    client: &mut ObjectClient<'_>,
    subject: Subject<'_>,
    write: Write,
    live: Option<&Live>,
) -> Result<Option<Object>, ObjectError> {
    let suspender = subject.suspender(client.context.policy(), live);
    if let Some(desired) = subject.desired.filter(|_| write.step.applies_manifest()) {
        Box::pin(suspend::check_servers_run(client.context, &client.identity.kind, &desired.body)).await?;
    }
    match (write.step, subject.desired, live.map(|live| &live.object)) {
        (Step::Create, Some(desired), _) => {
            let body = body_to_create(client, desired, &suspender, write)?;
            send_apply(client, Step::Create, desired, body).await
        }
        (Step::Update | Step::Adopt, Some(desired), Some(live)) => {
            let version = match write.step {
                Step::Adopt => take_over_fields(client, desired, live).await?,
                _ if suspender.template_restored_at(live).is_some() => suspend::claim_template(client, live).await?,
                _ => resource_version(live).to_owned(),
            };
            let body = body_to_update(client, desired, &suspender, write, live, &version)?;
            send_apply(client, write.step, desired, body).await
        }
        (Step::Suspend, desired, Some(live)) => suspend::stop(client, &suspender, desired, live).await.map(Some),
        (Step::RecoverReplicas, _, Some(live)) => suspend::recover_replicas(client, &suspender, live).await.map(Some),
        (Step::Resume, _, Some(live)) => suspend::resume(client, &suspender, live).await.map(Some),
        (Step::RestoreTemplate, _, Some(live)) => suspend::restore_template(client, &suspender, live).await.map(Some),
        (Step::DeleteRevisions, _, Some(live)) => suspend::delete_revisions(client, &suspender, live).await.map(Some),
        (Step::RestoreFieldOwners, Some(desired), Some(live)) => {
            suspend::restore_field_owners(client, &suspender, desired, live).await.map(Some)
        }
        _ => Err(ObjectError::Conflict),
    }
}

fn body_to_create(
    client: &ObjectClient,
    desired: &Desired,
    suspender: &Suspender,
    write: Write,
) -> Result<Value, ObjectError> {
    let mut body = desired.body.clone();
    if write.stops {
        body = suspender.stopped_manifest(body, None, true).map_err(|panic| client.context.rule_panicked(&panic))?;
    }
    if runs::needs_finalizer(client.context.policy(), &client.identity.kind, &body) {
        runs::add_finalizer(&mut body);
    }
    // Apply is an upsert. No object has this version, so the request fails if the object exists.
    pointer::set(&mut body, "/metadata/resourceVersion", "1".into());
    Ok(body)
}

fn body_to_update(
    client: &ObjectClient,
    desired: &Desired,
    suspender: &Suspender,
    write: Write,
    live: &Value,
    version: &str,
) -> Result<Value, ObjectError> {
    let panicked = |panic| client.context.rule_panicked(&panic);
    let mut body = desired.over(&suspender.running(live));
    let stays_stopped = (write.stops || suspender.is_stopped(live)) && suspender.refusal(live, Some(&body)).is_none();
    if stays_stopped {
        if let Some(why) = suspender.reason_to_wait(live, &body) {
            return Err(ObjectError::Refused(why.to_owned()));
        }
        let stopped = suspender.stopped(live, Some(&desired.body)).map_err(panicked)?;
        body = suspender.stopped_manifest(body, Some(&stopped), !write.is_repair).map_err(panicked)?;
    }
    // An apply without the finalizer would remove it.
    if runs::has_finalizer(live) {
        runs::add_finalizer(&mut body);
    }
    pointer::set(&mut body, "/metadata/uid", live["metadata"]["uid"].clone());
    let has_live_values = stays_stopped || !desired.options.ignored.is_empty() || desired.options.retain.is_some();
    // An adoption is right only while the object has no owner.
    if has_live_values || write.step == Step::Adopt {
        pointer::set(&mut body, "/metadata/resourceVersion", version.into());
    }
    Ok(body)
}

/// Makes our field manager the owner of the fields that earlier tools applied. Returns the object's new version.
async fn take_over_fields(client: &ObjectClient<'_>, desired: &Desired, live: &Value) -> Result<String, ObjectError> {
    let (policy, version) = (client.context.policy(), resource_version(live));
    let before = client.get_with_managed_fields(version).await?;
    let inherited = managers::inherit(&before, policy.dialect.predecessors(), &policy.field_manager);
    let mut after = managers::take_over(&inherited, &desired.body, &policy.field_manager);
    if pointer::unannotate(&mut after, annotations::RETAINED_FROM).is_some() {
        // In the same request, so that a crash cannot leave the object with neither mark.
        policy.marks.stamp(&mut after, client.identity, &client.context.work.owner);
    }
    if after == before {
        return Ok(version.to_owned());
    }
    Ok(client.patch(&before, &after, &policy.field_manager).await?.resource_version().to_owned())
}

async fn send_apply(
    client: &mut ObjectClient<'_>,
    step: Step,
    desired: &Desired,
    mut body: Value,
) -> Result<Option<Object>, ObjectError> {
    let (context, identity) = (client.context, client.identity);
    let (policy, requests) = (context.policy(), &context.member().informer_context.requests);
    policy.marks.stamp(&mut body, identity, &context.work.owner);
    policy.marks.stamp_hash(&mut body, &desired.hash);
    let (key, field_manager, force) = (&identity.key, &*policy.field_manager, step != Step::Create);

    // Set first, since the pass may end while the request is in flight.
    client.state.has_unanswered_write = true;
    let mut reply = client.send(Request::Apply { key, body: &body, field_manager, force, dry_run: false }).await?;
    if reply.as_ref().is_err_and(|error| error.api_error().is_some_and(ApiError::is_about_null)) {
        pointer::drop_nulls(&mut body);
        reply = client.send(Request::Apply { key, body: &body, field_manager, force, dry_run: false }).await?;
    }
    client.state.has_unanswered_write = reply.as_ref().is_err_and(|error| error.code().is_none_or(|code| code == 504));

    let Err(error) = &reply else {
        tracing::debug!(kind = %identity.kind, object = key.to_string(), ?step, "applied an object");
        if identity.kind.group() == "apiextensions.k8s.io" {
            requests.rediscover();
        }
        return client.accept_reply(reply).map(Some);
    };
    if error.code() == Some(404) && identity.kind.is_custom() {
        requests.rediscover();
    }
    let is_immutable = step == Step::Update && error.api_error().is_some_and(ApiError::is_immutable);
    match client.error(error) {
        ObjectError::Refused(_) if is_immutable && desired.options.recreate => {
            client.state.delivered = None;
            client.state.run = identity.kind.runs_once().then(|| Box::new(RunState::Replaced));
            client.delete(body["metadata"]["uid"].as_str().unwrap_or_default()).await
        }
        ObjectError::Refused(message) if is_immutable => Err(ObjectError::Refused(format!(
            "{message}; to replace the object, annotate its manifest {}: Recreate",
            annotations::ON_IMMUTABLE
        ))),
        error => Err(error),
    }
}

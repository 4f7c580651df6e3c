//! The requests that carry out one step of an object's plan.

use serde_json::Value;

use super::{namespace, rewrite, trials, unknown_fields};
use crate::{
    api::annotations,
    client::RequestError,
    informer::Object,
    object::{Live, api_error::ApiError, pointer},
    rules::{
        apply::{Step, managers},
        manifest::desired::{Desired, Retention},
        suspend::Suspender,
    },
    work::{
        context::ObjectError,
        member_api::Reply,
        object_client::{ObjectClient, resource_version},
        object_state::RunState,
        plan::{Subject, Write},
        runs, suspend,
    },
};

/// Returns the object as the step has left it.
pub(in crate::work) async fn execute(
    client: &mut ObjectClient<'_>,
    subject: Subject<'_>,
    write: Write,
    live: Option<&Live>,
) -> Result<Option<Object>, ObjectError> {
    let suspender = subject.suspender(client.context.policy(), client.context.kind_policies, live);
    if let Some(desired) = subject.desired.filter(|_| write.step.applies_manifest()) {
        Box::pin(suspend::check_servers_run(client.context, &client.identity.kind, &desired.body)).await?;
    }
    match (write.step, subject.desired, live.map(|live| &live.object)) {
        (Step::Create, Some(desired), _) => {
            if client.context.source.spec.create_namespace {
                Box::pin(namespace::ensure(client.context, client.identity)).await?;
            }
            let body = body_to_create(client, desired, &suspender, write)?;
            let reply = send_manifest(client, desired, body, None, write).await?.1;
            client.accept_reply(reply).map(Some)
        }
        (Step::Update | Step::Adopt, Some(desired), Some(_)) if let Some(live) = live => {
            update(client, desired, &suspender, write, live).await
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
    if runs::is_recorded_kind(client.context.policy(), &client.identity.kind) {
        runs::add_finalizer(&mut body);
    }
    // Apply is an upsert. No object has this version, so the request fails if the object exists.
    pointer::set(&mut body, "/metadata/resourceVersion", "1".into());
    Ok(body)
}

async fn update(
    client: &mut ObjectClient<'_>,
    desired: &Desired,
    suspender: &Suspender<'_>,
    write: Write,
    live: &Live,
) -> Result<Option<Object>, ObjectError> {
    let Claimed { version, unstored, left_to_others } =
        Box::pin(claim_fields(client, desired, suspender, write.step, live)).await?;
    let mut body = body_to_update(client, desired, suspender, write, live, &version)?;
    if !write.stops && !suspender.is_stopped(&live.object) {
        left_to_others.iter().for_each(|path| drop(pointer::remove(&mut body, path)));
    }
    let (body, reply) = match unstored {
        // An apply would leave the claimed fields in place, which the real one removes.
        Some(claimed) => {
            stamp(client, desired, &mut body);
            let reply = Box::pin(rewrite::rewrite_from(client, claimed, &body, None, write.is_repair)).await?;
            (body, reply)
        }
        None => send_manifest(client, desired, body, Some(live), write).await?,
    };
    let error = match reply {
        Ok(reply) if client.context.is_preview() => return client.accept_reply(Ok(reply)).map(Some),
        Ok(reply) => {
            let noted = Box::pin(trials::note_kept_fields(client, &body, live, &reply)).await?;
            return noted.map_or_else(|| client.accept_reply(Ok(reply)), Ok).map(Some);
        }
        Err(error) => error,
    };
    let (ObjectError::Refused(message), Some(refusal), Step::Update) =
        (client.error(&error), error.api_error(), write.step)
    else {
        return Err(client.error(&error));
    };
    if desired.options.recreate {
        let mut to_create = body_to_create(client, desired, suspender, write)?;
        stamp(client, desired, &mut to_create);
        if Box::pin(trials::changes_an_immutable_field(client, refusal, &body, to_create)).await? {
            client.state.delivered = None;
            client.state.run = client.identity.kind.runs_once().then(|| Box::new(RunState::Replaced));
            return client.delete(body["metadata"]["uid"].as_str().unwrap_or_default()).await;
        }
    }
    let advice = match (refusal.is_immutable(), desired.options.recreate) {
        (true, true) => "; it is not replaced, since a dry run shows that this would fail too".to_owned(),
        (true, false) => {
            format!("; to replace the object, annotate its manifest {}: Recreate", annotations::ON_IMMUTABLE)
        }
        (false, _) => String::new(),
    };
    Err(ObjectError::Refused(message + &advice))
}

fn body_to_update(
    client: &ObjectClient,
    desired: &Desired,
    suspender: &Suspender,
    write: Write,
    Live { object: live, our_fields, .. }: &Live,
    version: &str,
) -> Result<Value, ObjectError> {
    let panicked = |panic| client.context.rule_panicked(&panic);
    let mut body = desired.over(&suspender.running(live));
    let stays_stopped = (write.stops || suspender.is_stopped(live)) && suspender.refusal(live, Some(&body)).is_none();
    // Leaving out replicas that we own would reset them to 1. A manifest drops them to leave them to an autoscaler.
    let keeps_replicas = client.informer.resource().has_scale
        && body["spec"]["replicas"].is_null()
        && our_fields.as_ref().is_some_and(|ours| !ours["f:spec"]["f:replicas"].is_null());
    if let Some(replicas) = suspender.running(live).pointer("/spec/replicas").filter(|_| keeps_replicas) {
        pointer::set(&mut body, "/spec/replicas", replicas.clone());
    }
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
    let may_retain = desired.options.retain.is_some() || desired.retention != Retention::NotAsked;
    let has_live_values = stays_stopped || keeps_replicas || !desired.options.ignored.is_empty() || may_retain;
    // An adoption is right only while the object has no owner.
    if has_live_values || write.step == Step::Adopt {
        pointer::set(&mut body, "/metadata/resourceVersion", version.into());
    }
    Ok(body)
}

struct Claimed {
    /// The object's new version.
    version: String,
    /// In a preview, the object as the claim would have left it.
    unstored: Option<Value>,
    /// The retained fields that another field manager owns. If we owned one too, that manager could not change it.
    left_to_others: Vec<String>,
}

/// Moves into our `managedFields` entry the fields that the apply must be able to remove: those of earlier tools, of a
/// rewrite, and of a restored Pod template.
async fn claim_fields(
    client: &ObjectClient<'_>,
    desired: &Desired,
    suspender: &Suspender<'_>,
    step: Step,
    live: &Live,
) -> Result<Claimed, ObjectError> {
    let (policy, version) = (client.context.policy(), resource_version(&live.object));
    let has_restored_template = suspender.template_restored_at(&live.object).is_some();
    let retained =
        Vec::from_iter(desired.retained_values().into_iter().flat_map(|values| values.taken_from(&live.object)));
    if step != Step::Adopt && !has_restored_template && !live.is_rewritten && retained.is_empty() {
        return Ok(Claimed { version: version.to_owned(), unstored: None, left_to_others: Vec::new() });
    }
    let before = client.get_with_managed_fields(version).await?;
    let mut after = managers::claim_rewritten(&before, &policy.field_manager);
    if step == Step::Adopt {
        let mut declared = desired.body.clone();
        let of_others = managers::owned_by_others(&after, &retained, &policy.field_manager);
        of_others.iter().for_each(|path| drop(pointer::remove(&mut declared, path)));
        after = policy.dialect.with_all_fields_of_predecessors(after, &declared, &of_others);
        let inherited = managers::inherit(&after, policy.dialect.predecessors(), &policy.field_manager);
        after = managers::take_over(&inherited, &declared, &policy.field_manager);
        if pointer::unannotate(&mut after, annotations::RETAINED_FROM).is_some() {
            // In the same request, so that a crash cannot leave the object with neither mark.
            policy.marks.stamp(&mut after, client.identity, &client.context.work.owner);
        }
    } else if has_restored_template {
        after = managers::claim_template(&after, &policy.field_manager);
    }
    let left_to_others = managers::owned_by_others(&after, &retained, &policy.field_manager);
    let mut claimed = Claimed { version: version.to_owned(), unstored: None, left_to_others };
    if after != before && client.context.is_preview() {
        claimed.unstored = Some(after);
    } else if after != before {
        claimed.version = client.patch(&before, &after, &policy.field_manager).await?.resource_version().to_owned();
    }
    Ok(claimed)
}

fn stamp(client: &ObjectClient, desired: &Desired, body: &mut Value) {
    let marks = &client.context.policy().marks;
    marks.stamp(body, client.identity, &client.context.work.owner);
    marks.stamp_hash(body, &desired.hash_to_stamp());
}

/// Returns the body as it was sent, and the member's answer.
async fn send_manifest(
    client: &mut ObjectClient<'_>,
    desired: &Desired,
    mut body: Value,
    live: Option<&Live>,
    write: Write,
) -> Result<(Value, Reply), ObjectError> {
    let (identity, requests) = (client.identity, &client.context.member().informer_context.requests);
    stamp(client, desired, &mut body);

    // Set first, since the pass may end while the request is in flight.
    client.state.has_unanswered_write = true;
    let mut reply = rewrite::apply(client, &mut body, live, write.is_repair).await?;
    let refusal = reply.as_ref().err().and_then(RequestError::api_error);
    if desired.options.drops_unknown_fields
        && refusal.is_some_and(ApiError::is_about_unknown_field)
        && Box::pin(unknown_fields::leave_out(client, &mut body)).await?
    {
        reply = Box::pin(rewrite::apply(client, &mut body, live, write.is_repair)).await?;
    }
    client.state.has_unanswered_write = reply.as_ref().is_err_and(|error| error.code().is_none_or(|code| code == 504));

    match &reply {
        _ if client.context.is_preview() => {}
        Ok(_) => {
            tracing::debug!(kind = %identity.kind, object = identity.key.to_string(), "applied an object");
            if identity.kind.group() == "apiextensions.k8s.io" {
                requests.rediscover();
            }
        }
        Err(error) if error.code() == Some(404) && identity.kind.is_custom() => requests.rediscover(),
        Err(_) => {}
    }
    Ok((body, reply))
}

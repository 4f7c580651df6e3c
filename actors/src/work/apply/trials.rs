//! Dry runs that ask the member whether a field is immutable, and whether it keeps a field that a manifest has dropped.

use serde_json::Value;

use crate::{
    api::annotations::KEPT_FIELDS,
    informer::Object,
    object::{Live, api_error::ApiError, pointer},
    rules::{
        apply::{
            kept::KeptFields,
            managers,
            merge::{Merged, Owners},
        },
        fields::{self, FieldPath},
        health::has_finished,
        prune::exclusive::{cluster_ips, has_exclusive_values, remove_values_held_by},
    },
    work::{
        context::ObjectError,
        member_api::{ListQuery, Reply, Request, WriteMode},
        object_client::ObjectClient,
    },
};

const TRIAL_NAME: &str = "fleetcast-dry-run";

/// Whether the refused `body` changes a field that cannot change: the member would create it, and would take another
/// update of the object, but not this one.
pub(super) async fn changes_an_immutable_field(
    client: &ObjectClient<'_>,
    refusal: &ApiError,
    body: &Value,
    to_create: Value,
) -> Result<bool, ObjectError> {
    if !is_about_content(refusal) {
        return Ok(false);
    }
    let live = client.get_matching(body).await?;
    if !can_be_created_instead(client, to_create, &live).await? {
        return Ok(false);
    }
    let field_manager = &client.context.policy().field_manager;
    let is_accepted =
        async |object: &Value| match client.try_patch(&live, object, field_manager, WriteMode::DryRun).await? {
            Err(error) if !error.api_error().is_some_and(is_about_content) => Err(client.error(&error)),
            reply => Ok(reply.is_ok()),
        };
    let mut touched = live.clone();
    pointer::annotate(&mut touched, "fleetcast.io/dry-run", "true");
    // The first has no field of another writer, and the second has the fields that the server has filled in. So if both
    // are refused, the manifest is the cause. Metadata is never immutable.
    let (ours, others) = (managers::our_fields(&live, field_manager), managers::fields_of_others(&live, field_manager));
    let merged = Merged::new(body, &live, Owners { ours: ours.as_ref(), others: Some(&others) }).object;
    for mut update in [body.clone(), merged] {
        pointer::set(&mut update, "/metadata", live["metadata"].clone());
        if is_accepted(&update).await? {
            return Ok(false);
        }
    }
    is_accepted(&touched).await
}

fn is_about_content(refusal: &ApiError) -> bool {
    refusal.is_invalid_object() || refusal.is_from_admission()
}

async fn can_be_created_instead(client: &ObjectClient<'_>, manifest: Value, live: &Value) -> Result<bool, ObjectError> {
    let (manifest, resource) = (without_exclusive_values(client, manifest, live), client.informer.resource());
    if let Err(error) = client.create(&manifest, WriteMode::DryRun).await? {
        // A Pod that has finished no longer counts against a quota.
        let frees_quota = client.identity.kind.as_str() != "Pod" || !has_finished("", "Pod", live);
        // The server validates and admits an object before it sees that the name is taken.
        let passes_with_deletion = |refusal: &ApiError| {
            refusal.code == 409 || frees_quota && refusal.is_over_count_quota_by_one(&resource.info.plural)
        };
        if !error.api_error().is_some_and(passes_with_deletion) {
            return Ok(false);
        }
    }
    let wanted = cluster_ips(&manifest["spec"]);
    if client.identity.kind.as_str() != "Service" || wanted.is_empty() {
        return Ok(true);
    }
    // A dry run does not check that a cluster IP is free.
    let mut is_taken = false;
    let query = ListQuery::whole_objects("", 100);
    let check = |json: &str| {
        let other: Value = serde_json::from_str(json)?;
        is_taken |= other["metadata"]["uid"] != live["metadata"]["uid"]
            && cluster_ips(&other["spec"]).iter().any(|address| wanted.contains(address));
        Ok(())
    };
    Ok(client.context.list(resource, query, check).await?.is_ok() && !is_taken)
}

fn without_exclusive_values(client: &ObjectClient, mut body: Value, live: &Value) -> Value {
    if has_exclusive_values(&client.identity.kind) {
        remove_values_held_by(&client.identity.kind, live, &mut body, false);
    }
    body
}

/// Notes in `body` which dropped fields a dry run shows to stay. After the real apply, nothing on the object says that
/// they were ours, so the note must not depend on a later request.
pub(super) async fn foresee_kept_fields(
    client: &ObjectClient<'_>,
    body: &mut Value,
    before: &Live,
) -> Result<(), ObjectError> {
    let is_of_spec = |field: &FieldPath| field.find(&before.object).is_some_and(|(path, _)| path.starts_with("/spec/"));
    if !dropped_fields(body, before).iter().any(is_of_spec)
        && pointer::annotation(&before.object, KEPT_FIELDS).is_none()
    {
        return Ok(());
    }
    let (key, field_manager) = (&client.identity.key, &*client.context.policy().field_manager);
    let trial = client.send(Request::Apply { key, body, field_manager, force: true, mode: WriteMode::DryRun }).await?;
    if let Some(after) = decode_trial(client, trial)? {
        kept_fields(client, body, before, &after).await?.write_to(body);
    }
    Ok(())
}

/// After `body` was applied over `before`, corrects the note on the object. `reply` is the member's answer to that apply.
/// Returns the object if the note has changed.
pub(super) async fn note_kept_fields(
    client: &ObjectClient<'_>,
    body: &Value,
    before: &Live,
    reply: &[u8],
) -> Result<Option<Object>, ObjectError> {
    if dropped_fields(body, before).is_empty() && pointer::annotation(&before.object, KEPT_FIELDS).is_none() {
        return Ok(None);
    }
    let after: Value = serde_json::from_slice(reply).unwrap_or_default();
    let mut noted = after.clone();
    kept_fields(client, body, before, &after).await?.write_to(&mut noted);
    if noted == after {
        return Ok(None);
    }
    client.patch_same_object(&after, &noted).await.map(Some)
}

fn dropped_fields(body: &Value, before: &Live) -> Vec<FieldPath> {
    before.our_fields.as_ref().map(|ours| fields::undeclared(ours, body)).unwrap_or_default()
}

async fn kept_fields(
    client: &ObjectClient<'_>,
    body: &Value,
    before: &Live,
    after: &Value,
) -> Result<KeptFields, ObjectError> {
    let (identity, field_manager) = (client.identity, &client.context.policy().field_manager);
    let (mut kept, unexplained) = KeptFields::after_apply(
        &identity.kind,
        [body, &before.object, after],
        dropped_fields(body, before),
        field_manager,
    );
    if !unexplained.is_empty() {
        let mut trial = without_exclusive_values(client, body.clone(), after);
        pointer::set(&mut trial, "/metadata/name", TRIAL_NAME.into());
        // Some defaults repeat the name.
        let reply = client.create(&trial, WriteMode::DryRun).await?;
        let reply =
            reply.map(|reply| String::from_utf8_lossy(&reply).replace(TRIAL_NAME, identity.key.name()).into_bytes());
        kept.add_unless_default(&unexplained, after, decode_trial(client, reply)?.as_ref());
    }
    Ok(kept)
}

/// `None` if the member refuses the object. An error if it could not answer now.
fn decode_trial(client: &ObjectClient, reply: Reply) -> Result<Option<Value>, ObjectError> {
    match reply {
        Ok(reply) => Ok(serde_json::from_slice(&reply).ok()),
        Err(error)
            if error.api_error().is_some_and(|refusal| {
                refusal.code < 429 || refusal.is_beyond_server_side_apply() || refusal.is_about_unknown_field()
            }) =>
        {
            Ok(None)
        }
        Err(error) => Err(client.error(&error)),
    }
}

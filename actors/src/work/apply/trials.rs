//! Dry runs that ask the member what it would make of a manifest if the object did not exist.

use serde_json::Value;

use crate::{
    informer::Object,
    object::{Live, api_error::ApiError, pointer},
    rules::{
        apply::kept::KeptFields,
        fields,
        prune::exclusive::{has_exclusive_values, remove_values_held_by},
    },
    work::{context::ObjectError, member_api::WriteMode, object_client::ObjectClient},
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
    if !refusal.is_invalid_object() && !refusal.is_from_admission() {
        return Ok(false);
    }
    let live = client.get_matching(body).await?;
    // The server validates and admits an object before it sees that the name is taken.
    let can_be_created =
        match client.create(&without_exclusive_values(client, to_create, &live), WriteMode::DryRun).await? {
            Ok(_) => true,
            Err(error) => {
                error.api_error().is_some_and(|refusal| refusal.code == 409 || refusal.is_over_count_quota_by_one())
            }
        };
    if !can_be_created {
        return Ok(false);
    }
    let is_accepted = async |object: &Value| match client
        .try_patch(&live, object, &client.context.policy().field_manager, WriteMode::DryRun)
        .await?
    {
        Err(error) if error.api_error().is_none_or(|refusal| refusal.is_stale() || refusal.code >= 429) => {
            Err(client.error(&error))
        }
        reply => Ok(reply.is_ok()),
    };
    let (mut touched, mut only_declared) = (live.clone(), body.clone());
    pointer::annotate(&mut touched, "fleetcast.io/dry-run", "true");
    pointer::set(&mut only_declared, "/metadata", live["metadata"].clone());
    Ok(is_accepted(&touched).await? && !is_accepted(&only_declared).await?)
}

fn without_exclusive_values(client: &ObjectClient, mut body: Value, live: &Value) -> Value {
    if has_exclusive_values(&client.identity.kind) {
        remove_values_held_by(&client.identity.kind, live, &mut body, false);
    }
    body
}

/// After `body` was applied over `before`, notes on the object which dropped fields have stayed. `reply` is the member's
/// answer to that apply. Returns the object if the note has changed.
pub(super) async fn note_kept_fields(
    client: &ObjectClient<'_>,
    body: &Value,
    before: &Live,
    reply: &[u8],
) -> Result<Option<Object>, ObjectError> {
    let dropped = before.our_fields.as_ref().map(|ours| fields::undeclared(ours, body)).unwrap_or_default();
    if dropped.is_empty() && pointer::annotation(&before.object, crate::api::annotations::KEPT_FIELDS).is_none() {
        return Ok(None);
    }
    let (identity, field_manager) = (client.identity, &client.context.policy().field_manager);
    let after: Value = serde_json::from_slice(reply).unwrap_or_default();
    let (mut kept, unexplained) =
        KeptFields::after_apply(&identity.kind, [body, &before.object, &after], dropped, field_manager);
    if !unexplained.is_empty() {
        let mut trial = without_exclusive_values(client, body.clone(), &after);
        pointer::set(&mut trial, "/metadata/name", TRIAL_NAME.into());
        // Some defaults repeat the name. If the member refuses the trial, as for a CRD, the fields count as defaults.
        let fresh = client.create(&trial, WriteMode::DryRun).await?.ok().and_then(|reply| {
            serde_json::from_str(&String::from_utf8_lossy(&reply).replace(TRIAL_NAME, identity.key.name())).ok()
        });
        fresh.inspect(|fresh| kept.add_unless_default(&unexplained, &after, fresh));
    }
    let mut noted = after.clone();
    kept.write_to(&mut noted);
    if noted == after {
        return Ok(None);
    }
    client.patch_same_object(&after, &noted).await.map(Some)
}

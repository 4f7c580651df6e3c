//! Sends a manifest by server-side apply, and rewrites the object where that cannot give what the manifest declares.
//!
//! Server-side apply refuses repeated list keys, turns an emptied map into null, and never removes a field that we do
//! not own, even if that field makes the result invalid or restores a dropped field. In those cases the manifest is
//! [merged](crate::rules::apply::merge) here and sent as one patch. No table says which fields are in the way: dry runs
//! find the fewest that have to go.

use serde_json::Value;

use super::trials;
use crate::{
    api::{annotations::DECLARED_FIELDS, versions::minor_version},
    client::RequestError,
    object::{Live, api_error::ApiError, metadata::Metadata, pointer},
    rules::apply::merge::declared_fields,
    rules::apply::{
        managers,
        merge::{Merged, Owners},
    },
    work::{
        context::ObjectError,
        member_api::{Reply, Request, WriteMode},
        object_client::ObjectClient,
    },
};

/// Each suspect costs a dry run.
const MAX_SUSPECTS: usize = 64;

/// Creates the object if `live` is `None`.
pub(super) async fn apply(
    client: &ObjectClient<'_>,
    body: &mut Value,
    live: Option<&Live>,
    is_repair: bool,
) -> Result<Reply, ObjectError> {
    if live.is_some_and(|live| pointer::annotation(&live.object, DECLARED_FIELDS).is_some()) {
        note_declared_fields(body);
        return Box::pin(rewrite(client, body, None, is_repair)).await;
    }
    // Who else owns which fields is not known here, so this can only show whether a rewrite may be needed.
    let preview = |body: &Value, live: &Live| {
        Merged::new(body, &live.object, Owners { ours: live.our_fields.as_ref(), others: None })
    };
    let needs_rewrite =
        |merged: Merged| !merged.aliases.is_empty() || merged.empties_a_collection && client.identity.kind.is_custom();
    if live.is_some_and(|live| needs_rewrite(preview(body, live))) {
        return Box::pin(rewrite_and_own(client, body, None, is_repair)).await;
    }

    if let Some(live) = live {
        Box::pin(trials::foresee_kept_fields(client, body, live)).await?;
    }
    let mut reply = server_side_apply(client, body, live.is_some()).await?;
    if is_refusal(&reply, ApiError::is_about_null) {
        pointer::drop_nulls(body);
        reply = server_side_apply(client, body, live.is_some()).await?;
    }
    let keeps_no_entry =
        || client.context.session.version.as_deref().and_then(minor_version).is_some_and(|minor| minor < 29);
    if is_refusal(&reply, ApiError::is_beyond_server_side_apply) && keeps_no_entry() {
        note_declared_fields(body);
    }
    match (reply, live) {
        (reply, None) if is_refusal(&reply, ApiError::is_beyond_server_side_apply) => {
            Ok(client.create(body, WriteMode::Store).await?)
        }
        (reply, Some(_)) if is_refusal(&reply, ApiError::is_beyond_server_side_apply) => {
            Box::pin(rewrite(client, body, None, is_repair)).await
        }
        (Err(refusal), Some(live)) if !suspects(&preview(body, live), &refusal, is_repair).is_empty() => {
            Box::pin(rewrite_and_own(client, body, Some(refusal), is_repair)).await
        }
        (reply, _) => Ok(reply),
    }
}

/// Before Kubernetes 1.29, an object with a repeated key loses its `managedFields`. So an annotation lists our fields.
fn note_declared_fields(body: &mut Value) {
    let mut declared = declared_fields(body);
    for set_by_server in ["/f:metadata/f:uid", "/f:metadata/f:resourceVersion"] {
        pointer::remove(&mut declared, set_by_server);
    }
    pointer::annotate(body, DECLARED_FIELDS, declared.to_string());
}

fn is_refusal(reply: &Reply, test: fn(&ApiError) -> bool) -> bool {
    reply.as_ref().err().and_then(RequestError::api_error).is_some_and(test)
}

async fn server_side_apply(client: &ObjectClient<'_>, body: &Value, force: bool) -> Result<Reply, ObjectError> {
    let (key, field_manager) = (&client.identity.key, &*client.context.policy().field_manager);
    Ok(client.send(Request::Apply { key, body, field_manager, force, mode: WriteMode::Store }).await?)
}

/// A patch makes us the owner only of the fields that it changes. An apply then adds the manifest's other fields, so
/// that a later edit can drop them. That apply changes nothing else.
async fn rewrite_and_own(
    client: &ObjectClient<'_>,
    body: &mut Value,
    refusal: Option<RequestError>,
    is_repair: bool,
) -> Result<Reply, ObjectError> {
    let rewritten = rewrite(client, body, refusal, is_repair).await?;
    let stored = rewritten.as_ref().ok().filter(|_| !client.context.is_preview());
    let Some(object) = stored.and_then(|reply| Metadata::of_reply(reply)) else {
        return Ok(rewritten);
    };
    if let Some(version) = body.pointer_mut("/metadata/resourceVersion") {
        *version = object.resource_version().into();
    }
    Ok(server_side_apply(client, body, true).await?.or(rewritten))
}

/// `refusal` is set if the server has called the plain result of the merge invalid.
async fn rewrite(
    client: &ObjectClient<'_>,
    body: &Value,
    refusal: Option<RequestError>,
    is_repair: bool,
) -> Result<Reply, ObjectError> {
    rewrite_from(client, client.get_matching(body).await?, body, refusal, is_repair).await
}

/// `before` is the object with its `managedFields`.
pub(super) async fn rewrite_from(
    client: &ObjectClient<'_>,
    before: Value,
    body: &Value,
    refusal: Option<RequestError>,
    is_repair: bool,
) -> Result<Reply, ObjectError> {
    let field_manager = &client.context.policy().field_manager;
    let (ours, others) =
        (managers::our_fields(&before, field_manager), managers::fields_of_others(&before, field_manager));
    let merged = Merged::new(body, &before, Owners { ours: ours.as_ref(), others: Some(&others) });
    let rewrite = Rewrite { client, before, merged };

    let refusal = match refusal {
        Some(refusal) => refusal,
        None => match rewrite.store(&[]).await? {
            Err(refusal) => refusal,
            stored => return Ok(stored),
        },
    };
    for suspects in suspects(&rewrite.merged, &refusal, is_repair) {
        if let Some(in_the_way) = rewrite.fewest_of(&suspects).await? {
            if !client.context.is_preview() {
                let (object, fields) = (client.identity.to_string(), in_the_way.join(", "));
                tracing::info!(object, fields, "removing undeclared fields that would make the object invalid");
            }
            return rewrite.store(&in_the_way).await;
        }
    }
    Ok(Err(refusal))
}

fn suspects<'a>(merged: &'a Merged, refusal: &RequestError, is_repair: bool) -> Vec<Vec<&'a str>> {
    let Some(refusal) = refusal.api_error().filter(|refusal| refusal.is_invalid_object()) else { return Vec::new() };
    let mut sets = merged.suspects(&refusal.invalid_fields(), is_repair);
    sets.retain(|set| set.len() <= MAX_SUSPECTS);
    sets
}

/// A patch from `before` to the merged object. Each method takes the pointers of the leftovers to remove too.
struct Rewrite<'a> {
    client: &'a ObjectClient<'a>,
    before: Value,
    merged: Merged,
}

impl Rewrite<'_> {
    async fn send(&self, removed: &[&str], mode: WriteMode) -> Result<Reply, ObjectError> {
        let field_manager = &self.client.context.policy().field_manager;
        let reply = self.client.try_patch(&self.before, &self.merged.without(removed), field_manager, mode).await?;
        if is_refusal(&reply, ApiError::is_stale) { Err(ObjectError::Conflict) } else { Ok(reply) }
    }

    /// The suspects without which the server accepts the patch. `None` if removing all of them does not help.
    async fn fewest_of<'s>(&self, suspects: &[&'s str]) -> Result<Option<Vec<&'s str>>, ObjectError> {
        if self.send(suspects, WriteMode::DryRun).await?.is_err() {
            return Ok(None);
        }
        let mut needed = suspects.to_vec();
        for suspect in suspects {
            let fewer: Vec<&str> = needed.iter().copied().filter(|other| other != suspect).collect();
            if self.send(&fewer, WriteMode::DryRun).await?.is_ok() {
                needed = fewer;
            }
        }
        Ok(Some(needed))
    }

    /// Also removes each alias from which a dry run shows the server to restore a field.
    async fn store(&self, removed: &[&str]) -> Result<Reply, ObjectError> {
        let mut removed = removed.to_vec();
        if !self.merged.aliases.is_empty() {
            let trial: Value = match self.send(&removed, WriteMode::DryRun).await? {
                Ok(reply) => serde_json::from_slice(&reply).unwrap_or_default(),
                refused => return Ok(refused),
            };
            let aliases = self.merged.aliases.iter();
            let restoring = aliases.filter(|alias| trial.pointer(&alias.of_field) == Some(&alias.old_value));
            removed.extend(restoring.map(|alias| alias.pointer.as_str()));
        }
        self.send(&removed, WriteMode::Store).await
    }
}

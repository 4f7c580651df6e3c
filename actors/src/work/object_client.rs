//! The reads and writes of one object. Each write has a precondition, so it fails if the object has been replaced.

use serde_json::{Value, json};

use super::{
    context::{ObjectError, ReconcileContext, ReconcileError},
    member_api::{Reply, Request, WriteMode},
    object_state::ObjectState,
};
use crate::{
    client::RequestError,
    informer::{CacheRead, Informer, Object},
    object::{api_error::ApiError, identity::Identity, metadata::Metadata, pointer},
    runtime::Priority,
};

/// After this many 409s for an object that has not changed, a lost race is ruled out.
const MAX_CONFLICTS_WITHOUT_CHANGE: u32 = 2;
/// After this many lost races in one pass, the write is backed off and reported.
pub(super) const MAX_CONFLICTS: u32 = 10;

pub(super) struct ObjectClient<'a> {
    pub context: &'a ReconcileContext<'a>,
    pub identity: &'a Identity,
    pub informer: &'a Informer,
    pub state: &'a mut ObjectState,
}

pub(super) struct ObjectRead {
    /// `None` if the object does not exist.
    pub object: Option<Object>,
    /// Why the object's kind cannot be watched. The object then comes from a GET, and can change unseen.
    pub watch_error: Option<String>,
}

pub(super) fn resource_version(object: &Value) -> &str {
    object["metadata"]["resourceVersion"].as_str().unwrap_or_default()
}

impl ObjectClient<'_> {
    pub async fn send(&self, request: Request<'_>) -> Result<Reply, ReconcileError> {
        self.context.send(self.informer.resource(), request).await
    }

    /// What a failed request means for the object. The text never quotes a Secret's values.
    pub fn error(&self, error: &RequestError) -> ObjectError {
        match error.api_error() {
            Some(refusal) if refusal.is_stale() => ObjectError::Conflict,
            Some(refusal) if self.identity.kind.is_secret() => ObjectError::Refused(refusal.without_values()),
            _ => ObjectError::Refused(error.to_string()),
        }
    }

    /// Decodes the object in a reply and gives it to the informer, so that the Work reads its own writes.
    pub fn accept_reply(&self, reply: Reply) -> Result<Object, ObjectError> {
        let body = reply.map_err(|error| self.error(&error))?;
        let retention = |metadata: &Metadata| self.context.work.retention_of(&self.identity.kind, metadata);
        let object = match self.context.claimant {
            Some(claimant) => self.informer.store_reply(&body, claimant.owner, retention),
            None => self.informer.decode_reply(&body),
        };
        object.map_err(|error| ObjectError::Refused(error.to_string()))
    }

    /// The informer's copy. An object that this actor has deleted counts as absent, even before the watch says so.
    pub fn cached(&self) -> CacheRead<Option<Object>> {
        match self.context.api().cached(self.context.session, self.informer, &self.identity.key) {
            CacheRead::Known(object) => CacheRead::Known(self.unless_deleted(object)),
            unknown => unknown,
        }
    }

    fn unless_deleted(&self, object: Option<Object>) -> Option<Object> {
        object.filter(|object| self.state.deleted_uid.as_deref() != Some(object.uid()))
    }

    /// Reads from the informer if that can be trusted, and otherwise from the API server.
    pub async fn read(&mut self) -> Result<ObjectRead, ObjectError> {
        let watch_error = match self.cached() {
            CacheRead::Known(object) if !self.state.has_unanswered_write => {
                return Ok(ObjectRead { object, watch_error: None });
            }
            CacheRead::Pending => return Err(ReconcileError::NotKnownYet.into()),
            CacheRead::Unsynced if self.context.priority == Priority::Routine => {
                return Err(ReconcileError::NotKnownYet.into());
            }
            CacheRead::Known(_) | CacheRead::NotKept | CacheRead::Unsynced => None,
            CacheRead::Failing(why) => Some(why),
        };
        match (self.get().await, watch_error) {
            (Ok(object), watch_error) => Ok(ObjectRead { object: self.unless_deleted(object), watch_error }),
            // The watch's error names all the rights that are missing.
            (Err(ObjectError::Refused(_)), Some(watch_error)) => Err(ObjectError::Refused(watch_error)),
            (Err(error), _) => Err(error),
        }
    }

    /// Like [`Self::read`], with the object's body.
    pub async fn read_whole(&mut self) -> Result<Option<Object>, ObjectError> {
        match self.read().await?.object {
            Some(object) if object.body.is_none() => self.get().await,
            object => Ok(object),
        }
    }

    /// The whole object, from the API server.
    pub async fn get(&mut self) -> Result<Option<Object>, ObjectError> {
        let object = match self.send(Request::Get(&self.identity.key)).await? {
            Err(error) if error.code() == Some(404) => None,
            reply => Some(self.accept_reply(reply)?),
        };
        self.state.has_unanswered_write = false;
        Ok(object)
    }

    /// The object with all its `managedFields`, which the informer does not keep, if it still has this version.
    pub async fn get_with_managed_fields(&self, version: &str) -> Result<Value, ObjectError> {
        self.get_matching(&json!({"metadata": {"resourceVersion": version}})).await
    }

    /// Like [`Self::get_with_managed_fields`], if the object has the UID and the resourceVersion that `body` names.
    pub async fn get_matching(&self, body: &Value) -> Result<Value, ObjectError> {
        let object = match self.send(Request::Get(&self.identity.key)).await? {
            Ok(body) => serde_json::from_slice(&body).ok(),
            Err(error) if error.code() == Some(404) => None,
            Err(error) => return Err(self.error(&error)),
        };
        let matches = |object: &Value| {
            let is_met = |field| body["metadata"].get(field).is_none_or(|wanted| *wanted == object["metadata"][field]);
            is_met("uid") && is_met("resourceVersion")
        };
        object.filter(matches).ok_or(ObjectError::Conflict)
    }

    /// Creates an object of `body`, without its preconditions.
    pub async fn create(&self, body: &Value, mode: WriteMode) -> Result<Reply, ReconcileError> {
        let mut body = body.clone();
        pointer::remove(&mut body, "/metadata/uid");
        pointer::remove(&mut body, "/metadata/resourceVersion");
        let field_manager = &self.context.policy().field_manager;
        self.send(Request::Create { key: &self.identity.key, body: &body, field_manager, mode }).await
    }

    pub async fn send_patch(
        &self,
        operations: &[Value],
        field_manager: &str,
        mode: WriteMode,
    ) -> Result<Reply, ReconcileError> {
        self.send(Request::JsonPatch { key: &self.identity.key, operations, field_manager, mode }).await
    }

    /// Changes just what differs between `from` and `to`, if the object still has the version of `from`.
    pub async fn patch(&self, from: &Value, to: &Value, field_manager: &str) -> Result<Object, ObjectError> {
        self.accept_reply(self.try_patch(from, to, field_manager, WriteMode::Store).await?)
    }

    /// Like [`Self::patch`], for a change that is right whatever else has happened to the object since.
    pub async fn patch_same_object(&self, from: &Value, to: &Value) -> Result<Object, ObjectError> {
        let mut operations = vec![json!({"op": "test", "path": "/metadata/uid", "value": from["metadata"]["uid"]})];
        operations.extend(json_patch::diff(from, to).iter().map(|operation| json!(operation)));
        self.accept_reply(self.send_patch(&operations, &self.context.policy().field_manager, WriteMode::Store).await?)
    }

    /// Like [`Self::patch`], for a caller that tells the member's refusals apart.
    pub async fn try_patch(
        &self,
        from: &Value,
        to: &Value,
        field_manager: &str,
        mode: WriteMode,
    ) -> Result<Reply, ObjectError> {
        let precondition =
            json!({"op": "replace", "path": "/metadata/resourceVersion", "value": resource_version(from)});
        let mut operations: Vec<Value> = json_patch::diff(from, to).iter().map(|operation| json!(operation)).collect();
        operations.push(precondition);
        match self.send_patch(&operations, field_manager, mode).await? {
            Err(error) if error.code() == Some(404) => Err(ObjectError::Conflict),
            Err(error) if error.code() == Some(422) && !error.api_error().is_some_and(ApiError::is_invalid_object) => {
                // An operation whose target has gone fails before the server checks the precondition.
                self.get_with_managed_fields(resource_version(from)).await?;
                Ok(Err(error))
            }
            reply => Ok(reply),
        }
    }

    /// Returns the object if finalizers or a grace period keep it for now.
    pub async fn delete(&mut self, uid: &str) -> Result<Option<Object>, ObjectError> {
        if self.context.is_preview() {
            return Ok(None);
        }
        let is_terminating = match self.send(Request::Delete { key: &self.identity.key, uid }).await? {
            Ok(body) => Metadata::of_reply(&body).is_some_and(|metadata| metadata.rest().deletion_timestamp.is_some()),
            Err(error) if error.code() == Some(404) => false,
            Err(error) => return Err(self.error(&error)),
        };
        tracing::info!(kind = %self.identity.kind, object = self.identity.key.to_string(), "deleted an object");
        if is_terminating {
            // The reply for a Pod that has gone at once has a deletion time too.
            return self.get().await;
        }
        self.state.deleted_uid = Some(uid.into());
        Ok(None)
    }
}

/// Tells a lost race from a member that answers 409 for another reason. Retrying the latter would delay the whole Work.
#[derive(Clone, Default)]
pub(super) struct ConflictCounter {
    all: u32,
    without_change: u32,
}

impl ConflictCounter {
    /// Takes the object from before and after a 409. Returns a message if the write should be backed off.
    pub fn count(&mut self, before: Option<&Object>, after: Option<&Object>) -> Option<String> {
        self.all += 1;
        if before.map(|object| &object.metadata) == after.map(|object| &object.metadata) {
            self.without_change += 1;
        }
        let message = if self.without_change >= MAX_CONFLICTS_WITHOUT_CHANGE {
            "the member answers 409 Conflict although the object has not changed; check its admission webhooks"
        } else if self.all >= MAX_CONFLICTS {
            "another writer changes the object so often that each write finds a newer version"
        } else {
            return None;
        };
        Some(message.to_owned())
    }
}

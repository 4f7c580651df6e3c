//! The requests that stop an object, and that bring it back.

use std::borrow::Cow;

use serde_json::Value;

use crate::{
    informer::Object,
    object::identity::{Key, Kind},
    rules::{
        apply::managers,
        health::is_stale,
        manifest::desired::Desired,
        suspend::{Suspender, is_revision_of_suspension},
    },
    work::{
        context::ObjectError,
        member_api::{ListQuery, Reply, Request, WriteMode},
        object_client::{ObjectClient, resource_version},
    },
};

/// Stops the object, and saves on it what that replaces.
pub(in crate::work) async fn stop(
    client: &ObjectClient<'_>,
    suspender: &Suspender<'_>,
    desired: Option<&Desired>,
    live: &Value,
) -> Result<Object, ObjectError> {
    let stopped = suspender.stopped(live, desired.map(|desired| &desired.body));
    let stopped = stopped.map_err(|panic| client.context.rule_panicked(&panic))?;
    client.patch(live, &stopped, &managers::suspender(&client.context.policy().field_manager)).await
}

pub(in crate::work) async fn resume(
    client: &ObjectClient<'_>,
    suspender: &Suspender<'_>,
    live: &Value,
) -> Result<Object, ObjectError> {
    client.accept_reply(start(client, suspender, live, suspender.resumed(live)).await?)
}

/// Patches the stopped object `live` to `resumed`.
async fn start(
    client: &ObjectClient<'_>,
    suspender: &Suspender<'_>,
    live: &Value,
    mut resumed: Value,
) -> Result<Reply, ObjectError> {
    let field_manager = &client.context.policy().field_manager;
    let mut before = Cow::Borrowed(live);
    // Zero replicas that the suspending manager still owned would look as if an undo had removed the saved ones.
    if suspender.has_lost_saved_replicas(&resumed) {
        let with_owners = client.get_with_managed_fields(resource_version(live)).await?;
        managers::release_suspended_replicas(&mut resumed, &with_owners, field_manager);
        before = Cow::Owned(with_owners);
    }
    client.try_patch(&before, &resumed, &managers::suspender(field_manager), WriteMode::Store).await
}

/// After a resumption, gives the fields that the suspension patched back to the field manager that applies manifests.
pub(in crate::work) async fn restore_field_owners(
    client: &ObjectClient<'_>,
    suspender: &Suspender<'_>,
    desired: &Desired,
    live: &Value,
) -> Result<Object, ObjectError> {
    let field_manager = &client.context.policy().field_manager;
    let fields = suspender.fields(live).map_err(|panic| client.context.rule_panicked(&panic))?;
    let pointers: Vec<String> = fields.into_iter().map(|(pointer, _)| pointer).collect();
    let before = client.get_with_managed_fields(resource_version(live)).await?;
    let after = managers::hand_back(&before, &desired.enforced(), &pointers, field_manager);
    client.patch(&before, &after, field_manager).await
}

pub(in crate::work) async fn recover_replicas(
    client: &ObjectClient<'_>,
    suspender: &Suspender<'_>,
    live: &Value,
) -> Result<Object, ObjectError> {
    let (context, mut replica_sets) = (client.context, Vec::new());
    if let Ok(resource) = context.session.discovery.resolve(&Kind::parse("ReplicaSet.apps"), None) {
        let namespace = client.identity.key.namespace();
        let query = ListQuery::whole_objects(namespace, 100);
        let keep = |json: &str| {
            let set: Value = serde_json::from_str(json)?;
            if set["metadata"]["ownerReferences"][0]["uid"] == live["metadata"]["uid"] {
                replica_sets.push(set);
            }
            Ok(())
        };
        context.list(resource, query, keep).await?.map_err(|error| client.error(&error))?;
    }
    let recovered = suspender.with_recovered_replicas(live, &replica_sets);
    client.patch(live, &recovered, &managers::suspender(&context.policy().field_manager)).await
}

/// Gives a stopped workload the Pod template that it ran.
pub(in crate::work) async fn restore_template(
    client: &ObjectClient<'_>,
    suspender: &Suspender<'_>,
    live: &Value,
) -> Result<Object, ObjectError> {
    let context = client.context;
    let template = suspender.template_to_restore(live).ok_or(ObjectError::Conflict)?;
    let restored = suspender.with_restored_template(live, template, context.now);
    let restored = restored.map_err(|panic| context.rule_panicked(&panic))?;
    match start(client, suspender, live, restored).await? {
        // A policy may have come to forbid the old template. That must not keep the workload stopped.
        Err(error) if matches!(error.code(), Some(400 | 403 | 422)) => {
            let object = client.identity.to_string();
            tracing::warn!(object, "the member refuses the Pod template that ran, so the edit starts at once");
            resume(client, suspender, live).await
        }
        reply => client.accept_reply(reply),
    }
}

/// Deletes the revisions that a suspension made of a DaemonSet, and then the annotation that asks for that.
pub(in crate::work) async fn delete_revisions(
    client: &ObjectClient<'_>,
    suspender: &Suspender<'_>,
    live: &Value,
) -> Result<Object, ObjectError> {
    let (context, namespace) = (client.context, client.identity.key.namespace());
    let Ok(resource) = context.session.discovery.resolve(&Kind::parse("ControllerRevision.apps"), None) else {
        return resume(client, suspender, live).await;
    };
    let mut revisions = Vec::new();
    let query = ListQuery::whole_objects(namespace, 100);
    let mut outcome = context
        .list(resource, query, |json| {
            let revision: Value = serde_json::from_str(json).unwrap_or_default();
            if is_revision_of_suspension(&revision, live) {
                revisions.push(
                    ["name", "uid"].map(|field| revision["metadata"][field].as_str().unwrap_or_default().to_owned()),
                );
            }
            Ok(())
        })
        .await?;
    if !revisions.is_empty() && is_stale(live, &live["status"]) {
        // The controller would make the revision again.
        return Err(ObjectError::Refused("waiting for its controller to see the resumption".to_owned()));
    }
    for [name, uid] in &revisions {
        let deleted = context.send(resource, Request::Delete { key: &Key::new(namespace, name), uid }).await?;
        outcome = outcome.and(deleted.map(drop));
    }
    match outcome {
        // Without the right to delete it, the revision stays. If an undo goes back to it, the selector is removed again.
        Err(error) if !matches!(error.code(), Some(403 | 404 | 409)) => Err(client.error(&error)),
        _ => resume(client, suspender, live).await,
    }
}

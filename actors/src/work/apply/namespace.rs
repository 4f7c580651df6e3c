//! Creates the default namespace of a Work with `createNamespace`.

use serde_json::json;

use crate::{
    client::Resource,
    object::identity::{Identity, Key, Kind},
    work::{
        context::{ObjectError, ReconcileContext, ReconcileError},
        member_api::{Request, WriteMode},
    },
};

/// Call this before `object` is created. The namespace is looked for once in a pass.
pub(super) async fn ensure(context: &ReconcileContext<'_>, object: &Identity) -> Result<(), ObjectError> {
    match context.pass.default_namespace.get_or_try_init(|| create_if_missing(context)).await? {
        Err(why) if object.key.namespace() == context.source.spec.default_namespace => {
            Err(ObjectError::Refused(format!("cannot create its namespace: {why}")))
        }
        _ => Ok(()),
    }
}

/// The default namespace and its resource, if it has to be created.
pub(in crate::work) async fn missing_default_namespace<'a>(
    context: &ReconcileContext<'a>,
) -> Result<Option<(Identity, &'a Resource)>, ReconcileError> {
    let (spec, session) = (&context.source.spec, context.session);
    let namespace = Identity { kind: Kind::parse("Namespace"), key: Key::new("", &spec.default_namespace) };
    // A member that is limited to namespaces gets them from its administrator.
    let resource = session.discovery.resolve(&namespace.kind, None).and_then(|resource| session.admit(resource));
    let Some(resource) = resource.ok().filter(|_| !spec.names(&namespace)) else { return Ok(None) };
    // If the credentials may not look, the object's own create shows whether the namespace is there.
    let reply = context.send(resource, Request::Get(&namespace.key)).await?;
    Ok(reply.is_err_and(|error| error.code() == Some(404)).then_some((namespace, &**resource)))
}

async fn create_if_missing(context: &ReconcileContext<'_>) -> Result<Result<(), String>, ReconcileError> {
    let (spec, policy) = (&context.source.spec, context.policy());
    let Some((namespace, resource)) = missing_default_namespace(context).await? else { return Ok(Ok(())) };
    let mut body = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": spec.default_namespace}});
    // No Work owns it, and any Work of this hub namespace may come to list it.
    policy.marks.stamp_retained(&mut body, &namespace, &context.work.owner);
    let field_manager = &policy.field_manager;
    let create = Request::Create { key: &namespace.key, body: &body, field_manager, mode: WriteMode::Store };
    Ok(match context.send(resource, create).await? {
        Err(error) if error.code() != Some(409) => Err(error.to_string()),
        _ => Ok(()),
    })
}

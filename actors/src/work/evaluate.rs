//! What a verdict on an object can need beyond the object: another thread for costly expressions, or a StorageClass.

use super::{
    context::{ObjectError, ReconcileError},
    member_api::{ListQuery, Request},
    object_client::ObjectClient,
};
use crate::{
    informer::Object,
    object::identity::{Key, Kind, fingerprint},
    rules::{
        health::volumes::{WAIT_FOR_FIRST_CONSUMER, binds_late},
        verdict::Question,
    },
};

/// Identifies a verdict in an object's state.
pub(super) fn verdict_inputs(question: &Question, object: &Object) -> u64 {
    fingerprint((question.fingerprint(), object.uid(), object.resource_version()))
}

/// Puts the verdict in the object's state. The Works of the whole runtime take turns, and hold no slot meanwhile.
pub(super) async fn on_another_thread(
    client: &mut ObjectClient<'_>,
    question: Question,
    object: &Object,
) -> Result<(), ObjectError> {
    let (context, inputs) = (client.context, verdict_inputs(&question, object));
    let runtime = &context.member().runtime;
    let (policy, object) = (runtime.policy.clone(), object.clone());
    let evaluate = runtime.evaluate(move || question.answer(&policy.kinds, &object.parse().unwrap_or_default()));
    let answered = context.work.without_slot(evaluate).await.map_err(|_| ReconcileError::RetryLater)?;
    client.state.keep_costly_verdict(inputs, answered.map_err(|panic| context.rule_panicked(&panic))?);
    Ok(())
}

/// When a pending claim's StorageClass binds it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ClaimBinding {
    Immediate,
    ForFirstPod,
    /// The class does not exist yet, or the member does not say.
    NotKnown,
}

pub(super) async fn claim_binding(
    client: &ObjectClient<'_>,
    claim: &Object,
    class: &str,
) -> Result<ClaimBinding, ReconcileError> {
    let (context, session) = (client.context, client.context.session);
    let classes = session.discovery.resolve(&Kind::parse("StorageClass.storage.k8s.io"), None);
    if let Ok(classes) = classes.and_then(|classes| session.admit(classes)) {
        match context.send(classes, Request::Get(&Key::new("", class))).await? {
            Ok(body) if serde_json::from_slice(&body).is_ok_and(|class| binds_late(&class)) => {
                return Ok(ClaimBinding::ForFirstPod);
            }
            Ok(_) => return Ok(ClaimBinding::Immediate),
            Err(error) if error.code() == Some(403) => {}
            Err(_) => return Ok(ClaimBinding::NotKnown),
        }
    }
    // No Role can grant reading a StorageClass. Kubernetes repeats this Event for as long as the claim waits.
    let Ok(events) = session.discovery.resolve(&Kind::parse("Event"), None) else { return Ok(ClaimBinding::NotKnown) };
    let fields = format!("involvedObject.uid={},reason={WAIT_FOR_FIRST_CONSUMER}", claim.uid());
    let query = ListQuery { field_selector: Some(&fields), ..ListQuery::whole_objects(claim.metadata.namespace(), 1) };
    let found = context.first_page(events, query).await?.unwrap_or_default();
    Ok(if found.is_empty() { ClaimBinding::NotKnown } else { ClaimBinding::ForFirstPod })
}

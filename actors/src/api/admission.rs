//! The admission policy that keeps a request to orphan on the hub until a manager has seen it.
//!
//! `kubectl delete --cascade=orphan` only adds the `orphan` finalizer, which the garbage collector removes at
//! once. A manager that starts later would see a plain deletion, and would delete the objects on the members.

use k8s_openapi::api::admissionregistration::v1::{
    MatchCondition, MatchResources, NamedRuleWithOperations, ValidatingAdmissionPolicy,
    ValidatingAdmissionPolicyBinding, ValidatingAdmissionPolicyBindingSpec, ValidatingAdmissionPolicySpec, Validation,
};
use kube::{Resource, api::ObjectMeta};

use super::{FINALIZER, Work, WorkSet, annotations::ON_DELETE};

const NAME: &str = "keep-orphan-request.fleetcast.io";

/// The policy and its binding, to install on a hub beside the [CRDs](super::crds).
///
/// Without them, `kubectl delete --cascade=orphan` keeps the objects on the members only if a manager is watching.
pub fn admission_policy() -> (ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding) {
    let metadata = ObjectMeta { name: Some(NAME.to_owned()), ..ObjectMeta::default() };
    let binding = ValidatingAdmissionPolicyBindingSpec {
        policy_name: Some(NAME.to_owned()),
        validation_actions: Some(vec!["Deny".to_owned()]),
        ..Default::default()
    };
    (
        ValidatingAdmissionPolicy { metadata: metadata.clone(), spec: Some(policy()), status: None },
        ValidatingAdmissionPolicyBinding { metadata, spec: Some(binding) },
    )
}

fn policy() -> ValidatingAdmissionPolicySpec {
    let rule = NamedRuleWithOperations {
        api_groups: Some(vec![Work::group(&()).into()]),
        api_versions: Some(vec!["*".to_owned()]),
        operations: Some(vec!["UPDATE".to_owned(), "DELETE".to_owned()]),
        resources: Some(vec![Work::plural(&()).into(), WorkSet::plural(&()).into()]),
        scope: Some("*".to_owned()),
        ..Default::default()
    };
    // `matchConstraints` is atomic. It must spell out the server's defaults, or a second tool that applies the policy
    // gets a conflict.
    let constraints = MatchResources {
        resource_rules: Some(vec![rule]),
        match_policy: Some("Equivalent".to_owned()),
        namespace_selector: Some(Default::default()),
        object_selector: Some(Default::default()),
        ..Default::default()
    };
    let is_request_unstored = format!(
        "has(oldObject.metadata.deletionTimestamp) && {} && {}",
        has_finalizer("oldObject", "orphan"),
        needs_orphan_finalizer("oldObject"),
    );
    let update = format!(
        "request.operation != 'UPDATE' || {} || !({})",
        has_finalizer("object", "orphan"),
        needs_orphan_finalizer("object"),
    );
    // The API server removes the finalizer itself when a later DELETE names another propagation policy.
    let delete = "request.operation != 'DELETE' || (request.options.?propagationPolicy.orValue('Orphan') == 'Orphan' \
                  && request.options.?orphanDependents.orValue(true))";
    let message = format!(
        "it was deleted with --cascade=orphan, and keeps the orphan finalizer until Fleetcast's manager has stored that \
         request; start the manager, or annotate it {ON_DELETE}=Orphan"
    );
    let validation = |expression| Validation { expression, message: Some(message.clone()), ..Default::default() };
    ValidatingAdmissionPolicySpec {
        failure_policy: Some("Fail".to_owned()),
        match_constraints: Some(constraints),
        match_conditions: Some(vec![MatchCondition {
            name: "request-not-stored".to_owned(),
            expression: is_request_unstored,
        }]),
        validations: Some(vec![validation(update), validation(delete.to_owned())]),
        ..Default::default()
    }
}

fn has_finalizer(object: &str, finalizer: &str) -> String {
    format!("'{finalizer}' in {object}.metadata.?finalizers.orValue([])")
}

/// A resource without Fleetcast's finalizer needs no protection, because its deletion changes nothing on a member.
fn needs_orphan_finalizer(object: &str) -> String {
    let lacks_annotation = format!("{object}.metadata.?annotations[?'{ON_DELETE}'].orValue('') != 'Orphan'");
    format!("{} && {lacks_annotation}", has_finalizer(object, FINALIZER))
}

//! The health of built-in kinds, and of custom kinds by convention, judged from the object alone.
//!
//! A message quotes a condition's reason and never its message, which often has a time or a count of retries.

mod conventions;
pub(crate) mod flagger;
pub(crate) mod history;
pub(crate) mod pods;
pub(crate) mod schema;
#[cfg(test)]
mod tests;
pub(crate) mod volumes;

use serde_json::Value;

use crate::{
    api::Health,
    object::{identity::Kind, pointer, text::clip_to},
};

const MAX_MESSAGE_BYTES: usize = 256;

/// The health of one object: Ready, Progressing or Failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Assessment {
    pub health: Health,
    /// Why the object is not Ready.
    pub message: Option<String>,
}

impl Assessment {
    pub const READY: Self = Self { health: Health::Ready, message: None };

    pub fn not_ready(health: Health, message: String) -> Self {
        Self { health, message: Some(clip_to(message, MAX_MESSAGE_BYTES)) }
    }
}

struct NotReady {
    health: Health,
    message: String,
}

/// `Ok` means Ready, so that `?` returns the first reason why an object is not Ready.
type Readiness = Result<(), NotReady>;

/// Judges `object` at its current generation.
///
/// `expects_status` is true for a custom kind whose schema promises a status.
pub(crate) fn assess(kind: &Kind, object: &Value, expects_status: bool) -> Assessment {
    match is_current(kind, object).and_then(|()| judge(kind, object, expects_status)) {
        Ok(()) => Assessment::READY,
        Err(NotReady { health, message }) => Assessment::not_ready(health, message),
    }
}

/// Whether the status, or each of its conditions, is about an older generation.
pub(crate) fn has_outdated_status(kind: &Kind, object: &Value) -> bool {
    let is_outdated = is_stale(object, &object["status"]) || has_only_stale_conditions(object);
    is_outdated && !has_finished(kind.group(), kind.name(), object)
}

/// Why the status cannot be judged yet: the object is being deleted, or the status is about an older generation.
pub(crate) fn why_unsettled(kind: &Kind, object: &Value) -> Option<Assessment> {
    let is_reported = || if has_outdated_status(kind, object) { not_observed() } else { Ok(()) };
    let NotReady { health, message } = is_current(kind, object).and_then(|()| is_reported()).err()?;
    Some(Assessment::not_ready(health, message))
}

/// The two counters in a workload's status: of all its Pods, and of those that have its present template.
pub(crate) fn pod_counters(kind: &str) -> [&'static str; 2] {
    match kind {
        "DaemonSet" => ["currentNumberScheduled", "updatedNumberScheduled"],
        _ => ["replicas", "updatedReplicas"],
    }
}

/// Whether a Job or Pod has succeeded or failed.
pub(crate) fn has_finished(group: &str, kind: &str, object: &Value) -> bool {
    match (group, kind) {
        ("batch", "Job") => true_condition(object, "Complete").or_else(|| true_condition(object, "Failed")).is_some(),
        ("", "Pod") => matches!(phase(object), "Succeeded" | "Failed"),
        _ => false,
    }
}

fn is_current(kind: &Kind, object: &Value) -> Readiness {
    // A finished Job or Pod keeps its result, even if the object is edited or deleted afterwards.
    if has_finished(kind.group(), kind.name(), object) {
        return Ok(());
    }
    if !object["metadata"]["deletionTimestamp"].is_null() {
        return progressing("it is being deleted");
    }
    if is_stale(object, &object["status"]) { not_observed() } else { Ok(()) }
}

fn judge(kind: &Kind, object: &Value, expects_status: bool) -> Readiness {
    match (kind.group(), kind.name()) {
        ("apps", "Deployment") => deployment(object),
        ("apps", "StatefulSet") => stateful_set(object),
        ("apps", "DaemonSet") => daemon_set(object),
        ("apps", "ReplicaSet") | ("", "ReplicationController") => replica_set(object),
        ("batch", "Job") => job(object),
        ("", "Pod") => pods::pod(object),
        ("", "PersistentVolumeClaim" | "PersistentVolume") => volume(object),
        ("", "Service") => service(object),
        ("apiextensions.k8s.io", "CustomResourceDefinition") => crd(object),
        ("apiregistration.k8s.io", "APIService") => require(object, "Available"),
        ("autoscaling", "HorizontalPodAutoscaler") => autoscaler(object),
        _ if kind.is_custom() => conventions::by_convention(object, expects_status),
        _ => conventions::by_standard_conditions(object),
    }
}

fn deployment(object: &Value) -> Readiness {
    observed(object)?;
    let wanted = wanted_replicas(object);
    let rollout = at_least(object, "updatedReplicas", wanted, "updated")
        .and_then(|()| no_surplus_pods(object, wanted))
        .and_then(|()| at_least(object, "availableReplicas", wanted, "available"));
    if rollout.is_ok() {
        return rollout;
    }
    if condition(object, "Progressing").is_some_and(|found| found["reason"] == "ProgressDeadlineExceeded") {
        return failed("the rollout exceeded its progress deadline");
    }
    if object["spec"]["paused"] == true {
        return progressing("the rollout is paused");
    }
    true_condition(object, "ReplicaFailure").map_or(rollout, |found| progressing(describe(found)))
}

fn stateful_set(object: &Value) -> Readiness {
    observed(object)?;
    let wanted = wanted_replicas(object);
    let strategy = &object["spec"]["updateStrategy"];
    if strategy["type"] != "OnDelete" {
        let partition = strategy["rollingUpdate"]["partition"].as_i64().unwrap_or(0);
        at_least(object, "updatedReplicas", wanted.saturating_sub(partition), "updated")?;
    }
    no_surplus_pods(object, wanted)?;
    at_least(object, "readyReplicas", wanted, "ready")?;
    if object["spec"]["minReadySeconds"].as_i64().is_some_and(|seconds| seconds > 0) {
        at_least(object, "availableReplicas", wanted, "available")?;
    }
    Ok(())
}

fn daemon_set(object: &Value) -> Readiness {
    observed(object)?;
    let wanted = counter(object, "desiredNumberScheduled");
    if object["spec"]["updateStrategy"]["type"] != "OnDelete" {
        at_least(object, "updatedNumberScheduled", wanted, "updated")?;
    }
    at_least(object, "numberAvailable", wanted, "available")
}

fn replica_set(object: &Value) -> Readiness {
    observed(object)?;
    if let Some(found) = true_condition(object, "ReplicaFailure") {
        return progressing(describe(found));
    }
    let wanted = wanted_replicas(object);
    no_surplus_pods(object, wanted)?;
    at_least(object, "availableReplicas", wanted, "available")
}

fn job(object: &Value) -> Readiness {
    if let Some(found) = true_condition(object, "Failed").or_else(|| true_condition(object, "FailureTarget")) {
        return failed(with_reason("the Job failed", found));
    }
    let declared_suspended = object["spec"]["suspend"] == true && true_condition(object, "Suspended").is_some();
    if true_condition(object, "Complete").is_some() || declared_suspended {
        return Ok(());
    }
    progressing("the Job has not finished")
}

/// An autoscaler with no status is Ready. One whose target has no replicas is turned off on purpose.
fn autoscaler(object: &Value) -> Readiness {
    let of_v1 = pointer::annotation(object, "autoscaling.alpha.kubernetes.io/conditions");
    let of_v1: Vec<Value> = of_v1.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    let prevents_scaling = |found: &&Value| {
        let is_needed = found["type"] == "AbleToScale" || found["type"] == "ScalingActive";
        is_needed && found["status"] == "False" && found["reason"] != "ScalingDisabled"
    };
    let found = conditions(object).chain(&of_v1).find(prevents_scaling);
    found.map_or(Ok(()), |found| progressing(format!("it cannot scale, since {}", describe(found))))
}

fn volume(object: &Value) -> Readiness {
    match phase(object) {
        "Bound" | "Available" | "Released" => Ok(()),
        phase @ ("Lost" | "Failed") => failed(format!("its phase is {phase}")),
        _ => progressing("it is not bound"),
    }
}

fn service(object: &Value) -> Readiness {
    let has_address = object["status"]["loadBalancer"]["ingress"].as_array().is_some_and(|found| !found.is_empty());
    if object["spec"]["type"] == "LoadBalancer" && !has_address {
        return progressing("the load balancer has no address");
    }
    Ok(())
}

fn crd(object: &Value) -> Readiness {
    match condition(object, "NamesAccepted") {
        Some(found) if found["status"] == "False" => failed(describe(found)),
        _ => require(object, "Established"),
    }
}

fn has_only_stale_conditions(object: &Value) -> bool {
    conditions(object).next().is_some() && conditions(object).all(|found| is_stale(object, found))
}

/// Whether `part`, a status or a condition, says that it is about an older generation of `object`.
pub(crate) fn is_stale(object: &Value, part: &Value) -> bool {
    let observed = &part["observedGeneration"];
    // Some operators write the number as a string.
    let observed = observed.as_i64().or_else(|| observed.as_str()?.parse().ok());
    observed.zip(object["metadata"]["generation"].as_i64()).is_some_and(|(observed, current)| observed < current)
}

fn conditions(object: &Value) -> impl Iterator<Item = &Value> {
    object["status"]["conditions"].as_array().into_iter().flatten()
}

fn condition<'a>(object: &'a Value, type_: &str) -> Option<&'a Value> {
    conditions(object).find(|found| found["type"] == type_ && !is_stale(object, found))
}

/// `None` for `Unknown`. Some operators write a boolean, or lower case.
fn status_of(condition: &Value) -> Option<bool> {
    condition["status"].as_bool().or_else(|| text(&condition["status"]).to_ascii_lowercase().parse().ok())
}

fn true_condition<'a>(object: &'a Value, type_: &str) -> Option<&'a Value> {
    condition(object, type_).filter(|found| status_of(found) == Some(true))
}

fn require(object: &Value, type_: &str) -> Readiness {
    match condition(object, type_) {
        Some(found) if status_of(found) == Some(true) => Ok(()),
        Some(found) => progressing(describe(found)),
        None => progressing(format!("it does not report {type_} for its current generation")),
    }
}

fn describe(condition: &Value) -> String {
    let status = status_of(condition).map_or("Unknown", |is_true| if is_true { "True" } else { "False" });
    with_reason(&format!("{} is {status}", text(&condition["type"])), condition)
}

fn with_reason(message: &str, holder: &Value) -> String {
    match text(&holder["reason"]) {
        "" => message.to_owned(),
        reason => format!("{message}: {reason}"),
    }
}

fn observed(object: &Value) -> Readiness {
    if object["status"]["observedGeneration"].is_null() { not_observed() } else { Ok(()) }
}

fn at_least(object: &Value, field: &str, wanted: i64, state: &str) -> Readiness {
    let count = counter(object, field);
    if count < wanted { progressing(format!("{count} of {wanted} Pods are {state}")) } else { Ok(()) }
}

fn no_surplus_pods(object: &Value, wanted: i64) -> Readiness {
    if counter(object, "replicas") > wanted { progressing("old Pods are still running") } else { Ok(()) }
}

fn wanted_replicas(object: &Value) -> i64 {
    object["spec"]["replicas"].as_i64().unwrap_or(1)
}

fn counter(object: &Value, field: &str) -> i64 {
    object["status"][field].as_i64().unwrap_or(0)
}

fn phase(object: &Value) -> &str {
    text(&object["status"]["phase"])
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn not_observed() -> Readiness {
    progressing("its controller has not reported on its current generation")
}

fn progressing(message: impl Into<String>) -> Readiness {
    Err(NotReady { health: Health::Progressing, message: message.into() })
}

fn failed(message: impl Into<String>) -> Readiness {
    Err(NotReady { health: Health::Failed, message: message.into() })
}

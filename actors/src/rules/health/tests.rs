use serde_json::json;

use super::*;
use crate::api::Health::{Failed, Progressing, Ready};

/// An object at generation 2.
fn object(spec: &Value, status: &Value) -> Value {
    json!({"metadata": {"generation": 2}, "spec": spec, "status": status})
}

fn check(group: &str, kind: &str, spec: &Value, cases: &[(Value, Health)]) {
    for (status, expected) in cases {
        let found = assess(&Kind::new(group, kind), &object(spec, status), false);
        assert_eq!(found.health, *expected, "{kind} with spec {spec} and status {status}: {found:?}");
        assert_eq!(found.message.is_none(), *expected == Ready);
    }
}

fn says(type_: &str, status: &str) -> Value {
    json!({"conditions": [{"type": type_, "status": status}]})
}

fn pods(replicas: i64, updated: i64, available: i64) -> Value {
    json!({"observedGeneration": 2, "replicas": replicas, "updatedReplicas": updated,
           "readyReplicas": available, "availableReplicas": available})
}

fn with(mut status: Value, field: &str, value: Value) -> Value {
    status[field] = value;
    status
}

#[test]
fn a_deployment_is_ready_once_its_current_generation_is_available() {
    let timed_out = json!([{"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"}]);
    let timed_out = with(pods(3, 1, 2), "conditions", timed_out);
    let cases = [
        (json!({}), Progressing),
        (pods(2, 2, 2), Ready),
        (with(pods(2, 2, 2), "observedGeneration", json!(1)), Progressing),
        (pods(2, 1, 2), Progressing),
        (pods(3, 2, 2), Progressing),
        (pods(2, 2, 0), Progressing),
        (timed_out.clone(), Failed),
        (with(timed_out, "observedGeneration", json!(1)), Progressing),
    ];
    check("apps", "Deployment", &json!({"replicas": 2}), &cases);
    check("apps", "Deployment", &json!({"replicas": 0}), &[(json!({}), Progressing), (pods(0, 0, 0), Ready)]);
}

#[test]
fn other_workloads_wait_for_the_pods_that_their_strategy_will_replace() {
    let strategy = |strategy| json!({"replicas": 3, "updateStrategy": strategy});
    let (partly, unready) = (pods(3, 1, 3), (pods(3, 3, 2), Progressing));
    check("apps", "StatefulSet", &strategy(json!({})), &[(partly.clone(), Progressing), (pods(3, 3, 3), Ready)]);
    for lenient in [json!({"rollingUpdate": {"partition": 2}}), json!({"type": "OnDelete"})] {
        check("apps", "StatefulSet", &strategy(lenient), &[(partly.clone(), Ready), unready.clone()]);
    }
    check("apps", "ReplicaSet", &json!({"replicas": 3}), &[(pods(3, 0, 3), Ready), unready]);

    let nodes = |updated, available| {
        json!({"observedGeneration": 2, "desiredNumberScheduled": 2,
               "updatedNumberScheduled": updated, "numberAvailable": available})
    };
    let cases =
        [(json!({}), Progressing), (nodes(1, 2), Progressing), (nodes(2, 1), Progressing), (nodes(2, 2), Ready)];
    check("apps", "DaemonSet", &json!({}), &cases);
    check("apps", "DaemonSet", &strategy(json!({"type": "OnDelete"})), &[(nodes(0, 2), Ready)]);
}

#[test]
fn a_job_is_ready_only_when_complete_or_declared_suspended() {
    let cases = [
        (json!({"active": 1, "startTime": "2026-01-01T00:00:00Z"}), Progressing),
        (says("Complete", "True"), Ready),
        (says("FailureTarget", "True"), Failed),
        (says("Failed", "True"), Failed),
        (says("Suspended", "True"), Progressing),
    ];
    check("batch", "Job", &json!({}), &cases);
    check("batch", "Job", &json!({"suspend": true}), &[(says("Suspended", "True"), Ready)]);
}

#[test]
fn a_pod_that_failed_or_cannot_start_is_failed() {
    let waiting = |list: &str, reason| json!({list: [{"name": "app", "state": {"waiting": {"reason": reason}}}]});
    let cases = [
        (json!({"phase": "Pending"}), Progressing),
        (says("PodScheduled", "False"), Progressing),
        (says("Ready", "True"), Ready),
        (json!({"phase": "Succeeded", "observedGeneration": 1}), Ready),
        (json!({"phase": "Failed"}), Failed),
        (waiting("containerStatuses", "ContainerCreating"), Progressing),
        (waiting("containerStatuses", "CrashLoopBackOff"), Failed),
        (waiting("initContainerStatuses", "ImagePullBackOff"), Failed),
    ];
    check("", "Pod", &json!({}), &cases);
}

#[test]
fn only_a_job_or_pod_at_its_end_has_finished() {
    for (group, kind, status, expected) in [
        ("batch", "Job", says("Complete", "True"), true),
        ("batch", "Job", says("Failed", "True"), true),
        ("batch", "Job", says("FailureTarget", "True"), false),
        ("", "Pod", json!({"phase": "Failed"}), true),
        ("", "Pod", json!({"phase": "Running"}), false),
        ("example.com", "Job", says("Complete", "True"), false),
    ] {
        assert_eq!(has_finished(group, kind, &object(&json!({}), &status)), expected, "{kind} {status}");
    }
}

#[test]
fn infrastructure_is_ready_when_it_can_be_used() {
    let none = json!({});
    let address = json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}});
    check("", "Service", &json!({"type": "LoadBalancer"}), &[(json!({}), Progressing), (address, Ready)]);
    check("", "Service", &none, &[(json!({}), Ready)]);
    check("", "ConfigMap", &none, &[(Value::Null, Ready)]);
    let phases = [("Pending", Progressing), ("Bound", Ready), ("Lost", Failed)];
    check("", "PersistentVolumeClaim", &none, &phases.map(|(phase, health)| (json!({"phase": phase}), health)));
    let cases =
        [(json!({}), Progressing), (says("Established", "True"), Ready), (says("NamesAccepted", "False"), Failed)];
    check("apiextensions.k8s.io", "CustomResourceDefinition", &none, &cases);
    let cases =
        [(json!({}), Progressing), (says("Available", "False"), Progressing), (says("Available", "True"), Ready)];
    check("apiregistration.k8s.io", "APIService", &none, &cases);
}

#[test]
fn a_custom_object_is_judged_by_conditions_of_its_current_generation() {
    let at = |type_, generation| json!({"type": type_, "status": "True", "observedGeneration": generation});
    let cases = [
        (Value::Null, Ready),
        (json!({"conditions": "none"}), Ready),
        (json!({"observedGeneration": "1"}), Progressing),
        (says("Ready", "Unknown"), Progressing),
        (says("Reconciling", "True"), Progressing),
        (says("Stalled", "True"), Failed),
        (json!({"conditions": [at("Ready", 1)]}), Progressing),
        (json!({"conditions": [at("Synced", 1)]}), Progressing),
        (json!({"conditions": [at("Stalled", 1), at("Ready", 2)]}), Ready),
    ];
    check("example.com", "Widget", &json!({}), &cases);
}

#[test]
fn a_promised_status_is_waited_for() {
    for (status, expected) in [
        (Value::Null, Progressing),
        (json!({"conditions": []}), Progressing),
        (json!({"observedGeneration": 2}), Ready),
    ] {
        assert_eq!(
            assess(&Kind::new("example.com", "Widget"), &object(&json!({}), &status), true).health,
            expected,
            "{status}"
        );
    }
}

#[test]
fn an_object_that_is_being_deleted_is_not_ready() {
    let object = json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}});
    assert_eq!(assess(&Kind::new("", "ConfigMap"), &object, false).health, Progressing);
}

#[test]
fn a_message_is_short_and_leaves_out_the_operators_text() {
    let condition = json!({"type": "Ready", "status": "False", "reason": "é".repeat(999), "message": "retry 17"});
    let message = assess(&Kind::new("example.com", "Widget"), &json!({"status": {"conditions": [condition]}}), true)
        .message
        .unwrap();
    assert!(message.starts_with("Ready is False: é") && message.len() <= MAX_MESSAGE_BYTES, "{message}");
}

#[test]
fn an_autoscaler_is_ready_unless_it_says_that_it_cannot_scale() {
    let condition = |type_, reason| json!([{"type": type_, "status": "False", "reason": reason}]);
    let cases = [
        (Value::Null, Ready),
        (json!({"conditions": condition("AbleToScale", "FailedGetScale")}), Progressing),
        (json!({"conditions": condition("ScalingActive", "FailedGetResourceMetric")}), Progressing),
        (json!({"conditions": condition("ScalingActive", "ScalingDisabled")}), Ready),
        (json!({"conditions": condition("ScalingLimited", "DesiredWithinRange")}), Ready),
    ];
    check("autoscaling", "HorizontalPodAutoscaler", &json!({}), &cases);
    let annotations = json!({"autoscaling.alpha.kubernetes.io/conditions": condition("AbleToScale", "").to_string()});
    let of_v1 = json!({"metadata": {"annotations": annotations}});
    assert_eq!(assess(&Kind::parse("HorizontalPodAutoscaler.autoscaling"), &of_v1, false).health, Progressing);
}

#[test]
fn common_words_decide_for_a_kind_that_nobody_has_described() {
    let with_reason =
        |type_, status, reason| json!({"conditions": [{"type": type_, "status": status, "reason": reason}]});
    let beside_ready =
        |type_, status| json!({"conditions": [{"type": "Ready", "status": "True"}, {"type": type_, "status": status}]});
    let cases = [
        (json!({"phase": "Failed"}), Failed),
        (json!({"state": "SYNC_ERROR"}), Failed),
        (json!({"health": {"status": "Degraded"}}), Failed),
        (json!({"failureReason": "Quota"}), Failed),
        (with(says("Ready", "True"), "phase", json!("Error")), Failed),
        (beside_ready("Degraded", "True"), Failed),
        (beside_ready("example.com/ReconcileFailed", "True"), Failed),
        (says("Accepted", "False"), Failed),
        (json!({"parents": [says("Accepted", "True"), says("Accepted", "False")]}), Failed),
        (with_reason("Progressing", "False", "ProgressDeadlineExceeded"), Failed),
        (with_reason("Accepted", "False", "Pending"), Progressing),
        (says("NotReady", "True"), Progressing),
        (says("Healthy", "Unknown"), Progressing),
        (beside_ready("Synced", "False"), Progressing),
        (beside_ready("Progressing", "True"), Progressing),
        (json!({"phase": "In Progress"}), Progressing),
        (json!({"state": "Waiting"}), Progressing),
        (json!({"ready": false}), Progressing),
        (json!({"readyReplicas": 1}), Progressing),
        (json!({"readyReplicas": 2, "phase": "Running"}), Ready),
        (with(says("Ready", "True"), "state", json!("Waiting")), Ready),
        (with_reason("Progressing", "True", "NewReplicaSetAvailable"), Ready),
        (beside_ready("Degraded", "False"), Ready),
        (beside_ready("NoErrors", "True"), Ready),
        (beside_ready("Installed", "True"), Ready),
        (beside_ready("FailureDomainsReady", "True"), Ready),
        (json!({"phase": "Initialized", "state": "ProvisioningComplete"}), Ready),
        (json!({"phase": "NotReady"}), Progressing),
        (json!({"clusterStatus": "ClusterUpgrading"}), Progressing),
        (json!({"jobStatus": {"state": "FAILED"}}), Failed),
        (json!({"lastBackupStatus": "Failed", "desiredState": "Pending", "errors": 0}), Ready),
        (json!({"error": "no such host"}), Progressing),
        (says("DatabaseReady", "False"), Progressing),
        (says("NotReady", "False"), Ready),
        (json!({"conditions": [{"type": "Ready", "status": true}]}), Ready),
        (says("Ready", "false"), Progressing),
        (with_reason("Exported", "False", "UploadFailed"), Progressing),
        (with_reason("Degraded", "False", "NoError"), Ready),
        (beside_ready("BackupReady", "False"), Ready),
        (json!({"phase": "CrashLoopBackOff"}), Failed),
        (beside_ready("TLSError", "True"), Failed),
        (beside_ready("NotDegraded", "True"), Ready),
        (beside_ready("Healthy", "Unknown"), Ready),
        (
            json!({"conditions": [{"type": "Failed", "status": "True", "observedGeneration": 1}, {"type": "Ready", "status": "True"}]}),
            Ready,
        ),
        (json!({"state": {"error": 1}, "phase": 7}), Ready),
    ];
    check("example.com", "Widget", &json!({"replicas": 2}), &cases);
}

#[test]
fn those_words_do_not_hold_back_a_built_in_kind() {
    check("", "Node", &json!({}), &[(json!({"phase": "Pending"}), Ready)]);
    check(
        "policy",
        "PodDisruptionBudget",
        &json!({}),
        &[(Value::Null, Ready), (says("DisruptionAllowed", "False"), Ready)],
    );
    check("networking.k8s.io", "Ingress", &json!({}), &[(json!({"loadBalancer": {}}), Ready)]);
}

//! The status and health of an object, as Karmada's aggregation expects them. Karmada's rules match the exact version
//! and kind.

use serde_json::{Map, Value, json};

use super::marks::TEMPLATE_GENERATION;
use crate::object::pointer;

pub(super) fn type_of(object: &Value) -> (&str, &str) {
    (object["apiVersion"].as_str().unwrap_or_default(), object["kind"].as_str().unwrap_or_default())
}

pub(super) fn status(object: &Value) -> Option<Value> {
    let status = object.get("status").filter(|status| status.is_object())?;
    // The counters that are written even when zero, and the fields that are written only when set.
    let (always, if_set): (&[&str], &[&str]) = match type_of(object) {
        ("apps/v1", "Deployment") => (
            &[],
            &[
                "observedGeneration",
                "replicas",
                "updatedReplicas",
                "readyReplicas",
                "availableReplicas",
                "unavailableReplicas",
            ],
        ),
        ("apps/v1", "StatefulSet") => {
            (&["replicas", "availableReplicas"], &["readyReplicas", "currentReplicas", "updatedReplicas"])
        }
        ("apps/v1", "DaemonSet") => (
            &["currentNumberScheduled", "numberMisscheduled", "desiredNumberScheduled", "numberReady"],
            &["observedGeneration", "updatedNumberScheduled", "numberAvailable", "numberUnavailable"],
        ),
        ("apps/v1", "ReplicaSet") => (&["replicas"], &["observedGeneration", "readyReplicas", "availableReplicas"]),
        ("batch/v1", "Job") => (&[], &["active", "succeeded", "failed", "conditions", "startTime", "completionTime"]),
        ("policy/v1", "PodDisruptionBudget") => {
            (&["disruptionsAllowed", "currentHealthy", "desiredHealthy", "expectedPods"], &["disruptedPods"])
        }
        ("autoscaling/v2", "HorizontalPodAutoscaler") => (&["desiredReplicas"], &["currentReplicas"]),
        ("v1", "Service") => {
            let balancer = status.get("loadBalancer").cloned().unwrap_or_else(|| json!({}));
            return (object["spec"]["type"] == "LoadBalancer").then(|| json!({"loadBalancer": balancer}));
        }
        _ => return Some(status.clone()),
    };
    let mut reflected: Map<String, Value> =
        always.iter().map(|field| ((*field).to_owned(), status[field].as_i64().unwrap_or(0).into())).collect();
    let mut add = |field: &str, value: Value| {
        if value != 0 && !pointer::is_empty(&value) {
            reflected.insert(field.to_owned(), value);
        }
    };
    if_set.iter().for_each(|field| add(field, status[field].clone()));
    match type_of(object) {
        ("apps/v1", _) => {
            add("generation", object["metadata"]["generation"].clone());
            let template = pointer::annotation(object, TEMPLATE_GENERATION).and_then(|text| text.parse::<i64>().ok());
            add("resourceTemplateGeneration", template.into());
        }
        ("autoscaling/v2", _) => {
            reflected.insert("currentMetrics".to_owned(), Value::Null);
        }
        _ => {}
    }
    Some(reflected.into())
}

pub(super) fn is_healthy(object: &Value) -> bool {
    let status = &object["status"];
    let count = |field: &str| status[field].as_i64().unwrap_or(0);
    let wanted = object["spec"]["replicas"].as_i64().unwrap_or(0);
    let observed = count("observedGeneration") == object["metadata"]["generation"].as_i64().unwrap_or(0);
    let rolled_out =
        |wanted, updated, available| observed && count(updated) >= wanted && count(available) >= count(updated);
    let has_address = || {
        let mut entries = status["loadBalancer"]["ingress"].as_array().into_iter().flatten();
        entries
            .any(|entry| ["ip", "hostname"].iter().any(|key| entry[key].as_str().is_some_and(|text| !text.is_empty())))
    };
    match type_of(object) {
        ("apps/v1", "Deployment" | "StatefulSet") => rolled_out(wanted, "updatedReplicas", "availableReplicas"),
        ("apps/v1", "DaemonSet") => {
            rolled_out(count("desiredNumberScheduled"), "updatedNumberScheduled", "numberAvailable")
        }
        ("apps/v1", "ReplicaSet") => observed && count("availableReplicas") >= wanted,
        ("v1", "Service") => object["spec"]["type"] != "LoadBalancer" || has_address(),
        ("networking.k8s.io/v1", "Ingress") => has_address(),
        ("policy/v1", "PodDisruptionBudget") => count("currentHealthy") >= count("desiredHealthy"),
        ("v1", "PersistentVolumeClaim") => status["phase"] == "Bound",
        ("v1", "Pod") => {
            let mut conditions = status["conditions"].as_array().into_iter().flatten();
            let ready = conditions.any(|found| found["type"] == "Ready" && found["status"] == "True");
            status["phase"] == "Succeeded" || status["phase"] == "Running" && ready
        }
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(type_: &str, spec: &Value, status: &Value) -> Value {
        let (api_version, kind) = type_.split_once(' ').unwrap();
        let metadata = json!({"generation": 2, "annotations": {TEMPLATE_GENERATION: "7"}});
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec, "status": status})
    }

    #[test]
    fn each_kind_reflects_the_fields_that_aggregation_reads() {
        let found = json!({"observedGeneration": 2, "readyReplicas": 1, "updatedReplicas": 0, "failed": 1, "other": 1});
        let cases = [
            ("apps/v1 Deployment", json!({"observedGeneration": 2, "readyReplicas": 1})),
            ("apps/v1 StatefulSet", json!({"replicas": 0, "availableReplicas": 0, "readyReplicas": 1})),
            ("apps/v1 ReplicaSet", json!({"observedGeneration": 2, "replicas": 0, "readyReplicas": 1})),
            (
                "apps/v1 DaemonSet",
                json!({"observedGeneration": 2, "currentNumberScheduled": 0, "numberMisscheduled": 0,
                       "desiredNumberScheduled": 0, "numberReady": 0}),
            ),
            ("batch/v1 Job", json!({"failed": 1})),
            (
                "policy/v1 PodDisruptionBudget",
                json!({"disruptionsAllowed": 0, "currentHealthy": 0, "desiredHealthy": 0, "expectedPods": 0}),
            ),
            ("autoscaling/v2 HorizontalPodAutoscaler", json!({"desiredReplicas": 0, "currentMetrics": null})),
            ("autoscaling/v1 HorizontalPodAutoscaler", found.clone()),
            ("v1 Service", json!({"loadBalancer": {}})),
            ("example.com/v1 Deployment", found.clone()),
        ];
        for (type_, mut expected) in cases {
            if type_.starts_with("apps/") {
                (expected["generation"], expected["resourceTemplateGeneration"]) = (json!(2), json!(7));
            }
            assert_eq!(status(&object(type_, &json!({"type": "LoadBalancer"}), &found)), Some(expected), "{type_}");
        }
        assert_eq!(status(&object("v1 Service", &json!({"type": "NodePort"}), &found)), None);
        assert_eq!(status(&object("v1 ConfigMap", &Value::Null, &Value::Null)), None);
    }

    #[test]
    fn health_follows_karmadas_rule_for_the_kind() {
        let rollout = |observed, updated, available| {
            json!({"observedGeneration": observed, "updatedReplicas": updated, "availableReplicas": available,
                   "desiredNumberScheduled": 3, "updatedNumberScheduled": updated, "numberAvailable": available})
        };
        let address = |ip| json!({"loadBalancer": {"ingress": [{"ip": ip}]}});
        let running = |ready| json!({"phase": "Running", "conditions": [{"type": "Ready", "status": ready}]});
        let cases = [
            ("apps/v1 Deployment", rollout(2, 3, 3), rollout(1, 3, 3)),
            ("apps/v1 StatefulSet", rollout(2, 3, 3), rollout(2, 2, 3)),
            ("apps/v1 DaemonSet", rollout(2, 3, 3), rollout(2, 3, 2)),
            ("apps/v1 ReplicaSet", rollout(2, 0, 3), rollout(2, 3, 2)),
            ("v1 Service", address("10.0.0.1"), address("")),
            ("networking.k8s.io/v1 Ingress", address("10.0.0.1"), json!({})),
            ("policy/v1 PodDisruptionBudget", json!({}), json!({"desiredHealthy": 1})),
            ("v1 PersistentVolumeClaim", json!({"phase": "Bound"}), json!({"phase": "Pending"})),
            ("v1 Pod", running("True"), running("False")),
            ("v1 Pod", json!({"phase": "Succeeded"}), json!({"phase": "Failed"})),
        ];
        let spec = json!({"replicas": 3, "type": "LoadBalancer"});
        for (type_, healthy, unhealthy) in cases {
            assert!(is_healthy(&object(type_, &spec, &healthy)), "{type_}");
            assert!(!is_healthy(&object(type_, &spec, &unhealthy)), "{type_}");
        }
        assert!(is_healthy(&object("batch/v1 Job", &spec, &json!({"failed": 1}))));
    }
}

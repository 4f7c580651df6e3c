//! Which objects a Pod needs, and whether a workload still has Pods of an older template.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::{
    object::{
        identity::{Identity, Key, Kind},
        metadata::Metadata,
        pod_owners::is_pod_of,
    },
    rules::health::{is_stale, pod_counters},
};

/// If a Pod still exists this long after its grace period, its containers have stopped or its Node is lost.
const TERMINATION_SLACK: SignedDuration = SignedDuration::from_secs(60);

/// The fields of a Pod's spec that refer to an object. Each item has the field, the object's kind, and the key within
/// the field that has the object's name.
const NESTED_REFERENCES: [(&str, &str, &str); 11] = [
    ("configMap", "ConfigMap", "name"),
    ("configMapRef", "ConfigMap", "name"),
    ("configMapKeyRef", "ConfigMap", "name"),
    ("secret", "Secret", "name"),
    ("secret", "Secret", "secretName"),
    ("secretRef", "Secret", "name"),
    ("secretKeyRef", "Secret", "name"),
    ("nodePublishSecretRef", "Secret", "name"),
    ("azureFile", "Secret", "secretName"),
    ("persistentVolumeClaim", "PersistentVolumeClaim", "claimName"),
    ("resourceClaims", "ResourceClaimTemplate.resource.k8s.io", "resourceClaimTemplateName"),
];

/// Whether a Pod's spec can name an object of this kind in the Pod's own namespace.
pub(crate) fn pods_can_name(kind: &Kind) -> bool {
    kind.as_str() == "ServiceAccount" || NESTED_REFERENCES.iter().any(|(_, named, _)| *named == kind.as_str())
}

/// The objects without which a Pod cannot be created or cannot start. Optional references and image pull Secrets are
/// left out, since Kubernetes continues without them.
pub(crate) fn required_by_pod(spec: &Value, namespace: &str) -> Vec<Identity> {
    let mut required = Vec::new();
    let mut require = |kind: &str, namespace: &str, name: &Value| {
        required.extend(name.as_str().map(|name| Identity { kind: Kind::parse(kind), key: Key::new(namespace, name) }));
    };
    let account = spec.get("serviceAccountName").unwrap_or(&spec["serviceAccount"]);
    require("ServiceAccount", namespace, account);
    require("PriorityClass.scheduling.k8s.io", "", &spec["priorityClassName"]);
    require("RuntimeClass.node.k8s.io", "", &spec["runtimeClassName"]);

    let mut unvisited = vec![("", spec)];
    while let Some((field, value)) = unvisited.pop() {
        match value {
            Value::Array(items) => unvisited.extend(items.iter().map(|item| (field, item))),
            Value::Object(fields) if value["optional"] != true => {
                for (_, kind, key) in NESTED_REFERENCES.iter().filter(|(name, ..)| *name == field) {
                    require(kind, namespace, &value[key]);
                }
                unvisited.extend(fields.iter().map(|(field, value)| (field.as_str(), value)));
            }
            _ => {}
        }
    }
    required
}

/// Like [`required_by_pod`], for the Pods that a workload of a built-in kind will create.
pub(crate) fn required_by_workload(workload: &Identity, manifest: &Value) -> Vec<Identity> {
    let spec = match workload.kind.as_str() {
        "Pod" => &manifest["spec"],
        "CronJob.batch" => &manifest["spec"]["jobTemplate"]["spec"]["template"]["spec"],
        _ => &manifest["spec"]["template"]["spec"],
    };
    required_by_pod(spec, workload.key.namespace())
}

/// Whether the status shows Pods that the controller has yet to replace.
///
/// The controller never replaces Pods under `OnDelete` or below a partition. Those Pods do not count, since the wait
/// would never end.
pub(crate) fn shows_old_pods(kind: &Kind, workload: &Value) -> bool {
    let (status, strategy) = (&workload["status"], &workload["spec"]["updateStrategy"]);
    let [all, updated] = pod_counters(kind.name()).map(|field| status[field].as_i64().unwrap_or(0));
    let updated = if is_stale(workload, status) { 0 } else { updated };
    let never_replaced = strategy["rollingUpdate"]["partition"].as_i64().unwrap_or(0);
    strategy["type"] != "OnDelete" && all.saturating_sub(never_replaced) > updated
}

/// The Pods of one namespace that have not ended, without their specs.
#[derive(Debug, Default)]
pub(crate) struct Pods {
    pods: Vec<Metadata>,
    /// For each object that a Pod requires, the index of the first such Pod.
    users: BTreeMap<Identity, usize>,
}

impl Pods {
    pub fn add(&mut self, pod: Metadata, spec: &Value, now: Timestamp) {
        let deadline = pod.rest().deletion_timestamp.and_then(|time| time.parse::<Timestamp>().ok());
        if deadline.is_some_and(|deadline| now.duration_since(deadline) > TERMINATION_SLACK) {
            return;
        }
        for object in required_by_pod(spec, pod.namespace()) {
            self.users.entry(object).or_insert(self.pods.len());
        }
        self.pods.push(pod);
    }

    /// The name of a Pod that requires the object.
    pub fn user_of(&self, object: &Identity) -> Option<&str> {
        self.users.get(object).map(|index| self.pods[*index].name())
    }

    pub fn of_workload(&self, workload: &Identity, uid: &str) -> impl Iterator<Item = &Metadata> {
        self.pods.iter().filter(move |pod| is_pod_of(pod, &workload.kind, workload.key.name(), uid))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_requires_what_it_names_unless_that_is_optional() {
        let spec = json!({
            "serviceAccountName": "account", "priorityClassName": "high", "imagePullSecrets": [{"name": "pull"}],
            "initContainers": [{"name": "init", "envFrom": [{"secretRef": {"name": "env"}}]}],
            "containers": [{"name": "app", "env": [
                {"name": "A", "valueFrom": {"configMapKeyRef": {"name": "key", "key": "a"}}},
                {"name": "B", "valueFrom": {"secretKeyRef": {"name": "spare", "key": "b", "optional": true}}},
            ]}],
            "volumes": [
                {"name": "a", "secret": {"secretName": "volume"}},
                {"name": "b", "projected": {"sources": [{"configMap": {"name": "part"}}, {"secret": {"name": "part"}}]}},
                {"name": "c", "persistentVolumeClaim": {"claimName": "data"}},
                {"name": "d", "csi": {"nodePublishSecretRef": {"name": "csi"}}},
            ],
        });
        let mut required: Vec<_> = required_by_pod(&spec, "ns").iter().map(ToString::to_string).collect();
        required.sort();
        let expected = "ConfigMap ns/key, ConfigMap ns/part, PersistentVolumeClaim ns/data, PriorityClass high, \
            Secret ns/csi, Secret ns/env, Secret ns/part, Secret ns/volume, ServiceAccount ns/account";
        assert_eq!(required.join(", "), expected);
    }

    #[test]
    fn only_pods_that_the_controller_will_replace_are_old() {
        let status = |observed, all, updated| json!({"observedGeneration": observed, "replicas": all, "updatedReplicas": updated});
        let daemons = json!({"observedGeneration": 2, "currentNumberScheduled": 3, "updatedNumberScheduled": 2});
        let cases = [
            ("Deployment.apps", json!(null), json!(null), false),
            ("Deployment.apps", json!(null), status(1, 2, 2), true),
            ("Deployment.apps", json!(null), status(1, 0, 0), false),
            ("Deployment.apps", json!(null), status(2, 3, 2), true),
            ("Deployment.apps", json!(null), status(2, 2, 2), false),
            ("StatefulSet.apps", json!({"type": "OnDelete"}), status(2, 3, 0), false),
            ("StatefulSet.apps", json!({"rollingUpdate": {"partition": 2}}), status(2, 3, 0), true),
            ("StatefulSet.apps", json!({"rollingUpdate": {"partition": 2}}), status(2, 3, 1), false),
            ("DaemonSet.apps", json!(null), daemons, true),
        ];
        for (kind, strategy, status, expected) in cases {
            let workload =
                json!({"metadata": {"generation": 2}, "spec": {"updateStrategy": strategy}, "status": status});
            assert_eq!(shows_old_pods(&Kind::parse(kind), &workload), expected, "{workload}");
        }
    }

    #[test]
    fn a_pod_that_is_long_past_its_grace_period_uses_nothing() {
        let account = Identity { kind: Kind::parse("ServiceAccount"), key: Key::new("ns", "account") };
        for (now, expected) in [("2026-01-01T00:00:59Z", Some("web")), ("2026-01-01T00:01:01Z", None)] {
            let pod =
                json!({"metadata": {"namespace": "ns", "name": "web", "deletionTimestamp": "2026-01-01T00:00:00Z"}});
            let mut pods = Pods::default();
            pods.add(
                Metadata::decode(&pod.to_string()).unwrap(),
                &json!({"serviceAccountName": "account"}),
                now.parse().unwrap(),
            );
            assert_eq!(pods.user_of(&account), expected);
        }
    }
}

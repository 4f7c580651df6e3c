//! The same members and Works, in Fleetcast's API and in Karmada's.

use fleetcast_actors::{api, sandbox::Access};
use serde_json::{Value, json};

use crate::{Outcome, stand_in};

pub const NAMESPACE: &str = "bench";
/// In a WorkSet, the namespace of a member that shares its server.
pub const OWN_NAMESPACE: &str = "${{ cluster.name }}";

/// The resources that Karmada's manager always watches, whichever controllers it runs: group, kind, version and scope.
const KARMADA_KINDS: [[&str; 4]; 10] = [
    ["cluster", "Cluster", "v1alpha1", "Cluster"],
    ["work", "Work", "v1alpha1", "Namespaced"],
    ["work", "ResourceBinding", "v1alpha2", "Namespaced"],
    ["work", "ClusterResourceBinding", "v1alpha2", "Cluster"],
    ["policy", "PropagationPolicy", "v1alpha1", "Namespaced"],
    ["policy", "ClusterPropagationPolicy", "v1alpha1", "Cluster"],
    ["policy", "OverridePolicy", "v1alpha1", "Namespaced"],
    ["policy", "ClusterOverridePolicy", "v1alpha1", "Cluster"],
    ["config", "ResourceInterpreterCustomization", "v1alpha1", "Cluster"],
    ["config", "ResourceInterpreterWebhookConfiguration", "v1alpha1", "Cluster"],
];

pub fn object(api_version: &str, kind: &str, namespace: Option<&str>, name: &str, mut fields: Value) -> Value {
    (fields["apiVersion"], fields["kind"]) = (json!(api_version), json!(kind));
    fields["metadata"]["name"] = json!(name);
    if let Some(namespace) = namespace {
        fields["metadata"]["namespace"] = json!(namespace);
    }
    fields
}

pub fn namespace(name: &str) -> Value {
    object("v1", "Namespace", None, name, json!({}))
}

pub fn pod_spec(container: &str) -> Value {
    json!({"containers": [{
        "name": container, "image": "example.com/team/app:1.2.3", "ports": [{"name": "http", "containerPort": 8080}],
        "env": [{"name": "LOG_LEVEL", "value": "info"}, {"name": "REGION", "value": "east"}],
        "resources": {"requests": {"cpu": "100m", "memory": "64Mi"}, "limits": {"memory": "128Mi"}},
        "readinessProbe": {"httpGet": {"path": "/readyz", "port": "http"}},
    }]})
}

/// A Deployment with one container and two labels, about 2.5 KB as served. The container is named after the Deployment,
/// so that no two Deployments have the same `managedFields`.
pub fn deployment(namespace: &str, name: &str) -> Value {
    let labels = json!({"app": name, "tier": "backend"});
    let spec = json!({"replicas": 1, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod_spec(name)}});
    object("apps/v1", "Deployment", Some(namespace), name, json!({"metadata": {"labels": labels}, "spec": spec}))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Native,
    Karmada,
}

impl Dialect {
    pub fn crds(self) -> Vec<Value> {
        match self {
            Self::Native => api::crds().iter().map(|crd| json!(crd)).collect(),
            Self::Karmada => {
                KARMADA_KINDS.map(|[group, kind, version, scope]| stand_in::crd(group, kind, version, scope)).into()
            }
        }
    }

    /// The objects that register a member. If the member is limited to one namespace, `only` is that namespace.
    pub fn member(self, name: &str, access: &Access, only: Option<&str>) -> Outcome<Vec<Value>> {
        let secret = |name: &str, fields| object("v1", "Secret", Some(NAMESPACE), name, fields);
        if self == Self::Native {
            let spec = json!({"spec": {"secretRef": {"name": name}, "namespaces": only.as_slice()}});
            let member = object("fleetcast.io/v1alpha1", "MemberCluster", Some(NAMESPACE), name, spec);
            return Ok(vec![secret(name, json!({"stringData": {"kubeconfig": access.yaml()?}})), member]);
        }
        let (kubeconfig, token) = (json!(access.kubeconfig()), format!("{name}-token"));
        let ready = json!({"type": "Ready", "status": "True", "reason": "ClusterReady", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        let cluster = json!({
            "spec": {"syncMode": "Push", "apiEndpoint": access.url(), "secretRef": {"namespace": NAMESPACE, "name": token}},
            "status": {"conditions": [ready]},
        });
        Ok(vec![
            namespace(&format!("karmada-es-{name}")),
            secret(
                &token,
                json!({
                    "data": {"caBundle": kubeconfig["clusters"][0]["cluster"]["certificate-authority-data"]},
                    "stringData": {"token": kubeconfig["users"][0]["user"]["token"]},
                }),
            ),
            object("cluster.karmada.io/v1alpha1", "Cluster", None, name, cluster),
        ])
    }

    /// A Karmada Work has the shape that Karmada's binding controller and webhook give it, with the finalizer already
    /// set.
    pub fn work(self, member: &str, name: &str, mut manifests: Vec<Value>) -> Value {
        if self == Self::Native {
            return object(
                "fleetcast.io/v1alpha1",
                "Work",
                Some(NAMESPACE),
                name,
                json!({"spec": {"cluster": member, "manifests": manifests}}),
            );
        }
        let (namespace, binding) = (format!("karmada-es-{member}"), "resourcebinding.karmada.io/permanent-id");
        for manifest in &mut manifests {
            manifest["metadata"]["labels"]["karmada.io/managed"] = json!("true");
            manifest["metadata"]["labels"][binding] = json!(name);
            manifest["metadata"]["annotations"] = json!({
                "work.karmada.io/name": name, "work.karmada.io/namespace": namespace, "resourcetemplate.karmada.io/generation": "1",
            });
        }
        let metadata = json!({"finalizers": ["karmada.io/execution-controller"], "labels": {binding: name}});
        let fields = json!({"metadata": metadata, "spec": {"workload": {"manifests": manifests}}});
        object("work.karmada.io/v1alpha1", "Work", Some(&namespace), name, fields)
    }

    /// The status entry of a Work's first manifest. `None` until the Work is applied and has that entry.
    pub fn entry(self, status: &Value) -> Option<&Value> {
        let mut conditions = status["conditions"].as_array()?.iter();
        conditions.find(|condition| condition["type"] == "Applied" && condition["status"] == "True")?;
        status[if self == Self::Native { "manifests" } else { "manifestStatuses" }].get(0)
    }
}

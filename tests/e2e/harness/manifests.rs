//! Small manifests. They have no namespace, so their objects are created in the test's namespace.

use serde_json::{Value, json};

/// Just enough to find an object.
pub fn reference(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}})
}

/// `object` with `patch` merged in, as a JSON merge patch does it.
pub fn merged(mut object: Value, patch: Value) -> Value {
    let Value::Object(fields) = patch else { return patch };
    if !object.is_object() {
        object = json!({});
    }
    for (name, value) in fields {
        let old = object.as_object_mut().and_then(|object| object.remove(&name));
        if !value.is_null() {
            object[name] = merged(old.unwrap_or_default(), value);
        }
    }
    object
}

pub fn annotated(object: Value, key: &str, value: &str) -> Value {
    merged(object, json!({"metadata": {"annotations": {key: value}}}))
}

pub fn config_map(name: &str, data: Value) -> Value {
    merged(reference("v1", "ConfigMap", name), json!({"data": data}))
}

pub fn secret(name: &str, string_data: Value) -> Value {
    merged(reference("v1", "Secret", name), json!({"stringData": string_data}))
}

pub fn service(name: &str) -> Value {
    let spec = json!({"selector": {"app": name}, "ports": [{"name": "http", "port": 80}]});
    merged(reference("v1", "Service", name), json!({"spec": spec}))
}

pub fn volume_claim(name: &str) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    merged(reference("v1", "PersistentVolumeClaim", name), json!({"spec": spec}))
}

pub fn deployment(name: &str, replicas: u32) -> Value {
    merged(workload("Deployment", name), json!({"spec": {"replicas": replicas}}))
}

/// A Deployment, StatefulSet, ReplicaSet or DaemonSet that names no replica count.
pub fn workload(kind: &str, name: &str) -> Value {
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": pod_template(name)});
    merged(reference("apps/v1", kind, name), json!({"spec": spec}))
}

/// `workload` with another image for its container.
pub fn running_image(mut workload: Value, image: &str) -> Value {
    workload["spec"]["template"]["spec"]["containers"][0]["image"] = json!(image);
    workload
}

pub fn image_of(workload: &Value) -> &Value {
    &workload["spec"]["template"]["spec"]["containers"][0]["image"]
}

/// An autoscaler for the Deployment of this name.
pub fn autoscaler_for(name: &str) -> Value {
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
    json!({
        "apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": name},
        "spec": {"scaleTargetRef": target, "maxReplicas": 10},
    })
}

pub fn job(name: &str) -> Value {
    let template = merged(pod_template(name), json!({"spec": {"restartPolicy": "Never"}}));
    merged(reference("batch/v1", "Job", name), json!({"spec": {"template": template}}))
}

pub fn pod(name: &str) -> Value {
    merged(reference("v1", "Pod", name), pod_template(name))
}

fn pod_template(app: &str) -> Value {
    json!({"metadata": {"labels": {"app": app}}, "spec": {"containers": [{"name": "app", "image": "app:1"}]}})
}

/// Defines the namespaced kind `Widget` at `v1`, which takes any field and has a status subresource.
pub fn widget_crd(group: &str) -> Value {
    let spec = json!({
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [{
            "name": "v1", "served": true, "storage": true, "subresources": {"status": {}},
            "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
        }],
    });
    let crd = reference("apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("widgets.{group}"));
    merged(crd, json!({"spec": spec}))
}

pub fn widget(group: &str, name: &str, spec: Value) -> Value {
    merged(reference(&format!("{group}/v1"), "Widget", name), json!({"spec": spec}))
}

/// A reference to a Role, a ClusterRole or a binding.
pub fn rbac(kind: &str, name: &str) -> Value {
    reference("rbac.authorization.k8s.io/v1", kind, name)
}

/// A RoleBinding or ClusterRoleBinding that gives `role` to one subject.
pub fn role_binding(kind: &str, name: &str, role: &Value, subject: Value) -> Value {
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": role["kind"], "name": role["metadata"]["name"]});
    merged(rbac(kind, name), json!({"roleRef": role, "subjects": [subject]}))
}

/// A reference to a Work.
pub fn work(name: &str) -> Value {
    reference("fleetcast.io/v1alpha1", "Work", name)
}

/// A reference to a WorkSet.
pub fn work_set(name: &str) -> Value {
    reference("fleetcast.io/v1alpha1", "WorkSet", name)
}

/// A reference to a MemberCluster.
pub fn member_cluster(name: &str) -> Value {
    reference("fleetcast.io/v1alpha1", "MemberCluster", name)
}

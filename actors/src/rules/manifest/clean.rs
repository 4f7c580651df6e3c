//! Removes from a manifest what its author did not mean to declare, such as the fields that an export includes.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

use crate::{
    api::annotations,
    object::{
        identity::Kind,
        metadata::LAST_APPLIED,
        pointer::{self, drop_nulls, remove, unannotate},
    },
};

/// This includes owner references. Their UIDs come from another cluster, so the garbage collector would delete the
/// object.
const SET_BY_SERVER: [&str; 9] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
    "ownerReferences",
];

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the Secret's {field} must map each key to a string, and {key:?} does not; quote its value")]
pub(crate) struct SecretError {
    field: &'static str,
    key: String,
}

/// Whether the manifest was exported from a cluster, and so also has the values that the cluster allocated.
pub(crate) fn is_export(manifest: &Value) -> bool {
    ["uid", "resourceVersion"]
        .iter()
        .any(|field| manifest["metadata"][field].as_str().is_some_and(|text| !text.is_empty()))
}

/// Removes the fields that no manifest can declare.
///
/// The manifest's hash is taken of the result. So for any manifest that an earlier release could have applied, the
/// result must never change.
pub(crate) fn strip(manifest: &mut Value, suspend_key: &str) {
    remove(manifest, "/status");
    if let Some(metadata) = manifest.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|field, _| !SET_BY_SERVER.contains(&field.as_str()) && field != "namespace");
    }
    let marks = [annotations::OWNER, annotations::SEAL, annotations::HASH, annotations::RETAINED_FROM];
    for key in marks.into_iter().chain([LAST_APPLIED, annotations::RESUME, annotations::RESUME_TEMPLATE, suspend_key]) {
        unannotate(manifest, key);
    }
    if manifest.pointer("/metadata/annotations").is_some_and(pointer::is_empty) {
        remove(manifest, "/metadata/annotations");
    }
}

/// Removes nulls, placeholders and allocated values, and turns write-only fields into what is stored.
pub(crate) fn normalize(manifest: &mut Value, kind: &Kind, exported: bool) -> Result<(), SecretError> {
    match manifest.get_mut("metadata") {
        // In a custom object a null can be data, as in a chart's values.
        Some(metadata) if kind.is_custom() => drop_nulls(metadata),
        _ => drop_nulls(manifest),
    }
    unannotate(manifest, annotations::DECLARED_FIELDS);
    unannotate(manifest, annotations::KEPT_FIELDS);
    unannotate(manifest, annotations::UNKNOWN_FIELDS);
    // An export of a running Job can have it.
    if let Some(finalizers) = manifest.pointer_mut("/metadata/finalizers").and_then(Value::as_array_mut) {
        finalizers.retain(|finalizer| finalizer != crate::api::RUN_FINALIZER);
    }
    match kind.as_str() {
        "Secret" => normalize_secret(manifest, exported)?,
        "Service" => normalize_service(manifest, exported),
        "Job.batch" if exported && manifest["spec"]["manualSelector"] != true => normalize_job(manifest),
        "PersistentVolumeClaim" => normalize_volume_claim(manifest),
        "Pod" if exported => {
            remove(manifest, "/spec/nodeName");
        }
        "Deployment.apps" => {
            unannotate(manifest, "deployment.kubernetes.io/revision");
        }
        "DaemonSet.apps" => {
            unannotate(manifest, "deprecated.daemonset.template.generation");
        }
        "ClusterRole.rbac.authorization.k8s.io" if manifest.get("aggregationRule").is_some() => {
            remove(manifest, "/rules");
        }
        "APIService.apiregistration.k8s.io" => drop_ca_placeholder(manifest, "/spec/caBundle"),
        "CustomResourceDefinition.apiextensions.k8s.io" => {
            drop_ca_placeholder(manifest, "/spec/conversion/webhook/clientConfig/caBundle");
        }
        _ if kind.group() == "admissionregistration.k8s.io" => {
            for webhook in manifest.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten() {
                drop_ca_placeholder(webhook, "/clientConfig/caBundle");
            }
        }
        _ => {}
    }
    Ok(())
}

fn remove_if(object: &mut Value, pointer: &str, condition: impl Fn(&Value) -> bool) {
    if object.pointer(pointer).is_some_and(condition) {
        remove(object, pointer);
    }
}

/// Generators write an empty string or an encoded newline where an injector will put the CA.
fn drop_ca_placeholder(object: &mut Value, pointer: &str) {
    remove_if(object, pointer, |bundle| bundle == "" || bundle == "Cg==");
}

fn normalize_secret(manifest: &mut Value, exported: bool) -> Result<(), SecretError> {
    // Check the types here, because the server's error would quote the values.
    for field in ["data", "stringData"] {
        let key = match &manifest[field] {
            Value::Null => None,
            Value::Object(map) => map.iter().find(|(_, value)| !value.is_string()).map(|(key, _)| key.as_str()),
            _ => Some(field),
        };
        if let Some(key) = key {
            return Err(SecretError { field, key: key.chars().take(253).collect() });
        }
    }
    // Move `stringData` into `data`. The server never returns `stringData`, so neither drift nor a removed key would be
    // noticed.
    if let Some(Value::Object(strings)) = remove(manifest, "/stringData") {
        for (key, text) in strings {
            let encoded = STANDARD.encode(text.as_str().unwrap_or_default());
            pointer::set(manifest, &format!("/data/{}", pointer::escape(&key)), encoded.into());
        }
    }
    if exported && manifest["type"] == "kubernetes.io/service-account-token" {
        remove(manifest, "/data");
        unannotate(manifest, "kubernetes.io/service-account.uid");
    }
    Ok(())
}

fn normalize_service(manifest: &mut Value, exported: bool) {
    remove_if(manifest, "/spec/clusterIP", |address| address == "");
    if exported && manifest["spec"]["clusterIP"] != "None" {
        for field in ["/spec/clusterIP", "/spec/clusterIPs", "/spec/healthCheckNodePort"] {
            remove(manifest, field);
        }
    }
    for port in manifest.pointer_mut("/spec/ports").and_then(Value::as_array_mut).into_iter().flatten() {
        remove_if(port, "/nodePort", |number| number == 0);
    }
}

fn normalize_job(manifest: &mut Value) {
    remove(manifest, "/spec/selector");
    for labels in ["/metadata/labels", "/spec/template/metadata/labels"] {
        for label in
            ["controller-uid", "batch.kubernetes.io~1controller-uid", "job-name", "batch.kubernetes.io~1job-name"]
        {
            remove(manifest, &format!("{labels}/{label}"));
        }
    }
}

fn normalize_volume_claim(manifest: &mut Value) {
    let bound_by_controller = unannotate(manifest, "pv.kubernetes.io/bound-by-controller").is_some();
    remove_if(manifest, "/spec/volumeName", |name| bound_by_controller || name == "");
    unannotate(manifest, "pv.kubernetes.io/bind-completed");
    unannotate(manifest, "volume.kubernetes.io/selected-node");
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn placeholders_and_allocations_go_and_meaningful_empties_stay() {
        let policy = json!({"spec": {"podSelector": {}, "ingress": []}});
        let pinned = json!({"spec": {"clusterIP": "10.0.0.9"}});
        let cases = [
            ("NetworkPolicy.networking.k8s.io", false, policy.clone(), policy),
            ("Deployment.apps", false, json!({"spec": {"replicas": null}}), json!({"spec": {}})),
            (
                "Chart.example.com",
                false,
                json!({"metadata": {"labels": null}, "x": null}),
                json!({"metadata": {}, "x": null}),
            ),
            ("Service", false, pinned.clone(), pinned.clone()),
            ("Service", true, pinned, json!({"spec": {}})),
            ("Service", true, json!({"spec": {"clusterIP": "None"}}), json!({"spec": {"clusterIP": "None"}})),
            ("Job.batch", true, json!({"spec": {"selector": {}}}), json!({"spec": {}})),
            (
                "ClusterRole.rbac.authorization.k8s.io",
                false,
                json!({"aggregationRule": {}, "rules": []}),
                json!({"aggregationRule": {}}),
            ),
            ("ClusterRole.rbac.authorization.k8s.io", false, json!({"rules": []}), json!({"rules": []})),
            ("APIService.apiregistration.k8s.io", false, json!({"spec": {"caBundle": "Cg=="}}), json!({"spec": {}})),
            ("Secret", false, json!({"data": {"a": "eA=="}, "stringData": {"a": "y"}}), json!({"data": {"a": "eQ=="}})),
        ];
        for (kind, exported, mut manifest, expected) in cases {
            normalize(&mut manifest, &Kind::parse(kind), exported).unwrap();
            assert_eq!(manifest, expected, "{kind}");
        }
    }

    #[test]
    fn a_malformed_secret_is_named_by_its_key_alone() {
        let error = normalize(&mut json!({"stringData": {"pin": 1234}}), &Kind::parse("Secret"), false).unwrap_err();
        assert!(error.to_string().contains("\"pin\"") && !error.to_string().contains("1234"));
    }
}

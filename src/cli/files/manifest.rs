//! From documents to the objects in them.

use std::collections::HashSet;

use serde_json::Value;

use super::error::{Error, Fault, Origin};
use super::text::Document;

/// The Helm hooks that run at some time other than an install or upgrade.
const UNDELIVERED_HOOKS: &str = "test test-success test-failure pre-delete post-delete pre-rollback post-rollback";

/// The built-in kinds that have no namespace. This only keeps them out of a notice: each member decides for itself.
const CLUSTER_KINDS: &str = "APIService CSIDriver CSINode CertificateSigningRequest ClusterRole ClusterRoleBinding \
    ClusterTrustBundle CustomResourceDefinition DeviceClass FlowSchema IPAddress IngressClass MutatingAdmissionPolicy \
    MutatingAdmissionPolicyBinding MutatingWebhookConfiguration Namespace Node PersistentVolume PriorityClass \
    PriorityLevelConfiguration ResourceSlice RuntimeClass ServiceCIDR StorageClass ValidatingAdmissionPolicy \
    ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration VolumeAttachment VolumeAttributesClass";

/// An object that has an apiVersion, a kind and a name.
#[derive(Debug)]
pub struct Manifest {
    pub value: Value,
    pub origin: Origin,
}

impl Manifest {
    pub fn kind(&self) -> &str {
        self.text("/kind")
    }

    pub fn group(&self) -> &str {
        self.text("/apiVersion").split_once('/').map_or("", |(group, _)| group)
    }

    pub fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    pub fn namespace(&self) -> Option<&str> {
        Some(self.text("/metadata/namespace")).filter(|namespace| !namespace.is_empty())
    }

    /// Such as `Deployment/web`.
    pub fn title(&self) -> String {
        format!("{}/{}", self.kind(), self.name())
    }

    /// Its Helm hooks, if none of them is part of an install or upgrade.
    pub fn undelivered_hooks(&self) -> Option<&str> {
        let hooks = self.text("/metadata/annotations/helm.sh~1hook");
        let is_undelivered = |hook: &str| UNDELIVERED_HOOKS.split(' ').any(|name| name.eq_ignore_ascii_case(hook));
        hooks.split(',').map(str::trim).all(is_undelivered).then_some(hooks)
    }

    fn text(&self, pointer: &str) -> &str {
        self.value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }
}

/// The manifests that name no namespace, less those whose kind is known to have none.
pub fn without_namespace(manifests: &[Manifest]) -> Vec<&Manifest> {
    let defined = manifests.iter().filter(|manifest| manifest.text("/spec/scope") == "Cluster");
    let cluster_kinds: HashSet<&str> =
        defined.map(|definition| definition.text("/spec/names/kind")).chain(CLUSTER_KINDS.split(' ')).collect();
    let lands_in_default =
        |manifest: &&Manifest| manifest.namespace().is_none() && !cluster_kinds.contains(manifest.kind());
    manifests.iter().filter(lands_in_default).collect()
}

/// Adds the object in `document` to `found`, or the objects, if it is a list.
pub fn collect(document: Document, found: &mut Vec<Manifest>) -> Result<(), Error> {
    let Document { mut value, origin, item_origins } = document;
    if value.is_null() {
        return Ok(());
    }
    let kind = value["kind"].as_str().unwrap_or_default().to_owned();
    let item_kind = kind.strip_suffix("List");
    let items = match value.get_mut("items") {
        Some(Value::Array(items)) if item_kind.is_some() => std::mem::take(items),
        Some(Value::Null) if item_kind.is_some() => Vec::new(),
        _ => {
            check(&value).map_err(|fault| origin.error(fault))?;
            found.push(Manifest { value, origin });
            return Ok(());
        }
    };
    let mut item_origins = item_origins.into_iter();
    for mut item in items {
        // The API server leaves the type out of the items of a typed list.
        if let Value::Object(fields) = &mut item
            && !fields.contains_key("kind")
            && !fields.contains_key("apiVersion")
        {
            fields.insert("kind".to_owned(), item_kind.into());
            fields.insert("apiVersion".to_owned(), value["apiVersion"].clone());
        }
        let origin = item_origins.next().unwrap_or_else(|| origin.clone());
        collect(Document { value: item, origin, item_origins: Vec::new() }, found)?;
    }
    Ok(())
}

fn check(object: &Value) -> Result<(), Fault> {
    if !object.is_object() {
        return Err(Fault::NotAnObject(describe(object)));
    }
    if object["apiVersion"].as_str().is_some_and(|version| version.starts_with("kustomize.config.k8s.io/")) {
        return Err(Fault::Kustomization);
    }
    require("kind", &object["kind"], |character| character.is_ascii_alphanumeric() || character == '-')?;
    require("apiVersion", &object["apiVersion"], |character| character.is_ascii_graphic())?;
    let metadata = &object["metadata"];
    mapping("metadata", metadata)?;
    if metadata["name"].is_null() && metadata["generateName"].is_string() {
        return Err(Fault::GenerateName);
    }
    // Each kind has its own rule for names, which the member applies. No kind allows these.
    require("metadata.name", &metadata["name"], |character| !character.is_control() && !"/%".contains(character))?;
    text("metadata.namespace", &metadata["namespace"])?;
    for (field, entries) in
        [("metadata.labels", &metadata["labels"]), ("metadata.annotations", &metadata["annotations"])]
    {
        mapping(field, entries)?;
        for (key, value) in entries.as_object().into_iter().flatten() {
            text(&format!("{field}[{key:?}]"), value)?;
        }
    }
    Ok(())
}

fn require(field: &'static str, value: &Value, is_legal: fn(char) -> bool) -> Result<(), Fault> {
    text(field, value)?;
    let written = value.as_str().filter(|written| !written.is_empty()).ok_or(Fault::Missing(field))?;
    written
        .chars()
        .find(|character| !is_legal(*character))
        .map_or(Ok(()), |character| Err(Fault::Illegal { field, character }))
}

fn text(field: &str, value: &Value) -> Result<(), Fault> {
    match value {
        Value::Null | Value::String(_) => Ok(()),
        _ => Err(Fault::NotText { field: field.to_owned(), found: describe(value) }),
    }
}

fn mapping(field: &'static str, value: &Value) -> Result<(), Fault> {
    match value {
        Value::Null | Value::Object(_) => Ok(()),
        _ => Err(Fault::NotAMapping { field, found: describe(value) }),
    }
}

fn describe(value: &Value) -> &'static str {
    match value {
        Value::Null => "nothing",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "text",
        Value::Array(_) => "a list",
        Value::Object(_) => "a mapping",
    }
}

//! From documents to the objects in them.

use std::collections::HashSet;

use fleetcast_actors::internal::{Extent, is_hook};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::error::{Error, LineError, Origin};
use super::text::{self, Document};

/// The built-in cluster-scoped kinds. The list only keeps these kinds out of the note about missing namespaces. For
/// delivery, each member's discovery decides the scope.
const CLUSTER_KINDS: &str = "APIService CSIDriver CSINode CertificateSigningRequest ClusterRole ClusterRoleBinding \
    ClusterTrustBundle CustomResourceDefinition DeviceClass FlowSchema IPAddress IngressClass MutatingAdmissionPolicy \
    MutatingAdmissionPolicyBinding MutatingWebhookConfiguration Namespace Node PersistentVolume PriorityClass \
    PriorityLevelConfiguration ResourceSlice RuntimeClass ServiceCIDR StorageClass ValidatingAdmissionPolicy \
    ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration VolumeAttachment VolumeAttributesClass";

/// All that the command reads of an object. The rest stays text, since a decoded value takes many times its size.
const DECODED_FIELDS: [&str; 7] = [
    "/apiVersion",
    "/kind",
    "/metadata/name",
    "/metadata/namespace",
    "/metadata/generateName",
    "/spec/scope",
    "/spec/names/kind",
];

/// An object that has an apiVersion, a kind and a name.
#[derive(Debug)]
pub struct Manifest {
    /// Compact, with sorted keys.
    pub json: Box<RawValue>,
    pub origin: Origin,
    /// The values of the [`DECODED_FIELDS`].
    fields: [String; DECODED_FIELDS.len()],
    annotation_keys: Vec<String>,
    pub is_hook: bool,
}

impl Manifest {
    pub fn new(value: &Value, origin: Origin) -> Result<Self, Error> {
        let json = to_raw_value(value).map_err(|error| origin.error(LineError::Json(error.to_string())))?;
        Extent::of(json.get()).check().map_err(|limit| origin.error(LineError::Oversized(limit)))?;
        let fields =
            DECODED_FIELDS.map(|field| value.pointer(field).and_then(Value::as_str).unwrap_or_default().to_owned());
        let annotations = value["metadata"]["annotations"].as_object().into_iter().flatten();
        let annotation_keys = annotations.map(|(key, _)| key.clone()).collect();
        Ok(Self { json, origin, fields, annotation_keys, is_hook: has_hook_annotation(&value["metadata"]) })
    }

    pub fn value(&self) -> Value {
        serde_json::from_str(self.json.get()).unwrap_or_default()
    }

    /// Whether some `${{ … }}` names one of Fleetcast's variables. Other tools use the same braces.
    pub fn seems_to_use_values(&self) -> bool {
        let mut expressions = self.json.get().split("${{").skip(1).filter_map(|rest| rest.split("}}").next());
        expressions.any(|source| source.contains("values") || source.contains("cluster."))
    }

    pub fn annotation_keys(&self) -> &[String] {
        &self.annotation_keys
    }

    pub fn kind(&self) -> &str {
        self.text("/kind")
    }

    pub fn group(&self) -> &str {
        self.text("/apiVersion").split_once('/').map_or("", |(group, _)| group)
    }

    /// For a hook with no name, its `generateName`.
    pub fn name(&self) -> &str {
        self.text(if self.has_generated_name() { "/metadata/generateName" } else { "/metadata/name" })
    }

    pub fn namespace(&self) -> Option<&str> {
        Some(self.text("/metadata/namespace")).filter(|namespace| !namespace.is_empty())
    }

    /// Such as `Deployment/web`.
    pub fn title(&self) -> String {
        format!("{}/{}", self.kind(), self.name())
    }

    /// Hooks with the same `generateName` are different objects, unless they are the same throughout.
    pub fn has_generated_name(&self) -> bool {
        self.text("/metadata/name").is_empty()
    }

    fn text(&self, pointer: &str) -> &str {
        DECODED_FIELDS.iter().position(|field| *field == pointer).map_or("", |index| &self.fields[index])
    }
}

fn has_hook_annotation(metadata: &Value) -> bool {
    let annotations = metadata["annotations"].as_object().into_iter().flatten();
    is_hook(&annotations.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned()))).collect())
}

/// The manifests that name no namespace, except those of a kind that is known to be cluster-scoped.
pub fn without_namespace(manifests: &[Manifest]) -> Vec<&Manifest> {
    let cluster_scoped_crds = manifests.iter().filter(|manifest| manifest.text("/spec/scope") == "Cluster");
    let cluster_kinds: HashSet<&str> = cluster_scoped_crds
        .map(|definition| definition.text("/spec/names/kind"))
        .chain(CLUSTER_KINDS.split(' '))
        .collect();
    let lacks_namespace =
        |manifest: &&Manifest| manifest.namespace().is_none() && !cluster_kinds.contains(manifest.kind());
    manifests.iter().filter(lacks_namespace).collect()
}

/// Adds the object in `document` to `found`. If the document is a list, adds its items.
pub fn collect(document: Document, found: &mut Vec<Manifest>) -> Result<(), Error> {
    let Document { mut value, origin, items } = document;
    if value.is_null() {
        return Ok(());
    }
    let kind = value["kind"].as_str().unwrap_or_default().to_owned();
    let item_kind = kind.strip_suffix("List");
    let decoded_items = match value.get_mut("items") {
        Some(Value::Array(decoded)) if item_kind.is_some() => std::mem::take(decoded),
        Some(Value::Null) if item_kind.is_some() => Vec::new(),
        _ => {
            check(&value).map_err(|cause| origin.error(cause))?;
            let value = Document { value, origin: origin.clone(), items }.into_value()?;
            found.push(Manifest::new(&value, origin)?);
            return Ok(());
        }
    };
    let decoded_items = decoded_items.into_iter().map(|item| Ok((item, origin.clone())));
    for item in items.into_iter().map(|(origin, json)| Ok((text::decode(&json, &origin)?, origin))).chain(decoded_items)
    {
        let (mut item, origin) = item?;
        // The API server leaves the type out of the items of a typed list.
        if let Value::Object(fields) = &mut item
            && !fields.contains_key("kind")
            && !fields.contains_key("apiVersion")
        {
            fields.insert("kind".to_owned(), item_kind.into());
            fields.insert("apiVersion".to_owned(), value["apiVersion"].clone());
        }
        collect(Document { value: item, origin, items: Vec::new() }, found)?;
    }
    Ok(())
}

fn check(object: &Value) -> Result<(), LineError> {
    if !object.is_object() {
        return Err(LineError::NotAnObject(describe(object)));
    }
    if object["apiVersion"].as_str().is_some_and(|version| version.starts_with("kustomize.config.k8s.io/")) {
        return Err(LineError::Kustomization);
    }
    check_required("kind", &object["kind"], |character| character.is_ascii_alphanumeric() || character == '-')?;
    check_required("apiVersion", &object["apiVersion"], |character| character.is_ascii_graphic())?;
    let metadata = &object["metadata"];
    check_mapping("metadata", metadata)?;
    let (field, name) = match (&metadata["name"], &metadata["generateName"]) {
        (Value::Null, prefix @ Value::String(_)) => ("metadata.generateName", prefix),
        (name, _) => ("metadata.name", name),
    };
    // Each kind has its own rule for names, which the member applies. No kind allows these characters.
    if !has_expression(name) {
        check_required(field, name, |character| !character.is_control() && !"/%".contains(character))?;
    }
    check_text("metadata.namespace", &metadata["namespace"])?;
    for (field, entries) in
        [("metadata.labels", &metadata["labels"]), ("metadata.annotations", &metadata["annotations"])]
    {
        if !has_expression(entries) {
            check_mapping(field, entries)?;
        }
        for (key, value) in entries.as_object().into_iter().flatten() {
            check_text(&format!("{field}[{key:?}]"), value)?;
        }
    }
    if metadata["name"].is_null() && !has_hook_annotation(metadata) {
        return Err(LineError::GenerateName);
    }
    Ok(())
}

/// The manager checks what such a field comes to.
fn has_expression(value: &Value) -> bool {
    value.as_str().is_some_and(|text| text.contains("${{") && !text.contains(char::is_control))
}

fn check_required(field: &'static str, value: &Value, is_legal: fn(char) -> bool) -> Result<(), LineError> {
    check_text(field, value)?;
    let written = value.as_str().filter(|written| !written.is_empty()).ok_or(LineError::Missing(field))?;
    match written.chars().find(|character| !is_legal(*character)) {
        Some(character) => Err(LineError::Illegal { field, character }),
        None => Ok(()),
    }
}

fn check_text(field: &str, value: &Value) -> Result<(), LineError> {
    match value {
        Value::Null | Value::String(_) => Ok(()),
        _ => Err(LineError::NotText { field: field.to_owned(), found: describe(value) }),
    }
}

fn check_mapping(field: &'static str, value: &Value) -> Result<(), LineError> {
    match value {
        Value::Null | Value::Object(_) => Ok(()),
        _ => Err(LineError::NotAMapping { field, found: describe(value) }),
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

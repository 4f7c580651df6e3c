//! A manifest as the hub holds it: its JSON text, and the few decoded fields that identify its object.

pub(crate) mod clean;
pub(crate) mod content;
pub(crate) mod desired;
mod merge;
pub(crate) mod options;
pub(crate) mod overrides;
pub(crate) mod render;
pub(crate) mod retained;
mod template_cache;
mod text;
pub(crate) mod timing;

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use self::{
    content::{ContentSource, Pins, WrittenManifests},
    render::{Rendered, render},
    text::Text,
    timing::{Timing, is_hook},
};
use super::prune::disposal::OnDeleteRequests;
use crate::{
    api::{
        Dependency, OnConflict, OnDelete, OnDrift, WorkTemplate,
        annotations::nearest_to_unknown,
        names::{is_dns_label, is_dns_subdomain},
    },
    object::{
        extent::{Oversized, check_extent},
        identity::{Identity, Key, Kind},
    },
};

#[derive(Debug)]
pub(crate) struct Manifest {
    /// `{}` if the manifest is `oversized`, so that nothing decodes it.
    text: Text,
    pub oversized: Option<Oversized>,
    pub kind: Kind,
    pub version: Box<str>,
    /// Empty if the manifest has no namespace.
    pub namespace: Box<str>,
    pub name: Box<str>,
    /// The manifest is a hook with `generateName`, which `name` then holds. See [`Spec::generated_name`].
    pub has_generated_name: bool,
    pub timing: Timing,
    /// Whether the manifest asks for its object to be kept or deleted. This is read during parsing, so that the request
    /// counts even if the manifest is never applied.
    pub on_delete: OnDeleteRequests,
    pub has_unknown_annotation: bool,
    /// Set if the manifest does not identify an object.
    pub invalid: Option<InvalidManifest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum InvalidManifest {
    #[error("the manifest has no kind; add one, such as kind: ConfigMap")]
    Kind,
    #[error("the manifest has no valid apiVersion; add one, such as apiVersion: apps/v1")]
    ApiVersion,
    #[error("the manifest is a list; give each of its items as a manifest of its own")]
    List,
    #[error("the manifest has no metadata.name, which must be a string; only a hook can use generateName")]
    NoName,
    #[error("metadata.name may not be . or .., hold / or % or control characters, or be longer than 253 bytes")]
    Name,
    #[error("metadata.namespace must be a DNS label: at most 63 lower-case letters, digits and dashes")]
    Namespace,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ManifestHead<'a> {
    api_version: Option<&'a RawValue>,
    kind: Option<&'a RawValue>,
    #[serde(borrow)]
    metadata: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MetadataHead<'a> {
    name: Option<&'a RawValue>,
    generate_name: Option<&'a RawValue>,
    namespace: Option<&'a RawValue>,
    #[serde(borrow)]
    annotations: Option<&'a RawValue>,
    #[serde(borrow)]
    labels: Option<&'a RawValue>,
}

/// Decodes labels or annotations. A value that is not a string becomes the empty string.
fn text_map(json: Option<&RawValue>) -> BTreeMap<String, String> {
    let json = json.filter(|json| check_extent(json.get()).is_ok());
    let entries: BTreeMap<String, &RawValue> = decode_or_default(json);
    entries.into_iter().map(|(key, value)| (key, decode_or_default(Some(value)))).collect()
}

fn decode_or_default<'a, T: Deserialize<'a> + Default>(json: Option<&'a RawValue>) -> T {
    json.and_then(|json| serde_json::from_str(json.get()).ok()).unwrap_or_default()
}

impl Manifest {
    pub fn parse(json: &str) -> Arc<Self> {
        Self::parse_into(json, || Text::Whole(json.into()))
    }

    /// Parses what patches or values have made of this manifest.
    pub fn edited(self: &Arc<Self>, json: &str) -> Arc<Self> {
        Self::parse_into(json, || Text::edited(self, json))
    }

    pub fn json(&self) -> Cow<'_, str> {
        self.text.get()
    }

    pub fn json_len(&self) -> usize {
        self.text.len()
    }

    fn parse_into(json: &str, text: impl FnOnce() -> Text) -> Arc<Self> {
        let head: ManifestHead = serde_json::from_str(json).unwrap_or_default();
        let names: MetadataHead = decode_or_default(head.metadata);
        let (annotations, labels) = (text_map(names.annotations), text_map(names.labels));
        let labels = labels.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();

        let has_generated_name = names.name.is_none() && names.generate_name.is_some() && is_hook(&annotations);
        let name = if has_generated_name { names.generate_name } else { names.name };
        let texts = [head.api_version, head.kind, names.namespace, name].map(decode_or_default::<String>);
        let [api_version, kind_name, namespace, name] = texts.each_ref().map(String::as_str);
        // An invalid field is still shown in the status, so its length must be limited.
        let short = |text: &'_ str| text[..text.floor_char_boundary(320)].to_owned();
        let (short_api_version, short_kind) = (short(api_version), short(kind_name).replace('.', "-"));
        let (kind, version) = Kind::of(&short_api_version, &short_kind);
        let invalid = if !is_dns_label(&kind_name.to_ascii_lowercase()) {
            Some(InvalidManifest::Kind)
        } else if !is_dns_label(version) || api_version.contains('/') && !is_dns_subdomain(kind.group()) {
            Some(InvalidManifest::ApiVersion)
        } else if name.is_empty() {
            Some(if kind_name.ends_with("List") { InvalidManifest::List } else { InvalidManifest::NoName })
        } else if name.len() > 253
            || matches!(name, "." | "..")
            || name.contains(|c: char| "/%".contains(c) || c.is_control())
        {
            Some(InvalidManifest::Name)
        } else if !(names.namespace.is_none_or(|json| json.get() == r#""""#) || is_dns_label(namespace)) {
            Some(InvalidManifest::Namespace)
        } else {
            None
        };
        let oversized = check_extent(json).err();
        Arc::new(Self {
            text: if oversized.is_some() { Text::Whole("{}".into()) } else { text() },
            oversized,
            version: version.into(),
            kind,
            namespace: short(namespace).into(),
            name: short(name).into(),
            has_generated_name,
            timing: Timing::read(&annotations),
            on_delete: OnDeleteRequests::read(&annotations, &labels),
            has_unknown_annotation: annotations.keys().any(|key| nearest_to_unknown(key).is_some()),
            invalid,
        })
    }

    /// For a hub that knows no waves and no hooks.
    pub fn ignore_timing(&mut self) {
        self.timing = Timing::default();
        if std::mem::take(&mut self.has_generated_name) {
            self.name = Box::default();
            self.invalid = Some(InvalidManifest::NoName);
        }
    }

    pub fn annotation_keys(&self) -> impl Iterator<Item = String> + use<> {
        let json = self.json();
        let head: ManifestHead = serde_json::from_str(&json).unwrap_or_default();
        text_map(decode_or_default::<MetadataHead>(head.metadata).annotations).into_keys()
    }

    /// Whether this is the manifest of `object`.
    pub fn names(&self, object: &Identity, default_namespace: &str) -> bool {
        self.kind == object.kind
            && self.invalid.is_none()
            && !self.has_generated_name
            && *self.name == *object.key.name()
            && self.key(!object.key.namespace().is_empty(), default_namespace) == object.key
    }

    /// The key of the object on the member. `namespaced` says whether the kind is namespaced.
    pub fn key(&self, namespaced: bool, default_namespace: &str) -> Key {
        Key::new(if namespaced { self.namespace_or(default_namespace) } else { "" }, &self.name)
    }

    pub fn namespace_or<'a>(&'a self, default: &'a str) -> &'a str {
        if self.namespace.is_empty() { default } else { &self.namespace }
    }

    /// If this is an autoscaler, the kind and name of its target.
    pub fn scale_target(&self) -> Option<(String, String)> {
        if !matches!(self.kind.as_str(), "HorizontalPodAutoscaler.autoscaling" | "ScaledObject.keda.sh") {
            return None;
        }
        let manifest: Value = serde_json::from_str(&self.json()).ok()?;
        let target = &manifest["spec"]["scaleTargetRef"];
        Some((target["kind"].as_str().unwrap_or("Deployment").to_owned(), target["name"].as_str()?.to_owned()))
    }
}

/// What a Work asks for, in the same form for every hub.
#[derive(Clone, Debug)]
pub(crate) struct Spec {
    /// The manifests, or why they cannot be read. If they cannot be read, nothing is applied or pruned.
    pub manifests: Result<Vec<Arc<Manifest>>, String>,
    /// The manifests cannot be read, but are known to be those of the Work's last pass. So the Work's record has every
    /// object that they list.
    pub lists_only_recorded: bool,
    pub default_namespace: Cow<'static, str>,
    pub create_namespace: bool,
    pub depends_on: Box<[Dependency]>,
    /// A dependency, a hook, a wave, or a pinned payload or secret value may hold a change.
    pub is_gated: bool,
    pub pins: Pins,
    content_source: Option<Box<ContentSource>>,
    pub values: Option<Box<SpecValues>>,
    pub paused: bool,
    pub on_conflict: OnConflict,
    pub on_drift: OnDrift,
    pub on_delete: OnDelete,
}

/// Values can change a Work's content while its generation stays the same.
#[derive(Clone, Debug)]
pub(crate) struct SpecValues {
    /// Changes with each value that the manifests use.
    pub version: Box<str>,
    /// See [`Substituted::secret_entries`](crate::rules::values::Substituted::secret_entries).
    pub secret_entries: Box<[u64]>,
}

impl Spec {
    /// For a Work whose manifests are all inline, and that has no values.
    pub fn new(template: &WorkTemplate, manifests: Result<Vec<Arc<Manifest>>, String>) -> Self {
        let written = manifests.map(WrittenManifests::inline);
        Self::of_rendered(template, written.and_then(|written| render(template, written, None)))
    }

    /// Takes the settings from `template`, and ignores its manifests.
    pub fn of_rendered(template: &WorkTemplate, mut rendered: Result<Rendered, String>) -> Self {
        let origins = rendered.as_mut().map(|rendered| std::mem::take(&mut rendered.secrets)).unwrap_or_default();
        let values = rendered.as_mut().ok().and_then(|rendered| {
            let version = rendered.used_values.as_ref()?.version().into();
            Some(Box::new(SpecValues { version, secret_entries: std::mem::take(&mut rendered.secret_entries) }))
        });
        let pins = rendered.as_ref().map_or(Pins::None, |rendered| rendered.pins);
        let manifests = rendered.map(|rendered| rendered.manifests);
        let readable = manifests.as_deref().unwrap_or_default();
        let timings = || readable.iter().map(|manifest| manifest.timing).filter(|timing| !timing.never_runs());
        let has_hooks = timings().any(|timing| timing.hook.is_some());
        Self {
            create_namespace: template.create_namespace,
            depends_on: template.depends_on.clone().into(),
            is_gated: !template.depends_on.is_empty()
                || pins != Pins::None
                || timings().any(|timing| timing != Timing::default()),
            pins,
            content_source: has_hooks.then(|| ContentSource::new(template, origins, values.as_deref()).into()),
            values,
            manifests,
            lists_only_recorded: false,
            default_namespace: template.default_namespace.clone().map_or("default".into(), Cow::Owned),
            paused: template.delivery_paused,
            on_conflict: template.on_conflict,
            on_drift: template.on_drift,
            on_delete: template.on_delete,
        }
    }

    /// The spec of a Work whose manifests cannot be read now, and have not changed since its last pass.
    pub fn of_recorded_objects(template: &WorkTemplate, why: &str) -> Self {
        Self { lists_only_recorded: true, ..Self::new(template, Err(why.to_owned())) }
    }

    /// Whether some manifest is a hook that never runs, or has a wave or hook annotation that cannot be read.
    pub fn has_inactive_hooks(&self) -> bool {
        self.readable().iter().any(|manifest| manifest.timing.never_runs() || manifest.timing.invalid.is_some())
    }

    pub fn values_version(&self) -> Option<&str> {
        self.values.as_ref().map(|values| &*values.version)
    }

    pub fn has_delete_hooks(&self) -> bool {
        self.readable().iter().filter_map(|manifest| manifest.timing.hook).any(timing::Hook::runs_on_deletion)
    }

    /// Whether the spec has a manifest for `object`.
    pub fn names(&self, object: &Identity) -> bool {
        self.readable().iter().any(|manifest| manifest.names(object, &self.default_namespace))
    }

    pub fn readable(&self) -> &[Arc<Manifest>] {
        self.manifests.as_deref().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_manifest_that_names_no_object_says_why() {
        let with = |api_version: Value, kind: Value, metadata: Value| {
            Manifest::parse(&json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}).to_string()).invalid
        };
        let named = |metadata| with(json!("v1"), json!("Secret"), metadata);
        assert_eq!(named(json!({"name": "system:x", "namespace": null, "annotations": 3})), None);
        assert_eq!(with(json!("v1"), json!(null), json!({"name": "x"})), Some(InvalidManifest::Kind));
        assert_eq!(with(json!("v1"), json!("A,B"), json!({"name": "x"})), Some(InvalidManifest::Kind));
        assert_eq!(with(json!(1), json!("Secret"), json!({"name": "x"})), Some(InvalidManifest::ApiVersion));
        assert_eq!(with(json!("a/b/c"), json!("Secret"), json!({"name": "x"})), Some(InvalidManifest::ApiVersion));
        assert_eq!(with(json!("v1"), json!("List"), json!(null)), Some(InvalidManifest::List));
        assert_eq!(named(json!({"generateName": "x-"})), Some(InvalidManifest::NoName));
        assert_eq!(named(json!("text")), Some(InvalidManifest::NoName));
        assert_eq!(named(json!({"name": "../x"})), Some(InvalidManifest::Name));
        assert_eq!(named(json!({"name": "x", "namespace": "a/b"})), Some(InvalidManifest::Namespace));
        assert_eq!(named(json!({"name": "x", "namespace": 7})), Some(InvalidManifest::Namespace));
        assert_eq!(Manifest::parse("7").invalid, Some(InvalidManifest::Kind));
    }
}

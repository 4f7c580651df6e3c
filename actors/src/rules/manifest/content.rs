//! Identifies a Work's content, a change of which runs its hooks. The digests are a stored format.
//!
//! Whoever may read the Work can read the digests, and could test guesses of a Secret's values against them. So no digest
//! covers the values of a Secret from a payload. It covers the payload's name, which changes with those values.

use std::sync::{Arc, OnceLock};

use serde_json::{Value, json};

use super::{Manifest, Spec, SpecValues, desired::hash};
use crate::{
    api::WorkTemplate,
    object::{identity::digest, metadata::LAST_APPLIED, pointer},
};

const DIGITS: usize = 16;
/// The API server cuts a `generateName` to this length, and adds five characters.
const MAX_PREFIX_BYTES: usize = 58;

/// What a spec with hooks keeps to identify its content.
#[derive(Clone, Debug)]
pub(super) struct ContentSource {
    /// A digest of where the values of Secrets come from, apart from `inline_secrets`.
    references: String,
    /// The Secrets that stand in the Work itself, as they are written there.
    inline_secrets: Vec<Arc<Manifest>>,
    /// Every manifest is decoded for this, so it is not done on the hub's thread.
    content: OnceLock<Content>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Content {
    /// Covers the manifests without the values of Secrets, in any order.
    pub manifests: String,
    /// Changes whenever the value of a Secret may have changed.
    pub secrets: String,
}

impl ContentSource {
    pub fn new(template: &WorkTemplate, origins: SecretOrigins, values: Option<&SpecValues>) -> Self {
        let patches = Vec::from_iter(template.patches.iter().filter(|patch| patch.target.kind == "Secret"));
        let mut references = vec![json!(origins.payloads), json!(patches)];
        references.extend(values.map(|values| json!(values.version)));
        let references = hash(&references.into());
        Self { references, inline_secrets: origins.inline, content: OnceLock::new() }
    }
}

/// Where a Work's Secrets are written.
#[derive(Clone, Default)]
pub(crate) struct SecretOrigins {
    inline: Vec<Arc<Manifest>>,
    /// The names of the payloads that have a Secret.
    payloads: Vec<String>,
}

/// A Work's manifests as they are written, before any patch.
#[derive(Clone, Default)]
pub(crate) struct WrittenManifests {
    pub all: Vec<Arc<Manifest>>,
    pub secrets: SecretOrigins,
    pub pins: Pins,
}

/// Whether a Work's Secrets on the hub still have the content that its set has pinned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Pins {
    #[default]
    None,
    Current,
    NewSecretValues,
    ReplacedPayload,
}

impl Pins {
    /// Whether the Work's manifests have a change that the set's rollout has not brought to the Work yet.
    pub fn is_ahead_of_rollout(self) -> bool {
        matches!(self, Self::NewSecretValues | Self::ReplacedPayload)
    }
}

impl WrittenManifests {
    pub fn inline(all: Vec<Arc<Manifest>>) -> Self {
        let inline = all.iter().filter(|manifest| manifest.kind.is_secret()).cloned().collect();
        Self { all, secrets: SecretOrigins { inline, payloads: Vec::new() }, pins: Pins::None }
    }

    pub fn add_payload(&mut self, name: &str, manifests: &[Arc<Manifest>]) {
        if manifests.iter().any(|manifest| manifest.kind.is_secret() && !manifest.timing.never_runs()) {
            self.secrets.payloads.push(name.to_owned());
        }
        self.all.extend_from_slice(manifests);
    }
}

impl Spec {
    /// Gives these keys of the Secret `secret` the value `encoded`. The content then differs from any earlier one.
    pub fn replace_secret_values(&mut self, secret: &Arc<Manifest>, keys: &[String], encoded: &Value) {
        let Some(manifest) = self.manifests.iter_mut().flatten().find(|found| Arc::ptr_eq(found, secret)) else {
            return;
        };
        let mut body = decode(manifest);
        for key in keys.iter().map(|key| pointer::escape(key)) {
            pointer::remove(&mut body, &format!("/stringData/{key}"));
            pointer::set(&mut body, &format!("/data/{key}"), encoded.clone());
        }
        *manifest = manifest.edited(&body.to_string());
        if let Some(source) = &mut self.content_source {
            (source.references, source.content) = (String::new(), OnceLock::new());
        }
    }

    /// `None` if the spec has no hook that ever runs.
    pub fn content(&self) -> Option<&Content> {
        let source = self.content_source.as_ref()?;
        Some(source.content.get_or_init(|| {
            let is_delivered = |manifest: &&Arc<Manifest>| !manifest.timing.never_runs();
            let mut manifests: Vec<_> =
                self.readable().iter().filter(is_delivered).map(|manifest| hash_without_values(manifest)).collect();
            manifests.sort_unstable();
            let mut secrets: Vec<_> =
                source.inline_secrets.iter().map(|secret| hash(&without_copy_by_kubectl(secret))).collect();
            secrets.sort_unstable();
            let short = |value: Value| hash(&value)[..DIGITS].to_owned();
            Content {
                manifests: short(json!([self.default_namespace, manifests])),
                secrets: short(json!([source.references, secrets])),
            }
        }))
    }

    /// The name of the object of a hook with `generateName`. It stays the same for as long as the content does, so that a
    /// create can be repeated after a crash.
    pub fn generated_name(&self, hook: &Manifest, owner: &str) -> String {
        let content = self.content().map_or("", |content| &content.manifests);
        let suffix = digest(&format!("{owner}\n{content}\n{}", hash_without_values(hook)));
        format!("{}{}", &hook.name[..hook.name.floor_char_boundary(MAX_PREFIX_BYTES)], &suffix[..5])
    }
}

fn decode(manifest: &Manifest) -> Value {
    serde_json::from_str(&manifest.json()).unwrap_or_default()
}

/// kubectl's copy of a manifest has a Secret's values too, and is no part of any object's content.
fn without_copy_by_kubectl(manifest: &Manifest) -> Value {
    let mut body = decode(manifest);
    if pointer::unannotate(&mut body, LAST_APPLIED).is_some() && pointer::is_empty(&body["metadata"]["annotations"]) {
        pointer::remove(&mut body, "/metadata/annotations");
    }
    body
}

fn hash_without_values(manifest: &Manifest) -> String {
    let mut body = without_copy_by_kubectl(manifest);
    if let Some(fields) = body.as_object_mut().filter(|_| manifest.kind.is_secret()) {
        fields.retain(|field, _| field != "data" && field != "stringData");
    }
    hash(&body)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::manifest::render::render;

    fn object(kind: &str, name: &str, hook: Option<&str>, value: &str) -> Value {
        let metadata = json!({"name": name, "annotations": {"helm.sh/hook": hook}});
        json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, "data": {"a": value}})
    }

    fn content(payload: Option<&str>, manifests: &[&Value]) -> Option<Content> {
        let parsed: Vec<_> = manifests.iter().map(|manifest| Manifest::parse(&format!("{manifest:#}"))).collect();
        let mut written = WrittenManifests::default();
        match payload {
            Some(name) => written.add_payload(name, &parsed),
            None => written = WrittenManifests::inline(parsed),
        }
        let template = WorkTemplate::default();
        Spec::of_rendered(&template, render(&template, written, None)).content().cloned()
    }

    #[test]
    fn content_has_a_fixed_format_that_ignores_order_and_hooks_that_never_run() {
        let (hook, settings) = (object("Pod", "hook", Some("pre-install"), "1"), object("ConfigMap", "a", None, "1"));
        let test = object("Pod", "random-name", Some("test"), "1");
        let expected = Content { manifests: "0de745865bbdfa80".into(), secrets: "63db59fb8434f53a".into() };
        assert_eq!(content(None, &[&hook, &settings]), Some(expected.clone()));
        assert_eq!(content(None, &[&settings, &test, &hook]), Some(expected.clone()));
        assert_eq!(content(Some("without-secrets"), &[&hook, &settings]), Some(expected.clone()));
        assert_ne!(content(None, &[&hook, &object("ConfigMap", "a", None, "2")]), Some(expected));
        assert_eq!(content(None, &[&settings, &test]), None);
    }

    #[test]
    fn no_digest_depends_on_kubectls_copy_of_a_manifest() {
        let hook = object("Pod", "hook", Some("pre-install"), "1");
        for (kind, payload) in [("Secret", Some("payload")), ("Secret", None), ("ConfigMap", None)] {
            let plain = json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "db"}, "data": {"a": "hunter2"}});
            let mut exported = plain.clone();
            pointer::annotate(&mut exported, LAST_APPLIED, plain.to_string());
            let [plain, exported] = [plain, exported].map(|manifest| content(payload, &[&hook, &manifest]));
            assert_eq!(plain.unwrap(), exported.unwrap(), "{kind} in {payload:?}");
        }
    }

    #[test]
    fn no_digest_depends_on_a_value_that_only_a_payload_shows() {
        let hook = object("Pod", "hook", Some("pre-install"), "1");
        let with = |payload, value| content(payload, &[&hook, &object("Secret", "db", None, value)]).unwrap();
        assert_eq!(with(Some("first"), "1"), with(Some("first"), "2"));
        for changed in [with(Some("second"), "1"), with(None, "2")] {
            assert_eq!(changed.manifests, with(None, "1").manifests);
            assert!(changed.secrets != with(None, "1").secrets && changed.secrets != with(Some("first"), "1").secrets);
        }
    }
}

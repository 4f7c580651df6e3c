//! A manifest made ready to apply.

use std::borrow::Cow;

use serde_json::Value;

use super::{
    Manifest, Spec,
    clean::{self, SecretError},
    options::{OptionError, Options},
    retained::RetainedValues,
};
use crate::{
    api::annotations::UNKNOWN_FIELDS,
    object::{
        extent::Oversized,
        identity::{Identity, digest},
        metadata::LAST_APPLIED,
        pointer,
    },
    rules::kind_rules::RuleFailure,
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum ManifestError {
    #[error("the manifest is nested more than 127 deep")]
    TooDeep,
    #[error("the manifest is {0}; make it smaller")]
    Oversized(Oversized),
    #[error("metadata.annotations must be a map of strings")]
    Annotations,
    #[error(transparent)]
    Option(#[from] OptionError),
    #[error(transparent)]
    Secret(#[from] SecretError),
}

#[derive(Debug)]
pub(crate) struct Desired {
    /// The object to create, without our marks.
    pub body: Value,
    pub hash: String,
    pub options: Options,
    pub retention: Retention,
}

/// What an interpreter's retain rule has made of the body.
#[derive(Debug, PartialEq)]
pub(crate) enum Retention {
    NotAsked,
    Same,
    Changed(RetainedValues),
    /// The body is the manifest's, and must not replace the object's values.
    Failed(RuleFailure),
}

/// Follows the hash on an object that was applied with retained values. We own those fields, so `managedFields` no
/// longer shows that they have the manifest's values. This is a stored format.
const RETAINED_SUFFIX: &str = "-retained";

impl Desired {
    /// `adjust` adds the options that do not come from Fleetcast's annotations.
    pub fn prepare(
        manifest: &Manifest,
        identity: &Identity,
        spec: &Spec,
        suspend_key: &str,
        adjust: impl FnOnce(&Value, &mut Options),
    ) -> Result<Self, ManifestError> {
        if let Some(oversized) = manifest.oversized {
            return Err(ManifestError::Oversized(oversized));
        }
        let mut body: Value = manifest.json().parse().map_err(|_| ManifestError::TooDeep)?;
        if !matches!(body["metadata"]["annotations"], Value::Null | Value::Object(_)) {
            return Err(ManifestError::Annotations);
        }
        let mut options = Options::read(&body, spec)?;
        adjust(&body, &mut options);
        let exported = clean::is_export(&body);
        let last_applied = pointer::unannotate(&mut body, LAST_APPLIED).filter(|_| options.keeps_last_applied);
        clean::strip(&mut body, suspend_key);
        if let Some(last_applied) = last_applied {
            pointer::annotate(&mut body, LAST_APPLIED, last_applied);
        }
        let hash = hash(&without(&body, &options.ignored));
        clean::normalize(&mut body, &identity.kind, exported)?;
        if manifest.has_generated_name {
            pointer::remove(&mut body, "/metadata/generateName");
            pointer::set(&mut body, "/metadata/name", identity.key.name().into());
        }
        if !identity.key.namespace().is_empty() {
            pointer::set(&mut body, "/metadata/namespace", identity.key.namespace().into());
        }
        Ok(Self { body, hash, options, retention: Retention::NotAsked })
    }

    /// With the answer of a retain rule in the body.
    pub fn retaining(&self, answer: Result<RetainedValues, RuleFailure>) -> Self {
        let mut body = self.body.clone();
        let retention = match answer {
            Ok(values) if values.is_empty() => Retention::Same,
            Ok(values) => {
                values.set_in(&mut body);
                Retention::Changed(values)
            }
            Err(failure) => Retention::Failed(failure),
        };
        Self { body, retention, hash: self.hash.clone(), options: self.options.clone() }
    }

    pub fn retained_values(&self) -> Option<&RetainedValues> {
        match &self.retention {
            Retention::Changed(values) => Some(values),
            _ => None,
        }
    }

    /// What a write leaves on the object.
    pub fn hash_to_stamp(&self) -> String {
        [&*self.hash, if self.retained_values().is_some() { RETAINED_SUFFIX } else { "" }].concat()
    }

    /// Whether an object with this hash has been given this manifest, and has no retained value that it should lose.
    pub fn is_stamped_as(&self, hash: &str) -> bool {
        let may_retain = matches!(self.retention, Retention::Changed(_) | Retention::Failed(_));
        hash.strip_suffix(RETAINED_SUFFIX).filter(|_| may_retain).unwrap_or(hash) == self.hash
    }

    pub fn may_adopt(&self) -> bool {
        self.options.on_conflict != crate::api::OnConflict::Refuse
    }

    /// The fields that Fleetcast keeps as declared, which is the body without the ignored fields.
    pub fn enforced(&self) -> Cow<'_, Value> {
        without(&self.body, &self.options.ignored)
    }

    /// The fields that `live` must match. A field that the hub's dialect retains has its value from `live`, and a field that
    /// the member does not know is left out.
    pub fn enforced_on(&self, live: &Value) -> Cow<'_, Value> {
        let mut body = self.enforced();
        if let Some(retain) = self.options.retain {
            retain(body.to_mut(), live);
        }
        let unknown = pointer::annotation(live, UNKNOWN_FIELDS).filter(|_| self.options.drops_unknown_fields);
        for path in unknown.and_then(|json| serde_json::from_str::<Vec<String>>(json).ok()).unwrap_or_default() {
            if pointer::counterpart(&self.body, live, &path).is_none() {
                pointer::remove(body.to_mut(), &path);
            }
        }
        body
    }

    /// The body to apply over `live`.
    ///
    /// An ignored field is sent with its live value. Leaving the field out would reset it if we are its only owner.
    pub fn over(&self, live: &Value) -> Value {
        let mut body = self.body.clone();
        if let Some(retain) = self.options.retain {
            retain(&mut body, live);
        }
        for path in &self.options.ignored {
            if let Some(value) = pointer::counterpart(&self.body, live, path) {
                pointer::set(&mut body, path, value.clone());
                continue;
            }
            // A list cannot have a gap. So if the member lacks an ignored item, that item is sent as declared.
            let parent = path.rsplit_once('/').and_then(|(parent, _)| body.pointer(parent));
            if !parent.is_some_and(Value::is_array) {
                pointer::remove(&mut body, path);
            }
        }
        body
    }
}

fn without<'a>(body: &'a Value, pointers: &[String]) -> Cow<'a, Value> {
    let mut body = Cow::Borrowed(body);
    for path in pointers {
        pointer::remove(body.to_mut(), path);
    }
    body
}

/// The digest of the compact JSON with sorted keys. This is a stored format.
///
/// The hash is taken after [`clean::strip`] and the removal of ignored fields, and before [`clean::normalize`]. So a
/// later release can normalize more without applying every object again.
pub(super) fn hash(manifest: &Value) -> String {
    let mut sorted = Cow::Borrowed(manifest);
    // Maps are sorted already, unless something in the embedder's build turns on serde_json's `preserve_order`.
    if !has_sorted_keys(manifest) {
        sorted.to_mut().sort_all_objects();
    }
    digest(&serde_json::to_string(&sorted).unwrap_or_default())
}

fn has_sorted_keys(value: &Value) -> bool {
    match value {
        Value::Object(map) => map.keys().is_sorted() && map.values().all(has_sorted_keys),
        Value::Array(items) => items.iter().all(has_sorted_keys),
        _ => true,
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::{WorkTemplate, annotations};

    pub(crate) fn desired(manifest: &Value) -> Desired {
        let manifest = Manifest::parse(&manifest.to_string());
        let identity = Identity { kind: manifest.kind.clone(), key: manifest.key(true, "ns") };
        let spec = Spec::new(&WorkTemplate::default(), Ok(Vec::new()));
        Desired::prepare(&manifest, &identity, &spec, annotations::SUSPENDED, |_, _| {}).unwrap()
    }

    fn deployment(metadata: &Value, replicas: i32) -> Value {
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {"replicas": replicas}})
    }

    #[test]
    fn the_hash_is_a_fixed_format_that_ignores_what_a_server_or_we_added() {
        let plain = desired(&deployment(&json!({"name": "web"}), 2));
        assert_eq!(plain.hash, "51b875ef1286c7001ddcf4b84b991ebe");
        let marks = json!({annotations::OWNER: "x", annotations::HASH: "y", annotations::SUSPENDED: "true"});
        let exported =
            desired(&deployment(&json!({"name": "web", "namespace": "ns", "uid": "1", "annotations": marks}), 2));
        assert_eq!((&exported.hash, &exported.body), (&plain.hash, &plain.body));
        assert_ne!(desired(&deployment(&json!({"name": "web"}), 3)).hash, plain.hash);
    }

    #[test]
    fn an_ignored_field_is_set_on_create_and_sent_with_its_live_value_afterwards() {
        let metadata =
            json!({"name": "web", "annotations": {annotations::IGNORE_FIELDS: "/spec/replicas, /spec/paused"}});
        let two = desired(&deployment(&metadata, 2));
        assert_eq!(two.hash, desired(&deployment(&metadata, 3)).hash);
        assert_eq!(two.body["spec"], json!({"replicas": 2}));
        assert_eq!(two.over(&deployment(&metadata, 7))["spec"], json!({"replicas": 7}));
    }

    #[test]
    fn an_ignored_item_of_a_list_that_the_manifest_lacks_is_left_out() {
        let metadata = json!({"name": "web", "annotations": {annotations::IGNORE_FIELDS: "/spec/ports/0"}});
        let mut live = deployment(&metadata, 2);
        live["spec"]["ports"] = json!([{"port": 80}]);
        assert_eq!(desired(&deployment(&metadata, 2)).over(&live)["spec"], json!({"replicas": 2}));
    }
}

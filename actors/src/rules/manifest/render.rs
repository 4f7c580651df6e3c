//! From a Work's manifests as they are written to its content: first the patches, and then the values.
//!
//! A manifest that neither changes is not copied, so the Works of a set still share it.

use std::{borrow::Cow, sync::Arc};

use serde_json::Value;

use super::{
    Manifest,
    content::{Pins, SecretOrigins, WrittenManifests},
    overrides::Patcher,
    template_cache,
};
use crate::{
    api::{MAX_MANIFESTS, MAX_UNPACKED_BYTES, ManifestPatch, WorkTemplate},
    object::secret_size::bytes_of_values,
    rules::values::{Bindings, Substituted, Substituter, Template, UsedValues, may_have_expression},
};

pub(crate) struct Rendered {
    pub manifests: Vec<Arc<Manifest>>,
    pub(super) secrets: SecretOrigins,
    /// `None` without values.
    pub used_values: Option<UsedValues>,
    /// See [`Substituted::secret_entries`].
    pub(super) secret_entries: Box<[u64]>,
    pub(super) pins: Pins,
}

/// With `bindings` this evaluates expressions, which can take long. The error is a message for the status.
pub(crate) fn render(
    template: &WorkTemplate,
    WrittenManifests { all: mut manifests, secrets, pins }: WrittenManifests,
    bindings: Option<&Bindings>,
) -> Result<Rendered, String> {
    check_count(&manifests)?;
    manifests.shrink_to_fit();
    patch(&mut manifests, &template.patches, template.default_namespace.as_deref())?;
    let keep = |manifest: &mut Arc<Manifest>, json: &str| *manifest = manifest.edited(json);
    let substituted = bindings.map(|bindings| bindings.substitute(|with| substitute(&mut manifests, with, keep)));
    let (used_values, secret_entries) =
        substituted.transpose()?.map(|Substituted { used, secret_entries }| (used, secret_entries)).unzip();
    let pins = if bindings.is_some_and(|bindings| bindings.is_ahead_of_rollout) {
        pins.max(Pins::NewSecretValues)
    } else if used_values.as_ref().is_some_and(|used| !used.pinned.secrets.is_empty()) {
        pins.max(Pins::Current)
    } else {
        pins
    };
    Ok(Rendered { manifests, secrets, used_values, secret_entries: secret_entries.unwrap_or_default(), pins })
}

/// Fails as [`render`] would, and keeps no result but the values that the manifests use.
pub(crate) fn try_values(
    mut manifests: Vec<Arc<Manifest>>,
    patches: &[ManifestPatch],
    default_namespace: Option<&str>,
    bindings: &Bindings,
) -> Result<UsedValues, String> {
    check_count(&manifests)?;
    patch(&mut manifests, patches, default_namespace)?;
    Ok(bindings.substitute(|with| substitute(&mut manifests, with, |_, _| {}))?.used)
}

fn check_count(manifests: &[Arc<Manifest>]) -> Result<(), String> {
    if manifests.len() > MAX_MANIFESTS {
        return Err(format!("there are more than {MAX_MANIFESTS} manifests; split them over several Works"));
    }
    Ok(())
}

fn title(manifest: &Manifest) -> String {
    format!("{} {}", manifest.kind.name(), manifest.name)
}

fn decode(manifest: &Manifest) -> Result<Value, String> {
    match manifest.oversized {
        Some(oversized) => Err(format!("{} is {oversized}; make it smaller", title(manifest))),
        None => decode_text(manifest, &manifest.json()),
    }
}

fn decode_text(manifest: &Manifest, json: &str) -> Result<Value, String> {
    json.parse().map_err(|_| format!("{} is nested too deeply", title(manifest)))
}

fn patch(
    manifests: &mut [Arc<Manifest>],
    patches: &[ManifestPatch],
    default_namespace: Option<&str>,
) -> Result<(), String> {
    let is_candidate = |manifest: &Manifest| {
        patches.iter().map(|patch| &patch.target).any(|target| {
            target.kind == manifest.kind.name() && target.name.as_deref().is_none_or(|name| name == &*manifest.name)
        })
    };
    let mut patcher = Patcher::new(patches, default_namespace);
    // One at a time, since a decoded manifest takes many times its size.
    for manifest in manifests.iter_mut().filter(|manifest| is_candidate(manifest)) {
        if let Cow::Owned(patched) = patcher.patch(&decode(manifest)?).map_err(|error| error.to_string())? {
            *manifest = manifest.edited(&patched.to_string());
        }
    }
    patcher.finish().map_err(|error| error.to_string())
}

/// `keep` is given each manifest that has changed, with its new JSON.
fn substitute(
    manifests: &mut [Arc<Manifest>],
    substituter: &mut Substituter,
    keep: impl Fn(&mut Arc<Manifest>, &str),
) -> Result<(), String> {
    let mut copied_bytes = 0;
    for manifest in manifests.iter_mut().filter(|manifest| may_have_expression(&manifest.json())) {
        let in_manifest = |error| format!("{} {error}", title(manifest));
        let read = || Template::read(&decode(manifest)?).map_err(in_manifest);
        let Some(template) = template_cache::get_or_read(manifest, read)? else { continue };
        let json = substituter.fill(&template).map_err(in_manifest)?;
        // The values of Secrets have the limits of the payloads, the patches and the expressions that they come from.
        let secret_bytes = if manifest.kind.is_secret() { bytes_of_values(&decode_text(manifest, &json)?) } else { 0 };
        copied_bytes += json.len().saturating_sub(secret_bytes);
        if copied_bytes > MAX_UNPACKED_BYTES {
            return Err(format!(
                "with their values, the manifests are over {} MiB; split them",
                MAX_UNPACKED_BYTES >> 20
            ));
        }
        keep(manifest, &json);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::json;

    use super::*;

    #[test]
    fn patches_come_before_values_and_an_untouched_manifest_is_shared() {
        let manifest = |name: &str, annotations: Value| {
            let metadata = json!({"name": name, "annotations": annotations});
            Manifest::parse(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}).to_string())
        };
        let exempt = json!({"fleetcast.io/substitute": "false", "note": "${{ other.tool }}"});
        let written = vec![manifest("plain", json!({})), manifest("exempt", exempt), manifest("patched", json!({}))];
        let patch = json!({"target": {"kind": "ConfigMap", "name": "patched"}, "merge": {"metadata": {"name": "${{ cluster.name }}"}}});
        let template = serde_json::from_value(json!({"patches": [patch]})).unwrap();
        let bindings = Bindings::merge(("east", &BTreeMap::new()), [], &BTreeMap::new()).unwrap();

        let rendered = render(&template, WrittenManifests::inline(written.clone()), Some(&bindings)).unwrap().manifests;
        let is_shared = Vec::from_iter(rendered.iter().zip(&written).map(|(a, b)| Arc::ptr_eq(a, b)));
        assert_eq!((is_shared, &*rendered[2].name), (vec![true, true, false], "east"));
    }

    #[test]
    fn members_that_share_a_manifest_get_their_own_values_and_a_trial_agrees() {
        let json = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "${{ cluster.labels.ring }}"}});
        let written = vec![Manifest::parse(&json.to_string())];
        for ring in [Some("canary"), None, Some("late")] {
            let labels = BTreeMap::from_iter(ring.map(|ring| ("ring".to_owned(), ring.to_owned())));
            let bindings = Bindings::merge(("east", &labels), [], &BTreeMap::new()).unwrap();
            let rendered = render(&WorkTemplate::default(), WrittenManifests::inline(written.clone()), Some(&bindings));
            assert_eq!(rendered.as_ref().ok().map(|rendered| &*rendered.manifests[0].name), ring);
            let tried = try_values(written.clone(), &[], None, &bindings);
            assert_eq!(tried.map(Some), rendered.map(|rendered| rendered.used_values));
        }
    }
}

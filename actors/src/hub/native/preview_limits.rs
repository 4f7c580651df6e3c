//! Refuses the specs whose preview could show a Secret's values. The right to preview must not be a right to read those.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::json;

use super::works::{DeclaredSpec, Works};
use crate::{
    api::{ManifestPatch, Override},
    object::identity::Key,
    rules::{
        manifest::Manifest,
        preview::may_expose_secret,
        values::{
            ValuesSecrets,
            probes::{computations, may_read_secret},
        },
    },
};

pub(super) fn check_patches(mut patches: impl Iterator<Item = ManifestPatch>) -> Result<(), String> {
    if patches.any(|patch| may_expose_secret(&patch)) {
        return Err("a patch copies or moves a field of a Secret, or changes its kind, so a preview could show the \
                    Secret's values; give the value in the manifest or with valuesFrom"
            .to_owned());
    }
    Ok(())
}

/// All of a bundle that can hold an expression.
#[derive(Default)]
pub(super) struct BundleText {
    manifests: Vec<Arc<Manifest>>,
    patches: String,
}

impl BundleText {
    /// The payloads of `declared` must have been read.
    pub fn new(works: &Works, key: &Key, declared: &DeclaredSpec, overrides: &[Override]) -> Self {
        let written = works.written(key, declared).and_then(Result::ok);
        Self {
            manifests: written.map_or_else(|| declared.inline.clone(), |written| written.all),
            patches: json!([declared.template.patches, overrides]).to_string(),
        }
    }

    fn computations(&self) -> BTreeSet<String> {
        computations(self.manifests.iter().map(|manifest| manifest.json()).chain([self.patches.as_str().into()]))
    }

    /// An expression of the `stored` bundle was written by someone who may deliver it. This can take long.
    pub fn check_expressions(&self, stored: &Self, secrets: &ValuesSecrets) -> Result<(), String> {
        if may_read_secret(self.computations().difference(&stored.computations()), secrets) {
            return Err("a new expression computes with a secret value, so a preview could show that value; use only \
                        +, base64.encode and json.encode on secret values, or apply this change with no preview"
                .to_owned());
        }
        Ok(())
    }
}

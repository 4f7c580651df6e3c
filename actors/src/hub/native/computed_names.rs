//! Which objects a WorkSet will deliver to a member, if their names or namespaces are expressions.

use std::{collections::HashMap, sync::Arc};

use kube::core::{Selector, SelectorExt};
use parking_lot::Mutex;
use serde_json::json;

use crate::{
    api::{Override, Values, WorkSetSpec, WorkTemplate},
    hub_api::{ComputedNames, MemberSource},
    object::identity::{Key, Kind},
    rules::{
        manifest::{Manifest, Spec, content::WrittenManifests, render::render},
        values::{Bindings, Layer, ValuesSecrets, may_have_expression},
    },
};

/// A set's values. No name can come from a secret value, so those are left out.
pub(super) struct PlainValues {
    template: Values,
    overrides: Vec<(Selector, Values)>,
}

/// Manifests that have nothing but their kinds and names, or why those cannot be worked out.
type Names = Result<Vec<Arc<Manifest>>, String>;

/// By member, with the fingerprint of the member's labels and values.
#[derive(Default)]
pub(super) struct NameCache(Mutex<HashMap<Key, (u64, Arc<Names>)>>);

fn is_computed(manifest: &Manifest) -> bool {
    may_have_expression(&manifest.name) || may_have_expression(&manifest.namespace)
}

pub(super) fn has_computed_name(spec: &Spec, kind: &Kind) -> bool {
    spec.readable().iter().any(|manifest| manifest.kind == *kind && is_computed(manifest))
}

impl PlainValues {
    pub fn of(spec: &WorkSetSpec) -> Self {
        let of_override =
            |entry: &Override| Some((entry.cluster_selector.clone().try_into().ok()?, entry.values.clone()?));
        let overrides = spec.overrides.iter().filter_map(of_override).collect();
        Self { template: spec.template.values.clone().unwrap_or_default(), overrides }
    }

    fn names_on(&self, member: &MemberSource, spec: &Spec) -> Names {
        let of_member = member.values.as_deref().and_then(|values| values.layer().values);
        let of_overrides = self.overrides.iter().filter(|(members, _)| members.matches(&member.labels));
        let maps = [&self.template].into_iter().chain(of_member).chain(of_overrides.map(|(_, values)| values));
        let layers = maps.map(|values| Layer { values: Some(values), secrets: &[] });
        let bindings = Bindings::merge((member.meta.key.name(), &member.labels), layers, &ValuesSecrets::new())?;
        let heads = spec.readable().iter().filter(|manifest| is_computed(manifest)).map(|manifest| {
            let (api_version, kind) = (manifest.kind.api_version(&manifest.version), manifest.kind.name());
            let metadata = json!({"name": manifest.name, "namespace": manifest.namespace});
            Manifest::parse(&json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}).to_string())
        });
        Ok(render(&WorkTemplate::default(), WrittenManifests::inline(heads.collect()), Some(&bindings))?.manifests)
    }
}

impl NameCache {
    /// `spec` has the member's patches.
    pub fn on(
        &self,
        member: &MemberSource,
        values: &PlainValues,
        spec: &Spec,
        how: ComputedNames,
    ) -> Option<Arc<Names>> {
        let (key, inputs) = (&member.meta.key, member.values_fingerprint());
        let known = self.0.lock().get(key).filter(|(known, _)| *known == inputs).map(|(_, names)| names.clone());
        if known.is_some() || how == ComputedNames::OnlyIfKnown {
            return known;
        }
        let names = Arc::new(values.names_on(member, spec));
        self.0.lock().insert(key.clone(), (inputs, names.clone()));
        Some(names)
    }
}

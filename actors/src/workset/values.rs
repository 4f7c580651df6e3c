//! Works out each member's values, and tries them on the manifests before the member's Work is written.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    rc::{Rc, Weak},
    sync::Arc,
};

use super::{
    SetHub,
    inputs::{ObservedMember, SetSpec, TemplateVariant, WorkSetSource, rollout_digest, template_for},
    selectors::Selectors,
};
use crate::{
    api::WorkSetSpec,
    context::RuntimeContext,
    hub_api::MemberSource,
    object::identity::fingerprint,
    rules::{
        manifest::{Manifest, content::WrittenManifests, render::render},
        values::{Layer, ValuesSecrets},
    },
};

/// The members of a set, for one pass.
pub(super) enum Members {
    Observed(BTreeMap<String, ObservedMember>),
    /// The set is woken when the Secret has been read.
    AwaitingSecret,
    /// Values have been tried meanwhile, which can take long. So the pass must begin again with the latest set.
    Outdated,
}

/// Each member's variant, with a fingerprint of what it was made from apart from the set's spec.
#[derive(Default)]
pub(super) struct VariantCache {
    spec: Weak<SetSpec>,
    by_member: HashMap<String, (u64, TemplateVariant)>,
}

struct SelectedMember<'a> {
    source: &'a Arc<MemberSource>,
    overrides: Vec<usize>,
}

impl SelectedMember<'_> {
    fn secret_names<'a>(&'a self, set: &'a WorkSetSpec) -> impl Iterator<Item = &'a str> {
        let of_overrides = self.overrides.iter().map(|index| Layer::from(&set.overrides[*index]));
        self.source.layers(&set.template).chain(of_overrides).flat_map(Layer::secret_names)
    }
}

impl VariantCache {
    pub async fn observe_members(
        &mut self,
        runtime: &RuntimeContext,
        hub: &impl SetHub,
        set: &WorkSetSource,
    ) -> Members {
        let sources = runtime.hub_cache.members_in(set.meta.key.namespace());
        let observe = |member: &Arc<MemberSource>| (member.meta.key.name().to_owned(), ObservedMember::of(member));
        let mut members: BTreeMap<_, _> = sources.iter().map(observe).collect();

        let (declared, mut selected) = (&set.spec.declared, Vec::new());
        if declared.has_values() {
            let selectors = Selectors::parse(set);
            selected.extend(sources.iter().filter_map(|source| {
                let member = members.get(source.meta.key.name()).filter(|member| selectors.selects(member))?;
                Some(SelectedMember { source, overrides: selectors.overrides_for(member) })
            }));
        }
        let names: BTreeSet<&str> = selected.iter().flat_map(|member| member.secret_names(declared)).collect();
        let Some(secrets) = hub.values_secrets(&set.meta.key, names).map(Arc::new) else {
            return Members::AwaitingSecret;
        };

        let mut earlier = std::mem::take(&mut self.by_member);
        if !self.spec.ptr_eq(&Rc::downgrade(&set.spec)) {
            (self.spec, earlier) = (Rc::downgrade(&set.spec), HashMap::new());
        }
        let mut has_waited = false;
        for member in selected {
            let name = member.source.meta.key.name();
            let version = |name| secrets.get(name).map(|secret| secret.as_ref().map(|secret| secret.fingerprint));
            let versions = Vec::from_iter(member.secret_names(declared).map(version));
            let inputs = fingerprint((member.source.values_fingerprint(), versions));
            let variant = match earlier.remove(name).filter(|(known, _)| *known == inputs) {
                Some((_, variant)) => variant,
                None => {
                    has_waited = true;
                    let (spec, manifests) = (declared.clone(), set.spec.manifests.clone());
                    let (source, secrets) = (member.source.clone(), secrets.clone());
                    let tried =
                        runtime.evaluate(move || try_values(&spec, manifests, &source, &member.overrides, &secrets));
                    let tried = tried.await.unwrap_or_else(|_| Err("its values cannot be filled in".to_owned()));
                    tried.unwrap_or_else(|error| TemplateVariant { digest: None, error: Some(error), values: None })
                }
            };
            members.entry(name.to_owned()).and_modify(|member| member.variant = Some(variant.clone()));
            self.by_member.insert(name.to_owned(), (inputs, variant));
        }
        if has_waited { Members::Outdated } else { Members::Observed(members) }
    }
}

fn try_values(
    set: &WorkSetSpec,
    manifests: Result<Vec<Arc<Manifest>>, String>,
    member: &MemberSource,
    overrides: &[usize],
    secrets: &ValuesSecrets,
) -> Result<TemplateVariant, String> {
    let bindings = member.bindings(&set.template, overrides.iter().map(|index| &set.overrides[*index]), secrets)?;
    let written = WrittenManifests::inline(manifests?);
    let used = render(&template_for(set, overrides, None), written, Some(&bindings))?.used_values;
    let digest = rollout_digest(template_for(set, overrides, used.as_ref()), used.as_ref().map(|used| &used.pinned));
    Ok(TemplateVariant { digest: Some(digest), error: None, values: used.map(Arc::new) })
}

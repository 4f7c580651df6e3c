//! A set's spec with its payloads, and the spec that it makes for each member's Work.

use std::{
    cell::{OnceCell, RefCell},
    collections::HashMap,
    sync::Arc,
};

use super::ImmediateSettings;
use crate::{
    api::{ManifestPatch, OnDelete, Pinned, PinnedPayload, WorkSetSpec, WorkSpec, WorkTemplate},
    context::RuntimeContext,
    object::identity::digest,
    rules::{
        manifest::{Manifest, Spec},
        rollout::revision::RevisionContent,
        values::UsedValues,
    },
};

/// So few manifests are patched on the hub's thread. A turn on the other thread can be far off, and would delay a suspension.
const MAX_BYTES_TO_PATCH_AT_ONCE: usize = 32 << 10;

/// A digest of the part of a spec that a rollout delivers: everything but the
/// [`ImmediateSettings`].
pub(crate) fn rollout_digest(template: WorkTemplate, pinned: Option<&Pinned>) -> String {
    let staged = WorkTemplate { delivery_paused: false, on_delete: OnDelete::default(), ..template };
    let json = match pinned {
        Some(pinned) => serde_json::to_string(&(staged, pinned)),
        None => serde_json::to_string(&staged),
    };
    digest(&json.unwrap_or_default())
}

#[derive(Clone, Default)]
pub(crate) struct ReadManifests {
    /// The manifests that patches and values are tried on. It is empty for a set that has neither.
    pub all: Vec<Arc<Manifest>>,
    pub payloads: Vec<PinnedPayload>,
}

/// The error says why a payload cannot be read.
pub(crate) type SetManifests = Result<ReadManifests, String>;

/// One generation of a set's spec, or an earlier revision.
pub(crate) struct SetSpec {
    /// The default value, if `unreadable` is set.
    pub declared: Arc<WorkSetSpec>,
    pub unreadable: bool,
    pub(super) manifests: SetManifests,
    /// A cache, keyed by the indices of the overrides.
    variants: RefCell<HashMap<Vec<usize>, Arc<TemplateVariant>>>,
    content: OnceCell<ContentSummary>,
}

pub(super) struct ContentSummary {
    pub digest: String,
    pub holds_a_secret: bool,
}

/// The template with some of the overrides, and with one member's values if the set has values.
#[derive(Default, Hash)]
pub(super) struct TemplateVariant {
    /// The indices of the overrides.
    pub overrides: Vec<usize>,
    /// `None` if the payloads cannot be read, or the values cannot be filled in.
    pub digest: Option<String>,
    /// The digest that a Work of this variant had before sets pinned their payloads.
    pub digest_without_payloads: Option<String>,
    /// Why the patches or the values do not fit the manifests.
    pub error: Option<String>,
    pub values: Option<Arc<UsedValues>>,
}

/// The template's patches, and then those of the overrides.
pub(super) fn patches_for(set: &WorkSetSpec, overrides: &[usize]) -> Vec<ManifestPatch> {
    set.template.patches.iter().cloned().chain(patches_of_overrides(set, overrides)).collect()
}

fn patches_of_overrides(set: &WorkSetSpec, overrides: &[usize]) -> impl Iterator<Item = ManifestPatch> {
    overrides.iter().filter_map(|&index| set.overrides[index].change())
}

/// The spec of a member's Work, without its [`ImmediateSettings`].
pub(super) fn template_for(set: &WorkSetSpec, overrides: &[usize], values: Option<&UsedValues>) -> WorkTemplate {
    let mut template = set.template.clone();
    template.patches.extend(patches_of_overrides(set, overrides));
    if let Some(used) = values {
        (template.values, template.values_from) = (Some(used.values.clone()), Vec::new());
    }
    template
}

pub(super) fn pinned_for(payloads: &[PinnedPayload], values: Option<&UsedValues>) -> Option<Pinned> {
    let of_values = values.map(|used| used.pinned.clone());
    let is_needed = of_values.is_some() || !payloads.is_empty();
    is_needed.then(|| Pinned { payloads: payloads.to_vec(), ..of_values.unwrap_or_default() })
}

impl TemplateVariant {
    pub fn new(
        set: &WorkSetSpec,
        payloads: &[PinnedPayload],
        overrides: Vec<usize>,
        values: Option<UsedValues>,
    ) -> Self {
        let digest_with = |payloads| {
            rollout_digest(
                template_for(set, &overrides, values.as_ref()),
                pinned_for(payloads, values.as_ref()).as_ref(),
            )
        };
        let (digest, digest_without_payloads) =
            (digest_with(payloads), (!payloads.is_empty()).then(|| digest_with(&[])));
        Self { digest: Some(digest), digest_without_payloads, error: None, values: values.map(Arc::new), overrides }
    }

    fn without_values(set: &WorkSetSpec, manifests: &SetManifests, overrides: &[usize]) -> Self {
        let manifests = match manifests {
            Ok(manifests) => manifests,
            Err(error) => return Self::failed(error.clone()),
        };
        let template = template_for(set, overrides, None);
        let patched = (!template.patches.is_empty()).then(|| Spec::new(&template, Ok(manifests.all.clone())));
        let error = patched.and_then(|spec| spec.manifests.err());
        Self { error, ..Self::new(set, &manifests.payloads, overrides.to_vec(), None) }
    }

    pub fn failed(error: String) -> Self {
        Self { error: Some(error), ..Self::default() }
    }
}

impl SetSpec {
    pub fn new(spec: Option<WorkSetSpec>, manifests: SetManifests) -> Self {
        let (unreadable, declared) = (spec.is_none(), Arc::new(spec.unwrap_or_default()));
        Self { unreadable, declared, manifests, variants: RefCell::default(), content: OnceCell::new() }
    }

    /// Whether the set has patches or values to try on its manifests.
    pub fn needs_manifests(spec: &WorkSetSpec) -> bool {
        spec.has_values() || !spec.overrides.is_empty() || !spec.template.patches.is_empty()
    }

    /// `None` if some payload cannot be read.
    pub(super) fn payloads(&self) -> Option<&[PinnedPayload]> {
        self.manifests.as_ref().ok().map(|manifests| &manifests.payloads[..])
    }

    pub(super) fn content(&self) -> &ContentSummary {
        self.content.get_or_init(|| {
            let content = RevisionContent::of(&self.declared);
            ContentSummary { digest: content.digest(), holds_a_secret: content.holds_a_secret() }
        })
    }

    /// The spec of the member's Work.
    pub(super) fn work_spec(&self, member: &str, variant: &TemplateVariant, settings: &ImmediateSettings) -> WorkSpec {
        let (values, delivery_paused, on_delete) = (variant.values.as_deref(), settings.paused, settings.on_delete);
        let template = template_for(&self.declared, &variant.overrides, values);
        WorkSpec {
            pinned: pinned_for(self.payloads().unwrap_or_default(), values),
            ..WorkSpec::new(member, WorkTemplate { delivery_paused, on_delete, ..template })
        }
    }

    /// For a set without values. Call [`Self::patch`] first.
    pub(super) fn variant(&self, overrides: &[usize]) -> Arc<TemplateVariant> {
        let compute = || TemplateVariant::without_values(&self.declared, &self.manifests, overrides);
        self.variants.borrow_mut().entry(overrides.to_vec()).or_insert_with(|| compute().into()).clone()
    }

    /// Whether [`Self::variant`] would have to patch the manifests.
    pub(super) fn is_unpatched(&self, overrides: &[usize]) -> bool {
        let has_patches = !overrides.is_empty() || !self.declared.template.patches.is_empty();
        has_patches && !self.variants.borrow().contains_key(overrides)
    }

    /// A set can have 32 MiB of manifests and a variant for each member, and every tenant depends on the hub's thread. So
    /// this lets that thread's other tasks run after each variant.
    pub(super) async fn patch(&self, runtime: &RuntimeContext, overrides: &[usize]) {
        if !self.is_unpatched(overrides) {
            return;
        }
        let manifests = self.manifests.iter().flat_map(|manifests| &manifests.all);
        if manifests.map(|manifest| manifest.json_len()).sum::<usize>() <= MAX_BYTES_TO_PATCH_AT_ONCE {
            self.variant(overrides);
            return tokio::task::yield_now().await;
        }
        let (set, manifests, indices) = (self.declared.clone(), self.manifests.clone(), overrides.to_vec());
        let variant = runtime.evaluate(move || TemplateVariant::without_values(&set, &manifests, &indices)).await;
        let variant = variant.unwrap_or_else(|_| TemplateVariant::failed("its patches cannot be applied".to_owned()));
        self.variants.borrow_mut().insert(overrides.to_vec(), variant.into());
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::FutureExt;
    use serde_json::json;

    use super::*;
    use crate::context::Settings;

    #[tokio::test]
    async fn patching_lets_other_tasks_run_and_only_a_large_set_waits_for_the_other_thread() {
        let settings = Settings { status_budget: 1, unreachable_after: Duration::ZERO, member_concurrency: 1 };
        let runtime = RuntimeContext::sample(settings);
        let _other_tenant = runtime.costly_expressions.lock().await;
        for (bytes, is_patched) in [(10, true), (MAX_BYTES_TO_PATCH_AT_ONCE, false)] {
            let manifest = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"a": "x".repeat(bytes)}});
            let patch = json!({"target": {"kind": "ConfigMap"}, "merge": {"data": {"b": "1"}}});
            let set = serde_json::from_value(json!({"clusterSelector": {}, "template": {"patches": [patch]}})).unwrap();
            let manifests = ReadManifests { all: vec![Manifest::parse(&manifest.to_string())], payloads: Vec::new() };
            let spec = SetSpec::new(Some(set), Ok(manifests));
            assert_eq!(spec.patch(&runtime, &[]).now_or_never(), None);
            assert_eq!(!spec.is_unpatched(&[]), is_patched);
        }
    }
}

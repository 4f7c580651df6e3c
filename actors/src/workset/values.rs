//! Works out each member's patches and values, and tries them on the manifests before the member's Work is written.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    rc::{Rc, Weak},
    sync::Arc,
};

use parking_lot::Mutex;
use serde_json::json;

use super::{
    inputs::{ObservedMember, WorkSetSource},
    selectors::Selectors,
    spec::{SetSpec, TemplateVariant, patches_for},
};
use crate::{
    api::WorkSetSpec,
    context::{RuntimeContext, next_batch_size},
    hub_api::MemberSource,
    object::{
        identity::{Key, fingerprint},
        shared::{ContentId, Shared},
    },
    rules::{
        manifest::render::try_values,
        values::{Bindings, CANNOT_FILL_IN, Layer, SecretUse, UsedValues, ValuesSecrets},
    },
};

/// As many as a Work can pin. Each pass of a set looks up each member's Secrets.
const MAX_SECRETS_OF_MEMBER: usize = 256;

/// The members of a set, for one pass.
pub(super) enum Members {
    Observed(BTreeMap<String, ObservedMember>),
    /// The set is woken when the Secret has been read.
    AwaitingSecret,
    /// Patches or values have been tried meanwhile, which can take long. So the pass must begin again with the latest set.
    Outdated,
}

/// Each member's variant, with a fingerprint of what it was made from apart from the set's spec.
#[derive(Default)]
pub(super) struct VariantCache {
    spec: Weak<SetSpec>,
    by_member: HashMap<Key, (u64, Arc<TemplateVariant>)>,
    shared: SharedVariants,
    secret_use: SecretUse,
}

/// The variants of one spec, by their overrides and values. A variant's digest is computed once for all its members.
pub(super) type SharedVariants = Arc<Mutex<Shared<TemplateVariant>>>;

/// A member, with the overrides that it gets.
#[derive(Clone)]
pub(super) struct ValuesInput {
    pub source: Arc<MemberSource>,
    pub overrides: Vec<usize>,
    /// The values that the member had earlier, to use in place of those that it has now.
    pub saved: Option<UsedValues>,
}

/// A member whose values have not been tried on the manifests.
struct Untried {
    member: ValuesInput,
    /// A fingerprint of what the member's variant is made from, apart from the set's spec.
    inputs: u64,
}

impl ValuesInput {
    pub fn secret_names<'a>(&'a self, set: &'a WorkSetSpec) -> Vec<&'a str> {
        if let Some(saved) = &self.saved {
            return saved.pinned.secrets.iter().map(|secret| secret.name.as_str()).collect();
        }
        if self.names_too_many_secrets(set) {
            return Vec::new();
        }
        self.layers(set).flat_map(Layer::secret_names).collect()
    }

    fn layers<'a>(&'a self, set: &'a WorkSetSpec) -> impl Iterator<Item = Layer<'a>> {
        let of_overrides = self.overrides.iter().map(|index| Layer::from(&set.overrides[*index]));
        self.source.layers(&set.template).chain(of_overrides)
    }

    fn names_too_many_secrets(&self, set: &WorkSetSpec) -> bool {
        self.layers(set).map(|layer| layer.secrets.len()).sum::<usize>() > MAX_SECRETS_OF_MEMBER
    }

    /// A task that tries the values on the manifests. It evaluates expressions, so it is for another thread.
    pub fn into_trial(
        self,
        spec: &SetSpec,
        secrets: Arc<ValuesSecrets>,
        secret_use: SecretUse,
        shared: SharedVariants,
    ) -> impl FnOnce() -> Result<Arc<TemplateVariant>, String> + Send + use<> {
        let (set, manifests) = (spec.declared.clone(), spec.manifests.clone());
        move || {
            let (manifests, mut bindings) = (manifests?, self.bindings(&set, &secrets)?);
            bindings.secret_use = secret_use;
            let (patches, namespace) = (patches_for(&set, &self.overrides), set.template.default_namespace.as_deref());
            let used = try_values(manifests.all, &patches, namespace, &bindings)?;
            // The hash of a JSON number does not tell its type, and its text does.
            let id = ContentId::of((&self.overrides, json!(used).to_string()));
            let new = || TemplateVariant::new(&set, &manifests.payloads, self.overrides, Some(used)).into();
            Ok(shared.lock().get_or_insert_with(id, new))
        }
    }

    fn bindings(&self, set: &WorkSetSpec, secrets: &ValuesSecrets) -> Result<Bindings, String> {
        let Some(saved) = &self.saved else {
            if self.names_too_many_secrets(set) {
                return Err(format!("its lists of valuesFrom name over {MAX_SECRETS_OF_MEMBER} Secrets; merge some"));
            }
            return self.source.bindings(
                &set.template,
                self.overrides.iter().map(|index| &set.overrides[*index]),
                secrets,
            );
        };
        let own = Layer { values: Some(&saved.values), secrets: &[] };
        Bindings::pinned(self.source.meta.key.name(), own, &saved.pinned, secrets)
    }
}

impl VariantCache {
    pub fn for_preview(secret_use: SecretUse) -> Self {
        Self { secret_use, ..Self::default() }
    }

    /// The member with the variant that [`Self::observe_members`] has last given it.
    pub fn observe_again(&self, member: &MemberSource) -> ObservedMember {
        let variant = self.by_member.get(&member.meta.key).map(|(_, variant)| variant.clone());
        ObservedMember { variant, ..ObservedMember::of(member) }
    }

    /// `read_secrets` gives `None` while a Secret of values is being read.
    pub async fn observe_members(
        &mut self,
        runtime: &RuntimeContext,
        set: &WorkSetSource,
        read_secrets: impl Fn(BTreeSet<&str>) -> Option<ValuesSecrets>,
    ) -> Members {
        let sources = runtime.hub_cache.members_in(set.meta.key.namespace());
        let observe = |member: &Arc<MemberSource>| (member.meta.key.name().to_owned(), ObservedMember::of(member));
        let mut members: BTreeMap<_, _> = sources.iter().map(observe).collect();

        let (declared, mut selected) = (&set.spec.declared, Vec::new());
        if SetSpec::needs_manifests(declared) {
            let selectors = Selectors::parse(set);
            selected.extend(sources.iter().filter_map(|source| {
                let member = members.get(source.meta.key.name()).filter(|member| selectors.selects(member))?;
                let overrides = selectors.overrides.matching(&member.labels).ok()?;
                Some(ValuesInput { source: source.clone(), overrides, saved: None })
            }));
        }
        if !declared.has_values() {
            let mut unpatched = std::mem::take(&mut selected);
            unpatched.retain(|member| set.spec.is_unpatched(&member.overrides));
            for member in &unpatched {
                set.spec.patch(runtime, &member.overrides).await;
            }
            if !unpatched.is_empty() {
                return Members::Outdated;
            }
        }
        let names: BTreeSet<&str> = selected.iter().flat_map(|member| member.secret_names(declared)).collect();
        let Some(secrets) = read_secrets(names).map(Arc::new) else {
            return Members::AwaitingSecret;
        };

        let mut earlier = std::mem::take(&mut self.by_member);
        if !self.spec.ptr_eq(&Rc::downgrade(&set.spec)) {
            (self.spec, self.shared, earlier) = (Rc::downgrade(&set.spec), SharedVariants::default(), HashMap::new());
        }
        let mut untried = Vec::new();
        for member in selected {
            let key = member.source.meta.key.clone();
            let version = |name| secrets.get(name).map(|secret| secret.as_ref().map(|secret| secret.fingerprint));
            let versions = Vec::from_iter(member.secret_names(declared).into_iter().map(version));
            let inputs = fingerprint((member.source.values_fingerprint(), versions));
            match earlier.remove(&key).filter(|(known, _)| *known == inputs) {
                Some((_, variant)) => {
                    members.entry(key.name().to_owned()).and_modify(|member| member.variant = Some(variant.clone()));
                    self.by_member.insert(key, (inputs, variant));
                }
                None => untried.push(Untried { member, inputs }),
            }
        }
        if untried.is_empty() {
            return Members::Observed(members);
        }
        // After a restart all sets wait here together, and each would hold a copy of every member.
        drop(members);
        self.try_members(runtime, &set.spec, &secrets, &untried).await;
        Members::Outdated
    }

    async fn try_members(
        &mut self,
        runtime: &RuntimeContext,
        spec: &SetSpec,
        secrets: &Arc<ValuesSecrets>,
        mut untried: &[Untried],
    ) {
        let mut tried: &[_] = &[];
        while !untried.is_empty() {
            let trials = untried.iter().take(next_batch_size(tried.len())).map(|Untried { member, .. }| {
                member.clone().into_trial(spec, secrets.clone(), self.secret_use.clone(), self.shared.clone())
            });
            let results = runtime.evaluate_some(trials.collect()).await;
            (tried, untried) = untried.split_at(results.len());
            for (Untried { member, inputs }, result) in tried.iter().zip(results) {
                let result = result.unwrap_or_else(|| Err(CANNOT_FILL_IN.to_owned()));
                let variant = result.unwrap_or_else(|error| self.shared.lock().share(TemplateVariant::failed(error)));
                self.by_member.insert(member.source.meta.key.clone(), (*inputs, variant));
            }
        }
    }
}

//! The spec that an earlier revision makes for a member: for a rollback, and for a member that joins a stage which the
//! current revision has not reached.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::{Rc, Weak},
    sync::Arc,
};

use super::{
    ReadFor, SetHub,
    changes::WorkChange,
    history::History,
    inputs::{Inputs, WorkSetSource},
    selectors::OverrideSelectors,
    spec::{SetSpec, TemplateVariant},
    values::{SharedVariants, ValuesInput},
};
use crate::{
    api::WorkSetSpec,
    context::RuntimeContext,
    hub_api::HubError,
    object::identity::Key,
    rules::{
        rollout::revision::RevisionContent,
        values::{CANNOT_FILL_IN, SecretUse, ValuesSecrets},
    },
};

/// A revision's spec, and what that makes for one member.
pub(super) struct EarlierVariant {
    pub spec: Rc<SetSpec>,
    pub variant: Arc<TemplateVariant>,
}

/// The earlier revisions that the last plan gave to some member. The others take no memory.
#[derive(Default)]
pub(super) struct EarlierRevisions {
    /// The hub gives the set a new spec when any of its payloads changes.
    read_beside: Weak<SetSpec>,
    /// Each revision's spec, or why that cannot be used.
    specs: BTreeMap<u32, Result<Rc<SetSpec>, String>>,
}

impl EarlierRevisions {
    /// By member, what each of `changes` is to write, or why it cannot. `None` while a Secret is being read, which wakes
    /// the set. The changes must all be for earlier revisions.
    pub async fn variants(
        &mut self,
        runtime: &RuntimeContext,
        hub: &impl SetHub,
        history: &History,
        inputs: Inputs<'_>,
        changes: &[&WorkChange],
    ) -> Result<Option<BTreeMap<String, Result<EarlierVariant, String>>>, HubError> {
        let set = inputs.set;
        let needed: BTreeSet<u32> = changes.iter().filter_map(|change| change.revision).collect();
        let is_read = self.read_beside.ptr_eq(&Rc::downgrade(&set.spec)) && self.specs.keys().eq(&needed);
        if !is_read && !self.read(hub, history, set, &needed).await? {
            return Ok(None);
        }
        let prepare = |change: &&WorkChange| Some((change.member.clone(), self.input_for(runtime, inputs, change)?));
        let prepared = Vec::from_iter(changes.iter().filter_map(prepare));
        let usable = prepared.iter().flat_map(|(_, input)| input);
        let names = usable
            .filter(|(spec, _)| spec.declared.has_values())
            .flat_map(|(spec, input)| input.secret_names(&spec.declared));
        let Some(secrets) = hub.values_secrets(&set.meta.key, ReadFor::EarlierRevisions, names.collect()) else {
            return Ok(None);
        };
        let (secrets, mut variants) = (Arc::new(secrets), BTreeMap::new());
        for (member, input) in prepared {
            let variant = match input {
                Ok((spec, input)) => variant_of(runtime, spec, input, &secrets).await,
                Err(error) => Err(error),
            };
            variants.insert(member, variant);
        }
        Ok(Some(variants))
    }

    /// Returns false while a payload is being read.
    async fn read(
        &mut self,
        hub: &impl SetHub,
        history: &History,
        set: &WorkSetSource,
        needed: &BTreeSet<u32>,
    ) -> Result<bool, HubError> {
        self.specs.clear();
        self.read_beside = Weak::new();
        let mut declared = Vec::new();
        for &number in needed {
            match read_spec(hub, set, number).await? {
                Ok(spec) => declared.push((number, spec)),
                Err(why) => drop(self.specs.insert(number, Err(why))),
            }
        }
        let Some(manifests) =
            hub.earlier_manifests(&set.meta.key, &Vec::from_iter(declared.iter().map(|(_, spec)| spec)))
        else {
            return Ok(false);
        };
        for ((number, spec), manifests) in declared.into_iter().zip(manifests) {
            let now = manifests.iter().flat_map(|manifests| &manifests.payloads);
            let pinned = history.record(number).map_or(&[][..], |record| &record.payloads);
            let replaced = now.zip(pinned).find(|(now, pinned)| now != pinned).map(|(_, pinned)| &pinned.name);
            let spec = match replaced {
                Some(payload) => Err(format!("its Secret {payload} has been replaced, or restored from a backup")),
                None => Ok(Rc::new(SetSpec::new(Some(spec), manifests))),
            };
            self.specs.insert(number, spec);
        }
        self.read_beside = Rc::downgrade(&set.spec);
        Ok(true)
    }

    /// `None` if the member has gone.
    fn input_for(
        &self,
        runtime: &RuntimeContext,
        inputs: Inputs<'_>,
        change: &WorkChange,
    ) -> Option<Result<(Rc<SetSpec>, ValuesInput), String>> {
        let revision = change.revision?;
        let member = Key::new(inputs.set.meta.key.namespace(), &change.member);
        let source = runtime.hub_cache.member_cache(&member)?.member()?;
        let saved = inputs.works.get(&change.member).and_then(|work| work.details.stable_spec(revision));
        Some(self.specs.get(&revision)?.clone().and_then(|spec| {
            let saved =
                saved.filter(|saved| saved.overrides.iter().all(|index| *index < spec.declared.overrides.len()));
            let (overrides, saved) = match saved {
                Some(saved) => (saved.overrides, saved.values),
                None => (OverrideSelectors::parse(&spec.declared).matching(&source.labels)?, None),
            };
            Ok((spec, ValuesInput { source, overrides, saved }))
        }))
    }
}

async fn read_spec(
    hub: &impl SetHub,
    set: &WorkSetSource,
    number: u32,
) -> Result<Result<WorkSetSpec, String>, HubError> {
    let data = match hub.revision_data(&set.meta.key, number).await {
        Ok(Some(data)) => data,
        Ok(None) => return Ok(Err("its ControllerRevision has been deleted".to_owned())),
        Err(error) if error.is_final() => return Ok(Err(error.to_string())),
        Err(error) => return Err(error),
    };
    let content = RevisionContent::decode(&data, set.requests.revision_key.as_deref());
    Ok(content.map_err(|error| error.to_string()).map(|content| {
        let mut spec = WorkSetSpec::default();
        content.put_into(&mut spec);
        spec
    }))
}

async fn variant_of(
    runtime: &RuntimeContext,
    spec: Rc<SetSpec>,
    input: ValuesInput,
    secrets: &Arc<ValuesSecrets>,
) -> Result<EarlierVariant, String> {
    let variant = match spec.declared.has_values() {
        true => {
            let trial = input.into_trial(&spec, secrets.clone(), SecretUse::Any, SharedVariants::default());
            runtime.evaluate(trial).await.map_err(|_| CANNOT_FILL_IN)??
        }
        false => {
            spec.patch(runtime, &input.overrides).await;
            spec.variant(&input.overrides)
        }
    };
    variant.error.clone().map_or(Ok(EarlierVariant { spec, variant }), Err)
}

//! Finds the resource and the object that each manifest names on the member, and registers with their informers.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    rc::Rc,
    sync::Arc,
};

use serde::Deserialize;

use super::{Declared, Inventory, KindInUse, ListedObject, ManifestProblem};
use crate::{
    client::{DiscoveryCache, Resource, Session},
    context::MemberContext,
    hub_api::ObjectId,
    informer::{Claimant, Informer, Registration},
    object::identity::{Identity, Key, Kind},
    rules::{
        manifest::{Manifest, Spec},
        prune::disposal::RemovalCause,
    },
    work::object_state::ObjectState,
};

pub(super) struct Resolver<'a> {
    pub discovery: &'a DiscoveryCache,
    /// `None` if the member has never been connected.
    pub session: Option<&'a Session>,
    pub spec: &'a Spec,
    /// The Work's name as owner marks spell it.
    pub owner: &'a str,
    pub cause: RemovalCause,
    pub member: &'a MemberContext,
    /// `None` in a preview.
    pub claimant: Option<&'a Rc<Claimant>>,
}

impl Resolver<'_> {
    /// Claims each listed object, and moves its state out of `states`.
    pub fn listed_objects(&self, states: &mut BTreeMap<Identity, ObjectState>) -> Vec<ListedObject> {
        let (manifests, autoscaled) = (self.spec.readable(), self.autoscaler_targets());
        let mut named = HashSet::new();
        let mut listed = Vec::with_capacity(manifests.len());
        for manifest in manifests {
            let exact = self.discovery.resolve(&manifest.kind, Some(&manifest.version));
            let resource = exact.clone().or_else(|_| self.discovery.resolve(&manifest.kind, None)).ok();
            let identity =
                self.identity(manifest, resource, |identity| states.contains_key(identity) || named.contains(identity));
            let beyond_limits = self.beyond_limits(&identity, resource);
            // The kind of a hook that never runs, such as a chart's test Pod, need not be watched or even served.
            let never_runs = manifest.timing.never_runs();
            let resource = resource.filter(|_| beyond_limits.is_none() && !never_runs);

            let problem = match (manifest.invalid, exact) {
                (Some(invalid), _) => Some(ManifestProblem::Invalid(invalid)),
                _ if !named.insert(identity.clone()) => Some(ManifestProblem::Duplicate),
                _ if never_runs => None,
                _ if let Some(invalid) = manifest.timing.invalid => Some(ManifestProblem::Timing(invalid)),
                _ if beyond_limits.is_some() => beyond_limits,
                (_, Err(_)) if manifests.iter().any(|crd| defines(crd, manifest)) => Some(ManifestProblem::AwaitsCrd),
                (_, Err(why)) => Some(ManifestProblem::Unresolved(why)),
                (_, Ok(_)) => None,
            };
            let declared = Declared {
                is_autoscaled: autoscaled
                    .iter()
                    .any(|(kind, key)| kind == identity.kind.name() && *key == identity.key),
                manifest: manifest.clone(),
                problem: problem.map(Box::new),
                id: ObjectId::of(&identity),
                identity,
            };
            let (mut state, mut claim) = (ObjectState::default(), None);
            if declared.names_an_object() {
                state = states.remove(&declared.identity).unwrap_or_default();
                state.on_delete = manifest.on_delete.on(self.cause);
                state.wave = manifest.timing.wave;
                let key = &declared.identity.key;
                claim = resource.map(|resource| self.claim(&self.member.informer(resource), key));
            }
            listed.push(ListedObject { declared, claim, state });
        }
        listed
    }

    fn claim(&self, informer: &Rc<Informer>, key: &Key) -> Registration {
        self.claimant.map_or_else(|| informer.reader(), |claimant| informer.claim(key.clone(), claimant))
    }

    fn register(&self, informer: &Rc<Informer>) -> Registration {
        self.claimant.map_or_else(|| informer.reader(), |claimant| informer.register_work(claimant))
    }

    /// The kind's name and the key of each object that an autoscaler of this Work scales.
    fn autoscaler_targets(&self) -> Vec<(String, Key)> {
        let target_of = |manifest: &Arc<Manifest>| {
            let (kind, name) = manifest.scale_target()?;
            Some((kind, Key::new(manifest.namespace_or(&self.spec.default_namespace), &name)))
        };
        self.spec.readable().iter().filter_map(target_of).collect()
    }

    /// If the kind is not served, an object that `is_known` already tells whether the kind has namespaces.
    fn identity(
        &self,
        manifest: &Manifest,
        resource: Option<&Arc<Resource>>,
        is_known: impl Fn(&Identity) -> bool,
    ) -> Identity {
        let generated_name = manifest.has_generated_name.then(|| self.spec.generated_name(manifest, self.owner));
        let named = |namespaced| {
            let key = manifest.key(namespaced, &self.spec.default_namespace);
            let generated = generated_name.as_ref().map(|name| Key::new(key.namespace(), name));
            Identity { kind: manifest.kind.clone(), key: generated.unwrap_or(key) }
        };
        named(match resource {
            Some(resource) => resource.info.namespaced,
            None => is_known(&named(true)) || !manifest.namespace.is_empty() && !is_known(&named(false)),
        })
    }

    /// Whether `spec.namespaces` of the MemberCluster rules the object out.
    fn beyond_limits(&self, identity: &Identity, resource: Option<&Arc<Resource>>) -> Option<ManifestProblem> {
        match identity.key.namespace() {
            "" => self.session?.admit(resource?).err().map(ManifestProblem::Unresolved),
            namespace => (!self.session?.reaches(namespace)).then_some(ManifestProblem::NamespaceNotAllowed),
        }
    }

    /// The kinds of the listed objects, of the dropped objects, and of the record.
    pub fn kinds_in_use(&self, inventory: &Inventory, recorded: &[Kind]) -> Vec<KindInUse> {
        let is_used = |manifest: &Manifest| manifest.invalid.is_none() && !manifest.timing.never_runs();
        let valid = || inventory.listed.iter().filter(|listed| is_used(&listed.declared.manifest));
        let mut kinds: BTreeSet<&Kind> = recorded.iter().collect();
        kinds.extend(valid().map(|listed| &listed.declared.identity.kind));
        kinds.extend(inventory.dropped.keys().map(|identity| &identity.kind));

        let mut in_use = Vec::with_capacity(kinds.len());
        for kind in kinds {
            // A manifest's version is preferred, so that one informer serves both the claim and the search.
            let mut manifests = self.spec.readable().iter().filter(|manifest| manifest.kind == *kind);
            let served = manifests.find_map(|manifest| self.discovery.resolve(kind, Some(&manifest.version)).ok());
            let resource = served.map_or_else(|| self.discovery.resolve(kind, None), Ok);
            let resource = resource.and_then(|found| self.session.map_or(Ok(found), |session| session.admit(found)));
            let registration = resource.map(|resource| self.register(&self.member.informer(resource)));
            in_use.push(KindInUse { kind: kind.clone(), registration: registration.map_err(Box::new) });
        }
        // If manifests use a second version of a kind, that version's informer must watch too.
        for informer in valid().filter_map(|listed| listed.claim.as_ref()).map(|claim| &claim.informer) {
            if !in_use.iter().any(|known| known.informer().is_ok_and(|known| Rc::ptr_eq(known, informer))) {
                let registration = Ok(self.register(informer));
                in_use.push(KindInUse { kind: informer.resource().kind.clone(), registration });
            }
        }
        in_use.sort_by(|a, b| a.kind.cmp(&b.kind));
        in_use
    }
}

/// Whether `crd` is the definition that will serve `object`.
fn defines(crd: &Manifest, object: &Manifest) -> bool {
    #[derive(Deserialize)]
    struct Crd {
        spec: CrdSpec,
    }
    #[derive(Deserialize)]
    struct CrdSpec {
        names: Named,
        versions: Vec<Named>,
    }
    #[derive(Deserialize)]
    struct Named {
        #[serde(alias = "kind")]
        name: String,
    }
    // The cheap checks come first, since a CRD can be a megabyte of schema.
    crd.kind.is_crd()
        && crd.name.split_once('.').is_some_and(|(_, group)| group == object.kind.group())
        && crd.json().contains(&format!("\"{}\"", object.kind.name()))
        && serde_json::from_str(&crd.json()).is_ok_and(|Crd { spec }| {
            spec.names.name == object.kind.name()
                && spec.versions.iter().any(|version| *version.name == *object.version)
        })
}

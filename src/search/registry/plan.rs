//! The union of all registries: for each kind and member, the namespaces to serve.

use std::collections::{BTreeMap, BTreeSet};

use fleetcast_actors::api::{ResourceRegistrySpec, ResourceRegistryStatus};
use kube::core::{Selector, SelectorExt};

use crate::search::cache::scope::RegisteredNamespaces;
use crate::search::kind_name::KindName;

/// A ResourceRegistry as the hub has it.
#[derive(Clone, Debug)]
pub struct Registry {
    pub generation: i64,
    pub resource_version: String,
    /// The spec, or the reason why it cannot be decoded.
    pub spec: Result<ResourceRegistrySpec, String>,
    pub status: Option<ResourceRegistryStatus>,
}

/// What one valid registry asks for.
pub struct RegistrySelection {
    clusters: Selector,
    kinds: BTreeMap<KindName, RegisteredNamespaces>,
    /// The registry lists Secrets, but the manager does not allow them. The registry's other kinds are still served.
    pub secrets_refused: bool,
}

impl RegistrySelection {
    pub fn new(registry: &Registry, allow_secrets: bool) -> Result<Self, String> {
        let spec = registry.spec.as_ref().map_err(|why| format!("spec: {why}"))?;
        let clusters = Selector::try_from(spec.cluster_selector.clone());
        let clusters = clusters.map_err(|error| format!("spec.clusterSelector: {}", error.0))?;
        let mut selection = Self { clusters, kinds: BTreeMap::new(), secrets_refused: false };
        for selector in &spec.resource_selectors {
            let kind = KindName::new(&selector.api_version, &selector.kind);
            if kind.group.is_empty() && kind.kind.eq_ignore_ascii_case("Secret") && !allow_secrets {
                selection.secrets_refused = true;
                continue;
            }
            let namespaces = selector
                .namespace
                .clone()
                .map_or(RegisteredNamespaces::All, |name| RegisteredNamespaces::Only([name].into()));
            widen(&mut selection.kinds, kind, &namespaces);
        }
        Ok(selection)
    }

    pub fn selects(&self, labels: &BTreeMap<String, String>) -> bool {
        self.clusters.matches(labels)
    }

    pub fn kinds(&self) -> impl Iterator<Item = (&KindName, &RegisteredNamespaces)> {
        self.kinds.iter()
    }
}

/// The namespaces to subscribe to, by hub namespace and kind, and then by member.
#[derive(Default)]
pub struct SubscriptionPlan(BTreeMap<(String, KindName), BTreeMap<String, RegisteredNamespaces>>);

impl SubscriptionPlan {
    pub fn add(&mut self, hub_namespace: &str, selection: &RegistrySelection, selected: &[String]) {
        for (kind, namespaces) in &selection.kinds {
            let clusters = self.0.entry((hub_namespace.to_owned(), kind.clone())).or_default();
            for cluster in selected {
                widen(clusters, cluster.clone(), namespaces);
            }
        }
    }

    pub fn kinds(&self) -> impl Iterator<Item = (&(String, KindName), &BTreeMap<String, RegisteredNamespaces>)> {
        self.0.iter()
    }
}

fn widen<K: Ord>(all: &mut BTreeMap<K, RegisteredNamespaces>, key: K, more: &RegisteredNamespaces) {
    match (all.entry(key).or_insert(RegisteredNamespaces::Only(BTreeSet::new())), more) {
        (RegisteredNamespaces::Only(names), RegisteredNamespaces::Only(more)) => names.extend(more.iter().cloned()),
        (namespaces, _) => *namespaces = RegisteredNamespaces::All,
    }
}

#[cfg(test)]
impl Registry {
    pub fn of(resources: impl IntoIterator<Item = fleetcast_actors::api::ResourceSelector>) -> Self {
        let spec = Ok(ResourceRegistrySpec::new(Default::default(), resources));
        Self { generation: 1, resource_version: "1".into(), spec, status: None }
    }
}

#[cfg(test)]
mod tests {
    use fleetcast_actors::api::ResourceSelector;

    use super::*;

    #[test]
    fn each_member_gets_the_union_of_only_the_registries_that_select_it() {
        let pods = || ResourceSelector::new("v1", "Pod");
        let mut plan = SubscriptionPlan::default();
        for (hub_namespace, selector, clusters) in [
            ("one", pods().in_namespace("x"), &["a", "b", "c"][..]),
            ("one", pods(), &["c"]),
            ("one", pods().in_namespace("y"), &["b", "c"]),
            ("other", pods(), &["a"]),
        ] {
            let selected = Vec::from_iter(clusters.iter().map(ToString::to_string));
            plan.add(hub_namespace, &RegistrySelection::new(&Registry::of([selector]), false).unwrap(), &selected);
        }
        let found = &plan.0[&("one".to_owned(), KindName::new("v1", "Pod"))];
        assert_eq!(format!("{found:?}"), r#"{"a": Only({"x"}), "b": Only({"x", "y"}), "c": All}"#);
    }

    #[test]
    fn only_core_secrets_need_the_flag() {
        let kinds = [("v1", "Secret"), ("v1", "secret"), ("example.com/v1", "Secret")];
        let registry = Registry::of(kinds.map(|(api_version, kind)| ResourceSelector::new(api_version, kind)));
        let summary = |allow| {
            RegistrySelection::new(&registry, allow).map(|selection| (selection.secrets_refused, selection.kinds.len()))
        };
        assert_eq!((summary(false), summary(true)), (Ok((true, 1)), Ok((false, 3))));
    }
}

//! What the registries add up to: for each kind and member, the namespaces to serve.

use std::collections::{BTreeMap, BTreeSet};

use fleetcast_actors::api::{ResourceRegistrySpec, ResourceRegistryStatus};
use kube::core::{Selector, SelectorExt};

use crate::search::index::Namespaces;
use crate::search::kind::KindName;

/// A ResourceRegistry as the hub has it.
#[derive(Clone, Debug)]
pub struct Registry {
    pub generation: i64,
    pub resource_version: String,
    /// Or why it cannot be decoded.
    pub spec: Result<ResourceRegistrySpec, String>,
    pub status: Option<ResourceRegistryStatus>,
}

/// What one valid registry asks for.
pub struct Rules {
    clusters: Selector,
    kinds: BTreeMap<KindName, Namespaces>,
    /// It lists Secrets, and the manager does not allow that. The rest of it holds.
    pub secrets_refused: bool,
}

impl Rules {
    pub fn new(registry: &Registry, allow_secrets: bool) -> Result<Self, String> {
        let spec = registry.spec.as_ref().map_err(|why| format!("spec: {why}"))?;
        let clusters = Selector::try_from(spec.cluster_selector.clone());
        let clusters = clusters.map_err(|error| format!("spec.clusterSelector: {}", error.0))?;
        let mut rules = Self { clusters, kinds: BTreeMap::new(), secrets_refused: false };
        for selector in &spec.resource_selectors {
            let kind = KindName::new(&selector.api_version, &selector.kind);
            if kind.group.is_empty() && kind.kind.eq_ignore_ascii_case("Secret") && !allow_secrets {
                rules.secrets_refused = true;
                continue;
            }
            let namespaces = selector.namespace.clone().map_or(Namespaces::All, |name| Namespaces::Only([name].into()));
            widen(&mut rules.kinds, kind, &namespaces);
        }
        Ok(rules)
    }

    pub fn selects(&self, labels: &BTreeMap<String, String>) -> bool {
        self.clusters.matches(labels)
    }

    pub fn kinds(&self) -> impl Iterator<Item = (&KindName, &Namespaces)> {
        self.kinds.iter()
    }
}

/// By hub namespace and kind, and then by member.
#[derive(Default)]
pub struct Plan(BTreeMap<(String, KindName), BTreeMap<String, Namespaces>>);

impl Plan {
    pub fn add(&mut self, fleet: &str, rules: &Rules, selected: &[String]) {
        for (kind, namespaces) in &rules.kinds {
            let clusters = self.0.entry((fleet.to_owned(), kind.clone())).or_default();
            for cluster in selected {
                widen(clusters, cluster.clone(), namespaces);
            }
        }
    }

    pub fn kinds(&self) -> impl Iterator<Item = (&(String, KindName), &BTreeMap<String, Namespaces>)> {
        self.0.iter()
    }
}

fn widen<K: Ord>(all: &mut BTreeMap<K, Namespaces>, key: K, more: &Namespaces) {
    match (all.entry(key).or_insert(Namespaces::Only(BTreeSet::new())), more) {
        (Namespaces::Only(names), Namespaces::Only(more)) => names.extend(more.iter().cloned()),
        (namespaces, _) => *namespaces = Namespaces::All,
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
    fn registries_add_up_for_each_member_without_widening_the_others() {
        let pods = || ResourceSelector::new("v1", "Pod");
        let mut plan = Plan::default();
        for (fleet, selector, clusters) in [
            ("one", pods().in_namespace("x"), &["a", "b", "c"][..]),
            ("one", pods(), &["c"]),
            ("one", pods().in_namespace("y"), &["b", "c"]),
            ("other", pods(), &["a"]),
        ] {
            let selected = Vec::from_iter(clusters.iter().map(ToString::to_string));
            plan.add(fleet, &Rules::new(&Registry::of([selector]), false).unwrap(), &selected);
        }
        let found = &plan.0[&("one".to_owned(), KindName::new("v1", "Pod"))];
        assert_eq!(format!("{found:?}"), r#"{"a": Only({"x"}), "b": Only({"x", "y"}), "c": All}"#);
    }

    #[test]
    fn only_core_secrets_need_the_flag() {
        let kinds = [("v1", "Secret"), ("v1", "secret"), ("example.com/v1", "Secret")];
        let registry = Registry::of(kinds.map(|(api_version, kind)| ResourceSelector::new(api_version, kind)));
        let summary = |allow| Rules::new(&registry, allow).map(|rules| (rules.secrets_refused, rules.kinds.len()));
        assert_eq!((summary(false), summary(true)), (Ok((true, 1)), Ok((false, 3))));
    }
}

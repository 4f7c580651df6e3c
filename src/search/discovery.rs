//! The documents from which clients learn what is registered. A right to any one kind is enough to read them, so they
//! name kinds and say nothing else, not even in a warning.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use kube::core::Version;
use serde_json::{Value, json};

use super::access::Right;
use super::catalog::Kinds;
use super::refusal::Refusal;
use super::route::{Document, qualified};

/// The hub can only be asked about one right at a time, and a caller with none costs this many reviews.
const MAX_RIGHTS: usize = 256;

/// A caller who has any one of these rights may read the documents. The most common rights come first.
pub fn sufficient_rights(fleet: &str, kinds: &Kinds) -> Vec<Right> {
    let right = |verb, resource: &str, namespace: Option<&String>| Right::Read {
        fleet: fleet.to_owned(),
        verb,
        resource: resource.to_owned(),
        namespace: namespace.cloned(),
    };
    let resources: Vec<_> = (kinds.values())
        .filter_map(|kind| {
            let resource = qualified(&kind.resource()?.plural, &kind.name.group);
            Some((resource, kind.read().index.some_namespaces(MAX_RIGHTS)))
        })
        .collect();
    let everywhere = resources.iter().map(|(resource, _)| (resource, None));
    let by_name = resources.iter().flat_map(|(resource, names)| names.iter().map(move |name| (resource, Some(name))));
    let places = everywhere.chain(by_name);
    let reads = ["list", "get", "watch"]
        .into_iter()
        .flat_map(|verb| places.clone().map(move |(resource, namespace)| right(verb, resource, namespace)));
    std::iter::once(right("get", "discovery", None)).chain(reads).take(MAX_RIGHTS).collect()
}

pub fn document(wanted: &Document, kinds: &Kinds) -> Result<Value, Refusal> {
    let served: Vec<_> = kinds.values().filter_map(|kind| Some((&kind.name, kind.resource()?))).collect();
    let mut groups = BTreeMap::<&str, BTreeSet<&str>>::new();
    for (name, _) in &served {
        groups.entry(&name.group).or_default().insert(&name.version);
    }
    let core = groups.remove("").unwrap_or_default();
    let unknown = || Refusal::not_found("nothing of this API group and version is registered for search");
    Ok(match wanted {
        Document::CoreVersions => json!({"kind": "APIVersions", "versions": core, "serverAddressByClientCIDRs": []}),
        Document::Groups => {
            let groups: Vec<_> = groups.iter().map(|(name, versions)| group(name, versions)).collect();
            json!({"apiVersion": "v1", "kind": "APIGroupList", "groups": groups})
        }
        Document::Group(name) => group(name, groups.get(name.as_str()).ok_or_else(unknown)?),
        Document::Resources { group, version } => {
            let within: Vec<_> =
                served.iter().filter(|(name, _)| name.group == *group && name.version == *version).collect();
            let api_version = within.first().ok_or_else(unknown)?.0.api_version();
            let resources = within.iter().map(|(name, resource)| {
                json!({
                    "name": resource.plural,
                    "singularName": resource.singular,
                    "kind": name.kind,
                    "namespaced": resource.namespaced,
                    "shortNames": resource.short_names,
                    "categories": resource.categories,
                    "verbs": ["get", "list", "watch"],
                })
            });
            let resources: Vec<_> = resources.collect();
            json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": api_version, "resources": resources})
        }
    })
}

fn group(name: &str, versions: &BTreeSet<&str>) -> Value {
    let mut versions = Vec::from_iter(versions);
    versions.sort_by_cached_key(|version| Reverse(Version::parse(version).priority()));
    let versions: Vec<_> = versions
        .iter()
        .map(|version| json!({"groupVersion": format!("{name}/{version}"), "version": version}))
        .collect();
    json!({"apiVersion": "v1", "kind": "APIGroup", "name": name, "preferredVersion": versions.first(), "versions": versions})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_stable_version_is_preferred() {
        let group = group("example.com", &["v1", "v10", "v11beta1", "v2"].into());
        assert_eq!(group["preferredVersion"]["groupVersion"], "example.com/v10");
    }
}

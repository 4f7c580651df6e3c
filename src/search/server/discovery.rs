//! The discovery documents of the registered kinds.
//!
//! A right to read any one kind is enough to read the documents. So the responses only name kinds, and say nothing
//! about members or objects, not even in a warning.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use fleetcast_actors::ResourceInfo;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{
    APIGroup, APIGroupList, APIResource, APIResourceList, APIVersions, GroupVersionForDiscovery,
};
use kube::core::GroupVersion;
use serde_json::{Value, json};

use super::access::{POD_LOGS, Right};
use super::route::{DiscoveryDocument, qualified};
use crate::search::api_error::ApiError;
use crate::search::cache::Kinds;

pub const VERBS: [&str; 3] = ["get", "list", "watch"];
/// The hub reviews one right at a time, so a caller with no rights costs this many SubjectAccessReviews.
const MAX_RIGHTS: usize = 256;

/// A caller who has any one of these rights may read the documents. The most common rights come first.
pub fn sufficient_rights(hub_namespace: &str, kinds: &Kinds) -> Vec<Right> {
    let right = |verb, resource: &str, namespace: Option<&String>| Right::Read {
        hub_namespace: hub_namespace.to_owned(),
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
    let all_namespaces = resources.iter().map(|(resource, _)| (resource, None));
    let single_namespaces =
        resources.iter().flat_map(|(resource, names)| names.iter().map(move |name| (resource, Some(name))));
    let targets = all_namespaces.chain(single_namespaces);
    let reads = ["list", "get", "watch"]
        .into_iter()
        .flat_map(|verb| targets.clone().map(move |(resource, namespace)| right(verb, resource, namespace)));
    std::iter::once(right("get", "discovery", None)).chain(reads).take(MAX_RIGHTS).collect()
}

pub fn document(wanted: &DiscoveryDocument, kinds: &Kinds) -> Result<Value, ApiError> {
    let served: Vec<_> = kinds.values().filter_map(|kind| Some((&kind.name, kind.resource()?))).collect();
    let mut groups = BTreeMap::<&str, BTreeSet<&str>>::new();
    for (name, _) in &served {
        groups.entry(&name.group).or_default().insert(&name.version);
    }
    let core = groups.remove("").unwrap_or_default();
    let unknown = || ApiError::not_found("nothing of this API group and version is registered for search");
    Ok(match wanted {
        DiscoveryDocument::CoreVersions => {
            let versions = core.into_iter().map(str::to_owned).collect();
            json!(APIVersions { versions, ..APIVersions::default() })
        }
        DiscoveryDocument::Groups => {
            let groups = groups.iter().map(|(name, versions)| api_group(name, versions)).collect();
            json!(APIGroupList { groups })
        }
        DiscoveryDocument::Group(name) => {
            let versions = groups.get(name.as_str()).ok_or_else(unknown)?;
            json!(api_group(name, versions))
        }
        DiscoveryDocument::Resources { group, version } => {
            let matching = served.iter().filter(|(name, _)| name.group == *group && name.version == *version);
            let mut resources: Vec<_> = matching.map(|(name, resource)| api_resource(&name.kind, resource)).collect();
            if group.is_empty() && resources.iter().any(|resource| resource.kind == "Pod") {
                let (name, kind, verbs) = (POD_LOGS.to_owned(), "Pod".to_owned(), vec!["get".to_owned()]);
                resources.push(APIResource { name, kind, namespaced: true, verbs, ..APIResource::default() });
            }
            if resources.is_empty() {
                return Err(unknown());
            }
            json!(APIResourceList { group_version: GroupVersion::gv(group, version).api_version(), resources })
        }
    })
}

fn api_resource(kind: &str, resource: &ResourceInfo) -> APIResource {
    APIResource {
        name: resource.plural.clone(),
        singular_name: resource.singular.clone(),
        kind: kind.to_owned(),
        namespaced: resource.namespaced,
        short_names: Some(resource.short_names.clone()),
        categories: Some(resource.categories.clone()),
        verbs: VERBS.map(str::to_owned).into(),
        ..APIResource::default()
    }
}

fn api_group(name: &str, versions: &BTreeSet<&str>) -> APIGroup {
    let mut versions = Vec::from_iter(versions.iter().copied());
    versions.sort_by_cached_key(|version| Reverse(kube::core::Version::parse(version).priority()));
    let for_discovery = |version: &str| GroupVersionForDiscovery {
        group_version: GroupVersion::gv(name, version).api_version(),
        version: version.to_owned(),
    };
    let versions: Vec<_> = versions.into_iter().map(for_discovery).collect();
    APIGroup { name: name.to_owned(), preferred_version: versions.first().cloned(), versions, ..APIGroup::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_stable_version_is_preferred() {
        let group = api_group("example.com", &["v1", "v10", "v11beta1", "v2"].into());
        assert_eq!(group.preferred_version.unwrap().group_version, "example.com/v10");
    }
}

//! Which kinds a server offers. One broken group fails alone, and a kind is forgotten only when the server confirms it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream};
use serde::Deserialize;

use super::{Call, Connection, RequestError, Resource, ResourceInfo, resource::group_version_path};
use crate::object::identity::Kind;

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
    application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,application/json";
const GROUP_DEADLINE: Duration = Duration::from_secs(3);

#[derive(Debug, Default, PartialEq)]
pub(crate) struct DiscoveryCache {
    /// The preferred version comes first.
    kinds: BTreeMap<Kind, Vec<Arc<Resource>>>,
    /// Groups that exist but did not say what they hold.
    silent_groups: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Unresolved {
    #[error("the kind {0} is not served by this member: check apiVersion and kind, or install its CRD")]
    Kind(Kind),
    #[error("version {version} of {kind} is not served by this member, which serves {served}")]
    Version { kind: Kind, version: String, served: String },
    #[error("the member's API group {0} is not answering: check its APIService")]
    Group(String),
    #[error(
        "{0} is cluster-scoped, and this member is limited to the namespaces in spec.namespaces of its MemberCluster: \
         leave that kind to an administrator of the member"
    )]
    ClusterScoped(Kind),
}

impl Unresolved {
    /// Whether the kind may resolve after the next discovery.
    pub fn may_be_temporary(&self) -> bool {
        !matches!(self, Self::ClusterScoped(_))
    }
}

impl DiscoveryCache {
    /// The resource for `kind` in `version`, or in the member's preferred version.
    pub fn resolve(&self, kind: &Kind, version: Option<&str>) -> Result<&Arc<Resource>, Unresolved> {
        let versions = self.kinds.get(kind).map_or(&[][..], Vec::as_slice);
        match versions.iter().find(|resource| version.is_none_or(|version| resource.version == version)) {
            Some(resource) => Ok(resource),
            None if self.silent_groups.contains(kind.group()) => Err(Unresolved::Group(kind.group().to_owned())),
            None if versions.is_empty() => Err(Unresolved::Kind(kind.clone())),
            None => Err(Unresolved::Version {
                kind: kind.clone(),
                version: version.unwrap_or_default().to_owned(),
                served: versions.iter().map(|resource| resource.version.as_str()).collect::<Vec<_>>().join(", "),
            }),
        }
    }

    /// Each kind, in the member's preferred version.
    pub fn preferred(&self) -> impl Iterator<Item = &Arc<Resource>> {
        self.kinds.values().filter_map(|versions| versions.first())
    }

    pub async fn discover(connection: &Connection, last_good: &Self) -> Result<Self, RequestError> {
        let mut discovery = Self::default();
        let mut to_ask = Vec::new();
        for root in ["/api", "/apis"] {
            let document: Root = connection.decode(Call::get(root).accept(AGGREGATED)).await?;
            to_ask.extend(document.versions.into_iter().map(|version| (String::new(), version)));
            for group in document.groups {
                to_ask.extend(group.versions.into_iter().map(|version| (group.name.clone(), version.version)));
            }
            for group in document.items {
                for version in group.versions {
                    if version.freshness == "Stale" {
                        discovery.silent_groups.insert(group.metadata.name.clone());
                    }
                    discovery.add(&group.metadata.name, &version.version, version.resources);
                }
            }
        }
        // A server that is starting leaves things out, so ask for each version that has lost a kind.
        for resource in last_good.kinds.values().flatten() {
            let group_version = (resource.kind.group().to_owned(), resource.version.clone());
            if discovery.lacks(resource) && !to_ask.contains(&group_version) {
                to_ask.push(group_version);
            }
        }
        discovery.ask_each(connection, to_ask).await;
        if discovery.kinds.is_empty() {
            return Err(RequestError::Undecodable);
        }
        for resource in last_good.kinds.values().flatten() {
            if discovery.lacks(resource) && discovery.silent_groups.contains(resource.kind.group()) {
                discovery.kinds.entry(resource.kind.clone()).or_default().push(resource.clone());
            }
        }
        Ok(discovery)
    }

    async fn ask_each(&mut self, connection: &Connection, group_versions: Vec<(String, String)>) {
        let ask = |(group, version): (String, String)| async move {
            let reply = connection.find(Call::get(group_version_path(&group, &version)));
            let resources = match tokio::time::timeout(GROUP_DEADLINE, reply).await {
                Ok(Ok(Some(body))) => serde_json::from_slice::<Version>(&body).ok().map(|list| list.resources),
                Ok(Ok(None)) => Some(Vec::new()),
                _ => None,
            };
            (group, version, resources)
        };
        let mut answers = stream::iter(group_versions).map(ask).buffered(8);
        while let Some((group, version, resources)) = answers.next().await {
            match resources {
                Some(resources) => self.add(&group, &version, resources),
                None => drop(self.silent_groups.insert(group)),
            }
        }
    }

    fn lacks(&self, resource: &Resource) -> bool {
        self.resolve(&resource.kind, Some(&resource.version)).is_err()
    }

    fn add(&mut self, group: &str, version: &str, entries: Vec<Entry>) {
        for entry in entries {
            // What cannot be watched, such as a TokenReview or a subresource, cannot be kept as declared.
            if entry.name.contains('/') || !entry.verbs.iter().any(|verb| verb == "watch") {
                continue;
            }
            let kind = Kind::new(group, entry.response_kind.as_ref().map_or(&entry.kind, |response| &response.kind));
            let info = ResourceInfo {
                plural: entry.name,
                singular: entry.singular_name,
                namespaced: entry.namespaced || entry.scope == "Namespaced",
                short_names: entry.short_names,
                categories: entry.categories,
            };
            let resource = Resource { kind: kind.clone(), version: version.to_owned(), info };
            if self.lacks(&resource) {
                self.kinds.entry(kind).or_insert_with(|| Vec::with_capacity(1)).push(Arc::new(resource));
            }
        }
    }
}

#[cfg(test)]
impl DiscoveryCache {
    pub fn of(resources: impl IntoIterator<Item = Resource>) -> Self {
        let kinds = resources.into_iter().map(|resource| (resource.kind.clone(), vec![Arc::new(resource)]));
        Self { kinds: kinds.collect(), ..Self::default() }
    }
}

// These read both the aggregated documents and the older ones.

#[derive(Default, Deserialize)]
#[serde(default)]
struct Root {
    items: Vec<Group>,
    groups: Vec<Group>,
    versions: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Group {
    metadata: Named,
    name: String,
    versions: Vec<Version>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    name: String,
    kind: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Version {
    version: String,
    freshness: String,
    resources: Vec<Entry>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    #[serde(alias = "resource")]
    name: String,
    #[serde(alias = "singularResource")]
    singular_name: String,
    kind: String,
    response_kind: Option<Named>,
    namespaced: bool,
    scope: String,
    #[serde(deserialize_with = "null_as_empty")]
    verbs: Vec<String>,
    short_names: Vec<String>,
    categories: Vec<String>,
}

fn null_as_empty<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

//! Which kinds a server offers. One broken group fails alone, and a kind is forgotten only when the server confirms
//! that the kind is gone.
//!
//! The documents are decoded into kube's types. kube's `Discovery` is not used: one broken group fails all of it, and
//! it ignores that a group is stale.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, LazyLock},
    time::Duration,
};

use futures::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResource};
use kube::core::{
    GroupVersion,
    discovery::{
        v2::{ACCEPT_AGGREGATED_DISCOVERY_V2, APIGroupDiscovery},
        verbs::WATCH,
    },
};
use parking_lot::Mutex;
use serde::Deserialize;

use super::{Call, Connection, RequestError, Resource, ResourceInfo, resource::group_version_path};
use crate::object::{
    identity::Kind,
    pointer::drop_nulls,
    shared::{ContentId, Shared},
};

const GROUP_DEADLINE: Duration = Duration::from_secs(3);
const GROUPS_AT_ONCE: usize = 8;

#[derive(Debug, Default, PartialEq, Hash)]
pub(crate) struct DiscoveryCache {
    /// The preferred version comes first.
    kinds: BTreeMap<Kind, Vec<Arc<Resource>>>,
    /// Groups that exist, but whose resources could not be read.
    failed_groups: BTreeSet<String>,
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
    /// The members of a fleet mostly serve the same kinds. Equal caches give the same `Arc`.
    pub fn into_shared(self) -> Arc<Self> {
        static IN_USE: LazyLock<Mutex<Shared<DiscoveryCache>>> = LazyLock::new(Mutex::default);
        let id = ContentId::of(&self);
        IN_USE.lock().get_or_insert_with(id, || Arc::new(self))
    }

    /// The resource for `kind` in `version`, or in the member's preferred version.
    pub fn resolve(&self, kind: &Kind, version: Option<&str>) -> Result<&Arc<Resource>, Unresolved> {
        let versions = self.kinds.get(kind).map_or(&[][..], Vec::as_slice);
        match versions.iter().find(|resource| version.is_none_or(|version| resource.version == version)) {
            Some(resource) => Ok(resource),
            None if self.failed_groups.contains(kind.group()) => Err(Unresolved::Group(kind.group().to_owned())),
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
        let mut to_fetch = Vec::new();
        for root in ["/api", "/apis"] {
            let body = connection.call(Call::get(root).accept(ACCEPT_AGGREGATED_DISCOVERY_V2)).await?;
            let document = RootDocument::decode(&body)?;
            to_fetch.extend(document.versions.iter().map(|version| GroupVersion::gv("", version)));
            for group in document.groups {
                to_fetch.extend(group.versions.iter().map(|version| GroupVersion::gv(&group.name, &version.version)));
            }
            for group in document.items {
                discovery.add_aggregated(group);
            }
        }
        // A server that is starting leaves kinds out, so ask again for each version that has lost a kind.
        for resource in last_good.kinds.values().flatten().filter(|resource| discovery.lacks(resource)) {
            let group_version = GroupVersion::gv(resource.kind.group(), &resource.version);
            if !to_fetch.contains(&group_version) {
                to_fetch.push(group_version);
            }
        }
        discovery.fetch_each(connection, to_fetch).await;
        if discovery.kinds.is_empty() {
            return Err(RequestError::Undecodable);
        }
        for resource in last_good.kinds.values().flatten() {
            if discovery.lacks(resource) && discovery.failed_groups.contains(resource.kind.group()) {
                discovery.kinds.entry(resource.kind.clone()).or_default().push(resource.clone());
            }
        }
        Ok(discovery)
    }

    async fn fetch_each(&mut self, connection: &Connection, group_versions: Vec<GroupVersion>) {
        let fetch = async |group_version| (fetch_resources(connection, &group_version).await, group_version);
        let mut replies = stream::iter(group_versions).map(&fetch).buffered(GROUPS_AT_ONCE);
        while let Some((resources, GroupVersion { group, version })) = replies.next().await {
            let Some(resources) = resources else {
                self.failed_groups.insert(group);
                continue;
            };
            let scalable: Vec<String> = resources
                .iter()
                .filter_map(|resource| Some(resource.name.strip_suffix("/scale")?.to_owned()))
                .collect();
            for resource in resources {
                let has_scale = scalable.contains(&resource.name);
                let info = ResourceInfo {
                    plural: resource.name,
                    singular: resource.singular_name,
                    namespaced: resource.namespaced,
                    short_names: resource.short_names.unwrap_or_default(),
                    categories: resource.categories.unwrap_or_default(),
                };
                let kind = Kind::new(&group, &resource.kind);
                self.add(Resource { kind, version: version.clone(), info, has_scale }, &resource.verbs);
            }
        }
    }

    fn add_aggregated(&mut self, group: APIGroupDiscovery) {
        let group_name = group.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
        for version in group.versions {
            if version.freshness.as_deref() == Some("Stale") {
                self.failed_groups.insert(group_name.clone());
            }
            let version_name = version.version.unwrap_or_default();
            for resource in version.resources {
                let has_scale = resource.subresources.iter().any(|found| found.subresource.as_deref() == Some("scale"));
                let info = ResourceInfo {
                    plural: resource.resource.unwrap_or_default(),
                    singular: resource.singular_resource.unwrap_or_default(),
                    namespaced: resource.scope.as_deref() == Some("Namespaced"),
                    short_names: resource.short_names,
                    categories: resource.categories,
                };
                let kind_name = resource.response_kind.and_then(|response| response.kind).unwrap_or_default();
                let kind = Kind::new(&group_name, &kind_name);
                self.add(Resource { kind, version: version_name.clone(), info, has_scale }, &resource.verbs);
            }
        }
    }

    fn lacks(&self, resource: &Resource) -> bool {
        self.resolve(&resource.kind, Some(&resource.version)).is_err()
    }

    fn add(&mut self, resource: Resource, verbs: &[String]) {
        // A subresource has a slash in its name. The other characters would change a path, as kube escapes no plural.
        let is_one_segment = !resource.info.plural.contains(['/', '?', '#', '%']);
        // A kind that cannot be watched, such as TokenReview, cannot be kept as declared.
        let can_watch = verbs.iter().any(|verb| verb == WATCH);
        if is_one_segment && can_watch && self.lacks(&resource) {
            let versions = self.kinds.entry(resource.kind.clone()).or_insert_with(|| Vec::with_capacity(1));
            versions.push(Arc::new(resource));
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

/// `None` if the group fails. A group that does not exist has no resources.
async fn fetch_resources(connection: &Connection, group_version: &GroupVersion) -> Option<Vec<APIResource>> {
    /// `APIResourceList` would refuse a document whose `apiVersion` or `kind` is not the usual one.
    #[derive(Deserialize)]
    struct ResourceList {
        #[serde(default)]
        resources: Vec<APIResource>,
    }
    let reply = connection.find(Call::get(group_version_path(&group_version.group, &group_version.version)));
    match tokio::time::timeout(GROUP_DEADLINE, reply).await {
        Ok(Ok(Some(body))) => serde_json::from_slice::<ResourceList>(&body).ok().map(|list| list.resources),
        Ok(Ok(None)) => Some(Vec::new()),
        Ok(Err(_)) | Err(_) => None,
    }
}

/// The reply to `/api` or `/apis`. The server chooses one of three forms, and each form fills one field.
#[derive(Default, Deserialize)]
#[serde(default)]
struct RootDocument {
    /// Aggregated discovery, which includes the resources.
    items: Vec<APIGroupDiscovery>,
    /// `/apis` without aggregated discovery.
    groups: Vec<APIGroup>,
    /// `/api` without aggregated discovery.
    versions: Vec<String>,
}

impl RootDocument {
    fn decode(body: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(body).or_else(|_| {
            // A server writes `"verbs": null` for a resource without verbs, and kube's types refuse a null list.
            let mut document = serde_json::from_slice(body)?;
            drop_nulls(&mut document);
            serde_json::from_value(document)
        })
    }
}

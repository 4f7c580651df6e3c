//! A resource that a server offers, and the paths of its objects.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Resource as _,
    core::{ApiResource, DynamicObject, GroupVersionKind},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::object::identity::Kind;

const UNSAFE_IN_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// What a member's discovery says of a kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ResourceInfo {
    /// The name in paths, such as `deployments`.
    pub plural: String,
    /// Such as `deployment`.
    pub singular: String,
    /// Whether the kind is namespaced.
    pub namespaced: bool,
    /// Such as `deploy`.
    pub short_names: Vec<String>,
    /// Such as `all`.
    pub categories: Vec<String>,
}

/// One version of a kind, as a server offers it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Resource {
    pub kind: Kind,
    pub version: String,
    pub info: ResourceInfo,
    /// Whether an autoscaler can set its replicas.
    pub has_scale: bool,
}

impl Resource {
    /// A resource that needs no discovery.
    pub fn known(group: &str, version: &str, kind: &str, plural: &str, namespaced: bool) -> Self {
        let info = ResourceInfo { plural: plural.into(), namespaced, ..ResourceInfo::default() };
        Self { kind: Kind::new(group, kind), version: version.into(), info, has_scale: false }
    }

    /// A built-in or Fleetcast type.
    pub fn of<K: kube::Resource<DynamicType = ()>>(namespaced: bool) -> Self {
        Self::known(&K::group(&()), &K::version(&()), &K::kind(&()), &K::plural(&()), namespaced)
    }

    pub fn api_version(&self) -> String {
        self.kind.api_version(&self.version)
    }

    /// The path of the objects in `namespace`. An empty namespace means all namespaces.
    pub fn collection_path(&self, namespace: &str) -> String {
        let kind = GroupVersionKind::gvk(self.kind.group(), &self.version, self.kind.name());
        let resource = ApiResource::from_gvk_with_plural(&kind, &self.info.plural);
        let is_in_namespace = self.info.namespaced && !namespace.is_empty();
        DynamicObject::url_path(&resource, is_in_namespace.then_some(namespace))
    }

    /// The path of one object.
    pub fn object_path(&self, namespace: &str, name: &str) -> String {
        // kube escapes a name only while it builds a whole request, and gives no path by itself.
        format!("{}/{}", self.collection_path(namespace), utf8_percent_encode(name, UNSAFE_IN_NAME))
    }

    /// The path that the CRD of this resource has, if the resource has a CRD.
    pub fn crd_path(&self) -> String {
        let name = format!("{}.{}", self.info.plural, self.kind.group());
        Self::of::<CustomResourceDefinition>(false).object_path("", &name)
    }

    /// The path of the OpenAPI document for the resource's group and version.
    pub fn open_api_path(&self) -> String {
        format!("/openapi/v3{}", group_version_path(self.kind.group(), &self.version))
    }
}

/// kube builds this path only inside the requests of its own client.
pub(super) fn group_version_path(group: &str, version: &str) -> String {
    if group.is_empty() { format!("/api/{version}") } else { format!("/apis/{group}/{version}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_segment_of_the_path() {
        let roles = Resource::known("rbac.authorization.k8s.io", "v1", "Role", "roles", true);
        assert_eq!(
            roles.object_path("a", "system:x?dryRun=All#/.."),
            "/apis/rbac.authorization.k8s.io/v1/namespaces/a/roles/system%3Ax%3FdryRun%3DAll%23%2F.."
        );
        assert_eq!(Resource::known("", "v1", "Node", "nodes", false).collection_path("a"), "/api/v1/nodes");
    }
}

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::object::identity::Kind;

const UNSAFE_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// What a member's discovery says of a kind.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ResourceInfo {
    /// Its name in paths, such as `deployments`.
    pub plural: String,
    /// Such as `deployment`.
    pub singular: String,
    /// Whether its objects live in namespaces.
    pub namespaced: bool,
    /// Such as `deploy`.
    pub short_names: Vec<String>,
    /// Such as `all`.
    pub categories: Vec<String>,
}

/// One version of a kind, as a server offers it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Resource {
    pub kind: Kind,
    pub version: String,
    pub info: ResourceInfo,
}

impl Resource {
    /// A resource that needs no discovery.
    pub fn known(group: &str, version: &str, kind: &str, plural: &str, namespaced: bool) -> Self {
        let info = ResourceInfo { plural: plural.into(), namespaced, ..ResourceInfo::default() };
        Self { kind: Kind::new(group, kind), version: version.into(), info }
    }

    /// A built-in or Fleetcast type.
    pub fn of<K: kube::Resource<DynamicType = ()>>(namespaced: bool) -> Self {
        Self::known(&K::group(&()), &K::version(&()), &K::kind(&()), &K::plural(&()), namespaced)
    }

    pub fn api_version(&self) -> String {
        self.kind.api_version(&self.version)
    }

    /// The path of its objects in `namespace`, or in all if that is empty.
    pub fn collection(&self, namespace: &str) -> String {
        let mut path = group_version_path(self.kind.group(), &self.version);
        if self.info.namespaced && !namespace.is_empty() {
            push_segments(&mut path, &["namespaces", namespace]);
        }
        push_segments(&mut path, &[&self.info.plural]);
        path
    }

    /// The path of the CRD that defines it, if one does.
    pub fn definition(&self) -> String {
        let mut path = group_version_path("apiextensions.k8s.io", "v1");
        push_segments(
            &mut path,
            &["customresourcedefinitions", &format!("{}.{}", self.info.plural, self.kind.group())],
        );
        path
    }

    /// The path of the OpenAPI document of its group and version.
    pub fn open_api(&self) -> String {
        format!("/openapi/v3{}", group_version_path(self.kind.group(), &self.version))
    }

    pub fn object(&self, namespace: &str, name: &str) -> String {
        let mut path = self.collection(namespace);
        push_segments(&mut path, &[name]);
        path
    }
}

pub(super) fn group_version_path(group: &str, version: &str) -> String {
    let mut path = String::with_capacity(128);
    match group {
        "" => push_segments(&mut path, &["api", version]),
        _ => push_segments(&mut path, &["apis", group, version]),
    }
    path
}

fn push_segments(path: &mut String, segments: &[&str]) {
    for segment in segments {
        path.push('/');
        path.extend(utf8_percent_encode(segment, UNSAFE_IN_PATH));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_segment_of_the_path() {
        let roles = Resource::known("rbac.authorization.k8s.io", "v1", "Role", "roles", true);
        assert_eq!(
            roles.object("a", "system:x?dryRun=All#/.."),
            "/apis/rbac.authorization.k8s.io/v1/namespaces/a/roles/system%3Ax%3FdryRun%3DAll%23%2F.."
        );
        assert_eq!(Resource::known("", "v1", "Node", "nodes", false).collection("a"), "/api/v1/nodes");
    }
}

//! What a path asks for.

use percent_encoding::percent_decode_str;

use crate::search::api_error::ApiError;
use crate::search::contexts::UNIQUE_NAMES;

#[derive(Debug, PartialEq, Eq)]
pub struct Route {
    /// The hub namespace.
    pub hub_namespace: String,
    /// The member to read. `None` reads all members.
    pub cluster: Option<String>,
    /// Each object is named `NAME@MEMBER`.
    pub has_unique_names: bool,
    pub target: Target,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Target {
    ServerVersion,
    Discovery(DiscoveryDocument),
    ObjectPath(ObjectPath),
    /// The log of the Pod at this path.
    Log(ObjectPath),
    Review(Review),
}

/// What a caller can ask about itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Review {
    Access,
    Rules,
    Subject,
}

#[derive(Debug, PartialEq, Eq)]
pub enum DiscoveryDocument {
    CoreVersions,
    Groups,
    Group(String),
    Resources { group: String, version: String },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectPath {
    pub group: String,
    pub version: String,
    pub plural: String,
    pub namespace: Option<String>,
    pub name: Option<String>,
}

pub fn qualified(plural: &str, group: &str) -> String {
    if group.is_empty() { plural.to_owned() } else { format!("{plural}.{group}") }
}

impl ObjectPath {
    /// `pods` or `deployments.apps`: the resource that RBAC rules name.
    pub fn resource(&self) -> String {
        qualified(&self.plural, &self.group)
    }

    pub fn is_one_namespace_object(&self) -> bool {
        self.group.is_empty() && self.plural == "namespaces" && self.namespace.is_none() && self.name.is_some()
    }

    /// The member-side namespace that the caller needs a right for. As in Kubernetes, a request for a Namespace counts
    /// as a request in that namespace.
    pub fn namespace_to_authorize(&self) -> Option<&str> {
        if self.is_one_namespace_object() { self.name.as_deref() } else { self.namespace.as_deref() }
    }
}

impl Route {
    pub fn parse(path: &str) -> Result<Self, ApiError> {
        let segments = (path.split('/').filter(|segment| !segment.is_empty()))
            .map(|segment| percent_decode_str(segment).decode_utf8())
            .collect::<Result<Vec<_>, _>>()
            .map_err(|_| ApiError::bad_request("the path is not UTF-8"))?;
        let segments: Vec<&str> = segments.iter().map(AsRef::as_ref).collect();
        let (hub_namespace, cluster, rest) = match segments.as_slice() {
            ["fleets", hub_namespace, "clusters", cluster, rest @ ..] => {
                (hub_namespace, Some((*cluster).to_owned()), rest)
            }
            ["fleets", hub_namespace, rest @ ..] => (hub_namespace, None, rest),
            _ => return Err(unknown_path()),
        };
        let unique = rest.strip_prefix(&[UNIQUE_NAMES]).filter(|_| cluster.is_none());
        let target = match unique.unwrap_or(rest) {
            ["apis", "authorization.k8s.io", "v1", "selfsubjectaccessreviews"] => Target::Review(Review::Access),
            ["apis", "authorization.k8s.io", "v1", "selfsubjectrulesreviews"] => Target::Review(Review::Rules),
            ["apis", "authentication.k8s.io", "v1", "selfsubjectreviews"] => Target::Review(Review::Subject),
            ["version"] => Target::ServerVersion,
            ["api"] => Target::Discovery(DiscoveryDocument::CoreVersions),
            ["apis"] => Target::Discovery(DiscoveryDocument::Groups),
            ["apis", group] => Target::Discovery(DiscoveryDocument::Group((*group).to_owned())),
            ["api", version, rest @ ..] => parse_within_group_version("", version, rest)?,
            ["apis", group, version, rest @ ..] => parse_within_group_version(group, version, rest)?,
            _ => return Err(unknown_path()),
        };
        Ok(Self { hub_namespace: (*hub_namespace).to_owned(), cluster, has_unique_names: unique.is_some(), target })
    }
}

fn parse_within_group_version(group: &str, version: &str, rest: &[&str]) -> Result<Target, ApiError> {
    let (group, version) = (group.to_owned(), version.to_owned());
    let (namespace, plural, name) = match *rest {
        [] => return Ok(Target::Discovery(DiscoveryDocument::Resources { group, version })),
        [plural] => (None, plural, None),
        [plural, name] => (None, plural, Some(name)),
        ["namespaces", namespace, plural] => (Some(namespace), plural, None),
        ["namespaces", namespace, plural, name] => (Some(namespace), plural, Some(name)),
        ["namespaces", namespace, "pods", name, "log"] if group.is_empty() => (Some(namespace), "pods", Some(name)),
        _ => return Err(ApiError::not_found("search serves no subresources but pods/log: ask the member itself")),
    };
    let (namespace, name) = (namespace.map(str::to_owned), name.map(str::to_owned));
    let path = ObjectPath { group, version, plural: plural.to_owned(), namespace, name };
    Ok(if rest.len() == 5 { Target::Log(path) } else { Target::ObjectPath(path) })
}

fn unknown_path() -> ApiError {
    ApiError::not_found("search serves api, apis and version under /fleets/<hub namespace>/[clusters/<member>/]")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn objects(path: &str) -> ObjectPath {
        match Route::parse(path).unwrap().target {
            Target::ObjectPath(objects) => objects,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn paths_name_the_resource_and_the_namespace_to_authorize() {
        for (path, resource, authorized, name) in [
            ("/fleets/f/api/v1/pods", "pods", None, None),
            ("/fleets/f//api/v1/namespaces/a/pods/", "pods", Some("a"), None),
            ("/fleets/f/clusters/c/apis/apps/v1/namespaces/a/deployments/d", "deployments.apps", Some("a"), Some("d")),
            ("/fleets/f/api/v1/namespaces", "namespaces", None, None),
            ("/fleets/f/api/v1/namespaces/a", "namespaces", Some("a"), Some("a")),
            ("/fleets/f/apis/x.io/v1/namespaces/a", "namespaces.x.io", None, Some("a")),
            ("/fleets/f/api/v1/nodes/a%3Ab", "nodes", None, Some("a:b")),
        ] {
            let found = objects(path);
            assert_eq!(
                (&*found.resource(), found.namespace_to_authorize(), found.name.as_deref()),
                (resource, authorized, name)
            );
        }
    }

    #[test]
    fn a_member_in_the_path_narrows_the_route() {
        let route = Route::parse("/fleets/f/clusters/east/apis").unwrap();
        let target = Target::Discovery(DiscoveryDocument::Groups);
        assert_eq!(
            route,
            Route { hub_namespace: "f".into(), cluster: Some("east".into()), has_unique_names: false, target }
        );
    }

    #[test]
    fn other_paths_are_refused() {
        for path in ["/", "/api", "/fleets/f", "/fleets/f/clusters/c", "/fleets/f/api/v1/namespaces/a/pods/p/exec"] {
            assert_eq!(Route::parse(path).unwrap_err().code, 404, "{path}");
        }
        assert_eq!(Route::parse("/fleets/%ff/api").unwrap_err().code, 400);
    }
}

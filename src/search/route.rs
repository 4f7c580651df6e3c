//! What a path asks for.

use percent_encoding::percent_decode_str;

use super::refusal::Refusal;

#[derive(Debug, PartialEq, Eq)]
pub struct Route {
    /// The hub namespace.
    pub fleet: String,
    /// The one member to read, if not all.
    pub cluster: Option<String>,
    pub target: Target,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Target {
    ServerVersion,
    Discovery(Document),
    Objects(Objects),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Document {
    CoreVersions,
    Groups,
    Group(String),
    Resources { group: String, version: String },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Objects {
    pub group: String,
    pub version: String,
    pub plural: String,
    pub namespace: Option<String>,
    pub name: Option<String>,
}

pub fn qualified(plural: &str, group: &str) -> String {
    if group.is_empty() { plural.to_owned() } else { format!("{plural}.{group}") }
}

impl Objects {
    /// `pods` or `deployments.apps`: the resource that RBAC rules name.
    pub fn resource(&self) -> String {
        qualified(&self.plural, &self.group)
    }

    pub fn is_one_namespace_object(&self) -> bool {
        self.group.is_empty() && self.plural == "namespaces" && self.namespace.is_none() && self.name.is_some()
    }

    /// The member-side namespace that the caller needs a right for. As in Kubernetes, a Namespace lies in itself.
    pub fn guarded_namespace(&self) -> Option<&str> {
        if self.is_one_namespace_object() { self.name.as_deref() } else { self.namespace.as_deref() }
    }
}

impl Route {
    pub fn parse(path: &str) -> Result<Self, Refusal> {
        let segments = (path.split('/').filter(|segment| !segment.is_empty()))
            .map(|segment| percent_decode_str(segment).decode_utf8())
            .collect::<Result<Vec<_>, _>>()
            .map_err(|_| Refusal::bad_request("the path is not UTF-8"))?;
        let segments: Vec<&str> = segments.iter().map(AsRef::as_ref).collect();
        let (fleet, cluster, rest) = match segments.as_slice() {
            ["fleets", fleet, "clusters", cluster, rest @ ..] => (fleet, Some((*cluster).to_owned()), rest),
            ["fleets", fleet, rest @ ..] => (fleet, None, rest),
            _ => return Err(unknown_path()),
        };
        let target = match rest {
            ["version"] => Target::ServerVersion,
            ["api"] => Target::Discovery(Document::CoreVersions),
            ["apis"] => Target::Discovery(Document::Groups),
            ["apis", group] => Target::Discovery(Document::Group((*group).to_owned())),
            ["api", version, rest @ ..] => within("", version, rest)?,
            ["apis", group, version, rest @ ..] => within(group, version, rest)?,
            _ => return Err(unknown_path()),
        };
        Ok(Self { fleet: (*fleet).to_owned(), cluster, target })
    }
}

fn within(group: &str, version: &str, rest: &[&str]) -> Result<Target, Refusal> {
    let (group, version) = (group.to_owned(), version.to_owned());
    let (namespace, plural, name) = match *rest {
        [] => return Ok(Target::Discovery(Document::Resources { group, version })),
        [plural] => (None, plural, None),
        [plural, name] => (None, plural, Some(name)),
        ["namespaces", namespace, plural] => (Some(namespace), plural, None),
        ["namespaces", namespace, plural, name] => (Some(namespace), plural, Some(name)),
        _ => return Err(Refusal::not_found("search serves no subresources, such as logs: ask the member itself")),
    };
    let (namespace, name) = (namespace.map(str::to_owned), name.map(str::to_owned));
    Ok(Target::Objects(Objects { group, version, plural: plural.to_owned(), namespace, name }))
}

fn unknown_path() -> Refusal {
    Refusal::not_found("search serves api, apis and version under /fleets/<hub namespace>/[clusters/<member>/]")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn objects(path: &str) -> Objects {
        match Route::parse(path).unwrap().target {
            Target::Objects(objects) => objects,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn paths_name_the_resource_and_the_namespace_to_authorize() {
        for (path, resource, guarded, name) in [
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
                (&*found.resource(), found.guarded_namespace(), found.name.as_deref()),
                (resource, guarded, name)
            );
        }
    }

    #[test]
    fn a_member_in_the_path_narrows_the_route() {
        let route = Route::parse("/fleets/f/clusters/east/apis").unwrap();
        let target = Target::Discovery(Document::Groups);
        assert_eq!(route, Route { fleet: "f".into(), cluster: Some("east".into()), target });
    }

    #[test]
    fn other_paths_are_refused() {
        for path in ["/", "/api", "/fleets/f", "/fleets/f/clusters/c", "/fleets/f/api/v1/namespaces/a/pods/p/log"] {
            assert_eq!(Route::parse(path).unwrap_err().code, 404, "{path}");
        }
        assert_eq!(Route::parse("/fleets/%ff/api").unwrap_err().code, 400);
    }
}

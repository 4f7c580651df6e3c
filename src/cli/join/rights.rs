//! Decides which role the hub gets on a member, and where. It does no I/O.

use std::collections::BTreeSet;
use std::fmt;

use super::Error;
use crate::messages::{safe, some_of};

pub const CLUSTER_ROLE: &str = "cluster-admin";
/// The default role within namespaces. Kubernetes' `admin` can neither change its Namespace nor write a ResourceQuota
/// or LimitRange. `cluster-admin` can do both, even through a RoleBinding.
const NAMESPACE_ROLE: &str = "admin";
/// The limit of `spec.namespaces`.
const MAX_NAMESPACES: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    Cluster,
    Namespaces(BTreeSet<String>),
}

impl Scope {
    /// Reads a list as `spec.namespaces` means it: an empty list is the whole cluster.
    pub fn of(namespaces: &[String]) -> Self {
        if namespaces.is_empty() { Self::Cluster } else { Self::Namespaces(namespaces.iter().cloned().collect()) }
    }

    /// The value for `spec.namespaces`.
    pub fn namespaces(&self) -> Vec<String> {
        match self {
            Self::Cluster => Vec::new(),
            Self::Namespaces(namespaces) => namespaces.iter().cloned().collect(),
        }
    }

    /// Whether an object in `namespace` is within the scope. A cluster-scoped object has no namespace.
    pub fn contains(&self, namespace: Option<&str>) -> bool {
        match self {
            Self::Cluster => true,
            Self::Namespaces(namespaces) => namespace.is_some_and(|namespace| namespaces.contains(namespace)),
        }
    }

    fn default_role(&self) -> &'static str {
        match self {
            Self::Cluster => CLUSTER_ROLE,
            Self::Namespaces(_) => NAMESPACE_ROLE,
        }
    }

    fn intersection(&self, granted: &Self) -> Result<Self, Error> {
        let (ours, theirs) = match (self, granted) {
            (Self::Cluster, narrower) | (narrower, Self::Cluster) => return Ok(narrower.clone()),
            (Self::Namespaces(ours), Self::Namespaces(theirs)) => (ours, theirs),
        };
        if ours.is_disjoint(theirs) {
            let (declared, granted) = (some_of(&self.namespaces()), some_of(&granted.namespaces()));
            return Err(Error::NoCommonNamespace { declared: safe(&declared), granted: safe(&granted) });
        }
        Ok(Self::Namespaces(ours & theirs))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rights {
    /// The name of a ClusterRole.
    pub role: String,
    pub scope: Scope,
}

impl Rights {
    /// The rights after a `join` with these flags. `declared` is `spec.namespaces`, and `granted` is what the account
    /// has now.
    ///
    /// If no flag gives the scope, the scope is the intersection of `declared` and `granted`. So an edit on the hub
    /// gains no right on the member.
    pub fn choose(
        role: Option<&str>,
        scope: Option<&Scope>,
        declared: &Scope,
        granted: Option<&Self>,
    ) -> Result<Self, Error> {
        let scope = match (scope, granted) {
            (Some(scope), _) => scope.clone(),
            (None, Some(granted)) => declared.intersection(&granted.scope)?,
            (None, None) => declared.clone(),
        };
        let given = scope.namespaces().len();
        if given > MAX_NAMESPACES {
            return Err(Error::TooManyNamespaces { given, most: MAX_NAMESPACES });
        }
        let chosen_before = granted.filter(|granted| granted.role != granted.scope.default_role());
        let role = role.or(chosen_before.map(|granted| granted.role.as_str())).unwrap_or(scope.default_role());
        Ok(Self { role: role.to_owned(), scope })
    }
}

impl fmt::Display for Rights {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the role {} ", self.role)?;
        match self.scope.namespaces().as_slice() {
            [] => write!(formatter, "on the whole member"),
            [only] => write!(formatter, "in the namespace {only}"),
            several => write!(formatter, "in the namespaces {}", some_of(several)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `*` is the whole cluster.
    fn scope(text: &str) -> Scope {
        Scope::of(&text.split(',').filter(|name| *name != "*").map(str::to_owned).collect::<Vec<_>>())
    }

    /// Such as `admin@a,b`.
    fn rights(text: &str) -> Option<Rights> {
        text.split_once('@').map(|(role, namespaces)| Rights { role: role.to_owned(), scope: scope(namespaces) })
    }

    #[test]
    fn only_a_flag_widens_rights() {
        // --role, the flag for the scope, spec.namespaces, what the account has, and the result.
        let cases = [
            (None, None, "*", "", "cluster-admin@*"),
            (None, Some("a,b,a"), "*", "", "admin@a,b"),
            (Some("edit"), Some("a"), "*", "", "edit@a"),
            (None, Some("a"), "*", "cluster-admin@*", "admin@a"),
            (None, Some("a"), "*", "view@*", "view@a"),
            (None, Some("a,b"), "a", "cluster-admin@a", "cluster-admin@a,b"),
            (None, Some("*"), "a", "admin@a", "cluster-admin@*"),
            (None, Some("*"), "a", "view@a", "view@*"),
            (None, None, "*", "admin@*", "admin@*"),
            (None, None, "*", "admin@a", "admin@a"),
            (None, None, "a,b", "admin@a", "admin@a"),
            (None, None, "a", "admin@a,b", "admin@a"),
            (None, None, "a", "cluster-admin@*", "admin@a"),
            (Some("edit"), None, "a", "cluster-admin@*", "edit@a"),
            (None, None, "a", "", "admin@a"),
            (None, None, "b", "admin@a", "refused"),
        ];
        for case @ (role, flag, declared, granted, expected) in cases {
            let chosen = Rights::choose(role, flag.map(scope).as_ref(), &scope(declared), rights(granted).as_ref());
            assert_eq!(chosen.ok(), rights(expected), "{case:?}");
        }
    }

    #[test]
    fn more_namespaces_than_a_member_can_have_are_refused() {
        let choose = |count: usize| {
            let names: Vec<String> = (0..count).map(|number| format!("n{number}")).collect();
            Rights::choose(None, Some(&Scope::of(&names)), &Scope::Cluster, None)
        };
        assert!(choose(MAX_NAMESPACES).is_ok());
        assert!(matches!(choose(MAX_NAMESPACES + 1), Err(Error::TooManyNamespaces { .. })));
    }
}

//! The namespaces that are registered, and the objects that a request asks for.

use std::collections::BTreeSet;

use super::key::Key;

/// The member-side namespaces that are registered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RegisteredNamespaces {
    All,
    Only(BTreeSet<String>),
}

impl RegisteredNamespaces {
    pub fn covers(&self, namespace: &str) -> bool {
        match self {
            Self::All => true,
            Self::Only(names) => namespace.is_empty() || names.contains(namespace),
        }
    }

    /// The namespaces that are listed by name. `All` lists none.
    pub fn named(&self) -> impl Iterator<Item = &str> {
        let names = match self {
            Self::All => None,
            Self::Only(names) => Some(names),
        };
        names.into_iter().flatten().map(String::as_str)
    }
}

/// The part of an index that a request reads. A field that is `None` matches everything.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub cluster: Option<String>,
    pub namespace: Option<String>,
    pub name: Option<String>,
}

impl Scope {
    pub fn has_cluster(&self, cluster: &str) -> bool {
        self.cluster.as_ref().is_none_or(|wanted| wanted == cluster)
    }

    pub fn contains(&self, (cluster, namespace, name): Key<'_>) -> bool {
        self.has_cluster(cluster)
            && self.namespace.as_ref().is_none_or(|wanted| wanted == namespace)
            && self.name.as_ref().is_none_or(|wanted| wanted == name)
    }
}

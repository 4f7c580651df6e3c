//! The names of objects and Works. An API version is never part of an identity.

use std::{borrow::Borrow, cell::RefCell, collections::BTreeSet, fmt, sync::Arc};

use sha2::{Digest, Sha256};

use crate::api::ManifestStatus;

/// A group and a kind, written as `Deployment.apps` or `ConfigMap`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Kind(Arc<str>);

const BUILT_IN_GROUPS: [&str; 14] = [
    "admissionregistration",
    "apiextensions",
    "apiregistration",
    "certificates",
    "coordination",
    "discovery",
    "events",
    "flowcontrol.apiserver",
    "networking",
    "node",
    "rbac.authorization",
    "resource",
    "scheduling",
    "storage",
];

impl Kind {
    pub fn new(group: &str, kind: &str) -> Self {
        if group.is_empty() { Self::parse(kind) } else { Self::parse(&format!("{kind}.{group}")) }
    }

    /// The kind, and the version, of a manifest.
    pub fn of<'a>(api_version: &'a str, kind: &str) -> (Self, &'a str) {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        (Self::new(group, kind), version)
    }

    /// A few kinds are named by every Work, so each thread shares the texts of the first kinds that it sees.
    pub fn parse(text: &str) -> Self {
        const MAX_SHARED: usize = 256;
        thread_local!(static SHARED: RefCell<BTreeSet<Arc<str>>> = const { RefCell::new(BTreeSet::new()) });
        Self(SHARED.with_borrow_mut(|shared| {
            shared.get(text).cloned().unwrap_or_else(|| {
                let new = Arc::<str>::from(text);
                shared.extend((shared.len() < MAX_SHARED && text.len() < MAX_SHARED).then(|| new.clone()));
                new
            })
        }))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn name(&self) -> &str {
        self.0.split_once('.').map_or(&self.0, |(name, _)| name)
    }

    pub fn group(&self) -> &str {
        self.0.split_once('.').map_or("", |(_, group)| group)
    }

    pub fn api_version(&self, version: &str) -> String {
        if self.group().is_empty() { version.to_owned() } else { format!("{}/{version}", self.group()) }
    }

    /// Whether a CRD or an aggregated API server defines the kind.
    pub fn is_custom(&self) -> bool {
        let group = self.group();
        group.contains('.') && !group.strip_suffix(".k8s.io").is_some_and(|prefix| BUILT_IN_GROUPS.contains(&prefix))
    }

    /// Whether creating an object of this kind again would run its work a second time.
    pub fn runs_once(&self) -> bool {
        matches!(self.as_str(), "Job.batch" | "Pod")
    }

    /// Whether an edit makes this kind's controller replace its Pods.
    pub fn rolls_out(&self) -> bool {
        matches!(self.as_str(), "Deployment.apps" | "StatefulSet.apps" | "DaemonSet.apps")
    }

    pub fn is_secret(&self) -> bool {
        self.as_str() == "Secret"
    }

    pub fn is_namespace(&self) -> bool {
        self.as_str() == "Namespace"
    }

    pub fn is_crd(&self) -> bool {
        self.as_str() == "CustomResourceDefinition.apiextensions.k8s.io"
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// `namespace/name`, with an empty namespace for an object that has none.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Key(Arc<str>);

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self(format!("{namespace}/{name}").into())
    }

    pub fn parse(text: &str) -> Self {
        Self(text.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn namespace(&self) -> &str {
        namespace_of(&self.0)
    }

    pub fn name(&self) -> &str {
        self.0.split_once('/').map_or("", |(_, name)| name)
    }
}

pub(crate) fn namespace_of(key: &str) -> &str {
    key.split_once('/').map_or("", |(namespace, _)| namespace)
}

impl Borrow<str> for Key {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.trim_start_matches('/'))
    }
}

/// One object on a member.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Identity {
    pub kind: Kind,
    pub key: Key,
}

impl Identity {
    pub fn of_entry(entry: &ManifestStatus) -> Self {
        let key = Key::new(entry.namespace.as_deref().unwrap_or_default(), &entry.name);
        Self { kind: Kind::of(&entry.api_version, &entry.kind).0, key }
    }
}

/// The form for messages, such as `Deployment shop/web`.
impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.name(), self.key)
    }
}

/// A hash for indexes in memory. It is not stable between releases, so it is never stored.
pub(crate) fn fingerprint(value: impl std::hash::Hash) -> u64 {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

/// The first 128 bits of SHA-256, in hex.
pub(crate) fn digest(text: &str) -> String {
    let mut hex = format!("{:x}", Sha256::digest(text));
    hex.truncate(32);
    hex
}

/// The name of a set's Work for a member. The format must never change, because a set recognises its Works by name.
pub fn work_name(set: &str, member: &str) -> String {
    const MAX_NAME_BYTES: usize = 253;
    const HASH_DIGITS: usize = 10;
    let readable = format!("{set}-{member}");
    let readable = &readable[..readable.floor_char_boundary(MAX_NAME_BYTES - HASH_DIGITS - 1)];
    let hash = digest(&format!("{set}/{member}"));
    format!("{}-{}", readable.trim_end_matches(['-', '.']), &hash[..HASH_DIGITS])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::names::is_dns_subdomain;

    #[test]
    fn a_works_name_is_fixed_distinct_and_legal() {
        assert_eq!(work_name("web", "east"), "web-east-dad291b0cb");
        assert_ne!(work_name("a-b", "c"), work_name("a", "b-c"));
        let (set, long) = ("s.".repeat(31) + "s", "m.".repeat(126));
        let names = ["a", "b"].map(|end| work_name(&set, &format!("{long}{end}")));
        assert!(names[0] != names[1] && names.iter().all(|name| is_dns_subdomain(name)), "{names:?}");
    }
}

//! What a Work stores on its hub before it changes its member, so that a crash leaks nothing and deletes nothing wrongly.

use std::fmt;

use crate::object::identity::{Identity, Kind, digest};

const ID_DIGITS: usize = 12;

/// The bytes that one more object takes in a stored [`ObjectSet`].
pub(crate) const BYTES_PER_OBJECT: usize = ID_DIGITS + 1;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct WorkRecord {
    /// The kinds of which the Work may have an object, sorted. These are searched for its owner mark.
    pub kinds: Box<[Kind]>,
    /// The objects that the Work may have created. A mark alone does not show that: a Work of the same name on another
    /// hub writes the same mark. An object whose UID is in the Work's status need not be in here.
    pub objects: ObjectSet,
    /// The objects that an edit dropped, and the workloads that the same edit changed. The dropped objects stay until
    /// those workloads have no old Pods.
    pub rollout: ObjectSet,
}

/// A stored format: the first 12 digits of the digest of `Kind.group` and `namespace/name`, each on a line.
///
/// The names of 2,000 objects would not fit in an annotation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ObjectId(u64);

impl ObjectId {
    pub fn of(identity: &Identity) -> Self {
        let digest = digest(&format!("{}\n{}", identity.kind, identity.key.as_str()));
        Self(u64::from_str_radix(&digest[..ID_DIGITS], 16).unwrap_or_default())
    }
}

/// A stored format: sorted [`ObjectId`]s, separated by commas.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ObjectSet(Box<[ObjectId]>);

impl ObjectSet {
    /// Skips what is not an id. The object that it stood for is then kept.
    pub fn parse(text: &str) -> Self {
        text.split(',').filter_map(|id| u64::from_str_radix(id.trim(), 16).ok()).map(ObjectId).collect()
    }

    pub fn contains(&self, id: ObjectId) -> bool {
        self.0.binary_search(&id).is_ok()
    }

    pub fn iter(&self) -> impl Iterator<Item = ObjectId> + Clone {
        self.0.iter().copied()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<ObjectId> for ObjectSet {
    fn from_iter<T: IntoIterator<Item = ObjectId>>(ids: T) -> Self {
        let mut ids: Vec<ObjectId> = ids.into_iter().collect();
        ids.sort_unstable();
        ids.dedup();
        Self(ids.into())
    }
}

impl fmt::Display for ObjectSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, ObjectId(id)) in self.iter().enumerate() {
            let separator = if index == 0 { "" } else { "," };
            write!(f, "{separator}{id:0ID_DIGITS$x}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        hub_api::*,
        object::identity::{Identity, Key, Kind},
    };

    #[test]
    fn a_set_has_a_fixed_format_and_reads_back() {
        let id = |kind, namespace| ObjectId::of(&Identity { kind: Kind::parse(kind), key: Key::new(namespace, "web") });
        let set: ObjectSet =
            [id("Deployment.apps", "shop"), id("Namespace", ""), id("Namespace", "")].into_iter().collect();
        assert_eq!(set.to_string(), "9b62a6b1894d,cd28c6bc2ac3");
        assert_eq!(ObjectSet::parse(&format!("not-an-id, {set}")), set);
        assert!(!set.contains(id("Service", "shop")) && ObjectSet::parse("").is_empty());
    }
}

//! The objects in an index, and the key that orders them.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::sync::Arc;

/// What the index needs to know about an object.
pub trait Indexed {
    /// The namespace, which is empty for a cluster-scoped object, and the name.
    fn identity(&self) -> (&str, &str);
    fn is_same_object(&self, other: &Self) -> bool;
    fn bytes(&self) -> usize;
}

/// Cluster, namespace and name: the order of every list.
pub type Key<'a> = (&'a str, &'a str, &'a str);

/// An object, and the member that it is from.
pub struct IndexEntry<O> {
    pub cluster: Arc<str>,
    pub object: O,
    /// The sequence number of the change that stored this object.
    pub sequence: u64,
}

impl<O: Indexed> IndexEntry<O> {
    pub fn key(&self) -> Key<'_> {
        let (namespace, name) = self.object.identity();
        (&self.cluster, namespace, name)
    }
}

/// Lets a set of [`ByKey`] be searched with a borrowed key, so that no name is stored twice.
pub trait Keyed {
    fn key(&self) -> Key<'_>;
}

/// Orders objects by their [`Key`].
pub struct ByKey<O>(pub Arc<IndexEntry<O>>);

impl<O: Indexed> Keyed for ByKey<O> {
    fn key(&self) -> Key<'_> {
        self.0.key()
    }
}

impl Keyed for Key<'_> {
    fn key(&self) -> Key<'_> {
        *self
    }
}

impl<'a, O: Indexed + 'a> Borrow<dyn Keyed + 'a> for ByKey<O> {
    fn borrow(&self) -> &(dyn Keyed + 'a) {
        self
    }
}

macro_rules! order_by_key {
    ([$($generics:tt)*] $type:ty) => {
        impl<$($generics)*> Ord for $type {
            fn cmp(&self, other: &Self) -> Ordering {
                self.key().cmp(&other.key())
            }
        }
        impl<$($generics)*> PartialOrd for $type {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                Some(self.cmp(other))
            }
        }
        impl<$($generics)*> PartialEq for $type {
            fn eq(&self, other: &Self) -> bool {
                self.key() == other.key()
            }
        }
        impl<$($generics)*> Eq for $type {}
    };
}

order_by_key!([O: Indexed] ByKey<O>);
order_by_key!(['a] dyn Keyed + 'a);

//! Typed reads of a controller's caches.

use std::{collections::BTreeMap, marker::PhantomData};

use kube::core::Selector;
use parking_lot::RwLockReadGuard;
use serde::de::DeserializeOwned;

use super::{
    Cluster,
    cache::{Cache, key_of},
    objects::Source,
};
use crate::{
    informer::Object,
    object::identity::{Key, Kind},
};

/// Why a [`Store`] cannot answer. It never says that an object is absent unless it knows that.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// The objects are being listed, or the member or its watch is failing.
    #[error("the cache of {kind} is not synced: {why}")]
    #[non_exhaustive]
    NotSynced {
        /// Such as `Deployment.apps`.
        kind: String,
        /// What the cache waits for.
        why: String,
    },
    /// The member does not have this kind. When it gets the kind, every object is reconciled again.
    #[error("{0}")]
    NotServed(String),
    /// The controller does not watch these objects. The text names them.
    #[error("the controller does not watch {0}; add them with `reads`, and check the member's namespaces")]
    NotWatched(String),
    /// An object of a namespaced kind was asked for by its name alone.
    #[error("{0} objects are in namespaces; give the namespace")]
    NoNamespace(String),
    /// A cluster-scoped kind was asked for in a namespace.
    #[error("{0} objects are in no namespace; give `None` as the namespace")]
    NotNamespaced(String),
    /// The kind has no index of this name.
    #[error("there is no index named {0}; add it with `Objects::index`")]
    NoIndex(String),
    /// An index is incomplete, because its function panicked on an object.
    #[error("the index {index} panicked on {object}")]
    #[non_exhaustive]
    IndexPanicked {
        /// The name of the index.
        index: &'static str,
        /// The object's namespace and name.
        object: String,
    },
    /// An object does not fit its Rust type.
    #[error("the {object} does not fit its Rust type: {why}")]
    #[non_exhaustive]
    Decode {
        /// The object's kind, namespace and name.
        object: String,
        /// The decoder's message.
        why: String,
    },
}

pub(super) fn decode<T: DeserializeOwned>(kind: &Kind, object: &Object) -> Result<T, ReadError> {
    object.parse().map_err(|error| ReadError::Decode {
        object: format!("{kind} {}", key_of(object)),
        why: if kind.is_secret() { "the cause could quote the Secret".to_owned() } else { error.to_string() },
    })
}

/// The objects of one kind on one member that a controller has selected. A read makes no request, and decodes the
/// objects that it returns. It may not yet show your latest write.
pub struct Store<T> {
    cluster: Cluster,
    kind: Kind,
    /// The positions of the controller's sources that can give a `T`.
    sources: Vec<usize>,
    decoded: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> Store<T> {
    pub(super) fn new(cluster: Cluster, kind: Kind, version: &str, needs_bodies: bool) -> Self {
        let interests = cluster.0.controller.sources.iter().map(|(source, _)| &source.interest).enumerate();
        let sources = interests
            .filter(|(_, found)| found.kind == kind && found.version == version && (found.full || !needs_bodies))
            .map(|(position, _)| position)
            .collect();
        Self { cluster, kind, sources, decoded: PhantomData }
    }

    /// One object. `None` means that no object with this name has the labels that the controller selects.
    pub fn get(&self, namespace: Option<&str>, name: &str) -> Result<Option<T>, ReadError> {
        let key = Key::new(namespace.unwrap_or_default(), name);
        let find = |_: &Source, cache: &Cache| match (namespace, cache.keys().next()) {
            (None, Some(any)) if !any.namespace().is_empty() => Err(ReadError::NoNamespace(self.kind.to_string())),
            _ => Ok(Vec::from_iter(cache.get(&key).cloned())),
        };
        Ok(self.decode_all(self.read(namespace, find)?)?.pop())
    }

    /// The objects in a namespace whose labels match, by name. `None` means all the namespaces that are watched.
    pub fn list(&self, namespace: Option<&str>, labels: &Selector) -> Result<Vec<T>, ReadError> {
        // The labels are matched with no lock held, since the member's thread waits for that lock.
        let all = self.read(namespace, |_, cache| Ok(cache.in_namespace(namespace).cloned().collect()))?;
        self.decode_all(all.filter(|object| object.metadata.matches(labels)))
    }

    /// The objects for which the [index](super::Objects::index) gave `value`, by namespace and name.
    pub fn by_index(&self, index: &str, value: &str) -> Result<Vec<T>, ReadError> {
        let position_in = |source: &Source| source.indexes.iter().position(|(name, _)| *name == index);
        if !self.sources.iter().any(|source| position_in(self.source(*source)).is_some()) {
            return Err(ReadError::NoIndex(index.to_owned()));
        }
        let find = |source: &Source, cache: &Cache| {
            position_in(source).map_or(Ok(Vec::new()), |position| cache.by_index(position, value))
        };
        self.decode_all(self.read(None, find)?)
    }

    fn decode_all(&self, objects: impl Iterator<Item = Object>) -> Result<Vec<T>, ReadError> {
        objects.map(|object| decode(&self.kind, &object)).collect()
    }

    fn source(&self, position: usize) -> &Source {
        &self.cluster.0.controller.sources[position].0
    }

    /// Joins what `find` gives in each cache that covers `namespace`.
    fn read(
        &self,
        namespace: Option<&str>,
        find: impl Fn(&Source, &Cache) -> Result<Vec<Object>, ReadError>,
    ) -> Result<impl Iterator<Item = Object>, ReadError> {
        let member = &self.cluster.0.member_at_start;
        let covers = |source: &usize| {
            namespace.is_none_or(|namespace| {
                self.source(*source).interest.covers_namespace(namespace)
                    && (member.limited_to().is_empty() || member.limited_to().iter().any(|found| found == namespace))
            })
        };
        let sources: Vec<usize> = self.sources.iter().copied().filter(covers).collect();
        if sources.is_empty() {
            let within = namespace.map(|namespace| format!(" in {namespace}")).unwrap_or_default();
            return Err(ReadError::NotWatched(format!("{} objects{within}", self.kind)));
        }
        let mut found = BTreeMap::new();
        for source in sources {
            let cache = self.synced_cache(source)?;
            if namespace.is_some() && cache.keys().next().is_some_and(|any| any.namespace().is_empty()) {
                return Err(ReadError::NotNamespaced(self.kind.to_string()));
            }
            let objects = find(self.source(source), &cache)?;
            drop(cache);
            found.extend(objects.into_iter().map(|object| (key_of(&object), object)));
        }
        Ok(found.into_values())
    }

    fn synced_cache(&self, source: usize) -> Result<RwLockReadGuard<'_, Cache>, ReadError> {
        let cache = self.cluster.0.caches[source].read();
        if let Some(why) = cache.why_not_synced() {
            return Err(ReadError::NotSynced { kind: self.kind.to_string(), why: why.to_owned() });
        }
        if let Some(why) = cache.why_not_served() {
            return Err(ReadError::NotServed(why.to_owned()));
        }
        Ok(cache)
    }
}

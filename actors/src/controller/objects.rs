//! Which objects a controller watches, and what their changes cause.

use std::{marker::PhantomData, sync::Arc};

use kube::{
    Resource,
    core::{GroupVersionKind, Selector},
};
use serde::de::DeserializeOwned;

use super::{Cluster, ReadError, store::decode};
use crate::{
    informer::{Interest, Object},
    object::identity::Key,
};

pub(super) type Mapper = dyn Fn(&Cluster, &Object) -> Result<Vec<Key>, ReadError> + Send + Sync;
pub(super) type Indexer = dyn Fn(&Object) -> Result<Vec<String>, ReadError> + Send + Sync;

/// [`Objects`] without its type.
pub(super) struct Source {
    pub interest: Interest,
    pub indexes: Vec<(&'static str, Arc<Indexer>)>,
}

/// What a change to an object of a [`Source`] reconciles.
pub(super) enum Relation {
    /// The object itself.
    Reconciled,
    /// The object's owners.
    Owned,
    Mapped(Box<Mapper>),
    /// Nothing.
    Read,
}

/// The objects of the kind `T` that a [`Controller`](super::Controller) watches.
///
/// Only these objects are kept whole. If `T` is kube's `PartialObjectMeta`, only their metadata is kept.
#[must_use]
pub struct Objects<T> {
    pub(super) source: Source,
    kind: PhantomData<fn(T)>,
}

impl<T: Resource + DeserializeOwned> Objects<T> {
    /// Every object of the kind.
    pub fn all() -> Self
    where
        T::DynamicType: Default,
    {
        Self::all_with(&T::DynamicType::default())
    }

    /// Like [`Self::all`], for a kind that is known only at run time, as with `DynamicObject`.
    pub fn all_with(kind: &T::DynamicType) -> Self {
        let kind = GroupVersionKind::gvk(&T::group(kind), &T::version(kind), &T::kind(kind));
        let mut interest = if T::metadata_api() { Interest::metadata(kind) } else { Interest::full(kind) };
        interest.is_for_controller = true;
        Self { source: Source { interest, indexes: Vec::new() }, kind: PhantomData }
    }

    /// Only the objects whose labels match.
    pub fn labels(mut self, selector: impl Into<Selector>) -> Self {
        self.source.interest.labels = selector.into();
        self
    }

    /// Only the objects in these namespaces. An empty list means all namespaces.
    pub fn namespaces(mut self, namespaces: impl IntoIterator<Item: Into<String>>) -> Self {
        self.source.interest = self.source.interest.namespaces(namespaces);
        self
    }

    /// Adds an index for [`Store::by_index`](super::Store::by_index). `values` gives the values that an object is found by.
    ///
    /// `values` runs on a thread that members share, so it must not block.
    pub fn index<I>(mut self, name: &'static str, values: impl Fn(&T) -> I + Send + Sync + 'static) -> Self
    where
        I: IntoIterator<Item = String>,
    {
        let kind = self.source.interest.kind.clone();
        let indexer = move |object: &Object| Ok(values(&decode(&kind, object)?).into_iter().collect());
        self.source.indexes.push((name, Arc::new(indexer)));
        self
    }
}

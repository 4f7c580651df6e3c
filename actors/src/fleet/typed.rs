//! Adapts subscriptions to the types of kube-rs.

use std::collections::BTreeMap;

use futures::{Stream, StreamExt, stream};
use kube::{Resource, core::GroupVersionKind, runtime::watcher};
use serde::de::DeserializeOwned;

use crate::informer::{Event, Interest, Object, Subscription, SyncState};

fn kind_of<K: Resource<DynamicType = ()>>() -> GroupVersionKind {
    GroupVersionKind::gvk(&K::group(&()), &K::version(&()), &K::kind(&()))
}

impl Interest {
    /// [`Self::full`] for the kind of `K`. [`Object::parse`] gives a `K` back.
    pub fn full_of<K: Resource<DynamicType = ()>>() -> Self {
        Self::full(kind_of::<K>())
    }

    /// [`Self::metadata`] for the kind of `K`.
    pub fn metadata_of<K: Resource<DynamicType = ()>>() -> Self {
        Self::metadata(kind_of::<K>())
    }
}

impl Subscription {
    /// The events that [`kube::runtime::watcher()`] would give, for a reflector or a controller of this one member.
    ///
    /// An object that is not a valid `K` yields one error, and the stream continues. Call this before you read any
    /// event.
    pub fn into_watcher<K>(self) -> impl Stream<Item = watcher::Result<watcher::Event<K>>> + Send + Unpin + use<K>
    where
        K: DeserializeOwned + Send + 'static,
    {
        let decode = |object: Object, event: fn(K) -> watcher::Event<K>| {
            object.parse().map(event).map_err(|error| watcher::Error::WatchFailed(kube::Error::SerdeError(error)))
        };
        // kube allows no deletion between `Init` and `InitDone`. So the first list is collected here until it is
        // complete.
        let mut first_list = Some(BTreeMap::new());
        self.flat_map(move |event| {
            let key = |object: &Object| object.metadata.key().to_owned();
            match (&mut first_list, event) {
                (Some(list), Event::Applied(object)) => {
                    list.insert(key(&object), object);
                }
                (Some(list), Event::Deleted(object)) => {
                    list.remove(&key(&object));
                }
                (Some(_), Event::State(SyncState::Synced | SyncState::NotServed(_))) => {
                    let objects = first_list.take().unwrap_or_default().into_values();
                    let listed = objects.map(move |object| decode(object, watcher::Event::InitApply));
                    let (begin, end) = ([Ok(watcher::Event::Init)], [Ok(watcher::Event::InitDone)]);
                    return stream::iter(begin.into_iter().chain(listed).chain(end)).boxed();
                }
                (None, Event::Applied(object)) => return stream::iter([decode(object, watcher::Event::Apply)]).boxed(),
                (None, Event::Deleted(object)) => {
                    // If the last version is not a valid `K`, a store may still hold an earlier version. So fall back
                    // to the metadata, and the store still learns of the deletion.
                    let bare = object.without_body();
                    let event = decode(object, watcher::Event::Delete);
                    return stream::iter([event.or_else(|_| decode(bare, watcher::Event::Delete))]).boxed();
                }
                (_, Event::State(_)) => {}
            }
            stream::empty().boxed()
        })
    }
}

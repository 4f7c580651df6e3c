//! The hub's latest word on one member and its Works. It holds values and not messages, so a slow member's backlog is
//! bounded by its Works, and a fresh actor finds all that it needs.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot, watch},
    time::Instant,
};

use super::MemberSnapshot;
use crate::{
    client::ConnectionState,
    hub_api::{MemberSource, WorkSource},
    informer::{Interest, Subscriber, Subscription},
    object::identity::{Identity, Key, Kind, fingerprint},
    rules::manifest::Manifest,
    runtime::CacheSizes,
};

#[derive(Default)]
struct Contents {
    member: Option<Arc<MemberSource>>,
    works: HashMap<Key, Arc<WorkSource>>,
    edited: HashSet<Key>,
    /// Which Works list which objects.
    listings: BTreeSet<(Listing, Key)>,
    loading: usize,
    /// Something has changed that a Work's pruning may wait for.
    bundles_changed: bool,
    /// The Works whose manifests cannot be read, and since when their present specs are known to be so.
    unreadable: BTreeMap<Key, Instant>,
    subscribers: Vec<Arc<Subscriber>>,
    snapshot_requests: Vec<oneshot::Sender<MemberSnapshot>>,
}

pub(crate) struct MemberCache {
    pub key: Key,
    contents: Mutex<Contents>,
    /// Wakes the Cluster actor.
    pub changed: Arc<Notify>,
    /// Wakes it to look at the subscribers.
    pub interests_changed: Arc<Notify>,
    pub connection_state: watch::Sender<ConnectionState>,
    pub cache_sizes: Arc<CacheSizes>,
}

/// The Works that list an object or may do so, and that are not being deleted.
pub(crate) struct Listers {
    pub readable: Vec<Arc<WorkSource>>,
    /// Each with the time since which its manifests cannot be read.
    pub unreadable: Vec<(Arc<WorkSource>, Instant)>,
}

/// Fingerprints of an object's kind and name, and of the namespace that it has if its kind has namespaces.
type Listing = (u32, u32);

fn listing(kind: &Kind, key: &Key) -> Listing {
    (fingerprint((kind, key.name())) as u32, fingerprint(key.namespace()) as u32)
}

fn listings(work: &WorkSource) -> impl Iterator<Item = (Listing, Key)> {
    let of = |manifest: &Arc<Manifest>| listing(&manifest.kind, &manifest.key(true, &work.spec.default_namespace));
    work.spec.readable().iter().map(move |manifest| (of(manifest), work.meta.key.clone()))
}

impl Contents {
    fn listers(&self, identity: &Identity) -> Vec<Arc<WorkSource>> {
        let wanted = listing(&identity.kind, &identity.key);
        let namespaced = !identity.key.namespace().is_empty();
        let lists_it = |work: &&Arc<WorkSource>| !work.meta.deleting && work.spec.names(identity);
        let (first, last) = if namespaced { (wanted, wanted) } else { ((wanted.0, 0), (wanted.0, u32::MAX)) };
        let candidates = self.listings.range((first, Key::parse(""))..).take_while(|(found, _)| *found <= last);
        let candidates: BTreeSet<&Key> = candidates.map(|(_, work)| work).collect();
        candidates.into_iter().filter_map(|work| self.works.get(work)).filter(lists_it).cloned().collect()
    }
}

impl MemberCache {
    pub fn new(key: Key) -> Arc<Self> {
        Arc::new(Self {
            key,
            contents: Mutex::default(),
            changed: Arc::default(),
            interests_changed: Arc::default(),
            connection_state: watch::Sender::default(),
            cache_sizes: Arc::default(),
        })
    }

    pub fn member(&self) -> Option<Arc<MemberSource>> {
        self.contents.lock().member.clone()
    }

    pub fn work(&self, key: &Key) -> Option<Arc<WorkSource>> {
        self.contents.lock().works.get(key).cloned()
    }

    pub fn works(&self) -> Vec<Arc<WorkSource>> {
        self.contents.lock().works.values().cloned().collect()
    }

    pub fn work_count(&self) -> usize {
        self.contents.lock().works.len()
    }

    /// How many Works have changed since the Cluster actor last looked.
    pub fn backlog(&self) -> usize {
        self.contents.lock().edited.len()
    }

    pub fn is_unused(&self) -> bool {
        let contents = self.contents.lock();
        contents.member.is_none() && contents.works.is_empty()
    }

    /// The Works that list this object and are not being deleted, by name.
    pub fn listers(&self, identity: &Identity) -> Vec<Arc<WorkSource>> {
        self.contents.lock().listers(identity)
    }

    /// None while some Work's manifests are being fetched, since that Work may list the object.
    pub fn listers_once_loaded(&self, identity: &Identity) -> Option<Listers> {
        let contents = self.contents.lock();
        let unreadable = contents.unreadable.iter().filter_map(|(key, since)| Some((contents.works.get(key)?, *since)));
        let unreadable = unreadable.filter(|(work, _)| !work.meta.deleting).map(|(work, since)| (work.clone(), since));
        (contents.loading == 0)
            .then(|| Listers { readable: contents.listers(identity), unreadable: unreadable.collect() })
    }

    pub fn set_member(&self, member: Option<Arc<MemberSource>>) -> Option<Arc<MemberSource>> {
        let mut contents = self.contents.lock();
        let uid = |member: &Option<Arc<MemberSource>>| member.as_ref().map(|member| member.meta.uid.clone());
        if uid(&contents.member) != uid(&member) {
            contents.subscribers.drain(..).for_each(|subscriber| subscriber.close());
            self.interests_changed.notify_one();
        }
        contents.bundles_changed = true;
        self.changed.notify_one();
        std::mem::replace(&mut contents.member, member)
    }

    /// For a shutdown, which is not news of any deletion.
    pub fn end_subscriptions(&self) {
        self.contents.lock().subscribers.drain(..).for_each(|subscriber| subscriber.end());
    }

    pub fn set_work(&self, key: &Key, work: Option<Arc<WorkSource>>) {
        let contents = &mut *self.contents.lock();
        // The first key is kept, so that the maps share one allocation of it.
        let key = contents.works.get_key_value(key).map_or(key, |(key, _)| key).clone();
        let old = match &work {
            Some(work) => contents.works.insert(key.clone(), work.clone()),
            None => contents.works.remove(&key),
        };
        if !matches!((&old, &work), (Some(old), Some(new)) if Arc::ptr_eq(&old.spec, &new.spec)) {
            for listing in old.iter().flat_map(|old| listings(old)) {
                contents.listings.remove(&listing);
            }
            contents.listings.extend(work.iter().flat_map(|new| listings(new)));
            contents.unreadable.remove(&key);
            if work.as_ref().is_some_and(|new| new.spec.manifests.is_err()) {
                contents.unreadable.insert(key.clone(), Instant::now());
            }
        }
        contents.bundles_changed |= old.as_ref().zip(work.as_ref()).is_none_or(|(old, new)| {
            !old.asks_the_same(new)
                || (old.loading, old.meta.has_finalizer, &old.record)
                    != (new.loading, new.meta.has_finalizer, &new.record)
        });
        contents.loading += usize::from(work.is_some_and(|new| new.loading));
        contents.loading -= usize::from(old.is_some_and(|old| old.loading));
        contents.edited.insert(key);
        self.changed.notify_one();
    }

    pub fn note_bundles_changed(&self) {
        self.contents.lock().bundles_changed = true;
        self.changed.notify_one();
    }

    pub fn take_bundles_changed(&self) -> bool {
        std::mem::take(&mut self.contents.lock().bundles_changed)
    }

    pub fn take_edited(&self) -> HashSet<Key> {
        std::mem::take(&mut self.contents.lock().edited)
    }

    /// The subscription has ended already if the member with this UID has left.
    pub fn subscribe(&self, member_uid: &str, interest: Interest) -> Subscription {
        let (subscription, subscriber) = Subscription::new(interest, self.interests_changed.clone());
        let mut contents = self.contents.lock();
        if contents.member.as_ref().is_some_and(|member| &*member.meta.uid == member_uid) {
            contents.subscribers.push(subscriber);
            self.interests_changed.notify_one();
        } else {
            subscriber.close();
        }
        subscription
    }

    pub fn subscribers(&self) -> Vec<Arc<Subscriber>> {
        let mut contents = self.contents.lock();
        contents.subscribers.retain(|subscriber| !subscriber.is_closed());
        contents.subscribers.clone()
    }

    pub fn request_snapshot(&self) -> oneshot::Receiver<MemberSnapshot> {
        let (reply, snapshot) = oneshot::channel();
        let mut contents = self.contents.lock();
        contents.snapshot_requests.retain(|request| !request.is_closed());
        contents.snapshot_requests.push(reply);
        self.changed.notify_one();
        snapshot
    }

    pub fn take_snapshot_requests(&self) -> Vec<oneshot::Sender<MemberSnapshot>> {
        std::mem::take(&mut self.contents.lock().snapshot_requests)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        api::WorkTemplate,
        hub_api::{ResourceMeta, SuspendRequest},
        rules::manifest::Spec,
    };

    #[test]
    fn an_object_is_listed_in_its_own_namespace_or_in_any_if_its_kind_has_none() {
        let member_cache = MemberCache::new(Key::new("fleet", "member"));
        for (name, namespace) in [("c", Some("one")), ("b", Some("two")), ("a", None)] {
            let manifest =
                json!({"apiVersion": "v1", "kind": "Any", "metadata": {"name": "x", "namespace": namespace}});
            let spec = Arc::new(Spec::new(&WorkTemplate::default(), Ok(vec![Manifest::parse(&manifest.to_string())])));
            let (key, member, suspend) = (Key::new("fleet", name), member_cache.key.clone(), SuspendRequest::Run);
            let meta = ResourceMeta::with_finalizer(key.clone(), 1);
            let work = WorkSource { meta, member, spec, loading: false, suspend, record: Default::default() };
            member_cache.set_work(&key, Some(Arc::new(work)));
        }
        for (namespace, expected) in [("one", "c"), ("default", "a"), ("three", ""), ("", "abc")] {
            let listers = member_cache.listers(&Identity { kind: Kind::parse("Any"), key: Key::new(namespace, "x") });
            assert_eq!(listers.iter().map(|work| work.meta.key.name()).collect::<String>(), expected);
        }
    }
}

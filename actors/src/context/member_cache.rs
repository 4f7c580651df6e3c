//! The cached MemberCluster and Works of one member.
//!
//! The cache holds the latest values, and not a queue of changes. So the backlog of a slow member is bounded by the
//! number of its Works, and a restarted actor finds all that it needs.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::{Arc, Weak},
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot, watch},
    time::Instant,
};

use super::{ControllerSnapshot, MemberSnapshot};
use crate::{
    client::ConnectionState,
    hub_api::{MemberSource, WorkSource},
    informer::{Interest, Subscriber, Subscription},
    object::identity::{Identity, Key, Kind, fingerprint},
    rules::preview::results::MemberPreview,
    runtime::CacheSizes,
};

#[derive(Default)]
struct Contents {
    member: Option<Arc<MemberSource>>,
    works: HashMap<Key, Arc<WorkSource>>,
    /// The Works that have changed since the Cluster actor last called [`MemberCache::take_edited`].
    edited: HashSet<Key>,
    /// An index from each object to the Works whose manifests name it.
    listings: BTreeSet<(ObjectHash, Key)>,
    /// How many Works are still waiting for their payload Secrets.
    loading: usize,
    /// A Work, a WorkSet or the member has changed in a way that a waiting prune may depend on.
    bundles_changed: bool,
    /// The Works whose manifests cannot be read, each with the time at which its current spec was cached.
    unreadable: BTreeMap<Key, Instant>,
    /// The Works that a WorkSet or a dependent has asked about.
    checked: BTreeMap<Key, CheckState>,
    subscribers: Vec<Arc<Subscriber>>,
    /// Each lasts as long as the actor of its controller.
    controllers: Vec<Weak<Mutex<ControllerSnapshot>>>,
    snapshot_requests: Vec<oneshot::Sender<MemberSnapshot>>,
    preview_requests: Vec<PreviewRequest>,
}

/// A Work's running actor has compared the Work's status with the member.
#[derive(Clone, Copy, Default)]
pub(crate) struct StatusCheck {
    /// The revision on the hub from which the status is one that this actor has worked out.
    pub revision: u64,
    /// The last sign of a break in the Work's health that its status on the hub may never have shown. No actor may have been
    /// looking, or the break may have ended before the status could be written.
    pub possible_break: Timestamp,
}

impl StatusCheck {
    /// How often to ask again, while a gate waits for a check.
    pub const POLL: Duration = Duration::from_millis(250);
}

#[derive(Clone, Copy)]
enum CheckState {
    /// The Work's running actor has not reported since this time.
    AwaitedSince(Instant),
    /// Every status from `first_revision` on is this actor's, and none has been withdrawn.
    Done { first_revision: u64, last: StatusCheck },
}

/// Asks what a pass would do. The preview ends if the receiver of `reply` is dropped.
pub(crate) struct PreviewRequest {
    /// The Work as the hub would have it.
    pub work: WorkSource,
    pub only_removals: bool,
    pub reply: oneshot::Sender<MemberPreview>,
}

pub(crate) struct MemberCache {
    pub key: Key,
    contents: Mutex<Contents>,
    /// Wakes the Cluster actor.
    pub changed: Arc<Notify>,
    /// Wakes the Cluster actor when a subscription begins, changes or ends.
    pub interests_changed: Arc<Notify>,
    pub connection_state: watch::Sender<ConnectionState>,
    pub cache_sizes: Arc<CacheSizes>,
}

/// The Works that list an object, or may list it. Works that are being deleted are left out.
pub(crate) struct Listers {
    pub readable: Vec<Arc<WorkSource>>,
    /// The Works whose manifests cannot be read, each with the time at which that began.
    pub unreadable: Vec<(Arc<WorkSource>, Instant)>,
}

/// An object in the index. Hashes can collide, so a match is checked against the Work's manifests.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ObjectHash {
    kind_and_name: u32,
    /// The cache cannot tell which kinds are namespaced, so every manifest is indexed as if its kind were.
    namespace: u32,
}

impl ObjectHash {
    fn new(kind: &Kind, key: &Key) -> Self {
        Self { kind_and_name: fingerprint((kind, key.name())) as u32, namespace: fingerprint(key.namespace()) as u32 }
    }
}

fn listings(work: &WorkSource) -> impl Iterator<Item = (ObjectHash, Key)> {
    work.spec.readable().iter().map(|manifest| {
        let key = manifest.key(true, &work.spec.default_namespace);
        (ObjectHash::new(&manifest.kind, &key), work.meta.key.clone())
    })
}

/// Whether the change to a Work may end the wait of another Work's prune. A new status alone cannot.
fn affects_pruning(old: Option<&WorkSource>, new: Option<&WorkSource>) -> bool {
    let (Some(old), Some(new)) = (old, new) else { return true };
    !old.asks_the_same(new)
        || old.loading != new.loading
        || old.meta.has_finalizer != new.meta.has_finalizer
        || old.record != new.record
}

impl Contents {
    fn listers(&self, identity: &Identity) -> Vec<Arc<WorkSource>> {
        let wanted = ObjectHash::new(&identity.kind, &identity.key);
        let (first, last) = if identity.key.namespace().is_empty() {
            (ObjectHash { namespace: 0, ..wanted }, ObjectHash { namespace: u32::MAX, ..wanted })
        } else {
            (wanted, wanted)
        };
        let candidates = self.listings.range((first, Key::parse(""))..).take_while(|(found, _)| *found <= last);
        let candidates: BTreeSet<&Key> = candidates.map(|(_, work)| work).collect();
        let lists_object = |work: &&Arc<WorkSource>| !work.meta.deleting && work.spec.names(identity);
        candidates.into_iter().filter_map(|work| self.works.get(work)).filter(lists_object).cloned().collect()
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

    /// `None` while the manifests of any Work are being fetched, since that Work may list the object.
    pub fn listers_once_loaded(&self, identity: &Identity) -> Option<Listers> {
        let contents = self.contents.lock();
        if contents.loading > 0 {
            return None;
        }
        let unreadable = contents.unreadable.iter().filter_map(|(key, since)| Some((contents.works.get(key)?, *since)));
        let unreadable = unreadable.filter(|(work, _)| !work.meta.deleting).map(|(work, since)| (work.clone(), since));
        Some(Listers { readable: contents.listers(identity), unreadable: unreadable.collect() })
    }

    /// Returns the previous member. If the UID changes, the subscriptions to the previous member are closed.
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

    /// Ends the subscriptions at shutdown, without reporting their objects as deleted.
    pub fn end_subscriptions(&self) {
        self.contents.lock().subscribers.drain(..).for_each(|subscriber| subscriber.end_silently());
    }

    /// Returns the previous version.
    pub fn set_work(&self, key: &Key, work: Option<Arc<WorkSource>>) -> Option<Arc<WorkSource>> {
        let contents = &mut *self.contents.lock();
        // Reuse the stored key, so that all the maps share one allocation.
        let key = contents.works.get_key_value(key).map_or(key, |(key, _)| key).clone();
        let old = match &work {
            Some(work) => contents.works.insert(key.clone(), work.clone()),
            None => {
                contents.checked.remove(&key);
                contents.works.remove(&key)
            }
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
        contents.bundles_changed |= affects_pruning(old.as_deref(), work.as_deref());
        contents.loading += usize::from(work.is_some_and(|new| new.loading));
        contents.loading -= usize::from(old.as_ref().is_some_and(|old| old.loading));
        contents.edited.insert(key);
        self.changed.notify_one();
        old
    }

    pub fn wake_work(&self, key: Key) {
        self.contents.lock().edited.insert(key);
        self.changed.notify_one();
    }

    /// `None` unless the Work's status at this revision comes from what this process has seen on the member. A status that an
    /// earlier manager left behind may be untrue by now. The first question has the Work's actor report.
    pub fn check_of(&self, key: &Key, revision: u64) -> Option<StatusCheck> {
        match self.ask_for_check(key) {
            CheckState::Done { last, .. } if last.revision <= revision => Some(last),
            _ => None,
        }
    }

    /// How long a check of the Work's status at this revision has been awaited. Unlike [`Self::check_of`], this accepts a
    /// status that the actor has replaced since, so that a late watch does not hold the dependents of a busy Work.
    pub fn unchecked_for(&self, key: &Key, revision: u64) -> Option<Duration> {
        match self.ask_for_check(key) {
            CheckState::AwaitedSince(time) => Some(time.elapsed()),
            CheckState::Done { first_revision, .. } => (revision < first_revision).then_some(Duration::ZERO),
        }
    }

    fn ask_for_check(&self, key: &Key) -> CheckState {
        let mut contents = self.contents.lock();
        if let Some(state) = contents.checked.get(key) {
            return *state;
        }
        let state = CheckState::AwaitedSince(Instant::now());
        if contents.works.contains_key(key) {
            contents.checked.insert(key.clone(), state);
            contents.edited.insert(key.clone());
            self.changed.notify_one();
        }
        state
    }

    pub fn note_check(&self, key: &Key, check: StatusCheck) {
        if let Some(state) = self.contents.lock().checked.get_mut(key) {
            let first_revision = match *state {
                CheckState::AwaitedSince(_) => check.revision,
                // Revisions start lower again after the hub is restored.
                CheckState::Done { first_revision, .. } => first_revision.min(check.revision),
            };
            *state = CheckState::Done { first_revision, last: check };
        }
    }

    /// Call this when the Work's status on the hub is no longer true.
    pub fn withdraw_check(&self, key: &Key) {
        if let Some(state @ CheckState::Done { .. }) = self.contents.lock().checked.get_mut(key) {
            *state = CheckState::AwaitedSince(Instant::now());
        }
    }

    /// Call this when the Work's actor stops.
    pub fn forget_check(&self, key: &Key) {
        self.contents.lock().checked.remove(key);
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

    /// If the member with this UID has left, the subscription that is returned has already ended.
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

    pub fn add_controller(&self, snapshot: &Arc<Mutex<ControllerSnapshot>>) {
        let controllers = &mut self.contents.lock().controllers;
        controllers.retain(|other| other.strong_count() > 0);
        controllers.push(Arc::downgrade(snapshot));
    }

    pub fn controllers(&self) -> Vec<ControllerSnapshot> {
        let running: Vec<_> = self.contents.lock().controllers.iter().filter_map(Weak::upgrade).collect();
        let mut snapshots: Vec<_> = running.iter().map(|snapshot| snapshot.lock().clone()).collect();
        snapshots.sort_by(|a, b| a.name.cmp(&b.name));
        snapshots
    }

    pub fn request_snapshot(&self) -> oneshot::Receiver<MemberSnapshot> {
        let (reply, snapshot) = oneshot::channel();
        let mut contents = self.contents.lock();
        contents.snapshot_requests.retain(|request| !request.is_closed());
        contents.snapshot_requests.push(reply);
        self.changed.notify_one();
        snapshot
    }

    pub fn request_preview(&self, work: WorkSource, only_removals: bool) -> oneshot::Receiver<MemberPreview> {
        let (reply, preview) = oneshot::channel();
        self.contents.lock().preview_requests.push(PreviewRequest { work, only_removals, reply });
        self.changed.notify_one();
        preview
    }

    pub fn take_preview_requests(&self) -> Vec<PreviewRequest> {
        std::mem::take(&mut self.contents.lock().preview_requests)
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
        hub_api::ResourceMeta,
        rules::manifest::{Manifest, Spec},
        rules::suspend::request::SuspendRequest,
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

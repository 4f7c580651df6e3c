//! Routes what a hub says to each member's roster. A Work may arrive before its member, so a roster exists for every
//! member that is registered or named.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::MemberCache;
use crate::{
    hub_api::{MemberSource, SetTemplate, WorkSource},
    object::identity::Key,
    runtime::Activity,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Bundles {
    Works,
    WorkSets,
}

#[derive(Default)]
struct Routes {
    member_caches: BTreeMap<Key, Arc<MemberCache>>,
    works: HashMap<Key, Arc<MemberCache>>,
    /// Each with the state of its actor. Their namespaces need a leader, even with no member or Work.
    work_sets: BTreeMap<Key, Arc<Mutex<Activity>>>,
    set_templates: BTreeMap<Key, Arc<dyn SetTemplate>>,
    /// The lists that have begun or are to come, and have not ended, by hub namespace. The key "" is all namespaces.
    open_lists: BTreeSet<(String, Bundles)>,
    /// The hub namespaces whose first lists are complete. The empty one stands for all.
    synced: BTreeSet<String>,
    all_synced: bool,
}

impl Routes {
    fn notify_members_in(&self, namespace: &str) {
        let member_caches = self
            .member_caches
            .values()
            .filter(|member_cache| namespace.is_empty() || member_cache.key.namespace() == namespace);
        member_caches.for_each(|member_cache| member_cache.note_bundles_changed());
    }
}

#[derive(Default)]
pub(crate) struct HubCache {
    routes: Mutex<Routes>,
    /// Wakes the Fleet actor when a roster comes or goes.
    pub members_changed: Arc<Notify>,
    /// Tells of a sync or a change of leadership, which concerns every WorkSet too.
    pub all_woken: Notify,
    /// Tells embedders of joins, leaves, labels, syncs and leadership. Dropped at shutdown, which ends their streams.
    announcements: Mutex<Announcements>,
}

struct Announcements(Option<watch::Sender<()>>);

impl Default for Announcements {
    fn default() -> Self {
        Self(Some(watch::Sender::default()))
    }
}

impl HubCache {
    fn member_cache_for(&self, routes: &mut Routes, member: &Key) -> Arc<MemberCache> {
        let create = |key: &Key| {
            self.members_changed.notify_one();
            self.announce();
            MemberCache::new(key.clone())
        };
        routes.member_caches.entry(member.clone()).or_insert_with_key(create).clone()
    }

    fn retire_if_unused(&self, routes: &mut Routes, member_cache: &MemberCache) {
        if member_cache.is_unused() {
            routes.member_caches.remove(&member_cache.key);
            self.members_changed.notify_one();
            self.announce();
        }
    }

    pub fn put_member(&self, member: MemberSource) {
        let (routes, member) = (&mut *self.routes.lock(), Arc::new(member));
        let old = self.member_cache_for(routes, &member.meta.key).set_member(Some(member.clone()));
        let looks_the_same = |old: Arc<MemberSource>| {
            old.labels == member.labels
                && old.meta.uid == member.meta.uid
                && old.connection_spec.namespaces == member.connection_spec.namespaces
        };
        if !old.is_some_and(looks_the_same) {
            self.announce();
        }
    }

    pub fn remove_member(&self, key: &Key) {
        let routes = &mut *self.routes.lock();
        if let Some(member_cache) = routes.member_caches.get(key).cloned() {
            member_cache.set_member(None);
            self.retire_if_unused(routes, &member_cache);
            self.announce();
        }
    }

    pub fn put_work(&self, work: WorkSource) {
        let (routes, key) = (&mut *self.routes.lock(), work.meta.key.clone());
        let member_cache = self.member_cache_for(routes, &work.member);
        // A Work of the same name for another member is another Work.
        if let Some(old) =
            routes.works.insert(key.clone(), member_cache.clone()).filter(|old| old.key != member_cache.key)
        {
            old.set_work(&key, None);
            self.retire_if_unused(routes, &old);
        }
        member_cache.set_work(&key, Some(Arc::new(work)));
    }

    pub fn remove_work(&self, key: &Key) {
        let routes = &mut *self.routes.lock();
        if let Some(member_cache) = routes.works.remove(key) {
            member_cache.set_work(key, None);
            self.retire_if_unused(routes, &member_cache);
        }
    }

    pub fn work(&self, key: &Key) -> Option<Arc<WorkSource>> {
        self.routes.lock().works.get(key)?.work(key)
    }

    pub fn member_cache(&self, member: &Key) -> Option<Arc<MemberCache>> {
        self.routes.lock().member_caches.get(member).cloned()
    }

    pub fn member_caches(&self) -> Vec<Arc<MemberCache>> {
        self.routes.lock().member_caches.values().cloned().collect()
    }

    pub fn members_in(&self, namespace: &str) -> Vec<Arc<MemberSource>> {
        let member_caches =
            self.member_caches().into_iter().filter(|member_cache| member_cache.key.namespace() == namespace);
        member_caches.filter_map(|member_cache| member_cache.member()).collect()
    }

    pub fn work_keys(&self) -> Vec<Key> {
        self.routes.lock().works.keys().cloned().collect()
    }

    pub fn put_work_set(&self, key: &Key, state: Arc<Mutex<Activity>>) {
        if self.routes.lock().work_sets.insert(key.clone(), state).is_none() {
            self.announce();
        }
    }

    pub fn remove_work_set(&self, key: &Key) {
        if self.routes.lock().work_sets.remove(key).is_some() {
            self.announce();
        }
    }

    pub fn work_set_states(&self) -> Vec<(Key, Activity)> {
        self.routes.lock().work_sets.iter().map(|(key, state)| (key.clone(), *state.lock())).collect()
    }

    pub fn work_sets(&self) -> Vec<Key> {
        self.routes.lock().work_sets.keys().cloned().collect()
    }

    /// A list brings changes in the order of names, and not of time. So until [`Self::end_list`], the bundle that has
    /// dropped an object may be known while the bundle that had listed it before is not.
    pub fn begin_list(&self, namespace: &str, bundles: Bundles) {
        self.routes.lock().open_lists.insert((namespace.to_owned(), bundles));
    }

    pub fn end_list(&self, namespace: &str, bundles: Bundles) {
        let mut routes = self.routes.lock();
        if routes.open_lists.remove(&(namespace.to_owned(), bundles)) {
            routes.notify_members_in(namespace);
        }
    }

    pub fn is_listing(&self, namespace: &str) -> bool {
        self.routes.lock().open_lists.iter().any(|(listed, _)| listed.is_empty() || listed == namespace)
    }

    pub fn set_template(&self, set: &Key, template: Option<Arc<dyn SetTemplate>>) {
        let mut routes = self.routes.lock();
        let changed = match template {
            Some(template) => {
                routes.set_templates.insert(set.clone(), template);
                true
            }
            None => routes.set_templates.remove(set).is_some(),
        };
        if changed {
            routes.notify_members_in(set.namespace());
        }
    }

    pub fn set_templates(&self, namespace: &str) -> Vec<(Key, Arc<dyn SetTemplate>)> {
        let routes = self.routes.lock();
        let from_first = routes.set_templates.range(Key::new(namespace, "")..);
        let templates = from_first.take_while(|(set, _)| set.namespace() == namespace);
        templates.map(|(set, template)| (set.clone(), template.clone())).collect()
    }

    /// Says that all the members and Works in `namespace`, or in all if that is empty, have been put. No Work runs before.
    /// `last` says that this completes the hub.
    pub fn set_synced(&self, namespace: &str, last: bool) {
        let mut routes = self.routes.lock();
        routes.synced.insert(namespace.to_owned());
        routes.all_synced |= last;
        drop(routes);
        self.wake_all();
    }

    pub fn is_synced_in(&self, namespace: &str) -> bool {
        let routes = self.routes.lock();
        routes.synced.contains("") || routes.synced.contains(namespace)
    }

    pub fn is_synced(&self) -> bool {
        self.routes.lock().all_synced
    }

    /// For a change that concerns every member, such as of leadership.
    pub fn wake_all(&self) {
        self.member_caches().iter().for_each(|member_cache| member_cache.changed.notify_one());
        self.all_woken.notify_one();
        self.announce();
    }

    fn announce(&self) {
        self.announcements.lock().0.iter().for_each(|sender| sender.send_replace(()));
    }

    /// None once the directory is closed.
    pub fn announcements(&self) -> Option<watch::Receiver<()>> {
        self.announcements.lock().0.as_ref().map(watch::Sender::subscribe)
    }

    /// Forgets everything, and ends every stream that an embedder holds.
    pub fn close(&self) {
        self.announcements.lock().0 = None;
        for member_cache in std::mem::take(&mut *self.routes.lock()).member_caches.into_values() {
            member_cache.end_subscriptions();
            member_cache.set_member(None);
            member_cache.connection_state.send_replace(Default::default());
        }
    }
}

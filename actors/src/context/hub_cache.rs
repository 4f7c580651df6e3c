//! The cache of the hub's members, Works and WorkSets, with one [`MemberCache`] for each member.
//!
//! A Work may arrive before its member. So a member has a cache if it is registered, or if a Work names it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::{MemberCache, dependents::Dependents};
use crate::{
    api::Reason,
    hub_api::{MemberSource, SetTemplate, WorkSource},
    object::identity::Key,
    rules::kind_policy::KindPolicies,
    runtime::Activity,
};

/// The two kinds of hub resource that list manifests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Bundles {
    Works,
    WorkSets,
}

#[derive(Default)]
struct Contents {
    member_caches: BTreeMap<Key, Arc<MemberCache>>,
    /// For each Work, the cache of its member.
    works: HashMap<Key, Arc<MemberCache>>,
    /// Each WorkSet, with the activity of its actor. A namespace with a WorkSet needs a leader, even if it has no
    /// member and no Work.
    work_sets: BTreeMap<Key, Arc<Mutex<Activity>>>,
    /// The reason of `RolledOut`, for the WorkSets that this process leads.
    rollout_reasons: BTreeMap<Key, Reason>,
    set_templates: BTreeMap<Key, Arc<dyn SetTemplate>>,
    dependents: Dependents,
    /// By hub namespace, for those that have any.
    kind_policies: BTreeMap<String, Arc<KindPolicies>>,
    no_kind_policies: Arc<KindPolicies>,
    /// The lists that are running or about to start, by hub namespace. The namespace "" is a list of all namespaces.
    open_lists: BTreeSet<(String, Bundles)>,
    /// The hub namespaces whose first lists are complete. The namespace "" means all namespaces.
    synced: BTreeSet<String>,
    all_synced: bool,
}

impl Contents {
    fn wake(&self, works: impl IntoIterator<Item = Key>) {
        for work in works {
            if let Some(member_cache) = self.works.get(&work) {
                member_cache.wake_work(work);
            }
        }
    }

    fn wake_dependents(&mut self, key: &Key, old: Option<&WorkSource>, new: Option<&WorkSource>) {
        let woken = self.dependents.note_work(key, old, new);
        self.wake(woken);
    }

    fn notify_members_in(&self, namespace: &str) {
        for (member, member_cache) in &self.member_caches {
            if namespace.is_empty() || member.namespace() == namespace {
                member_cache.note_bundles_changed();
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct HubCache {
    contents: Mutex<Contents>,
    /// Wakes the Fleet actor when a member's cache is added or removed.
    pub members_changed: Arc<Notify>,
    /// Wakes the WorkSet actors after a sync or a change of leadership.
    pub all_woken: Notify,
    /// Tells embedders when a member joins, leaves or changes, when the hub syncs, and when leadership changes.
    change_sender: Mutex<ChangeSender>,
}

/// `None` after shutdown. Dropping the sender ends the embedders' streams.
struct ChangeSender(Option<watch::Sender<()>>);

impl Default for ChangeSender {
    fn default() -> Self {
        Self(Some(watch::Sender::default()))
    }
}

impl HubCache {
    fn member_cache_for(&self, contents: &mut Contents, member: &Key) -> Arc<MemberCache> {
        let create = |key: &Key| {
            self.members_changed.notify_one();
            self.notify_embedders();
            MemberCache::new(key.clone())
        };
        contents.member_caches.entry(member.clone()).or_insert_with_key(create).clone()
    }

    fn remove_if_unused(&self, contents: &mut Contents, member_cache: &MemberCache) {
        if member_cache.is_unused() {
            contents.member_caches.remove(&member_cache.key);
            self.members_changed.notify_one();
            self.notify_embedders();
        }
    }

    pub fn put_member(&self, member: MemberSource) {
        let contents = &mut *self.contents.lock();
        let member = Arc::new(member);
        let old = self.member_cache_for(contents, &member.meta.key).set_member(Some(member.clone()));
        let looks_the_same = |old: Arc<MemberSource>| {
            old.labels == member.labels
                && old.meta.uid == member.meta.uid
                && old.connection_spec.namespaces == member.connection_spec.namespaces
        };
        if !old.is_some_and(looks_the_same) {
            self.notify_embedders();
        }
    }

    pub fn remove_member(&self, key: &Key) {
        let contents = &mut *self.contents.lock();
        if let Some(member_cache) = contents.member_caches.get(key).cloned() {
            member_cache.set_member(None);
            self.remove_if_unused(contents, &member_cache);
            self.notify_embedders();
        }
    }

    pub fn put_work(&self, work: WorkSource) {
        let contents = &mut *self.contents.lock();
        let key = work.meta.key.clone();
        let member_cache = self.member_cache_for(contents, &work.member);
        let (work, mut earlier) = (Arc::new(work), None);
        // If the name now belongs to a Work for another member, the earlier Work no longer exists.
        if let Some(old) = contents.works.insert(key.clone(), member_cache.clone())
            && old.key != member_cache.key
        {
            earlier = old.set_work(&key, None);
            self.remove_if_unused(contents, &old);
        }
        let earlier = member_cache.set_work(&key, Some(work.clone())).or(earlier);
        contents.wake_dependents(&key, earlier.as_deref(), Some(&work));
    }

    pub fn remove_work(&self, key: &Key) {
        self.remove_work_from(&mut self.contents.lock(), key);
    }

    /// Ends the deletion of a Work that the hub no longer has, unless a new Work has taken its name.
    pub fn remove_gone_work(&self, key: &Key) {
        let contents = &mut *self.contents.lock();
        if contents.works.get(key).and_then(|member_cache| member_cache.work(key)).is_some_and(|work| work.meta.is_gone)
        {
            self.remove_work_from(contents, key);
            // A set may be waiting for the name.
            self.all_woken.notify_one();
        }
    }

    fn remove_work_from(&self, contents: &mut Contents, key: &Key) {
        if let Some(member_cache) = contents.works.remove(key) {
            let removed = member_cache.set_work(key, None);
            self.remove_if_unused(contents, &member_cache);
            contents.wake_dependents(key, removed.as_deref(), None);
        }
    }

    pub fn work(&self, key: &Key) -> Option<Arc<WorkSource>> {
        self.contents.lock().works.get(key)?.work(key)
    }

    /// The Works whose `dependsOn` names this Work, or its set on this Work's member.
    pub fn dependents(&self, work: &Key) -> Vec<Arc<WorkSource>> {
        let contents = self.contents.lock();
        contents.dependents.of_work(work).iter().filter_map(|key| contents.works.get(key)?.work(key)).collect()
    }

    /// Whether the set's Work on this member may lack the set's current spec.
    pub fn is_behind_its_set(&self, set: &Key, member: &str) -> bool {
        self.contents.lock().dependents.is_behind_its_set(set, member)
    }

    /// The hub calls this with each version of a set. The set's actor calls it with the members that lack that generation.
    pub fn note_rollout(&self, set: &Key, generation: i64, outdated: Option<BTreeSet<String>>) {
        let mut contents = self.contents.lock();
        let woken = contents.dependents.note_set(set, generation, outdated);
        contents.wake(woken);
    }

    /// Like [`Self::note_rollout`], for only some members that have got the set's spec.
    pub fn note_updated_members<'a>(&self, set: &Key, generation: i64, members: impl Iterator<Item = &'a str>) {
        let mut contents = self.contents.lock();
        let woken = contents.dependents.note_updated(set, generation, members);
        contents.wake(woken);
    }

    /// Every member counts as lacking the set's spec, until the set's actor has compared them again.
    pub fn note_new_values(&self, set: &Key) {
        let mut contents = self.contents.lock();
        let woken = contents.dependents.forget_progress(set);
        contents.wake(woken);
    }

    pub fn member_cache(&self, member: &Key) -> Option<Arc<MemberCache>> {
        self.contents.lock().member_caches.get(member).cloned()
    }

    pub fn member_caches(&self) -> Vec<Arc<MemberCache>> {
        self.contents.lock().member_caches.values().cloned().collect()
    }

    pub fn members_in(&self, namespace: &str) -> Vec<Arc<MemberSource>> {
        let member_caches =
            self.member_caches().into_iter().filter(|member_cache| member_cache.key.namespace() == namespace);
        member_caches.filter_map(|member_cache| member_cache.member()).collect()
    }

    pub fn work_keys(&self) -> Vec<Key> {
        self.contents.lock().works.keys().cloned().collect()
    }

    pub fn put_work_set(&self, key: &Key, state: Arc<Mutex<Activity>>) {
        if self.contents.lock().work_sets.insert(key.clone(), state).is_none() {
            self.notify_embedders();
        }
    }

    pub fn remove_work_set(&self, key: &Key) {
        let mut contents = self.contents.lock();
        let woken = contents.dependents.remove_set(key);
        contents.wake(woken);
        contents.rollout_reasons.remove(key);
        if contents.work_sets.remove(key).is_some() {
            self.notify_embedders();
        }
    }

    pub fn note_rollout_reason(&self, set: &Key, reason: Option<Reason>) {
        let mut contents = self.contents.lock();
        match reason.filter(|_| contents.work_sets.contains_key(set)) {
            Some(reason) => contents.rollout_reasons.insert(set.clone(), reason),
            None => contents.rollout_reasons.remove(set),
        };
    }

    pub fn rollout_reasons(&self) -> BTreeMap<Key, Reason> {
        self.contents.lock().rollout_reasons.clone()
    }

    pub fn work_set_states(&self) -> Vec<(Key, Activity)> {
        self.contents.lock().work_sets.iter().map(|(key, state)| (key.clone(), *state.lock())).collect()
    }

    pub fn work_sets(&self) -> Vec<Key> {
        self.contents.lock().work_sets.keys().cloned().collect()
    }

    pub fn set_kind_policies(&self, namespace: &str, policies: Option<Arc<KindPolicies>>) {
        let mut contents = self.contents.lock();
        match policies {
            Some(policies) => contents.kind_policies.insert(namespace.to_owned(), policies),
            None => contents.kind_policies.remove(namespace),
        };
        contents.notify_members_in(namespace);
        self.notify_embedders();
    }

    pub fn kind_policies(&self, namespace: &str) -> Arc<KindPolicies> {
        let contents = self.contents.lock();
        contents.kind_policies.get(namespace).unwrap_or(&contents.no_kind_policies).clone()
    }

    pub fn namespaces_with_kind_policies(&self) -> BTreeSet<String> {
        self.contents.lock().kind_policies.keys().cloned().collect()
    }

    /// The hub namespaces that have a member, a Work, a WorkSet or a KindPolicy.
    pub fn namespaces(&self) -> BTreeSet<String> {
        let contents = self.contents.lock();
        let keys = contents.member_caches.keys().chain(contents.work_sets.keys());
        let namespaces: BTreeSet<&str> =
            keys.map(Key::namespace).chain(contents.kind_policies.keys().map(String::as_str)).collect();
        namespaces.into_iter().map(str::to_owned).collect()
    }

    /// Notes that the cache may be inconsistent until [`Self::end_list`].
    ///
    /// A list delivers changes in the order of names, and not of time. Say that one Work adds an object, and then
    /// another Work drops it. During a list, the cache may show the second change without the first.
    pub fn begin_list(&self, namespace: &str, bundles: Bundles) {
        self.contents.lock().open_lists.insert((namespace.to_owned(), bundles));
    }

    pub fn end_list(&self, namespace: &str, bundles: Bundles) {
        let mut contents = self.contents.lock();
        if contents.open_lists.remove(&(namespace.to_owned(), bundles)) {
            contents.notify_members_in(namespace);
        }
    }

    pub fn is_listing(&self, namespace: &str) -> bool {
        self.contents.lock().open_lists.iter().any(|(listed, _)| listed.is_empty() || listed == namespace)
    }

    pub fn set_template(&self, set: &Key, template: Option<Arc<dyn SetTemplate>>) {
        let mut contents = self.contents.lock();
        let changed = match template {
            Some(template) => {
                contents.set_templates.insert(set.clone(), template);
                true
            }
            None => contents.set_templates.remove(set).is_some(),
        };
        if changed {
            contents.notify_members_in(set.namespace());
        }
    }

    pub fn set_templates(&self, namespace: &str) -> Vec<(Key, Arc<dyn SetTemplate>)> {
        let contents = self.contents.lock();
        let from_first = contents.set_templates.range(Key::new(namespace, "")..);
        let templates = from_first.take_while(|(set, _)| set.namespace() == namespace);
        templates.map(|(set, template)| (set.clone(), template.clone())).collect()
    }

    /// Notes that the cache has every member and Work in `namespace`. The namespace "" means all namespaces. No Work
    /// runs before this call.
    ///
    /// `completes_hub` says that no other namespace is left to sync.
    pub fn set_synced(&self, namespace: &str, completes_hub: bool) {
        let mut contents = self.contents.lock();
        contents.synced.insert(namespace.to_owned());
        contents.all_synced |= completes_hub;
        drop(contents);
        self.wake_all();
    }

    pub fn is_synced_in(&self, namespace: &str) -> bool {
        let contents = self.contents.lock();
        contents.synced.contains("") || contents.synced.contains(namespace)
    }

    pub fn is_synced(&self) -> bool {
        self.contents.lock().all_synced
    }

    /// Wakes every Cluster actor and WorkSet actor, for example after a change of leadership.
    pub fn wake_all(&self) {
        for member_cache in self.member_caches() {
            member_cache.changed.notify_one();
        }
        self.all_woken.notify_one();
        self.notify_embedders();
    }

    fn notify_embedders(&self) {
        if let Some(sender) = &self.change_sender.lock().0 {
            sender.send_replace(());
        }
    }

    /// A receiver for the changes that embedders see. `None` after [`Self::close`].
    pub fn subscribe_to_changes(&self) -> Option<watch::Receiver<()>> {
        self.change_sender.lock().0.as_ref().map(watch::Sender::subscribe)
    }

    pub fn is_closed(&self) -> bool {
        self.change_sender.lock().0.is_none()
    }

    /// Forgets everything, and ends every stream that an embedder holds.
    pub fn close(&self) {
        self.change_sender.lock().0 = None;
        for member_cache in std::mem::take(&mut *self.contents.lock()).member_caches.into_values() {
            member_cache.end_subscriptions();
            member_cache.set_member(None);
            member_cache.connection_state.send_replace(Default::default());
        }
    }
}

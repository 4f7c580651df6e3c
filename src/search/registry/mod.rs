//! The ResourceRegistry controller. Every wake-up causes the same reconcile. First, the registries and the members
//! decide which subscriptions run. Then the state of those subscriptions decides each registry's status.

mod feed;
mod plan;
mod source;
mod status;
mod writer;

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use fleetcast_actors::api::{RegistryCluster, RegistryState};
use fleetcast_actors::{Fleet, Member};
use futures::StreamExt;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

use self::feed::Feed;
use self::plan::{Registry, RegistrySelection, SubscriptionPlan};
use self::source::{RegistryEvent, RegistryName};
use self::writer::StatusWrite;
use crate::search::cache::kind::KindCache;
use crate::search::cache::{CacheContents, SearchCache};
use crate::search::kind_name::KindName;

/// After this manager becomes the leader, a stored status is kept for up to this long while members are still syncing.
const START_GRACE: Duration = Duration::from_secs(30);
const IDLE_INTERVAL: Duration = Duration::from_secs(5);
/// Lets a burst of wake-ups share one reconcile.
const DEBOUNCE: Duration = Duration::from_millis(20);

pub struct Controller {
    fleet: Fleet,
    /// The hub namespaces to watch. `None` means all namespaces.
    scopes: Vec<Option<String>>,
    allow_secrets: bool,
    registries: BTreeMap<RegistryName, Registry>,
    /// The scopes whose registries have never been listed, and why.
    unlisted: BTreeMap<Option<String>, String>,
    /// By hub namespace, kind and member.
    feeds: BTreeMap<(String, KindName, String), Feed>,
    contents: watch::Sender<CacheContents>,
    feed_changed: Arc<Notify>,
    /// When this manager became the leader of each hub namespace.
    leading_since: BTreeMap<String, Instant>,
}

/// The members that one registry selects.
struct ObservedMembers {
    clusters: Vec<RegistryCluster>,
    /// Every member has answered at least once, and no member is being listed.
    all_listed: bool,
}

impl Controller {
    pub fn new(fleet: Fleet, namespaces: &[String], allow_secrets: bool) -> (Self, SearchCache) {
        let mut scopes: Vec<_> = namespaces.iter().cloned().map(Some).collect();
        if scopes.is_empty() {
            scopes.push(None);
        }
        let why = || "the hub's members and registries are not listed yet".to_owned();
        let unlisted: BTreeMap<_, _> = scopes.iter().map(|scope| (scope.clone(), why())).collect();
        let (contents, cache) =
            watch::channel(CacheContents { unlisted: unlisted.clone(), ..CacheContents::default() });
        let controller = Self {
            fleet,
            scopes: unlisted.keys().cloned().collect(),
            allow_secrets,
            registries: BTreeMap::new(),
            unlisted,
            feeds: BTreeMap::new(),
            contents,
            feed_changed: Arc::default(),
            leading_since: BTreeMap::new(),
        };
        (controller, SearchCache(cache))
    }

    /// Runs until the future is dropped. Dropping the future ends all subscriptions.
    pub async fn run(mut self, hub: kube::Client) {
        let (writes_tx, writes_rx) = watch::channel(Vec::new());
        let writer = writer::run(hub.clone(), self.fleet.clone(), writes_rx);
        let streams = self.scopes.iter().map(|scope| source::updates(hub.clone(), scope.clone()).boxed());
        let mut updates = futures::stream::select_all(streams).ready_chunks(256);
        let fleet = self.fleet.clone();
        let mut members = pin!(fleet.member_changes());
        let reconcile_loop = async {
            let mut interval = DEBOUNCE * 5;
            loop {
                tokio::select! {
                    Some(updates) = updates.next() => updates.into_iter().for_each(|update| self.apply_update(update)),
                    Some(()) = members.next() => {}
                    () = self.feed_changed.notified() => {}
                    () = sleep(interval) => {}
                }
                if fleet.is_synced() {
                    writes_tx.send_replace(self.reconcile());
                    interval = IDLE_INTERVAL;
                }
                sleep(DEBOUNCE).await;
            }
        };
        tokio::select! {
            () = reconcile_loop => {}
            () = writer => {}
        }
    }

    fn apply_update(&mut self, update: RegistryEvent) {
        match update {
            RegistryEvent::Applied(name, registry) => {
                self.registries.insert(name, registry);
            }
            RegistryEvent::Deleted(name) => {
                self.registries.remove(&name);
            }
            RegistryEvent::Listed(scope, registries) => {
                self.registries
                    .retain(|(hub_namespace, _), _| scope.as_ref().is_some_and(|scope| scope != hub_namespace));
                self.registries.extend(registries);
                self.unlisted.remove(&scope);
            }
            RegistryEvent::Failed(scope, why) => {
                if let Some(reason) = self.unlisted.get_mut(&scope) {
                    *reason = why;
                }
            }
        }
    }

    fn reconcile(&mut self) -> Vec<StatusWrite> {
        self.track_leadership();
        let mut members = BTreeMap::<String, BTreeMap<String, Member>>::new();
        for member in self.fleet.members() {
            members.entry(member.namespace().to_owned()).or_default().insert(member.name().to_owned(), member);
        }
        let mut plan = SubscriptionPlan::default();
        let mut selections = Vec::new();
        for (name @ (hub_namespace, _), registry) in &self.registries {
            let selection = RegistrySelection::new(registry, self.allow_secrets);
            let mut selected = Vec::new();
            if let Ok(selection) = &selection {
                let candidates = members.get(hub_namespace).into_iter().flatten();
                let matching = candidates.filter(|(_, member)| selection.selects(member.labels()));
                selected.extend(matching.map(|(name, _)| name.clone()));
                plan.add(hub_namespace, selection, &selected);
            }
            selections.push((name.clone(), selection, selected));
        }
        self.sync_feeds(&plan, &members);

        let writes = selections.into_iter().filter_map(|(name, selection, selected)| {
            let (hub_namespace, _) = &name;
            let registry = self.registries.get(&name)?;
            let starting = self.leading_since.get(hub_namespace).is_none_or(|since| since.elapsed() < START_GRACE);
            let ObservedMembers { clusters, all_listed } =
                self.observe(hub_namespace, selection.as_ref().ok(), selected);
            let status = status::changed(registry, selection.as_ref(), clusters, starting && !all_listed)?;
            Some(StatusWrite { name, resource_version: registry.resource_version.clone(), status })
        });
        writes.collect()
    }

    /// `START_GRACE` counts from the start of leadership, and not from the start of the process. A new leader's Works
    /// widen the informers' watches, which causes new lists.
    fn track_leadership(&mut self) {
        let earlier = std::mem::take(&mut self.leading_since);
        let with_registries = self.registries.keys().map(|(hub_namespace, _)| hub_namespace.clone());
        let hub_namespaces = self.fleet.namespaces().into_iter().chain(with_registries);
        for hub_namespace in hub_namespaces.filter(|namespace| self.fleet.leads(namespace)) {
            let since = earlier.get(&hub_namespace).copied().unwrap_or_else(Instant::now);
            self.leading_since.insert(hub_namespace, since);
        }
    }

    /// Makes the cache and the subscriptions match `plan`.
    fn sync_feeds(&mut self, plan: &SubscriptionPlan, members: &BTreeMap<String, BTreeMap<String, Member>>) {
        let mut unused = self.contents.borrow().kinds_by_namespace.clone();
        let mut old_feeds = std::mem::take(&mut self.feeds);
        let with_registries = self.registries.keys().map(|(hub_namespace, _)| hub_namespace.clone()).collect();
        let mut contents =
            CacheContents { with_registries, unlisted: self.unlisted.clone(), ..CacheContents::default() };
        for ((hub_namespace, name), clusters) in plan.kinds() {
            let kind = unused.get_mut(hub_namespace).and_then(|kinds| kinds.remove(name));
            let kind = kind.unwrap_or_else(|| Arc::new(KindCache::new(name.clone())));
            kind.forget_old_changes();
            for (cluster, namespaces) in clusters {
                let Some(member) = members.get(hub_namespace).and_then(|members| members.get(cluster)) else {
                    continue;
                };
                let key = (hub_namespace.clone(), name.clone(), cluster.clone());
                let running = old_feeds.remove(&key).filter(Feed::is_running);
                let mut feed = running.unwrap_or_else(|| Feed::start(&kind, member, namespaces, &self.feed_changed));
                feed.set_member(member);
                feed.set_namespaces(namespaces);
                self.feeds.insert(key, feed);
            }
            contents.kinds_by_namespace.entry(hub_namespace.clone()).or_default().insert(name.clone(), kind);
        }
        // Drop the feeds before any kind is closed, so that the kind's watches still get the deletions.
        drop(old_feeds);
        self.contents.send_replace(contents);
        for kind in unused.values().flat_map(BTreeMap::values) {
            kind.update(|state| state.closed = true);
        }
    }

    /// The worst state of each selected member, over the registry's kinds.
    fn observe(
        &self,
        hub_namespace: &str,
        selection: Option<&RegistrySelection>,
        selected: Vec<String>,
    ) -> ObservedMembers {
        let contents = self.contents.borrow();
        let mut observed: Vec<_> =
            selected.into_iter().map(|name| RegistryCluster::new(name, RegistryState::Synced, "")).collect();
        let mut all_listed = true;
        for (name, namespaces) in selection.into_iter().flat_map(RegistrySelection::kinds) {
            let Some(kind) = contents.kinds_by_namespace.get(hub_namespace).and_then(|kinds| kinds.get(name)) else {
                continue;
            };
            let state = kind.read();
            for cluster in &mut observed {
                let Some(source) = state.members.get(cluster.name.as_str()) else { continue };
                all_listed &= source.has_answered && source.state != RegistryState::Syncing;
                if source.state > cluster.state {
                    cluster.state = source.state;
                    cluster.message = format!("{}: {}", kind.name, source.reason);
                } else if cluster.message.is_empty()
                    && state.is_namespaced()
                    && let Some(namespace) = namespaces.named().find(|namespace| !source.allows_namespace(namespace))
                {
                    cluster.message =
                        format!("{}: namespace {namespace} is not in spec.namespaces of the MemberCluster", kind.name);
                }
            }
        }
        ObservedMembers { clusters: observed, all_listed }
    }
}

//! The ResourceRegistry controller. Whatever wakes it, it makes one pass: from the registries and the members to the
//! subscriptions that they add up to, and from the state of those to each registry's status.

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
use self::plan::{Plan, Registry, Rules};
use self::source::{Name, Update};
use self::writer::Write;
use super::catalog::{Catalog, Contents};
use super::kind::{Kind, KindName};

/// How long a stored status stands once we lead, while members have yet to answer or are being listed.
const START_GRACE: Duration = Duration::from_secs(30);
const IDLE_INTERVAL: Duration = Duration::from_secs(5);
/// Lets a burst of wake-ups share one pass.
const PAUSE: Duration = Duration::from_millis(20);

pub struct Controller {
    fleet: Fleet,
    /// The hub namespaces to watch. `None` is all of them.
    scopes: Vec<Option<String>>,
    allow_secrets: bool,
    registries: BTreeMap<Name, Registry>,
    /// The scopes whose registries have never been listed, and why.
    unlisted: BTreeMap<Option<String>, String>,
    /// By hub namespace, kind and member.
    feeds: BTreeMap<(String, KindName, String), Feed>,
    contents: watch::Sender<Contents>,
    feed_changed: Arc<Notify>,
    /// By hub namespace.
    leading_since: BTreeMap<String, Instant>,
}

impl Controller {
    pub fn new(fleet: Fleet, namespaces: &[String], allow_secrets: bool) -> (Self, Catalog) {
        let mut scopes: Vec<_> = namespaces.iter().cloned().map(Some).collect();
        if scopes.is_empty() {
            scopes.push(None);
        }
        let why = || "the hub's members and registries are not listed yet".to_owned();
        let unlisted: BTreeMap<_, _> = scopes.iter().map(|scope| (scope.clone(), why())).collect();
        let (contents, catalog) = watch::channel(Contents { unknown: unlisted.clone(), ..Contents::default() });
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
        (controller, Catalog(catalog))
    }

    /// Runs until it is dropped, which ends its subscriptions.
    pub async fn run(mut self, hub: kube::Client) {
        let (due, to_write) = watch::channel(Vec::new());
        let writer = writer::run(hub.clone(), self.fleet.clone(), to_write);
        let sources = self.scopes.iter().map(|scope| source::updates(hub.clone(), scope.clone()).boxed());
        let mut updates = futures::stream::select_all(sources).ready_chunks(256);
        let fleet = self.fleet.clone();
        let mut members = pin!(fleet.member_changes());
        let passes = async {
            let mut interval = PAUSE * 5;
            loop {
                tokio::select! {
                    Some(updates) = updates.next() => updates.into_iter().for_each(|update| self.take(update)),
                    Some(()) = members.next() => {}
                    () = self.feed_changed.notified() => {}
                    () = sleep(interval) => {}
                }
                if fleet.is_synced() {
                    due.send_replace(self.pass());
                    interval = IDLE_INTERVAL;
                }
                sleep(PAUSE).await;
            }
        };
        tokio::select! {
            () = passes => {}
            () = writer => {}
        }
    }

    fn take(&mut self, update: Update) {
        match update {
            Update::Applied(name, registry) => drop(self.registries.insert(name, registry)),
            Update::Deleted(name) => drop(self.registries.remove(&name)),
            Update::Listed(scope, registries) => {
                self.registries.retain(|(fleet, _), _| scope.as_ref().is_some_and(|scope| scope != fleet));
                self.registries.extend(registries);
                self.unlisted.remove(&scope);
            }
            Update::Failed(scope, why) => drop(self.unlisted.entry(scope).and_modify(|old| *old = why)),
        }
    }

    fn pass(&mut self) -> Vec<Write> {
        self.follow_leadership();
        let mut members = BTreeMap::<String, BTreeMap<String, Member>>::new();
        for member in self.fleet.members() {
            members.entry(member.namespace().to_owned()).or_default().insert(member.name().to_owned(), member);
        }
        let mut plan = Plan::default();
        let mut selections = Vec::new();
        for (name @ (fleet, _), registry) in &self.registries {
            let rules = Rules::new(registry, self.allow_secrets);
            let mut selected = Vec::new();
            if let Ok(rules) = &rules {
                let candidates = members.get(fleet).into_iter().flatten();
                selected.extend(candidates.filter(|(_, it)| rules.selects(it.labels())).map(|(name, _)| name.clone()));
                plan.add(fleet, rules, &selected);
            }
            selections.push((name.clone(), rules, selected));
        }
        self.follow(&plan, &members);

        let writes = selections.into_iter().filter_map(|(name, rules, selected)| {
            let registry = self.registries.get(&name)?;
            let starting = self.leading_since.get(&name.0).is_none_or(|since| since.elapsed() < START_GRACE);
            let (observed, all_listed) = self.observe(&name.0, rules.as_ref().ok(), selected);
            let status = status::changed(registry, rules.as_ref(), observed, starting && !all_listed)?;
            Some(Write { name, resource_version: registry.resource_version.clone(), status })
        });
        writes.collect()
    }

    /// The grace counts from here and not from the start, since a new leader's Works widen watches and so cause lists.
    fn follow_leadership(&mut self) {
        let earlier = std::mem::take(&mut self.leading_since);
        let with_registries = self.registries.keys().map(|(fleet, _)| fleet.clone());
        for fleet in self.fleet.namespaces().into_iter().chain(with_registries).filter(|it| self.fleet.leads(it)) {
            let since = earlier.get(&fleet).copied().unwrap_or_else(Instant::now);
            self.leading_since.insert(fleet, since);
        }
    }

    /// Makes the catalog and the subscriptions match `plan`.
    fn follow(&mut self, plan: &Plan, members: &BTreeMap<String, BTreeMap<String, Member>>) {
        let mut unused = self.contents.borrow().fleets.clone();
        let mut old_feeds = std::mem::take(&mut self.feeds);
        let with_registries = self.registries.keys().map(|(fleet, _)| fleet.clone()).collect();
        let mut contents = Contents { with_registries, unknown: self.unlisted.clone(), ..Contents::default() };
        for ((fleet, name), clusters) in plan.kinds() {
            let kind = unused.get_mut(fleet).and_then(|kinds| kinds.remove(name));
            let kind = kind.unwrap_or_else(|| Arc::new(Kind::new(name.clone())));
            kind.forget_old_changes();
            for (cluster, namespaces) in clusters {
                let Some(member) = members.get(fleet).and_then(|members| members.get(cluster)) else { continue };
                let key = (fleet.clone(), name.clone(), cluster.clone());
                let running = old_feeds.remove(&key).filter(Feed::is_running);
                let mut feed = running.unwrap_or_else(|| Feed::start(&kind, member, namespaces, &self.feed_changed));
                feed.set_member(member);
                feed.set_namespaces(namespaces);
                self.feeds.insert(key, feed);
            }
            contents.fleets.entry(fleet.clone()).or_default().insert(name.clone(), kind);
        }
        // Before any kind closes, so that its watches still get the deletions.
        drop(old_feeds);
        self.contents.send_replace(contents);
        for kind in unused.values().flat_map(BTreeMap::values) {
            kind.update(|state| state.closed = true);
        }
    }

    /// The worst state of each selected member, and whether all have answered at some time and none is being listed.
    fn observe(&self, fleet: &str, rules: Option<&Rules>, selected: Vec<String>) -> (Vec<RegistryCluster>, bool) {
        let contents = self.contents.borrow();
        let mut observed: Vec<_> =
            selected.into_iter().map(|name| RegistryCluster::new(name, RegistryState::Synced, "")).collect();
        let mut all_listed = true;
        for (name, namespaces) in rules.into_iter().flat_map(Rules::kinds) {
            let Some(kind) = contents.fleets.get(fleet).and_then(|kinds| kinds.get(name)) else { continue };
            let state = kind.read();
            for cluster in &mut observed {
                let Some(source) = state.sources.get(cluster.name.as_str()) else { continue };
                all_listed &= source.answered && source.state != RegistryState::Syncing;
                if source.state > cluster.state {
                    (cluster.state, cluster.message) = (source.state, format!("{}: {}", kind.name, source.reason));
                } else if cluster.message.is_empty()
                    && state.is_namespaced()
                    && let Some(namespace) = namespaces.named().find(|namespace| !source.reaches(namespace))
                {
                    cluster.message =
                        format!("{}: namespace {namespace} is not in spec.namespaces of the MemberCluster", kind.name);
                }
            }
        }
        (observed, all_listed)
    }
}

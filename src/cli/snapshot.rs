//! The objects of a hub namespace that a command needs, either listed once or watched.

use std::time::Duration;

use fleetcast_actors::api::{MemberCluster, WORK_SET_LABEL, Work, WorkSet};
use futures::stream::{LocalBoxStream, SelectAll};
use futures::{FutureExt, Stream, StreamExt, TryStreamExt};
use k8s_openapi::NamespaceResourceScope;
use kube::ResourceExt;
use kube::api::ListParams;
use kube::core::Selector;
use kube::runtime::reflector::{self, Store};
use kube::runtime::watcher;
use tokio::time::{Instant, sleep, timeout_at};

use super::delivery::Delivery;
use super::server::{Error, Object, Objects, Server};

/// Changes within this time are combined into one snapshot.
const DEBOUNCE: Duration = Duration::from_millis(100);
/// A snapshot copies every object. On a large hub, changes are combined for this many times as long as the copy took.
const DEBOUNCE_FACTOR: u32 = 10;
/// The pause before broken watches are opened again.
const RECONNECT_DELAY: Duration = Duration::from_secs(1);

/// The objects to read, for each kind. `None` skips the kind.
#[derive(Default)]
pub struct Scope {
    members: Option<ListParams>,
    sets: Option<ListParams>,
    works: Option<ListParams>,
    in_all_namespaces: bool,
}

/// The objects in a [`Scope`], sorted by name.
pub struct Snapshot {
    pub members: Vec<MemberCluster>,
    /// The WorkSets, and then the Works that are not in `kept`.
    pub deliveries: Vec<Delivery>,
    /// If the scope is a single WorkSet, that set's Works.
    pub kept: Vec<Work>,
}

impl Snapshot {
    pub fn is_empty(&self) -> bool {
        self.members.is_empty() && self.deliveries.is_empty()
    }
}

impl Scope {
    /// Everything except the Works that belong to a WorkSet.
    pub fn overview() -> Self {
        let all = ListParams::default;
        let works = Some(all().labels(&format!("!{WORK_SET_LABEL}")));
        Self { members: Some(all()), sets: Some(all()), works, ..Self::default() }
    }

    /// A Work, or a set with its Works.
    pub fn delivery(delivery: &Delivery) -> Self {
        let name = delivery.name();
        match delivery {
            Delivery::Work(_) => Self { works: Some(named(name)), ..Self::default() },
            Delivery::Set(_) => {
                let kept = ListParams::default().labels(&format!("{WORK_SET_LABEL}={name}"));
                Self { sets: Some(named(name)), works: Some(kept), ..Self::default() }
            }
        }
    }

    /// The members, and every Work, including those of WorkSets.
    pub fn members_and_works() -> Self {
        Self { members: Some(ListParams::default()), works: Some(ListParams::default()), ..Self::default() }
    }

    pub fn member(name: &str) -> Self {
        Self::default().with_member(name)
    }

    pub fn with_member(self, name: &str) -> Self {
        Self { members: Some(named(name)), ..self }
    }

    pub fn with_members(self, selector: &Selector) -> Self {
        Self { members: Some(ListParams::default().labels_from(selector)), ..self }
    }

    pub fn in_all_namespaces(self, in_all_namespaces: bool) -> Self {
        Self { in_all_namespaces, ..self }
    }

    fn objects<K: Object<Scope = NamespaceResourceScope>>(&self, hub: &Server) -> Objects<K> {
        if self.in_all_namespaces { hub.cluster_objects() } else { hub.objects() }
    }

    pub async fn read(&self, hub: &Server) -> Result<Snapshot, Error> {
        let (members, sets, works) = tokio::try_join!(
            list(self.objects(hub), &self.members),
            list(self.objects(hub), &self.sets),
            list(self.objects(hub), &self.works)
        )?;
        Ok(self.snapshot(members, sets, works))
    }

    /// Yields a snapshot now and after each change. After an error, the watches are opened again.
    pub fn follow<'a>(&'a self, hub: &'a Server) -> impl Stream<Item = Result<Snapshot, Error>> + 'a {
        futures::stream::unfold(Some(Watches::open(self, hub)), async move |watches| {
            let mut watches = match watches {
                Some(watches) => watches,
                None => {
                    sleep(RECONNECT_DELAY).await;
                    Watches::open(self, hub)
                }
            };
            Some(match watches.next(self).await {
                Ok(snapshot) => (Ok(snapshot), Some(watches)),
                Err(error) => (Err(watch_error(hub, error)), None),
            })
        })
    }

    fn snapshot(&self, members: Vec<MemberCluster>, sets: Vec<WorkSet>, works: Vec<Work>) -> Snapshot {
        let is_one_set = self.sets.as_ref().is_some_and(|sets| sets.field_selector.is_some());
        let (kept, works) = if is_one_set { (works, Vec::new()) } else { (Vec::new(), works) };
        let deliveries = sets.into_iter().map(Delivery::from).chain(works.into_iter().map(Delivery::from)).collect();
        Snapshot { members, deliveries, kept }
    }
}

fn named(name: &str) -> ListParams {
    ListParams::default().fields(&format!("metadata.name={name}"))
}

async fn list<K: Object>(objects: Objects<K>, params: &Option<ListParams>) -> Result<Vec<K>, Error> {
    match params {
        Some(params) => objects.list(params.clone()).await,
        None => Ok(Vec::new()),
    }
}

fn watch_error(hub: &Server, error: watcher::Error) -> Error {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    let source = match error {
        InitialListFailed(source) | WatchStartFailed(source) | WatchFailed(source) => source,
        WatchError(status) => kube::Error::Api(status),
        other => kube::Error::Service(other.into()),
    };
    Error::Request { action: "watch the hub".to_owned(), url: hub.url.clone(), source: source.into() }
}

type Changes = SelectAll<LocalBoxStream<'static, watcher::Result<()>>>;

/// Reflector stores. They are updated only while `changes` is polled.
struct Watches {
    changes: Changes,
    debounce: Duration,
    members: Option<Store<MemberCluster>>,
    sets: Option<Store<WorkSet>>,
    works: Option<Store<Work>>,
}

impl Watches {
    fn open(scope: &Scope, hub: &Server) -> Self {
        let mut changes = Changes::new();
        let members = watch(scope.objects(hub), scope.members.clone(), &mut changes);
        let sets = watch(scope.objects(hub), scope.sets.clone(), &mut changes);
        let works = watch(scope.objects(hub), scope.works.clone(), &mut changes);
        Self { changes, debounce: DEBOUNCE, members, sets, works }
    }

    async fn next(&mut self, scope: &Scope) -> watcher::Result<Snapshot> {
        loop {
            self.change().await?;
            let deadline = Instant::now() + self.debounce;
            while let Ok(change) = timeout_at(deadline, self.change()).await {
                change?;
            }
            let began = Instant::now();
            if let (Some(members), Some(sets), Some(works)) =
                (synced_objects(&self.members), synced_objects(&self.sets), synced_objects(&self.works))
            {
                self.debounce = DEBOUNCE.max(began.elapsed() * DEBOUNCE_FACTOR);
                return Ok(scope.snapshot(members, sets, works));
            }
        }
    }

    async fn change(&mut self) -> watcher::Result<()> {
        match self.changes.select_next_some().await {
            // After a 410, the watcher relists by itself.
            Err(watcher::Error::WatchError(status)) if status.code == 410 => Ok(()),
            change => change,
        }
    }
}

fn watch<K: Object>(objects: Objects<K>, params: Option<ListParams>, changes: &mut Changes) -> Option<Store<K>> {
    let ListParams { label_selector, field_selector, .. } = params?;
    let config = watcher::Config { label_selector, field_selector, ..watcher::Config::default() };
    let (store, writer) = reflector::store();
    let events = watcher(objects.api, config);
    changes.push(reflector::reflector(writer, events).map_ok(drop).boxed_local());
    Some(store)
}

/// The objects of a store, sorted by name. Returns `None` until the store has synced.
fn synced_objects<K: Object>(store: &Option<Store<K>>) -> Option<Vec<K>> {
    let Some(store) = store else { return Some(Vec::new()) };
    store.wait_until_ready().now_or_never()?.ok()?;
    let mut objects: Vec<K> = store.state().iter().map(|object| K::clone(object)).collect();
    objects.sort_by_cached_key(|object| (object.namespace(), object.name_any()));
    Some(objects)
}

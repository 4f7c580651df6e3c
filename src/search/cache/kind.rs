//! One registered kind of one hub namespace: the index of its objects, and the sync state of each member.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fleetcast_actors::api::RegistryState;
use fleetcast_actors::{Member, Object, ResourceInfo};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tokio::sync::watch;
use tokio::time::Instant;

use super::crd::CrdColumns;
use super::index::Index;
use super::key::IndexEntry;
use super::key::Indexed;
use super::scope::Scope;
use crate::search::kind_name::KindName;

/// If a member began to sync less than this long ago, a request waits for the member instead of giving a partial
/// answer.
const SYNC_WAIT: Duration = Duration::from_secs(2);

pub type CachedObject = IndexEntry<Object>;

impl Indexed for Object {
    fn identity(&self) -> (&str, &str) {
        (self.namespace().unwrap_or_default(), self.name())
    }

    fn is_same_object(&self, other: &Self) -> bool {
        self.uid() == other.uid()
    }

    fn bytes(&self) -> usize {
        self.json().map_or(0, str::len)
    }
}

/// The sync state of one kind on one member.
pub struct MemberSync {
    pub member: Member,
    pub state: RegistryState,
    /// Why the member is not synced. Callers do not get this text, because it can name namespaces that they may not
    /// see.
    pub reason: String,
    /// When the member began to list the namespaces that are registered now.
    pub started: Instant,
    /// Whether the state has ever been `Synced` or `NotServed`.
    pub has_answered: bool,
}

impl MemberSync {
    /// Whether the member's `spec.namespaces` allows `namespace`.
    pub fn allows_namespace(&self, namespace: &str) -> bool {
        let limits = self.member.limited_to();
        limits.is_empty() || limits.iter().any(|allowed| allowed == namespace)
    }
}

pub struct KindState {
    pub index: Index<Object>,
    pub members: BTreeMap<Arc<str>, MemberSync>,
    /// The kind's discovery data, from the member that reported it last.
    pub resource: Option<Arc<ResourceInfo>>,
    /// Whether the kind has been removed from every registry.
    pub closed: bool,
}

impl KindState {
    pub fn is_namespaced(&self) -> bool {
        self.resource.as_ref().is_some_and(|resource| resource.namespaced)
    }
}

pub struct KindCache {
    pub name: KindName,
    /// The columns and fields from the CRD that was read last.
    pub definition: Mutex<Option<CrdColumns>>,
    state: RwLock<KindState>,
    changed: watch::Sender<()>,
}

impl KindCache {
    pub fn new(name: KindName) -> Self {
        let state = KindState { index: Index::new(), members: BTreeMap::new(), resource: None, closed: false };
        Self { name, definition: Mutex::default(), state: RwLock::new(state), changed: watch::Sender::new(()) }
    }

    pub fn read(&self) -> RwLockReadGuard<'_, KindState> {
        self.state.read()
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut KindState) -> T) -> T {
        let result = change(&mut self.state.write());
        self.changed.send_replace(());
        result
    }

    pub fn forget_old_changes(&self) {
        self.state.write().index.forget_old_changes(std::time::Instant::now());
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub fn resource(&self) -> Option<Arc<ResourceInfo>> {
        self.read().resource.clone()
    }

    pub fn has_unanswered_member(&self) -> bool {
        self.read().members.values().any(|source| !source.has_answered)
    }

    /// If the kind is newly registered, waits briefly for a member's discovery data.
    pub async fn wait_for_discovery(&self) {
        self.wait_for_syncing(|state, _| state.resource.is_none()).await;
    }

    /// Waits briefly for members that have only just begun to sync.
    pub async fn wait_for_sync(&self, scope: &Scope) {
        self.wait_for_syncing(|_, cluster| scope.has_cluster(cluster)).await;
    }

    async fn wait_for_syncing(&self, is_awaited: impl Fn(&KindState, &str) -> bool) {
        let mut changes = self.changes();
        let limit = Instant::now() + SYNC_WAIT;
        let deadline = || {
            let state = self.read();
            let awaited = (state.members.iter())
                .filter(|(cluster, source)| source.state == RegistryState::Syncing && is_awaited(&state, cluster));
            let latest = awaited.map(|(_, source)| source.started + SYNC_WAIT).max()?;
            Some(latest.min(limit)).filter(|deadline| *deadline > Instant::now())
        };
        while let Some(deadline) = deadline() {
            tokio::time::timeout_at(deadline, changes.changed()).await.ok();
        }
    }
}

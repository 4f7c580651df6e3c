//! One registered kind of one hub namespace: its index, and how current each member's part of it is.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use fleetcast_actors::api::RegistryState;
use fleetcast_actors::{Member, Object, ResourceInfo};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tokio::sync::watch;
use tokio::time::Instant;

use super::definition::Definition;
use super::index::{Index, Indexed, Scope};
use crate::messages::some_of;

/// How long after a member has begun to sync a request waits for it, rather than answer in part.
const SYNC_WAIT: Duration = Duration::from_secs(2);

pub type Entry = super::index::Entry<Object>;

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

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KindName {
    pub group: String,
    pub version: String,
    pub kind: String,
}

impl KindName {
    pub fn new(api_version: &str, kind: &str) -> Self {
        let (group, version) = api_version.rsplit_once('/').unwrap_or(("", api_version));
        Self { group: group.to_owned(), version: version.to_owned(), kind: kind.to_owned() }
    }

    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.clone() } else { format!("{}/{}", self.group, self.version) }
    }
}

impl fmt::Display for KindName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.api_version(), self.kind)
    }
}

/// One member's part of a kind.
pub struct Source {
    pub member: Member,
    pub state: RegistryState,
    /// Why it is not synced. Not for callers: it may name namespaces that they may not see.
    pub reason: String,
    /// When it began to list its present namespaces.
    pub started: Instant,
    /// It has given a definite answer at least once.
    pub answered: bool,
}

impl Source {
    pub fn reaches(&self, namespace: &str) -> bool {
        let limits = self.member.limited_to();
        limits.is_empty() || limits.iter().any(|reached| reached == namespace)
    }
}

pub struct KindState {
    pub index: Index<Object>,
    pub sources: BTreeMap<Arc<str>, Source>,
    /// What a member last said of the kind.
    pub resource: Option<Arc<ResourceInfo>>,
    /// No registry has it any longer.
    pub closed: bool,
}

impl KindState {
    pub fn is_namespaced(&self) -> bool {
        self.resource.as_ref().is_some_and(|resource| resource.namespaced)
    }
}

pub struct Kind {
    pub name: KindName,
    /// The last one that a member gave.
    pub definition: Mutex<Option<Definition>>,
    state: RwLock<KindState>,
    changed: watch::Sender<()>,
}

impl Kind {
    pub fn new(name: KindName) -> Self {
        let state = KindState { index: Index::new(), sources: BTreeMap::new(), resource: None, closed: false };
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

    pub fn awaits_a_member(&self) -> bool {
        self.read().sources.values().any(|source| !source.answered)
    }

    /// Waits briefly for a newly registered kind to get its names.
    pub async fn resolved(&self) {
        self.wait_for_syncing(|state, _| state.resource.is_none()).await;
    }

    /// Waits briefly for members that have only just begun to sync.
    pub async fn settled(&self, scope: &Scope) {
        self.wait_for_syncing(|_, cluster| scope.has_cluster(cluster)).await;
    }

    async fn wait_for_syncing(&self, matters: impl Fn(&KindState, &str) -> bool) {
        let (mut changes, limit) = (self.changes(), Instant::now() + SYNC_WAIT);
        let deadline = || {
            let state = self.read();
            let awaited = (state.sources.iter())
                .filter(|(cluster, source)| source.state == RegistryState::Syncing && matters(&state, cluster));
            let latest = awaited.map(|(_, source)| source.started + SYNC_WAIT).max()?;
            Some(latest.min(limit)).filter(|deadline| *deadline > Instant::now())
        };
        while let Some(deadline) = deadline() {
            drop(tokio::time::timeout_at(deadline, changes.changed()).await);
        }
    }

    /// Why an answer for `scope` may be short or out of date.
    pub fn warnings(&self, scope: &Scope) -> Vec<String> {
        let (state, kind) = (self.read(), &self.name.kind);
        let namespace = scope.namespace.as_deref().unwrap_or_default();
        let (covered, uncovered): (Vec<_>, Vec<_>) = (state.sources.iter())
            .filter(|(cluster, _)| scope.has_cluster(cluster))
            .partition(|(cluster, _)| state.index.covers(cluster, namespace));
        let names = |sources: &[(&Arc<str>, &Source)]| {
            some_of(&Vec::from_iter(sources.iter().map(|(name, _)| name.to_string())))
        };

        let mut warnings = Vec::from_iter(match (covered.is_empty(), uncovered.is_empty(), &scope.cluster) {
            (true, true, Some(cluster)) => Some(format!("no ResourceRegistry selects member {cluster} for {kind}")),
            (true, true, None) => Some(format!("no ResourceRegistry selects any member for {kind}")),
            (true, false, _) => Some(format!(
                "namespace '{namespace}' is not registered for {kind}: add it to a ResourceRegistry to search it"
            )),
            (false, false, _) => {
                Some(format!("namespace '{namespace}' is not registered for {kind} on {}", names(&uncovered)))
            }
            (false, true, _) => None,
        });
        let mut limited = covered.clone();
        limited.retain(|(cluster, source)| match &scope.namespace {
            Some(namespace) => !source.reaches(namespace),
            None => state.is_namespaced() && state.index.named_namespaces(cluster).any(|named| !source.reaches(named)),
        });
        if !limited.is_empty() {
            let what =
                scope.namespace.as_ref().map_or("a registered namespace".into(), |it| format!("namespace '{it}'"));
            let on = names(&limited);
            warnings.push(format!("{what} is not searched on {on}: it is not in spec.namespaces of the MemberCluster"));
        }
        for (trouble, meaning) in [
            (RegistryState::Stale, "stale, so objects may be out of date or missing; the registry's status says why"),
            (RegistryState::Syncing, "not synced yet, so objects may be missing"),
            (RegistryState::NotServed, "this kind is not served there"),
        ] {
            let troubled: Vec<_> = covered.iter().filter(|(_, source)| source.state == trouble).copied().collect();
            match troubled.as_slice() {
                [] => {}
                [(cluster, _)] => warnings.push(format!("member {cluster}: {meaning}")),
                several => warnings.push(format!("members {}: {meaning}", names(several))),
            }
        }
        warnings
    }
}

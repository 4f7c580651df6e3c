//! A Work and a member as a hub gives them to the actors, in no hub's dialect.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::{Deserialize, de::DeserializeOwned};
use tokio::time::Instant;

use super::{LoweredBudget, WorkRecord};
use crate::{
    api::{Dependency, OnDelete, Override, WorkTemplate, conditions::READY},
    client::Access,
    object::{
        identity::{Identity, Key, fingerprint, work_name},
        packed::Packed,
    },
    rules::{
        manifest::Spec,
        pause::Pause,
        suspend::request::{SuspendOptions, SuspendRequest, SuspendSettings},
        values::{Bindings, Layer, MemberValues, ValuesSecrets},
    },
};

/// The metadata and status of a resource on the hub.
#[derive(Clone, Debug)]
pub(crate) struct ResourceMeta {
    pub key: Key,
    pub uid: Box<str>,
    /// Rises with each write.
    pub revision: u64,
    /// When the hub's last list before this version began. `None` for a hub that has no watch.
    pub list_began: Option<Instant>,
    pub generation: i64,
    pub spec_fingerprint: u64,
    pub deleting: bool,
    /// The hub has removed the resource in spite of our finalizer, so its deletion goes on in memory alone.
    pub is_gone: bool,
    pub has_finalizer: bool,
    pub abandoned: bool,
    pub skips_delete_hooks: bool,
    /// See [`KNOWN_REVISION`](crate::api::annotations::KNOWN_REVISION).
    pub has_known_revision: bool,
    /// The latest request to retry. See [`WorkRecord::retried`].
    pub retry: Option<Box<str>>,
    /// Boxed, since few resources have one.
    pub pause: Option<Box<Pause>>,
    /// Whether the resource's deletion must leave all objects on the members.
    pub orphan_request: OrphanRequest,
    /// The key of the first annotation that looks like Fleetcast's and is not.
    pub unknown_annotation: Option<Box<str>>,
    pub suspend_options: SuspendOptions,
    /// Every finalizer, since a merge patch replaces the whole list.
    pub finalizers: Box<[Box<str>]>,
    pub status: Option<Packed>,
    pub lowered_budget: Option<Box<LoweredBudget>>,
    /// In bytes, as the hub stores the resource.
    pub size_without_status: usize,
}

impl ResourceMeta {
    /// A new resource that has our finalizer from the start.
    pub fn with_finalizer(key: Key, uid: u64) -> Self {
        Self {
            key,
            uid: uid.to_string().into(),
            revision: uid,
            list_began: None,
            generation: 1,
            spec_fingerprint: 0,
            deleting: false,
            is_gone: false,
            has_finalizer: true,
            abandoned: false,
            skips_delete_hooks: false,
            has_known_revision: false,
            retry: None,
            pause: None,
            orphan_request: OrphanRequest::None,
            unknown_annotation: None,
            suspend_options: SuspendOptions::default(),
            finalizers: Box::default(),
            status: None,
            lowered_budget: None,
            size_without_status: 0,
        }
    }

    /// `None` if there is no status, or if it does not decode.
    pub fn status<S: DeserializeOwned>(&self) -> Option<S> {
        self.status.as_ref()?.parse().ok()
    }

    pub fn asks_to_be_paused(&self, now: Timestamp) -> bool {
        self.pause.as_ref().is_some_and(|pause| pause.holds_at(now))
    }

    /// When a pause ends by itself, if that is still to come.
    pub fn pause_end(&self, now: Timestamp) -> Option<Timestamp> {
        self.pause.as_ref()?.end_after(now)
    }

    /// Keeps a request to orphan whose finalizer the garbage collector has removed since `old`.
    pub fn inherit_orphan_request(&mut self, old: &Self) {
        let was_asked = self.uid == old.uid && old.orphan_request == OrphanRequest::Finalizer;
        if was_asked && self.orphan_request == OrphanRequest::None {
            self.orphan_request = OrphanRequest::Finalizer;
        }
    }

    /// The generation alone does not tell. After etcd is restored, a generation can come again with another spec.
    pub fn has_spec_of(&self, old: &Self) -> bool {
        self.uid == old.uid && self.generation == old.generation && self.spec_fingerprint == old.spec_fingerprint
    }
}

/// A write of ours to a resource on the hub, which the hub's watch may not have delivered yet.
#[derive(Clone, Copy)]
pub(crate) struct OwnWrite {
    revision: u64,
    answered: Instant,
}

impl OwnWrite {
    /// A list has every earlier write, so an older version from a later list shows that a restore of etcd has undone
    /// the write. A streaming list is known to have begun only when the server answers, which can take this long.
    const LIST_LATENCY: Duration = Duration::from_secs(2);

    pub fn new(revision: u64) -> Self {
        Self { revision, answered: Instant::now() }
    }

    /// A write after which the resource is gone.
    pub fn last() -> Self {
        Self::new(u64::MAX)
    }

    pub fn revision(self) -> u64 {
        self.revision
    }

    pub fn is_newer_than(self, meta: &ResourceMeta) -> bool {
        self.revision > meta.revision && meta.list_began.is_none_or(|began| began < self.answered + Self::LIST_LATENCY)
    }
}

/// A request to delete a Work or WorkSet and to keep its objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OrphanRequest {
    None,
    /// It was deleted with `--cascade=orphan`. The garbage collector removes the `orphan` finalizer that shows this,
    /// so the request must be stored as the annotation before anything is done.
    Finalizer,
    /// It has the annotation `fleetcast.io/on-delete`, with any value but `Delete`.
    Annotation,
}

#[derive(Clone, Debug)]
pub(crate) struct WorkSource {
    pub meta: ResourceMeta,
    pub member: Key,
    /// A hub passes the same `Arc` for as long as the spec is the same.
    pub spec: Arc<Spec>,
    /// Some manifests are still being fetched, so it is not known yet what the Work lists.
    pub loading: bool,
    pub suspend: SuspendRequest,
    pub record: WorkRecord,
}

impl WorkSource {
    pub fn suspend_settings(&self) -> SuspendSettings<'_> {
        SuspendSettings { request: self.suspend, options: &self.meta.suspend_options }
    }

    pub fn is_paused(&self, now: Timestamp) -> bool {
        self.spec.paused || self.meta.asks_to_be_paused(now)
    }

    /// Whether the Work is being deleted, and all its objects are to stay.
    pub fn orphans_all(&self) -> bool {
        self.meta.deleting && self.meta.orphan_request != OrphanRequest::None
    }

    /// Whether the Work is being deleted, and nobody has asked to do that without its delete hooks. A hook that uninstalls
    /// something would also destroy the objects that are meant to stay.
    pub fn wants_delete_hooks(&self) -> bool {
        self.meta.deleting
            && !self.meta.skips_delete_hooks
            && !self.orphans_all()
            && self.spec.on_delete != OnDelete::Orphan
    }

    /// The Work that stands for a dependency.
    pub fn key_of(&self, dependency: &Dependency) -> Key {
        match dependency {
            Dependency::Work(work) => Key::new(self.meta.key.namespace(), work),
            Dependency::WorkSet(set) => Key::new(self.meta.key.namespace(), &work_name(set, self.member.name())),
        }
    }

    pub fn dependencies(&self) -> impl Iterator<Item = Key> {
        self.spec.depends_on.iter().map(|dependency| self.key_of(dependency))
    }

    /// Whether the stored status says that the Work is Ready at its current generation.
    pub fn is_ready(&self) -> bool {
        let is_ready = |condition: &Condition| condition.type_ == READY && condition.status == "True";
        !self.meta.deleting && self.current_conditions().is_some_and(|conditions| conditions.iter().any(is_ready))
    }

    /// The conditions of a stored `WorkStatus`, unless that describes an earlier generation or other values.
    pub fn current_conditions(&self) -> Option<Vec<Condition>> {
        /// The entries are not decoded, since they can be large.
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct StatusConditions {
            observed_generation: i64,
            values_version: Option<String>,
            conditions: Vec<Condition>,
        }
        let status: StatusConditions = self.meta.status()?;
        let has_values = status.values_version.as_deref() == self.spec.values_version();
        (status.observed_generation == self.meta.generation && has_values).then_some(status.conditions)
    }

    /// Whether two versions of a Work have the same spec and requests. Their statuses and labels may differ.
    pub fn asks_the_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.spec, &other.spec)
            && self.suspend_settings() == other.suspend_settings()
            && (self.meta.deleting, self.meta.abandoned) == (other.meta.deleting, other.meta.abandoned)
            && self.meta.pause == other.meta.pause
            && self.meta.skips_delete_hooks == other.meta.skips_delete_hooks
            && self.meta.orphan_request == other.meta.orphan_request
    }
}

/// What a WorkSet will deliver when its rollout reaches each member.
pub(crate) trait SetTemplate: Send + Sync {
    /// Whether the set will put `object` on `member`. For the set's own Work the answer is no.
    fn lists(&self, object: &Identity, member: &MemberSource, asking_work: &Key, names: ComputedNames) -> SetListing;
}

/// What to do about names that are expressions, which are evaluated once for each member.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ComputedNames {
    Evaluate,
    /// For the hub's thread. Until a Work of that member has asked, the answer is [`SetListing::Loading`].
    OnlyIfKnown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SetListing {
    No,
    Yes,
    /// The set's manifests are being fetched.
    Loading,
    UnreadableSince(Instant),
}

impl From<bool> for SetListing {
    fn from(lists: bool) -> Self {
        if lists { Self::Yes } else { Self::No }
    }
}

#[derive(Clone)]
pub(crate) struct MemberSource {
    pub meta: ResourceMeta,
    pub labels: BTreeMap<String, String>,
    pub values: Option<Arc<MemberValues>>,
    pub connection_spec: ConnectionSpec,
    pub suspend: SuspendRequest,
}

impl MemberSource {
    /// Changes when anything that expressions can see of the member changes.
    pub fn values_fingerprint(&self) -> u64 {
        fingerprint((&self.labels, self.values.as_ref().map(|values| values.fingerprint)))
    }

    /// The layers of values, from the lowest up.
    pub fn layers<'a>(&'a self, template: &'a WorkTemplate) -> impl Iterator<Item = Layer<'a>> {
        [Layer::from(template)].into_iter().chain(self.values.as_deref().map(MemberValues::layer))
    }

    /// What expressions see on this member.
    pub fn bindings<'a>(
        &'a self,
        template: &'a WorkTemplate,
        overrides: impl IntoIterator<Item = &'a Override>,
        secrets: &ValuesSecrets,
    ) -> Result<Bindings, String> {
        if self.values.as_ref().is_some_and(|values| values.is_unreadable) {
            return Err(format!("the spec of the MemberCluster {} cannot be read; correct it", self.meta.key.name()));
        }
        let layers = self.layers(template).chain(overrides.into_iter().map(Layer::from));
        Bindings::merge((self.meta.key.name(), &self.labels), layers, secrets)
    }

    pub fn suspend_settings(&self) -> SuspendSettings<'_> {
        SuspendSettings { request: self.suspend, options: &self.meta.suspend_options }
    }
}

/// How to connect to a member. A change starts a new connection.
#[derive(Clone, PartialEq)]
pub(crate) struct ConnectionSpec {
    pub credentials: Credentials,
    pub namespaces: Vec<String>,
    pub cluster_id: Option<String>,
}

#[derive(Clone)]
pub(crate) enum Credentials {
    Loading,
    /// The text says why.
    Unusable(String),
    /// Credentials with the same fingerprint are equal.
    Ready {
        access: Arc<Access>,
        fingerprint: u64,
    },
}

impl PartialEq for Credentials {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Loading, Self::Loading) => true,
            (Self::Unusable(a), Self::Unusable(b)) => a == b,
            (Self::Ready { fingerprint: a, .. }, Self::Ready { fingerprint: b, .. }) => a == b,
            _ => false,
        }
    }
}

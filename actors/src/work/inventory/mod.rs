//! The objects that a Work lists, resolved against its member's discovery, and the objects that it has dropped.

mod resolve;

use std::{collections::BTreeMap, rc::Rc, sync::Arc};

use tokio::time::Instant;

use self::resolve::Resolver;
use super::{
    actor::WorkShared, context::ReconcileContext, describe::blank_entry, object_state::ObjectState, plan::Subject, runs,
};
use crate::{
    api::{ManifestStatus, OnDelete, Reason},
    client::{DiscoveryCache, Session, Unresolved},
    context::MemberContext,
    hub_api::{ObjectId, WorkRecord, WorkSource},
    informer::{CacheRead, Claimant, Informer, Object, Registration},
    object::identity::{Identity, Kind, fingerprint},
    rules::{
        kind_policy::KindPolicies,
        manifest::{
            InvalidManifest, Manifest, Spec,
            desired::{Desired, ManifestError},
            timing::{Hook, InvalidTiming},
        },
        policy::Policy,
        prune::disposal::RemovalCause,
        status::{
            summary::{Blocked, NotAppliedReason},
            trim,
        },
    },
};

/// Why a manifest cannot be applied, as far as that is known without a request.
#[derive(Debug, thiserror::Error)]
pub(super) enum ManifestProblem {
    #[error(transparent)]
    Invalid(InvalidManifest),
    #[error(transparent)]
    Timing(InvalidTiming),
    #[error("an earlier manifest names the same object; remove one of them")]
    Duplicate,
    #[error(transparent)]
    Unresolved(Unresolved),
    #[error("waiting for its CRD to be established")]
    AwaitsCrd,
    #[error("its namespace is not in spec.namespaces of the MemberCluster, which an administrator can change")]
    NamespaceNotAllowed,
}

impl ManifestProblem {
    /// Whether the object may exist although it cannot be asked for.
    pub fn hides_object(&self) -> bool {
        match self {
            // Of the cluster-scoped kinds, only a custom kind can be a workload, which a suspension must wait for.
            Self::Unresolved(Unresolved::ClusterScoped(kind)) => kind.is_custom(),
            _ => matches!(self, Self::NamespaceNotAllowed | Self::Unresolved(Unresolved::Group(_))),
        }
    }

    pub fn awaits_kind(&self) -> bool {
        matches!(self, Self::AwaitsCrd) || matches!(self, Self::Unresolved(why) if why.may_be_temporary())
    }

    pub fn reason(&self) -> NotAppliedReason {
        if matches!(self, Self::AwaitsCrd) { NotAppliedReason::Pending } else { NotAppliedReason::ApplyFailed }
    }
}

pub(super) struct ListedObject {
    pub declared: Declared,
    /// An object can have a claim and a problem at once: if its manifest's version is not served, it is still suspended.
    pub claim: Option<Registration>,
    pub state: ObjectState,
}

impl ListedObject {
    /// The object, if its informer has it.
    pub fn cached(&self, context: &ReconcileContext) -> Option<Object> {
        match context.api().cached(context.session, &self.claim.as_ref()?.informer, &self.declared.identity.key) {
            CacheRead::Known(object) => object,
            _ => None,
        }
    }
}

/// A manifest, and the object that it names on this member.
pub(super) struct Declared {
    pub manifest: Arc<Manifest>,
    /// If the kind is not served, whether it has namespaces is a guess.
    pub identity: Identity,
    pub id: ObjectId,
    pub problem: Option<Box<ManifestProblem>>,
    /// An autoscaler in the same Work targets the object.
    is_autoscaled: bool,
}

impl Declared {
    pub fn desired(&self, policy: &Policy, spec: &Spec) -> Result<Desired, ManifestError> {
        policy.desired(&self.manifest, &self.identity, spec, self.is_autoscaled)
    }

    pub fn subject<'a>(&'a self, desired: Option<&'a Desired>) -> Subject<'a> {
        Subject { identity: &self.identity, id: self.id, desired, is_hook: self.is_hook() }
    }

    pub fn hook(&self) -> Option<Hook> {
        self.manifest.timing.hook
    }

    pub fn is_hook(&self) -> bool {
        self.hook().is_some()
    }

    fn names_an_object(&self) -> bool {
        !matches!(self.problem.as_deref(), Some(ManifestProblem::Invalid(_) | ManifestProblem::Duplicate))
    }
}

pub(super) struct KindInUse {
    pub kind: Kind,
    /// It keeps the kind's informer watching, and has the Work woken for objects with its mark.
    registration: Result<Registration, Box<Unresolved>>,
}

impl KindInUse {
    pub fn informer(&self) -> Result<&Rc<Informer>, &Unresolved> {
        self.registration.as_ref().map(|registration| &registration.informer).map_err(|why| &**why)
    }
}

#[derive(Default)]
pub(super) struct Inventory {
    // The inventory is built from these four, and is built again when one of them changes.
    spec: Option<Arc<Spec>>,
    session: Option<Arc<Session>>,
    deleting: bool,
    lists_delete_hooks: bool,
    /// The KindPolicies that the objects were last planned with.
    kind_policies: Option<Arc<KindPolicies>>,
    pub built_at: Option<Instant>,
    /// In spec order. It is empty while the Work is blocked. A deleted Work lists only its delete hooks, until those
    /// have run.
    pub listed: Vec<ListedObject>,
    /// The objects that the Work may have and no longer lists.
    pub dropped: BTreeMap<Identity, ObjectState>,
    /// Fingerprints of the UIDs of dropped objects that have gone, kept while an informer may still show them.
    pub deleted_uids: Vec<u64>,
    /// Every kind of which the Work may have an object, sorted.
    pub kinds: Vec<KindInUse>,
    /// Set if none of the manifests can be used.
    pub blocked: Option<Blocked>,
    /// The member's discovery is polled for as long as any Work has this token.
    waiting_for_kinds: Option<Arc<()>>,
}

impl Inventory {
    /// At the next update, these entries of a stored status replace the states of their objects.
    pub fn restore_states<'a>(&mut self, entries: impl IntoIterator<Item = &'a ManifestStatus>) {
        self.spec = None;
        for entry in entries {
            let identity = Identity::of_entry(entry);
            let state = ObjectState::from_entry(entry, &identity.kind);
            // An invalid or duplicate manifest has an empty entry under the same name as the real entry.
            if state.is_worth_keeping() || !self.dropped.contains_key(&identity) {
                self.dropped.insert(identity, state);
            }
        }
    }

    /// Whether the Work has a kind that the discovery cache lacks.
    pub fn lacks_kinds(&self) -> bool {
        self.waiting_for_kinds.is_some()
            || self.kinds.iter().any(|in_use| in_use.informer().is_err_and(Unresolved::may_be_temporary))
    }

    /// Forgets a dropped object that has gone, or that is no longer the Work's.
    pub fn forget(&mut self, identity: &Identity, is_gone: bool) {
        let state = self.dropped.remove(identity).filter(|_| is_gone);
        self.deleted_uids.extend(state.as_ref().and_then(ObjectState::uid).map(fingerprint));
    }

    /// The manifests that name an object, each object once.
    pub fn listed_objects(&self) -> impl Iterator<Item = &ListedObject> {
        self.listed.iter().filter(|listed| listed.declared.names_an_object())
    }

    /// False while some manifest cannot be read, so that the object that it stands for is unknown.
    pub fn knows_all_listed_objects(&self) -> bool {
        let is_invalid =
            |listed: &ListedObject| matches!(listed.declared.problem.as_deref(), Some(ManifestProblem::Invalid(_)));
        self.blocked.is_none() && !self.listed.iter().any(is_invalid)
    }

    /// Whether a write of this Work may change how the member serves a custom kind.
    pub fn lists_crds(&self) -> bool {
        self.listed.iter().any(|listed| listed.declared.identity.kind.group() == "apiextensions.k8s.io")
    }

    /// The ids of the listed and the dropped objects.
    pub fn ids(&self) -> impl Iterator<Item = ObjectId> {
        self.listed_objects().map(|listed| listed.declared.id).chain(self.dropped.keys().map(ObjectId::of))
    }

    pub fn kind(&self, kind: &Kind) -> Option<&KindInUse> {
        self.kinds.binary_search_by(|in_use| in_use.kind.cmp(kind)).ok().map(|index| &self.kinds[index])
    }

    /// Builds the inventory again if the Work or the session has changed. While the member is down, the last session
    /// is used.
    pub fn update(
        &mut self,
        source: &WorkSource,
        record: &WorkRecord,
        session: Option<&Arc<Session>>,
        work: &WorkShared,
        claimant: Option<&Rc<Claimant>>,
    ) {
        let (member, owner) = (work.member(), &*work.owner);
        self.note_kind_policies(member.kind_policies.borrow().clone());
        let session = session.or(self.session.as_ref()).cloned();
        let lists_delete_hooks = source.wants_delete_hooks()
            && source.spec.has_delete_hooks()
            && !record.hooks.as_ref().is_some_and(|run| run.is_finished_deletion());
        let is_same_spec = self.spec.as_ref().is_some_and(|spec| Arc::ptr_eq(spec, &source.spec))
            && (self.deleting, self.lists_delete_hooks) == (source.meta.deleting, lists_delete_hooks);
        let is_same_session = session.as_ref().map(Arc::as_ptr) == self.session.as_ref().map(Arc::as_ptr);
        if is_same_spec && is_same_session && record.kinds.iter().all(|kind| self.kind(kind).is_some()) {
            return;
        }
        // The old registrations are dropped last, so that an object that is still listed never loses its claim.
        let mut old = std::mem::take(self);
        let mut states = old.take_states();
        let has_reconnected = session.as_ref().map(|new| new.serial) != old.session.as_ref().map(|old| old.serial);
        if !is_same_spec || has_reconnected {
            states.values_mut().for_each(|state| state.reset_backoff_and_report(has_reconnected));
        }

        let no_discovery = DiscoveryCache::default();
        let resolver = Resolver {
            discovery: session.as_ref().map_or(&no_discovery, |session| &session.discovery),
            session: session.as_deref(),
            spec: &source.spec,
            owner,
            cause: RemovalCause::of(source.meta.deleting),
            member,
            claimant,
        };
        self.listed = resolver.listed_objects(&mut states);
        self.blocked = self.why_blocked(source, member);
        if source.meta.deleting || self.blocked.is_some() {
            let keeps_hooks = lists_delete_hooks && self.blocked.is_none();
            let stays =
                |listed: &ListedObject| keeps_hooks && listed.declared.hook().is_some_and(Hook::runs_on_deletion);
            for listed in self.listed.extract_if(.., |listed| !stays(listed)) {
                states.entry(listed.declared.identity).or_insert(listed.state);
            }
        }
        // Forget the on-delete setting if we never created this kind.
        states.retain(|identity, state| {
            state.knows_of_an_object() || state.is_worth_keeping() && record.kinds.contains(&identity.kind)
        });
        // A map that has been emptied keeps its last node, which is larger than the rest of the inventory.
        self.dropped = if states.is_empty() { BTreeMap::new() } else { states };
        self.kinds = resolver.kinds_in_use(self, &record.kinds);

        let is_waiting = session.is_some() && self.awaits_discovery();
        self.waiting_for_kinds = is_waiting.then(|| member.informer_context.requests.waiting_for_kinds.clone());
        self.deleted_uids = if has_reconnected { Vec::new() } else { std::mem::take(&mut old.deleted_uids) };
        self.kind_policies = old.kind_policies.take();
        self.built_at = Some(Instant::now());
        self.spec = Some(source.spec.clone());
        self.deleting = source.meta.deleting;
        self.lists_delete_hooks = lists_delete_hooks;
        self.session = session;
    }

    /// A corrected policy must not wait for the back-off that its mistake has caused.
    fn note_kind_policies(&mut self, new: Arc<KindPolicies>) {
        let Some(old) = self.kind_policies.replace(new.clone()).filter(|old| !Arc::ptr_eq(old, &new)) else { return };
        for ListedObject { declared, state, .. } in &mut self.listed {
            if old.version_for(&declared.identity.kind) != new.version_for(&declared.identity.kind) {
                state.reset_backoff_and_report(false);
            }
        }
    }

    /// A state from [`Self::restore_states`] replaces that of a listed object.
    fn take_states(&mut self) -> BTreeMap<Identity, ObjectState> {
        let mut states = std::mem::take(&mut self.dropped);
        for listed in self.listed.iter_mut().filter(|listed| listed.declared.names_an_object()) {
            states.entry(listed.declared.identity.clone()).or_insert(std::mem::take(&mut listed.state));
        }
        states
    }

    /// `entries` begin with those of the listed objects, in order.
    pub fn show_timings(&self, entries: &mut [crate::api::ManifestStatus]) {
        for (listed, entry) in self.listed.iter().zip(entries) {
            listed.declared.manifest.timing.show_in(entry);
        }
    }

    fn awaits_discovery(&self) -> bool {
        self.listed.iter().any(|listed| listed.declared.problem.as_deref().is_some_and(ManifestProblem::awaits_kind))
            || self.kinds.iter().any(|in_use| matches!(in_use.informer(), Err(Unresolved::Group(_))))
    }

    fn why_blocked(&self, source: &WorkSource, member: &MemberContext) -> Option<Blocked> {
        if let Err(why) = &source.spec.manifests {
            return Some(Blocked { reason: Reason::ManifestsUnreadable, message: why.clone() });
        }
        let declared = || self.listed.iter().map(|listed| &listed.declared);
        let entries: Vec<_> =
            declared().map(|declared| blank_entry(&declared.identity, &declared.manifest.version)).collect();
        let policy = &member.runtime.policy;
        // A hook takes about as much of the record as a run does, before the waves and again after them.
        let runs_of = |declared: &Declared| match declared.hook() {
            Some(_) => 2,
            None => usize::from(runs::is_recorded_kind(policy, &declared.identity.kind)),
        };
        let runs = declared().map(runs_of).sum();
        let orphans = self.listed.iter().filter(|listed| listed.state.on_delete == Some(OnDelete::Orphan)).count();
        let size = source.meta.size_without_status + source.record.bytes_to_grow_to(entries.len(), orphans, runs);
        let room = trim::inventory_room(member.runtime.settings.status_budget, size, entries.len());
        let message = "there is no room in the Work for a status entry for each manifest, so nothing is applied; \
                       move manifests to manifestsFrom, or split the Work";
        (!trim::inventory_fits(&entries, room))
            .then(|| Blocked { reason: Reason::TooLarge, message: message.to_owned() })
    }
}

//! A Work's manifests resolved against its member, with their claims, and the objects that it has dropped.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    rc::Rc,
    sync::Arc,
};

use tokio::time::Instant;

use super::memory::Memory;
use crate::{
    api::ManifestStatus,
    client::{DiscoveryCache, Session, Unresolved},
    context::MemberContext,
    hub_api::{BYTES_PER_OBJECT, ObjectId, WorkSource},
    informer::{Claimant, Registration},
    object::identity::{Identity, Key, Kind, fingerprint},
    rules::{
        manifest::{InvalidManifest, Manifest, Spec},
        prune::disposal::Cause,
        status::{summary::NotAppliedReason, trim},
    },
};

/// Why a manifest cannot be applied, known without asking the member.
#[derive(Debug, thiserror::Error)]
pub(super) enum Problem {
    #[error(transparent)]
    Flawed(InvalidManifest),
    #[error("an earlier manifest names the same object; remove one of them")]
    Duplicate,
    #[error(transparent)]
    Unresolved(Unresolved),
    #[error("waiting for its CRD to be established")]
    AwaitsCrd,
    #[error("its namespace is not in spec.namespaces of the MemberCluster, which an administrator can change")]
    OutOfReach,
}

impl Problem {
    /// Whether the object may be there although it cannot be asked for.
    pub fn hides_object(&self) -> bool {
        match self {
            // Of the cluster-scoped kinds, only a custom one can be a workload, which a suspension must wait for.
            Self::Unresolved(Unresolved::ClusterScoped(kind)) => kind.is_custom(),
            _ => matches!(self, Self::OutOfReach | Self::Unresolved(Unresolved::Group(_))),
        }
    }

    fn awaits_kind(&self) -> bool {
        matches!(self, Self::AwaitsCrd) || matches!(self, Self::Unresolved(why) if why.may_be_temporary())
    }

    pub fn obstacle(&self) -> NotAppliedReason {
        if matches!(self, Self::AwaitsCrd) { NotAppliedReason::Pending } else { NotAppliedReason::ApplyFailed }
    }
}

pub(super) struct Listed {
    pub manifest: Arc<Manifest>,
    /// A guess if its kind is not served.
    pub identity: Identity,
    pub id: ObjectId,
    /// It can have a claim and a problem at once: an object in a version that is not served is still suspended.
    pub claim: Option<Registration>,
    pub problem: Option<Box<Problem>>,
    pub autoscaled: bool,
    pub memory: Memory,
}

impl Listed {
    fn names_an_object(&self) -> bool {
        !matches!(self.problem.as_deref(), Some(Problem::Flawed(_) | Problem::Duplicate))
    }
}

pub(super) struct KindInUse {
    pub kind: Kind,
    pub registration: Result<Registration, Box<Unresolved>>,
}

#[derive(Default)]
pub(super) struct Inventory {
    /// What it was built from.
    spec: Option<Arc<Spec>>,
    session: Option<Arc<Session>>,
    deleting: bool,
    /// When the spec, the session or `deleting` last changed.
    pub built: Option<Instant>,
    /// The fingerprints of the UIDs of forgotten objects that have gone, while an informer may still show them.
    pub deleted_uids: Vec<u64>,
    /// In spec order. It is empty while the Work is being deleted or is blocked.
    pub listed: Vec<Listed>,
    /// What is remembered of objects that are no longer listed.
    pub dropped: BTreeMap<Identity, Memory>,
    /// Every kind of which the Work may have an object, sorted.
    pub kinds: Vec<KindInUse>,
    /// The reason, and message, why none of the manifests can be used.
    pub blocked: Option<(&'static str, String)>,
    waiting_for_kinds: Option<Arc<()>>,
}

/// An entry that only names its object.
pub(super) fn blank_entry(identity: &Identity, version: &str) -> ManifestStatus {
    ManifestStatus {
        api_version: identity.kind.api_version(version),
        kind: identity.kind.name().to_owned(),
        namespace: Some(identity.key.namespace().to_owned()).filter(|namespace| !namespace.is_empty()),
        name: identity.key.name().to_owned(),
        ..ManifestStatus::default()
    }
}

impl Inventory {
    /// Takes over what an earlier actor stored. At the next update, that replaces what is remembered of each object.
    pub fn recall<'a>(&mut self, stored: impl IntoIterator<Item = &'a ManifestStatus>) {
        self.spec = None;
        for entry in stored {
            let identity = Identity::of_entry(entry);
            let memory = Memory::from_stored(entry, &identity.kind);
            // A flawed or duplicate manifest has an entry under the same name as the real one, and remembers nothing.
            if memory.matters() || !self.dropped.contains_key(&identity) {
                self.dropped.insert(identity, memory);
            }
        }
    }

    /// Whether it has a kind that the catalog lacks.
    pub fn lacks_kinds(&self) -> bool {
        self.waiting_for_kinds.is_some()
            || self.kinds.iter().any(|in_use| in_use.registration.as_ref().is_err_and(|why| why.may_be_temporary()))
    }

    /// Forgets a dropped object, which has gone or is no longer the Work's.
    pub fn forget(&mut self, identity: &Identity, is_gone: bool) {
        let uid = self.dropped.remove(identity).and_then(|memory| memory.uid).filter(|_| is_gone);
        self.deleted_uids.extend(uid.map(|uid| fingerprint(&*uid)));
    }

    /// The manifests that name an object, each object once.
    pub fn listed_objects(&self) -> impl Iterator<Item = &Listed> {
        self.listed.iter().filter(|listed| listed.names_an_object())
    }

    /// Of the listed objects and the dropped ones.
    pub fn ids(&self) -> impl Iterator<Item = ObjectId> {
        self.listed_objects().map(|listed| listed.id).chain(self.dropped.keys().map(ObjectId::of))
    }

    pub fn kind(&self, kind: &Kind) -> Option<&KindInUse> {
        self.kinds.binary_search_by(|in_use| in_use.kind.cmp(kind)).ok().map(|at| &self.kinds[at])
    }

    /// Rebuilds it if the Work or the link has changed. While the link is down, the last session stands in.
    pub fn update(
        &mut self,
        source: &WorkSource,
        recorded: &[Kind],
        session: Option<&Arc<Session>>,
        site: &MemberContext,
        work: &Rc<Claimant>,
    ) {
        let session = session.or(self.session.as_ref()).cloned();
        let same_spec = self.spec.as_ref().is_some_and(|spec| Arc::ptr_eq(spec, &source.spec))
            && self.deleting == source.meta.deleting;
        let same_session = session.as_ref().map(Arc::as_ptr) == self.session.as_ref().map(Arc::as_ptr);
        if same_spec && same_session && recorded.iter().all(|kind| self.kind(kind).is_some()) {
            return;
        }
        // The old tickets go last, so that what is still claimed is never released in between.
        let mut old = std::mem::take(self);
        self.deleted_uids = std::mem::take(&mut old.deleted_uids);
        let mut memories = std::mem::take(&mut old.dropped);
        for listed in old.listed.iter_mut().filter(|listed| listed.names_an_object()) {
            memories.entry(listed.identity.clone()).or_insert(std::mem::take(&mut listed.memory));
        }
        let reconnected = session.as_ref().map(|new| new.serial) != old.session.as_ref().map(|old| old.serial);
        if !same_spec || reconnected {
            memories.values_mut().for_each(Memory::start_afresh);
        }

        let no_catalog = DiscoveryCache::default();
        let resolver = Resolver {
            discovery: session.as_ref().map_or(&no_catalog, |session| &session.discovery),
            session: session.as_deref(),
            spec: &source.spec,
            cause: Cause::of(source.meta.deleting),
            site,
            work,
        };
        self.listed = resolver.list(&mut memories);
        self.blocked = self.blockage(source, site);
        if source.meta.deleting || self.blocked.is_some() {
            for listed in self.listed.drain(..) {
                memories.entry(listed.identity).or_insert(listed.memory);
            }
        }
        // A wish alone is moot for a kind that is not recorded, since nothing of that kind was created.
        memories.retain(|identity, memory| {
            memory.knows_of_an_object() || memory.matters() && recorded.contains(&identity.kind)
        });
        self.dropped = memories;
        self.kinds = resolver.kinds(self, recorded);

        let awaits_kind = |listed: &Listed| listed.problem.as_deref().is_some_and(Problem::awaits_kind);
        let awaits_group = |in_use: &KindInUse| {
            matches!(in_use.registration.as_ref().map_err(|why| &**why), Err(Unresolved::Group(_)))
        };
        let waiting = session.is_some() && (self.listed.iter().any(awaits_kind) || self.kinds.iter().any(awaits_group));
        self.waiting_for_kinds = waiting.then(|| site.informer_context.requests.waiting_for_kinds.clone());
        self.built = Some(Instant::now());
        (self.spec, self.session, self.deleting) = (Some(source.spec.clone()), session, source.meta.deleting);
    }

    fn blockage(&self, source: &WorkSource, site: &MemberContext) -> Option<(&'static str, String)> {
        if let Err(why) = &source.spec.manifests {
            return Some(("ManifestsUnreadable", why.clone()));
        }
        let entries: Vec<_> =
            self.listed.iter().map(|listed| blank_entry(&listed.identity, &listed.manifest.version)).collect();
        let yet_to_record = entries.len().saturating_sub(source.record.objects.len()) * BYTES_PER_OBJECT;
        let size = source.meta.size_without_status + yet_to_record;
        let room = trim::inventory_room(site.runtime.settings.status_budget, size, entries.len());
        let message = "there is no room in the Work for a status entry for each manifest, so nothing is applied; \
                       move manifests to manifestsFrom, or split the Work";
        (!trim::inventory_fits(&entries, room)).then(|| ("TooLarge", message.to_owned()))
    }
}

struct Resolver<'a> {
    discovery: &'a DiscoveryCache,
    session: Option<&'a Session>,
    spec: &'a Spec,
    cause: Cause,
    site: &'a MemberContext,
    work: &'a Rc<Claimant>,
}

impl Resolver<'_> {
    fn list(&self, memories: &mut BTreeMap<Identity, Memory>) -> Vec<Listed> {
        let manifests = self.spec.readable();
        let key = |manifest: &Manifest, namespaced| manifest.key(namespaced, &self.spec.default_namespace);
        let scaled: Vec<(String, Key)> = manifests
            .iter()
            .filter_map(|manifest| {
                manifest.scale_target().map(|(kind, name)| (kind, Key::new(key(manifest, true).namespace(), &name)))
            })
            .collect();

        let mut named = HashSet::new();
        let resolve = |manifest: &Arc<Manifest>| {
            let exact = self.discovery.resolve(&manifest.kind, Some(&manifest.version));
            let resource = exact.clone().or_else(|_| self.discovery.resolve(&manifest.kind, None)).ok();
            let in_namespace = Identity { kind: manifest.kind.clone(), key: key(manifest, true) };
            let namespaced = match resource {
                Some(resource) => resource.info.namespaced,
                None if memories.contains_key(&in_namespace) || named.contains(&in_namespace) => true,
                None => {
                    !manifest.namespace.is_empty()
                        && !memories.contains_key(&Identity { key: key(manifest, false), ..in_namespace.clone() })
                }
            };
            let identity =
                if namespaced { in_namespace } else { Identity { key: key(manifest, false), ..in_namespace } };
            let beyond_limits = match (self.session, resource) {
                (Some(session), _) if namespaced => {
                    (!session.reaches(identity.key.namespace())).then_some(Problem::OutOfReach)
                }
                (Some(session), Some(resource)) => session.admit(resource).err().map(Problem::Unresolved),
                _ => None,
            };
            let is_within_limits = beyond_limits.is_none();

            let problem = match (manifest.flaw, exact) {
                (Some(flaw), _) => Some(Problem::Flawed(flaw)),
                _ if !named.insert(identity.clone()) => Some(Problem::Duplicate),
                _ if !is_within_limits => beyond_limits,
                (_, Err(_)) if manifests.iter().any(|crd| defines(crd, manifest)) => Some(Problem::AwaitsCrd),
                (_, Err(why)) => Some(Problem::Unresolved(why)),
                _ => None,
            };
            let names_an_object = !matches!(problem, Some(Problem::Flawed(_) | Problem::Duplicate));
            let mut memory = Memory::default();
            if names_an_object {
                memory = memories.remove(&identity).unwrap_or_default();
                memory.on_delete = manifest.on_delete.on(self.cause);
            }
            let resource = resource.filter(|_| names_an_object && is_within_limits);
            Listed {
                claim: resource.map(|resource| self.site.informer(resource).claim(identity.key.clone(), self.work)),
                autoscaled: scaled.iter().any(|(kind, key)| kind == identity.kind.name() && *key == identity.key),
                manifest: manifest.clone(),
                problem: problem.map(Box::new),
                id: ObjectId::of(&identity),
                identity,
                memory,
            }
        };
        manifests.iter().map(resolve).collect()
    }

    fn kinds(&self, inventory: &Inventory, recorded: &[Kind]) -> Vec<KindInUse> {
        let listed = || inventory.listed.iter().filter(|listed| listed.manifest.flaw.is_none());
        let mut kinds: BTreeSet<&Kind> = recorded.iter().collect();
        kinds.extend(
            listed().map(|listed| &listed.identity.kind).chain(inventory.dropped.keys().map(|identity| &identity.kind)),
        );

        let mut in_use = Vec::with_capacity(kinds.len());
        for kind in kinds {
            // In the version of a manifest, so that one informer serves both.
            let manifests = self.spec.readable().iter().filter(|manifest| manifest.kind == *kind);
            let served =
                manifests.filter_map(|manifest| self.discovery.resolve(kind, Some(&manifest.version)).ok()).next();
            let resource = served.map_or_else(|| self.discovery.resolve(kind, None), Ok);
            let resource = resource.and_then(|found| self.session.map_or(Ok(found), |session| session.admit(found)));
            let registration = resource.map(|resource| self.site.informer(resource).serve(self.work));
            in_use.push(KindInUse { kind: kind.clone(), registration: registration.map_err(Box::new) });
        }
        // A claim in a second version of a kind needs that version's informer to watch too.
        for claim in listed().filter_map(|listed| listed.claim.as_ref()) {
            let serves = |known: &KindInUse| {
                known
                    .registration
                    .as_ref()
                    .is_ok_and(|registration| Rc::ptr_eq(&registration.informer, &claim.informer))
            };
            if !in_use.iter().any(serves) {
                in_use.push(KindInUse {
                    kind: claim.informer.resource().kind.clone(),
                    registration: Ok(claim.informer.serve(self.work)),
                });
            }
        }
        in_use.sort_by(|a, b| a.kind.cmp(&b.kind));
        in_use
    }
}

/// Whether `crd` is the definition that will serve `object`.
fn defines(crd: &Manifest, object: &Manifest) -> bool {
    #[derive(serde::Deserialize)]
    struct Definition {
        spec: Served,
    }
    #[derive(serde::Deserialize)]
    struct Served {
        names: Named,
        versions: Vec<Named>,
    }
    #[derive(serde::Deserialize)]
    struct Named {
        #[serde(alias = "kind")]
        name: String,
    }
    crd.kind.is_crd()
        && crd.name.split_once('.').is_some_and(|(_, group)| group == object.kind.group())
        && crd.json.contains(&format!("\"{}\"", object.kind.name()))
        && serde_json::from_str(&crd.json).is_ok_and(|Definition { spec }| {
            spec.names.name == object.kind.name()
                && spec.versions.iter().any(|version| *version.name == *object.version)
        })
}

//! Finds the objects that a Work has and does not list: those that it remembers, and those that have its mark.

use std::{
    collections::{BTreeSet, HashSet},
    rc::Rc,
};

use super::observe::{hold, requests_of};
use crate::{
    client::Unresolved,
    hub_api::{ObjectId, WorkRecord},
    informer::{CacheRead, Informer, Object},
    object::identity::{Identity, Key, Kind, fingerprint},
    rules::{
        manifest::timing::Timing,
        order::{Rank, rank},
        prune::{Wait, WorkHold, disposal::RemovalCause},
        status::summary::ObjectReport,
    },
    runtime::Priority,
    work::{
        context::{ReconcileContext, ReconcileError},
        describe::identify,
        inventory::{Inventory, KindInUse, ManifestProblem},
        object_client::{ConflictCounter, ObjectClient},
        object_state::ObjectState,
        ownership::Ownership,
        runs,
    },
};

/// An object that may have to be removed, as this pass last saw it.
#[derive(Clone)]
pub(super) struct Candidate {
    pub identity: Identity,
    pub id: ObjectId,
    pub version: String,
    /// `None` if the object's kind cannot be resolved.
    pub informer: Option<Rc<Informer>>,
    /// `None` if the object has gone, or is `unreadable`.
    pub object: Option<Object>,
    /// Why the member does not show the object.
    pub unreadable: Option<String>,
    /// The Work has a record of the object. [`Inventory::dropped`] then has its state.
    pub is_recorded: bool,
    pub conflicts: ConflictCounter,
    /// Nothing is left to do for the object.
    pub is_finished: bool,
}

impl Candidate {
    pub fn has_run_finalizer(&self, context: &ReconcileContext) -> bool {
        // An object that is not in the record may be another hub's, so its finalizer goes only once it blocks a deletion,
        // or when no Work will be left to remove it.
        let can_lose_it = |object: &Object| {
            runs::metadata_has_finalizer(&object.metadata)
                && (self.is_recorded
                    || context.source.meta.deleting
                    || object.metadata.rest().deletion_timestamp.is_some())
        };
        self.identity.kind.runs_once() && self.object.as_ref().is_some_and(can_lose_it)
    }

    /// Call this after `object` has changed, to work out `is_finished`.
    pub fn update(&mut self, context: &ReconcileContext, state: &mut ObjectState) {
        let kind = &self.identity.kind;
        let Some(object) = &self.object else {
            let may_have_pods = rank(kind) == Rank::Workload && kind.as_str() != "Pod";
            self.is_finished = !(may_have_pods && state.uid().is_some());
            state.note_gone();
            return;
        };
        let is_ours = Ownership::of(context, &self.identity, state, &object.metadata).is_ours();
        let is_terminating = object.metadata.rest().deletion_timestamp.is_some();
        let is_awaited = context.policy().dialect.awaits_deletion() && !context.source.orphans_all();
        if is_ours && (is_awaited || !is_terminating || self.has_run_finalizer(context)) {
            state.set_uid(Some(object.uid()));
        } else {
            self.is_finished = true;
        }
    }

    /// An object that is not in the record is none of the Work's concern if it cannot be read.
    fn into_unreadable(self, why: String) -> Option<Self> {
        self.is_recorded.then_some(Self { unreadable: Some(why), ..self })
    }
}

#[derive(Default)]
pub(super) struct Search {
    pub candidates: Vec<Candidate>,
    /// The reports of Jobs and Pods that have run and gone, and whose manifests may only be unusable for now.
    pub past_runs: Vec<ObjectReport>,
    /// The kinds that were searched to the end.
    pub searched: Vec<Kind>,
    /// Why other kinds could not be searched.
    pub failures: Vec<String>,
    /// Whether every kind was searched to the end.
    pub is_complete: bool,
    pub kinds_with_unrecorded_objects: BTreeSet<Kind>,
    /// An object that the Work had at the end of the last pass is no longer its own.
    pub has_lost_objects: bool,
}

impl Search {
    pub fn forget_finished(&mut self, inventory: &mut Inventory) {
        for finished in self.candidates.extract_if(.., |candidate| candidate.is_finished) {
            inventory.forget(&finished.identity, finished.object.is_none());
            self.has_lost_objects = true;
        }
    }
}

pub(super) async fn search(
    context: &ReconcileContext<'_>,
    inventory: &mut Inventory,
    record: &WorkRecord,
) -> Result<Search, ReconcileError> {
    let mut search = Search::default();
    for identity in find_unlisted(context, inventory, &mut search)? {
        let was_remembered = inventory.dropped.contains_key(&identity);
        let candidate = read_candidate(context, inventory, &identity, record).await?;
        let is_gone = candidate.as_ref().is_some_and(|found| found.object.is_none() && found.unreadable.is_none());
        let candidate = candidate.filter(|candidate| !candidate.is_finished);
        if (candidate.is_none() || is_gone)
            && let Some(report) = past_run(context, inventory, &identity)
        {
            search.past_runs.push(report);
        } else if let Some(candidate) = candidate {
            if !candidate.is_recorded {
                search.kinds_with_unrecorded_objects.insert(identity.kind);
            }
            search.candidates.push(candidate);
        } else {
            inventory.forget(&identity, is_gone);
            search.has_lost_objects |= was_remembered;
        }
    }
    Ok(search)
}

/// The dropped objects, and the unlisted objects with the Work's mark. Notes in `search` which kinds were searched.
fn find_unlisted(
    context: &ReconcileContext,
    inventory: &mut Inventory,
    search: &mut Search,
) -> Result<BTreeSet<Identity>, ReconcileError> {
    let valid =
        inventory.listed.iter().map(|listed| &listed.declared).filter(|declared| declared.manifest.invalid.is_none());
    let listed: HashSet<(&Kind, &str)> =
        valid.map(|declared| (&declared.identity.kind, declared.identity.key.as_str())).collect();
    let marks = &context.policy().marks;
    let mut found: BTreeSet<Identity> = inventory.dropped.keys().cloned().collect();
    let mut deleted_but_shown = Vec::new();
    for in_use @ KindInUse { kind, .. } in &inventory.kinds {
        let marked = match in_use.informer() {
            Ok(informer) => context.api().cached_with_mark(context.session, informer, context.work.owner_fingerprint()),
            Err(why @ Unresolved::Group(_)) => CacheRead::Failing(why.to_string()),
            Err(_) => CacheRead::Known(Vec::new()),
        };
        match marked {
            CacheRead::Known(marked) => {
                for object in marked.iter().filter(|object| !listed.contains(&(kind, object.key()))) {
                    let identity = Identity { kind: kind.clone(), key: Key::parse(object.key()) };
                    let uid = fingerprint(object.uid());
                    if inventory.deleted_uids.contains(&uid) {
                        deleted_but_shown.push(uid);
                    } else if marks.true_owner(kind, object).as_deref() == Some(&*context.work.owner)
                        && (marks.is_sealed(object) || context.source.spec.names(&identity))
                    {
                        found.insert(identity);
                    }
                }
                search.searched.push(kind.clone());
            }
            // The entries of a listed kind show the failure already.
            CacheRead::Failing(_) if listed.iter().any(|(listed, _)| *listed == kind) => {}
            CacheRead::Failing(why) => search.failures.push(format!("any {kind}: {why}")),
            // An edit is reported without waiting for the list, whose end wakes the Work again.
            CacheRead::Pending | CacheRead::Unsynced if context.priority == Priority::Edit => {}
            CacheRead::Pending | CacheRead::NotKept | CacheRead::Unsynced => return Err(ReconcileError::NotKnownYet),
        }
    }
    if context.environment().is_handing_over_to(&context.work.key) {
        // An object is about to get this Work's mark, so no kind is known to be free of such objects.
        search.searched.clear();
        context.requeue.with_backoff();
    } else {
        search.is_complete = search.searched.len() == inventory.kinds.len();
    }
    if search.is_complete {
        inventory.deleted_uids = deleted_but_shown;
    }
    Ok(found)
}

/// `None` if the Work cannot have such an object.
async fn read_candidate(
    context: &ReconcileContext<'_>,
    inventory: &mut Inventory,
    identity: &Identity,
    record: &WorkRecord,
) -> Result<Option<Candidate>, ReconcileError> {
    let (id, source) = (ObjectId::of(identity), context.source);
    let remembered = inventory.dropped.get(identity);
    let is_recorded = !context.policy().protects_data
        || record.objects.contains(id)
        || remembered.is_some_and(ObjectState::knows_of_an_object)
        || source.meta.deleting && source.spec.names(identity);
    let mut candidate = Candidate {
        identity: identity.clone(),
        id,
        version: "v1".to_owned(),
        informer: None,
        object: None,
        unreadable: None,
        is_recorded,
        conflicts: ConflictCounter::default(),
        is_finished: false,
    };
    let informer = match inventory.kind(&identity.kind).map(KindInUse::informer) {
        Some(Ok(informer)) => informer.clone(),
        Some(Err(why @ Unresolved::Group(_))) => return Ok(candidate.into_unreadable(why.to_string())),
        // Either the object has gone with its kind, or it is cluster-scoped on a limited member and is left as it is.
        _ => return Ok(None),
    };
    candidate.version.clone_from(&informer.resource().version);
    candidate.informer = Some(informer.clone());
    if !context.session.reaches(identity.key.namespace()) {
        let may_exist = remembered.is_some_and(|state| state.uid().is_some() || state.has_unanswered_write);
        return Ok(candidate.into_unreadable(ManifestProblem::NamespaceNotAllowed.to_string()).filter(|_| may_exist));
    }

    let (was_remembered, mut unrecorded) = (remembered.is_some(), ObjectState::default());
    let state = if is_recorded { inventory.dropped.entry(identity.clone()).or_default() } else { &mut unrecorded };
    candidate.object = match (ObjectClient { context, identity, informer: &informer, state }).read().await {
        Ok(read) => read.object,
        Err(error) => return Ok(candidate.into_unreadable(error.into_message()?)),
    };
    if !was_remembered && let Some(object) = &candidate.object {
        // The object has the annotations of the last manifest that was applied.
        state.on_delete = requests_of(context, object).on(RemovalCause::of(source.meta.deleting));
    }
    if let Some(object) = candidate.object.as_ref().filter(|_| context.policy().protects_data) {
        let timing = Timing::read(&object.metadata.annotations());
        // What is left of a hook is in no wave.
        state.wave = if timing.hook.is_some() { 0 } else { timing.wave };
    }
    candidate.update(context, state);
    Ok(Some(candidate))
}

/// If a Job that has run were forgotten while its manifest is unusable, it would run again when the manifest is back.
fn past_run(context: &ReconcileContext, inventory: &Inventory, identity: &Identity) -> Option<ObjectReport> {
    let state = inventory.dropped.get(identity).filter(|state| state.delivered.is_some())?;
    let hold = hold(context, inventory, identity).filter(|hold| *hold != WorkHold::Paused)?;
    let informer = inventory.kind(&identity.kind)?.informer().ok()?;
    let mut report = ObjectReport::default();
    if let Some(last) = state.final_entry(&identity.kind) {
        report.entry.health = last.health;
        report.entry.status = last.status;
    }
    report.entry.message = Some(Wait::Work(hold).to_string());
    identify(&mut report.entry, identity, &informer.resource().version, state);
    Some(report)
}

//! The first step of a pass: reads each listed object, and all else that the plan depends on. It writes nothing.

use super::{
    context::{ObjectError, ReconcileContext, ReconcileError},
    evaluate::ClaimBinding,
    interpret::Answers,
    inventory::{Inventory, ListedObject},
    lanes::together,
    object_client::{ObjectClient, ObjectRead},
    ownership::{Ownership, is_shareable},
    schema,
    suspend::RemainingPods,
};
use crate::{
    informer::{CacheRead, Object, Registration},
    object::identity::{Identity, fingerprint},
    rules::{health::schema::StatusSchema, status::summary::ObjectReport},
    runtime::Priority,
};

/// What is known of the object of one listed manifest.
pub(super) enum Observation {
    /// The object's informer has not synced, or waits for this actor's answer.
    NotKnownYet,
    /// The manifest names no object that can be asked for.
    NotAddressable,
    /// Its custom kind cannot be watched, which a CRD in this Work may put right. It is read after that CRD's write.
    Postponed,
    /// The member refuses to show the object. The text says why.
    Unreadable(String),
    /// Nothing has changed since this report, which needed no write, was made.
    Unchanged(Box<ObjectReport>),
    Read(Observed),
}

/// An object as the member has it. It shares its bytes with the informer, so a pass can hold one for each manifest.
pub(super) struct Observed {
    /// `None` if the object does not exist.
    pub found: Option<Found>,
    /// See [`ObjectRead::watch_error`].
    pub watch_error: Option<String>,
}

pub(super) struct Found {
    /// It has its body only if the plan may need that.
    pub object: Object,
    pub ownership: Ownership,
    /// `None` until the kind's schema has been read.
    pub schema: Option<StatusSchema>,
    /// Pods are looked at only when a plan asks for that.
    pub pods: Option<RemainingPods>,
    /// When a pending claim's StorageClass binds it. The class is read only when a plan asks for that.
    pub binding: Option<ClaimBinding>,
    /// The hub's interpreter is asked only when a plan asks for that.
    pub answers: Option<Box<Answers>>,
}

impl Observed {
    pub fn object(&self) -> Option<&Object> {
        self.found.as_ref().map(|found| &found.object)
    }
}

/// One observation for each listed manifest, in spec order. With `reuses_reports`, an unchanged object is not decoded.
pub(super) async fn observe(
    context: &ReconcileContext<'_>,
    inventory: &mut Inventory,
    reuses_reports: bool,
) -> Result<Vec<Observation>, ReconcileError> {
    let mut observations = Vec::with_capacity(inventory.listed.len());
    let (lists_crds, mut uncached) = (inventory.lists_crds(), Vec::new());
    for (index, listed) in inventory.listed.iter_mut().enumerate() {
        observations.push(if lists_crds && is_unwatched_custom_object(context, listed) {
            Observation::Postponed
        } else if may_need_request(context, listed) {
            uncached.push((index, listed));
            Observation::NotKnownYet
        } else {
            observe_listed(context, listed, reuses_reports).await?
        });
    }
    if !uncached.is_empty() {
        let reads = uncached.into_iter().map(|(index, listed)| {
            let size = listed.declared.manifest.json_len();
            (size, async move { Ok((index, observe_listed(context, listed, reuses_reports).await?)) })
        });
        let (read, outcome) = Box::pin(together(context, reads)).await;
        outcome?;
        read.into_iter().for_each(|(index, observation)| observations[index] = observation);
    }
    Ok(observations)
}

fn may_need_request(context: &ReconcileContext, listed: &ListedObject) -> bool {
    let Some(claim) = &listed.claim else { return false };
    match context.api().cached(context.session, &claim.informer, &listed.declared.identity.key) {
        CacheRead::Known(object) => {
            listed.state.has_unanswered_write || object.is_some_and(|found| found.body.is_none())
        }
        CacheRead::Pending => false,
        CacheRead::Unsynced => context.priority == Priority::Edit,
        CacheRead::NotKept | CacheRead::Failing(_) => true,
    }
}

/// A kind that is not recorded yet does not count: the plan must know whether it can be read.
fn is_unwatched_custom_object(context: &ReconcileContext, listed: &ListedObject) -> bool {
    let Identity { kind, key } = &listed.declared.identity;
    let is_failing = |claim: &Registration| {
        matches!(context.api().cached(context.session, &claim.informer, key), CacheRead::Failing(_))
    };
    kind.is_custom() && context.source.record.kinds.contains(kind) && listed.claim.as_ref().is_some_and(is_failing)
}

async fn observe_listed(
    context: &ReconcileContext<'_>,
    listed: &mut ListedObject,
    reuses_reports: bool,
) -> Result<Observation, ReconcileError> {
    match try_observe(context, listed, reuses_reports).await {
        Ok(observation) => Ok(observation),
        Err(ObjectError::Reconcile(ReconcileError::NotKnownYet)) => Ok(Observation::NotKnownYet),
        Err(error) => error.into_message().map(Observation::Unreadable),
    }
}

async fn try_observe(
    context: &ReconcileContext<'_>,
    listed: &mut ListedObject,
    reuses_reports: bool,
) -> Result<Observation, ObjectError> {
    let ListedObject { declared, claim: Some(claim), state } = listed else { return Ok(Observation::NotAddressable) };
    let mut client = ObjectClient { context, identity: &declared.identity, informer: &claim.informer, state };
    let read = client.read().await?;
    let can_reuse = reuses_reports && read.watch_error.is_none() && declared.problem.is_none();
    if can_reuse
        && let Some(report) =
            client.state.saved_report(report_inputs(context, &declared.identity, read.object.as_ref()))
    {
        return Ok(Observation::Unchanged(Box::new(report)));
    }
    let may_adopt =
        || declared.desired(context.policy(), &context.source.spec).is_ok_and(|desired| desired.may_adopt());
    Ok(Observation::Read(Box::pin(inspect(&mut client, read, may_adopt)).await?))
}

/// Finds out whose the object is, and fetches what the plan needs beyond the informer's copy.
pub(super) async fn inspect(
    client: &mut ObjectClient<'_>,
    ObjectRead { mut object, watch_error }: ObjectRead,
    may_adopt: impl Fn() -> bool,
) -> Result<Observed, ObjectError> {
    // A GET always brings the body, so this runs at most twice.
    loop {
        let Some(current) = object else {
            note_absent(client);
            return Ok(Observed { found: None, watch_error });
        };
        let ownership = Ownership::of(client.context, client.identity, client.state, &current.metadata);
        note_ownership(client, &current, &ownership);
        let needs_body = match ownership {
            Ownership::OtherWork(_) => is_shareable(client.context, client.identity),
            Ownership::Unowned => may_adopt(),
            Ownership::Ours { .. } | Ownership::Retained | Ownership::CreatedByKubernetes => true,
        };
        if needs_body && current.body.is_none() {
            // The informer holds only its metadata, and no later event may come.
            object = client.get().await?;
            continue;
        }
        let schema = schema::cached(client.context, client.informer);
        // The status must not depend on whether a subscriber happens to keep the body.
        let object = if needs_body { current } else { current.without_body() };
        return Ok(Observed {
            found: Some(Found { object, ownership, schema, pods: None, binding: None, answers: None }),
            watch_error,
        });
    }
}

fn note_absent(client: &mut ObjectClient) {
    client.state.was_marked_at_first.get_or_insert(false);
    forget_unmarked(client);
    // The entry of a Job that has run goes on showing its UID.
    if !(client.identity.kind.runs_once() && client.state.delivered.is_some()) {
        client.state.set_uid(None);
    }
}

fn note_ownership(client: &mut ObjectClient, object: &Object, ownership: &Ownership) {
    client.state.was_marked_at_first.get_or_insert(*ownership == Ownership::Ours { marked: true });
    forget_unmarked(client);
    if *ownership == (Ownership::Ours { marked: false }) {
        client.context.work.retention.add_unmarked(object.uid());
    }
    client.state.set_uid(ownership.is_ours().then(|| object.uid()));
    // If another Job now has this name, still remember that ours ran.
    if !ownership.is_ours() && !client.identity.kind.runs_once() {
        client.state.delivered = None;
    }
}

fn forget_unmarked(client: &ObjectClient) {
    if let Some(uid) = client.state.uid() {
        client.context.work.retention.remove_unmarked(uid);
    }
}

/// A fingerprint of all that an object's report depends on, besides the Work's spec.
pub(super) fn report_inputs(context: &ReconcileContext, identity: &Identity, object: Option<&Object>) -> u64 {
    let version = object.map(|object| (object.uid(), object.resource_version()));
    fingerprint((version, context.suspended, context.is_paused(), context.kind_policies.version_for(&identity.kind)))
}

//! Writes a set's Works, and backs off from writes that fail.

use std::{
    collections::{BTreeMap, HashMap},
    rc::Rc,
    sync::Arc,
};

use futures::{StreamExt, stream};
use tokio::time::Instant;

use super::{
    Annotations, ImmediateSettings, SetHub, WorkRef,
    changes::{FailureChange, WorkChange},
    earlier::EarlierVariant,
    expectations::{Expectation, Expectations},
    inputs::WorkSetSource,
    plan::SetPlan,
    spec::{SetSpec, TemplateVariant},
    state::ReconcilerState,
    target::{MemberTarget, lacks_only_pins},
    work_marks::{FailedSpec, WrittenFrom},
};
use crate::{
    api::annotations,
    hub_api::{HubError, OwnWrite},
    object::identity::{Key, fingerprint, work_name},
    rules::{rollout::Staging, suspend::request::SuspendOptions},
    runtime::Retry,
};

const CONCURRENT_WRITES: usize = 8;
/// The error for a write that the hub accepts again and again, and that has no effect.
const WRITE_IS_UNDONE: &str = "something on the hub, such as a mutating webhook, keeps changing it";

/// The attempts at one change. They are backed off while the plan still has the change, even if the hub accepts them.
#[derive(Default)]
struct Attempts {
    /// The fingerprint of the change, of the spec that it writes and of the set's generation.
    change: u64,
    retry: Retry,
    accepted_before: bool,
    error: Option<String>,
}

#[derive(Debug, thiserror::Error)]
enum WriteError {
    #[error(transparent)]
    Hub(#[from] HubError),
    #[error("revision {revision} cannot be given to it: {why}")]
    Unusable { revision: u32, why: String },
}

impl WriteError {
    fn is_overtaken(&self) -> bool {
        matches!(self, Self::Hub(error) if error.is_overtaken())
    }

    /// A temporary error of the hub must not change the order of a rollout.
    fn is_final(&self) -> bool {
        !matches!(self, Self::Hub(error) if !error.is_final() || error.is_overtaken())
    }
}

#[derive(Default)]
pub(super) struct WorkWriter {
    /// By member.
    attempts: HashMap<String, Attempts>,
    pub expectations: Expectations,
}

/// A change with all that its write needs. It borrows nothing from the plan, which is large: a set on many members drops
/// its plan before it waits for the hub.
pub(super) struct PlannedWrite {
    change: WorkChange,
    /// `None` if the Work is to be created.
    work: Option<ExistingWork>,
    settings: ImmediateSettings,
    new_spec: Option<Result<NewSpec, WriteError>>,
}

struct ExistingWork {
    uid: String,
    resource_version: u64,
    digest: String,
    has_failed_spec: bool,
    has_known_revision: bool,
}

/// What the writes of one pass share.
pub(super) struct WriteContext<'a, H> {
    pub hub: &'a H,
    pub set: &'a WorkSetSource,
    pub suspend_key: &'a str,
}

/// By member, for the changes that write an earlier revision.
type EarlierVariants = BTreeMap<String, Result<EarlierVariant, String>>;

impl WorkWriter {
    /// When each change that the plan still has is tried again.
    pub fn retries(&self) -> impl Iterator<Item = Instant> {
        self.attempts.values().map(|attempts| attempts.retry.pending().unwrap_or_else(Instant::now))
    }

    /// Each member whose last write has failed, with the error.
    pub fn errors(&self) -> impl Iterator<Item = (String, String)> {
        self.attempts.iter().filter_map(|(member, attempts)| Some((member.clone(), attempts.error.clone()?)))
    }

    /// Returns the changes that may be written now. Forgets the attempts at changes that the plan no longer has.
    pub fn without_backed_off(&mut self, plan: &SetPlan<'_>, mut changes: Vec<WorkChange>) -> Vec<WorkChange> {
        let mut earlier = std::mem::take(&mut self.attempts);
        changes.retain(|change| {
            let digest = plan.target(&change.member).map(|target| &target.variant.digest);
            let identity = fingerprint((change, digest, plan.set.meta.generation));
            let attempts = earlier.remove(&change.member).filter(|attempts| attempts.change == identity);
            let attempts = attempts.unwrap_or_else(|| Attempts { change: identity, ..Attempts::default() });
            let is_due = attempts.retry.pending().is_none();
            self.attempts.insert(change.member.clone(), attempts);
            is_due
        });
        changes
    }

    /// Returns whether a write of the rollout was rejected. Such a member frees its slot for another member.
    pub async fn write(
        &mut self,
        context: &WriteContext<'_, impl SetHub>,
        writes: Vec<PlannedWrite>,
        state: &mut ReconcilerState,
    ) -> bool {
        let writes = stream::iter(writes).map(|PlannedWrite { change, work, settings, new_spec }| async move {
            (context.write(&change, work.as_ref(), &settings, new_spec).await, change)
        });
        let outcomes: Vec<_> = writes.buffer_unordered(CONCURRENT_WRITES).collect().await;
        let mut is_slot_freed = false;
        for (outcome, change) in outcomes {
            let member = &change.member;
            let is_final = outcome.as_ref().err().is_none_or(WriteError::is_final);
            let attempts = self.attempts.entry(member.clone()).or_default();
            attempts.retry.failed();
            match outcome {
                Ok(expectation) => {
                    attempts.error = attempts.accepted_before.then(|| WRITE_IS_UNDONE.to_owned());
                    attempts.accepted_before = true;
                    self.expectations.add(expectation);
                }
                Err(error) if error.is_overtaken() => {}
                Err(error) => {
                    tracing::warn!(member, error = error.to_string(), "cannot write a Work of the WorkSet");
                    attempts.error = Some(error.to_string());
                }
            }
            if change.revision.is_some() || change.delete {
                let rejection = attempts.error.clone().filter(|_| is_final);
                is_slot_freed |= rejection.is_some();
                state.record_rollout_write(member, change.revision, rejection);
            }
        }
        is_slot_freed
    }
}

/// A revision, as one member's Work is to have it.
struct NewSpec {
    spec: Rc<SetSpec>,
    variant: Arc<TemplateVariant>,
    /// The value of [`annotations::WRITTEN_FROM`].
    written_from: String,
    /// The value of [`annotations::FAILED_SPEC`].
    failed_spec: Option<String>,
    /// Whether the Work is to have [`annotations::KNOWN_REVISION`].
    is_known: bool,
}

impl SetPlan<'_> {
    pub fn writes(&self, changes: Vec<WorkChange>, earlier: &EarlierVariants) -> Vec<PlannedWrite> {
        let plan_write = |change: WorkChange| {
            let target = self.target(&change.member)?;
            let hand_edits = target.work.map(|work| work.details.hand_edits).unwrap_or_default();
            let work = target.work.map(|work| ExistingWork {
                uid: work.uid.clone(),
                resource_version: work.resource_version,
                digest: work.details.digest.clone(),
                has_failed_spec: work.details.failed_spec.is_some(),
                has_known_revision: work.has_known_revision,
            });
            let new_spec = change.revision.map(|revision| self.new_spec(target, revision, earlier));
            Some(PlannedWrite { change, work, settings: self.set.settings_for(hand_edits, self.now), new_spec })
        };
        changes.into_iter().filter_map(plan_write).collect()
    }

    fn new_spec(
        &self,
        target: &MemberTarget<'_>,
        revision: u32,
        earlier: &EarlierVariants,
    ) -> Result<NewSpec, WriteError> {
        let unusable = |why: &str| WriteError::Unusable { revision, why: why.to_owned() };
        let (spec, variant) = match earlier.get(target.name) {
            _ if revision == self.release.revision => (&self.set.spec, &target.variant),
            Some(Ok(earlier)) => (&earlier.spec, &earlier.variant),
            Some(Err(why)) => return Err(unusable(why)),
            None => return Err(unusable("its MemberCluster has gone")),
        };
        let digest = variant.digest.clone().unwrap_or_default();
        let written = target.work.and_then(|work| work.details.written_from.as_ref());
        if written.is_some_and(|written| written.revision == revision && written.digest != digest) {
            return Err(unusable("the Work was edited, and the values that it had are no longer known"));
        }
        let stable = self.rollout.progress.stable.filter(|stable| *stable != revision);
        let stable = stable.filter(|_| self.policy.staging != Staging::AllAtOnce);
        let stable = target.work.zip(stable).and_then(|(work, stable)| work.details.stable_spec(stable));
        // Pinning the payloads changes the digest, and must not end a halt.
        let failure =
            target.failed_spec.as_ref().filter(|_| target.work.is_some_and(|work| lacks_only_pins(work, variant)));
        let failed_spec = failure.map(|failure| FailedSpec { digest: digest.clone(), ..*failure }.to_string());
        let key = self.set.requests.revision_key.clone();
        let written_from =
            WrittenFrom { revision, digest, key, overrides: variant.overrides.clone(), stable: stable.map(Box::new) };
        let progress = &self.rollout.progress;
        let is_new =
            revision == self.release.revision && progress.stable != Some(revision) && progress.rollback_to.is_none();
        let is_known = !is_new && !spec.declared.template.depends_on.is_empty();
        Ok(NewSpec {
            is_known,
            spec: spec.clone(),
            variant: variant.clone(),
            failed_spec,
            written_from: serde_json::to_string(&written_from).unwrap_or_default(),
        })
    }
}

impl<H: SetHub> WriteContext<'_, H> {
    /// May write only the first part of the change. The next pass then plans the rest.
    async fn write(
        &self,
        change: &WorkChange,
        work: Option<&ExistingWork>,
        settings: &ImmediateSettings,
        new_spec: Option<Result<NewSpec, WriteError>>,
    ) -> Result<Expectation, WriteError> {
        let Self { hub, set, suspend_key } = self;
        let key = work_key(set, &change.member);
        let written =
            |resource_version| Expectation::Written { work: key.clone(), write: OwnWrite::new(resource_version) };
        let to_work_spec = |new: &NewSpec| new.spec.work_spec(&change.member, &new.variant, settings);
        let failed_spec = change.failed_spec.as_ref().map(|change| match change {
            FailureChange::Set(failed) => Some(failed.to_string()),
            FailureChange::Remove => None,
        });
        let mut prerequisites = prerequisite_annotations(change, suspend_key);
        prerequisites.extend(failed_spec.as_ref().map(|value| (annotations::FAILED_SPEC, value.as_deref())));
        if work.is_none() || change.add_settings_annotation {
            prerequisites.insert(annotations::SET_BY_WORK_SET, Some(settings.set_by_work_set));
        }
        let Some(work) = work else {
            let Some(new_spec) = new_spec.transpose()? else { return Ok(written(0)) };
            prerequisites.insert(annotations::KNOWN_REVISION, new_spec.is_known.then_some("true"));
            prerequisites.retain(|_, value| value.is_some());
            prerequisites.insert(annotations::WRITTEN_FROM, Some(&new_spec.written_from));
            return Ok(written(hub.create_work(&set.meta.key, to_work_spec(&new_spec), &prerequisites).await?));
        };
        if let Some(Ok(new_spec)) = &new_spec
            && new_spec.variant.digest.as_ref() == Some(&work.digest)
        {
            prerequisites.insert(annotations::WRITTEN_FROM, Some(&new_spec.written_from));
        }
        let work_ref = WorkRef { key: &key, uid: &work.uid, resource_version: work.resource_version };
        if !prerequisites.is_empty() {
            // This write changes the resourceVersion that the other writes have as their precondition.
            return Ok(written(hub.annotate_work(work_ref, &prerequisites).await?));
        }

        let spec_write = match new_spec {
            Some(Ok(new_spec)) => {
                let annotations = new_spec.annotations(work, settings.set_by_work_set);
                Some(hub.write_spec(work_ref, to_work_spec(&new_spec), &annotations).await.map_err(WriteError::from))
            }
            Some(Err(error)) => Some(Err(error)),
            None => None,
        };
        // If the spec is rejected, the settings and a resumption must still be written.
        let spec_write = match spec_write {
            Some(Err(error)) if error.is_overtaken() => return Err(error),
            outcome => outcome,
        };
        let mut resource_version = None;
        // A new spec includes the settings.
        if change.write_settings && !matches!(spec_write, Some(Ok(_))) {
            resource_version = Some(hub.write_settings(work_ref, settings).await?);
        }
        // Resuming comes after the spec, so that no Pod of an old spec starts.
        if change.suspend == Some(false) {
            resource_version = Some(hub.annotate_work(work_ref, &[(*suspend_key, None)].into()).await?);
        }
        if change.delete && resource_version.is_none() {
            hub.delete_work(work_ref).await?;
            return Ok(Expectation::Deleted { work: key.clone(), uid: work.uid.clone() });
        }
        Ok(written(resource_version.max(spec_write.transpose()?).unwrap_or(0)))
    }
}

impl NewSpec {
    /// What to write together with the spec. A failure of the old spec is forgotten.
    fn annotations<'a>(&'a self, work: &ExistingWork, set_by_work_set: &'a str) -> Annotations<'a> {
        let mut all = Annotations::from([
            (annotations::SET_BY_WORK_SET, Some(set_by_work_set)),
            (annotations::WRITTEN_FROM, Some(&*self.written_from)),
        ]);
        if work.has_failed_spec || self.failed_spec.is_some() {
            all.insert(annotations::FAILED_SPEC, self.failed_spec.as_deref());
        }
        if work.has_known_revision || self.is_known {
            all.insert(annotations::KNOWN_REVISION, self.is_known.then_some("true"));
        }
        all
    }
}

pub(super) fn work_key(set: &WorkSetSource, member: &str) -> Key {
    Key::new(set.meta.key.namespace(), &work_name(set.meta.key.name(), member))
}

/// The annotations that a Work must have before its spec changes or it is deleted.
fn prerequisite_annotations<'a>(change: &'a WorkChange, suspend_key: &'a str) -> Annotations<'a> {
    let mut prerequisites = Annotations::new();
    if change.suspend == Some(true) {
        prerequisites.insert(suspend_key, Some("true"));
    }
    if let Some(options) = &change.suspend_options {
        prerequisites.extend(SuspendOptions::KEYS.map(|key| (key, options.get(key))));
    }
    if let Some(abandon) = change.abandon {
        prerequisites.insert(annotations::ABANDON, abandon.then_some("true"));
    }
    if change.orphan {
        prerequisites.insert(annotations::ON_DELETE, Some("Orphan"));
    }
    prerequisites
}

//! What a pass reads from the hub's cache: the set, its members and its Works.

use std::{collections::BTreeMap, rc::Rc, sync::Arc};

use jiff::Timestamp;

use super::{
    hand_edits::{HandEdits, ImmediateSettings},
    spec::{SetSpec, TemplateVariant},
    work_marks::{FailedSpec, WrittenFrom},
};
use crate::{
    api::{MemberClusterStatus, OnDelete, WorkStatus, conditions::READY},
    context::StatusCheck,
    hub_api::{MemberSource, OrphanRequest, ResourceMeta, WorkSource},
    object::identity::digest,
    rules::{
        pause::Pause,
        suspend::request::{SuspendOptions, SuspendRequest, SuspendSettings},
        values::UsedValues,
    },
};

/// The inputs of one plan. Members and Works are keyed by the member's name.
#[derive(Clone, Copy)]
pub(super) struct Inputs<'a> {
    pub set: &'a WorkSetSource,
    pub members: &'a BTreeMap<String, ObservedMember>,
    pub works: &'a BTreeMap<String, ObservedWork>,
    pub now: Timestamp,
    /// Is given a member. Says whether any Work has the name that the set's Work there would have.
    pub is_name_taken: &'a dyn Fn(&str) -> bool,
    /// Gives `None` until this process has checked the status of a member's Work against that member.
    pub check_of: &'a dyn Fn(&str, &ObservedWork) -> Option<StatusCheck>,
}

/// The set's annotations about its revisions.
#[derive(Default)]
pub(crate) struct SetRequests {
    pub approved: Option<String>,
    pub rollback: Option<String>,
    pub change_cause: Option<String>,
    pub change_id: Option<String>,
    pub revision_key: Option<String>,
}

/// A WorkSet as the hub adapter last saw it.
#[derive(Clone)]
pub(crate) struct WorkSetSource {
    pub meta: ResourceMeta,
    pub suspend: SuspendRequest,
    pub requests: Rc<SetRequests>,
    pub spec: Rc<SetSpec>,
    /// A payload is still being fetched.
    pub loading: bool,
}

impl WorkSetSource {
    pub(super) fn suspend_settings(&self) -> SuspendSettings<'_> {
        SuspendSettings { request: self.suspend, options: &self.meta.suspend_options }
    }

    /// A digest of a spec, as a revision may store it. If the spec holds a Secret, a reader must not be able to test a guess.
    pub(super) fn conceal(&self, spec_digest: &str) -> String {
        match self.requests.revision_key.as_ref().filter(|_| self.spec.content().holds_a_secret) {
            Some(key) => digest(&format!("{key}\n{spec_digest}")),
            None => spec_digest.to_owned(),
        }
    }

    pub(super) fn is_paused(&self, now: Timestamp) -> bool {
        self.spec.declared.template.delivery_paused || self.meta.asks_to_be_paused(now)
    }

    pub(super) fn settings_for(&self, edits: HandEdits, now: Timestamp) -> ImmediateSettings {
        ImmediateSettings::new(self.is_paused(now), self.spec.declared.template.on_delete, edits)
    }

    /// Whether the Work has the [`ImmediateSettings`] that it should have. An unreadable spec asks for no change.
    pub(super) fn settings_match(&self, work: &ObservedWork, now: Timestamp) -> bool {
        let wanted = self.settings_for(work.details.hand_edits, now);
        self.spec.unreadable || (wanted.paused == work.paused && wanted.on_delete == work.on_delete)
    }

    /// Whether each Work that the set deletes must leave its objects on its member.
    pub(super) fn orphans(&self) -> bool {
        match self.meta.orphan_request {
            OrphanRequest::None => false,
            OrphanRequest::Finalizer => self.meta.deleting,
            OrphanRequest::Annotation => true,
        }
    }
}

#[derive(Default)]
pub(super) struct ObservedMember {
    pub labels: BTreeMap<String, String>,
    pub deleting: bool,
    /// The message of the member's `Ready` condition, if that is false.
    pub unreachable: Option<String>,
    pub suspend: SuspendRequest,
    pub suspend_options: SuspendOptions,
    /// Set for a selected member of a set that has values.
    pub variant: Option<Arc<TemplateVariant>>,
}

impl ObservedMember {
    pub fn of(member: &MemberSource) -> Self {
        let conditions = member.meta.status::<MemberClusterStatus>().unwrap_or_default().conditions;
        let ready = conditions.into_iter().find(|found| found.type_ == READY);
        let unreachable = ready.filter(|ready| ready.status == "False").map(|ready| ready.message);
        let (suspend, suspend_options) = (member.suspend, member.meta.suspend_options.clone());
        Self {
            labels: member.labels.clone(),
            deleting: member.meta.deleting,
            unreachable,
            suspend,
            suspend_options,
            variant: None,
        }
    }

    pub fn suspend_settings(&self) -> SuspendSettings<'_> {
        SuspendSettings { request: self.suspend, options: &self.suspend_options }
    }
}

/// The parts of a stored Work that a set needs and that [`WorkSource`] lacks.
#[derive(Clone, Default)]
pub(crate) struct WorkDetails {
    /// The [`rollout_digest`](super::rollout_digest) of the Work's spec.
    pub digest: String,
    /// The values in the Work's spec.
    pub values: Option<Arc<UsedValues>>,
    pub written_from: Option<Arc<WrittenFrom>>,
    pub hand_edits: HandEdits,
    /// The Work has the annotation that says which settings are the set's.
    pub has_settings_annotation: bool,
    pub failed_spec: Option<FailedSpec>,
}

#[derive(Default)]
pub(super) struct ObservedWork {
    pub uid: String,
    pub resource_version: u64,
    pub generation: i64,
    pub deleting: bool,
    /// The Work is being deleted, and keeps an object until another set's rollout reaches the member and takes it over.
    pub awaits_other_set: bool,
    /// A Work with our finalizer may have objects on its member.
    pub has_finalizer: bool,
    pub abandoned: bool,
    pub has_known_revision: bool,
    /// The Work has the annotation that makes its deletion keep every object.
    pub orphans: bool,
    /// `None` if the suspend annotation is neither true nor false.
    pub suspended: Option<bool>,
    pub suspend_options: SuspendOptions,
    /// `spec.deliveryPaused`.
    pub paused: bool,
    pub pause_request: Option<Pause>,
    pub on_delete: OnDelete,
    pub details: WorkDetails,
    pub status: Option<WorkStatus>,
}

impl ObservedWork {
    pub fn of(work: &WorkSource, details: WorkDetails) -> Self {
        let WorkSource { meta, spec, suspend, .. } = work;
        Self {
            uid: meta.uid.to_string(),
            resource_version: meta.revision,
            generation: meta.generation,
            deleting: meta.deleting,
            awaits_other_set: false,
            has_finalizer: meta.has_finalizer,
            abandoned: meta.abandoned,
            has_known_revision: meta.has_known_revision,
            orphans: meta.orphan_request == OrphanRequest::Annotation,
            suspended: suspend.is_requested(),
            suspend_options: meta.suspend_options.clone(),
            paused: spec.paused,
            pause_request: meta.pause.as_deref().copied(),
            on_delete: spec.on_delete,
            details,
            status: meta.status(),
        }
    }

    /// The revision that the Work was written from. An earlier release did not say.
    pub fn revision(&self) -> Option<u32> {
        self.details.written_from.as_ref().map(|written| written.revision)
    }

    /// Whether someone has paused this Work itself, and not its set.
    pub fn is_paused_by_hand(&self, now: Timestamp) -> bool {
        self.details.hand_edits.paused || self.pause_request.is_some_and(|pause| pause.holds_at(now))
    }

    /// The status, if it describes the Work's current generation.
    pub fn fresh_status(&self) -> Option<&WorkStatus> {
        self.status.as_ref().filter(|status| status.observed_generation == self.generation)
    }
}

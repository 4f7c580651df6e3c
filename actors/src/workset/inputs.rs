//! What a pass reads from the hub's cache: the set, its members and its Works.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
    rc::Rc,
    sync::Arc,
};

use super::hand_edits::{HandEdits, ImmediateSettings};
use crate::{
    api::{MemberClusterStatus, OnDelete, Pinned, WorkSetSpec, WorkStatus, WorkTemplate, conditions::READY},
    hub_api::{MemberSource, OrphanRequest, ResourceMeta, WorkSource},
    object::identity::digest,
    rules::manifest::{Manifest, Spec},
    rules::suspend::request::{SuspendOptions, SuspendRequest, SuspendSettings},
    rules::values::UsedValues,
};

/// The inputs of one plan. Members and Works are keyed by the member's name.
#[derive(Clone, Copy)]
pub(super) struct Inputs<'a> {
    pub set: &'a WorkSetSource,
    pub members: &'a BTreeMap<String, ObservedMember>,
    pub works: &'a BTreeMap<String, ObservedWork>,
}

/// A digest of the part of a spec that a rollout delivers: everything but the [`ImmediateSettings`].
pub(crate) fn rollout_digest(template: WorkTemplate, pinned: Option<&Pinned>) -> String {
    let staged = WorkTemplate { delivery_paused: false, on_delete: OnDelete::default(), ..template };
    let json = match pinned {
        Some(pinned) => serde_json::to_string(&(staged, pinned)),
        None => serde_json::to_string(&staged),
    };
    digest(&json.unwrap_or_default())
}

/// One generation of a set's spec.
pub(crate) struct SetSpec {
    /// The default value, if `unreadable` is set.
    pub declared: Arc<WorkSetSpec>,
    pub unreadable: bool,
    /// The manifests that the patches are validated against, or why the manifests cannot be read.
    pub(super) manifests: Result<Vec<Arc<Manifest>>, String>,
    /// A cache, keyed by the indices of the overrides.
    variants: RefCell<HashMap<Vec<usize>, TemplateVariant>>,
}

/// The template with some of the overrides, and with one member's values if the set has values.
#[derive(Clone)]
pub(super) struct TemplateVariant {
    /// `None` if the values cannot be filled in.
    pub digest: Option<String>,
    /// Why the patches or the values do not fit the manifests.
    pub error: Option<String>,
    pub values: Option<Arc<UsedValues>>,
}

/// The spec of a member's Work, without its [`ImmediateSettings`].
pub(super) fn template_for(set: &WorkSetSpec, overrides: &[usize], values: Option<&UsedValues>) -> WorkTemplate {
    let mut template = set.template.clone();
    template.patches.extend(overrides.iter().filter_map(|&index| set.overrides[index].change()));
    if let Some(used) = values {
        (template.values, template.values_from) = (Some(used.values.clone()), Vec::new());
    }
    template
}

impl SetSpec {
    pub fn new(spec: Option<WorkSetSpec>, manifests: Result<Vec<Arc<Manifest>>, String>) -> Self {
        let (unreadable, declared) = (spec.is_none(), Arc::new(spec.unwrap_or_default()));
        Self { unreadable, declared, manifests, variants: RefCell::default() }
    }

    /// For a set without values.
    pub(super) fn variant(&self, overrides: &[usize]) -> TemplateVariant {
        let compute = || {
            let template = template_for(&self.declared, overrides, None);
            let patched = (!template.patches.is_empty()).then(|| Spec::new(&template, self.manifests.clone()));
            let error = patched.and_then(|spec| spec.manifests.err());
            TemplateVariant { error, digest: Some(rollout_digest(template, None)), values: None }
        };
        self.variants.borrow_mut().entry(overrides.to_vec()).or_insert_with(compute).clone()
    }

    /// Whether the Work has the [`ImmediateSettings`] that it should have. An unreadable spec asks for no change.
    pub(super) fn settings_match(&self, work: &ObservedWork) -> bool {
        let wanted = ImmediateSettings::new(&self.declared.template, work.details.hand_edits);
        self.unreadable || (wanted.paused == work.paused && wanted.on_delete == work.on_delete)
    }
}

/// A WorkSet as the hub adapter last saw it.
#[derive(Clone)]
pub(crate) struct WorkSetSource {
    pub meta: ResourceMeta,
    pub suspend: SuspendRequest,
    pub spec: Rc<SetSpec>,
    /// The manifests that the patches are validated against are still being fetched.
    pub loading: bool,
}

impl WorkSetSource {
    pub(super) fn suspend_settings(&self) -> SuspendSettings<'_> {
        SuspendSettings { request: self.suspend, options: &self.meta.suspend_options }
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
    pub variant: Option<TemplateVariant>,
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
    /// The [`rollout_digest`] of the Work's spec.
    pub digest: String,
    pub hand_edits: HandEdits,
    /// The Work has the annotation that says which settings are the set's.
    pub has_settings_annotation: bool,
    /// The digest of a spec that has failed, from the Work's annotation.
    pub failed_spec: Option<String>,
    /// The same, for a spec that was Ready before the member was suspended.
    pub passed_spec: Option<String>,
}

#[derive(Default)]
pub(super) struct ObservedWork {
    pub uid: String,
    pub revision: u64,
    pub generation: i64,
    pub deleting: bool,
    /// The Work is being deleted, and keeps an object until another set's rollout reaches the member and takes it over.
    pub awaits_other_set: bool,
    /// A Work with our finalizer may have objects on its member.
    pub has_finalizer: bool,
    pub abandoned: bool,
    /// The Work has the annotation that makes its deletion keep every object.
    pub orphans: bool,
    /// `None` if the suspend annotation is neither true nor false.
    pub suspended: Option<bool>,
    pub suspend_options: SuspendOptions,
    pub paused: bool,
    pub on_delete: OnDelete,
    pub details: WorkDetails,
    pub status: Option<WorkStatus>,
}

impl ObservedWork {
    pub fn of(work: &WorkSource, details: WorkDetails) -> Self {
        let WorkSource { meta, spec, suspend, .. } = work;
        Self {
            uid: meta.uid.to_string(),
            revision: meta.revision,
            generation: meta.generation,
            deleting: meta.deleting,
            awaits_other_set: false,
            has_finalizer: meta.has_finalizer,
            abandoned: meta.abandoned,
            orphans: meta.orphan_request == OrphanRequest::Annotation,
            suspended: suspend.is_requested(),
            suspend_options: meta.suspend_options.clone(),
            paused: spec.paused,
            on_delete: spec.on_delete,
            details,
            status: meta.status(),
        }
    }

    /// The status, if it describes the Work's current generation.
    pub fn fresh_status(&self) -> Option<&WorkStatus> {
        self.status.as_ref().filter(|status| status.observed_generation == self.generation)
    }
}

//! What a pass knows of a set, its members and its Works.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
    rc::Rc,
    sync::Arc,
};

use super::hand_edits::{HandEdits, Settings};
use crate::{
    api::{MemberClusterStatus, OnDelete, WorkSetSpec, WorkStatus, WorkTemplate, conditions::READY},
    hub_api::{MemberSource, OrphanRequest, ResourceMeta, SuspendRequest, WorkSource},
    object::identity::digest,
    rules::manifest::{Manifest, Spec},
};

const MAX_NAME_BYTES: usize = 253;
const HASH_DIGITS: usize = 10;

/// The name of a set's Work for a member. It is a stored format: a set knows its Works by it.
pub(crate) fn work_name(set: &str, member: &str) -> String {
    let readable = format!("{set}-{member}");
    let readable = &readable[..readable.floor_char_boundary(MAX_NAME_BYTES - HASH_DIGITS - 1)];
    format!("{}-{}", readable.trim_end_matches(['-', '.']), &digest(&format!("{set}/{member}"))[..HASH_DIGITS])
}

/// Stands for the part of a spec that waits for its turn in a rollout.
pub(crate) fn staged_digest(template: WorkTemplate) -> String {
    let staged = WorkTemplate { delivery_paused: false, on_delete: OnDelete::default(), ..template };
    digest(&serde_json::to_string(&staged).unwrap_or_default())
}

/// One generation of a set's spec.
pub(crate) struct SetSpec {
    /// The default, if the spec is unreadable.
    pub spec: WorkSetSpec,
    pub unreadable: bool,
    /// What the patches are tried on, or why that cannot be read.
    manifests: Result<Vec<Arc<Manifest>>, String>,
    variants: RefCell<HashMap<Vec<usize>, Variant>>,
}

/// The template with some of the overrides.
#[derive(Clone)]
pub(super) struct Variant {
    pub digest: String,
    /// Why its patches cannot be made.
    pub problem: Option<String>,
}

impl SetSpec {
    pub fn new(spec: Option<WorkSetSpec>, manifests: Result<Vec<Arc<Manifest>>, String>) -> Self {
        Self { unreadable: spec.is_none(), spec: spec.unwrap_or_default(), manifests, variants: RefCell::default() }
    }

    pub(super) fn template(&self, overrides: &[usize]) -> WorkTemplate {
        let mut template = self.spec.template.clone();
        template.patches.extend(overrides.iter().map(|&index| self.spec.overrides[index].change.clone()));
        template
    }

    pub(super) fn variant(&self, overrides: &[usize]) -> Variant {
        let work_out = || {
            let template = self.template(overrides);
            let tried = (!template.patches.is_empty()).then(|| Spec::new(&template, self.manifests.clone()));
            Variant { problem: tried.and_then(|spec| spec.manifests.err()), digest: staged_digest(template) }
        };
        self.variants.borrow_mut().entry(overrides.to_vec()).or_insert_with(work_out).clone()
    }

    /// Whether the Work has the settings that do not wait for their turn.
    pub(super) fn settings_match(&self, work: &WorkFacts) -> bool {
        let wanted = Settings::new(&self.spec.template, work.notes.hand_edits);
        self.unreadable || (wanted.paused, wanted.on_delete) == (work.paused, work.on_delete)
    }
}

#[derive(Clone)]
pub(crate) struct SetFacts {
    pub meta: ResourceMeta,
    pub suspend: SuspendRequest,
    pub blueprint: Rc<SetSpec>,
    /// The manifests that its patches are tried on are still being fetched.
    pub loading: bool,
}

impl SetFacts {
    /// Whether each Work that goes must leave its objects on its member.
    pub(super) fn orphans(&self) -> bool {
        match self.meta.orphan_request {
            OrphanRequest::None => false,
            OrphanRequest::Finalizer => self.meta.deleting,
            OrphanRequest::Annotation => true,
        }
    }
}

#[derive(Default)]
pub(super) struct MemberFacts {
    pub labels: BTreeMap<String, String>,
    pub deleting: bool,
    /// Why it is not Ready.
    pub unreachable: Option<String>,
}

impl MemberFacts {
    pub fn of(member: &MemberSource) -> Self {
        let conditions = member.meta.status::<MemberClusterStatus>().unwrap_or_default().conditions;
        let ready = conditions.into_iter().find(|found| found.type_ == READY);
        let unreachable = ready.filter(|ready| ready.status == "False").map(|ready| ready.message);
        Self { labels: member.labels.clone(), deleting: member.meta.deleting, unreachable }
    }
}

/// What only a set reads from a stored Work.
#[derive(Clone, Default)]
pub(crate) struct WorkNotes {
    /// The [`staged_digest`] of its spec.
    pub digest: String,
    pub hand_edits: HandEdits,
    /// It has the annotation that says which settings are the set's.
    pub lists_settings: bool,
    /// The digest of a spec that has failed, from its annotation.
    pub failed_spec: Option<String>,
}

#[derive(Default)]
pub(super) struct WorkFacts {
    pub uid: String,
    pub revision: u64,
    pub generation: i64,
    pub deleting: bool,
    /// It is being deleted, and has an object that another set will take over when that reaches the member.
    pub awaits_other_set: bool,
    /// It has our finalizer, so it may have objects on its member.
    pub has_finalizer: bool,
    pub abandoned: bool,
    /// It has the annotation that makes its deletion keep every object.
    pub orphans: bool,
    /// None if its annotation is neither true nor false.
    pub suspended: Option<bool>,
    pub paused: bool,
    pub on_delete: OnDelete,
    pub notes: WorkNotes,
    pub status: Option<WorkStatus>,
}

impl WorkFacts {
    pub fn of(work: &WorkSource, notes: WorkNotes) -> Self {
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
            suspended: suspend.wish(),
            paused: spec.paused,
            on_delete: spec.on_delete,
            notes,
            status: meta.status(),
        }
    }

    /// Its status, if that is about its current generation.
    pub fn fresh_status(&self) -> Option<&WorkStatus> {
        self.status.as_ref().filter(|status| status.observed_generation == self.generation)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::identity::is_dns_subdomain;

    #[test]
    fn a_works_name_is_fixed_distinct_and_legal() {
        assert_eq!(work_name("web", "east"), "web-east-dad291b0cb");
        assert_ne!(work_name("a-b", "c"), work_name("a", "b-c"));
        let (set, long) = ("s.".repeat(31) + "s", "m.".repeat(126));
        let names = ["a", "b"].map(|end| work_name(&set, &format!("{long}{end}")));
        assert!(names[0] != names[1] && names.iter().all(|name| is_dns_subdomain(name)), "{names:?}");
    }
}

//! The writes that a plan calls for, one for each Work. It does no I/O.

use std::collections::BTreeMap;

use super::{plan::SetPlan, target::MemberTarget, work_marks::FailedSpec};
use crate::rules::{rollout::Step, suspend::request::SuspendOptions};

/// The writes that one member's Work needs.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct WorkChange {
    pub member: String,
    /// The Work's UID. `None` if the Work is to be created.
    pub uid: Option<String>,
    /// Set or remove the suspend annotation.
    pub suspend: Option<bool>,
    /// Give the Work the set's schedule and exemption.
    pub suspend_options: Option<SuspendOptions>,
    /// Write `deliveryPaused` and `onDelete`, which differ from the set's.
    pub write_settings: bool,
    /// Give the Work this revision. If the Work has the spec that the revision makes, only an annotation changes.
    pub revision: Option<u32>,
    /// Set or remove the abandon annotation.
    pub abandon: Option<bool>,
    /// Add the annotation that makes the Work's deletion keep every object.
    pub orphan: bool,
    /// Add the annotation that lists the set's own settings, to a Work that is paused by hand. Without the annotation
    /// only `managedFields` tells who paused the Work, and a restore from a backup can falsify that.
    pub add_settings_annotation: bool,
    pub failed_spec: Option<FailureChange>,
    pub delete: bool,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) enum FailureChange {
    Set(FailedSpec),
    Remove,
}

impl SetPlan<'_> {
    /// A change for each Work that needs a write. Only a new spec and a deletion wait for the rollout.
    pub fn changes(&self) -> Vec<WorkChange> {
        let steps = BTreeMap::from_iter(self.rollout.start.iter().copied());
        let targets = self.targets.iter().enumerate();
        targets.filter_map(|(index, target)| self.change_for(target, steps.get(&index).copied())).collect()
    }

    fn change_for(&self, target: &MemberTarget<'_>, step: Option<Step>) -> Option<WorkChange> {
        let revision = match step {
            Some(Step::Current) => Some(self.release.revision),
            Some(Step::Earlier(revision)) => Some(revision),
            Some(Step::Remove) => None,
            None => self.revision_that_changes_nothing(target),
        };
        let mut change = WorkChange { revision, delete: step == Some(Step::Remove), ..WorkChange::default() };
        if let Some(work) = target.work {
            let is_going = change.delete || work.deleting;
            change.suspend = self.set.suspend.is_requested().filter(|wanted| work.suspended != Some(*wanted));
            let options = self.set.meta.suspend_options.or_if_invalid(&work.suspend_options);
            change.suspend_options = (options != work.suspend_options).then_some(options);
            change.abandon = if work.abandoned {
                let is_needed_again = target.selected && !work.deleting && !work.details.hand_edits.abandoned;
                is_needed_again.then_some(false)
            } else {
                // Without a MemberCluster nothing can reach the cluster, so the deletion would wait for ever.
                (target.member.is_none() && is_going).then_some(true)
            };
            change.orphan = self.set.orphans() && !work.orphans && is_going;
            change.add_settings_annotation =
                work.details.hand_edits.paused && !work.deleting && !work.details.has_settings_annotation;
            if step.is_none() && !work.deleting && work.details.failed_spec != target.failed_spec {
                change.failed_spec = Some(target.failed_spec.clone().map_or(FailureChange::Remove, FailureChange::Set));
            }
            change.write_settings = !self.set.settings_match(work, self.now);
        } else if step.is_some() {
            // In place of an invalid annotation, a new Work gets what the other Works have.
            let others = || self.targets.iter().filter_map(|other| other.work);
            let is_annotated = self.set.suspend.is_requested();
            change.suspend =
                is_annotated.unwrap_or_else(|| others().any(|other| other.suspended == Some(true))).then_some(true);
            let of_others = others().next().map(|other| other.suspend_options.clone()).unwrap_or_default();
            let options = self.set.meta.suspend_options.or_if_invalid(&of_others);
            change.suspend_options = (options != SuspendOptions::default()).then_some(options);
        }
        if change == WorkChange::default() {
            return None;
        }
        Some(WorkChange { member: target.name.to_owned(), uid: target.work.map(|work| work.uid.clone()), ..change })
    }

    /// The current revision, if the Work has its spec and names another. No gate holds that.
    fn revision_that_changes_nothing(&self, target: &MemberTarget<'_>) -> Option<u32> {
        let is_in_force = !self.release.is_unrecorded && self.rollout.progress.rolled_back.is_none();
        let work = target.work.filter(|_| is_in_force && target.has_current_spec())?;
        Some(self.release.revision).filter(|current| work.revision() != Some(*current))
    }
}

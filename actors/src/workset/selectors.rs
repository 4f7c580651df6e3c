//! Which members a set selects, and which overrides each of them gets.

use std::collections::BTreeMap;

use kube::core::{Selector, SelectorExt};

use super::inputs::{ObservedMember, WorkSetSource};
use crate::api::WorkSetSpec;

/// The parsed selectors of a set.
pub(super) struct Selectors {
    /// The error is a message for the status.
    pub members: Result<Selector, String>,
    /// Those of `rollout.stages`.
    pub stages: Vec<Selector>,
    pub overrides: OverrideSelectors,
    /// A set that is being deleted selects no member.
    set_is_deleting: bool,
}

impl Selectors {
    pub fn parse(set: &WorkSetSource) -> Self {
        let declared = &set.spec.declared;
        let members = if set.spec.unreadable {
            Err("the spec does not fit the schema, is nested too deeply, or has over 40,000 maps; move its manifests to manifestsFrom".to_owned())
        } else {
            Selector::try_from(declared.cluster_selector.clone())
                .map_err(|error| format!("clusterSelector is invalid: {error}"))
        };
        let stages = declared.rollout.iter().flat_map(|rollout| &rollout.stages).map(|stage| {
            Selector::try_from(stage.cluster_selector.clone())
                .map_err(|error| format!("the clusterSelector of the stage {} is invalid: {error}", stage.name))
        });
        let (members, stages) = match stages.collect() {
            Ok(stages) => (members, stages),
            Err(error) => (members.and(Err(error)), Vec::new()),
        };
        Self { members, stages, overrides: OverrideSelectors::parse(declared), set_is_deleting: set.meta.deleting }
    }

    pub fn matches(&self, member: &ObservedMember) -> bool {
        !self.set_is_deleting && self.members.as_ref().is_ok_and(|selector| selector.matches(&member.labels))
    }

    /// Whether the member should have the current spec.
    pub fn selects(&self, member: &ObservedMember) -> bool {
        self.matches(member) && !member.deleting
    }
}

/// The error says which selector is invalid.
pub(super) struct OverrideSelectors(Result<Vec<Selector>, String>);

impl OverrideSelectors {
    pub fn parse(spec: &WorkSetSpec) -> Self {
        let selectors = spec.overrides.iter().enumerate().map(|(index, entry)| {
            Selector::try_from(entry.cluster_selector.clone())
                .map_err(|error| format!("overrides[{index}].clusterSelector is invalid: {error}"))
        });
        Self(selectors.collect())
    }

    /// The indices of the overrides for a member with these labels.
    pub fn matching(&self, labels: &BTreeMap<String, String>) -> Result<Vec<usize>, String> {
        let selectors = self.0.as_ref().map_err(String::clone)?;
        Ok((0..selectors.len()).filter(|index| selectors[*index].matches(labels)).collect())
    }
}

//! Which members a set selects, and which overrides each of them gets.

use kube::core::{Selector, SelectorExt};

use super::inputs::{ObservedMember, WorkSetSource};

/// The parsed selectors of a set.
pub(super) struct Selectors {
    /// The error is a message for the status.
    pub members: Result<Selector, String>,
    overrides: Vec<Result<Selector, String>>,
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
        let overrides = declared.overrides.iter().enumerate().map(|(index, entry)| {
            Selector::try_from(entry.cluster_selector.clone())
                .map_err(|error| format!("overrides[{index}].clusterSelector is invalid: {error}"))
        });
        Self { members, overrides: overrides.collect(), set_is_deleting: set.meta.deleting }
    }

    pub fn matches(&self, member: &ObservedMember) -> bool {
        !self.set_is_deleting && self.members.as_ref().is_ok_and(|selector| selector.matches(&member.labels))
    }

    /// Whether the member should have the current spec.
    pub fn selects(&self, member: &ObservedMember) -> bool {
        self.matches(member) && !member.deleting
    }

    pub fn overrides_for(&self, member: &ObservedMember) -> Vec<usize> {
        let applies =
            |index: &usize| self.overrides[*index].as_ref().is_ok_and(|selector| selector.matches(&member.labels));
        (0..self.overrides.len()).filter(applies).collect()
    }

    pub fn override_error(&self) -> Option<&String> {
        self.overrides.iter().find_map(|selector| selector.as_ref().err())
    }
}

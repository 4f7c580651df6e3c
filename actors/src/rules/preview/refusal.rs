//! Which other object of a change could end the refusal of a dry run.

use std::collections::BTreeSet;

use crate::{object::identity::Identity, rules::prune::contains};

/// The text before and after the name of an object that is missing.
const MISSING: [(&str, &str); 2] = [("\"", "\" not found"), ("with name ", " was found")];
/// The kinds that refuse other objects, each with the text before and after its name.
const REFUSERS: [(&str, (&str, &str)); 3] = [
    ("ResourceQuota", ("exceeded quota: ", ",")),
    ("ValidatingAdmissionPolicy", ("ValidatingAdmissionPolicy '", "'")),
    ("ValidatingAdmissionPolicyBinding", ("with binding '", "'")),
];

/// The objects that a member's refusal names. The text is read once, since it is compared with every other object of a Work.
pub(crate) struct Refusal<'a> {
    text: &'a str,
    missing_names: BTreeSet<&'a str>,
    /// By kind and name.
    refusers: BTreeSet<(&'a str, &'a str)>,
}

impl<'a> Refusal<'a> {
    pub fn read(text: &'a str) -> Self {
        let names_between = |(before, after): (&'static str, &'static str)| {
            text.match_indices(before).filter_map(move |(at, _)| Some(text[at + before.len()..].split_once(after)?.0))
        };
        let refusers_of = |(kind, around)| names_between(around).map(move |name| (kind, name));
        Self {
            text,
            missing_names: MISSING.into_iter().flat_map(names_between).collect(),
            refusers: REFUSERS.into_iter().flat_map(refusers_of).collect(),
        }
    }

    /// Whether `object` may have been refused only because the change of `other` has not been made.
    pub fn may_be_mended_by(&self, object: &Identity, other: &Identity) -> bool {
        let (kind, name) = (other.kind.name(), other.key.name());
        let is_in_reach = other.key.namespace().is_empty() || other.key.namespace() == object.key.namespace();
        if other == object || !is_in_reach {
            return false;
        }
        let is_missing = self.missing_names.contains(name) && self.text.to_lowercase().contains(&kind.to_lowercase());
        is_missing || self.refusers.contains(&(kind, name)) || other.kind.is_crd() && contains(other, object)
    }
}

//! What a preview shows: the fields that change, which refusals count, and one result for members that agree.

pub(crate) mod fields;
pub(crate) mod guesses;
pub(crate) mod refusal;
pub(crate) mod results;
#[cfg(test)]
mod tests;

use super::prune::disposal::{Disposal, DisposalInput, RemovalCause, disposal};
use crate::{
    api::{ManifestPatch, ManifestStatus, OnDelete, PatchOp},
    object::{identity::Identity, metadata::LAST_APPLIED, pointer},
};

/// Whether the patch could put a Secret's value where a preview shows it: in another kind, in a name, or in an annotation
/// that an error quotes. A `test` shows whether a guess is right. The right to preview must not be a right to read payloads.
pub(crate) fn may_expose_secret(patch: &ManifestPatch) -> bool {
    let is_of_type = |field: &str| matches!(field, "kind" | "apiVersion");
    let mut merged = patch.merge.iter().filter_map(|fields| fields.as_object()).flat_map(|fields| fields.keys());
    let mut operations = patch.patch.iter();
    let last_applied = format!("/metadata/annotations/{}", pointer::escape(LAST_APPLIED));
    let has_values = |path: &str| {
        matches!(path.split('/').nth(1), Some("data" | "stringData"))
            || ["", "/metadata", "/metadata/annotations", &last_applied].contains(&path)
    };
    patch.target.kind == "Secret"
        && (merged.any(|field| is_of_type(field))
            || operations.any(|found| {
                found.from.is_some()
                    || found.op == PatchOp::Test && has_values(&found.path)
                    || is_of_type(found.path.trim_start_matches('/'))
            }))
}

/// Whether a Work whose `onDelete` is `work` would delete the object of this entry, as far as the entry shows. An
/// annotation on the member, or another bundle that lists the object, can still keep it.
pub fn would_delete(entry: &ManifestStatus, work: OnDelete) -> bool {
    let input = DisposalInput {
        identity: &Identity::of_entry(entry),
        cause: RemovalCause::ManifestDropped,
        manifest: entry.on_delete,
        live: Default::default(),
        work,
        orphan_all: false,
        protects_data: true,
    };
    disposal(input) == Disposal::Delete
}

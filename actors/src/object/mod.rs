//! Kubernetes objects as data: their names, metadata, fields and sizes, and the errors that an API server gives.

pub(crate) mod api_error;
pub(crate) mod equality;
pub(crate) mod extent;
pub(crate) mod identity;
pub(crate) mod metadata;
pub(crate) mod packed;
pub(crate) mod pod_owners;
pub(crate) mod pointer;
pub(crate) mod secret_size;
pub(crate) mod shared;
pub(crate) mod size;
pub(crate) mod text;

use serde_json::Value;

/// A whole object from the member.
#[derive(Debug, Default)]
pub(crate) struct Live {
    pub object: Value,
    /// The `fieldsV1` of our `managedFields` entries.
    pub our_fields: Option<Value>,
    /// We have written the manifest by a plain create or patch, so some of our fields are in an `Update` entry.
    pub is_rewritten: bool,
    /// The field manager that suspends objects still has a `managedFields` entry.
    pub has_suspender_entry: bool,
    /// That field manager has set a Deployment's present `replicas`.
    pub has_suspender_replicas: bool,
    /// A field manager that we replace, such as Karmada's, has a `managedFields` entry. So we have not taken over its
    /// fields yet, or it has written to the object since.
    pub has_predecessor_entry: bool,
    /// Another writer has set the `hash` annotation, as `kubectl rollout undo` does when it copies back an old one.
    pub has_foreign_hash: bool,
    /// The same, for the `resume` annotation.
    pub has_foreign_resume: bool,
}

/// For `skip_serializing_if`, so that a usual value takes no room.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

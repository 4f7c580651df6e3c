//! Kubernetes objects as data: their names, metadata, fields and sizes, and the errors that an API server gives.

pub(crate) mod api_error;
pub(crate) mod equality;
pub(crate) mod identity;
pub(crate) mod metadata;
pub(crate) mod packed;
pub(crate) mod pod_owners;
pub(crate) mod pointer;
pub(crate) mod size;
pub(crate) mod text;

use serde_json::Value;

/// A whole object from the member.
#[derive(Debug, Default)]
pub(crate) struct Live {
    pub object: Value,
    /// The `fieldsV1` of our `managedFields` entry.
    pub our_fields: Option<Value>,
    /// Our suspending manager still has an entry.
    pub has_suspender_entry: bool,
    /// A predecessor has written to it since we took its fields over, if we ever did.
    pub has_predecessor_entry: bool,
}

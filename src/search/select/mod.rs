//! Label and field selectors, in the syntax of Kubernetes queries.

mod fields;
mod labels;

pub use fields::{FieldFilter, FieldSelector};
pub use labels::LabelSelector;

//! The pages whose Rust blocks are compiled as doctests. `tests/docs.rs` checks that no page is missing.
//!
//! The pages are outside the published crate, and one needs the feature `sandbox`. So this module is compiled only for
//! doctests with that feature, which `cargo test --workspace` turns on.

#[doc = include_str!("../../docs/embedding.md")]
mod embedding {}

#[doc = include_str!("../../docs/sandbox.md")]
mod sandbox {}

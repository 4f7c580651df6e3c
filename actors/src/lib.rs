//! Fleetcast.

pub mod api;
mod rules;
#[cfg(feature = "sandbox")]
pub mod sandbox;

//! The order of a delivery: dependencies, then pre-hooks, waves and post-hooks.

pub(crate) mod cycles;
pub(crate) mod hook;
pub(crate) mod run;
pub(crate) mod steps;

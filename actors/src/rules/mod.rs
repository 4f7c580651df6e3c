//! Pure decisions.
pub(crate) mod health;
pub(crate) mod aggregate;
pub(crate) mod overrides;
pub(crate) mod rollout;
pub(crate) mod trim;

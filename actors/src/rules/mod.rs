//! Pure decisions.
pub(crate) mod health;
pub(crate) mod trim;

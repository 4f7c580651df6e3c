//! Pure decisions: no I/O, no clocks and no actors.

pub(crate) mod aggregate;
pub(crate) mod clean;
pub(crate) mod conventions;
pub(crate) mod desired;
pub(crate) mod drift;
pub(crate) mod health;
pub(crate) mod identity;
pub(crate) mod managers;
pub(crate) mod manifest;
pub(crate) mod marks;
pub(crate) mod meaning;
pub(crate) mod metadata;
pub(crate) mod notices;
pub(crate) mod options;
pub(crate) mod order;
pub(crate) mod overrides;
pub(crate) mod plan;
pub(crate) mod pods;
pub(crate) mod pointer;
pub(crate) mod policy;
pub(crate) mod refusal;
pub(crate) mod removal;
pub(crate) mod rollout;
pub(crate) mod summary;
pub(crate) mod suspend;
pub(crate) mod trim;

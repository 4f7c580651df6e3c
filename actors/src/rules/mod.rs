//! Pure decisions, by topic: no I/O, no clocks and no actors.

pub(crate) mod apply;
pub(crate) mod dialect;
pub(crate) mod drift;
pub(crate) mod expression;
pub(crate) mod fields;
pub(crate) mod health;
pub(crate) mod kind_policy;
pub(crate) mod kind_rules;
pub(crate) mod manifest;
pub(crate) mod marks;
pub(crate) mod order;
pub(crate) mod pause;
pub(crate) mod policy;
pub(crate) mod preview;
pub(crate) mod prune;
pub(crate) mod rollout;
pub(crate) mod sequence;
pub(crate) mod status;
pub(crate) mod suspend;
pub(crate) mod values;
pub(crate) mod verdict;

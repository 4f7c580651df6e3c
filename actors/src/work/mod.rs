//! The Work actor: applies one Work's manifests to its member, suspends and prunes the objects, and reports.
//!
//! A wake-up says only that something changed. The actor runs one pass at a time over the current state, so an edit, a
//! retry and a restart all take the same path. Start reading at [`reconcile`].
//!
//! | To see how a Work | Read |
//! |---|---|
//! | Receives messages | [`actor`] |
//! | Runs one pass | [`reconcile`], which calls [`observe`], [`plan`], [`apply`], [`prune`] and [`status`] |
//! | Waits for other Works | [`dependencies`] |
//! | Goes through its hooks and waves | [`apply`], with [`hook_run`] for which hooks are due, and [`retry`] |
//! | Shares its member's requests with other Works | [`lanes`] |
//! | Is suspended and resumed | [`suspend`] |
//! | Has its status aggregated, trimmed and written | [`status`] |
//! | Tells an informer to keep an object in full | [`retention`] |
//! | Survives a crash | [`record`], and [`runs`] for Jobs and Pods |
//! | Knows that an object is its own | [`ownership`] |
//! | Is pruned or deleted | [`prune`], and [`deletion`] for the finalizer |
//! | Is previewed | [`preview`], which runs the same steps with dry runs |
//! | Talks to its member | [`object_client`], over the trait in [`member_api`] |

mod actor;
mod apply;
mod canaries;
mod context;
mod deletion;
mod dependencies;
mod describe;
mod environment;
mod evaluate;
mod hook_run;
mod interpret;
mod inventory;
mod lanes;
mod member_api;
mod mirroring;
mod object_client;
mod object_state;
mod observe;
mod ownership;
mod plan;
mod preview;
mod prune;
mod reconcile;
mod record;
mod retention;
mod retry;
mod runs;
mod schema;
mod status;
mod stuck_pods;
mod suspend;
#[cfg(test)]
mod tests;

pub(crate) use self::{
    actor::WorkHandle, environment::WorkEnvironment, preview::answer_preview, status::is_reported_settled,
};

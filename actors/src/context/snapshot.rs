//! What a member's actors show of themselves, for `fleetcast actors` and for embedders.

use serde::{Deserialize, Serialize};

use crate::{api::Reason, informer::InformerSnapshot};

/// One Cluster actor and its children, without any object's content.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct MemberSnapshot {
    /// The hub namespace.
    pub namespace: String,
    /// The member's name.
    pub name: String,
    /// `Connecting`, `Connected`, or the reason why it is not.
    pub state: String,
    /// Whether this process runs its Works.
    pub leading: bool,
    /// Its informers, by kind.
    pub informers: Vec<InformerSnapshot>,
    /// Its Work actors, by name.
    pub works: Vec<WorkSnapshot>,
    /// The embedder's own actors, in the order in which they were given.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub actors: Vec<ActorSnapshot>,
    /// The embedder's controllers that run on it, by name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub controllers: Vec<ControllerSnapshot>,
}

/// One [`Controller`](crate::Controller) on one member.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ControllerSnapshot {
    /// The name that it was given.
    pub name: String,
    /// `Running`, `Waiting` for a cache, or `Standby` while this process may not write.
    pub state: String,
    /// The kind whose cache is not synced, or that the member does not serve, and why.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_for: Option<String>,
    /// How many objects it has selected to reconcile.
    pub objects: usize,
    /// How many objects wait to be reconciled, not counting those that wait for a delay to end.
    pub queued: usize,
    /// How many objects are being reconciled.
    pub running: usize,
    /// How many objects failed their last reconcile.
    pub failing: usize,
}

impl ControllerSnapshot {
    pub(crate) fn new(name: &str) -> Self {
        let (name, state) = (name.to_owned(), "Waiting".to_owned());
        Self { name, state, waiting_for: None, objects: 0, queued: 0, running: 0, failing: 0 }
    }
}

/// One actor from [`FleetBuilder::member_actor`](crate::FleetBuilder::member_actor).
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ActorSnapshot {
    /// The name that it was given.
    pub name: String,
    /// `Running`, `Restarting` after a panic, or `Stopped` by itself.
    pub state: String,
    /// How often it has panicked on this member.
    pub panics: u64,
}

/// One Work actor.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct WorkSnapshot {
    /// The Work's name.
    pub name: String,
    /// `Idle`, `Busy`, `Waiting` for a timer, or `Restarting` after a panic.
    pub state: String,
    /// `Running`, `Suspending`, `Suspended` or `Resuming`. JSON leaves it out while it is `Running`.
    #[serde(default = "running", skip_serializing_if = "is_running")]
    pub suspend_state: String,
    /// Whether detail was cut from its last status. JSON leaves it out while it is false.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub status_trimmed: bool,
}

fn running() -> String {
    Reason::Running.to_string()
}

fn is_running(state: &str) -> bool {
    state == Reason::Running.as_str()
}

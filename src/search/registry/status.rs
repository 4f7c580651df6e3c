//! Computes a registry's status, and decides whether to write it.

use std::cmp::Reverse;

use fleetcast_actors::api::{RegistryCluster, RegistryState, ResourceRegistryStatus, conditions};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::plan::{Registry, RegistrySelection};
use crate::messages::{one_line, some_of};

const MAX_LISTED: usize = 500;
const MAX_MESSAGE_BYTES: usize = 300;
const SYNCED: &str = "Synced";
const SYNCING: &str = "Syncing";

/// The status to write, or `None` if the stored status says the same.
///
/// While `warming_up`, members are unsynced only because this manager has just started. A result that an earlier
/// process stored is then kept.
pub fn changed(
    registry: &Registry,
    selection: Result<&RegistrySelection, &String>,
    mut clusters: Vec<RegistryCluster>,
    warming_up: bool,
) -> Option<ResourceRegistryStatus> {
    let stored =
        registry.status.iter().flat_map(|status| &status.conditions).find(|item| item.type_ == conditions::READY);
    if warming_up
        && stored.is_some_and(|item| item.observed_generation == Some(registry.generation) && item.reason != SYNCING)
    {
        return None;
    }
    let (reason, message) = ready_reason_and_message(selection, &clusters);
    let ready_status = if reason == SYNCED { "True" } else { "False" };
    let since = stored.filter(|stored| stored.status == ready_status).map(|stored| stored.last_transition_time.clone());

    let mut status = ResourceRegistryStatus::default();
    status.observed_generation = registry.generation;
    status.conditions.push(Condition {
        type_: conditions::READY.into(),
        status: ready_status.into(),
        reason: reason.into(),
        message,
        observed_generation: Some(registry.generation),
        last_transition_time: since.unwrap_or_else(|| Time(jiff::Timestamp::now())),
    });
    status.summary.clusters = clusters.len() as i32;
    status.summary.synced = clusters.iter().filter(|cluster| cluster.state == RegistryState::Synced).count() as i32;
    clusters.sort_by_key(|cluster| Reverse(cluster.state));
    clusters.truncate(MAX_LISTED);
    clusters.sort_by(|a, b| a.name.cmp(&b.name));
    for cluster in &mut clusters {
        cluster.message = one_line(&cluster.message, MAX_MESSAGE_BYTES);
    }
    status.clusters = clusters;
    Some(status).filter(|status| registry.status.as_ref() != Some(status))
}

fn ready_reason_and_message(
    selection: Result<&RegistrySelection, &String>,
    clusters: &[RegistryCluster],
) -> (&'static str, String) {
    let worst = clusters.iter().map(|cluster| cluster.state).max();
    let names = some_of(&Vec::from_iter(
        clusters.iter().filter(|item| Some(item.state) == worst).map(|item| item.name.clone()),
    ));
    match (selection, worst) {
        (Err(why), _) => ("Invalid", one_line(why, MAX_MESSAGE_BYTES)),
        (Ok(selection), _) if selection.secrets_refused => {
            ("SecretsNotAllowed", "Secrets are left out, since the manager runs without --search-allow-secrets".into())
        }
        (_, None) => ("NoClusters", "clusterSelector matches no MemberCluster in this namespace".into()),
        (_, Some(RegistryState::Synced)) => (SYNCED, "every selected member is synced".into()),
        (_, Some(RegistryState::NotServed)) => ("NotServed", format!("a registered kind is not served by {names}")),
        (_, Some(RegistryState::Syncing)) => (SYNCING, format!("still listing {names}")),
        (_, Some(_)) => ("Stale", format!("cannot watch {names}")),
    }
}

#[cfg(test)]
mod tests {
    use RegistryState::{NotServed, Stale, Synced, Syncing};
    use fleetcast_actors::api::ResourceSelector;

    use super::*;

    fn next(registry: &Registry, states: &[RegistryState], warming_up: bool) -> Option<ResourceRegistryStatus> {
        let cluster =
            |(number, state): (usize, &RegistryState)| RegistryCluster::new(format!("c{number:03}"), *state, "");
        changed(
            registry,
            RegistrySelection::new(registry, false).as_ref(),
            states.iter().enumerate().map(cluster).collect(),
            warming_up,
        )
    }

    fn with_stored_status(states: &[RegistryState]) -> Registry {
        let registry = Registry::of([ResourceSelector::new("v1", "Pod")]);
        let stored = serde_json::to_value(next(&registry, states, false)).unwrap();
        Registry { status: serde_json::from_value(stored).unwrap(), ..registry }
    }

    #[test]
    fn the_worst_member_gives_the_reason_and_a_stored_status_is_not_written_again() {
        for (states, reason) in [
            (&[][..], "NoClusters"),
            (&[Synced, Synced], "Synced"),
            (&[Synced, NotServed], "NotServed"),
            (&[Syncing, NotServed], "Syncing"),
            (&[Syncing, Stale], "Stale"),
        ] {
            let registry = with_stored_status(states);
            assert_eq!(next(&registry, states, false), None);
            assert_eq!(registry.status.unwrap().conditions[0].reason, reason);
        }
    }

    #[test]
    fn a_stored_result_is_kept_while_warming_up_unless_the_spec_has_changed() {
        let registry = with_stored_status(&[Synced]);
        assert_eq!(next(&registry, &[Syncing], true), None);
        assert!(next(&registry, &[Stale], false).is_some());
        assert!(next(&Registry { generation: 2, ..registry }, &[Syncing], true).is_some());
        assert!(next(&with_stored_status(&[Syncing]), &[Stale], true).is_some());
    }

    #[test]
    fn a_truncated_list_keeps_the_unsynced_members() {
        let status = with_stored_status(&[&[Synced; MAX_LISTED][..], &[Stale]].concat()).status.unwrap();
        assert_eq!((status.summary.clusters, status.summary.synced), (501, 500));
        assert_eq!((status.clusters.len(), status.clusters[MAX_LISTED - 1].state), (MAX_LISTED, Stale));
    }
}

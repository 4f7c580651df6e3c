//! The flags of leader election. Every manager uses the same Lease name, in each hub namespace that it serves.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use fleetcast_actors::{ElectionError, Fleet, LeaderElection, NamespaceLeases, api::LEASE_NAME};

use crate::names;

/// Why leader election cannot run.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the durations must rise from --leader-elect-retry-period (at least 100ms) through \
         --leader-elect-renew-deadline to --leader-elect-lease-duration (at most 1h)"
    )]
    Durations,
    #[error(transparent)]
    Library(ElectionError),
}

impl From<ElectionError> for Error {
    fn from(error: ElectionError) -> Self {
        match error {
            ElectionError::Durations => Self::Durations,
            error => Self::Library(error),
        }
    }
}

#[derive(Clone, Copy, Debug, clap::Args)]
#[command(next_help_heading = "Leader election")]
pub struct ElectionArgs {
    /// Write for a hub namespace only while holding its Lease
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set, num_args = 0..=1, default_missing_value = "true")]
    pub leader_elect: bool,
    /// How long others wait for a Lease that is no longer renewed
    #[arg(long = "leader-elect-lease-duration", value_name = "DURATION", default_value = "15s", value_parser = names::duration)]
    lease_duration: Duration,
    /// How long a leader goes on writing after its last renewal
    #[arg(long = "leader-elect-renew-deadline", value_name = "DURATION", default_value = "10s", value_parser = names::duration)]
    renew_deadline: Duration,
    /// How often a Lease is renewed, or looked at
    #[arg(long = "leader-elect-retry-period", value_name = "DURATION", default_value = "2s", value_parser = names::duration)]
    retry_period: Duration,
}

/// Tells which hub namespaces need a leader now.
pub type NamespacesToLead = Arc<dyn Fn() -> BTreeSet<String> + Send + Sync>;

impl ElectionArgs {
    /// `None` if leader election is off.
    pub async fn start(
        self,
        hub: kube::Config,
        fleet: &Fleet,
        namespaces: NamespacesToLead,
    ) -> Result<Option<NamespaceLeases>, Error> {
        if !self.leader_elect {
            return Ok(None);
        }
        let election = LeaderElection::new(hub, LEASE_NAME)
            .lease_duration(self.lease_duration)
            .renew_deadline(self.renew_deadline)
            .retry_period(self.retry_period);
        Ok(Some(election.start_in_namespaces(fleet, move || namespaces()).await?))
    }
}

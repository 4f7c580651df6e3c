//! `--wait`: follows an object until a goal is reached, or clearly will not be.

mod goal;
mod members;
pub mod progress;

use std::pin::pin;
use std::time::Duration;

use fleetcast_actors::api::MemberCluster;
use futures::StreamExt;
use kube::ResourceExt;
use tokio::time::{Instant, sleep, sleep_until};

pub use self::goal::{Goal, joined, left};
use self::goal::{GoalState, GoalStatus};
use self::progress::Progress;
use super::delivery::Delivery;
use super::output;
use super::server::{self, Server};
use super::snapshot::{Scope, Snapshot};
use crate::names;

/// How long a failure must stay unchanged before `--wait` gives up. Many failures end by themselves, such as those
/// caused by a webhook that is starting.
const FAILURE_GRACE_PERIOD: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Failed(String),
    #[error("timed out after {timeout:#}; {last}")]
    TimedOut { timeout: jiff::SignedDuration, last: String },
    #[error(transparent)]
    Server(server::Error),
}

#[derive(clap::Args)]
pub struct WaitArgs {
    /// Show progress until it is done, and fail if it is not
    #[arg(long, value_name = "BOOL", action = clap::ArgAction::Set, num_args = 0..=1, require_equals = true)]
    #[arg(
        default_value_t = false,
        default_missing_value = "true",
        hide_default_value = true,
        hide_possible_values = true
    )]
    wait: bool,
    /// How long --wait waits, such as 90s or 1h30m
    #[arg(long, value_name = "DURATION", default_value = "5m", requires = "wait", value_parser = names::duration)]
    timeout: Duration,
}

impl WaitArgs {
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// Waits until `written` reaches `goal`. A later object with the same name and another UID is ignored.
    pub async fn until(&self, hub: &Server, written: &Delivery, goal: Goal) -> Result<(), Error> {
        let check = |snapshot: Snapshot| {
            let now = snapshot.deliveries.iter().find(|now| now.meta().uid == written.meta().uid);
            goal.check(written, now, &snapshot.kept)
        };
        self.follow(hub, Scope::delivery(written), &written.title(), check).await
    }

    /// Waits until `check` says that the member `written` has reached its goal.
    pub async fn until_member(
        &self,
        hub: &Server,
        written: &MemberCluster,
        check: fn(Option<&MemberCluster>) -> GoalStatus,
    ) -> Result<(), Error> {
        let name = written.name_any();
        let check = |snapshot: Snapshot| check(snapshot.members.iter().find(|now| now.uid() == written.uid()));
        self.follow(hub, Scope::member(&name), &format!("membercluster/{name}"), check).await
    }

    /// Waits until the Works on the members with these names are suspended, or are resumed and ready.
    pub async fn until_members_are(&self, hub: &Server, names: &[String], suspended: bool) -> Result<(), Error> {
        let check = |snapshot: Snapshot| {
            let named: Vec<_> = snapshot.members.iter().filter(|member| names.contains(&member.name_any())).collect();
            members::check(&named, &snapshot.deliveries, suspended)
        };
        let title = match names {
            [name] => format!("membercluster/{name}"),
            _ => output::count(names.len(), "member"),
        };
        self.follow(hub, Scope::members_and_works(), &title, check).await
    }

    async fn follow(
        &self,
        hub: &Server,
        scope: Scope,
        title: &str,
        check: impl Fn(Snapshot) -> GoalStatus,
    ) -> Result<(), Error> {
        if !self.wait {
            return Ok(());
        }
        let mut timeout = pin!(sleep(self.timeout));
        let mut snapshots = pin!(scope.follow(hub));
        let mut progress = Progress::start();
        let mut last = GoalStatus::new(GoalState::Pending, "no answer from the hub");
        let mut unchanged_since = Instant::now();
        loop {
            let goal_status = tokio::select! {
                Some(snapshot) = snapshots.next() => match snapshot {
                    Ok(snapshot) => check(snapshot),
                    Err(error) if error.is_denial() => return Err(Error::Server(error)),
                    Err(error) => GoalStatus::new(GoalState::Pending, &crate::messages::error_chain(&error)),
                },
                () = sleep_until(unchanged_since + FAILURE_GRACE_PERIOD), if last.state == GoalState::Failing => {
                    return Err(Error::Failed(explain(title, &last)));
                }
                () = &mut timeout => {
                    let timeout = self.timeout.try_into().unwrap_or_default();
                    return Err(Error::TimedOut { timeout, last: explain(title, &last) });
                }
            };
            match goal_status.state {
                GoalState::Done => {
                    drop(progress);
                    output::done(&format!("{title} {}", goal_status.headline));
                    return Ok(());
                }
                GoalState::Failed => return Err(Error::Failed(explain(title, &goal_status))),
                GoalState::Pending | GoalState::Failing if goal_status == last => {}
                GoalState::Pending | GoalState::Failing => {
                    progress.show(&format!("{title}: {}", goal_status.headline), &goal_status.details);
                    last = goal_status;
                    unchanged_since = Instant::now();
                }
            }
        }
    }
}

fn explain(title: &str, goal_status: &GoalStatus) -> String {
    progress::block(&format!("{title}: {}", goal_status.headline), &goal_status.details).collect::<Vec<_>>().join("\n")
}

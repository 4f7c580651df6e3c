//! `--wait`: follows an object until a goal is reached, or clearly will not be.

mod goal;
mod members;
pub mod progress;

use std::future::ready;
use std::pin::pin;
use std::time::Duration;

use fleetcast_actors::api::MemberCluster;
use futures::{Stream, StreamExt, stream};
use kube::ResourceExt;
use tokio::time::{Instant, sleep, sleep_until};

pub use self::goal::{Goal, joined, left};
use self::goal::{GoalState, GoalStatus};
use self::progress::Progress;
use super::delivery::Delivery;
use super::liveness::Liveness;
use super::output;
use super::server::{self, Server};
use super::snapshot::{Scope, Snapshot};
use crate::names;

/// How long a failure must stay unchanged before `--wait` gives up. Many failures end by themselves, such as those
/// caused by a webhook that is starting.
const FAILURE_GRACE_PERIOD: Duration = Duration::from_secs(10);

/// A status that was stale when a manager took the Lease must stay as it is for this long, before it counts.
const NEW_MANAGER_GRACE_PERIOD: Duration = Duration::from_secs(5);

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
    /// For a command that has no `--wait`, because it is not done before its goal is reached.
    pub fn always(timeout: Duration) -> Self {
        Self { wait: true, timeout }
    }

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
        let mut goal_statuses = pin!(follow_goal(hub, &scope, check));
        let mut progress = Progress::start();
        let mut last = GoalStatus::new(GoalState::Pending, "no answer from the hub");
        let mut unchanged_since = Instant::now();
        loop {
            let goal_status = tokio::select! {
                Some(goal_status) = goal_statuses.next() => goal_status.map_err(Error::Server)?,
                () = sleep_until(unchanged_since + FAILURE_GRACE_PERIOD), if last.state == GoalState::Failing => {
                    return Err(Error::Failed(explain(title, &last)));
                }
                () = sleep(Duration::from_secs(1)), if last.soak_ends_at.is_some() => {
                    progress.redraw(&last.summary(title), &last.details);
                    continue;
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
                    progress.show(&goal_status.summary(title), &goal_status.details);
                    last = goal_status;
                    unchanged_since = Instant::now();
                }
            }
        }
    }
}

/// The state of the goal after each change. While no manager runs, no status can reach a goal or fail it.
fn follow_goal<'a>(
    hub: &'a Server,
    scope: &'a Scope,
    check: impl Fn(Snapshot) -> GoalStatus + 'a,
) -> impl Stream<Item = Result<GoalStatus, server::Error>> + 'a {
    enum Change {
        Snapshot(Result<Snapshot, server::Error>),
        Liveness(Liveness),
    }
    let polls = stream::once(Liveness::read(hub)).flat_map(|first| {
        first.warn_if_forbidden();
        stream::iter([first]).chain(first.poll(hub))
    });
    let (mut by_status, mut is_gone, mut liveness, mut lapsed_at) = (None, false, None, None);
    let on_change = move |change| {
        match change {
            Change::Snapshot(Ok(snapshot)) => (is_gone, by_status) = (snapshot.is_empty(), Some(check(snapshot))),
            Change::Snapshot(Err(error)) if error.is_denial() => return Some(Err(error)),
            Change::Snapshot(Err(error)) => {
                by_status = None;
                return Some(Ok(GoalStatus::new(GoalState::Pending, &crate::messages::error_chain(&error))));
            }
            Change::Liveness(now) => liveness = Some(now),
        }
        let by_status = by_status.clone()?;
        if is_gone || by_status.state == GoalState::Failed {
            return Some(Ok(by_status));
        }
        if let Some(problem) = liveness?.problem(&hub.namespace) {
            // A status that is not done cannot mislead, so the goal need not wait for the new manager later.
            let may_mislead = liveness == Some(Liveness::Lapsed) && by_status.state == GoalState::Done;
            lapsed_at = may_mislead.then(Instant::now);
            return Some(Ok(GoalStatus { state: GoalState::Pending, headline: problem, ..by_status }));
        }
        if lapsed_at.is_some_and(|time| time.elapsed() < NEW_MANAGER_GRACE_PERIOD) {
            return Some(Ok(GoalStatus::new(GoalState::Pending, "a manager has started, and is checking the status")));
        }
        Some(Ok(by_status))
    };
    stream::select(scope.follow(hub).map(Change::Snapshot), polls.map(Change::Liveness))
        .map(on_change)
        .filter_map(ready)
}

fn explain(title: &str, goal_status: &GoalStatus) -> String {
    progress::block(&goal_status.summary(title), &goal_status.details).collect::<Vec<_>>().join("\n")
}

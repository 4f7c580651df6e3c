//! `--wait`: follows an object until a goal is reached, or clearly will not be.

pub mod progress;
mod verdict;

use std::pin::pin;
use std::time::Duration;

use fleetcast_actors::api::MemberCluster;
use futures::StreamExt;
use kube::ResourceExt;
use tokio::time::{Instant, sleep, sleep_until};

use self::progress::Progress;
pub use self::verdict::{Goal, joined, left};
use self::verdict::{Stage, Verdict};
use super::delivery::Delivery;
use super::output;
use super::server::{self, Server};
use super::snapshot::{Scope, Snapshot};
use crate::names;

/// How long a failure must stand unchanged before it counts. Many pass by themselves, as when a webhook is starting.
const FAILURE_PATIENCE: Duration = Duration::from_secs(10);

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

    /// Follows `written` to `goal`. A later object of the same name does not count as it.
    pub async fn until(&self, hub: &Server, written: &Delivery, goal: Goal) -> Result<(), Error> {
        let judge = |snapshot: Snapshot| {
            let now = snapshot.deliveries.iter().find(|now| now.meta().uid == written.meta().uid);
            goal.judge(written, now, &snapshot.kept)
        };
        self.follow(hub, Scope::delivery(written), &written.title(), judge).await
    }

    /// Follows `written` until `judge` is content with what has become of it.
    pub async fn until_member(
        &self,
        hub: &Server,
        written: &MemberCluster,
        judge: fn(Option<&MemberCluster>) -> Verdict,
    ) -> Result<(), Error> {
        let name = written.name_any();
        let judge = |snapshot: Snapshot| judge(snapshot.members.iter().find(|now| now.uid() == written.uid()));
        self.follow(hub, Scope::member(&name), &format!("membercluster/{name}"), judge).await
    }

    async fn follow(
        &self,
        hub: &Server,
        scope: Scope,
        title: &str,
        judge: impl Fn(Snapshot) -> Verdict,
    ) -> Result<(), Error> {
        if !self.wait {
            return Ok(());
        }
        let mut timeout = pin!(sleep(self.timeout));
        let mut snapshots = pin!(scope.follow(hub));
        let mut progress = Progress::start();
        let (mut last, mut since) = (Verdict::new(Stage::Pending, "no answer from the hub"), Instant::now());
        loop {
            let verdict = tokio::select! {
                Some(snapshot) = snapshots.next() => match snapshot {
                    Ok(snapshot) => judge(snapshot),
                    Err(error) if error.is_denial() => return Err(Error::Server(error)),
                    Err(error) => Verdict::new(Stage::Pending, &crate::messages::causes(&error)),
                },
                () = sleep_until(since + FAILURE_PATIENCE), if last.stage == Stage::Failing => {
                    return Err(Error::Failed(explain(title, &last)));
                }
                () = &mut timeout => {
                    return Err(Error::TimedOut { timeout: self.timeout.try_into().unwrap_or_default(), last: explain(title, &last) });
                }
            };
            match verdict.stage {
                Stage::Done => {
                    drop(progress);
                    output::done(&format!("{title} {}", verdict.headline));
                    return Ok(());
                }
                Stage::Failed => return Err(Error::Failed(explain(title, &verdict))),
                Stage::Pending | Stage::Failing if verdict == last => {}
                Stage::Pending | Stage::Failing => {
                    progress.show(&format!("{title}: {}", verdict.headline), &verdict.details);
                    (last, since) = (verdict, Instant::now());
                }
            }
        }
    }
}

fn explain(title: &str, verdict: &Verdict) -> String {
    progress::block(&format!("{title}: {}", verdict.headline), &verdict.details).collect::<Vec<_>>().join("\n")
}

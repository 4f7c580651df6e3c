//! `fleetcast approve`.

use fleetcast_actors::api::annotations::APPROVED;
use fleetcast_actors::api::conditions::ROLLED_OUT;
use fleetcast_actors::api::{Reason, StageState, WorkSet};
use fleetcast_actors::internal::Approval;
use kube::ResourceExt;
use serde_json::json;

use super::delivery::{self, Delivery, MAX_ATTEMPTS, Name};
use super::server::Server;
use super::wait::{Goal, WaitArgs};
use super::{Outcome, output::Report};
use crate::connection::ConnectionArgs;
use crate::messages::some_of;
use crate::names;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("its spec has no revision yet; `fleetcast status` says what it waits for")]
    NoRevision,
    #[error("revision {asked} is not the current one, which is {current}; see `fleetcast history`")]
    OtherRevision { asked: u32, current: u32 },
    #[error("revision {0} was rolled back; edit the set, or run `fleetcast retry`")]
    RolledBack(u32),
    #[error("the rollout has changed meanwhile; see `fleetcast status`, and try again")]
    Changed,
    #[error("none of its stages has `approval: true`")]
    NoApprovals,
    #[error("it has no stage {asked:?} that needs an approval; it has {stages}")]
    NoSuchStage { asked: String, stages: String },
    #[error("no stage is waiting for an approval now; to approve one in advance, name it: {0}")]
    NoneWaiting(String),
}

#[derive(clap::Args)]
pub struct ApproveArgs {
    /// A WorkSet: NAME or workset/NAME
    name: Name,
    #[command(flatten)]
    request: ApprovalRequest,
    #[command(flatten)]
    wait: WaitArgs,
    #[command(flatten)]
    connection: ConnectionArgs,
}

#[derive(clap::Args)]
pub struct ApprovalRequest {
    /// The stage, which the revision need not have reached yet [default: the one that is waiting]
    #[arg(value_parser = names::label)]
    pub stage: Option<String>,
    /// Fail unless this is the current revision, so that a newer one is not approved unseen
    #[arg(long, value_name = "N")]
    pub revision: Option<u32>,
}

pub async fn run(args: ApproveArgs) -> Outcome {
    let hub = Server::new(args.connection.config()?).await?;
    let (set, report) = send(&hub, &args.name, &args.request).await?;
    report.print();
    Ok(args.wait.until(&hub, &set, Goal::Delivered).await?)
}

pub async fn send(hub: &Server, name: &Name, request: &ApprovalRequest) -> Outcome<(Delivery, Report)> {
    let (mut attempts, mut first) = (1, None);
    let (set, approval) = loop {
        let set = name.find_set(hub).await?;
        let approval = request.approval(&set)?;
        let asked = first.get_or_insert_with(|| approval.clone());
        if *asked != approval {
            return Err(Error::Changed.into());
        }
        // Someone else may be approving another stage.
        let annotations = json!({APPROVED: annotation_with(&set, &approval)});
        let patch = json!({"metadata": {"resourceVersion": set.resource_version(), "annotations": annotations}});
        match Delivery::from(set).merge(hub, patch).await {
            Err(delivery::Error::Server(error)) if error.code() == Some(409) && attempts < MAX_ATTEMPTS => {
                attempts += 1;
            }
            written => break (written?, approval),
        }
    };
    let line = format!("{} revision {} approved for the stage {}", set.title(), approval.revision, approval.stage);
    Ok((set, Report { line, hint: None }))
}

impl ApprovalRequest {
    pub fn approval(&self, set: &WorkSet) -> Result<Approval, Error> {
        let stages = set.spec.rollout.iter().flat_map(|rollout| &rollout.stages);
        let gated = Vec::from_iter(stages.filter(|stage| stage.approval).map(|stage| stage.name.clone()));
        if gated.is_empty() {
            return Err(Error::NoApprovals);
        }
        let status = set.status.as_ref().filter(|status| Some(status.observed_generation) == set.metadata.generation);
        let (status, current) = status.zip(status.and_then(|status| status.revision)).ok_or(Error::NoRevision)?;
        if let Some(asked) = self.revision.filter(|asked| *asked != current) {
            return Err(Error::OtherRevision { asked, current });
        }
        if status.condition(ROLLED_OUT).and_then(Reason::of) == Some(Reason::RolledBack) {
            return Err(Error::RolledBack(current));
        }
        let waiting = status.stages.iter().find(|stage| stage.state == StageState::AwaitingApproval);
        match self.stage.clone().or(waiting.map(|stage| stage.name.clone())) {
            Some(stage) if gated.contains(&stage) => Ok(Approval { revision: current, stage }),
            Some(asked) => Err(Error::NoSuchStage { asked, stages: some_of(&gated) }),
            None => Err(Error::NoneWaiting(some_of(&gated))),
        }
    }
}

/// The annotation with `approval`, and with the approvals of the same revision that no stage has used yet.
fn annotation_with(set: &WorkSet, approval: &Approval) -> String {
    let stages = set.status.iter().flat_map(|status| &status.stages);
    let not_begun = stages.filter(|stage| matches!(stage.state, StageState::Waiting | StageState::AwaitingApproval));
    let is_unused = |other: &Approval| {
        other.revision == approval.revision
            && other != approval
            && not_begun.clone().any(|stage| stage.name == other.stage)
    };
    let stored = set.annotations().get(APPROVED).into_iter().flat_map(|text| Approval::read_all(text)).flatten();
    Vec::from_iter(stored.filter(is_unused).chain([approval.clone()]).map(|entry| entry.to_string())).join(",")
}

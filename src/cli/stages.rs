//! Where a WorkSet's rollout stands, in words for `status` and `--wait`.

use fleetcast_actors::api::{StageState, StageStatus, WorkSet};
use fleetcast_actors::internal::Approval;
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

/// The first stage that has not passed the current revision, while that revision is on its way.
pub fn present_stage(set: &WorkSet) -> Option<&StageStatus> {
    let status = set.status.as_ref().filter(|status| status.revision != status.stable_revision)?;
    let has_stages =
        set.spec.rollout.as_ref().is_some_and(|rollout| !rollout.stages.is_empty()) || status.stages.len() > 1;
    status.stages.iter().find(|stage| stage.state != StageState::Passed).filter(|_| has_stages)
}

/// The command that approves the stage, if the stage is waiting for that.
pub fn approve_command(set: &WorkSet, stage: &StageStatus) -> Option<String> {
    let revision = set.status.as_ref()?.revision.filter(|_| stage.state == StageState::AwaitingApproval)?;
    Some(Approval { revision, stage: stage.name.clone() }.command(&set.namespace()?, &set.name_any()))
}

pub fn soak_end(stage: &StageStatus) -> Option<Timestamp> {
    stage.soak_ends_at.as_ref().map(|end| end.0)
}

/// Such as `9m 30s of soak left`.
pub fn soak_left(end: Timestamp) -> String {
    let seconds = (end.as_second() - Timestamp::now().as_second()).max(0);
    format!("{:#} of soak left", SignedDuration::from_secs(seconds))
}

//! What a status means, in one word. The metrics, the command line, rollouts and Events all ask here.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::api::ObjectMeta;

use super::{
    Reason, Work, WorkSet, WorkSetStatus, WorkStatus,
    conditions::{APPLIED, READY, ROLLED_OUT},
};

/// How a Work or a WorkSet is doing. It is derived from the conditions, and is not stored.
///
/// Where several phases apply, the first in this list wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Phase {
    /// The resource is being deleted.
    Deleting,
    /// Something cannot be applied or has failed, and probably needs someone's help.
    Failing,
    /// A change is not delivered, because delivery is paused.
    Paused,
    /// An object differs from its manifest, and is not repaired.
    Drifted,
    /// A member or an object cannot be read, or the status has a reason that this release does not know.
    Unknown,
    /// The current spec is on its way, or has no status yet.
    Progressing,
    /// Everything is applied, and the workloads are asked to stop.
    Suspended,
    /// Everything is applied and healthy.
    Ready,
}

impl Phase {
    /// Every phase, in order of precedence.
    pub(crate) const ALL: [Self; 8] = [
        Self::Deleting,
        Self::Failing,
        Self::Paused,
        Self::Drifted,
        Self::Unknown,
        Self::Progressing,
        Self::Suspended,
        Self::Ready,
    ];

    /// The phase of a Work whose status has these conditions.
    pub(crate) fn of_work(conditions: &[Condition]) -> Self {
        Self::worst_of(conditions, [APPLIED, READY])
    }

    /// What one `Applied`, `Ready` or `RolledOut` condition says by itself.
    pub(crate) fn of_condition(condition: &Condition) -> Self {
        if condition.status == "True" {
            return Self::Ready;
        }
        // A reason of a later release may be a wait or a failure. `Unknown` neither passes a gate nor gives up.
        Reason::of(condition).map_or(Self::Unknown, Self::of_unmet_condition)
    }

    fn worst_of<const N: usize>(conditions: &[Condition], types: [&str; N]) -> Self {
        let phases = types.map(|type_| {
            let condition = conditions.iter().find(|condition| condition.type_ == type_);
            condition.map_or(Self::Progressing, Self::of_condition)
        });
        Self::ALL.into_iter().find(|phase| phases.contains(phase)).unwrap_or(Self::Unknown)
    }

    /// The match has no wildcard, so that a new reason does not compile until it has a phase.
    fn of_unmet_condition(reason: Reason) -> Self {
        match reason {
            Reason::Deleting => Self::Deleting,
            Reason::ApplyFailed
            | Reason::Conflict
            | Reason::ManifestsUnreadable
            | Reason::TooLarge
            | Reason::IntentNotRecorded
            | Reason::DependencyCycle
            | Reason::Failed
            | Reason::Halted
            | Reason::RolledBack
            | Reason::Blocked
            | Reason::InvalidSpec
            | Reason::NoMembers => Self::Failing,
            Reason::DeliveryPaused | Reason::Paused => Self::Paused,
            Reason::Drifted => Self::Drifted,
            Reason::MemberUnreachable | Reason::MemberNotFound | Reason::HealthUnknown | Reason::Unreachable => {
                Self::Unknown
            }
            Reason::Pending
            | Reason::Waiting
            | Reason::Pruning
            | Reason::Missing
            | Reason::Progressing
            | Reason::AwaitingApproval
            | Reason::Soaking
            | Reason::MemberLeaving
            | Reason::MemberMissing => Self::Progressing,
            Reason::Suspended => Self::Suspended,
            // These are the reasons of a true condition, of another type of condition, or of a MemberCluster.
            Reason::Applied
            | Reason::Ready
            | Reason::Complete
            | Reason::Running
            | Reason::Suspending
            | Reason::Resuming
            | Reason::Differs
            | Reason::Contested
            | Reason::Oversized
            | Reason::NoRecord
            | Reason::NotRecognized
            | Reason::InvalidValue
            | Reason::NotConfirmed
            | Reason::Connected
            | Reason::Unauthorized
            | Reason::BadCredentials
            | Reason::ClusterIDMismatch
            | Reason::WorksRemain => Self::Unknown,
        }
    }

    /// The phase of a resource. `current` is the phase of its status, if that describes the current generation.
    pub(crate) fn of_resource(is_deleting: bool, current: Option<Self>) -> Self {
        if is_deleting { Self::Deleting } else { current.unwrap_or(Self::Progressing) }
    }
}

impl WorkStatus {
    /// What this status says about the generation that it describes. [`Work::phase`] also checks that generation.
    pub fn phase(&self) -> Phase {
        Phase::of_work(&self.conditions)
    }
}

impl WorkSetStatus {
    /// What this status says about the generation that it describes. [`WorkSet::phase`] also checks that generation.
    pub fn phase(&self) -> Phase {
        Phase::worst_of(&self.conditions, [APPLIED, READY, ROLLED_OUT])
    }
}

impl Work {
    /// How the Work is doing. The status of an earlier generation counts as no status.
    pub fn phase(&self) -> Phase {
        let current = self.status.as_ref().filter(|status| is_current(&self.metadata, status.observed_generation));
        Phase::of_resource(self.metadata.deletion_timestamp.is_some(), current.map(WorkStatus::phase))
    }
}

impl WorkSet {
    /// How the WorkSet is doing. The status of an earlier generation counts as no status.
    pub fn phase(&self) -> Phase {
        let current = self.status.as_ref().filter(|status| is_current(&self.metadata, status.observed_generation));
        Phase::of_resource(self.metadata.deletion_timestamp.is_some(), current.map(WorkSetStatus::phase))
    }
}

fn is_current(metadata: &ObjectMeta, observed_generation: i64) -> bool {
    metadata.generation == Some(observed_generation)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::*;
    use crate::api::{WorkSetSpec, WorkSpec};

    /// `Applied`, `Ready` and `RolledOut`, in that order, from words such as `True/Applied False/Missing`.
    fn conditions(words: &str) -> Vec<Condition> {
        let condition = |(type_, word): (&str, &str)| {
            let (status, reason) = word.split_once('/').unwrap();
            Condition {
                type_: type_.into(),
                status: status.into(),
                reason: reason.into(),
                message: String::new(),
                observed_generation: Some(1),
                last_transition_time: Time(jiff::Timestamp::UNIX_EPOCH),
            }
        };
        [APPLIED, READY, ROLLED_OUT].into_iter().zip(words.split_whitespace()).map(condition).collect()
    }

    fn work_status(words: &str) -> WorkStatus {
        WorkStatus { observed_generation: 1, conditions: conditions(words), ..WorkStatus::default() }
    }

    fn set_status(words: &str) -> WorkSetStatus {
        WorkSetStatus { observed_generation: 1, conditions: conditions(words), ..WorkSetStatus::default() }
    }

    #[test]
    fn a_work_has_the_phase_of_its_worst_condition() {
        let cases = [
            ("True/Applied True/Ready", Phase::Ready),
            ("True/Applied False/Suspended", Phase::Suspended),
            ("", Phase::Progressing),
            ("True/Applied", Phase::Progressing),
            ("True/Applied False/Progressing", Phase::Progressing),
            ("False/Pending False/Missing", Phase::Progressing),
            ("False/Pending False/Suspended", Phase::Progressing),
            ("False/Pruning True/Ready", Phase::Progressing),
            ("True/Applied Unknown/HealthUnknown", Phase::Unknown),
            ("Unknown/MemberUnreachable Unknown/MemberUnreachable", Phase::Unknown),
            ("Unknown/MemberNotFound Unknown/MemberNotFound", Phase::Unknown),
            ("False/Drifted True/Ready", Phase::Drifted),
            ("False/Drifted False/Missing", Phase::Drifted),
            ("False/DeliveryPaused False/Missing", Phase::Paused),
            ("True/Applied False/Failed", Phase::Failing),
            ("False/Pruning False/Failed", Phase::Failing),
            ("False/Drifted False/Failed", Phase::Failing),
            ("False/DeliveryPaused False/Failed", Phase::Failing),
            ("False/ApplyFailed False/Suspended", Phase::Failing),
            ("False/Conflict False/Missing", Phase::Failing),
            ("False/TooLarge False/TooLarge", Phase::Failing),
            ("False/ManifestsUnreadable False/ManifestsUnreadable", Phase::Failing),
            ("False/IntentNotRecorded False/IntentNotRecorded", Phase::Failing),
            ("False/Deleting Unknown/MemberUnreachable", Phase::Deleting),
        ];
        for (words, expected) in cases {
            assert_eq!(work_status(words).phase(), expected, "{words}");
        }
    }

    #[test]
    fn a_set_has_the_phase_of_its_worst_condition() {
        let cases = [
            ("True/Applied True/Ready True/Complete", Phase::Ready),
            ("True/Applied False/Suspended True/Complete", Phase::Suspended),
            ("True/Applied True/Ready", Phase::Progressing),
            ("False/Pending False/Progressing False/Progressing", Phase::Progressing),
            ("True/Applied True/Ready False/MemberLeaving", Phase::Progressing),
            ("True/Applied True/Ready False/MemberMissing", Phase::Progressing),
            ("Unknown/Unreachable Unknown/Unreachable False/Unreachable", Phase::Unknown),
            ("False/Drifted True/Ready True/Complete", Phase::Drifted),
            ("False/Pending False/Progressing False/Paused", Phase::Paused),
            ("False/Pending False/Failed False/Halted", Phase::Failing),
            ("True/Applied True/Ready False/Blocked", Phase::Failing),
            ("False/InvalidSpec False/InvalidSpec False/InvalidSpec", Phase::Failing),
            ("False/NoMembers False/NoMembers False/NoMembers", Phase::Failing),
            ("False/Deleting False/Deleting False/Deleting", Phase::Deleting),
        ];
        for (words, expected) in cases {
            assert_eq!(set_status(words).phase(), expected, "{words}");
        }
    }

    #[test]
    fn a_reason_of_a_later_release_is_unknown_and_hides_no_failure() {
        assert_eq!(work_status("False/Novel True/Ready").phase(), Phase::Unknown);
        assert_eq!(work_status("True/Applied False/Novel").phase(), Phase::Unknown);
        assert_eq!(work_status("False/Novel False/Failed").phase(), Phase::Failing);
        assert_eq!(work_status("True/Novel True/Ready").phase(), Phase::Ready);
    }

    #[test]
    fn a_deletion_or_a_newer_generation_overrides_the_status() {
        let mut work = Work::new("web", WorkSpec::default());
        work.status = Some(work_status("True/Applied True/Ready"));
        let mut set = WorkSet::new("web", WorkSetSpec::default());
        set.status = Some(set_status("True/Applied True/Ready True/Complete"));
        let deleted = Some(Time(jiff::Timestamp::UNIX_EPOCH));
        let cases = [(1, None, Phase::Ready), (2, None, Phase::Progressing), (1, deleted, Phase::Deleting)];
        for (generation, deletion_timestamp, expected) in cases {
            work.metadata = ObjectMeta { generation: Some(generation), deletion_timestamp, ..ObjectMeta::default() };
            set.metadata = work.metadata.clone();
            assert_eq!([work.phase(), set.phase()], [expected; 2]);
        }
    }
}

//! The reasons of the conditions in a status.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

/// Why a condition has its status. A variant's name is the text in the condition's `reason`.
///
/// [`Phase`](super::Phase) says what the reasons of a status mean together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::EnumString, strum::IntoStaticStr)]
#[cfg_attr(test, derive(strum::VariantArray))]
#[non_exhaustive]
pub enum Reason {
    /// Every manifest is on the member as declared.
    Applied,
    /// The member refused a manifest, or the manifest is not valid.
    ApplyFailed,
    /// An object exists and belongs to someone else. On a KindPolicy: another policy is in use for the kind.
    Conflict,
    /// A manifest waits for its CRD, or for its old object to finish terminating.
    Pending,
    /// A change waits for a dependency, a hook or an earlier wave.
    Waiting,
    /// The Work depends on itself through `dependsOn`, so no change is delivered.
    DependencyCycle,
    /// A change is not delivered, because `deliveryPaused` is set.
    DeliveryPaused,
    /// Someone changed or deleted an object, and that is not corrected.
    Drifted,
    /// Every manifest is applied, and objects that are no longer listed have yet to go.
    Pruning,
    /// The manifests cannot be read, so nothing is applied or pruned.
    ManifestsUnreadable,
    /// The Work has no room for a status entry for each manifest, so nothing is applied or pruned.
    TooLarge,
    /// The hub refused the finalizer or the record, so nothing is applied or pruned.
    IntentNotRecorded,
    /// The resource is being deleted.
    Deleting,
    /// The member does not answer.
    MemberUnreachable,
    /// There is no MemberCluster of that name.
    MemberNotFound,

    /// Every object is healthy.
    Ready,
    /// An object will not become healthy without help. On a WorkSet: a member has failed or is blocked.
    Failed,
    /// An object is not on the member.
    Missing,
    /// An object is on its way to being healthy.
    Progressing,
    /// An object cannot be watched, or its rules do not know its health.
    HealthUnknown,

    /// No suspension is asked for, and none is left to undo.
    Running,
    /// A suspension is asked for, and some workload has yet to stop.
    Suspending,
    /// The workloads have stopped. On `Ready`: they are asked to stop.
    Suspended,
    /// A suspension has been lifted, and some workload has yet to be restored.
    Resuming,

    /// An object differs from its manifest.
    Differs,
    /// Another writer keeps changing an object, so repairs are backed off.
    Contested,
    /// The whole status would not fit in the object.
    Oversized,
    /// An object has the Work's mark, and is not in the Work's record.
    NoRecord,
    /// An annotation looks like Fleetcast's and is not.
    NotRecognized,
    /// An annotation's value cannot be read.
    InvalidValue,
    /// An object of a suspended Work has not been seen to stop.
    NotConfirmed,

    /// Every selected member is done with a WorkSet's current spec.
    Complete,
    /// The current spec has failed on a member, so the rollout changes no other member.
    Halted,
    /// The current revision has failed on a member, so the updated members return to the stable revision.
    RolledBack,
    /// A stage of a rollout needs an approval.
    AwaitingApproval,
    /// The members of a stage must stay Ready for a while before the stage passes.
    Soaking,
    /// A WorkSet cannot write the Work of a member, or a stage has no member.
    Blocked,
    /// A WorkSet's change is not delivered, because the template or one of the Works is paused.
    Paused,
    /// A selected MemberCluster is being deleted, and waits for its Work.
    MemberLeaving,
    /// A WorkSet keeps a Work for a MemberCluster that does not exist.
    MemberMissing,
    /// A WorkSet selects no member.
    NoMembers,
    /// A WorkSet's spec cannot be read, or its selector is invalid. On a KindPolicy: a part of it is invalid.
    InvalidSpec,

    /// The member's API server answers.
    Connected,
    /// The member's API server does not answer. On a WorkSet: the set waits only for such members.
    Unreachable,
    /// The member refuses the credentials.
    Unauthorized,
    /// The member's kubeconfig is missing, unusable or not allowed.
    BadCredentials,
    /// The cluster is not the one that `spec.clusterID` names, or its id cannot be read.
    ClusterIDMismatch,
    /// The MemberCluster is being deleted, and Works still use it.
    WorksRemain,
}

impl Reason {
    /// `None` if the reason is one of a later release, or of another program.
    pub fn of(condition: &Condition) -> Option<Self> {
        condition.reason.parse().ok()
    }

    /// The text in a condition's `reason`.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[cfg(test)]
mod tests {
    use strum::VariantArray;

    use super::*;

    #[test]
    fn every_reason_is_explained_in_the_docs() {
        let read = |page| std::fs::read_to_string(format!("{}/../docs/{page}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let docs = ["reference.md", "worksets.md", "releases.md", "troubleshooting.md"].map(read).concat();
        let is_missing = |reason: &&Reason| !docs.contains(&format!("`{reason}`"));
        let missing: Vec<&Reason> = Reason::VARIANTS.iter().filter(is_missing).collect();
        assert!(missing.is_empty(), "{missing:?}");
    }
}

//! Why an object is not removed yet. Each reason names what it waits for, and goes into the object's status entry.

use std::fmt;

use crate::object::identity::Identity;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    Unrecorded,
    /// The object cannot be read from the member, or the member has refused to remove it. This is the member's message.
    Member(String),
    Terminating {
        finalizers: Vec<String>,
    },
    Work(WorkHold),
    /// The text says for what the whole Work waits.
    Gate(String),
    /// This dropped object of a later wave has not gone yet.
    LaterWave(Identity),
    /// This delete hook is in the waiting Namespace, or is an instance of the waiting CRD.
    DeleteHook(Identity),
    /// The named Work lists the object, but has not recorded it yet.
    NextWork(String),
    /// The named WorkSet lists the object, but the set's Work for this member does not list it yet.
    NextSet(String),
    /// The named Work or WorkSet may list the object.
    UnreadableBundle(String),
    Unapplied(Identity),
    OldPodsOf(Identity),
    /// This other dropped object may need the waiting object.
    Dependent(Identity),
    /// This Namespace or CRD must be marked as kept first. Otherwise its deletion would also delete the waiting object.
    Container(Identity),
    /// A Work has an object in the waiting Namespace, or an instance of the waiting CRD.
    Contents {
        work: String,
        object: Identity,
    },
    ListedWorkload(Identity),
    /// This suspended workload will resume with an earlier Pod template, which requires the object.
    Resumption(Identity),
    /// The named Pod requires the object.
    Pod(String),
    /// The workload has been deleted, but its Pod with this name still exists.
    OwnPod(String),
    /// The Pods cannot be listed. This is the member's message.
    PodsUnknown(String),
}

/// Why a Work removes none of its objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WorkHold {
    ManifestsUnusable,
    ManifestNamesNoObject,
    /// A manifest has the object's name, and a kind that is not served.
    KindMisspelt,
    Paused,
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unrecorded => f.write_str("it has this Work's mark, but the Work has no record of it, so it is kept"),
            Self::Member(message) => f.write_str(message),
            Self::Terminating { finalizers } if finalizers.is_empty() => f.write_str("it is terminating"),
            Self::Terminating { finalizers } => write!(f, "it is held by the finalizers {}", finalizers.join(", ")),
            Self::Work(hold) => f.write_str(match hold {
                WorkHold::ManifestsUnusable => "it is kept until the Work's manifests can be used",
                WorkHold::ManifestNamesNoObject => {
                    "it is kept while a manifest names no object, since that may be its own"
                }
                WorkHold::KindMisspelt => "it is kept while a manifest of the same name has a kind that is not served",
                WorkHold::Paused => "it is kept while delivery is paused",
            }),
            Self::Gate(awaited) => write!(f, "it is kept, since the Work is {awaited}"),
            Self::LaterWave(object) => write!(f, "it goes after {object}, which is in a later wave"),
            Self::DeleteHook(hook) => write!(f, "it is kept for the delete hook {hook}"),
            Self::NextWork(work) => write!(f, "it will be handed over once the Work {work} has recorded it"),
            Self::NextSet(set) => write!(f, "it will be handed over when the WorkSet {set} reaches this member"),
            Self::UnreadableBundle(bundle) => {
                write!(f, "it is kept until the manifests of the {bundle} can be read, since they may list it")
            }
            Self::Unapplied(object) => write!(f, "it is kept until {object} is applied, since that may replace it"),
            Self::OldPodsOf(workload) => write!(f, "it is kept until the old Pods of {workload} have gone"),
            Self::Dependent(object) => write!(f, "it goes after {object}, which may need it"),
            Self::Container(object) => write!(f, "it will be left on the member after {object}, which holds it"),
            Self::Contents { work, object } => write!(f, "it is kept while the Work {work} has {object}"),
            Self::ListedWorkload(workload) => write!(f, "it is kept while the manifest of {workload} refers to it"),
            Self::Resumption(workload) => write!(f, "it is kept for the Pods that {workload} will resume with"),
            Self::Pod(pod) => write!(f, "it is kept while the Pod {pod} uses it"),
            Self::OwnPod(pod) => write!(f, "it is deleted, and its Pod {pod} has not gone yet"),
            Self::PodsUnknown(message) => {
                write!(f, "it is kept until the Pods that may use it can be listed: {message}")
            }
        }
    }
}

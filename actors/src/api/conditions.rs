//! The types of the conditions in a status.

/// Every manifest is on the member as declared, and nothing is left to remove.
pub const APPLIED: &str = "Applied";
/// A Work's objects are healthy, or a member answers.
pub const READY: &str = "Ready";
/// Every member that a WorkSet selects is done with its current spec, and no other member still has a Work of the set.
pub const ROLLED_OUT: &str = "RolledOut";
/// The member shows that the workloads have stopped.
pub const SUSPENDED: &str = "Suspended";
/// An object differs from its manifest. Present only while true.
pub const DRIFTED: &str = "Drifted";
/// Detail was cut so that the status fits. Present only while true.
pub const STATUS_TRIMMED: &str = "StatusTrimmed";
/// A deleted MemberCluster waits for the Works that still use it. Present only while true.
pub const DELETING: &str = "Deleting";
/// The member has objects that have a Work's mark and are not in its record. They are kept. Present only while true.
pub const UNRECORDED_OBJECTS: &str = "UnrecordedObjects";
/// A Work or one of its manifests has an annotation that looks like Fleetcast's and is not. Present only while true.
pub const UNKNOWN_ANNOTATIONS: &str = "UnknownAnnotations";
/// An annotation that asks for something has a value that cannot be read. Present only while true.
pub const INVALID_ANNOTATIONS: &str = "InvalidAnnotations";
/// Some objects of a suspended Work are kept running, or do not say whether they have stopped. Present only while true.
pub const MAY_STILL_RUN: &str = "MayStillRun";
/// A Work or WorkSet is suspended, and will not become Ready by itself. Tools that follow kstatus, such as Flux, stop
/// waiting when they see it. Present only while true.
pub const STALLED: &str = "Stalled";

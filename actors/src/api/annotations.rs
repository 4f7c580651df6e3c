//! The annotation keys that Fleetcast reads and writes.

mod unknown;

pub(crate) use unknown::is_typo_of;
pub use unknown::nearest_to_unknown;

/// On a Work, WorkSet or MemberCluster, `"true"` stops the workloads. It is copied to the member objects while they are
/// suspended.
pub const SUSPENDED: &str = "fleetcast.io/suspended";
/// On a Work, WorkSet or MemberCluster, the hours outside which it is suspended: `Mon-Fri 08:00-20:00 Europe/Berlin`.
pub const AWAKE: &str = "fleetcast.io/awake";
/// On a Work, WorkSet or MemberCluster, a time in RFC 3339 until which it runs although it is suspended.
pub const AWAKE_UNTIL: &str = "fleetcast.io/awake-until";
/// On a MemberCluster or Work, `"true"` lets deletion finish without reaching the member.
pub const ABANDON: &str = "fleetcast.io/abandon";
/// On a Work, each new value runs its failed hooks, Jobs and Pods again. On a WorkSet, each new value starts a revision
/// that was rolled back again.
pub const RETRY: &str = "fleetcast.io/retry";
/// On a Work or WorkSet, `"true"` pauses delivery. A time in RFC 3339 pauses it until then.
pub const PAUSED: &str = "fleetcast.io/paused";
/// On a WorkSet, `7/prod` lets revision 7 begin in the stage `prod`. Commas separate several approvals.
pub const APPROVED: &str = "fleetcast.io/approved";
/// On a WorkSet, `9/6` says that revision 9 is a rollback to revision 6. With `9/6/now` it skips the stages.
pub const ROLLBACK: &str = "fleetcast.io/rollback";
/// On a WorkSet, the message of the revision that its spec makes. Kubernetes' own workloads use the same key.
pub const CHANGE_CAUSE: &str = "kubernetes.io/change-cause";
/// On a WorkSet, tells a [`CHANGE_CAUSE`] that is given again from one that an edit has left in place.
pub const CHANGE_ID: &str = "fleetcast.io/change-id";
/// On a Work, `"true"` lets its deletion go ahead without its delete hooks.
pub const SKIP_DELETE_HOOKS: &str = "fleetcast.io/skip-delete-hooks";

/// On a manifest, an integer. The manifest is applied when those of all lower waves are Ready.
pub(crate) const WAVE: &str = "fleetcast.io/wave";
/// On a manifest, `"false"` leaves `${{ … }}` in it as it is.
pub(crate) const SUBSTITUTE: &str = "fleetcast.io/substitute";
/// On a manifest, overrides the Work's `onConflict`.
pub(crate) const ON_CONFLICT: &str = "fleetcast.io/on-conflict";
/// On a manifest, overrides the Work's `onDrift`.
pub(crate) const ON_DRIFT: &str = "fleetcast.io/on-drift";
/// On a manifest, overrides the Work's `onDelete`. On a Work or WorkSet, `Orphan` makes its deletion keep every object.
pub const ON_DELETE: &str = "fleetcast.io/on-delete";
/// On a manifest, `Recreate` deletes and creates the object when an immutable field changes.
pub(crate) const ON_IMMUTABLE: &str = "fleetcast.io/on-immutable";
/// On a manifest, `Ignore`, `Scale` or `Confirm` says how the object is suspended. On a Work or WorkSet, `Ignore` exempts
/// it from the suspension of its members.
pub const ON_SUSPEND: &str = "fleetcast.io/on-suspend";
/// On a manifest, comma-separated JSON pointers to fields that are set on create and the member's afterwards.
pub(crate) const IGNORE_FIELDS: &str = "fleetcast.io/ignore-fields";
/// On a manifest, comma-separated JSON pointers to the only parts of its status to mirror.
pub(crate) const STATUS_FIELDS: &str = "fleetcast.io/status-fields";
/// On a manifest, a CEL expression that is true when the object is Ready.
pub(crate) const READY_WHEN: &str = "fleetcast.io/ready-when";
/// On a manifest, a CEL expression that is true when the object has failed.
pub(crate) const FAILED_WHEN: &str = "fleetcast.io/failed-when";

/// On a Lease, says that a manager without leader election has served its namespace since the Lease was last renewed.
pub const NO_ELECTION: &str = "fleetcast.io/no-election";

/// On a member object, `<hub id>/<namespace>/<name>` of its Work.
pub(crate) const OWNER: &str = "fleetcast.io/owner";
/// On a member object, a hash that ties [`OWNER`] to this one object, so that a copied mark is void.
pub(crate) const SEAL: &str = "fleetcast.io/seal";
/// On a member object, a hash of the manifest that was applied.
pub(crate) const HASH: &str = "fleetcast.io/hash";
/// On a member object whose server keeps no `managedFields` for it, the fields of its manifest.
pub(crate) const DECLARED_FIELDS: &str = "fleetcast.io/declared-fields";
/// On a member object, the fields that an edit dropped from its manifest and that have stayed.
pub(crate) const KEPT_FIELDS: &str = "fleetcast.io/kept-fields";
/// On a member object of a Karmada hub, the fields of its manifest that the member does not know, as JSON pointers.
pub(crate) const UNKNOWN_FIELDS: &str = "fleetcast.io/unknown-fields";
/// On a member object, the values that a suspension replaced.
pub const RESUME: &str = "fleetcast.io/resume";
/// On a workload that was edited while it was suspended, the Pod template that it ran.
pub(crate) const RESUME_TEMPLATE: &str = "fleetcast.io/resume-template";
/// On a member object that was kept without being orphaned, the [`OWNER`] that may take it back.
pub(crate) const RETAINED_FROM: &str = "fleetcast.io/retained-from";
/// On a Work, the kinds that it may have created.
pub(crate) const KINDS: &str = "fleetcast.io/kinds";
/// On a Work, the objects that it may have created.
pub(crate) const OBJECTS: &str = "fleetcast.io/objects";
/// On a Work, the dropped objects that wait for old Pods to go, and the workloads of those Pods.
pub(crate) const PRUNE_AFTER_ROLLOUT: &str = "fleetcast.io/prune-after-rollout";
/// On a Work, the objects whose last manifest asked to keep them.
pub(crate) const ORPHANS: &str = "fleetcast.io/orphans";
/// On a Work, the Jobs and Pods that it has run.
pub(crate) const RUNS: &str = "fleetcast.io/runs";
/// On a Work, how far the hooks of its present content have got.
pub(crate) const HOOKS: &str = "fleetcast.io/hooks";
/// On a Work, the last value of [`RETRY`] that it has acted on.
pub(crate) const RETRIED: &str = "fleetcast.io/retried";
/// On a Work or WorkSet, the size that its status is trimmed to, after the hub has refused a larger one.
pub(crate) const STATUS_BUDGET: &str = "fleetcast.io/status-budget";

/// On an object served by search, the member that holds it.
pub const CLUSTER: &str = "fleetcast.io/cluster";

/// On a Secret with the [payload label](super::PAYLOAD_LABEL), the hub's time when `fleetcast apply` created it.
/// A copy restored from a backup has a later `creationTimestamp`, and so waits for its Work.
///
/// Payloads that 0.1.0 stored have their own UID here once their Work has been written.
pub const COLLECT: &str = "fleetcast.io/collect";
/// The value of [`COLLECT`] on a payload that 0.1.0 stored, while its Work was about to be written.
pub(crate) const COLLECT_LATER: &str = "later";

/// On a set's Work, which of `deliveryPaused` and `onDelete` the set has turned on, separated by commas, or `none`.
pub(crate) const SET_BY_WORK_SET: &str = "fleetcast.io/set-by-work-set";
/// On a set's Work, a digest of its spec, from when that fails until it is Ready. It keeps a rollout halted.
pub const FAILED_SPEC: &str = "fleetcast.io/failed-spec";
/// On a set's Work, the revision that its spec was made from, and what it had under the stable revision.
pub(crate) const WRITTEN_FROM: &str = "fleetcast.io/written-from";
/// On a set's Work with `dependsOn`, `"true"` says that its spec is no new release, but a rollback or a revision that has
/// passed the member's stage. The Work then does not wait for its dependencies' rollouts.
pub(crate) const KNOWN_REVISION: &str = "fleetcast.io/known-revision";
/// On a ControllerRevision, what identifies the revision, and how far its rollout has got.
pub(crate) const REVISION: &str = "fleetcast.io/revision";
/// On a WorkSet that holds Secrets inline, the key that its revisions are encrypted with.
pub(crate) const REVISION_KEY: &str = "fleetcast.io/revision-key";

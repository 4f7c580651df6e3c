# The CSI external-snapshotter, v1. An error is no failure, since the controller retries and then clears it. A
# VolumeSnapshotClass has no status and needs no policy.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: volume-snapshots-volume-snapshot}
spec:
  group: snapshot.storage.k8s.io
  kind: VolumeSnapshot
  health:
    ready: self.status.readyToUse
    message: >-
      self.?status.?error.hasValue() ? "its last attempt failed; see status.error" : "it is not ready to use"
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: volume-snapshots-volume-snapshot-content}
spec:
  group: snapshot.storage.k8s.io
  kind: VolumeSnapshotContent
  health:
    ready: self.status.readyToUse
    message: >-
      self.?status.?error.hasValue() ? "its last attempt failed; see status.error" : "it is not ready to use"

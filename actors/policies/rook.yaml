# Rook's ceph.rook.io/v1 (commits 037945a and 023608e).
#
# The periodic health check sets the phase to `Ready` whatever Ceph says, even during an upgrade. `Progressing` is true
# until Rook has finished, and false if it met an error. `HEALTH_ERR` can mean only that Ceph did not answer. Mute a
# harmless warning in Ceph, or it holds the cluster back.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: rook-ceph-cluster}
spec:
  group: ceph.rook.io
  kind: CephCluster
  health:
    failed: self.status.conditions.exists(c, c.type == "Progressing" && c.status == "False")
    ready: >-
      self.status.phase in ["Ready", "Connected"]
      && !self.status.?conditions.orValue([]).exists(c, c.type == "Progressing" && c.status == "True")
      && (self.status.ceph.health == "HEALTH_OK" || self.spec.healthCheck.daemonHealth.status.disabled)
    message: >-
      self.status.?conditions.orValue([]).exists(c, c.type == "Progressing" && c.status == "False")
      ? "Rook could not configure it: see status.conditions"
      : self.status.ceph.health != "HEALTH_OK" ? "Ceph reports " + self.status.ceph.health : ""
---
# Pools, file systems, object stores, users and the rest. `ReconcileFailed` is also the phase of an object that waits
# for another, as a user does for its store.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: rook-resources}
spec:
  group: ceph.rook.io
  kind: "*"
  health:
    failed: self.status.phase in ["Failure", "Failed"]
    ready: self.status.phase in ["Ready", "Connected"]
    message: >-
      "status.phase is " + self.status.phase
---
# The controllers of these two kinds write no status.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: rook-ceph-bucket-notification}
spec:
  group: ceph.rook.io
  kind: CephBucketNotification
  health:
    ready: "true"
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: rook-ceph-cosi-driver}
spec:
  group: ceph.rook.io
  kind: CephCOSIDriver
  health:
    ready: "true"

# The OpenTelemetry operator, opentelemetry.io/v1alpha1. statusReplicas is "ready/total". A sidecar has no Pods of its
# own, and some releases count none for a DaemonSet. `Ready` says only that the operator has reconciled it (commit
# be89444). After an error, the counts are those of the old Pods. A new DaemonSet also shows 0/0, so that is not Ready.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: opentelemetry-collector}
spec:
  group: opentelemetry.io
  kind: OpenTelemetryCollector
  health:
    ready: >-
      self.spec.mode == "sidecar" || self.spec.managementState == "unmanaged"
      || !self.status.?conditions.orValue([]).exists(c, c.type == "Ready" && c.status != "True")
      && (self.status.?scale.?statusReplicas.orValue("") == "" ? self.status.version != ""
        : [self.status.scale.statusReplicas.split("/")].all(n, n[0] == n[1] && int(n[0]) >= (
          self.spec.?mode.orValue("") == "daemonset" || has(self.spec.autoscaler) ? 1
          : self.spec.?replicas.orValue(1))))
    message: >-
      self.status.?conditions.orValue([]).exists(c, c.type == "Ready" && c.status != "True") ? ""
      : self.status.scale.statusReplicas + " Pods are ready"

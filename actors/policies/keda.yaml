# KEDA 2.12 and later. A suspension pauses scaling where it is, so that Fleetcast saves the replicas that KEDA had set
# before it stops the workload. With `paused-replicas`, KEDA would scale the workload down first.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: keda-scaled-object}
spec:
  group: keda.sh
  kind: ScaledObject
  health:
    # Ready can stay true while failing triggers hold the workload at its fallback replicas. It is False while the
    # target or a source of metrics starts, so that is no failure.
    ready: >-
      self.status.conditions.exists(c, c.type == "Paused" && c.status == "True")
      || self.status.conditions.exists(c, c.type == "Ready" && c.status == "True")
        && !self.status.conditions.exists(c, c.type == "Fallback" && c.status == "True")
    message: >-
      self.status.conditions.exists(c, c.type == "Fallback" && c.status == "True")
      ? "a trigger fails, so it uses its fallback replicas" : ""
  suspend:
    set: {/metadata/annotations/autoscaling.keda.sh~1paused: "true"}
    # KEDA adds the condition when it first sees the object, and scales nothing before then.
    stopped: self.?status.?conditions.orValue([]).all(c, c.type != "Paused" || c.status == "True")
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: keda-scaled-job}
spec:
  group: keda.sh
  kind: ScaledJob
  health:
    ready: self.status.conditions.exists(c, c.type in ["Ready", "Paused"] && c.status == "True")
  # A paused ScaledJob starts no Job, but does not say whether its Jobs still run.
  suspend:
    set: {/metadata/annotations/autoscaling.keda.sh~1paused: "true"}

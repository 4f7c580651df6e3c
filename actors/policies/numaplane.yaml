# Numaplane, numaplane.numaproj.io/v1alpha1 (commit 75c9dd5). The health of a paused child is Unknown for as long as it
# is paused. Numaplane also pauses a Pipeline for an upgrade, so only a pause that the spec asks for is Ready. The other
# kinds follow the conventions.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: numaplane-pipeline-rollout}
spec:
  group: numaplane.numaproj.io
  kind: PipelineRollout
  health:
    failed: >-
      self.status.phase == "Failed"
      || self.status.conditions.exists(c, c.type == "ProgressiveUpgradeSucceeded" && c.status == "False")
    ready: >-
      self.status.phase == "Deployed"
      && (self.status.conditions.exists(c, c.type == "ChildResourcesHealthy" && c.status == "True")
      || self.spec.pipeline.spec.lifecycle.desiredPhase == "Paused"
      && self.status.conditions.exists(c, c.?reason.orValue("") == "PipelinePaused")
      && !self.status.conditions.exists(c, c.type == "ChildResourcesHealthy" && c.status == "False"))
    message: >-
      (self.status.?conditions.orValue([])
        .filter(c, c.type == "ProgressiveUpgradeSucceeded" && c.status == "False").map(c, "its upgrade has failed")
      + self.status.?conditions.orValue([])
        .filter(c, self.status.phase == "Deployed" && c.type == "ChildResourcesHealthy" && has(c.reason))
        .map(c, c.type + " is " + c.status + ": " + c.reason)
      + [self.status.phase == "Deployed" ? "its health is not reported" : "status.phase is " + self.status.phase])[0]
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: numaplane-mono-vertex-rollout}
spec:
  group: numaplane.numaproj.io
  kind: MonoVertexRollout
  health:
    failed: >-
      self.status.phase == "Failed"
      || self.status.conditions.exists(c, c.type == "ProgressiveUpgradeSucceeded" && c.status == "False")
    ready: >-
      self.status.phase == "Deployed"
      && (self.status.conditions.exists(c, c.type == "ChildResourcesHealthy" && c.status == "True")
      || self.spec.monoVertex.spec.lifecycle.desiredPhase == "Paused"
      && self.status.conditions.exists(c, c.?reason.orValue("") == "MonoVertexPaused")
      && !self.status.conditions.exists(c, c.type == "ChildResourcesHealthy" && c.status == "False"))
    message: >-
      (self.status.?conditions.orValue([])
        .filter(c, c.type == "ProgressiveUpgradeSucceeded" && c.status == "False").map(c, "its upgrade has failed")
      + self.status.?conditions.orValue([])
        .filter(c, self.status.phase == "Deployed" && c.type == "ChildResourcesHealthy" && has(c.reason))
        .map(c, c.type + " is " + c.status + ": " + c.reason)
      + [self.status.phase == "Deployed" ? "its health is not reported" : "status.phase is " + self.status.phase])[0]

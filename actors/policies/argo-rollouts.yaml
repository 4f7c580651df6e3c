# Argo Rollouts 1.x, v1alpha1. Analysis templates have no status and need no policy.

# A pause in the middle of an update is Progressing, whoever asked for it. A Rollout with a workloadRef must also have
# seen the current generation of that workload.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: argo-rollouts-rollout}
spec:
  group: argoproj.io
  kind: Rollout
  health:
    failed: self.status.phase == "Degraded"
    ready: >-
      (self.status.phase == "Healthy"
        || self.status.phase == "Paused" && self.spec.paused && self.status.stableRS == self.status.currentPodHash
          && self.status.?updatedReplicas.orValue(0) >= self.spec.?replicas.orValue(1)
          && self.status.?availableReplicas.orValue(0) >= self.spec.?replicas.orValue(1))
      && (!has(self.spec.workloadRef)
        || self.metadata.?annotations[?"rollout.argoproj.io/workload-generation"].orValue("")
          in ["", self.status.?workloadObservedGeneration.orValue("")])
    message: >-
      self.status.phase == "Healthy" ? "its controller has not reported on the workload's current generation"
      : "its phase is " + self.status.phase + (
        self.status.?conditions.orValue([])
          .filter(c, c.type == "InvalidSpec" || c.type == "Progressing" && c.status == "False")
          .map(c, ": " + c.reason)
        + self.status.?pauseConditions.orValue([]).map(p, ": " + p.reason) + [""])[0]
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: argo-rollouts-analysis-run}
spec:
  group: argoproj.io
  kind: AnalysisRun
  health:
    failed: self.status.phase in ["Failed", "Error", "Inconclusive"]
    ready: self.status.phase == "Successful"
    message: >-
      "its phase is " + self.status.phase
---
# With no duration and no required analysis, an Experiment runs until someone ends it.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: argo-rollouts-experiment}
spec:
  group: argoproj.io
  kind: Experiment
  health:
    failed: self.status.phase in ["Failed", "Error", "Inconclusive"]
    ready: >-
      self.status.phase == "Successful"
      || self.status.phase == "Running" && !has(self.spec.duration)
        && !self.spec.?analyses.orValue([]).exists(a, a.?requiredForCompletion.orValue(false))
    message: >-
      "its phase is " + self.status.phase

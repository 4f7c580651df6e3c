# Argo Rollouts 0.x and 1.x, v1alpha1. Analysis templates have no status and need no policy.

# A pause in the middle of an update is Progressing, whoever asked for it. A Rollout with a workloadRef must also have
# seen the current generation of that workload. Before 1.0 there is no phase, so the counts and hashes decide. Old Pods
# may then remain only if they are out of the traffic, as with blue-green or traffic routing.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: argo-rollouts-rollout}
spec:
  group: argoproj.io
  kind: Rollout
  health:
    failed: >-
      has(self.status.phase) ? self.status.phase == "Degraded"
      : self.status.abort || self.status.conditions.exists(c, c.type == "InvalidSpec" && c.status == "True"
        || c.type == "Progressing" && c.reason in ["RolloutAborted", "ProgressDeadlineExceeded"])
    ready: >-
      (self.status.phase == "Healthy"
        || self.status.phase == "Paused" && self.spec.paused && self.status.stableRS == self.status.currentPodHash
          && self.status.?updatedReplicas.orValue(0) >= self.spec.?replicas.orValue(1)
          && self.status.?availableReplicas.orValue(0) >= self.spec.?replicas.orValue(1)
        || !has(self.status.phase) && size(self.status.?pauseConditions.orValue([])) == 0
          && self.status.?updatedReplicas.orValue(0) >= self.spec.?replicas.orValue(1)
          && self.status.?availableReplicas.orValue(0) >= self.status.?updatedReplicas.orValue(0)
          && self.spec.?restartAt.orValue("") in ["", self.status.?restartedAt.orValue("")]
          && (self.spec.?strategy.?blueGreen.hasValue()
            ? self.status.blueGreen.activeSelector == self.status.currentPodHash
              && self.status.?stableRS.orValue("") in ["", self.status.currentPodHash]
            : self.status.?stableRS.orValue(self.status.?canary.?stableRS.orValue("")) == self.status.currentPodHash
              && (self.spec.?strategy.?canary.?trafficRouting.hasValue()
                || self.status.?replicas.orValue(0) <= self.status.?updatedReplicas.orValue(0))))
      && (!has(self.spec.workloadRef)
        || self.metadata.?annotations[?"rollout.argoproj.io/workload-generation"].orValue("")
          in ["", self.status.?workloadObservedGeneration.orValue("")])
    message: >-
      self.status.?phase.orValue("") == "Healthy"
      ? "its controller has not reported on the workload's current generation"
      : (has(self.status.phase) ? "its phase is " + self.status.phase
        : self.status.?abort.orValue(false) ? "its update is aborted" : "it is not fully rolled out") + (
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

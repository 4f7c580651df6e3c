# OpenKruise v1alpha1 and v1beta1 (commit 2ec04f7), and Kruise Rollouts (commit 0bb61f3). A workload is Ready when its
# Pods are available, and updated as far as its strategy asks. A partition is the number of Pods that stay old, and a
# percentage rounds up.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: openkruise-clone-set}
spec:
  group: apps.kruise.io
  kind: CloneSet
  health:
    failed: self.status.conditions.exists(c, c.?reason.orValue("") == "ProgressDeadlineExceeded")
    ready: >-
      has(self.status.observedGeneration)
      && self.status.replicas == self.spec.replicas && self.status.availableReplicas >= self.spec.replicas
      && (self.status.updatedReplicas >= self.status.?expectedUpdatedReplicas.orValue(0)
      || self.spec.?updateStrategy.?paused.orValue(false)
      || self.spec.?updateStrategy.?type.orValue("") == "OnDelete"
      || self.spec.?updateStrategy.?rollingUpdate.?paused.orValue(false))
    message: >-
      self.status.?conditions.orValue([]).exists(c, c.type.startsWith("Failed") || c.status == "False") ? "" :
      string(self.status.?availableReplicas.orValue(0)) + " Pods are available and "
      + string(self.status.?updatedReplicas.orValue(0)) + " are updated, with "
      + string(self.spec.replicas) + " wanted"
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: openkruise-stateful-set}
spec:
  group: apps.kruise.io
  kind: StatefulSet
  health:
    ready: >-
      has(self.status.observedGeneration)
      && self.status.replicas == self.spec.replicas && self.status.availableReplicas >= self.spec.replicas
      && (self.status.updatedReplicas
      >= self.spec.replicas - self.spec.?updateStrategy.?rollingUpdate.?partition.orValue(0)
      || self.spec.?updateStrategy.?type.orValue("") == "OnDelete"
      || self.spec.?updateStrategy.?rollingUpdate.?paused.orValue(false))
    message: >-
      string(self.status.?availableReplicas.orValue(0)) + " Pods are available and "
      + string(self.status.?updatedReplicas.orValue(0)) + " are updated, with "
      + string(self.spec.replicas) + " wanted"
---
# The status does not say how many Pods an update selector matches, so only availability counts then.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: openkruise-daemon-set}
spec:
  group: apps.kruise.io
  kind: DaemonSet
  health:
    ready: >-
      has(self.status.observedGeneration)
      && self.status.?numberAvailable.orValue(0) >= self.status.desiredNumberScheduled
      && ([self.spec.?updateStrategy.?rollingUpdate.?partition.orValue(0)].all(p,
      self.status.desiredNumberScheduled - self.status.updatedNumberScheduled
      <= (type(p) == string ? (int(p.split("%")[0]) * self.status.desiredNumberScheduled + 99) / 100 : p))
      || self.spec.?updateStrategy.?rollingUpdate.?selector.hasValue()
      || self.spec.?updateStrategy.?type.orValue("") == "OnDelete"
      || self.spec.?updateStrategy.?rollingUpdate.?paused.orValue(false))
    message: >-
      string(self.status.?numberAvailable.orValue(0)) + " Pods are available and "
      + string(self.status.?updatedNumberScheduled.orValue(0)) + " are updated, with "
      + string(self.status.desiredNumberScheduled) + " wanted"
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: openkruise-sidecar-set}
spec:
  group: apps.kruise.io
  kind: SidecarSet
  health:
    ready: >-
      has(self.status.observedGeneration)
      && self.status.?updatedReadyPods.orValue(0) >= self.status.updatedPods
      && ([self.spec.?updateStrategy.?partition.orValue(0)].all(p,
      self.status.matchedPods - self.status.updatedPods
      <= (type(p) == string ? (int(p.split("%")[0]) * self.status.matchedPods + 99) / 100 : p))
      || self.spec.?updateStrategy.?selector.hasValue()
      || self.spec.?updateStrategy.?type.orValue("") == "NotUpdate"
      || self.spec.?updateStrategy.?paused.orValue(false))
    message: >-
      string(self.status.?updatedReadyPods.orValue(0)) + " of " + string(self.status.matchedPods)
      + " Pods are updated and ready"
---
# An expression cannot add up the partitions of the subsets, so only readiness counts if there is one.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: openkruise-united-deployment}
spec:
  group: apps.kruise.io
  kind: UnitedDeployment
  health:
    ready: >-
      has(self.status.observedGeneration)
      && self.status.?readyReplicas.orValue(0) >= self.spec.?replicas.orValue(self.status.replicas)
      && self.status.?conditions.orValue([]).all(c,
      !(c.type in ["SubsetProvisioned", "SubsetUpdated"]) || c.status == "True")
      && (self.status.updatedReplicas >= self.status.replicas
      || self.spec.updateStrategy.manualUpdate.partitions.exists(name,
      self.spec.updateStrategy.manualUpdate.partitions[name] > 0))
    message: >-
      "not all of its subsets are ready and updated"
---
# A job completes even if Pods failed. With the completion policy `Never`, it stays running for new nodes.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: openkruise-broadcast-job}
spec:
  group: apps.kruise.io
  kind: BroadcastJob
  health:
    failed: >-
      self.status.phase == "failed"
      || self.status.failed > 0 && (self.status.phase in ["completed", "paused"] || self.status.active == 0)
    ready: >-
      self.status.phase in ["completed", "paused"]
      || self.spec.completionPolicy.type == "Never" && self.status.succeeded >= self.status.desired
    message: >-
      string(self.status.succeeded) + " of " + string(self.status.desired) + " Pods have succeeded, and "
      + string(self.status.failed) + " have failed"
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: openkruise-image-pull-job}
spec:
  group: apps.kruise.io
  kind: ImagePullJob
  health:
    failed: self.status.failed > 0 && self.status.succeeded + self.status.failed >= self.status.desired
    ready: has(self.status.startTime) && self.status.succeeded >= self.status.desired
    message: >-
      string(self.status.succeeded) + " of " + string(self.status.desired) + " nodes have the image, and "
      + string(self.status.failed) + " have failed"
---
# A release is cancelled only when its workload is put back to the stable revision. So a false `Succeeded` is not a
# failure, or it would halt the delivery of that revert. A step that awaits approval is Progressing.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: openkruise-rollout}
spec:
  group: rollouts.kruise.io
  kind: Rollout
  health:
    ready: >-
      self.status.phase in ["Healthy", "Disabled"]
      || self.spec.strategy.paused && self.status.conditions.exists(c, c.?reason.orValue("") == "Paused")
    message: >-
      "status.phase is " + self.status.phase
      + (self.status.?currentStepState.orValue("") in ["", "Completed"] ? "" : ": " + self.status.currentStepState)

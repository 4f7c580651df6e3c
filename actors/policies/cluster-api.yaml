# Cluster API v1beta1 and v1beta2 (commit aa583ac). Only v1beta1 has terminal failures. `Available` stays true through
# an upgrade, so these rules also wait for the Machines. MachineSets, bootstrap configs and providers' kinds follow the
# conventions, and the core templates have no status.
#
# A v1beta1 Cluster keeps the newer conditions in `status.v1beta2`. A deferred upgrade is one that the manifest holds.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: cluster-api-cluster}
spec:
  group: cluster.x-k8s.io
  kind: Cluster
  health:
    failed: has(self.status.failureReason) || has(self.status.failureMessage) || self.status.phase == "Failed"
    ready: >-
      self.metadata.?annotations[?"cluster.x-k8s.io/paused"].hasValue() || has(self.spec.paused) && self.spec.paused
      || self.status.conditions.exists(c, c.type in ["Ready", "Available"] && c.status == "True")
      && !(self.status.conditions + self.status.?v1beta2.?conditions.orValue([])).exists(c,
      c.type in ["RollingOut", "ScalingUp", "ScalingDown", "Remediating"] && c.status == "True"
      || (c.type.endsWith("MachinesReady") || c.type.endsWith("MachinesUpToDate")) && c.status == "False"
      || c.type == "TopologyReconciled" && c.status != "True" && !c.?reason.orValue("").endsWith("UpgradeDeferred"))
    message: >-
      (self.status.conditions + self.status.?v1beta2.?conditions.orValue([])).filter(c,
      c.type in ["RollingOut", "ScalingUp", "ScalingDown", "Remediating"] && c.status == "True"
      || (c.type.endsWith("MachinesReady") || c.type.endsWith("MachinesUpToDate")) && c.status == "False"
      || c.type == "TopologyReconciled" && c.status != "True" && !c.?reason.orValue("").endsWith("UpgradeDeferred"))
      .map(c, c.type + " is " + c.status + (has(c.reason) ? ": " + c.reason : ""))[0]
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: cluster-api-machine-deployment}
spec:
  group: cluster.x-k8s.io
  kind: MachineDeployment
  health:
    failed: self.status.phase == "Failed"
    ready: >-
      self.metadata.?annotations[?"cluster.x-k8s.io/paused"].hasValue()
      || has(self.spec.paused) && self.spec.paused
      || has(self.status.observedGeneration)
      && self.status.?replicas.orValue(0) == self.spec.replicas
      && self.status.?availableReplicas.orValue(0) >= self.spec.replicas
      && (self.status.?upToDateReplicas.or(self.status.?updatedReplicas).orValue(0) >= self.spec.replicas
      || self.spec.?rollout.?strategy.or(self.spec.?strategy).?type.orValue("") == "OnDelete")
    message: >-
      self.status.?phase.orValue("") == "Failed" ? "" :
      string(self.status.?availableReplicas.orValue(0)) + " Machines are ready and "
      + string(self.status.?upToDateReplicas.or(self.status.?updatedReplicas).orValue(0)) + " are up to date, of "
      + string(self.status.?replicas.orValue(0)) + ", with " + string(self.spec.replicas) + " wanted"
---
# In v1beta1 a Machine is `Ready` before it has a Node. In v1beta2 a MachinePool may have no summary condition. The
# phase `Scaling` is that of a pool whose size an autoscaler outside Cluster API sets.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: cluster-api-machine-pool}
spec:
  group: cluster.x-k8s.io
  kind: MachinePool
  health:
    failed: has(self.status.failureReason) || has(self.status.failureMessage) || self.status.phase == "Failed"
    ready: >-
      self.metadata.?annotations[?"cluster.x-k8s.io/paused"].hasValue()
      || self.status.phase in ["Running", "Scaling"]
      && self.status.?conditions.orValue([]).all(c,
      !(c.type in ["Ready", "Available", "NodeHealthy"]) || c.status == "True")
    message: >-
      self.status.phase in ["Running", "Failed"] ? "" : "status.phase is " + self.status.phase
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: cluster-api-machine}
spec:
  group: cluster.x-k8s.io
  kind: Machine
  health:
    failed: has(self.status.failureReason) || has(self.status.failureMessage) || self.status.phase == "Failed"
    ready: >-
      self.metadata.?annotations[?"cluster.x-k8s.io/paused"].hasValue()
      || self.status.phase == "Running"
      && self.status.?conditions.orValue([]).all(c,
      !(c.type in ["Ready", "Available", "NodeHealthy"]) || c.status == "True")
    message: >-
      self.status.phase in ["Running", "Failed"] ? "" : "status.phase is " + self.status.phase
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: cluster-api-machine-health-check}
spec:
  group: cluster.x-k8s.io
  kind: MachineHealthCheck
  health:
    ready: >-
      self.metadata.?annotations[?"cluster.x-k8s.io/paused"].hasValue()
      || self.status.conditions.exists(c, c.type == "RemediationAllowed" && c.status == "True")
    message: >-
      self.status.conditions.filter(c, c.type == "RemediationAllowed")
      .map(c, c.type + " is " + c.status + (has(c.reason) ? ": " + c.reason : ""))[0]
---
# A false `RefVersionsUpToDate` is only a warning.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: cluster-api-cluster-class}
spec:
  group: cluster.x-k8s.io
  kind: ClusterClass
  health:
    ready: >-
      self.metadata.?annotations[?"cluster.x-k8s.io/paused"].hasValue()
      || has(self.status.observedGeneration)
      && self.status.?conditions.orValue([]).all(c, !c.type.startsWith("Variables") || c.status == "True")
    message: >-
      self.status.conditions.filter(c, c.type.startsWith("Variables"))
      .map(c, c.type + " is " + c.status + (has(c.reason) ? ": " + c.reason : ""))[0]
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: cluster-api-kubeadm-control-plane}
spec:
  group: controlplane.cluster.x-k8s.io
  kind: KubeadmControlPlane
  health:
    failed: has(self.status.failureReason) || has(self.status.failureMessage)
    ready: >-
      self.metadata.?annotations[?"cluster.x-k8s.io/paused"].hasValue()
      || self.status.conditions.exists(c, c.type == "Available" && c.status == "True")
      && !self.status.conditions.exists(c, c.status != "True"
      && c.type in ["Ready", "Available", "EtcdClusterHealthy", "ControlPlaneComponentsHealthy"])
      && self.status.replicas == self.spec.replicas
      && self.status.?readyReplicas.orValue(0) >= self.spec.replicas
      && self.status.?upToDateReplicas.or(self.status.?updatedReplicas).orValue(0) >= self.spec.replicas
    message: >-
      has(self.status.failureReason) || has(self.status.failureMessage) ? "" :
      (self.status.?conditions.orValue([]).filter(c, c.status != "True"
      && c.type in ["Ready", "Available", "EtcdClusterHealthy", "ControlPlaneComponentsHealthy"])
      .map(c, c.type + " is " + c.status + (has(c.reason) ? ": " + c.reason : ""))
      + ["not all of its Machines are ready and up to date"])[0]
---
# A set that matches no Cluster has applied nothing, and needs no condition.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: cluster-api-cluster-resource-set}
spec:
  group: addons.cluster.x-k8s.io
  kind: ClusterResourceSet
  health:
    failed: self.status.conditions.exists(c, c.?reason.orValue("") == "WrongSecretType")
    ready: self.status.?conditions.orValue([]).all(c, c.type != "ResourcesApplied" || c.status == "True")
    message: >-
      self.status.conditions.filter(c, c.type == "ResourcesApplied")
      .map(c, c.type + " is " + c.status + (has(c.reason) ? ": " + c.reason : ""))[0]

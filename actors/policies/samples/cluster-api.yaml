apiVersion: cluster.x-k8s.io/v1beta1
kind: Cluster
metadata: {name: ready-v1beta1}
status: {phase: Provisioned, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: cluster.x-k8s.io/v1beta1
kind: Cluster
metadata: {name: progressing-control-plane}
status: {phase: Provisioned, conditions: [{type: Ready, status: "False", reason: WaitingForControlPlane}]}
---
apiVersion: cluster.x-k8s.io/v1beta1
kind: Cluster
metadata: {name: progressing-workers}
status: {v1beta2: {conditions: [{type: RollingOut, status: "True"}]}, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: cluster.x-k8s.io/v1beta1
kind: Cluster
metadata: {name: progressing-topology}
status:
  conditions:
    - {type: Ready, status: "True"}
    - {type: TopologyReconciled, status: "False", reason: MachineDeploymentsUpgradePending}
---
apiVersion: cluster.x-k8s.io/v1beta1
kind: Cluster
metadata: {name: ready-upgrade-deferred}
status:
  conditions:
    - {type: Ready, status: "True"}
    - {type: TopologyReconciled, status: "False", reason: MachineDeploymentsUpgradeDeferred}
---
apiVersion: cluster.x-k8s.io/v1beta1
kind: Cluster
metadata: {name: failed-cluster}
status: {phase: Failed, failureReason: InvalidConfiguration}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: ready-v1beta2}
status:
  phase: Provisioned
  conditions:
    - {type: Available, status: "True"}
    - {type: RollingOut, status: "False"}
    - {type: WorkerMachinesReady, status: "True"}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: progressing-scaling}
status: {conditions: [{type: Available, status: "True"}, {type: ScalingUp, status: "True"}]}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: progressing-worker-down}
status:
  conditions:
    - {type: Available, status: "True"}
    - {type: WorkerMachinesReady, status: "False", reason: NotReady}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: ready-paused}
spec: {paused: true}
status: {conditions: [{type: Paused, status: "True"}]}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: progressing-new}
---
apiVersion: cluster.x-k8s.io/v1beta1
kind: MachineDeployment
metadata: {name: ready-pool, generation: 2}
spec: {replicas: 3}
status: {observedGeneration: 2, replicas: 3, updatedReplicas: 3, availableReplicas: 3}
---
apiVersion: cluster.x-k8s.io/v1beta1
kind: MachineDeployment
metadata: {name: ready-empty, generation: 2}
spec: {replicas: 0}
status: {observedGeneration: 2}
---
apiVersion: cluster.x-k8s.io/v1beta1
kind: MachineDeployment
metadata: {name: failed-pool, generation: 2}
spec: {replicas: 3}
status: {observedGeneration: 2, phase: Failed}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata: {name: ready-rolled, generation: 2}
spec: {replicas: 3}
status: {observedGeneration: 2, replicas: 3, upToDateReplicas: 3, availableReplicas: 3}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata: {name: progressing-rolling, generation: 2}
spec: {replicas: 3}
status:
  observedGeneration: 2
  replicas: 4
  upToDateReplicas: 1
  availableReplicas: 3
  conditions:
    - {type: Available, status: "True"}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata: {name: ready-on-delete, generation: 2}
spec: {replicas: 3, rollout: {strategy: {type: OnDelete}}}
status: {observedGeneration: 2, replicas: 3, upToDateReplicas: 0, availableReplicas: 3}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata: {name: ready-annotated-paused, annotations: {cluster.x-k8s.io/paused: ""}}
spec: {replicas: 3}
status: {conditions: [{type: Paused, status: "True"}]}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachinePool
metadata: {name: ready-running}
status: {phase: Running, conditions: [{type: Paused, status: "False"}]}
---
apiVersion: cluster.x-k8s.io/v1beta1
kind: MachinePool
metadata: {name: progressing-growing}
status: {phase: ScalingUp, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: cluster.x-k8s.io/v1beta1
kind: MachinePool
metadata: {name: ready-autoscaled}
status: {phase: Scaling, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Machine
metadata: {name: ready-machine}
status: {phase: Running, conditions: [{type: Ready, status: "True"}, {type: Available, status: "True"}]}
---
apiVersion: cluster.x-k8s.io/v1beta1
kind: Machine
metadata: {name: progressing-no-node}
status: {phase: Provisioned, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Machine
metadata: {name: progressing-node-down}
status: {phase: Running, conditions: [{type: Ready, status: "False", reason: NotReady}]}
---
apiVersion: cluster.x-k8s.io/v1beta1
kind: Machine
metadata: {name: failed-machine}
status: {phase: Failed, failureReason: CreateError}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata: {name: ready-check}
status: {conditions: [{type: RemediationAllowed, status: "True"}]}
---
apiVersion: cluster.x-k8s.io/v1beta1
kind: MachineHealthCheck
metadata: {name: progressing-too-many-unhealthy}
status: {conditions: [{type: RemediationAllowed, status: "False", reason: TooManyUnhealthy}]}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata: {name: ready-class, generation: 2}
status:
  observedGeneration: 2
  conditions:
    - {type: VariablesReady, status: "True"}
    - {type: RefVersionsUpToDate, status: "False"}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata: {name: progressing-variables, generation: 2}
status: {observedGeneration: 2, conditions: [{type: VariablesReady, status: "False", reason: VariableDiscoveryFailed}]}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta1
kind: KubeadmControlPlane
metadata: {name: ready-control-plane}
spec: {replicas: 3}
status:
  replicas: 3
  readyReplicas: 3
  updatedReplicas: 3
  conditions:
    - {type: Ready, status: "True"}
    - {type: Available, status: "True"}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata: {name: ready-upgraded}
spec: {replicas: 3}
status: {replicas: 3, readyReplicas: 3, upToDateReplicas: 3, conditions: [{type: Available, status: "True"}]}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata: {name: progressing-upgrading}
spec: {replicas: 3}
status: {replicas: 3, readyReplicas: 3, upToDateReplicas: 1, conditions: [{type: Available, status: "True"}]}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata: {name: progressing-etcd}
spec: {replicas: 3}
status:
  replicas: 3
  readyReplicas: 3
  upToDateReplicas: 3
  conditions:
    - {type: Available, status: "True"}
    - {type: EtcdClusterHealthy, status: "False"}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta1
kind: KubeadmControlPlane
metadata: {name: failed-control-plane}
spec: {replicas: 3}
status: {failureReason: InvalidConfiguration}
---
apiVersion: addons.cluster.x-k8s.io/v1beta2
kind: ClusterResourceSet
metadata: {name: ready-applied}
status: {conditions: [{type: ResourcesApplied, status: "True"}]}
---
apiVersion: addons.cluster.x-k8s.io/v1beta1
kind: ClusterResourceSet
metadata: {name: ready-no-cluster, generation: 2}
status: {observedGeneration: 2}
---
apiVersion: addons.cluster.x-k8s.io/v1beta2
kind: ClusterResourceSet
metadata: {name: progressing-not-applied}
status: {conditions: [{type: ResourcesApplied, status: "False", reason: NotApplied}]}
---
apiVersion: addons.cluster.x-k8s.io/v1beta2
kind: ClusterResourceSet
metadata: {name: failed-secret-type}
status: {conditions: [{type: ResourcesApplied, status: "False", reason: WrongSecretType}]}

apiVersion: apps.kruise.io/v1alpha1
kind: CloneSet
metadata: {name: ready-clones}
spec: {replicas: 4}
status: {observedGeneration: 1, replicas: 4, availableReplicas: 4, updatedReplicas: 4, expectedUpdatedReplicas: 4}
---
apiVersion: apps.kruise.io/v1alpha1
kind: CloneSet
metadata: {name: ready-partition}
spec: {replicas: 4, updateStrategy: {partition: 3}}
status: {observedGeneration: 1, replicas: 4, availableReplicas: 4, updatedReplicas: 1, expectedUpdatedReplicas: 1}
---
apiVersion: apps.kruise.io/v1alpha1
kind: CloneSet
metadata: {name: ready-paused}
spec: {replicas: 4, updateStrategy: {paused: true}}
status: {observedGeneration: 1, replicas: 4, availableReplicas: 4, updatedReplicas: 1, expectedUpdatedReplicas: 4}
---
apiVersion: apps.kruise.io/v1alpha1
kind: CloneSet
metadata: {name: progressing-updating}
spec: {replicas: 4}
status: {observedGeneration: 1, replicas: 4, availableReplicas: 4, updatedReplicas: 1, expectedUpdatedReplicas: 4}
---
apiVersion: apps.kruise.io/v1alpha1
kind: CloneSet
metadata: {name: progressing-unavailable}
spec: {replicas: 4}
status: {observedGeneration: 1, replicas: 4, availableReplicas: 3, updatedReplicas: 4, expectedUpdatedReplicas: 4}
---
apiVersion: apps.kruise.io/v1alpha1
kind: CloneSet
metadata: {name: failed-deadline}
spec: {replicas: 4}
status:
  observedGeneration: 1
  replicas: 4
  availableReplicas: 3
  updatedReplicas: 1
  expectedUpdatedReplicas: 4
  conditions:
    - {type: Progressing, status: "False", reason: ProgressDeadlineExceeded}
---
apiVersion: apps.kruise.io/v1beta1
kind: StatefulSet
metadata: {name: ready-ordinal-partition}
spec: {replicas: 3, updateStrategy: {rollingUpdate: {partition: 2}}}
status: {observedGeneration: 1, replicas: 3, availableReplicas: 3, updatedReplicas: 1}
---
apiVersion: apps.kruise.io/v1beta1
kind: StatefulSet
metadata: {name: ready-on-delete}
spec: {replicas: 3, updateStrategy: {type: OnDelete}}
status: {observedGeneration: 1, replicas: 3, availableReplicas: 3, updatedReplicas: 0}
---
apiVersion: apps.kruise.io/v1beta1
kind: StatefulSet
metadata: {name: ready-set}
spec: {replicas: 3}
status: {observedGeneration: 1, replicas: 3, availableReplicas: 3, updatedReplicas: 3}
---
apiVersion: apps.kruise.io/v1beta1
kind: StatefulSet
metadata: {name: progressing-set}
spec: {replicas: 3}
status: {observedGeneration: 1, replicas: 3, availableReplicas: 3, updatedReplicas: 1}
---
apiVersion: apps.kruise.io/v1alpha1
kind: DaemonSet
metadata: {name: ready-daemons}
spec: {updateStrategy: {type: RollingUpdate}}
status: {observedGeneration: 1, desiredNumberScheduled: 5, numberAvailable: 5, updatedNumberScheduled: 5}
---
apiVersion: apps.kruise.io/v1beta1
kind: DaemonSet
metadata: {name: ready-percentage}
spec: {updateStrategy: {rollingUpdate: {partition: 50%}}}
status: {observedGeneration: 1, desiredNumberScheduled: 5, numberAvailable: 5, updatedNumberScheduled: 2}
---
apiVersion: apps.kruise.io/v1beta1
kind: DaemonSet
metadata: {name: progressing-percentage}
spec: {updateStrategy: {rollingUpdate: {partition: 50%}}}
status: {observedGeneration: 1, desiredNumberScheduled: 5, numberAvailable: 5, updatedNumberScheduled: 1}
---
apiVersion: apps.kruise.io/v1alpha1
kind: DaemonSet
metadata: {name: progressing-daemons}
spec: {updateStrategy: {rollingUpdate: {partition: 0}}}
status: {observedGeneration: 1, desiredNumberScheduled: 5, numberAvailable: 4, updatedNumberScheduled: 5}
---
apiVersion: apps.kruise.io/v1alpha1
kind: SidecarSet
metadata: {name: ready-no-pod}
spec: {updateStrategy: {type: RollingUpdate}}
status: {observedGeneration: 1, matchedPods: 0, updatedPods: 0}
---
apiVersion: apps.kruise.io/v1alpha1
kind: SidecarSet
metadata: {name: ready-new-pods-only}
spec: {updateStrategy: {type: NotUpdate}}
status: {observedGeneration: 1, matchedPods: 3, updatedPods: 0}
---
apiVersion: apps.kruise.io/v1alpha1
kind: SidecarSet
metadata: {name: progressing-sidecars}
spec: {updateStrategy: {type: RollingUpdate}}
status: {observedGeneration: 1, matchedPods: 3, updatedPods: 2, updatedReadyPods: 2}
---
apiVersion: apps.kruise.io/v1alpha1
kind: UnitedDeployment
metadata: {name: ready-subsets}
spec: {replicas: 4}
status:
  observedGeneration: 1
  replicas: 4
  readyReplicas: 4
  updatedReplicas: 4
  conditions:
    - {type: SubsetProvisioned, status: "True"}
---
apiVersion: apps.kruise.io/v1alpha1
kind: UnitedDeployment
metadata: {name: ready-subset-held}
spec: {replicas: 4, updateStrategy: {manualUpdate: {partitions: {east: 2}}}}
status: {observedGeneration: 1, replicas: 4, readyReplicas: 4, updatedReplicas: 2}
---
apiVersion: apps.kruise.io/v1alpha1
kind: UnitedDeployment
metadata: {name: progressing-subsets}
spec: {replicas: 4}
status: {observedGeneration: 1, replicas: 4, readyReplicas: 4, updatedReplicas: 2}
---
apiVersion: apps.kruise.io/v1alpha1
kind: BroadcastJob
metadata: {name: ready-completed}
status: {phase: completed, desired: 3, active: 0, succeeded: 3, failed: 0}
---
apiVersion: apps.kruise.io/v1alpha1
kind: BroadcastJob
metadata: {name: ready-standing}
spec: {completionPolicy: {type: Never}}
status: {phase: running, desired: 3, active: 0, succeeded: 3, failed: 0}
---
apiVersion: apps.kruise.io/v1alpha1
kind: BroadcastJob
metadata: {name: progressing-job}
status: {phase: running, desired: 3, active: 2, succeeded: 1, failed: 0}
---
apiVersion: apps.kruise.io/v1alpha1
kind: BroadcastJob
metadata: {name: failed-on-a-node}
status: {phase: completed, desired: 3, active: 0, succeeded: 2, failed: 1}
---
apiVersion: apps.kruise.io/v1alpha1
kind: ImagePullJob
metadata: {name: ready-pulled}
status: {startTime: "2026-01-01T00:00:00Z", desired: 3, succeeded: 3, failed: 0}
---
apiVersion: apps.kruise.io/v1alpha1
kind: ImagePullJob
metadata: {name: progressing-pulling}
status: {startTime: "2026-01-01T00:00:00Z", desired: 3, succeeded: 1, failed: 0}
---
apiVersion: apps.kruise.io/v1alpha1
kind: ImagePullJob
metadata: {name: failed-pull}
status: {startTime: "2026-01-01T00:00:00Z", desired: 3, succeeded: 2, failed: 1}
---
apiVersion: rollouts.kruise.io/v1beta1
kind: Rollout
metadata: {name: ready-released}
status: {phase: Healthy, conditions: [{type: Succeeded, status: "True"}]}
---
apiVersion: rollouts.kruise.io/v1beta1
kind: Rollout
metadata: {name: ready-reverted}
status:
  phase: Healthy
  conditions:
    - {type: Progressing, status: "False", reason: Completed}
    - {type: Succeeded, status: "False"}
---
apiVersion: rollouts.kruise.io/v1beta1
kind: Rollout
metadata: {name: ready-disabled}
status: {phase: Disabled}
---
apiVersion: rollouts.kruise.io/v1beta1
kind: Rollout
metadata: {name: ready-held}
spec: {strategy: {paused: true}}
status: {phase: Progressing, conditions: [{type: Progressing, status: "True", reason: Paused}]}
---
apiVersion: rollouts.kruise.io/v1beta1
kind: Rollout
metadata: {name: progressing-step}
status:
  phase: Progressing
  currentStepState: StepPaused
  conditions:
    - {type: Progressing, status: "True", reason: InRolling}
---
apiVersion: rollouts.kruise.io/v1alpha1
kind: Rollout
metadata: {name: progressing-no-workload}
status: {phase: Initial}

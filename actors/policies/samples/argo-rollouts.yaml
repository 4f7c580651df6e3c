apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: ready-rollout, generation: 2}
spec: {replicas: 1}
status: {phase: Healthy, observedGeneration: "2"}
---
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: ready-declared-paused}
spec: {paused: true}
status: {phase: Paused, stableRS: a, currentPodHash: a, updatedReplicas: 1, availableReplicas: 1}
---
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: progressing-paused-in-update}
spec: {paused: true}
status: {phase: Paused, stableRS: a, currentPodHash: b, updatedReplicas: 1, availableReplicas: 1}
---
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: progressing-pause-step}
spec: {replicas: 1}
status: {phase: Paused, pauseConditions: [{reason: CanaryPauseStep}]}
---
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: progressing-old-generation, generation: 2}
spec: {replicas: 1}
status: {phase: Healthy, observedGeneration: "1"}
---
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: ready-workload, annotations: {rollout.argoproj.io/workload-generation: "4"}}
spec: {workloadRef: {name: web}}
status: {phase: Healthy, workloadObservedGeneration: "4"}
---
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: progressing-old-workload, annotations: {rollout.argoproj.io/workload-generation: "4"}}
spec: {workloadRef: {name: web}}
status: {phase: Healthy, workloadObservedGeneration: "3"}
---
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: failed-aborted}
spec: {replicas: 1}
status: {phase: Degraded, conditions: [{type: Progressing, status: "False", reason: RolloutAborted}]}
---
apiVersion: argoproj.io/v1alpha1
kind: AnalysisRun
metadata: {name: ready-analysis}
status: {phase: Successful}
---
apiVersion: argoproj.io/v1alpha1
kind: AnalysisRun
metadata: {name: progressing-analysis}
status: {phase: Running}
---
apiVersion: argoproj.io/v1alpha1
kind: AnalysisRun
metadata: {name: failed-inconclusive}
status: {phase: Inconclusive}
---
apiVersion: argoproj.io/v1alpha1
kind: Experiment
metadata: {name: ready-experiment}
status: {phase: Successful}
---
apiVersion: argoproj.io/v1alpha1
kind: Experiment
metadata: {name: ready-endless}
spec: {}
status: {phase: Running}
---
apiVersion: argoproj.io/v1alpha1
kind: Experiment
metadata: {name: progressing-experiment}
spec: {duration: "20m"}
status: {phase: Running}
---
apiVersion: argoproj.io/v1alpha1
kind: Experiment
metadata: {name: failed-experiment}
status: {phase: Failed}
---
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: ready-canary-without-phase}
spec: {strategy: {canary: {}}}
status: {replicas: 1, updatedReplicas: 1, availableReplicas: 1, currentPodHash: b, stableRS: b}
---
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: ready-early-canary-without-phase}
spec: {strategy: {canary: {}}}
status: {replicas: 1, updatedReplicas: 1, availableReplicas: 1, currentPodHash: b, canary: {stableRS: b}}
---
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: ready-blue-green-without-phase}
spec: {strategy: {blueGreen: {activeService: web}}}
status: {replicas: 2, updatedReplicas: 1, availableReplicas: 2, currentPodHash: b, blueGreen: {activeSelector: b}}
---
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: progressing-canary-without-phase}
spec: {strategy: {canary: {}}}
status: {replicas: 1, updatedReplicas: 1, availableReplicas: 1, currentPodHash: b, stableRS: a}
---
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: progressing-old-pods-without-phase}
spec: {strategy: {canary: {}}}
status: {replicas: 2, updatedReplicas: 1, availableReplicas: 2, currentPodHash: b, stableRS: b}
---
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: progressing-blue-green-without-phase}
spec: {strategy: {blueGreen: {activeService: web}}}
status: {replicas: 2, updatedReplicas: 1, availableReplicas: 2, currentPodHash: b, blueGreen: {activeSelector: a}}
---
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: progressing-new-without-phase}
spec: {strategy: {canary: {}}}
---
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: failed-aborted-without-phase}
spec: {strategy: {canary: {}}}
status: {abort: true}
---
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: failed-deadline-without-phase}
spec: {strategy: {canary: {}}}
status: {conditions: [{type: Progressing, status: "False", reason: ProgressDeadlineExceeded}]}

apiVersion: numaplane.numaproj.io/v1alpha1
kind: PipelineRollout
metadata: {name: ready-running}
spec: {pipeline: {spec: {}}}
status: {phase: Deployed, conditions: [{type: ChildResourcesHealthy, status: "True"}]}
---
apiVersion: numaplane.numaproj.io/v1alpha1
kind: PipelineRollout
metadata: {name: ready-paused}
spec: {pipeline: {spec: {lifecycle: {desiredPhase: Paused}}}}
status:
  phase: Deployed
  conditions:
    - {type: ChildResourcesHealthy, status: "Unknown", reason: PipelineUnknown}
    - {type: PipelinePausingOrPaused, status: "True", reason: PipelinePaused}
---
apiVersion: numaplane.numaproj.io/v1alpha1
kind: PipelineRollout
metadata: {name: progressing-draining}
spec: {pipeline: {spec: {lifecycle: {desiredPhase: Paused}}}}
status:
  phase: Deployed
  conditions:
    - {type: ChildResourcesHealthy, status: "Unknown", reason: PipelineUnknown}
    - {type: PipelinePausingOrPaused, status: "True", reason: PipelinePausing}
---
apiVersion: numaplane.numaproj.io/v1alpha1
kind: PipelineRollout
metadata: {name: progressing-resuming}
spec: {pipeline: {spec: {}}}
status:
  phase: Deployed
  conditions:
    - {type: ChildResourcesHealthy, status: "Unknown", reason: PipelineUnknown}
    - {type: PipelinePausingOrPaused, status: "True", reason: PipelinePaused}
---
apiVersion: numaplane.numaproj.io/v1alpha1
kind: PipelineRollout
metadata: {name: progressing-paused-and-unhealthy}
spec: {pipeline: {spec: {lifecycle: {desiredPhase: Paused}}}}
status:
  phase: Deployed
  conditions:
    - {type: ChildResourcesHealthy, status: "False", reason: PipelineFailed}
    - {type: PipelinePausingOrPaused, status: "True", reason: PipelinePaused}
---
apiVersion: numaplane.numaproj.io/v1alpha1
kind: PipelineRollout
metadata: {name: progressing-upgrade}
spec: {pipeline: {spec: {}}}
status: {phase: Pending, conditions: [{type: ChildResourcesHealthy, status: "True"}]}
---
apiVersion: numaplane.numaproj.io/v1alpha1
kind: PipelineRollout
metadata: {name: failed-upgrade}
spec: {pipeline: {spec: {}}}
status:
  phase: Pending
  conditions:
    - {type: ChildResourcesHealthy, status: "True"}
    - {type: ProgressiveUpgradeSucceeded, status: "False", reason: Failed}
---
apiVersion: numaplane.numaproj.io/v1alpha1
kind: PipelineRollout
metadata: {name: failed-reconciliation}
spec: {pipeline: {spec: {}}}
status: {phase: Failed}
---
apiVersion: numaplane.numaproj.io/v1alpha1
kind: MonoVertexRollout
metadata: {name: ready-running}
spec: {monoVertex: {spec: {}}}
status: {phase: Deployed, conditions: [{type: ChildResourcesHealthy, status: "True"}]}
---
apiVersion: numaplane.numaproj.io/v1alpha1
kind: MonoVertexRollout
metadata: {name: ready-paused}
spec: {monoVertex: {spec: {lifecycle: {desiredPhase: Paused}}}}
status:
  phase: Deployed
  conditions:
    - {type: ChildResourcesHealthy, status: "Unknown", reason: MonoVertexUnknown}
    - {type: MonoVertexPausingOrPaused, status: "True", reason: MonoVertexPaused}
---
apiVersion: numaplane.numaproj.io/v1alpha1
kind: MonoVertexRollout
metadata: {name: progressing-resuming}
spec: {monoVertex: {spec: {}}}
status:
  phase: Deployed
  conditions:
    - {type: ChildResourcesHealthy, status: "Unknown", reason: MonoVertexUnknown}
    - {type: MonoVertexPausingOrPaused, status: "True", reason: MonoVertexPaused}
---
apiVersion: numaplane.numaproj.io/v1alpha1
kind: MonoVertexRollout
metadata: {name: progressing-paused-and-unhealthy}
spec: {monoVertex: {spec: {lifecycle: {desiredPhase: Paused}}}}
status:
  phase: Deployed
  conditions:
    - {type: ChildResourcesHealthy, status: "False", reason: MonoVertexFailed}
    - {type: MonoVertexPausingOrPaused, status: "True", reason: MonoVertexPaused}
---
apiVersion: numaplane.numaproj.io/v1alpha1
kind: MonoVertexRollout
metadata: {name: progressing-upgrade}
spec: {monoVertex: {spec: {}}}
status: {phase: Pending, conditions: [{type: ChildResourcesHealthy, status: "True"}]}
---
apiVersion: numaplane.numaproj.io/v1alpha1
kind: MonoVertexRollout
metadata: {name: failed-upgrade}
spec: {monoVertex: {spec: {}}}
status:
  phase: Pending
  conditions:
    - {type: ChildResourcesHealthy, status: "True"}
    - {type: ProgressiveUpgradeSucceeded, status: "False", reason: Failed}
---
apiVersion: numaplane.numaproj.io/v1alpha1
kind: MonoVertexRollout
metadata: {name: failed-reconciliation}
spec: {monoVertex: {spec: {}}}
status: {phase: Failed}

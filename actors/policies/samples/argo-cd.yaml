apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: ready-application}
spec: {source: {targetRevision: v2}}
status: {sync: {status: Synced, comparedTo: {source: {targetRevision: v2}}}, health: {status: Healthy}}
---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: ready-two-sources}
spec: {sources: [{targetRevision: v2}, {targetRevision: main}]}
status:
  sync: {status: Synced, comparedTo: {sources: [{targetRevision: v2}, {targetRevision: main}]}}
  health: {status: Healthy}
---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: ready-suspended-cron-job}
spec: {source: {targetRevision: v2}}
status:
  sync: {status: Synced, comparedTo: {source: {targetRevision: v2}}}
  health: {status: Suspended}
  resources: [{kind: CronJob}]
---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: progressing-paused-rollout}
spec: {source: {targetRevision: v2}}
status:
  sync: {status: Synced, comparedTo: {source: {targetRevision: v2}}}
  health: {status: Suspended}
  resources: [{kind: Rollout}]
---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: progressing-old-revision}
spec: {source: {targetRevision: v2}}
status: {sync: {status: Synced, comparedTo: {source: {targetRevision: v1}}}, health: {status: Healthy}}
---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: progressing-out-of-sync}
spec: {source: {targetRevision: v2}}
status: {sync: {status: OutOfSync, comparedTo: {source: {targetRevision: v2}}}, health: {status: Healthy}}
---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: progressing-syncing}
operation: {sync: {}}
spec: {source: {targetRevision: v2}}
status:
  sync: {status: Synced, comparedTo: {source: {targetRevision: v2}}}
  health: {status: Degraded}
  operationState: {phase: Running}
---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: failed-degraded}
spec: {source: {targetRevision: v2}}
status: {sync: {status: Synced, comparedTo: {source: {targetRevision: v2}}}, health: {status: Degraded}}
---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: failed-sync}
spec: {source: {targetRevision: v2}}
status:
  sync: {status: OutOfSync, comparedTo: {source: {targetRevision: v2}}}
  health: {status: Healthy}
  operationState: {phase: Failed}
---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: failed-invalid}
spec: {source: {targetRevision: v2}}
status: {conditions: [{type: InvalidSpecError}]}
---
apiVersion: argoproj.io/v1alpha1
kind: ApplicationSet
metadata: {name: ready-set}
status: {conditions: [{type: ErrorOccurred, status: "False"}, {type: ResourcesUpToDate, status: "True"}]}
---
apiVersion: argoproj.io/v1alpha1
kind: ApplicationSet
metadata: {name: progressing-rolling-sync}
status:
  conditions:
    - {type: ResourcesUpToDate, status: "True"}
    - {type: RolloutProgressing, status: "True", reason: ApplicationSetModified}
---
apiVersion: argoproj.io/v1alpha1
kind: ApplicationSet
metadata: {name: progressing-generator}
status: {conditions: [{type: ErrorOccurred, status: "True", reason: ApplicationGenerationFromParamsError}]}
---
apiVersion: argoproj.io/v1alpha1
kind: ApplicationSet
metadata: {name: failed-template}
status: {conditions: [{type: ErrorOccurred, status: "True", reason: RenderTemplateParamsError}]}

apiVersion: pkg.crossplane.io/v1
kind: Provider
metadata: {name: ready-provider}
spec: {package: "example.com/p:v2"}
status:
  currentIdentifier: "example.com/p:v2"
  conditions:
    - {type: Installed, status: "True"}
    - {type: Healthy, status: "True"}
---
apiVersion: pkg.crossplane.io/v1
kind: Function
metadata: {name: ready-function}
spec: {package: "example.com/p:v2"}
status:
  currentIdentifier: "example.com/p:v2"
  conditions:
    - {type: Installed, status: "True"}
    - {type: Healthy, status: "True"}
---
apiVersion: pkg.crossplane.io/v1
kind: Configuration
metadata: {name: ready-configuration}
spec: {package: "example.com/p:v2"}
status:
  currentIdentifier: "example.com/p:v2"
  conditions:
    - {type: Installed, status: "True"}
    - {type: Healthy, status: "True"}
---
apiVersion: pkg.crossplane.io/v1
kind: Provider
metadata: {name: progressing-starting}
status:
  conditions:
    - {type: Installed, status: "True"}
    - {type: Healthy, status: "False", reason: UnhealthyPackageRevision}
---
apiVersion: pkg.crossplane.io/v1
kind: Provider
metadata: {name: progressing-upgrade-not-seen}
spec: {package: "example.com/p:v2"}
status:
  currentIdentifier: "example.com/p:v1"
  conditions:
    - {type: Installed, status: "True"}
    - {type: Healthy, status: "True"}
---
apiVersion: pkg.crossplane.io/v1
kind: Provider
metadata: {name: ready-paused}
status: {conditions: [{type: Synced, status: "False", reason: ReconcilePaused}]}
---
apiVersion: pkg.crossplane.io/v1
kind: Function
metadata: {name: progressing-unpacking}
status: {conditions: [{type: Installed, status: "False", reason: UnpackingPackage}]}
---
apiVersion: pkg.crossplane.io/v1
kind: Configuration
metadata: {name: progressing-health-unreported}
status: {conditions: [{type: Installed, status: "True"}]}
---
apiVersion: apiextensions.crossplane.io/v2
kind: CompositeResourceDefinition
metadata: {name: ready-established}
spec: {scope: Namespaced}
status: {conditions: [{type: Established, status: "True"}]}
---
apiVersion: apiextensions.crossplane.io/v1
kind: CompositeResourceDefinition
metadata: {name: ready-offered}
spec: {claimNames: {kind: Bucket}}
status: {conditions: [{type: Established, status: "True"}, {type: Offered, status: "True"}]}
---
apiVersion: apiextensions.crossplane.io/v1
kind: CompositeResourceDefinition
metadata: {name: progressing-not-offered}
spec: {claimNames: {kind: Bucket}}
status: {conditions: [{type: Established, status: "True"}]}
---
apiVersion: apiextensions.crossplane.io/v1alpha1
kind: ManagedResourceDefinition
metadata: {name: ready-inactive}
spec: {state: Inactive}
status: {conditions: [{type: Established, status: "False", reason: InactiveManagedResource}]}
---
apiVersion: apiextensions.crossplane.io/v1alpha1
kind: ManagedResourceDefinition
metadata: {name: progressing-activating}
spec: {state: Active}
status: {conditions: [{type: Established, status: "Unknown", reason: PendingManagedResource}]}
---
apiVersion: ops.crossplane.io/v1alpha1
kind: CronOperation
metadata: {name: ready-scheduling}
status: {conditions: [{type: Scheduling, status: "True"}]}
---
apiVersion: ops.crossplane.io/v1alpha1
kind: CronOperation
metadata: {name: ready-schedule-paused}
status:
  conditions:
    - {type: Scheduling, status: "False", reason: SchedulePaused}
    - {type: Synced, status: "False", reason: ReconcilePaused}
---
apiVersion: ops.crossplane.io/v1alpha1
kind: CronOperation
metadata: {name: failed-bad-schedule}
status: {conditions: [{type: Scheduling, status: "False", reason: ScheduleInvalid}]}
---
apiVersion: ops.crossplane.io/v1alpha1
kind: WatchOperation
metadata: {name: ready-watching}
status: {conditions: [{type: Watching, status: "True"}]}
---
apiVersion: ops.crossplane.io/v1alpha1
kind: WatchOperation
metadata: {name: progressing-cannot-watch}
status: {conditions: [{type: Watching, status: "False", reason: WatchFailed}]}
---
apiVersion: secrets.crossplane.io/v1alpha1
kind: StoreConfig
metadata: {name: ready-store}
---
apiVersion: aws.upbound.io/v1beta1
kind: ProviderConfig
metadata: {name: ready-unused}
---
apiVersion: azure.upbound.io/v1beta1
kind: ProviderConfig
metadata: {name: ready-unused}
---
apiVersion: gcp.upbound.io/v1beta1
kind: ProviderConfig
metadata: {name: ready-unused}
---
apiVersion: tf.upbound.io/v1beta1
kind: ProviderConfig
metadata: {name: ready-unused}
---
apiVersion: helm.crossplane.io/v1beta1
kind: ProviderConfig
metadata: {name: ready-unused}
---
apiVersion: kubernetes.crossplane.io/v1alpha1
kind: ProviderConfig
metadata: {name: ready-unused}

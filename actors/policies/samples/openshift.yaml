apiVersion: route.openshift.io/v1
kind: Route
metadata: {name: ready-admitted}
status: {ingress: [{routerName: default, conditions: [{type: Admitted, status: "True"}]}]}
---
apiVersion: route.openshift.io/v1
kind: Route
metadata: {name: progressing-no-router}
status: {ingress: []}
---
apiVersion: route.openshift.io/v1
kind: Route
metadata: {name: failed-host-taken}
status:
  ingress:
    - {routerName: default, conditions: [{type: Admitted, status: "True"}]}
    - {routerName: internal, conditions: [{type: Admitted, status: "False", reason: HostAlreadyClaimed}]}
---
apiVersion: apps.openshift.io/v1
kind: DeploymentConfig
metadata: {name: ready-rolled-out}
spec: {replicas: 2}
status:
  replicas: 2
  updatedReplicas: 2
  availableReplicas: 2
  conditions: [{type: Progressing, status: "True", reason: NewReplicationControllerAvailable}]
---
apiVersion: apps.openshift.io/v1
kind: DeploymentConfig
metadata: {name: ready-scaled-to-zero}
spec: {replicas: 0}
status: {conditions: [{type: Available, status: "False"}]}
---
apiVersion: apps.openshift.io/v1
kind: DeploymentConfig
metadata: {name: progressing-pod-lost}
spec: {replicas: 2}
status:
  replicas: 2
  updatedReplicas: 2
  availableReplicas: 1
  conditions: [{type: Progressing, status: "True", reason: NewReplicationControllerAvailable}]
---
apiVersion: apps.openshift.io/v1
kind: DeploymentConfig
metadata: {name: progressing-rolling}
spec: {replicas: 2}
status:
  replicas: 2
  updatedReplicas: 2
  availableReplicas: 2
  conditions: [{type: Progressing, status: "True", reason: ReplicationControllerUpdated}]
---
apiVersion: apps.openshift.io/v1
kind: DeploymentConfig
metadata: {name: failed-deadline}
spec: {replicas: 2}
status:
  replicas: 2
  updatedReplicas: 0
  availableReplicas: 2
  conditions: [{type: Progressing, status: "False", reason: ProgressDeadlineExceeded}]

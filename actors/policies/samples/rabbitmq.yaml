apiVersion: rabbitmq.com/v1beta1
kind: RabbitmqCluster
metadata: {name: ready-with-warning}
status:
  conditions:
    - {type: AllReplicasReady, status: "True"}
    - {type: ClusterAvailable, status: "True"}
    - {type: NoWarnings, status: "False"}
    - {type: ReconcileSuccess, status: "True"}
---
apiVersion: rabbitmq.com/v1beta1
kind: RabbitmqCluster
metadata: {name: ready-scaled-to-zero}
spec: {replicas: 0}
status:
  conditions:
    - {type: AllReplicasReady, status: "True"}
    - {type: ClusterAvailable, status: "False"}
    - {type: ReconcileSuccess, status: "True"}
---
apiVersion: rabbitmq.com/v1beta1
kind: RabbitmqCluster
metadata: {name: ready-paused, labels: {rabbitmq.com/pauseReconciliation: "true"}}
---
apiVersion: rabbitmq.com/v1beta1
kind: RabbitmqCluster
metadata: {name: progressing-node-down}
status:
  conditions:
    - {type: AllReplicasReady, status: "False", reason: NotAllPodsReady}
    - {type: ClusterAvailable, status: "True"}
    - {type: ReconcileSuccess, status: "True"}
---
apiVersion: rabbitmq.com/v1beta1
kind: RabbitmqCluster
metadata: {name: progressing-error}
status:
  conditions:
    - {type: AllReplicasReady, status: "True"}
    - {type: ClusterAvailable, status: "True"}
    - {type: ReconcileSuccess, status: "False", reason: Error}

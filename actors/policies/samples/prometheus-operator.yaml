apiVersion: monitoring.coreos.com/v1
kind: Prometheus
metadata: {name: ready-prometheus}
status:
  replicas: 2
  updatedReplicas: 2
  conditions:
    - {type: Available, status: "True"}
    - {type: Reconciled, status: "True"}
---
apiVersion: monitoring.coreos.com/v1alpha1
kind: PrometheusAgent
metadata: {name: ready-prometheus-agent}
status:
  replicas: 2
  updatedReplicas: 2
  conditions:
    - {type: Available, status: "True"}
    - {type: Reconciled, status: "True"}
---
apiVersion: monitoring.coreos.com/v1
kind: Alertmanager
metadata: {name: ready-alertmanager}
status:
  replicas: 2
  updatedReplicas: 2
  conditions:
    - {type: Available, status: "True"}
    - {type: Reconciled, status: "True"}
---
apiVersion: monitoring.coreos.com/v1
kind: ThanosRuler
metadata: {name: ready-thanos-ruler}
status:
  replicas: 2
  updatedReplicas: 2
  conditions:
    - {type: Available, status: "True"}
    - {type: Reconciled, status: "True"}
---
apiVersion: monitoring.coreos.com/v1
kind: Prometheus
metadata: {name: progressing-rolling}
spec: {replicas: 2}
status:
  replicas: 2
  updatedReplicas: 1
  conditions:
    - {type: Available, status: "True"}
    - {type: Reconciled, status: "True"}
---
apiVersion: monitoring.coreos.com/v1
kind: Prometheus
metadata: {name: progressing-not-reconciled}
status:
  replicas: 2
  updatedReplicas: 2
  conditions:
    - {type: Available, status: "True"}
    - {type: Reconciled, status: "False"}
---
apiVersion: monitoring.coreos.com/v1
kind: Prometheus
metadata: {name: ready-paused}
spec: {paused: true}
---
apiVersion: monitoring.coreos.com/v1
kind: Alertmanager
metadata: {name: progressing-degraded}
status:
  replicas: 3
  updatedReplicas: 3
  conditions:
    - {type: Available, status: "Degraded", reason: SomePodsNotReady}
    - {type: Reconciled, status: "True"}
---
apiVersion: monitoring.coreos.com/v1
kind: ThanosRuler
metadata: {name: progressing-no-pod}
status: {conditions: [{type: Available, status: "False", reason: NoPodReady}, {type: Reconciled, status: "True"}]}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {name: ready-no-status}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {name: ready-accepted}
status:
  bindings: [{resource: prometheuses, namespace: ops, name: main, conditions: [{type: Accepted, status: "True"}]}]
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {name: failed-rejected}
status:
  bindings: [{resource: prometheuses, namespace: ops, name: main, conditions: [{type: Accepted, status: "False"}]}]

apiVersion: opentelemetry.io/v1alpha1
kind: OpenTelemetryCollector
metadata: {name: ready-collector}
spec: {replicas: 2}
status: {scale: {statusReplicas: 2/2}}
---
apiVersion: opentelemetry.io/v1alpha1
kind: OpenTelemetryCollector
metadata: {name: ready-scaled-to-zero}
spec: {replicas: 0}
status: {scale: {statusReplicas: 0/0}}
---
apiVersion: opentelemetry.io/v1alpha1
kind: OpenTelemetryCollector
metadata: {name: ready-sidecar}
spec: {mode: sidecar}
---
apiVersion: opentelemetry.io/v1alpha1
kind: OpenTelemetryCollector
metadata: {name: ready-daemon-set}
spec: {mode: daemonset}
status: {version: 0.90.0, scale: {}}
---
apiVersion: opentelemetry.io/v1alpha1
kind: OpenTelemetryCollector
metadata: {name: progressing-new}
spec: {mode: deployment}
---
apiVersion: opentelemetry.io/v1alpha1
kind: OpenTelemetryCollector
metadata: {name: progressing-no-pods}
spec: {mode: deployment}
status: {scale: {statusReplicas: 0/0}}
---
apiVersion: opentelemetry.io/v1alpha1
kind: OpenTelemetryCollector
metadata: {name: progressing-collector}
spec: {replicas: 2}
status: {scale: {statusReplicas: 1/2}}
---
apiVersion: opentelemetry.io/v1beta1
kind: OpenTelemetryCollector
metadata: {name: ready-reconciled}
spec: {replicas: 2}
status: {scale: {statusReplicas: 2/2}, conditions: [{type: Ready, status: "True", reason: Reconciled}]}
---
apiVersion: opentelemetry.io/v1beta1
kind: OpenTelemetryCollector
metadata: {name: progressing-old-pods-after-an-error}
spec: {replicas: 2}
status: {scale: {statusReplicas: 2/2}, conditions: [{type: Ready, status: "False", reason: ReconcileError}]}

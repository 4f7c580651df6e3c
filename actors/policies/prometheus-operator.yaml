# The Prometheus Operator's monitoring.coreos.com v1, v1beta1 and v1alpha1 (commit 080fb6b). `Available` counts old Pods
# too, and has a third value, `Degraded`. A false `Reconciled` is not a failure: it may only mean that a Secret has yet
# to arrive.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: prometheus-operator-prometheus}
spec:
  group: monitoring.coreos.com
  kind: Prometheus
  health:
    ready: >-
      has(self.spec.paused) && self.spec.paused
      || self.status.conditions.exists(c, c.type == "Available" && c.status == "True")
      && self.status.conditions.exists(c, c.type == "Reconciled" && c.status == "True")
      && (self.status.?updatedReplicas.orValue(0) >= self.status.?replicas.orValue(0)
      || self.spec.?updateStrategy.?type.orValue("") == "OnDelete")
    message: >-
      (self.status.conditions.filter(c, c.status != "True")
      .map(c, c.type + " is " + c.status + (has(c.reason) ? ": " + c.reason : ""))
      + ["not all of its Pods are updated"])[0]
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: prometheus-operator-prometheus-agent}
spec:
  group: monitoring.coreos.com
  kind: PrometheusAgent
  health:
    ready: >-
      has(self.spec.paused) && self.spec.paused
      || self.status.conditions.exists(c, c.type == "Available" && c.status == "True")
      && self.status.conditions.exists(c, c.type == "Reconciled" && c.status == "True")
      && (self.status.?updatedReplicas.orValue(0) >= self.status.?replicas.orValue(0)
      || self.spec.?updateStrategy.?type.orValue("") == "OnDelete")
    message: >-
      (self.status.conditions.filter(c, c.status != "True")
      .map(c, c.type + " is " + c.status + (has(c.reason) ? ": " + c.reason : ""))
      + ["not all of its Pods are updated"])[0]
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: prometheus-operator-alertmanager}
spec:
  group: monitoring.coreos.com
  kind: Alertmanager
  health:
    ready: >-
      has(self.spec.paused) && self.spec.paused
      || self.status.conditions.exists(c, c.type == "Available" && c.status == "True")
      && self.status.conditions.exists(c, c.type == "Reconciled" && c.status == "True")
      && (self.status.?updatedReplicas.orValue(0) >= self.status.?replicas.orValue(0)
      || self.spec.?updateStrategy.?type.orValue("") == "OnDelete")
    message: >-
      (self.status.conditions.filter(c, c.status != "True")
      .map(c, c.type + " is " + c.status + (has(c.reason) ? ": " + c.reason : ""))
      + ["not all of its Pods are updated"])[0]
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: prometheus-operator-thanos-ruler}
spec:
  group: monitoring.coreos.com
  kind: ThanosRuler
  health:
    ready: >-
      has(self.spec.paused) && self.spec.paused
      || self.status.conditions.exists(c, c.type == "Available" && c.status == "True")
      && self.status.conditions.exists(c, c.type == "Reconciled" && c.status == "True")
      && (self.status.?updatedReplicas.orValue(0) >= self.status.?replicas.orValue(0)
      || self.spec.?updateStrategy.?type.orValue("") == "OnDelete")
    message: >-
      (self.status.conditions.filter(c, c.status != "True")
      .map(c, c.type + " is " + c.status + (has(c.reason) ? ": " + c.reason : ""))
      + ["not all of its Pods are updated"])[0]
---
# Monitors, probes, rules and the other configuration. They have a status only if the operator is set to write one, with
# a binding for each workload that selects them.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: prometheus-operator-configuration}
spec:
  group: monitoring.coreos.com
  kind: "*"
  health:
    failed: self.status.bindings.exists(b, b.conditions.exists(c, c.type == "Accepted" && c.status == "False"))
    ready: >-
      !has(self.status) || self.status.?bindings.orValue([])
      .all(b, b.?conditions.orValue([]).all(c, c.type != "Accepted" || c.status == "True"))
    message: >-
      self.status.bindings.filter(b, b.?conditions.orValue([]).exists(c, c.status != "True"))
      .map(b, "it is not accepted by " + b.resource + " " + b.namespace + "/" + b.name)[0]

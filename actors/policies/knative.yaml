# Knative Serving v1 and Eventing v1. In Serving, Ready is Unknown during a rollout and False after a failure, or while
# a target is missing. In Eventing it is also False while a sink, a broker or an adapter starts, so nothing there counts
# as a failure.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: knative-serving}
spec:
  group: serving.knative.dev
  kind: "*"
  health:
    failed: >-
      self.status.conditions.exists(c, c.type == "Ready" && c.status == "False"
        && !(c.?reason.orValue("") in ["ConfigurationMissing", "ResolveFailed"])
        && !(self.kind == "Route" && c.?reason.orValue("") == "RevisionMissing"))
    ready: self.status.conditions.exists(c, c.type == "Ready" && c.status == "True")
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: knative-eventing}
spec:
  group: eventing.knative.dev
  kind: "*"
  health:
    ready: self.status.conditions.exists(c, c.type == "Ready" && c.status == "True")
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: knative-sources}
spec:
  group: sources.knative.dev
  kind: "*"
  health:
    ready: self.status.conditions.exists(c, c.type == "Ready" && c.status == "True")
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: knative-messaging}
spec:
  group: messaging.knative.dev
  kind: "*"
  health:
    ready: self.status.conditions.exists(c, c.type == "Ready" && c.status == "True")
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: knative-flows}
spec:
  group: flows.knative.dev
  kind: "*"
  health:
    ready: self.status.conditions.exists(c, c.type == "Ready" && c.status == "True")

# Argo Events 1.x, v1alpha1. There is no Ready condition: all conditions must be true. An EventSource or a Sensor is not
# deployed until its EventBus is ready.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: argo-events-event-bus}
spec:
  group: argoproj.io
  kind: EventBus
  health:
    failed: >-
      self.status.conditions.exists(c, c.status == "False"
        && c.reason.startsWith("Invalid"))
    ready: size(self.status.conditions) > 0 && self.status.conditions.all(c, c.status == "True")
    message: >-
      self.status.conditions.filter(c, c.status == "False").map(c, c.type + " is False: " + c.reason)[0]
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: argo-events-event-source}
spec:
  group: argoproj.io
  kind: EventSource
  health:
    failed: >-
      self.status.conditions.exists(c, c.status == "False"
        && c.reason.startsWith("Invalid"))
    ready: size(self.status.conditions) > 0 && self.status.conditions.all(c, c.status == "True")
    message: >-
      self.status.conditions.filter(c, c.status == "False").map(c, c.type + " is False: " + c.reason)[0]
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: argo-events-sensor}
spec:
  group: argoproj.io
  kind: Sensor
  health:
    failed: >-
      self.status.conditions.exists(c, c.status == "False"
        && c.reason.startsWith("Invalid") && c.reason != "InvalidEventBus")
    ready: size(self.status.conditions) > 0 && self.status.conditions.all(c, c.status == "True")
    message: >-
      self.status.conditions.filter(c, c.status == "False").map(c, c.type + " is False: " + c.reason)[0]

# Istio's v1 and v1alpha1 APIs. The CRDs declare conditions, but most objects never get a status. The optional analyzer
# writes one only while it has a finding, so its observedGeneration can stay behind for ever, and these policies do not
# read its findings. In ambient mode, two kinds say whether they are bound to their proxy.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: istio-networking}
spec:
  group: networking.istio.io
  kind: "*"
  health:
    ready: "true"
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: istio-security}
spec:
  group: security.istio.io
  kind: "*"
  health:
    ready: "true"
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: istio-telemetry}
spec:
  group: telemetry.istio.io
  kind: "*"
  health:
    ready: "true"
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: istio-extensions}
spec:
  group: extensions.istio.io
  kind: "*"
  health:
    ready: "true"
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: istio-service-entry}
spec:
  group: networking.istio.io
  kind: ServiceEntry
  health:
    ready: self.?status.?conditions.orValue([]).all(c, c.type != "istio.io/WaypointBound" || c.status == "True")
    message: >-
      "it is not bound to its waypoint: " + self.status.conditions.filter(c, c.status == "False")[0].reason
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: istio-authorization-policy}
spec:
  group: security.istio.io
  kind: AuthorizationPolicy
  health:
    ready: >-
      self.?status.?conditions.orValue([]).all(c, !(c.type in ["ZtunnelAccepted", "WaypointAccepted"])
        || c.status == "True" && c.?reason.orValue("") != "PartiallyInvalid")
    message: >-
      self.status.conditions.filter(c, c.status == "False" || c.?reason.orValue("") == "PartiallyInvalid")
      .map(c, c.type + " is " + c.status + ": " + c.reason)[0]

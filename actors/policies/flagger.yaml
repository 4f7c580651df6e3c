# Flagger 1.x, v1beta1. Flagger looks at a Canary's target once in each analysis interval. Until then, the Canary keeps
# the phase of the release before.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: flagger-canary}
spec:
  group: flagger.app
  kind: Canary
  health:
    failed: self.status.phase == "Failed"
    ready: self.status.phase in ["Initialized", "Succeeded"] || self.spec.suspend
    message: >-
      "its phase is " + self.status.phase
---
# MetricTemplates and AlertProviders get no status.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: flagger-templates}
spec:
  group: flagger.app
  kind: "*"
  health:
    ready: "true"

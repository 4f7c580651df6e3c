# Flux 2.2 and later. Stalled means that Flux has given up. It retries every other error, so those are Progressing.

# Flux empties the status of an OCI HelmRepository, and then leaves the object alone.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: flux-source}
spec:
  group: source.toolkit.fluxcd.io
  kind: "*"
  health:
    failed: self.status.conditions.exists(c, c.type == "Stalled" && c.status == "True")
    ready: >-
      self.spec.suspend || self.kind == "HelmRepository" && self.spec.type == "oci"
      || self.status.conditions.exists(c, c.type == "Ready" && c.status == "True")
        && !self.status.conditions.exists(c, c.type == "Reconciling" && c.status == "True")
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: flux-kustomization}
spec:
  group: kustomize.toolkit.fluxcd.io
  kind: Kustomization
  health:
    failed: self.status.conditions.exists(c, c.type == "Stalled" && c.status == "True")
    ready: >-
      self.spec.suspend
      || self.status.conditions.exists(c, c.type == "Ready" && c.status == "True")
        && !self.status.conditions.exists(c, c.type == "Reconciling" && c.status == "True")
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: flux-helm-release}
spec:
  group: helm.toolkit.fluxcd.io
  kind: HelmRelease
  health:
    failed: self.status.conditions.exists(c, c.type == "Stalled" && c.status == "True")
    ready: >-
      self.spec.suspend
      || self.status.conditions.exists(c, c.type == "Ready" && c.status == "True")
        && !self.status.conditions.exists(c, c.type == "Reconciling" && c.status == "True")
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: flux-image}
spec:
  group: image.toolkit.fluxcd.io
  kind: "*"
  health:
    failed: self.status.conditions.exists(c, c.type == "Stalled" && c.status == "True")
    ready: >-
      self.spec.suspend
      || self.status.conditions.exists(c, c.type == "Ready" && c.status == "True")
        && !self.status.conditions.exists(c, c.type == "Reconciling" && c.status == "True")
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: flux-receiver}
spec:
  group: notification.toolkit.fluxcd.io
  kind: Receiver
  health:
    failed: self.status.conditions.exists(c, c.type == "Stalled" && c.status == "True")
    ready: >-
      self.spec.suspend
      || self.status.conditions.exists(c, c.type == "Ready" && c.status == "True")
        && !self.status.conditions.exists(c, c.type == "Reconciling" && c.status == "True")
---
# Alerts and Providers get no status, although their versions before v1beta3 declare one.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: flux-alert}
spec:
  group: notification.toolkit.fluxcd.io
  kind: Alert
  health:
    ready: "true"
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: flux-provider}
spec:
  group: notification.toolkit.fluxcd.io
  kind: Provider
  health:
    ready: "true"

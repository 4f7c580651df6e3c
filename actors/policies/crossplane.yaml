# Crossplane 2 (commit 0a16180), with the kinds that 1.x also serves. A package is unhealthy while it starts and
# Crossplane retries it for ever, so it never fails. Compositions, environment configs and runtime configs have no
# status. Usages, Operations, activation policies, managed resources and claims follow the conventions.
#
# Older releases put no generation in their conditions, so only `currentIdentifier` shows that an upgrade was seen.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: crossplane-provider}
spec:
  group: pkg.crossplane.io
  kind: Provider
  health:
    ready: >-
      self.status.conditions.exists(c, c.?reason.orValue("") == "ReconcilePaused")
      || self.status.conditions.exists(c, c.type == "Installed" && c.status == "True")
      && self.status.conditions.exists(c, c.type == "Healthy" && c.status == "True")
      && (!has(self.status.currentIdentifier) || self.status.currentIdentifier == self.spec.package)
    message: >-
      (self.status.conditions.filter(c, c.status != "True")
      .map(c, c.type + " is " + c.status + (has(c.reason) ? ": " + c.reason : ""))
      + ["its present package is not yet healthy"])[0]
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: crossplane-function}
spec:
  group: pkg.crossplane.io
  kind: Function
  health:
    ready: >-
      self.status.conditions.exists(c, c.?reason.orValue("") == "ReconcilePaused")
      || self.status.conditions.exists(c, c.type == "Installed" && c.status == "True")
      && self.status.conditions.exists(c, c.type == "Healthy" && c.status == "True")
      && (!has(self.status.currentIdentifier) || self.status.currentIdentifier == self.spec.package)
    message: >-
      (self.status.conditions.filter(c, c.status != "True")
      .map(c, c.type + " is " + c.status + (has(c.reason) ? ": " + c.reason : ""))
      + ["its present package is not yet healthy"])[0]
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: crossplane-configuration}
spec:
  group: pkg.crossplane.io
  kind: Configuration
  health:
    ready: >-
      self.status.conditions.exists(c, c.?reason.orValue("") == "ReconcilePaused")
      || self.status.conditions.exists(c, c.type == "Installed" && c.status == "True")
      && self.status.conditions.exists(c, c.type == "Healthy" && c.status == "True")
      && (!has(self.status.currentIdentifier) || self.status.currentIdentifier == self.spec.package)
    message: >-
      (self.status.conditions.filter(c, c.status != "True")
      .map(c, c.type + " is " + c.status + (has(c.reason) ? ": " + c.reason : ""))
      + ["its present package is not yet healthy"])[0]
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: crossplane-composite-resource-definition}
spec:
  group: apiextensions.crossplane.io
  kind: CompositeResourceDefinition
  health:
    ready: >-
      self.status.conditions.exists(c, c.type == "Established" && c.status == "True")
      && (!has(self.spec.claimNames) || self.status.conditions.exists(c, c.type == "Offered" && c.status == "True"))
    message: >-
      self.status.conditions.exists(c, c.type == "Established" && c.status == "True")
      ? "its claim is not offered yet" : "it is not established yet"
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: crossplane-managed-resource-definition}
spec:
  group: apiextensions.crossplane.io
  kind: ManagedResourceDefinition
  health:
    ready: >-
      self.status.conditions.exists(c, c.type == "Established" && c.status == "True")
      || self.spec.?state.orValue("Inactive") == "Inactive"
      && self.status.conditions.exists(c, c.?reason.orValue("") == "InactiveManagedResource")
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: crossplane-cron-operation}
spec:
  group: ops.crossplane.io
  kind: CronOperation
  health:
    failed: self.status.conditions.exists(c, c.?reason.orValue("") == "ScheduleInvalid")
    ready: >-
      self.status.conditions.exists(c, c.type == "Scheduling" && c.status == "True")
      || self.status.conditions.exists(c, c.?reason.orValue("") == "SchedulePaused")
    message: >-
      self.status.conditions.filter(c, c.type == "Scheduling")
      .map(c, c.type + " is " + c.status + (has(c.reason) ? ": " + c.reason : ""))[0]
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: crossplane-watch-operation}
spec:
  group: ops.crossplane.io
  kind: WatchOperation
  health:
    ready: >-
      self.status.conditions.exists(c, c.type == "Watching" && c.status == "True")
      || self.status.conditions.exists(c, c.?reason.orValue("") == "WatchPaused")
    message: >-
      self.status.conditions.filter(c, c.type == "Watching")
      .map(c, c.type + " is " + c.status + (has(c.reason) ? ": " + c.reason : ""))[0]
---
# Plain configuration, though its schema can declare conditions.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: crossplane-store-config}
spec:
  group: secrets.crossplane.io
  kind: StoreConfig
  health:
    ready: "true"
---
# A provider's configuration declares conditions, but gets no status until a managed resource uses it.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: crossplane-aws-provider-config}
spec: {group: aws.upbound.io, kind: ProviderConfig, health: {ready: "true"}}
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: crossplane-azure-provider-config}
spec: {group: azure.upbound.io, kind: ProviderConfig, health: {ready: "true"}}
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: crossplane-gcp-provider-config}
spec: {group: gcp.upbound.io, kind: ProviderConfig, health: {ready: "true"}}
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: crossplane-tf-provider-config}
spec: {group: tf.upbound.io, kind: ProviderConfig, health: {ready: "true"}}
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: crossplane-helm-provider-config}
spec: {group: helm.crossplane.io, kind: ProviderConfig, health: {ready: "true"}}
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: crossplane-kubernetes-provider-config}
spec: {group: kubernetes.crossplane.io, kind: ProviderConfig, health: {ready: "true"}}

# External Secrets v1 and v1beta1. Nothing counts as a failure: the operator gives the same reasons for a lasting error
# as for a store or a credential that has not arrived yet, and it retries both.

# syncedResourceVersion begins with the generation that was synced. It can lag if the spec asks for one sync only.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: external-secrets-external-secret}
spec:
  group: external-secrets.io
  kind: ExternalSecret
  health:
    ready: >-
      self.status.conditions.exists(c, c.type == "Ready" && c.status == "True" && (c.reason != "SecretSynced"
        || !has(self.status.syncedResourceVersion)
        || self.status.syncedResourceVersion.startsWith(string(self.metadata.generation) + "-")
        || self.spec.refreshPolicy == "CreatedOnce" || self.spec.target.immutable
        || self.spec.?refreshPolicy.orValue("") != "OnChange" && self.spec.refreshInterval.matches("^[0hms]+$")))
    message: >-
      self.status.conditions.exists(c, c.type == "Ready" && c.status == "True")
      ? "it has not synced its current generation" : ""
---
# In older releases, a ClusterExternalSecret keeps a true Ready condition after a namespace has failed.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: external-secrets-stores-and-others}
spec:
  group: external-secrets.io
  kind: "*"
  health:
    ready: >-
      self.status.conditions.exists(c, c.type == "Ready" && c.status == "True")
      && size(self.status.?failedNamespaces.orValue([])) == 0
    message: >-
      size(self.status.failedNamespaces) > 0 ? "it has failed in " + self.status.failedNamespaces[0]["namespace"] : ""

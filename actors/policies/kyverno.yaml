# Kyverno's kyverno.io and policies.kyverno.io (commit 021e531). Policy and ClusterPolicy follow the conventions: their
# `Ready` condition is false, with the reason `Failed`, until the webhook is configured.
#
# These two declare conditions, but get only the time of their last run.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: kyverno-cleanup-policy}
spec:
  group: kyverno.io
  kind: CleanupPolicy
  health:
    ready: "true"
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: kyverno-cluster-cleanup-policy}
spec:
  group: kyverno.io
  kind: ClusterCleanupPolicy
  health:
    ready: "true"
---
# Newer releases write no status for an entry that caches Kubernetes objects.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: kyverno-global-context-entry}
spec:
  group: kyverno.io
  kind: GlobalContextEntry
  health:
    ready: self.?status.?conditions.orValue([]).all(c, c.type != "Ready" || c.status == "True")
---
# The validating, mutating, generating and image policies, with their namespaced forms.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: kyverno-policies}
spec:
  group: policies.kyverno.io
  kind: "*"
  health:
    ready: self.status.conditionStatus.ready
    message: >-
      self.status.conditionStatus.conditions.filter(c, c.status != "True").map(c, c.type + " is " + c.status)[0]
---
# Kyverno reports no readiness for these three.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: kyverno-deleting-policy}
spec:
  group: policies.kyverno.io
  kind: DeletingPolicy
  health:
    ready: "true"
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: kyverno-namespaced-deleting-policy}
spec:
  group: policies.kyverno.io
  kind: NamespacedDeletingPolicy
  health:
    ready: "true"
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: kyverno-policy-exception}
spec:
  group: policies.kyverno.io
  kind: PolicyException
  health:
    ready: "true"

# Open Cluster Management, policy.open-cluster-management.io/v1 and v1beta1. NonCompliant is Progressing, because a
# policy passes through it while the objects that it enforces or checks come up.

# A Policy whose placement selects no cluster never gets a verdict.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: open-cluster-management-policy}
spec:
  group: policy.open-cluster-management.io
  kind: Policy
  health:
    ready: >-
      self.spec.disabled || self.status.compliant == "Compliant"
      || !has(self.status.compliant) && size(self.status.placement) > 0 && size(self.status.?status.orValue([])) == 0
    message: >-
      "it is " + self.status.compliant
---
# Nor does a set that is empty, or whose policies are all disabled.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: open-cluster-management-policy-set}
spec:
  group: policy.open-cluster-management.io
  kind: PolicySet
  health:
    ready: >-
      size(self.spec.policies) == 0 || self.status.compliant == "Compliant"
      || !has(self.status.compliant) && self.status.statusMessage.matches("^Disabled policies: [^;]*$")
    message: >-
      "it is " + self.status.compliant
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: open-cluster-management-configuration-policy}
spec:
  group: policy.open-cluster-management.io
  kind: ConfigurationPolicy
  health:
    ready: >-
      self.status.compliant == "Compliant"
      && (!has(self.status.lastEvaluatedGeneration) || self.status.lastEvaluatedGeneration >= self.metadata.generation)
    message: >-
      self.status.compliant == "Compliant" ? "its current generation has not been evaluated"
      : "it is " + self.status.compliant
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: open-cluster-management-operator-policy}
spec:
  group: policy.open-cluster-management.io
  kind: OperatorPolicy
  health:
    ready: self.status.compliant == "Compliant"
    message: >-
      "it is " + self.status.compliant
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: open-cluster-management-certificate-policy}
spec:
  group: policy.open-cluster-management.io
  kind: CertificatePolicy
  health:
    ready: self.status.compliant == "Compliant"
    message: >-
      "it is " + self.status.compliant

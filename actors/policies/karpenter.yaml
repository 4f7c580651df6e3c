# Karpenter v1 and its AWS provider. A v1beta1 object may never get conditions.

# NodeRegistrationHealthy is no part of Ready. It is Unknown until the pool launches a node.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: karpenter-node-pool}
spec:
  group: karpenter.sh
  kind: NodePool
  health:
    failed: >-
      self.status.conditions.exists(c,
        c.type in ["ValidationSucceeded", "NodeRegistrationHealthy"] && c.status == "False")
    ready: >-
      self.status.conditions.exists(c, c.type == "Ready" && c.status == "True")
      || self.apiVersion.endsWith("/v1beta1") && size(self.?status.?conditions.orValue([])) == 0
    message: >-
      self.status.conditions.filter(c, c.type != "Ready" && c.status == "False")
      .map(c, c.type + " is False: " + c.reason)[0]
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: karpenter-ec2-node-class}
spec:
  group: karpenter.k8s.aws
  kind: EC2NodeClass
  health:
    failed: >-
      self.status.conditions.exists(c, c.type == "ValidationSucceeded" && c.status == "False"
        && (c.reason == "TagValidationFailed" || c.reason.endsWith("AuthCheckFailed")))
    ready: >-
      self.status.conditions.exists(c, c.type == "Ready" && c.status == "True")
      || self.apiVersion.endsWith("/v1beta1") && size(self.?status.?conditions.orValue([])) == 0
    message: >-
      self.status.conditions.filter(c, c.type != "Ready" && c.status == "False")
      .map(c, c.type + " is False: " + c.reason)[0]

# cert-manager 1.x, v1. Ready is False during a first issuance, and while an issuer waits for its Secret.

# Issuing is False only after an attempt has failed. The old certificate may still be valid then.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: cert-manager-certificate}
spec:
  group: cert-manager.io
  kind: Certificate
  health:
    failed: self.status.conditions.exists(c, c.type == "Issuing" && c.status == "False")
    ready: >-
      self.status.conditions.exists(c, c.type == "Ready" && c.status == "True")
      && !self.status.conditions.exists(c, c.type == "Issuing" && c.status == "True")
    message: >-
      self.status.conditions.filter(c, c.type == "Issuing").map(c, "Issuing is " + c.status + ": " + c.reason)[0]
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: cert-manager-issuers-and-requests}
spec:
  group: cert-manager.io
  kind: "*"
  health:
    failed: >-
      self.status.conditions.exists(c, c.type in ["Denied", "InvalidRequest"] && c.status == "True"
        || c.type == "Ready" && c.status == "False" && c.reason in ["InvalidConfig", "InvalidURL", "Failed", "Denied"])
    ready: self.status.conditions.exists(c, c.type == "Ready" && c.status == "True")

# The 3scale operator, capabilities.3scale.net/v1beta1 and v1alpha1. The operator retries after Failed, and also sets it
# on an Orphan that waits for another object, so only Invalid is final. An older Tenant has an ID and no conditions.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: 3scale-capabilities}
spec:
  group: capabilities.3scale.net
  kind: "*"
  health:
    failed: self.status.conditions.exists(c, c.type == "Invalid" && c.status == "True")
    ready: >-
      self.status.conditions.exists(c, c.type in ["Ready", "Synced"] && c.status == "True")
        && !self.status.conditions.exists(c, c.type in ["Failed", "Orphan"] && c.status == "True")
      || !has(self.status.conditions) && self.status.tenantId > 0
    message: >-
      (["Invalid", "Orphan", "Failed"].filter(t, self.status.conditions.exists(c, c.type == t && c.status == "True"))
        .map(t, "its condition " + t + " is true") + ["it is not synchronized"])[0]

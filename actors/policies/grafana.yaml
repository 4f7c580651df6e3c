# The Grafana operator 5.x, grafana.integreatly.org/v1beta1.

# The last stage says "failed" until Grafana answers, and each stage is retried.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: grafana-grafana}
spec:
  group: grafana.integreatly.org
  kind: Grafana
  health:
    ready: self.spec.suspend || self.status.stage == "complete" && self.status.stageStatus == "success"
    message: >-
      "its stage is " + self.status.stage + ": " + self.status.stageStatus
---
# Dashboards, data sources, folders and the like. Older releases write a hash and no conditions.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: grafana-content}
spec:
  group: grafana.integreatly.org
  kind: "*"
  health:
    failed: >-
      self.status.conditions.exists(c,
        c.type in ["InvalidSpec", "NotificationPolicyLoopDetected"] && c.status == "True")
    ready: >-
      self.spec.suspend
      || !self.status.?NoMatchingInstances.orValue(false) && (size(self.status.?conditions.orValue([])) > 0
        ? self.status.conditions.exists(c, c.type.endsWith("Synchronized") && c.status == "True")
          && !self.status.conditions.exists(c, c.type.startsWith("NoMatching") && c.status == "True")
        : self.status.hash != "" && self.status.?lastMessage.orValue("") == "")
    message: >-
      (self.status.?conditions.orValue([]).filter(c, c.status == (c.type.endsWith("Synchronized") ? "False" : "True"))
        .map(c, c.type + " is " + c.status + ": " + c.reason)
      + [self.status.?NoMatchingInstances.orValue(false) ? "no Grafana matches it" : "it is not synchronized"])[0]
---
# A route is applied as part of the notification policy that selects it.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: grafana-notification-policy-route}
spec:
  group: grafana.integreatly.org
  kind: GrafanaNotificationPolicyRoute
  health:
    ready: "true"

# Argo CD 2.x and 3.x, v1alpha1. An AppProject has no conditions and needs no policy.

# An Application has no observedGeneration, so its target revisions must be the ones that were last compared. One that
# waits for a manual sync is Progressing. Suspended can mean a suspended CronJob, which is fine, or a Rollout that has
# paused halfway.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: argo-cd-application}
spec:
  group: argoproj.io
  kind: Application
  health:
    failed: >-
      self.status.conditions.exists(c, c.type == "InvalidSpecError")
      || !has(self.operation) && (self.status.operationState.phase in ["Failed", "Error"]
        || self.status.health.status == "Degraded" && self.status.sync.status == "Synced")
    ready: >-
      self.status.sync.status == "Synced" && !has(self.operation)
      && (!has(self.status.operationState) || self.status.operationState.phase == "Succeeded")
      && (self.status.health.status == "Healthy"
        || self.status.health.status == "Suspended" && !self.status.resources.exists(r, r.kind == "Rollout"))
      && !(has(self.status.conditions) && self.status.conditions.exists(c, c.type.endsWith("Error")))
      && (size(self.spec.?sources.orValue([])) > 0
        ? self.spec.sources.map(s, s.?targetRevision.orValue(""))
          == self.status.sync.comparedTo.sources.map(s, s.?targetRevision.orValue(""))
        : !has(self.spec.source) || self.spec.source.?targetRevision.orValue("")
          == self.status.sync.comparedTo.source.?targetRevision.orValue(""))
    message: >-
      has(self.status.conditions) && self.status.conditions.exists(c, c.type.endsWith("Error"))
        ? "it reports " + self.status.conditions.filter(c, c.type.endsWith("Error"))[0].type
      : has(self.status.operationState) && self.status.operationState.phase != "Succeeded"
        ? "the phase of its sync is " + self.status.operationState.phase
      : self.status.sync.status == "Synced" && self.status.health.status == "Healthy"
        ? "it has not synced its target revision"
      : "it is " + self.status.sync.status + " and " + self.status.health.status
---
# This judges whether the Applications were generated, and not their health. A generator's error may be an outage.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: argo-cd-application-set}
spec:
  group: argoproj.io
  kind: ApplicationSet
  health:
    failed: >-
      self.status.conditions.exists(c, c.type == "ErrorOccurred" && c.status == "True"
        && c.reason in ["RenderTemplateParamsError", "ApplicationValidationError"])
    ready: >-
      self.status.conditions.exists(c, c.type == "ResourcesUpToDate" && c.status == "True")
      && !self.status.conditions.exists(c, c.type in ["ErrorOccurred", "RolloutProgressing"] && c.status == "True")
    message: >-
      self.status.conditions.filter(c, c.type in ["ErrorOccurred", "RolloutProgressing"] && c.status == "True")
      .map(c, c.type + " is True: " + c.reason)[0]

# Argo Workflows 3.x, v1alpha1. As with a Job, a Workflow is Ready when it has succeeded or is declared suspended.
# Templates have no status and need no policy.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: argo-workflows-workflow}
spec:
  group: argoproj.io
  kind: Workflow
  health:
    failed: self.status.phase in ["Failed", "Error"]
    ready: self.status.phase == "Succeeded" || self.spec.suspend
    message: >-
      "its phase is " + self.status.phase
---
# A CronWorkflow may have no status before its first run. The next run can clear a SubmissionError.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: argo-workflows-cron-workflow}
spec:
  group: argoproj.io
  kind: CronWorkflow
  health:
    failed: self.status.conditions.exists(c, c.type == "SpecError" && c.status == "True")
    ready: >-
      self.spec.suspend
      || !self.?status.?conditions.orValue([]).exists(c, c.type == "SubmissionError" && c.status == "True")

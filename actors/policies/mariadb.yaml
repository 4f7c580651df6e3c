# The MariaDB operator, k8s.mariadb.com/v1alpha1. The conventions read the Ready condition of the other kinds.

# Ready can be true while an update is pending, or when only the first Job has ended.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: mariadb-mariadb}
spec:
  group: k8s.mariadb.com
  kind: MariaDB
  health:
    ready: >-
      self.spec.suspend
      || self.status.conditions.exists(c, c.type == "Ready" && c.status == "True"
          && !(c.reason in ["PendingUpdate", "Initializing"]))
        && !self.status.conditions.exists(c, c.status == "False"
          && c.type in ["Updated", "GaleraReady", "PrimarySwitched", "StorageResized", "BackupRestored"])
    message: >-
      self.status.conditions.filter(c, c.status == "False" || c.reason in ["PendingUpdate", "Initializing"])
        .map(c, c.type + " is " + c.status + ": " + c.reason)[0]
---
# Complete is also true of a Job that has failed. A schedule need not have run yet. After a failed run it keeps the
# reason CronJobScheduled, and only its message differs.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: mariadb-backup}
spec:
  group: k8s.mariadb.com
  kind: Backup
  health:
    failed: self.status.conditions.exists(c, c.type == "Complete" && c.reason == "JobFailed")
    ready: >-
      self.status.conditions.exists(c, c.type == "Complete"
        && (c.status == "True" || has(self.spec.schedule) && c.reason != "Failed" && c.message != "Failed"))
    message: >-
      self.status.conditions.filter(c, c.type == "Complete")
        .map(c, c.message == "Failed" ? "its last run has failed" : "it is not complete: " + c.reason)[0]
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: mariadb-physical-backup}
spec:
  group: k8s.mariadb.com
  kind: PhysicalBackup
  health:
    failed: self.status.conditions.exists(c, c.type == "Complete" && c.reason == "JobFailed")
    ready: >-
      self.status.conditions.exists(c, c.type == "Complete"
        && (c.status == "True" || has(self.spec.schedule) && c.reason != "Failed" && c.message != "Failed"))
    message: >-
      self.status.conditions.filter(c, c.type == "Complete")
        .map(c, c.message == "Failed" ? "its last run has failed" : "it is not complete: " + c.reason)[0]
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: mariadb-sql-job}
spec:
  group: k8s.mariadb.com
  kind: SqlJob
  health:
    failed: self.status.conditions.exists(c, c.type == "Complete" && c.reason == "JobFailed")
    ready: >-
      self.status.conditions.exists(c, c.type == "Complete"
        && (c.status == "True" || has(self.spec.schedule) && c.reason != "Failed" && c.message != "Failed"))
    message: >-
      self.status.conditions.filter(c, c.type == "Complete")
        .map(c, c.message == "Failed" ? "its last run has failed" : "it is not complete: " + c.reason)[0]
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: mariadb-restore}
spec:
  group: k8s.mariadb.com
  kind: Restore
  health:
    failed: self.status.conditions.exists(c, c.type == "Complete" && c.reason == "JobFailed")
    ready: self.status.conditions.exists(c, c.type == "Complete" && c.status == "True")
    message: >-
      self.status.conditions.filter(c, c.type == "Complete")
        .map(c, c.message == "Failed" ? "its last run has failed" : "it is not complete: " + c.reason)[0]

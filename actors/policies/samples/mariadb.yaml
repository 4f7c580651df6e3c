apiVersion: k8s.mariadb.com/v1alpha1
kind: MariaDB
metadata: {name: ready-running}
status: {conditions: [{type: Ready, status: "True", reason: StatefulSetReady}]}
---
apiVersion: k8s.mariadb.com/v1alpha1
kind: MariaDB
metadata: {name: progressing-pending-update}
status: {conditions: [{type: Ready, status: "True", reason: PendingUpdate}]}
---
apiVersion: k8s.mariadb.com/v1alpha1
kind: MariaDB
metadata: {name: progressing-starting}
status: {conditions: [{type: Ready, status: "False", reason: StatefulSetNotReady}]}
---
apiVersion: k8s.mariadb.com/v1alpha1
kind: Backup
metadata: {name: ready-scheduled}
spec: {schedule: {cron: "0 3 * * *"}}
status: {conditions: [{type: Complete, status: "False", reason: CronJobScheduled, message: Scheduled}]}
---
apiVersion: k8s.mariadb.com/v1alpha1
kind: Backup
metadata: {name: progressing-last-run-failed}
spec: {schedule: {cron: "0 3 * * *"}}
status: {conditions: [{type: Complete, status: "False", reason: CronJobScheduled, message: Failed}]}
---
apiVersion: k8s.mariadb.com/v1alpha1
kind: Backup
metadata: {name: failed-backup}
status: {conditions: [{type: Complete, status: "True", reason: JobFailed, message: Failed}]}
---
apiVersion: k8s.mariadb.com/v1alpha1
kind: PhysicalBackup
metadata: {name: ready-physical}
status: {conditions: [{type: Complete, status: "True", reason: JobComplete, message: Success}]}
---
apiVersion: k8s.mariadb.com/v1alpha1
kind: SqlJob
metadata: {name: progressing-job}
spec: {}
status: {conditions: [{type: Complete, status: "False", reason: JobRunning, message: Running}]}
---
apiVersion: k8s.mariadb.com/v1alpha1
kind: SqlJob
metadata: {name: failed-job}
status: {conditions: [{type: Complete, status: "True", reason: JobFailed, message: Failed}]}
---
apiVersion: k8s.mariadb.com/v1alpha1
kind: Restore
metadata: {name: ready-restore}
status: {conditions: [{type: Complete, status: "True", reason: JobComplete, message: Success}]}
---
apiVersion: k8s.mariadb.com/v1alpha1
kind: Restore
metadata: {name: failed-restore}
status: {conditions: [{type: Complete, status: "True", reason: JobFailed, message: Failed}]}

apiVersion: postgresql.cnpg.io/v1
kind: Cluster
metadata: {name: ready-healthy}
spec: {instances: 3}
status:
  phase: Cluster in healthy state
  readyInstances: 3
  conditions:
    - {type: Ready, status: "True"}
    - {type: ContinuousArchiving, status: "True"}
---
apiVersion: postgresql.cnpg.io/v1
kind: Cluster
metadata: {name: ready-hibernated, annotations: {cnpg.io/hibernation: "on"}}
spec: {instances: 3}
status:
  phase: Cluster in healthy state
  conditions:
    - {type: Ready, status: "False"}
    - {type: cnpg.io/hibernation, status: "True", reason: Hibernated}
---
apiVersion: postgresql.cnpg.io/v1
kind: Cluster
metadata: {name: progressing-hibernating, annotations: {cnpg.io/hibernation: "on"}}
spec: {instances: 3}
status:
  phase: Cluster in healthy state
  readyInstances: 3
  conditions:
    - {type: cnpg.io/hibernation, status: "False", reason: DeletingPods}
---
apiVersion: postgresql.cnpg.io/v1
kind: Cluster
metadata: {name: progressing-configuring}
spec: {instances: 3}
status: {phase: Applying configuration, readyInstances: 3}
---
apiVersion: postgresql.cnpg.io/v1
kind: Cluster
metadata: {name: progressing-new-image}
spec: {instances: 3, imageName: "postgres:17.2"}
status: {phase: Cluster in healthy state, readyInstances: 3, image: "postgres:17.1"}
---
apiVersion: postgresql.cnpg.io/v1
kind: Cluster
metadata: {name: progressing-not-archiving}
spec: {instances: 3}
status:
  phase: Cluster in healthy state
  readyInstances: 3
  conditions:
    - {type: Ready, status: "True"}
    - {type: ContinuousArchiving, status: "False"}
---
apiVersion: postgresql.cnpg.io/v1
kind: Cluster
metadata: {name: failed-unrecoverable}
status: {phase: Cluster is unrecoverable and needs manual intervention}
---
apiVersion: postgresql.cnpg.io/v1
kind: Backup
metadata: {name: ready-completed}
status: {phase: completed}
---
apiVersion: postgresql.cnpg.io/v1
kind: Backup
metadata: {name: progressing-running}
status: {phase: running}
---
apiVersion: postgresql.cnpg.io/v1
kind: Backup
metadata: {name: failed-backup}
status: {phase: failed}
---
apiVersion: postgresql.cnpg.io/v1
kind: Database
metadata: {name: ready-database}
status: {applied: true}
---
apiVersion: postgresql.cnpg.io/v1
kind: DatabaseRole
metadata: {name: ready-database-role}
status: {applied: true}
---
apiVersion: postgresql.cnpg.io/v1
kind: Publication
metadata: {name: ready-publication}
status: {applied: true}
---
apiVersion: postgresql.cnpg.io/v1
kind: Subscription
metadata: {name: ready-subscription}
status: {applied: true}
---
apiVersion: postgresql.cnpg.io/v1
kind: Database
metadata: {name: ready-on-replica}
status: {message: waiting for the cluster to become primary}
---
apiVersion: postgresql.cnpg.io/v1
kind: Database
metadata: {name: progressing-error}
status: {applied: false}
---
apiVersion: postgresql.cnpg.io/v1
kind: Subscription
metadata: {name: progressing-new}

apiVersion: ceph.rook.io/v1
kind: CephCluster
metadata: {name: ready-healthy}
status: {phase: Ready, ceph: {health: HEALTH_OK}, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: ceph.rook.io/v1
kind: CephCluster
metadata: {name: ready-external}
status: {phase: Connected, ceph: {health: HEALTH_OK}, conditions: [{type: Connected, status: "True"}]}
---
apiVersion: ceph.rook.io/v1
kind: CephCluster
metadata: {name: ready-unchecked}
spec: {healthCheck: {daemonHealth: {status: {disabled: true}}}}
status: {phase: Ready, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: ceph.rook.io/v1
kind: CephCluster
metadata: {name: progressing-warning}
status: {phase: Ready, ceph: {health: HEALTH_WARN}, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: ceph.rook.io/v1
kind: CephCluster
metadata: {name: progressing-upgrading}
status:
  phase: Ready
  ceph: {health: HEALTH_OK}
  conditions:
    - {type: Ready, status: "True"}
    - {type: Progressing, status: "True", reason: ClusterProgressing}
---
apiVersion: ceph.rook.io/v1
kind: CephCluster
metadata: {name: failed-orchestration}
status:
  phase: Progressing
  state: Error
  conditions:
    - {type: Progressing, status: "False", reason: ClusterProgressing}
---
apiVersion: ceph.rook.io/v1
kind: CephBlockPool
metadata: {name: ready-pool}
status: {phase: Ready}
---
apiVersion: ceph.rook.io/v1
kind: CephBlockPool
metadata: {name: failed-pool}
status: {phase: Failure}
---
apiVersion: ceph.rook.io/v1
kind: CephObjectStore
metadata: {name: ready-store}
status: {phase: Connected}
---
apiVersion: ceph.rook.io/v1
kind: CephFilesystem
metadata: {name: progressing-file-system}
status: {phase: Progressing}
---
apiVersion: ceph.rook.io/v1
kind: CephObjectStoreUser
metadata: {name: progressing-no-store}
status: {phase: ReconcileFailed}
---
apiVersion: ceph.rook.io/v1
kind: CephBucketNotification
metadata: {name: ready-notification}
---
apiVersion: ceph.rook.io/v1
kind: CephCOSIDriver
metadata: {name: ready-driver}

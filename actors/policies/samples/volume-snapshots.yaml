apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshot
metadata: {name: ready-snapshot}
status: {readyToUse: true}
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshot
metadata: {name: progressing-new}
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshot
metadata: {name: progressing-retry}
status: {readyToUse: false, error: {message: "timed out"}}
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotContent
metadata: {name: ready-content}
status: {readyToUse: true}
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotContent
metadata: {name: progressing-content}
status: {readyToUse: false}

apiVersion: grafana.integreatly.org/v1beta1
kind: Grafana
metadata: {name: ready-grafana}
status: {stage: complete, stageStatus: success}
---
apiVersion: grafana.integreatly.org/v1beta1
kind: Grafana
metadata: {name: progressing-starting}
status: {stage: complete, stageStatus: failed}
---
apiVersion: grafana.integreatly.org/v1beta1
kind: GrafanaDashboard
metadata: {name: ready-dashboard}
status: {conditions: [{type: DashboardSynchronized, status: "True", reason: ApplySuccessful}]}
---
apiVersion: grafana.integreatly.org/v1beta1
kind: GrafanaDatasource
metadata: {name: ready-older-release}
status: {hash: abc}
---
apiVersion: grafana.integreatly.org/v1beta1
kind: GrafanaDashboard
metadata: {name: ready-suspended}
spec: {suspend: true}
---
apiVersion: grafana.integreatly.org/v1beta1
kind: GrafanaDatasource
metadata: {name: progressing-no-instance}
status: {hash: abc, NoMatchingInstances: true}
---
apiVersion: grafana.integreatly.org/v1beta1
kind: GrafanaDashboard
metadata: {name: progressing-no-folder}
status:
  conditions:
    - {type: DashboardSynchronized, status: "True", reason: ApplySuccessful}
    - {type: NoMatchingFolder, status: "True", reason: NotFound}
---
apiVersion: grafana.integreatly.org/v1beta1
kind: GrafanaFolder
metadata: {name: progressing-retrying}
status: {conditions: [{type: FolderSynchronized, status: "False", reason: ApplyFailed}]}
---
apiVersion: grafana.integreatly.org/v1beta1
kind: GrafanaDashboard
metadata: {name: failed-invalid}
status: {conditions: [{type: InvalidSpec, status: "True", reason: InvalidModelResolution}]}
---
apiVersion: grafana.integreatly.org/v1beta1
kind: GrafanaNotificationPolicyRoute
metadata: {name: ready-route}

apiVersion: route.openshift.io/v1
kind: Route
metadata: {name: ready-admitted}
status: {ingress: [{routerName: default, conditions: [{type: Admitted, status: "True"}]}]}
---
apiVersion: route.openshift.io/v1
kind: Route
metadata: {name: progressing-no-router}
status: {ingress: []}
---
apiVersion: route.openshift.io/v1
kind: Route
metadata: {name: failed-host-taken}
status:
  ingress:
    - {routerName: default, conditions: [{type: Admitted, status: "True"}]}
    - {routerName: internal, conditions: [{type: Admitted, status: "False", reason: HostAlreadyClaimed}]}

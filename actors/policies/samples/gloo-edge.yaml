apiVersion: gateway.solo.io/v1
kind: VirtualService
metadata: {name: ready-service}
status: {statuses: {gloo-system: {state: Accepted}, canary: {state: 1}}}
---
apiVersion: gateway.solo.io/v1
kind: VirtualService
metadata: {name: ready-flat-service}
status: {state: 1}
---
apiVersion: gateway.solo.io/v1
kind: RouteOption
metadata: {name: ready-without-status}
---
apiVersion: gateway.solo.io/v1
kind: VirtualService
metadata: {name: progressing-new-service}
---
apiVersion: gateway.solo.io/v1
kind: VirtualService
metadata: {name: progressing-pending-service}
status: {statuses: {gloo-system: {reportedBy: gloo}}}
---
apiVersion: gateway.solo.io/v1
kind: VirtualService
metadata: {name: progressing-warning-service}
status: {state: 3}
---
apiVersion: gateway.solo.io/v1
kind: VirtualService
metadata: {name: failed-service}
status: {statuses: {gloo-system: {state: Accepted}, canary: {state: 2}}}
---
apiVersion: gateway.solo.io/v1
kind: VirtualService
metadata: {name: failed-flat-service}
status: {state: Rejected}
---
apiVersion: gloo.solo.io/v1
kind: Upstream
metadata: {name: ready-upstream}
status: {statuses: {gloo-system: {state: Accepted}, canary: {state: 1}}}
---
apiVersion: gloo.solo.io/v1
kind: Upstream
metadata: {name: ready-flat-upstream}
status: {state: 1}
---
apiVersion: gloo.solo.io/v1
kind: Settings
metadata: {name: ready-without-status}
---
apiVersion: gloo.solo.io/v1
kind: Upstream
metadata: {name: progressing-new-upstream}
---
apiVersion: gloo.solo.io/v1
kind: Upstream
metadata: {name: progressing-pending-upstream}
status: {statuses: {gloo-system: {reportedBy: gloo}}}
---
apiVersion: gloo.solo.io/v1
kind: Upstream
metadata: {name: progressing-warning-upstream}
status: {state: 3}
---
apiVersion: gloo.solo.io/v1
kind: Upstream
metadata: {name: failed-upstream}
status: {statuses: {gloo-system: {state: Accepted}, canary: {state: 2}}}
---
apiVersion: gloo.solo.io/v1
kind: Upstream
metadata: {name: failed-flat-upstream}
status: {state: Rejected}

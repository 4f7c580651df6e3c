apiVersion: promoter.argoproj.io/v1alpha1
kind: CommitStatus
metadata: {name: ready-published-success}
spec: {name: load-test, phase: success}
status: {phase: success, conditions: [{type: Ready, status: "True", reason: ReconciliationSuccess}]}
---
apiVersion: promoter.argoproj.io/v1alpha1
kind: CommitStatus
metadata: {name: ready-published-pending}
spec: {name: load-test, phase: pending}
status: {phase: pending, conditions: [{type: Ready, status: "True", reason: ReconciliationSuccess}]}
---
apiVersion: promoter.argoproj.io/v1alpha1
kind: CommitStatus
metadata: {name: ready-published-failure}
spec: {name: load-test, phase: failure}
status: {phase: failure, conditions: [{type: Ready, status: "True", reason: ReconciliationSuccess}]}
---
apiVersion: promoter.argoproj.io/v1alpha1
kind: CommitStatus
metadata: {name: progressing-not-published}
spec: {name: load-test, phase: success}
status: {conditions: [{type: Ready, status: "False", reason: ReconciliationError}]}
---
apiVersion: promoter.argoproj.io/v1alpha1
kind: CommitStatus
metadata: {name: progressing-new}
spec: {name: load-test, phase: success}

apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: ready-workflow}
status: {phase: Succeeded}
---
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: ready-suspended}
spec: {suspend: true}
status: {phase: Running}
---
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: progressing-workflow}
spec: {}
status: {phase: Running}
---
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: failed-workflow}
status: {phase: Error}
---
apiVersion: argoproj.io/v1alpha1
kind: CronWorkflow
metadata: {name: ready-before-first-run}
spec: {}
---
apiVersion: argoproj.io/v1alpha1
kind: CronWorkflow
metadata: {name: progressing-submission}
spec: {}
status: {conditions: [{type: SubmissionError, status: "True"}]}
---
apiVersion: argoproj.io/v1alpha1
kind: CronWorkflow
metadata: {name: failed-spec}
spec: {}
status: {conditions: [{type: SpecError, status: "True"}]}

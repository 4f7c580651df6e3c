apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: ready-idle}
status:
  conditions: [{type: Ready, status: "True"}, {type: Active, status: "False"}, {type: Fallback, status: "False"}]
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: ready-paused}
status: {conditions: [{type: Ready, status: Unknown}, {type: Paused, status: "True"}]}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: progressing-no-target}
status: {conditions: [{type: Ready, status: "False", reason: ScaledObjectCheckFailed}]}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: progressing-fallback}
status: {conditions: [{type: Ready, status: "True"}, {type: Fallback, status: "True"}]}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledJob
metadata: {name: ready-job}
status: {conditions: [{type: Ready, status: "True"}, {type: Active, status: "False"}]}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledJob
metadata: {name: progressing-trigger}
status: {conditions: [{type: Ready, status: Unknown, reason: PartialTriggerError}]}

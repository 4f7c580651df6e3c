apiVersion: flagger.app/v1beta1
kind: Canary
metadata: {name: ready-initialized}
status: {phase: Initialized}
---
apiVersion: flagger.app/v1beta1
kind: Canary
metadata: {name: ready-promoted}
status: {phase: Succeeded}
---
apiVersion: flagger.app/v1beta1
kind: Canary
metadata: {name: progressing-analysis}
status: {phase: Progressing}
---
apiVersion: flagger.app/v1beta1
kind: Canary
metadata: {name: progressing-approval}
status: {phase: WaitingPromotion}
---
apiVersion: flagger.app/v1beta1
kind: Canary
metadata: {name: failed-rolled-back}
status: {phase: Failed}
---
apiVersion: flagger.app/v1beta1
kind: Canary
metadata: {name: ready-suspended}
spec: {suspend: true}
---
apiVersion: flagger.app/v1beta1
kind: MetricTemplate
metadata: {name: ready-template}

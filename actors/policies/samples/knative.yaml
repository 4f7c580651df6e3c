apiVersion: serving.knative.dev/v1
kind: Service
metadata: {name: ready-service}
status: {conditions: [{type: Ready, status: "True"}]}
---
apiVersion: serving.knative.dev/v1
kind: Service
metadata: {name: progressing-rollout}
status: {conditions: [{type: Ready, status: Unknown, reason: RolloutInProgress}]}
---
apiVersion: serving.knative.dev/v1
kind: Service
metadata: {name: failed-revision}
status: {conditions: [{type: Ready, status: "False", reason: RevisionFailed}]}
---
apiVersion: serving.knative.dev/v1
kind: Service
metadata: {name: failed-first-revision}
status: {conditions: [{type: Ready, status: "False", reason: RevisionMissing}]}
---
apiVersion: serving.knative.dev/v1
kind: Route
metadata: {name: progressing-no-revision}
status: {conditions: [{type: Ready, status: "False", reason: RevisionMissing}]}
---
apiVersion: serving.knative.dev/v1beta1
kind: DomainMapping
metadata: {name: progressing-no-target}
status: {conditions: [{type: Ready, status: "False", reason: ResolveFailed}]}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: ready-trigger}
status: {conditions: [{type: Ready, status: "True"}]}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: progressing-trigger}
status: {conditions: [{type: Ready, status: Unknown, reason: BrokerNotConfigured}]}
---
apiVersion: sources.knative.dev/v1
kind: PingSource
metadata: {name: ready-source}
status: {conditions: [{type: Ready, status: "True"}]}
---
apiVersion: sources.knative.dev/v1
kind: PingSource
metadata: {name: progressing-source}
status: {conditions: [{type: Ready, status: "False", reason: MinimumReplicasUnavailable}]}
---
apiVersion: messaging.knative.dev/v1
kind: Subscription
metadata: {name: ready-subscription}
status: {conditions: [{type: Ready, status: "True"}]}
---
apiVersion: messaging.knative.dev/v1
kind: Subscription
metadata: {name: progressing-subscription}
---
apiVersion: flows.knative.dev/v1
kind: Sequence
metadata: {name: ready-sequence}
status: {conditions: [{type: Ready, status: "True"}]}
---
apiVersion: flows.knative.dev/v1
kind: Sequence
metadata: {name: progressing-sequence}
status: {conditions: [{type: Ready, status: Unknown, reason: ChannelsNotReady}]}

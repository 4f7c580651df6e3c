apiVersion: argoproj.io/v1alpha1
kind: EventBus
metadata: {name: ready-bus}
status: {conditions: [{type: Configured, status: "True"}, {type: Deployed, status: "True"}]}
---
apiVersion: argoproj.io/v1alpha1
kind: EventBus
metadata: {name: progressing-bus}
status: {conditions: [{type: Configured, status: Unknown}, {type: Deployed, status: Unknown}]}
---
apiVersion: argoproj.io/v1alpha1
kind: EventBus
metadata: {name: progressing-no-conditions}
status: {conditions: []}
---
apiVersion: argoproj.io/v1alpha1
kind: EventBus
metadata: {name: failed-bus}
status: {conditions: [{type: Configured, status: "False", reason: InvalidSpec}, {type: Deployed, status: Unknown}]}
---
apiVersion: argoproj.io/v1alpha1
kind: EventSource
metadata: {name: ready-source}
status: {conditions: [{type: Deployed, status: "True"}, {type: SourcesProvided, status: "True"}]}
---
apiVersion: argoproj.io/v1alpha1
kind: EventSource
metadata: {name: progressing-source}
status:
  conditions: [{type: Deployed, status: "False", reason: EventBusNotReady}, {type: SourcesProvided, status: "True"}]
---
apiVersion: argoproj.io/v1alpha1
kind: EventSource
metadata: {name: failed-source}
status:
  conditions: [{type: Deployed, status: Unknown}, {type: SourcesProvided, status: "False", reason: InvalidEventSource}]
---
apiVersion: argoproj.io/v1alpha1
kind: Sensor
metadata: {name: ready-sensor}
status:
  conditions:
    - {type: DependenciesProvided, status: "True"}
    - {type: Deployed, status: "True"}
    - {type: TriggersProvided, status: "True"}
---
apiVersion: argoproj.io/v1alpha1
kind: Sensor
metadata: {name: progressing-sensor}
status: {conditions: [{type: DependenciesProvided, status: "False", reason: InvalidEventBus}]}
---
apiVersion: argoproj.io/v1alpha1
kind: Sensor
metadata: {name: failed-sensor}
status:
  conditions: [{type: Deployed, status: Unknown}, {type: TriggersProvided, status: "False", reason: InvalidTriggers}]

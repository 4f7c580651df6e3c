apiVersion: kafka.strimzi.io/v1beta2
kind: Kafka
metadata: {name: ready-with-warning}
status: {conditions: [{type: Warning, status: "True"}, {type: Ready, status: "True"}]}
---
apiVersion: kafka.strimzi.io/v1beta2
kind: Kafka
metadata: {name: progressing-creating}
status: {conditions: [{type: NotReady, status: "True", reason: Creating}]}
---
apiVersion: kafka.strimzi.io/v1beta2
kind: Kafka
metadata: {name: failed-invalid}
status: {conditions: [{type: NotReady, status: "True", reason: InvalidResourceException}]}
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaConnect
metadata: {name: progressing-timeout}
status: {conditions: [{type: NotReady, status: "True", reason: TimeoutException}]}
---
apiVersion: kafka.strimzi.io/v1beta2
kind: KafkaUser
metadata: {name: ready-paused}
status: {conditions: [{type: ReconciliationPaused, status: "True"}]}
---
apiVersion: kafka.strimzi.io/v1beta2
kind: KafkaTopic
metadata: {name: ready-unmanaged}
status: {conditions: [{type: Unmanaged, status: "True"}]}
---
apiVersion: kafka.strimzi.io/v1beta2
kind: KafkaTopic
metadata: {name: progressing-replicas}
status: {replicasChange: {state: ongoing}, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: kafka.strimzi.io/v1beta2
kind: KafkaTopic
metadata: {name: progressing-broker-error}
status: {conditions: [{type: Ready, status: "False", reason: KafkaError}]}
---
apiVersion: kafka.strimzi.io/v1beta2
kind: KafkaTopic
metadata: {name: failed-unsupported-change}
status: {conditions: [{type: Ready, status: "False", reason: NotSupported}]}
---
apiVersion: kafka.strimzi.io/v1beta2
kind: KafkaConnector
metadata: {name: ready-connector}
spec: {tasksMax: 1}
status:
  connectorStatus: {connector: {state: RUNNING}, tasks: [{state: RUNNING}]}
  conditions:
    - {type: Ready, status: "True"}
---
apiVersion: kafka.strimzi.io/v1beta2
kind: KafkaConnector
metadata: {name: failed-task}
spec: {tasksMax: 1}
status:
  connectorStatus: {connector: {state: RUNNING}, tasks: [{state: FAILED}]}
  conditions:
    - {type: NotReady, status: "True"}
---
apiVersion: kafka.strimzi.io/v1beta2
kind: KafkaConnector
metadata: {name: progressing-restarting}
spec: {autoRestart: {enabled: true}}
status:
  connectorStatus: {connector: {state: RUNNING}, tasks: [{state: FAILED}]}
  conditions:
    - {type: NotReady, status: "True"}
---
apiVersion: kafka.strimzi.io/v1beta2
kind: KafkaNodePool
metadata: {name: ready-pool}
spec: {replicas: 3}
status: {replicas: 3, conditions: []}
---
apiVersion: kafka.strimzi.io/v1beta2
kind: KafkaNodePool
metadata: {name: progressing-pool}
spec: {replicas: 3}
---
apiVersion: kafka.strimzi.io/v1beta2
kind: KafkaRebalance
metadata: {name: ready-template, annotations: {strimzi.io/rebalance-template: "true"}}
---
apiVersion: kafka.strimzi.io/v1beta2
kind: KafkaRebalance
metadata: {name: ready-proposal}
status: {conditions: [{type: ProposalReady, status: "True"}]}
---
apiVersion: kafka.strimzi.io/v1beta2
kind: KafkaRebalance
metadata: {name: progressing-approved, annotations: {strimzi.io/rebalance-auto-approval: "true"}}
status: {conditions: [{type: ProposalReady, status: "True"}]}
---
apiVersion: kafka.strimzi.io/v1beta2
kind: KafkaRebalance
metadata: {name: progressing-rebalancing}
status: {conditions: [{type: Rebalancing, status: "True"}]}
---
apiVersion: kafka.strimzi.io/v1beta2
kind: KafkaRebalance
metadata: {name: failed-rebalance}
status: {conditions: [{type: NotReady, status: "True"}]}

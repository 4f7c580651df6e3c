# Strimzi's kafka.strimzi.io v1beta2 and v1 (commit 058ec52). `NotReady` takes its reason from the name of an exception.
# Most, such as a timeout, pass on a later attempt, so only those that refuse the spec are failures.
#
# Kafka, KafkaConnect, KafkaMirrorMaker2, KafkaBridge, KafkaUser and KafkaTopic.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: strimzi-resources}
spec:
  group: kafka.strimzi.io
  kind: "*"
  health:
    failed: >-
      self.status.conditions.exists(c, c.type in ["Ready", "NotReady"]
      && c.?reason.orValue("") in ["InvalidResourceException", "NotSupported", "ResourceConflict"])
    ready: >-
      self.status.conditions.exists(c, c.type in ["Ready", "ReconciliationPaused", "Unmanaged"] && c.status == "True")
      && !has(self.status.replicasChange)
    message: >-
      has(self.status.replicasChange) ? "its replication factor is changing" : ""
---
# A failed connector or task stays failed, unless the operator is asked to restart it.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: strimzi-kafka-connector}
spec:
  group: kafka.strimzi.io
  kind: KafkaConnector
  health:
    failed: >-
      self.status.conditions.exists(c, c.?reason.orValue("") == "InvalidResourceException")
      || !self.spec.?autoRestart.?enabled.orValue(has(self.spec.autoRestart))
      && (self.status.connectorStatus.connector.state == "FAILED"
      || self.status.connectorStatus.tasks.exists(t, t.state == "FAILED"))
    ready: self.status.conditions.exists(c, c.type in ["Ready", "ReconciliationPaused"] && c.status == "True")
---
# A pool has no `Ready` condition. Its Kafka reports the health of the nodes.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: strimzi-kafka-node-pool}
spec:
  group: kafka.strimzi.io
  kind: KafkaNodePool
  health:
    ready: self.status.?replicas.orValue(0) == self.spec.replicas
    message: >-
      "its Kafka has not given it " + string(self.spec.replicas) + " nodes"
---
# A template is never run. Without an approval, a proposal is all that the manifest asks for. `NotReady` lasts until
# someone edits or refreshes the object.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: strimzi-kafka-rebalance}
spec:
  group: kafka.strimzi.io
  kind: KafkaRebalance
  health:
    failed: self.status.conditions.exists(c, c.type == "NotReady" && c.status == "True")
    ready: >-
      self.metadata.?annotations[?"strimzi.io/rebalance-template"].orValue("") == "true"
      || self.status.conditions.exists(c, c.type in ["Ready", "Stopped", "ReconciliationPaused"] && c.status == "True")
      || self.status.conditions.exists(c, c.type == "ProposalReady" && c.status == "True")
      && self.metadata.?annotations[?"strimzi.io/rebalance-auto-approval"].orValue("") != "true"
      && self.metadata.?annotations[?"strimzi.io/rebalance"].orValue("") != "approve"
    message: >-
      self.status.conditions.filter(c, c.type != "Warning")
      .map(c, c.type + " is " + c.status + (has(c.reason) ? ": " + c.reason : ""))[0]

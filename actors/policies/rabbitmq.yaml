# The RabbitMQ Cluster Operator 2 (commit 2a2465d). It retries its errors, and `NoWarnings` is only advice. The
# Messaging Topology Operator (commit 62f01be) needs no policy: its kinds have a plain `Ready` condition, which is also
# false while the broker starts.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: rabbitmq-rabbitmq-cluster}
spec:
  group: rabbitmq.com
  kind: RabbitmqCluster
  health:
    ready: >-
      self.metadata.?labels[?"rabbitmq.com/pauseReconciliation"].orValue("") == "true"
      || self.status.conditions.exists(c, c.type == "ReconcileSuccess" && c.status == "True")
      && self.status.conditions.exists(c, c.type == "AllReplicasReady" && c.status == "True")
      && (self.status.conditions.exists(c, c.type == "ClusterAvailable" && c.status == "True")
      || self.spec.replicas == 0)
    message: >-
      self.status.conditions.filter(c, c.type != "NoWarnings" && c.status != "True")
      .map(c, c.type + " is " + c.status + (has(c.reason) ? ": " + c.reason : ""))[0]

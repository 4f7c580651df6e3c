# Elastic Cloud on Kubernetes 2 and 3 (commits 0954820 and 0cc3373). Everything is red while it starts, so a colour is
# never a failure. `status.version` is that of the oldest Pod. ElasticsearchAutoscaler follows the conventions.
#
# A single node has nowhere to put replicas, so yellow is as good as it can be.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: elastic-elasticsearch}
spec:
  group: elasticsearch.k8s.elastic.co
  kind: Elasticsearch
  health:
    failed: self.status.phase in ["Invalid", "Stalled"]
    ready: >-
      self.status.phase == "Ready"
      && (self.status.health == "green"
      || self.status.health == "yellow" && self.spec.nodeSets.map(n, n.?count.orValue(0)).filter(n, n > 0) == [1])
    message: >-
      "status.phase is " + self.status.phase + " and its health is " + self.status.?health.orValue("unknown")
---
# Green can mean only that a Deployment has its minimum of Pods. A `count` of zero is left out of the spec.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: elastic-kibana}
spec:
  group: kibana.k8s.elastic.co
  kind: Kibana
  health:
    ready: >-
      has(self.status.health) && self.spec.?count.orValue(0) == 0
      || self.status.health == "green" && self.status.availableNodes >= self.spec.count
      && (!has(self.status.version) || self.status.version == self.spec.version)
    message: >-
      self.status.health != "green" ? "its health is " + self.status.health
      : "not all of its Pods are available at version " + self.spec.version
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: elastic-apm-server}
spec:
  group: apm.k8s.elastic.co
  kind: ApmServer
  health:
    ready: >-
      has(self.status.health) && self.spec.?count.orValue(0) == 0
      || self.status.health == "green" && self.status.availableNodes >= self.spec.count
      && (!has(self.status.version) || self.status.version == self.spec.version)
    message: >-
      self.status.health != "green" ? "its health is " + self.status.health
      : "not all of its Pods are available at version " + self.spec.version
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: elastic-enterprise-search}
spec:
  group: enterprisesearch.k8s.elastic.co
  kind: EnterpriseSearch
  health:
    ready: >-
      has(self.status.health) && self.spec.?count.orValue(0) == 0
      || self.status.health == "green" && self.status.availableNodes >= self.spec.count
      && (!has(self.status.version) || self.status.version == self.spec.version)
    message: >-
      self.status.health != "green" ? "its health is " + self.status.health
      : "not all of its Pods are available at version " + self.spec.version
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: elastic-elastic-maps-server}
spec:
  group: maps.k8s.elastic.co
  kind: ElasticMapsServer
  health:
    ready: >-
      has(self.status.health) && self.spec.?count.orValue(0) == 0
      || self.status.health == "green" && self.status.availableNodes >= self.spec.count
      && (!has(self.status.version) || self.status.version == self.spec.version)
    message: >-
      self.status.health != "green" ? "its health is " + self.status.health
      : "not all of its Pods are available at version " + self.spec.version
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: elastic-package-registry}
spec:
  group: packageregistry.k8s.elastic.co
  kind: PackageRegistry
  health:
    ready: >-
      has(self.status.health) && self.spec.?count.orValue(0) == 0
      || self.status.health == "green" && self.status.availableNodes >= self.spec.count
      && (!has(self.status.version) || self.status.version == self.spec.version)
    message: >-
      self.status.health != "green" ? "its health is " + self.status.health
      : "not all of its Pods are available at version " + self.spec.version
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: elastic-logstash}
spec:
  group: logstash.k8s.elastic.co
  kind: Logstash
  health:
    ready: >-
      has(self.status.health) && self.spec.?count.orValue(0) == 0
      || self.status.health == "green" && self.status.availableNodes >= self.spec.count
      && (!has(self.status.version) || self.status.version == self.spec.version)
    message: >-
      self.status.health != "green" ? "its health is " + self.status.health
      : "not all of its Pods are available at version " + self.spec.version
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: elastic-agent}
spec:
  group: agent.k8s.elastic.co
  kind: Agent
  health:
    ready: >-
      self.status.health == "green" && (!has(self.status.version) || self.status.version == self.spec.version)
      || has(self.status.health) && self.spec.deployment.replicas == 0
    message: >-
      self.status.health != "green" ? "its health is " + self.status.health
      : "not all of its Pods are available at version " + self.spec.version
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: elastic-beat}
spec:
  group: beat.k8s.elastic.co
  kind: Beat
  health:
    ready: >-
      self.status.health == "green" && (!has(self.status.version) || self.status.version == self.spec.version)
      || has(self.status.health) && self.spec.deployment.replicas == 0
    message: >-
      self.status.health != "green" ? "its health is " + self.status.health
      : "not all of its Pods are available at version " + self.spec.version
---
# The phase stays `Ready` while the state of a resource is unknown.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: elastic-stack-config-policy}
spec:
  group: stackconfigpolicy.k8s.elastic.co
  kind: StackConfigPolicy
  health:
    failed: self.status.phase in ["Invalid", "Error", "Conflict"]
    ready: self.status.phase == "Ready" && self.status.?ready.orValue(0) == self.status.?resources.orValue(0)
    message: >-
      self.status.phase == "Ready" ? "not all of its resources are configured"
      : "status.phase is " + self.status.phase
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: elastic-auto-ops-agent-policy}
spec:
  group: autoops.k8s.elastic.co
  kind: AutoOpsAgentPolicy
  health:
    failed: self.status.phase == "Invalid"
    ready: self.status.phase in ["Ready", "NoMonitoredResources"]
    message: >-
      "status.phase is " + self.status.phase

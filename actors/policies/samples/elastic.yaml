apiVersion: elasticsearch.k8s.elastic.co/v1
kind: Elasticsearch
metadata: {name: ready-green}
status: {phase: Ready, health: green}
---
apiVersion: elasticsearch.k8s.elastic.co/v1
kind: Elasticsearch
metadata: {name: ready-single-node}
spec: {nodeSets: [{count: 1}]}
status: {phase: Ready, health: yellow}
---
apiVersion: elasticsearch.k8s.elastic.co/v1
kind: Elasticsearch
metadata: {name: progressing-yellow}
spec: {nodeSets: [{count: 3}]}
status: {phase: Ready, health: yellow}
---
apiVersion: elasticsearch.k8s.elastic.co/v1
kind: Elasticsearch
metadata: {name: progressing-red}
status: {phase: ApplyingChanges, health: red}
---
apiVersion: elasticsearch.k8s.elastic.co/v1
kind: Elasticsearch
metadata: {name: progressing-migrating}
status: {phase: MigratingData, health: green}
---
apiVersion: elasticsearch.k8s.elastic.co/v1
kind: Elasticsearch
metadata: {name: failed-invalid}
status: {phase: Invalid}
---
apiVersion: kibana.k8s.elastic.co/v1
kind: Kibana
metadata: {name: ready-kibana}
spec: {count: 2, version: 9.1.0}
status: {health: green, availableNodes: 2, version: 9.1.0}
---
apiVersion: apm.k8s.elastic.co/v1
kind: ApmServer
metadata: {name: ready-apm-server}
spec: {count: 2, version: 9.1.0}
status: {health: green, availableNodes: 2, version: 9.1.0}
---
apiVersion: enterprisesearch.k8s.elastic.co/v1
kind: EnterpriseSearch
metadata: {name: ready-enterprise-search}
spec: {count: 2, version: 9.1.0}
status: {health: green, availableNodes: 2, version: 9.1.0}
---
apiVersion: maps.k8s.elastic.co/v1alpha1
kind: ElasticMapsServer
metadata: {name: ready-elastic-maps-server}
spec: {count: 2, version: 9.1.0}
status: {health: green, availableNodes: 2, version: 9.1.0}
---
apiVersion: packageregistry.k8s.elastic.co/v1alpha1
kind: PackageRegistry
metadata: {name: ready-package-registry}
spec: {count: 2, version: 9.1.0}
status: {health: green, availableNodes: 2, version: 9.1.0}
---
apiVersion: logstash.k8s.elastic.co/v1alpha1
kind: Logstash
metadata: {name: ready-logstash}
spec: {count: 2, version: 9.1.0}
status: {health: green, availableNodes: 2, version: 9.1.0}
---
apiVersion: kibana.k8s.elastic.co/v1
kind: Kibana
metadata: {name: progressing-starting}
spec: {count: 1, version: 9.1.0}
status: {health: red}
---
apiVersion: kibana.k8s.elastic.co/v1
kind: Kibana
metadata: {name: progressing-upgrading}
spec: {count: 2, version: 9.1.0}
status: {health: green, availableNodes: 2, version: 9.0.0}
---
apiVersion: kibana.k8s.elastic.co/v1
kind: Kibana
metadata: {name: progressing-short}
spec: {count: 4, version: 9.1.0}
status: {health: green, availableNodes: 3, version: 9.1.0}
---
apiVersion: logstash.k8s.elastic.co/v1alpha1
kind: Logstash
metadata: {name: ready-scaled-to-zero}
spec: {version: 9.1.0}
status: {health: red}
---
apiVersion: agent.k8s.elastic.co/v1alpha1
kind: Agent
metadata: {name: ready-agent}
spec: {version: 9.1.0}
status: {health: green, version: 9.1.0}
---
apiVersion: agent.k8s.elastic.co/v1alpha1
kind: Agent
metadata: {name: progressing-agent}
spec: {version: 9.1.0}
status: {health: yellow, version: 9.1.0}
---
apiVersion: beat.k8s.elastic.co/v1beta1
kind: Beat
metadata: {name: ready-beat}
spec: {version: 9.1.0}
status: {health: green, version: 9.1.0}
---
apiVersion: beat.k8s.elastic.co/v1beta1
kind: Beat
metadata: {name: progressing-beat}
spec: {version: 9.1.0}
status: {health: yellow, version: 9.1.0}
---
apiVersion: stackconfigpolicy.k8s.elastic.co/v1alpha1
kind: StackConfigPolicy
metadata: {name: ready-configured}
status: {phase: Ready, ready: 2, resources: 2}
---
apiVersion: stackconfigpolicy.k8s.elastic.co/v1alpha1
kind: StackConfigPolicy
metadata: {name: progressing-unknown}
status: {phase: Ready, resources: 1}
---
apiVersion: stackconfigpolicy.k8s.elastic.co/v1alpha1
kind: StackConfigPolicy
metadata: {name: failed-conflict}
status: {phase: Conflict}
---
apiVersion: autoops.k8s.elastic.co/v1alpha1
kind: AutoOpsAgentPolicy
metadata: {name: ready-monitoring}
status: {phase: Ready}
---
apiVersion: autoops.k8s.elastic.co/v1alpha1
kind: AutoOpsAgentPolicy
metadata: {name: progressing-applying}
status: {phase: ApplyingChanges}
---
apiVersion: autoops.k8s.elastic.co/v1alpha1
kind: AutoOpsAgentPolicy
metadata: {name: failed-policy}
status: {phase: Invalid}

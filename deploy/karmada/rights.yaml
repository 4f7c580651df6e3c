# The manager's identity and rights for --api=karmada. Apply this to the Karmada API server, not to its host cluster.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fleetcast
  namespace: karmada-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleetcast-karmada
rules:
  - apiGroups: [work.karmada.io]
    resources: [works]
    verbs: [get, list, watch, patch]
  - apiGroups: [work.karmada.io]
    resources: [works/status]
    verbs: [patch]
  - apiGroups: [cluster.karmada.io]
    resources: [clusters]
    verbs: [list, watch]
  - apiGroups: [config.karmada.io]
    resources: [resourceinterpretercustomizations, resourceinterpreterwebhookconfigurations]
    verbs: [list, watch]
  # A Cluster's Secret can be in any namespace. Only metadata is watched, and only named Secrets are read.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch]
  # An interpreter webhook can be behind a Service.
  - apiGroups: [""]
    resources: [services]
    verbs: [get]
  # Listing keeps a restart from repeating a warning.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, list]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [fleetcast]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fleetcast-karmada
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: fleetcast-karmada
subjects:
  - kind: ServiceAccount
    name: fleetcast
    namespace: karmada-system
---
# Kubernetes fills in a token that does not expire.
apiVersion: v1
kind: Secret
metadata:
  name: fleetcast-token
  namespace: karmada-system
  annotations:
    kubernetes.io/service-account.name: fleetcast
type: kubernetes.io/service-account-token

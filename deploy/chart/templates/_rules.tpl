{{/* The manager's rights on a native hub: in each namespace that it serves, or in all. */}}
{{- define "fleetcast.rules" -}}
- apiGroups: [fleetcast.io]
  resources: [memberclusters, works, worksets]
  verbs: [list, watch, patch]
- apiGroups: [fleetcast.io]
  resources: [memberclusters/status, works/status, worksets/status]
  verbs: [patch]
# A new leader's check that it is not behind, and a watch's check that etcd was not restored.
- apiGroups: [fleetcast.io]
  resources: [memberclusters, works, worksets]
  verbs: [get]
- apiGroups: [fleetcast.io]
  resources: [kindpolicies]
  verbs: [get, list, watch]
- apiGroups: [fleetcast.io]
  resources: [kindpolicies/status]
  verbs: [patch]
- apiGroups: [fleetcast.io]
  resources: [previews]
  verbs: [get, list, watch, delete]
- apiGroups: [fleetcast.io]
  resources: [previews/status]
  verbs: [patch]
# A WorkSet's Works.
- apiGroups: [fleetcast.io]
  resources: [works]
  verbs: [create, delete]
# A WorkSet's revisions.
- apiGroups: [apps]
  resources: [controllerrevisions]
  verbs: [get, list, create, patch, delete]
# Kubeconfigs and manifests. Only metadata is watched, and only unused payloads of `fleetcast apply` are deleted.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch, delete]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [fleetcast]
  verbs: [get, list, watch, update]
# Before a deletion reaches a member: is it only the hub namespace, or the CRD, that is being deleted?
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get]
{{- if .Values.namespaces }}
# A Role cannot grant reading a CRD, so the manager learns that from a dry run.
- apiGroups: [fleetcast.io]
  resources: [memberclusters, worksets]
  verbs: [create]
{{- else }}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [memberclusters.fleetcast.io, works.fleetcast.io, worksets.fleetcast.io]
  verbs: [get]
{{- end }}
{{- if .Values.search.enabled }}
- apiGroups: [fleetcast.io]
  resources: [resourceregistries]
  verbs: [get, list, watch]
- apiGroups: [fleetcast.io]
  resources: [resourceregistries/status]
  verbs: [patch]
{{- end }}
{{- end }}

{{- /* Each role includes the one before it. None writes a status or the Lease, and none may search. */}}
{{- if and .Values.userRoles.create (include "fleetcast.isNativeHub" .) }}
{{- range $role := list "view" "preview" "edit" "admin" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "fleetcast.name" $ }}-{{ $role }}
  labels:
    {{- include "fleetcast.labels" $ | nindent 4 }}
    {{- if and $.Values.userRoles.aggregate (ne $role "preview") }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
    {{- end }}
rules:
  - apiGroups: [fleetcast.io]
    resources: [memberclusters, works, worksets, resourceregistries, kindpolicies]
    verbs: [get, list, watch]
  # `history` and `rollback`.
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [get, list]
  # `status` and `--wait` tell from the Lease whether a manager is running.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [fleetcast]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [get, list, watch]
  {{- if ne $role "view" }}
  # `diff`. With no `list`, a Preview can be read only by someone who knows its generated name.
  - apiGroups: [fleetcast.io]
    resources: [previews]
    verbs: [get, create, delete]
  # The payloads of `apply` and `diff`.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  # No server has these resources. The admission policy recognizes the holders of this role by them.
  - apiGroups: [admission.fleetcast.io]
    resources: [payloads{{ if eq $role "preview" }}, previews{{ end }}]
    verbs: [create]
  {{- end }}
  {{- if has $role (list "edit" "admin") }}
  - apiGroups: [fleetcast.io]
    resources: [works, worksets, kindpolicies]
    verbs: [create, update, patch, delete, deletecollection]
  # The key that the payloads of `apply` are named with.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [fleetcast-payload-key]
    verbs: [get]
  {{- end }}
  {{- if eq $role "admin" }}
  - apiGroups: [fleetcast.io]
    resources: [memberclusters, resourceregistries]
    verbs: [create, update, patch, delete, deletecollection]
  # The members' credentials.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, update, patch, delete, deletecollection]
  {{- end }}
{{- end }}
{{- end }}

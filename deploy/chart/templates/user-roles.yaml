{{- if and .Values.userRoles.create (include "fleetcast.isNativeHub" .) }}
{{- range $role := list "view" "edit" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "fleetcast.name" $ }}-{{ $role }}
  labels:
    {{- include "fleetcast.labels" $ | nindent 4 }}
    {{- if $.Values.userRoles.aggregate }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
    {{- end }}
rules:
  - apiGroups: [fleetcast.io]
    resources: [memberclusters, works, worksets, resourceregistries]
    verbs: [get, list, watch{{ if eq $role "edit" }}, create, update, patch, delete, deletecollection{{ end }}]
{{- end }}
{{- end }}

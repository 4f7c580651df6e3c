apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "fleetcast.metadata" (list . "") | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- if include "fleetcast.isNativeHub" . }}
{{- $name := include "fleetcast.roleName" . }}
{{- range $namespace := .Values.namespaces | default (list "") }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ quote $name }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "fleetcast.labels" $ | nindent 4 }}
rules:
  {{- include "fleetcast.rules" $ | nindent 2 }}
---
{{ include "fleetcast.binding" (dict "root" $ "kind" $kind "name" $name "namespace" $namespace) }}
{{- end }}
{{- if .Values.search.enabled }}
---
# Search has the hub check each caller's token and rights.
{{ include "fleetcast.binding" (dict "root" . "kind" "ClusterRole" "name" (print $name ":search") "role" "system:auth-delegator") }}
---
# It checks client certificates against the hub's authority.
{{ include "fleetcast.binding" (dict "root" . "kind" "Role" "name" (print $name ":search") "namespace" "kube-system" "role" "extension-apiserver-authentication-reader") }}
{{- end }}
{{- end }}

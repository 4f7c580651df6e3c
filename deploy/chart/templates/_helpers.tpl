{{/* Short enough for a Service's name with a suffix. */}}
{{- define "fleetcast.name" -}}
{{- ternary .Release.Name (printf "%s-fleetcast" .Release.Name) (contains "fleetcast" .Release.Name) | trunc 55 | trimSuffix "-" -}}
{{- end }}

{{/* For roles and bindings, which may lie outside the release's namespace. */}}
{{- define "fleetcast.roleName" -}}
{{ .Release.Namespace }}:{{ include "fleetcast.name" . }}
{{- end }}

{{- define "fleetcast.selector" -}}
app.kubernetes.io/name: fleetcast
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "fleetcast.labels" -}}
{{ include "fleetcast.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* The metadata of an object in the release's namespace. It takes the root and a suffix for the name. */}}
{{- define "fleetcast.metadata" -}}
{{- $root := first . -}}
name: {{ include "fleetcast.name" $root }}{{ last . }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "fleetcast.labels" $root | nindent 2 }}
{{- end }}

{{/* Binds a role to the manager. It takes root, kind (Role or ClusterRole), name, role and, for a Role, namespace. */}}
{{- define "fleetcast.binding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata:
  name: {{ .name | quote }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "fleetcast.labels" .root | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ .kind }}
  name: {{ .role | default .name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "fleetcast.name" .root }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}

{{/* Not empty if this cluster is a hub of Fleetcast's own resources. */}}
{{- define "fleetcast.isNativeHub" -}}
{{- if and (eq .Values.api "native") (not .Values.hub.kubeconfigSecret) }}true{{ end -}}
{{- end }}

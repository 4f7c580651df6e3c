{{- define "fleetcast.monitoringMetadata" -}}
{{- $metadata := include "fleetcast.metadata" . | fromYaml -}}
{{- merge $metadata (dict "labels" (first .).Values.monitoring.labels) | toYaml -}}
{{- end }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "fleetcast.metadata" (list . "-metrics") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "fleetcast.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "fleetcast.monitoringMetadata" (list . "") | nindent 2 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "fleetcast.selector" . | nindent 6 }}
  endpoints:
    - port: http
{{- end }}
{{- if .Values.monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "fleetcast.monitoringMetadata" (list . "") | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- $metadata := include "fleetcast.monitoringMetadata" (list . "-dashboard") | fromYaml }}
  {{- merge $metadata (dict "labels" (dict "grafana_dashboard" "1")) | toYaml | nindent 2 }}
data:
  fleetcast.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}

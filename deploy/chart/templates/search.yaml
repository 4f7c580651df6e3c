{{- if .Values.search.enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "fleetcast.metadata" (list . "-search") | nindent 2 }}
  {{- with .Values.search.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.search.service.type }}
  # Each replica numbers its own resourceVersions, so a client that changes replica must list again.
  sessionAffinity: ClientIP
  selector:
    {{- include "fleetcast.selector" . | nindent 4 }}
  ports:
    - {name: https, port: {{ .Values.search.service.port }}, targetPort: search}
{{- end }}

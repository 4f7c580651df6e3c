apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "fleetcast.metadata" (list . "") | nindent 2 }}
  annotations:
    # If a Work delivers this chart, a suspension must not stop the manager that has to end it.
    fleetcast.io/on-suspend: Ignore
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "fleetcast.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "fleetcast.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "fleetcast.name" . }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "fleetcast.selector" . | nindent 14 }}
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with index $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: manager
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --http-addr=:8080
            - --hub-id={{ .Values.hubId }}
            - --log-format={{ .Values.log.format }}
            - --log-level={{ .Values.log.level }}
            {{- if ne .Values.api "native" }}
            - --api={{ .Values.api }}
            {{- end }}
            {{- range .Values.namespaces }}
            - --namespace={{ . }}
            {{- end }}
            {{- if .Values.hub.kubeconfigSecret }}
            - --kubeconfig=/etc/fleetcast/hub/kubeconfig
            {{- end }}
            {{- if (.Values.karmada).interpretersConfigMap }}
            - --karmada-interpreters=/etc/fleetcast/interpreters
            {{- end }}
            {{- if .Values.search.enabled }}
            - --search-addr=:8443
            - --search-tls-cert=/etc/fleetcast/search/tls.crt
            - --search-tls-key=/etc/fleetcast/search/tls.key
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with .Values.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: http, containerPort: 8080}
            {{- if .Values.search.enabled }}
            - {name: search, containerPort: 8443}
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
      {{- if or .Values.hub.kubeconfigSecret .Values.search.enabled }}
          volumeMounts:
            {{- if .Values.hub.kubeconfigSecret }}
            - {name: hub, mountPath: /etc/fleetcast/hub, readOnly: true}
            {{- end }}
            {{- if (.Values.karmada).interpretersConfigMap }}
            - {name: interpreters, mountPath: /etc/fleetcast/interpreters, readOnly: true}
            {{- end }}
            {{- if .Values.search.enabled }}
            - {name: search, mountPath: /etc/fleetcast/search, readOnly: true}
            {{- end }}
      volumes:
        {{- with .Values.hub.kubeconfigSecret }}
        - name: hub
          secret:
            secretName: {{ quote . }}
            items:
              - {key: {{ quote $.Values.hub.kubeconfigKey }}, path: kubeconfig}
        {{- end }}
        {{- with (.Values.karmada).interpretersConfigMap }}
        - name: interpreters
          configMap:
            name: {{ quote . }}
        {{- end }}
        {{- if .Values.search.enabled }}
        - name: search
          secret:
            secretName: {{ required "search.enabled needs search.tlsSecret, the name of a TLS Secret" .Values.search.tlsSecret | quote }}
        {{- end }}
      {{- end }}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "fleetcast.metadata" (list . "") | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "fleetcast.selector" . | nindent 6 }}
{{- end }}

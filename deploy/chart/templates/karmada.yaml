{{- /* Karmada's API server is not the cluster where the manager runs, so its rights are in deploy/karmada/rights.yaml. */}}
{{- if eq .Values.api "karmada" }}
{{- if not .Values.hub.kubeconfigSecret }}
{{- fail "api=karmada needs hub.kubeconfigSecret, a Secret with a kubeconfig for the Karmada API server; see docs/karmada.md" }}
{{- end }}
{{- if .Values.namespaces }}
{{- fail "api=karmada takes no namespaces, since one leader serves all of Karmada's Works; remove the value" }}
{{- end }}
{{- if .Values.search.enabled }}
{{- fail "api=karmada has no search; remove search.enabled, and keep karmada-search" }}
{{- end }}
{{- else if (.Values.karmada).interpretersConfigMap }}
{{- fail "karmada.interpretersConfigMap needs api=karmada; remove the value" }}
{{- end }}

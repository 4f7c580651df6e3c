{{- /* Karmada's API server is not the cluster where the manager runs, so its rights are in deploy/karmada/rights.yaml. */}}
{{- if eq .Values.api "karmada" }}
{{- if not .Values.hub.kubeconfigSecret }}
{{- fail "api=karmada needs hub.kubeconfigSecret, a Secret with a kubeconfig for the Karmada API server; see docs/karmada.md" }}
{{- end }}
{{- if or .Values.search.enabled (gt (len .Values.namespaces) 1) }}
{{- fail "api=karmada has no search, and takes at most one entry in namespaces: that of its Lease" }}
{{- end }}
{{- end }}

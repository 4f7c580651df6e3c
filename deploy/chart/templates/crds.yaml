{{- /* Helm never upgrades what is in crds/, so they are templates. Deleting one would delete every Work. */}}
{{- /* The admission policy is in the same file and is kept too: it is needed most while no manager runs. */}}
{{- if and .Values.crds.install (include "fleetcast.isNativeHub" .) }}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" "kustomize.toolkit.fluxcd.io/prune" "disabled" }}
{{- range splitList "\n---\n" (.Files.Get "files/crds.yaml") }}
---
{{ merge (fromYaml .) (dict "metadata" (dict "annotations" $keep)) | toYaml }}
{{- end }}
{{- end }}

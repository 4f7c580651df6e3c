# The chart with its default values, for `kubectl apply --server-side -k`. See docs/install.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - chart/files/crds.yaml
  - manager.yaml
patches:
  # Deleting a CRD would delete every Work, and their admission policy is needed most while no manager runs.
  - target:
      kind: CustomResourceDefinition|ValidatingAdmissionPolicy|ValidatingAdmissionPolicyBinding
      name: .*\.fleetcast\.io
    patch: |
      apiVersion: apiextensions.k8s.io/v1
      kind: CustomResourceDefinition
      metadata:
        name: any
        annotations:
          helm.sh/resource-policy: keep
          argocd.argoproj.io/sync-options: Prune=false,Delete=false
          kustomize.toolkit.fluxcd.io/prune: disabled

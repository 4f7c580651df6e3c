apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata: {name: ready-repository}
spec: {}
status: {conditions: [{type: Ready, status: "True"}]}
---
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata: {name: progressing-fetch}
spec: {}
status:
  conditions:
    - {type: Ready, status: "False", reason: GitOperationFailed}
    - {type: FetchFailed, status: "True", reason: GitOperationFailed}
---
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata: {name: failed-url}
spec: {}
status:
  conditions: [{type: Stalled, status: "True", reason: URLInvalid}, {type: Ready, status: "False", reason: URLInvalid}]
---
apiVersion: source.toolkit.fluxcd.io/v1
kind: HelmRepository
metadata: {name: ready-oci}
spec: {type: oci}
status: {}
---
apiVersion: source.toolkit.fluxcd.io/v1
kind: HelmRepository
metadata: {name: progressing-index, generation: 1}
spec: {}
status: {observedGeneration: -1}
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: ready-kustomization}
spec: {}
status: {conditions: [{type: Ready, status: "True"}]}
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: ready-suspended}
spec: {suspend: true}
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: progressing-dependency}
spec: {}
status: {conditions: [{type: Ready, status: "False", reason: DependencyNotReady}]}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: ready-release}
spec: {}
status: {conditions: [{type: Ready, status: "True"}, {type: Released, status: "True"}]}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: progressing-upgrade}
spec: {}
status: {conditions: [{type: Ready, status: "True"}, {type: Reconciling, status: "True", reason: Progressing}]}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: failed-retries}
spec: {}
status:
  conditions:
    - {type: Stalled, status: "True", reason: RetriesExceeded}
    - {type: Ready, status: "False", reason: UpgradeFailed}
---
apiVersion: image.toolkit.fluxcd.io/v1
kind: ImagePolicy
metadata: {name: ready-image-policy}
spec: {}
status: {conditions: [{type: Ready, status: "True"}]}
---
apiVersion: image.toolkit.fluxcd.io/v1
kind: ImageRepository
metadata: {name: progressing-scan}
spec: {}
status: {conditions: [{type: Ready, status: Unknown, reason: Progressing}]}
---
apiVersion: notification.toolkit.fluxcd.io/v1
kind: Receiver
metadata: {name: ready-receiver}
spec: {}
status: {conditions: [{type: Ready, status: "True"}]}
---
apiVersion: notification.toolkit.fluxcd.io/v1
kind: Receiver
metadata: {name: progressing-receiver}
spec: {}
status: {conditions: [{type: Ready, status: Unknown, reason: Progressing}]}
---
apiVersion: notification.toolkit.fluxcd.io/v1beta2
kind: Alert
metadata: {name: ready-alert, generation: 1}
status: {observedGeneration: -1}
---
apiVersion: notification.toolkit.fluxcd.io/v1beta3
kind: Provider
metadata: {name: ready-provider}

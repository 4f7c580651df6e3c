image:
  # No image is published. Build the Dockerfile, push it, and name it here.
  repository: fleetcast
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Every replica watches the hub and serves search. One at a time writes for each hub namespace.
replicas: 2

# The hub namespaces to serve. They must exist, and the manager gets rights only there. Empty means all.
namespaces: []

# Names this hub in the marks on member objects. Hubs that share a member need different ones. Never change it.
hubId: fleetcast

# The hub's resources: native or karmada.
api: native

karmada:
  # With api=karmada: a ConfigMap in the release's namespace with Karmada's bundled interpreter customizations.
  interpretersConfigMap: ""

hub:
  # For a hub that is not the cluster where the manager runs: a Secret in the release's namespace with a kubeconfig.
  # The chart then installs no CRDs and no roles here.
  kubeconfigSecret: ""
  kubeconfigKey: kubeconfig

log:
  format: json
  level: info

# More flags for `fleetcast run`, such as --member-concurrency=32.
extraArgs: []
extraEnv: []

crds:
  # The CRDs and their admission policy. Only one release in a cluster may install them. Uninstalling keeps them.
  install: true

serviceAccount:
  annotations: {}

userRoles:
  # The ClusterRoles <name>-view, <name>-preview, <name>-edit and <name>-admin, to bind to people in hub namespaces, and the
  # admission policy that limits which Secrets an editor creates.
  create: true
  # Adds each to Kubernetes' own role of that name. Viewers can then read the Secrets that Works hold inline.
  # Kubernetes' edit reads and writes every Secret, the members' credentials included, with or without this.
  aggregate: false

search:
  enabled: false
  # A kubernetes.io/tls Secret in the release's namespace. A renewed certificate is picked up with no restart.
  tlsSecret: ""
  service:
    type: ClusterIP
    port: 443
    annotations: {}

monitoring:
  # These two need the Prometheus Operator's CRDs.
  serviceMonitor: false
  prometheusRule: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # For all three, so that your Prometheus and Grafana select them.
  labels: {}

resources:
  requests:
    cpu: 100m
    memory: 128Mi

podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}

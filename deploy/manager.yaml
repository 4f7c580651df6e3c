# Generated. To update it: FLEETCAST_REGENERATE=1 cargo test --workspace --test e2e chart::the_plain_manifests
---
# Source: fleetcast/templates/deployment.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fleetcast
  namespace: "fleetcast-system"
  labels:
    app.kubernetes.io/name: fleetcast
    app.kubernetes.io/instance: "fleetcast"
    app.kubernetes.io/version: "0.1.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: fleetcast
      app.kubernetes.io/instance: "fleetcast"

---
# Source: fleetcast/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fleetcast
  namespace: "fleetcast-system"
  labels:
    app.kubernetes.io/name: fleetcast
    app.kubernetes.io/instance: "fleetcast"
    app.kubernetes.io/version: "0.1.0"
---
# Source: fleetcast/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "fleetcast-system:fleetcast"
  labels:
    app.kubernetes.io/name: fleetcast
    app.kubernetes.io/instance: "fleetcast"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [fleetcast.io]
    resources: [memberclusters, works, worksets]
    verbs: [list, watch, patch]
  - apiGroups: [fleetcast.io]
    resources: [memberclusters/status, works/status, worksets/status]
    verbs: [patch]
  # A new leader's check that it is not behind, and a watch's check that etcd was not restored.
  - apiGroups: [fleetcast.io]
    resources: [memberclusters, works, worksets]
    verbs: [get]
  - apiGroups: [fleetcast.io]
    resources: [kindpolicies]
    verbs: [get, list, watch]
  - apiGroups: [fleetcast.io]
    resources: [kindpolicies/status]
    verbs: [patch]
  - apiGroups: [fleetcast.io]
    resources: [previews]
    verbs: [get, list, watch, delete]
  - apiGroups: [fleetcast.io]
    resources: [previews/status]
    verbs: [patch]
  # A WorkSet's Works.
  - apiGroups: [fleetcast.io]
    resources: [works]
    verbs: [create, delete]
  # A WorkSet's revisions.
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [get, list, create, patch, delete]
  # Kubeconfigs and manifests. Only metadata is watched, and only unused payloads of `fleetcast apply` are deleted.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [fleetcast]
    verbs: [get, list, watch, update]
  # Before a deletion reaches a member: is it only the hub namespace, or the CRD, that is being deleted?
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [memberclusters.fleetcast.io, works.fleetcast.io, worksets.fleetcast.io]
    verbs: [get]
---
# Source: fleetcast/templates/user-roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleetcast-view
  labels:
    app.kubernetes.io/name: fleetcast
    app.kubernetes.io/instance: "fleetcast"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [fleetcast.io]
    resources: [memberclusters, works, worksets, resourceregistries, kindpolicies]
    verbs: [get, list, watch]
  # `history` and `rollback`.
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [get, list]
  # `status` and `--wait` tell from the Lease whether a manager is running.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [fleetcast]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [get, list, watch]
---
# Source: fleetcast/templates/user-roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleetcast-preview
  labels:
    app.kubernetes.io/name: fleetcast
    app.kubernetes.io/instance: "fleetcast"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [fleetcast.io]
    resources: [memberclusters, works, worksets, resourceregistries, kindpolicies]
    verbs: [get, list, watch]
  # `history` and `rollback`.
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [get, list]
  # `status` and `--wait` tell from the Lease whether a manager is running.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [fleetcast]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [get, list, watch]
  # `diff`. With no `list`, a Preview can be read only by someone who knows its generated name.
  - apiGroups: [fleetcast.io]
    resources: [previews]
    verbs: [get, create, delete]
  # The payloads of `apply` and `diff`.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  # No server has these resources. The admission policy recognizes the holders of this role by them.
  - apiGroups: [admission.fleetcast.io]
    resources: [payloads, previews]
    verbs: [create]
---
# Source: fleetcast/templates/user-roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleetcast-edit
  labels:
    app.kubernetes.io/name: fleetcast
    app.kubernetes.io/instance: "fleetcast"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [fleetcast.io]
    resources: [memberclusters, works, worksets, resourceregistries, kindpolicies]
    verbs: [get, list, watch]
  # `history` and `rollback`.
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [get, list]
  # `status` and `--wait` tell from the Lease whether a manager is running.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [fleetcast]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [get, list, watch]
  # `diff`. With no `list`, a Preview can be read only by someone who knows its generated name.
  - apiGroups: [fleetcast.io]
    resources: [previews]
    verbs: [get, create, delete]
  # The payloads of `apply` and `diff`.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  # No server has these resources. The admission policy recognizes the holders of this role by them.
  - apiGroups: [admission.fleetcast.io]
    resources: [payloads]
    verbs: [create]
  - apiGroups: [fleetcast.io]
    resources: [works, worksets, kindpolicies]
    verbs: [create, update, patch, delete, deletecollection]
  # The key that the payloads of `apply` are named with.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [fleetcast-payload-key]
    verbs: [get]
---
# Source: fleetcast/templates/user-roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleetcast-admin
  labels:
    app.kubernetes.io/name: fleetcast
    app.kubernetes.io/instance: "fleetcast"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [fleetcast.io]
    resources: [memberclusters, works, worksets, resourceregistries, kindpolicies]
    verbs: [get, list, watch]
  # `history` and `rollback`.
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [get, list]
  # `status` and `--wait` tell from the Lease whether a manager is running.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [fleetcast]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [get, list, watch]
  # `diff`. With no `list`, a Preview can be read only by someone who knows its generated name.
  - apiGroups: [fleetcast.io]
    resources: [previews]
    verbs: [get, create, delete]
  # The payloads of `apply` and `diff`.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  # No server has these resources. The admission policy recognizes the holders of this role by them.
  - apiGroups: [admission.fleetcast.io]
    resources: [payloads]
    verbs: [create]
  - apiGroups: [fleetcast.io]
    resources: [works, worksets, kindpolicies]
    verbs: [create, update, patch, delete, deletecollection]
  # The key that the payloads of `apply` are named with.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [fleetcast-payload-key]
    verbs: [get]
  - apiGroups: [fleetcast.io]
    resources: [memberclusters, resourceregistries]
    verbs: [create, update, patch, delete, deletecollection]
  # The members' credentials.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, update, patch, delete, deletecollection]

---
# Source: fleetcast/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "fleetcast-system:fleetcast"
  labels:
    app.kubernetes.io/name: fleetcast
    app.kubernetes.io/instance: "fleetcast"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "fleetcast-system:fleetcast"
subjects:
  - kind: ServiceAccount
    name: fleetcast
    namespace: "fleetcast-system"

---
# Source: fleetcast/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fleetcast
  namespace: "fleetcast-system"
  labels:
    app.kubernetes.io/name: fleetcast
    app.kubernetes.io/instance: "fleetcast"
    app.kubernetes.io/version: "0.1.0"
  annotations:
    # If a Work delivers this chart, a suspension must not stop the manager that has to end it.
    fleetcast.io/on-suspend: Ignore
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: fleetcast
      app.kubernetes.io/instance: "fleetcast"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: fleetcast
        app.kubernetes.io/name: fleetcast
        app.kubernetes.io/version: 0.1.0
    spec:
      serviceAccountName: fleetcast
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: fleetcast
              app.kubernetes.io/instance: "fleetcast"
      containers:
        - name: manager
          image: "fleetcast:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --http-addr=:8080
            - --hub-id=fleetcast
            - --log-format=json
            - --log-level=info
          ports:
            - {name: http, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 100m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
---
# Source: fleetcast/templates/user-roles-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: fleetcast-edit
  labels:
    app.kubernetes.io/name: fleetcast
    app.kubernetes.io/instance: "fleetcast"
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  # The field is atomic. Without the server's defaults in it, a second tool that applies the policy has a conflict.
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [secrets]
        scope: "*"
  matchConditions:
    # The second check holds for a request that was authorized just before its user lost the role.
    - name: is-editor
      expression: >-
        authorizer.group('admission.fleetcast.io').resource('payloads').namespace(request.namespace).check('create').allowed()
        || !authorizer.requestResource.check('create').allowed()
    # Whoever may update every Secret in the namespace can already change the credentials.
    - name: may-not-update-secrets
      expression: >-
        !authorizer.group('').resource('secrets').namespace(request.namespace).check('update').allowed()
  variables:
    - name: expected
      expression: >-
        object.metadata.?name.orValue('') == 'fleetcast-payload-key'
        ? {'type': 'fleetcast.io/payload-key', 'key': 'key'}
        : {'type': 'fleetcast.io/manifests', 'key': 'manifests.json.gz'}
  validations:
    - expression: >-
        object.?type.orValue('') == variables.expected['type']
        && object.?immutable.orValue(false)
        && (!has(object.data) || object.data.all(key, key == variables.expected['key']))
      reason: Forbidden
      message: >-
        the role fleetcast-edit may create only the Secrets that `fleetcast apply` makes: immutable, of the type
        fleetcast.io/manifests, with the one key manifests.json.gz; other Secrets need fleetcast-admin
    # Otherwise the right to preview could supply the missing payload of a Work, and so deliver.
    - expression: >-
        object.metadata.?name.orValue('').startsWith('preview.fleetcast.io-')
        || authorizer.group('fleetcast.io').resource('works').namespace(request.namespace).check('create').allowed()
        || !authorizer.group('admission.fleetcast.io').resource('previews').namespace(request.namespace).check('create').allowed()
      reason: Forbidden
      message: >-
        the role fleetcast-preview may create only the payloads that `fleetcast diff` makes; `apply` needs fleetcast-edit
---
# Source: fleetcast/templates/user-roles-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: fleetcast-edit
  labels:
    app.kubernetes.io/name: fleetcast
    app.kubernetes.io/instance: "fleetcast"
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: fleetcast-edit
  validationActions: [Deny]

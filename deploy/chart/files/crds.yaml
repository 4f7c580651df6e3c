# Generated. To update it: FLEETCAST_REGENERATE=1 cargo test --workspace --test e2e chart::the_plain_manifests
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: memberclusters.fleetcast.io
spec:
  group: fleetcast.io
  names:
    categories:
    - fleetcast
    kind: MemberCluster
    plural: memberclusters
    shortNames:
    - fmc
    singular: membercluster
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.kubernetesVersion
      name: Version
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A cluster that the Works in the same hub namespace can be delivered to.
        properties:
          spec:
            description: How to reach the cluster.
            properties:
              clusterID:
                description: >-
                  The UID of the cluster's kube-system namespace. A different cluster behind the
                  Secret gets no writes.
                maxLength: 128
                minLength: 1
                nullable: true
                type: string
              namespaces:
                description: >-
                  Works may have objects only in these namespaces, and no cluster-scoped ones.
                  Empty means the whole cluster.
                items:
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  type: string
                maxItems: 256
                type: array
              secretRef:
                description: The Secret, in the same namespace, that holds the cluster's kubeconfig.
                properties:
                  key:
                    description: >-
                      The key in the Secret. The default is the first of `kubeconfig`, `value` and
                      `value.yaml` that exists.
                    maxLength: 253
                    minLength: 1
                    nullable: true
                    type: string
                  name:
                    description: The name of the Secret.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - name
                type: object
              values:
                description: >-
                  This member's values, for each Work that has `values`. They are merged over
                  those of the Work or the template.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              valuesFrom:
                description: >-
                  Secrets with this member's secret values, which are merged over `values` in
                  order.
                items:
                  description: A source of secret values.
                  properties:
                    secretRef:
                      description: >-
                        A Secret of type fleetcast.io/values. Each of its keys is a value, which only
                        the data of a Secret can use.
                      properties:
                        name:
                          description: The name of the Secret.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                      required:
                      - name
                      type: object
                  required:
                  - secretRef
                  type: object
                maxItems: 16
                type: array
            required:
            - secretRef
            type: object
          status:
            description: What the manager last observed of the cluster.
            nullable: true
            properties:
              clusterID:
                description: The UID of the cluster's kube-system namespace, if the credentials may read it.
                nullable: true
                type: string
              conditions:
                description: "`Ready` says whether Works can be delivered to the cluster, and if not, why."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              kubernetesVersion:
                description: The version of the cluster's API server.
                nullable: true
                type: string
              managerVersion:
                description: The version of the manager that wrote this status.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: MemberCluster
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: works.fleetcast.io
spec:
  group: fleetcast.io
  names:
    categories:
    - fleetcast
    kind: Work
    plural: works
    shortNames:
    - fwork
    singular: work
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.cluster
      name: Cluster
      type: string
    - jsonPath: .status.conditions[?(@.type=="Applied")].status
      name: Applied
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Suspended")].reason
      name: State
      type: string
    - jsonPath: .status.summary.total
      name: Objects
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A bundle of manifests that is applied to one member cluster and kept as
          declared.
        properties:
          spec:
            description: What to deliver, and where.
            properties:
              cluster:
                description: The name of a MemberCluster in the same namespace. It cannot be changed.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
                x-kubernetes-validations:
                - message: "cluster is immutable: create a Work for the other cluster"
                  rule: self == oldSelf
              createNamespace:
                description: >-
                  Whether to create the default namespace if the member lacks it. It is never
                  deleted.
                type: boolean
              defaultNamespace:
                description: >-
                  The namespace for namespaced manifests that name none. If not set, it is
                  `default`.
                maxLength: 63
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
              deliveryPaused:
                default: false
                description: >-
                  While true, nothing is applied, repaired or pruned. Status, suspension and
                  deletion of the Work continue.
                type: boolean
              dependsOn:
                description: >-
                  Works and WorkSets in the same namespace. No change is delivered until each of
                  them is Ready.
                items:
                  properties:
                    work:
                      description: The name of a Work, on any member.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    workSet:
                      description: The name of a WorkSet. It stands for its Work on the same member.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - message: give either work or workSet
                    rule: has(self.work) != has(self.workSet)
                maxItems: 64
                type: array
              manifests:
                description: Whole objects. At most 2,000, counting those in `manifestsFrom`.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                maxItems: 2000
                type: array
              manifestsFrom:
                description: Secrets with more manifests, which follow the inline ones.
                items:
                  description: A source of manifests.
                  properties:
                    secretRef:
                      description: >-
                        An immutable Secret of type fleetcast.io/manifests, whose key manifests.json.gz
                        is a gzipped JSON array.
                      properties:
                        name:
                          description: The name of the Secret.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                      required:
                      - name
                      type: object
                  required:
                  - secretRef
                  type: object
                maxItems: 64
                type: array
              onConflict:
                default: Refuse
                description: "What to do when an object exists and is not ours: Refuse, Adopt, or AdoptIfSame (only if it matches its manifest)."
                enum:
                - Refuse
                - Adopt
                - AdoptIfSame
                type: string
              onDelete:
                default: Delete
                description: "What to do with an object when its manifest is dropped or the Work is deleted: Delete or Orphan."
                enum:
                - Delete
                - Orphan
                type: string
              onDrift:
                default: Correct
                description: "What to do when someone changes or deletes what was applied: Correct or Report."
                enum:
                - Correct
                - Report
                type: string
              patches:
                description: >-
                  Changes to the manifests, made in order before any is applied. A WorkSet adds a
                  member's overrides here.
                items:
                  description: A change to some manifests, made before they are applied.
                  properties:
                    merge:
                      description: >-
                        In place of `patch`, fields to merge into the manifest. Containers, variables,
                        ports and volumes are found by name.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    patch:
                      description: The operations of a JSON patch (RFC 6902).
                      items:
                        description: One step of a JSON patch.
                        properties:
                          from:
                            description: For move and copy, a JSON pointer to the source.
                            maxLength: 1024
                            nullable: true
                            pattern: ^/
                            type: string
                          op:
                            description: "What to do: add, remove, replace, move, copy or test."
                            enum:
                            - add
                            - remove
                            - replace
                            - move
                            - copy
                            - test
                            type: string
                          path:
                            description: A JSON pointer to the field, such as /spec/replicas.
                            maxLength: 1024
                            pattern: ^/
                            type: string
                          value:
                            description: For add, replace and test, the value. It cannot be null.
                            x-kubernetes-preserve-unknown-fields: true
                        required:
                        - op
                        - path
                        type: object
                      maxItems: 64
                      minItems: 1
                      type: array
                    target:
                      description: The manifests to change. It is an error if no manifest matches.
                      properties:
                        apiVersion:
                          description: The apiVersion of the manifest.
                          maxLength: 317
                          minLength: 1
                          nullable: true
                          type: string
                        kind:
                          description: The kind of the manifest.
                          maxLength: 63
                          minLength: 1
                          type: string
                        name:
                          description: The name of the manifest.
                          maxLength: 253
                          minLength: 1
                          nullable: true
                          type: string
                        namespace:
                          description: >-
                            The namespace that the manifest names, or the default namespace if it names
                            none.
                          maxLength: 63
                          nullable: true
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                      required:
                      - kind
                      type: object
                  required:
                  - target
                  type: object
                  x-kubernetes-validations:
                  - message: give either patch or merge
                    rule: has(self.patch) != has(self.merge)
                maxItems: 2048
                type: array
              pinned:
                description: |-
                  Set by a WorkSet, so that a change of a payload, a label or a value goes through the set's rollout. The Work then
                  takes no label and no value from its MemberCluster.
                nullable: true
                properties:
                  labels:
                    additionalProperties:
                      type: string
                    description: What expressions know as cluster.labels.
                    type: object
                  payloads:
                    description: The Secrets of manifestsFrom.
                    items:
                      description: >-
                        The content of a Secret of manifests. While the Secret has other content,
                        changes are held.
                      properties:
                        manifests:
                          description: A digest of the manifests, in which a Secret counts only by its name.
                          type: string
                        name:
                          description: The name of the Secret.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                        secrets:
                          description: >-
                            If some of the manifests are Secrets, a digest of those, salted with the UID of
                            the Secret on the hub.
                          nullable: true
                          type: string
                      required:
                      - manifests
                      - name
                      type: object
                    maxItems: 64
                    type: array
                  secrets:
                    description: The Secrets that have the secret values.
                    items:
                      description: Some keys of a Secret of values, at one version.
                      properties:
                        keys:
                          description: The keys that are used.
                          items:
                            type: string
                          type: array
                        name:
                          description: The name of the Secret.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                        version:
                          description: >-
                            A digest of their values, salted with the Secret's UID. While the Secret has
                            other values, changes are held.
                          type: string
                      required:
                      - keys
                      - name
                      - version
                      type: object
                    maxItems: 256
                    type: array
                type: object
              values:
                description: >-
                  Turns on `${{ … }}` in the manifests' strings, even if it is empty. The
                  MemberCluster's values are merged over it.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              valuesFrom:
                description: >-
                  Secrets with secret values, which are merged over `values` in order. They turn
                  on `${{ … }}` too.
                items:
                  description: A source of secret values.
                  properties:
                    secretRef:
                      description: >-
                        A Secret of type fleetcast.io/values. Each of its keys is a value, which only
                        the data of a Secret can use.
                      properties:
                        name:
                          description: The name of the Secret.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                      required:
                      - name
                      type: object
                  required:
                  - secretRef
                  type: object
                maxItems: 16
                type: array
            required:
            - cluster
            type: object
          status:
            default:
              observedGeneration: -1
            description: What the member shows of the Work.
            nullable: true
            properties:
              conditions:
                description: |-
                  Applied, Ready and Suspended; also Drifted, StatusTrimmed, UnrecordedObjects and UnknownAnnotations while they
                  are true.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              manifests:
                description: >-
                  One entry for each manifest in spec order, then the objects that are still
                  being removed or are unrecorded.
                items:
                  description: One object on the member.
                  properties:
                    apiVersion:
                      description: The apiVersion of the manifest.
                      type: string
                    applied:
                      default: false
                      description: Whether the current manifest is on the member as declared.
                      type: boolean
                    delivered:
                      description: |-
                        Which manifest reached which cluster, as `<hash>@<cluster id>`. It is kept where a missing object must stay
                        missing: for a Job or Pod, under `onDrift: Report`, and while delivery is paused. It is also kept in a Work with
                        waves, hooks or dependencies, whose gates hold a change and no repair.
                      nullable: true
                      type: string
                    diffs:
                      description: Where the object differs from its manifest.
                      items:
                        description: A field that differs between a manifest and its object.
                        properties:
                          desired:
                            description: The value in the manifest. Never shown for a Secret.
                            x-kubernetes-preserve-unknown-fields: true
                          live:
                            description: The value on the member, if it has one. Never shown for a Secret.
                            x-kubernetes-preserve-unknown-fields: true
                          path:
                            description: A JSON pointer into the manifest.
                            type: string
                        required:
                        - path
                        type: object
                      type: array
                    health:
                      default: Unknown
                      description: Ready, Progressing, Failed, Suspended, Missing or Unknown.
                      enum:
                      - Ready
                      - Progressing
                      - Failed
                      - Suspended
                      - Missing
                      - Unknown
                      type: string
                    hook:
                      description: >-
                        For a hook, its events with commas between, such as `pre-install,pre-upgrade`,
                        or `never`.
                      nullable: true
                      type: string
                    kind:
                      description: The kind of the manifest.
                      type: string
                    message:
                      description: Why it is not applied, or not Ready.
                      nullable: true
                      type: string
                    name:
                      description: The name of the object.
                      type: string
                    namespace:
                      description: The namespace of the object, if its kind has one.
                      nullable: true
                      type: string
                    onDelete:
                      description: What to do with an object that is no longer wanted.
                      enum:
                      - Delete
                      - Orphan
                      nullable: true
                      type: string
                    status:
                      description: The object's own status.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    trimmed:
                      description: "What was cut from this entry so that the status fits: diffValues, diffs, statusDetail, status or message."
                      items:
                        description: A part of an entry that was cut.
                        enum:
                        - diffValues
                        - diffs
                        - statusDetail
                        - status
                        - message
                        type: string
                      type: array
                    uid:
                      description: The UID of the object, once the Work owns it.
                      nullable: true
                      type: string
                    wave:
                      description: The manifest's wave, unless that is 0. For a hook, its weight.
                      format: int32
                      nullable: true
                      type: integer
                  type: object
                type: array
              observedGeneration:
                default: 0
                description: The generation of the Work that this status describes.
                format: int64
                type: integer
              summary:
                default:
                  applied: 0
                  drifted: 0
                  failed: 0
                  ready: 0
                  total: 0
                description: Counts over the manifests in the spec.
                properties:
                  applied:
                    default: 0
                    description: Those that are on the member as declared.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  drifted:
                    default: 0
                    description: Those whose object someone else changed or deleted, and that is not put right.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  failed:
                    default: 0
                    description: Those that could not be applied, or whose object has Failed.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  ready:
                    default: 0
                    description: Those whose object is Ready.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  total:
                    default: 0
                    description: All manifests.
                    format: uint32
                    minimum: 0.0
                    type: integer
                type: object
              valuesVersion:
                description: >-
                  For a Work with values, a digest of those that this status describes. They can
                  change within one generation.
                nullable: true
                type: string
            type: object
            x-kubernetes-map-type: atomic
        required:
        - spec
        title: Work
        type: object
    selectableFields:
    - jsonPath: .spec.cluster
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: worksets.fleetcast.io
spec:
  group: fleetcast.io
  names:
    categories:
    - fleetcast
    kind: WorkSet
    plural: worksets
    shortNames:
    - fws
    singular: workset
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.summary.clusters
      name: Clusters
      type: integer
    - jsonPath: .status.summary.applied
      name: Applied
      type: integer
    - jsonPath: .status.summary.ready
      name: Ready
      type: integer
    - jsonPath: .status.revision
      name: Revision
      type: integer
    - jsonPath: .status.conditions[?(@.type=="RolledOut")].reason
      name: Rollout
      type: string
    - jsonPath: .status.conditions[?(@.type=="Suspended")].reason
      name: State
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="RolledOut")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Keeps one Work on each selected member cluster, and combines their statuses.
        properties:
          spec:
            description: What to deliver, to which members, and how fast.
            properties:
              clusterSelector:
                description: >-
                  Selects MemberClusters in the same namespace by their labels. An empty selector
                  selects every member.
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
              overrides:
                description: Patches and values for some members, which count in order.
                items:
                  description: A patch or values for some of the members.
                  properties:
                    clusterSelector:
                      description: >-
                        The members that get the override. An empty selector selects every member of
                        the set.
                      properties:
                        matchExpressions:
                          description: >-
                            matchExpressions is a list of label selector requirements. The requirements are
                            ANDed.
                          items:
                            description: >-
                              A label selector requirement is a selector that contains values, a key, and an
                              operator that relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector applies to.
                                type: string
                              operator:
                                description: >-
                                  operator represents a key's relationship to a set of values. Valid operators
                                  are In, NotIn, Exists and DoesNotExist.
                                type: string
                              values:
                                description: >-
                                  values is an array of string values. If the operator is In or NotIn, the values
                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                  array must be empty. This array is replaced during a strategic merge patch.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: >-
                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                            "key", the operator is "In", and the values array contains only "value". The
                            requirements are ANDed.
                          type: object
                      type: object
                    merge:
                      description: >-
                        In place of `patch`, fields to merge into the manifest. Containers, variables,
                        ports and volumes are found by name.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    patch:
                      description: The operations of a JSON patch (RFC 6902).
                      items:
                        description: One step of a JSON patch.
                        properties:
                          from:
                            description: For move and copy, a JSON pointer to the source.
                            maxLength: 1024
                            nullable: true
                            pattern: ^/
                            type: string
                          op:
                            description: "What to do: add, remove, replace, move, copy or test."
                            enum:
                            - add
                            - remove
                            - replace
                            - move
                            - copy
                            - test
                            type: string
                          path:
                            description: A JSON pointer to the field, such as /spec/replicas.
                            maxLength: 1024
                            pattern: ^/
                            type: string
                          value:
                            description: For add, replace and test, the value. It cannot be null.
                            x-kubernetes-preserve-unknown-fields: true
                        required:
                        - op
                        - path
                        type: object
                      maxItems: 64
                      minItems: 1
                      type: array
                    target:
                      description: The manifests to change. It is an error if no manifest matches.
                      nullable: true
                      properties:
                        apiVersion:
                          description: The apiVersion of the manifest.
                          maxLength: 317
                          minLength: 1
                          nullable: true
                          type: string
                        kind:
                          description: The kind of the manifest.
                          maxLength: 63
                          minLength: 1
                          type: string
                        name:
                          description: The name of the manifest.
                          maxLength: 253
                          minLength: 1
                          nullable: true
                          type: string
                        namespace:
                          description: >-
                            The namespace that the manifest names, or the default namespace if it names
                            none.
                          maxLength: 63
                          nullable: true
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                      required:
                      - kind
                      type: object
                    values:
                      description: Values that are merged over those of the template and of the MemberCluster.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    valuesFrom:
                      description: Secrets with secret values, which are merged over `values` in order.
                      items:
                        description: A source of secret values.
                        properties:
                          secretRef:
                            description: >-
                              A Secret of type fleetcast.io/values. Each of its keys is a value, which only
                              the data of a Secret can use.
                            properties:
                              name:
                                description: The name of the Secret.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                type: string
                            required:
                            - name
                            type: object
                        required:
                        - secretRef
                        type: object
                      maxItems: 16
                      type: array
                  required:
                  - clusterSelector
                  type: object
                  x-kubernetes-validations:
                  - message: give a target with either patch or merge
                    rule: "has(self.target) ? has(self.patch) != has(self.merge) : !has(self.patch) && !has(self.merge)"
                  - message: give a target, values or valuesFrom
                    rule: has(self.target) || has(self.values) || has(self.valuesFrom)
                maxItems: 1024
                type: array
              revisionHistoryLimit:
                description: How many revisions to keep beside those that are in use. If not set, it is 10.
                format: uint32
                maximum: 100.0
                minimum: 0.0
                nullable: true
                type: integer
              rollout:
                description: >-
                  Releases a change in stages, to a few members at a time. If not set, all
                  members change at once.
                nullable: true
                properties:
                  maxConcurrent:
                    default: 1
                    description: "How many members of a stage may be changing at once: a count, or a percentage such as 25%."
                    maxLength: 4
                    maximum: 1000000.0
                    minimum: 1.0
                    nullable: true
                    pattern: ^(100|[1-9][0-9]?)%$
                    x-kubernetes-int-or-string: true
                  maxUnreachable:
                    description: "How many members of a stage may be unreachable when it passes: a count or a percentage. If not set, none may."
                    maxLength: 4
                    maximum: 1000000.0
                    minimum: 0.0
                    nullable: true
                    pattern: ^(100|[1-9]?[0-9])%$
                    x-kubernetes-int-or-string: true
                  onFailure:
                    description: "What to do when a member fails: Halt, or RollBack to the stable revision. If not set, it is Halt."
                    enum:
                    - Halt
                    - RollBack
                    type: string
                  orderByLabel:
                    description: |-
                      In place of `stages`, a label. Each of its values is a stage: whole numbers, then text, then members without the
                      label.
                    maxLength: 317
                    minLength: 1
                    nullable: true
                    type: string
                  progressDeadline:
                    description: >-
                      A member fails if it is not Ready with a new revision after this long, such as
                      15m. If not set, there is no limit.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: >-
                        write a length of time in whole hours, minutes and seconds, such as 90s, 10m or
                        1h30m
                      rule: >-
                        self.matches('^([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,7}s)?$') &&
                        self.matches('[1-9]')
                  stages:
                    description: >-
                      The groups of members, in the order in which they get a revision. A member is
                      in the first stage that selects it.
                    items:
                      description: A group of members that gets a revision after the earlier groups have passed it.
                      properties:
                        approval:
                          description: Whether each revision needs an approval before the stage begins.
                          type: boolean
                        clusterSelector:
                          description: >-
                            Selects among the set's members. An empty selector selects all that no earlier
                            stage has.
                          properties:
                            matchExpressions:
                              description: >-
                                matchExpressions is a list of label selector requirements. The requirements are
                                ANDed.
                              items:
                                description: >-
                                  A label selector requirement is a selector that contains values, a key, and an
                                  operator that relates the key and values.
                                properties:
                                  key:
                                    description: key is the label key that the selector applies to.
                                    type: string
                                  operator:
                                    description: >-
                                      operator represents a key's relationship to a set of values. Valid operators
                                      are In, NotIn, Exists and DoesNotExist.
                                    type: string
                                  values:
                                    description: >-
                                      values is an array of string values. If the operator is In or NotIn, the values
                                      array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                      array must be empty. This array is replaced during a strategic merge patch.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: >-
                                matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                "key", the operator is "In", and the values array contains only "value". The
                                requirements are ANDed.
                              type: object
                          type: object
                        maxConcurrent:
                          description: Replaces the rollout's maxConcurrent in this stage.
                          maxLength: 4
                          maximum: 1000000.0
                          minimum: 1.0
                          nullable: true
                          pattern: ^(100|[1-9][0-9]?)%$
                          x-kubernetes-int-or-string: true
                        maxUnreachable:
                          description: Replaces the rollout's maxUnreachable in this stage.
                          maxLength: 4
                          maximum: 1000000.0
                          minimum: 0.0
                          nullable: true
                          pattern: ^(100|[1-9]?[0-9])%$
                          x-kubernetes-int-or-string: true
                        name:
                          description: The name, which the status and approvals use.
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        soak:
                          description: >-
                            How long all the stage's members must be Ready without a break before it
                            passes, such as 10m.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: >-
                              write a length of time in whole hours, minutes and seconds, such as 90s, 10m or
                              1h30m
                            rule: self.matches('^([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,7}s)?$') && self != ''
                      required:
                      - clusterSelector
                      - name
                      type: object
                    maxItems: 32
                    minItems: 1
                    type: array
                type: object
                x-kubernetes-validations:
                - message: give either stages or orderByLabel
                  rule: "!has(self.stages) || !has(self.orderByLabel)"
                - message: give each stage a name of its own
                  rule: "!has(self.stages) || self.stages.all(a, self.stages.exists_one(b, a.name == b.name))"
              template:
                description: The spec of each Work, without `cluster`.
                properties:
                  createNamespace:
                    description: >-
                      Whether to create the default namespace if the member lacks it. It is never
                      deleted.
                    type: boolean
                  defaultNamespace:
                    description: >-
                      The namespace for namespaced manifests that name none. If not set, it is
                      `default`.
                    maxLength: 63
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                  deliveryPaused:
                    default: false
                    description: >-
                      While true, nothing is applied, repaired or pruned. Status, suspension and
                      deletion of the Work continue.
                    type: boolean
                  dependsOn:
                    description: >-
                      Works and WorkSets in the same namespace. No change is delivered until each of
                      them is Ready.
                    items:
                      properties:
                        work:
                          description: The name of a Work, on any member.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                        workSet:
                          description: The name of a WorkSet. It stands for its Work on the same member.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: give either work or workSet
                        rule: has(self.work) != has(self.workSet)
                    maxItems: 64
                    type: array
                  manifests:
                    description: Whole objects. At most 2,000, counting those in `manifestsFrom`.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 2000
                    type: array
                  manifestsFrom:
                    description: Secrets with more manifests, which follow the inline ones.
                    items:
                      description: A source of manifests.
                      properties:
                        secretRef:
                          description: >-
                            An immutable Secret of type fleetcast.io/manifests, whose key manifests.json.gz
                            is a gzipped JSON array.
                          properties:
                            name:
                              description: The name of the Secret.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                              type: string
                          required:
                          - name
                          type: object
                      required:
                      - secretRef
                      type: object
                    maxItems: 64
                    type: array
                  onConflict:
                    default: Refuse
                    description: "What to do when an object exists and is not ours: Refuse, Adopt, or AdoptIfSame (only if it matches its manifest)."
                    enum:
                    - Refuse
                    - Adopt
                    - AdoptIfSame
                    type: string
                  onDelete:
                    default: Delete
                    description: "What to do with an object when its manifest is dropped or the Work is deleted: Delete or Orphan."
                    enum:
                    - Delete
                    - Orphan
                    type: string
                  onDrift:
                    default: Correct
                    description: "What to do when someone changes or deletes what was applied: Correct or Report."
                    enum:
                    - Correct
                    - Report
                    type: string
                  patches:
                    description: >-
                      Changes to the manifests, made in order before any is applied. A WorkSet adds a
                      member's overrides here.
                    items:
                      description: A change to some manifests, made before they are applied.
                      properties:
                        merge:
                          description: >-
                            In place of `patch`, fields to merge into the manifest. Containers, variables,
                            ports and volumes are found by name.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        patch:
                          description: The operations of a JSON patch (RFC 6902).
                          items:
                            description: One step of a JSON patch.
                            properties:
                              from:
                                description: For move and copy, a JSON pointer to the source.
                                maxLength: 1024
                                nullable: true
                                pattern: ^/
                                type: string
                              op:
                                description: "What to do: add, remove, replace, move, copy or test."
                                enum:
                                - add
                                - remove
                                - replace
                                - move
                                - copy
                                - test
                                type: string
                              path:
                                description: A JSON pointer to the field, such as /spec/replicas.
                                maxLength: 1024
                                pattern: ^/
                                type: string
                              value:
                                description: For add, replace and test, the value. It cannot be null.
                                x-kubernetes-preserve-unknown-fields: true
                            required:
                            - op
                            - path
                            type: object
                          maxItems: 64
                          minItems: 1
                          type: array
                        target:
                          description: The manifests to change. It is an error if no manifest matches.
                          properties:
                            apiVersion:
                              description: The apiVersion of the manifest.
                              maxLength: 317
                              minLength: 1
                              nullable: true
                              type: string
                            kind:
                              description: The kind of the manifest.
                              maxLength: 63
                              minLength: 1
                              type: string
                            name:
                              description: The name of the manifest.
                              maxLength: 253
                              minLength: 1
                              nullable: true
                              type: string
                            namespace:
                              description: >-
                                The namespace that the manifest names, or the default namespace if it names
                                none.
                              maxLength: 63
                              nullable: true
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                          required:
                          - kind
                          type: object
                      required:
                      - target
                      type: object
                      x-kubernetes-validations:
                      - message: give either patch or merge
                        rule: has(self.patch) != has(self.merge)
                    maxItems: 2048
                    type: array
                  values:
                    description: >-
                      Turns on `${{ … }}` in the manifests' strings, even if it is empty. The
                      MemberCluster's values are merged over it.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  valuesFrom:
                    description: >-
                      Secrets with secret values, which are merged over `values` in order. They turn
                      on `${{ … }}` too.
                    items:
                      description: A source of secret values.
                      properties:
                        secretRef:
                          description: >-
                            A Secret of type fleetcast.io/values. Each of its keys is a value, which only
                            the data of a Secret can use.
                          properties:
                            name:
                              description: The name of the Secret.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                              type: string
                          required:
                          - name
                          type: object
                      required:
                      - secretRef
                      type: object
                    maxItems: 16
                    type: array
                type: object
            required:
            - clusterSelector
            - template
            type: object
          status:
            default:
              observedGeneration: -1
            description: What the set's Works report.
            nullable: true
            properties:
              clusters:
                description: One entry for each member that is selected or still has a Work, sorted by name.
                items:
                  description: The status of one member of the set.
                  properties:
                    applied:
                      default: false
                      description: Whether the member has applied the current spec.
                      type: boolean
                    failedSpec:
                      description: >-
                        A digest of the Work's spec. It is set from when that spec fails until the Work
                        is Ready, and halts a rollout.
                      nullable: true
                      type: string
                    health:
                      default: Unknown
                      description: "The Work's health, whichever spec the Work has: Ready, Progressing, Failed, Suspended, Missing or Unknown."
                      enum:
                      - Ready
                      - Progressing
                      - Failed
                      - Suspended
                      - Missing
                      - Unknown
                      type: string
                    message:
                      description: Why the member is not updated, or not Ready.
                      nullable: true
                      type: string
                    name:
                      description: The name of the MemberCluster.
                      type: string
                    revision:
                      description: The revision that the member's Work has.
                      format: uint32
                      minimum: 0.0
                      nullable: true
                      type: integer
                    stage:
                      description: The stage that the member is in, if the rollout has stages or orderByLabel.
                      nullable: true
                      type: string
                    state:
                      description: "The member's state in the rollout: Updated, Waiting, Skipped, Blocked, Leaving or Removing."
                      enum:
                      - Updated
                      - Waiting
                      - Skipped
                      - Blocked
                      - Leaving
                      - Removing
                      type: string
                    trimmed:
                      description: What was cut from this entry so that the status fits.
                      items:
                        description: A part of an entry that was cut.
                        enum:
                        - diffValues
                        - diffs
                        - statusDetail
                        - status
                        - message
                        type: string
                      type: array
                  required:
                  - name
                  - state
                  type: object
                type: array
              conditions:
                description: |-
                  Applied, Ready, RolledOut and Suspended; also Drifted, StatusTrimmed, UnrecordedObjects and UnknownAnnotations
                  while they are true.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              manifests:
                description: One entry for each object, combined across the selected members.
                items:
                  description: One object, across members.
                  properties:
                    apiVersion:
                      default: ""
                      description: The apiVersion of the manifest.
                      type: string
                    clusters:
                      default: 0
                      description: How many members have the object, or have not reported yet.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    covered:
                      default: 0
                      description: >-
                        How many of those members `status` covers. A trimmed, unknown or unreported
                        status is left out.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    health:
                      default: Unknown
                      description: >-
                        The worst health on any member. Ready only if every member is Ready with the
                        current spec.
                      enum:
                      - Ready
                      - Progressing
                      - Failed
                      - Suspended
                      - Missing
                      - Unknown
                      type: string
                    kind:
                      default: ""
                      description: The kind of the manifest.
                      type: string
                    name:
                      default: ""
                      description: The name of the object.
                      type: string
                    namespace:
                      description: The namespace of the object, if its kind has one.
                      nullable: true
                      type: string
                    status:
                      description: >-
                        The combined status of the covered members, if the kind has a rule for
                        combining statuses.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    trimmed:
                      description: "What was cut from this entry so that the status fits: statusDetail or status."
                      items:
                        description: A part of an entry that was cut.
                        enum:
                        - diffValues
                        - diffs
                        - statusDetail
                        - status
                        - message
                        type: string
                      type: array
                  type: object
                type: array
              observedGeneration:
                default: 0
                description: The generation of the WorkSet that this status describes.
                format: int64
                type: integer
              revision:
                description: The number of the newest revision, which the spec has.
                format: uint32
                minimum: 0.0
                nullable: true
                type: integer
              stableRevision:
                description: The newest revision that has passed every stage.
                format: uint32
                minimum: 0.0
                nullable: true
                type: integer
              stages:
                description: One entry for each stage of the rollout, in order.
                items:
                  description: How far the current revision has got in one stage.
                  properties:
                    clusters:
                      default: 0
                      description: The selected members in the stage.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    name:
                      description: The name of the stage. With orderByLabel it is a value of the label.
                      type: string
                    ready:
                      default: 0
                      description: How many of those are Ready with the current revision.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    soakEndsAt:
                      description: While the stage is Soaking, when it passes if its members stay Ready.
                      format: date-time
                      nullable: true
                      type: string
                    state:
                      description: Waiting, AwaitingApproval, Progressing, Soaking, Passed or Failed.
                      enum:
                      - Waiting
                      - AwaitingApproval
                      - Progressing
                      - Soaking
                      - Passed
                      - Failed
                      type: string
                    updated:
                      default: 0
                      description: How many of those have the current revision.
                      format: uint32
                      minimum: 0.0
                      type: integer
                  required:
                  - name
                  - state
                  type: object
                type: array
              summary:
                default:
                  applied: 0
                  clusters: 0
                  failed: 0
                  ready: 0
                  suspended: 0
                  updated: 0
                description: Counts over the selected members.
                properties:
                  applied:
                    default: 0
                    description: The members that have applied the current spec.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  clusters:
                    default: 0
                    description: All selected members.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  failed:
                    default: 0
                    description: >-
                      The members that cannot be given the current spec, or on which that spec has
                      failed.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  ready:
                    default: 0
                    description: The members that are Ready with the current spec.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  suspended:
                    default: 0
                    description: The members that have confirmed a suspension.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  updated:
                    default: 0
                    description: The members whose Work has the current spec.
                    format: uint32
                    minimum: 0.0
                    type: integer
                type: object
            type: object
            x-kubernetes-map-type: atomic
        required:
        - spec
        title: WorkSet
        type: object
        x-kubernetes-validations:
        - message: >-
            the name of a WorkSet has at most 63 characters, because its Works carry it in
            a label
          rule: self.metadata.name.size() <= 63
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: resourceregistries.fleetcast.io
spec:
  group: fleetcast.io
  names:
    categories:
    - fleetcast
    kind: ResourceRegistry
    plural: resourceregistries
    shortNames:
    - frr
    singular: resourceregistry
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.summary.clusters
      name: Clusters
      type: integer
    - jsonPath: .status.summary.synced
      name: Synced
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Makes objects of the members in the same hub namespace readable through the
          search endpoint.
        properties:
          spec:
            description: Which objects of which members can be searched.
            properties:
              clusterSelector:
                description: >-
                  Selects MemberClusters in the same namespace by their labels. An empty selector
                  is every member.
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
              resourceSelectors:
                description: >-
                  What to serve from those members. Entries add up, within one registry and
                  across registries.
                items:
                  description: A kind, in one namespace or in all.
                  properties:
                    apiVersion:
                      description: "The group and version, as in a manifest: `v1` or `apps/v1`."
                      maxLength: 317
                      pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-z]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    kind:
                      description: "The kind, as in a manifest: `Pod`."
                      maxLength: 63
                      pattern: ^[A-Za-z]([-A-Za-z0-9]*[A-Za-z0-9])?$
                      type: string
                    namespace:
                      description: >-
                        The namespace on the members. If not set, all of them. It has no effect on a
                        cluster-scoped kind.
                      maxLength: 63
                      nullable: true
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                  required:
                  - apiVersion
                  - kind
                  type: object
                maxItems: 256
                minItems: 1
                type: array
            required:
            - clusterSelector
            - resourceSelectors
            type: object
          status:
            description: How current the served objects are.
            nullable: true
            properties:
              clusters:
                default: []
                description: >-
                  The selected members, by name. At most 500 are listed, and synced members are
                  left out first.
                items:
                  description: One member that a registry selects.
                  properties:
                    message:
                      description: Which kind is not synced, and why.
                      type: string
                    name:
                      description: The name of the MemberCluster.
                      type: string
                    state:
                      description: "The worst state among the member's registered kinds: Synced, NotServed, Syncing or Stale."
                      enum:
                      - Synced
                      - NotServed
                      - Syncing
                      - Stale
                      type: string
                  required:
                  - name
                  - state
                  type: object
                type: array
              conditions:
                default: []
                description: "`Ready` says whether everything that is registered is served and current, and if not, why."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              observedGeneration:
                default: 0
                description: The generation of the spec that this status is about.
                format: int64
                type: integer
              summary:
                default:
                  clusters: 0
                  synced: 0
                description: Counts of the selected members.
                properties:
                  clusters:
                    default: 0
                    description: How many members are selected.
                    format: int32
                    type: integer
                  synced:
                    default: 0
                    description: How many of the selected members are synced.
                    format: int32
                    type: integer
                type: object
            type: object
        required:
        - spec
        title: ResourceRegistry
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: kindpolicies.fleetcast.io
spec:
  group: fleetcast.io
  names:
    categories:
    - fleetcast
    kind: KindPolicy
    plural: kindpolicies
    shortNames:
    - fkp
    singular: kindpolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.group
      name: Group
      type: string
    - jsonPath: .spec.kind
      name: Kind
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Tells the Works in the same hub namespace when objects of a kind are healthy,
          and how to suspend them.
        properties:
          spec:
            description: When the objects of one kind are healthy, and how they are suspended.
            properties:
              group:
                default: ""
                description: The API group, with no version. It is empty for the core group.
                maxLength: 253
                pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$
                type: string
              health:
                description: When an object is Ready, and when it has failed.
                nullable: true
                properties:
                  failed:
                    description: True if the object will not become Ready without help. It is tested first.
                    nullable: true
                    type: string
                  message:
                    description: A string that says why the object is not Ready.
                    nullable: true
                    type: string
                  ready:
                    description: >-
                      True if the object is Ready. If this is not set, the next rule for the kind
                      decides.
                    nullable: true
                    type: string
                type: object
              kind:
                description: >-
                  The kind, as in a manifest, or `*` for each kind of the group that has no
                  policy of its own.
                maxLength: 63
                pattern: ^(\*|[A-Za-z]([-A-Za-z0-9]*[A-Za-z0-9])?)$
                type: string
              suspend:
                description: How an object is stopped, and when it has stopped.
                nullable: true
                properties:
                  set:
                    description: >-
                      JSON pointers, such as `/spec/paused`, and the values that stop the object. A
                      resumption restores the old values.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  stopped:
                    description: A CEL expression over `self` that is true once the object has stopped.
                    nullable: true
                    type: string
                type: object
            required:
            - kind
            type: object
          status:
            description: Whether a policy is in use.
            nullable: true
            properties:
              conditions:
                default: []
                description: "`Ready` is false if the policy is invalid, or if another policy is in use for the same kind."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              observedGeneration:
                default: 0
                description: The generation of the spec that this status is about.
                format: int64
                type: integer
            type: object
        required:
        - spec
        title: KindPolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: previews.fleetcast.io
spec:
  group: fleetcast.io
  names:
    kind: Preview
    plural: previews
    singular: preview
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.name
      name: For
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Asks what a spec would change on the members, and changes nothing there. The
          manager answers once, and then deletes it.
        properties:
          spec:
            description: A spec to try, and the Work or WorkSet that would get it.
            properties:
              name:
                description: The name of the Work or WorkSet, which need not exist.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              onlyRemovals:
                description: >-
                  Finds only what would be pruned, orphaned, handed over or re-created, which
                  takes few requests.
                type: boolean
              work:
                description: The spec that the Work would get.
                nullable: true
                properties:
                  cluster:
                    description: The name of a MemberCluster in the same namespace. It cannot be changed.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                    x-kubernetes-validations:
                    - message: "cluster is immutable: create a Work for the other cluster"
                      rule: self == oldSelf
                  createNamespace:
                    description: >-
                      Whether to create the default namespace if the member lacks it. It is never
                      deleted.
                    type: boolean
                  defaultNamespace:
                    description: >-
                      The namespace for namespaced manifests that name none. If not set, it is
                      `default`.
                    maxLength: 63
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                  deliveryPaused:
                    default: false
                    description: >-
                      While true, nothing is applied, repaired or pruned. Status, suspension and
                      deletion of the Work continue.
                    type: boolean
                  dependsOn:
                    description: >-
                      Works and WorkSets in the same namespace. No change is delivered until each of
                      them is Ready.
                    items:
                      properties:
                        work:
                          description: The name of a Work, on any member.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                        workSet:
                          description: The name of a WorkSet. It stands for its Work on the same member.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: give either work or workSet
                        rule: has(self.work) != has(self.workSet)
                    maxItems: 64
                    type: array
                  manifests:
                    description: Whole objects. At most 2,000, counting those in `manifestsFrom`.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 2000
                    type: array
                  manifestsFrom:
                    description: Secrets with more manifests, which follow the inline ones.
                    items:
                      description: A source of manifests.
                      properties:
                        secretRef:
                          description: >-
                            An immutable Secret of type fleetcast.io/manifests, whose key manifests.json.gz
                            is a gzipped JSON array.
                          properties:
                            name:
                              description: The name of the Secret.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                              type: string
                          required:
                          - name
                          type: object
                      required:
                      - secretRef
                      type: object
                    maxItems: 64
                    type: array
                  onConflict:
                    default: Refuse
                    description: "What to do when an object exists and is not ours: Refuse, Adopt, or AdoptIfSame (only if it matches its manifest)."
                    enum:
                    - Refuse
                    - Adopt
                    - AdoptIfSame
                    type: string
                  onDelete:
                    default: Delete
                    description: "What to do with an object when its manifest is dropped or the Work is deleted: Delete or Orphan."
                    enum:
                    - Delete
                    - Orphan
                    type: string
                  onDrift:
                    default: Correct
                    description: "What to do when someone changes or deletes what was applied: Correct or Report."
                    enum:
                    - Correct
                    - Report
                    type: string
                  patches:
                    description: >-
                      Changes to the manifests, made in order before any is applied. A WorkSet adds a
                      member's overrides here.
                    items:
                      description: A change to some manifests, made before they are applied.
                      properties:
                        merge:
                          description: >-
                            In place of `patch`, fields to merge into the manifest. Containers, variables,
                            ports and volumes are found by name.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        patch:
                          description: The operations of a JSON patch (RFC 6902).
                          items:
                            description: One step of a JSON patch.
                            properties:
                              from:
                                description: For move and copy, a JSON pointer to the source.
                                maxLength: 1024
                                nullable: true
                                pattern: ^/
                                type: string
                              op:
                                description: "What to do: add, remove, replace, move, copy or test."
                                enum:
                                - add
                                - remove
                                - replace
                                - move
                                - copy
                                - test
                                type: string
                              path:
                                description: A JSON pointer to the field, such as /spec/replicas.
                                maxLength: 1024
                                pattern: ^/
                                type: string
                              value:
                                description: For add, replace and test, the value. It cannot be null.
                                x-kubernetes-preserve-unknown-fields: true
                            required:
                            - op
                            - path
                            type: object
                          maxItems: 64
                          minItems: 1
                          type: array
                        target:
                          description: The manifests to change. It is an error if no manifest matches.
                          properties:
                            apiVersion:
                              description: The apiVersion of the manifest.
                              maxLength: 317
                              minLength: 1
                              nullable: true
                              type: string
                            kind:
                              description: The kind of the manifest.
                              maxLength: 63
                              minLength: 1
                              type: string
                            name:
                              description: The name of the manifest.
                              maxLength: 253
                              minLength: 1
                              nullable: true
                              type: string
                            namespace:
                              description: >-
                                The namespace that the manifest names, or the default namespace if it names
                                none.
                              maxLength: 63
                              nullable: true
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                          required:
                          - kind
                          type: object
                      required:
                      - target
                      type: object
                      x-kubernetes-validations:
                      - message: give either patch or merge
                        rule: has(self.patch) != has(self.merge)
                    maxItems: 2048
                    type: array
                  pinned:
                    description: |-
                      Set by a WorkSet, so that a change of a payload, a label or a value goes through the set's rollout. The Work then
                      takes no label and no value from its MemberCluster.
                    nullable: true
                    properties:
                      labels:
                        additionalProperties:
                          type: string
                        description: What expressions know as cluster.labels.
                        type: object
                      payloads:
                        description: The Secrets of manifestsFrom.
                        items:
                          description: >-
                            The content of a Secret of manifests. While the Secret has other content,
                            changes are held.
                          properties:
                            manifests:
                              description: A digest of the manifests, in which a Secret counts only by its name.
                              type: string
                            name:
                              description: The name of the Secret.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                              type: string
                            secrets:
                              description: >-
                                If some of the manifests are Secrets, a digest of those, salted with the UID of
                                the Secret on the hub.
                              nullable: true
                              type: string
                          required:
                          - manifests
                          - name
                          type: object
                        maxItems: 64
                        type: array
                      secrets:
                        description: The Secrets that have the secret values.
                        items:
                          description: Some keys of a Secret of values, at one version.
                          properties:
                            keys:
                              description: The keys that are used.
                              items:
                                type: string
                              type: array
                            name:
                              description: The name of the Secret.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                              type: string
                            version:
                              description: >-
                                A digest of their values, salted with the Secret's UID. While the Secret has
                                other values, changes are held.
                              type: string
                          required:
                          - keys
                          - name
                          - version
                          type: object
                        maxItems: 256
                        type: array
                    type: object
                  values:
                    description: >-
                      Turns on `${{ … }}` in the manifests' strings, even if it is empty. The
                      MemberCluster's values are merged over it.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  valuesFrom:
                    description: >-
                      Secrets with secret values, which are merged over `values` in order. They turn
                      on `${{ … }}` too.
                    items:
                      description: A source of secret values.
                      properties:
                        secretRef:
                          description: >-
                            A Secret of type fleetcast.io/values. Each of its keys is a value, which only
                            the data of a Secret can use.
                          properties:
                            name:
                              description: The name of the Secret.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                              type: string
                          required:
                          - name
                          type: object
                      required:
                      - secretRef
                      type: object
                    maxItems: 16
                    type: array
                required:
                - cluster
                type: object
              workSet:
                description: The spec that the WorkSet would get.
                nullable: true
                properties:
                  clusterSelector:
                    description: >-
                      Selects MemberClusters in the same namespace by their labels. An empty selector
                      selects every member.
                    properties:
                      matchExpressions:
                        description: >-
                          matchExpressions is a list of label selector requirements. The requirements are
                          ANDed.
                        items:
                          description: >-
                            A label selector requirement is a selector that contains values, a key, and an
                            operator that relates the key and values.
                          properties:
                            key:
                              description: key is the label key that the selector applies to.
                              type: string
                            operator:
                              description: >-
                                operator represents a key's relationship to a set of values. Valid operators
                                are In, NotIn, Exists and DoesNotExist.
                              type: string
                            values:
                              description: >-
                                values is an array of string values. If the operator is In or NotIn, the values
                                array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                array must be empty. This array is replaced during a strategic merge patch.
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: >-
                          matchLabels is a map of {key,value} pairs. A single {key,value} in the
                          matchLabels map is equivalent to an element of matchExpressions, whose key field is
                          "key", the operator is "In", and the values array contains only "value". The
                          requirements are ANDed.
                        type: object
                    type: object
                  overrides:
                    description: Patches and values for some members, which count in order.
                    items:
                      description: A patch or values for some of the members.
                      properties:
                        clusterSelector:
                          description: >-
                            The members that get the override. An empty selector selects every member of
                            the set.
                          properties:
                            matchExpressions:
                              description: >-
                                matchExpressions is a list of label selector requirements. The requirements are
                                ANDed.
                              items:
                                description: >-
                                  A label selector requirement is a selector that contains values, a key, and an
                                  operator that relates the key and values.
                                properties:
                                  key:
                                    description: key is the label key that the selector applies to.
                                    type: string
                                  operator:
                                    description: >-
                                      operator represents a key's relationship to a set of values. Valid operators
                                      are In, NotIn, Exists and DoesNotExist.
                                    type: string
                                  values:
                                    description: >-
                                      values is an array of string values. If the operator is In or NotIn, the values
                                      array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                      array must be empty. This array is replaced during a strategic merge patch.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: >-
                                matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                "key", the operator is "In", and the values array contains only "value". The
                                requirements are ANDed.
                              type: object
                          type: object
                        merge:
                          description: >-
                            In place of `patch`, fields to merge into the manifest. Containers, variables,
                            ports and volumes are found by name.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        patch:
                          description: The operations of a JSON patch (RFC 6902).
                          items:
                            description: One step of a JSON patch.
                            properties:
                              from:
                                description: For move and copy, a JSON pointer to the source.
                                maxLength: 1024
                                nullable: true
                                pattern: ^/
                                type: string
                              op:
                                description: "What to do: add, remove, replace, move, copy or test."
                                enum:
                                - add
                                - remove
                                - replace
                                - move
                                - copy
                                - test
                                type: string
                              path:
                                description: A JSON pointer to the field, such as /spec/replicas.
                                maxLength: 1024
                                pattern: ^/
                                type: string
                              value:
                                description: For add, replace and test, the value. It cannot be null.
                                x-kubernetes-preserve-unknown-fields: true
                            required:
                            - op
                            - path
                            type: object
                          maxItems: 64
                          minItems: 1
                          type: array
                        target:
                          description: The manifests to change. It is an error if no manifest matches.
                          nullable: true
                          properties:
                            apiVersion:
                              description: The apiVersion of the manifest.
                              maxLength: 317
                              minLength: 1
                              nullable: true
                              type: string
                            kind:
                              description: The kind of the manifest.
                              maxLength: 63
                              minLength: 1
                              type: string
                            name:
                              description: The name of the manifest.
                              maxLength: 253
                              minLength: 1
                              nullable: true
                              type: string
                            namespace:
                              description: >-
                                The namespace that the manifest names, or the default namespace if it names
                                none.
                              maxLength: 63
                              nullable: true
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                          required:
                          - kind
                          type: object
                        values:
                          description: Values that are merged over those of the template and of the MemberCluster.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        valuesFrom:
                          description: Secrets with secret values, which are merged over `values` in order.
                          items:
                            description: A source of secret values.
                            properties:
                              secretRef:
                                description: >-
                                  A Secret of type fleetcast.io/values. Each of its keys is a value, which only
                                  the data of a Secret can use.
                                properties:
                                  name:
                                    description: The name of the Secret.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                    type: string
                                required:
                                - name
                                type: object
                            required:
                            - secretRef
                            type: object
                          maxItems: 16
                          type: array
                      required:
                      - clusterSelector
                      type: object
                      x-kubernetes-validations:
                      - message: give a target with either patch or merge
                        rule: "has(self.target) ? has(self.patch) != has(self.merge) : !has(self.patch) && !has(self.merge)"
                      - message: give a target, values or valuesFrom
                        rule: has(self.target) || has(self.values) || has(self.valuesFrom)
                    maxItems: 1024
                    type: array
                  revisionHistoryLimit:
                    description: How many revisions to keep beside those that are in use. If not set, it is 10.
                    format: uint32
                    maximum: 100.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  rollout:
                    description: >-
                      Releases a change in stages, to a few members at a time. If not set, all
                      members change at once.
                    nullable: true
                    properties:
                      maxConcurrent:
                        default: 1
                        description: "How many members of a stage may be changing at once: a count, or a percentage such as 25%."
                        maxLength: 4
                        maximum: 1000000.0
                        minimum: 1.0
                        nullable: true
                        pattern: ^(100|[1-9][0-9]?)%$
                        x-kubernetes-int-or-string: true
                      maxUnreachable:
                        description: "How many members of a stage may be unreachable when it passes: a count or a percentage. If not set, none may."
                        maxLength: 4
                        maximum: 1000000.0
                        minimum: 0.0
                        nullable: true
                        pattern: ^(100|[1-9]?[0-9])%$
                        x-kubernetes-int-or-string: true
                      onFailure:
                        description: "What to do when a member fails: Halt, or RollBack to the stable revision. If not set, it is Halt."
                        enum:
                        - Halt
                        - RollBack
                        type: string
                      orderByLabel:
                        description: |-
                          In place of `stages`, a label. Each of its values is a stage: whole numbers, then text, then members without the
                          label.
                        maxLength: 317
                        minLength: 1
                        nullable: true
                        type: string
                      progressDeadline:
                        description: >-
                          A member fails if it is not Ready with a new revision after this long, such as
                          15m. If not set, there is no limit.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: >-
                            write a length of time in whole hours, minutes and seconds, such as 90s, 10m or
                            1h30m
                          rule: >-
                            self.matches('^([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,7}s)?$') &&
                            self.matches('[1-9]')
                      stages:
                        description: >-
                          The groups of members, in the order in which they get a revision. A member is
                          in the first stage that selects it.
                        items:
                          description: A group of members that gets a revision after the earlier groups have passed it.
                          properties:
                            approval:
                              description: Whether each revision needs an approval before the stage begins.
                              type: boolean
                            clusterSelector:
                              description: >-
                                Selects among the set's members. An empty selector selects all that no earlier
                                stage has.
                              properties:
                                matchExpressions:
                                  description: >-
                                    matchExpressions is a list of label selector requirements. The requirements are
                                    ANDed.
                                  items:
                                    description: >-
                                      A label selector requirement is a selector that contains values, a key, and an
                                      operator that relates the key and values.
                                    properties:
                                      key:
                                        description: key is the label key that the selector applies to.
                                        type: string
                                      operator:
                                        description: >-
                                          operator represents a key's relationship to a set of values. Valid operators
                                          are In, NotIn, Exists and DoesNotExist.
                                        type: string
                                      values:
                                        description: >-
                                          values is an array of string values. If the operator is In or NotIn, the values
                                          array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                          array must be empty. This array is replaced during a strategic merge patch.
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  description: >-
                                    matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                    matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                    "key", the operator is "In", and the values array contains only "value". The
                                    requirements are ANDed.
                                  type: object
                              type: object
                            maxConcurrent:
                              description: Replaces the rollout's maxConcurrent in this stage.
                              maxLength: 4
                              maximum: 1000000.0
                              minimum: 1.0
                              nullable: true
                              pattern: ^(100|[1-9][0-9]?)%$
                              x-kubernetes-int-or-string: true
                            maxUnreachable:
                              description: Replaces the rollout's maxUnreachable in this stage.
                              maxLength: 4
                              maximum: 1000000.0
                              minimum: 0.0
                              nullable: true
                              pattern: ^(100|[1-9]?[0-9])%$
                              x-kubernetes-int-or-string: true
                            name:
                              description: The name, which the status and approvals use.
                              maxLength: 63
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                            soak:
                              description: >-
                                How long all the stage's members must be Ready without a break before it
                                passes, such as 10m.
                              maxLength: 32
                              type: string
                              x-kubernetes-validations:
                              - message: >-
                                  write a length of time in whole hours, minutes and seconds, such as 90s, 10m or
                                  1h30m
                                rule: self.matches('^([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,7}s)?$') && self != ''
                          required:
                          - clusterSelector
                          - name
                          type: object
                        maxItems: 32
                        minItems: 1
                        type: array
                    type: object
                    x-kubernetes-validations:
                    - message: give either stages or orderByLabel
                      rule: "!has(self.stages) || !has(self.orderByLabel)"
                    - message: give each stage a name of its own
                      rule: "!has(self.stages) || self.stages.all(a, self.stages.exists_one(b, a.name == b.name))"
                  template:
                    description: The spec of each Work, without `cluster`.
                    properties:
                      createNamespace:
                        description: >-
                          Whether to create the default namespace if the member lacks it. It is never
                          deleted.
                        type: boolean
                      defaultNamespace:
                        description: >-
                          The namespace for namespaced manifests that name none. If not set, it is
                          `default`.
                        maxLength: 63
                        nullable: true
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                        type: string
                      deliveryPaused:
                        default: false
                        description: >-
                          While true, nothing is applied, repaired or pruned. Status, suspension and
                          deletion of the Work continue.
                        type: boolean
                      dependsOn:
                        description: >-
                          Works and WorkSets in the same namespace. No change is delivered until each of
                          them is Ready.
                        items:
                          properties:
                            work:
                              description: The name of a Work, on any member.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                              type: string
                            workSet:
                              description: The name of a WorkSet. It stands for its Work on the same member.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                              type: string
                          type: object
                          x-kubernetes-validations:
                          - message: give either work or workSet
                            rule: has(self.work) != has(self.workSet)
                        maxItems: 64
                        type: array
                      manifests:
                        description: Whole objects. At most 2,000, counting those in `manifestsFrom`.
                        items:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        maxItems: 2000
                        type: array
                      manifestsFrom:
                        description: Secrets with more manifests, which follow the inline ones.
                        items:
                          description: A source of manifests.
                          properties:
                            secretRef:
                              description: >-
                                An immutable Secret of type fleetcast.io/manifests, whose key manifests.json.gz
                                is a gzipped JSON array.
                              properties:
                                name:
                                  description: The name of the Secret.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                  type: string
                              required:
                              - name
                              type: object
                          required:
                          - secretRef
                          type: object
                        maxItems: 64
                        type: array
                      onConflict:
                        default: Refuse
                        description: "What to do when an object exists and is not ours: Refuse, Adopt, or AdoptIfSame (only if it matches its manifest)."
                        enum:
                        - Refuse
                        - Adopt
                        - AdoptIfSame
                        type: string
                      onDelete:
                        default: Delete
                        description: "What to do with an object when its manifest is dropped or the Work is deleted: Delete or Orphan."
                        enum:
                        - Delete
                        - Orphan
                        type: string
                      onDrift:
                        default: Correct
                        description: "What to do when someone changes or deletes what was applied: Correct or Report."
                        enum:
                        - Correct
                        - Report
                        type: string
                      patches:
                        description: >-
                          Changes to the manifests, made in order before any is applied. A WorkSet adds a
                          member's overrides here.
                        items:
                          description: A change to some manifests, made before they are applied.
                          properties:
                            merge:
                              description: >-
                                In place of `patch`, fields to merge into the manifest. Containers, variables,
                                ports and volumes are found by name.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            patch:
                              description: The operations of a JSON patch (RFC 6902).
                              items:
                                description: One step of a JSON patch.
                                properties:
                                  from:
                                    description: For move and copy, a JSON pointer to the source.
                                    maxLength: 1024
                                    nullable: true
                                    pattern: ^/
                                    type: string
                                  op:
                                    description: "What to do: add, remove, replace, move, copy or test."
                                    enum:
                                    - add
                                    - remove
                                    - replace
                                    - move
                                    - copy
                                    - test
                                    type: string
                                  path:
                                    description: A JSON pointer to the field, such as /spec/replicas.
                                    maxLength: 1024
                                    pattern: ^/
                                    type: string
                                  value:
                                    description: For add, replace and test, the value. It cannot be null.
                                    x-kubernetes-preserve-unknown-fields: true
                                required:
                                - op
                                - path
                                type: object
                              maxItems: 64
                              minItems: 1
                              type: array
                            target:
                              description: The manifests to change. It is an error if no manifest matches.
                              properties:
                                apiVersion:
                                  description: The apiVersion of the manifest.
                                  maxLength: 317
                                  minLength: 1
                                  nullable: true
                                  type: string
                                kind:
                                  description: The kind of the manifest.
                                  maxLength: 63
                                  minLength: 1
                                  type: string
                                name:
                                  description: The name of the manifest.
                                  maxLength: 253
                                  minLength: 1
                                  nullable: true
                                  type: string
                                namespace:
                                  description: >-
                                    The namespace that the manifest names, or the default namespace if it names
                                    none.
                                  maxLength: 63
                                  nullable: true
                                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                                  type: string
                              required:
                              - kind
                              type: object
                          required:
                          - target
                          type: object
                          x-kubernetes-validations:
                          - message: give either patch or merge
                            rule: has(self.patch) != has(self.merge)
                        maxItems: 2048
                        type: array
                      values:
                        description: >-
                          Turns on `${{ … }}` in the manifests' strings, even if it is empty. The
                          MemberCluster's values are merged over it.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      valuesFrom:
                        description: >-
                          Secrets with secret values, which are merged over `values` in order. They turn
                          on `${{ … }}` too.
                        items:
                          description: A source of secret values.
                          properties:
                            secretRef:
                              description: >-
                                A Secret of type fleetcast.io/values. Each of its keys is a value, which only
                                the data of a Secret can use.
                              properties:
                                name:
                                  description: The name of the Secret.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                  type: string
                              required:
                              - name
                              type: object
                          required:
                          - secretRef
                          type: object
                        maxItems: 16
                        type: array
                    type: object
                required:
                - clusterSelector
                - template
                type: object
            required:
            - name
            type: object
          status:
            description: What the spec would change.
            nullable: true
            properties:
              error:
                description: Why nothing could be previewed.
                nullable: true
                type: string
              results:
                default: []
                description: One entry for each group of members with the same result.
                items:
                  description: What would happen on some members.
                  properties:
                    clusters:
                      default: []
                      description: The names of the members, sorted.
                      items:
                        type: string
                      type: array
                    error:
                      description: Why the members could not be given the spec at all.
                      nullable: true
                      type: string
                    membership:
                      default: Stay
                      description: "Whether the members would get the bundle for the first time, keep it, or lose it: Join, Stay or Leave."
                      enum:
                      - Join
                      - Stay
                      - Leave
                      type: string
                    notChecked:
                      description: Why nothing is known of the members' objects.
                      nullable: true
                      type: string
                    notes:
                      description: What the changes would wait for.
                      items:
                        type: string
                      type: array
                    objects:
                      description: >-
                        The changes and the hooks in the order of their delivery, and then the objects
                        that are no longer listed.
                      items:
                        description: What would happen to one object.
                        properties:
                          action:
                            default: Change
                            description: Create, Change, Adopt, Recreate, RunHook, Prune, Orphan or HandOver.
                            enum:
                            - Create
                            - Change
                            - Adopt
                            - Recreate
                            - RunHook
                            - Prune
                            - Orphan
                            - HandOver
                            type: string
                          apiVersion:
                            default: ""
                            description: The apiVersion of the object.
                            type: string
                          error:
                            description: Why the change would fail.
                            nullable: true
                            type: string
                          event:
                            description: For a hook, its event, such as pre-upgrade.
                            nullable: true
                            type: string
                          fields:
                            description: The fields that would change.
                            items:
                              description: >-
                                One field that would change. The values are left out for a Secret, and if they
                                are large.
                              properties:
                                after:
                                  description: The value that it would have.
                                  x-kubernetes-preserve-unknown-fields: true
                                before:
                                  description: The value on the member.
                                  x-kubernetes-preserve-unknown-fields: true
                                lines:
                                  description: In place of the values, a unified diff of a text with several lines.
                                  nullable: true
                                  type: string
                                op:
                                  default: Change
                                  description: Add, Change or Remove.
                                  enum:
                                  - Add
                                  - Change
                                  - Remove
                                  type: string
                                path:
                                  default: ""
                                  description: Such as `spec.template.spec.containers[name=web].image`.
                                  type: string
                              type: object
                            type: array
                          kind:
                            default: ""
                            description: The kind of the object.
                            type: string
                          message:
                            description: What the change would wait for, or what could not be checked.
                            nullable: true
                            type: string
                          name:
                            default: ""
                            description: The name of the object, or the generateName of a hook.
                            type: string
                          namespace:
                            description: The namespace of the object, if its kind has one.
                            nullable: true
                            type: string
                        type: object
                      type: array
                    summary:
                      default:
                        changes: 0
                        errors: 0
                        removals: 0
                      description: Counts over the objects of one member.
                      properties:
                        changes:
                          default: 0
                          description: All changes, with the hooks.
                          format: uint32
                          minimum: 0.0
                          type: integer
                        errors:
                          default: 0
                          description: The changes that would fail.
                          format: uint32
                          minimum: 0.0
                          type: integer
                        removals:
                          default: 0
                          description: The objects that would be pruned or re-created.
                          format: uint32
                          minimum: 0.0
                          type: integer
                      type: object
                  type: object
                type: array
              stages:
                description: The stages of the rollout, in order.
                items:
                  description: One stage of a rollout.
                  properties:
                    approval:
                      default: false
                      description: Whether the stage waits for an approval.
                      type: boolean
                    clusters:
                      default: []
                      description: The members in the stage.
                      items:
                        type: string
                      type: array
                    maxConcurrent:
                      default: 0
                      description: How many of them change at a time.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    name:
                      default: ""
                      description: The name of the stage.
                      type: string
                    soak:
                      description: How long its members must stay healthy.
                      nullable: true
                      type: string
                  type: object
                type: array
              trimmed:
                description: >-
                  Detail was cut so that the status fits. The counts in each summary are still
                  complete.
                type: boolean
              warnings:
                description: What holds for all the members.
                items:
                  type: string
                type: array
            type: object
            x-kubernetes-map-type: atomic
        required:
        - spec
        title: Preview
        type: object
        x-kubernetes-validations:
        - message: give either work or workSet
          rule: has(self.spec.work) != has(self.spec.workSet)
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: keep-orphan-request.fleetcast.io
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: >-
      has(oldObject.metadata.deletionTimestamp) && 'orphan' in
      oldObject.metadata.?finalizers.orValue([]) && 'fleetcast.io/cleanup' in
      oldObject.metadata.?finalizers.orValue([]) &&
      oldObject.metadata.?annotations[?'fleetcast.io/on-delete'].orValue('') != 'Orphan'
    name: request-not-stored
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - apiGroups:
      - fleetcast.io
      apiVersions:
      - "*"
      operations:
      - UPDATE
      - DELETE
      resources:
      - works
      - worksets
      scope: "*"
  validations:
  - expression: >-
      request.operation != 'UPDATE' || 'orphan' in
      object.metadata.?finalizers.orValue([]) || !('fleetcast.io/cleanup' in object.metadata.?finalizers.orValue([]) &&
      object.metadata.?annotations[?'fleetcast.io/on-delete'].orValue('') != 'Orphan')
    message: >-
      it was deleted with --cascade=orphan, and keeps the orphan finalizer until
      Fleetcast's manager has stored that request; start the manager, or annotate it
      fleetcast.io/on-delete=Orphan
  - expression: >-
      request.operation != 'DELETE' ||
      (request.options.?propagationPolicy.orValue('Orphan') == 'Orphan' && request.options.?orphanDependents.orValue(true))
    message: >-
      it was deleted with --cascade=orphan, and keeps the orphan finalizer until
      Fleetcast's manager has stored that request; start the manager, or annotate it
      fleetcast.io/on-delete=Orphan
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: keep-orphan-request.fleetcast.io
spec:
  policyName: keep-orphan-request.fleetcast.io
  validationActions:
  - Deny

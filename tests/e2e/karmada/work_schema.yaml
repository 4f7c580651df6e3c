# A stand-in for the schema of Karmada's Work, for the tests and the benchmark. It prunes and requires what that does.
type: object
required: [spec]
properties:
  spec:
    type: object
    properties:
      suspendDispatching: {type: boolean}
      preserveResourcesOnDeletion: {type: boolean}
      workload:
        type: object
        properties:
          manifests:
            type: array
            items: {type: object, x-kubernetes-preserve-unknown-fields: true}
  status:
    type: object
    properties:
      conditions:
        type: array
        items:
          type: object
          required: [type, status, reason, message, lastTransitionTime]
          properties:
            type: {type: string}
            status: {type: string}
            reason: {type: string}
            message: {type: string}
            lastTransitionTime: {type: string}
            observedGeneration: {type: integer}
      manifestStatuses:
        type: array
        items:
          type: object
          required: [identifier]
          properties:
            health: {type: string, enum: [Healthy, Unhealthy, Unknown]}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
            identifier:
              type: object
              required: [ordinal, version, kind, resource, name]
              properties:
                ordinal: {type: integer}
                group: {type: string}
                version: {type: string}
                kind: {type: string}
                resource: {type: string}
                namespace: {type: string}
                name: {type: string}

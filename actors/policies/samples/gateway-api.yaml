apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: ready-class}
status: {conditions: [{type: Accepted, status: "True"}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: progressing-class}
status: {conditions: [{type: Accepted, status: Unknown, reason: Pending}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: failed-class}
status: {conditions: [{type: Accepted, status: "False", reason: InvalidParameters}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: ready-gateway}
status:
  listeners:
    - name: https
      conditions: [{type: Programmed, status: "True"}, {type: Conflicted, status: "False", reason: NoConflicts}]
  conditions: [{type: Accepted, status: "True"}, {type: Programmed, status: "True"}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: progressing-no-address}
status:
  conditions: [{type: Accepted, status: "True"}, {type: Programmed, status: "False", reason: AddressNotAssigned}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: progressing-no-certificate}
status:
  listeners: [{name: https, conditions: [{type: ResolvedRefs, status: "False", reason: InvalidCertificateRef}]}]
  conditions: [{type: Accepted, status: "True"}, {type: Programmed, status: "True"}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: failed-listener-conflict}
status:
  listeners: [{name: https, conditions: [{type: Conflicted, status: "True", reason: HostnameConflict}]}]
  conditions: [{type: Accepted, status: "True"}, {type: Programmed, status: "True"}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: failed-address}
status: {conditions: [{type: Accepted, status: "False", reason: UnsupportedAddress}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: ListenerSet
metadata: {name: ready-listener-set}
status:
  listeners: [{name: https, conditions: [{type: Programmed, status: "True"}]}]
  conditions: [{type: Accepted, status: "True"}, {type: Programmed, status: "True"}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: ListenerSet
metadata: {name: progressing-parent}
status: {conditions: [{type: Accepted, status: "False", reason: ParentNotAccepted}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: ListenerSet
metadata: {name: failed-not-allowed}
status: {conditions: [{type: Accepted, status: "False", reason: NotAllowed}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: BackendTLSPolicy
metadata: {name: ready-policy}
status: {ancestors: [{ancestorRef: {name: edge}, conditions: [{type: Accepted, status: "True"}]}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: BackendTLSPolicy
metadata: {name: ready-unused-policy}
---
apiVersion: gateway.networking.k8s.io/v1
kind: BackendTLSPolicy
metadata: {name: progressing-no-ca}
status:
  ancestors:
    - {ancestorRef: {name: edge}, conditions: [{type: Accepted, status: "False", reason: NoValidCACertificate}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: BackendTLSPolicy
metadata: {name: failed-policy-conflict}
status: {ancestors: [{ancestorRef: {name: edge}, conditions: [{type: Accepted, status: "False", reason: Conflicted}]}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: ready-route, namespace: shop}
spec: {parentRefs: [{name: edge}]}
status:
  parents:
    - parentRef: {name: edge, namespace: shop}
      conditions: [{type: Accepted, status: "True"}, {type: ResolvedRefs, status: "True"}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: ready-no-parents}
spec: {}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: ready-dropped-parent, generation: 2}
spec: {parentRefs: [{name: edge}]}
status:
  parents:
    - {parentRef: {name: edge}, conditions: [{type: Accepted, status: "True", observedGeneration: 2}]}
    - parentRef: {name: old}
      conditions: [{type: Accepted, status: "False", reason: NoMatchingParent, observedGeneration: 1}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: progressing-no-status}
spec: {parentRefs: [{name: edge}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: progressing-old-generation, generation: 2}
spec: {parentRefs: [{name: edge}]}
status: {parents: [{parentRef: {name: edge}, conditions: [{type: Accepted, status: "True", observedGeneration: 1}]}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: progressing-other-namespace}
spec: {parentRefs: [{name: edge}, {name: edge, namespace: infra}]}
status: {parents: [{parentRef: {name: edge}, conditions: [{type: Accepted, status: "True"}]}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: GRPCRoute
metadata: {name: progressing-no-backend}
spec: {parentRefs: [{name: edge}]}
status:
  parents:
    - parentRef: {name: edge}
      conditions: [{type: Accepted, status: "True"}, {type: ResolvedRefs, status: "False", reason: BackendNotFound}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: failed-refused}
spec: {parentRefs: [{name: edge}]}
status:
  parents: [{parentRef: {name: edge}, conditions: [{type: Accepted, status: "False", reason: NotAllowedByListeners}]}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: failed-dropped-rule}
spec: {parentRefs: [{name: edge}]}
status:
  parents:
    - parentRef: {name: edge}
      conditions: [{type: Accepted, status: "True"}, {type: PartiallyInvalid, status: "True", reason: UnsupportedValue}]
---
apiVersion: gateway.networking.k8s.io/v1alpha2
kind: TCPRoute
metadata: {name: failed-backend-kind}
spec: {parentRefs: [{name: edge}]}
status:
  parents:
    - parentRef: {name: edge}
      conditions: [{type: Accepted, status: "True"}, {type: ResolvedRefs, status: "False", reason: InvalidKind}]
---
apiVersion: gateway.networking.k8s.io/v1beta1
kind: ReferenceGrant
metadata: {name: ready-grant}

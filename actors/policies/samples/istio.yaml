apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: ready-virtual-service}
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: ready-old-analysis, generation: 2}
status: {observedGeneration: "1"}
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: ready-service-entry}
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: progressing-no-waypoint}
status: {conditions: [{type: istio.io/WaypointBound, status: "False", reason: WaypointIsNotReady}]}
---
apiVersion: telemetry.istio.io/v1
kind: Telemetry
metadata: {name: ready-telemetry}
---
apiVersion: extensions.istio.io/v1alpha1
kind: WasmPlugin
metadata: {name: ready-plugin}
---
apiVersion: security.istio.io/v1
kind: PeerAuthentication
metadata: {name: ready-peer-authentication}
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: ready-with-sidecars}
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: ready-in-ambient-mode}
status: {conditions: [{type: ZtunnelAccepted, status: "True", reason: Accepted}]}
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: progressing-no-target}
status: {conditions: [{type: WaypointAccepted, status: "False", reason: TargetNotFound}]}
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: progressing-some-targets}
status: {conditions: [{type: WaypointAccepted, status: "True", reason: PartiallyInvalid}]}

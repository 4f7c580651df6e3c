# Gateway API v1. A refusal is a failure. A backend, a grant or a certificate that is missing may still arrive.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: gateway-api-gateway-class}
spec:
  group: gateway.networking.k8s.io
  kind: GatewayClass
  health:
    failed: >-
      self.status.conditions.exists(c, c.type == "Accepted" && c.status == "False"
        && !(c.reason in ["Pending", "Waiting"]))
    ready: self.status.conditions.exists(c, c.type == "Accepted" && c.status == "True")
---
# A listener is not valid until its certificate is issued, so only its own conditions can show that it has failed.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: gateway-api-gateway}
spec:
  group: gateway.networking.k8s.io
  kind: Gateway
  health:
    failed: >-
      self.status.conditions.exists(c, c.type == "Accepted" && c.status == "False"
        && !(c.reason in ["Pending", "NotReconciled", "ListenersNotValid"]))
      || self.status.listeners.exists(l, l.conditions.exists(c, c.type == "Conflicted" && c.status == "True"
        || c.status == "False"
          && c.reason in ["PortUnavailable", "UnsupportedProtocol", "UnsupportedValue", "InvalidRouteKinds"]))
    ready: >-
      self.status.conditions.exists(c, c.type == "Programmed" && c.status == "True")
      && self.status.conditions.all(c, !(c.type in ["Accepted", "ResolvedRefs"]) || c.status == "True")
      && self.status.?listeners.orValue([]).all(l,
        l.conditions.all(c, !(c.type in ["Accepted", "Programmed", "ResolvedRefs"]) || c.status == "True"))
    message: >-
      self.status.listeners.map(l, l.conditions
        .filter(c, c.type == "Conflicted" && c.status == "True"
          || c.type in ["Accepted", "Programmed", "ResolvedRefs"] && c.status == "False")
        .map(c, "on listener " + l.name + ", " + c.type + " is " + c.status + ": " + c.reason))
      .filter(found, size(found) > 0)[0][0]
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: gateway-api-listener-set}
spec:
  group: gateway.networking.k8s.io
  kind: ListenerSet
  health:
    failed: >-
      self.status.conditions.exists(c, c.type == "Accepted" && c.status == "False"
        && !(c.reason in ["Pending", "ParentNotAccepted", "ListenersNotValid"]))
      || self.status.listeners.exists(l, l.conditions.exists(c, c.type == "Conflicted" && c.status == "True"
        || c.status == "False"
          && c.reason in ["PortUnavailable", "UnsupportedProtocol", "UnsupportedValue", "InvalidRouteKinds"]))
    ready: >-
      self.status.conditions.exists(c, c.type == "Programmed" && c.status == "True")
      && self.status.conditions.all(c, !(c.type in ["Accepted", "ResolvedRefs"]) || c.status == "True")
      && self.status.?listeners.orValue([]).all(l,
        l.conditions.all(c, !(c.type in ["Accepted", "Programmed", "ResolvedRefs"]) || c.status == "True"))
    message: >-
      self.status.listeners.map(l, l.conditions
        .filter(c, c.type == "Conflicted" && c.status == "True"
          || c.type in ["Accepted", "Programmed", "ResolvedRefs"] && c.status == "False")
        .map(c, "on listener " + l.name + ", " + c.type + " is " + c.status + ": " + c.reason))
      .filter(found, size(found) > 0)[0][0]
---
# A policy has no ancestors, and may have no status, until a gateway routes to its Service.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: gateway-api-backend-tls-policy}
spec:
  group: gateway.networking.k8s.io
  kind: BackendTLSPolicy
  health:
    failed: >-
      self.status.ancestors.exists(a, a.conditions.exists(c,
        c.type == "Accepted" && c.status == "False" && c.reason in ["Conflicted", "Invalid"]))
    ready: >-
      self.?status.?ancestors.orValue([]).all(a,
        a.conditions.all(c, !(c.type in ["Accepted", "ResolvedRefs"]) || c.status == "True"))
---
# Each parent in the spec must accept the route. The status can still list a parent that the spec has dropped. A
# ReferenceGrant names no parents, so it is Ready at once. NoReadyListeners is a reason that some gateways give while
# they start.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: gateway-api-routes}
spec:
  group: gateway.networking.k8s.io
  kind: "*"
  health:
    failed: >-
      self.status.parents.exists(p, p.conditions.exists(c,
        c.type == "Accepted" && c.status == "False"
          && !(c.reason in ["Pending", "NoReadyListeners", "BackendNotFound"])
        || c.type == "ResolvedRefs" && c.status == "False" && c.reason in ["InvalidKind", "UnsupportedProtocol"]
        || c.type == "PartiallyInvalid" && c.status == "True"))
    ready: >-
      !has(self.spec) || !has(self.spec.parentRefs) || self.spec.parentRefs.all(r, self.status.parents.exists(p,
        p.parentRef.name == r.name
        && (!has(p.parentRef.sectionName) || p.parentRef.sectionName == r.?sectionName.orValue(""))
        && p.parentRef[?"namespace"].orValue(self.metadata[?"namespace"].orValue(""))
          == r[?"namespace"].orValue(self.metadata[?"namespace"].orValue(""))
        && p.conditions.exists(c, c.type == "Accepted" && c.status == "True")
        && p.conditions.all(c, !(c.type in ["ResolvedRefs", "Programmed"]) || c.status == "True")))
    message: >-
      (self.?status.?parents.orValue([]).map(p, p.conditions
        .filter(c, c.type == "PartiallyInvalid" && c.status == "True"
          || c.type in ["Accepted", "ResolvedRefs", "Programmed"] && c.status == "False")
        .map(c, "for " + p.parentRef.name + ", " + c.type + " is " + c.status + ": " + c.reason))
      .filter(found, size(found) > 0) + [["a parent has not accepted its current generation"]])[0][0]

# Gloo Edge 1.x, gateway.solo.io/v1 and gloo.solo.io/v1. The status is flat, or has an entry for the namespace of each
# installation. A state is a word or its number: Pending 0 (often left out), Accepted 1, Rejected 2, Warning 3. A
# warning can be about an Upstream that is yet to come. Only the listed kinds wait for a status. The statuses of
# subresources are ignored, because a shared Proxy also reports the faults of other objects.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: gloo-edge-gateway-kinds}
spec:
  group: gateway.solo.io
  kind: "*"
  health:
    failed: >-
      self.status.state in ["Rejected", 2]
      || self.status.statuses.exists(n, self.status.statuses[n].state in ["Rejected", 2])
    ready: >-
      size(self.?status.?statuses.orValue({})) > 0
      ? self.status.statuses.all(n, self.status.statuses[n].state in ["Accepted", 1])
      : self.?status.?state.hasValue() ? self.status.state in ["Accepted", 1]
      : !(self.kind in ["Gateway", "VirtualService", "RouteTable"])
    message: >-
      "its state is " + (
        (self.?status.?statuses.orValue({}).map(n, self.status.statuses[n].?state.orValue(0))
          + [self.?status.?state.orValue(1)])
        .filter(s, !(s in ["Accepted", 1]))
        .map(s, s in [0, 2, 3] ? ["Pending", "Accepted", "Rejected", "Warning"][int(s)] : string(s))
        + ["Pending"])[0]
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: gloo-edge-core-kinds}
spec:
  group: gloo.solo.io
  kind: "*"
  health:
    failed: >-
      self.status.state in ["Rejected", 2]
      || self.status.statuses.exists(n, self.status.statuses[n].state in ["Rejected", 2])
    ready: >-
      size(self.?status.?statuses.orValue({})) > 0
      ? self.status.statuses.all(n, self.status.statuses[n].state in ["Accepted", 1])
      : self.?status.?state.hasValue() ? self.status.state in ["Accepted", 1]
      : !(self.kind in ["Upstream", "UpstreamGroup", "Proxy"])
    message: >-
      "its state is " + (
        (self.?status.?statuses.orValue({}).map(n, self.status.statuses[n].?state.orValue(0))
          + [self.?status.?state.orValue(1)])
        .filter(s, !(s in ["Accepted", 1]))
        .map(s, s in [0, 2, 3] ? ["Pending", "Accepted", "Rejected", "Warning"][int(s)] : string(s))
        + ["Pending"])[0]

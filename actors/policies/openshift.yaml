# OpenShift 4, route.openshift.io/v1. Each router that selects a Route reports on it. One must admit it, and none may
# refuse it.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: openshift-route}
spec:
  group: route.openshift.io
  kind: Route
  health:
    failed: self.status.ingress.exists(i, i.conditions.exists(c, c.type == "Admitted" && c.status == "False"))
    ready: self.status.ingress.exists(i, i.conditions.exists(c, c.type == "Admitted" && c.status == "True"))
    message: >-
      (self.?status.?ingress.orValue([]).map(i, i.?conditions.orValue([])
        .filter(c, c.type == "Admitted" && c.status == "False")
        .map(c, "router " + i.routerName + " has refused it: " + c.?reason.orValue("no reason given")))
      .filter(found, size(found) > 0) + [["no router has admitted it"]])[0][0]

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
---
# apps.openshift.io/v1. Available is false without Pods, so the counts decide. A test deployment scales to zero when it
# has succeeded.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: openshift-deployment-config}
spec:
  group: apps.openshift.io
  kind: DeploymentConfig
  health:
    failed: >-
      self.status.conditions.exists(c,
        c.type == "Progressing" && c.status == "False" && c.reason in ["ProgressDeadlineExceeded", "RolloutCancelled"])
    ready: >-
      (self.spec.?replicas.orValue(0) == 0 || self.status.conditions.exists(c,
        c.type == "Progressing" && c.status == "True" && c.reason == "NewReplicationControllerAvailable"))
      && [self.status.?replicas, self.status.?updatedReplicas, self.status.?availableReplicas]
        .all(n, n.orValue(0) == (self.spec.?test.orValue(false) ? 0 : self.spec.?replicas.orValue(0)))
    message: >-
      (self.status.?conditions.orValue([])
        .filter(c, c.type == "Progressing" && has(c.reason) && c.reason != "NewReplicationControllerAvailable")
        .map(c, "its rollout is not complete: " + c.reason) + ["its Pods are not all updated and available"])[0]

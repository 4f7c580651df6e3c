# The Operator Lifecycle Manager: v0 (operators.coreos.com, commit 149a621 of its API) and v1 (olm.operatorframework.io,
# commit 01d8b30).
#
# Resolution also fails while a catalog starts, so it counts as a failure only if the catalogs are healthy. An installed
# operator whose upgrade awaits manual approval is as its manifest asks. A Subscription does not say whether the
# operator's Pods run.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: olm-subscription}
spec:
  group: operators.coreos.com
  kind: Subscription
  health:
    failed: >-
      self.status.state == "UpgradeFailed"
      || self.status.conditions.exists(c, c.type in ["InstallPlanFailed", "BundleUnpackFailed"] && c.status == "True")
      || self.status.conditions.exists(c, c.status == "True" && c.?reason.orValue("") == "ConstraintsNotSatisfiable")
      && self.status.conditions.exists(c, c.type == "CatalogSourcesUnhealthy" && c.status == "False")
    ready: >-
      has(self.status.installedCSV)
      && !self.status.?conditions.orValue([]).exists(c, c.status == "True"
      && (c.type in ["ResolutionFailed", "BundleUnpacking"]
      || c.type == "InstallPlanPending" && c.?reason.orValue("") != "RequiresApproval"))
      && (self.status.state == "AtLatestKnown"
      || self.spec.?installPlanApproval.orValue("") == "Manual"
      && self.status.conditions.exists(c, c.?reason.orValue("") == "RequiresApproval"))
    message: >-
      (self.status.?conditions.orValue([]).filter(c, c.status == "True" && !c.type.endsWith("Deprecated"))
      .map(c, c.type + " is True" + (has(c.reason) ? ": " + c.reason : ""))
      + ["status.state is " + self.status.?state.orValue("not set")])[0]
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: olm-catalog-source}
spec:
  group: operators.coreos.com
  kind: CatalogSource
  health:
    failed: self.status.reason == "SpecInvalidError"
    ready: self.status.connectionState.lastObservedState == "READY"
    message: >-
      has(self.status.reason) ? self.status.reason
      : "its connection is " + self.status.connectionState.lastObservedState
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: olm-cluster-service-version}
spec:
  group: operators.coreos.com
  kind: ClusterServiceVersion
  health:
    failed: self.status.phase == "Failed"
    ready: self.status.phase == "Succeeded"
    message: >-
      "status.phase is " + self.status.phase + (has(self.status.reason) ? ": " + self.status.reason : "")
---
# Its conditions report only faults.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: olm-operator-group}
spec:
  group: operators.coreos.com
  kind: OperatorGroup
  health:
    failed: self.status.conditions.exists(c, c.type == "MultipleOperatorGroup" && c.status == "True")
    ready: >-
      !self.?status.?conditions.orValue([]).exists(c, c.type == "OperatorGroupServiceAccount" && c.status == "True")
    message: >-
      self.status.conditions.filter(c, c.status == "True")
      .map(c, c.type + " is " + c.status + (has(c.reason) ? ": " + c.reason : ""))[0]
---
# In v1, `Progressing` stays true after success, and turns false when the controller gives up.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: olm-cluster-extension}
spec:
  group: olm.operatorframework.io
  kind: ClusterExtension
  health:
    failed: >-
      self.status.conditions.exists(c, c.type == "Progressing" && c.status == "False" && c.reason != "Succeeded")
    ready: >-
      self.status.conditions.exists(c, c.type == "Progressing" && c.?reason.orValue("") == "Succeeded")
      && self.status.conditions.exists(c, c.type == "Installed" && c.status == "True")
      && self.status.conditions.all(c, c.type != "Available" || c.status == "True")
    message: >-
      self.status.conditions.filter(c,
      c.type == "Progressing" ? c.?reason.orValue("") != "Succeeded"
      : c.type in ["Installed", "Available"] && c.status != "True")
      .map(c, c.type + " is " + c.status + (has(c.reason) ? ": " + c.reason : ""))[0]
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: olm-cluster-catalog}
spec:
  group: olm.operatorframework.io
  kind: ClusterCatalog
  health:
    failed: >-
      self.status.conditions.exists(c, c.type == "Progressing" && c.status == "False" && c.reason != "Succeeded")
    ready: >-
      self.status.conditions.exists(c, c.type == "Progressing" && c.?reason.orValue("") == "Succeeded")
      && self.status.conditions.exists(c, c.type == "Serving"
      && (c.status == "True" || c.?reason.orValue("") == "UserSpecifiedUnavailable"))
    message: >-
      self.status.conditions.filter(c, c.type == "Progressing" && c.?reason.orValue("") != "Succeeded")
      .map(c, c.type + " is " + c.status + (has(c.reason) ? ": " + c.reason : ""))[0]

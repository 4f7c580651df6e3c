apiVersion: operators.coreos.com/v1alpha1
kind: Subscription
metadata: {name: ready-latest}
status: {state: AtLatestKnown, installedCSV: db.v1, conditions: [{type: CatalogSourcesUnhealthy, status: "False"}]}
---
apiVersion: operators.coreos.com/v1alpha1
kind: Subscription
metadata: {name: ready-upgrade-awaits-approval}
spec: {installPlanApproval: Manual}
status:
  state: UpgradePending
  installedCSV: db.v1
  conditions:
    - {type: InstallPlanPending, status: "True", reason: RequiresApproval}
---
apiVersion: operators.coreos.com/v1alpha1
kind: Subscription
metadata: {name: progressing-install-awaits-approval}
spec: {installPlanApproval: Manual}
status: {state: UpgradePending, conditions: [{type: InstallPlanPending, status: "True", reason: RequiresApproval}]}
---
apiVersion: operators.coreos.com/v1alpha1
kind: Subscription
metadata: {name: progressing-upgrading}
spec: {installPlanApproval: Automatic}
status:
  state: UpgradePending
  installedCSV: db.v1
  conditions:
    - {type: InstallPlanPending, status: "True", reason: Installing}
---
apiVersion: operators.coreos.com/v1alpha1
kind: Subscription
metadata: {name: progressing-catalog-missing}
status:
  conditions:
    - {type: CatalogSourcesUnhealthy, status: "True"}
    - {type: ResolutionFailed, status: "True", reason: ConstraintsNotSatisfiable}
---
apiVersion: operators.coreos.com/v1alpha1
kind: Subscription
metadata: {name: failed-unsatisfiable}
status:
  conditions:
    - {type: CatalogSourcesUnhealthy, status: "False"}
    - {type: ResolutionFailed, status: "True", reason: ConstraintsNotSatisfiable}
---
apiVersion: operators.coreos.com/v1alpha1
kind: Subscription
metadata: {name: failed-install-plan}
status: {state: UpgradePending, conditions: [{type: InstallPlanFailed, status: "True"}]}
---
apiVersion: operators.coreos.com/v1alpha1
kind: CatalogSource
metadata: {name: ready-source}
status: {connectionState: {lastObservedState: READY}}
---
apiVersion: operators.coreos.com/v1alpha1
kind: CatalogSource
metadata: {name: progressing-connecting}
status: {connectionState: {lastObservedState: TRANSIENT_FAILURE}}
---
apiVersion: operators.coreos.com/v1alpha1
kind: CatalogSource
metadata: {name: failed-source}
status: {reason: SpecInvalidError}
---
apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata: {name: ready-succeeded}
status: {phase: Succeeded}
---
apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata: {name: progressing-install-ready}
status: {phase: InstallReady}
---
apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata: {name: failed-version}
status: {phase: Failed, reason: UnsupportedOperatorGroup}
---
apiVersion: operators.coreos.com/v1
kind: OperatorGroup
metadata: {name: ready-group}
status: {namespaces: [apps]}
---
apiVersion: operators.coreos.com/v1
kind: OperatorGroup
metadata: {name: ready-no-status}
---
apiVersion: operators.coreos.com/v1
kind: OperatorGroup
metadata: {name: progressing-no-account}
status: {conditions: [{type: OperatorGroupServiceAccount, status: "True", reason: ServiceAccountNotFound}]}
---
apiVersion: operators.coreos.com/v1
kind: OperatorGroup
metadata: {name: failed-rival}
status: {conditions: [{type: MultipleOperatorGroup, status: "True", reason: MultipleOperatorGroupsFound}]}
---
apiVersion: olm.operatorframework.io/v1
kind: ClusterExtension
metadata: {name: ready-installed}
status:
  conditions:
    - {type: Installed, status: "True"}
    - {type: Progressing, status: "True", reason: Succeeded}
    - {type: Deprecated, status: "False"}
---
apiVersion: olm.operatorframework.io/v1
kind: ClusterExtension
metadata: {name: progressing-retrying}
status: {conditions: [{type: Installed, status: "True"}, {type: Progressing, status: "True", reason: Retrying}]}
---
apiVersion: olm.operatorframework.io/v1
kind: ClusterExtension
metadata: {name: progressing-unavailable}
status:
  conditions:
    - {type: Installed, status: "True"}
    - {type: Progressing, status: "True", reason: Succeeded}
    - {type: Available, status: "False"}
---
apiVersion: olm.operatorframework.io/v1
kind: ClusterExtension
metadata: {name: failed-blocked}
status:
  conditions:
    - {type: Installed, status: "False", reason: Failed}
    - {type: Progressing, status: "False", reason: Blocked}
---
apiVersion: olm.operatorframework.io/v1
kind: ClusterCatalog
metadata: {name: ready-serving}
status: {conditions: [{type: Serving, status: "True"}, {type: Progressing, status: "True", reason: Succeeded}]}
---
apiVersion: olm.operatorframework.io/v1
kind: ClusterCatalog
metadata: {name: ready-switched-off}
status:
  conditions:
    - {type: Serving, status: "False", reason: UserSpecifiedUnavailable}
    - {type: Progressing, status: "True", reason: Succeeded}
---
apiVersion: olm.operatorframework.io/v1
kind: ClusterCatalog
metadata: {name: progressing-pulling}
status: {conditions: [{type: Serving, status: "True"}, {type: Progressing, status: "True", reason: Retrying}]}
---
apiVersion: olm.operatorframework.io/v1
kind: ClusterCatalog
metadata: {name: failed-catalog}
status: {conditions: [{type: Progressing, status: "False", reason: Blocked}]}

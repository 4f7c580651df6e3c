apiVersion: kyverno.io/v2
kind: CleanupPolicy
metadata: {name: ready-cleanup}
---
apiVersion: kyverno.io/v2
kind: ClusterCleanupPolicy
metadata: {name: ready-cluster-cleanup}
---
apiVersion: kyverno.io/v2beta1
kind: GlobalContextEntry
metadata: {name: ready-entry}
---
apiVersion: kyverno.io/v2alpha1
kind: GlobalContextEntry
metadata: {name: progressing-entry}
status: {conditions: [{type: Ready, status: "False"}]}
---
apiVersion: policies.kyverno.io/v1beta1
kind: ValidatingPolicy
metadata: {name: ready-validating}
status: {conditionStatus: {ready: true}}
---
apiVersion: policies.kyverno.io/v1beta1
kind: MutatingPolicy
metadata: {name: progressing-webhook}
status: {conditionStatus: {ready: false, conditions: [{type: WebhookConfigured, status: "False"}]}}
---
apiVersion: policies.kyverno.io/v1beta1
kind: NamespacedImageValidatingPolicy
metadata: {name: progressing-new}
---
apiVersion: policies.kyverno.io/v1beta1
kind: DeletingPolicy
metadata: {name: ready-deleting-policy}
---
apiVersion: policies.kyverno.io/v1beta1
kind: NamespacedDeletingPolicy
metadata: {name: ready-namespaced-deleting-policy}
---
apiVersion: policies.kyverno.io/v1beta1
kind: PolicyException
metadata: {name: ready-policy-exception}

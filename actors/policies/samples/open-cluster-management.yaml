apiVersion: policy.open-cluster-management.io/v1
kind: Policy
metadata: {name: ready-compliant}
status: {compliant: Compliant}
---
apiVersion: policy.open-cluster-management.io/v1
kind: Policy
metadata: {name: ready-disabled}
spec: {disabled: true}
---
apiVersion: policy.open-cluster-management.io/v1
kind: Policy
metadata: {name: ready-no-cluster}
status: {placement: [{placementBinding: all}]}
---
apiVersion: policy.open-cluster-management.io/v1
kind: Policy
metadata: {name: progressing-cluster-silent}
status: {placement: [{placementBinding: all}], status: [{clustername: east}]}
---
apiVersion: policy.open-cluster-management.io/v1
kind: Policy
metadata: {name: progressing-violation}
spec: {disabled: false}
status: {compliant: NonCompliant}
---
apiVersion: policy.open-cluster-management.io/v1beta1
kind: PolicySet
metadata: {name: ready-set}
spec: {policies: [a]}
status: {compliant: Compliant}
---
apiVersion: policy.open-cluster-management.io/v1beta1
kind: PolicySet
metadata: {name: ready-disabled-set}
spec: {policies: [a]}
status: {statusMessage: "Disabled policies: a"}
---
apiVersion: policy.open-cluster-management.io/v1beta1
kind: PolicySet
metadata: {name: progressing-set}
spec: {policies: [a]}
status: {compliant: Pending}
---
apiVersion: policy.open-cluster-management.io/v1
kind: ConfigurationPolicy
metadata: {name: ready-configuration, generation: 2}
status: {compliant: Compliant, lastEvaluatedGeneration: 2}
---
apiVersion: policy.open-cluster-management.io/v1
kind: ConfigurationPolicy
metadata: {name: progressing-old-generation, generation: 2}
status: {compliant: Compliant, lastEvaluatedGeneration: 1}
---
apiVersion: policy.open-cluster-management.io/v1beta1
kind: OperatorPolicy
metadata: {name: ready-operator}
status: {compliant: Compliant}
---
apiVersion: policy.open-cluster-management.io/v1beta1
kind: OperatorPolicy
metadata: {name: progressing-operator}
status: {compliant: NonCompliant}
---
apiVersion: policy.open-cluster-management.io/v1
kind: CertificatePolicy
metadata: {name: ready-certificates}
status: {compliant: Compliant}
---
apiVersion: policy.open-cluster-management.io/v1
kind: CertificatePolicy
metadata: {name: progressing-certificates}
status: {compliant: NonCompliant}

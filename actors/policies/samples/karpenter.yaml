apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: ready-pool}
status: {conditions: [{type: Ready, status: "True"}, {type: NodeRegistrationHealthy, status: Unknown}]}
---
apiVersion: karpenter.sh/v1beta1
kind: NodePool
metadata: {name: ready-beta-pool}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: progressing-new}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: progressing-no-class}
status:
  conditions: [{type: Ready, status: "False"}, {type: NodeClassReady, status: "False", reason: NodeClassNotFound}]
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: failed-registration}
status:
  conditions:
    - {type: Ready, status: "True"}
    - {type: NodeRegistrationHealthy, status: "False", reason: RegistrationFailed}
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: ready-class}
status: {conditions: [{type: Ready, status: "True"}]}
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: progressing-class}
status:
  conditions:
    - {type: Ready, status: "False"}
    - {type: ValidationSucceeded, status: "False", reason: DependenciesNotReady}
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: failed-permissions}
status:
  conditions:
    - {type: Ready, status: "False"}
    - {type: ValidationSucceeded, status: "False", reason: RunInstancesAuthCheckFailed}

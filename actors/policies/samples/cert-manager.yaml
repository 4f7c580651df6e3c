apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: ready-certificate}
status: {conditions: [{type: Ready, status: "True"}]}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: progressing-first-issuance}
status:
  conditions:
    - {type: Ready, status: "False", reason: DoesNotExist}
    - {type: Issuing, status: "True", reason: DoesNotExist}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: progressing-renewal}
status: {conditions: [{type: Ready, status: "True"}, {type: Issuing, status: "True", reason: Renewing}]}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: failed-renewal}
status: {conditions: [{type: Ready, status: "True"}, {type: Issuing, status: "False", reason: Failed}]}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: ready-after-a-revert, generation: 3}
status:
  conditions:
    - {type: Ready, status: "True", observedGeneration: 3}
    - {type: Issuing, status: "False", reason: Failed, observedGeneration: 2}
---
apiVersion: cert-manager.io/v1
kind: ClusterIssuer
metadata: {name: ready-issuer}
status: {conditions: [{type: Ready, status: "True"}]}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: progressing-account}
status: {conditions: [{type: Ready, status: "False", reason: ErrRegisterACMEAccount}]}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: failed-config}
status: {conditions: [{type: Ready, status: "False", reason: InvalidConfig}]}
---
apiVersion: cert-manager.io/v1
kind: CertificateRequest
metadata: {name: failed-denied}
status: {conditions: [{type: Denied, status: "True"}, {type: Ready, status: "False", reason: Denied}]}

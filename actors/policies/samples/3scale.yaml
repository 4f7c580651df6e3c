apiVersion: capabilities.3scale.net/v1beta1
kind: Product
metadata: {name: ready-product}
status: {conditions: [{type: Synced, status: "True"}, {type: Failed, status: "False"}]}
---
apiVersion: capabilities.3scale.net/v1beta1
kind: DeveloperUser
metadata: {name: ready-user}
status: {conditions: [{type: Ready, status: "True"}]}
---
apiVersion: capabilities.3scale.net/v1alpha1
kind: Tenant
metadata: {name: ready-older-tenant}
status: {tenantId: 3, adminId: 4}
---
apiVersion: capabilities.3scale.net/v1beta1
kind: Product
metadata: {name: progressing-new}
---
apiVersion: capabilities.3scale.net/v1beta1
kind: Product
metadata: {name: progressing-orphan}
status:
  conditions:
    - {type: Synced, status: "False"}
    - {type: Orphan, status: "True"}
    - {type: Failed, status: "True"}
---
apiVersion: capabilities.3scale.net/v1beta1
kind: Product
metadata: {name: failed-invalid}
status: {conditions: [{type: Invalid, status: "True"}, {type: Failed, status: "True"}]}

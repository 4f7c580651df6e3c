apiVersion: external-secrets.io/v1
kind: ExternalSecret
metadata: {name: ready-secret, generation: 1}
spec: {refreshInterval: "1h"}
status: {syncedResourceVersion: "1-5f2c", conditions: [{type: Ready, status: "True", reason: SecretSynced}]}
---
apiVersion: external-secrets.io/v1
kind: ExternalSecret
metadata: {name: progressing-old-generation, generation: 2}
spec: {refreshInterval: "1h"}
status: {syncedResourceVersion: "1-5f2c", conditions: [{type: Ready, status: "True", reason: SecretSynced}]}
---
apiVersion: external-secrets.io/v1
kind: ExternalSecret
metadata: {name: ready-created-once, generation: 2}
spec: {refreshPolicy: CreatedOnce}
status: {syncedResourceVersion: "1-5f2c", conditions: [{type: Ready, status: "True", reason: SecretSynced}]}
---
apiVersion: external-secrets.io/v1
kind: ExternalSecret
metadata: {name: ready-no-refresh, generation: 2}
spec: {refreshInterval: "0s"}
status: {syncedResourceVersion: "1-5f2c", conditions: [{type: Ready, status: "True", reason: SecretSynced}]}
---
apiVersion: external-secrets.io/v1
kind: ExternalSecret
metadata: {name: progressing-error, generation: 1}
spec: {refreshInterval: "1h"}
status: {conditions: [{type: Ready, status: "False", reason: SecretSyncedError}]}
---
apiVersion: external-secrets.io/v1
kind: SecretStore
metadata: {name: ready-store}
status: {conditions: [{type: Ready, status: "True", reason: Valid}]}
---
apiVersion: external-secrets.io/v1
kind: ClusterSecretStore
metadata: {name: progressing-store}
status: {conditions: [{type: Ready, status: "False", reason: InvalidProviderConfig}]}
---
apiVersion: external-secrets.io/v1
kind: ClusterExternalSecret
metadata: {name: progressing-namespace}
status: {failedNamespaces: [{namespace: shop}], conditions: [{type: Ready, status: "True"}]}

apiVersion: bitnami.com/v1alpha1
kind: SealedSecret
metadata: {name: ready-unsealed}
status: {conditions: [{type: Synced, status: "True"}]}
---
apiVersion: bitnami.com/v1alpha1
kind: SealedSecret
metadata: {name: progressing-new}
---
apiVersion: bitnami.com/v1alpha1
kind: SealedSecret
metadata: {name: progressing-old-generation, generation: 2}
status: {observedGeneration: 1, conditions: [{type: Synced, status: "False"}]}
---
apiVersion: bitnami.com/v1alpha1
kind: SealedSecret
metadata: {name: failed-wrong-key}
status: {conditions: [{type: Synced, status: "False"}]}

apiVersion: v2
name: fleetcast
description: Delivers Kubernetes objects from a hub to member clusters, keeps them as declared, and reports back
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [multicluster, operator]

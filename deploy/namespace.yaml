apiVersion: v1
kind: Namespace
metadata:
  name: fleetcast-system
  labels:
    pod-security.kubernetes.io/enforce: restricted

# Sealed Secrets, v1alpha1. The controller gives up on a SealedSecret after a few quick retries. If it runs with
# `--update-status=false`, it writes no status, and a policy with `ready: "true"` must replace this one.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: sealed-secrets-sealed-secret}
spec:
  group: bitnami.com
  kind: SealedSecret
  health:
    failed: self.status.conditions.exists(c, c.type == "Synced" && c.status == "False")
    ready: self.status.conditions.exists(c, c.type == "Synced" && c.status == "True")

# CloudNativePG's postgresql.cnpg.io/v1 (commit 141cb68). Scheduled backups, poolers and image catalogs follow the
# conventions.
#
# A Cluster reports no generation, so its instances and image are compared with the spec. One that cannot archive its
# WAL is degraded.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: cloudnative-pg-cluster}
spec:
  group: postgresql.cnpg.io
  kind: Cluster
  health:
    failed: >-
      self.status.phase in [
      "Cluster is unrecoverable and needs manual intervention",
      "Cluster has incomplete or invalid image catalog",
      "Cluster cannot execute instance online upgrade due to missing architecture binary"]
    ready: >-
      self.metadata.?annotations[?"cnpg.io/hibernation"].orValue("") == "on"
      ? self.status.conditions.exists(c, c.type == "cnpg.io/hibernation" && c.status == "True")
      : self.status.phase == "Cluster in healthy state"
      && self.status.readyInstances == self.spec.instances
      && (!has(self.spec.imageName) || !has(self.status.image) || self.status.image == self.spec.imageName)
      && self.status.?conditions.orValue([]).all(c, !(c.type in ["Ready", "ContinuousArchiving"]) || c.status == "True")
    message: >-
      self.status.phase != "Cluster in healthy state" ? self.status.phase :
      (self.status.?conditions.orValue([])
      .filter(c, c.type in ["Ready", "ContinuousArchiving", "cnpg.io/hibernation"] && c.status != "True")
      .map(c, c.type + " is " + c.status + (has(c.reason) ? ": " + c.reason : ""))
      + ["its instances are not yet as its spec asks"])[0]
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: cloudnative-pg-backup}
spec:
  group: postgresql.cnpg.io
  kind: Backup
  health:
    failed: self.status.phase in ["failed", "walArchivingFailing"]
    ready: self.status.phase == "completed"
    message: >-
      "status.phase is " + self.status.phase
---
# A false `applied` is not a failure: a role or a publisher that the object needs may be on its way. A replica cluster
# applies none of these objects, and gets their effect from its primary.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: cloudnative-pg-database}
spec:
  group: postgresql.cnpg.io
  kind: Database
  health:
    ready: >-
      self.status.?applied.orValue(false)
      || self.status.?message.orValue("") == "waiting for the cluster to become primary"
    message: >-
      has(self.status.applied) ? "PostgreSQL has not accepted it: see status.message" : "it is not applied yet"
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: cloudnative-pg-database-role}
spec:
  group: postgresql.cnpg.io
  kind: DatabaseRole
  health:
    ready: >-
      self.status.?applied.orValue(false)
      || self.status.?message.orValue("") == "waiting for the cluster to become primary"
    message: >-
      has(self.status.applied) ? "PostgreSQL has not accepted it: see status.message" : "it is not applied yet"
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: cloudnative-pg-publication}
spec:
  group: postgresql.cnpg.io
  kind: Publication
  health:
    ready: >-
      self.status.?applied.orValue(false)
      || self.status.?message.orValue("") == "waiting for the cluster to become primary"
    message: >-
      has(self.status.applied) ? "PostgreSQL has not accepted it: see status.message" : "it is not applied yet"
---
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: cloudnative-pg-subscription}
spec:
  group: postgresql.cnpg.io
  kind: Subscription
  health:
    ready: >-
      self.status.?applied.orValue(false)
      || self.status.?message.orValue("") == "waiting for the cluster to become primary"
    message: >-
      has(self.status.applied) ? "PostgreSQL has not accepted it: see status.message" : "it is not applied yet"

# GitOps Promoter, promoter.argoproj.io/v1alpha1 (commit 7456cfe). The phase of a CommitStatus is what its spec asks to
# publish about a commit, so `pending` and `failure` say nothing about the object. `Ready` says that it is published,
# and is read as the conventions read it. The other kinds follow the conventions.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: gitops-promoter-commit-status}
spec:
  group: promoter.argoproj.io
  kind: CommitStatus
  health:
    ready: self.status.conditions.exists(c, c.type == "Ready" && string(c.status).lowerAscii() == "true")
    message: >-
      self.?status.?conditions.orValue([]).exists(c, c.type == "Ready") ? "" : "it is not published yet"

# The MinIO operator, minio.min.io/v2. A Tenant can be red or yellow while its Pods start or its drives heal.
apiVersion: fleetcast.io/v1alpha1
kind: KindPolicy
metadata: {name: minio-tenant}
spec:
  group: minio.min.io
  kind: Tenant
  health:
    failed: >-
      self.status.currentState in ["Statefulset not controlled by operator", "Tenant credentials are not set properly",
        "Another MinIO Tenant already exists in the namespace", "Pool Decommissioning Not Allowed"]
    ready: self.status.currentState == "Initialized" && self.status.healthStatus == "green"
    message: >-
      self.status.currentState == "Initialized" ? "its health is " + self.status.?healthStatus.orValue("not reported")
      : self.status.currentState.matches("^[A-Za-z ]{1,60}$") ? "its state is " + self.status.currentState
      : "it is not Initialized"

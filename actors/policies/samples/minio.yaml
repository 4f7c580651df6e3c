apiVersion: minio.min.io/v2
kind: Tenant
metadata: {name: ready-green}
status: {currentState: Initialized, healthStatus: green}
---
apiVersion: minio.min.io/v2
kind: Tenant
metadata: {name: progressing-yellow}
status: {currentState: Initialized, healthStatus: yellow}
---
apiVersion: minio.min.io/v2
kind: Tenant
metadata: {name: progressing-unchecked}
status: {currentState: Initialized}
---
apiVersion: minio.min.io/v2
kind: Tenant
metadata: {name: progressing-update}
status: {currentState: Updating MinIO Version, healthStatus: green}
---
apiVersion: minio.min.io/v2
kind: Tenant
metadata: {name: failed-pool-removed}
status: {currentState: Pool Decommissioning Not Allowed, healthStatus: green}

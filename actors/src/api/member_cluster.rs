use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Values, ValuesSource, schema};

/// How to reach the cluster.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "fleetcast.io",
    version = "v1alpha1",
    kind = "MemberCluster",
    doc = "A cluster that the Works in the same hub namespace can be delivered to.",
    namespaced,
    status = "MemberClusterStatus",
    shortname = "fmc",
    category = "fleetcast",
    derive = "PartialEq",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Version","type":"string","jsonPath":".status.kubernetesVersion"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct MemberClusterSpec {
    /// The Secret, in the same namespace, that holds the cluster's kubeconfig.
    pub secret_ref: KubeconfigRef,
    /// Works may have objects only in these namespaces, and no cluster-scoped ones. Empty means the whole cluster.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), inner(length(max = 63), regex(pattern = schema::DNS_LABEL)))]
    pub namespaces: Vec<String>,
    /// The UID of the cluster's kube-system namespace. A different cluster behind the Secret gets no writes.
    #[serde(rename = "clusterID", default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 128))]
    pub cluster_id: Option<String>,
    /// This member's values, for each Work that has `values`. They are merged over those of the Work or the template.
    #[serde(default, skip_serializing_if = "Values::is_empty")]
    #[schemars(schema_with = "schema::any_object")]
    pub values: Values,
    /// Secrets with this member's secret values, which are merged over `values` in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub values_from: Vec<ValuesSource>,
}

impl MemberClusterSpec {
    /// A member whose kubeconfig is in the Secret of this name.
    pub fn new(secret_name: impl Into<String>) -> Self {
        Self { secret_ref: KubeconfigRef { name: secret_name.into(), key: None }, ..Self::default() }
    }
}

/// Where a kubeconfig is kept.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct KubeconfigRef {
    /// The name of the Secret.
    #[schemars(length(max = 253), regex(pattern = schema::DNS_SUBDOMAIN))]
    pub name: String,
    /// The key in the Secret. The default is the first of `kubeconfig`, `value` and `value.yaml` that exists.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub key: Option<String>,
}

/// What the manager last observed of the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct MemberClusterStatus {
    /// The version of the cluster's API server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubernetes_version: Option<String>,
    /// The UID of the cluster's kube-system namespace, if the credentials may read it.
    #[serde(rename = "clusterID", default, skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<String>,
    /// The version of the manager that wrote this status.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub manager_version: Option<String>,
    /// `Ready` says whether Works can be delivered to the cluster, and if not, why.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::conditions")]
    pub conditions: Vec<Condition>,
}

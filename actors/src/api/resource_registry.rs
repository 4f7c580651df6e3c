use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::schema;

const API_VERSION: &str = r"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-z]([-a-z0-9]*[a-z0-9])?$";
const KIND: &str = "^[A-Za-z]([-A-Za-z0-9]*[A-Za-z0-9])?$";

/// Which objects of which members can be searched.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "fleetcast.io",
    version = "v1alpha1",
    kind = "ResourceRegistry",
    plural = "resourceregistries",
    doc = "Makes objects of the members in the same hub namespace readable through the search endpoint.",
    namespaced,
    status = "ResourceRegistryStatus",
    shortname = "frr",
    category = "fleetcast",
    derive = "PartialEq",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Clusters","type":"integer","jsonPath":".status.summary.clusters"}"#,
    printcolumn = r#"{"name":"Synced","type":"integer","jsonPath":".status.summary.synced"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ResourceRegistrySpec {
    /// Selects MemberClusters in the same namespace by their labels. An empty selector is every member.
    pub cluster_selector: LabelSelector,
    /// What to serve from those members. Entries add up, within one registry and across registries.
    #[schemars(length(min = 1, max = 256))]
    pub resource_selectors: Vec<ResourceSelector>,
}

impl ResourceRegistrySpec {
    /// Serves `resources` from the members that `cluster_selector` matches.
    pub fn new(cluster_selector: LabelSelector, resources: impl IntoIterator<Item = ResourceSelector>) -> Self {
        Self { cluster_selector, resource_selectors: resources.into_iter().collect() }
    }
}

/// A kind, in one namespace or in all.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ResourceSelector {
    /// The group and version, as in a manifest: `v1` or `apps/v1`.
    #[schemars(length(max = 317), regex(pattern = API_VERSION))]
    pub api_version: String,
    /// The kind, as in a manifest: `Pod`.
    #[schemars(length(max = 63), regex(pattern = KIND))]
    pub kind: String,
    /// The namespace on the members. If not set, all of them. It has no effect on a cluster-scoped kind.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), regex(pattern = schema::DNS_LABEL))]
    pub namespace: Option<String>,
}

impl ResourceSelector {
    /// This kind in every namespace.
    pub fn new(api_version: impl Into<String>, kind: impl Into<String>) -> Self {
        Self { api_version: api_version.into(), kind: kind.into(), namespace: None }
    }

    /// Narrows the selector to one namespace.
    #[must_use]
    pub fn in_namespace(self, namespace: impl Into<String>) -> Self {
        Self { namespace: Some(namespace.into()), ..self }
    }
}

/// How current the served objects are.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct ResourceRegistryStatus {
    /// The generation of the spec that this status is about.
    pub observed_generation: i64,
    /// `Ready` says whether everything that is registered is served and current, and if not, why.
    #[schemars(schema_with = "schema::conditions")]
    pub conditions: Vec<Condition>,
    /// Counts of the selected members.
    pub summary: RegistrySummary,
    /// The selected members, by name. At most 500 are listed, and synced members are left out first.
    pub clusters: Vec<RegistryCluster>,
}

/// Counts of the members that a registry selects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct RegistrySummary {
    /// How many members are selected.
    pub clusters: i32,
    /// How many of the selected members are synced.
    pub synced: i32,
}

/// One member that a registry selects.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RegistryCluster {
    /// The name of the MemberCluster.
    pub name: String,
    /// The worst state among the member's registered kinds: Synced, NotServed, Syncing or Stale.
    pub state: RegistryState,
    /// Which kind is not synced, and why.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

impl RegistryCluster {
    /// A member in this state.
    pub fn new(name: impl Into<String>, state: RegistryState, message: impl Into<String>) -> Self {
        Self { name: name.into(), state, message: message.into() }
    }
}

/// How current one member's objects are. Ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum RegistryState {
    /// The objects are listed and watched.
    Synced,
    /// The member does not have the kind.
    NotServed,
    /// The objects are being listed, so some may be missing.
    Syncing,
    /// The member or its watch is failing. What was last seen is still served.
    Stale,
}

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{SecretRef, schema};

/// What expressions in manifests know as `values`.
pub type Values = Map<String, Value>;

/// The type of the Secrets that `valuesFrom` reads.
pub const VALUES_SECRET_TYPE: &str = "fleetcast.io/values";

/// A source of secret values.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ValuesSource {
    /// A Secret of type fleetcast.io/values. Each of its keys is a value, which only the data of a Secret can use.
    pub secret_ref: SecretRef,
}

impl ValuesSource {
    /// The keys of the Secret of this name.
    pub fn secret(name: impl Into<String>) -> Self {
        Self { secret_ref: SecretRef { name: name.into() } }
    }
}

/// The payloads, labels and secret values that a Work's manifests come from, as they were when its WorkSet wrote the Work.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Pinned {
    /// What expressions know as cluster.labels.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// The Secrets that have the secret values.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub secrets: Vec<PinnedSecret>,
    /// The Secrets of manifestsFrom.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub payloads: Vec<PinnedPayload>,
}

/// The content of a Secret of manifests. While the Secret has other content, changes are held.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PinnedPayload {
    /// The name of the Secret.
    #[schemars(length(max = 253), regex(pattern = schema::DNS_SUBDOMAIN))]
    pub name: String,
    /// A digest of the manifests, in which a Secret counts only by its name.
    pub manifests: String,
    /// If some of the manifests are Secrets, a digest of those, salted with the UID of the Secret on the hub.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secrets: Option<String>,
}

/// Some keys of a Secret of values, at one version.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PinnedSecret {
    /// The name of the Secret.
    #[schemars(length(max = 253), regex(pattern = schema::DNS_SUBDOMAIN))]
    pub name: String,
    /// The keys that are used.
    pub keys: Vec<String>,
    /// A digest of their values, salted with the Secret's UID. While the Secret has other values, changes are held.
    pub version: String,
}

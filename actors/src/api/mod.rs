//! The `fleetcast.io/v1alpha1` resources, and the names that go with them.

mod admission;
pub mod annotations;
pub mod conditions;
mod kind_policy;
mod member_cluster;
pub(crate) mod names;
mod patch;
pub(crate) mod payload;
mod phase;
mod preview;
mod reason;
mod resource_registry;
mod rollout;
mod schema;
mod values;
pub(crate) mod versions;
mod work;
mod work_set;
mod work_status;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;

pub use admission::admission_policy;
pub use kind_policy::{HealthPolicy, KindPolicy, KindPolicySpec, KindPolicyStatus, SuspendPolicy};
pub use member_cluster::{KubeconfigRef, MemberCluster, MemberClusterSpec, MemberClusterStatus};
pub use patch::{ManifestPatch, PatchOp, PatchOperation, PatchTarget};
pub use phase::Phase;
pub use preview::{
    FieldChange, FieldOp, Membership, ObjectAction, ObjectChange, PREVIEW_PAYLOAD_PREFIX, Preview, PreviewResult,
    PreviewSpec, PreviewStage, PreviewStatus, PreviewSummary,
};
pub use reason::Reason;
pub use resource_registry::{
    RegistryCluster, RegistryState, RegistrySummary, ResourceRegistry, ResourceRegistrySpec, ResourceRegistryStatus,
    ResourceSelector,
};
pub use rollout::{OnFailure, Rollout, Stage, StageState, StageStatus};
pub use values::{Pinned, PinnedPayload, PinnedSecret, VALUES_SECRET_TYPE, Values, ValuesSource};
pub use work::{Dependency, ManifestsSource, OnConflict, OnDelete, OnDrift, SecretRef, Work, WorkSpec, WorkTemplate};
pub use work_set::{
    CombinedStatus, MemberReport, MemberState, Override, WORK_SET_LABEL, WorkSet, WorkSetSpec, WorkSetStatus,
    WorkSetSummary,
};
pub use work_status::{Diff, Health, ManifestStatus, Trimmed, WorkStatus, WorkSummary};

/// The finalizer that keeps a deleted resource on the hub until Fleetcast has finished its clean-up.
pub const FINALIZER: &str = "fleetcast.io/cleanup";

/// Keeps a new Job or Pod on its member until its Work has recorded that it ran.
pub const RUN_FINALIZER: &str = "fleetcast.io/record-run";

/// The most entries that `dependsOn` may have.
pub(crate) const MAX_DEPENDENCIES: usize = 64;

/// The Lease that managers hold in each hub namespace that they serve.
pub const LEASE_NAME: &str = "fleetcast";

/// The type of the Secrets that `manifestsFrom` reads.
pub const MANIFESTS_SECRET_TYPE: &str = "fleetcast.io/manifests";

/// The key in such a Secret that holds the manifests: a gzipped JSON array of whole objects.
pub const MANIFESTS_SECRET_KEY: &str = "manifests.json.gz";

/// The manager deletes a Secret of manifests that has this label once nothing uses the Secret.
/// See [`annotations::COLLECT`].
pub const PAYLOAD_LABEL: &str = "fleetcast.io/payload";

/// The Secret whose key `fleetcast apply` uses to name payloads. Each hub namespace has its own. Editors may read it.
pub const PAYLOAD_KEY_SECRET: &str = "fleetcast-payload-key";

/// The type of the [`PAYLOAD_KEY_SECRET`].
pub const PAYLOAD_KEY_SECRET_TYPE: &str = "fleetcast.io/payload-key";

/// The most manifests that one Work may have, inline and in Secrets together.
pub const MAX_MANIFESTS: usize = 2000;

/// The most bytes that the Secrets of one Work may unpack to.
pub const MAX_UNPACKED_BYTES: usize = 32 << 20;

/// The definitions to install on a hub. Install the [`admission_policy`] with them.
pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![MemberCluster::crd(), Work::crd(), WorkSet::crd(), ResourceRegistry::crd(), KindPolicy::crd(), Preview::crd()]
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    fn undescribed(schema: &Value, path: &str, found: &mut Vec<String>) {
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let path = format!("{path}.{name}");
            if field["description"].as_str().is_none_or(str::is_empty) {
                found.push(path.clone());
            }
            undescribed(field, &path, found);
            undescribed(&field["items"], &path, found);
        }
    }

    #[test]
    fn every_field_has_a_description() {
        let mut found = Vec::new();
        for crd in super::crds() {
            let schema = serde_json::to_value(&crd.spec.versions[0].schema).unwrap();
            undescribed(&schema["openAPIV3Schema"], &crd.spec.names.kind, &mut found);
        }
        assert_eq!(found, Vec::<String>::new());
    }
}

//! A claim whose StorageClass binds only for the first Pod stays Pending until a Pod uses it, and is Ready all the same.

use serde_json::Value;

use crate::object::{identity::Kind, pointer};

/// The `volumeBindingMode` of such a class, and the reason of the Event that such a claim gets.
pub(crate) const WAIT_FOR_FIRST_CONSUMER: &str = "WaitForFirstConsumer";

/// The name of the StorageClass, if the object is a pending claim for which no node and no volume has been chosen.
pub(crate) fn class_of_unused_claim<'a>(kind: &Kind, claim: &'a Value) -> Option<&'a str> {
    let is_unused = kind.as_str() == "PersistentVolumeClaim"
        && claim["status"]["phase"] == "Pending"
        && claim["metadata"]["deletionTimestamp"].is_null()
        && claim["spec"]["volumeName"].as_str().is_none_or(str::is_empty)
        && pointer::annotation(claim, "volume.kubernetes.io/selected-node").is_none();
    claim["spec"]["storageClassName"].as_str().filter(|class| is_unused && !class.is_empty())
}

pub(crate) fn binds_late(storage_class: &Value) -> bool {
    storage_class["volumeBindingMode"] == WAIT_FOR_FIRST_CONSUMER
}

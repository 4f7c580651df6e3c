//! What the `fleetcast` binary shares with the library. This is not public API, and any release may change it.

/// The annotation that lets an object be deleted and created again.
pub const ON_IMMUTABLE: &str = crate::api::annotations::ON_IMMUTABLE;

pub use crate::{
    api::{
        names::{is_dns_label, is_dns_subdomain, is_label_value, is_qualified_name},
        payload::EncodedPayload,
        versions::{FleetRole, minor_version},
    },
    client::{ConnectError, config_of_context, kube_client},
    fleet::member::separate_client,
    hub::karmada::check::{CheckedWork, SwitchCheck, check_switch},
    object::{
        extent::{Extent, Oversized},
        identity::work_name,
        text::clip_to,
    },
    rules::{
        manifest::timing::is_hook,
        pause::asks_to_be_paused,
        preview::would_delete,
        rollout::{
            requests::{Approval, RollbackRequest},
            revision::{ContentError, MAX_MESSAGE_BYTES, RevisionContent, RevisionOutcome, RevisionRecord},
        },
        suspend::request::asks_to_be_suspended,
        verdict::offline::{OfflineJudge, OfflineVerdict},
    },
    runtime::error_chain,
};

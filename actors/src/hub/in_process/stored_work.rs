//! What outlives the host of each Work. It is a stored format.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{InProcessError, error::check_name};
use crate::{
    api::{Health, OnDelete, WorkSpec, WorkStatus, WorkSummary, conditions},
    hub_api::{ObjectSet, Runs, WorkRecord},
    object::identity::Kind,
};

const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct StoredWork {
    format: u32,
    pub member: String,
    /// Rises with each change of the spec or the suspension.
    pub generation: i64,
    pub spec_hash: String,
    pub suspended: bool,
    /// The annotations that a Work on another hub would have for its schedule and its exemption.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub suspend_options: BTreeMap<String, String>,
    /// The host has given the Work up, and its objects are to stay.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub abandoned: bool,
    pub on_delete: OnDelete,
    /// The kinds that the Work may have created, sorted.
    pub kinds: Vec<String>,
    /// [`WorkRecord::objects`].
    #[serde(default, skip_serializing_if = "String::is_empty")]
    objects: String,
    /// [`WorkRecord::rollout`].
    #[serde(default, skip_serializing_if = "String::is_empty")]
    prune_after_rollout: String,
    /// [`WorkRecord::orphans`].
    #[serde(default, skip_serializing_if = "String::is_empty")]
    orphans: String,
    /// [`WorkRecord::runs`].
    #[serde(default, skip_serializing_if = "String::is_empty")]
    runs: String,
    /// [`WorkRecord::hooks`].
    #[serde(default, skip_serializing_if = "String::is_empty")]
    hooks: String,
    /// The latest request to retry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry: Option<Box<str>>,
    /// [`WorkRecord::retried`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    retried: Option<Box<str>>,
    /// See [`inventory`].
    pub inventory: Option<WorkStatus>,
}

impl StoredWork {
    pub fn new(member: &str) -> Self {
        Self {
            format: FORMAT,
            member: member.to_owned(),
            generation: 0,
            spec_hash: String::new(),
            suspended: false,
            suspend_options: BTreeMap::new(),
            abandoned: false,
            on_delete: OnDelete::default(),
            kinds: Vec::new(),
            objects: String::new(),
            prune_after_rollout: String::new(),
            orphans: String::new(),
            runs: String::new(),
            hooks: String::new(),
            retry: None,
            retried: None,
            inventory: None,
        }
    }

    pub fn record(&self) -> WorkRecord {
        WorkRecord {
            kinds: self.kinds.iter().map(|kind| Kind::parse(kind)).collect(),
            objects: ObjectSet::parse(&self.objects),
            orphans: ObjectSet::parse(&self.orphans),
            runs: Runs::parse(&self.runs),
            rollout: ObjectSet::parse(&self.prune_after_rollout),
            hooks: WorkRecord::parse_hooks(&self.hooks),
            retried: self.retried.clone(),
        }
    }

    pub fn set_record(&mut self, record: &WorkRecord) {
        self.kinds = record.kinds.iter().map(ToString::to_string).collect();
        self.objects = record.objects.to_string();
        self.orphans = record.orphans.to_string();
        self.runs = record.runs.to_string();
        self.prune_after_rollout = record.rollout.to_string();
        self.hooks = record.hooks_text();
        self.retried.clone_from(&record.retried);
    }

    pub fn decode(work: &str, record: &str) -> Result<Self, InProcessError> {
        let is_sound = |stored_work: &Self| stored_work.format == FORMAT && check_name(work).is_ok();
        serde_json::from_str(record).ok().filter(is_sound).ok_or_else(|| InProcessError::Record(work.to_owned()))
    }
}

pub(super) fn hash(spec: &WorkSpec) -> String {
    STANDARD_NO_PAD.encode(Sha256::digest(serde_json::to_vec(spec).unwrap_or_default()))
}

/// The part of a status that a later Work actor needs: which objects are ours, and what has run.
///
/// Health is left out, so that its changes cost no save. It is never a whole status, so a later actor always reports.
pub(super) fn inventory(mut status: WorkStatus) -> WorkStatus {
    status.summary = WorkSummary::default();
    status.conditions.retain(|condition| condition.type_ == conditions::SUSPENDED);
    status.conditions.iter_mut().for_each(|condition| condition.message.clear());
    for entry in &mut status.manifests {
        entry.diffs.clear();
        if !Kind::of(&entry.api_version, &entry.kind).0.runs_once() {
            (entry.health, entry.message, entry.status) = (Health::Unknown, None, None);
            entry.trimmed.clear();
        }
    }
    status
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_record_of_the_first_format_is_read_and_any_other_is_refused() {
        let mut record = json!({"format": 1, "member": "east", "generation": 3, "specHash": "x", "suspended": true,
            "onDelete": "Orphan", "kinds": ["ConfigMap"], "inventory": null});
        assert_eq!(json!(StoredWork::decode("web", &record.to_string()).unwrap()), record);
        record["format"] = json!(2);
        for text in [&record.to_string(), "", "{}"] {
            assert!(matches!(StoredWork::decode("web", text), Err(InProcessError::Record(name)) if name == "web"));
        }
    }

    #[test]
    fn a_change_of_health_changes_the_inventory_only_for_what_runs_once() {
        let of = |api_version, kind, health| {
            let entry = json!({"apiVersion": api_version, "kind": kind, "health": health, "status": {"is": health}});
            inventory(serde_json::from_value(json!({"manifests": [entry]})).unwrap())
        };
        assert_eq!(of("apps/v1", "Deployment", "Progressing"), of("apps/v1", "Deployment", "Ready"));
        assert_ne!(of("batch/v1", "Job", "Progressing"), of("batch/v1", "Job", "Ready"));
    }
}

//! A Work's status in Karmada's format, with only the fields that Karmada's CRD keeps.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::dialect::CONFLICT_RESOLUTION;
use crate::{
    api::{
        ManifestStatus, Reason, Trimmed, WorkStatus, annotations,
        conditions::{APPLIED, DELETING, READY, STATUS_TRIMMED, SUSPENDED},
    },
    hub_api::WorkSource,
    object::identity::Kind,
    rules::suspend::request::SuspendRequest,
    rules::{
        manifest::Manifest,
        status::{
            events::EventRecord,
            summary::join,
            trim::{TrimmableEntry, TrimmableStatus},
        },
    },
};

const DISPATCHING: &str = "Dispatching";
/// A value of `delivered` that says that the object was delivered, and names neither the manifest nor the cluster.
const UNKNOWN_DELIVERY: &str = "@";

/// The reasons of the conditions that only a Karmada hub has.
#[derive(Clone, Copy, PartialEq, strum::EnumString, strum::IntoStaticStr)]
enum KarmadaReason {
    Dispatching,
    SuspendDispatching,
    AppliedSuccessful,
    AppliedFailed,
    ObjectsRemain,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum ResourceHealth {
    Healthy,
    Unhealthy,
    #[default]
    Unknown,
}

/// An object's health and reflected status. The Work actor carries both in the `status` of the object's entry.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct ReflectedStatus {
    pub health: ResourceHealth,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Identifier {
    ordinal: usize,
    #[serde(skip_serializing_if = "String::is_empty")]
    group: String,
    version: String,
    kind: String,
    /// Karmada's CRD requires this field. It is always empty.
    resource: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    namespace: String,
    name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct KarmadaManifestStatus {
    identifier: Identifier,
    #[serde(flatten)]
    reflected: ReflectedStatus,
    #[serde(skip)]
    trimmed: Vec<Trimmed>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    manifest_statuses: Vec<KarmadaManifestStatus>,
}

fn condition(type_: &str, status: bool, reason: KarmadaReason, message: impl Into<String>) -> Condition {
    crate::rules::status::condition(type_, Some(status), reason, message.into(), 0)
}

impl Status {
    /// Translates `native`. Conditions of other writers, and whatever `native` cannot know, stay as in `stored`.
    pub fn translate(native: &WorkStatus, stored: &Self, work: &WorkSource) -> Self {
        let ready_reason = native.condition(READY).and_then(Reason::of);
        let unreachable = matches!(ready_reason, Some(Reason::MemberUnreachable | Reason::MemberNotFound));
        let dispatching = if work.spec.paused {
            condition(
                DISPATCHING,
                false,
                KarmadaReason::SuspendDispatching,
                "Work dispatching is in a suspended state.",
            )
        } else {
            condition(DISPATCHING, true, KarmadaReason::Dispatching, "Work is being dispatched to member clusters.")
        };
        let applied = if unreachable || work.spec.paused || work.meta.deleting {
            stored.condition(APPLIED).cloned()
        } else {
            applied(native)
        };
        // A running Work has no `Suspended` condition, unless the condition must report an invalid annotation.
        let is_shown = |suspended: &&Condition| {
            Reason::of(suspended) != Some(Reason::Running)
                || work.suspend == SuspendRequest::Invalid
                || work.meta.suspend_options.problems().next().is_some()
        };
        let suspended = native.condition(SUSPENDED).filter(is_shown).cloned();
        let waiting = native.condition(APPLIED).filter(|_| work.meta.deleting);
        let deleting = waiting.map(|why| condition(DELETING, true, KarmadaReason::ObjectsRemain, &*why.message));

        let ours = [DISPATCHING, APPLIED, SUSPENDED, DELETING, STATUS_TRIMMED];
        let mut conditions: Vec<Condition> = [Some(dispatching), applied, suspended, deleting]
            .into_iter()
            .flatten()
            .map(|condition| Condition { observed_generation: None, ..condition })
            .chain(stored.conditions.iter().filter(|other| !ours.contains(&&*other.type_)).cloned())
            .collect();
        conditions
            .sort_by_key(|new| stored.conditions.iter().position(|old| old.type_ == new.type_).unwrap_or(usize::MAX));

        let mut entries: Vec<KarmadaManifestStatus> =
            native.manifests.iter().enumerate().map(translate_entry).collect();
        if unreachable {
            for (entry, old) in entries.iter_mut().zip(&stored.manifest_statuses) {
                if entry.identifier == old.identifier {
                    entry.reflected.status.clone_from(&old.reflected.status);
                }
            }
        }
        Self { conditions, manifest_statuses: entries }
    }

    /// What a new Work actor needs of the stored status: which objects may exist, and whether they were suspended.
    pub fn into_work_status(self, generation: i64) -> WorkStatus {
        let entry = |KarmadaManifestStatus { identifier: id, .. }| {
            let api_version = Kind::new(&id.group, &id.kind).api_version(&id.version);
            let metadata = json!({"namespace": id.namespace, "name": id.name});
            let named =
                Manifest::parse(&json!({"apiVersion": api_version, "kind": id.kind, "metadata": metadata}).to_string());
            named.invalid.is_none().then(|| ManifestStatus {
                api_version,
                kind: id.kind,
                namespace: Some(id.namespace),
                name: id.name,
                delivered: Some(UNKNOWN_DELIVERY.to_owned()),
                ..ManifestStatus::default()
            })
        };
        WorkStatus {
            // Karmada's status names no generation. Treating the status as current saves a request for each object.
            observed_generation: generation,
            conditions: self.conditions,
            manifests: self.manifest_statuses.into_iter().filter_map(entry).collect(),
            ..WorkStatus::default()
        }
    }

    /// The Events for the change from `before`. A Work that is applied at the first try gets none.
    pub fn events(&self, before: &Self) -> Vec<EventRecord> {
        let event = |condition: &Condition| {
            let earlier = before.condition(&condition.type_);
            if earlier.is_some_and(|earlier| earlier.reason == condition.reason) {
                return None;
            }
            let (warning, reason) = match (condition.type_.as_str(), condition.reason.parse().ok()) {
                (DISPATCHING, Some(KarmadaReason::Dispatching)) if earlier.is_none() => return None,
                (DISPATCHING, _) => (false, "WorkDispatching"),
                (APPLIED, Some(KarmadaReason::AppliedFailed)) => (true, "SyncFailed"),
                (APPLIED, _) if earlier.is_some() => (false, "SyncSucceed"),
                (STATUS_TRIMMED, _) => (true, STATUS_TRIMMED),
                (SUSPENDED, _) if Reason::of(condition) == Some(Reason::Suspended) => (false, SUSPENDED),
                _ => return None,
            };
            Some(EventRecord::new(warning, reason, condition.message.clone()))
        };
        self.conditions.iter().filter_map(event).collect()
    }

    fn condition(&self, type_: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == type_)
    }
}

fn applied(native: &WorkStatus) -> Option<Condition> {
    let found = native.condition(APPLIED)?;
    let counts = native.summary;
    if found.status == "True" || Reason::of(found) == Some(Reason::Pruning) {
        return Some(condition(
            APPLIED,
            true,
            KarmadaReason::AppliedSuccessful,
            "Manifest has been successfully applied",
        ));
    }
    let why = found.message.replace("set onConflict: Adopt", &format!("annotate it {CONFLICT_RESOLUTION}: overwrite"));
    let message = format!("Failed to apply all manifests ({}/{}): {why}", counts.applied, counts.total);
    Some(condition(APPLIED, false, KarmadaReason::AppliedFailed, message))
}

fn translate_entry((ordinal, entry): (usize, &ManifestStatus)) -> KarmadaManifestStatus {
    let (kind, version) = Kind::of(&entry.api_version, &entry.kind);
    let identifier = Identifier {
        ordinal,
        group: kind.group().to_owned(),
        version: version.to_owned(),
        kind: entry.kind.clone(),
        resource: String::new(),
        namespace: entry.namespace.clone().unwrap_or_default(),
        name: entry.name.clone(),
    };
    let reflected = entry.status.as_ref().and_then(|reflected| ReflectedStatus::deserialize(reflected).ok());
    KarmadaManifestStatus { identifier, reflected: reflected.unwrap_or_default(), trimmed: Vec::new() }
}

impl TrimmableStatus for Status {
    fn conditions(&self) -> &[Condition] {
        &self.conditions
    }

    fn conditions_mut(&mut self) -> &mut Vec<Condition> {
        &mut self.conditions
    }

    fn observed_generation(&self) -> i64 {
        0
    }

    fn entries(&mut self) -> Vec<TrimmableEntry<'_>> {
        let entries =
            self.manifest_statuses.iter_mut().map(|KarmadaManifestStatus { identifier: id, reflected, trimmed }| {
                TrimmableEntry {
                    identity: [&id.group, &id.kind, &id.namespace, &id.name],
                    diffs: None,
                    status: Some(&mut reflected.status),
                    message: None,
                    trimmed,
                }
            });
        entries.collect()
    }

    /// Karmada's entries have no `trimmed` field, so the condition names the entries that were cut.
    fn explain_cuts(&self, condition: &mut Condition) {
        let cut = self.manifest_statuses.iter().filter(|entry| !entry.trimmed.is_empty());
        condition.observed_generation = None;
        condition.message = format!(
            "to fit the size limit, the statuses with these ordinals were cut: {}; reflect less with the {} annotation",
            join(cut.map(|entry| entry.identifier.ordinal.to_string())),
            annotations::STATUS_FIELDS,
        );
    }
}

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
const INTERPRETER_FAILED: &str = "InterpreterFailed";
pub(super) const SYNC_FAILED: &str = "SyncFailed";
pub(super) const SYNC_SUCCEEDED: &str = "SyncSucceed";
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
    ReflectStatusFailed,
    InterpretHealthFailed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum ResourceHealth {
    Healthy,
    Unhealthy,
    #[default]
    Unknown,
}

/// An object's health and reflected status.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct ReflectedStatus {
    pub health: ResourceHealth,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<Value>,
}

/// What the Work actor carries in the `status` of an object's entry.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct ReportedEntry {
    pub reflected: ReflectedStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status_failure: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health_failure: Option<String>,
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

        let read =
            |entry: &ManifestStatus| entry.status.as_ref().and_then(|json| ReportedEntry::deserialize(json).ok());
        let reported = Vec::from_iter(native.manifests.iter().map(|entry| read(entry).unwrap_or_default()));

        let ours = [DISPATCHING, APPLIED, SUSPENDED, DELETING, STATUS_TRIMMED, INTERPRETER_FAILED];
        let mut conditions: Vec<Condition> =
            [Some(dispatching), applied, suspended, deleting, interpreter_failed(&reported)]
                .into_iter()
                .flatten()
                .map(|condition| Condition { observed_generation: None, ..condition })
                .chain(stored.conditions.iter().filter(|other| !ours.contains(&&*other.type_)).cloned())
                .collect();
        conditions
            .sort_by_key(|new| stored.conditions.iter().position(|old| old.type_ == new.type_).unwrap_or(usize::MAX));

        let mut entries = Vec::with_capacity(reported.len());
        for (ordinal, (entry, ReportedEntry { mut reflected, status_failure, .. })) in
            native.manifests.iter().zip(reported).enumerate()
        {
            let identifier = identify(ordinal, entry);
            let old = stored.manifest_statuses.get(ordinal).filter(|old| old.identifier == identifier);
            if let Some(old) = old.filter(|_| unreachable || status_failure.is_some()) {
                reflected.status.clone_from(&old.reflected.status);
            }
            entries.push(KarmadaManifestStatus { identifier, reflected, trimmed: Vec::new() });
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
                (APPLIED, Some(KarmadaReason::AppliedFailed)) => (true, SYNC_FAILED),
                (APPLIED, _) if earlier.is_some() => (false, SYNC_SUCCEEDED),
                (INTERPRETER_FAILED, _) => (true, condition.reason.as_str()),
                (STATUS_TRIMMED, _) => (true, STATUS_TRIMMED),
                (SUSPENDED, _) if Reason::of(condition) == Some(Reason::Suspended) => (false, SUSPENDED),
                _ => return None,
            };
            Some(EventRecord::new(warning, reason, condition.message.clone()))
        };
        self.conditions.iter().filter_map(event).collect()
    }

    pub fn is_applied(&self) -> bool {
        self.condition(APPLIED).is_some_and(|applied| applied.status == "True")
    }

    /// What the status has for the manifest's object.
    pub fn reflected(&self, manifest: &Manifest) -> Option<ReflectedStatus> {
        let is_about = |KarmadaManifestStatus { identifier: id, .. }: &&KarmadaManifestStatus| {
            Kind::new(&id.group, &id.kind) == manifest.kind
                && (&*id.namespace, &*id.name) == (&manifest.namespace, &manifest.name)
        };
        self.manifest_statuses.iter().find(is_about).map(|entry| entry.reflected.clone())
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

/// Names the first failure.
fn interpreter_failed(entries: &[ReportedEntry]) -> Option<Condition> {
    let (reason, message) = entries.iter().find_map(|entry| {
        let of_status = entry.status_failure.as_ref().map(|why| (KarmadaReason::ReflectStatusFailed, why));
        of_status.or(entry.health_failure.as_ref().map(|why| (KarmadaReason::InterpretHealthFailed, why)))
    })?;
    Some(condition(INTERPRETER_FAILED, true, reason, message))
}

fn identify(ordinal: usize, entry: &ManifestStatus) -> Identifier {
    let (kind, version) = Kind::of(&entry.api_version, &entry.kind);
    Identifier {
        ordinal,
        group: kind.group().to_owned(),
        version: version.to_owned(),
        kind: entry.kind.clone(),
        resource: String::new(),
        namespace: entry.namespace.clone().unwrap_or_default(),
        name: entry.name.clone(),
    }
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

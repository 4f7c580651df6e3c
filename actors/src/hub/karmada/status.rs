//! A Work's status in Karmada's words, with only the fields that its CRD keeps.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::dialect::CONFLICT_RESOLUTION;
use crate::{
    api::{
        ManifestStatus, Trimmed, WorkStatus, annotations,
        conditions::{APPLIED, DELETING, READY, STATUS_TRIMMED, SUSPENDED},
    },
    hub_api::WorkSource,
    object::identity::Kind,
    rules::{
        manifest::Manifest,
        status::{
            events::EventRecord,
            summary::join,
            trim::{Entry, Report},
        },
    },
};

const DISPATCHING: &str = "Dispatching";
/// A delivery of no known manifest, to no known cluster.
const SOME_DELIVERY: &str = "@";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Verdict {
    Healthy,
    Unhealthy,
    #[default]
    Unknown,
}

/// What was seen of an object. It travels through the Work actor as the status in the object's entry.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Finding {
    pub health: Verdict,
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
    /// Required, and always empty.
    resource: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    namespace: String,
    name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Line {
    identifier: Identifier,
    #[serde(flatten)]
    finding: Finding,
    #[serde(skip)]
    trimmed: Vec<Trimmed>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    manifest_statuses: Vec<Line>,
}

fn condition(type_: &str, status: bool, reason: &str, message: impl Into<String>) -> Condition {
    crate::rules::status::condition(type_, Some(status), reason, message.into(), 0)
}

impl Status {
    /// What `native` says. What it cannot know, and what others wrote, stays as in `stored`.
    pub fn translate(native: &WorkStatus, stored: &Self, work: &WorkSource) -> Self {
        let unreachable = native.condition(READY).is_some_and(|ready| ready.reason.starts_with("Member"));
        let dispatching = match work.spec.paused {
            true => condition(DISPATCHING, false, "SuspendDispatching", "Work dispatching is in a suspended state."),
            false => condition(DISPATCHING, true, DISPATCHING, "Work is being dispatched to member clusters."),
        };
        let applied = match unreachable || work.spec.paused || work.meta.deleting {
            true => stored.condition(APPLIED).cloned(),
            false => applied(native),
        };
        let is_news = |found: &&Condition| found.reason != "Running" || found.message.contains("annotation");
        let suspended = native.condition(SUSPENDED).filter(is_news).cloned();
        let waiting = native.condition(APPLIED).filter(|_| work.meta.deleting);
        let deleting = waiting.map(|why| condition(DELETING, true, "ObjectsRemain", &*why.message));

        let ours = [DISPATCHING, APPLIED, SUSPENDED, DELETING, STATUS_TRIMMED];
        let mut conditions: Vec<Condition> = [Some(dispatching), applied, suspended, deleting]
            .into_iter()
            .flatten()
            .map(|condition| Condition { observed_generation: None, ..condition })
            .chain(stored.conditions.iter().filter(|other| !ours.contains(&&*other.type_)).cloned())
            .collect();
        conditions
            .sort_by_key(|new| stored.conditions.iter().position(|old| old.type_ == new.type_).unwrap_or(usize::MAX));

        let mut lines: Vec<Line> = native.manifests.iter().enumerate().map(line).collect();
        if unreachable {
            for (line, old) in lines.iter_mut().zip(&stored.manifest_statuses) {
                if line.identifier == old.identifier {
                    line.finding.status.clone_from(&old.finding.status);
                }
            }
        }
        Self { conditions, manifest_statuses: lines }
    }

    /// What a Work actor can start from: that these objects may exist, and whether they were suspended.
    pub fn recall(self, generation: i64) -> WorkStatus {
        let entry = |Line { identifier: id, .. }| {
            let api_version = Kind::new(&id.group, &id.kind).api_version(&id.version);
            let metadata = json!({"namespace": id.namespace, "name": id.name});
            let named =
                Manifest::parse(&json!({"apiVersion": api_version, "kind": id.kind, "metadata": metadata}).to_string());
            named.flaw.is_none().then(|| ManifestStatus {
                api_version,
                kind: id.kind,
                namespace: Some(id.namespace),
                name: id.name,
                delivered: Some(SOME_DELIVERY.to_owned()),
                ..ManifestStatus::default()
            })
        };
        WorkStatus {
            // Karmada's status names no generation. Taking it as current spares a request for each object.
            observed_generation: generation,
            conditions: self.conditions,
            manifests: self.manifest_statuses.into_iter().filter_map(entry).collect(),
            ..WorkStatus::default()
        }
    }

    /// The Events for the change from `before`. There is none when all goes well.
    pub fn events(&self, before: &Self) -> Vec<EventRecord> {
        let event = |condition: &Condition| {
            let earlier = before.condition(&condition.type_).map(|earlier| earlier.reason.as_str());
            let (warning, reason) = match (condition.type_.as_str(), condition.reason.as_str()) {
                (_, reason) if earlier == Some(reason) => return None,
                (DISPATCHING, DISPATCHING) if earlier.is_none() => return None,
                (DISPATCHING, _) => (false, "WorkDispatching"),
                (APPLIED, "AppliedFailed") => (true, "SyncFailed"),
                (APPLIED, _) if earlier.is_some() => (false, "SyncSucceed"),
                (STATUS_TRIMMED, _) => (true, STATUS_TRIMMED),
                (SUSPENDED, SUSPENDED) => (false, SUSPENDED),
                _ => return None,
            };
            Some(EventRecord { warning, reason: reason.to_owned(), message: condition.message.clone() })
        };
        self.conditions.iter().filter_map(event).collect()
    }

    fn condition(&self, type_: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == type_)
    }
}

fn applied(native: &WorkStatus) -> Option<Condition> {
    let (found, counts) = (native.condition(APPLIED)?, native.summary);
    if found.status == "True" || found.reason == "Pruning" {
        return Some(condition(APPLIED, true, "AppliedSuccessful", "Manifest has been successfully applied"));
    }
    let why = found.message.replace("set onConflict: Adopt", &format!("annotate it {CONFLICT_RESOLUTION}: overwrite"));
    let message = format!("Failed to apply all manifests ({}/{}): {why}", counts.applied, counts.total);
    Some(condition(APPLIED, false, "AppliedFailed", message))
}

fn line((ordinal, entry): (usize, &ManifestStatus)) -> Line {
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
    let finding = entry.status.as_ref().and_then(|finding| Finding::deserialize(finding).ok());
    Line { identifier, finding: finding.unwrap_or_default(), trimmed: Vec::new() }
}

impl Report for Status {
    fn conditions(&self) -> &[Condition] {
        &self.conditions
    }

    fn conditions_mut(&mut self) -> &mut Vec<Condition> {
        &mut self.conditions
    }

    fn observed_generation(&self) -> i64 {
        0
    }

    fn entries(&mut self) -> Vec<Entry<'_>> {
        let entries = self.manifest_statuses.iter_mut().map(|Line { identifier: id, finding, trimmed }| Entry {
            identity: [&id.group, &id.kind, &id.namespace, &id.name],
            diffs: None,
            status: Some(&mut finding.status),
            message: None,
            trimmed,
        });
        entries.collect()
    }

    /// An entry has no field to say that it was cut, so the condition does.
    fn explain_cuts(&self, condition: &mut Condition) {
        let cut = self.manifest_statuses.iter().filter(|line| !line.trimmed.is_empty());
        condition.observed_generation = None;
        condition.message = format!(
            "to fit the size limit, the statuses with these ordinals were cut: {}; reflect less with the {} annotation",
            join(cut.map(|line| line.identifier.ordinal.to_string())),
            annotations::STATUS_FIELDS,
        );
    }
}

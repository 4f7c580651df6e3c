//! The stored format of a revision: a ControllerRevision whose `data` is the revision's content, and whose annotation
//! `fleetcast.io/revision` is its record.
//!
//! Kubernetes' role `view` may read ControllerRevisions, and may not read WorkSets. So content that holds a Secret is
//! encrypted, with a key that stands on the WorkSet.

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::{api::apps::v1::ControllerRevision, apimachinery::pkg::apis::meta::v1::Time};
use ring::{
    aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    rand::{SystemRandom, generate},
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::progress::Progress;
use crate::{
    api::{
        OnDelete, Override, PinnedPayload, WorkSet, WorkSetSpec, WorkTemplate,
        annotations::{REVISION, REVISION_KEY},
    },
    object::{extent::decode_if_small, identity::digest, is_default},
};

/// The longest message that a revision keeps.
pub const MAX_MESSAGE_BYTES: usize = 1024;

/// All that is known of a revision apart from its content.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RevisionRecord {
    /// Counts from 1.
    pub number: u32,
    /// A restore from a backup changes the object's own `creationTimestamp`.
    pub created: Option<Time>,
    /// Identifies the content.
    pub(crate) digest: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) payloads: Vec<PinnedPayload>,
    /// Why the revision was made.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
    /// Identifies the last message that was taken from the set, for this revision or an earlier one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) message_id: String,
    #[serde(default)]
    pub(crate) progress: Progress,
}

/// How a revision's rollout has ended, or where it stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum RevisionOutcome {
    /// It is the newest revision, and has not passed every stage.
    Progressing,
    /// It has passed every stage.
    Complete,
    /// It has failed on a member.
    Failed,
    /// It has failed on a member, and the members were returned to the stable revision.
    RolledBack,
    /// A newer revision came before it had passed every stage.
    Superseded,
}

impl RevisionRecord {
    /// `None` if the object is not one of Fleetcast's revisions.
    pub fn of(revision: &ControllerRevision) -> Option<Self> {
        serde_json::from_str(revision.metadata.annotations.as_ref()?.get(REVISION)?).ok()
    }

    /// `is_newest` says whether the set has no later revision.
    pub fn outcome(&self, is_newest: bool) -> RevisionOutcome {
        match &self.progress {
            progress if progress.stable == Some(self.number) => RevisionOutcome::Complete,
            Progress { rolled_back: Some(_), .. } => RevisionOutcome::RolledBack,
            Progress { has_failed: true, .. } => RevisionOutcome::Failed,
            _ if is_newest => RevisionOutcome::Progressing,
            _ => RevisionOutcome::Superseded,
        }
    }

    /// The revision that a user returned to by making this one.
    pub fn rollback_to(&self) -> Option<u32> {
        self.progress.rollback_to
    }

    /// The member whose failure has rolled the revision back, and what was wrong there.
    pub fn failure(&self) -> Option<String> {
        self.progress.rolled_back.as_ref().map(|failure| format!("{}: {}", failure.member, failure.cause))
    }

    /// Whether the two revisions have the same spec and manifests. Values and secret values may differ.
    pub fn has_manifests_of(&self, other: &Self) -> bool {
        self.digest == other.digest && self.replaced_payload(&other.payloads).is_none()
    }

    /// The name of a payload that has since been replaced by one with other manifests. `history` is in order.
    pub fn payload_replaced_in(&self, history: &[&Self]) -> Option<&str> {
        self.replaced_payload(&self.newest_pins(history))
    }

    /// This revision's payloads, each as the last revision of `history` that names it has found it.
    pub(crate) fn newest_pins(&self, history: &[&Self]) -> Vec<PinnedPayload> {
        let newest = |old: &PinnedPayload| {
            history.iter().rev().flat_map(|record| &record.payloads).find(|new| new.name == old.name).cloned()
        };
        self.payloads.iter().filter_map(newest).collect()
    }

    /// The newest revision that had passed every stage when this one was last written.
    pub fn stable(&self) -> Option<u32> {
        self.progress.stable
    }

    /// Whether this revision names the payload.
    pub(crate) fn names_payload(&self, name: &str) -> bool {
        self.payloads.iter().any(|payload| payload.name == name)
    }

    /// A restore from a backup changes the salt of [`PinnedPayload::secrets`], so that field is not compared.
    fn replaced_payload(&self, now: &[PinnedPayload]) -> Option<&str> {
        let is_replaced =
            |old: &&PinnedPayload| now.iter().any(|new| new.name == old.name && new.manifests != old.manifests);
        self.payloads.iter().find(is_replaced).map(|payload| payload.name.as_str())
    }
}

/// The part of a set's spec that a revision holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RevisionContent {
    /// It has the default `deliveryPaused` and `onDelete`, since those reach the Works at once.
    pub template: WorkTemplate,
    /// The set's overrides.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overrides: Vec<Override>,
}

/// Why a revision's content cannot be stored or read.
#[derive(Debug, thiserror::Error)]
pub enum ContentError {
    /// It was not written by this release, or has been replaced.
    #[error("its data is not that of a WorkSet")]
    Unreadable,
    /// The WorkSet has lost its key.
    #[error(
        "it holds a Secret, and the WorkSet no longer has the annotation {REVISION_KEY} that it was encrypted with"
    )]
    WrongKey,
    /// The system has no random numbers.
    #[error("it holds a Secret, and cannot be encrypted")]
    Encryption,
}

#[derive(Deserialize)]
struct Encrypted {
    /// The nonce, the content's JSON and the tag of AES-256-GCM, in base64.
    encrypted: String,
}

impl RevisionContent {
    /// What a revision of `spec` holds.
    pub fn of(spec: &WorkSetSpec) -> Self {
        let template = WorkTemplate { delivery_paused: false, on_delete: OnDelete::default(), ..spec.template.clone() };
        Self { template, overrides: spec.overrides.clone() }
    }

    /// Reads a stored revision of `set`.
    pub fn of_stored(revision: &ControllerRevision, set: &WorkSet) -> Result<Self, ContentError> {
        let key = set.metadata.annotations.as_ref().and_then(|all| all.get(REVISION_KEY));
        Self::decode(&json!(revision.data).to_string(), key.map(String::as_str))
    }

    /// Makes this the content of `spec`, and keeps the rest of `spec`.
    pub fn put_into(self, spec: &mut WorkSetSpec) {
        let (delivery_paused, on_delete) = (spec.template.delivery_paused, spec.template.on_delete);
        spec.template = WorkTemplate { delivery_paused, on_delete, ..self.template };
        spec.overrides = self.overrides;
    }

    pub(crate) fn holds_a_secret(&self) -> bool {
        let targets = self.overrides.iter().filter_map(|entry| entry.target.as_ref());
        let mut targets = targets.chain(self.template.patches.iter().map(|patch| &patch.target));
        self.template.manifests.iter().any(|manifest| manifest["kind"] == "Secret")
            || targets.any(|target| target.kind == "Secret")
    }

    pub(crate) fn digest(&self) -> String {
        digest(&json!(self).to_string())
    }

    /// The JSON of the ControllerRevision's `data`. It is encrypted if there is a key.
    ///
    /// `data` is immutable byte for byte, and the API server escapes these characters whenever it patches the object.
    pub(crate) fn encode(&self, key: Option<&str>) -> Result<String, ContentError> {
        let json = json!(self).to_string();
        let Some(key) = key else {
            let escape = |json: String, found: char| json.replace(found, &format!("\\u{:04x}", u32::from(found)));
            return Ok(['<', '>', '&', '\u{2028}', '\u{2029}'].into_iter().fold(json, escape));
        };
        let nonce: [u8; NONCE_LEN] = generate(&SystemRandom::new()).map_err(|_| ContentError::Encryption)?.expose();
        let mut sealed = json.into_bytes();
        let sealing =
            cipher(key)?.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut sealed);
        sealing.map_err(|_| ContentError::Encryption)?;
        Ok(json!({"encrypted": BASE64_STANDARD.encode([&nonce[..], &sealed].concat())}).to_string())
    }

    pub(crate) fn decode(data: &str, key: Option<&str>) -> Result<Self, ContentError> {
        let Ok(Encrypted { encrypted }) = serde_json::from_str(data) else {
            return decode_if_small(data).ok_or(ContentError::Unreadable);
        };
        let mut bytes = BASE64_STANDARD.decode(encrypted).map_err(|_| ContentError::Unreadable)?;
        let (nonce, sealed) = bytes.split_first_chunk_mut::<NONCE_LEN>().ok_or(ContentError::Unreadable)?;
        let cipher = cipher(key.ok_or(ContentError::WrongKey)?)?;
        let json = cipher.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), sealed);
        let json = str::from_utf8(json.map_err(|_| ContentError::WrongKey)?);
        json.ok().and_then(decode_if_small).ok_or(ContentError::Unreadable)
    }
}

fn cipher(key: &str) -> Result<LessSafeKey, ContentError> {
    UnboundKey::new(&AES_256_GCM, &Sha256::digest(key)).map(LessSafeKey::new).map_err(|_| ContentError::Encryption)
}

/// A value for [`REVISION_KEY`].
pub(crate) fn new_key() -> Result<String, ContentError> {
    let bytes: [u8; 32] = generate(&SystemRandom::new()).map_err(|_| ContentError::Encryption)?.expose();
    Ok(BASE64_STANDARD.encode(bytes))
}

/// The name of a set's ControllerRevision.
pub(crate) fn revision_name(set: &str, number: u32) -> String {
    format!("{set}-{number}")
}

/// The revisions to delete so that at most `limit` are left beside those in use. `records` are in order.
///
/// A change of one member's values is a revision too. Those go first, so that they do not push earlier specs out.
pub(crate) fn surplus(records: &[&RevisionRecord], limit: usize, is_in_use: impl Fn(u32) -> bool) -> Vec<u32> {
    let is_complete = |record: &RevisionRecord| record.progress.stable == Some(record.number);
    let mut unused = Vec::new();
    for (index, record) in records.iter().enumerate().filter(|(_, record)| !is_in_use(record.number)) {
        let stands_in =
            |next: &&RevisionRecord| next.has_manifests_of(record) && (is_complete(next) || !is_complete(record));
        unused.push((!records.get(index + 1).is_some_and(stands_in), record.number));
    }
    unused.sort_unstable();
    unused.truncate(unused.len().saturating_sub(limit));
    unused.into_iter().map(|(_, number)| number).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn content(kind: &str) -> RevisionContent {
        let manifest = json!({"apiVersion": "v1", "kind": kind, "data": {"a": "<hunter2>&\u{2028}", "b": null}});
        RevisionContent { template: WorkTemplate::new([manifest]), overrides: Vec::new() }
    }

    #[test]
    fn content_has_a_fixed_format_and_digest() {
        let data = content("ConfigMap").encode(None).unwrap();
        let manifest =
            r#"{"apiVersion":"v1","data":{"a":"\u003chunter2\u003e\u0026\u2028","b":null},"kind":"ConfigMap"}"#;
        let settings = r#""onConflict":"Refuse","onDelete":"Delete","onDrift":"Correct""#;
        assert_eq!(data, format!(r#"{{"template":{{"deliveryPaused":false,"manifests":[{manifest}],{settings}}}}}"#));
        assert_eq!(RevisionContent::decode(&data, Some("unused")).unwrap(), content("ConfigMap"));
        assert_eq!(content("ConfigMap").digest(), "4577f12b6847fe2782259aad711ea463");
    }

    #[test]
    fn a_secret_is_read_back_only_with_its_key() {
        let secret = content("Secret");
        assert!(secret.holds_a_secret() && !content("ConfigMap").holds_a_secret());
        let key = new_key().unwrap();
        let data = secret.encode(Some(&key)).unwrap();
        assert!(!data.contains("hunter2") && data != secret.encode(Some(&key)).unwrap());
        assert_eq!(RevisionContent::decode(&data, Some(&key)).unwrap(), secret);
        for other in [None, Some("other")] {
            assert!(matches!(RevisionContent::decode(&data, other), Err(ContentError::WrongKey)));
        }
        for garbled in [r#"{"encrypted":""}"#, r#"{"encrypted":"?"}"#, "null", "{}"] {
            assert!(matches!(RevisionContent::decode(garbled, Some(&key)), Err(ContentError::Unreadable)), "{garbled}");
        }
    }

    #[test]
    fn a_record_has_a_fixed_format() {
        let stored = json!({
            "number": 7, "created": "2030-01-02T03:04:05Z", "digest": "d", "message": "m", "messageId": "i",
            "payloads": [{"name": "p", "manifests": "a", "secrets": "b"}],
            "progress": {
                "stable": 5, "earlier": {"canary": 6}, "hasFailed": true, "isStableWithdrawn": true,
                "approved": ["prod"], "rollbackTo": 4, "skipsStages": true, "retried": "r",
                "stages": {"canary": {"hasRun": true, "healthySince": 1000, "hasPassed": true}},
                "rolledBack": {"member": "east", "digest": "e", "cause": "c"},
            },
        });
        let record: RevisionRecord = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(serde_json::from_str::<Value>(&serde_json::to_string(&record).unwrap()).unwrap(), stored);
        assert_eq!(record.outcome(true), RevisionOutcome::RolledBack);
    }

    #[test]
    fn changes_of_values_leave_the_history_before_earlier_specs_do() {
        // Each letter is a revision's spec. A capital has passed every stage. The last revision is in use.
        for (history, limit, expected) in [
            ("ABCD", 2, &[1][..]),
            ("ABBBB", 2, &[2, 3]),
            ("ABbC", 2, &[1]),
            ("AbBC", 2, &[2]),
            ("ABC", 0, &[1, 2]),
            ("AB", 5, &[]),
        ] {
            let record = |(letter, number): (char, u32)| RevisionRecord {
                number,
                digest: letter.to_ascii_lowercase().into(),
                progress: Progress { stable: letter.is_uppercase().then_some(number), ..Progress::default() },
                ..RevisionRecord::default()
            };
            let records = Vec::from_iter(history.chars().zip(1..).map(record));
            let is_in_use = |number| number as usize == history.len();
            assert_eq!(surplus(&Vec::from_iter(&records), limit, is_in_use), expected, "{history}");
        }
    }
}

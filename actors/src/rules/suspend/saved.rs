//! What a suspension saves on an object. All of it is a stored format.
//!
//! The Deployment controller copies a Deployment's annotations to its ReplicaSets, and `kubectl rollout undo` copies
//! them back. So an annotation can vanish, or return from an earlier suspension. Labels are never copied, and whatever a
//! decision depends on is in a label too.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    api::annotations::{RESUME, RESUME_TEMPLATE},
    object::{identity::digest, pointer},
};

/// The label that holds a [`ResumeState`].
pub(super) const STATE_LABEL: &str = "/metadata/labels/fleetcast.io~1resume-state";
/// The label with the time, in Unix seconds, at which a workload got back the Pod template that it ran.
pub(super) const RESTORED_LABEL: &str = "/metadata/labels/fleetcast.io~1template-restored-at";

/// The `resume` annotation maps each JSON pointer to one of these.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct SavedField {
    /// None if the field was absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Value>,
    /// Whether the value came from the manifest, so that it goes if the manifest drops the field.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub declared: bool,
    /// How many of the maps around the field the suspension has made. A schema may refuse such a map once it is empty.
    #[serde(skip_serializing_if = "crate::object::is_default")]
    pub new_parents: usize,
}

/// The pointers of the maps around a field, from the inside out. Top-level fields and metadata do not count.
fn parents(path: &str) -> impl Iterator<Item = &str> {
    let all = std::iter::successors(Some(path), |path| Some(path.rsplit_once('/')?.0)).skip(1);
    all.take_while(|parent| parent.matches('/').count() > 1 && !parent.starts_with("/metadata/"))
}

pub(super) fn missing_parents(object: &Value, path: &str) -> usize {
    parents(path).take_while(|parent| object.pointer(parent).is_none()).count()
}

pub(super) fn restore(object: &mut Value, fields: SavedFields) {
    for (path, saved) in fields {
        match saved.value {
            Some(value) => pointer::set(object, &path, value),
            None => drop(pointer::remove(object, &path)),
        }
        for parent in parents(&path).take(saved.new_parents) {
            if object.pointer(parent).is_some_and(pointer::is_empty) {
                pointer::remove(object, parent);
            }
        }
    }
}

pub(super) type SavedFields = BTreeMap<String, SavedField>;

pub(super) fn annotated_fields(object: &Value) -> SavedFields {
    pointer::annotation(object, RESUME).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

/// Words joined by dots, such as `7.declared.serving.t0123456789ab`.
#[derive(Debug, Default, PartialEq)]
pub(super) struct ResumeState {
    /// A Deployment's replicas: a number or `default`, and then perhaps `declared`.
    pub replicas: Option<SavedField>,
    /// `serving`: the workload had ready Pods when it was stopped.
    pub was_serving: bool,
    /// `t` and a digest of the `resume-template` annotation that belongs to this suspension.
    pub template_digest: Option<String>,
}

impl ResumeState {
    pub fn of(object: &Value) -> Option<Self> {
        let mut state = Self::default();
        for word in object.pointer(STATE_LABEL)?.as_str()?.split('.') {
            match word {
                "default" => state.replicas = Some(SavedField::default()),
                "declared" => state.replicas.iter_mut().for_each(|replicas| replicas.declared = true),
                "serving" => state.was_serving = true,
                _ if let Ok(count) = word.parse::<u32>() => {
                    state.replicas = Some(SavedField { value: Some(count.into()), ..SavedField::default() });
                }
                _ if let Some(digest) = word.strip_prefix('t') => state.template_digest = Some(digest.to_owned()),
                _ => {}
            }
        }
        Some(state)
    }
}

impl fmt::Display for ResumeState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let replicas = self.replicas.as_ref();
        let words = [
            replicas.map(|saved| saved.value.as_ref().map_or_else(|| "default".to_owned(), Value::to_string)),
            replicas.is_some_and(|saved| saved.declared).then(|| "declared".to_owned()),
            self.was_serving.then(|| "serving".to_owned()),
            self.template_digest.as_ref().map(|digest| format!("t{digest}")),
        ];
        f.write_str(&words.into_iter().flatten().collect::<Vec<_>>().join("."))
    }
}

pub(super) fn template_digest(json: &str) -> String {
    digest(json)[..12].to_owned()
}

/// The JSON of the Pod template that the workload ran, if it has been edited during this suspension.
pub(super) fn template_json(object: &Value) -> Option<String> {
    let expected = ResumeState::of(object)?.template_digest?;
    // An undo that goes back to that template also removes the annotation.
    let candidates =
        [pointer::annotation(object, RESUME_TEMPLATE).map(str::to_owned), Some(object["spec"]["template"].to_string())];
    candidates.into_iter().flatten().find(|json| template_digest(json) == expected)
}

pub(crate) fn template(object: &Value) -> Option<Value> {
    serde_json::from_str(&template_json(object)?).ok()
}

/// Removes a key, and its map if that has no other.
pub(super) fn remove_entry(object: &mut Value, path: &str) {
    if pointer::remove(object, path).is_some()
        && let Some((map, _)) = path.rsplit_once('/')
        && object.pointer(map).is_some_and(pointer::is_empty)
    {
        pointer::remove(object, map);
    }
}

//! A manifest's own settings, from its annotations.

use serde_json::Value;

use super::Spec;
use crate::{
    api::{OnConflict, OnDelete, OnDrift, annotations},
    object::pointer,
};

const MAX_POINTERS: usize = 64;
const REPLICAS: &str = "/spec/replicas";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum OnSuspend {
    #[default]
    ByKind,
    Ignore,
    Scale,
    Confirm,
}

/// Copies the fields that the member controls from the live object (second argument) into the body to apply (first
/// argument).
pub(crate) type Retain = fn(&mut Value, &Value);

#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub on_conflict: OnConflict,
    pub on_drift: OnDrift,
    pub on_suspend: OnSuspend,
    pub recreate: bool,
    pub ignored: Vec<String>,
    pub retain: Option<Retain>,
    /// Whether kubectl's last-applied annotation is delivered like any other annotation.
    pub keeps_last_applied: bool,
    /// Whether a field that the member does not know is left out. Otherwise it fails the manifest.
    pub drops_unknown_fields: bool,
    /// The paths within the status to mirror. If there are none, the whole status is mirrored.
    pub status_fields: Vec<Vec<String>>,
    pub health: HealthAnnotations,
}

/// CEL expressions, as they were written. An invalid one fails the object's health, and does not stop its delivery.
#[derive(Clone, Debug, Default, Hash)]
pub(crate) struct HealthAnnotations {
    pub ready_when: Option<String>,
    pub failed_when: Option<String>,
}

impl HealthAnnotations {
    pub fn read(manifest: &Value) -> Self {
        let read = |key| pointer::annotation(manifest, key).map(str::to_owned);
        Self { ready_when: read(annotations::READY_WHEN), failed_when: read(annotations::FAILED_WHEN) }
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum OptionError {
    #[error("the annotation {key} must be one of: {allowed}")]
    Choice { key: &'static str, allowed: String },
    #[error("the annotation {0} must be at most {MAX_POINTERS} comma-separated JSON pointers, such as /spec/replicas")]
    Pointers(&'static str),
    #[error(
        "the annotation fleetcast.io/ignore-fields cannot name {0}, which identifies the object or holds its owner's marks"
    )]
    Essential(String),
}

impl OnSuspend {
    pub fn read(object: &Value) -> Result<Self, OptionError> {
        let choices = [("Ignore", Self::Ignore), ("Scale", Self::Scale), ("Confirm", Self::Confirm)];
        choose(object, annotations::ON_SUSPEND, &choices, Self::ByKind)
    }
}

impl Options {
    /// Leaves the number of replicas to the member once the object exists.
    pub fn ignore_replicas(&mut self) {
        if !self.ignored.iter().any(|pointer| pointer == REPLICAS) {
            self.ignored.push(REPLICAS.to_owned());
        }
    }

    pub fn read(manifest: &Value, spec: &Spec) -> Result<Self, OptionError> {
        use OnConflict::{Adopt, AdoptIfSame, Refuse};
        let conflicts = [("Refuse", Refuse), ("Adopt", Adopt), ("AdoptIfSame", AdoptIfSame)];
        let drifts = [("Correct", OnDrift::Correct), ("Report", OnDrift::Report)];
        let deletes = [("Delete", OnDelete::Delete), ("Orphan", OnDelete::Orphan)];
        // This only validates the annotation. `Manifest::on_delete` has its value.
        choose(manifest, annotations::ON_DELETE, &deletes, spec.on_delete)?;

        let ignored = pointers(manifest, annotations::IGNORE_FIELDS)?;
        let essential =
            ["/apiVersion", "/kind", "/metadata", "/metadata/name", "/metadata/namespace", "/metadata/annotations"];
        if let Some(pointer) = ignored.iter().find(|pointer| essential.contains(&pointer.as_str())) {
            return Err(OptionError::Essential(pointer.clone()));
        }
        // People start these pointers at the object's root as often as at its status, so both forms are accepted.
        let within_status = |text: &String| {
            let mut path: Vec<String> = pointer::segments(text).map(String::from).collect();
            path.pop_if(|last| last.is_empty());
            if path.first().is_some_and(|first| first == "status") {
                path.remove(0);
            }
            path
        };
        Ok(Self {
            on_conflict: choose(manifest, annotations::ON_CONFLICT, &conflicts, spec.on_conflict)?,
            on_drift: choose(manifest, annotations::ON_DRIFT, &drifts, spec.on_drift)?,
            on_suspend: OnSuspend::read(manifest)?,
            recreate: choose(manifest, annotations::ON_IMMUTABLE, &[("Recreate", true)], false)?,
            status_fields: pointers(manifest, annotations::STATUS_FIELDS)?.iter().map(within_status).collect(),
            health: HealthAnnotations::read(manifest),
            ignored,
            ..Self::default()
        })
    }
}

fn choose<T: Copy>(object: &Value, key: &'static str, choices: &[(&str, T)], default: T) -> Result<T, OptionError> {
    let Some(text) = pointer::annotation(object, key) else { return Ok(default) };
    if let Some((_, choice)) = choices.iter().find(|(name, _)| *name == text.trim()) {
        return Ok(*choice);
    }
    let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
    Err(OptionError::Choice { key, allowed: names.join(", ") })
}

fn pointers(object: &Value, key: &'static str) -> Result<Vec<String>, OptionError> {
    let list = pointer::annotation(object, key).unwrap_or_default().split([',', '\n']);
    let pointers: Vec<String> = list.map(str::trim).filter(|text| !text.is_empty()).map(str::to_owned).collect();
    let is_valid = |text: &String| text.starts_with('/') && text.matches('/').count() <= MAX_POINTERS;
    if pointers.len() <= MAX_POINTERS && pointers.iter().all(is_valid) {
        Ok(pointers)
    } else {
        Err(OptionError::Pointers(key))
    }
}
